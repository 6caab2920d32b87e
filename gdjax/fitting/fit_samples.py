"""What figures need to know of a model, sampled while it is at hand."""

from typing import Any

import numpy as np

from gdjax.fitting import intervals

_FRAMES = 60
_VISIBLE, _FINE = 0.02, 1 << 16  # a share of the curve's height; points of a closer look
_MOST_PROFILED, _MOST_PROFILED_ROWS = 12, 20_000


def _columns(fit: Any) -> list[np.ndarray]:
    """Each variable, if it has one value a row."""
    arrays = [fit.setting.seen.x[name] for name in fit.setting.variables]
    if any(array.ndim > 2 or array.dtype.kind == "c" for array in arrays):
        return []
    return [column for array in arrays for column in array.reshape(len(array), -1).T]


def _as_x(fit: Any, columns: list[np.ndarray]) -> np.ndarray:
    return columns[0] if len(columns) == 1 else np.stack(columns, axis=-1)


def _grid(fit: Any, x: np.ndarray, fitted: np.ndarray, log: bool) -> np.ndarray:
    """Where to draw the curve, so that a narrow peak shows and a quick wave has no alias."""
    spaced: Any = np.geomspace if log else np.linspace

    def first(values: np.ndarray) -> np.ndarray:
        return np.real(values).reshape(len(values), -1)[:, 0]

    grid = spaced(x.min(), x.max(), int(np.clip(4 * len(x), 400, 2000)))
    missed = np.abs(np.interp(x, grid, first(fit.predict(grid))) - first(fitted))
    if not (missed > _VISIBLE * np.ptp(first(fitted))).any():
        return grid
    fine = np.concatenate([x, spaced(x.min(), x.max(), _FINE)])
    cell = np.searchsorted(grid, fine)
    order = np.lexsort([first(fit.predict(fine)), cell])
    edges = np.flatnonzero(np.diff(cell[order]))
    return np.union1d(grid, fine[order[np.r_[edges, edges + 1, -1]]])  # each cell's extremes


def _curve(fit: Any, x: np.ndarray, fitted: np.ndarray) -> dict[str, np.ndarray]:
    low, high = x.min(), x.max()
    log = low > 0 and high / 100 > low and np.median(x) < low + (high - low) / 6
    # A model may be tied to these rows.
    grid = _grid(fit, x, fitted, log) if fit.fitting.user.rows_stand_alone else x
    samples = {"x": grid, "y": fit.predict(grid), "log": np.array(log)}
    samples["low"], samples["high"] = intervals.band(fit, grid, 0.95, None)
    if (path := fit.search.samples.get("path")) is not None:
        steps = np.unique(np.geomspace(1, path.shape[1], _FRAMES).round().astype(int) - 1)
        points = path[0, steps, :-1].astype(float)
        if fit.fitting.basis is not None and not fit.setting.standardize:
            points = fit.fitting.basis.from_user(points)
        samples.update(frame_steps=steps, frames=fit.fitting.predict(points, grid))
    return samples


def sample(fit: Any) -> dict[str, np.ndarray]:
    seen, columns = fit.setting.seen, _columns(fit)
    samples = {"fitted": fit.predict({name: seen.x[name] for name in fit.setting.variables})}
    with np.errstate(all="ignore"):
        if len(columns) == 1:
            samples.update(_curve(fit, columns[0], samples["fitted"]))
        elif len(columns) == 2 and seen.y.ndim == 1 and fit.fitting.user.rows_stand_alone:
            mesh = np.meshgrid(*(np.linspace(c.min(), c.max(), 31) for c in columns))
            plane = fit.predict(_as_x(fit, [axis.ravel() for axis in mesh]))
            samples.update(mesh=np.array(mesh), plane=plane.reshape(31, 31))
        small = len(fit.names) <= _MOST_PROFILED and fit.setting.count <= _MOST_PROFILED_ROWS
        if fit.success and small and np.isfinite(fit.estimates.variance[0]) and fit.r2 < 1 - 1e-14:
            samples["profile_x"], samples["profile"] = intervals.profiles(fit)
    return samples
