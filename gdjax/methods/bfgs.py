"""BFGS with box bounds."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdjax.methods.linalg import dot, times
from gdjax.methods.line_search import QuasiNewton, Secant


class InverseHessian(NamedTuple):
    matrix: Array
    scaled: Array


@dataclass(frozen=True)
class BFGS(QuasiNewton[InverseHessian]):
    """Quasi-Newton steps from a dense inverse Hessian, with box bounds.

    H <- (I - s y'/s'y) H (I - y s'/s'y) + s s'/s'y, for a step s and a gradient change y.

    H is kept per unit of each parameter. It starts as s'y / y'y at the first update (Nocedal and
    Wright, 6.20). Before each later update it grows by that same ratio, up to twofold (Al-Baali,
    1998): BFGS alone takes hundreds of steps to recover from an H that a steep start made too
    small.
    """

    def no_curvature(self, start: Array) -> InverseHessian:
        return InverseHessian(jnp.zeros((start.size, start.size), start.dtype), jnp.bool_(False))

    def learn(
        self, curvature: InverseHessian, secant: Secant
    ) -> tuple[InverseHessian, Array, Array]:
        step, change, gradient, use = secant
        product = dot(step, change)
        seed = jnp.where(use & ~curvature.scaled, product / dot(change, change), 0)
        pulled = times(curvature.matrix, change) + seed * change
        growth = jnp.where(use, jnp.clip(product / dot(change, pulled), 1, 2), 1)
        pulled *= growth
        # The update is s w' + w s'.
        other = ((1 + dot(change, pulled) / product) / 2 * step - pulled) / product
        other = jnp.where(use, other, 0)
        identity = jnp.eye(step.size, dtype=step.dtype)
        matrix = growth * (curvature.matrix + identity * seed)
        matrix = matrix + step[:, None] * other + other[:, None] * step
        scaled = curvature.scaled | use
        newton = jnp.where(scaled, times(matrix, gradient), gradient)
        return InverseHessian(matrix, scaled), newton, scaled
