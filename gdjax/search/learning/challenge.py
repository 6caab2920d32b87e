"""A look for another funnel, once tries agree: the widest one draws all that are free to move."""

import itertools
from collections.abc import Iterator

import numpy as np

from gdjax.search.learning.chart import Chart
from gdjax.search.learning.populations import TRIES, hopping
from gdjax.search.learning.standing import Ranked, Standing, Step, joined

_BARRED = 0.2  # of the usual distance from a start to the best
_DRAWS, _CROWD = 10, 16  # rounds of independent starts, each with so many times the members
_SHELLS = 8  # around the best, in each of which the usual cost is measured
_FLOODED = 5  # generations
_GENERATIONS = 40  # on the cost itself, unless they find a lower one
_AROUND = 0.08  # widths of the region, over which a population spreads around its leader


def _trend(distance: np.ndarray, costs: np.ndarray, lowest: float) -> np.ndarray:
    """Distances from the best, and the usual cost at each. Medians, since costs may be huge."""
    pairs = np.column_stack([distance, costs])[costs < np.inf]
    shells = filter(len, np.array_split(pairs[np.argsort(pairs[:, 0])], _SHELLS))
    return np.transpose([(0, lowest), *(np.sort(s, axis=0)[len(s) // 2] for s in shells)])


def _uncosted(found: Ranked) -> Ranked:
    return found._replace(costs=np.full(len(found.costs), np.inf))


def challenging(
    chart: Chart, standing: Standing, generator: np.random.Generator, members: int
) -> Iterator[Step]:
    """Populations that must keep away from the best. At first its funnel is also flooded, by
    taking off the rise of the cost with distance, so that another stands out.

    They begin at the independent ends that stand out most: on level water, hops lead nowhere.
    """
    [best], lowest = standing.best_final.points, standing.lowest

    def squared(points: np.ndarray) -> np.ndarray:
        return np.sum((points - best) ** 2, axis=-1) / np.sum((best - 0.5) ** 2 + 1 / 12)

    def barred(points: np.ndarray) -> np.ndarray:
        return np.where(squared(points) < _BARRED**2, np.inf, 0)

    def flooded(points: np.ndarray) -> np.ndarray:
        return barred(points) - np.interp(squared(points), distances, usual)

    def around(leaders: Ranked) -> np.ndarray:
        return generator.normal(leaders.points[:, None], _AROUND, (TRIES, members, chart.size))

    def drawn() -> Ranked:
        return Ranked(*chart.descend(generator.random((_CROWD * members, chart.size))))

    first = drawn()
    distances, usual = _trend(squared(first.points), first.costs, lowest)
    leaders = first.take(slice(0))
    for ends in itertools.chain([first], (drawn() for _ in range(_DRAWS - 1))):
        leaders = joined(leaders, ends)
        leaders = leaders.take(np.argsort(leaders.costs + flooded(leaders.points))[:TRIES])
        yield Step(_uncosted(leaders), np.zeros(TRIES, bool), _uncosted(ends))
    steps = hopping(chart, standing, generator, around(leaders), flooded)
    for step in itertools.islice(steps, _FLOODED):
        assert step.ends is not None
        yield Step(_uncosted(step.best), step.over, _uncosted(step.ends))
    steps = hopping(chart, standing, generator, around(step.best), barred)
    for generation, step in enumerate(steps):
        if generation >= _GENERATIONS and standing.ties(np.array(standing.lowest), lowest):
            yield step._replace(over=np.ones_like(step.over))
            return
        yield step
