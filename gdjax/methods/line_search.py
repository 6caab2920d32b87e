"""A weak Wolfe line search along the projected path, shared by the quasi-Newton methods.

Bracketing for the weak conditions also works at kinks (Lewis and Overton, 2013). Where two costs
differ only by rounding, slopes decide instead (Hager and Zhang, 2005).
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array

from gdjax.methods import base
from gdjax.methods.base import COST_ROUNDING, Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.linalg import dot
from gdjax.problem.objective import Expansion, Need, Setup

# In units of each parameter. Short first steps leave a start in the basin where it was drawn.
FIRST_STEP = 1 / 256
_ENOUGH_FALL, _ENOUGH_BEND = 1e-4, 0.9  # Wolfe's conditions, as in Nocedal and Wright (3.6)
_LEVEL_SLOPE = 0.8  # Hager and Zhang's 1 - 2δ
_CLOSED = 1e-3  # a bracket this narrow holds a kink, where the slope never eases
_SHORTEST, _LONGEST = 0.1, 0.5  # a backtrack's share of the step, whatever the parabola says
Curvature = TypeVar("Curvature")


def grown(step: Array) -> Array:
    """The longest step after one of this length: far longer at first, then within reason."""
    return jnp.minimum(4 * step, 1 / 32 + 2 * step)


class Secant(NamedTuple):
    """Per unit of each parameter."""

    step: Array
    change: Array  # of the gradient
    gradient: Array
    use: Array


class Line(NamedTuple, Generic[Curvature]):
    gradient: Array  # at the accepted point
    direction: Array
    length: Array  # of the trial step, as a multiple of the direction
    short: Array  # the longest step known to be too short
    long: Array  # the shortest step known to be too long
    reach: Array  # the longest first trial allowed, in units
    curvature: Curvature  # what the method has learned


@dataclass(frozen=True)
class QuasiNewton(Method[Line], Generic[Curvature]):
    """Steps along -H g on the free parameters; a subclass keeps the inverse Hessian H."""

    needs: ClassVar[Need] = Need.GRADIENT

    @abstractmethod
    def no_curvature(self, start: Array) -> Curvature: ...

    @abstractmethod
    def learn(self, known: Curvature, secant: Secant) -> tuple[Curvature, Array, Array]:
        """What is known after it; H g; and whether H is scaled."""

    def init(self, start: Array, setup: Setup) -> Line:
        zero, zeros = jnp.zeros((), start.dtype), jnp.zeros_like(start)
        return Line(zeros, zeros, zero, zero, zero, zero + FIRST_STEP, self.no_curvature(start))

    def step(self, found: Expansion, run: Run, line: Line, setup: Setup) -> tuple[Run, Line]:
        cost, trial_gradient = found[:2]
        if self.bounded:
            trial_gradient = jnp.where(setup.low == setup.high, 0, trial_gradient)
        fresh, taken = run.steps < 0, run.trial - run.x
        before, after = dot(line.gradient, taken), dot(trial_gradient, taken)
        rise = cost - run.cost
        level = jnp.abs(rise) <= COST_ROUNDING * jnp.finfo(cost.dtype).eps * jnp.abs(run.cost)
        lower = jnp.where(level, after <= -_LEVEL_SLOPE * before, rise <= _ENOUGH_FALL * before)
        lower &= before < 0
        steep = after < _ENOUGH_BEND * before
        narrow = line.long - line.short < _CLOSED * line.long
        accept = fresh | (lower & ~(steep & jnp.isfinite(line.long) & ~narrow))

        x = jnp.where(accept, run.trial, run.x)
        gradient = jnp.where(accept, trial_gradient, line.gradient)
        free = self.free(x, gradient, setup)
        change = trial_gradient - line.gradient
        if self.bounded:
            change = jnp.where(taken == 0, jnp.where(free, change, 0), change)
        curved = accept & ~fresh & (after > before)
        unit, pull = setup.unit, jnp.where(free, gradient, 0)
        secant = Secant(taken / unit, change * unit, pull * unit, curved)
        curvature, newton, scaled = self.learn(line.curvature, secant)
        direction = jnp.where(accept, jnp.where(free, -newton * unit, 0), line.direction)

        moved = jnp.where(accept, jnp.max(jnp.abs(taken) / setup.unit), 0)
        reach = jnp.maximum(line.reach, grown(moved))
        span = jnp.max(jnp.abs(direction) / setup.unit)
        # A step that left the slope as steep was too short, whatever H says.
        wanted = jnp.maximum(span, jnp.where(steep & ~curved, grown(moved), 0))
        opening = jnp.where(scaled, jnp.minimum(wanted, reach), reach) / span

        short = jnp.where(accept, 0, jnp.where(lower, line.length, line.short))
        long = jnp.where(accept, jnp.inf, jnp.where(lower, line.long, line.length))
        parabola = jnp.where(level, before / (before - after), before / (2 * (before - rise)))
        back = line.length * jnp.fmin(jnp.fmax(parabola, _SHORTEST), _LONGEST)
        back = self._stop_at_edge(back, line, x, setup)
        between = jnp.where(long - short < _CLOSED * long, short, (short + long) / 2)
        length = jnp.where(accept, opening, jnp.where(short > 0, between, back))
        trial = self.project(x + length * direction, setup)

        size = resolution(x, setup.unit, self.floor)
        small = scaled & ~steep & jnp.all(jnp.abs(direction) <= setup.tol * size)
        steps = run.steps + accept
        vanished = 1e-3 * jnp.clip(setup.tol, 1e-14, base.default_tol(x.dtype))
        vanished = jnp.where(accept, 0, vanished) * size
        status = first_true(
            (fresh & ~jnp.isfinite(cost), Stop.NON_FINITE),
            ((cost == -jnp.inf) | runaway(x, setup), Stop.DIVERGED),
            (accept & ~jnp.isfinite(after), Stop.NO_GRADIENT),
            (accept & ~fresh & self.meets_tolerance(taken, small, setup), Stop.CONVERGED),
            (~jnp.isfinite(length * span) | jnp.all(jnp.abs(trial - x) <= vanished), Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )
        trial = jnp.where(status == Stop.RUNNING, trial, x)
        run = Run(x, jnp.where(accept, cost, run.cost), trial, steps, status)
        return run, Line(gradient, direction, length, short, long, reach, curvature)

    def _stop_at_edge(self, length: Array, line: Line, x: Array, setup: Setup) -> Array:
        """Backtrack no further than the first bound, or runs would creep up to it for ever."""
        if not self.bounded:
            return length
        room = (jnp.where(line.direction > 0, setup.high, setup.low) - x) / line.direction
        edge = jnp.min(jnp.where(room > 0, room, jnp.inf))
        return jnp.where((length < edge) & (edge < 0.99 * line.length), edge, length)
