"""A sweep's `over`: its axes, what each one sets, and the cells that can share a program."""

import inspect
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting import models
from gdjax.fitting.fit import fit
from gdjax.fitting.model import read_model
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.methods.choice import METHODS, read_method
from gdjax.problem.constraints import names_in, read_constraints
from gdjax.problem.costs import find_cost
from gdjax.problem.formula import parse
from gdjax.problem.layout import is_number
from gdjax.search.options import OPTION_NAMES, Options, whole_number

MOST_CELLS = 10_000_000
COST_KEYS = ("cost", "x0", "args", "bounds", "constraints", "region", "scale", "periodic", "errors")
FIT_KEYS = [name for name in inspect.signature(fit).parameters if name != "options"]
_BY_NAME = ("args", "fixed", "guess", "bounds", "region", "x0", "model")
_NUMERIC_OPTIONS = ("learning_rate", "tol", "step_tol", "max_steps")


@dataclass(frozen=True)
class Axis:
    name: str  # as the user wrote it
    key: str  # the argument that it sets
    part: str | None  # or the entry of that argument, as in args.alpha
    values: list[Any]


def _range(name: str, kind: str, low: float, high: float, count: Any) -> list[float]:
    count = whole_number(count, f"The count of {name}", 1, MOST_CELLS)
    if kind == "linspace":
        return np.linspace(low, high, count).tolist()
    if not low * high > 0:
        raise Error(f"The geomspace of {name} must not reach zero. Use linspace.", "over")
    return np.geomspace(low, high, count).tolist()


def _values(name: str, given: Any) -> list[Any]:
    match list(given.items()) if isinstance(given, Mapping) else None:
        case [("linspace" | "geomspace" as kind, [low, high, count])]:
            if is_number(low) and is_number(high):
                return _range(name, kind, low, high, count)
        case None if not isinstance(given, str) and not hasattr(given, "init"):
            listed = given.tolist() if hasattr(given, "tolist") and given.ndim == 1 else given
            if np.iterable(listed) and (values := list(itertools.islice(listed, MOST_CELLS + 1))):
                return [v.item() if isinstance(v, np.generic) else v for v in values]
    forms = "a list of values, {linspace: [low, high, count]} or {geomspace: [low, high, count]}"
    raise Error(f"The sweep's {name} must be {forms}, not {given!r:.60}.", "over")


def cost_argument_names(cost: Any) -> list[str]:
    if isinstance(cost, str):
        if (known := find_cost(cost)) is None:
            return list(parse(cost, "cost").names)
        cost = known.function
    found = list(inspect.signature(cost).parameters.values())[1:] if callable(cost) else []
    return [p.name for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def _method_settings(methods: list[Any]) -> list[str]:
    names = {read_method(method or "auto")[0] for method in methods} - {None, "auto", *METHODS}
    if not names:
        return []
    from gdjax.methods.optimizers import settings_of

    return sorted({setting for name in names for setting in settings_of(name)} - {"learning_rate"})


def _meanings(arguments: Mapping[str, Any], axes: Mapping[str, list[Any]]) -> list[str]:
    """Every full name that an axis could have."""

    def choices(key: str) -> list[Any]:
        return axes.get(key, [arguments.get(key)])[:100]

    fitting = "model" in arguments or "model" in axes
    names = [*OPTION_NAMES[:-2], *(FIT_KEYS if fitting else COST_KEYS)]
    for method in choices("method"):
        try:
            names += [f"method.{setting}" for setting in _method_settings([method])]
        except Error:  # that cell will say so
            continue
    if fitting:
        degrees = {getattr(read_model(model)[0], "degree", None) for model in choices("model")}
        names += ["model.degree"] * bool(degrees - {None})
    else:
        given = arguments.get("args")
        names += [f"args.{name}" for name in (given if isinstance(given, Mapping) else ())]
        names += [f"args.{name}" for cost in choices("cost") for name in cost_argument_names(cost)]
        stated = [one for given in choices("constraints") for one in read_constraints(given)]
        names += [f"args.{name}" for name in names_in(stated)]
    return list(dict.fromkeys(names))


def _axis(name: Any, values: list[Any], meanings: list[str]) -> Axis:
    name = str(name)
    key, _, part = name.partition(".")
    if part and key in _BY_NAME and key in meanings:
        return Axis(name, key, part, values)
    if name == "method.learning_rate":
        return Axis(name, "learning_rate", None, values)
    found = [full for full in meanings if name in (full, full.partition(".")[2])]
    if not found:
        short = [full.partition(".")[2] or full for full in meanings]
        known = suggest(name, meanings if part else short)
        raise Error(f"There is nothing called {name!r} to sweep. {known}", "over")
    if len(found) > 1:
        cause = f"{name!r} could mean {' or '.join(found)}."
        raise Error(f"{cause} Give it its prefix, or rename the argument.", "over")
    key, _, part = found[0].partition(".")
    return Axis(name, key, part or None, values)


def with_value(arguments: dict[str, Any], axis: Axis, value: Any) -> dict[str, Any]:
    if axis.part is None:
        return {**arguments, axis.key: value}
    whole = arguments.get(axis.key)
    if axis.key == "args" and not isinstance(whole, Mapping):
        given = () if whole is None else whole if isinstance(whole, tuple | list) else (whole,)
        whole = dict(zip(cost_argument_names(arguments.get("cost")), given, strict=False))
    elif axis.key == "model" and not isinstance(whole, Mapping):
        polynomial = isinstance(whole, models.Weighted) or whole is models.polynomial
        whole = (
            whole.spec
            if isinstance(whole, Peaks)
            else {"name": "polynomial" if polynomial else whole}
        )
    elif axis.key == "method" and not isinstance(whole, Mapping):
        whole = {"name": whole}
    elif whole is not None and not isinstance(whole, Mapping):
        raise Error(f"To sweep {axis.name}, give {axis.key} by name.", "over")
    return {**arguments, axis.key: {**(whole or {}), axis.part: value}}


def _can_be_lanes(axis: Axis) -> np.ndarray:
    """Which of the axis' values are numbers that need no program of their own."""

    def allowed(value: Any) -> bool:
        if type(value) not in (int, float):
            return False
        if axis.part is None:
            try:
                Options.checked(**{axis.key: value})
            except Error:
                return False
        return True

    numeric = axis.key in (_NUMERIC_OPTIONS if axis.part is None else ("args", "method"))
    return np.array([numeric and allowed(value) for value in axis.values])


@dataclass(frozen=True)
class Group:
    """Cells that run as one program: a box of positions along the axes of one grid."""

    axes: tuple[Axis, ...]
    positions: tuple[np.ndarray, ...]
    first_cell: int  # of the grid

    @property
    def size(self) -> int:
        return math.prod(map(len, self.positions))

    def coordinates(self) -> list[np.ndarray]:
        """For each axis, each cell's position along it."""
        return [along.ravel() for along in np.meshgrid(*self.positions, indexing="ij")]

    def cells(self) -> np.ndarray:
        shape = [len(axis.values) for axis in self.axes]
        return self.first_cell + np.ravel_multi_index(self.coordinates(), shape)

    def only(self, cell: int) -> "Group":
        return replace(self, positions=tuple(at[cell : cell + 1] for at in self.coordinates()))

    def split(self, at: int) -> list["Group"]:
        """A group for each value of one axis."""
        before, after = self.positions[:at], self.positions[at + 1 :]
        return [replace(self, positions=(*before, p, *after)) for p in self.positions[at][:, None]]


def read_grids(over: Any, arguments: Mapping[str, Any]) -> list[tuple[Axis, ...]]:
    listed = [over] if isinstance(over, Mapping) else over
    is_list = isinstance(listed, list | tuple) and listed
    if not is_list or not all(isinstance(grid, Mapping) and grid for grid in listed):
        cause = "A sweep goes over a dict of lists, such as {'learning_rate': [0.1, 0.01]},"
        raise Error(f"{cause} or a list of such dicts.", "over")
    grids, cells = [], 0
    for grid in listed:
        values = {name: _values(name, given) for name, given in grid.items()}
        if (cells := cells + math.prod(map(len, values.values()))) > MOST_CELLS:
            raise Error(f"The sweep has {cells:,} cells, past the limit of {MOST_CELLS:,}.", "over")
        meanings = _meanings(arguments, values)
        axes = tuple(_axis(name, along, meanings) for name, along in values.items())
        if len({(axis.key, axis.part) for axis in axes}) < len(axes):
            raise Error("Two axes of the sweep set the same thing. Leave one out.", "over")
        grids.append(axes)
    return grids


def groups_of(grids: list[tuple[Axis, ...]]) -> Iterator[Group]:
    first = 0
    for axes in grids:
        parts = []
        for axis in axes:
            lanes = _can_be_lanes(axis)
            together, apart = np.flatnonzero(lanes), np.flatnonzero(~lanes)[:, None]
            parts.append([together] * bool(together.size) + list(apart))
        for positions in itertools.product(*parts):
            yield Group(axes, positions, first)
        first += math.prod(len(axis.values) for axis in axes)
