"""CMA-ES on plain evaluations, for costs that are rough, stepped or level (Hansen, 2016).

Several independent runs step together as arrays. The libraries take one sample at a time through
Python, which costs a hundred times what evaluating it does.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdjax.search.learning.chart import Chart
from gdjax.search.learning.standing import Ranked, Standing, Step

_HOPELESS = 30  # times the spread of its costs; a run so far above the best will not catch up
_FINEST = 1e3  # last bits of the region's width
_LEVEL_GROWTH = 1.5  # of the step, where most samples have one cost
_HOST_WORK, _WORK_A_NUMBER = 3e6, 100  # of a generation
_NARROW, _FARTHEST = 1e-3, 100  # widths of the region: a run's step, and where it has run off
_LEVEL_PATIENCE = 10
_WIDEST = 1.0  # step, in widths of the region


class _Rates(NamedTuple):
    """The tutorial's Table 1, with negative weights for the worse half."""

    weights: np.ndarray
    mass: float
    sigma_path: float
    damping: float
    path: float
    rank_one: float
    rank_many: float

    @classmethod
    def of(cls, size: int, samples: int) -> "_Rates":
        raw = np.log((samples + 1) / 2 / np.arange(1, samples + 1))
        good, bad = raw[raw > 0], raw[raw < 0]
        mass, bad_mass = (part.sum() ** 2 / (part**2).sum() for part in (good, bad))
        one = 2 / ((size + 1.3) ** 2 + mass)
        many = min(1 - one, 2 * (mass - 1.75 + 1 / mass) / ((size + 2) ** 2 + mass))
        against = min(1 + one / many, 1 + 2 * bad_mass / (mass + 2), (1 - one - many) / size / many)
        weights = raw * np.where(raw > 0, 1 / good.sum(), -against / bad.sum())
        sigma_path = (mass + 2) / (size + mass + 5)
        damping = 1 + 2 * max(0, np.sqrt((mass - 1) / (size + 1)) - 1) + sigma_path
        path = (4 + mass / size) / (size + 4 + 2 * mass / size)
        return cls(weights, mass, sigma_path, damping, path, one, many)


class _Runs(NamedTuple):
    """A row a run. Samples are mean + sigma * root z, and the covariance is root root'."""

    mean: np.ndarray
    sigma: np.ndarray
    root: np.ndarray
    sigma_path: np.ndarray
    path: np.ndarray  # like the other, in the space of z


def _adapted(runs: _Runs, rates: _Rates, z: np.ndarray, costs: np.ndarray) -> _Runs:
    """After samples `z` had these costs. The root gains a factor, which takes no eigenvalues."""
    size, weights = z.shape[2], np.empty(costs.shape)
    np.put_along_axis(weights, np.argsort(costs, axis=1), rates.weights[None], axis=1)
    step = (np.maximum(weights, 0)[:, None] @ z)[:, 0]
    mean = runs.mean + runs.sigma[:, None] * (runs.root @ step[..., None])[..., 0]

    def faded(path: np.ndarray, rate: float) -> np.ndarray:
        return (1 - rate) * path + np.sqrt(rate * (2 - rate) * rates.mass) * step

    sigma_path, path = faded(runs.sigma_path, rates.sigma_path), faded(runs.path, rates.path)
    length = np.linalg.norm(sigma_path, axis=1) / (np.sqrt(size) * (1 - 1 / (4 * size)))
    path = np.where((length < 1.4 + 2 / (size + 1))[:, None], path, (1 - rates.path) * runs.path)
    weights = np.where(weights < 0, weights * size / np.einsum("rsk,rsk->rs", z, z), weights)
    change = rates.rank_many * (z * weights[..., None]).swapaxes(1, 2) @ z
    change += rates.rank_one * path[:, :, None] * path[:, None]
    change += (1 - rates.rank_one - rates.rank_many * rates.weights.sum()) * np.eye(size)
    root = runs.root @ np.linalg.cholesky(change + 1e-9 * np.eye(size))
    sigma = runs.sigma * np.exp(np.minimum(1, rates.sigma_path / rates.damping * (length - 1)))
    scale = np.sqrt(np.einsum("rij,rij->r", root, root) / size)
    return _Runs(
        mean, np.minimum(sigma * scale, _WIDEST), root / scale[:, None, None], sigma_path, path
    )


def evolving(
    chart: Chart,
    standing: Standing,
    generator: np.random.Generator,
    sigma: np.ndarray,
    samples: int,
) -> Iterator[Step]:
    """A run for each first step `sigma`, of so many `samples` a generation, until all end."""
    count, size = len(sigma), chart.size
    rates, paths = _Rates.of(size, samples), np.zeros((2, count, size))
    runs = _Runs(
        generator.random((count, size)), sigma, np.tile(np.eye(size), (count, 1, 1)), *paths
    )
    best, lowest, middle = runs.mean.copy(), np.full(count, np.inf), np.full(count, np.inf)
    idle, patience = np.zeros(count, int), 30 + 10 * size
    finest = _FINEST * np.finfo(chart.runner.objective.dtype).eps
    while len(best):
        z = generator.standard_normal((len(best), samples, size))
        points = runs.mean[:, None] + z @ (runs.sigma[:, None, None] * runs.root).swapaxes(1, 2)
        costs = chart.costs(points)
        runs, ranked = _adapted(runs, rates, z, costs), np.sort(costs, axis=1)
        least, median = ranked[:, 0], ranked[:, samples // 2]
        gained = least < lowest
        best[gained] = chart.inside(points[gained, costs[gained].argmin(axis=1)])
        idle = np.where(gained | (median < middle), 0, idle + 1)
        lowest, middle = np.minimum(lowest, least), np.minimum(middle, median)
        level = least == ranked[:, 3 * samples // 4]
        runs.sigma[level] *= _LEVEL_GROWTH
        spread = np.where(level, np.inf, median - least)
        over = (idle > patience) | (runs.sigma < finest) | (level & (idle > _LEVEL_PATIENCE))
        over |= (runs.sigma < _NARROW) & (least - standing.lowest > _HOPELESS * spread)
        over |= (spread < standing.tolerance(least) / _HOPELESS) & (runs.sigma < _NARROW)
        over |= np.abs(runs.mean).max(axis=1) > _FARTHEST
        chart.charge(_HOST_WORK + _WORK_A_NUMBER * z.size)
        yield Step(Ranked(best.copy(), lowest), over)
        if over.any():
            runs = _Runs(*(part[~over] for part in runs))
            best, lowest, middle, idle = (part[~over] for part in (best, lowest, middle, idle))
