"""Which columns of a table are a fit's x, y, noise and groups, and how they were read."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import islice
from textwrap import shorten
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.dataset import Dataset, column_names, numbers, read_variable, with_origins
from gdjax.fitting.groups.labels import read_labels
from gdjax.fitting.noise import names_in, texts_in, with_noise
from gdjax.tables.cells import fold, matching_names
from gdjax.tables.reading import Source
from gdjax.tables.table import Table

_MOST_GROUPING = 8  # columns; a longer list holds labels
_OF_ERRORS = re.compile(r"err|sd$|std|sigma|unc")


def _refuse_rivals(name: str, column: str, others: list[str]) -> None:
    """In science t and T are different things, so a column `time` makes T a poor match for t."""
    if re.match(rf"{re.escape(name)}(?![^\W_])", column):
        return
    for rival in others:
        plain = fold(rival)
        if rival != column and plain.startswith(fold(name)) and not _OF_ERRORS.search(plain):
            cause = f"The formula's {name!r} could be the column {column!r} or {rival!r}."
            mend = f"Write the exact name in the formula, or give x={{{name!r}: {rival!r}}}."
            raise Error(f"{cause} {mend}", "x")


def _variables(table: Table, others: list[str], names: Collection[str] | None) -> dict[str, str]:
    """With x left out: which column supplies which variable. Exact names go first."""
    if names is None:
        return {name: name for name in others}
    exact = {name: name for name in names if name in others and table.find(name, loosely=False)}
    rest = [column for column in others if column not in exact]
    near = [name for name in names if name not in exact and matching_names(name, rest)]
    loose = {name: column for name in near if (column := table.find(name)) in rest}
    for name, column in loose.items():
        if not exact:
            _refuse_rivals(name, column, [c for c in rest if c not in loose.values()])
        elif name[1:] or column[0] == name:  # a lone letter in another case is another thing
            cause = f"The formula's {name!r} could be a parameter or the column {column!r}."
            mend = f"Name the variables: x={exact!r} or x={ {**exact, name: column}!r}."
            raise Error(f"{cause} {mend}", "x")
    if exact or loose:
        return exact or loose
    if "x" in names and len(others) == 1:
        return {"x": others[0]}
    cause = f"No name in the formula is a column of the table ({', '.join(others)})."
    raise Error(f"{cause} Use a column's name for the variable, or name the column with x.", "x")


def _lines(first: int, last: int) -> str:
    return f"{first:,}" if first == last else f"{first:,} to {last:,}"


def _remarks(source: Source, table: Table, rows: np.ndarray, used: list[str]) -> tuple[str, ...]:
    where = f"the sheet {table.sheet!r} in " * bool(table.sheet) + str(source.name)
    remarks = [f"Read lines {_lines(rows[0], rows[-1])} of {where}."] * bool(source.name)
    for name in dict.fromkeys(used):
        if (column := table.find(name)) != name:
            remarks.append(f"{name!r} is the column {column!r}.")
        if table.is_percent(name):
            remarks.append(f"{column!r} is in percent.")
    return tuple(remarks)


def _summary_rows(table: Table, found: Dataset) -> np.ndarray:
    count, parts = len(table.rows), [*found.x.values(), found.y]
    errors = [] if found.sigma is None or not found.sigma.ndim else [found.sigma]
    errors += [
        own for own in (*found.sigma_x.values(), found.group) if own is not None and own.ndim
    ]
    if any(part.shape[:1] != (count,) for part in parts + errors):
        return np.zeros(count, bool)
    flags = table.summary_rows(np.real(np.column_stack([p.reshape(count, -1) for p in parts])))
    if found.group is not None:  # a whole group may repeat the values of those above it
        sizes = np.bincount(group := found.group + 1)
        flags &= ~((np.bincount(group, flags) == sizes) & (sizes > 1))[group] | (group == 0)
    return flags


def from_table(
    data: Any, x: Any, y: Any, more: Mapping[str, Any], names: Collection[str] | None
) -> Dataset:
    def named(*values: Any) -> list[str]:
        return [name for value in values for name in column_names(value) or []]

    source, by, noises = Source.of(data), more.get("by"), texts_in(more)
    wanted = named(*(x.values() if isinstance(x, Mapping) else [x]), y)
    grouping = (
        named(by)
        if len(named(by)) <= _MOST_GROUPING and len({*named(by)}) == len(named(by))
        else []
    )
    inner = [name for text in noises for name in names_in(text) if name != text]
    table = source.table(
        [*wanted, *noises, *grouping], [*(names or ()), *inner, *["y"] * (y is None)], grouping
    )
    if not isinstance(by, str) and len(grouping) == len(table.rows):  # a label a row
        grouping = []
    variables_too = [name for name in grouping if name in (names or ())]  # as a temperature may be
    taken = [table.find(name) for name in [*noises, *grouping] if name not in variables_too]
    if names is None and len(table.names) - len({*taken, *map(table.find, inner)} - {None}) > 1:
        taken += map(table.find, inner)
    if y is None:
        rest = [name for name in table.names if name not in taken]
        y = table.find("y") or (rest[1] if len(rest) == 2 else None)
        if y is None:
            raise Error(f"Name the column to fit with y. {suggest('', table.names)}", "y")
        wanted.append("y" if table.find("y") else y)

    def read(value: Any, key: str) -> np.ndarray:
        if (listed := column_names(value)) is None:
            return numbers(value, key)
        columns = [table.column(name) for name in listed]
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)

    def variable(value: Any) -> tuple[np.ndarray, str | None]:
        if column_names(value) is None:
            return read_variable(value)
        return (isinstance(value, str) and table.days(value)) or (read(value, "x"), None)

    def column(name: str, loosely: bool) -> np.ndarray | None:
        if table.find(name, loosely) is None:
            return None
        wanted.append(name)
        return table.column(name)

    values = read(y, "y")
    if x is None:
        taken += [table.find(name) for name in named(y)]
        x = _variables(table, [name for name in table.names if name not in taken], names)
        form = "column" if len(x) == 1 else "columns"
        wanted += [name if table.find(name) == column else column for name, column in x.items()]
    elif (listed := column_names(x)) is not None:
        x, form = {name: name for name in listed}, "column" if isinstance(x, str) else "columns"
    else:
        x, form = (x, "dict") if isinstance(x, Mapping) else ({"x": x}, "array")
    variables, origins = with_origins({str(name): variable(c) for name, c in x.items()})
    y_name = ", ".join(str(table.find(name)) for name in named(y)) or "y"
    found = Dataset(variables, form, values, None, y_name, 0, table.rows, source.name, origins)
    found = with_noise(found, more, column, table.names)
    if by is not None:
        group, groups = read_labels(list(map(table.labels, grouping)) or [by])
        found = replace(found, group=group, groups=groups)
        found = replace(found, by=", ".join(str(table.find(n)) for n in grouping) or found.by)
    doubts = [*table.doubts, *islice(filter(None, map(table.doubt_about_marks, wanted)), 1)]
    kept = ~_summary_rows(table, found)
    if not kept.all():
        first, *more = table.rows[~kept].tolist()
        places = f"rows {first}, {', '.join(map(str, more))}" if more else f"row {first}"
        doubts.append(f"Left out, as totals or means of other rows: {shorten(places, 80)}.")
        found = found.take(np.flatnonzero(kept))
    remarks = _remarks(source, table, table.rows[kept], wanted)
    return replace(found, remarks=remarks, doubts=tuple(doubts))
