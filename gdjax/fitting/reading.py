"""From the arguments of `fit` to a checked `Dataset`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gdjax.errors import Error, counted
from gdjax.fitting.dataset import (
    NOISES,
    Dataset,
    column_names,
    numbers,
    read_variable,
    split_x,
    with_origins,
)
from gdjax.fitting.groups.labels import doubts_about, read_labels
from gdjax.fitting.noise import with_noise

_RULES = {
    "sigma": "It must be a positive standard deviation.",
    "weights": "A weight must be finite, and not negative.",
    "trials": "It must be a count, which is not negative.",
    "sigma_x": "It must be a standard deviation, which is not negative.",
}


def _require_aligned(given: list[Any]) -> None:
    first, *others = [value.index for value in given if hasattr(value, "iloc")] or [None]
    for index in others:
        if len(index) == len(first) and not index.equals(first) and index.isin(first).all():
            raise Error(
                "The pandas objects have the same index in different orders. To pair them by label,"
                " pass y.reindex(x.index); to pair them by position, pass y.to_numpy().",
                "y",
            )


def _from_arrays(x: Any, y: Any, more: Mapping[str, Any]) -> Dataset:
    by = more.get("by")
    if x is None or y is None or column_names(x) or column_names(y) or isinstance(by, str):
        raise Error("Give x and y as arrays, or as names of columns together with data.", "data")
    given, form = split_x(x)
    _require_aligned([*given.values(), y, *map(more.get, (*_RULES, "by"))])
    variables, origins = with_origins({name: read_variable(v) for name, v in given.items()})

    def name(values: Any, usual: str) -> str:
        return label if isinstance(label := getattr(values, "name", None), str) and label else usual

    found = Dataset(variables, form, numbers(y, "y"), None, name(y, "y"), origins=origins)
    if by is not None:
        group, groups = read_labels([by])
        found = replace(found, group=group, groups=groups, by=name(by, "group"))
    return with_noise(found, more, lambda name, loosely: None, [])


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
            raise Error(f"{found.noise} has shape {sigma.shape}. Give {wanted}.", found.noise)
    if found.group is not None and len(found.group) != len(y):
        raise Error(f"by has {counted(len(found.group), 'label')}, but y has {len(y)} rows.", "by")
    for name, errors in found.sigma_x.items():
        if errors.shape not in ((), y.shape) or found.x[name].shape != y.shape or y.ndim > 1:
            wanted = "one number or one a row, for an x and a y of one column each"
            raise Error(f"sigma_x has shape {errors.shape}. Give {wanted}.", "sigma_x")
    sigma_x = {name: errors + np.zeros(len(y)) for name, errors in found.sigma_x.items()}
    return replace(found, y=y, sigma=sigma, sigma_x=sigma_x)


def _without_empty_cells(found: Dataset) -> Dataset:
    """Leave out a value that lacks its y or its sigma, and a row that lacks an x or every value."""
    gaps, sigma = np.isnan(found.y), found.sigma
    if sigma is not None and sigma.ndim:
        gaps |= np.isnan(sigma)
        sigma = np.where(gaps, 1, sigma)
    empty = gaps.reshape(len(gaps), -1).all(axis=1)
    for column in *found.x.values(), *found.sigma_x.values():
        empty |= np.isnan(column).reshape(len(gaps), -1).any(axis=1)
    if found.group is not None:
        if 2 * (unnamed := (found.group < 0) & ~empty).sum() > (~empty).sum():
            cause = f"Most rows have no {found.by}, as {found.place(unnamed.argmax())}."
            raise Error(f"{cause} Write its group's label in every row.", "by")
        empty |= unnamed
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
    errors = [(found.noise, found.sigma), *(("sigma_x", own) for own in found.sigma_x.values())]
    for key, values in [(key, values) for key, values in errors if values is not None]:
        if values.dtype.kind == "c":
            raise Error(f"{key} must be real; it holds for both parts of a complex y.", key)
        if (bad := ~((values > 0 if key == "sigma" else values >= 0) & (values < np.inf))).any():
            place = f" at {found.place(_first_bad_row(bad))}" if values.ndim else ""
            raise Error(f"{key} is {values[bad].flat[0]:g}{place}. {_RULES[key]}", key)
    if found.group is not None and (found.group < 0).any():
        raise Error(f"by has no label at {found.place(found.group.argmin())}.", "by")


def _as_shares(found: Dataset, trials: np.ndarray) -> np.ndarray:
    y, name = found.y, found.y_name
    if y.dtype.kind == "c" or (np.nanmax(y) <= 1 < trials.max() and (y % 1 > 0).any()):
        cause = f"With trials, {name} must count the successes, and it holds shares."
        raise Error(f"{cause} Multiply it by the trials.", "y")
    if (bad := (y < 0) | (y > trials)).any():
        cause = f"{name} is {y[bad][0]:g} at {found.place(_first_bad_row(bad))}"
        raise Error(
            f"{cause}, of {trials[bad][0]:g} trials. Successes lie from 0 to the trials.", "y"
        )
    return y / np.where(trials > 0, trials, 1)


def _with_weights_as_sigma(found: Dataset) -> Dataset:
    if found.sigma is None or found.noise == "sigma":
        return found
    weights = np.broadcast_to(found.sigma, found.y.shape)
    y = _as_shares(found, weights) if found.noise == "trials" else found.y
    sigma = np.where(weights > 0, weights, 1) ** -0.5
    found = replace(found, y=np.where(weights > 0, y, np.nan), sigma=sigma)
    if not (kept := ~np.isnan(found.y).reshape(len(y), -1).all(axis=1)).any():
        raise Error(f"{found.noise} is 0 in every row.", found.noise)
    if kept.all():
        return found
    doubt = (
        f"{counted(int((~kept).sum()), 'row was', 'rows were')} left out, where {found.noise} is 0."
    )
    return replace(found.take(np.flatnonzero(kept)), doubts=(*found.doubts, doubt))


def _with_groups_renumbered(found: Dataset) -> Dataset:
    """A group may have lost its first row, or all."""
    if found.group is None:
        return found
    if found.rows is None:  # none was left out
        return replace(found, doubts=(*found.doubts, *doubts_about(found.groups)))
    left, first, group = np.unique(found.group, return_index=True, return_inverse=True)
    groups = tuple(found.groups[at] for at in left[np.argsort(first)])
    doubts = [*found.doubts, *doubts_about(groups)]
    for at in np.setdiff1d(np.arange(len(found.groups)), left)[:1]:
        doubts.append(f"The group {found.groups[at]!r} has no row left to fit.")
    return replace(
        found, group=np.argsort(np.argsort(first))[group], groups=groups, doubts=tuple(doubts)
    )


def read_dataset(x: Any, y: Any, more: Mapping[str, Any], names: Collection[str] | None) -> Dataset:
    """`more` has the other arguments. A table's columns may be among a formula's `names`."""
    if (data := more.get("data")) is None:
        found = _shaped(_from_arrays(x, y, more))
    else:
        from gdjax.fitting.columns import from_table  # pandas is slow to import

        found = _shaped(from_table(data, x, y, more, names))
    given = [
        *(x.values() if isinstance(x, Mapping) else [x]),
        y,
        *map(more.get, (*NOISES, "sigma_x")),
    ]
    if gaps_allowed := data is not None or any(map(np.ma.isMaskedArray, given)):
        found = _without_empty_cells(found)
    _check_values(found, gaps_allowed)
    return _with_groups_renumbered(_with_weights_as_sigma(found))
