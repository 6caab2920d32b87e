"""The score that all tries of one cell keep together."""

from typing import NamedTuple

import numpy as np

from gdjax.methods.linalg import generic_direction

NEAR = 1e-4  # widths of the region; loose descents into one minimum end closer than this
_ROUNDING = 32  # last bits
_RELATIVE = 1e-4  # of a cost near zero, which is often resolved far more finely than others
_FINEST, _COARSEST = 1e-10, 1e-7  # of the spread of the first ends, in float64
_OFF_EDGE = 0.37  # keeps round numbers off the edges of boxes
_KEPT_NUMBERS = 1 << 22


class Ranked(NamedTuple):
    points: np.ndarray
    costs: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Ranked":
        return Ranked(self.points[rows], self.costs[rows])


def places(points: np.ndarray) -> np.ndarray:
    """One number for each point, which is about as near to another's as the points are."""
    return points @ generic_direction(points.shape[-1])


def joined(*parts: Ranked) -> Ranked:
    return Ranked(*map(np.concatenate, zip(*parts, strict=True)))


class Step(NamedTuple):
    """One generation of some independent tries."""

    best: Ranked  # of each
    over: np.ndarray  # whether that is its last word
    ends: Ranked | None = None  # of this generation's descents


class Standing:
    """What the tries have ended at, and the lowest distinct ends that any has met."""

    def __init__(self, size: int, earlier: np.ndarray, dtype: np.dtype, most: int) -> None:
        """`earlier` are the costs at which some independent starts ended."""
        usual = earlier[np.isfinite(earlier)] if np.isfinite(earlier).any() else np.zeros(1)
        self._eps = float(np.finfo(dtype).eps)
        coarser = (self._eps / np.finfo(float).eps) ** 0.25
        self._spread = float(np.median(usual) - usual.min()) * coarser
        self._most = min(most, 1 + _KEPT_NUMBERS // size)
        self._ends = [Ranked(np.empty((0, size)), np.empty(0))]
        self.finals = [self._ends[0]]
        self.lows = [np.inf]

    @property
    def lowest(self) -> float:
        return self.lows[-1]

    def tolerance(self, costs: np.ndarray) -> np.ndarray:
        """Loosely descended costs that are closer than this count as one."""
        resolved = np.clip(_RELATIVE * abs(costs), _FINEST * self._spread, _COARSEST * self._spread)
        return resolved + _ROUNDING * self._eps * abs(costs)

    def ties(self, costs: np.ndarray, others: np.ndarray | float) -> np.ndarray:
        close = np.abs(costs - others) <= self.tolerance(np.minimum(costs, others))
        return close & (costs < np.inf)

    @property
    def best_final(self) -> Ranked:
        """Where the lowest try has ended, in one row; in none before any has."""
        finals = joined(*self.finals)
        return finals.take(np.argsort(finals.costs, kind="stable")[:1])

    def at_best(self, found: Ranked) -> np.ndarray:
        """Whether each is where the lowest try has ended, and nothing lower is known."""
        if not len((best := self.best_final).costs):
            return np.zeros(len(found.costs), bool)
        [point], [cost] = best
        near = (np.abs(found.points - point) < NEAR / 100).all(axis=1) & (found.costs < np.inf)
        return (self.ties(found.costs, cost) | near) & ~(self.lowest < cost - self.tolerance(cost))

    @property
    def agreeing(self) -> int:
        """How many tries have ended at the lowest cost."""
        return int(self.at_best(joined(*self.finals)).sum())

    def note(self, step: Step) -> None:
        if (least := step.best.costs.min()) < self.lowest:
            self.lows.append(least)
        if step.over.any():
            self.finals.append(step.best.take(step.over))
        if step.ends is not None:
            self._ends.append(step.ends)
            if sum(len(part.costs) for part in self._ends) > 4 * self._most:
                self._ends[:] = [self.kept()]

    def kept(self) -> Ranked:
        """The lowest ends, best first, with one for each place."""
        found = joined(*self._ends)
        found = found.take(np.argsort(found.costs)[: np.isfinite(found.costs).sum()])
        boxes = places(np.rint(found.points / (10 * NEAR) + _OFF_EDGE))
        return found.take(np.sort(np.unique(boxes, return_index=True)[1])[: self._most])
