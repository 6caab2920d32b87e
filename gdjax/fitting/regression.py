"""A model, its data and what is known of its parameters, checked and traced."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engine.evaluate import Function, evaluate
from gdjax.engine.hardware import Hardware, find_devices
from gdjax.errors import Error
from gdjax.fitting import models
from gdjax.fitting.curve import Curve, Model, conformed
from gdjax.fitting.losses import Loss, read_loss
from gdjax.fitting.observations import Observations
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.problem.layout import Layout
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision
from gdjax.problem.problem import inner_limits, trace_first_precision
from gdjax.problem.program import Data, Program, trace
from gdjax.problem.region import magnitudes

_ROW_BY_ROW = frozenset({
    "add", "sub", "mul", "div", "neg", "abs", "max", "min", "pow", "integer_pow", "square", "sqrt",
    "rsqrt", "cbrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh",
    "asin", "acos", "atan", "atan2", "logistic", "erf", "erfc", "lgamma", "sign", "floor", "ceil",
    "lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "select_n", "convert_element_type",
    "broadcast_in_dim", "reshape", "squeeze", "real", "imag", "complex", "conj", "jit",
    "custom_jvp_call",
})  # fmt: skip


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
    seen: Observations
    parameters: Parameters
    loss: Loss
    dtype: np.dtype | None
    title: str
    spec: Any  # plain data that makes the model again, if there is any

    @classmethod
    def of(
        cls,
        model: tuple[Model, str, Any],
        seen: Observations,
        guess: Any,
        bounds: Any,
        fixed: Any,
        loss: Any,
        dtype: Any,
    ) -> "Regression":
        curve = Curve.of(model[0], seen, guess)
        parameters = Parameters.read(curve, guess, bounds, fixed)
        regression = cls(curve, seen, parameters, read_loss(loss, curve.logit), dtype, *model[1:])
        if regression.count < parameters.layout.size:
            raise Error(
                f"There are more parameters ({parameters.layout.size}) than points "
                f"({regression.count}). Give more data, or hold some with fixed.",
                "y",
            )
        return regression

    @property
    def known_noise(self) -> bool:
        """Whether sigma or the loss sets the noise level, so that residuals need not."""
        return self.loss.likelihood or self.seen.sigma is not None

    @property
    def count(self) -> int:
        return self.seen.y.size * (1 + (self.seen.y.dtype.kind == "c"))

    @property
    def x(self) -> list[np.ndarray]:
        return [self.seen.x[name] for name in self.curve.columns]

    def per_value(self, values: Any, leading: int = 0) -> Any:
        """One number, or an array of y's shape, to go with the flat values of y."""
        if not np.ndim(values):
            return np.asarray(values)
        flat = values.reshape(*values.shape[:leading], -1)
        return np.repeat(flat, 2, axis=-1) if self.seen.y.dtype.kind == "c" else flat

    @cached_property
    def traced(self) -> tuple[Residuals, Setup, bool]:
        """The objective, its setup, and whether x is an input of the program."""
        curve, layout, seen = self.curve, self.parameters.layout, self.seen
        given = [*self.parameters.fixed.values(), *self.x]
        kinds = tuple((array.shape, array.dtype.kind == "c") for array in given)
        key = (
            curve,
            layout,
            tuple(self.parameters.fixed),
            kinds,
            (seen.y.shape, seen.y.dtype.kind == "c"),
        )
        own_code = self.spec is None and not isinstance(curve.model, models.Weighted)
        x_is_input = True

        def attempt(dtype: np.dtype) -> tuple[Program, Data]:
            nonlocal x_is_input
            try:
                return (_trace_model if own_code else _trace_known_model)(*key, dtype)
            except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                x_is_input = False  # NumPy may still be used on x alone, as in a*np.log(x)
                return _trace_model(*key, dtype, self.x)

        program, data, dtype = trace_first_precision(attempt, self.dtype, "model")
        low, high = inner_limits((self.parameters.low, self.parameters.high), dtype)
        with precision(dtype):
            rows = Rows(
                typed(flat_real(seen.y), dtype),
                typed(1.0 if seen.sigma is None else self.per_value(1 / seen.sigma), dtype),
                np.ones((), dtype),
                np.asarray(self.loss.threshold or 1.0, dtype),
                (*(typed(array, dtype) for array in given), *data),
            )
            setup = Setup(rows, low, high, np.ones_like(low))
            objective = Residuals(program, layout, dtype, loss=self.loss)
            objective = objective.with_supported_modes(setup)
        return objective, setup._replace(unit=None), x_is_input

    @property
    def variable_inputs(self) -> range:
        first = len(self.parameters.fixed)
        return range(first, first + len(self.curve.columns))

    @property
    def rows_stand_alone(self) -> bool:
        """Whether each prediction needs only its own row, so that some rows can be fitted alone."""
        objective, setup, x_is_input = self.traced
        inputs = Rows(*setup.data).inputs
        others = [*inputs[: self.variable_inputs.start], *inputs[self.variable_inputs.stop : -1]]
        shapes = [*(np.shape(array) for array in others), *objective.layout.shapes]
        weighted = isinstance(self.curve.model, models.Weighted)
        simple = weighted or objective.program.primitives <= _ROW_BY_ROW
        return (
            x_is_input and simple and all(math.prod(shape) < len(self.seen.y) for shape in shapes)
        )

    def on_rows(self, rows: np.ndarray) -> "Regression":
        return replace(self, seen=self.seen.take(rows))

    def at(self, x: Any) -> tuple["Regression", tuple[int, ...]]:
        """This model at other values of x, and the shape that its predictions take there."""
        arrays, lone = self.curve.inputs(x, self.x)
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
        seen = replace(
            self.seen, x=dict(zip(self.curve.columns, arrays, strict=True)), y=blank, sigma=None
        )
        return replace(self, seen=seen), shape[lone:]

    def shaped(self, flat: np.ndarray, shape: tuple[int, ...]) -> Any:
        """Undo `flat_real` along the last axis."""
        if self.seen.y.dtype.kind == "c":
            flat = flat[..., ::2] + 1j * flat[..., 1::2]
        return flat.reshape((*flat.shape[:-1], *shape))[()]

    def _evaluate(self, function: Function, points: np.ndarray) -> Any:
        objective, setup, _ = self.traced
        hardware = Hardware(find_devices(None), batched=True)
        unit = magnitudes(points, objective.layout)
        return evaluate(
            function, objective, setup, points, unit, np.zeros(len(points), int), hardware
        )

    def predictions(self, points: np.ndarray) -> np.ndarray:
        """The flat predictions for each row of parameters."""
        return self._evaluate(Residuals.predict, points)

    def linearized(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian at `point`, a row a value of y, and the predictions there."""
        columns, fitted = self._evaluate(_linearized, point[None])
        if not np.isfinite(columns).all():
            columns, fitted = self._evaluate(_linearized_with_patches, point[None])
        return columns[0].T.astype(float), fitted[0].astype(float)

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


def _linearized(objective: Residuals, x: Any, setup: Setup) -> tuple[Any, Any]:
    return jnp.asarray(objective.columns(x, setup)), objective.predict(x, setup)


def _linearized_with_patches(objective: Residuals, x: Any, setup: Setup) -> tuple[Any, Any]:
    return _linearized(objective.with_patches(), x, setup)
