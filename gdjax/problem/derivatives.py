"""Derivatives in whichever mode a function supports, and by differences where none does."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.problem.primitives import DIFFERENTIABLE
from gdjax.problem.program import Program

Mode = Literal["reverse", "forward", "differences"]
Box = tuple[Array, Array]

_TANGENTS_AT_ONCE = 1 << 22  # bounds the memory of a Jacobian's intermediate values
_STRAIGHT = 1e-3  # a second difference this small beside the first leaves six digits
_SHORTER = 1e-2  # three times over, which still leaves a step of many last bits


def supports(program: Program, derivative: Any, x: np.ndarray, setup: object) -> bool:
    """Whether JAX can take `derivative`, a method of an objective that calls `program`.

    This is the one place that asks. Where the answer is no, differences stand in.
    """
    if program.primitives <= DIFFERENTIABLE:
        return True
    if (key := (derivative.__self__, derivative.__name__)) not in program.supported:
        try:  # some missing rules only show in a batch, or when lowered
            jax.jit(jax.vmap(derivative, (0, None))).lower(x[None], setup)
            program.supported[key] = True
        except Exception:
            program.supported[key] = False
    return program.supported[key]


def along_axes(column: Callable[[Array], Array], x: Array, operations: int) -> Array:
    """`column(axis)` for each unit vector, stacked along a leading axis."""
    axes = jnp.eye(x.size, dtype=x.dtype)
    if x.size * operations <= _TANGENTS_AT_ONCE:
        return jax.vmap(column)(axes)
    return jax.lax.map(column, axes)


def difference(
    function: Callable[[Array], Array], x: Array, step: Array, box: Box, careful: bool
) -> Array:
    """The change of `function` along `step`: central, or one-sided at a bound or a NaN.

    A `careful` one shortens a step over which the function bends, as it does where a parameter
    lies far from zero but acts within a small range.
    """
    longest = jnp.argmax(jnp.abs(step))

    def over(share: Array) -> tuple[Array, Array]:
        points = jnp.clip(x + jnp.array([1, 0, -1], x.dtype)[:, None] * share * step, *box)
        ahead, here, behind = jax.vmap(function)(points)
        moves = (points - x) / step[longest]
        forth, _, back = moves @ (step / step[longest]) / jnp.sum((step / step[longest]) ** 2)
        bend, rise = (jnp.max(jnp.abs(v)) for v in (ahead - 2 * here + behind, ahead - behind))
        straight = (bend < jnp.inf) & (bend <= _STRAIGHT * (rise + _STRAIGHT * jnp.abs(here).max()))
        forth = jnp.where(jnp.isfinite(ahead), forth, 0)
        ahead = jnp.where(jnp.isfinite(ahead), ahead, here)
        back = jnp.where(jnp.isfinite(behind), back, 0)
        behind = jnp.where(jnp.isfinite(behind), behind, here)
        change = jnp.where(jnp.all(points[0] == points[2]), 0, (ahead - behind) / (forth - back))
        return change, straight | (jnp.abs(moves[::2, longest]).min() < share / 2)  # or at a bound

    one = jnp.ones((), x.dtype)
    if not careful or x.dtype != jnp.float64:
        return over(one)[0]
    blank = jnp.zeros_like(jax.eval_shape(function, x))
    return jax.lax.while_loop(
        lambda state: ~state[2] & (state[0] > _SHORTER**3.5),
        lambda state: (state[0] * _SHORTER, *over(state[0])),
        (one, blank, jnp.bool_(False)),
    )[1]


def difference_steps(x: Array, unit: Array) -> Array:
    """Steps that balance truncation against rounding, in each parameter's own units."""
    eps = jnp.finfo(x.dtype).eps
    size = jnp.minimum(unit, jnp.abs(x) + 1e-2 * unit)
    return jnp.maximum(eps ** (1 / 3) * size, 64 * eps * jnp.abs(x))


def differences(
    function: Callable[[Array], Array], x: Array, unit: Array, box: Box, work: int, careful: bool
) -> Array:
    """The derivative along each parameter (the leading axis), never evaluated outside the box."""
    steps = difference_steps(x, unit)
    along = functools.partial(difference, function, x, box=box, careful=careful)
    return along_axes(lambda axis: along(axis * steps) / (axis @ steps), x, work)
