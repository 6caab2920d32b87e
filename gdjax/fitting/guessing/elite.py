"""The search of a fit with no guess: an archive of the best few fits, and its two proposers.

Later rounds vary the best fits by the moves of any search that learns, or follow the residuals'
hints, which finds one more peak or tone at a time.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gdjax.engine.lane import Ends
from gdjax.fitting.guessing.explorer import POINTS_AT_ONCE, Explorer, Scored
from gdjax.fitting.structure.swaps import unlike
from gdjax.methods.base import default_tol
from gdjax.search.budget import affordable
from gdjax.search.findings import Ending
from gdjax.search.loop import Proposer, Starts, search
from gdjax.search.ties import tie

_DRAWS, _DESCENTS = (32, 16_384), (4, 512)  # the fewest and the most of a round; later, a quarter
_STEPS, _LAST_STEPS = 40, 400  # most good starts need under twenty; the best get more
_SHARE = 1 / 15  # of the budget, for a round's draws, and as much for its descents
_LENDERS = 4  # data sets lend each other their fits, so any number gets the budget of so many
_KEPT, _KEPT_OF_MANY = 8, 2
_MOST_ROUNDS = 16  # enough for a dozen peaks
_EARLY, _PATIENCE = 4, 5  # rounds in which any gain earns another; idle ones, while a pattern stays
_PATTERN = 2.5  # standard errors of the correlation between neighbouring residuals
_DISTINCT = 1e-4  # share of a cost; unfinished runs to one minimum differ by less
_HINTED_DRAWS, _HINTED_DESCENTS = 24, 4  # on all rows of large data, for each peak or tone
_NEAR, _FAR = 0.05, 1  # shares of the data, by which a position may differ from its guess
_NOUGHT = 1e-3  # of its typical size; a parameter is no odder for being smaller


class Tries(NamedTuple):
    """Descents from independent draws, and how many of them reached the best fit."""

    made: int = 0
    reached: int = 0
    ending: Ending = Ending.BUDGET


def _oddness(explorer: Explorer, points: np.ndarray) -> np.ndarray:
    """Decades from the typical sizes. Of equal fits, one far out is the hardest to judge."""
    decades = np.abs(np.log10(np.abs(points) / explorer.prior.typical + _NOUGHT))
    return np.nan_to_num(decades.sum(axis=-1))


def _best(explorer: Explorer, scored: Scored, cells: np.ndarray, keep: int) -> Scored:
    """The lowest few of distinct cost, for each cell."""
    (points, costs), cell = scored, np.arange(len(cells))[:, None]
    lowest = costs.min(axis=1, keepdims=True)
    near = tie(costs, 0, lowest, explorer.regression.margin(lowest, cells[:, None]))
    order = np.lexsort((np.where(near, _oddness(explorer, points), costs), ~near), axis=1)
    ranked = costs[cell, order]
    repeats = np.pad(~(ranked[:, 1:] > ranked[:, :-1] * (1 + _DISTINCT)), ((0, 0), (1, 0)))
    first = np.argsort(repeats, axis=1, kind="stable")[:, :keep]
    chosen = order[cell, first]
    return points[cell, chosen], np.where(repeats[cell, first], np.inf, costs[cell, chosen])


@dataclass(frozen=True)
class Elite:
    explorer: Explorer
    points: np.ndarray  # (cell, rank, parameter)
    costs: np.ndarray
    cells: np.ndarray  # of the last round
    before: np.ndarray  # each one's lowest cost before it
    idle: np.ndarray  # rounds since each cell's last gain
    rounds: int = 0
    met: tuple[Scored, ...] = ()  # every end, if there is one cell

    @classmethod
    def searched(cls, explorer: Explorer, first: Scored, propose: Proposer["Elite"]) -> "Elite":
        """From the `first` points, after all the rounds that are proposed."""
        cells, runner = np.arange(len(first[0])), explorer.runner.given(max_steps=np.int32(_STEPS))
        return search(runner, propose, cls(explorer, *first, cells, first[1][:, 0], 0 * cells))

    def added(self, starts: Starts, ends: Ends) -> "Elite":
        cells, before = np.unique(starts.cell), self.costs[:, 0]
        new = self.explorer.scored(ends, starts.cell, len(cells))
        points, costs = self.points.copy(), self.costs.copy()
        both = np.hstack([points[cells], new[0]]), np.hstack([costs[cells], new[1]])
        points[cells], costs[cells] = _best(self.explorer, both, cells, costs.shape[1])
        idle = np.where(costs[:, 0] < before * (1 - _DISTINCT), 0, self.idle + 1)
        met = (*self.met, new) if len(points) == 1 else ()
        return Elite(self.explorer, points, costs, cells, before, idle, self.rounds + 1, met)


def _has_pattern(explorer: Explorer, residuals: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether neighbouring residuals are alike, so that a better fit is likely."""
    residuals, count = residuals.astype(float), residuals.shape[1]
    squares, tol = np.sum(residuals**2, axis=1), default_tol(explorer.runner.objective.dtype)
    neighbours = np.sum(residuals[:, 1:] * residuals[:, :-1], axis=1) / squares
    exact = squares <= tol**2 * count * np.var(explorer.residuals(None, cells), axis=1)
    return ~exact & ~(neighbours < _PATTERN / np.sqrt(count))


def _drawn(elite: Elite) -> Starts | None:
    """The promising ones of many draws, for the cells that may still gain."""
    explorer, cells, rounds, count = elite.explorer, elite.cells, elite.rounds, len(elite.points)
    residuals = explorer.residuals(elite.points[cells, 0] if rounds else None, cells)
    persists = explorer.deadline.left < np.inf and not explorer.guessed.any()
    if rounds:
        longest = np.inf if persists else _PATIENCE
        patience = np.where(_has_pattern(explorer, residuals, cells), longest, rounds <= _EARLY)
        cells, residuals = (part[elite.idle[cells] < patience] for part in (cells, residuals))
    late = rounds and explorer.deadline.passed
    if not cells.size or (rounds == _MOST_ROUNDS and not persists) or late:
        return None
    objective, later = explorer.runner.objective, min(rounds, 2)
    work = len(cells) * (objective.size + 1) * objective.operations * (3 - 2 * objective.forward)
    most = _DRAWS[0] * 4 ** len(explorer.searched) << rounds if count > 1 else 2**62
    steps = affordable(work, _SHARE * min(count, _LENDERS), 0, most)
    draws = int(np.clip(steps, _DRAWS[0], _DRAWS[1] >> later))
    descents = int(np.clip(steps // _STEPS, _DESCENTS[0], _DESCENTS[1] >> later))
    chosen = []
    for rows in np.array_split(np.arange(len(cells)), -(-len(cells) * draws // POINTS_AT_ONCE)):
        some = cells[rows]
        best = elite.points[some, 0] if rounds else None
        draw = functools.partial(explorer.varied, elite.points) if rounds else explorer.fresh
        points = explorer.with_hints(draw(some, draws), best, residuals[rows])
        chosen.append(explorer.promising(points, some, descents))
    unfinished = [elite.points[cells]] * bool(rounds)  # those that ran out of steps go on
    return explorer.starts(np.hstack([np.concatenate(chosen), *unfinished]), cells, explorer.held)


def _hinted(elite: Elite) -> Starts | None:
    """For one cell: starts at the peaks and tones that stand out in the best fit's residuals."""
    explorer, cells, hints = elite.explorer, elite.cells, elite.explorer.hints
    gained = elite.costs[0, 0] < elite.before[0] * (1 - 1 / explorer.regression.count)
    if elite.rounds == 2 * len(hints) or (elite.rounds and not gained):
        return None
    found = hints.read(explorer.residuals(elite.points[:, 0], cells))
    best = np.repeat(elite.points[:, :1], _HINTED_DRAWS, axis=1)
    clear = (at for at, features in found.items() if features.significant[0, 0])
    drawn = [hints.apply(best, at, found[at], explorer.generator) for at in clear]
    if not drawn:
        return None
    chosen = _best(explorer, explorer.run(np.hstack(drawn), cells, 0), cells, _HINTED_DESCENTS)
    return explorer.starts(chosen[0], cells, False)


def _letting_go(explorer: Explorer, best: np.ndarray) -> Explorer:
    """With nothing held. A guessed position that proves right stays near."""
    ends, guess = explorer.run(best, np.arange(len(best)), _LAST_STEPS)[0][:, 0], explorer.guess
    prior, reach = explorer.prior, np.full(guess.shape, np.inf)
    for at in (places := prior.having(prior.positions, np.flatnonzero(explorer.guessed))):
        span = np.ptp(prior.positions[prior.leaf[at]])
        apart = np.abs(guess[:, places] - guess[:, [at]])
        near = np.minimum(_NEAR * span, np.where(apart > 0, apart, np.inf).min(axis=1) / 2)
        reach[:, at] = np.where(np.abs(ends - guess)[:, at] <= near, near, _FAR * span)
    return replace(explorer, reach=reach)


def explore(explorer: Explorer) -> tuple[Scored, Tries]:
    """The best distinct fits of each cell, best first; and the first cell's independent tries.

    For one cell, other fits of the best cost that are no mere rewriting of it come last.
    """
    (count, size), cells = explorer.guess.shape, np.arange(len(explorer.guess))
    keep = _KEPT if count == 1 else _KEPT_OF_MANY
    blank = np.zeros((count, keep, size)), np.full((count, keep), np.inf)
    elite = Elite.searched(explorer, blank, _drawn)
    drawn = elite.met[0][1] if count == 1 else np.empty(0)
    if explorer.guessed.any():
        free = _letting_go(explorer, elite.points[:, :1])
        ends = _best(free, free.run(elite.points, cells, _LAST_STEPS), cells, keep)
        elite = Elite.searched(free, ends, _drawn)
    if count > 1:
        return (elite.points, elite.costs), Tries()
    # Fits that were still on their way may end as the best one in another form.
    found = elite.points[:, : max(1, np.isfinite(elite.costs).sum())]
    points, costs = _best(explorer, explorer.run(found, cells, _LAST_STEPS), cells, keep)
    met, reached = map(np.hstack, zip(*elite.met, strict=True))
    equals = met[tie(reached, 0, costs[0, 0], explorer.regression.margin(costs[:, 0], cells))]
    equals = equals[np.argsort(_oddness(explorer, equals))]
    shaping = explorer.prior.roles.shaping(explorer.prior.leaf, explorer.searched)
    equals = equals[unlike(points[0, :1][:, shaping], equals[:, shaping])]
    best = np.hstack([points, equals[None]]), np.hstack([costs, costs[:, [0] * len(equals)]])
    agreeing = int((drawn < costs[0, 0] * (1 + _DISTINCT)).sum())
    return best, Tries(drawn.size, agreeing, Ending.of(explorer.deadline))


def refine(explorer: Explorer, points: np.ndarray) -> Scored:
    """For one cell, from the fits to a sample of its rows: add what only all rows show."""
    cells, blank = np.arange(1), np.full((1, _KEPT), np.inf)
    ends, costs = explorer.run(points, cells, _STEPS)
    room = np.hstack([ends, ends[:, [0] * _KEPT]]), np.hstack([costs, blank])
    elite = Elite.searched(explorer, _best(explorer, room, cells, _KEPT), _hinted)
    return elite.points, elite.costs
