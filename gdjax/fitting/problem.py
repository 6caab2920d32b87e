"""A regression with its options, checked once, and the basis in which it is fitted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdjax.engine.hardware import Hardware, host
from gdjax.errors import Error
from gdjax.fitting import prediction
from gdjax.fitting.basis import Basis, is_linear
from gdjax.fitting.dataset import Dataset, read_dataset
from gdjax.fitting.likelihoods import read_likelihood
from gdjax.fitting.model import Model, formula_names, read_model
from gdjax.fitting.observations import Observations
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Minibatch, with_rows
from gdjax.methods.choice import is_first_order, read_method, refuse_settings
from gdjax.problem.objective import Setup
from gdjax.problem.precision import SINGLE
from gdjax.problem.problem import Problem
from gdjax.problem.region import Region, read_region
from gdjax.progress import Progress
from gdjax.search.options import MOST_STARTS, Options, whole_number
from gdjax.search.plan import Plan


@dataclass(frozen=True)
class FitProblem:
    """See `gdjax.fit` for the fields."""

    regression: Regression
    options: Options
    standardize: bool = False
    batch_size: int | None = None
    region: Any = None
    scale: Any = None
    keeps_runs: bool = True  # or else only each cell's lowest end
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def of(
        cls, options: Options, model: Any, x: Any = None, y: Any = None, **more: Any
    ) -> "FitProblem":
        """From the arguments of `fit`."""
        known, by_name = read_model(model), [more.get(k) for k in ("guess", "bounds", "fixed")]
        if names := formula_names(known[0]):  # these are parameters, whatever columns are called
            taken = {name for given in by_name if isinstance(given, Mapping) for name in given}
            names = [name for name in names if name not in taken]
        data = read_dataset(x, y, more.get("sigma"), more.get("data"), names)
        return cls.on(options, Model.of(known, data, by_name[0]), data, more)

    @classmethod
    def on(
        cls, options: Options, model: Model, data: Dataset, more: Mapping[str, Any]
    ) -> "FitProblem":
        batch_size, region, scale = map(more.get, ("batch_size", "region", "scale"))
        parameters = Parameters.read(model.parameters, *map(more.get, ("guess", "bounds", "fixed")))
        likelihood = read_likelihood(more.get("loss", "squared"), model.logit)
        observations, first_order = Observations.of(data), is_first_order(options.method)
        if (points := observations.present.sum()) < (size := parameters.layout.size):
            message = f"There are more parameters ({size}) than points ({points})."
            raise Error(f"{message} Give more data, or hold some with fixed.", "y")
        likelihood.check(data.y, data.sigma)
        if options.starts is None and not np.isnan(parameters.guess).any():
            options.refuse_time_limit()
        if batch_size is not None:
            batch_size = min(whole_number(batch_size, "batch_size", 1, MOST_STARTS), len(data.y))
        if (standardize := more.get("standardize", False)) not in (True, False):
            raise Error(f"standardize must be True or False, not {standardize!r}.", "standardize")
        if batch_size is not None and not first_order:
            raise Error("batch_size needs a first-order method, such as 'adam'.", "batch_size")
        if not first_order:
            refuse_settings(options.method, options.learning_rate)
        if region is not None or scale is not None:
            limits = parameters.low, parameters.high
            read_region(region, scale, parameters.layout, limits, None, True)
        parts = data, model, likelihood, parameters, observations
        regression = Regression(*parts, options.dtype, levelled=not first_order)
        return cls(regression, options, bool(standardize), batch_size, region, scale)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        portable = replace(self, options=replace(self.options, device=None))
        return FitProblem, tuple(getattr(portable, own.name) for own in fields(self)[:-1])

    @property
    def first_order(self) -> bool:
        return is_first_order(self.options.method)

    @property
    def automatic(self) -> bool:
        """Whether the method and the starts are left to gdjax."""
        method = read_method(self.options.method)[0]
        return method == "auto" and isinstance(self.options.starts, str | None)

    @cached_property
    def basis(self) -> Basis | None:
        """The basis to work in: the one asked for, or a better one where no one would notice."""
        regression = self.regression
        if self.standardize and not is_linear(regression):
            message = "standardize needs a model that is linear in its parameters, or 'logistic'."
            raise Error(message, "standardize")
        plain = self.automatic and not regression.parameters.bounded and self.region is None
        if self.standardize or (plain and is_linear(regression)):
            return Basis.of(regression.alone(), self.standardize, self.hardware(True))
        return None

    @property
    def direct(self) -> bool:
        """Whether it is one linear least-squares problem, which needs no descent."""
        regression = self.regression
        plain = self.automatic and not regression.parameters.bounded and not self.options.record
        plain = plain and regression.likelihood.name == "squared" and regression.cells == 1
        sound = regression.observations.sound
        return plain and self.basis is not None and bool(sound(regression.size)[0])

    @cached_property
    def working(self) -> Regression:
        return self.regression if self.basis is None else self.basis.restated(self.regression)

    def hardware(self, batched: bool, many_cells: bool = False) -> Hardware:
        return Hardware.of(self.options.device, batched, self.progress, many_cells, not many_cells)

    def plan(self, regression: Regression, setup: Setup, starts: np.ndarray) -> Plan:
        """The descents of `regression` from these starts, by the method that was asked for."""
        objective, rows, first = regression.objective, len(regression.data.y), starts[0]
        if self.batch_size not in (None, rows) and regression is self.working:
            assert self.batch_size is not None
            alone = self.basis is not None or regression.rows_stand_alone
            small = regression.program_for(self.batch_size) if alone else None
            objective = replace(objective, batch=Minibatch(self.batch_size, rows, small))
            order = np.random.default_rng(self.options.seed).permutation(rows).astype(np.int32)
            setup = with_rows(setup, order=jax.device_put(order, host()))
        unit, no = regression.units(first[None])[0], np.zeros(len(first), bool)
        region = Region(first - unit, first + unit, no, unit, ~no)
        forced = objective.dtype == SINGLE and self.options.dtype is None
        notes = ("The model works only in float32, so the fit ran in float32.",) * forced
        title = regression.model.title + ", on standardized features" * self.standardize
        problem = Problem(objective, setup, region, None, starts, title, notes, regression.level[0])
        return Plan.of(problem, self.options)

    def predictions(self, points: np.ndarray, data: Dataset) -> np.ndarray:
        """Flat outputs of the model at the x of `data`, before any link, for rows of points."""
        if self.basis is None:
            return prediction.predictions(self.regression, data, self.hardware(True), points)
        features, offset = self.basis.features(data)
        return points @ features.T + offset

    def linearized(
        self, point: np.ndarray, unit: np.ndarray, data: Dataset
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian per `unit`, and the predictions."""
        if self.basis is None:
            return prediction.linearized(self.regression, data, self.hardware(True), point, unit)
        features, offset = self.basis.features(data)
        return features * unit, features @ point + offset

    def predict(self, points: np.ndarray, x: Any) -> np.ndarray:
        data, shape = self.regression.at(x)
        return data.shaped(self.regression.likelihood.link(self.predictions(points, data)), shape)
