"""Newton's method in a trust region, with box bounds."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdjax.methods.linalg import diagonal, restrict
from gdjax.methods.line_search import FIRST_STEP, grown
from gdjax.methods.trust_region import Quadratic, TrustRegion
from gdjax.problem.objective import Need, Setup

_SECULAR_STEPS = 12  # of Newton's method for the shift, which settles in about five
_POOR, _GOOD = 0.25, 0.75  # gains that shrink and grow the ball (Nocedal and Wright, 4.1)


class Ball(NamedTuple):
    radius: Array
    used: Array  # the length of the last step


@dataclass(frozen=True)
class Newton(TrustRegion[Ball]):
    """Newton's method in a trust region, on the exact Hessian. It also leaves saddles.

    It minimizes g'd + d'Hd/2 over a ball.
    In H's eigenbasis d = -g / (e + m), with the least shift m that keeps H + m positive and d
    inside the ball (Moré and Sorensen, 1983).
    """

    needs: ClassVar[Need] = Need.HESSIAN

    def state_size(self, size: int) -> int:
        return 8 * size * size

    def first_region(self, start: Array) -> Ball:
        return Ball(*jnp.full(2, FIRST_STEP, start.dtype))

    def propose(
        self, model: Quadratic, free: Array, region: Ball, gain: Array, setup: Setup
    ) -> tuple[Array, Ball, Array]:
        kept = jnp.maximum(region.radius, jnp.where(gain > _GOOD, grown(region.used), 0))
        radius = jnp.where(gain < _POOR, region.used / 4, kept)
        eps, tiny = jnp.finfo(radius.dtype).eps, jnp.finfo(radius.dtype).tiny

        # A parameter far stiffer than the rest would round their eigenvalues away: shrink its unit.
        stiffness = jnp.where(free, jnp.abs(diagonal(model.matrix)), 0)
        allowed = jnp.min(jnp.where(stiffness > 0, stiffness, jnp.inf)) / eps**0.5
        unit = jnp.sqrt(jnp.clip(allowed / stiffness, eps**2, 1))
        gradient = jnp.where(free, model.gradient * unit, 0)
        matrix = jnp.where(free[:, None] & free, model.matrix * unit * unit[:, None], 0)
        magnitude = jnp.max(jnp.abs(matrix)) + jnp.max(jnp.abs(gradient)) / radius + tiny
        values, vectors = jnp.linalg.eigh(restrict(matrix / magnitude, free))
        along = gradient / magnitude @ vectors
        bent = values[0] < -64 * eps
        least = jnp.maximum(0, -values[0]) + 4 * eps * (values[0] < 4 * eps)

        def refine(_: Array, shift: Array) -> Array:
            step = along / (values + shift)
            squared = step @ step
            change = (jnp.sqrt(squared) / radius - 1) * squared / (step @ (step / (values + shift)))
            return jnp.where(change > 0, shift + change, shift)

        shift = jax.lax.fori_loop(0, _SECULAR_STEPS, refine, least)
        step = -along / (values + shift)
        spare = jnp.sqrt(jnp.maximum(0, radius**2 - step[1:] @ step[1:]))
        step = step.at[0].set(jnp.where(bent, jnp.where(along[0] > 0, -spare, spare), step[0]))
        used = jnp.minimum(jnp.sqrt(step @ step), radius)
        whole = (shift == least) & ~bent
        return jnp.where(free, vectors @ step * unit, 0), Ball(radius, used), whole
