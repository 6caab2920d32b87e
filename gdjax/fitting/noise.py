"""`sigma`, `weights`, `trials` and `sigma_x`, each given as values, a column or a formula."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.dataset import NOISES, Dataset, column_names, numbers
from gdjax.problem.formula import parse
from gdjax.problem.precision import DOUBLE, precision

Lookup = Callable[[str, bool], np.ndarray | None]  # a table's column; and whether loosely


def texts_in(more: Mapping[str, Any]) -> list[str]:
    """Those of the arguments that are columns or formulas."""
    sigma_x = more.get("sigma_x")
    given = [
        *map(more.get, NOISES),
        *(sigma_x.values() if isinstance(sigma_x, Mapping) else [sigma_x]),
    ]
    return [text for value in given for text in column_names(value) or ()]


def names_in(text: str) -> tuple[str, ...]:
    with contextlib.suppress(Error):  # then it can only be a column
        return parse(text, "sigma").names
    return ()


def _from_text(
    text: str, key: str, found: Dataset, column: Lookup, columns: list[str]
) -> np.ndarray:
    """In a formula, y is what is fitted and x its one variable, unless columns have those names."""
    own = {"x": next(iter(found.x.values()))} if len(found.x) == 1 else {}
    own |= {**found.x, found.y_name: found.y, "y": found.y}

    def find(name: str) -> np.ndarray | None:
        if (exact := column(name, False)) is not None:
            return exact
        return own[name] if name in own else column(name, True)

    # A loose match ignores punctuation, and so would take 1/y for a column "1 y".
    is_formula = names_in(text) not in ((), (text,))
    if (values := column(text, False) if is_formula else find(text)) is not None:
        return values
    if columns and not names_in(text) and text[:1].isalpha():
        raise Error(f"There is no column {text!r}. {suggest(text, columns)}", key)
    formula, named = parse(text, key), {}
    for name in formula.names:
        if (values := find(name)) is None:
            raise Error(
                f"{key} names {name!r}, which is no column. {suggest(name, [*columns, *own])}", key
            )
        named[name] = values.reshape(values.shape + (1,) * (found.y.ndim - values.ndim))
    with precision(DOUBLE), jax.numpy_rank_promotion("allow"):
        values = numbers(formula(named), key)
    gaps = sum(map(np.isnan, named.values()), np.zeros(values.shape, bool))
    for row in np.nonzero(np.atleast_1d(np.isnan(values) & ~gaps))[0][:1]:
        raise Error(f"{key}, which is {text}, is no number at {found.place(row)}.", key)
    return values


def with_noise(
    found: Dataset, more: Mapping[str, Any], column: Lookup, columns: list[str]
) -> Dataset:
    """With weights or trials in the place of sigma, for now."""

    def read(value: Any, key: str) -> np.ndarray:
        if (texts := column_names(value)) is None:
            return numbers(value, key)
        parts = [_from_text(text, key, found, column, columns) for text in texts]
        return parts[0] if len(parts) == 1 else np.stack(parts, axis=1)

    if len(given := [key for key in NOISES if more.get(key) is not None]) > 1:
        raise Error(
            f"Give {given[0]} or {given[1]}, not both: each sets the rows' weights.", given[1]
        )
    for key in given:
        found = replace(found, sigma=read(more[key], key), noise=key)
    if (sigma_x := more.get("sigma_x")) is None:
        return found
    if not found.has_sigma:
        raise Error("sigma_x needs sigma, to weigh errors in x against those in y.", "sigma_x")
    if not isinstance(sigma_x, Mapping):
        if len(found.x) > 1:
            raise Error(f"sigma_x goes by name here, for some of {', '.join(found.x)}.", "sigma_x")
        sigma_x = dict.fromkeys(found.x, sigma_x)
    for name in sigma_x.keys() - found.x.keys():
        cause = f"sigma_x names {name!r}, which is no variable."
        raise Error(f"{cause} {suggest(name, found.x)}", "sigma_x")
    return replace(found, sigma_x={name: read(value, "sigma_x") for name, value in sigma_x.items()})
