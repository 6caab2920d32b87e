"""The `Fit` of one data set, or the joint one of several groups."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting import notes, profiles, resampling, samples, twins
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.description import Description
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.listing import listing
from gdjax.fitting.parameters import Named
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.quantities import Quantities, measure
from gdjax.fitting.result import FitResult, Intervals
from gdjax.fitting.solve import solve
from gdjax.progress import Progress
from gdjax.search.options import MOST_SEED, whole_number
from gdjax.search.result import Result
from gdjax.storage import Arrays, Record

if TYPE_CHECKING:
    import pandas as pd

_MOST_IN_JSON = 10_000  # entries of a covariance; the arrays hold all


class Fit(FitResult[float]):
    """The best fit of a model, with its uncertainty. Print it for a summary."""

    _rows = 0

    def __init__(
        self,
        description: Description,
        estimates: Estimates,
        quantities: Quantities,
        problem: Callable[[], FitProblem],
        saved: Record,
        search: Callable[[], Result],
    ) -> None:
        super().__init__(description, estimates, quantities, problem, saved)
        self._search = search

    @classmethod
    def of(cls, problem: FitProblem) -> "Fit":
        derivation = Derivation.of(problem)
        with Progress(problem.options.progress) as bar:
            solution = solve(problem := replace(problem, progress=bar))
        description, found = Description.of(problem, solution.threshold), solution.estimates
        quantities, kept = measure(derivation, problem, found), {"derivation": derivation}
        return cls(description, found, quantities, lambda: problem, kept, solution.search)

    @property
    def search(self) -> Result:
        """The search behind the fit: its cost is the mean loss, and its `x` the parameters."""
        return self._once("search", self._search)

    @property
    def notes(self) -> list[str]:
        """What to doubt, and what to try next."""
        return self._once("notes", lambda: list(notes.about_fit(self)))

    def curves(self) -> Arrays:
        """The first of the `samples`, which are quick to make."""
        return self._made.get("samples") or self._once("curves", lambda: samples.curves(self))

    def samples(self) -> Arrays:
        """The model's values and profiles that figures draw."""
        return self._once("samples", lambda: samples.sample(self))

    def find_twins(self) -> np.ndarray:
        return self._once("twins", lambda: twins.find_twins(self, self.search.findings))

    @property
    def twins(self) -> list[Named]:
        """The parameters of other fits of exactly the same cost: one for each kind of swap, and
        none for flipped signs or whole turns."""
        return list(map(self.description.parameters.named, self.find_twins()))

    @property
    def at_bound(self) -> list[str]:
        """The parameters that ended at a bound, and so have no ordinary error."""
        return np.array(self.names)[self.estimates.at_bound[0]].tolist()

    @property
    def active(self) -> list[str]:
        """The constraints on which the fit lies. Its errors are taken along those."""
        return self._active(0)

    @property
    def residuals(self) -> np.ndarray:
        """The data less the fit."""
        return self.description.data.y - self.fitted

    @property
    def _derivation(self) -> Derivation | None:
        """That of a loaded fit lacks what was derived by code."""
        return self._once("derivation", lambda: Derivation.of(self.problem))

    def interval(
        self, level: float = 0.95, method: str = "normal", samples: int = 2000, seed: int = 0
    ) -> Intervals:
        """A (low, high) for each fitted, tied and derived quantity.

        "normal" uses the standard errors and Student's t; "profile" follows the likelihood, and so
        can be lopsided; "bootstrap" takes percentiles over `samples` resamplings of the rows,
        and its result counts in `failed` those that had no best fit.
        """
        if method == "normal":
            return super().interval(level)
        if method == "profile":
            edges = profiles.profile_interval(self, derivation := self._derivation, level)
            return self.pairs(edges, derivation)
        if method != "bootstrap":
            cause = "method must be 'normal', 'profile' or 'bootstrap',"
            raise Error(f"{cause} not {method!r}.", "method")
        self.critical_value(level)  # refuses a wrong level before the work
        samples = whole_number(samples, "samples", 10, 10**7)
        seed = whole_number(seed, "seed", 0, MOST_SEED)
        return resampling.bootstrap(self, self._derivation, level, samples, seed)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each fitted parameter, and then for each tied and derived quantity."""
        import pandas as pd

        found, (layout, values, errors, _) = self.estimates, self.quantities
        columns = dict(
            value=np.append(found.values, values), stderr=np.append(found.stderr, errors)
        )
        columns["at_bound"] = np.append(found.at_bound, np.zeros(len(values), bool))
        return pd.DataFrame(columns, index=pd.Index(self.names + layout.names, name="parameter"))

    def to_table(self) -> Arrays:
        return listing(self)

    def to_record(self) -> Record:
        keys = "params stderr names rss rmse chi2 r2 aic dof cost status success at_bound active"
        keys += " derived groups standardized twins notes"
        return {
            "type": "fit",
            **{key: getattr(self, key) for key in keys.split()},
            "covariance": self.covariance if len(self.names) ** 2 <= _MOST_IN_JSON else None,
            "search": self.search.to_record(),
            **super().to_record(),
        }

    def to_arrays(self) -> Arrays:
        arrays = super().to_arrays() | storage.prefixed("search", self.search.to_arrays())
        return arrays | storage.prefixed("samples", self.samples()) | {"twins": self.find_twins()}

    @staticmethod
    def _stored_parts(record: Record, arrays: Arrays) -> tuple[object, ...]:
        search = Result.from_stored(record["search"], storage.under("search", arrays))
        saved = {"notes": record["notes"], "samples": storage.under("samples", arrays)}
        if "twins" in arrays or record["setting"]["spec"] is None:  # format 1 has none
            saved["twins"] = arrays.get("twins", np.empty((0, len(record["names"]))))
        return saved, lambda: search
