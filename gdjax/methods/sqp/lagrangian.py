"""The curvature of a Lagrangian, learned from its slopes and kept positive definite.

    B <- B + r r'/s'r - B s s'B / s'B s

for a step s. r is the change of the slope, mixed with B s where it shows too little curvature
(Powell, 1978). In a fit, B begins anew from J'WJ at each point.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdjax.methods.linalg import diagonal, dot, times

_KEPT = 0.2  # of the curvature along a step, at the least
_GUARD = 4  # last bits of the diagonal, for each parameter
_MOST_EASED = 0.5  # all of B in one step, as in `BFGS`


class Hessian(NamedTuple):
    matrix: Array
    scaled: Array  # until some curvature has been met, it is a multiple of the identity


class Bend(NamedTuple):
    step: Array
    change: Array
    pulled: Array  # the change that was expected
    met: Array  # the curvature along the step
    expected: Array

    @classmethod
    def of(cls, known: Hessian, step: Array, change: Array) -> "Bend":
        pulled = times(known.matrix, step)
        return cls(step, change, pulled, dot(step, change), dot(step, pulled))


def no_curvature(start: Array) -> Hessian:
    return Hessian(jnp.zeros((start.size, start.size), start.dtype), jnp.bool_(False))


def updated(
    known: Hessian, secant: Bend, use: Array, timid: Array, first: Array, given: Array | None
) -> Hessian:
    """A `timid` step was cut short by B itself. If in vain, all of B is likely too stiff.

    `first` is the curvature to assume while none has been met.
    """
    step, change, _, met, expected = secant
    use &= jnp.isfinite(dot(change, change))
    curved = use & (met > jnp.finfo(met.dtype).eps ** 0.5 * expected)
    identity = jnp.eye(step.size, dtype=step.dtype)
    if (matrix := given) is None:
        eased = jnp.where(use & timid, jnp.clip(met / expected, _MOST_EASED, 1), 1)
        seed = jnp.max(diagonal(known.matrix)) * jnp.where(timid, _KEPT, 1)
        seed = jnp.where(use, jnp.minimum(seed, first), first)
        seed = jnp.where(curved, met / dot(step, step), seed)
        matrix = jnp.where(known.scaled, known.matrix * eased, identity * seed)
    expected = dot(step, pulled := times(matrix, step))
    use &= expected > 0
    share = jnp.where(met < _KEPT * expected, (1 - _KEPT) / (1 - met / expected), 1)
    change = jnp.where(met > 0, share * change + (1 - share) * pulled, _KEPT * pulled)
    gained = jnp.where(use, change / jnp.sqrt(dot(step, change)), 0)
    lost = jnp.where(use, pulled / jnp.sqrt(expected), 0)
    # Rounding must not leave it indefinite. If it does all the same, B begins anew.
    guard = jnp.where(use, step.size * _GUARD * jnp.finfo(met.dtype).eps, 0) * diagonal(matrix)
    matrix += gained[:, None] * gained - lost[:, None] * lost + identity * guard
    sound = jnp.all(diagonal(matrix) >= 0)
    return Hessian(jnp.where(sound, matrix, identity * first), (known.scaled | curved) & sound)
