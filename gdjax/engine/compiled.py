"""A bounded cache of compiled programs, and calls to them."""

import contextlib
import functools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import JaxprEqn, jaxpr_as_fun

from gdjax.engine.callbacks import with_whole_numbers
from gdjax.methods.linalg import platform
from gdjax.problem import jaxprs
from gdjax.problem.mistakes import explain
from gdjax.problem.precision import precision
from gdjax.problem.primitives import CALLBACKS

Built = TypeVar("Built")

_KEPT = 192
_BARRIERS = ("optimization_barrier", "remat2", "checkpoint")

_built: OrderedDict[Hashable, Any] = OrderedDict()
_lock = threading.RLock()


def cached(
    key: Hashable,
    device: Any,
    shared: list[Any],
    own: list[Any],
    dtype: np.dtype,
    build: Callable[[], Built],
) -> Built:
    """What `build` gives, made once for each key and set of shapes, for any number of cells."""
    shapes = [(a.shape, a.dtype) for a in shared] + [(a.shape[1:], a.dtype) for a in own]
    key = key, device, tuple(shapes)
    with _lock:
        if (built := _built.get(key)) is None:
            # The user's function was traced under the user's rules; these are for our own code.
            with (
                precision(dtype),
                platform(device.platform),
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


def _cpu_options(equations: list[JaxprEqn], lanes: int, slight: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
    # JAX 0.10 drops optimization barriers before it fuses, which is when ours matter. But it aborts
    # the process on one that is kept over several values, as a checkpoint's is.
    barriers = [e for e in equations if e.primitive.name in _BARRIERS]
    if barriers and all(len(e.invars) == 1 and not e.params for e in barriers):
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    if jax.__version_info__ < (0, 11) and lanes < 64:
        # The older code generator takes half the time, and loses only on wide pools.
        options["xla_cpu_use_fusion_emitters"] = False
    if slight:
        options["xla_backend_optimization_level"] = 0
    return options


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
    jit = functools.partial(jax.jit, out_shardings=place, donate_argnums=(0,) * donate)
    traced = jit(function).trace(*shapes)
    equations = list(jaxprs.equations(traced.jaxpr.jaxpr))
    if jax.enable_x64.value and any(e.primitive.name in CALLBACKS for e in equations):
        flat = jaxpr_as_fun(jaxprs.rewritten(traced.jaxpr, with_whole_numbers))
        tree = jax.tree.structure(traced.out_info)
        whole = jit(lambda *given: jax.tree.unflatten(tree, flat(*jax.tree.leaves(given))))
        traced = whole.trace(*shapes)
    lowered = traced.lower()
    if device.platform == "cpu":
        # The options are XLA's internals. One that is gone may cost speed, and nothing else.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return lowered.compile(_cpu_options(equations, lanes, slight))
    return lowered.compile()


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
