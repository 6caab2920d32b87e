"""From the arguments of `fit` to the problem that is solved: its groups, and its peaks' count."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.guesses import by_group, with_guesses
from gdjax.fitting.model import Known, Model, formula_names, read_model
from gdjax.fitting.peaks.search import find_spectrum, start_at
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.reading import read_dataset
from gdjax.fitting.regression import Regression
from gdjax.problem.layout import by_label
from gdjax.search.options import Options

_MOST_COUNTED = 8  # spectra of a series, whose peaks are counted


def read(model: Any, x: Any, y: Any, more: Mapping[str, Any]) -> tuple[Known, Dataset]:
    known = read_model(model)
    if names := formula_names(known.definition):
        # These are parameters, whatever columns are called.
        by_name = map(more.get, ("guess", "bounds", "fixed", "tied"))
        taken = {name for given in by_name if isinstance(given, Mapping) for name in given}
        taken.update(shared_names(more.get("shared")))
        names = [name for name in names if name not in taken]
    return known, read_dataset(x, y, more, names)


def shared_names(shared: Any) -> list[str]:
    listed = [shared] if isinstance(shared, str) else () if shared is None else shared
    if not np.iterable(listed) or not all(isinstance(name, str) for name in listed):
        raise Error(f"shared must list names of parameters, not {shared!r:.60}.", "shared")
    return list(listed)


def pooled(options: Options, known: Known, data: Dataset, more: Mapping[str, Any]) -> FitProblem:
    """All rows under one model. With groups, its guess has a row for each."""

    def build(guess: Any) -> FitProblem:
        return FitProblem.on(options, Model.of(known, data, guess), data, {**more, "guess": guess})

    arrays = known.definition.arrays if isinstance(known.definition, Peaks) else ()
    fixed = more["fixed"] if data.groups and isinstance(more.get("fixed"), Mapping) else {}
    for name, value in fixed.items():
        one_each = np.shape(value)[:1] == (len(data.groups),) and name not in arrays
        if one_each or hasattr(value, "items"):
            cause = f"fixed holds {name} at one value for all groups."
            raise Error(f"{cause} For a value a group, make it a column of the data.", "fixed")
    if not data.groups or not isinstance(guess := by_label(more.get("guess")), Mapping):
        return build(more.get("guess"))
    one, varying = by_group(guess, data.groups, shared_names(more.get("shared")), arrays)
    problem = build(one)
    parameters = with_guesses(problem.regression.parameters, varying, len(data.groups))
    return replace(problem, regression=replace(problem.regression, parameters=parameters))


def _signs(regression: Regression, bounds: Any) -> tuple[int, ...]:
    """That the areas may take. Bounds on them decide instead, even open ones."""
    parameters = regression.parameters
    if bounds is not None and (not isinstance(bounds, Mapping) or "area" in bounds):
        return (regression.sign_of_peaks,)
    area = parameters.named(parameters.guess).get("area", np.zeros(1))
    if not (area := area[~np.isnan(area)]).size:
        return 1, -1
    return (int((area > 0).any()) - int((area < 0).any()),)


def _telling(problem: FitProblem) -> Iterator[Regression]:
    """Of many spectra: the strongest, and then a few more down to the weakest."""
    regression, data = problem.regression, problem.regression.data
    if not data.groups and regression.cells == 1:
        yield regression
        return
    each = [data.y[rows] for rows in data.members] if data.groups else regression.observations.y
    strength = np.array([np.nanvar(y) if len(y) > regression.size else np.nan for y in each])
    order = np.argsort(-np.nan_to_num(strength))[: max(1, np.count_nonzero(strength > 0))]
    for at in order[np.unique(np.linspace(0, len(order) - 1, _MOST_COUNTED).round().astype(int))]:
        yield problem.of_group(at).regression if data.groups else regression.of_cell(at)


def with_peaks(
    problem: FitProblem, bounds: Any, recount: Callable[[int], FitProblem] | None = None
) -> FitProblem:
    """With the sign of their areas settled, and their count: in a series, the largest."""
    if not isinstance(peaks := problem.regression.model.definition, Peaks):
        return problem
    if peaks.count is None and recount is None:
        raise Error("fit_many needs the count of the peaks. With by, fit can choose it.", "model")
    signs, values, spectra = _signs(problem.regression, bounds), None, _telling(problem)
    if peaks.count is None or len(signs) > 1:
        find = functools.partial(
            find_spectrum, hardware=problem.hardware(False), seconds=problem.options.time_limit
        )
        with np.errstate(all="ignore"):
            values, sign, notes = find(next(spectra), signs)
            signs, others = (sign,), () if peaks.count else spectra
            count = max(
                len(one["area"]) for one in [values, *(find(o, signs).values for o in others)]
            )
        problem = replace(problem if peaks.count or not recount else recount(count), notes=notes)
    regression, parameters = problem.regression, problem.regression.parameters
    if (area := parameters.layout.entries(("area",))) is not None and signs[0]:
        low, high = parameters.low.copy(), parameters.high.copy()
        low[area], high[area] = np.sort(
            signs[0] * np.maximum(signs[0] * np.array([low[area], high[area]]), 0), 0
        )
        regression = replace(regression, parameters=replace(parameters, low=low, high=high))
    alone = values is not None and not regression.data.groups and regression.cells == 1
    return replace(
        problem,
        regression=regression,
        outset=start_at(regression, values) if alone and values else None,
    )


def _counted(known: Known, more: Mapping[str, Any], count: int | None = None) -> Known:
    """A list of centres counts the peaks."""
    if not isinstance(peaks := known.definition, Peaks) or peaks.count:
        return known
    for given in by_label(more.get("guess")), by_label(more.get("fixed")):
        if isinstance(given, Mapping) and np.ndim(centers := given.get("center", 0)):
            count = count or np.shape(centers)[-1]
    return read_model(peaks.spec | {"count": count or "auto"})


def joined(problem: FitProblem, shared: list[str]) -> FitProblem:
    parameters = problem.regression.parameters
    if not problem.regression.data.groups:
        raise Error("shared needs by, which says what the groups are.", "shared")
    for name in [name for name in shared if name not in parameters.names]:
        known = suggest(name, parameters.names)
        raise Error(f"shared names {name!r}, which is no parameter. {known}", "shared")
    for name in dict(problem.regression.model.ties).keys() & shared:
        raise Error(f"{name} is tied. Share the parameters that it follows instead.", "shared")
    regression = (joint := problem.joint(shared)).regression
    if (points := regression.observations.present.sum()) < regression.size:
        cause = f"The groups have more parameters ({regression.size:,}) than points ({points:,})."
        raise Error(f"{cause} Share more of them, or give more data.", "shared")
    return joint


def pose(options: Options, model: Any, x: Any = None, y: Any = None, **more: Any) -> FitProblem:
    known, data = read(model, x, y, more)

    @functools.cache
    def build(count: int | None) -> FitProblem:
        return pooled(options, _counted(known, more, count), data, more)

    problem = with_peaks(build(None), more.get("bounds"), build)
    shared = shared_names(more.get("shared"))
    conditions, groups = problem.regression.conditions, problem.regression.data.groups
    together = shared or (groups and conditions and conditions.compare_groups)
    problem = joined(problem, shared) if together else problem
    _ = problem.stating.statement  # a mistake in the constraints shows before the search
    return problem
