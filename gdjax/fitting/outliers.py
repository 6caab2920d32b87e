"""Values that stand far from all others, as a -999 for a missing reading does."""

from collections.abc import Callable

import numpy as np

from gdjax.fitting.dataset import Dataset

_APART, _FAR_APART = 3, 30  # ranges of all other values; for one that may end a steep rise
_SIGMAS = 8  # of the robust noise, overall and among its neighbours
_NEIGHBOURS, _NOISY = 5, 0.7  # on each side; their quantile that is about one sigma
_MOST = 100  # rows, and columns, that are looked at
MAD_TO_SIGMA = 1.4826


def _lone_extremes(y: np.ndarray) -> np.ndarray:
    """Such a value can draw the fit onto itself, and so leave no residual."""
    flags, known = np.zeros(len(y), bool), np.flatnonzero(np.isfinite(y))
    for values in y[known], -y[known]:
        top = values == values.max()
        rest = values[~top]
        enough = len(rest) >= max(4, 3 * top.sum())
        if enough and values.max() - rest.max() > _APART * np.ptp(rest) > 0:
            # At the top of a peak or the end of a steep rise, the next highest value is beside it.
            beside = np.convolve(top, [1, 0, 1], "same")[~top] > 0
            above = rest - np.median(rest)
            rises = above[beside].max() == above.max()
            gradual = rises and above.max() > _SIGMAS * np.median(np.abs(above))
            code = not f"{abs(values.max()):g}".strip("9.")
            far = code or values.max() - rest.max() > _FAR_APART * np.ptp(rest)
            flags[known[top]] = not gradual and (far or not (rises or top[0] or top[-1]))
    return flags


def _far_residuals(residuals: np.ndarray) -> np.ndarray:
    sizes = np.abs(residuals - np.nanmedian(residuals))
    flags = sizes > _SIGMAS * MAD_TO_SIGMA * np.nanmedian(sizes)
    flags[np.flatnonzero(flags)[np.argsort(-sizes[flags])][_MOST:]] = False
    for at in np.flatnonzero(flags).tolist():  # noise may grow with the signal
        window = sizes[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS + 1]
        near = np.delete(window, min(at, _NEIGHBOURS))
        flags[at] = sizes[at] > _SIGMAS * np.quantile(np.nan_to_num(near), _NOISY)
    return flags


def outlying_rows(data: Dataset, misfits: Callable[[], np.ndarray] | None) -> np.ndarray:
    """Positions of such rows. `misfits` gives the residuals over their noise, if any is large."""
    x = next(iter(data.x.values()))
    order = np.argsort(np.real(x), kind="stable") if x.ndim == 1 else np.arange(len(x))
    flags = np.zeros(len(order), bool)
    for test, values in (_lone_extremes, data.y), (_far_residuals, misfits and misfits()):
        if values is not None:
            for column in np.real(values).reshape(len(order), -1)[order].T[:_MOST]:
                if np.isfinite(column).sum() > 4:
                    flags |= test(column)
    return np.sort(order[flags])
