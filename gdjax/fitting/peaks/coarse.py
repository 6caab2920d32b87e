"""A long spectrum in fewer rows, for its search: neighbours are averaged where it is straight."""

from dataclasses import replace

import numpy as np

from gdjax.fitting.observations import Observations
from gdjax.fitting.outliers import MAD_TO_SIGMA
from gdjax.fitting.regression import Regression

_FEWEST = 1000  # rows that stay, however straight it is
_BENT = 4  # standard errors


def _bends(x: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """How far each inner point lies from the line through its neighbours, over its sigma."""
    share = np.nan_to_num((x[1:-1] - x[:-2]) / (x[2:] - x[:-2]), nan=0.5)
    variance = 1 / weight[1:-1] + share**2 / weight[2:] + (1 - share) ** 2 / weight[:-2]
    return np.abs(y[1:-1] - share * y[2:] - (1 - share) * y[:-2]) / np.sqrt(variance)


def coarsened(regression: Regression) -> Regression:
    """For least squares. Runs of 2, 4, 8, ... rows merge, until runs twice as long show a bend."""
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

    noise, straight = MAD_TO_SIGMA * np.median(_bends(x, y, weight)), np.ones(len(rows), bool)
    for run in 2 ** np.arange(1, (len(rows) // _FEWEST).bit_length() + 1):
        bent = np.convolve(_bends(*means(at[::run])) > _BENT * noise, np.ones(3)) > 0
        straight &= ~bent[at // run]
        merges = np.logical_and.reduceat(straight, at[:: run // 2])[at // (run // 2)]
        size[merges] = run // 2
    x, y, weight = means(at[at % size == 0])
    data = regression.data.blank({regression.model.columns[0]: x}, y)
    seen = Observations(y[None], sigma.min() / np.sqrt(weight[None]), None)
    return replace(regression, data=data, observations=seen, earlier=None, length=0)
