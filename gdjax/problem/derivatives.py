"""Derivatives in whichever mode a function supports, and by differences where none does."""

from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array

from gdjax.problem.program import Program

Mode = Literal["reverse", "forward", "differences"]

_LACKING_MODES = frozenset({"while", "custom_vjp_call", "pure_callback", "io_callback", "ffi_call"})
_TANGENTS_AT_ONCE = 1 << 22  # bounds the memory of a Jacobian's intermediate values


def supports(program: Program, derivative: Any, *examples: Any) -> bool:
    """Whether JAX can take `derivative`, a method of an objective that calls `program`."""
    if not program.primitives & _LACKING_MODES:
        return True
    if (key := (derivative.__self__, derivative.__name__)) not in program.supported:
        try:
            jax.jit(derivative).lower(*examples)  # some missing rules only show when lowered
            program.supported[key] = True
        except Exception:
            program.supported[key] = False
    return program.supported[key]


def along_axes(column: Callable[[Array], Any], x: Array, operations: int) -> Any:
    """`column(axis)` for each unit vector, stacked along a leading axis."""
    axes = jnp.eye(x.size, dtype=x.dtype)
    if x.size * operations <= _TANGENTS_AT_ONCE:
        return jax.vmap(column)(axes)
    return jax.lax.map(column, axes)


def difference(
    function: Callable[[Array], Array], x: Array, step: Array, low: Array, high: Array
) -> Array:
    """The change of `function` along `step`: central, or one-sided at a bound or a NaN."""
    points = jnp.clip(x + jnp.array([1, 0, -1], x.dtype)[:, None] * step, low, high)
    ahead, here, behind = jax.vmap(function)(points)
    forth, _, back = (points - x) @ step / (step @ step)
    forth = jnp.where(jnp.isfinite(ahead), forth, 0)
    ahead = jnp.where(jnp.isfinite(ahead), ahead, here)
    back = jnp.where(jnp.isfinite(behind), back, 0)
    behind = jnp.where(jnp.isfinite(behind), behind, here)
    return jnp.where(jnp.all(points[0] == points[2]), 0, (ahead - behind) / (forth - back))


def difference_steps(x: Array, unit: Array) -> Array:
    """Steps that balance truncation against rounding, in each parameter's own units."""
    eps = jnp.finfo(x.dtype).eps
    size = jnp.minimum(unit, jnp.abs(x) + 1e-2 * unit)
    return jnp.maximum(eps ** (1 / 3) * size, 64 * eps * jnp.abs(x))


def differences(
    function: Callable[[Array], Array], x: Array, unit: Array, low: Array, high: Array, work: int
) -> Array:
    """The derivative along each parameter (the leading axis), never evaluated outside the box."""
    steps = difference_steps(x, unit)
    return along_axes(
        lambda axis: difference(function, x, axis * steps, low, high) / (axis @ steps), x, work
    )
