"""The objective of a joint fit of many groups, whose Jacobian is nearly all zeros."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.batching import each_lane
from gdjax.fitting.residuals import Residuals, Vector
from gdjax.fitting.rows import Rows, typed, with_rows
from gdjax.methods.forms import Arrow
from gdjax.problem import derivatives
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Expansion, Setup
from gdjax.problem.program import Data

TILE = 8  # rows of one group that are summed in vector registers, before they are scattered


@dataclass(frozen=True, kw_only=True)
class JointResiduals(Residuals):
    """A row depends on one group alone, so one column serves a slot of every group at once."""

    form: Arrow
    tile: Residuals | None = None  # one group's objective for so many rows, if rows stand alone

    @property
    def width(self) -> int:
        return len(self.form.first)

    def _group(self, rows: Rows) -> Array:
        """Of each value. It is the last variable."""
        group = jnp.asarray(rows.inputs[self.variables[-1]], jnp.int32)
        return jnp.repeat(group, self.count // len(group))

    def _directions(self, sizes: Array) -> Array:
        """(slot, parameter)"""
        slot = self.form.flat(np.broadcast_to(np.arange(self.width), self.form.slots.shape))
        return jnp.where(slot == jnp.arange(self.width)[:, None], sizes, 0)

    def padded(self, setup: Setup) -> tuple["JointResiduals", Setup]:
        """With the rows once more, as (row, tile), beside the tile's inputs in `Rows.tiles`."""
        rows = Rows(*setup.data)
        if self.tile is None or any(isinstance(part, PerCell) for part in jax.tree.leaves(setup)):
            return replace(self, tile=None), setup
        rows = jax.tree.map(np.asarray, rows)
        group = rows.inputs[self.variables[-1]].astype(np.int32)
        lengths = np.bincount(group)
        tiles, starts = -(-lengths // TILE), np.cumsum(lengths) - lengths
        owner = np.repeat(np.arange(len(tiles), dtype=np.int32), tiles)
        at = (
            TILE * (np.arange(len(owner)) - (np.cumsum(tiles) - tiles)[owner])
            + np.arange(TILE)[:, None]
        )
        chosen = np.argsort(group, kind="stable")[
            starts[owner] + np.minimum(at, lengths[owner] - 1)
        ]

        def tiled(values: np.ndarray) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(values[chosen], 1, -1))

        def flat(values: np.ndarray) -> np.ndarray:
            return (
                tiled(values.reshape(len(group), -1)).reshape(-1, len(owner))
                if values.ndim
                else values
            )

        real = np.repeat(at < lengths[owner], self.count // len(group), axis=0)
        own = [flat(rows.y), flat(rows.precision), flat(rows.weight) * real]
        variables = rows.inputs[self.variables.start : self.variables[-1]]
        by_row = own[2].sum(), own, *jax.tree.map(tiled, (variables, rows.sigma_x[:-1]))
        by_row = jax.tree.map(lambda values: typed(values, self.dtype), by_row)
        return self, with_rows(setup, tiles=(rows.tiles, owner, *by_row))

    def gauss_newton(self, x: Array, setup: Setup) -> Expansion:
        if self.tile is None:
            return super().gauss_newton(x, setup)
        tile = replace(self.tile, likelihood=self.likelihood, patched=self.patched)
        rows = Rows(*setup.data)
        inputs, owner, total, own, *by_row = rows.tiles
        own = [jnp.broadcast_to(part, own[0].shape) for part in own]

        def of_tile(
            x: Array, box: list[Array], own: list[Array], variables: Data, sigma_x: Data
        ) -> Array:
            given = *inputs[: tile.variables.start], *variables, *inputs[tile.variables.stop :]
            data = Rows._make([*own, rows.threshold, given, None, total, sigma_x, None, None])
            cost, gradient, matrix, *_ = tile.gauss_newton(x, Setup(data, box[0], box[1], box[2]))
            return jnp.concatenate([cost[None], gradient, jnp.asarray(matrix).ravel()])

        x, *box = (jnp.asarray(flat)[self.form.slots.T][:, owner] for flat in (x, *setup[1:4]))
        sums = jax.ops.segment_sum(
            each_lane(of_tile, len(owner), x, box, own, *by_row).T, owner, self.form.groups
        )
        cost, gradient, matrix = jnp.split(sums, [1, 1 + self.width], axis=1)
        return Expansion(
            jnp.sum(cost), self.form.total(gradient), matrix.reshape(self.form.shape(self.size))
        )

    def columns(self, x: Vector, setup: Setup, which: tuple[int, ...] = ()) -> Array:
        x, output = jnp.asarray(x), functools.partial(self.output, setup=setup)
        exact = jnp.full((self.width, self.count), jnp.nan, self.dtype)
        if self.forward:
            exact = jax.vmap(lambda to: jax.jvp(output, (x,), (to,))[1])(
                self._directions(setup.unit)
            )
            if not self.patched:
                return exact
        steps = self._directions(derivatives.difference_steps(x, setup.unit))
        ahead, behind = (jnp.clip(x + side * steps, setup.low, setup.high) for side in (1, -1))
        apart = jnp.where(setup.unit > 0, jnp.sum(ahead - behind, axis=0) / setup.unit, 0)
        apart = apart[self.form.slots][self._group(Rows(*setup.data))].T
        estimate = (jax.lax.map(output, ahead) - jax.lax.map(output, behind)) / apart
        return jnp.where(jnp.isfinite(exact), exact, jnp.where(apart > 0, estimate, 0))

    def gram(
        self,
        columns: Vector,
        weight: Array | float,
        slope: Array,
        extra: Sequence[Array],
        rows: Rows,
    ) -> tuple[Array, Array, list[Array]]:
        columns, (first, second) = jnp.asarray(columns), np.triu_indices(self.width)
        terms = [
            *(columns[i] * weight * columns[j] for i, j in zip(first, second, strict=True)),
            *(columns * slope),
        ]
        sums = jax.ops.segment_sum(jnp.stack(terms, axis=1), self._group(rows), self.form.groups)
        entry = np.empty((self.width, self.width), int)
        entry[first, second] = entry[second, first] = np.arange(len(first))
        return sums[:, entry], self.form.total(sums[:, len(first) :]), list(map(jnp.sum, extra))

    def pull(self, columns: Vector, slope: Array, rows: Rows) -> Array:
        return self.gram(columns, 0.0, slope, [], rows)[1]

    def observed(self, x: Array, setup: Setup) -> Array:
        along = functools.partial(self.curvature_along, x, setup=setup)
        bends = jax.lax.map(along, self._directions(setup.unit)) * setup.unit
        blocks, shared = bends.T[self.form.slots], np.equal(self.form.stride, 0)
        # A shared parameter's row holds the sum over all groups.
        blocks = jnp.where(shared[:, None], blocks.swapaxes(1, 2), blocks)
        return jnp.where(shared[:, None] & shared, blocks / self.form.groups, blocks)
