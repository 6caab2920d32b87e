"""Steps on a quadratic model that is trusted only so far, shared by `newton` and `lm`."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from gdjax.methods.base import COST_ROUNDING, Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.forms import Dense, Form
from gdjax.methods.linalg import dot
from gdjax.problem.objective import Expansion, Setup

Extent = TypeVar("Extent")
_LEAST_GAIN = 1e-4  # of the promised fall, as in MINPACK


class Quadratic(NamedTuple):
    """A model of the cost around `x`, per `scale` of each parameter, or else per unit."""

    cost: Array
    gradient: Array
    matrix: Array
    x: Array
    scale: Array | None


class Trust(NamedTuple, Generic[Extent]):
    gradient: Array
    matrix: Array
    scale: Array | None
    move: Array  # to the trial point
    promised: Array  # the decrease that the model predicts for that
    region: Extent  # the method's own measure of how far the model holds


@dataclass(frozen=True)
class TrustRegion(Method[Trust], Generic[Extent]):
    """Accept a step that gains a part of what the model promised, and resize by that ratio."""

    form: Form = field(default=Dense(), kw_only=True)

    patches: ClassVar[bool] = True  # NaN derivatives call for differences, not a shorter step

    @abstractmethod
    def first_region(self, start: Array) -> Extent: ...

    @abstractmethod
    def propose(
        self, model: Quadratic, free: Array, region: Extent, gain: Array, setup: Setup
    ) -> tuple[Array, Extent, Array]:
        """The next step in the model's scale, the region after a step with this `gain` (NaN at
        the start), and whether the step is the model's own minimum rather than cut short."""

    def moved(self, x: Array, step: Array, setup: Setup) -> tuple[Array, Array]:
        """Where `step` leads within the bounds, and the part of it that was taken."""
        trial = self.project(x + step * setup.unit, setup)
        return trial, jnp.where(setup.unit > 0, (trial - x) / setup.unit, 0)

    def is_small(self, step: Array, model: Quadratic, size: Array, tol: Array) -> Array:
        """Whether a step to the model's minimum shows convergence."""
        return jnp.all(jnp.abs(step) <= tol * size)

    def state_size(self, size: int) -> int:
        return math.prod(self.form.shape(size))

    def init(self, start: Array, setup: Setup) -> Trust:
        matrix, zero = jnp.zeros(self.form.shape(start.size), start.dtype), jnp.zeros_like(start)
        return Trust(zero, matrix, None, zero, zero[0], self.first_region(start))

    def step(self, found: Expansion, run: Run, trust: Trust, setup: Setup) -> tuple[Run, Trust]:
        cost, gradient, matrix, moved, scale, *_ = found
        assert matrix is not None
        tried = Quadratic(cost, gradient, matrix, run.trial if moved is None else moved, scale)
        fresh, fall = run.steps < 0, run.cost - tried.cost
        sound = jnp.isfinite(jnp.sum(tried.gradient) + jnp.sum(jnp.sum(tried.matrix, axis=0)))
        # Where rounding hides the fall, trust the model as long as the slope keeps shrinking.
        noise = COST_ROUNDING * jnp.finfo(fall.dtype).eps * jnp.abs(run.cost)
        slope = dot(tried.gradient, trust.move)
        hidden = (jnp.abs(fall) <= noise) & (jnp.abs(slope) < trust.promised)
        gain = jnp.where(hidden, 1, fall / trust.promised)
        accept = fresh | ((trust.promised > 0) & (gain > _LEAST_GAIN) & (sound | self.patches))
        gain = jnp.where(fresh, jnp.nan, jnp.where(accept, gain, 0))

        kept = Quadratic(run.cost, trust.gradient, trust.matrix, run.x, trust.scale)
        model = jax.tree.map(lambda new, old: jnp.where(accept, new, old), tried, kept)
        setup = setup if model.scale is None else setup._replace(unit=model.scale)
        free = self.free(model.x, model.gradient, setup)
        step, region, whole = self.propose(model, free, trust.region, gain, setup)
        trial, move = self.moved(model.x, step, setup)
        promised = -dot(move, model.gradient + self.form.times(model.matrix, move) / 2)

        size = jnp.where(setup.unit > 0, resolution(model.x / setup.unit, 1, self.floor), 0)
        small = self.is_small(step, model, size, setup.tol)
        met = self.meets_tolerance(model.x - run.x, whole & small, setup)
        steps = run.steps + accept
        vanished = jnp.where(accept, 0, jnp.finfo(fall.dtype).eps * COST_ROUNDING) * size
        status = first_true(
            (fresh & ~jnp.isfinite(tried.cost), Stop.NON_FINITE),
            ((tried.cost == -jnp.inf) | runaway(model.x, setup), Stop.DIVERGED),
            (accept & ~sound, Stop.NO_GRADIENT),
            (met & ((accept & ~fresh) | (setup.step_tol is None)), Stop.CONVERGED),
            (~jnp.isfinite(promised) | jnp.all(jnp.abs(step) <= vanished), Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )
        trial = jnp.where(status == Stop.RUNNING, trial, model.x)
        trust = Trust(model.gradient, model.matrix, model.scale, move, promised, region)
        return Run(model.x, model.cost, trial, steps, status), trust
