"""What methods descend: a flat cost with its derivatives, and the values it is run with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.problem import derivatives
from gdjax.problem.derivatives import Mode
from gdjax.problem.layout import Layout
from gdjax.problem.program import Data, Program


class Setup(NamedTuple):
    """Every number that a run depends on, but its start. None of them is compiled in."""

    data: Data  # the cost's arguments and captures
    low: Any
    high: Any
    unit: Any  # a typical size of each parameter
    tol: Any = None
    step_tol: Any = None
    max_steps: Any = None
    method: Data = ()  # the method's own numbers, such as a learning rate
    max_trials: Any = None  # a budget that counts rejected steps too
    step: Any = None  # the number of this step, which chooses a minibatch


class Expansion(NamedTuple):
    """The cost around a point. With a matrix, the derivatives are per `scale`, or else per unit."""

    cost: Array
    gradient: Array
    matrix: Array | None = None
    x: Array | None = None  # where it holds, if the objective has improved on the point
    scale: Array | None = None


class Need(Enum):
    """What a method asks of the objective at each trial point."""

    GRADIENT = "gradient"
    SAMPLED_GRADIENT = "sampled_gradient"
    GAUSS_NEWTON = "gauss_newton"
    HESSIAN = "hessian"

    def __call__(self, objective: "Objective", x: Array, setup: Setup) -> Expansion:
        return Expansion(*getattr(objective, self.value)(x, setup))


Cost = TypeVar("Cost", bound="Objective")


@dataclass(frozen=True)
class Objective:
    """A scalar cost over the flat vector. It holds no data, so it keys compiled programs."""

    program: Program
    layout: Layout
    dtype: np.dtype
    mode: Mode = "reverse"
    exact_curvature: bool = True
    patched: bool = False  # differences stand in for derivatives that are not finite

    shares_sites: ClassVar[bool] = True  # whether the region's units tell which ends coincide

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def operations(self) -> int:
        return self.program.operations

    def with_supported_modes(self, setup: Setup) -> Self:
        """This objective, with the first mode of differentiation that JAX can take of it."""
        return self.with_first_mode(("reverse", "forward"), setup)

    def with_first_mode(self, modes: tuple[Mode, ...], setup: Setup) -> Self:
        x = np.zeros(self.size, self.dtype)
        for mode in modes:
            trial = replace(self, mode=mode)
            if derivatives.supports(self.program, trial.gradient, x, setup):
                exact = derivatives.supports(self.program, trial.curvature_ahead, x, setup)
                return replace(trial, exact_curvature=exact)
        return replace(self, mode="differences", exact_curvature=False)

    def with_patches(self) -> Self:
        return replace(self, patched=True, exact_curvature=False)

    def value(self, x: Array, setup: Setup) -> Array:
        [cost] = self.program(*self.layout.split(x), *setup.data)
        return jnp.reshape(cost, ()).astype(self.dtype)

    def gradient(self, x: Array, setup: Setup) -> tuple[Array, Array]:
        """The cost and its gradient."""

        def cost(point: Array) -> Array:
            return self.value(point, setup)

        def along(axis: Array) -> Array:
            return jax.jvp(cost, (x,), (axis,))[1]

        if self.mode == "reverse":
            value, slope = jax.value_and_grad(cost)(x)
        elif self.mode == "forward":
            value = cost(x)
            slope = derivatives.along_axes(along, x, self.operations)
        else:
            value, slope = cost(x), jnp.full_like(x, jnp.nan)
        if self.patched or self.mode == "differences":
            slope = jnp.where(jnp.isfinite(slope), slope, self.differences(cost, x, setup))
        return value, slope

    def spoiled(self, setup: Setup) -> Array:
        """A cost that is as bad as knowing nothing, if there is one. It gives parameters a size."""
        return jnp.full((), jnp.nan, self.dtype)

    def padded(self, setup: Setup) -> tuple[Self, Setup]:
        """The same cost, in a form whose programs also serve data of nearly the same size."""
        return self, setup

    def sampled_gradient(self, x: Array, setup: Setup) -> tuple[Array, Array]:
        """What a first-order method follows; a fit may use a batch of its rows."""
        return self.gradient(x, setup)

    def differences(self, function: Callable[[Array], Array], x: Array, setup: Setup) -> Array:
        box, careful = (setup.low, setup.high), not self.patched
        return derivatives.differences(function, x, setup.unit, box, self.operations, careful)

    def curvature_along(self, x: Array, direction: Array, setup: Setup) -> Array:
        """The Hessian times `direction`."""

        def slope(point: Array) -> Array:
            return self.gradient(point, setup)[1]

        if self.exact_curvature:
            return jax.jvp(slope, (x,), (direction,))[1]
        length = 8 / jnp.max(jnp.abs(direction) / derivatives.difference_steps(x, setup.unit))
        box, careful = (setup.low, setup.high), not self.patched
        return derivatives.difference(slope, x, length * direction, box, careful) / length

    def curvature_ahead(self, x: Array, setup: Setup) -> Array:
        return self.curvature_along(x, x, setup)

    def hessian(self, x: Array, setup: Setup) -> tuple[Array, Array, Array]:
        """The cost, its gradient and its Hessian, per unit of each parameter.

        In the parameters' own units, second derivatives leave the floats' range beyond 1e±154.
        """
        unit = setup.unit
        columns = derivatives.along_axes(
            lambda axis: unit * self.curvature_along(x, axis * unit, setup), x, self.operations
        )
        if not self.exact_curvature:
            columns = (columns + columns.T) / 2
        cost, gradient = self.gradient(x, setup)
        return cost, gradient * unit, columns
