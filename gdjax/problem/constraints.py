"""`constraints` as users write them, traced into rows that are zero or at least zero."""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.problem.formula import Functions, Relation, parse_relation
from gdjax.problem.layout import Layout, real_array
from gdjax.problem.mistakes import explain
from gdjax.problem.objective import Constraints, Setup
from gdjax.problem.precision import precision
from gdjax.problem.program import Data, trace
from gdjax.problem.region import Region
from gdjax.problem.statement import Statement

KEY = "constraints"
MOST_PARAMETERS, MOST_ROWS = 1000, 5000  # a step factors a matrix that has a term for each row
_JUMP = 100  # times the change over as long a step beside it
_FORMS = (
    "a formula ('x + y <= 1'), {'type': 'eq' or 'ineq', 'fun': g}, or SciPy's NonlinearConstraint "
    "or LinearConstraint"
)


class Point(NamedTuple):
    """What a constraint may read."""

    x: Any  # as the cost takes it
    flat: Array
    named: Mapping[Any, Any]


class Between(NamedTuple):
    """low <= function(point) <= high, in each entry."""

    function: Callable[[Point], Any]
    low: Any = 0.0
    high: Any = np.inf


class Stated(NamedTuple):
    """One entry of the user's list. A chain of comparisons has several `parts`."""

    text: str
    parts: tuple[Between, ...]
    relation: Relation | None = None


def _of_formula(text: str, functions: Functions) -> Stated:
    relation = parse_relation(text, KEY, functions)

    def compared(at: int) -> Between:
        left, right = relation.sides[at : at + 2]
        limits = {"<": (-np.inf, 0.0), ">": (0.0, np.inf), "=": (0.0, 0.0)}[relation.signs[at]]
        return Between(lambda point: left(point.named) - right(point.named), *limits)

    return Stated(
        " ".join(text.split()), tuple(map(compared, range(len(relation.signs)))), relation
    )


def _of_dict(given: Mapping[str, Any], name: str) -> Between:
    for key in given.keys() - (known := {"type", "fun", "jac", "args"}):
        raise Error(f"{name} has no key {key!r}. {suggest(str(key), sorted(known))}", KEY)
    if (kind := str(given.get("type")).lower()) not in ("eq", "ineq"):
        kinds = "'eq' (fun(x) == 0) or 'ineq' (fun(x) >= 0)"
        raise Error(f"The type of {name} must be {kinds}, not {given.get('type')!r:.40}.", KEY)
    if not callable(function := given.get("fun")):
        raise Error(f"The fun of {name} must be a function, not {function!r:.60}.", KEY)
    args = args if isinstance(args := given.get("args", ()), tuple | list) else (args,)
    return Between(lambda point: function(point.x, *args), 0.0, 0.0 if kind == "eq" else np.inf)


def _of_scipy(given: Any, name: str) -> Between:
    if np.any(getattr(given, "keep_feasible", False)):
        cause = f"{name} has keep_feasible, and only bounds hold at every step."
        raise Error(f"{cause} Leave it out: the cost may be NaN where it is not met.", KEY)
    limits = real_array(given.lb, KEY), real_array(given.ub, KEY)
    if hasattr(given, "fun"):
        return Between(lambda point: given.fun(point.x), *limits)
    matrix = real_array(given.A.toarray() if hasattr(given.A, "toarray") else given.A, KEY)

    def linear(point: Point) -> Array:
        if matrix.shape[1] != point.flat.size:
            raise Error(
                f"{name} has {matrix.shape[1]} columns for {point.flat.size} parameters.", KEY
            )
        rows = jnp.asarray(matrix, point.flat.dtype) @ point.flat
        return rows[0] if len(matrix) == 1 else rows

    return Between(linear, *limits)


def listed(given: Any) -> list[Any]:
    """One constraint may stand without a list."""
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def read_constraints(given: Any, functions: Functions = ()) -> list[Stated]:
    if len(entries := listed(given)) > MOST_ROWS:
        raise Error(
            f"There are {len(entries):,} constraints, past the limit of {MOST_ROWS:,}.", KEY
        )
    found = []
    for at, entry in enumerate(entries):
        name = f"{KEY}[{at}]"
        if isinstance(entry, str):
            found.append(_of_formula(entry, functions))
            continue
        if isinstance(entry, Mapping):
            part, function = _of_dict(entry, name), entry["fun"]
        elif hasattr(entry, "lb") and (hasattr(entry, "fun") or hasattr(entry, "A")):
            part, function = _of_scipy(entry, name), getattr(entry, "fun", None)
        else:
            mend = " Give it as bounds." * hasattr(entry, "lb")
            raise Error(f"{name} must be {_FORMS}, not {entry!r:.60}.{mend}", KEY)
        own = getattr(function, "__name__", "")
        found.append(Stated(f"{name} ({own})" if own.isidentifier() else name, (part,)))
    return found


def names_in(stated: Sequence[Stated]) -> list[str]:
    sides = (side for one in stated if one.relation for side in one.relation.sides)
    return list(dict.fromkeys(name for side in sides for name in side.names))


def check_names(stated: Sequence[Stated], known: Collection[str], mend: str = "") -> None:
    for one in stated:
        for name in [name for name in names_in([one]) if name not in known]:
            cause = f"The constraint {one.text!r:.80} names {name!r}, which is no parameter."
            raise Error(f"{cause} {suggest(name, list(known))} {mend}".strip(), KEY)


def by_name(x: Any, cost: Callable[..., Any]) -> dict[str, Any]:
    """What formulas call a function's parameters: `x`, its first argument's name, or their keys."""
    try:
        own = list(inspect.signature(cost).parameters)[:1]
    except (TypeError, ValueError):
        own = []
    fields, _ = jax.tree.flatten_with_path(x, is_leaf=lambda child: child is not x)
    named = {getattr(k[0], "key", getattr(k[0], "name", 0)): v for k, v in fields if k}
    whole = {} if isinstance(x, Mapping) else dict.fromkeys(["x", *own], x)
    return whole | {name: value for name, value in named.items() if isinstance(name, str)}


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
