"""What `Fit` and `Fits` share: named results, predictions, and a way back to the model."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.description import Description
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.parameters import Named
from gdjax.fitting.problem import FitProblem
from gdjax.methods.base import STATUSES
from gdjax.problem.precision import unpickled
from gdjax.shown import Shown
from gdjax.storage import Record

Intervals = dict[str, tuple[np.ndarray, np.ndarray]]
Each = TypeVar("Each", float, np.ndarray)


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

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **storage.prefixed("setting", self.description.to_arrays()),
            **storage.prefixed("estimates", vars(self.estimates)),
        }

    @classmethod
    def from_stored(
        cls,
        record: Record,
        arrays: Mapping[str, np.ndarray],
        problem: Callable[[], FitProblem] | None = None,
    ) -> Self:
        description = Description.from_stored(record["setting"], storage.under("setting", arrays))
        estimates = Estimates.from_arrays(storage.under("estimates", arrays), description.count)
        rest = cls._stored_parts(record, arrays)
        return cls(description, estimates, problem or description.rebuilt, *rest)

    @staticmethod
    def _stored_parts(record: Record, arrays: Mapping[str, np.ndarray]) -> tuple[object, ...]:
        """A subclass's further arguments."""
        return ()
