"""The user's cost, starts and bounds, checked and traced into one flat problem."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.problem.bounds import Box, example_from, read_limits
from gdjax.problem.call import Call, not_taken, trace_cost, trace_formula
from gdjax.problem.cells import PerCell
from gdjax.problem.constraint_rows import check_periods, trace_constraints
from gdjax.problem.constraints import (
    Stated,
    check_names,
    names_in,
    read_constraints,
)
from gdjax.problem.costs import COSTS, find_cost
from gdjax.problem.formula import Formula, parse
from gdjax.problem.layout import Layout, by_label, is_number, is_number_list, real_array
from gdjax.problem.mistakes import explain
from gdjax.problem.objective import Objective, Setup
from gdjax.problem.periods import read_periodic, wrapped
from gdjax.problem.precision import DOUBLE, SINGLE, precision
from gdjax.problem.program import Data, Program
from gdjax.problem.region import Region, read_region
from gdjax.problem.statement import Statement

ERRORS = {"nll": 1, "chi2": 2}  # what a cost can be, and its curvature where the variance is one
_MOST_WITH_ERRORS = 2000  # parameters; their Hessian has 32 MB
Traced = TypeVar("Traced", bound=tuple)  # a program, its data, and perhaps more


@dataclass(frozen=True)
class Problem:
    objective: Objective
    setup: Setup
    region: Region
    x0: np.ndarray | None
    starts: np.ndarray | None  # those the user gave
    title: str  # the formula or the function's name
    notes: tuple[str, ...] = ()
    level: float = 1.0  # the user's cost is the objective's, times the square of this
    errors: str | None = None  # what the cost is, if it is to give errors
    statement: Statement | None = None  # of the constraints

    def in_users_measure(self, costs: np.ndarray) -> np.ndarray:
        return costs if self.level == 1 else costs.astype(float) * self.level * self.level

    @property
    def layout(self) -> Layout:
        return self.objective.layout


def is_count(starts: object) -> bool:
    return starts is None or isinstance(starts, str) or is_number(starts)


def _formula_layout(
    formula: Formula, stated: Sequence[Stated], constants: Mapping[str, Any], given: Any, lead: int
) -> Layout:
    used = list(dict.fromkeys([*formula.names, *names_in(stated)]))
    for name in constants:
        if name not in used:
            known = suggest(name, used)
            raise Error(f"args names {name!r}, which is not in the formula. {known}", "args")
    if not (names := [name for name in used if name not in constants]):
        raise Error("The formula has no parameters: every name in it is a constant.", "cost")
    if formula.postfix == (names[0],) and len(names[0]) > 3 and names[0] not in names_in(stated):
        raise Error(f"There is no built-in cost {names[0]!r}. {suggest(names[0], COSTS)}", "cost")
    # Values given by position follow the alphabet, so x2 comes before x10.
    names.sort(key=lambda name: re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), name))
    values = given if isinstance(given, Mapping) else {}
    if len(names) == 1 and not values and given is not None:
        values = {names[0]: given}
    shapes = {name: real_array(values.get(name, 0), "x0").shape[lead:] for name in names}
    sides = [side for one in stated if one.relation for side in one.relation.sides]
    lengths = sorted((n, name) for one in (formula, *sides) for name, n in one.lengths.items())
    indexed = {name: (length,) for length, name in lengths}
    return Layout.by_name({name: shapes[name] or indexed.get(name, ()) for name in names})


def flatten_given(layout: Layout, value: Any, key: str, lead: int) -> np.ndarray:
    if layout.tree is None and isinstance(value, Mapping):
        names = [str(path[0]) for path in layout.paths]
        for name in value.keys() - set(names):
            raise Error(f"{key} names {name!r}, which is no parameter. {suggest(name, names)}", key)
        for name in set(names) - value.keys():
            raise Error(f"{key} has no value for {name!r}. Give one, or move it to args.", key)
    elif layout.tree is None:
        array = real_array(value, key)
        if array.size and array.size == layout.size * (len(np.atleast_1d(array)) if lead else 1):
            return array.reshape(*array.shape[:lead], -1)
    return layout.flatten(value, key, lead)


def check_inside(points: np.ndarray, bounds: Box, layout: Layout, key: str) -> None:
    """Refuse rows of starts that are not finite or not within the bounds."""
    if not len(points):
        raise Error(f"{key} is empty. Give at least one start.", key)
    if not (inside := (points >= bounds[0]) & (points <= bounds[1]) & np.isfinite(points)).all():
        row, at = np.argwhere(~inside)[0].tolist()
        raise Error(
            f"{key}{f'[{row}]' if len(points) > 1 else ''} puts {layout.name(at)} at "
            f"{points[row, at]:g}, which is not a finite number within its bounds "
            f"[{bounds[0][at]:g}, {bounds[1][at]:g}]. Move it inside, or widen the bounds.",
            key,
        )


def trace_first_precision(
    attempt: Callable[[np.dtype], Traced], dtype: np.dtype | None, what: str
) -> tuple[Traced, np.dtype]:
    """Trace in `dtype`; with none given, in float64 unless the function works only in float32."""
    failures = []
    for candidate in (DOUBLE, SINGLE) if dtype is None else (dtype,):
        try:
            with precision(candidate):
                found = attempt(candidate)
        except Exception as failure:
            failures.append(failure)
            continue
        if dtype is not None or candidate == SINGLE or found[0].outputs[0].dtype != SINGLE:
            return found, candidate
    raise explain(failures[0], what) from failures[0]


def _check_declared(stated: Sequence[Stated], formula: Formula, *given: Any) -> None:
    """A name that only a constraint has is a new parameter, or a slip of the finger."""
    if any(
        isinstance(one, list | tuple) or getattr(one, "ndim", 0) for one in given
    ):  # they are counted
        return
    declared = [name for one in given if isinstance(one, Mapping) for name in one]
    mend = "To add one, name it in x0 or bounds; a constant goes in args."
    check_names(stated, dict.fromkeys([*formula.names, *declared]), mend)


def _read_args(args: Any, is_formula: bool) -> Any:
    if not isinstance(args, Mapping):
        args = () if args is None else args if isinstance(args, tuple | list) else (args,)
        if is_formula and len(args):
            raise Error("A formula takes its args by name: args={'a': 2}.", "args")
    if not is_formula:
        return args
    given = dict(args).items()
    return {k: v if isinstance(v, PerCell) else real_array(v, "args")[()] for k, v in given}


def build_problem(
    cost: Any,
    x0: Any = None,
    args: Any = (),
    bounds: Any = None,
    starts: Any = None,
    region: Any = None,
    scale: Any = None,
    periodic: Any = None,
    dtype: np.dtype | None = None,
    errors: Any = None,
    constraints: Any = None,
) -> Problem:
    """A value in `args` may be a `PerCell` of numbers, which becomes an input of the program."""
    given = None if is_count(starts) else starts
    title = cost if isinstance(cost, str) else getattr(cost, "__name__", type(cost).__name__)
    known = find_cost(cost) if isinstance(cost, str) else None
    if not isinstance(cost, str) and not callable(cost):
        raise Error(f"cost must be a function, a formula or a name, not {cost!r:.60}.", "cost")
    cost = known.function if known else parse(cost, "cost") if isinstance(cost, str) else cost
    args, stated = _read_args(args, isinstance(cost, Formula)), read_constraints(constraints)

    if isinstance(cost, Formula):
        x0, given = by_label(x0), by_label(given)
        example = x0 if x0 is not None else given
        if example is None and bounds is not None:
            example = example_from(bounds, "bounds")
        if stated:
            boxes = [(bounds, "bounds"), (region, "region")]
            shown = (example_from(box, key) for box, key in boxes if box is not None)
            _check_declared(stated, cost, args, x0, given, *shown)
        layout = _formula_layout(cost, stated, args, example, x0 is None and given is not None)
    elif x0 is not None:
        layout = Layout.of(x0, "x0")
    elif given is not None:
        layout = Layout.of(given, "starts", leading=1)
    else:
        boxes = [(bounds, "bounds"), (region, "region")]
        boxes += [(known.bounds, "bounds"), (known.region, "region")] if known else []
        layouts = [Layout.of(example_from(box, key), key) for box, key in boxes if box is not None]
        if not layouts:
            raise Error("Give x0, bounds, region or starts, to show what x looks like.", "bounds")
        layout = next((found for found in layouts if found.shapes != ((),)), layouts[0])
    if known and isinstance(bounds, Mapping) and isinstance(known.bounds or known.region, list):
        message = f"{title} takes one array, so its bounds have no names. Give a pair a parameter"
        raise Error(f"{message}: [(0, 5), (0, 5)], or --bounds 0:5,0:5.", "bounds")
    if known and bounds is None and region is None:
        bounds, region = (_resized(box, layout) for box in (known.bounds, known.region))

    if errors is not None and (errors := str(errors).lower()) not in ERRORS:
        kinds = "'nll' for a negative log-likelihood, or 'chi2' for a chi-square or twice that"
        raise Error(
            f"errors says what the cost is: {kinds}. It cannot be {errors!r:.40}.", "errors"
        )
    if errors and layout.size > _MOST_WITH_ERRORS:
        raise Error(
            f"errors takes at most {_MOST_WITH_ERRORS:,} parameters, not {layout.size:,}.", "errors"
        )
    limits = read_limits(bounds, layout, "bounds")
    period = read_periodic(periodic, layout, limits)
    start = None if x0 is None else wrapped(flatten_given(layout, x0, "x0", 0), period)
    points = None if given is None else wrapped(flatten_given(layout, given, "starts", 1), period)
    for key, rows in ("x0", None if start is None else start[None]), ("starts", points):
        if rows is not None:
            check_inside(rows, limits, layout, key)
    anchor = points if points is not None or start is None else start[None]
    drawn = points is None and (start is None or starts is not None)
    area = read_region(region, scale, layout, limits, anchor, drawn, period)
    if period is not None:
        walls = np.isnan(period[0])
        limits = np.where(walls, limits[0], -np.inf), np.where(walls, limits[1], np.inf)

    call = Call(cost, layout, args, period)
    unread = not_taken(cost, names_in(stated)) if stated and isinstance(args, Mapping) else ()

    def attempt(precision: np.dtype) -> tuple[Program, Data]:
        if isinstance(cost, Formula) and not args and period is None:
            return trace_formula(cost, layout, precision)
        return trace_cost(call, precision, unread)

    (program, data), working = trace_first_precision(attempt, dtype, "cost")
    own, (low, high) = call.swept(working), inner_limits(limits, working)
    firsts = tuple(value.cells[0] for value in own)
    examples = Setup((*firsts, *data), low, high, np.ones_like(low))
    with precision(working):
        objective = Objective(program, layout, working).with_supported_modes(examples)
    notes: tuple[str, ...] = ()
    if dtype is None and working == SINGLE:
        notes = ("The cost works only in float32, so the search ran in float32.",)
    setup, statement = Setup((*own, *data), low, high, None), None
    if stated:
        point = functools.partial(call.point, stated)
        limiting, captured, statement = traced = trace_constraints(
            stated, layout, working, point, firsts
        )
        check_periods(traced, (*firsts, *captured), area)
        objective = replace(objective, constraints=limiting)
        setup = setup._replace(constraints=(*own, *captured))
    return Problem(objective, setup, area, start, points, title, notes, 1.0, errors, statement)


def inner_limits(limits: Box, dtype: np.dtype) -> Box:
    """The bounds in `dtype`, rounded inward so that no run leaves the user's box."""
    if dtype == DOUBLE:
        return limits
    with np.errstate(over="ignore"):
        low, high = (side.astype(dtype) for side in limits)
    open_ = low < high
    inner_low = np.where(open_ & (low < limits[0]), np.nextafter(low, high), low)
    return inner_low, np.where(open_ & (high > limits[1]), np.nextafter(high, low), high)


def _resized(box: Any, layout: Layout) -> Any:
    """A named cost's box, for another dimension too if it is a cube."""
    if not (is_number_list(box) or isinstance(box, np.ndarray)):
        return box
    pairs = np.reshape(box, (-1, 2))
    return tuple(pairs[0]) if len(pairs) != layout.size and (pairs == pairs[0]).all() else box
