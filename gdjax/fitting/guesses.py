"""A guess that differs between data sets or groups."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.dataset import numbers
from gdjax.fitting.groups.labels import Label, find_group, places
from gdjax.fitting.parameters import Parameters
from gdjax.fitting.problem import FitProblem
from gdjax.methods.choice import LARGEST_DENSE

ByCell = dict[str | int, np.ndarray]  # guesses, by a parameter's name or place


def _split_by_row(given: Any, count: int) -> tuple[Any, ByCell]:
    """A guess for one data set, and the values that vary by row."""
    if not isinstance(given, Mapping):
        if np.ndim(given) != 2 or len(given) != count:
            return given, {}
        return np.asarray(given)[0], dict(enumerate(np.asarray(given, float).T))  # type: ignore[arg-type]
    arrays = {name: numbers(value, "guess") for name, value in given.items() if value is not None}
    varying = {name: array for name, array in arrays.items() if array.shape[:1] == (count,)}
    return {**arrays, **{name: array[0] for name, array in varying.items()}}, varying


def by_data_set(
    guess: Any, count: int, build: Callable[[Any], FitProblem]
) -> tuple[FitProblem, ByCell]:
    """The model for one data set, and the guesses that vary by data set."""
    one, varying = _split_by_row(guess, count)
    if not varying:
        return build(one), varying
    if isinstance(one, Mapping):  # a row's own guess is checked with the others
        one = {**one, **{name: np.nan_to_num(one[name]) for name in varying}}

    def works(reading: Any) -> FitProblem | None:
        with contextlib.suppress(Error):
            problem = build(reading)
            return problem if problem.regression.trace else None
        return None

    # Where the data sets are as many as a parameter's entries, one array can mean either.
    for name, values in varying.items() if isinstance(one, Mapping) and count > 1 else ():
        others = {key: value for key, value in varying.items() if key != name}
        for reading, rest in ({**one, name: values}, others), ({**one, **varying}, {}):
            if values.ndim == 1 and count <= LARGEST_DENSE and (shared := works(reading)):
                if not works(one):
                    return shared, rest
                raise Error(
                    f"guess for {name} has {count} values, and there are {count} data sets. For an"
                    f" array of {count} in each data set, give it the shape ({count}, {count}). For"
                    f" one number in each, give it the shape ({count}, 1).",
                    "guess",
                )
    return build(one), varying


def with_guesses(parameters: Parameters, varying: ByCell, count: int) -> Parameters:
    guess = np.tile(parameters.guess, (count, 1))
    for key, values in varying.items():
        name = parameters.names[key] if isinstance(key, int) else key
        if (entries := parameters.layout.entries((name,))) is not None:
            guess[:, entries] = values.reshape(count, -1)
    return replace(parameters, guess=guess).checked()


def by_group(
    guess: Mapping[str, Any],
    groups: Sequence[Label],
    shared: Collection[str],
    arrays: Collection[str],
) -> tuple[dict[str, Any], ByCell]:
    """A guess for one group, and those that go by label or have an entry for each group.

    The model knows that some parameters are `arrays`.
    """
    one, varying = dict(guess), ByCell()
    for name, value in guess.items():
        if hasattr(value, "items") and name not in shared:
            known, given = places(groups), dict(value.items())
            if not given:
                continue
            values = numbers(list(given.values()), "guess")
            varying[name] = np.full((len(groups), *values.shape[1:]), np.nan)
            varying[name][[find_group(label, known, "guess") for label in given]] = values
            one[name] = values[0]
        elif name not in shared and np.ndim(value) > (name in arrays) and len(value) == len(groups):
            varying[name] = numbers(value, "guess")
            known_rows = np.isfinite(varying[name]).reshape(len(groups), -1).all(axis=1)
            one[name] = varying[name][known_rows.argmax()]
    return one, varying
