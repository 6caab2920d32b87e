"""The JAX settings that gdjax works under, held for one thread and one call at a time."""

import contextlib
import pickle
import threading
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax._src import dtypes

DOUBLE: np.dtype = np.dtype(np.float64)
SINGLE: np.dtype = np.dtype(np.float32)

_canonicalize: Any = getattr(dtypes, "canonicalize_value", None)
_views: dict[int, dict[int, tuple[np.ndarray, np.ndarray]]] = {}  # by thread, and then by array
_lock = threading.Lock()


def _canonicalize_view(value: object) -> object:
    if type(value) is np.ndarray and (views := _views.get(threading.get_ident())) is not None:
        value = views.setdefault(id(value), (value, value.view()))[1]
    return _canonicalize(value)


@contextlib.contextmanager
def _arrays_apart() -> Iterator[None]:
    """Show JAX a view of each NumPy array, in place of the user's own.

    JAX remembers an array's conversion by the array's identity, whatever the precision. The user's
    float32 calls would hand us rounded data, and our float64 traces would break those calls.
    """
    thread = threading.get_ident()
    if thread in _views or _canonicalize is None:
        yield
        return
    try:
        with _lock:
            _views[thread] = {}
            dtypes.canonicalize_value = _canonicalize_view  # type: ignore[assignment]
        yield
    finally:
        with _lock:
            _views.pop(thread, None)
            if not _views:
                dtypes.canonicalize_value = _canonicalize


@contextlib.contextmanager
def precision(dtype: np.dtype) -> Iterator[None]:
    # On a GPU, float32 matrix products would otherwise keep only three digits.
    with jax.enable_x64(dtype == DOUBLE), jax.default_matmul_precision("highest"), _arrays_apart():
        yield


def unpickled(pickled: bytes) -> Any:
    """Under JAX's default, a float64 array in it would come back rounded."""
    with jax.enable_x64(True):
        return pickle.loads(pickled)
