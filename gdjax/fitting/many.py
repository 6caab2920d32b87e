"""`gdjax.fit_many`: one model fitted to many data sets, each a lane of one batch."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import starts, uncertainty
from gdjax.fitting.curve import formula_names, read_model
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.fitting import Fitting
from gdjax.fitting.observations import numbers, read_observations
from gdjax.fitting.outcome import Outcome, Setting
from gdjax.fitting.regression import Regression, flat_real
from gdjax.fitting.residuals import Rows
from gdjax.methods.base import STATUSES, Stop
from gdjax.problem.cells import PerCell
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.problem import check_inside
from gdjax.report.progress import Progress
from gdjax.search.judge import judge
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


def _setup(fitting: Fitting, ys: np.ndarray, sigma: Any) -> Setup:
    working, user = fitting.working, fitting.user
    objective, setup, _ = working.traced
    dtype, rows = objective.dtype, Rows(*setup.data)
    y = flat_real(ys, 1).astype(dtype, copy=False)
    if user.loss.likelihood:  # an impossible value fails its own data set, like a NaN
        y = np.where((y < 0) | ((y > 1) & (user.loss.name != "poisson")), np.nan, y)
    rows = rows._replace(y=PerCell(y))
    if sigma is not None:
        inverse = np.where((sigma > 0) & (sigma < np.inf), 1 / sigma, np.nan)
        rows = rows._replace(precision=PerCell(user.per_value(inverse, 1).astype(dtype)))
    return setup._replace(data=rows)


def _solve(fitting: Fitting, setup: Setup, guess: np.ndarray) -> Estimates:
    working, count, size = fitting.working, *guess.shape
    points = fitting.first_points(setup, guess).astype(float, copy=False)
    hardware = fitting.hardware(True, many_cells=True)
    if working.loss.threshold and working.seen.sigma is None:
        setup, points = starts.with_robust_scale(working, setup, points, hardware)
    flat, each = points.reshape(-1, size), points.shape[1]
    plan = fitting.plan_from(working, working.traced[0], setup, np.nan_to_num(flat[:1]))
    terrain = replace(plan.terrain(), hardware=hardware)
    unit, cell = starts.units(working, flat), np.arange(count)
    ends = terrain.descend(flat, unit, np.repeat(cell, each))
    x, status, steps = ends.x, ends.status, ends.steps
    if each > 1:
        costs = np.nan_to_num(ends.cost, nan=np.inf).reshape(count, each)
        best = cell * each + costs.argmin(axis=1)
        x = x[best]
        status = status[best]
        steps = steps[best]
        flat = flat[best]
        unit = unit[best]

    known = fitting.user.known_noise
    errors = uncertainty.estimate(terrain, x, unit, cell, known)
    # A run that moved to where its step vanishes and J has full rank needs no further proof.
    suspect = (
        (status == Stop.STALLED) | (steps == 0) | ~(errors.spread.pivot > uncertainty.DOUBTFUL)
    )
    if working.loss.likelihood:
        suspect |= errors.spread.cost < 1e-6  # or its likelihood runs off to a perfect fit
    if (doubtful := np.flatnonzero(suspect & (status <= Stop.STALLED))).size:
        verdicts = judge(
            terrain, x[doubtful], flat[doubtful], unit[doubtful], doubtful, plan.choice.automatic
        )
        status[doubtful] = verdicts.status
        if not plan.choice.method.textbook:
            x[doubtful] = verdicts.x
            errors.put(
                doubtful,
                uncertainty.estimate(terrain, x[doubtful], unit[doubtful], doubtful, known),
            )
    x = np.where((status == Stop.NON_FINITE)[:, None], np.nan, x)
    return Estimates.of(fitting, x, errors, status, status == Stop.CONVERGED)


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
    entry for each data set, and `sigma` may have the shape of `ys`.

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
    plain = type(ys) is np.ndarray and ys.dtype.kind == "f"
    ys = ys if plain else numbers(ys, "ys")
    if ys.ndim < 2 or not ys.size:
        raise Error(f"ys needs a row for each data set, but has shape {ys.shape}.", "ys")
    count = len(ys)
    sigma = None if sigma is None else numbers(sigma, "sigma")
    by_set = sigma is not None and sigma.ndim == ys.ndim
    if sigma is not None and by_set:
        if any(own not in (1, wanted) for own, wanted in zip(sigma.shape, ys.shape, strict=True)):
            raise Error(f"sigma has shape {sigma.shape}, but ys has {ys.shape}.", "sigma")
        sigma = np.broadcast_to(sigma, ys.shape)
    known = read_model(model)
    seen = read_observations(
        x,
        np.zeros(ys.shape[1:], np.result_type(ys, float)),
        1.0 if by_set else sigma,
        None,
        formula_names(known[0]),
    )
    guess, own_guess = _split_by_row(by_label(guess), count)
    if isinstance(guess, Mapping):  # a row's own guess is checked with the others
        guess = {**guess, **{name: np.nan_to_num(guess[name]) for name in own_guess}}
    user = Regression.of(known, seen, guess, bounds, fixed, loss, checked.dtype)
    user.loss.check(seen.y, seen.sigma)
    with Progress(checked.progress, "fits") as bar, np.errstate(all="ignore"):
        fitting = Fitting(user, checked, progress=bar)
        guesses = _guesses(user, own_guess, count)
        if fitting.basis is not None:
            guesses = np.zeros_like(guesses)
        estimates = _solve(fitting, _setup(fitting, ys, sigma if by_set else None), guesses)
    return Fits(Setting.of(fitting, 1.0), estimates, lambda: fitting)
