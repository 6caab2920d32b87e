"""What `Fit` and `Fits` share: what was fitted, named results, and a way back to the model."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.model import Model, read_model
from gdjax.fitting.parameters import Named, Parameters
from gdjax.fitting.problem import FitProblem
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.problem.precision import unpickled
from gdjax.search.options import Options
from gdjax.shown import Shown
from gdjax.storage import Arrays, Record

_ARRAYS = ("x", "y", "sigma", "rows")  # of a dataset
Intervals = dict[str, tuple[np.ndarray, np.ndarray]]
Each = TypeVar("Each", float, np.ndarray)


@dataclass(frozen=True)
class Description:
    """What was fitted, as plain data."""

    parameters: Parameters
    data: Dataset
    title: str
    spec: object  # see Model
    variables: dict[str, str]  # the model's name for each column of x
    loss: str
    standardize: bool
    in_basis: bool
    known_noise: bool
    threshold: float
    count: int
    dtype: str | None

    @classmethod
    def of(cls, problem: FitProblem, threshold: float) -> "Description":
        regression, dtype = problem.regression, problem.options.dtype
        model = regression.model
        variables = dict(zip(model.columns, model.variables, strict=True))
        what = regression.parameters, regression.data, model.title, model.spec, variables
        how = regression.likelihood.name, problem.standardize, problem.basis is not None
        name = None if dtype is None else dtype.name
        return cls(*what, *how, regression.known_noise, threshold, regression.count, name)

    @property
    def layout(self) -> Layout:
        return self.parameters.layout

    @property
    def limits(self) -> np.ndarray:
        return np.array([self.parameters.low, self.parameters.high])

    def rebuilt(self) -> FitProblem:
        """The fit's model again, which only a formula or a built-in name allows."""
        if self.spec is None:
            message = f"The model {self.title} is Python code, and loading runs none."
            raise Error(f"{message} Call your own function with the loaded params.")
        options = Options.checked(dtype=self.dtype, method="auto" if self.in_basis else "lm")
        pairs = self.layout.unflatten(self.limits)
        guess = self.layout.unflatten(np.clip(0, *self.limits))
        more = dict(guess=guess, fixed=self.parameters.fixed, loss=self.loss)
        more["bounds"] = {name: np.moveaxis(pair, 0, -1) for name, pair in pairs.items()}
        model = Model.of(read_model(self.spec), self.data, guess)
        return FitProblem.on(options, model, self.data, more | {"standardize": self.standardize})

    def to_record(self) -> Record:
        data, parameters = self.data, self.parameters
        about = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in _ARRAYS}
        return {
            **{own.name: getattr(self, own.name) for own in fields(self)[2:]},
            "parameters": parameters.names,
            "layout": self.layout.to_plain(),
            "fixed": parameters.fixed,
            "seen": {**about, "columns": list(data.x)},
        }

    def to_arrays(self) -> dict[str, np.ndarray | None]:
        data = self.data
        x = {f"x{at}": column for at, column in enumerate(data.x.values())}
        return {**x, "y": data.y, "sigma": data.sigma, "rows": data.rows, "limits": self.limits}

    @classmethod
    def from_stored(cls, record: Record, arrays: Arrays) -> "Description":
        about, (low, high) = dict(record["seen"]), arrays["limits"]
        x = {name: arrays[f"x{at}"] for at, name in enumerate(about.pop("columns"))}
        fixed = {name: np.array(value, float) for name, value in record["fixed"].items()}
        names, layout = tuple(record["parameters"]), Layout.from_plain(record["layout"])
        return cls(
            Parameters(names, layout, fixed, low, high, np.full((1, len(low)), np.nan)),
            Dataset(x, y=arrays["y"], sigma=arrays.get("sigma"), rows=arrays.get("rows"), **about),
            *(record[own.name] for own in fields(cls)[2:]),
        )


class FitResult(Shown, Generic[Each]):
    """Results by name. A subclass says whether they are of one cell or have a row for each."""

    _rows: ClassVar[int | slice] = slice(None)

    def __init__(
        self, description: Description, estimates: Estimates, problem: Callable[[], FitProblem]
    ) -> None:
        self.description, self.estimates, self._problem = description, estimates, problem
        rows = self._rows
        self.params = description.parameters.named(estimates.values[rows])
        self.stderr = description.parameters.named(estimates.stderr[rows], fixed=0)
        self.rss: Each = self._each(estimates.rss)
        self.rmse: Each = self._each(np.sqrt(estimates.rss / estimates.count))
        self.chi2: Each = self._each(estimates.chi2)
        self.r2: Each = self._each(estimates.r2)
        self.aic: Each = self._each(estimates.aic)
        self.dof: Each = self._each(estimates.dof)
        self.cost: Each = self._each(estimates.cost)

    def _each(self, column: np.ndarray) -> Each:
        return cast(Each, column[self._rows])

    @cached_property
    def problem(self) -> FitProblem:
        return self._problem()

    @property
    def names(self) -> list[str]:
        """The fitted parameters, in the order of the rows of `covariance`."""
        return self.description.layout.names

    @cached_property
    def status(self) -> np.ndarray | str:
        names = np.array(STATUSES)[self.estimates.status[self._rows]]
        return names if names.ndim else str(names)

    @property
    def success(self) -> np.ndarray | bool:
        flags = self.estimates.success[self._rows]
        return flags if flags.ndim else bool(flags)

    @cached_property
    def covariance(self) -> np.ndarray:
        """Over the fitted parameters. A variance can be too small or too large for a float."""
        covariance, unit = self.estimates.covariance[self._rows], self.estimates.unit[self._rows]
        if covariance.shape[-1] < unit.shape[-1]:  # too many parameters to have one
            return covariance
        with np.errstate(all="ignore"):
            return covariance * unit[..., None] * unit[..., None, :]

    @property
    def correlation(self) -> np.ndarray:
        errors = self.estimates.relative_stderr[self._rows]
        with np.errstate(all="ignore"):
            return self.estimates.covariance[self._rows] / errors[..., None] / errors[..., None, :]

    @property
    def standardized(self) -> Named | None:
        """With `standardize=True`, the parameters on the standardized features."""
        named = self.description.parameters.named(self.estimates.point[self._rows])
        return named if self.description.standardize else None

    def critical_value(self, level: float) -> np.ndarray:
        """Standard errors within the two-sided `level`: Student's t, if noise is estimated."""
        from scipy import special

        if not isinstance(level, float) or not 0 < level < 1:
            raise Error(f"level must lie between 0 and 1, such as 0.95, not {level!r}.", "level")
        tail, known = (1 + level) / 2, self.description.known_noise
        return special.ndtri(tail) if known else special.stdtrit(self.dof, tail)

    def interval(self, level: float = 0.95) -> Intervals:
        """A (low, high) for each fitted parameter, from its standard error."""
        values = self.estimates.values[self._rows]
        half = np.expand_dims(self.critical_value(level), -1) * self.estimates.stderr[self._rows]
        return self.pairs(values - half, values + half)

    def pairs(self, low: np.ndarray, high: np.ndarray) -> Intervals:
        lows, highs = map(self.description.layout.unflatten, (low, high))
        return {name: (lows[name], highs[name]) for name in lows}

    def predict(self, x: Any) -> np.ndarray:
        """The model's values at `x`, which is given as it was to the fit."""
        return self.problem.predict(self.estimates.point, x)[self._rows]

    def __reduce__(self) -> tuple[object, ...]:
        """The saved form, and with it the user's own model, which saving would leave out."""
        import cloudpickle

        problem = None
        # A loaded fit has no model, and some functions hold what cannot be pickled.
        with contextlib.suppress(Exception):
            if self.description.spec is None:
                problem = functools.partial(unpickled, cloudpickle.dumps(self.problem))
        return self.from_stored, (self.to_record(), self.to_arrays(), problem)

    def to_record(self) -> Record:
        return {"setting": self.description.to_record()}

    def to_arrays(self) -> Arrays:
        arrays = storage.prefixed("setting", self.description.to_arrays())
        return arrays | storage.prefixed("estimates", vars(self.estimates))

    @classmethod
    def from_stored(
        cls, record: Record, arrays: Arrays, problem: Callable[[], FitProblem] | None = None
    ) -> Self:
        description = Description.from_stored(record["setting"], storage.under("setting", arrays))
        estimates = Estimates.from_arrays(storage.under("estimates", arrays), description.count)
        rest = cls._stored_parts(record, arrays)
        return cls(description, estimates, problem or description.rebuilt, *rest)

    @staticmethod
    def _stored_parts(record: Record, arrays: Arrays) -> tuple[object, ...]:
        """A subclass's further arguments."""
        return ()
