"""Compiling programs, side by side where they are independent, and a bounded cache of them."""

import contextlib
import contextvars
import functools
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar, cast

import jax
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, jaxpr_as_fun
from jax.stages import Compiled

from gdjax.engine import rewrites
from gdjax.methods.linalg import platform
from gdjax.problem import jaxprs
from gdjax.problem.mistakes import explain
from gdjax.problem.precision import precision
from gdjax.problem.primitives import CALLBACKS

Built = TypeVar("Built")
Buffer = np.ndarray | jax.Array
LARGE_BYTES = 1 << 16  # a smaller array travels with each call quicker than it is placed
AHEAD = "gdjax-compiling"  # the name of a thread that compiles what will be needed soon
_KEPT = 256  # programs, of about a megabyte each
_WIDE = 64  # lanes, from which JAX 0.10's newer code generator repays taking twice as long
_BARRIERS = ("optimization_barrier", "remat2", "checkpoint")

_built: OrderedDict[Hashable, tuple[threading.Lock, list[object]]] = OrderedDict()
_copies: dict[Hashable, Buffer] = {}
_lock = threading.Lock()
_waiting = contextvars.ContextVar[list[Callable[[], object]]]("waiting")


def cached(key: Hashable, device: jax.Device, dtype: np.dtype, build: Callable[[], Built]) -> Built:
    """What `build` gives, made once for each key. Other keys do not wait for it."""
    key = key, device
    with _lock:
        building, found = _built.setdefault(key, (threading.Lock(), []))
        _built.move_to_end(key)
        if len(_built) > _KEPT:
            _built.popitem(last=False)
    with building:
        if not found:
            try:
                # The user's function was traced under the user's rules; these are for our own code.
                with (
                    precision(dtype),
                    platform(device.platform),
                    jax.numpy_rank_promotion("allow"),
                    jax.numpy_dtype_promotion("standard"),
                ):
                    found.append(build())
            except Exception as failure:
                raise explain(failure, "cost") from failure
    return cast(Built, found[0])


@contextlib.contextmanager
def running(dtype: np.dtype) -> Iterator[None]:
    """Around calls of programs. What they raise comes from the user's cost."""
    try:
        with jax.enable_x64(dtype == np.float64):
            yield
    except (jax.errors.JaxRuntimeError, ValueError) as failure:
        raise explain(failure, "cost") from failure


@contextlib.contextmanager
def meanwhile(*builds: Callable[[], object]) -> Iterator[None]:
    """Programs that will be needed soon. Whenever XLA is busy, Python traces the next of them.

    Where nothing has to be compiled, they cost nothing.
    """
    token = _waiting.set([*builds, *_waiting.get(())])
    try:
        yield
    finally:
        _waiting.get().clear()
        _waiting.reset(token)


def _build_waiting() -> None:
    with contextlib.suppress(Exception):  # whoever needs that program will meet its error
        while True:
            _waiting.get().pop(0)()


def _cpu_options(equations: list[JaxprEqn], lanes: int, effort: int) -> dict[str, str | int]:
    options: dict[str, str | int] = {"xla_cpu_prefer_vector_width": 512}
    # JAX 0.10 drops optimization barriers before it fuses, which is when ours matter. But it aborts
    # the process on one that is kept over several values, as a checkpoint's is.
    barriers = [e for e in equations if e.primitive.name in _BARRIERS]
    if barriers and all(len(e.invars) == 1 and not e.params for e in barriers):
        options["xla_disable_hlo_passes"] = "cse_barrier_expander"
    if jax.__version_info__ < (0, 11) and lanes < _WIDE:
        options["xla_cpu_use_fusion_emitters"] = False
    if effort < 2:
        options["xla_backend_optimization_level"] = effort
    return options


def _unflattened(flat: Callable, tree: jax.tree_util.PyTreeDef, *given: object) -> object:
    return jax.tree.unflatten(tree, flat(*jax.tree.leaves(given)))


def compile_for(
    device: jax.Device,
    lanes: int,
    function: Callable[..., object],
    *examples: object,
    donate: bool = False,
    effort: int = 2,
) -> Compiled:
    """With `donate`, the first argument's memory is reused for the result. A program that does
    little work does not repay the full `effort` of optimizing it, and takes 1 or 0."""
    place = jax.device_put(False, device).sharding  # JAX's versions differ on how to name one
    shaped = functools.partial(jax.ShapeDtypeStruct, sharding=place)
    shapes = jax.tree.map(lambda a: shaped(a.shape, a.dtype), examples)
    jit = functools.partial(jax.jit, out_shardings=place, donate_argnums=(0,) * donate)
    traced = jit(function).trace(*shapes)
    equations = list(jaxprs.equations(traced.jaxpr.jaxpr))
    calls_back = jax.enable_x64.value and any(e.primitive.name in CALLBACKS for e in equations)
    parallel = device.platform == "cpu" and any(map(rewrites.is_parallel, equations))
    rules = [rewrites.with_whole_numbers] * calls_back + [rewrites.one_matrix_at_a_time] * parallel
    for rule in rules:
        flat = jaxpr_as_fun(jaxprs.rewritten(traced.jaxpr, rule))
        whole = functools.partial(_unflattened, flat, jax.tree.structure(traced.out_info))
        traced = jit(functools.wraps(function)(whole)).trace(*shapes)
    lowered = traced.lower()
    if _waiting.get(None):
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=[_build_waiting], name=AHEAD).start()
    if device.platform == "cpu":
        # The options are XLA's internals. One that is gone may cost speed, and nothing else.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            return lowered.compile(_cpu_options(equations, lanes, effort))
    return lowered.compile()


def placed(arrays: Sequence[Buffer], device: jax.Device) -> list[Buffer]:
    """`arrays` as a program on `device` takes them."""

    def is_ready(a: Buffer) -> bool:
        return a.devices() == {device} if isinstance(a, Array) else a.nbytes < LARGE_BYTES

    return [array if is_ready(array) else jax.device_put(array, device) for array in arrays]


def resident(arrays: Sequence[Buffer], device: jax.Device) -> list[Buffer]:
    """Likewise, for arrays that never change: each crosses to or from a GPU once in its life."""

    def kept(array: Buffer) -> Buffer:
        if (key := (id(array), device, jax.enable_x64.value)) in _copies:
            return _copies[key]
        [copy] = placed([array], device)
        homes = {device, *(array.devices() if isinstance(array, Array) else ())}
        # On a CPU, the copy may be a view that would keep the array alive.
        if copy is not array and any(home.platform != "cpu" for home in homes):
            _copies[key] = copy
            weakref.finalize(array, _copies.pop, key, None)
        return copy

    return list(map(kept, arrays))
