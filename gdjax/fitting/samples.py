"""What figures need to know of a model, sampled while it is at hand."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting import profiles
from gdjax.fitting.delta import Part
from gdjax.fitting.result import FitResult
from gdjax.storage import Arrays

if TYPE_CHECKING:
    from gdjax.fitting.fit_result import Fit

_FRAMES, _MESH = 60, 31  # of an animation; lines of a surface
_FEWEST_TICKS, _MOST_TICKS = 400, 2000  # of a curve
_DECADES, _CROWDED = 100, 1 / 6  # a log axis suits this ratio, with half of x in this share
_EXACT = 1e-14  # of the variance of y; a profile of smaller residuals shows only rounding
_VISIBLE, _FINE = 0.02, 1 << 16  # a share of the curve's height; points of a closer look
MOST_GROUPS = 20  # that are drawn
_DILUTION = 0.3  # in a series of doses, the factors from one to the next vary by less
_SMOOTH, _MOST_SHIFTS, _AGREES = 200, 16, 1e-3  # points between tied rows; a share of the height
_MOST_PROFILED, _MOST_PROFILED_ROWS = 12, 20_000


def _columns(fit: FitResult) -> list[np.ndarray]:
    """Each variable, if it has one value a row."""
    arrays = [fit.description.data.x[name] for name in fit.description.variables]
    if any(array.ndim > 2 or array.dtype.kind == "c" for array in arrays):
        return []
    return [column for array in arrays for column in array.reshape(len(array), -1).T]


def _log_from(x: np.ndarray, of_doses: bool) -> float:
    """Where a log axis begins, below which 0 has its place; or 0 if a linear one suits `x`."""
    above = np.unique(x[x > 0])
    if len(above) < 3 or x.min() < 0:
        return 0
    low, high, factors = above[0], above[-1], np.diff(np.log(above))
    crowded = high / _DECADES > low and np.median(x) < low + (high - low) * _CROWDED
    if x.min() > 0:
        return low * (crowded or of_doses)
    diluted = len(above) > 3 and high > 10 * low and factors.std() < _DILUTION * factors.mean()
    return low / 2 * (diluted or of_doses or (crowded and high / low > _DECADES**2))


def _grid(
    predict: Callable[[np.ndarray], np.ndarray], x: np.ndarray, fitted: np.ndarray, log_from: float
) -> np.ndarray:
    """Where to draw the curve, so that a narrow peak shows and a quick wave has no alias."""

    def spaced(count: int) -> np.ndarray:
        if not log_from or x.max() <= log_from:
            return np.linspace(x.min(), x.max(), count)
        below = count // 16 * (x.min() < log_from)
        above = np.geomspace(max(log_from, x.min()), x.max(), count - below)
        return np.append(np.linspace(0, log_from, below, endpoint=False), above)

    def first(values: np.ndarray) -> np.ndarray:
        return np.real(values).reshape(len(values), -1)[:, 0]

    grid = spaced(int(np.clip(4 * len(x), _FEWEST_TICKS, _MOST_TICKS)))
    missed = np.abs(np.interp(x, grid, first(predict(grid))) - first(fitted))
    if not (missed > _VISIBLE * np.ptp(first(fitted))).any():
        return grid
    fine = np.concatenate([x, spaced(_FINE)])
    cell = np.searchsorted(grid, fine)
    order = np.lexsort([first(predict(fine)), cell])
    edges = np.flatnonzero(np.diff(cell[order]))
    return np.union1d(grid, fine[order[np.r_[edges, edges + 1, -1]]])  # each cell's extremes


def _between_rows(
    band: Callable[[np.ndarray], np.ndarray], x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For a model that is tied to its rows, as an ODE is. Its inner rows move towards their
    neighbours, which needs no new program. Once there, they must give the neighbours' values."""
    found, shifts = [(x, own := band(x))], min(_SMOOTH // len(x), _MOST_SHIFTS)

    def moved(share: float) -> tuple[np.ndarray, np.ndarray]:
        places = x.copy()
        places[1:-1] += abs(share) * ((x[2:] if share > 0 else x[:-2]) - x[1:-1])
        return places[1:-1], band(places)[:, 1:-1]

    with contextlib.suppress(Error):  # it may refuse other values of x
        if shifts > 1 and len(x) > 2 and (np.diff(x) >= 0).all():
            misses = np.abs(moved(1 - _AGREES**2)[1][0] - own[0, 2:])
            if (misses <= _AGREES * np.abs(own[0] - own[0].mean(axis=0)).max()).all():
                shares = np.arange(1, shifts) / shifts
                found += [*map(moved, shares), *((p[:1], v[:, :1]) for p, v in map(moved, -shares))]
    places = np.concatenate([places for places, _ in found])
    order = np.argsort(places, kind="stable")
    return places[order], np.concatenate([values for _, values in found], axis=1)[:, order]


def _peaks(part: Part, grid: np.ndarray) -> Arrays:
    """The baseline alone, and with each peak."""
    regression = part.problem.regression
    if (
        not regression.has_peaks
        or (area := regression.parameters.layout.entries(("area",))) is None
    ):
        return {}
    points = np.tile(part.point, (len(area) + 1, 1))
    points[:, area] *= np.eye(len(area) + 1, len(area), -1)
    return {"peaks": part.problem.predict(points, grid)}


def _curve(
    fit: FitResult, group: int | None, columns: list[np.ndarray], along: int, log_from: float
) -> Arrays:
    part = fit.forecast.part(group)
    rows = slice(None) if group is None else fit.description.data.members[group]

    def as_x(places: np.ndarray) -> np.ndarray:
        each = [places if at == along else c[rows][0] + 0 * places for at, c in enumerate(columns)]
        return np.stack(each, axis=-1) if len(each) > 1 else places

    def band(places: np.ndarray) -> np.ndarray:
        return fit.forecast.curve(group, as_x(places), 0.95)

    if part.problem.regression.rows_stand_alone:
        grid = _grid(
            lambda places: part.predict(as_x(places)),
            columns[along][rows],
            fit.fitted[rows],
            log_from,
        )
        values = band(grid)
    else:
        grid, values = _between_rows(band, columns[along][rows])
    return dict(zip(("x", "y", "low", "high"), (grid, *values), strict=True)) | _peaks(part, grid)


def _varying(fit: FitResult, columns: list[np.ndarray]) -> list[int]:
    """The variables that differ within groups. One that does not, such as a dose, is a constant."""
    data = fit.description.data
    if data.group is None:
        return list(range(len(columns)))
    first = np.unique(data.group, return_index=True)[1][data.group]
    varying = [at for at, column in enumerate(columns) if (column != column[first]).any()]
    return (
        varying if len(columns) in (1, len(fit.description.variables)) or len(data.x) == 1 else []
    )


def curves(fit: FitResult) -> Arrays:
    """The fitted values, and a curve or a surface. Each group's is under `group0`, `group1`, ..."""
    about, columns = fit.description, _columns(fit)
    samples, varying = {"fitted": fit.fitted}, _varying(fit, columns)
    if len(varying) == 1:
        log_from = _log_from(columns[varying[0]], about.spec == "dose_response")
        samples |= dict(
            log=np.array(log_from > 0), log_from=np.array(log_from), along=np.array(varying[0])
        )
        for group in range(min(len(fit.groups), MOST_GROUPS)) or [None]:
            curve = _curve(fit, group, columns, varying[0], log_from)
            samples |= curve if group is None else storage.prefixed(f"group{group}", curve)
    elif (
        len(columns) == 2
        and about.data.y.ndim == 1
        and not fit.groups
        and fit.problem.regression.rows_stand_alone
    ):
        mesh = np.meshgrid(*(np.linspace(c.min(), c.max(), _MESH) for c in columns))
        plane = fit.predict(np.stack([axis.ravel() for axis in mesh], axis=-1))
        samples.update(mesh=np.array(mesh), plane=plane.reshape(_MESH, _MESH))
    return samples


def sample(fit: "Fit") -> Arrays:
    samples, about = dict(fit.curves()), fit.description
    if (
        "x" in samples
        and len(_columns(fit)) == 1
        and (path := fit.search.samples().get("path")) is not None
    ):
        steps = np.unique(np.geomspace(1, path.shape[1], _FRAMES).round().astype(int) - 1)
        points = path[0, steps, :-1].astype(float)
        if fit.problem.basis is not None and not about.standardize:
            points = fit.problem.working.parameters.points(points)
        x = samples["x"] if fit.problem.regression.rows_stand_alone else _columns(fit)[0]
        samples.update(frame_steps=steps, frame_x=x, frames=fit.problem.predict(points, x))
    small = len(fit.names) <= _MOST_PROFILED and about.count <= _MOST_PROFILED_ROWS
    if fit.success and small and np.isfinite(fit.estimates.variance[0]) and fit.r2 < 1 - _EXACT:
        samples["profile_x"], samples["profile"] = profiles.profiles(fit)
    return samples
