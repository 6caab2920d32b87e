"""Limited-memory BFGS with box bounds, for up to millions of parameters."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from gdjax.methods.linalg import sums
from gdjax.methods.line_search import QuasiNewton, Secant

PAIRS = 6  # more seldom save as many steps as they cost in memory traffic
_SLOTS = PAIRS + 1  # one is scratch, so that a step is written without a branch


class History(NamedTuple):
    """A ring of steps S and gradient changes Y, in units, with their inner products."""

    ring: Array  # (slot, s or y, parameter)
    crossed: Array  # S Y'
    squared: Array  # Y Y'
    pulls: Array  # the ring times the last gradient
    stored: Array  # how many pairs have been taken in


def _products(ring: Array, vector: Array) -> Array:
    return jnp.stack(sums([ring[at] * vector for at in np.ndindex(_SLOTS, 2)])).reshape(-1, 2)


@dataclass(frozen=True)
class LBFGS(QuasiNewton[History]):
    """BFGS from the last few steps only, for many parameters.

    H g = c g + S'p - c Y'u, the compact form of Byrd, Nocedal and Schnabel (1994).

    With R the upper triangle of S Y', D its diagonal and c = s'y / y'y for the newest pair:
    u = R⁻¹ S g, and p = R⁻ᵀ ((D + c Y Y') u - c Y g). It reads the history in a few wide passes,
    where the two-loop recursion makes forty narrow ones.
    """

    floor: ClassVar[float] = 0.1

    def state_size(self, size: int) -> int:
        return 2 * _SLOTS * size + _SLOTS**2

    def no_curvature(self, start: Array) -> History:
        ring = jnp.zeros((_SLOTS, 2, start.size), start.dtype)
        products = jnp.zeros((_SLOTS, _SLOTS), start.dtype)
        return History(ring, products, products, products[:, :2], jnp.int32(0))

    def learn(self, history: History, secant: Secant) -> tuple[History, Array, Array]:
        step, change, gradient, use = secant
        head, count = history.stored % _SLOTS, history.stored + use
        step, change = jnp.where(use, step, 0), jnp.where(use, change, 0)
        ring = jax.lax.dynamic_update_index_in_dim(history.ring, jnp.stack([step, change]), head, 0)
        pulls = _products(ring, gradient)
        if self.bounded:
            newest = _products(ring, change)
        else:  # the change is a difference of two gradients, which saves a pass over the ring
            own = jnp.stack([jnp.sum(step * change), jnp.sum(change * change)])
            newest = (pulls - history.pulls).at[head].set(own)
        crossed = history.crossed.at[:, head].set(newest[:, 0])
        squared = history.squared.at[:, head].set(newest[:, 1]).at[head].set(newest[:, 1])

        age = count - PAIRS + jnp.arange(PAIRS, dtype=jnp.int32)
        order, known = age % _SLOTS, age >= 0
        both = known[:, None] & known
        identity = jnp.eye(PAIRS, dtype=step.dtype)
        upper = jnp.triu(jnp.where(both, crossed[order][:, order], identity))
        gram = jnp.where(both, squared[order][:, order], 0)
        scale = jnp.where(count > 0, upper[-1, -1] / gram[-1, -1], 1)
        u = solve_triangular(upper, jnp.where(known, pulls[order, 0], 0))
        pull = jnp.where(known, pulls[order, 1], 0)
        p = solve_triangular(upper, jnp.diag(upper) * u + scale * (gram @ u - pull), trans="T")
        weights = jnp.zeros_like(pulls).at[order].set(jnp.stack([p, -scale * u], axis=1))
        # Written out, the sum fuses into one pass; a matrix product would copy the ring.
        newton = scale * gradient + sum(weights[at] * ring[at] for at in np.ndindex(_SLOTS, 2))
        return History(ring, crossed, squared, pulls, count), newton, count > 0
