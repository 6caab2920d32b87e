"""`gdjax.fit_many`: one model fitted to many data sets, each a lane of one batch."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import fit_notes, starts
from gdjax.fitting.curve import formula_names, read_model
from gdjax.fitting.dataset import numbers, read_dataset
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.fitting import Fitting, is_first_order
from gdjax.fitting.outcome import Outcome, Setting
from gdjax.fitting.regression import Regression, flat_real, level_of
from gdjax.fitting.residuals import Rows
from gdjax.fitting.settling import settle
from gdjax.interrupts import interruptible
from gdjax.methods.base import STATUSES, Stop
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.cells import PerCell
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.problem import check_inside
from gdjax.report.progress import Progress
from gdjax.search.options import Options

if TYPE_CHECKING:
    import pandas as pd


class Fits(Outcome):
    """The same names as `Fit`, as arrays with a row a data set."""

    def __len__(self) -> int:
        return len(self.rss)

    @property
    def endings(self) -> dict[str, int]:
        """How many fits ended with each status that occurred."""
        counts = np.bincount(self.estimates.status, minlength=len(STATUSES))
        return {status: int(count) for status, count in zip(STATUSES, counts, strict=True) if count}

    @property
    def notes(self) -> list[str]:
        """What to doubt, and in which data sets."""
        return fit_notes.about_fits(self)

    def to_frame(self) -> "pd.DataFrame":
        """A row a data set."""
        from gdjax.report import frames

        return frames.of_fits(self)

    def to_record(self) -> dict[str, Any]:
        return {
            "type": "fit_many",
            "names": self.names,
            "endings": self.endings,
            **super().to_record(),
        }

    @classmethod
    def from_stored(cls, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Fits":
        return cls(*cls.read_stored(record, arrays))


def _split_by_row(given: Any, count: int) -> tuple[Any, dict[str, np.ndarray]]:
    """A guess for one data set, and the values that vary by row."""
    if not isinstance(given, Mapping):
        if np.ndim(given) != 2 or len(given) != count:
            return given, {}
        return np.asarray(given)[0], dict(enumerate(np.asarray(given, float).T))  # type: ignore[arg-type]
    arrays = {name: numbers(value, "guess") for name, value in given.items() if value is not None}
    varying = {name: array for name, array in arrays.items() if array.shape[:1] == (count,)}
    return {**arrays, **{name: array[0] for name, array in varying.items()}}, varying


def _read_guess(
    guess: Any, count: int, build: Callable[[Any], Regression]
) -> tuple[Regression, dict[Any, np.ndarray]]:
    """The model for one data set, and the guesses that vary by data set."""
    one, varying = _split_by_row(guess, count)
    if not varying:
        return build(one), varying
    if isinstance(one, Mapping):  # a row's own guess is checked with the others
        one = {**one, **{name: np.nan_to_num(one[name]) for name in varying}}

    def works(reading: Any) -> Regression | None:
        with contextlib.suppress(Error):
            regression = build(reading)
            return regression if regression.trace else None
        return None

    # Where the data sets are as many as a parameter's entries, one array can mean either.
    for name, values in varying.items() if isinstance(one, Mapping) and count > 1 else ():
        others = {key: value for key, value in varying.items() if key != name}
        for reading, rest in ({**one, name: values}, others), ({**one, **varying}, {}):
            if values.ndim == 1 and count <= LARGEST_DENSE and (shared := works(reading)):
                if not works(one):
                    return shared, rest
                raise Error(
                    f"guess for {name} has {count} values, and there are {count} data sets. For an"
                    f" array of {count} in each data set, give it the shape ({count}, {count}). For"
                    f" one number in each, give it the shape ({count}, 1).",
                    "guess",
                )
    return build(one), varying


def _guesses(user: Regression, varying: Mapping[Any, np.ndarray], count: int) -> np.ndarray:
    parameters = user.parameters
    guess = np.tile(parameters.guess, (count, 1))
    parts = {
        path[0]: part
        for path, part in zip(parameters.layout.paths, parameters.layout.slices, strict=True)
    }
    for key, values in varying.items():
        name = user.curve.parameters[key] if isinstance(key, int) else key
        if name in parts:
            guess[:, parts[name]] = values.reshape(count, -1)
    if parameters.bounded:
        known = np.where(np.isfinite(guess), guess, np.clip(0, parameters.low, parameters.high))
        check_inside(known, (parameters.low, parameters.high), parameters.layout, "guess")
    return guess


def _setup(fitting: Fitting, ys: np.ndarray, sigma: Any, gaps: Any) -> tuple[Setup, Any]:
    """The setup with a cell for each data set, and their levels."""
    working, user = fitting.working, fitting.user
    objective, setup = working.traced
    dtype, rows = objective.dtype, Rows(*setup.data)
    y, precision = flat_real(ys, 1), working.precision
    if gaps is not None:
        present = user.per_value(~gaps, 1)
        usual = np.ma.median(np.ma.array(y, mask=~present), axis=1).filled(np.nan)
        enough = present.sum(axis=1) >= objective.size
        y = np.where(enough[:, None], np.where(present, y, usual[:, None]), np.nan)
        rows = rows._replace(weight=PerCell((present | ~enough[:, None]).astype(dtype)))
    if sigma is not None:
        precision = user.per_value(np.where((sigma > 0) & (sigma < np.inf), 1 / sigma, np.nan), 1)
    level: Any = 1.0
    if user.loss.likelihood:  # an impossible value fails its own data set, like a NaN
        y = np.where((y < 0) | ((y > 1) & (user.loss.name != "poisson")), np.nan, y)
    elif user.levelled:
        weighted = y if user.seen.sigma is None else y * precision
        size = np.sqrt(np.einsum("ij,ij->i", weighted, weighted))  # far quicker than a maximum
        lost = np.flatnonzero(~((size > 1e-100) & (size < 1e100)))
        size[lost] = np.abs(weighted[lost]).max(axis=1)
        level = level_of(size, dtype)
        if (level != 1).any():
            precision = precision / (level[:, None] if precision.ndim else level)
    if precision is not working.precision:
        rows = rows._replace(precision=PerCell(precision.astype(dtype)))
    return setup._replace(data=rows._replace(y=PerCell(y.astype(dtype, copy=False)))), level


def _solve(fitting: Fitting, setup: Setup, guess: np.ndarray, level: Any) -> Estimates:
    working, cells = fitting.working, np.arange(len(guess))
    points = fitting.first_points(setup, guess).astype(float, copy=False)
    hardware = fitting.hardware(True, many_cells=True)
    if working.loss.threshold and working.seen.sigma is None:
        setup, points = starts.with_robust_scale(working, setup, points, hardware)
    plan = fitting.plan_from(working, working.traced[0], setup, np.nan_to_num(points[0, :1]))
    terrain, escape = replace(plan.terrain(), hardware=hardware), plan.choice.automatic
    found = settle(terrain, working, points, cells, escape)
    failed = np.flatnonzero(found.status != Stop.CONVERGED)
    failed = failed[np.isfinite(Rows(*setup.data).y.cells[failed]).all(axis=1)]
    if failed.size and (moved := fitting.second_try(setup, guess, failed)) is not None:
        again = settle(terrain, working, moved[:, None], failed, escape)
        no_worse = ~(again.errors.spread.cost > found.errors.spread.cost[failed])
        found.put(failed, again, (again.status == Stop.CONVERGED) & no_worse)
    x = np.where((found.status == Stop.NON_FINITE)[:, None], np.nan, found.x.astype(float))
    return Estimates.of(
        fitting, x, found.errors, found.status, found.status == Stop.CONVERGED, level
    )


def _mask(values: Any) -> Any:
    """Also of a list of masked arrays."""
    masked = np.ma.isMaskedArray(values) or (
        isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))
    )
    return np.ma.getmaskarray(np.ma.array(values)) if masked else False


@interruptible()
def fit_many(
    model: Any,
    x: Any,
    ys: Any,
    *,
    guess: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    loss: str = "squared",
    **options: Any,
) -> Fits:
    """Fit `model` to each row of `ys`, all at the same `x`. One bad row disturbs no other.

    The arguments are those of `fit`. A value in `guess` may have a leading axis with an
    entry for each data set, and `sigma` may have the shape of `ys`. Masked values are left out.

    >>> t = np.linspace(0, 5, 20)
    >>> rates = np.array([0.5, 1.0, 2.0])
    >>> fits = fit_many("a*exp(-k*x)", t, 3 * np.exp(-rates[:, None] * t), guess={"a": 1, "k": 1})
    >>> fits.params["k"].round(6).tolist()
    [0.5, 1.0, 2.0]
    """
    checked = Options.checked(**options)
    if checked.record or not isinstance(checked.starts, str | None):
        key = "record" if checked.record else "starts"
        raise Error(
            f"fit_many takes no {key}, except starts='auto'. Use fit for one data set.", key
        )
    gaps, sigma_gaps = _mask(ys), _mask(sigma)
    plain = type(ys) is np.ndarray and ys.dtype.kind == "f"
    ys = ys if plain else numbers(ys, "ys")
    if ys.ndim < 2 or not ys.size:
        raise Error(f"ys needs a row for each data set, but has shape {ys.shape}.", "ys")
    by_set = sigma is not None and np.ndim(sigma) == ys.ndim
    if by_set:
        sigma = np.where(sigma_gaps, 1, numbers(sigma, "sigma"))
        if any(own not in (1, wanted) for own, wanted in zip(sigma.shape, ys.shape, strict=True)):
            raise Error(f"sigma has shape {sigma.shape}, but ys has {ys.shape}.", "sigma")
        sigma, gaps = np.broadcast_to(sigma, ys.shape), gaps | sigma_gaps
    known, blank = read_model(model), np.zeros(ys.shape[1:], np.result_type(ys, float))
    seen = read_dataset(x, blank, 1.0 if by_set else sigma, None, formula_names(known[0]))
    rows = slice(None) if seen.rows is None else seen.rows  # those that a masked x leaves
    gaps = np.broadcast_to(gaps, ys.shape)[:, rows] if np.any(gaps) else None
    ys, sigma = ys[:, rows], sigma[:, rows] if by_set else None
    if seen.gaps is not None:
        gaps = np.broadcast_to(seen.gaps if gaps is None else gaps | seen.gaps, ys.shape)

    def build(one: Any) -> Regression:
        user = Regression.of(known, seen, one, bounds, fixed, loss, checked)
        return replace(user, levelled=not is_first_order(checked))

    user, own_guess = _read_guess(by_label(guess), len(ys), build)
    user.loss.check(seen.y, seen.sigma)
    with Progress(checked.progress, "fits") as bar, np.errstate(all="ignore"):
        fitting = Fitting(user, checked, progress=bar)
        guesses = _guesses(user, own_guess, len(ys))
        if fitting.basis is not None:
            guesses = fitting.basis.from_user(guesses)
        setup, level = _setup(fitting, ys, sigma, gaps)
        estimates = _solve(fitting, setup, guesses, level)
    return Fits(Setting.of(fitting, 1.0), estimates, lambda: fitting)
