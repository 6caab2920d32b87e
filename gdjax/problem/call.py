"""How a program's inputs reach the user's cost, which is traced through that."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.problem.bounds import Box
from gdjax.problem.cells import PerCell
from gdjax.problem.constraints import (
    Point,
    Stated,
    by_name,
    check_names,
)
from gdjax.problem.formula import Formula
from gdjax.problem.layout import Layout, is_number
from gdjax.problem.periods import with_periods
from gdjax.problem.program import Data, Program, trace


def _scalar(cost: Any) -> Any:
    if not isinstance(cost, jax.Array | np.ndarray) and not is_number(cost):
        raise Error(f"The cost must return one number, not {type(cost).__name__}.", "cost")
    if jnp.size(cost) != 1 or jnp.iscomplexobj(cost):
        mend = "jnp.abs(z)**2" if jnp.iscomplexobj(cost) else "jnp.sum(values), or use gdjax.fit"
        got = f"{jnp.result_type(cost)} values of shape {jnp.shape(cost)}"
        raise Error(f"The cost must return one real number, not {got}. Return {mend}.", "cost")
    return cost


@dataclass(frozen=True)
class Call:
    cost: Any
    layout: Layout
    args: Any  # by name or by position; a `PerCell` is an input of the program
    period: Box | None = None

    @property
    def given(self) -> dict[Any, Any]:
        return dict(self.args if isinstance(self.args, Mapping) else enumerate(self.args))

    def swept(self, dtype: np.dtype) -> list[PerCell]:
        own = [value for value in self.given.values() if isinstance(value, PerCell)]
        return [value.astype(dtype) if value.cells.dtype.kind == "f" else value for value in own]

    def arguments(
        self, leaves: Sequence[Array], swept: Sequence[Array]
    ) -> tuple[Any, dict[Any, Any]]:
        leaves = (
            leaves if self.period is None else with_periods(tuple(leaves), self.layout, self.period)
        )
        values = iter(swept)
        given = {k: next(values) if isinstance(v, PerCell) else v for k, v in self.given.items()}
        return self.layout.assemble(leaves), given

    def point(
        self, stated: Sequence[Stated], leaves: Sequence[Array], swept: Sequence[Array]
    ) -> Point:
        x, given = self.arguments(leaves, swept)
        named = {k: v for k, v in given.items() if isinstance(k, str)} | by_name(x, self.cost)
        check_names(stated, named)
        return Point(x, jnp.concatenate([jnp.ravel(v) for v in self.layout.leaves(x)]), named)


def trace_cost(call: Call, dtype: np.dtype, unread: Collection[str] = ()) -> tuple[Program, Data]:
    """The `unread` args are for the constraints alone."""
    cost, count = call.cost, len(call.layout.shapes)

    def flat_cost(*inputs: Array) -> Array:
        x, given = call.arguments(inputs[:count], inputs[count:])
        if isinstance(cost, Formula):
            return _scalar(cost({**given, **x}))
        given = {name: value for name, value in given.items() if name not in unread}
        value = cost(x, **given) if isinstance(call.args, Mapping) else cost(x, *given.values())
        try:
            return _scalar(value)
        except Error as failure:
            code = getattr(cost, "__code__", None)
            place = f"\n  {code.co_filename}, line {code.co_firstlineno}" if code else ""
            raise Error(f"{failure}{place}", "cost") from None

    inputs = [jax.ShapeDtypeStruct(shape, dtype) for shape in call.layout.shapes]
    inputs += [jax.ShapeDtypeStruct((), value.cells.dtype) for value in call.swept(dtype)]
    return trace(flat_cost, inputs, dtype, count)


@functools.lru_cache(maxsize=64)
def trace_formula(formula: Formula, layout: Layout, dtype: np.dtype) -> tuple[Program, Data]:
    return trace_cost(Call(formula, layout, {}), dtype)


def not_taken(function: Callable[..., Any], names: Sequence[str]) -> set[str]:
    with contextlib.suppress(TypeError, ValueError):  # it may have no signature
        taken = inspect.signature(function).parameters
        if all(one.kind != one.VAR_KEYWORD for one in taken.values()):
            return set(names) - taken.keys()
    return set()
