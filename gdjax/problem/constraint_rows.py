"""Constraints traced into rows that are zero, or at least zero."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.problem.constraints import KEY, MOST_PARAMETERS, MOST_ROWS, Between, Point, Stated
from gdjax.problem.layout import Layout
from gdjax.problem.mistakes import explain
from gdjax.problem.objective import Constraints, Setup
from gdjax.problem.precision import precision
from gdjax.problem.program import Data, trace
from gdjax.problem.region import Region
from gdjax.problem.statement import Statement

_JUMP = 100  # times the change over as long a step beside it


def _values(one: Stated, point: Point) -> list[Array]:
    """Of each part, in one shape."""
    try:
        with jax.numpy_rank_promotion("allow" if one.relation else jax.numpy_rank_promotion.value):
            values = [jnp.asarray(part.function(point)) for part in one.parts]
        values = jnp.broadcast_arrays(*values)
    except Exception as failure:
        raise Error(str(explain(failure, f"constraint {one.text:.80}")), KEY) from failure
    if values[0].dtype.kind not in "fi":
        mend = "the difference of the two sides" if values[0].dtype == bool else "real numbers"
        raise Error(f"The constraint {one.text:.80} gives {values[0].dtype}. Return {mend}.", KEY)
    return values


def _limits(one: Stated, part: Between, size: int) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.ravel(part.low), np.ravel(part.high)
    if {low.size, high.size} - {1, size}:
        raise Error(f"{one.text} has {size} values, and {max(low.size, high.size)} limits.", KEY)
    if not ((low <= high) & (low < np.inf) & (high > -np.inf)).all():
        raise Error(f"In {one.text}, each lb must be a number at or below its ub.", KEY)
    return np.broadcast_to(low, size), np.broadcast_to(high, size)


def _rows(stated: Sequence[Stated], point: Point) -> tuple[Array, int, Statement]:
    """The equalities come first, and are counted."""
    kinds: tuple[list[tuple[Array, np.ndarray]], ...] = [], []
    shapes: list[tuple[int, ...]] = []
    first = 0
    for one in stated:
        values = _values(one, point)
        shapes.append(values[0].shape)
        if first + (size := values[0].size) > MOST_ROWS:
            raise Error(f"The constraints have more entries than the limit of {MOST_ROWS:,}.", KEY)
        for part, value in zip(one.parts, values, strict=True):
            (low, high), value = _limits(one, part, size), value.ravel().astype(point.flat.dtype)
            sides = (low == high, low, 1), (low < high, low, 1), (low < high, high, -1)
            for at, (chosen, limit, sign) in enumerate(sides):
                if (which := np.flatnonzero(chosen & np.isfinite(limit))).size:
                    some = value if which.size == size else value[which]
                    some -= limit[which].astype(value.dtype)
                    kinds[at > 0].append((some if sign > 0 else -some, first + which))
        first += size
    if not any(kinds):
        raise Error("The constraints limit nothing: they are empty, or open on both sides.", KEY)
    rows, entries = zip(*itertools.chain(*kinds), strict=True)
    texts, entry_of_row = tuple(one.text for one in stated), tuple(np.concatenate(entries).tolist())
    equalities = sum(len(which) for _, which in kinds[0])
    return jnp.concatenate(rows), equalities, Statement(texts, tuple(shapes), entry_of_row)


class Traced(NamedTuple):
    constraints: Constraints
    data: Data
    statement: Statement


def trace_constraints(
    stated: Sequence[Stated],
    layout: Layout,
    dtype: np.dtype,
    point: Callable[[Sequence[Array], Sequence[Array]], Point],
    more: Data = (),
) -> Traced:
    """`point` is given the parameters' leaves, and values like those in `more`."""
    if layout.size > MOST_PARAMETERS:
        cause = f"Constraints take at most {MOST_PARAMETERS:,} parameters, not {layout.size:,}."
        raise Error(cause, KEY)
    count, met = len(layout.shapes), list[tuple[int, Statement]]()

    def rows(*inputs: Array) -> Array:
        found = _rows(stated, point(inputs[:count], inputs[count:]))
        met.append(found[1:])
        return found[0]

    inputs = [jax.ShapeDtypeStruct(shape, dtype) for shape in layout.shapes]
    inputs += [jax.ShapeDtypeStruct(np.shape(value), value.dtype) for value in more]
    with precision(dtype):
        program, data = trace(rows, inputs, dtype, count)
        found, ones = (
            Constraints(program, layout, dtype, equalities=met[0][0]),
            np.ones(layout.size, dtype),
        )
        weights = np.ones(math.prod(program.outputs[0].shape), dtype)
        example = Setup((), -ones, ones, ones, constraints=(*more, *data), multipliers=weights)
        return Traced(found.with_supported_modes(example), data, met[0][1])


def check_periods(traced: Traced, data: Data, region: Region) -> None:
    """Refuse a constraint that jumps where a parameter wraps: no slope leads back over that."""
    if region.period is None:
        return
    rows, (low, high) = traced.constraints, region.period
    wraps, step = np.flatnonzero(~np.isnan(low)), np.finfo(rows.dtype).eps ** 0.5 * (high - low)
    points = np.tile(region.draw(0, 0, 1), (len(wraps), 4, 1))
    near = np.array([high - 2 * step, high - step, low + step, low + 2 * step])
    points[np.arange(len(wraps)), :, wraps] = near.T[wraps]
    with precision(rows.dtype), jax.numpy_rank_promotion("allow"):
        at_each = jax.jit(jax.vmap(jax.vmap(rows.rows, (0, None)), (0, None)))
        values = np.asarray(
            at_each(points.astype(rows.dtype), Setup((), None, None, None, constraints=data))
        )
    before, across, after = np.abs(np.diff(values, axis=1)).swapaxes(0, 1)
    rounding = np.finfo(rows.dtype).eps ** 0.75 * (np.abs(values).max(axis=1) + 1e-300)
    for at, row in np.argwhere(across > _JUMP * (before + after + rounding))[:1]:
        name, [text] = (
            rows.layout.name(wraps[at]),
            traced.statement.names(np.arange(rows.count) == row),
        )
        mend = (
            f"Give an arc as bounds without periodic, or as in cos({name} - middle) >= cos(half)."
        )
        raise Error(f"The constraint {text:.80} jumps where {name} wraps around. {mend}", KEY)
