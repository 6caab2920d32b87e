"""The data of a fit: x, y and sigma as users give them, checked and in one shape."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdjax.errors import Error, refuse_units
from gdjax.problem.layout import real_array

_FAR = 5  # spans from zero, where an exponential's prefactor already takes up many decades


@dataclass(frozen=True)
class Dataset:
    """It owns its arrays. An empty cell of y is NaN, and has no weight in a fit."""

    x: dict[str, np.ndarray]  # a bare array is under "x"
    form: str  # how x came: "array", "dict", "column" or "columns"
    y: np.ndarray
    sigma: np.ndarray | None  # one number, or the shape of y
    y_name: str = "y"
    left_out: int = 0  # rows with an empty cell
    rows: np.ndarray | None = None  # each row's line or position, unless that is 0, 1, ...
    file: str | None = None  # whose lines those are
    origins: dict[str, str] = field(default_factory=dict)  # of variables that were dates
    remarks: tuple[str, ...] = ()  # how the table was read
    doubts: tuple[str, ...] = ()  # what of it was not

    @cached_property
    def gaps(self) -> np.ndarray | None:
        gaps = np.isnan(self.y)
        return gaps if gaps.any() else None

    @property
    def count(self) -> int:
        """The flat values of y, of which a complex one is two."""
        return self.y.size * (1 + np.iscomplexobj(self.y))

    @property
    def reading(self) -> list[str]:
        """How the data were read, if there is anything to say."""
        said = list(self.remarks)
        for name, origin in self.origins.items():
            clock = " was read as hours and minutes, and" * (":" in origin and "-" not in origin)
            since = f" since {origin.removesuffix(' 00:00:00')}" * (origin != "0")
            said.append(f"{name}{clock} is in days{since}.")
        return [" ".join(said)] if said else []

    def take(self, rows: np.ndarray) -> "Dataset":
        sigma = self.sigma[rows] if self.sigma is not None and self.sigma.ndim else self.sigma
        x = {name: column[rows] for name, column in self.x.items()}
        places = rows if self.rows is None else self.rows[rows]
        return replace(self, x=x, y=self.y[rows], sigma=sigma, rows=places)

    def shaped(self, flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Flat values along the last axis in this `shape`, and complex if y is."""
        if self.y.dtype.kind == "c":
            flat = flat[..., ::2] + 1j * flat[..., 1::2]
        return flat.reshape((*flat.shape[:-1], *shape))[()]

    def place(self, at: int) -> str:
        """A row, as the user can find it."""
        row = at if self.rows is None else self.rows[at]
        return f"row {row} of {self.file}" if self.file else f"row {row} (counting from 0)"

    @property
    def far_from_origin(self) -> list[str]:
        """The variables that vary little beside their size, as years and timestamps do."""
        real = {name: np.real(column) for name, column in self.x.items()}
        return [name for name, x in real.items() if 0 < _FAR * np.ptp(x) < np.abs(x).min()]


def numbers(value: Any, key: str) -> np.ndarray:
    """A float64 or complex128 copy, so that later changes to the user's array do no harm."""
    refuse_units(value, key, key)
    if np.ma.isMaskedArray(value):
        value = np.ma.filled(value.astype(np.result_type(value, float)), np.nan)
    elif not isinstance(value, np.ndarray):
        try:
            value = np.asarray(value)
        except (TypeError, ValueError):
            return real_array(value, key)
    return value.astype(complex) if value.dtype.kind == "c" else np.array(real_array(value, key))


def read_variable(values: Any, origin: str | None = None) -> tuple[np.ndarray, str | None]:
    """A variable's numbers; for dates or times the days since `origin`, or since the first."""
    try:
        if origin is None and getattr(getattr(values, "dtype", None), "kind", "f") not in "Mm":
            return numbers(values, "x"), None
    except Error:
        pass
    refuse_units(values, "x", "x")
    from gdjax.tables import dates

    array = np.asarray(values, None if hasattr(values, "dtype") else object)
    if not dates.holds_times(array):
        return numbers(values, "x"), None
    return dates.to_days(array, lambda at: f"x, row {at} (counting from 0)", origin)


def with_origins(
    variables: Mapping[str, tuple[np.ndarray, str | None]],
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """From what `read_variable` gave for each: their numbers, and the origins of the dates."""
    x = {name: values for name, (values, _) in variables.items()}
    origins = {name: origin for name, (_, origin) in variables.items() if origin}
    if len(origins) > 1:
        from gdjax.tables import dates

        dates.share_origins(x, origins)
    return x, origins


def split_x(x: Any) -> tuple[dict[str, Any], str]:
    """The variables in `x` by name, and its form."""
    if hasattr(x, "columns"):
        return {str(name): x[name] for name in x.columns}, "columns"
    if isinstance(x, Mapping):
        return {str(name): column for name, column in x.items()}, "dict"
    return {"x": x}, "array"


def column_names(value: Any) -> list[str] | None:
    listed = isinstance(value, list | tuple) and value and all(isinstance(v, str) for v in value)
    return [value] if isinstance(value, str) else list(value) if listed else None


def _require_aligned(given: list[Any]) -> None:
    first, *others = [value.index for value in given if hasattr(value, "iloc")] or [None]
    for index in others:
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise Error(
                "The pandas objects have the same index in different orders. To pair them by label,"
                " pass y.reindex(x.index); to pair them by position, pass y.to_numpy().",
                "y",
            )


def _from_arrays(x: Any, y: Any, sigma: Any) -> Dataset:
    if x is None or y is None or any(column_names(value) for value in (x, y, sigma)):
        raise Error("Give x and y as arrays, or as names of columns together with data.", "data")
    given, form = split_x(x)
    _require_aligned([*given.values(), y, sigma])
    variables, origins = with_origins({name: read_variable(v) for name, v in given.items()})
    label = getattr(y, "name", None)
    values, errors = numbers(y, "y"), None if sigma is None else numbers(sigma, "sigma")
    name = label if isinstance(label, str) and label else "y"
    return Dataset(variables, form, values, errors, name, origins=origins)


def _first_bad_row(bad: np.ndarray) -> int:
    return int(np.unravel_index(bad.argmax(), bad.shape)[0]) if bad.ndim else 0


def _shaped(found: Dataset) -> Dataset:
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


def _without_empty_cells(found: Dataset) -> Dataset:
    """Leave out a value that lacks its y or its sigma, and a row that lacks an x or every value."""
    gaps, sigma = np.isnan(found.y), found.sigma
    if sigma is not None and sigma.ndim:
        gaps |= np.isnan(sigma)
        sigma = np.where(gaps, 1, sigma)
    empty = gaps.reshape(len(gaps), -1).all(axis=1)
    for column in found.x.values():
        empty |= np.isnan(column).reshape(len(gaps), -1).any(axis=1)
    if empty.all():
        raise Error("Every row has an empty cell in one of the columns used.", "data")
    found = replace(found, y=np.where(gaps, np.nan, found.y), sigma=sigma)
    if not empty.any():
        return found
    return replace(found.take(np.flatnonzero(~empty)), left_out=int(empty.sum()))


def _check_values(found: Dataset, gaps_allowed: bool) -> None:
    named = [(name, "x", column) for name, column in found.x.items()]
    for name, key, values in [*named, (found.y_name, "y", found.y)]:
        if (bad := np.isinf(values) if gaps_allowed else ~np.isfinite(values)).any():
            cause = f"{name} is {values[bad].flat[0]} at {found.place(_first_bad_row(bad))}."
            raise Error(f"{cause} Leave out the rows that hold NaN or inf.", key)
    if (sigma := found.sigma) is None:
        return
    if sigma.dtype.kind == "c":
        raise Error("sigma must be real; it holds for both parts of a complex y.", "sigma")
    if (bad := ~((sigma > 0) & (sigma < np.inf))).any():
        place = f" at {found.place(_first_bad_row(bad))}" if sigma.ndim else ""
        wanted = "It must be a positive standard deviation."
        raise Error(f"sigma is {sigma[bad].flat[0]:g}{place}. {wanted}", "sigma")


def read_dataset(x: Any, y: Any, sigma: Any, data: Any, names: Collection[str] | None) -> Dataset:
    """`names` are a formula's, among which a table's columns may be the variables."""
    if data is None:
        found = _shaped(_from_arrays(x, y, sigma))
    else:
        from gdjax.fitting.columns import from_table  # pandas is slow to import

        found = _shaped(from_table(data, x, y, sigma, names))
    given = [*(x.values() if isinstance(x, Mapping) else [x]), y, sigma]
    if gaps_allowed := data is not None or any(map(np.ma.isMaskedArray, given)):
        found = _without_empty_cells(found)
    _check_values(found, gaps_allowed)
    return found
