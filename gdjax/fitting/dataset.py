"""The data of a fit: x, y, their noise and their groups, in one shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdjax.errors import Error, refuse_units
from gdjax.fitting.groups.labels import Label
from gdjax.problem.layout import real_array

NOISES = "sigma", "weights", "trials"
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
    # What gave sigma. It is one over the root of weights, or of trials, of which y is then a share.
    noise: str = "sigma"
    sigma_x: dict[str, np.ndarray] = field(default_factory=dict)  # one a row, for some variables
    group: np.ndarray | None = None  # each row's place in `groups`
    groups: tuple[Label, ...] = ()
    by: str = "group"  # the name of that column

    @property
    def has_sigma(self) -> bool:
        """Whether the user gave the noise's own size."""
        return self.sigma is not None and self.noise == "sigma"

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The rows of each group."""
        assert self.group is not None
        return np.split(
            np.argsort(self.group, kind="stable"), np.bincount(self.group).cumsum()[:-1]
        )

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
        x, sigma_x = (
            {name: v[rows] if v.ndim else v for name, v in own.items()}
            for own in (self.x, self.sigma_x)
        )
        places = rows if self.rows is None else self.rows[rows]
        group = None if self.group is None else self.group[rows]
        taken = replace(self, x=x, y=self.y[rows], sigma=sigma, sigma_x=sigma_x)
        return replace(taken, rows=places, group=group)

    def blank(self, x: dict[str, np.ndarray], y: np.ndarray) -> "Dataset":
        """Other rows, of which only the variables are known."""
        return replace(self, x=x, y=y, sigma=None, rows=None, sigma_x={}, group=None)

    def shaped(self, flat: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Flat values along the last axis in this `shape`, and complex if y is."""
        if self.y.dtype.kind == "c":
            flat = flat[..., ::2] + 1j * flat[..., 1::2]
        return flat.reshape((*flat.shape[:-1], *shape))[()]

    def place(self, at: int | np.integer) -> str:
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
