"""How a model's matrix is stored and solved: whole, or as a block for each group of a joint fit."""

from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods import linalg


class Dense(tuple[()]):
    """It has no settings, so all are equal."""

    def shape(self, size: int) -> tuple[int, ...]:
        return size, size

    def times(self, matrix: Array, vector: Array) -> Array:
        return linalg.times(matrix, vector)

    def diagonal(self, matrix: Array) -> Array:
        return linalg.diagonal(matrix)

    def solve(self, matrix: Array, added: Array, free: Array, right: Array) -> tuple[Array, Array]:
        """Over the `free` parameters, with more `added` to the diagonal; and the pivots."""
        damped = matrix + jnp.eye(len(added), dtype=added.dtype) * added
        return linalg.solve(linalg.restrict(damped, free), jnp.where(free, right, 0))


@dataclass(frozen=True)
class Arrow:
    """A sum of (group, slot, slot) blocks, which overlap only in the shared parameters.

    A slot is a parameter of one group's model. Each group's own are eliminated first, as in bundle
    adjustment, so that time and memory grow only as the groups do.
    """

    groups: int
    first: tuple[int, ...]  # each slot's place in the flat vector, for the first group
    stride: tuple[int, ...]  # and from one group to the next; 0 where it is shared

    @cached_property
    def own(self) -> np.ndarray:
        return np.flatnonzero(self.stride)

    @cached_property
    def shared(self) -> np.ndarray:
        return np.flatnonzero(np.equal(self.stride, 0))

    @cached_property
    def slots(self) -> np.ndarray:
        """(group, slot): places in the flat vector."""
        return np.arange(self.groups)[:, None] * np.array([self.stride]) + np.array([self.first])

    @property
    def size(self) -> int:
        return self.groups * len(self.own) + len(self.shared)

    def flat(self, table: np.ndarray) -> np.ndarray:
        """From (..., group, slot), in which a shared slot is the same for every group."""
        found = np.empty((*table.shape[:-2], self.size), table.dtype)
        found[..., self.slots] = table
        return found

    def total(self, table: Array) -> Array:
        """From (group, slot), with a shared slot summed over the groups."""
        return self._joined(table[:, self.own], table[:, self.shared].sum(axis=0))

    def _joined(self, own: Array, shared: Array) -> Array:
        """As a gather, which XLA does far quicker than a scatter."""
        places = np.append(self.slots[:, self.own], self.slots[0, self.shared])
        return jnp.concatenate([own.ravel(), shared])[np.argsort(places)]

    def shape(self, size: int) -> tuple[int, ...]:
        return self.groups, len(self.first), len(self.first)

    def times(self, matrix: Array, vector: Array) -> Array:
        return self.total(jnp.sum(matrix * vector[self.slots][:, None], axis=2))

    def diagonal(self, matrix: Array) -> Array:
        return self.total(jax.vmap(linalg.diagonal)(matrix))

    def solve(self, matrix: Array, added: Array, free: Array, right: Array) -> tuple[Array, Array]:
        own, shared = self.slots[:, self.own], self.slots[0, self.shared]
        kept = free[self.slots]
        matrix = jnp.where(kept[:, :, None] & kept[:, None], matrix, 0)
        added, right = jnp.where(free, added, 1), jnp.where(free, right, 0)

        def damped_solve(block: Array, added: Array, right: Array) -> tuple[Array, Array]:
            if not len(block):  # nothing is shared, or all is
                return right, added
            return linalg.solve(block + jnp.eye(len(added), dtype=added.dtype) * added, right)

        rest, pull = matrix[:, self.shared][:, :, self.shared].sum(axis=0), right[shared]
        inner, border = (matrix[:, self.own][:, :, part] for part in (self.own, self.shared))
        both = jnp.concatenate([border, right[own][:, :, None]], axis=2)
        solved, pivots = jax.vmap(damped_solve)(inner, added[own], both)
        taken = jnp.sum(border[:, :, :, None] * solved[:, :, None], axis=(0, 1))
        step, last = damped_solve(rest - taken[:, :-1], added[shared], pull - taken[:, -1])
        follow = solved[..., -1] - jnp.sum(solved[..., :-1] * step, axis=2)
        return self._joined(follow, step), self._joined(pivots, last)


Form = Dense | Arrow
