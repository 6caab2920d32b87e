"""One check of end points, whatever method led to them: is each a minimum?

Derivatives settle the regular ones. Each other point is probed along rays, polished, and then
kicked aside and descended again: an isolated minimum takes the run back, a flat one leaves it
elsewhere at the same cost, and anything else lets it end lower.
"""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdjax.methods.base import Stop, default_tol, resolution
from gdjax.search import certify, probes
from gdjax.search.certify import Look
from gdjax.search.grouping import equal_cost_groups
from gdjax.search.terrain import Terrain

_ROUNDS = 10
_CROWD = 8  # so many singular points of one cost are most likely one valley
_NUMBERS_AT_ONCE = 1 << 21


@dataclass
class Verdicts:
    """A status of `converged` marks a minimum."""

    x: np.ndarray
    cost: np.ndarray
    status: np.ndarray
    margin: np.ndarray
    radius: np.ndarray
    flat: np.ndarray
    presumed: np.ndarray  # taken for isolated, on derivatives that could have missed a valley
    steps: np.ndarray  # taken after leaving a point that was no minimum

    @classmethod
    def open(cls, x: np.ndarray) -> "Verdicts":
        return cls(
            x=x.copy(),
            cost=np.empty(len(x), x.dtype),
            status=np.full(len(x), Stop.RUNNING, np.int8),
            margin=np.zeros(len(x)),
            radius=np.zeros(x.shape),
            flat=np.zeros(len(x), bool),
            presumed=np.zeros(len(x), bool),
            steps=np.zeros(len(x), np.int32),
        )


def _take(arrays: Any, rows: np.ndarray) -> Any:
    return jax.tree.map(lambda array: array[rows], arrays)


def _lacks_gradient(look: Look) -> np.ndarray:
    return np.isfinite(look.cost) & ~np.isfinite(look.gradient).all(axis=1)


@dataclass
class _Trial:
    terrain: Terrain
    start: np.ndarray
    unit: np.ndarray
    cell: np.ndarray
    escape: bool
    verdicts: Verdicts
    strict: bool

    def __post_init__(self) -> None:
        count = len(self.cell)
        self.polished = np.zeros(count, bool)
        self.regular = np.zeros(count, bool)
        self.leader = np.full(count, -1)
        self.level = np.zeros(count, bool)  # no slope and no curvature at all

    def settle(self, rows: np.ndarray, may_follow: bool) -> None:
        verdicts, size = self.verdicts, self.verdicts.x.shape[1]
        batch = max(1, _NUMBERS_AT_ONCE // (size * 32))
        for at in range(0, len(rows), batch):
            open_ = rows[at : at + batch]
            for attempt in range(_ROUNDS):
                if not open_.size:
                    break
                self._round(open_, may_follow and not attempt)
                open_ = open_[(verdicts.status[open_] == Stop.RUNNING) & (self.leader[open_] < 0)]
            verdicts.status[open_] = Stop.STALLED

    def _round(self, rows: np.ndarray, may_follow: bool) -> None:
        verdicts = self.verdicts
        x = verdicts.x[rows]
        travel = x - self.start[rows]
        unit = np.maximum(self.unit[rows], np.abs(travel))
        effort = certify.effort(x.shape[1])
        look: Look = self.terrain.evaluate(
            certify.certify, x, unit, self.cell[rows], effort, _lacks_gradient
        )
        regular = self.regular[rows] = look.proven if self.strict else look.regular
        verdicts.x[rows], verdicts.cost[rows] = look.x, look.cost
        verdicts.margin[rows] = look.margin
        verdicts.radius[rows] = look.radius
        verdicts.flat[rows], verdicts.presumed[rows] = False, regular & ~look.proven
        verdicts.status[rows[regular]] = Stop.CONVERGED
        if regular.all():
            return
        doubtful = ~regular
        size = resolution(np.asarray(look.x, float), look.unit, 1e-2)
        # The nearest probe must lie beyond rounding.
        size = np.maximum(size, default_tol(x.dtype) * np.abs(look.x))
        if may_follow and doubtful.sum() > _CROWD:
            doubtful &= ~self._follow(rows, look, size, doubtful)
        self._examine(rows[doubtful], _take(look, doubtful), size[doubtful], travel[doubtful])

    def _follow(
        self, rows: np.ndarray, look: Look, size: np.ndarray, doubtful: np.ndarray
    ) -> np.ndarray:
        """Let one point of a likely valley stand for the rest; tell which now wait for it."""
        some = np.flatnonzero(doubtful & look.stationary & np.isfinite(look.margin))
        some = some[probes.bends(_take(look, some), size[some]).singular]
        first = equal_cost_groups(self.cell[rows[some]], look.cost[some], look.margin[some])
        follows = (first != np.arange(len(some))) & (
            np.bincount(first, minlength=1)[first] > _CROWD
        )
        self.leader[rows[some[follows]]] = rows[some[first[follows]]]
        self.level[rows] = ~look.gradient.any(axis=1) & ~look.curvature.any(axis=(1, 2))
        return self.leader[rows] >= 0

    def _examine(self, rows: np.ndarray, look: Look, size: np.ndarray, travel: np.ndarray) -> None:
        verdicts = self.verdicts
        reading = probes.read(
            self.terrain, look, probes.bends(look, size), size, travel, self.cell[rows]
        )
        verdicts.margin[rows] = reading.margin
        lower = reading.lower.copy()
        clearly = reading.lower
        downhill = reading.downhill
        verdicts.status[rows[~lower & reading.unbounded]] = Stop.DIVERGED
        verdicts.status[rows[~lower & reading.undecided]] = Stop.STALLED
        hollow = ~lower & (verdicts.status[rows] == Stop.RUNNING)
        ready = hollow & self.polished[rows]
        if ready.any():
            fall, downhill[ready] = self._kick(
                rows[ready], reading.kicks[ready], size[ready], reading.least[ready]
            )
            lower[ready], clearly[ready] = fall > 0, fall > reading.margin[ready]

        if not self.escape:
            verdicts.status[rows[clearly & look.stationary]] = Stop.SADDLE
        onward = verdicts.status[rows] == Stop.RUNNING
        if onward.any():
            starts = np.where(lower[:, None], downhill, look.x)
            unit = np.where(look.stationary[:, None], size, _balanced(look, size)) / 16
            self._go_on(rows[onward], starts[onward], unit[onward], lower[onward])

    def _go_on(
        self, rows: np.ndarray, starts: np.ndarray, unit: np.ndarray, left: np.ndarray
    ) -> None:
        verdicts = self.verdicts
        ends = self.terrain.polish(starts, unit, self.cell[rows])
        verdicts.x[rows], verdicts.cost[rows] = ends.x, ends.cost
        verdicts.steps[rows] += np.where(left, ends.steps + 1, 0)
        failed = (ends.status > Stop.MAX_STEPS) | (left & (ends.status == Stop.MAX_STEPS))
        verdicts.status[rows[failed]] = ends.status[failed]
        self.polished[rows] = True

    def _kick(
        self, rows: np.ndarray, kicks: np.ndarray, size: np.ndarray, least: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Settle the points that survive; for the others, give how far a kick fell, and where."""
        verdicts = self.verdicts
        # A run that flew far out may look flat only because all forces vanish there.
        start, reach = self.start[rows], self.unit[rows]
        recalled = np.clip(verdicts.x[rows], start - reach, start + reach)
        kicks = np.concatenate([kicks, recalled[:, None]], axis=1)
        count, each, parameters = kicks.shape
        x = verdicts.x[rows, None]
        margin = verdicts.margin[rows, None]
        size = size[:, None]
        length = np.abs((kicks - x) / size).max(axis=2)
        nearest = default_tol(verdicts.x.dtype) ** 0.75
        unit = 16 * np.clip(length, nearest, 1 / 16)[..., None] * size
        ends = self.terrain.polish(
            kicks.reshape(-1, parameters),
            unit.reshape(-1, parameters),
            np.repeat(self.cell[rows], each),
        )
        landed = ends.x.reshape(kicks.shape)
        change = np.nan_to_num(
            ends.cost.reshape(count, each) - verdicts.cost[rows, None], nan=np.inf
        )
        away = np.abs((landed - x) / size).max(axis=2)
        equal = np.abs(change) <= margin
        elsewhere = away > np.maximum(length / 20, 4 * nearest)
        flat = (equal & elsewhere)[:, :-1].any(axis=1)
        change[~flat, -1] = np.inf
        fall = np.where((change < -least[:, None]) & elsewhere, -change, 0)
        lower = fall.any(axis=1)

        verdicts.status[rows[~lower]] = Stop.CONVERGED
        verdicts.flat[rows] = flat
        spread = np.where(elsewhere, 0, away)[:, :-1].max(axis=1, keepdims=True)
        verdicts.radius[rows] = (4 * spread + nearest) * size[:, 0]
        return fall.max(axis=1), landed[np.arange(count), fall.argmax(axis=1)]


def _balanced(look: Look, size: np.ndarray) -> np.ndarray:
    """Units in which every parameter has the same curvature, for runs that the old ones misled."""
    if look.curvature.shape[1] < size.shape[1]:
        return size
    own = np.abs(np.diagonal(look.curvature, axis1=1, axis2=2))
    stiffness = np.log(np.sqrt(own) * (size / look.scale))
    known = np.isfinite(stiffness)
    mean = (np.where(known, stiffness, 0).sum(axis=1) / known.sum(axis=1))[:, None]
    return np.where(known, size * np.exp(mean - stiffness), size)


def judge(
    terrain: Terrain,
    x: np.ndarray,
    start: np.ndarray,
    unit: np.ndarray,
    cell: np.ndarray,
    escape: bool,
    strict: bool = False,
) -> Verdicts:
    """Judge the end points `x`. With `escape`, a run on a saddle leaves it and goes on.

    A `strict` judge presumes nothing: it kicks each point that derivatives do not prove isolated.
    """
    verdicts = Verdicts.open(x)
    trial = _Trial(terrain, start, np.broadcast_to(unit, x.shape), cell, escape, verdicts, strict)
    trial.settle(np.arange(len(x)), may_follow=True)
    if (waiting := np.flatnonzero(trial.leader >= 0)).size:
        leader = trial.leader[waiting]
        same = verdicts.flat[leader] & (verdicts.status[leader] == Stop.CONVERGED)
        same &= verdicts.steps[leader] == 0
        verdicts.status[waiting[same]] = Stop.CONVERGED
        verdicts.flat[waiting[same]] = True
        waiting = waiting[~same]
        verdicts.status[waiting[trial.level[waiting]]] = Stop.STALLED
        trial.leader[:] = -1
        trial.settle(waiting[~trial.level[waiting]], may_follow=False)
    doubtful = np.flatnonzero((verdicts.status == Stop.CONVERGED) & ~trial.regular)
    if terrain.runs_off is not None and doubtful.size:
        lost = terrain.runs_off(terrain, verdicts.x[doubtful], cell[doubtful])
        verdicts.status[doubtful[lost]] = Stop.DIVERGED
    return verdicts
