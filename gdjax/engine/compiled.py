"""A bounded cache of compiled programs, and calls to them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np

from gdjax.problem.mistakes import explain
from gdjax.problem.precision import precision

Built = TypeVar("Built")

_KEPT = 192
_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # JAX 0.10 drops optimization barriers before it fuses, which is when they matter.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}

_built: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()


def cached(
    key: Hashable, shared: list[Any], own: list[Any], dtype: np.dtype, build: Callable[[], Built]
) -> Built:
    """What `build` gives, made once for each key and set of shapes, for any number of cells."""
    shapes = [(a.shape, a.dtype) for a in shared] + [(a.shape[1:], a.dtype) for a in own]
    key = key, tuple(shapes)
    with _lock:
        if (built := _built.get(key)) is None:
            # The user's function was traced under the user's rules; these are for our own code.
            with (
                precision(dtype),
                jax.numpy_rank_promotion("allow"),
                jax.numpy_dtype_promotion("standard"),
            ):
                try:
                    built = _built[key] = build()
                except Exception as failure:
                    raise explain(failure, "cost") from failure
            if len(_built) > _KEPT:
                _built.popitem(last=False)
        _built.move_to_end(key)
    return built


def compile_for(
    device: Any,
    lanes: int,
    function: Callable[..., Any],
    *examples: Any,
    donate: bool = False,
    slight: bool = False,
) -> Callable[..., Any]:
    """With `donate`, the first argument's memory is reused for the result. A `slight` program
    does too little work to repay optimizing its machine code."""
    place = jax.device_put(False, device).sharding  # JAX's versions differ on how to name one
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=place), examples
    )
    options: Any = dict(_CPU_OPTIONS) if device.platform == "cpu" else None
    if options and jax.__version_info__ < (0, 11) and lanes < 64:
        # The older code generator takes half the time, and loses only on wide pools.
        options["xla_cpu_use_fusion_emitters"] = False
    if options and slight:
        options["xla_backend_optimization_level"] = 0
    return (
        jax.jit(function, out_shardings=place, donate_argnums=(0,) * donate)
        .lower(*shapes)
        .compile(options)
    )


def placed(arrays: list[Any], device: Any) -> list[Any]:
    """`arrays` as a program on `device` takes them. Small NumPy ones travel with each call."""
    return [
        array
        if (array.devices() == {device} if isinstance(array, jax.Array) else array.nbytes < 1 << 16)
        else jax.device_put(array, device)
        for array in arrays
    ]


def padded(rows: np.ndarray, capacity: int) -> np.ndarray:
    """`rows`, then copies of the last one: a point that is known to be safe to evaluate."""
    if len(rows) == capacity:
        return rows
    table = np.empty((capacity, *rows.shape[1:]), rows.dtype)
    table[: len(rows)], table[len(rows) :] = rows, rows[-1]
    return table
