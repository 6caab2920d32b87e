"""What methods descend: a flat cost with its derivatives, and the values it is run with."""

import functools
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
from gdjax.problem.primitives import DIFFERENTIABLE
from gdjax.problem.program import Data, Program

_FORWARD = 4  # parameters; with so few, forward mode is about as quick for any Jacobian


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
    constraints: Data = ()  # their arguments and captures
    multipliers: Any = None  # see `Constraints`
    heeded: Any = None  # their rows that count, if not all do


class Expansion(NamedTuple):
    """The cost around a point. With a matrix, the derivatives are per `scale`, or else per unit."""

    cost: Array
    gradient: Array
    matrix: Array | None = None
    x: Array | None = None  # where it holds, if the objective has improved on the point
    scale: Array | None = None
    values: Array | None = None  # of the constraints; with them, all derivatives are per unit
    jacobian: Array | None = None


class Need(Enum):
    """What a method asks of the objective at each trial point."""

    GRADIENT = "gradient"
    SAMPLED_GRADIENT = "sampled_gradient"
    GAUSS_NEWTON = "gauss_newton"
    HESSIAN = "hessian"
    CONSTRAINTS = "with_constraints"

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
    constraints: "Constraints | None" = None

    shares_sites: ClassVar[bool] = True  # whether the region's units tell which ends coincide

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def operations(self) -> int:
        return self.program.operations + self.constraint_operations

    @property
    def is_smooth(self) -> bool:
        return self.program.smooth and (self.constraints is None or self.constraints.is_smooth)

    @property
    def constraint_operations(self) -> int:
        return 0 if self.constraints is None else self.constraints.operations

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
        constraints = self.constraints and self.constraints.with_patches()
        return replace(self, patched=True, exact_curvature=False, constraints=constraints)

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

    def local_model(self, x: Array, setup: Setup) -> Expansion:
        """Per unit, with whatever curvature comes cheaply."""
        cost, gradient = self.gradient(x, setup)
        return Expansion(cost, gradient * setup.unit)

    def with_constraints(self, x: Array, setup: Setup) -> Expansion:
        assert self.constraints is not None
        values, jacobian = self.constraints.linearized(x, setup)
        return self.local_model(x, setup)._replace(values=values, jacobian=jacobian)


@dataclass(frozen=True)
class Constraints(Objective):
    """Rows that must be at least zero, after some that must be zero.

    As an objective it is their sum under `Setup.multipliers`: their part of the Lagrangian.
    """

    equalities: int = 0

    @property
    def count(self) -> int:
        return int(self.program.outputs[0].size)

    @property
    def equal(self) -> np.ndarray:
        return np.arange(self.count) < self.equalities

    @property
    def operations(self) -> int:
        """Of their Jacobian, over the three evaluations that a gradient takes."""
        return self.program.operations * min(self.size, self.count) + self.size * self.count

    def rows(self, x: Array, setup: Setup) -> Array:
        [rows] = self.program(*self.layout.split(x), *setup.constraints)
        return rows if setup.heeded is None else jnp.where(setup.heeded, rows, ~self.equal)

    def value(self, x: Array, setup: Setup) -> Array:
        return jnp.sum(
            jnp.where(setup.multipliers != 0, self.rows(x, setup), 0) * setup.multipliers
        )

    def linearized(self, x: Array, setup: Setup) -> tuple[Array, Array]:
        """The rows, and their Jacobian per unit."""
        rows, work = functools.partial(self.rows, setup=setup), self.program.operations
        # In reverse mode, one row's infinite slope spoils the others'.
        cheaper = (
            self.size <= max(_FORWARD, self.count) and self.program.primitives <= DIFFERENTIABLE
        )
        if self.mode == "differences":
            values, jacobian = rows(x), jnp.full((self.count, self.size), jnp.nan, x.dtype)
        elif self.mode == "forward" or cheaper:
            values, along = jax.linearize(rows, x)
            jacobian = derivatives.along_axes(along, x, work).T
        else:
            values, back = jax.vjp(rows, x)
            jacobian = derivatives.along_axes(lambda row: back(row)[0], values, work)
        if self.patched or self.mode == "differences":
            jacobian = jnp.where(
                jnp.isfinite(jacobian), jacobian, self.differences(rows, x, setup).T
            )
        # A row that is met needs no slope, as the length of a vector has none at zero.
        idle = (~self.equal & (values > 0))[:, None] & ~jnp.isfinite(jacobian)
        largest = jnp.finfo(x.dtype).max ** 0.5
        return jnp.minimum(values, largest), jnp.where(idle, 0, jacobian * setup.unit)
