"""Two steps that XLA would get wrong as they are traced.

It runs callbacks on threads of its own, where JAX would round to 32 bits: so values travel as
words. And two programs that each wait for a batch of LAPACK calls can deadlock its threads.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from gdjax.problem.jaxprs import bind, calling
from gdjax.problem.precision import DOUBLE
from gdjax.problem.primitives import CALLBACKS, LAPACK

_PARALLEL_WORK = 100_000  # half of what jaxlib asks for


def _is_wide(dtype: np.dtype) -> bool:
    return dtype in (np.float64, np.complex128, np.int64, np.uint64)


def _to_words(value: Array) -> Array:
    if value.dtype == np.complex128:
        return jnp.concatenate([_to_words(value.real), _to_words(value.imag)], axis=-1)
    return lax.bitcast_convert_type(value, np.uint32) if _is_wide(value.dtype) else value


def _from_words(words: Array, dtype: np.dtype) -> Array:
    if dtype == np.complex128:
        return lax.complex(*(_from_words(part, DOUBLE) for part in jnp.split(words, 2, -1)))
    return lax.bitcast_convert_type(words, dtype) if _is_wide(dtype) else words


def _words_on_host(value: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.array(value[..., None], dtype, order="C").view("u4") if _is_wide(dtype) else value


def with_whole_numbers(equation: JaxprEqn) -> JaxprEqn:
    """The same call, for a program that will be neither differentiated nor batched."""
    if equation.primitive.name not in CALLBACKS:
        return equation
    given: list[Any] = [atom.aval for atom in equation.invars]
    wanted: list[Any] = [atom.aval for atom in equation.outvars]

    def on_host(*words: Array) -> list[np.ndarray]:
        with jax.enable_x64(True):
            pairs = zip(map(np.array, words), given, strict=True)
            values = [w.view(a.dtype)[..., 0] if _is_wide(a.dtype) else w for w, a in pairs]
            results = map(np.asarray, equation.params["callback"](*map(jnp.asarray, values)))
            return list(map(_words_on_host, results, (aval.dtype for aval in wanted)))

    @jax.jit
    def call(*values: Array) -> list[Array]:
        shapes = [jax.eval_shape(_to_words, aval) for aval in wanted]
        avals = tuple(jax.core.ShapedArray(s.shape, s.dtype) for s in shapes)
        settings = equation.params | {"callback": on_host, "result_avals": avals}
        words = equation.primitive.bind(*map(_to_words, values), **settings)
        return [_from_words(w, aval.dtype) for w, aval in zip(words, wanted, strict=True)]

    return calling(call, equation)


def is_parallel(equation: JaxprEqn) -> bool:
    """Whether jaxlib would spread it over XLA's threads, and block one of them until it is done."""
    if (factor := LAPACK.get(equation.primitive.name)) is None:
        return False
    matrix, last = (getattr(equation.invars[at].aval, "shape", ()) for at in (0, -1))
    batch = math.prod(matrix[:-2])
    return batch > 1 and factor * math.prod(last) * max(matrix[-2:]) >= _PARALLEL_WORK


def one_matrix_at_a_time(equation: JaxprEqn) -> JaxprEqn:
    if not is_parallel(equation):
        return equation
    batch = getattr(equation.invars[0].aval, "shape", ())[:-2]

    @jax.jit
    def call(*stacks: Array) -> list[Array]:
        flat = [stack.reshape(-1, *stack.shape[len(batch) :]) for stack in stacks]
        found = lax.map(functools.partial(bind, equation), flat)
        return [stack.reshape(*batch, *stack.shape[1:]) for stack in found]

    return calling(call, equation)
