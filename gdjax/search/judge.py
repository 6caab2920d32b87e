"""One check of end points, whatever method led to them: is each a minimum?

Derivatives settle the regular ones. Each other point is probed along rays, polished, and then
kicked aside and descended again: an isolated minimum takes the run back, a flat one leaves it
elsewhere at the same cost, and anything else lets it end lower.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdjax.methods.base import Stop, default_tol, resolution
from gdjax.search import probes
from gdjax.search.certify import Certificate, certify
from gdjax.search.grouping import Minima
from gdjax.search.runner import Runner
from gdjax.search.ties import equal_cost_groups, tie

_ROUNDS = 10  # of leaving a point that is no minimum; after them, a run has stalled
_CROWD = 8  # so many singular points of one cost are most likely one valley
_NUMBERS_AT_ONCE = 1 << 16  # of points; each has some thirty rays
_FLOOR = 1e-2  # units; a parameter nearer to zero is probed no more finely
_SHORT = 16  # a polish takes units so many times less than the probes', to stay in its basin
_RETURNED = 20  # a kicked run is back when it is so many times nearer than the kick was long
_LONG_KICKS, _LONG = 4, 0.2  # lines along which to kick, and how far, in the parameters' sizes
# Of the ends and cells that derivatives could not settle, which are no minima after all.
Veto = Callable[[Runner, np.ndarray, np.ndarray], np.ndarray]


class Verdicts(NamedTuple):
    """A status of `converged` marks a minimum. The first seven are as in `Minima`."""

    x: np.ndarray
    cost: np.ndarray
    margin: np.ndarray
    radius: np.ndarray
    flat: np.ndarray
    presumed: np.ndarray
    multipliers: np.ndarray
    status: np.ndarray
    steps: np.ndarray  # taken after leaving a point that was no minimum

    @classmethod
    def open(cls, x: np.ndarray, cost: np.ndarray, runner: Runner) -> "Verdicts":
        """With none given yet."""
        count = len(x)
        numbers = x.copy(), cost.copy(), np.zeros(count), np.zeros(x.shape)
        flat, presumed = np.zeros((2, count), bool)
        status, steps = np.full(count, Stop.RUNNING, np.int8), np.zeros(count, np.int32)
        rows = runner.objective.constraints
        multipliers = np.full((count, rows.count if rows else 0), np.nan)
        return cls(*numbers, flat, presumed, multipliers, status, steps)

    def minima(self, cell: np.ndarray) -> Minima:
        return Minima(cell, *self[:7]).take(self.status == Stop.CONVERGED)


@dataclass(frozen=True)
class Judge:
    runner: Runner
    escape: bool  # a run on a saddle leaves it and goes on
    veto: Veto | None = None
    strict: bool = False  # it presumes nothing, and kicks each point that is not proven isolated
    overtime: bool = True  # it may go on for a while after the deadline

    def __call__(
        self, x: np.ndarray, start: np.ndarray, unit: np.ndarray, cell: np.ndarray
    ) -> Verdicts:
        case = _Examination(self, x, start, unit, cell)
        verdicts = case.verdicts
        case.settle(np.arange(len(x)), may_follow=True)
        if (waiting := np.flatnonzero(case.leader >= 0)).size:
            leader = case.leader[waiting]
            same = verdicts.flat[leader] & (verdicts.status[leader] == Stop.CONVERGED)
            same &= verdicts.steps[leader] == 0
            verdicts.status[waiting[same]], verdicts.flat[waiting[same]] = Stop.CONVERGED, True
            waiting, case.leader[:] = waiting[~same], -1
            verdicts.status[waiting[case.level[waiting]]] = Stop.STALLED
            case.settle(waiting[~case.level[waiting]], may_follow=False)
        doubtful = np.flatnonzero((verdicts.status == Stop.CONVERGED) & ~case.regular)
        if self.veto is not None and doubtful.size:
            lost = self.veto(self.runner, verdicts.x[doubtful], cell[doubtful])
            verdicts.status[doubtful[lost]] = Stop.DIVERGED
        return verdicts


def _take(found: Certificate, rows: np.ndarray) -> Certificate:
    return Certificate(*(array[rows] for array in found))


class _Examination:
    """It fills in the verdicts on some points."""

    def __init__(
        self, judge: Judge, x: np.ndarray, start: np.ndarray, unit: np.ndarray, cell: np.ndarray
    ) -> None:
        self.judge, count = judge, len(x)
        self.runner = judge.runner.in_overtime() if judge.overtime else judge.runner
        self.start, self.unit, self.cell = start, np.broadcast_to(unit, x.shape), cell
        # A level point has no slope and no curvature at all.
        self.polished, self.regular, self.level = np.zeros((3, count), bool)
        self.leader = np.full(count, -1)
        self.verdicts = Verdicts.open(x, np.empty(count, x.dtype), self.runner)

    def settle(self, rows: np.ndarray, may_follow: bool) -> None:
        status, batch = self.verdicts.status, max(1, _NUMBERS_AT_ONCE // self.start.shape[1])
        for at in range(0, len(rows), batch):
            open_ = rows[at : at + batch]
            for attempt in range(_ROUNDS):
                if not open_.size:
                    break
                self._round(open_, may_follow and not attempt)
                open_ = open_[(status[open_] == Stop.RUNNING) & (self.leader[open_] < 0)]
            status[open_] = Stop.STALLED

    def _round(self, rows: np.ndarray, may_follow: bool) -> None:
        verdicts, x = self.verdicts, self.verdicts.x[rows]
        travel = x - self.start[rows]
        found = certify(self.runner, x, np.maximum(self.unit[rows], abs(travel)), self.cell[rows])
        regular = self.regular[rows] = found.proven if self.judge.strict else found.regular
        verdicts.x[rows], verdicts.cost[rows] = found.x, found.cost
        verdicts.margin[rows], verdicts.radius[rows] = found.margin, found.radius
        verdicts.flat[rows], verdicts.presumed[rows] = False, regular & ~found.proven
        verdicts.status[rows[regular]], verdicts.multipliers[rows] = (
            Stop.CONVERGED,
            found.multipliers,
        )
        outside = ~(found.cost < np.inf) & (found.multipliers.size > 0)
        if outside.any():
            self._restore(rows[outside])
        if not (doubtful := ~regular & ~outside).any():
            return
        size = resolution(np.asarray(found.x, float), found.unit, _FLOOR)
        size = np.maximum(size, default_tol(x.dtype) * np.abs(found.x))  # well beyond rounding
        if may_follow and doubtful.sum() > _CROWD:
            doubtful &= ~self._follow(rows, found, size, doubtful)
        rows, deadline = rows[doubtful], self.runner.hardware.deadline
        if not deadline.passed:
            self._probe(rows, _take(found, doubtful), size[doubtful], travel[doubtful])
        if deadline.passed:  # descents were cut short, and prove nothing
            verdicts.x[rows], verdicts.cost[rows] = found.x[doubtful], found.cost[doubtful]
            verdicts.status[rows] = Stop.MAX_STEPS

    def _restore(self, rows: np.ndarray) -> None:
        """For points that a descent left before it had met the constraints."""
        x, cost = self.runner.landed(self.verdicts.x[rows], self.unit[rows], self.cell[rows])
        self.verdicts.x[rows], self.verdicts.cost[rows] = x, cost
        late = self.runner.hardware.deadline.passed
        self.verdicts.status[rows[~(cost < np.inf)]] = Stop.MAX_STEPS if late else Stop.INFEASIBLE

    def _follow(
        self, rows: np.ndarray, found: Certificate, size: np.ndarray, doubtful: np.ndarray
    ) -> np.ndarray:
        """Let one point of a likely valley stand for the rest; tell which now wait for it."""
        some = np.flatnonzero(doubtful & found.stationary & np.isfinite(found.margin))
        some = some[probes.spectrum(_take(found, some), size[some]).singular]
        first = equal_cost_groups(self.cell[rows[some]], found.cost[some], found.margin[some])
        follows = (first != np.arange(len(some))) & (np.bincount(first)[first] > _CROWD)
        self.leader[rows[some[follows]]] = rows[some[first[follows]]]
        self.level[rows] = ~found.gradient.any(axis=1) & ~found.curvature.any(axis=(1, 2))
        return self.leader[rows] >= 0

    def _probe(
        self, rows: np.ndarray, found: Certificate, size: np.ndarray, travel: np.ndarray
    ) -> None:
        verdicts = self.verdicts
        rays = probes.scan(self.runner, found, size, travel, self.cell[rows])
        verdicts.margin[rows] = rays.margin
        lower, clearly, downhill = rays.lower.copy(), rays.lower, rays.downhill
        verdicts.status[rows[~lower & rays.unbounded]] = Stop.DIVERGED
        verdicts.status[rows[~lower & rays.undecided]] = Stop.STALLED
        if (ready := ~lower & (verdicts.status[rows] == Stop.RUNNING) & self.polished[rows]).any():
            kicks = rows[ready], rays.kicks[ready], size[ready], rays.least[ready]
            fall, downhill[ready] = self._kick(*kicks)
            lower[ready], clearly[ready] = fall > 0, fall > rays.margin[ready]
        level = (verdicts.status[rows] == Stop.CONVERGED) & verdicts.flat[rows]
        if (blurred := level & rays.cusp).any():
            sloping = self._slopes(rows[blurred], size[blurred])
            verdicts.status[rows[blurred][sloping]] = Stop.STALLED
        if not self.judge.escape:
            verdicts.status[rows[clearly & found.stationary]] = Stop.SADDLE
        if not (onward := verdicts.status[rows] == Stop.RUNNING).any():
            return
        starts = np.where(lower[:, None], downhill, found.x)[onward]
        unit = np.where(found.stationary[:, None], size, _balanced(found, size))[onward] / _SHORT
        rows, left = rows[onward], lower[onward]
        ends = self.runner.polish(starts, unit, self.cell[rows])
        verdicts.x[rows], verdicts.cost[rows], self.polished[rows] = ends.x, ends.cost, True
        verdicts.steps[rows] += np.where(left, ends.steps + 1, 0)
        failed = (ends.status > Stop.MAX_STEPS) | (left & (ends.status == Stop.MAX_STEPS))
        verdicts.status[rows[failed]] = ends.status[failed]

    def _slopes(self, rows: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Whether a valley may fall. Along a cusp, that shows only over a long way.

        It was no valley, if runs come back from there.
        """
        verdicts, cell, parameters = self.verdicts, self.cell[rows], size.shape[1]
        lines = np.random.default_rng(0).uniform(-1, 1, (_LONG_KICKS, parameters))
        steps = _LONG * size[:, None] * np.concatenate([lines, -lines])
        kicks = np.clip(verdicts.x[rows, None] + steps, *self.runner.bounds(cell)[:, :, None])
        each = np.repeat(np.arange(len(rows)), steps.shape[1])
        ends = self.runner.polish(kicks.reshape(-1, parameters), size[each], cell[each])
        rises = ends.cost.reshape(len(rows), -1) - verdicts.cost[rows, None]
        away = np.abs((ends.x - verdicts.x[rows][each]) / size[each]).max(axis=1)
        back, cut = (away < _LONG / _RETURNED).reshape(rises.shape), ends.status == Stop.MAX_STEPS
        verdicts.flat[rows] = ~((back | cut.reshape(rises.shape)).all(axis=1) & back.any(axis=1))
        least, margin = rises.min(axis=1), verdicts.margin[rows]
        # Descents land too roughly to show every fall, so it must be level, or rise all around.
        return (least < -margin) | ((least < margin) & (np.median(rises, axis=1) > margin))

    def _kick(
        self, rows: np.ndarray, kicks: np.ndarray, size: np.ndarray, least: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Settle the points that survive; for the others, give how far a kick fell, and where."""
        verdicts, start, reach = self.verdicts, self.start[rows], self.unit[rows]
        # A run that flew far out may look flat only because all forces vanish there.
        recalled = np.clip(verdicts.x[rows], start - reach, start + reach)
        kicks = np.concatenate([kicks, recalled[:, None]], axis=1)
        x, size, (count, each, _) = verdicts.x[rows, None], size[:, None], kicks.shape
        length, nearest = np.abs((kicks - x) / size).max(axis=2), probes.nearest(x.dtype)
        unit = np.clip(_SHORT * length, _SHORT * nearest, 1)[..., None] * size
        each_kick, cell = kicks.reshape(count * each, -1), self.cell[rows].repeat(each)
        ends = self.runner.polish(each_kick, unit.reshape(count * each, -1), cell)
        landed, cost = ends.x.reshape(kicks.shape), verdicts.cost[rows, None]
        change = np.nan_to_num(ends.cost.reshape(count, each) - cost, nan=np.inf)
        away = np.abs((landed - x) / size).max(axis=2)
        elsewhere = away > np.maximum(length / _RETURNED, 4 * nearest)
        flat = (tie(change, 0, 0, verdicts.margin[rows, None]) & elsewhere)[:, :-1].any(axis=1)
        change[~flat, -1] = np.inf
        fall = np.where((change < -least[:, None]) & elsewhere, -change, 0)
        verdicts.status[rows[~fall.any(axis=1)]], verdicts.flat[rows] = Stop.CONVERGED, flat
        spread = np.where(elsewhere, 0, away)[:, :-1].max(axis=1, keepdims=True)
        verdicts.radius[rows] = (4 * spread + nearest) * size[:, 0]
        return fall.max(axis=1), landed[np.arange(count), fall.argmax(axis=1)]


def _balanced(found: Certificate, size: np.ndarray) -> np.ndarray:
    """Units in which every parameter has the same curvature, for runs that the old ones misled."""
    if found.curvature.shape[1] < size.shape[1]:
        return size
    own = np.abs(np.diagonal(found.curvature, axis1=1, axis2=2))
    stiffness = np.log(np.sqrt(own) * (size / found.scale))
    known = np.isfinite(stiffness)
    mean = (np.where(known, stiffness, 0).sum(axis=1) / known.sum(axis=1))[:, None]
    return np.where(known, size * np.exp(mean - stiffness), size)
