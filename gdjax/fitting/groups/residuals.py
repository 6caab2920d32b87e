"""The objective of a joint fit of many groups, whose Jacobian is nearly all zeros."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting.residuals import Residuals, Rows, Vector
from gdjax.methods.forms import Arrow
from gdjax.problem import derivatives
from gdjax.problem.objective import Setup


@dataclass(frozen=True, kw_only=True)
class JointResiduals(Residuals):
    """A row depends on one group alone, so one column serves a slot of every group at once."""

    form: Arrow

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
