"""The JAX settings that gdjax works under, held for one thread and one call at a time."""

import contextlib
from collections.abc import Iterator

import jax
import numpy as np

DOUBLE: np.dtype = np.dtype(np.float64)
SINGLE: np.dtype = np.dtype(np.float32)


@contextlib.contextmanager
def precision(dtype: np.dtype) -> Iterator[None]:
    # On a GPU, float32 matrix products would otherwise keep only three digits.
    with jax.enable_x64(dtype == DOUBLE), jax.default_matmul_precision("highest"):
        yield
