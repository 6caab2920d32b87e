"""Which starts a search tries: given ones, drawn ones, or rounds until nothing is new."""

import numpy as np

from gdjax.methods.base import Stop
from gdjax.problem.problem import Problem
from gdjax.search.census import Census
from gdjax.search.survey import Survey
from gdjax.search.terrain import BUDGET

MOST_AUTOMATIC_STARTS = 1 << 20
_REDRAWS = 30
_OFTEN = 6


def _in_each_cell(starts: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(cells) == 1:
        return starts, np.broadcast_to(cells, len(starts))
    return np.tile(starts, (len(cells), 1)), np.repeat(cells, len(starts))


def _add_drawn(
    census: Census, problem: Problem, seed: int, first: int, count: int, cells: np.ndarray
) -> None:
    """Starts number `first` onward. One at which the cost is not finite is drawn again."""
    drawn = problem.region.draw(seed, first, count)
    if own := (problem.x0 is not None and first == 0):
        drawn[0] = problem.x0
    starts, cell = _in_each_cell(drawn, cells)
    ends = census.descend(starts, cell)
    if (failed := np.flatnonzero(ends.status == Stop.NON_FINITE)).size:
        waiting = failed = failed[~np.isfinite(ends.cost[failed]) & (failed % count >= own)]
        for attempt in range(_REDRAWS):
            if not waiting.size:
                break
            starts[waiting] = problem.region.redraw(seed, attempt, first + waiting % count)
            waiting = waiting[~np.isfinite(census.terrain.costs(starts[waiting], cell[waiting]))]
        if failed.size:
            ends.put(failed, census.descend(starts[failed], cell[failed]))
    census.add(starts, cell, ends)


def _automatic(census: Census, problem: Problem, seed: int) -> Survey:
    """Double the starts until every minimum has been reached several times, or the budget ends."""
    work = census.terrain.step_work
    bounds = (problem.setup.low, problem.setup.high)
    has_faces = ((problem.region.low == bounds[0]) | (problem.region.high == bounds[1])).any()
    count = 1 << int(np.clip(np.log2(BUDGET / (25_000 * work)), 3 if work > 1e7 else 6, 12))
    total, active = 0, np.arange(census.cells)
    spent = census.terrain.spent = np.zeros(census.cells)
    settled = np.zeros(census.cells, bool)
    while active.size:
        _add_drawn(census, problem, seed, total, count, active)
        if has_faces:
            starts, cell = _in_each_cell(
                problem.region.on_faces(seed, total, count // 4, bounds), active
            )
            census.add(starts, cell, census.descend(starts, cell, counted=False), counted=False)
        count = total = total + count
        settled[active] = ~_still_finding(census, active)
        affordable = (2 * spent <= BUDGET) & (2 * total <= MOST_AUTOMATIC_STARTS)
        active = active[(~settled & affordable)[active]]
    return census.survey(settled, drawn=True)


def _still_finding(census: Census, cells: np.ndarray) -> np.ndarray:
    """Whether some minimum was reached so seldom that rarer ones are likely."""
    assert census.minima is not None
    reached = np.concatenate([batch.minimum for batch in census.batches])
    rare = np.bincount(reached + 1, minlength=len(census.minima.cost) + 1)[1:] < _OFTEN
    return np.isin(cells, census.minima.cell[rare])


def search(census: Census, problem: Problem, starts: object, seed: int) -> Survey:
    cells = np.arange(census.cells)
    if problem.starts is not None or (starts is None and problem.x0 is not None):
        given = np.array(problem.x0, ndmin=2) if problem.starts is None else problem.starts.copy()
        points, cell = _in_each_cell(given, cells)
        census.add(points, cell, census.descend(points, cell))
    elif isinstance(starts, int):
        _add_drawn(census, problem, seed, 0, starts, cells)
    else:
        return _automatic(census, problem, seed)
    return census.survey(np.zeros(census.cells, bool), drawn=isinstance(starts, int))
