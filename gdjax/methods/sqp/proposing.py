"""The next constrained trial: its quadratic program, and the merit by which it will be scored."""

import jax.numpy as jnp
from jax import Array

from gdjax.methods.feasibility import violation
from gdjax.methods.linalg import diagonal, dot, product, times
from gdjax.methods.sqp import qp
from gdjax.methods.sqp.lagrangian import Hessian, updated
from gdjax.methods.sqp.scoring import Scored
from gdjax.methods.sqp.state import INSIDE, Frame, Merit, Proposal, Standpoint, either

_STIFF = 3 / 8  # of the digits: by so many a constraint is stiffer than the cost
_PRICE = 1.2  # of a violation, in multipliers
_DEEP = 1e-3  # of the box: how far inside to aim for a cost that is not defined outside
_EDGE_ROUNDS = 2  # after which the springs give way by no more than rounding


def _walled(frame: Frame, x: Array, last: Proposal) -> Array:
    """The parameters that a bound holds."""
    on_low, on_high = (
        (last.side < 0) & (x == frame.setup.low),
        (last.side > 0) & (x == frame.setup.high),
    )
    return (on_low | on_high) & ~last.merit.seeking


def _steepest(frame: Frame, now: Scored, last: Proposal) -> Array:
    """The curvature at which the greatest force would move a parameter just across the box."""
    here, walled = now.here, _walled(frame, now.here.x, last)
    force = jnp.max(jnp.abs(here.gradient) * jnp.where(walled, frame.eps**_STIFF, 1))
    force = jnp.maximum(force, jnp.max(jnp.abs(last.multipliers) * here.slopes))
    return jnp.where(frame.has_cost(here) & (force > 0), force / now.radius, 0)


def learned(frame: Frame, now: Scored, old: Standpoint, given: Array | None) -> Hessian:
    """A fit has `given` J'WJ at the trial."""
    here, last, steepest = now.here, old.proposal, _steepest(frame, now, old.proposal)
    rest = here.gradient - product(here.jacobian.T, last.multipliers)
    rest = jnp.max(jnp.where(_walled(frame, here.x, last), 0, jnp.abs(rest))) / now.radius
    first = jnp.fmin(jnp.maximum(rest, frame.eps**0.5 * steepest), steepest)
    given = None if given is None else jnp.where(now.accept, given, old.hessian.matrix)
    return updated(old.hessian, now.bend, now.tells, last.length < 0.99 * old.radius, first, given)


def proposed(frame: Frame, now: Scored, last: Proposal, hessian: Hessian) -> Proposal:
    here, radius, eps, equal = now.here, now.radius, frame.eps, frame.equal
    # Moves for the cost must not keep spoiling those for feasibility.
    for_cost = frame.has_cost(here) & (~last.merit.seeking | now.good | frame.is_feasible(here))
    steepest, gradient = _steepest(frame, now, last), jnp.where(for_cost, here.gradient, 0)
    plain = jnp.eye(here.x.size, dtype=here.x.dtype) * jnp.where(steepest > 0, steepest, 1)
    matrix = jnp.where(for_cost & (jnp.max(diagonal(hessian.matrix)) > 0), hessian.matrix, plain)

    # A row is stiff beside the parameters that it can move.
    hardness, factor = diagonal(matrix) + steepest, here.per_slope
    hardness = jnp.maximum(hardness, eps * jnp.max(hardness))
    hardness *= jnp.where(_walled(frame, here.x, last), eps ** (-2 * _STIFF), 1)
    jacobian = here.jacobian * factor[:, None]
    stiffness = jnp.where(factor > 0, eps**-_STIFF / product(jacobian**2, 1 / hardness), 0)
    rounding = INSIDE * eps * product(jnp.abs(jacobian), frame.in_units(jnp.abs(here.x)))
    outside = frame.descends & ~frame.has_cost(here) & ~equal & (factor > 0)
    values = (here.values + now.bent) * factor - jnp.where(outside, _DEEP * radius, 0)
    low, high = (frame.in_units(side - here.x) for side in (frame.setup.low, frame.setup.high))
    program = qp.QuadraticProgram(
        *(gradient, matrix, values - jnp.where(equal, 0, rounding), jacobian, equal, stiffness),
        *(
            last.multipliers * here.slopes * for_cost,
            jnp.maximum(low, -radius),
            jnp.minimum(high, radius),
        ),
    )
    move, forces, side = qp.minimum(program, last.side, _EDGE_ROUNDS * now.edged.astype(jnp.int32))

    left = violation(values + product(jacobian, move), equal)
    seeking = ~for_cost | jnp.any(left > eps ** (_STIFF / 2) * radius + 16 * rounding)
    multipliers = jnp.where(seeking, last.multipliers, forces * factor)
    prices = _PRICE * jnp.abs(multipliers)
    prices = jnp.maximum(prices, (last.prices + prices) / 2)
    even = jnp.where(factor > 0, factor * jnp.sqrt(stiffness / jnp.max(stiffness)), 0)
    merit = Merit(seeking, jnp.where(seeking, even, prices), radius)
    after = merit.of(dot(move, gradient + times(matrix, move) / 2), left * here.slopes)
    merit = merit._replace(promised=merit.of(0, frame.misses(here)) - after)
    return Proposal(move, side, multipliers, prices, either(now.correct, last.merit, merit))
