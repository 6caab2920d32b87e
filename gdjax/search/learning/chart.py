"""One cell's cost, in coordinates in which the region is the unit cube."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdjax.methods.base import Stop
from gdjax.problem.region import Region
from gdjax.search.runner import Runner

_FAR = 1e6  # widths of the region; a bound beyond it is never met


@dataclass(frozen=True)
class Chart:
    """Log-scaled parameters are logarithms here, and fixed ones are left out."""

    runner: Runner
    region: Region
    cell: int

    @cached_property
    def _bounds(self) -> np.ndarray:
        return self.runner.bounds(np.array([self.cell]))[:, 0].astype(float)

    @cached_property
    def _free(self) -> np.ndarray:
        return np.flatnonzero(self._bounds[0] < self._bounds[1])

    @property
    def size(self) -> int:
        return len(self._free)

    def _straight(self, x: np.ndarray) -> np.ndarray:
        log = self.region.log
        return np.where(log, np.log(np.maximum(x, np.finfo(float).tiny)), x) if log.any() else x

    @cached_property
    def _frame(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._straight(np.array([self.region.low, self.region.high]))
        return low[self._free], np.where(high > low, high - low, self.region.unit)[self._free]

    @cached_property
    def _walls(self) -> np.ndarray:
        return np.clip(self.coordinates(self._bounds), -_FAR, _FAR)

    def coordinates(self, x: np.ndarray) -> np.ndarray:
        origin, width = self._frame
        return (self._straight(self.region.wrapped(x))[..., self._free] - origin) / width

    def inside(self, points: np.ndarray) -> np.ndarray:
        """For rows of points. Bounds are mirrors, so that no crowd gathers on them."""
        low, high = self._walls
        if (outside := np.flatnonzero((points < low) | (points > high))).size:
            points, axis = points.copy(), outside % self.size
            span = (high - low)[axis]
            along = np.abs((points.flat[outside] - low[axis] + span) % (2 * span) - span)
            points.flat[outside] = low[axis] + along
        return points

    def parameters(self, points: np.ndarray) -> np.ndarray:
        origin, width = self._frame
        x = origin + width * self.inside(points)
        if self.size < len(self.region.low):
            x, free = np.tile(self._straight(self._bounds[0]), (len(x), 1)), x
            x[:, self._free] = free
        if (log := self.region.log).any():
            x[:, log] = np.exp(x[:, log])
        return self.region.wrapped(np.clip(x, *self._bounds, out=x))

    @property
    def spent(self) -> float:
        assert self.runner.budget is not None
        return self.runner.budget.spent[self.cell]

    def charge(self, work: float) -> None:
        """For what NumPy does between the calls of the cost."""
        assert self.runner.budget is not None
        self.runner.budget.charge(np.array([self.cell]), work)

    def costs(self, points: np.ndarray) -> np.ndarray:
        """At points of any leading shape. Infinite where the cost is not finite."""
        x = self.parameters(points.reshape(-1, self.size))
        costs = self.runner.landed(x, self.region.unit_at(x), np.full(len(x), self.cell))[1].astype(
            float
        )
        return np.where(np.isfinite(costs), costs, np.inf).reshape(points.shape[:-1])

    def descend(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where runs from these points end, and at what costs."""
        x = self.parameters(points.reshape(-1, self.size))
        ends = self.runner.descend(x, self.region.unit_at(x), np.full(len(x), self.cell))
        found = self.coordinates(ends.x.astype(float))
        usable = (
            np.isfinite(ends.cost)
            & (ends.status != Stop.DIVERGED)
            & (np.abs(found) < _FAR).all(axis=1)
        )
        found = np.where(usable[:, None], found, points.reshape(found.shape))
        costs = np.where(usable, ends.cost, np.inf).astype(float)
        return found.reshape(points.shape), costs.reshape(points.shape[:-1])
