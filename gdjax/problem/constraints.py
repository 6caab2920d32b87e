"""`constraints` as users write them."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.problem.formula import Functions, Relation, parse_relation
from gdjax.problem.layout import real_array

KEY = "constraints"
MOST_PARAMETERS, MOST_ROWS = 1000, 5000  # a step factors a matrix that has a term for each row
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
