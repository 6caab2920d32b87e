"""A constrained run's step, and how it ends."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods.base import Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.feasibility import EXACT, violation
from gdjax.methods.linalg import SWEPT, generic_direction, product
from gdjax.methods.sqp.lagrangian import no_curvature
from gdjax.methods.sqp.proposing import learned, proposed
from gdjax.methods.sqp.scoring import Scored, scored
from gdjax.methods.sqp.state import (
    FIRST_RADIUS,
    INSIDE,
    POLISHING,
    Frame,
    Local,
    Merit,
    Proposal,
    Standpoint,
)
from gdjax.problem.objective import Constraints, Expansion, Need, Setup

_HOPELESS = 1e-5  # share of the squared violations, if a step promises to remove no more
_MOST_BLIND = 60  # trials, and two more for each parameter
_NUDGES = 2  # off points where the violations have no slope, which may be their saddles


class _Prospect(NamedTuple):
    small: Array  # the next step is within the tolerance
    exact: Array  # and would not bring the point much nearer to the constraints
    stuck: Array
    level: Array  # some row that is missed has no slope


@dataclass(frozen=True)
class SQP(Method[Standpoint]):
    """Sequential quadratic programming, for constraints.

    Each step minimizes a quadratic model under the linearized constraints, inside a box. It is
    scored by the cost plus the violations, each priced by its multiplier (Powell, 1978), so that
    nothing depends on a constraint's units. One that curved constraints spoil is corrected once
    (Fletcher, 1982). Where the box holds no feasible step, only the violations count.

    `Setup.method` holds a mode. `RESTORING` ignores the cost, and ends at a feasible point near the
    start. `POLISHING` takes from its first step the care that the edge of a cost's domain needs.
    """

    equalities: int
    rows: int
    smooth: bool  # the constraints have no kinks

    needs: ClassVar[Need] = Need.CONSTRAINTS
    usual_trials: ClassVar[int] = 12

    @classmethod
    def of(cls, constraints: Constraints) -> "SQP":
        return cls(True, constraints.equalities, constraints.count, constraints.is_smooth)

    def state_size(self, size: int) -> int:
        # Where LAPACK solves, runs gain nothing by waiting for each other's inner iterations.
        return (4 if size <= SWEPT else 32) * size * (size + self.rows)

    def work(self, size: int) -> int:
        return 3000 + 200 * size * (size + self.rows) + size**3  # fitted to timings

    def init(self, start: Array, setup: Setup) -> Standpoint:
        zeros, each = jnp.zeros_like(start), jnp.zeros(self.rows, start.dtype)
        zero, no, none = jnp.zeros((), start.dtype), jnp.bool_(False), jnp.int32(0)
        local = Local(start, zero, zeros, each, jnp.zeros((self.rows, start.size), start.dtype))
        known = (
            local,
            no_curvature(start),
            Proposal(zeros, zeros, each, each, Merit(no, each, zero)),
        )
        edged = jnp.asarray(setup.method[0] == POLISHING[0])
        return Standpoint(*known, zero, zero + jnp.inf, no, edged, none, none)

    def _prospect(self, frame: Frame, now: Scored, new: Proposal) -> _Prospect:
        here, misses, at = now.here, frame.misses(now.here), frame.in_units(jnp.abs(now.here.x))
        size = resolution(at, 1, self.floor)
        rounding = 2 * INSIDE * frame.eps * (at + jnp.max(size))
        near = jnp.maximum(frame.setup.tol * size, rounding)
        small = jnp.all(jnp.abs(new.move) <= near)
        off = jnp.where(new.multipliers != 0, jnp.abs(here.values), misses)
        exact = jnp.all(off <= frame.allowed(here, EXACT))
        level = jnp.any((here.slopes == 0) & (misses > 0))
        hopeless = ~(new.merit.promised > _HOPELESS * new.merit.of(0, misses))
        hopeless &= new.merit.seeking & ((new.length < now.radius) | ~now.good)
        hopeless = (hopeless | (small & level)) & ~frame.is_feasible(here) & ~now.correct
        stuck = hopeless | jnp.all(now.radius <= 16 * rounding) | ~jnp.isfinite(new.length)
        return _Prospect(small, exact, stuck, level)

    def _radius(self, frame: Frame, now: Scored, new: Proposal) -> Array:
        """Nearly dependent constraints give way. They are stiffer in a smaller box."""
        here, misses = now.here, frame.misses(now.here)
        left = violation(here.values + product(here.jacobian, new.move), frame.equal)
        gave = jnp.any((left > misses / 2) & (misses > frame.allowed(here, EXACT)))
        return jnp.where(
            gave & ~new.merit.seeking, jnp.maximum(new.length, now.radius / 8), now.radius
        )

    def _trial(self, frame: Frame, now: Scored, new: Proposal) -> Array:
        """Exactly on the bounds that the step reaches."""
        x, setup = now.here.x, frame.setup
        wall = jnp.where(new.side < 0, setup.low, setup.high)
        reached = (new.side != 0) & (jnp.abs(wall - x) < now.radius * setup.unit)
        return jnp.where(reached, wall, x + new.move * setup.unit)

    def step(
        self, found: Expansion, run: Run, old: Standpoint, setup: Setup
    ) -> tuple[Run, Standpoint]:
        assert found.values is not None and found.jacobian is not None
        frame, last = (
            Frame(setup, np.arange(self.rows) < self.equalities, self.smooth),
            old.proposal,
        )
        fresh, movable = run.steps < 0, (setup.low < setup.high) & (setup.unit > 0)
        gradient, jacobian = (jnp.where(movable, v, 0) for v in (found.gradient, found.jacobian))
        now = scored(
            frame, Local(run.trial, found.cost, gradient, found.values, jacobian), old, fresh
        )
        new = proposed(frame, now, last, hessian := learned(frame, now, old, found.matrix))
        here, (small, exact, stuck, level) = (
            now.here,
            self._prospect(frame, now, new),
        )

        feasible, has_cost, moved = (
            frame.is_feasible(here),
            frame.has_cost(here),
            now.accept & ~fresh,
        )
        met = self.meets_tolerance(here.x - run.x, small & (new.length < now.radius), setup)
        met &= feasible & exact & ~now.correct & (moved | (setup.step_tol is None))
        blind, nudges = jnp.where(now.hidden, old.blind + 1, 0), jnp.abs(old.nudges)
        stuck |= blind > _MOST_BLIND + 2 * here.x.size
        nudge = (stuck | level) & ~feasible & frame.descends & (nudges < _NUDGES)
        slopes = jnp.sum(jnp.where(has_cost, here.gradient, 0)) + jnp.sum(here.jacobian.sum(axis=0))
        steps, undefined = run.steps + now.accept, ~jnp.isfinite(jnp.sum(here.values))
        endless = runaway(here.x, setup) | (feasible & (here.cost == -jnp.inf))
        status = first_true(
            (
                undefined | (frame.descends & ~has_cost & feasible & (small | stuck)),
                Stop.NON_FINITE,
            ),
            (frame.descends & endless, Stop.DIVERGED),
            (~jnp.isfinite(slopes), Stop.NO_GRADIENT),
            (met & ~jnp.isnan(here.cost), Stop.CONVERGED),
            (stuck & ~nudge, Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )

        aside = (
            generic_direction(here.x.size).astype(here.x.dtype) * FIRST_RADIUS * (1 - 2 * nudges)
        )
        trial = jnp.where(nudge, here.x + aside * setup.unit, self._trial(frame, now, new))
        trial = jnp.where(status == Stop.RUNNING, self.project(trial, setup), here.x)
        run = Run(here.x, jnp.where(undefined, jnp.nan, here.cost), trial, steps, status)
        relapse = moved & ~last.merit.seeking & new.merit.seeking & ~feasible
        limits = self._radius(frame, now, new), jnp.where(relapse, now.astray / 2, old.funnel)
        counts = blind, jnp.where(nudge, -nudges - 1, nudges)
        new = new._replace(move=frame.in_units(trial - here.x))
        return run, Standpoint(here, hessian, new, *limits, now.correct, now.edged, *counts)
