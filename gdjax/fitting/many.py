"""`gdjax.fit_many`: one model fitted to many data sets, each a lane of one batch."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import notes
from gdjax.fitting.dataset import numbers
from gdjax.fitting.observations import Observations
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.result import Description, FitResult
from gdjax.fitting.solve import solve
from gdjax.interrupts import interruptible
from gdjax.methods.base import STATUSES
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.layout import by_label
from gdjax.progress import Progress
from gdjax.search.options import Options
from gdjax.storage import Record

if TYPE_CHECKING:
    import pandas as pd

ByCell = dict[str | int, np.ndarray]  # guesses, by a parameter's name or place


class Fits(FitResult[np.ndarray]):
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
        return notes.about_fits(self)

    def to_frame(self) -> "pd.DataFrame":
        """A row a data set."""
        from gdjax.report import frames

        return frames.of_fits(self)

    def to_record(self) -> Record:
        own = {"type": "fit_many", "names": self.names, "endings": self.endings}
        return own | super().to_record()


def _split_by_row(given: Any, count: int) -> tuple[Any, ByCell]:
    """A guess for one data set, and the values that vary by row."""
    if not isinstance(given, Mapping):
        if np.ndim(given) != 2 or len(given) != count:
            return given, {}
        return np.asarray(given)[0], dict(enumerate(np.asarray(given, float).T))  # type: ignore[arg-type]
    arrays = {name: numbers(value, "guess") for name, value in given.items() if value is not None}
    varying = {name: array for name, array in arrays.items() if array.shape[:1] == (count,)}
    return {**arrays, **{name: array[0] for name, array in varying.items()}}, varying


def _read_guess(
    guess: Any, count: int, build: Callable[[Any], FitProblem]
) -> tuple[FitProblem, ByCell]:
    """The model for one data set, and the guesses that vary by data set."""
    one, varying = _split_by_row(guess, count)
    if not varying:
        return build(one), varying
    if isinstance(one, Mapping):  # a row's own guess is checked with the others
        one = {**one, **{name: np.nan_to_num(one[name]) for name in varying}}

    def works(reading: Any) -> FitProblem | None:
        with contextlib.suppress(Error):
            problem = build(reading)
            return problem if problem.regression.trace else None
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


def _with_guesses(parameters: Parameters, varying: ByCell, count: int) -> Parameters:
    guess = np.tile(parameters.guess, (count, 1))
    for key, values in varying.items():
        name = parameters.names[key] if isinstance(key, int) else key
        if (entries := parameters.layout.entries((name,))) is not None:
            guess[:, entries] = values.reshape(count, -1)
    return replace(parameters, guess=guess).checked()


def _mask(values: Any) -> np.ndarray | bool:
    """Also of a list of masked arrays."""
    masked = any(map(np.ma.isMaskedArray, values if isinstance(values, list | tuple) else [values]))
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
        cause = f"fit_many takes no {key}, except starts='auto'."
        raise Error(f"{cause} Use fit for one data set.", key)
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
    blank = np.zeros(ys.shape[1:], np.result_type(ys, float))
    more = dict(bounds=bounds, fixed=fixed, sigma=1.0 if by_set else sigma, loss=loss)
    build = functools.partial(FitProblem.of, checked, model, x, blank, **more)
    problem, varying = _read_guess(by_label(guess), len(ys), lambda one: build(guess=one))
    one, data = problem.regression, problem.regression.data
    rows = slice(None) if data.rows is None else data.rows  # those that a masked x leaves
    masked = np.broadcast_to(gaps, ys.shape)[:, rows] if np.any(gaps) else None
    if data.gaps is not None:
        masked = data.gaps[None] if masked is None else masked | data.gaps
    if data.sigma is not None:
        sigma = sigma[:, rows] if by_set else data.sigma[None] if data.sigma.ndim else data.sigma
    observations = Observations.stacked(ys[:, rows], sigma, masked)
    parameters = _with_guesses(one.parameters, varying, len(ys))
    with Progress(checked.progress, "fits") as bar:
        every = replace(one, observations=observations, parameters=parameters)
        work = replace(problem, regression=every, keeps_runs=False, progress=bar)
        estimates = solve(work).estimates
    if one.model.is_own_code:  # predictions keep to what it has captured now
        problem = replace(problem, regression=replace(one, earlier=every.trace))
    return Fits(Description.of(problem, 1.0), estimates, lambda: problem)
