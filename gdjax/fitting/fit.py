"""`gdjax.fit`, and the `Fit` that it returns."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting import intervals, notes, samples, twins
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.parameters import Named
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.result import Description, FitResult, Intervals
from gdjax.fitting.solve import solve
from gdjax.interrupts import interruptible
from gdjax.problem.layout import real_array
from gdjax.progress import Progress
from gdjax.search.options import MOST_SEED, Options, whole_number
from gdjax.search.result import Result
from gdjax.storage import Arrays, Record

if TYPE_CHECKING:
    import pandas as pd

Made = TypeVar("Made")
_MOST_IN_JSON = 10_000  # entries of a covariance; the arrays hold all


class Fit(FitResult[float]):
    """The best fit of a model, with its uncertainty. Print it for a summary."""

    _rows = 0

    def __init__(
        self,
        description: Description,
        estimates: Estimates,
        problem: Callable[[], FitProblem],
        search: Callable[[], Result],
        saved: Record | None = None,
    ) -> None:
        """A loaded fit may lack its model, and so has what that gave `saved`."""
        super().__init__(description, estimates, problem)
        self._search, self._made = search, dict(saved or {})

    def _once(self, name: str, make: Callable[[], Made]) -> Made:
        if name not in self._made:
            with np.errstate(all="ignore"):
                self._made[name] = make()
        return self._made[name]

    @property
    def search(self) -> Result:
        """The search behind the fit: its cost is the mean loss, and its `x` the parameters."""
        return self._once("search", self._search)

    @property
    def notes(self) -> list[str]:
        """What to doubt, and what to try next."""
        return self._once("notes", lambda: list(notes.about_fit(self)))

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
    def residuals(self) -> np.ndarray:
        """The data less the fit."""
        data, saved = self.description.data, self._made.get("samples")
        return data.y - (saved["fitted"] if saved else self.predict(data.x))

    def band(
        self, x: Any, level: float = 0.95, kind: str = "confidence", sigma: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and high edges, at `x`, of the band that holds the true curve ("confidence")
        or a new point ("prediction"). A new point's `sigma` defaults to the data's own noise."""
        if kind not in ("confidence", "prediction"):
            raise Error(f"kind must be 'confidence' or 'prediction', not {kind!r}.", "kind")
        if kind == "confidence":
            return intervals.band(self, x, level, None)
        if self.description.loss == "binary_cross_entropy":
            raise Error("A new label is 0 or 1, so it has no prediction band.", "kind")
        if sigma is not None:
            if self.description.loss == "poisson":
                raise Error("The poisson loss sets its own noise level. Leave out sigma.", "sigma")
            if not ((sigma := real_array(sigma, "sigma")) >= 0).all():
                raise Error("sigma must be a standard deviation, which is not negative.", "sigma")
        elif (own := self.description.data.sigma) is not None:
            sigma = np.median(own[np.isfinite(self.description.data.y)] if own.ndim else own)
        else:
            sigma = np.sqrt(self.estimates.variance[0])
        return intervals.band(self, x, level, sigma)

    def interval(
        self, level: float = 0.95, method: str = "normal", samples: int = 2000, seed: int = 0
    ) -> Intervals:
        """A (low, high) for each fitted parameter.

        "normal" uses the standard errors and Student's t; "profile" follows the likelihood, and so
        can be lopsided; "bootstrap" takes percentiles over `samples` resamplings of the rows,
        and its result counts in `failed` those that had no best fit.
        """
        if method == "normal":
            return super().interval(level)
        if method == "profile":
            return self.pairs(*intervals.profile_interval(self, level))
        if method != "bootstrap":
            cause = "method must be 'normal', 'profile' or 'bootstrap',"
            raise Error(f"{cause} not {method!r}.", "method")
        self.critical_value(level)  # refuses a wrong level before the work
        samples = whole_number(samples, "samples", 10, 10**7)
        return intervals.bootstrap(self, level, samples, whole_number(seed, "seed", 0, MOST_SEED))

    def to_frame(self) -> "pd.DataFrame":
        """A row a fitted parameter."""
        import pandas as pd

        found = self.estimates
        columns = dict(value=found.values[0], stderr=found.stderr[0], at_bound=found.at_bound[0])
        return pd.DataFrame(columns, index=pd.Index(self.names, name="parameter"))

    def to_record(self) -> Record:
        keys = "params stderr names rss rmse chi2 r2 aic dof cost status success at_bound"
        keys += " standardized twins notes"
        return {
            "type": "fit",
            **{key: getattr(self, key) for key in keys.split()},
            "covariance": self.covariance if self.covariance.size <= _MOST_IN_JSON else None,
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
        return lambda: search, saved


@interruptible()
def fit(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    data: Any = None,
    guess: Any = None,
    bounds: Any = None,
    fixed: Any = None,
    sigma: Any = None,
    loss: str = "squared",
    standardize: bool = False,
    batch_size: int | None = None,
    region: Any = None,
    scale: Any = None,
    **options: Any,
) -> Fit:
    """Fit `model` to the data. It needs no starting values, whatever the units.

    Args:
        model: A formula (or a list, one for each column of y), a registered model's name, or a
            function `model(x, *parameters)` written with `jax.numpy`.
        x: An array with rows first, a dict of arrays, or with `data` the names of columns. Left
            out, the table's columns supply a formula's variables.
        y: The values to fit, or with `data` the name of a column. Several columns, or the two
            parts of complex values, make one joint fit.
        data: A DataFrame, or the path or URL of a table.
        guess: Starting values by name. With all of them there is one descent, unless `starts`
            asks for more; whatever has no guess is searched for.
        bounds: `(low, high)` by name, or one pair for all.
        fixed: Values by name for parameters that are not fitted.
        sigma: Each point's absolute standard deviation. Without it, the residuals set the errors.
        loss: "squared", "huber", "cauchy", "poisson" or "binary_cross_entropy".
        standardize: Descend on standardized features; the parameters still come in your units.
        batch_size: Rows in each step of a first-order method. The default is all.
        region, scale: Where and how starts are drawn, as in `minimize`.
        options: The run options of `minimize`: `starts`, `method`, `learning_rate`, `max_steps`,
            `tol`, `step_tol`, `seed`, `record`, `dtype`, `device` and `progress`.

    >>> t = np.linspace(0, 5, 20)
    >>> found = fit("a*exp(-k*x) + c", t, 3e-9 * np.exp(-0.7 * t) + 1e-9)
    >>> {name: f"{value:.6g}" for name, value in found.params.items()}
    {'a': '3e-09', 'k': '0.7', 'c': '1e-09'}
    """
    more = dict(data=data, guess=guess, bounds=bounds, fixed=fixed, sigma=sigma, loss=loss)
    more |= dict(standardize=standardize, batch_size=batch_size, region=region, scale=scale)
    problem = FitProblem.of(Options.checked(**options), model, x, y, **more)
    with Progress(problem.options.progress) as bar:
        solution = solve(problem := replace(problem, progress=bar))
    description = Description.of(problem, solution.threshold)
    return Fit(description, solution.estimates, lambda: problem, solution.search)
