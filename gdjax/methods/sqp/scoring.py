"""Whether a constrained trial is taken, and how far the next may go."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from gdjax.methods.base import COST_ROUNDING
from gdjax.methods.feasibility import violation
from gdjax.methods.linalg import dot, product
from gdjax.methods.line_search import grown
from gdjax.methods.sqp.lagrangian import Bend
from gdjax.methods.sqp.state import FIRST_RADIUS, Frame, Local, Standpoint, either

_LEAST_GAIN, _POOR, _GOOD = 1e-4, 0.25, 0.75  # of the promised fall (Nocedal and Wright, 4.1)
_STRAIGHT = 1 / 8  # of a step; one that strays less is always inside the funnel
_LOST = 1e3  # times further than a step could have led: the slopes have vanished
_KINK = 0.1  # of a slope, by which it turns in a short step
_OVERSHOOT = 1.1  # of a correction, where the cost is not defined beyond the constraint


class Scored(NamedTuple):
    here: Local  # the trial, if it was accepted
    accept: Array
    good: Array  # or there was nothing to score
    hidden: Array  # rounding or a kink hid the fall
    radius: Array
    correct: Array  # the next trial is this one again, with the rows shifted by `bent`
    bent: Array
    bend: Bend
    tells: Array  # the bend is worth learning from
    astray: Array  # how far the trial lay from the constraints
    edged: Array


def _bend(tried: Local, old: Standpoint) -> Bend:
    here, multipliers = old.local, old.proposal.multipliers
    change = (
        tried.gradient - here.gradient - product((tried.jacobian - here.jacobian).T, multipliers)
    )
    # Across such an edge the slope is rounding, and would swamp all else.
    pulls = jnp.abs(multipliers) * tried.slopes
    is_edge = old.edged & (pulls == jnp.max(pulls)) & (pulls > 0)
    edge = product(tried.jacobian.T, jnp.where(is_edge, tried.per_slope, 0))
    change -= jnp.where(jnp.any(edge != 0), edge * dot(edge, change) / dot(edge, edge), 0)
    return Bend.of(old.hessian, old.proposal.move, change)


def _gain(frame: Frame, tried: Local, bend: Bend, old: Standpoint) -> tuple[Array, Array]:
    """The share of the promised fall that the trial achieved, and whether that was hidden."""
    here, merit = old.local, old.proposal.merit
    before, after = (merit.of(point.cost, frame.misses(point)) for point in (here, tried))
    terms = product(jnp.abs(here.jacobian), frame.in_units(jnp.abs(here.x)))
    noise = COST_ROUNDING * frame.eps * (jnp.abs(here.cost) + dot(merit.weights, terms))
    # Where rounding hides the fall, the Lagrangian's slopes decide.
    hidden = ~merit.seeking & (jnp.maximum(jnp.abs(before - after), merit.promised) <= noise)
    by_slopes = jnp.where(bend.met > 0, 2 - bend.met / bend.expected, 0)
    by_merit = jnp.where(merit.promised > 0, (before - after) / merit.promised, 0)
    return jnp.where(hidden, by_slopes, by_merit), hidden


def scored(frame: Frame, tried: Local, old: Standpoint, fresh: Array) -> Scored:
    last, merit, nudged = old.proposal, old.proposal.merit, old.nudges < 0
    had_cost, defined = frame.has_cost(old.local), jnp.isfinite(jnp.sum(tried.values))
    on_edge = jnp.any(~frame.equal & (tried.values <= frame.allowed(tried)))
    lost = had_cost & (~(tried.cost < jnp.inf) | (on_edge & ~jnp.isfinite(jnp.sum(tried.gradient))))
    astray, before = frame.distance(tried), frame.distance(old.local)
    near = merit.seeking | (astray <= jnp.maximum(old.funnel, _STRAIGHT * last.length))
    near &= astray <= _LOST * (before + last.length)  # as where a product has a factor of zero
    gain, hidden = _gain(frame, tried, bend := _bend(tried, old), old)
    if not frame.smooth:
        # Over a kink the violation need not fall, and yet whole steps close in (Polyak, 1969).
        turn = jnp.max(jnp.abs(tried.jacobian - old.local.jacobian), axis=1) * tried.per_slope
        kinked = jnp.any((turn > _KINK) & (frame.misses(tried) > 0)) & merit.seeking
        kinked &= jnp.maximum(before, last.length) < FIRST_RADIUS
        gain, hidden = jnp.where(kinked, 1, gain), hidden | kinked
    gain = jnp.where(defined & ~lost & near & (gain > 0), gain, 0)
    accept = fresh | (gain > _LEAST_GAIN) | (nudged & defined & ~lost)
    here = either(accept, tried, old.local)

    expected = old.local.values + product(old.local.jacobian, last.move)
    worse = frame.misses(tried) - violation(expected, frame.equal)
    spoiled = (dot(merit.weights, worse) > (1 - _GOOD) * merit.promised) | (
        lost & (worse > 0).any()
    )
    correct = spoiled & defined & ~(accept | old.corrected | merit.seeking)
    bent = jnp.where(correct, (tried.values - expected) * jnp.where(lost, _OVERSHOOT, 1), 0)

    radius = jnp.maximum(old.radius, jnp.where(gain > _GOOD, grown(last.length), 0))
    radius = jnp.where(gain < _POOR, jnp.where(accept, last.length / 2, last.length / 4), radius)
    first = jnp.clip(2 * frame.distance(here), FIRST_RADIUS, 1)
    radius = jnp.where(fresh | nudged, first, jnp.where(correct, old.radius, radius))
    tells = had_cost & ~(fresh | nudged | merit.seeking) & (accept | ((bend.met > 0) & ~correct))
    good, edged = fresh | nudged | (gain >= _GOOD), old.edged | (lost & on_edge)
    return Scored(here, accept, good, hidden, radius, correct, bent, bend, tells, astray, edged)
