"""Limited-memory BFGS with box bounds, for up to millions of parameters."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from gdjax.methods.line_search import QuasiNewton

PAIRS = 10
_SLOTS = PAIRS + 1  # one is scratch, so that a step is written without a branch


class History(NamedTuple):
    """A ring of steps S and gradient changes Y, in units, with their inner products."""

    steps: Array
    changes: Array
    crossed: Array  # S Y'
    squared: Array  # Y Y'
    count: Array


@dataclass(frozen=True)
class LBFGS(QuasiNewton):
    """H g = c g + S'p - c Y'u, the compact form of Byrd, Nocedal and Schnabel (1994).

    With R the upper triangle of S Y', D its diagonal and c = s'y / y'y for the newest pair:
    u = R⁻¹ S g, and p = R⁻ᵀ ((D + c Y Y') u - c Y g). It reads the history in a few wide passes,
    where the two-loop recursion makes forty narrow ones.
    """

    floor: ClassVar[float] = 0.1

    def state_size(self, size: int) -> int:
        return 2 * _SLOTS * size + _SLOTS**2

    def no_curvature(self, start: Array) -> History:
        ring = jnp.zeros((_SLOTS, start.size), start.dtype)
        products = jnp.zeros((_SLOTS, _SLOTS), start.dtype)
        return History(ring, ring, products, products, jnp.int32(0))

    def learn(
        self, history: History, step: Array, change: Array, use: Array, gradient: Array, unit: Array
    ) -> tuple[History, Array, Array]:
        head, count = history.count % _SLOTS, history.count + use
        step, change = jnp.where(use, step / unit, 0), jnp.where(use, change * unit, 0)
        gradient = gradient * unit
        steps = jax.lax.dynamic_update_index_in_dim(history.steps, step, head, 0)
        changes = jax.lax.dynamic_update_index_in_dim(history.changes, change, head, 0)
        crossed = history.crossed.at[:, head].set(steps @ change)
        newest = changes @ change
        squared = history.squared.at[:, head].set(newest).at[head].set(newest)

        age = count - PAIRS + jnp.arange(PAIRS, dtype=jnp.int32)
        order, known = age % _SLOTS, age >= 0
        both = known[:, None] & known
        upper = jnp.triu(
            jnp.where(both, crossed[order][:, order], jnp.eye(PAIRS, dtype=step.dtype))
        )
        gram = jnp.where(both, squared[order][:, order], 0)
        scale = jnp.where(count > 0, upper[-1, -1] / gram[-1, -1], 1)
        u = solve_triangular(upper, jnp.where(known, (steps @ gradient)[order], 0))
        pull = jnp.where(known, (changes @ gradient)[order], 0)
        p = solve_triangular(upper, jnp.diag(upper) * u + scale * (gram @ u - pull), trans="T")
        blank = jnp.zeros(_SLOTS, step.dtype)
        newton = (
            scale * gradient
            + blank.at[order].set(p) @ steps
            - blank.at[order].set(scale * u) @ changes
        )
        return History(steps, changes, crossed, squared, count), newton * unit, count > 0
