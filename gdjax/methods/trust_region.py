"""Steps on a quadratic model that is trusted only so far, shared by `newton` and `lm`."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from gdjax.methods.base import Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.linalg import dot, times
from gdjax.problem.objective import Setup


class Quadratic(NamedTuple):
    """A model of the cost around `x`, per `Objective.scale` of each parameter."""

    x: Array
    cost: Array
    gradient: Array
    matrix: Array


class Trust(NamedTuple):
    gradient: Array
    matrix: Array
    move: Array  # to the trial point
    promised: Array  # the decrease that the model predicts for that
    region: Any  # the method's own measure of how far the model holds


@dataclass(frozen=True)
class TrustRegion(Method):
    """Accept a step that gains a part of what the model promised, and resize by that ratio."""

    @abstractmethod
    def model(self, objective: Any, x: Array, setup: Setup) -> Quadratic: ...

    @abstractmethod
    def first_region(self, start: Array) -> Any: ...

    @abstractmethod
    def propose(
        self, model: Quadratic, free: Array, region: Any, gain: Array, setup: Setup
    ) -> tuple[Array, Any, Array]:
        """The next step in the model's scale, the region after a step with this `gain` (NaN at
        the start), and whether the step is the model's own minimum rather than cut short."""

    def moved(self, x: Array, step: Array, setup: Setup) -> tuple[Array, Array]:
        """Where `step` leads within the bounds, and the part of it that was taken."""
        trial = self.project(x + step * setup.unit, setup)
        return trial, jnp.where(setup.unit > 0, (trial - x) / setup.unit, 0)

    def is_small(self, step: Array, model: Quadratic, size: Array, tol: Array) -> Array:
        """Whether a step to the model's minimum shows convergence."""
        return jnp.all(jnp.abs(step) <= tol * size)

    def init(self, start: Array, setup: Setup) -> Trust:
        matrix = jnp.zeros((start.size, start.size), start.dtype)
        return Trust(matrix[0], matrix, matrix[0], matrix[0, 0], self.first_region(start))

    def step(self, objective: Any, run: Run, trust: Trust, setup: Setup) -> tuple[Run, Trust]:
        tried = self.model(objective, run.trial, setup)
        fresh, fall = run.steps < 0, run.cost - tried.cost
        sound = jnp.isfinite(jnp.sum(tried.gradient) + jnp.sum(jnp.sum(tried.matrix, axis=0)))
        # Where rounding hides the fall, trust the model as long as the slope keeps shrinking.
        noise = 64 * jnp.finfo(fall.dtype).eps * jnp.abs(run.cost)
        slope = dot(tried.gradient, trust.move)
        hidden = (jnp.abs(fall) <= noise) & (jnp.abs(slope) < trust.promised)
        gain = jnp.where(hidden, 1, fall / trust.promised)
        accept = fresh | ((trust.promised > 0) & (gain > 1e-4) & (sound | self.patches))
        gain = jnp.where(fresh, jnp.nan, jnp.where(accept, gain, 0))

        kept = Quadratic(run.x, run.cost, trust.gradient, trust.matrix)
        model = jax.tree.map(lambda new, old: jnp.where(accept, new, old), tried, kept)
        setup = setup._replace(unit=objective.scale(model.x, setup))
        free = self.free(model.x, model.gradient, setup)
        step, region, whole = self.propose(model, free, trust.region, gain, setup)
        trial, move = self.moved(model.x, step, setup)
        promised = -dot(move, model.gradient + times(model.matrix, move) / 2)

        size = jnp.where(setup.unit > 0, resolution(model.x / setup.unit, 1, self.floor), 0)
        small = self.is_small(step, model, size, setup.tol)
        met = self.meets_tolerance(model.x - run.x, whole & small, setup)
        steps = run.steps + accept
        vanished = jnp.where(accept, 0, jnp.finfo(fall.dtype).eps * 64) * size
        status = first_true(
            (fresh & ~jnp.isfinite(tried.cost), Stop.NON_FINITE),
            ((tried.cost == -jnp.inf) | runaway(model.x, setup), Stop.DIVERGED),
            (accept & ~sound, Stop.NO_GRADIENT),
            (met & ((accept & ~fresh) | (setup.step_tol is None)), Stop.CONVERGED),
            (~jnp.isfinite(promised) | jnp.all(jnp.abs(step) <= vanished), Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )
        trial = jnp.where(status == Stop.RUNNING, trial, model.x)
        return (
            Run(model.x, model.cost, trial, steps, status),
            Trust(model.gradient, model.matrix, move, promised, region),
        )

    @property
    def patches(self) -> bool:
        """Whether a lower point with NaN derivatives calls for differences, or a shorter step."""
        return True
