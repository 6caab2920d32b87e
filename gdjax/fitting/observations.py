"""The data of a fit: x, y and sigma as users give them, checked and in one shape."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.problem.layout import real_array


@dataclass(frozen=True)
class Observations:
    x: dict[str, np.ndarray]  # a bare array is under "x"
    form: str  # how x came: "array", "dict", "column" or "columns"
    y: np.ndarray
    sigma: np.ndarray | None  # one number, or the shape of y
    y_name: str = "y"
    left_out: int = 0  # rows with an empty cell

    def take(self, rows: np.ndarray) -> "Observations":
        sigma = self.sigma[rows] if self.sigma is not None and self.sigma.ndim else self.sigma
        x = {name: column[rows] for name, column in self.x.items()}
        return replace(self, x=x, y=self.y[rows], sigma=sigma)


def numbers(value: Any, key: str) -> np.ndarray:
    """A float64 or complex128 copy, so that later changes to the user's array do no harm."""
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(np.result_type(value, float)), np.nan)
    elif not isinstance(value, np.ndarray):
        try:
            value = np.asarray(value)
        except ValueError:
            return real_array(value, key)
    return value.astype(complex) if value.dtype.kind == "c" else np.array(real_array(value, key))


def read_x(x: Any) -> tuple[dict[str, np.ndarray], str]:
    """The arrays in `x` by name, and its form."""
    if hasattr(x, "columns"):
        return {str(name): numbers(x[name], "x") for name in x.columns}, "columns"
    if isinstance(x, Mapping):
        return {str(name): numbers(column, "x") for name, column in x.items()}, "dict"
    return {"x": numbers(x, "x")}, "array"


def _names(value: Any) -> list[str] | None:
    listed = isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)
    return [value] if isinstance(value, str) else list(value) if listed else None


def _variables(table: Any, others: list[str], names: Collection[str] | None) -> dict[str, str]:
    """With x left out: which column supplies which variable. Exact names go first."""
    if names is None:
        return {name: name for name in others}
    for fold in False, True:
        found = {name: column for name in names if (column := table.find(name, fold)) in others}
        if found:
            return found
    if "x" in names and len(others) == 1:
        return {"x": others[0]}
    raise Error(
        f"No name in the formula is a column of the table ({', '.join(others)}). "
        "Use a column's name for the variable, or name the column with x.",
        "x",
    )


def _from_table(
    data: Any, x: Any, y: Any, sigma: Any, names: Collection[str] | None
) -> tuple[Observations, Callable[[int], str]]:
    from gdjax.fitting.tables import read_table

    table = read_table(data)
    if y is None:
        y = table.find("y") or (table.names[1] if len(table.names) == 2 else None)
        if y is None:
            raise Error(f"Name the column to fit with y. {suggest('', table.names)}", "y")

    def read(value: Any, key: str) -> np.ndarray:
        if (listed := _names(value)) is None:
            return numbers(value, key)
        columns = [table.column(name) for name in listed]
        return columns[0].copy() if len(columns) == 1 else np.stack(columns, axis=1)

    used = [table.find(name) for name in (_names(y) or []) + (_names(sigma) or [])]
    values = read(y, "y")
    errors = None if sigma is None else read(sigma, "sigma")
    if x is None:
        x = _variables(table, [name for name in table.names if name not in used], names)
        form = "column" if len(x) == 1 else "columns"
    elif (listed := _names(x)) is not None:
        x, form = {name: name for name in listed}, "column" if isinstance(x, str) else "columns"
    else:
        x, form = (x, "dict") if isinstance(x, Mapping) else ({"x": x}, "array")
    columns = {str(name): read(column, "x") for name, column in x.items()}
    label = ", ".join(str(table.find(name)) for name in _names(y) or []) or "y"
    return Observations(columns, form, values, errors, label), lambda at: f"row {table.rows[at]}"


def _first_bad_row(bad: np.ndarray) -> int:
    return int(np.unravel_index(bad.argmax(), bad.shape)[0]) if bad.ndim else 0


def _shaped(found: Observations) -> Observations:
    y, sigma = found.y, found.sigma
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if not y.ndim or not y.size:
        raise Error("y must hold a value for each row of x.", "y")
    if not found.x:
        raise Error("x holds no variable.", "x")
    for name, column in found.x.items():
        if column.shape[:1] != y.shape[:1]:
            flipped = column.shape[1:] == y.shape[:1]
            mend = "Put rows first: pass x.T." if flipped else "Give one row of x for each."
            raise Error(f"{name} has shape {column.shape}, but y has {len(y)} rows. {mend}", "x")
    if sigma is not None and sigma.ndim:
        if sigma.size == len(y) == len(sigma):
            sigma = np.broadcast_to(sigma.reshape(-1, *[1] * (y.ndim - 1)), y.shape)
        if sigma.shape != y.shape:
            wanted = f"one number, or one for each value of y, whose shape is {y.shape}"
            raise Error(f"sigma has shape {sigma.shape}. Give {wanted}.", "sigma")
    return replace(found, y=y, sigma=sigma)


def check_finite(values: np.ndarray, name: str, key: str, where: Callable[[int], str]) -> None:
    if not (finite := np.isfinite(values)).all():
        raise Error(
            f"{name} is {values[~finite].flat[0]} at {where(_first_bad_row(~finite))}. "
            "Leave out the rows that hold NaN or inf.",
            key,
        )


def read_observations(
    x: Any, y: Any, sigma: Any, data: Any, names: Collection[str] | None
) -> Observations:
    """`names` are a formula's, among which a table's columns may be the variables."""
    if data is not None:
        found, where = _from_table(data, x, y, sigma, names)
    elif x is None or y is None or any(_names(value) for value in (x, y, sigma)):
        raise Error("Give x and y as arrays, or as names of columns together with data.", "data")
    else:
        errors = None if sigma is None else numbers(sigma, "sigma")
        label = getattr(y, "name", None)
        found = Observations(
            *read_x(x), numbers(y, "y"), errors, label if isinstance(label, str) else "y"
        )

        def where(at: int) -> str:
            return f"row {at} (counting from 0)"

    found = _shaped(found)
    kept: Any = range(len(found.y))
    if data is not None or np.ma.isMaskedArray(x) or np.ma.isMaskedArray(y):
        parts = [*found.x.values(), found.y]
        if found.sigma is not None and found.sigma.ndim:
            parts.append(found.sigma)
        empty = np.any(
            [np.isnan(part).reshape(len(kept), -1).any(axis=1) for part in parts], axis=0
        )
        if empty.all():
            raise Error("Every row has an empty cell in one of the columns used.", "data")
        if empty.any():
            kept = np.flatnonzero(~empty)
            found = replace(found.take(kept), left_out=int(empty.sum()))
    for name, column in found.x.items():
        check_finite(column, name, "x", lambda at: where(kept[at]))
    check_finite(found.y, found.y_name, "y", lambda at: where(kept[at]))
    if found.sigma is not None:
        check_sigma(found.sigma, lambda at: where(kept[at]))
    return found


def check_sigma(sigma: np.ndarray, where: Callable[[int], str]) -> None:
    if sigma.dtype.kind == "c":
        raise Error("sigma must be real; it holds for both parts of a complex y.", "sigma")
    if (bad := ~((sigma > 0) & (sigma < np.inf))).any():
        place = f" at {where(_first_bad_row(bad))}" if sigma.ndim else ""
        message = (
            f"sigma is {sigma[bad].flat[0]:g}{place}. It must be a positive standard deviation."
        )
        raise Error(message, "sigma")
