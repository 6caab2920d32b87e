"""What figures need to know of a model, sampled while it is at hand."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gdjax.fitting import intervals

if TYPE_CHECKING:
    from gdjax.fitting.fit import Fit

_FRAMES, _MESH = 60, 31  # of an animation; lines of a surface
_FEWEST_TICKS, _MOST_TICKS = 400, 2000  # of a curve
_DECADES, _CROWDED = 100, 1 / 6  # a log axis suits this ratio, with half of x in this share
_EXACT = 1e-14  # of the variance of y; a profile of smaller residuals shows only rounding
_VISIBLE, _FINE = 0.02, 1 << 16  # a share of the curve's height; points of a closer look
_MOST_PROFILED, _MOST_PROFILED_ROWS = 12, 20_000


def _columns(fit: "Fit") -> list[np.ndarray]:
    """Each variable, if it has one value a row."""
    arrays = [fit.description.data.x[name] for name in fit.description.variables]
    if any(array.ndim > 2 or array.dtype.kind == "c" for array in arrays):
        return []
    return [column for array in arrays for column in array.reshape(len(array), -1).T]


def _as_x(fit: "Fit", columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=-1)


def _grid(fit: "Fit", x: np.ndarray, fitted: np.ndarray, log: bool) -> np.ndarray:
    """Where to draw the curve, so that a narrow peak shows and a quick wave has no alias."""
    spaced: Callable[..., np.ndarray] = np.geomspace if log else np.linspace

    def first(values: np.ndarray) -> np.ndarray:
        return np.real(values).reshape(len(values), -1)[:, 0]

    grid = spaced(x.min(), x.max(), int(np.clip(4 * len(x), _FEWEST_TICKS, _MOST_TICKS)))
    missed = np.abs(np.interp(x, grid, first(fit.predict(grid))) - first(fitted))
    if not (missed > _VISIBLE * np.ptp(first(fitted))).any():
        return grid
    fine = np.concatenate([x, spaced(x.min(), x.max(), _FINE)])
    cell = np.searchsorted(grid, fine)
    order = np.lexsort([first(fit.predict(fine)), cell])
    edges = np.flatnonzero(np.diff(cell[order]))
    return np.union1d(grid, fine[order[np.r_[edges, edges + 1, -1]]])  # each cell's extremes


def _curve(fit: "Fit", x: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
    low, high = x.min(), x.max()
    log = low > 0 and high / _DECADES > low and np.median(x) < low + (high - low) * _CROWDED
    # A model may be tied to these rows.
    grid = _grid(fit, x, fitted, log) if fit.problem.regression.rows_stand_alone else x
    samples = {"x": grid, "y": fit.predict(grid), "log": np.array(log)}
    samples["low"], samples["high"] = intervals.band(fit, grid, 0.95, None)
    if (path := fit.search.samples().get("path")) is not None:
        steps = np.unique(np.geomspace(1, path.shape[1], _FRAMES).round().astype(int) - 1)
        points = path[0, steps, :-1].astype(float)
        if fit.problem.basis is not None and not fit.description.standardize:
            points = fit.problem.working.parameters.points(points)
        samples.update(frame_steps=steps, frames=fit.problem.predict(points, grid))
    return samples


def sample(fit: "Fit") -> dict[str, np.ndarray]:
    data, columns = fit.description.data, _columns(fit)
    samples = {"fitted": fit.predict({name: data.x[name] for name in fit.description.variables})}
    with np.errstate(all="ignore"):
        if len(columns) == 1:
            samples.update(_curve(fit, columns[0], samples["fitted"]))
        elif len(columns) == 2 and data.y.ndim == 1 and fit.problem.regression.rows_stand_alone:
            mesh = np.meshgrid(*(np.linspace(c.min(), c.max(), _MESH) for c in columns))
            plane = fit.predict(_as_x(fit, [axis.ravel() for axis in mesh]))
            samples.update(mesh=np.array(mesh), plane=plane.reshape(_MESH, _MESH))
        small = len(fit.names) <= _MOST_PROFILED and fit.description.count <= _MOST_PROFILED_ROWS
        if fit.success and small and np.isfinite(fit.estimates.variance[0]) and fit.r2 < 1 - _EXACT:
            samples["profile_x"], samples["profile"] = intervals.profiles(fit)
    return samples
