"""A dataset, a model and a likelihood over one map of parameters, traced into an objective."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from gdjax.engine.hardware import Hardware
from gdjax.errors import Error
from gdjax.fitting.captures import Captured, Trace, restored, trace_known_model, trace_model
from gdjax.fitting.conditions import Conditions
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.groups.residuals import JointResiduals
from gdjax.fitting.likelihoods import Likelihood
from gdjax.fitting.model import Model
from gdjax.fitting.observations import Observations, per_cell
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows, typed, with_rows
from gdjax.fitting.structure.roles import Roles, read_roles
from gdjax.fitting.structure.row_wise import is_row_wise, outline
from gdjax.methods.base import default_tol
from gdjax.methods.forms import Arrow
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.methods.sqp.method import SQP
from gdjax.methods.sqp.state import DESCENDING
from gdjax.problem.cells import PerCell
from gdjax.problem.jaxprs import digest
from gdjax.problem.layout import Layout
from gdjax.problem.mistakes import check_indices
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision
from gdjax.problem.problem import inner_limits, trace_first_precision
from gdjax.problem.program import Data, Program
from gdjax.problem.region import magnitudes
from gdjax.problem.statement import Statement
from gdjax.search.runner import Runner

_FEWEST_PADDED = 16  # rows; of so many lengths in a row, one compiles
_REFIT_STEPS = 500  # from near a best fit, more mean that there is none
_LARGEST_WHOLE = 32  # parameters of a joint fit; beyond, its matrix is kept in blocks
_FLAT = Layout.by_name({})
_STEEPEST = 30  # an ordinary model's slope, in ranges of y over a span of x
_NOUGHT = 1e-12  # of a typical size
_SAMPLED_CELLS = 64  # that show the size of y


def rounded_up(length: int) -> int:
    """By at most a quarter, to one of few lengths. Those have only small factors."""
    return length + -length % max(_FEWEST_PADDED, 1 << (length - 1).bit_length() >> 3)


@dataclass(frozen=True)
class Regression:
    data: Dataset  # with many cells, its y gives only the shape
    model: Model
    likelihood: Likelihood
    parameters: Parameters
    observations: Observations
    dtype: np.dtype | None  # as asked for
    levelled: bool = True  # a first-order method needs the cost as it is
    earlier: Trace | Captured | None = None  # what the model was at the time of the fit
    length: int = 0  # to which it is padded, to share its programs with longer groups
    fewest: int = 0  # values that a cell needs, if not one for each parameter
    tile: "Regression | None" = None  # of a joint fit: a few rows under one group's model
    conditions: Conditions | None = None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Without traces, which cannot be pickled, but with what the model had captured."""
        kept = replace(self, earlier=self.trace.captured)
        return Regression, tuple(getattr(kept, own.name) for own in fields(self))

    @property
    def cells(self) -> int:
        return len(self.observations.y)

    @property
    def count(self) -> int:
        return self.data.count

    @property
    def size(self) -> int:
        return self.parameters.layout.size

    @property
    def known_noise(self) -> bool:
        """Whether sigma or the likelihood sets the noise level, so that residuals need not."""
        has_sigma = self.observations.sigma is not None and self.data.noise == "sigma"
        return self.likelihood.deviance or has_sigma

    @property
    def has_peaks(self) -> bool:
        return isinstance(self.model.definition, Peaks)

    @property
    def sign_of_peaks(self) -> int:
        """That their bounds allow; 0 for either."""
        low, high = self.parameters.named(
            np.array([self.parameters.low, self.parameters.high])
        ).get("area", (-1, 1))
        return int(np.all(low >= 0)) - int(np.all(high <= 0))

    @property
    def arrow(self) -> Arrow | None:
        """The form of its matrix, if that is kept in blocks."""
        return self.parameters.arrow if self.size > _LARGEST_WHOLE and not self.conditions else None

    @property
    def x(self) -> list[np.ndarray]:
        return [self.data.x[name] for name in self.model.columns]

    def rows(self, dtype: np.dtype) -> tuple[Rows, np.ndarray]:
        """The observations as an objective takes them, and each cell's level."""
        seen, fewest = self.observations, self.fewest or self.size
        rows, level = seen.rows(self.likelihood, fewest, dtype if self.levelled else None)
        errors = {name: per_cell(own * level[:, None]) for name, own in seen.sigma_x.items()}
        return rows._replace(
            sigma_x=tuple(map(errors.get, self.model.columns * bool(errors)))
        ), level

    def _trace_for(self, rows: int, dtype: np.dtype, x: list[np.ndarray] | None = None) -> Trace:
        fixed = self.parameters.fixed
        kinds = [(array.shape, array.dtype.kind == "c") for array in fixed.values()]
        kinds += [((rows, *a.shape[1:]), a.dtype.kind == "c") for a in (*self.x, self.data.y)]
        key = self.model, self.parameters.layout, tuple(fixed), tuple(kinds), dtype
        found = trace_model(*key, x) if x or self.model.is_own_code else trace_known_model(*key)
        return Trace(*found, dtype, x is None)

    def traced_anew(self) -> Trace:
        def attempt(dtype: np.dtype) -> Trace:
            try:
                return self._trace_for(len(self.data.y), dtype)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                # NumPy may still be used on x alone, as in a*np.log(x).
                return self._trace_for(len(self.data.y), dtype, self.x)

        return trace_first_precision(attempt, self.dtype, "model")[0]

    @cached_property
    def trace(self) -> Trace:
        found = self.earlier if isinstance(self.earlier, Trace) else self.traced_anew()
        if isinstance(self.earlier, Captured):
            found = self._as_then(self.earlier, found, found)
        if self.model.whole:
            self._check_indices(found)
        return found

    def _check_indices(self, trace: Trace) -> None:
        """JAX would round an index, or clamp one that is out of range, without a word."""
        known: list[object] = [None] * (len(self.parameters.layout.shapes) + self.variables.start)
        for name, column in zip(self.model.columns, self.x, strict=True):
            if (whole := name in self.model.whole) and (column % 1).any():
                raise Error(f"The model indexes with {name}, which must hold whole numbers.", "x")
            known.append(column.astype(int) if whole else None)
        check_indices(trace.program.jaxpr, known + trace.program.spread(trace.data))

    def _as_then(self, then: Captured, now: Trace, new: Trace) -> Trace:
        if (kept := restored(then, now, new)) is None:
            raise self._changed()
        return kept

    def _changed(self) -> Error:
        message = f"The model {self.model.title}, or something that it reads, has changed since"
        return Error(f"{message} the fit. Restore it, or fit again.", "model")

    @property
    def variables(self) -> range:
        """Their places among the inputs."""
        first = len(self.parameters.fixed)
        return range(first, first + len(self.model.columns))

    @property
    def rows_stand_alone(self) -> bool:
        """Whether each prediction needs only its own row, so that some rows can be fitted alone."""
        if self.model.is_weighted_sum:
            return True
        first, rows = len(self.parameters.layout.shapes) + self.variables.start, len(self.data.y)
        inputs = range(first, first + len(self.variables))
        return self.trace.x_is_input and is_row_wise(self.trace.program, inputs, rows)

    @property
    def ignores_length(self) -> bool:
        """Whether the model's code makes no use of how many rows there are, as x/len(x) does."""
        if not self.model.is_own_code:
            return True
        with contextlib.suppress(Exception), precision(self.trace.dtype):
            other = self._trace_for(2 * len(self.data.y) + 1, self.trace.dtype).data
            return list(map(digest, other)) == list(map(digest, self.trace.data))
        return False

    def program_for(self, rows: int) -> Program | None:
        """The model for another number of rows, with the same captures; None if it minds."""
        program, dtype = self.trace.program, self.trace.dtype
        if rows not in program.resized:
            with contextlib.suppress(Exception), precision(dtype):  # it may check its length
                other = self._trace_for(rows, dtype).program
                alike = outline(program.jaxpr, len(self.data.y)) == outline(other.jaxpr, rows)
                if alike and program.constants == other.constants:
                    program.resized[rows] = other
        return program.resized.get(rows)

    def _inputs(self, x: Sequence[np.ndarray | PerCell]) -> Data:
        arrays = *self.parameters.fixed.values(), *x
        return *(typed(array, self.trace.dtype) for array in arrays), *self.trace.data

    @cached_property
    def _traced(self) -> tuple[Residuals, Setup, np.ndarray]:
        (program, _, dtype, _), layout = self.trace, self.parameters.layout
        low, high = inner_limits((self.parameters.low, self.parameters.high), dtype)
        (rows, level), length = self.rows(dtype), self.length or rounded_up(len(self.data.y))
        own = self.observations.x
        inputs = self._inputs(
            [per_cell(own[name]) for name in self.model.columns] if own else self.x
        )
        rows = jax.tree.map(lambda v: typed(v, dtype), rows)._replace(inputs=inputs)
        kind: Callable[..., Residuals] = Residuals
        if self.arrow:
            kind = functools.partial(
                JointResiduals, form=self.arrow, tile=self.tile.objective if self.tile else None
            )
            rows = rows._replace(tiles=self.tile and Rows(*self.tile.setup.data).inputs)
        objective = kind(program, layout, dtype, likelihood=self.likelihood)
        objective = replace(objective, variables=self.variables, orthogonal=bool(rows.sigma_x))
        small = all(
            isinstance(array, np.ndarray) for array in (rows.y, *inputs[: self.variables.stop])
        )
        if small and self.rows_stand_alone and (padded := self.program_for(length)):
            objective = replace(objective, padding=(padded, length))
        example = jax.tree.map(lambda v: v.cells[0] if isinstance(v, PerCell) else v, rows)
        with precision(dtype):
            objective = objective.with_supported_modes(Setup(example, low, high, np.ones_like(low)))
        return objective, Setup(rows, low, high, None), level

    @property
    def objective(self) -> Residuals:
        return self._traced[0]

    @property
    def setup(self) -> Setup:
        return self._traced[1]

    @property
    def level(self) -> np.ndarray:
        """For each cell. The objective's cost is the mean loss over its square."""
        return self._traced[2]

    def with_threshold(self, threshold: float) -> Setup:
        """For refits of one cell, under the threshold that a robust loss had in its fit."""
        levelled = np.asarray(threshold / self.level[0], self.objective.dtype)
        robust = self.likelihood.threshold
        return with_rows(self.setup, threshold=levelled) if robust else self.setup

    @cached_property
    def roles(self) -> Roles:
        heights = np.abs(self.observations.y[:_SAMPLED_CELLS])
        height = 1.0 if self.likelihood.logit else np.fmax.reduce(heights, axis=1) / 2
        inputs = self._inputs(self.x) if self.observations.x else Rows(*self.setup.data).inputs
        return read_roles(self.objective, inputs, np.asarray(height))

    @property
    def typical(self) -> np.ndarray:
        """Each flat parameter's size, as the model's structure suggests it."""
        return self.roles.typical[self.parameters.layout.leaf_of_entries]

    def units(self, points: np.ndarray) -> np.ndarray:
        """A size for each parameter of each point."""
        # Groups may differ by decades, where the entries of other long arrays are alike.
        unit = magnitudes(
            points, self.parameters.layout if self.parameters.arrow is None else _FLAT
        )
        if self.conditions:  # one at zero is left a rounding away from it
            shrinks = np.isin(self.parameters.layout.leaf_of_entries, list(self.roles.prefactors))
            points = np.where(shrinks | (np.abs(points) > _NOUGHT * self.typical), points, 0)
        return unit if points.all() else np.where(points == 0, self.typical, unit)

    def runner(self, hardware: Hardware, setup: Setup | None = None) -> Runner[Residuals]:
        """Levenberg-Marquardt, for the fits that gdjax makes on its own account."""
        dtype, setup = self.objective.dtype, setup or self.setup
        tol, steps = np.asarray(default_tol(dtype), dtype), np.int32(_REFIT_STEPS)
        setup = Setup(setup.data, setup.low, setup.high, None, tol, max_steps=steps)
        bounded = self.parameters.bounded or isinstance(setup.low, PerCell)
        method = LevenbergMarquardt(bounded, form=self.objective.form)
        return Runner(self.objective, setup, method, hardware)

    @property
    def statement(self) -> Statement | None:
        return self.conditions.traced(self.trace.dtype).statement if self.conditions else None

    def constrained(self, objective: Residuals, setup: Setup) -> tuple[Residuals, Setup]:
        if self.conditions is None:
            return objective, setup
        rows, data, _ = self.conditions.traced(objective.dtype)
        return replace(objective, constraints=rows), setup._replace(constraints=data)

    def refitter(self, hardware: Hardware, setup: Setup | None = None) -> Runner[Residuals]:
        """The `runner` that also keeps to any constraints."""
        plain = self.runner(hardware, setup)
        objective, setup = self.constrained(plain.objective, plain.setup)
        if objective.constraints is None:
            return plain
        return Runner(
            objective, setup._replace(method=DESCENDING), SQP.of(objective.constraints), hardware
        )

    def feasible(self, points: np.ndarray, hardware: Hardware) -> np.ndarray:
        """For points of any leading shape."""
        flat = points.reshape(-1, self.size)
        found = self.refitter(hardware).feasible(flat, self.units(flat), np.zeros(len(flat), int))
        return found.reshape(points.shape[:-1])

    @cached_property
    def exact(self) -> np.ndarray:
        """For each cell, a mean square below which fits differ by rounding alone."""
        variance = np.var(Rows(*self.setup.data).weighted_y(np.arange(self.cells)), axis=1)
        return variance * np.finfo(self.objective.dtype).eps ** 1.25

    def margin(self, costs: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """By how much rounding can move the costs of unjudged fits; see ties.py."""
        dtype, exact = self.objective.dtype, self.exact[cells]
        far = [np.real(self.data.x[name]) for name in self.data.far_from_origin]
        spans = max((np.abs(x).max() / np.ptp(x) for x in far), default=0)  # from zero
        jitter = exact * float(np.finfo(dtype).eps) ** 0.75 * (_STEEPEST * spans) ** 2
        return costs * default_tol(dtype) + exact + jitter + 2 * np.sqrt(costs * jitter)

    def of_cells(self, cells: np.ndarray, guess: np.ndarray) -> "Regression":
        some, parameters = self.observations.of_cells(cells), replace(self.parameters, guess=guess)
        return replace(self, observations=some, parameters=parameters, earlier=self.trace)

    def alone(self) -> "Regression":
        """As one cell. Of many, it keeps none of the values."""
        if self.cells == 1 and not self.observations.x:
            return self
        one = self.of_cells(np.arange(1), self.parameters.guess[:1].copy())
        return replace(one, observations=Observations.of(self.data))

    def of_cell(self, cell: int) -> "Regression":
        """One cell on its own rows, as if it were fitted by itself."""
        one = self.of_cells(np.array([cell]), self.parameters.guess[[cell]])
        seen, rows = one.observations, len(self.data.y)
        data = replace(self.data, x=self.data.x | {name: x[0] for name, x in seen.x.items()})
        one = replace(one, data=data, observations=seen._replace(x={}))
        if not seen.x or not self.rows_stand_alone:
            return one
        present = np.flatnonzero(seen.present.reshape(rows, -1).any(axis=1))
        return replace(one.on_rows(present), length=rounded_up(rows))

    def on_rows(self, rows: np.ndarray) -> "Regression":
        values = np.arange(self.count).reshape(len(self.data.y), -1)[rows].ravel()
        some = self.observations.of_values(values)
        return replace(self, data=self.data.take(rows), observations=some, earlier=None, length=0)

    def on_data(self, data: Dataset, observations: Observations) -> "Regression":
        """The model as it was when it was fitted, on other data."""
        other = replace(
            self, data=data, observations=observations, earlier=None, length=0, tile=None
        )
        if not self.model.is_own_code:
            return other
        alike = np.array_equal if not self.trace.x_is_input else lambda a, b: a.shape == b.shape
        if data.y.shape == self.data.y.shape and all(map(alike, self.x, other.x)):
            return replace(other, earlier=self.trace)
        try:
            now = self.traced_anew()
        except Error:
            raise self._changed() from None
        return replace(other, earlier=self._as_then(self.trace.captured, now, other.trace))

    def at(self, x: Any) -> tuple[Dataset, tuple[int, ...]]:
        """Other values of x, with a blank y; and the shape that predictions take there."""
        (arrays, lone), y = self.model.inputs(x, self.data), self.data.y
        if not arrays[0].size:
            raise Error("x is empty.", "x")
        gridded = y.ndim > 1 and all(column.shape == y.shape for column in self.x)
        flat = y.ndim == 1 == self.x[0].ndim
        shape = arrays[0].shape if gridded or flat else (len(arrays[0]), *y.shape[1:])
        arrays = [array.ravel() if flat else array for array in arrays]
        columns = dict(zip(self.model.columns, arrays, strict=True))
        blank = np.zeros(math.prod(shape) if y.ndim == 1 else shape, y.dtype)
        return self.data.blank(columns, blank), shape[lone:]
