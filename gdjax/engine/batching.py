"""One run's function, applied to every lane in a form that XLA compiles well for a CPU.

Two things differ from `jax.vmap`. The lanes stay along the last axis of every value, where vmap
would put a run's two or ten parameters innermost and leave the vector registers half empty. And
a value that is costly and used twice is stored, where XLA would compute it again for each use.
"""

import collections
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from gdjax.engine.trigonometry import VECTORIZED
from gdjax.problem.jaxprs import bind, equations
from gdjax.problem.primitives import names

_ALWAYS_STORED = names("div exp log sqrt pow tanh")  # by XLA itself
_ELEMENTWISE = _ALWAYS_STORED | names(
    "add add_any sub mul neg abs max min select_n integer_pow and or not lt le gt ge eq ne "
    "is_finite convert_element_type square sin cos sign"
)
_FOLDS = {"reduce_sum": lax.add, "reduce_max": lax.max, "reduce_min": lax.min}
_FOLDS |= {"reduce_and": lax.bitwise_and, "reduce_or": lax.bitwise_or}
_ALONG_AXES = names("slice squeeze concatenate stack split unstack")
_INLINED = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}  # derivatives are taken by now
_PLAIN = (
    _ELEMENTWISE | _ALONG_AXES | {*_FOLDS, *_INLINED} | names("broadcast_in_dim transpose iota")
)
_LONGEST_FOLD = 32  # shorter reductions are written out, so that they too run across lanes
_WORTH_STORING = 12  # operations an element


class _Value(NamedTuple):
    array: Any
    varies: bool  # from lane to lane
    work: int = 0  # operations an element since the last stored value


def _in_every_lane(value: _Value, lanes: int) -> Array:
    shape, axes = (*jnp.shape(value.array), lanes), range(jnp.ndim(value.array))
    return value.array if value.varies else lax.broadcast_in_dim(value.array, shape, axes)


def _across(equation: JaxprEqn, given: list[_Value], lanes: int) -> list[Array]:
    name = equation.primitive.name

    def widen(value: _Value, axes: Sequence[int]) -> Array:
        output: Any = equation.outvars[0].aval
        last = (output.ndim,) * value.varies
        return lax.broadcast_in_dim(value.array, (*output.shape, lanes), (*axes, *last))

    if name in VECTORIZED and given[0].array.dtype == "float64":
        array = given[0].array
        return [lax.platform_dependent(array, cpu=VECTORIZED[name], default=getattr(lax, name))]
    if name in _ELEMENTWISE:
        return bind(equation, [widen(v, range(jnp.ndim(v.array) - v.varies)) for v in given])
    if name == "broadcast_in_dim":
        return [widen(given[0], equation.params["broadcast_dimensions"])]
    if name == "transpose":
        return [
            lax.transpose(
                given[0].array, (*equation.params["permutation"], given[0].array.ndim - 1)
            )
        ]
    if name in _ALONG_AXES:
        whole = [_in_every_lane(value, lanes) for value in given]
        if name == "slice":
            start, limit = equation.params["start_indices"], equation.params["limit_indices"]
            strides = equation.params["strides"]
            return [lax.slice(whole[0], (*start, 0), (*limit, lanes), strides and (*strides, 1))]
        return bind(equation, whole)
    if name in _FOLDS:
        array = given[0].array
        axes = sorted(equation.params["axes"], reverse=True)
        if 0 < math.prod(array.shape[axis] for axis in axes) <= _LONGEST_FOLD:
            for axis in axes:
                parts = [lax.index_in_dim(array, i, axis, False) for i in range(array.shape[axis])]
                array = functools.reduce(_FOLDS[name], parts)
            return [array]
    batched = [-1 if value.varies else None for value in given]
    return jax.vmap(functools.partial(bind, equation), (batched,), -1)([v.array for v in given])


def _size(atom: Var | Literal) -> int:
    return max(1, getattr(atom.aval, "size", 1))


def _work(equation: JaxprEqn, given: list[_Value]) -> int:
    name = equation.primitive.name
    if name in _ALWAYS_STORED:
        return 0
    work = sum(value.work for value in given) + (50 if name in ("sin", "cos") else 1)
    shrunk = _size(equation.invars[0]) / _size(equation.outvars[0]) if name in _FOLDS else 1
    return int(work * shrunk)


def _is_plain_loop(equation: JaxprEqn) -> bool:
    """Whether it is a loop of arithmetic alone, so that each lane may have its own counters."""
    if equation.primitive.name != "while":
        return False
    inside = {one.primitive.name for one in equations(equation.params["body_jaxpr"].jaxpr)}
    return inside <= _PLAIN


def _looped(equation: JaxprEqn, given: list[_Value], lanes: int) -> list[_Value]:
    """Until every lane is done. One that is keeps its values."""
    settings = equation.params
    first, second = settings["cond_nconsts"], settings["cond_nconsts"] + settings["body_nconsts"]

    def applied(name: str, consts: list[_Value], arrays: list[Array]) -> list[Array]:
        inputs = [*(v._replace(work=0) for v in consts), *(_Value(a, True) for a in arrays)]
        return [_in_every_lane(v, lanes) for v in _evaluate(settings[name], inputs, lanes)]

    def with_flags(arrays: list[Array]) -> tuple[Array, list[Array]]:
        return applied("cond_jaxpr", given[:first], arrays)[0], arrays

    def body(state: tuple[Array, list[Array]]) -> tuple[Array, list[Array]]:
        going, old = state
        pairs = zip(applied("body_jaxpr", given[first:second], old), old, strict=True)
        return with_flags([lax.select(jnp.broadcast_to(going, a.shape), a, b) for a, b in pairs])

    start = with_flags([_in_every_lane(value, lanes) for value in given[second:]])
    return [_Value(array, True) for array in lax.while_loop(lambda s: s[0].any(), body, start)[1]]


def _evaluate(closed: ClosedJaxpr, inputs: list[_Value], lanes: int) -> list[_Value]:
    jaxpr: Jaxpr = closed.jaxpr
    inputs = [*(_Value(const, False) for const in closed.consts), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))
    uses = collections.Counter(atom for atom in jaxpr.outvars if not isinstance(atom, Literal))
    for equation in jaxpr.eqns:
        widest = max(map(_size, equation.outvars), default=1)
        for atom in equation.invars:
            if not isinstance(atom, Literal):
                uses[atom] += 1 + (widest > _size(atom))

    def read(atom: Var | Literal) -> _Value:
        return _Value(atom.val, False) if isinstance(atom, Literal) else values[atom]

    for equation in jaxpr.eqns:
        given = [read(atom) for atom in equation.invars]
        if not any(value.varies for value in given):
            results = [_Value(r, False) for r in bind(equation, [v.array for v in given])]
        elif (inner := _INLINED.get(equation.primitive.name)) is not None:
            results = _evaluate(equation.params[inner], given, lanes)
        elif _is_plain_loop(equation):
            results = _looped(equation, given, lanes)
        else:
            work = _work(equation, given)
            results = [_Value(array, True, work) for array in _across(equation, given, lanes)]
        for variable, result in zip(equation.outvars, results, strict=True):
            if result.work > _WORTH_STORING and uses[variable] > 1:
                result = _Value(lax.optimization_barrier(result.array), True)
            values[variable] = result
    return [read(atom) for atom in jaxpr.outvars]


def each_lane(function: Callable[..., Any], lanes: int, *arguments: Any) -> Any:
    """`jax.vmap(function, -1, -1)(*arguments)`. A lone lane has no axis, and is not batched."""
    if lanes == 1:
        return function(*arguments)
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), arguments)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*one)
    inputs = [_Value(leaf, True) for leaf in jax.tree.leaves(arguments)]
    outputs = [_in_every_lane(value, lanes) for value in _evaluate(closed, inputs, lanes)]
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)
