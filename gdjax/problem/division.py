"""Division whose derivative holds in any units.

JAX's own rule squares the denominator, which overflows beyond 1e±154 (1e±19 in float32).
"""

import functools

import jax
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn, Literal

from gdjax.problem.jaxprs import calling


@jax.custom_jvp
def _divide(top: Array, bottom: Array) -> Array:
    return lax.div(top, bottom)


@functools.partial(_divide.defjvp, symbolic_zeros=True)
def _divide_along(values: tuple[Array, Array], changes: tuple[Array, Array]) -> tuple[Array, Array]:
    ratio, reciprocal = _divide(*values), _divide(lax.full_like(values[1], 1), values[1])
    rise, fall = (None if isinstance(c, SymbolicZero) else c * reciprocal for c in changes)
    if fall is None:
        return ratio, lax.full_like(ratio, 0) if rise is None else rise
    return ratio, -ratio * fall if rise is None else rise - ratio * fall


def with_safe_division(equation: JaxprEqn) -> JaxprEqn:
    name, bottom = equation.primitive.name, equation.invars[-1:]
    if name not in ("div", "integer_pow") or isinstance(bottom[0], Literal):
        return equation
    if bottom[0].aval.dtype.kind not in "fc":  # type: ignore[attr-defined]
        return equation
    if name == "div":
        return calling(_divide, equation)
    if (power := equation.params["y"]) < 0:
        return calling(jax.jit(lambda x: _divide(lax.full_like(x, 1), x) ** -power), equation)
    return equation
