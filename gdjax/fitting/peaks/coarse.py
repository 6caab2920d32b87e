"""The rows that a search for peaks sees, and no more of them than it needs."""

from dataclasses import replace

import numpy as np

from gdjax.fitting.likelihoods import SQUARED
from gdjax.fitting.observations import Observations
from gdjax.fitting.outliers import MAD_TO_SIGMA
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.fitting.regression import Regression

_FEWEST = 1000  # rows that stay, however straight it is
_WINDOW = 5  # rows, of which two may be spikes
_BENT = 4  # standard errors


def _bends(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """How far each inner point lies from the line through its neighbours, over its sigma."""
    share = np.nan_to_num((x[1:-1] - x[:-2]) / (x[2:] - x[:-2]), nan=0.5)
    variance = 1 / weight[1:-1] + share**2 / weight[2:] + (1 - share) ** 2 / weight[:-2]
    return np.abs(y[1:-1] - share * y[2:] - (1 - share) * y[:-2]) / np.sqrt(variance)


def count_noise(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """From the mean of neighbours, since a count is a poor measure of its own noise."""
    from scipy.ndimage import uniform_filter1d

    noise, order = np.empty(len(y)), np.argsort(x, kind="stable")
    noise[order] = np.sqrt(np.abs(uniform_filter1d(y[order], 2 * _WINDOW)) + 1 / _WINDOW)
    return noise


def for_search(regression: Regression, peaks: Peaks) -> Regression:
    """Under least squares, or for counts on a baseline their own loss. Under a robust loss, a
    spike is no peak."""
    from scipy.ndimage import median_filter

    seen, likelihood = regression.observations, regression.likelihood
    if likelihood.name == "poisson":
        if peaks.of_baseline:  # without one, a start with too few peaks has no finite cost
            return regression
        seen = seen._replace(
            sigma=count_noise(regression.x[0].ravel(), np.nan_to_num(seen.y[0]))[None]
        )
    elif likelihood.threshold:
        rows = np.flatnonzero(seen.present)
        rows = rows[np.argsort(regression.x[0].ravel()[rows], kind="stable")]
        y, gaps = seen.y[0, rows], ~seen.present[None]
        noise = MAD_TO_SIGMA * np.median(np.abs(np.diff(y, 2))) / 6**0.5
        gaps[0, rows] = np.abs(y - median_filter(y, _WINDOW, mode="mirror")) > _BENT * noise
        seen = seen._replace(gaps=gaps)
    return replace(regression, observations=seen, likelihood=SQUARED)


def coarsened(regression: Regression) -> Regression:
    """Runs of 2, 4, 8, ... rows are averaged, until runs twice as long show a bend."""
    seen, rows = regression.observations, np.flatnonzero(regression.observations.present)
    if len(rows) < 4 * _FEWEST:
        return regression
    rows = rows[np.argsort(regression.x[0].ravel()[rows], kind="stable")]
    sigma = np.broadcast_to(1.0 if seen.sigma is None else seen.sigma, seen.y.shape)[0, rows]
    x, y, weight = regression.x[0].ravel()[rows], seen.y[0, rows], (sigma.min() / sigma) ** 2
    at, size = np.arange(len(rows)), np.ones(len(rows), int)

    def means(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        total = np.add.reduceat(weight, starts)
        return (
            np.add.reduceat(weight * x, starts) / total,
            np.add.reduceat(weight * y, starts) / total,
            total,
        )

    def bends(run: int) -> np.ndarray:
        x, y, total = means(at[::run])
        return _bends(x, y, total / (y + 1 / total) if counts else total)

    counts, straight = regression.likelihood.deviance, np.ones(len(rows), bool)
    noise = 1 if counts else MAD_TO_SIGMA * np.median(bends(1))
    for run in (2 << level for level in range((len(rows) // _FEWEST).bit_length())):
        bent = np.convolve(np.where(bends(run) > _BENT * noise, 1, 0), [1, 1, 1]) > 0
        straight &= ~bent[at // run]
        merges = np.logical_and.reduceat(straight, at[:: run // 2])[at // (run // 2)]
        size[merges] = run // 2
    x, y, weight = means(at[at % size == 0])
    data = regression.data.blank({regression.model.columns[0]: x}, y)
    seen = Observations(y[None], sigma.min() / np.sqrt(weight[None]), None)
    return replace(regression, data=data, observations=seen, earlier=None, length=0)
