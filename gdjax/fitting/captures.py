"""A model's trace, and how a later one is kept to the values that the model captured then."""

import functools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.fitting.model import Model, conformed
from gdjax.fitting.observations import flat_real
from gdjax.problem.jaxprs import digest
from gdjax.problem.layout import Layout
from gdjax.problem.program import Data, Program, trace

Kind = tuple[tuple[int, ...], bool]  # an array's shape, and whether it is complex


def trace_model(
    model: Model,
    layout: Layout,
    fixed: tuple[str, ...],
    kinds: tuple[Kind, ...],
    dtype: np.dtype,
    captured: Sequence[Any] | None = None,
) -> tuple[Program, Data]:
    """`kinds` are those of the fixed parameters, the variables and y."""
    count, (*inputs, (shape, is_complex)) = len(layout.shapes), kinds

    def flat_model(*given: Array) -> Array:
        values = {**layout.assemble(given[:count]), **dict(zip(fixed, given[count:], strict=False))}
        output = conformed(model(captured or given[count + len(fixed) :], values), shape)
        if jnp.iscomplexobj(output) and not is_complex:
            raise Error("The model is complex and y is real. Fit abs(), real() or imag().", "model")
        output = jnp.asarray(output) + 0j if is_complex else jnp.asarray(output)
        inexact = jnp.issubdtype(output.dtype, jnp.inexact)
        return flat_real(output if inexact else output.astype(dtype))

    inputs = [*((shape, False) for shape in layout.shapes), *inputs]
    shapes = [jax.ShapeDtypeStruct(s, np.result_type(dtype, 1j) if c else dtype) for s, c in inputs]
    return trace(flat_model, shapes, dtype, count)


trace_known_model = functools.lru_cache(maxsize=64)(trace_model)


class Captured(NamedTuple):
    """What a function computed with, as plain data."""

    program: tuple[str, list[Hashable]]
    data: Data


class Trace(NamedTuple):
    program: Program
    data: Data  # the captured arrays, and then all captured numbers as one
    dtype: np.dtype
    x_is_input: bool  # if not, the function needs x as NumPy, and the trace holds for this x alone

    @property
    def captured(self) -> Captured:
        return Captured((self.program.text, self.program.constants), self.data)


def restored(then: Captured, now: Trace, new: Trace) -> Trace | None:
    """The trace at `new` values of x, as it would have been at the time of the fit.

    `now` is today's trace at the fitted x. It gives None if the change cannot be undone.
    """
    if now.captured.program != then.program:
        return None
    changed = [at for at, value in enumerate(now.data) if digest(value) != digest(then.data[at])]
    if not changed:
        return new
    if len(new.data) != len(now.data) or new.data[-1].shape != now.data[-1].shape:
        return None
    data = list(new.data)
    for at in changed:
        if at == len(data) - 1:
            moved = now.data[at] != then.data[at]
            undone, same = np.where(moved, then.data[at], data[at]), now.data[at] == data[at]
            data[at], depends_on_x = undone, not same[moved].all()
        else:
            data[at], depends_on_x = then.data[at], digest(now.data[at]) != digest(data[at])
        if depends_on_x:
            return None
    return new._replace(data=tuple(data))
