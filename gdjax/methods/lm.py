"""Levenberg-Marquardt with box bounds, for fits."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from gdjax.methods.forms import Arrow
from gdjax.methods.linalg import dot
from gdjax.methods.trust_region import Quadratic, Trust, TrustRegion
from gdjax.problem.objective import Need, Setup

_FIRST_DAMPING = 1e-3  # Marquardt's
_FIRST_OF_GROUPS = 1.0  # among many groups, some always overshoot with less
_MOST_EASING = 0.1  # of the damping in one step; Nielsen's third takes more steps to finish
_UNDAMPED = 0.9  # of a pivot: with less damping than this, the step is near the model's own


class Damping(NamedTuple):
    amount: Array
    rise: Array  # the factor for the next rejected step
    weights: Array


@dataclass(frozen=True)
class LevenbergMarquardt(TrustRegion[Damping]):
    """Levenberg-Marquardt, for fits.

    (J'WJ + m D) d = -g, with Nielsen's (1999) update of m.

    D remembers the diagonal of J'WJ, which makes steps free of units and holds back a parameter
    that is losing its effect. It forgets slowly, or long valleys would take thousands of steps.
    A parameter whose unit is zero has no derivative, and so is held.
    """

    # Then `Setup.method` flags the parameters that the objective solves for exactly, and those that
    # move by factors, in a scale of their own size.
    structured: bool = False

    needs: ClassVar[Need] = Need.GAUSS_NEWTON
    patches: ClassVar[bool] = False

    def default_max_steps(self, size: int) -> int:
        return 2000

    def init(self, start: Array, setup: Setup) -> Trust:
        return super().init(start, setup)._replace(scale=setup.unit if self.structured else None)

    def first_region(self, start: Array) -> Damping:
        first = _FIRST_OF_GROUPS if isinstance(self.form, Arrow) else _FIRST_DAMPING
        amount, rise = jnp.array([first, 2], start.dtype)
        return Damping(amount, rise, jnp.zeros_like(start))

    def moved(self, x: Array, step: Array, setup: Setup) -> tuple[Array, Array]:
        trial, move = super().moved(x, step, setup)
        if not self.structured:
            return trial, move
        by_factor = setup.method[1] & (setup.unit > 0) & (x != 0)
        grown = self.project(x * jnp.exp(step * jnp.sign(x)), setup)
        taken = jnp.log(grown / x) * jnp.sign(x)
        return jnp.where(by_factor, grown, trial), jnp.where(by_factor, taken, move)

    def is_small(self, step: Array, model: Quadratic, size: Array, tol: Array) -> Array:
        # With noise in the data, the step is then about a millionth of a standard error.
        fine = tol * jnp.sqrt(tol)
        negligible = -dot(step, model.gradient) <= fine * model.cost
        return negligible | super().is_small(step, model, size, fine)

    def propose(
        self, model: Quadratic, free: Array, region: Damping, gain: Array, setup: Setup
    ) -> tuple[Array, Damping, Array]:
        eps = jnp.finfo(gain.dtype).eps
        eased = jnp.where(gain > 0, jnp.maximum(_MOST_EASING, 1 - (2 * gain - 1) ** 3), 1)
        amount = jnp.maximum(region.amount * jnp.where(gain == 0, region.rise, eased), 8 * eps)
        rise = jnp.where(gain == 0, 2 * region.rise, 2)
        own = self.form.diagonal(model.matrix)
        weights = jnp.maximum(own, jnp.where(gain == 0, 1, 0.5) * region.weights)
        if self.structured:
            weights = jnp.where(setup.method[0], own * eps * jnp.maximum(8 / amount, 1), weights)
        free &= weights > 0
        step, pivots = self.form.solve(model.matrix, amount * weights, free, -model.gradient)
        # Rounding can leave J'WJ short of definite. A zero promise then calls for more damping.
        definite = jnp.all(pivots > 0)
        step = jnp.where(definite, step, jnp.where(free, model.gradient / weights, 0) * eps**0.5)
        slight = (amount * weights <= _UNDAMPED * pivots) | (amount < 1e3 * eps)
        whole = definite & jnp.all(~free | slight)
        return step, Damping(amount, rise, weights), whole
