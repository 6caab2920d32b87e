"""Sequential quadratic programming in a trust region: the method for constraints."""

import os
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods import qp
from gdjax.methods.base import COST_ROUNDING, Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.feasibility import allowance, violation
from gdjax.methods.linalg import diagonal, dot, generic_direction, product, times
from gdjax.methods.line_search import grown
from gdjax.problem.objective import Constraints, Expansion, Need, Setup

E = lambda k, v: float(os.environ.get(k, v))
_FIRST_RADIUS = E("R0", 1 / 16)
_LEAST_GAIN, _POOR, _GOOD = 1e-4, 0.25, 0.75  # of the promised fall (Nocedal and Wright, 4.1)
_STIFF = 3 / 8  # of the digits: by so many a constraint is stiffer than the cost
_DAMPED = 0.2  # of the model's curvature along a step, which an update keeps (Powell, 1978)
_PRICE = E("PRICE", 1.5)  # of a violation, in multipliers
_INSIDE = 4  # last bits, by which steps aim inside an inequality
_OVERSHOOT = 1.1  # of a correction, where the cost is not defined beyond the constraint
_HOPELESS = 1e-7  # share of the violation that a step promises to remove
_NUDGES = 2  # off a point at which the violation has no slope
DESCENDING, RESTORING = (np.True_,), (np.False_,)  # see `SQP`


class Local(NamedTuple):
    """The cost and the constraints around a point, per unit of each parameter."""

    cost: Array
    gradient: Array
    values: Array
    jacobian: Array


class Merit(NamedTuple):
    """How the trial point is to be scored."""

    seeking: Array  # the step cannot reach feasibility, so only the squared violations count
    weights: Array
    promised: Array

    def of(self, cost: Array, misses: Array) -> Array:
        weighted = self.weights * misses
        return jnp.where(self.seeking, dot(weighted, weighted), cost + jnp.sum(weighted))


class Sequence(NamedTuple):
    local: Local  # at the accepted point
    matrix: Array  # the Lagrangian's curvature
    scaled: Array  # whether that has been learned
    multipliers: Array
    prices: Array
    side: Array
    radius: Array
    move: Array  # to the trial point
    merit: Merit
    corrected: Array  # the trial is a second one, corrected for the constraints' curvature
    nudges: Array  # so far; negative while the trial is one


@dataclass(frozen=True)
class SQP(Method[Sequence]):
    """Each step minimizes a quadratic model under the linearized constraints, inside a box.

    The model's matrix is a damped BFGS estimate of the Lagrangian's Hessian (Powell, 1978), which
    in a fit begins anew from J'WJ at each point. A step is scored by the cost plus the violations,
    each priced by its multiplier, so nothing depends on a constraint's units. One that curved
    constraints spoil is corrected once (Fletcher, 1982).

    `Setup.method` holds a flag. Without it, the cost is ignored, and a run ends at a nearby
    feasible point.
    """

    equalities: int
    rows: int

    needs: ClassVar[Need] = Need.CONSTRAINTS

    @classmethod
    def of(cls, constraints: Constraints) -> "SQP":
        return cls(True, constraints.equalities, constraints.count)

    @property
    def equal(self) -> np.ndarray:
        return np.arange(self.rows) < self.equalities

    def state_size(self, size: int) -> int:
        return 4 * size * (size + self.rows)

    def init(self, start: Array, setup: Setup) -> Sequence:
        zeros, each = jnp.zeros_like(start), jnp.zeros(self.rows, start.dtype)
        zero, no = zeros[0], jnp.bool_(False)
        local = Local(zero, zeros, each, each[:, None] + zeros)
        learned = zeros[:, None] + zeros, no, each, each, zeros
        trial = zeros, Merit(no, each, zero), no, jnp.int32(0)
        return Sequence(local, *learned, zero + _FIRST_RADIUS, *trial)

    def _gain(self, tried: Local, change: Array, old: Sequence, at: Array) -> Array:
        """The share of the promised fall that the trial achieved."""
        here, merit = old.local, old.merit
        before, after = (merit.of(p.cost, violation(p.values, self.equal)) for p in (here, tried))
        terms = jnp.abs(here.cost) + dot(merit.weights, product(jnp.abs(here.jacobian), at))
        noise = COST_ROUNDING * jnp.finfo(at.dtype).eps * terms
        # Where rounding hides the fall, the Lagrangian's slopes decide.
        hidden = ~merit.seeking & (jnp.maximum(jnp.abs(before - after), merit.promised) <= noise)
        bend = dot(old.move, change) / dot(old.move, times(old.matrix, old.move))
        by_slopes = jnp.where(bend > 0, 2 - bend, 0)
        by_merit = jnp.where(merit.promised > 0, (before - after) / merit.promised, 0)
        return jnp.nan_to_num(jnp.where(hidden, by_slopes, by_merit))

    def _learned(self, matrix: Array, move: Array, change: Array, use: Array) -> Array:
        pulled = times(matrix, move)
        expected, met = dot(move, pulled), dot(move, change)
        use &= expected > 0
        share = jnp.where(met < _DAMPED * expected, (1 - _DAMPED) / (1 - met / expected), 1)
        change = share * change + (1 - share) * pulled
        gained = jnp.where(use, change / jnp.sqrt(dot(move, change)), 0)
        lost = jnp.where(use, pulled / jnp.sqrt(expected), 0)
        return matrix + gained[:, None] * gained - lost[:, None] * lost

    def step(self, found: Expansion, run: Run, old: Sequence, setup: Setup) -> tuple[Run, Sequence]:
        assert found.values is not None and found.jacobian is not None
        [descends], unit, equal = setup.method, setup.unit, self.equal
        eps, movable = jnp.finfo(unit.dtype).eps, (setup.low < setup.high) & (unit > 0)
        per_unit = jnp.where(unit > 0, 1 / unit, 0)
        gradient, jacobian = (jnp.where(movable, v, 0) for v in (found.gradient, found.jacobian))
        tried = Local(found.cost, gradient, found.values, jacobian)
        fresh, nudged = run.steps < 0, old.nudges < 0
        change = gradient - old.local.gradient
        change -= product((jacobian - old.local.jacobian).T, old.multipliers)
        gain = self._gain(tried, change, old, jnp.abs(run.x) * per_unit)
        had_cost = descends & jnp.isfinite(old.local.cost)
        defined = jnp.isfinite(jnp.sum(tried.values))
        lost = had_cost & ~(tried.cost < jnp.inf)
        gain = jnp.where(defined & ~lost, gain, 0)
        accept = fresh | (gain > _LEAST_GAIN) | (nudged & defined & ~lost)
        x = jnp.where(accept, run.trial, run.x)
        here = jax.tree.map(lambda new, kept: jnp.where(accept, new, kept), tried, old.local)
        usable = descends & jnp.isfinite(here.cost)
        gradient = jnp.where(usable, here.gradient, 0)

        bent = tried.values - old.local.values - product(old.local.jacobian, old.move)
        linear = violation(tried.values - bent, equal)
        worse = violation(tried.values, equal) - linear
        spoiled = dot(old.merit.weights, worse) > (1 - _GOOD) * old.merit.promised
        spoiled = (spoiled | (lost & jnp.any(worse > 0))) & ~old.merit.seeking
        correct = ~accept & ~old.corrected & defined & spoiled
        used = jnp.max(jnp.abs(old.move))
        radius = jnp.maximum(old.radius, jnp.where(gain > _GOOD, grown(used), 0))
        radius = jnp.where(gain < _POOR, jnp.where(accept, used / 2, used / 4), radius)
        radius = jnp.where(fresh | nudged, _FIRST_RADIUS, jnp.where(correct, old.radius, radius))

        secant = ~fresh & had_cost & ~nudged & ~old.merit.seeking
        secant &= jnp.isfinite(dot(change, change)) & (accept | (E("REJ", 0) > 0))
        steepest = jnp.max(jnp.abs(gradient)) / radius
        identity = jnp.eye(x.size, dtype=x.dtype)
        if found.matrix is None:
            met, length = dot(old.move, change), dot(old.move, old.move)
            seed = jnp.where(secant & (met > 0), met / length, steepest * E("SEED", 1))
            shrink = jnp.clip(met / dot(old.move, times(old.matrix, old.move)), E("SHRINK", 0.5), 1)
            kept = old.matrix * jnp.where(secant & (met > 0), shrink, 1)
            matrix = jnp.where(old.scaled, kept, identity * seed)
        else:
            matrix = jnp.where(accept, found.matrix, old.matrix)
        matrix = self._learned(matrix, old.move, change, secant)
        scaled = old.scaled | (secant & (dot(old.move, change) > 0))
        blank = ~usable | ~(jnp.max(diagonal(matrix)) > 0)
        matrix = jnp.where(blank, identity * jnp.where(steepest > 0, steepest, 1), matrix)

        norm = jnp.max(jnp.abs(here.jacobian), axis=1)
        factor = jnp.where(norm > 0, 1 / norm, 0)
        jacobian, at = here.jacobian * factor[:, None], jnp.abs(x) * per_unit
        values = here.values + jnp.where(correct, bent * jnp.where(lost, _OVERSHOOT, 1), 0)
        values *= factor
        aimed = values - jnp.where(equal, 0, _INSIDE * eps * product(jnp.abs(jacobian), at))
        own = diagonal(matrix) + steepest
        give = product(jacobian**2, 1 / jnp.maximum(own, eps * jnp.max(own)))
        stiffness = jnp.where(norm > 0, eps**-_STIFF / give, 0)
        low = jnp.maximum((setup.low - x) * per_unit, -radius)
        high = jnp.minimum((setup.high - x) * per_unit, radius)
        program = qp.QuadraticProgram(
            gradient,
            matrix,
            aimed,
            jacobian,
            equal,
            stiffness,
            old.multipliers * norm,
            jnp.where(movable, low, 0),
            jnp.where(movable, high, 0),
        )
        move, forces, side = qp.minimum(program, old.side)

        misses = violation(here.values, equal)
        feasible = jnp.all(misses <= allowance(here.jacobian, x, unit))
        left = violation(values + product(jacobian, move), equal)
        seeking = ~usable | jnp.any(left > eps ** (_STIFF / 2) * radius + 64 * eps * jnp.max(at))
        multipliers = jnp.where(seeking, old.multipliers * usable, forces * factor)
        price = _PRICE * jnp.abs(multipliers)
        prices = jnp.maximum(price, (old.prices + price) / 2)
        weights = jnp.where(seeking, factor * jnp.sqrt(stiffness / jnp.max(stiffness)), prices)
        merit = Merit(seeking, jnp.nan_to_num(weights), old.merit.promised)
        now = merit.of(0 * radius, misses)
        promised = now - merit.of(dot(move, gradient + times(matrix, move) / 2), left * norm)
        merit = jax.tree.map(
            lambda kept, new: jnp.where(correct, kept, new),
            old.merit,
            merit._replace(promised=promised),
        )

        size, length = resolution(at, 1, self.floor), jnp.max(jnp.abs(move))
        rounding = 2 * _INSIDE * eps * (at + jnp.minimum(jnp.max(size), 1))
        small = jnp.all(jnp.abs(move) <= jnp.maximum(setup.tol * size, rounding))
        met = self.meets_tolerance(x - run.x, small & (length < radius), setup)
        met &= feasible & ~correct & ((accept & ~fresh) | (setup.step_tol is None))
        stuck = jnp.all(radius <= rounding) | ~jnp.isfinite(length)
        hopeless = seeking & ~(promised > _HOPELESS * now) & ((length < radius) | (gain < _GOOD))
        hopeless &= ~fresh | (length < radius)
        stuck |= ~feasible & ~correct & (hopeless | jnp.any((norm == 0) & (misses > 0)) & small)
        nudges = jnp.abs(old.nudges)
        nudge = stuck & ~feasible & descends & (nudges < _NUDGES)
        aside = generic_direction(x.size).astype(x.dtype) * (_FIRST_RADIUS * (1 - 2 * nudges))
        move = jnp.where(nudge, jnp.where(movable, aside, 0), move)
        on_bound = jnp.where(side < 0, low > -radius, (side > 0) & (high < radius))
        trial = jnp.where(side < 0, setup.low, setup.high)
        trial = jnp.where(on_bound & movable & ~nudge, trial, x + move * unit)
        trial = jnp.clip(trial, setup.low, setup.high)

        sound = jnp.isfinite(jnp.sum(gradient) + jnp.sum(jnp.sum(here.jacobian, axis=0)))
        steps = run.steps + accept
        status = first_true(
            (
                (fresh & ~defined) | (descends & ~usable & feasible & (fresh | small)),
                Stop.NON_FINITE,
            ),
            (runaway(x, setup) | (descends & feasible & (here.cost == -jnp.inf)), Stop.DIVERGED),
            (~sound, Stop.NO_GRADIENT),
            (met, Stop.CONVERGED),
            (stuck & ~nudge, Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )
        trial = jnp.where(status == Stop.RUNNING, trial, x)
        run = Run(x, jnp.where(fresh & ~defined, jnp.nan, here.cost), trial, steps, status)
        learned = matrix, scaled & ~blank, multipliers, prices, side, radius
        nudges = jnp.where(nudge, -nudges - 1, nudges)
        return run, Sequence(here, *learned, (trial - x) * per_unit, merit, correct, nudges)
