"""What derivatives can prove about an end point. It is enough for nearly every minimum.

A point is *regular* when its Hessian is positive definite and stays the same over a Newton step
and a small jitter. That test is free of units, and it fails just where a gradient and a Hessian
alone mislead: at an inflection, on an asymptote, in a flat valley and at a kink.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods.base import default_tol, resolution
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.linalg import diagonal, dot, restrict, solve, times
from gdjax.problem.objective import Objective, Setup

_FLOOR = 1e-4
_LANCZOS_STEPS = 24


class Look(NamedTuple):
    """JAX arrays for one point, inside the compiled program; NumPy rows for many, outside it."""

    x: Any  # after Newton's steps, if they helped
    cost: Any
    regular: Any
    proven: Any  # regular, and too steep on all sides to be part of a valley
    stationary: Any
    margin: Any  # costs closer than this are equal
    radius: Any  # points closer than this are the same
    unit: Any
    free: Any
    scale: Any  # the next two are per this much of each parameter
    gradient: Any
    curvature: Any  # the Hessian; for many parameters, just its softest direction


def generic_direction(size: int, dtype: np.dtype) -> Array:
    """Entries of either sign and of size 0.5 to 1, along no axis or diagonal."""
    fractions = jnp.arange(1, size + 1, dtype=dtype) * 0.6180339887 % 1
    scrambled = (fractions * fractions * 977) % 1 - 0.5
    return scrambled + jnp.where(scrambled < 0, -0.5, 0.5).astype(dtype)


def _blur(x: Array, unit: Array) -> Array:
    """How far from a minimum a run may stop: a little more than the tolerance, or rounding."""
    rounding = 40 * jnp.finfo(x.dtype).eps * jnp.abs(x)
    return jnp.maximum(10 * default_tol(x.dtype) * resolution(x, unit, _FLOOR), rounding)


def _held(
    x: Array, gradient: Array, slack: Array, blur: Array, setup: Setup
) -> tuple[Array, Array]:
    """The parameters that press on a bound by more than `slack`, and `x` with them on it."""
    low = (x - setup.low <= blur) & (gradient > slack)
    high = (setup.high - x <= blur) & (gradient < -slack)
    return low | high | (setup.low == setup.high), jnp.where(
        low, setup.low, jnp.where(high, setup.high, x)
    )


def _noise(x: Array, cost: Array, gradient: Array) -> Array:
    return 16 * jnp.finfo(x.dtype).eps * (jnp.abs(cost) + dot(jnp.abs(gradient), jnp.abs(x)))


class _Newton(NamedTuple):
    """Its derivatives are per `Setup.unit`."""

    cost: Array
    gradient: Array
    hessian: Array
    unit: Array
    slack: Array  # the gradient that a blur of the point could cause
    held: Array
    pivots: Array
    definite: Array
    target: Array


def _newton(objective: Objective, x: Array, setup: Setup) -> _Newton:
    cost, gradient, hessian = objective.hessian(x, setup)
    movable = setup.low < setup.high
    gradient = jnp.where(movable, gradient, 0)
    hessian = jnp.where(movable[:, None] & movable, hessian, 0)
    unit = objective.natural_unit(x, diagonal(hessian), setup)
    blur = _blur(x, unit)
    slack = times(jnp.abs(hessian), blur / setup.unit)
    held, snapped = _held(x, gradient, slack, blur, setup)
    reduced = restrict(hessian, ~held)
    step, pivots = solve(reduced, jnp.where(held, 0, -gradient))
    eps = jnp.finfo(x.dtype).eps
    flatness = 1e3 * eps if objective.exact_curvature else eps**0.4
    definite = jnp.all(pivots > flatness * jnp.abs(diagonal(reduced)))
    target = jnp.where(definite, snapped + step * setup.unit, x)
    return _Newton(cost, gradient, hessian, unit, slack, held, pivots, definite, target)


def _dense(objective: Objective, x: Array, setup: Setup) -> Look:
    tol, eps = default_tol(x.dtype), jnp.finfo(x.dtype).eps
    State = tuple[Array, _Newton, Array, Array]

    def soft(first: _Newton, ratio: float) -> Array:
        size = _blur(x, first.unit) / setup.unit
        stiffest = jnp.max(diagonal(first.hessian) * size**2)
        return jnp.any(~first.held & (first.pivots * size**2 < ratio * stiffest))

    def unsure(state: State) -> Array:
        # A kink, or a valley whose curvature agreed by chance, needs the jitter on both sides.
        passes, first, steady, _ = state
        both_sides = soft(first, 100 * tol) | (not objective.program.smooth)
        return (passes == 0) | (steady & (passes < 2 + both_sides))

    # A loop, so that the Hessian is compiled once.
    def look_again(state: State) -> State:
        passes, first, _, _ = state
        blur = _blur(x, first.unit)
        jitter = jnp.maximum(1e-5 * blur, 8 * eps * jnp.abs(x)) * generic_direction(x.size, x.dtype)
        shift = jnp.where(first.held, 0, jnp.where(passes == 1, jitter, -jitter))
        point = jnp.where(passes == 0, x, jnp.clip(first.target + shift, setup.low, setup.high))
        new = _newton(objective, point, setup)
        first = jax.tree.map(lambda a, b: jnp.where(passes == 0, a, b), new, first)
        steady = new.definite & jnp.all(jnp.abs(new.pivots - first.pivots) <= 0.01 * first.pivots)
        steady &= jnp.all(jnp.abs(new.target - first.target) <= blur)
        return passes + 1, first, steady, new.target

    zeros, no = jnp.zeros_like(x), jnp.bool_(False)
    blank = _Newton(
        zeros[0], zeros, jnp.outer(zeros, zeros), zeros, zeros, zeros > 0, zeros, no, zeros
    )
    _, first, steady, target = jax.lax.while_loop(unsure, look_again, (jnp.int32(0), blank, no, x))

    blur = _blur(x, first.unit)
    target = jnp.where(jnp.abs(target) < 64 * eps * blur, 0, target)  # the jitter's own rounding
    polished = jnp.clip(target, setup.low, setup.high)
    cost = objective.value(polished, setup)
    noise = _noise(x / setup.unit, first.cost, first.gradient)
    regular = steady & jnp.all(jnp.abs(polished - target) <= blur) & jnp.isfinite(cost)
    # A long step that should lower the cost and raises it shows a wrong custom derivative.
    fall = dot(first.gradient, (x - polished) / setup.unit)
    far = jnp.any(jnp.abs(polished - x) > tol**-0.5 * blur)
    regular &= ~(far & (cost - first.cost > noise + jnp.abs(fall) / 100))
    # A cost can be noisier than its size suggests; a regular point's gradient knows better.
    better = (cost <= first.cost + noise) | (regular & (first.cost != 0))
    # Rounding alone, or the error of differences, can give a valley a slight and steady curvature.
    faint = jnp.any(~first.held & (first.pivots * (first.unit / setup.unit) ** 2 < 1e3 * noise))
    faint |= soft(first, 1e3 * eps if objective.exact_curvature else 1e-3)
    return Look(
        jnp.where(better, polished, x),
        jnp.where(better, cost, first.cost),
        regular,
        regular & ~faint,
        jnp.all(first.held | (jnp.abs(first.gradient) <= 100 * first.slack)),
        noise + dot(jnp.abs(diagonal(first.hessian)), (blur / setup.unit) ** 2),
        4 * jnp.abs(target - first.target) + blur,
        first.unit,
        ~first.held,
        setup.unit,
        first.gradient,
        first.hessian,
    )


def _matrix_free(objective: Objective, x: Array, setup: Setup) -> Look:
    """The lowest curvature by Lanczos' iteration, from Hessian-vector products."""
    tol, eps = default_tol(x.dtype), jnp.finfo(x.dtype).eps
    size = resolution(x, setup.unit, 1)
    cost, gradient = objective.gradient(x, setup)
    held, _ = _held(x, gradient, jnp.zeros_like(x), tol * size, setup)
    scale = jnp.where(held, 0, size)

    def curve(point: Array, direction: Array) -> Array:
        return scale * objective.curvature_along(point, scale * direction, setup)

    Three = tuple[Array, Array, Array]

    def lanczos(state: Three, _: None) -> tuple[Three, Three]:
        previous, current, beta = state
        product = curve(x, current)
        alpha = dot(product, current)
        rest = product - alpha * current - beta * previous
        norm = jnp.sqrt(dot(rest, rest))
        # Once the space is used up, repeating the last vector repeats a true eigenvalue's bound.
        fresh = norm > eps**0.5 * (jnp.abs(alpha) + beta)
        beta = jnp.where(fresh, norm, 0)
        return (current, jnp.where(fresh, rest / norm, current), beta), (current, alpha, beta)

    first = jnp.where(held, 0, generic_direction(x.size, x.dtype))
    first /= jnp.maximum(jnp.linalg.norm(first), eps)
    _, (basis, alphas, betas) = jax.lax.scan(
        lanczos, (first, first, cost * 0), length=_LANCZOS_STEPS
    )
    values, vectors = jnp.linalg.eigh(
        jnp.diag(alphas) + jnp.diag(betas[:-1], 1) + jnp.diag(betas[:-1], -1)
    )
    softest = vectors[:, 0] @ basis
    softest /= jnp.maximum(jnp.linalg.norm(softest), eps)

    def bend(side: Array) -> Array:
        shift = side * 10 * tol * scale * softest / jnp.maximum(jnp.max(jnp.abs(softest)), eps)
        return dot(softest, curve(jnp.clip(x + shift, setup.low, setup.high), softest))

    steady = jnp.all(
        jnp.abs(jax.lax.map(bend, jnp.array([-1, 1], x.dtype)) - values[0]) <= values[0] / 2
    )
    force = jnp.max(jnp.abs(jnp.where(held, 0, gradient) * size))
    reach = 1e4 * tol
    regular = (values[0] > 1e3 * eps * values[-1]) & steady & (force <= reach * values[0])
    return Look(
        x,
        cost,
        regular | jnp.all(held),
        jnp.all(held),  # a few products seldom reach a direction of no curvature
        force <= 1e3 * tol * jnp.max(jnp.abs(values)),
        _noise(x, cost, jnp.where(held, gradient, 0))
        + jnp.abs(values[-1]) * x.size * (100 * tol) ** 2,
        reach * size,
        setup.unit,
        ~held,
        size,
        gradient * size,
        jnp.where(held, 0, softest)[None],
    )


def certify(objective: Objective, x: Array, setup: Setup) -> Look:
    return (_dense if objective.size <= LARGEST_DENSE else _matrix_free)(objective, x, setup)


def effort(size: int) -> int:
    """About how many evaluations of the cost `certify` is worth."""
    return 4 * (size if size <= LARGEST_DENSE else _LANCZOS_STEPS)
