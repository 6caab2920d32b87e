"""The one test of whether a best fit is finite, for ends that derivatives could not settle.

Far along a valley that falls for ever, the cost is level to rounding, and looks like one whose
parameters merely trade off. The Jacobian tells them apart. Its weakest directions still pull there,
or are lost to rounding though the model has them at ordinary values; and unlike at a point where
two rates meet or an amplitude is zero, a small move does not bring them back.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.methods.base import is_open
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.cells import at_cells
from gdjax.problem.objective import Setup
from gdjax.search.terrain import Terrain

_NUMBERS_AT_ONCE = 1 << 24
_ORDINARY_POINTS = 12
_NUDGE = 0.05  # of what a parameter can change by without spoiling the fit
_FAR = 0.1  # a Gauss-Newton step of this share of a parameter's size is not the last of a descent
# Powers of the precision's epsilon, for singular values beside the signal.
_DEAD, _PRESENT, _STRONG, _REVIVED, _LUCKY = 0.65, 0.55, 0.25, 0.2, 0.45


class _System(NamedTuple):
    """A row a point: the least-squares problem of its Gauss-Newton step."""

    triangle: np.ndarray  # R of the columns, each of length one, and then of the residuals
    length: np.ndarray  # of each column, per unit
    signal: np.ndarray  # the length of a constant model's residuals


def _system(objective: Residuals, x: Array, setup: Setup) -> tuple[Array, Array]:
    rows = Rows(*setup.data)
    _, slope, weight = objective.terms(objective.output(x, setup), rows)
    root = jnp.sqrt(weight) + jnp.zeros_like(slope)
    columns = jnp.asarray(objective.columns(x, setup)) * root
    pull = jnp.where(root > 0, slope / root, 0)
    return jnp.vstack([pull, columns]), jnp.sqrt(2 * objective.spoiled(rows))


def _lacks_derivative(found: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return np.isfinite(found[0][:, 0]).all(axis=1) & np.isnan(found[0]).any(axis=(1, 2))


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis, also where their squares would overflow."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.linalg.norm(vectors / np.where(largest > 0, largest, 1), axis=-1) * largest[..., 0]


def _systems(terrain: Terrain, x: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> _System:
    objective, parts = terrain.objective, []
    assert isinstance(objective, Residuals)
    size, unit = objective.size, np.broadcast_to(unit, x.shape)
    batches = min(len(x), 1 + x.size * objective.count // _NUMBERS_AT_ONCE)
    for rows in np.array_split(np.arange(len(x)), batches):
        table, signal = terrain.evaluate(
            _system, x[rows], unit[rows], cell[rows], size, _lacks_derivative
        )
        finite = np.asarray(np.where(np.isfinite(table).all(2, keepdims=True), table, 0), float)
        length = lengths(finite[:, 1:])
        finite[:, 1:] /= np.where(length > 0, length, 1)[..., None]
        padded = np.pad(np.roll(finite, -1, axis=1), ((0, 0), (0, 0), (0, 1)))
        triangle = np.asarray(np.linalg.qr(padded.swapaxes(1, 2), mode="r"))
        parts.append((triangle[:, :size], length, signal))
    return _System(*map(np.concatenate, zip(*parts, strict=True)))


def _singular_values(system: _System, weights: np.ndarray) -> np.ndarray:
    return np.linalg.svd(system.triangle[..., :-1] * weights[..., None, :], compute_uv=False)


def near_the_origin(regression: Regression) -> Regression:
    """The same model on variables that are as easy as they can be, to see what it is capable of."""
    seen = regression.seen
    moved = {name: seen.x[name] - np.real(seen.x[name]).min() for name in seen.far_from_origin}
    moved = {name: x + np.real(x).max() / 4 for name, x in moved.items()}
    return regression.on_data(replace(seen, x={**seen.x, **moved})) if moved else regression


@dataclass(frozen=True)
class RunsOff:
    """For `Terrain.runs_off`: which of these ends lie on the way to no finite best fit."""

    regression: Regression

    def _sizes(self, x: np.ndarray) -> np.ndarray:
        """How much each parameter can change before it means something else."""
        roles, leaf = self.regression.roles, self.regression.parameters.layout.leaf_of_entries
        sizes = np.abs(x) + roles.typical[leaf] * ~(
            np.isin(leaf, list(roles.prefactors)) & (x != 0)
        )
        for own, values in roles.positions.items():
            sizes[:, leaf == own] = np.ptp(values)
        return sizes

    def _at_end_of_floats(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """There, terms underflow on some rows, and the Jacobian means nothing."""
        typical = self.regression.roles.typical[self.regression.parameters.layout.leaf_of_entries]
        decades = np.log10(np.abs(x))
        farthest = np.maximum(np.abs(decades), np.abs(decades - np.log10(typical)))
        return (x != 0) & (farthest > 0.95 * np.log10(np.finfo(dtype).max))

    def _usual_rank(
        self, terrain: Terrain, x: np.ndarray, live: np.ndarray, lost: np.ndarray
    ) -> int:
        """The rank of the `live` columns at ordinary values of all parameters, or of the `lost`."""
        easy, generator = near_the_origin(self.regression), np.random.default_rng(0)
        roles, limits = easy.roles, easy.parameters
        leaf, shape = limits.layout.leaf_of_entries, (_ORDINARY_POINTS, len(x))
        points = roles.typical[leaf] * 10 ** generator.normal(0, 0.3, shape)
        for at in np.flatnonzero(np.isin(leaf, list(roles.positions))):
            points[:, at] = np.quantile(roles.positions[leaf[at]], generator.random(shape[0]))
        if easy is self.regression:
            points[::2] = np.where(lost, points[::2], x)
            points = np.clip(points, limits.low, limits.high)
        objective, setup = easy.traced
        terrain = replace(terrain, objective=objective, setup=setup)
        system = _systems(terrain, points, np.abs(points), np.zeros(len(points), int))
        least = np.finfo(objective.dtype).eps ** _PRESENT
        return int((_singular_values(system, live) > least).sum(axis=1).max())

    def _saturated(self, terrain: Terrain, x: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """Where a parameter has no effect further out, and spoils the fit further in.

        A smooth model is never level over a stretch, so there it has underflowed, as exp(-999).
        """
        size, factors = x.shape[1], np.array([1, 2, 1e3, 0.1, 1e-3, 1e-6, 0])
        moved = x[:, None, None] * np.where(np.eye(size, dtype=bool)[:, None], factors[:, None], 1)
        low, high = (at_cells(side, cell) for side in (terrain.setup.low, terrain.setup.high))
        edge = np.where(x > 0, high, low)
        moved = np.clip(moved, *(np.expand_dims(side, (-2, -3)) for side in (low, high)))
        costs = terrain.costs(moved.reshape(len(x), -1, size), cell).reshape(len(x), size, -1)
        rise = costs[..., 1:] - costs[..., :1]
        eps = np.finfo(terrain.objective.dtype).eps
        level = (np.abs(rise[..., :2]) <= 64 * eps * costs[..., :1]).all(axis=-1)
        spoiled = (rise[..., 2:] > 1e-3 * costs[..., :1] + eps).any(axis=-1)
        return (level & spoiled & is_open(np.zeros_like(edge), np.abs(edge))).any(axis=1)

    def __call__(self, terrain: Terrain, x: np.ndarray, cell: np.ndarray) -> np.ndarray:
        if terrain.objective.size > LARGEST_DENSE:
            return np.zeros(len(x), bool)
        lost = self._in_a_valley(terrain, x.astype(float), cell)
        if terrain.objective.program.smooth:
            lost |= self._saturated(terrain, x.astype(float), cell)
        return lost

    def _in_a_valley(self, terrain: Terrain, x: np.ndarray, cell: np.ndarray) -> np.ndarray:
        objective = terrain.objective
        assert isinstance(objective, Residuals)
        eps, sizes = np.finfo(objective.dtype).eps, self._sizes(x)
        low, high = (at_cells(side, cell) for side in (terrain.setup.low, terrain.setup.high))
        here = _systems(terrain, x, sizes, cell)
        signal = np.where(here.signal > 0, here.signal, here.length.max(axis=1))[:, None]
        # The judge has followed each parameter that has no effect by itself.
        live = (x > low) & (x < high) & (here.length > eps**_DEAD * signal)
        left, values, right = np.linalg.svd(here.triangle[..., :-1] * live[:, None])
        misfit = np.sqrt(2 * np.abs(terrain.costs(x, cell)))[:, None]
        # Without noise nothing pulls, and rounding can make a point far out fit by luck.
        exact = misfit < eps**_LUCKY * signal
        seen = values > np.maximum(
            1e3 * eps if objective.forward else eps**0.5, exact * eps**_LUCKY
        )
        along = np.einsum("kij,ki->kj", left, here.triangle[..., -1]) * seen
        step = np.einsum("kij,ki->kj", right, along / np.where(seen, values, 1)) / here.length
        noise = eps * (np.sum(here.length * (np.abs(x) / sizes), axis=1) + signal[:, 0])
        pulled = np.sum(along**2, axis=1) > 8 * noise * (misfit[:, 0] + noise)
        pulled &= np.where(live, np.abs(step), 0).max(axis=1) > _FAR

        sound = seen.sum(axis=1) - pulled
        lost = live & (
            np.abs(right) * (np.arange(len(x.T)) >= sound[:, None])[..., None] > 1e-3
        ).any(axis=1)
        suspect = (lost & is_open(low, high)).any(axis=1)
        wanted = sound + 1  # the rank that would show the trouble to be this point's own
        for pattern in np.unique(live[suspect & ~pulled], axis=0):
            rows = np.flatnonzero(suspect & ~pulled & (live == pattern).all(axis=1))
            wanted[rows] = self._usual_rank(terrain, x[rows[0]], pattern, lost[rows[0]])
        if not (rows := np.flatnonzero(suspect & (wanted > sound))).size:
            return np.zeros(len(x), bool)

        unit = sizes * np.minimum(
            1, signal / np.where(here.length > 0, here.length, np.inf) + (here.length == 0)
        )
        weakest = np.arange(len(rows)), wanted[rows] - 1

        def strength(system: _System, weights: np.ndarray) -> np.ndarray:
            return _singular_values(system, weights * live[rows] / signal[rows])[weakest]

        own = strength(
            _System(*(part[rows] for part in here)), (here.length * (unit / sizes))[rows]
        )
        finite = (own > eps**_STRONG) & (not objective.program.smooth)  # a kink, which always pulls
        direction = np.cos(np.arange(1, len(x.T) + 1) ** 2 * 2.4)
        for sign in 1, -1:
            nudge = sign * _NUDGE * unit * (direction + np.sign(direction)) / 2
            system = _systems(terrain, np.clip(x + nudge, low, high)[rows], unit[rows], cell[rows])
            revived = eps**_PRESENT + own / eps**_REVIVED
            finite |= strength(system, system.length) > revived
        finite &= ~(self._at_end_of_floats(x, objective.dtype) & live)[rows].any(axis=1)
        return np.isin(np.arange(len(x)), rows[~finite])
