"""`gdjax.fit_many`, and the `Fits` of many data sets or groups, each a lane of one batch."""

import contextlib
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting import notes, samples
from gdjax.fitting.dataset import numbers
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.description import Description
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.groups.labels import find_group
from gdjax.fitting.guesses import by_data_set, with_guesses
from gdjax.fitting.listing import listing
from gdjax.fitting.models import parse_with_models
from gdjax.fitting.observations import Observations
from gdjax.fitting.posing import pooled, read, with_peaks
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.quantities import measure
from gdjax.fitting.result import FitResult
from gdjax.fitting.solve import solve, solve_apart
from gdjax.fitting.structure.linearity import linear_parameters
from gdjax.fitting.structure.swaps import possible_swaps
from gdjax.interrupts import interruptible
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import by_label
from gdjax.progress import Progress
from gdjax.search.options import Options
from gdjax.storage import Arrays, Record

if TYPE_CHECKING:
    import pandas as pd

_MOST_LISTED = 100_000  # data sets, beyond which only the arrays are saved


class Fits(FitResult[np.ndarray]):
    """The same names as `Fit`, as arrays with a row a data set or a group."""

    @classmethod
    def of_groups(cls, problem: FitProblem) -> "Fits":
        derivation = Derivation.of(problem, len(problem.regression.data.groups))
        with Progress(problem.options.progress, "fits") as bar:
            found = solve_apart(problem := replace(problem, progress=bar))
        if problem.regression.model.is_own_code:  # residuals keep to what it has captured now
            with contextlib.suppress(Error):
                _ = problem.unshared.regression.trace
        return cls(
            Description.of(problem, 1.0),
            found,
            measure(derivation, problem, found),
            lambda: problem,
        )

    def __len__(self) -> int:
        return len(self.rss)

    @property
    def endings(self) -> dict[str, int]:
        """How many fits ended with each status that occurred."""
        counts = np.bincount(self.estimates.status, minlength=len(STATUSES))
        return {status: int(count) for status, count in zip(STATUSES, counts, strict=True) if count}

    @property
    def active(self) -> list[list[str]]:
        """For each fit, the constraints on which it lies."""
        return list(map(self._active, range(len(self))))

    @property
    def notes(self) -> list[str]:
        """What to doubt, and in which data sets."""
        return self._once("notes", lambda: notes.about_fits(self, self._twins()))

    def _twins(self) -> list[str]:
        """The parameters that differ in a twin of the first good group, which stands for all."""
        if not self.groups or not self.estimates.success.any() or self.description.in_basis:
            return []
        regression = self.problem.longest.regression
        linear = linear_parameters(regression.objective.program, layout := self.description.layout)
        if regression.has_peaks or not possible_swaps(regression.roles, layout, linear):
            return []
        one = self.group(self.groups[self.estimates.success.argmax()])
        moved = ~np.isclose(one.find_twins(), one.estimates.values, 1e-3, 0).all(axis=0)
        return np.array(self.names)[moved].tolist()

    def group(self, label: object) -> Fit:
        """One group's own `Fit`, which has its twins, its notes and every kind of interval."""
        if not self.groups:
            raise Error("These fits have no groups. Use fit for one data set.", "group")
        at, problem = find_group(label, self.forecast.places, "group"), self.problem
        local = {n: rule for n, rule in problem.derived.items() if n in self._local}
        one, values = replace(problem.of_group(at), derived=local), self.estimates.values[[at]]
        return Fit.of(one.from_points(np.arange(1), values) if self.estimates.success[at] else one)

    @property
    def _local(self) -> list[str]:
        """The derived quantities that are formulas of one group."""
        found, derived = list(self.params), self.description.derived
        for name in self.derived:
            text = derived.get(name, "")
            formula = parse_with_models(text, "derived") if text else None
            alone = text and not re.search(r"\[|\b(sum|mean)\s*\(", text)
            found += [name] * (
                name not in derived or bool(alone and formula and {*formula.names} <= {*found})
            )
        return found

    @property
    def residuals(self) -> np.ndarray:
        """For groups: the data less the fits, in the order of the rows."""
        if not self.groups:
            raise Error("fit_many keeps no copy of ys. Subtract predict(x) from them.")
        return self.description.data.y - self.fitted

    def curves(self) -> Arrays:
        """For groups, the model's values that figures draw."""
        return self._once("samples", lambda: samples.curves(self)) if self.groups else {}

    def to_table(self) -> Arrays:
        return listing(self) if len(self) <= _MOST_LISTED else {}

    def to_frame(self) -> "pd.DataFrame":
        """A row a data set."""
        from gdjax.report import frames

        return frames.of_fits(self)

    def to_record(self) -> Record:
        own = {"type": "fit_many", "names": self.names, "endings": self.endings}
        if self.groups:
            keys = "groups params derived stderr rss dof status success notes"
            own |= {key: getattr(self, key) for key in keys.split()}
        return own | super().to_record()

    def to_arrays(self) -> Arrays:
        return super().to_arrays() | storage.prefixed("samples", self.curves())

    @staticmethod
    def _stored_parts(record: Record, arrays: Arrays) -> tuple[object, ...]:
        saved = {"notes": record.get("notes"), "samples": storage.under("samples", arrays)}
        return (saved if "groups" in record else {},)


def refuse_runs(options: Options, call: str) -> None:
    if options.record or not isinstance(options.starts, str | None):
        key = "record" if options.record else "starts"
        cause = f"{call} takes no {key}, except starts='auto'."
        raise Error(f"{cause} Use fit for one data set.", key)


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
    constraints: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    loss: str = "squared",
    tied: Any = None,
    derived: Any = None,
    **options: Any,
) -> Fits:
    """Fit `model` to each row of `ys`, all at the same `x`. One bad row disturbs no other.

    The arguments mean what they do in `fit`. A value in `guess` may have a leading axis with an
    entry for each data set, and `sigma` may have the shape of `ys`. Masked values are left out.

    >>> t = np.linspace(0, 5, 20)
    >>> rates = np.array([0.5, 1.0, 2.0])
    >>> fits = fit_many("a*exp(-k*x)", t, 3 * np.exp(-rates[:, None] * t), guess={"a": 1, "k": 1})
    >>> fits.params["k"].round(6).tolist()
    [0.5, 1.0, 2.0]
    """
    refuse_runs(checked := Options.checked(**options), "fit_many")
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
    more |= dict(tied=tied, derived=derived, constraints=constraints)

    def build(one: Any) -> FitProblem:
        return pooled(checked, *read(model, x, blank, more | {"guess": one}), more | {"guess": one})

    problem, varying = by_data_set(by_label(guess), len(ys), build)
    derivation = Derivation.of(problem, len(ys))
    one, data = problem.regression, problem.regression.data
    rows = slice(None) if data.rows is None else data.rows  # those that a masked x leaves
    masked = np.broadcast_to(gaps, ys.shape)[:, rows] if np.any(gaps) else None
    if data.gaps is not None:
        masked = data.gaps[None] if masked is None else masked | data.gaps
    if data.sigma is not None:
        sigma = sigma[:, rows] if by_set else data.sigma[None] if data.sigma.ndim else data.sigma
    observations = Observations.stacked(ys[:, rows], sigma, masked)
    parameters = with_guesses(one.parameters, varying, len(ys))
    with Progress(checked.progress, "fits") as bar:
        every = replace(one, observations=observations, parameters=parameters)
        work = replace(problem, regression=every, keeps_runs=False, progress=bar)
        estimates = solve(work := with_peaks(work, bounds)).estimates
        every = work.regression
    if one.model.is_own_code:  # predictions keep to what it has captured now
        problem = replace(problem, regression=replace(one, earlier=every.trace))
    quantities = measure(derivation, problem, estimates)
    return Fits(Description.of(problem, 1.0), estimates, quantities, lambda: problem)
