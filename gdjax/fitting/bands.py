"""Bands around a fitted curve: for the true curve, or for a new point."""

from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.delta import TINY, Part

_CERTAIN = 1e9  # a negative binomial of this shape is Poisson's, and a larger one loses digits


def _above_zero(centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Edges that are symmetric in the logarithm, as a generalized linear model's are.

    Where the error exceeds the prediction, that would put the upper one absurdly high.
    """
    relative = np.where(centre > 0, half / centre, np.inf)
    capped = np.clip(relative, TINY, 1)
    above = half * np.expm1(capped) / capped
    return np.array([np.maximum(centre, 0) * np.exp(-relative), centre + above])


def _new_counts(mean: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
    """Quantiles of a Poisson count whose mean is itself uncertain: a negative binomial."""
    from scipy import stats

    mean = np.maximum(mean, TINY)
    shape = np.clip(mean**2 / variance, TINY, _CERTAIN)
    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    return stats.nbinom.ppf(tails, shape, np.minimum(shape / (shape + mean), 1))


def band(part: Part, x: Any, level: float, critical: float, noise: np.ndarray | None) -> np.ndarray:
    """The prediction at `x` and its two edges; with `noise` (a deviation), for a new point."""
    loss = part.problem.regression.likelihood
    data, shape = part.problem.regression.at(x)
    try:
        noise = None if noise is None else np.broadcast_to(noise, shape)
    except ValueError:
        raise Error(f"sigma needs one value, or the shape {shape}.", "sigma") from None
    slopes, centre = part.problem.linearized(part.point, part.unit, data)
    with np.errstate(all="ignore"):
        error = part.errors(slopes)
        if loss.name == "poisson" and noise is not None:
            edges = _new_counts(centre, error**2, level)
        elif loss.name == "poisson":
            edges = _above_zero(centre, critical * error)
        elif loss.deviance and not loss.logit:  # symmetric in the log-odds, as for `logistic`
            odds, reach = centre / (1 - centre), np.exp(critical * error / (centre * (1 - centre)))
            edges = 1 / (1 + 1 / np.array([odds / reach, odds * reach]))
            edges = np.where((centre > 0) & (centre < 1), edges, np.clip(centre, 0, 1))
        else:
            if noise is not None:
                error = np.hypot(error, np.repeat(noise, 1 + np.iscomplexobj(data.y)))
            edges = loss.link(centre + np.array([[-1], [1]]) * critical * error)
    return data.shaped(np.vstack([loss.link(centre), edges]), shape)
