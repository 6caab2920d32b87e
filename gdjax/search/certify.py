"""What derivatives can prove about an end point. It is enough for nearly every minimum.

A point is *regular* when its Hessian is positive definite and stays the same over a Newton step
and a small jitter. That test is free of units, and it fails just where a gradient and a Hessian
alone mislead: at an inflection, on an asymptote, in a flat valley and at a kink.
"""

from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.evaluate import apply
from gdjax.methods.base import Numbers, default_tol, resolution
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.linalg import diagonal, dot, generic_direction, restrict, solve, times
from gdjax.problem.cells import put_rows
from gdjax.problem.objective import Objective, Setup
from gdjax.search.active import ActiveSet
from gdjax.search.curvature import (
    BLUR,
    CLEAR,
    SecondOrder,
    blur_at,
    lagrangian,
    noise_at,
    second_order,
)
from gdjax.search.runner import Runner

_STEADY = 0.01  # a smooth cost's pivots change by less over a Newton step
_JITTER = 1e-5  # of the blur: enough to cross a kink, and too little to spoil the last digits
_STATIONARY = 100  # times the gradient that the blur explains
_FARTHEST_UNIT = 1e3  # sizes of a parameter, if it has next to no effect
_LANCZOS_STEPS = 24
_SPARE_OPERATIONS = 1 << 18  # a Hessian this cheap gives the cost sooner than a new program


class Certificate(NamedTuple, Generic[Numbers]):
    cost: Numbers  # after Newton's steps, if they helped
    gradient: Numbers  # per `scale` of each parameter
    curvature: Numbers  # the Hessian, likewise; for many parameters, just its softest direction
    scale: Numbers
    x: Numbers
    regular: Numbers
    proven: Numbers  # regular, and too steep on all sides to be part of a valley
    stationary: Numbers
    margin: Numbers  # see ties.py
    radius: Numbers  # points closer than this are the same
    unit: Numbers
    free: Numbers
    multipliers: Numbers  # of the constraints' rows; NaN for one that is not active
    shaking: Numbers  # of the cost, as their rounding moves a point


class _NewtonStep(NamedTuple, Generic[Numbers]):
    unit: Numbers  # the change of each parameter that spoils a fit; for other costs, its own
    blur: Numbers  # how far from a minimum a run may stop
    slack: Numbers  # the gradient that this could cause
    held: Numbers
    pivots: Numbers
    definite: Numbers
    target: Numbers


def _held(x: Array, gradient: Array, slack: Array, blur: Array, box: Array) -> tuple[Array, Array]:
    """The parameters that press on a bound by more than `slack`, and `x` with them on it."""
    low = (x - box[0] <= blur) & (gradient > slack)
    high = (box[1] - x <= blur) & (gradient < -slack)
    return low | high | (box[0] == box[1]), jnp.where(low, box[0], jnp.where(high, box[1], x))


def _newton_step(given: tuple[SecondOrder[Array], Array, Array, Array]) -> _NewtonStep[Array]:
    (_, gradient, hessian, spoiled, exact), x, scale, box = given
    eps, own = jnp.finfo(x.dtype).eps, jnp.abs(diagonal(hessian))
    unit = jnp.minimum(scale * jnp.sqrt(spoiled / own), _FARTHEST_UNIT * (jnp.abs(x) + scale))
    unit = jnp.where((unit > 0) & (own != 0), unit, scale)
    blur = blur_at(x, unit)
    slack = times(jnp.abs(hessian), blur / scale)
    held, snapped = _held(x, gradient, slack, blur, box)
    step, pivots = solve(restrict(hessian, ~held), jnp.where(held, 0, -gradient))
    definite = jnp.all(held | (pivots > jnp.where(exact, CLEAR * eps, eps**0.4) * own))
    target = jnp.where(definite, snapped + step * scale, x)
    return _NewtonStep(unit, blur, slack, held, pivots, definite, target)


def _dense(
    runner: Runner, x: np.ndarray, scale: np.ndarray, cell: np.ndarray, heeding: bool = False
) -> Certificate:
    objective, (low, high), everyone = runner.objective, runner.bounds(cell), slice(None)
    tol, eps, effort = default_tol(x.dtype), np.finfo(x.dtype).eps, _effort(objective)
    active = objective.constraints and ActiveSet(runner, x, scale, cell, heeding)

    def look(points: np.ndarray, rows: np.ndarray | slice) -> tuple[SecondOrder, _NewtonStep]:
        if active:
            found = active.second_order(points, rows, rows is everyone)
        else:
            found = runner.evaluate(second_order, points, scale[rows], cell[rows], effort, True)
        given = found, points, scale[rows], np.stack([low[rows], high[rows]], axis=1)
        return found, apply(_newton_step, given, runner.hardware)

    here, first = look(x, everyone)
    own, blur, free = np.diagonal(here.hessian, axis1=1, axis2=2), first.blur, ~first.held
    stiffness = (blur / scale) ** 2
    softest = np.where(free, first.pivots * stiffness, np.inf).min(axis=1)
    stiffest = (own * stiffness).max(axis=1)
    # A kink, or a valley whose curvature agreed by chance, needs the jitter on both sides.
    both_sides = (softest < _STATIONARY * tol * stiffest) | (not objective.is_smooth)
    jitter = np.maximum(_JITTER * blur, 8 * eps * np.abs(x)) * free
    jitter *= generic_direction(objective.size)
    steady, target = first.definite.copy(), first.target.copy()
    for shift, asked in (jitter, True), (-jitter, both_sides):
        if (rows := np.flatnonzero(steady & asked)).size:
            new = look(np.clip(first.target + shift, low, high)[rows], rows)[1]
            same = np.abs(new.pivots - first.pivots[rows]) <= _STEADY * first.pivots[rows]
            same &= np.abs(new.target - first.target[rows]) <= blur[rows]
            steady[rows], target[rows] = new.definite & same.all(axis=1), new.target
    target[np.abs(target) < 64 * eps * blur] = 0  # the jitter's own rounding
    polished = np.clip(target, low, high)
    if active:
        resolved = first.held | (first.pivots * blur / scale >= active.grain)
        steady &= active.sound & resolved.all(axis=1)
        cost = active.costs(polished, steady)
    elif effort * objective.operations * len(x) <= _SPARE_OPERATIONS:
        cost = np.asarray(runner.evaluate(second_order, polished, scale, cell, effort).cost)
    else:
        cost = runner.costs(polished, cell)
    noise, rise = noise_at(x / scale, here.cost, here.gradient), cost - here.cost
    if active:
        noise, rise = noise + active.noise, np.where(active.feasible, rise, 0)
        here = here._replace(cost=np.where(active.feasible, here.cost, np.inf).astype(x.dtype))
    regular = steady & (np.abs(polished - target) <= blur).all(axis=1) & np.isfinite(cost)
    # A long step that should lower the cost and raises it shows a wrong custom derivative.
    fall = np.sum(here.gradient * (x - polished) / scale, axis=1)
    far = (np.abs(polished - x) > tol**-0.5 * blur).any(axis=1)
    regular &= ~(far & (rise > noise + _STEADY * np.abs(fall)))
    # A cost can be noisier than its size suggests; a regular point's gradient knows better.
    better = (rise <= noise) | (regular & (here.cost != 0))
    # Rounding alone, or the error of differences, can give a valley a slight and steady curvature.
    faint = (free & (first.pivots * (first.unit / scale) ** 2 < CLEAR * noise[:, None])).any(1)
    faint |= softest < np.where(here.exact, CLEAR * eps, 1 / CLEAR) * stiffest
    certificate = Certificate(
        cost=np.where(better, cost, here.cost),
        gradient=here.gradient,
        curvature=here.hessian,
        scale=scale,
        x=np.where(better[:, None], polished, x),
        regular=regular,
        proven=regular & ~faint,
        stationary=(first.held | (np.abs(here.gradient) <= _STATIONARY * first.slack)).all(axis=1),
        margin=noise + np.sum(np.abs(own) * stiffness, axis=1),
        radius=4 * np.abs(target - first.target) + blur,
        unit=first.unit,
        free=free,
        multipliers=active.reported(regular) if active else np.empty((len(x), 0)),
        shaking=active.noise if active else np.zeros(len(x)),
    )
    # It curves upward without the faint forces, and yet needs them: then they are real.
    if active and not heeding and (rows := np.flatnonzero(steady & (cost == np.inf))).size:
        put_rows(certificate, rows, _dense(runner, x[rows], scale[rows], cell[rows], True))
    return certificate


def _matrix_free(objective: Objective, x: Array, setup: Setup) -> Certificate[Array]:
    """The lowest curvature by Lanczos' iteration, from Hessian-vector products."""
    tol, eps = default_tol(x.dtype), jnp.finfo(x.dtype).eps
    size = resolution(x, setup.unit, 1)
    cost, gradient = objective.gradient(x, setup)
    held, _ = _held(x, gradient, 0 * size, tol * size, jnp.stack([setup.low, setup.high]))
    scale = jnp.where(held, 0, size)

    def curve(point: Array, direction: Array) -> Array:
        return scale * objective.curvature_along(point, scale * direction, setup)

    def lanczos(state: list[Array], _: None) -> tuple[list[Array], list[Array]]:
        previous, current, beta = state
        product = curve(x, current)
        alpha = dot(product, current)
        rest = product - alpha * current - beta * previous
        norm = jnp.sqrt(dot(rest, rest))
        # Once the space is used up, repeating the last vector repeats a true eigenvalue's bound.
        fresh = norm > eps**0.5 * (jnp.abs(alpha) + beta)
        beta = jnp.where(fresh, norm, 0)
        return [current, jnp.where(fresh, rest / norm, current), beta], [current, alpha, beta]

    first = jnp.where(held, 0, generic_direction(x.size).astype(x.dtype))
    first /= jnp.maximum(jnp.linalg.norm(first), eps)
    basis, alphas, betas = jax.lax.scan(lanczos, [first, first, cost * 0], length=_LANCZOS_STEPS)[1]
    beside = jnp.diag(betas[:-1], 1)
    values, vectors = jnp.linalg.eigh(jnp.diag(alphas) + beside + beside.T)
    softest = vectors[:, 0] @ basis
    softest /= jnp.maximum(jnp.linalg.norm(softest), eps)

    def bend(side: Array) -> Array:
        shift = side * BLUR * tol * scale * softest / jnp.maximum(jnp.max(jnp.abs(softest)), eps)
        return dot(softest, curve(jnp.clip(x + shift, setup.low, setup.high), softest))

    bends = jax.lax.map(bend, jnp.array([-1, 1], x.dtype))
    steady = jnp.all(jnp.abs(bends - values[0]) <= values[0] / 2)
    force, reach = jnp.max(jnp.abs(jnp.where(held, 0, gradient) * size)), BLUR * CLEAR * tol
    regular = (values[0] > CLEAR * eps * values[-1]) & steady & (force <= reach * values[0])
    blurred = jnp.abs(values[-1]) * x.size * (_STATIONARY * tol) ** 2
    return Certificate(
        cost=cost,
        gradient=gradient * size,
        curvature=jnp.where(held, 0, softest)[None],
        scale=size,
        x=x,
        regular=regular | jnp.all(held),
        proven=jnp.all(held),  # a few products seldom reach a direction of no curvature
        stationary=force <= CLEAR * tol * jnp.max(jnp.abs(values)),
        margin=noise_at(x, cost, jnp.where(held, gradient, 0)) + blurred,
        radius=reach * size,
        unit=setup.unit,
        free=~held,
        multipliers=x[:0],
        shaking=0 * cost,
    )


def _is_dense(objective: Objective) -> bool:
    return objective.size <= LARGEST_DENSE or objective.constraints is not None


def _effort(objective: Objective) -> int:
    return 4 * (objective.size if _is_dense(objective) else _LANCZOS_STEPS)


def hessians(
    runner: Runner, x: np.ndarray, unit: np.ndarray, cell: np.ndarray, multipliers: np.ndarray
) -> SecondOrder:
    given = np.hstack([x, multipliers]), unit, cell, 4 * runner.objective.size, True
    if runner.objective.constraints:
        return runner.evaluate(lagrangian, *given)[0]
    return runner.evaluate(second_order, *given)


def prepare(runner: Runner) -> None:
    objective, effort = runner.objective, _effort(runner.objective)
    if objective.constraints:
        runner.prepare(lagrangian, effort, objective.constraints.count)
    else:
        runner.prepare(second_order if _is_dense(objective) else _matrix_free, effort)


def certify(runner: Runner, x: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> Certificate:
    if _is_dense(runner.objective):
        return _dense(runner, x, unit.astype(x.dtype), cell)
    return runner.evaluate(_matrix_free, x, unit, cell, _effort(runner.objective), True)
