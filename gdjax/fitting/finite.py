"""The one test of whether a best fit is finite, for ends that derivatives could not settle.

Far along a valley that falls for ever, the cost is level to rounding, and looks like one whose
parameters merely trade off. The Jacobian tells them apart. Its weakest directions still pull there,
or are lost to rounding though the model has them at ordinary values; and unlike at a point where
two rates meet or an amplitude is zero, a small move does not bring them back.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals
from gdjax.methods.base import COST_ROUNDING, is_open
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.linalg import generic_direction
from gdjax.search.active import active_normals
from gdjax.search.runner import Runner

_ORDINARY_POINTS, _ORDINARY_DECADES = 12, 0.3  # around the typical sizes
_NUDGE = 0.05  # of what a parameter can change by without spoiling the fit
_FAR = 0.1  # a Gauss-Newton step of this share of a parameter's size is not the last of a descent
_LAST_DECADES = 0.95  # of the floats' range; beyond, terms underflow on some rows
_STIFF = 30  # times the signal; the data then pull a parameter off it by far less than `_FAR`
_NOTABLE = 1e-3  # a share of the cost, or of a direction
_OUTWARD, _INWARD = [2, 1e3], [0.1, 1e-3, 1e-6, 0]  # factors on one parameter
# Powers of the precision's epsilon, for singular values beside the signal.
_DEAD, _PRESENT, _STRONG, _REVIVED, _LUCKY = 0.65, 0.55, 0.25, 0.2, 0.45


class _System(NamedTuple):
    """A row a point: the least-squares problem of its Gauss-Newton step."""

    triangle: np.ndarray  # R of the columns, each of length one, and then of the residuals
    length: np.ndarray  # of each column, per unit
    signal: np.ndarray  # the length of a constant model's residuals


def _systems(runner: Runner, x: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> _System:
    size, parts = runner.objective.size, []
    for rows in uncertainty.in_batches(np.arange(len(x)), size * runner.objective.count):
        given = x[rows], unit[rows], cell[rows], size
        pull, columns, _, spoiled = runner.evaluate(uncertainty.weighted_jacobian, *given, True)
        table = np.concatenate([columns, pull[:, None]], axis=1, dtype=float)
        table[~np.isfinite(table).all(axis=2)] = 0
        if runner.objective.constraints:  # an active one is a stiff residual, which is zero
            normals = active_normals(runner, *given[:3])[1]
            normals /= np.abs(normals).max(axis=2, keepdims=True)
            normals = np.nan_to_num(normals * _STIFF * np.sqrt(2 * spoiled)[:, None, None])
            table = np.dstack([table, np.pad(normals.swapaxes(1, 2), ((0, 0), (0, 1), (0, 0)))])
        length = uncertainty.lengths(table[:, :-1])
        table[:, :-1] /= np.where(length > 0, length, 1)[..., None]
        triangle = np.linalg.qr(np.pad(table, ((0, 0), (0, 0), (0, 1))).swapaxes(1, 2), mode="r")
        parts.append((np.asarray(triangle)[:, :size], length, np.sqrt(2 * spoiled)))
    return _System(*map(np.concatenate, zip(*parts, strict=True)))


def _singular_values(system: _System, weights: np.ndarray) -> np.ndarray:
    return np.linalg.svd(system.triangle[..., :-1] * weights[..., None, :], compute_uv=False)


def near_the_origin(regression: Regression) -> Regression:
    """The same model on variables that are as easy as they can be, to see what it is capable of."""
    data = regression.data
    moved = {name: data.x[name] - np.real(data.x[name]).min() for name in data.far_from_origin}
    moved = {name: x + np.real(x).max() / 4 for name, x in moved.items()}
    easy = replace(data, x=data.x | moved)
    return regression.on_data(easy, regression.observations) if moved else regression


@dataclass(frozen=True)
class RunsOff:
    """The judge's veto: which of these ends lie on the way to no finite best fit."""

    regression: Regression

    def _sizes(self, x: np.ndarray) -> np.ndarray:
        """How much each parameter can change before it means something else."""
        roles, leaf = self.regression.roles, self.regression.parameters.layout.leaf_of_entries
        prefactor = np.isin(leaf, list(roles.prefactors)) & (x != 0)
        sizes = np.abs(x) + self.regression.typical * ~prefactor
        for own, values in roles.positions.items():
            sizes[:, leaf == own] = np.ptp(values)
        return sizes

    def _at_end_of_floats(self, x: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """There the Jacobian means nothing."""
        decades = np.log10(np.abs(x))
        farthest = np.maximum(np.abs(decades), np.abs(decades - np.log10(self.regression.typical)))
        return (x != 0) & (farthest > _LAST_DECADES * np.log10(np.finfo(dtype).max))

    def _usual_rank(self, runner: Runner, x: np.ndarray, live: np.ndarray, lost: np.ndarray) -> int:
        """The rank of the `live` columns at ordinary values of all parameters, or of the `lost`."""
        easy, generator = near_the_origin(self.regression.alone()), np.random.default_rng(0)
        roles, limits = easy.roles, easy.parameters
        leaf, shape = limits.layout.leaf_of_entries, (_ORDINARY_POINTS, len(x))
        points = easy.typical * 10 ** generator.normal(0, _ORDINARY_DECADES, shape)
        for at in np.flatnonzero(np.isin(leaf, list(roles.positions))):
            points[:, at] = np.quantile(roles.positions[leaf[at]], generator.random(shape[0]))
        if not self.regression.data.far_from_origin:
            points[::2] = np.where(lost, points[::2], x)
            points = np.clip(points, limits.low, limits.high)
        runner = easy.runner(runner.hardware)
        system = _systems(runner, points, np.abs(points), np.zeros(len(points), int))
        least = np.finfo(runner.objective.dtype).eps ** _PRESENT
        return int((_singular_values(system, live) > least).sum(axis=1).max())

    def _saturated(self, runner: Runner, x: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """Where a parameter has no effect further out, and spoils the fit further in.

        A smooth model is never level over a stretch, so there it has underflowed, as exp(-999).
        """
        size, factors = x.shape[1], np.array([1, *_OUTWARD, *_INWARD])
        moved = x[:, None, None] * np.where(np.eye(size, dtype=bool)[:, None], factors[:, None], 1)
        low, high = runner.bounds(cell)
        edge = np.where(x > 0, high, low)
        moved = np.clip(moved, low[:, None, None], high[:, None, None])
        costs = runner.costs(moved.reshape(len(x), -1, size), cell).reshape(len(x), size, -1)
        rise = costs[..., 1:] - costs[..., :1]
        eps = np.finfo(runner.objective.dtype).eps
        level = (np.abs(rise[..., :2]) <= COST_ROUNDING * eps * costs[..., :1]).all(axis=-1)
        spoiled = (rise[..., 2:] > _NOTABLE * costs[..., :1] + eps).any(axis=-1)
        return (level & spoiled & is_open(np.zeros_like(edge), np.abs(edge))).any(axis=1)

    def __call__(self, runner: Runner, x: np.ndarray, cell: np.ndarray) -> np.ndarray:
        if runner.objective.size > LARGEST_DENSE:
            return np.zeros(len(x), bool)
        lost = self._in_a_valley(runner, x.astype(float), cell)
        if runner.objective.program.smooth:
            lost |= self._saturated(runner, x.astype(float), cell)
        return lost

    def _in_a_valley(
        self, runner: Runner[Residuals], x: np.ndarray, cell: np.ndarray
    ) -> np.ndarray:
        objective, (low, high) = runner.objective, runner.bounds(cell)
        eps, sizes = np.finfo(objective.dtype).eps, self._sizes(x)
        here = _systems(runner, x, sizes, cell)
        signal = np.where(here.signal > 0, here.signal, here.length.max(axis=1))[:, None]
        # The judge has followed each parameter that has no effect by itself.
        live = (x > low) & (x < high) & (here.length > eps**_DEAD * signal)
        left, values, right = np.linalg.svd(here.triangle[..., :-1] * live[:, None])
        misfit = np.sqrt(2 * np.abs(runner.costs(x, cell)))[:, None]
        # Without noise nothing pulls, and rounding can make a point far out fit by luck.
        exact = misfit < eps**_LUCKY * signal
        seen = values > np.maximum(uncertainty.resolved(objective), exact * eps**_LUCKY)
        along = np.einsum("kij,ki->kj", left, here.triangle[..., -1]) * seen
        step = np.einsum("kij,ki->kj", right, along / np.where(seen, values, 1)) / here.length
        noise = eps * (np.sum(here.length * (np.abs(x) / sizes), axis=1) + signal[:, 0])
        pulled = np.sum(along**2, axis=1) > 8 * noise * (misfit[:, 0] + noise)
        pulled &= np.where(live, np.abs(step), 0).max(axis=1) > _FAR

        sound = seen.sum(axis=1) - pulled
        unsound = np.arange(len(x.T)) >= sound[:, None]
        lost = live & (np.abs(right) * unsound[..., None] > _NOTABLE).any(axis=1)
        suspect = (lost & is_open(low, high)).any(axis=1)
        wanted = sound + 1  # the rank that would show the trouble to be this point's own
        for pattern in np.unique(live[suspect & ~pulled], axis=0):
            rows = np.flatnonzero(suspect & ~pulled & (live == pattern).all(axis=1))
            wanted[rows] = self._usual_rank(runner, x[rows[0]], pattern, lost[rows[0]])
        if not (rows := np.flatnonzero(suspect & (wanted > sound))).size:
            return np.zeros(len(x), bool)

        unit = sizes * np.where(here.length > 0, np.minimum(1, signal / here.length), 1)
        weakest = np.arange(len(rows)), wanted[rows] - 1

        def strength(system: _System, weights: np.ndarray) -> np.ndarray:
            return _singular_values(system, weights * live[rows] / signal[rows])[weakest]

        weights = (here.length * (unit / sizes))[rows]
        own = strength(_System(*(part[rows] for part in here)), weights)
        finite = (own > eps**_STRONG) & (not objective.program.smooth)  # a kink, which always pulls
        for sign in 1, -1:
            nudge = sign * _NUDGE * unit * generic_direction(len(x.T))
            system = _systems(runner, np.clip(x + nudge, low, high)[rows], unit[rows], cell[rows])
            revived = eps**_PRESENT + own / eps**_REVIVED
            finite |= strength(system, system.length) > revived
        finite &= ~(self._at_end_of_floats(x, objective.dtype) & live)[rows].any(axis=1)
        return np.isin(np.arange(len(x)), rows[~finite])
