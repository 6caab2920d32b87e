"""What `Fit` and `Fits` share: what was fitted, named results, and a way back to the model."""

import contextlib
import functools
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.description import Description
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.forecast import Forecast
from gdjax.fitting.groups import blocks
from gdjax.fitting.groups.labels import Label
from gdjax.fitting.likelihoods import CHANCES
from gdjax.fitting.parameters import Named
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.quantities import Quantities
from gdjax.methods.base import STATUSES, Stop
from gdjax.problem.layout import Layout, real_array
from gdjax.problem.precision import unpickled
from gdjax.problem.statement import Statement
from gdjax.search.errors import critical_value, named_pairs
from gdjax.shown import Shown
from gdjax.storage import Arrays, Record

Made = TypeVar("Made")
_LARGEST_WHOLE = 10_000  # parameters of a joint fit whose covariance is written out: 800 MB
Intervals = dict[str, tuple[np.ndarray, np.ndarray]]
Each = TypeVar("Each", float, np.ndarray)


class FitResult(Shown, Generic[Each]):
    """Results by name. A subclass says whether they are of one cell or have a row for each."""

    _rows: ClassVar[int | slice] = slice(None)

    def __init__(
        self,
        description: Description,
        estimates: Estimates,
        quantities: Quantities,
        problem: Callable[[], FitProblem],
        saved: Record | None = None,
    ) -> None:
        """A loaded fit may lack its model, and so has what that gave `saved`."""
        self.description, self.estimates, self._problem = description, estimates, problem
        self.quantities, self._made, rows = quantities, dict(saved or {}), self._rows
        values, errors = (quantities.layout.unflatten(flat.copy()) for flat in quantities[1:3])
        self.params = self._in_order(description.parameters.named(estimates.values[rows]), values)
        self.derived: Named = {name: v for name, v in values.items() if name not in self.params}
        """The derived quantities, by name. Their errors are in `stderr`."""
        self.stderr = self._in_order(
            description.parameters.named(estimates.stderr[rows], 0), errors
        )
        self.stderr |= errors
        self.groups: list[Label] = list(description.data.groups)
        """With `by`, the labels, in the order of the entries of a group's own parameters."""
        self.rss: Each = self._each(estimates.rss)
        self.rmse: Each = self._each(np.sqrt(estimates.rss / estimates.count))
        self.chi2: Each = self._each(estimates.chi2)
        self.r2: Each = self._each(estimates.r2)
        self.aic: Each = self._each(estimates.aic)
        self.dof: Each = self._each(estimates.dof)
        self.cost: Each = self._each(estimates.cost)

    def _in_order(self, fitted: Named, others: Named) -> Named:
        return {name: (fitted | others)[name] for name in self.description.parameters.names}

    def _once(self, name: str, make: Callable[[], Made]) -> Made:
        if name not in self._made:
            with np.errstate(all="ignore"):
                self._made[name] = make()
        return self._made[name]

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
    def _relative_covariance(self) -> np.ndarray:
        covariance, arrow = self.estimates.covariance[self._rows], self.description.parameters.arrow
        if self.estimates.slots is None or arrow is None:
            return covariance
        return (
            blocks.whole(arrow, covariance)
            if arrow.size <= _LARGEST_WHOLE
            else np.full((1, 1), np.nan)
        )

    @cached_property
    def covariance(self) -> np.ndarray:
        """Over the fitted parameters. A variance can be too small or too large for a float."""
        covariance, unit = self._relative_covariance, self.estimates.unit[self._rows]
        if covariance.shape[-1] < unit.shape[-1]:  # too many parameters to have one
            return covariance
        with np.errstate(all="ignore"):
            return covariance * unit[..., None] * unit[..., None, :]

    @property
    def correlation(self) -> np.ndarray:
        errors = self.estimates.relative_stderr[self._rows]
        with np.errstate(all="ignore"):
            return self._relative_covariance / errors[..., None] / errors[..., None, :]

    @property
    def standardized(self) -> Named | None:
        """With `standardize=True`, the parameters on the standardized features."""
        named = self.description.parameters.named(self.estimates.point[self._rows])
        return named if self.description.standardize else None

    def _active(self, cell: int) -> list[str]:
        if self.description.statement is None or self.estimates.active is None:
            return []
        flags = self.estimates.active[cell] & (self.estimates.status[cell] != Stop.INFEASIBLE)
        return Statement.from_plain(self.description.statement).names(flags) if flags.any() else []

    def critical_value(self, level: float, dof: np.ndarray | None = None) -> np.ndarray:
        """Standard errors within the two-sided `level`: Student's t, if noise is estimated."""
        known = self.description.known_noise
        return critical_value(level, None if known else self.dof if dof is None else dof)

    def interval(self, level: float = 0.95) -> Intervals:
        """A (low, high) for each fitted, tied and derived quantity, from its standard error."""
        values, (layout, derived, errors, dof) = self.estimates.values[self._rows], self.quantities
        half = np.expand_dims(self.critical_value(level), -1) * self.estimates.stderr[self._rows]
        wide = self.critical_value(level, dof) * errors
        fitted = named_pairs(self.description.layout, values - half, values + half)
        return fitted | named_pairs(layout, derived - wide, derived + wide)

    def pairs(self, edges: np.ndarray, derivation: Derivation | None) -> Intervals:
        """From (side, parameter and then quantity)."""
        fitted, others = np.split(edges, [self.description.layout.size], axis=1)
        return named_pairs(self.description.layout, *fitted) | (
            named_pairs(derivation.layout, *others) if derivation else {}
        )

    @cached_property
    def forecast(self) -> Forecast:
        return Forecast(self.description, self.estimates, self.problem, self._rows != 0)

    def predict(self, x: Any, group: Any = None) -> np.ndarray:
        """The model's values at `x`, which is given as it was to the fit.

        With groups there is a row for each, unless `group` or a column of `x` gives labels.
        """
        return self.forecast.predict(x, group)

    @property
    def fitted(self) -> np.ndarray:
        """The model's values at the fitted rows."""
        saved = self._made.get("samples")
        return saved["fitted"] if saved else self._once("fitted", self.forecast.fitted)

    def band(
        self,
        x: Any,
        level: float = 0.95,
        kind: str = "confidence",
        sigma: Any = None,
        group: Any = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The low and high edges, at `x`, of the band that holds the true curve ("confidence")
        or a new point ("prediction"). A new point's `sigma` defaults to the data's own noise."""
        if kind not in ("confidence", "prediction"):
            raise Error(f"kind must be 'confidence' or 'prediction', not {kind!r}.", "kind")
        loss, new = self.description.loss, kind == "prediction"
        if new and loss in CHANCES:
            raise Error("A chance has no prediction band: its noise depends on the trials.", "kind")
        if (sigma := sigma if new else None) is not None:
            if loss == "poisson":
                raise Error("The poisson loss sets its own noise level. Leave out sigma.", "sigma")
            if not ((sigma := real_array(sigma, "sigma")) >= 0).all():
                raise Error("sigma must be a standard deviation, which is not negative.", "sigma")
        _, low, high = self.forecast.band(x, group, level, sigma, new)
        return low, high

    def __reduce__(self) -> tuple[object, ...]:
        """The saved form, and with it the user's own model, which saving would leave out."""
        import cloudpickle

        problem = None
        # A loaded fit has no model, and some functions hold what cannot be pickled.
        with contextlib.suppress(Exception):
            if self.description.spec is None or None in self.description.constraints:
                problem = functools.partial(unpickled, cloudpickle.dumps(self.problem))
        return self.from_stored, (self.to_record(), self.to_arrays(), problem)

    def to_record(self) -> Record:
        return {
            "setting": self.description.to_record(),
            "quantities": self.quantities.layout.to_plain(),
        }

    def to_arrays(self) -> Arrays:
        arrays = storage.prefixed("setting", self.description.to_arrays())
        arrays |= (
            {"quantities": np.array(self.quantities[1:])} if self.quantities.values.size else {}
        )
        return arrays | storage.prefixed("estimates", vars(self.estimates))

    @classmethod
    def from_stored(
        cls, record: Record, arrays: Arrays, problem: Callable[[], FitProblem] | None = None
    ) -> Self:
        description = Description.from_stored(record["setting"], storage.under("setting", arrays))
        estimates = Estimates.from_arrays(storage.under("estimates", arrays), description.count)
        rest, quantities = cls._stored_parts(record, arrays), Quantities()
        if "quantities" in arrays:
            quantities = Quantities(Layout.from_plain(record["quantities"]), *arrays["quantities"])
        return cls(description, estimates, quantities, problem or description.rebuilt, *rest)

    @staticmethod
    def _stored_parts(record: Record, arrays: Arrays) -> tuple[Any, ...]:
        """A subclass's further arguments."""
        return ()
