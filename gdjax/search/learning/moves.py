"""Ways to make a new start from a population of good ends."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_LONGEST_RUN = 3  # neighbouring coordinates that are drawn again: those of one atom, or one peak
_BEST_SHARE = 4  # the best are one in so many of a population


class Parents(NamedTuple):
    """Each new point comes from one `member` of one `population`."""

    points: np.ndarray  # (population, member, coordinate), best first
    population: np.ndarray
    member: np.ndarray
    fresh: np.ndarray  # an independent draw for each
    unit: np.ndarray | float  # by which a hop is measured
    generator: np.random.Generator

    @property
    def own(self) -> np.ndarray:
        return self.points[self.population, self.member]

    @property
    def best(self) -> int:
        return max(2, self.points.shape[1] // _BEST_SHARE)

    def others(self, among: int | None = None) -> np.ndarray:
        """A member for each, drawn from the first so many of its population."""
        chosen = self.generator.integers(among or self.points.shape[1], size=len(self.member))
        return self.points[self.population, chosen]

    def uniform(self, low: float = 0, high: float = 1) -> np.ndarray:
        return self.generator.uniform(low, high, (len(self.member), 1))


def hop(least: float, most: float) -> Callable[[Parents], np.ndarray]:
    """A Gaussian step whose size, in units, lies between these."""

    def move(parents: Parents) -> np.ndarray:
        own, size = parents.own, least * (most / least) ** parents.uniform()
        return own + size * parents.unit * parents.generator.standard_normal(own.shape)

    return move


def redraw(parents: Parents) -> np.ndarray:
    """A few neighbouring coordinates are drawn anew."""
    own = parents.own
    length = parents.uniform(1, _LONGEST_RUN + 1).astype(int)
    first = (parents.uniform() * np.ceil(own.shape[1] / length)).astype(int)
    return np.where(np.arange(own.shape[1]) // length == first, parents.fresh, own)


def scatter(parents: Parents) -> np.ndarray:
    """Any share of the coordinates is drawn anew."""
    drawn = parents.generator.random(parents.fresh.shape) < 2 * parents.uniform() ** 2
    return np.where(drawn, parents.fresh, redraw(parents))


def difference(parents: Parents) -> np.ndarray:
    """The difference of two ends is added, whole or halved. It suits a lattice of minima."""
    share = np.where(parents.uniform() < 0.5, 0.5, 1)
    return parents.own + share * (parents.others() - parents.others())


def cross(parents: Parents) -> np.ndarray:
    """Some coordinates come from one of the best."""
    own = parents.own
    taken = parents.generator.random(own.shape) < parents.uniform()
    return np.where(taken, parents.others(parents.best), own)


def blend(parents: Parents) -> np.ndarray:
    """A draw around the mean of the best, with a part of their covariance."""
    best, count = parents.points[:, : parents.best], len(parents.member)
    weights = parents.generator.standard_normal((count, parents.best))
    weights *= parents.uniform() / np.sqrt(parents.best)
    weights += 1 / parents.best - weights.mean(axis=1, keepdims=True)
    points = np.empty((count, best.shape[2]))
    for population in np.unique(parents.population):
        rows = parents.population == population
        points[rows] = weights[rows] @ best[population]
    return points


MOVES = (
    hop(0.003, 0.015),
    hop(0.015, 0.07),
    hop(0.07, 0.3),
    redraw,
    scatter,
    difference,
    cross,
    blend,
)


def varied(parents: Parents, move: np.ndarray) -> np.ndarray:
    """A new point for each parent, by the move with that number."""
    points = np.empty((len(move), parents.points.shape[2]))
    for number in np.unique(move):
        rows = move == number
        unit = parents.unit[rows] if isinstance(parents.unit, np.ndarray) else parents.unit
        own = parents.population[rows], parents.member[rows], parents.fresh[rows], unit
        some = Parents(parents.points, *own, parents.generator)
        points[rows] = MOVES[number](some)
    return points
