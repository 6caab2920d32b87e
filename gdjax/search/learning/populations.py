"""Independent populations of ends. Members propose starts, and yield to lower ends of their own.

It is population basin hopping (Grosso, Locatelli and Schoen, 2007), with moves that are drawn by
their recent success.
"""

from collections.abc import Callable, Iterator

import numpy as np

from gdjax.search.learning.chart import Chart
from gdjax.search.learning.moves import MOVES, Parents, varied
from gdjax.search.learning.standing import NEAR, Ranked, Standing, Step, places

TRIES = 4  # populations in a wave
_MEMORY = 0.7  # of a move's record, kept from one generation to the next
_EVEN_SHARE = 0.2  # of the starts, which go to all moves alike
_PRIOR_WINS = 0.01  # a generation, so that no record is ever zero
_HOST_WORK = 1e7  # of a generation
_PATIENCE = 20  # generations without a lower best


def _are_new(ends: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(population, end): whether it is at no member's place, nor at that of an earlier end."""
    known = np.hstack([places(points), new := places(ends)])
    earlier = np.tri(new.shape[1], known.shape[1], points.shape[1] - 1, bool)
    return ~((np.abs(new[:, :, None] - known[:, None]) < NEAR) & earlier).any(axis=2)


def hopping(
    chart: Chart,
    standing: Standing,
    generator: np.random.Generator,
    starts: np.ndarray,
    penalty: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Iterator[Step]:
    """A wave, from (population, member) `starts`, until each population has stopped gaining.

    A `penalty` of the ends is added to their costs.
    """
    count, members, _ = starts.shape

    def descend(proposed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ends, costs = chart.descend(proposed)
        return ends, costs if penalty is None else costs + penalty(ends)

    points, costs = ends, reached = descend(starts)
    idle, (won, tried) = np.zeros(count, int), np.ones((2, len(MOVES)))
    while True:
        order, row = np.argsort(costs, axis=1), np.arange(len(costs))[:, None]
        points, costs, over = points[row, order], costs[row, order], idle >= _PATIENCE
        chart.charge(_HOST_WORK)
        met = Ranked(ends.reshape(-1, chart.size), reached.ravel())
        yield Step(Ranked(points[:, 0], costs[:, 0]), over, met)
        if over.all():
            return
        points, costs, idle = points[~over], costs[~over], idle[~over]
        row = row[: len(costs)]

        rate = won / tried
        chances = (1 - _EVEN_SHARE) * rate / rate.sum() + _EVEN_SHARE / len(MOVES)
        move = generator.choice(len(MOVES), costs.size, p=chances)
        parent = (members * generator.random(costs.shape) ** 2).astype(int)  # the best most often
        fresh = generator.random((costs.size, chart.size))
        parents = Parents(points, row.repeat(members), parent.ravel(), fresh, 1.0, generator)
        ends, reached = descend(varied(parents, move).reshape(points.shape))

        new = _are_new(ends, points)
        gained = new & (reached < costs[row, parent]) & ~standing.ties(reached, costs[row, parent])
        won = _MEMORY * won + np.bincount(move, gained.ravel(), len(MOVES)) + _PRIOR_WINS
        tried = _MEMORY * tried + np.bincount(move, minlength=len(MOVES)) + 1
        record = gained & (reached < costs[:, :1]) & ~standing.ties(reached, costs[:, :1])
        idle = np.where(record.any(axis=1), 0, idle + 1)
        # Of several ends from one parent, the lowest is written last.
        population, end = np.nonzero((new | (parent == 0)) & (reached < costs[row, parent]))
        order = np.argsort(-reached[population, end])
        taken = population[order], end[order]
        parents_of = taken[0], parent[taken]
        points[parents_of], costs[parents_of] = ends[taken], reached[taken]
