"""A model, its data and what is known of its parameters, checked and traced."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engine.hardware import Hardware, find_devices
from gdjax.errors import Error
from gdjax.fitting import models
from gdjax.fitting.captures import Captured, Trace, restored
from gdjax.fitting.curve import Curve, Model, conformed
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.losses import Loss, read_loss
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.fitting.roles import Roles, read_roles
from gdjax.fitting.row_wise import is_row_wise
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.cells import PerCell
from gdjax.problem.layout import Layout
from gdjax.problem.objective import Setup
from gdjax.problem.precision import DOUBLE, precision
from gdjax.problem.problem import inner_limits, trace_first_precision
from gdjax.problem.program import Data, Program, trace
from gdjax.search.options import Options
from gdjax.search.terrain import Terrain


def level_of(largest: Any, dtype: np.dtype) -> np.ndarray:
    """A power of two to measure misfits in, so that their squares stay far from overflow.

    It is 1 for data of ordinary size, and changes no digit.
    """
    exponent = np.frexp(np.where(np.isfinite(largest), largest, 1))[1]
    ordinary = np.abs(exponent) < (64 if dtype == DOUBLE else 12)
    return np.ldexp(1.0, np.where(ordinary, 0, exponent - 1))


def flat_real(values: Any, leading: int = 0) -> Any:
    """Values of y's shape as one real vector; a complex value is two neighbours in it."""
    xp = np if isinstance(values, np.ndarray) else jnp
    if xp.iscomplexobj(values):
        values = xp.stack([values.real, values.imag], axis=-1)
    return values.reshape(*values.shape[:leading], -1)


def _trace_model(
    curve: Curve,
    layout: Layout,
    fixed: tuple[str, ...],
    inputs: tuple[tuple[tuple[int, ...], bool], ...],
    y: tuple[tuple[int, ...], bool],
    dtype: np.dtype,
    captured: Sequence[np.ndarray] | None = None,
) -> tuple[Program, Data]:
    """`inputs` and `y` give each array's shape, and whether it is complex."""
    count = len(layout.shapes)

    def flat_model(*given: Any) -> Any:
        values = {**layout.assemble(given[:count]), **dict(zip(fixed, given[count:], strict=False))}
        output = conformed(curve(captured or given[count + len(fixed) :], values), y[0])
        if jnp.iscomplexobj(output) and not y[1]:
            raise Error("The model is complex and y is real. Fit abs(), real() or imag().", "model")
        output = jnp.asarray(output) + 0j if y[1] else jnp.asarray(output)
        return flat_real(
            output if jnp.issubdtype(output.dtype, jnp.inexact) else output.astype(dtype)
        )

    shapes = [jax.ShapeDtypeStruct(shape, dtype) for shape in layout.shapes]
    shapes += [
        jax.ShapeDtypeStruct(s, np.result_type(dtype, 1j) if c else dtype) for s, c in inputs
    ]
    return trace(flat_model, shapes, dtype, count)


_trace_known_model = functools.lru_cache(maxsize=64)(_trace_model)


def typed(values: Any, dtype: np.dtype) -> Any:
    """`values` in the working precision. Large ones go to the device once, not with each call."""
    values = np.asarray(values, np.result_type(dtype, 1j) if np.iscomplexobj(values) else dtype)
    return jax.device_put(values) if values.nbytes >= 1 << 16 else values


@dataclass(frozen=True)
class Regression:
    curve: Curve
    seen: Dataset
    parameters: Parameters
    loss: Loss
    options: Options  # of which it needs the precision and the device
    title: str
    spec: Any  # plain data that makes the model again, if there is any
    levelled: bool = True  # a first-order method needs the cost as it is
    earlier: Trace | Captured | None = None  # what the model was at the time of the fit

    @classmethod
    def of(
        cls,
        model: tuple[Model, str, Any],
        seen: Dataset,
        guess: Any,
        bounds: Any,
        fixed: Any,
        loss: Any,
        options: Options,
    ) -> "Regression":
        curve = Curve.of(model[0], seen, guess)
        parameters = Parameters.read(curve, guess, bounds, fixed)
        regression = cls(curve, seen, parameters, read_loss(loss, curve.logit), options, *model[1:])
        if regression.points < parameters.layout.size:
            raise Error(
                f"There are more parameters ({parameters.layout.size}) than points "
                f"({regression.points}). Give more data, or hold some with fixed.",
                "y",
            )
        return regression

    def __reduce__(self) -> tuple[Any, ...]:
        """Without traces, which cannot be pickled, but with what the model had captured."""
        own = {"options": replace(self.options, device=None), "earlier": self.trace.captured}
        return functools.partial(Regression, **{**self._fields, **own}), ()

    @property
    def known_noise(self) -> bool:
        """Whether sigma or the loss sets the noise level, so that residuals need not."""
        return self.loss.likelihood or self.seen.sigma is not None

    @property
    def count(self) -> int:
        """The flat values of y, gaps included."""
        return self.seen.y.size * (1 + (self.seen.y.dtype.kind == "c"))

    @property
    def points(self) -> int:
        return self.count if self.seen.gaps is None else int(self.present.sum())

    @property
    def present(self) -> np.ndarray:
        """Each flat value's weight: 0 in a gap."""
        return np.ones(()) if self.seen.gaps is None else self.per_value(1.0 - self.seen.gaps)

    @cached_property
    def y(self) -> np.ndarray:
        """The flat values, with a harmless one in each gap."""
        y = flat_real(self.seen.y)
        return y if self.seen.gaps is None else np.where(self.present, y, np.nanmedian(y))

    @cached_property
    def precision(self) -> np.ndarray:
        return np.ones(()) if self.seen.sigma is None else self.per_value(1 / self.seen.sigma)

    def level(self, dtype: np.dtype = DOUBLE) -> float:
        """See `level_of`. The objective's cost is the mean loss over its square."""
        if self.loss.likelihood or not self.levelled:
            return 1.0
        y, factor = (
            (self.y * self.precision, 1) if self.precision.ndim else (self.y, self.precision)
        )
        return float(level_of(max(y.max(), -y.min()) * factor, dtype))

    @property
    def x(self) -> list[np.ndarray]:
        return [self.seen.x[name] for name in self.curve.columns]

    def per_value(self, values: Any, leading: int = 0) -> Any:
        """One number, or an array of y's shape, to go with the flat values of y."""
        if not np.ndim(values):
            return np.asarray(values)
        flat = values.reshape(*values.shape[:leading], -1)
        return np.repeat(flat, 2, axis=-1) if self.seen.y.dtype.kind == "c" else flat

    def _traced_anew(self) -> Trace:
        curve, layout, seen = self.curve, self.parameters.layout, self.seen
        given = [*self.parameters.fixed.values(), *self.x]
        kinds = tuple((array.shape, array.dtype.kind == "c") for array in given)
        y = seen.y.shape, seen.y.dtype.kind == "c"
        key = curve, layout, tuple(self.parameters.fixed), kinds, y
        x_is_input = True

        def attempt(dtype: np.dtype) -> tuple[Program, Data]:
            nonlocal x_is_input
            try:
                return (_trace_model if self._is_own_code else _trace_known_model)(*key, dtype)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                x_is_input = False  # NumPy may still be used on x alone, as in a*np.log(x)
                return _trace_model(*key, dtype, self.x)

        return Trace(*trace_first_precision(attempt, self.options.dtype, "model"), x_is_input)

    @property
    def _is_own_code(self) -> bool:
        return self.spec is None and not isinstance(self.curve.model, models.Weighted)

    @cached_property
    def trace(self) -> Trace:
        if isinstance(self.earlier, Trace):
            return self.earlier
        now = self._traced_anew()
        if self.earlier is not None and (now := restored(self.earlier, now, now)) is None:  # type: ignore[assignment]
            raise self._changed()
        return now

    def _changed(self) -> Error:
        return Error(
            f"The model {self.title}, or something that it reads, has changed since the fit. "
            "Restore it, or fit again.",
            "model",
        )

    @cached_property
    def traced(self) -> tuple[Residuals, Setup]:
        """The objective and its setup."""
        program, data, dtype, _ = self.trace
        low, high = inner_limits((self.parameters.low, self.parameters.high), dtype)
        given, level = [*self.parameters.fixed.values(), *self.x], self.level(dtype)
        with precision(dtype):
            rows = Rows(
                typed(self.y, dtype),
                typed(self.precision / level, dtype),
                typed(self.present, dtype),
                np.asarray(self.loss.threshold / level or 1.0, dtype),
                (*(typed(array, dtype) for array in given), *data),
            )
            setup = Setup(rows, low, high, np.ones_like(low))
            objective = Residuals(program, self.parameters.layout, dtype, loss=self.loss)
            objective = objective.with_supported_modes(setup)
        return objective, setup._replace(unit=None)

    @cached_property
    def roles(self) -> Roles:
        return read_roles(*self.traced)

    @property
    def variable_inputs(self) -> range:
        first = len(self.parameters.fixed)
        return range(first, first + len(self.curve.columns))

    @property
    def rows_stand_alone(self) -> bool:
        """Whether each prediction needs only its own row, so that some rows can be fitted alone."""
        if isinstance(self.curve.model, models.Weighted):
            return True
        leaves, inputs = len(self.parameters.layout.shapes), self.variable_inputs
        variables = range(leaves + inputs.start, leaves + inputs.stop)
        return self.trace.x_is_input and is_row_wise(
            self.trace.program, variables, len(self.seen.y)
        )

    def on_rows(self, rows: np.ndarray) -> "Regression":
        return replace(self, seen=self.seen.take(rows), earlier=None)

    def on_data(self, seen: Dataset) -> "Regression":
        """The model as it was when it was fitted, on other data."""
        other = replace(self, seen=seen, earlier=None)
        if not self._is_own_code:
            return other
        alike = np.array_equal if not self.trace.x_is_input else lambda a, b: a.shape == b.shape
        if seen.y.shape == self.seen.y.shape and all(map(alike, self.x, other.x)):
            return replace(other, earlier=self.trace)
        try:
            now = self._traced_anew()
        except Error:
            raise self._changed() from None
        if (kept := restored(self.trace.captured, now, other.trace)) is None:
            raise self._changed()
        return replace(other, earlier=kept)

    def at(self, x: Any) -> tuple["Regression", tuple[int, ...]]:
        """This model at other values of x, and the shape that its predictions take there."""
        arrays, lone = self.curve.inputs(x, self.seen)
        y = self.seen.y
        gridded = y.ndim > 1 and all(column.shape == y.shape for column in self.x)
        shape = (
            arrays[0].shape
            if gridded or (y.ndim == 1 == self.x[0].ndim)
            else (len(arrays[0]), *y.shape[1:])
        )
        if y.ndim == 1 == self.x[0].ndim:
            arrays = [array.ravel() for array in arrays]
        blank = np.zeros(math.prod(shape) if y.ndim == 1 else shape, y.dtype)
        columns = dict(zip(self.curve.columns, arrays, strict=True))
        seen = replace(self.seen, x=columns, y=blank, sigma=None, rows=None)
        like = [
            a.shape[1:] == b.shape[1:] and a.dtype == b.dtype
            for a, b in zip(arrays, self.x, strict=True)
        ]
        if self._is_own_code and all(like) and len(blank) and self.rows_stand_alone:
            return _InBlocks(**{**self._fields, "seen": seen}, fitted=self), shape[lone:]
        return self.on_data(seen), shape[lone:]

    @property
    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(Regression)}

    def shaped(self, flat: np.ndarray, shape: tuple[int, ...]) -> Any:
        """Undo `flat_real` along the last axis."""
        if self.seen.y.dtype.kind == "c":
            flat = flat[..., ::2] + 1j * flat[..., 1::2]
        return flat.reshape((*flat.shape[:-1], *shape))[()]

    def _terrain(self, setup: Setup) -> Terrain:
        hardware = Hardware(find_devices(self.options.device), batched=True)
        return Terrain(self.traced[0], setup, LevenbergMarquardt(False), hardware)

    def _evaluate(self, function: Any, points: np.ndarray, unit: Any) -> np.ndarray:
        terrain, cell = self._terrain(self.traced[1]), np.zeros(len(points), int)
        return terrain.evaluate(function, points, unit, cell, 1, _lacks_derivative)

    def predictions(self, points: np.ndarray) -> np.ndarray:
        """The flat predictions for each row of parameters."""
        return self._evaluate(Residuals.predict, points, 1.0)

    def linearized(self, point: np.ndarray, unit: Any = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian at `point` per `unit`, a row a value of y, and the predictions there."""
        [found] = self._evaluate(_linearized, point[None], unit).astype(float)
        return found[1:].T, found[0]

    @cached_property
    def design(self) -> tuple[np.ndarray, Any]:
        """For a linear model: the matrix and the offset that give its flat predictions."""
        curve, fixed = self.curve, self.parameters.fixed
        if not isinstance(curve.model, models.Weighted) or self.count != len(self.seen.y):
            return self.linearized(np.zeros(self.parameters.layout.size))
        features = curve.model.features(curve.matrix(self.x))
        if not fixed:
            return features, 0.0
        held = np.array([name in fixed for name in curve.parameters])
        values = [fixed[name] for name in curve.parameters if name in fixed]
        return features[:, ~held], features[:, held] @ np.array(values)


@dataclass(frozen=True, kw_only=True)
class _InBlocks(Regression):
    """New rows, run through the `fitted` program itself, as many at a time as it takes."""

    fitted: Regression

    def _evaluate(self, function: Any, points: np.ndarray, unit: Any) -> np.ndarray:
        fitted, size = self.fitted, len(self.fitted.seen.y)
        setup = fitted.traced[1]
        blocks = -(-len(self.seen.y) // size)
        inputs = list(Rows(*setup.data).inputs)
        for at, column in zip(fitted.variable_inputs, self.x, strict=True):
            padded = np.resize(column, (blocks, size, *column.shape[1:]))
            inputs[at] = PerCell(padded.astype(inputs[at].dtype))
        setup = setup._replace(data=Rows(*setup.data)._replace(inputs=tuple(inputs)))
        cell, repeated = np.tile(np.arange(blocks), len(points)), np.repeat(points, blocks, axis=0)
        found = fitted._terrain(setup).evaluate(
            function, repeated, unit, cell, 1, _lacks_derivative
        )
        found = np.moveaxis(found.reshape(len(points), blocks, *found.shape[1:]), 1, -2)
        return found.reshape(*found.shape[:-2], -1)[..., : self.count]


def _linearized(objective: Residuals, x: Any, setup: Setup) -> Any:
    """The predictions, and under them their derivatives."""
    one = jnp.ones((), x.dtype)
    bare = setup._replace(data=Rows(*setup.data)._replace(y=0 * one, precision=one, weight=one))
    return jnp.vstack([objective.predict(x, bare), jnp.asarray(objective.columns(x, bare))])


def _lacks_derivative(found: np.ndarray) -> np.ndarray:
    if found.ndim < 3:
        return np.zeros(len(found), bool)
    return (np.isfinite(found[:, :1]) & ~np.isfinite(found[:, 1:])).any(axis=(1, 2))
