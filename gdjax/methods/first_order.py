"""Any optax transformation as a method: its textbook steps, projected onto the bounds."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from gdjax.methods.base import Method, Run, Stop, first_true, is_open, resolution
from gdjax.problem.objective import Expansion, Need, Setup
from gdjax.problem.program import Program

# In sizes of the start: where a run that climbed has diverged, at its last step and at any; and
# where every run has. An unstable one may swing far out and come back.
_FAR, _FARTHER, _FARTHEST = 1e2, 1e8, 1e30


class Descent(NamedTuple):
    pull: Array  # the projected gradient at the last point
    first_cost: Array
    first_size: Array
    state: list[Array]  # the transformation's own


@dataclass(frozen=True)
class FirstOrder(Method[Descent]):
    """x <- clip(x + update), with the update from an optax transformation.

    A small step alone proves nothing, since a small rate gives one anywhere. A run has converged
    when the gradient is shrinking and its secant also puts the stationary point within `tol`.
    So an unstable run that passes close to a minimum goes on.
    """

    begin: Program  # (x, *numbers) -> state
    update: Program  # (x, cost, gradient, *state, *numbers) -> update, *state

    DEFAULT_STEPS: ClassVar[int] = 10_000
    needs: ClassVar[Need] = Need.SAMPLED_GRADIENT
    textbook: ClassVar[bool] = True
    floor: ClassVar[float] = 0.1

    def default_max_steps(self, size: int) -> int:
        return self.DEFAULT_STEPS

    def state_size(self, size: int) -> int:
        return 2 * size

    def init(self, start: Array, setup: Setup) -> Descent:
        size = 1 + jnp.max(jnp.abs(start) / setup.unit)
        state = self.begin(start, *setup.method[0])
        return Descent(jnp.zeros_like(start), jnp.zeros_like(size), size, state)

    def step(
        self, found: Expansion, run: Run, memory: Descent, setup: Setup
    ) -> tuple[Run, Descent]:
        x, steps, (cost, gradient) = run.trial, run.steps + 1, found[:2]
        update, *state = self.update(x, cost, gradient, *memory.state, *setup.method[1])
        trial = self.project(x + update, setup)

        fresh, last = steps == 0, steps >= setup.max_steps
        size = resolution(x, setup.unit, self.floor)
        pull = jnp.where(self.free(x, gradient, setup), gradient, 0)
        stride = jnp.max(jnp.abs(x - run.x) / size)
        force = jnp.max(jnp.abs(pull) * size)
        change = jnp.max(jnp.abs(pull - memory.pull) * size)
        shrinking = force < jnp.max(jnp.abs(memory.pull) * size)
        near = (force == 0) | (shrinking & (stride * force < setup.tol * change))
        small = near & (stride < setup.tol)
        rounded_away = (setup.tol > 0) & jnp.all(x + update == x) & ~jnp.all(update == 0)

        first_cost = jnp.where(fresh, cost, memory.first_cost)
        distance = jnp.max(jnp.abs(x) / setup.unit) / memory.first_size
        # In a finite box, nothing can run off.
        distance = jnp.where(jnp.any(is_open(setup.low, setup.high)), distance, 0)
        climbed = (cost > first_cost) & (distance > jnp.where(last, _FAR, _FARTHER))
        finite = jnp.isfinite(cost)
        status = first_true(
            (~finite & (fresh | (jnp.isnan(cost) & (distance < _FAR))), Stop.NON_FINITE),
            (~finite | climbed | (distance > _FARTHEST), Stop.DIVERGED),
            (~jnp.all(jnp.isfinite(gradient)), Stop.NO_GRADIENT),
            (~fresh & self.meets_tolerance(x - run.x, small, setup), Stop.CONVERGED),
            (last, Stop.MAX_STEPS),
            (~jnp.all(jnp.isfinite(trial)), Stop.DIVERGED),
            (rounded_away & (setup.step_tol is None), Stop.STALLED),
        )
        kept = finite | fresh
        x, cost = jnp.where(kept, x, run.x), jnp.where(kept, cost, run.cost)
        trial = jnp.where(status == Stop.RUNNING, trial, x)
        run = Run(x, cost, trial, jnp.where(kept, steps, run.steps), status)
        return run, Descent(pull, first_cost, memory.first_size, state)
