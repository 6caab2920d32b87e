"""A look for another funnel, once tries agree: the widest one draws all that are free to move."""

import itertools
from collections.abc import Iterator

import numpy as np

from gdjax.search.learning.chart import Chart
from gdjax.search.learning.populations import TRIES, hopping
from gdjax.search.learning.standing import Ranked, Standing, Step

_BARRED = 0.2  # of the usual distance from a start to the best
_FLOODED, _CROWD = 10, 4  # generations of the first phase, with so many times the members
_GENERATIONS = 40  # of the second, unless it finds a lower cost
_AROUND = 0.08  # widths of the region, over which the second spreads around the first's best


def _slope(x: np.ndarray, y: np.ndarray) -> float:
    """Between the medians of two halves, since costs may be huge or infinite."""
    near, far = np.array_split(np.argsort(x), 2)
    slope = (np.median(y[far]) - np.median(y[near])) / (np.median(x[far]) - np.median(x[near]))
    return float(slope) if 0 < slope < np.inf else 0.0


def _uncosted(found: Ranked) -> Ranked:
    return found._replace(costs=np.full(len(found.costs), np.inf))


def challenging(
    chart: Chart, standing: Standing, generator: np.random.Generator, members: int
) -> Iterator[Step]:
    """Populations that must keep away from the best. At first its funnel is also flooded, by
    taking off the rise of the cost with distance, so that another stands out."""
    [best], lowest = standing.best_final.points, standing.lowest

    def squared(points: np.ndarray) -> np.ndarray:
        return np.sum((points - best) ** 2, axis=-1) / np.sum((best - 0.5) ** 2 + 1 / 12)

    def barred(points: np.ndarray) -> np.ndarray:
        return np.where(squared(points) < _BARRED**2, np.inf, 0)

    starts = generator.random((TRIES, _CROWD * members, chart.size))
    rise = _slope(squared(starts).ravel(), chart.costs(starts).ravel())
    flooded = hopping(chart, standing, generator, starts, lambda p: barred(p) - rise * squared(p))
    for step in itertools.islice(flooded, _FLOODED):
        assert step.ends is not None
        yield Step(_uncosted(step.best), step.over, _uncosted(step.ends))
    starts = generator.normal(step.best.points[:, None], _AROUND, (TRIES, members, chart.size))
    for generation, step in enumerate(hopping(chart, standing, generator, starts, barred)):
        if generation >= _GENERATIONS and standing.ties(np.array(standing.lowest), lowest):
            yield step._replace(over=np.ones_like(step.over))
            return
        yield step
