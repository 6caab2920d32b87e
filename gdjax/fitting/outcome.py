"""What `Fit` and `Fits` share: named results, predictions, and a way back to the model."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.curve import read_model
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.fitting import Fitting
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Rows
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.problem.objective import Setup
from gdjax.problem.precision import unpickled
from gdjax.report.shown import Shown
from gdjax.search.options import Options

_ARRAYS = ("x", "y", "sigma", "rows")  # of a dataset


@dataclass(frozen=True)
class Setting:
    """What was fitted, as plain data."""

    title: str
    spec: Any
    parameters: tuple[str, ...]
    variables: dict[str, str]  # the model's name for each column of x
    loss: str
    standardize: bool
    in_basis: bool
    known_noise: bool
    threshold: float
    count: int
    dtype: str | None
    layout: Layout
    fixed: dict[str, np.ndarray]
    limits: np.ndarray
    seen: Dataset

    @classmethod
    def of(cls, fitting: Fitting, threshold: float) -> "Setting":
        user, dtype = fitting.user, fitting.options.dtype
        curve, parameters = user.curve, user.parameters
        return cls(
            user.title,
            user.spec,
            curve.parameters,
            dict(zip(curve.columns, curve.variables, strict=True)),
            user.loss.name,
            fitting.standardize,
            fitting.basis is not None,
            user.known_noise,
            threshold,
            user.count,
            None if dtype is None else dtype.name,
            parameters.layout,
            parameters.fixed,
            np.array([parameters.low, parameters.high]),
            user.seen,
        )

    def rebuilt(self) -> Fitting:
        """The fit's model again, which only a formula or a built-in name allows."""
        if self.spec is None:
            raise Error(
                f"The model {self.title} is Python code, and loading runs none. "
                "Call your own function with the loaded params."
            )
        options = Options.checked(dtype=self.dtype, method="auto" if self.in_basis else "lm")
        low, high = (self.layout.unflatten(side) for side in self.limits)
        bounds = {name: np.stack([low[name], high[name]], axis=-1) for name in low}
        guess = self.layout.unflatten(np.clip(0, *self.limits))
        model = read_model(self.spec)
        user = Regression.of(model, self.seen, guess, bounds, self.fixed, self.loss, options)
        return Fitting(user, options, self.standardize)

    def to_record(self) -> dict[str, Any]:
        seen = self.seen
        record = {k: v for k, v in vars(self).items() if k not in ("fixed", "limits", "seen")}
        about = {f.name: getattr(seen, f.name) for f in fields(seen) if f.name not in _ARRAYS}
        about["columns"] = list(seen.x)
        return {**record, "layout": self.layout.to_plain(), "fixed": self.fixed, "seen": about}

    def to_arrays(self) -> dict[str, Any]:
        x = {f"x{at}": column for at, column in enumerate(self.seen.x.values())}
        return {
            **x,
            "y": self.seen.y,
            "sigma": self.seen.sigma,
            "rows": self.seen.rows,
            "limits": self.limits,
        }

    @classmethod
    def from_stored(cls, record: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Setting":
        about = dict(record["seen"])
        x = {name: arrays[f"x{at}"] for at, name in enumerate(about.pop("columns"))}
        return replace(
            cls(**record, limits=arrays["limits"]),
            parameters=tuple(record["parameters"]),
            layout=Layout.from_plain(record["layout"]),
            fixed={name: np.array(value, float) for name, value in record["fixed"].items()},
            seen=Dataset(
                x, y=arrays["y"], sigma=arrays.get("sigma"), rows=arrays.get("rows"), **about
            ),
        )


class Outcome(Shown):
    """Results by name. A subclass says whether they are of one data set or have a row for each."""

    _rows: Any = slice(None)

    def __init__(
        self, setting: Setting, estimates: Estimates, fitting: Callable[[], Fitting]
    ) -> None:
        self.setting = setting
        self.estimates = estimates
        self._find_fitting = fitting
        rows = self._rows
        self.params = self._by_name(estimates.values, setting.fixed)
        self.stderr = self._by_name(estimates.stderr, {k: 0 * v for k, v in setting.fixed.items()})
        self.rss = estimates.rss[rows]
        self.chi2 = estimates.chi2[rows]
        self.r2 = estimates.r2[rows]
        self.aic = estimates.aic[rows]
        self.dof = estimates.dof[rows]
        self.cost = estimates.cost[rows]
        self.rmse = np.sqrt(self.rss / estimates.count[rows])

    def _by_name(self, flat: np.ndarray, fixed: Mapping[str, np.ndarray]) -> dict[str, Any]:
        found = self.setting.layout.unflatten(flat[self._rows].copy())
        leading = flat[self._rows].shape[:-1]
        found.update({name: (np.zeros(leading + v.shape) + v)[()] for name, v in fixed.items()})
        return {name: found[name] for name in self.setting.parameters}

    @cached_property
    def fitting(self) -> Fitting:
        return self._find_fitting()

    @property
    def names(self) -> list[str]:
        """The fitted parameters, in the order of the rows of `covariance`."""
        return self.setting.layout.names

    @cached_property
    def status(self) -> Any:
        names = np.array(STATUSES)[self.estimates.status[self._rows]]
        return names if names.ndim else str(names)

    @property
    def success(self) -> Any:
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

    def setup(self, regression: Regression) -> Setup:
        """For refits of `regression`, under the threshold that a robust loss had in this fit."""
        objective, setup = regression.traced
        if not regression.loss.threshold:
            return setup
        threshold = self.setting.threshold / regression.level(objective.dtype)
        rows = Rows(*setup.data)._replace(threshold=np.asarray(threshold, objective.dtype))
        return setup._replace(data=rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """The saved form, and with it the user's own model, which saving would leave out."""
        import cloudpickle

        model = None
        # A loaded fit has no model, and some functions hold what cannot be pickled.
        with contextlib.suppress(Exception):
            model = cloudpickle.dumps(self.fitting) if self.setting.spec is None else None
        return _unpickled, (type(self), self.to_record(), self.to_arrays(), model)

    @property
    def standardized(self) -> dict[str, Any] | None:
        """With `standardize=True`, the parameters on the standardized features."""
        return (
            self._by_name(self.estimates.point, self.setting.fixed)
            if self.setting.standardize
            else None
        )

    def critical_value(self, level: float) -> Any:
        """Standard errors within the two-sided `level`: Student's t, if noise is estimated."""
        from scipy import special

        if not isinstance(level, float) or not 0 < level < 1:
            raise Error(f"level must lie between 0 and 1, such as 0.95, not {level!r}.", "level")
        tail = (1 + level) / 2
        return special.ndtri(tail) if self.setting.known_noise else special.stdtrit(self.dof, tail)

    def interval(self, level: float = 0.95) -> dict[str, tuple[Any, Any]]:
        """A (low, high) for each fitted parameter, from its standard error."""
        values = self.estimates.values[self._rows]
        half = np.expand_dims(self.critical_value(level), -1) * self.estimates.stderr[self._rows]
        return self.pairs(values - half, values + half)

    def pairs(self, low: np.ndarray, high: np.ndarray) -> dict[str, tuple[Any, Any]]:
        lows, highs = map(self.setting.layout.unflatten, (low, high))
        return {name: (lows[name], highs[name]) for name in lows}

    def predict(self, x: Any) -> Any:
        """The model's values at `x`, which is given as it was to the fit."""
        return self.fitting.predict(self.estimates.point, x)[self._rows]

    def save(self, folder: storage.Folder) -> Path:
        """Write to a new folder, which `gdjax.load` reads back."""
        return storage.save(folder, self.to_record(), self.to_arrays())

    def to_record(self) -> dict[str, Any]:
        return {"setting": self.setting.to_record()}

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            **storage.prefixed("setting", self.setting.to_arrays()),
            **storage.prefixed("estimates", self.estimates.to_arrays()),
        }

    @staticmethod
    def read_stored(
        record: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> tuple[Setting, Estimates, Any]:
        setting = Setting.from_stored(record["setting"], storage.under("setting", arrays))
        return (
            setting,
            Estimates.from_arrays(storage.under("estimates", arrays), setting.count),
            setting.rebuilt,
        )


def _unpickled(kind: Any, record: Any, arrays: Any, model: bytes | None) -> Outcome:
    outcome: Outcome = kind.from_stored(record, arrays)
    if model is not None:
        outcome._find_fitting = functools.partial(unpickled, model)
    return outcome
