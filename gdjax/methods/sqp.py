"""Sequential quadratic programming in a trust region: the method for constraints."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods import qp
from gdjax.methods.base import COST_ROUNDING, Method, Run, Stop, first_true, resolution, runaway
from gdjax.methods.feasibility import allowance, violation
from gdjax.methods.lagrangian import Bend, Hessian, no_curvature, updated
from gdjax.methods.linalg import diagonal, dot, generic_direction, product, times
from gdjax.methods.line_search import grown
from gdjax.problem.objective import Constraints, Expansion, Need, Setup

DESCENDING, POLISHING, RESTORING = ((np.int32(mode),) for mode in (1, 2, 0))  # see `SQP`
_FIRST_RADIUS = 1 / 16  # units; and up to one for an infeasible start, which has no basin to keep
_LEAST_GAIN, _POOR, _GOOD = 1e-4, 0.25, 0.75  # of the promised fall (Nocedal and Wright, 4.1)
_STIFF = 3 / 8  # of the digits: by so many a constraint is stiffer than the cost
_PRICE = 1.2  # of a violation, in multipliers
_INSIDE = 4  # last bits, by which steps aim inside an inequality
_OVERSHOOT = 1.1  # of a correction, where the cost is not defined beyond the constraint
_DEEP = 1e-3  # of the box
_EXACT = 1e-5  # of the allowance; a cost is off by a multiplier times what is left
_HOPELESS = 1e-5  # share of the squared violations, if a step promises to remove no more
_MOST_BLIND = 60  # and two more for each parameter
_NUDGES = 2  # off points where the violations have no slope, which may be their saddles


class Local(NamedTuple):
    """The cost and the constraints around a point, per unit of each parameter."""

    cost: Array
    gradient: Array
    values: Array
    jacobian: Array

    @property
    def slopes(self) -> Array:
        return jnp.max(jnp.abs(self.jacobian), axis=1)

    @property
    def per_slope(self) -> Array:
        """What turns each row into a distance."""
        return jnp.where((slopes := self.slopes) > 0, 1 / slopes, 0)


class Merit(NamedTuple):
    """How the trial point is to be scored."""

    seeking: Array  # the step only seeks feasibility, so the squared violations alone count
    weights: Array
    promised: Array

    def of(self, cost: Array | float, misses: Array) -> Array:
        weighted = self.weights * misses
        return jnp.where(self.seeking, dot(weighted, weighted), cost + jnp.sum(weighted))


class Proposal(NamedTuple):
    move: Array
    side: Array  # see qp.py
    multipliers: Array
    prices: Array
    merit: Merit


class Standpoint(NamedTuple):
    local: Local  # at the accepted point
    curvature: Hessian
    proposal: Proposal  # of the trial point
    radius: Array
    funnel: Array  # no step for the cost may stray further from the constraints
    corrected: Array  # the trial is a second one, corrected for the constraints' curvature
    edged: Array  # the cost has been seen to end at a constraint
    blind: Array  # trials in a row whose fall rounding has hidden
    nudges: Array  # so far; negative while the trial is one


def _either(first: Array, one: object, other: object) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), one, other)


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

    needs: ClassVar[Need] = Need.CONSTRAINTS

    @classmethod
    def of(cls, constraints: Constraints) -> "SQP":
        return cls(True, constraints.equalities, constraints.count)

    @property
    def equal(self) -> np.ndarray:
        return np.arange(self.rows) < self.equalities

    def state_size(self, size: int) -> int:
        return 4 * size * (size + self.rows)

    def init(self, start: Array, setup: Setup) -> Standpoint:
        zeros, each = jnp.zeros_like(start), jnp.zeros(self.rows, start.dtype)
        zero, no = jnp.zeros((), start.dtype), jnp.bool_(False)
        local = Local(zero, zeros, each, jnp.zeros((self.rows, start.size), start.dtype))
        proposal = Proposal(zeros, zeros, each, each, Merit(no, each, zero))
        edged, none = jnp.asarray(setup.method[0] == POLISHING[0]), jnp.int32(0)
        return Standpoint(
            local, no_curvature(start), proposal, zero, zero + jnp.inf, no, edged, none, none
        )

    def _gain(self, tried: Local, secant: Bend, old: Standpoint, at: Array) -> tuple[Array, Array]:
        """The share of the promised fall that the trial achieved, and whether that was hidden."""
        here, merit = old.local, old.proposal.merit
        before, after = (merit.of(p.cost, violation(p.values, self.equal)) for p in (here, tried))
        terms = jnp.abs(here.cost) + dot(merit.weights, product(jnp.abs(here.jacobian), at))
        noise = COST_ROUNDING * jnp.finfo(at.dtype).eps * terms
        # Where rounding hides the fall, the Lagrangian's slopes decide.
        hidden = ~merit.seeking & (jnp.maximum(jnp.abs(before - after), merit.promised) <= noise)
        by_slopes = jnp.where(secant.met > 0, 2 - secant.met / secant.expected, 0)
        by_merit = jnp.where(merit.promised > 0, (before - after) / merit.promised, 0)
        return jnp.where(hidden, by_slopes, by_merit), hidden

    def _is_spoiled(self, tried: Local, bent: Array, merit: Merit, lost: Array) -> Array:
        """Whether a step failed because the constraints had `bent` away from it."""
        worse = violation(tried.values, self.equal) - violation(tried.values - bent, self.equal)
        costly = dot(merit.weights, worse) > (1 - _GOOD) * merit.promised
        return ~merit.seeking & (costly | (lost & jnp.any(worse > 0)))

    def _proposal(
        self,
        model: Local,
        matrix: Array,
        old: Proposal,
        x: Array,
        radius: Array,
        hardness: Array,
        for_cost: Array,
        rounds: Array,
        setup: Setup,
    ) -> Proposal:
        """`hardness` is a curvature for each parameter, beside which the constraints are stiff."""
        eps, equal, factor = jnp.finfo(x.dtype).eps, self.equal, model.per_slope
        per_unit = jnp.where(setup.unit > 0, 1 / setup.unit, 0)
        values, jacobian = model.values * factor, model.jacobian * factor[:, None]
        rounding = _INSIDE * eps * product(jnp.abs(jacobian), jnp.abs(x) * per_unit)
        stiffness = jnp.where(factor > 0, eps**-_STIFF / product(jacobian**2, 1 / hardness), 0)
        low, high = (jnp.where(per_unit > 0, (side - x) * per_unit, 0) for side in setup[1:3])
        program = qp.QuadraticProgram(
            *(model.gradient, matrix, values - jnp.where(equal, 0, rounding), jacobian, equal),
            *(stiffness, old.multipliers * model.slopes * for_cost),
            *(jnp.maximum(low, -radius), jnp.minimum(high, radius)),
        )
        move, forces, side = qp.minimum(program, old.side, rounds)
        left = violation(values + product(jacobian, move), equal)
        seeking = ~for_cost | jnp.any(left > eps ** (_STIFF / 2) * radius + 16 * rounding)
        multipliers = jnp.where(seeking, old.multipliers, forces * factor)
        prices = _PRICE * jnp.abs(multipliers)
        prices = jnp.maximum(prices, (old.prices + prices) / 2)
        even = jnp.where(factor > 0, factor * jnp.sqrt(stiffness / jnp.max(stiffness)), 0)
        merit = Merit(seeking, jnp.where(seeking, even, prices), radius)
        after = merit.of(dot(move, model.gradient + times(matrix, move) / 2), left * model.slopes)
        merit = merit._replace(promised=merit.of(0, violation(model.values, equal)) - after)
        return Proposal(move, side, multipliers, prices, merit)

    def step(
        self, found: Expansion, run: Run, old: Standpoint, setup: Setup
    ) -> tuple[Run, Standpoint]:
        assert found.values is not None and found.jacobian is not None
        descends, unit, last = setup.method[0] != RESTORING[0], setup.unit, old.proposal
        eps, movable = jnp.finfo(unit.dtype).eps, (setup.low < setup.high) & (unit > 0)
        per_unit, fresh, nudged = jnp.where(unit > 0, 1 / unit, 0), run.steps < 0, old.nudges < 0
        gradient, jacobian = (jnp.where(movable, v, 0) for v in (found.gradient, found.jacobian))
        tried = Local(found.cost, gradient, found.values, jacobian)

        # Score the trial.
        change = gradient - old.local.gradient
        change -= product((jacobian - old.local.jacobian).T, last.multipliers)
        pulls = jnp.abs(last.multipliers) * tried.slopes
        edge = product(
            jacobian.T,
            jnp.where(old.edged & (pulls == jnp.max(pulls)) & (pulls > 0), tried.per_slope, 0),
        )
        change -= jnp.where(jnp.any(edge != 0), edge * dot(edge, change) / dot(edge, edge), 0)
        secant = Bend.of(old.curvature, last.move, change)
        had_cost, defined = (
            descends & jnp.isfinite(old.local.cost),
            jnp.isfinite(tried.values.sum()),
        )
        beyond = jnp.any(~self.equal & (tried.values <= allowance(jacobian, run.trial, unit)))
        lost = had_cost & (~(tried.cost < jnp.inf) | (beyond & ~jnp.isfinite(gradient.sum())))
        edged = old.edged | (lost & beyond)
        used = jnp.max(jnp.abs(last.move))
        astray = jnp.max(violation(tried.values, self.equal) * tried.per_slope)
        allowed = (
            defined & ~lost & (last.merit.seeking | (astray <= jnp.maximum(old.funnel, used / 8)))
        )
        gain, hidden = self._gain(tried, secant, old, jnp.abs(run.x) * per_unit)
        blind = jnp.where(hidden, old.blind + 1, 0)
        gain = jnp.where(allowed & (gain > 0), gain, 0)
        accept = fresh | (gain > _LEAST_GAIN) | (nudged & defined & ~lost)
        x, here = _either(accept, (run.trial, tried), (run.x, old.local))
        bent = tried.values - old.local.values - product(old.local.jacobian, last.move)
        correct = (
            ~accept & ~old.corrected & defined & self._is_spoiled(tried, bent, last.merit, lost)
        )
        misses = violation(here.values, self.equal)
        radius = jnp.maximum(old.radius, jnp.where(gain > _GOOD, grown(used), 0))
        radius = jnp.where(gain < _POOR, jnp.where(accept, used / 2, used / 4), radius)
        first = jnp.clip(2 * jnp.max(misses * here.per_slope), _FIRST_RADIUS, 1)
        radius = jnp.where(fresh | nudged, first, jnp.where(correct, old.radius, radius))

        # Learn from it. A parameter that a bound holds takes no part in the constraints' stiffness.
        usable, sought = descends & jnp.isfinite(here.cost), last.merit.seeking
        feasible = jnp.all(misses <= (slack := allowance(here.jacobian, x, unit)))
        walled = ~sought & jnp.where(
            last.side < 0, x == setup.low, (last.side > 0) & (x == setup.high)
        )
        gradient, pull = jnp.where(usable, here.gradient, 0), last.multipliers * here.slopes
        steepest = jnp.max(jnp.abs(gradient) * jnp.where(walled, eps**_STIFF, 1))
        steepest = jnp.maximum(steepest, jnp.max(jnp.abs(pull)) * usable) / radius
        steepest = jnp.where(steepest > 0, steepest, 0)
        rest = jnp.where(walled, 0, gradient - product(here.jacobian.T, last.multipliers))
        slope = jnp.clip(jnp.max(jnp.abs(rest)) / radius, eps**0.5 * steepest, steepest)
        tells = ~fresh & had_cost & ~nudged & ~sought & (accept | ((secant.met > 0) & ~correct))
        given = (
            None if found.matrix is None else jnp.where(accept, found.matrix, old.curvature.matrix)
        )
        curvature = updated(old.curvature, secant, tells, used < 0.99 * old.radius, slope, given)

        # Propose the next. Moves for the cost must not keep spoiling those for feasibility.
        for_cost = usable & ~(sought & (gain < _GOOD) & ~feasible & ~nudged)
        plain = jnp.eye(x.size, dtype=x.dtype) * jnp.where(steepest > 0, steepest, 1)
        known = for_cost & (jnp.max(diagonal(curvature.matrix)) > 0)
        matrix = jnp.where(known, curvature.matrix, plain)
        hardness = diagonal(matrix) + steepest
        hardness = jnp.maximum(hardness, eps * jnp.max(hardness))
        hardness *= jnp.where(walled, eps ** (-2 * _STIFF), 1)
        values = here.values + jnp.where(correct, bent * jnp.where(lost, _OVERSHOOT, 1), 0)
        # With no cost yet, aim well inside: the constraints may be the edge of its domain.
        values -= jnp.where(descends & ~usable & ~self.equal, _DEEP * radius * here.slopes, 0)
        model = Local(here.cost, jnp.where(for_cost, gradient, 0), values, here.jacobian)
        new = self._proposal(
            model, matrix, last, x, radius, hardness, for_cost, 2 * edged.astype(jnp.int32), setup
        )
        new = new._replace(merit=_either(correct, last.merit, new.merit))
        # Nearly dependent constraints give way. They are stiffer in a smaller box.
        left = violation(here.values + product(here.jacobian, new.move), self.equal)
        length = jnp.max(jnp.abs(new.move))
        gave = ~new.merit.seeking & jnp.any((left > misses / 2) & (misses > _EXACT * slack))
        relapse = accept & ~fresh & ~sought & new.merit.seeking & ~feasible
        funnel = jnp.where(relapse, astray / 2, old.funnel)

        # See whether the run has ended.
        at = jnp.abs(x) * per_unit
        size = resolution(at, 1, self.floor)
        rounding = 2 * _INSIDE * eps * (at + jnp.max(size))
        near = jnp.maximum(setup.tol * size, rounding)
        small, was_small = (jnp.all(jnp.abs(one.move) <= near) for one in (new, last))
        off = jnp.where(new.multipliers != 0, jnp.abs(here.values), misses)
        exact = jnp.all(off <= _EXACT * slack) | (was_small & ~fresh)
        met = self.meets_tolerance(x - run.x, small & (length < radius), setup)
        met &= (
            feasible
            & exact
            & ~jnp.isnan(here.cost)
            & ~correct
            & ((accept & ~fresh) | (setup.step_tol is None))
        )
        hopeless = ~(new.merit.promised > _HOPELESS * new.merit.of(0, misses))
        hopeless &= new.merit.seeking & ((length < radius) | (~fresh & (gain < _GOOD)))
        hopeless |= small & (level := jnp.any((here.slopes == 0) & (misses > 0)))
        stuck = jnp.all(radius <= 16 * rounding) | ~jnp.isfinite(length)
        stuck |= (hopeless & ~feasible & ~correct) | (blind > _MOST_BLIND + 2 * x.size)
        nudges = jnp.abs(old.nudges)
        nudge = (stuck | level) & ~feasible & descends & (nudges < _NUDGES)
        sound = jnp.isfinite(jnp.sum(gradient) + jnp.sum(jnp.sum(here.jacobian, axis=0)))
        steps, undefined = run.steps + accept, fresh & ~defined
        status = first_true(
            (undefined | (descends & ~usable & feasible & (small | stuck)), Stop.NON_FINITE),
            (descends & (runaway(x, setup) | (feasible & (here.cost == -jnp.inf))), Stop.DIVERGED),
            (~sound, Stop.NO_GRADIENT),
            (met, Stop.CONVERGED),
            (stuck & ~nudge, Stop.STALLED),
            (steps >= setup.max_steps, Stop.MAX_STEPS),
        )

        aside = generic_direction(x.size).astype(x.dtype) * (_FIRST_RADIUS * (1 - 2 * nudges))
        wall = jnp.where(new.side < 0, setup.low, setup.high)
        on_wall = (new.side != 0) & movable & (jnp.abs(wall - x) * per_unit < radius)
        trial = jnp.where(nudge, x + aside * unit, jnp.where(on_wall, wall, x + new.move * unit))
        trial = jnp.where(status == Stop.RUNNING, self.project(trial, setup), x)
        run = Run(x, jnp.where(undefined, jnp.nan, here.cost), trial, steps, status)
        new, nudges = (
            new._replace(move=(trial - x) * per_unit),
            jnp.where(nudge, -nudges - 1, nudges),
        )
        return run, Standpoint(
            here,
            curvature,
            new,
            jnp.where(gave, jnp.maximum(length, radius / 8), radius),
            funnel,
            correct,
            edged,
            blind,
            nudges,
        )
