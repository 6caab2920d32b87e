"""Errors in x: each row's distance from the curve, in its own standard deviations.

This is the problem of ODRPACK (Boggs, Byrd and Schnabel, 1987). Each row's shift in x is solved
for at every trial point, so that a fit keeps its own few parameters, and their errors are exact.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from gdjax.methods.base import COST_ROUNDING

Misfits = Callable[[Array, Array], Array]  # of the parameters, and of shifts (variable, row)
USUAL_STEPS, _MOST_STEPS = 8, 60
_SHORTER, _LONGEST = 0.25, 4  # of a Gauss-Newton step: after a rise, and at most


class _Foot(NamedTuple):
    """The point of the curve that stands for a row."""

    shift: Array
    cost: Array
    slope: Array
    step: Array
    length: Array


def distances(misfits: Misfits, x: Array, blurred: Array) -> Array:
    """Their first derivative in `x` is exact, since each foot is a minimum. The second is not.

    `blurred` is (variable, row), and false where x is exact.
    """
    zero, eps = jnp.zeros(blurred.shape, x.dtype), jnp.finfo(x.dtype).eps

    def foot(shift: Array) -> _Foot:
        def along(axis: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda s: misfits(lax.stop_gradient(x), s), (shift,), (axis + zero,))

        misfit, slope = jax.vmap(along, out_axes=(None, 0))(
            jnp.eye(len(zero), dtype=x.dtype)[..., None]
        )
        slope = jnp.where(blurred, slope, 0)
        level = (misfit - jnp.sum(slope * shift, axis=0)) / (1 + jnp.sum(slope**2, axis=0))
        cost = misfit**2 + jnp.sum(shift**2, axis=0)
        return _Foot(shift, cost, slope, -slope * level - shift, jnp.ones_like(cost))

    def nearer(state: tuple[_Foot, Array]) -> tuple[_Foot, Array]:
        old, steps = state
        new = foot(old.shift + old.length * old.step)
        # The secant rule takes in the curve's bend, which Gauss and Newton leave out.
        secant = old.length * jnp.sum(old.step**2, 0) / jnp.sum(old.step * (old.step - new.step), 0)
        new = new._replace(length=jnp.where(secant > 0, jnp.minimum(secant, _LONGEST), 1))
        old = old._replace(length=old.length * _SHORTER)
        lower = (new.cost <= old.cost * (1 + COST_ROUNDING * eps)) & jnp.isfinite(new.step).all(0)
        return jax.tree.map(lambda a, b: jnp.where(lower, a, b), new, old), steps + 1

    def moves(state: tuple[_Foot, Array]) -> Array:
        now, steps = state
        left = jnp.sum((now.length * now.step) ** 2, axis=0) > eps**1.4 * now.cost
        return left.any() & (steps < _MOST_STEPS)

    shift, _, slope, *_ = lax.while_loop(moves, nearer, (foot(zero), jnp.int32(0)))[0]
    level = misfits(x, shift) - jnp.sum(slope * shift, axis=0)
    return level / jnp.sqrt(1 + jnp.sum(slope**2, axis=0))
