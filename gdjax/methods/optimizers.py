"""optax optimizers, by name or as objects, traced into first-order methods."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax import GradientTransformation as Optimizer

from gdjax.errors import Error, suggest
from gdjax.methods.first_order import FirstOrder
from gdjax.problem.cells import PerCell
from gdjax.problem.layout import Layout, is_number
from gdjax.problem.mistakes import explain
from gdjax.problem.program import Data, Program, trace
from gdjax.storage import Record

DEFAULT_RATE = 0.01


def _gd(learning_rate: float) -> Optimizer:
    return optax.sgd(learning_rate)


def _momentum(learning_rate: float, momentum: float = 0.9, nesterov: bool = False) -> Optimizer:
    return optax.sgd(learning_rate, momentum, nesterov)


@functools.cache
def optimizers() -> dict[str, Callable[..., Optimizer]]:
    """Every first-order optimizer that optax names, and the two of the classroom."""
    found = {"gd": _gd, "momentum": _momentum}
    for name, maker in sorted(vars(optax).items()):
        home = getattr(getattr(maker, "func", maker), "__module__", None)
        if home == optax.adam.__module__ and name.islower() and name != "lbfgs":
            found[name] = maker
    return found


@functools.cache
def settings_of(name: str) -> list[str]:
    return list(inspect.signature(optimizers()[name]).parameters)


def _schedule_setting(value: Any, max_steps: int) -> Any:
    """In YAML and JSON, the steps that key a schedule's boundaries come as text."""
    if isinstance(value, list):
        return [_schedule_setting(item, max_steps) for item in value]
    if isinstance(value, Mapping) and "schedule" in value:
        return _schedule(dict(value), max_steps)
    if isinstance(value, Mapping):
        return {int(key) if str(key).isdecimal() else key: item for key, item in value.items()}
    return value


def _schedule(spec: Record, max_steps: int) -> optax.Schedule:
    known = {n.removesuffix("_schedule"): n for n in optax.__all__ if n.islower()}
    known = {k: n for k, n in known.items() if n in vars(optax.schedules) and "inject" not in n}
    settings = {key: _schedule_setting(value, max_steps) for key, value in spec.items()}
    name = str(settings.pop("schedule", "")).removesuffix("_schedule")
    if name not in known:
        message = f"learning_rate has no schedule {name!r}. {suggest(name, known)}"
        raise Error(message, "learning_rate")
    maker = getattr(optax, known[name])
    accepted = inspect.signature(maker).parameters
    for length in {"decay_steps", "transition_steps"} & set(accepted):
        settings.setdefault(length, max_steps)
    try:
        return maker(**settings)
    except (TypeError, ValueError) as failure:
        message = f"learning_rate: {failure}. The {name} schedule takes {', '.join(accepted)}."
        raise Error(message, "learning_rate") from None


def _storable(leaf: Array) -> Array:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _is_key(leaf: Array) -> bool:
    return jax.dtypes.issubdtype(getattr(leaf, "dtype", float), jax.dtypes.prng_key)


def _trace(
    make: Callable[..., Optimizer],
    count: int,
    layout: Layout,
    dtype: np.dtype,
    vectors: bool = False,
) -> tuple[Program, Data, Program, Data]:
    """Trace `make(*numbers)`. It sees the user's own pytree, as layer-wise optimizers must."""
    x = jax.ShapeDtypeStruct((layout.size,), dtype)
    number = jax.ShapeDtypeStruct((), dtype)

    def as_tree(flat: Array) -> optax.Params:
        tree = layout.unflatten(flat)
        return jax.tree.map(jnp.atleast_1d, tree) if vectors else tree

    def initial(point: Array, *numbers: Array) -> optax.OptState:
        return make(*numbers).init(as_tree(point))

    examples, tree = jax.tree.flatten(jax.eval_shape(initial, x, *[number] * count))

    def begin(*inputs: Array) -> list[Array]:
        return [_storable(leaf) for leaf in jax.tree.leaves(initial(*inputs))]

    def update(point: Array, cost: Array, gradient: Array, *rest: Array) -> list[Array]:
        stored, numbers = rest[: len(examples)], rest[len(examples) :]
        restored = [
            jax.random.wrap_key_data(leaf) if _is_key(example) else leaf
            for leaf, example in zip(stored, examples, strict=True)
        ]
        state = jax.tree.unflatten(tree, restored)
        optimizer = optax.with_extra_args_support(make(*numbers))
        change, state = optimizer.update(as_tree(gradient), state, as_tree(point), value=cost)
        flat = jnp.concatenate([jnp.ravel(leaf) for leaf in layout.leaves(change)])
        leaves = zip(jax.tree.leaves(state), stored, strict=True)
        return [flat.astype(dtype), *(jnp.asarray(_storable(a), b.dtype) for a, b in leaves)]

    first, first_data = trace(begin, [x, *[number] * count], dtype)
    stored = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in first.outputs]
    return first, first_data, *trace(update, [x, number, x, *stored, *[number] * count], dtype)


def _trace_named(
    name: str, traced: tuple[str, ...], static: tuple[Any, ...], layout: Layout, dtype: np.dtype
) -> tuple[Program, Data, Program, Data]:
    def make(*numbers: Array) -> Optimizer:
        return optimizers()[name](**dict(static), **dict(zip(traced, numbers, strict=True)))

    return _trace(make, len(traced), layout, dtype, vectors=name == "sm3")  # it fails on a scalar


_trace_named_once = functools.lru_cache(maxsize=64)(_trace_named)


@functools.cache
def is_numeric(name: str, setting: str) -> bool:
    """Whether a setting may be a traced number, so that changing it compiles nothing."""
    default = inspect.signature(optimizers()[name]).parameters[setting].default
    if setting == "learning_rate":
        return True
    if isinstance(default, int) or setting == "key":
        return False
    static = tuple(_defaults(name, {setting: None}).items())
    try:
        _trace_named(name, (setting,), static, Layout.by_name({"x": ()}), np.dtype("float32"))
    except Exception:  # the optimizer branches on it
        return False
    return True


def _defaults(name: str, given: Record) -> Record:
    defaults = {"learning_rate": 1.0 if name == "adadelta" else DEFAULT_RATE, "key": 0}
    return {k: v for k, v in defaults.items() if k in settings_of(name) and k not in given}


def named(
    name: str, given: Record, layout: Layout, dtype: np.dtype, bounded: bool, steps: int
) -> tuple[FirstOrder, Data]:
    """The optimizer `name`. A numeric setting may be a `PerCell` of values."""
    for setting in given:
        if setting not in settings_of(name):
            known = suggest(setting, settings_of(name))
            raise Error(f"The method {name} has no setting {setting!r}. {known}", "method")
    settings = {**_defaults(name, given), **given}
    if isinstance(settings.get("learning_rate"), Mapping):
        settings["learning_rate"] = _schedule(settings["learning_rate"], steps)
    numbers = {
        key: np.asarray(value, dtype) if is_number(value) else value.astype(dtype)
        for key, value in settings.items()
        if (is_number(value) or isinstance(value, PerCell)) and is_numeric(name, key)
    }
    static = tuple(item for item in settings.items() if item[0] not in numbers)
    # A schedule or a mask may have captured data, so those are traced on every call.
    plain = all(isinstance(value, int | float | str | None) for _, value in static)
    try:
        tracer = _trace_named_once if plain else _trace_named
        begin, begin_data, update, update_data = tracer(name, tuple(numbers), static, layout, dtype)
    except Exception as failure:
        raise explain(failure, "method") from failure
    values = tuple(numbers.values())
    return FirstOrder(bounded, begin, update), (values + begin_data, values + update_data)


def from_object(
    transformation: Optimizer, layout: Layout, dtype: np.dtype, bounded: bool
) -> tuple[FirstOrder, Data]:
    try:
        begin, begin_data, update, update_data = _trace(lambda: transformation, 0, layout, dtype)
    except Exception as failure:
        if "value_fn" in str(failure):
            message = "method has a line search of its own. Use method='lbfgs' or 'bfgs'."
            raise Error(message, "method") from None
        raise explain(failure, "method") from failure
    return FirstOrder(bounded, begin, update), (begin_data, update_data)
