"""A regression with its options, checked once, and the basis in which it is fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdjax.engine.hardware import Hardware, host
from gdjax.errors import Error
from gdjax.fitting import prediction
from gdjax.fitting.basis import Basis, has_linear_rows, is_linear
from gdjax.fitting.conditions import Conditions
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.groups.cells import Alike, alike_in, split
from gdjax.fitting.groups.joint import joined
from gdjax.fitting.indices import with_indices
from gdjax.fitting.likelihoods import CHANCES, read_likelihood
from gdjax.fitting.model import Model
from gdjax.fitting.observations import Observations
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.regression import Regression
from gdjax.fitting.rows import Minibatch, with_rows
from gdjax.methods.choice import is_first_order, read_method, refuse_settings, require_sqp
from gdjax.problem.objective import Setup
from gdjax.problem.precision import SINGLE
from gdjax.problem.problem import Problem
from gdjax.problem.region import Region, read_region
from gdjax.progress import Progress
from gdjax.search.options import MOST_STARTS, Options, whole_number
from gdjax.search.plan import Plan


def _of_groups(pooled: Regression, at: int) -> Regression:
    assert pooled.data.group is not None
    one, guess = pooled.on_rows(np.flatnonzero(pooled.data.group == at)), pooled.parameters.guess
    parameters = replace(one.parameters, guess=guess[[at % len(guess)]])
    return replace(one, data=replace(one.data, group=None, groups=()), parameters=parameters)


def _of_longest_group(pooled: Regression) -> Regression:
    assert pooled.data.group is not None
    return _of_groups(pooled, int(np.bincount(pooled.data.group).argmax()))


@dataclass(frozen=True)
class FitProblem:
    """See `gdjax.fit` for the fields. With groups in its data, it is fitted `apart` or `joint`."""

    regression: Regression
    options: Options
    standardize: bool = False
    batch_size: int | None = None
    region: Any = None
    scale: Any = None
    keeps_runs: bool = True  # or else only each cell's lowest end
    derived: Mapping[str, Any] = field(default_factory=dict)
    rebased: bool = True  # it may choose a basis
    pooled: "FitProblem | None" = None  # for a joint fit, the same rows under one group's model
    outset: np.ndarray | None = None  # a start that was found along with the count of peaks
    notes: tuple[str, ...] = ()  # on that start
    progress: Progress = field(default_factory=Progress)

    @classmethod
    def on(
        cls, options: Options, model: Model, data: Dataset, more: Mapping[str, Any]
    ) -> "FitProblem":
        batch_size, region, scale = map(more.get, ("batch_size", "region", "scale"))
        if more.get("tied"):
            by_name = [more.get(key) for key in ("guess", "bounds", "fixed")]
            declared = [name for given in by_name if isinstance(given, Mapping) for name in given]
            model = model.with_ties(more["tied"], declared)
        if not isinstance(derived := more.get("derived") or {}, Mapping):
            example = "{'half_life': 'log(2)/k'}"
            raise Error(f"derived goes by name, as in {example}, not {derived!r:.60}.", "derived")
        likelihood = read_likelihood(more.get("loss", "squared"), model.logit)
        if (sense := model.sense) and likelihood.name in CHANCES:
            bounds = {**sense.bounds, **dict.fromkeys(sense.levels, (0, 1))}
            model = replace(model, sense=replace(sense, bounds=bounds))
        parameters = Parameters.read(model, *map(more.get, ("guess", "bounds", "fixed")))
        observations, first_order = Observations.of(data), is_first_order(options.method)
        if (points := observations.present.sum()) < (size := parameters.layout.size):
            message = f"There are more parameters ({size}) than points ({points})."
            raise Error(f"{message} Give more data, or hold some with fixed.", "y")
        likelihood.check(data.y, None if data.sigma is None else data.noise)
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
        if conditions := Conditions.read(more.get("constraints"), model, derived, parameters):
            require_sqp(options.method)
            if standardize:
                raise Error("standardize cannot be used with constraints.", "standardize")
        regression = Regression(*parts, options.dtype, not first_order, conditions=conditions)
        one = with_indices(_of_longest_group(regression) if data.groups else regression)
        regression = replace(regression, model=one.model) if data.groups else one
        if data.sigma_x and not one.rows_stand_alone:
            raise Error(
                "sigma_x needs a model in which each y depends on its own x alone.", "sigma_x"
            )
        return cls(regression, options, bool(standardize), batch_size, region, scale, True, derived)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        portable = replace(self, options=replace(self.options, device=None))
        return FitProblem, tuple(getattr(portable, own.name) for own in fields(self)[:-1])

    def from_points(self, cells: np.ndarray, points: np.ndarray) -> "FitProblem":
        """Some of its cells, with these as their guesses."""
        options = replace(self.options, starts=None)
        regression = self.regression.of_cells(cells, points)
        return replace(self, regression=regression, options=options, outset=None)

    def of_group(self, at: int) -> "FitProblem":
        return replace(self, regression=_of_groups(self.regression, at), outset=None)

    @cached_property
    def longest(self) -> "FitProblem":
        """The longest group alone, which stands for the model of any."""
        longest = _of_longest_group(self.regression)
        return replace(self, regression=longest, rebased=False, standardize=False)

    @property
    def stating(self) -> Regression:
        """The regression whose constraints are those of one fit."""
        apart = self.regression.data.groups and self.pooled is None and self.regression.conditions
        return (self.longest if apart else self).regression

    @cached_property
    def alike(self) -> Alike:
        return alike_in(self.longest.regression)

    def apart(self) -> list[tuple[np.ndarray, "FitProblem"]]:
        """Some groups, and the problem whose cells they are. All share one basis."""
        cells = replace(self, rebased=False, standardize=False, keeps_runs=False, outset=None)
        return [(at, replace(cells, regression=one)) for at, one in split(self.working, self.alike)]

    def joint(self, shared: Sequence[str]) -> "FitProblem":
        regression = joined(self.regression, self.longest.regression, shared)
        if conditions := self.regression.conditions:
            joint = conditions.joint(
                regression.parameters,
                regression.data.groups,
                bool(shared) or conditions.compare_groups,
            )
            regression = replace(regression, conditions=joint)
        return replace(self, regression=regression, pooled=self, outset=None)

    def under(self, conditions: Conditions | None) -> "FitProblem":
        """With other constraints, or none, on the same parameters."""
        regression = replace(self.regression, conditions=conditions)
        pooled = self.pooled and self.pooled.under(None)
        return replace(self, regression=regression, pooled=pooled, rebased=False)

    @cached_property
    def unshared(self) -> "FitProblem":
        """Groups that were fitted apart, as a joint fit that shares nothing."""
        return replace(self.under(None).joint(()), rebased=False, standardize=False)

    @property
    def first_order(self) -> bool:
        return is_first_order(self.options.method)

    @property
    def automatic(self) -> bool:
        """Whether the method and the starts are left to gdjax."""
        method = read_method(self.options.method)[0]
        return method in ("auto", "sqp") and isinstance(self.options.starts, str | None)

    @cached_property
    def basis(self) -> Basis | None:
        """The basis to work in: the one asked for, or a better one where no one would notice."""
        regression = self.regression
        by_rows = (
            not regression.data.groups
            or self.pooled
            or not self.rebased
            or self.alike is Alike.ROWS
        )
        possible = self.rebased and by_rows and not regression.arrow
        if self.standardize and not (possible and is_linear(regression)):
            message = "standardize needs a model that is linear in its parameters, or 'logistic'."
            raise Error(message, "standardize")
        plain = self.automatic and not regression.parameters.bounded and self.region is None
        if self.standardize or (
            plain and possible and is_linear(regression) and has_linear_rows(regression)
        ):
            return Basis.of(regression.alone(), self.standardize, self.hardware(True))
        return None

    @property
    def direct(self) -> bool:
        """Whether it is one linear least-squares problem, which needs no descent."""
        regression = self.regression
        plain = self.automatic and not regression.parameters.bounded and not self.options.record
        plain = plain and regression.likelihood.name == "squared" and regression.cells == 1
        sound, plain = regression.observations.sound, plain and not regression.conditions
        return plain and self.basis is not None and bool(sound(regression.size)[0])

    @cached_property
    def working(self) -> Regression:
        if self.basis is None:
            return self.regression
        conditions = self.regression.conditions and replace(
            self.regression.conditions, mixing=self.basis.mixing, _traced={}
        )
        return replace(self.basis.restated(self.regression), conditions=conditions)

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
        objective, setup = regression.constrained(objective, setup)
        unit, no = regression.units(first[None])[0], np.zeros(len(first), bool)
        region = Region(first - unit, first + unit, no, unit, ~no)
        forced = objective.dtype == SINGLE and self.options.dtype is None
        notes = (
            "The model works only in float32, so the fit ran in float32.",
        ) * forced + self.notes
        title = regression.model.title + ", on standardized features" * self.standardize
        problem = Problem(objective, setup, region, None, starts, title, notes, regression.level[0])
        return Plan.of(replace(problem, statement=regression.statement), self.options)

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
