"""Linear algebra for one run. Tiny sizes are written out, so that they fuse across a batch."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

_WRITTEN_OUT = 100  # beyond it, a library's matrix product is quicker
_WRITTEN_OUT_FACTOR = 6  # a factorization has n**3 / 6 terms to compile
SWEPT = 16  # rows, up to which whole-matrix sweeps beat a library call for each run

platform = jax.make_user_context("cpu")  # that the program being traced will run on


def dot(left: Array, right: Array) -> Array:
    return jnp.sum(left * right)


def sums(terms: Sequence[ArrayLike]) -> list[Array]:
    """Each vector's sum, in one pass that stores none of them."""
    whole = list(jnp.broadcast_arrays(*terms))
    if platform.value != "cpu":  # on a GPU, one reduction of many overflows the shared memory
        return [jnp.sum(term, axis=0) for term in whole]
    zeros = [jnp.zeros((), whole[0].dtype)] * len(whole)
    return jax.lax.reduce(whole, zeros, lambda a, b: list(map(jnp.add, a, b)), (0,))


def times(symmetric: Array, vector: Array) -> Array:
    if len(vector) > _WRITTEN_OUT:
        return symmetric @ vector
    return jnp.sum(symmetric * vector[:, None], axis=0)


def product(matrix: Array, vector: Array) -> Array:
    return matrix @ vector if len(vector) > _WRITTEN_OUT else jnp.sum(matrix * vector, axis=1)


def crossed(matrix: Array, weights: Array) -> Array:
    """A'WA."""
    if matrix.shape[1] > SWEPT or len(matrix) > 2 * SWEPT:
        return (matrix.T * weights) @ matrix
    return jnp.sum((matrix * weights[:, None])[:, :, None] * matrix[:, None], axis=0)


def generic_direction(size: int) -> np.ndarray:
    """Entries of either sign and of size 0.5 to 1, along no axis or diagonal."""
    wave = np.cos(np.arange(1, size + 1) ** 2 * 2.4)
    return (wave + np.sign(wave)) / 2


def diagonal(matrix: Array) -> Array:
    return jnp.sum(jnp.where(jnp.eye(len(matrix), dtype=bool), matrix, 0), axis=0)


def restrict(matrix: Array, free: Array) -> Array:
    """The identity in the rows and columns that are not `free`."""
    return jnp.where(free[:, None] & free, matrix, jnp.eye(len(free), dtype=matrix.dtype))


def _eliminate(matrix: Array, rows: list[Array]) -> tuple[Array, Array]:
    size = len(matrix)
    upper = {(i, j): matrix[i, j] for i in range(size) for j in range(i, size)}
    ratios = {}
    for k in range(size):
        reciprocal = 1 / upper[k, k]
        for i in range(k + 1, size):
            ratios[k, i] = upper[k, i] * reciprocal
            rows[i] -= ratios[k, i] * rows[k]
            for j in range(i, size):
                upper[i, j] -= ratios[k, i] * upper[k, j]
        rows[k] *= reciprocal
    for k in reversed(range(size)):
        for i in range(k + 1, size):
            rows[k] -= ratios[k, i] * rows[i]
    return jnp.stack(rows), jnp.stack([upper[k, k] for k in range(size)])


def solve(matrix: Array, right: Array) -> tuple[Array, Array]:
    """Solve a positive definite system; also give the pivots of its LDL' factorization.

    A matrix that is not positive definite has a pivot that is not positive, or NaN.
    """
    if len(matrix) <= _WRITTEN_OUT_FACTOR:
        return _eliminate(matrix, [right[i] for i in range(len(matrix))])
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.scipy.linalg.cho_solve((factor, True), right), diagonal(factor) ** 2


def swept(matrix: Array, right: Array) -> Array:
    """Just the solution, for a caller that needs very many: LAPACK takes a batch one by one."""
    if not _WRITTEN_OUT_FACTOR < (size := len(matrix)) <= SWEPT:
        return solve(matrix, right)[0]
    rest, rows = jnp.concatenate([matrix, right[:, None]], axis=1), []
    for _ in range(size):
        rows.append(rest[0, 1:] / rest[0, 0])
        rest = rest[1:, 1:] - rest[1:, :1] * rows[-1]
    found = rows.pop()
    for row in reversed(rows):
        found = jnp.concatenate([row[-1:] - dot(row[:-1], found), found])
    return found


def inverse(matrix: Array) -> tuple[Array, Array]:
    return solve(matrix, jnp.eye(len(matrix), dtype=matrix.dtype))
