"""The quadratic program of one constrained step, with stiff springs in place of its constraints.

    minimize  g'd + d'Bd/2 + sum of min(0, k (c + Jd) - y)^2 / 2k   over   low <= d <= high

An equality's term has no `min`. With the last multipliers as y, a spring gives way only by their
change over its stiffness k (Wright, 1998). So redundant constraints need no care, and those that
cannot all be met are met by least squares.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdjax.methods.linalg import crossed, diagonal, product, restrict, swept, times

_BOLD = 8  # iterations, if there are so many times more parameters than constraints
_ITERATIONS = 10  # for each parameter and constraint; a linear program takes about two
_ROUNDING = 8  # last bits


class QuadraticProgram(NamedTuple):
    gradient: Array
    matrix: Array  # positive semidefinite
    values: Array
    jacobian: Array
    equal: np.ndarray
    stiffness: Array
    multipliers: Array
    low: Array
    high: Array


class _Guess(NamedTuple):
    step: Array
    working: Array  # the springs that are taken to act
    side: Array  # -1 or 1 for a parameter that is taken to be at its low or its high
    multipliers: Array
    left: Array  # iterations
    rounds: Array  # that are left, of solving again with better multipliers


def minimum(program: QuadraticProgram, side: Array, rounds: Array) -> tuple[Array, Array, Array]:
    """The step, its multipliers, and its sides, from a guess of those.

    Each iteration solves for a guess of what acts, and goes as far as the first obstacle. Where
    those are mostly bounds, the first few pass them all (Hintermüller, Ito and Kunisch, 2002).
    It is solved again for so many `rounds`, each with the multipliers of the last.
    """
    gradient, matrix, values, jacobian, equal, stiffness, _, low, high = program
    rounding, careful = _ROUNDING * jnp.finfo(low.dtype).eps, _ITERATIONS * (len(low) + len(values))

    def forces(step: Array, multipliers: Array) -> Array:
        return multipliers - stiffness * (values + product(jacobian, step))

    def slope(step: Array, force: Array, working: Array) -> Array:
        return gradient + times(matrix, step) - product(jacobian.T, jnp.where(working, force, 0))

    def improved(guess: _Guess) -> _Guess:
        step, working, side, multipliers, left, rounds = guess
        step, free = jnp.where(side < 0, low, jnp.where(side > 0, high, step)), side == 0
        whole = matrix + crossed(jacobian, jnp.where(working, stiffness, 0))
        ridge = diagonal(whole) * (len(low) * rounding) + jnp.finfo(low.dtype).tiny ** 0.5
        whole = restrict(whole + jnp.eye(len(low), dtype=low.dtype) * ridge, free)
        before = forces(step, multipliers)
        move = swept(whole, jnp.where(free, -slope(step, before, working), 0))
        target = step + move
        after = forces(target, multipliers)
        noise = rounding * (jnp.abs(multipliers) + stiffness * jnp.abs(values))
        acting = equal | (after > jnp.where(working, -noise, noise))
        beyond = jnp.sign(target - jnp.clip(target, low, high))
        presses = (slope(target, after, working) * side <= 0) | (low == high)
        new_side = jnp.where(free, beyond, jnp.where(presses, side, 0))
        settled = jnp.all(acting == working) & jnp.all(new_side == side)

        again = settled & (rounds > 0)
        to_spring = jnp.where(acting & ~working, before / (before - after), jnp.inf)
        to_wall = jnp.where(beyond != 0, (jnp.clip(target, low, high) - step) / move, jnp.inf)
        first = jnp.minimum(jnp.min(to_spring), jnp.min(to_wall))
        stops = (left <= careful) & (first < 1)
        return _Guess(
            jnp.clip(jnp.where(stops, step + jnp.maximum(first, 0) * move, target), low, high),
            jnp.where(stops, working | (to_spring <= first), acting),
            jnp.where(stops, jnp.where(to_wall <= first, beyond, side), new_side),
            jnp.where(again, jnp.where(working, after, 0), multipliers),
            jnp.where(settled & ~again, 0, left - 1),
            rounds - again,
        )

    bold = _BOLD * (_BOLD * len(values) <= len(low))
    zero, side = jnp.zeros_like(low), jnp.where(low == high, 1, side)
    working = equal | (forces(zero, program.multipliers) > 0)
    first = _Guess(zero, working, side, program.multipliers, jnp.int32(bold + careful), rounds)
    last = lax.while_loop(lambda guess: guess.left > 0, improved, first)
    found = forces(last.step, last.multipliers)
    return last.step, jnp.where(equal, found, jnp.maximum(found, 0)), last.side
