"""Reading a traced program: its identity, its size, and facts that flow through it."""

import enum
import hashlib
import math
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var
from jax.typing import ArrayLike

from gdjax.problem.primitives import CALLBACKS, CALLS, CUSTOM_RULES

Fact = TypeVar("Fact")

_COSTLY = "sin cos tan exp expm1 log log1p tanh logistic erf erfc sinh cosh asin acos atan atan2"
_WEIGHTS = {**dict.fromkeys([*_COSTLY.split(), "lgamma"], 12), "pow": 36}
_WEIGHTS |= dict.fromkeys(["igamma", "igammac", "regularized_incomplete_beta", "zeta"], 3000)
_WEIGHTS |= dict.fromkeys(["cumsum", "cumprod", "cummax", "cummin", "cumlogsumexp"], 20)
_PASSES = {"sort": 25, "top_k": 15, "approx_top_k": 15, "fft": 3}  # times n log n
_CUBES = dict.fromkeys(["eig", "eigh", "svd", "schur"], 5)  # times a matrix's n³
_CUBES |= dict.fromkeys(["cholesky", "lu", "qr", "geqrf", "geqp3", "householder_product"], 1)
_LAPACK_WORK, _CONVOLUTION_WEIGHT = 15_000, 10  # of a call; and of a product, which XLA is slow at
_CALLBACK_WORK = 300_000  # a trip through Python
_ASSUMED_TRIPS = 100  # a while loop's length is unknown until it runs

# JAX hands out the same inner program for every call of a jitted library function.
_inner_keys: weakref.WeakKeyDictionary[object, dict[bool, Hashable]] = weakref.WeakKeyDictionary()
_PLAIN = int | float | complex | str | bytes | enum.Enum | np.dtype | np.generic | None


def _opened(jaxpr: Jaxpr | ClosedJaxpr) -> tuple[Jaxpr, Sequence[ArrayLike]]:
    return (jaxpr.jaxpr, jaxpr.consts) if isinstance(jaxpr, ClosedJaxpr) else (jaxpr, ())


def _inner(equation: JaxprEqn) -> Iterator[Jaxpr | ClosedJaxpr]:
    for value in equation.params.values():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, Jaxpr | ClosedJaxpr):
                yield item


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, those inside calls, loops and branches too."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in _inner(equation):
            yield from equations(_opened(inner)[0])


def inner_constants(jaxpr: Jaxpr) -> Iterator[ArrayLike]:
    for equation in equations(jaxpr):
        for inner in _inner(equation):
            yield from _opened(inner)[1]


def holds_state(equation: JaxprEqn) -> bool:
    """Whether it makes, reads or writes a mutable reference."""
    atoms = [*equation.invars, *equation.outvars]
    return any(isinstance(atom.aval, jax.ref.AbstractRef) for atom in atoms)


def rewritten(jaxpr: Any, rule: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A copy that owns its constants, with `rule` applied to each equation at any depth."""
    if isinstance(jaxpr, tuple) and any(isinstance(item, Jaxpr | ClosedJaxpr) for item in jaxpr):
        return getattr(jaxpr, "_make", tuple)(rewritten(item, rule) for item in jaxpr)
    if not isinstance(jaxpr, Jaxpr | ClosedJaxpr):
        return jaxpr
    inner, consts = _opened(jaxpr)

    def within(e: JaxprEqn) -> JaxprEqn:
        return e.replace(params={key: rewritten(value, rule) for key, value in e.params.items()})

    changed = [rule(within(e) if any(_inner(e)) else e) for e in inner.eqns]
    inner = inner.replace(eqns=changed)
    owned = [np.array(const) if isinstance(const, np.ndarray) else const for const in consts]
    return ClosedJaxpr(inner, owned) if isinstance(jaxpr, ClosedJaxpr) else inner


def bind(equation: JaxprEqn, values: Sequence[ArrayLike]) -> list[jax.Array]:
    primitive = equation.primitive
    result = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def calling(function: Callable[..., object], equation: JaxprEqn) -> JaxprEqn:
    """`equation` as a call of `function`, which must trace to one equation itself."""
    [call] = jax.make_jaxpr(function)(*(atom.aval for atom in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _work(equation: JaxprEqn) -> int:
    name, params = equation.primitive.name, equation.params
    given: list[Any] = [getattr(v.aval, "shape", ()) for v in equation.invars]
    size = sum(math.prod(getattr(v.aval, "shape", ())) for v in equation.outvars)
    if name in CALLBACKS:
        return _CALLBACK_WORK
    if name == "dot_general":
        return size * math.prod(given[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        features = given[1][params["dimension_numbers"].rhs_spec[0]]
        return _CONVOLUTION_WEIGHT * size * math.prod(given[1]) // max(1, features)
    if name in _PASSES:
        length = given[0][params.get("dimension", -1)]
        return _PASSES[name] * math.prod(given[0]) * length.bit_length()
    if name in _CUBES:
        *batch, rows, columns = given[0]
        cube = rows * columns * min(rows, columns)
        return math.prod(batch) * (_LAPACK_WORK + _CUBES[name] * cube)
    return size * _WEIGHTS.get(name, 1)


def operations(jaxpr: Jaxpr) -> int:
    """A rough count of the arithmetic in one evaluation."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if inner := sum(operations(_opened(item)[0]) for item in _inner(equation)):
            trips = _ASSUMED_TRIPS if name == "while" else equation.params.get("length", 1)
            total += inner * trips
        else:
            total += _work(equation)
    return total


def digest(array: Any) -> Hashable:
    """Stands for an array's contents."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.dtype.str, array.shape, hashlib.sha1(array.tobytes()).digest()


def _value_key(value: object, loosely: bool) -> Hashable:
    if isinstance(value, Jaxpr | ClosedJaxpr):
        keys = _inner_keys.setdefault(value, {})
        if loosely not in keys:
            jaxpr, consts = _opened(value)
            keys[loosely] = fingerprint(jaxpr, loosely=loosely), tuple(map(digest, consts))
        return keys[loosely]
    if isinstance(value, tuple | list):
        return tuple(_value_key(item, loosely) for item in value)
    if isinstance(value, np.ndarray | jax.Array):
        return digest(value)
    if loosely and not isinstance(value, _PLAIN):
        return type(value).__qualname__
    return value if isinstance(value, Hashable) else repr(value)


def fingerprint(
    jaxpr: Jaxpr, ignored: Callable[[JaxprEqn, int], bool] | None = None, loosely: bool = False
) -> Hashable:
    """Equal for programs that compute the same values, whatever the `ignored` literals are.

    `loosely`, objects that are made anew in each trace, such as callbacks, count by their type.
    """
    numbers = {v: index for index, v in enumerate([*jaxpr.constvars, *jaxpr.invars])}
    parts: list[Hashable] = [tuple(v.aval for v in numbers)]

    def name(atom: Var | Literal) -> Hashable:
        if isinstance(atom, Literal):
            return atom.aval, np.asarray(atom.val).tobytes()
        return numbers[atom]

    for equation in jaxpr.eqns:
        inputs = tuple(
            None if ignored and isinstance(atom, Literal) and ignored(equation, at) else name(atom)
            for at, atom in enumerate(equation.invars)
        )
        # A custom rule is a new function object on each trace; callers key on what it computes.
        custom = equation.primitive.name in CUSTOM_RULES
        settings = tuple(_inner(equation) if custom else equation.params.values())
        parts.append((equation.primitive, inputs, _value_key(settings, loosely)))
        for v in equation.outvars:
            numbers[v] = len(numbers)
    return (*parts, tuple(map(name, jaxpr.outvars)))


def interpret(
    jaxpr: Jaxpr,
    inputs: Sequence[Fact],
    rule: Callable[[JaxprEqn, list[Fact]], Fact],
    constant: Callable[[Any], Fact],
    unknown: Fact,
) -> list[Fact]:
    """Carry facts from a program's inputs (its constvars first) to its outputs, through calls.

    What depends on more than its inputs, such as the contents of a reference, is `unknown`.
    """
    facts = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(atom: Var | Literal) -> Fact:
        return constant(atom.val) if isinstance(atom, Literal) else facts[atom]

    for equation in jaxpr.eqns:
        given = [read(atom) for atom in equation.invars]
        if equation.primitive.name in CALLS:
            inner, consts = _opened(next(_inner(equation)))
            results = interpret(inner, [*map(constant, consts), *given], rule, constant, unknown)
        elif equation.effects or holds_state(equation):
            results = [unknown] * len(equation.outvars)
        else:
            results = [rule(equation, given)] * len(equation.outvars)
        facts.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]
