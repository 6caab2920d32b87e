"""Where a fit's descents begin, whatever its kind, and where a failed one begins again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import robust
from gdjax.fitting.basis import is_linear
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.groups.starts import for_each_cell, for_joint_fit, searched_again
from gdjax.fitting.guessing.elite import Tries
from gdjax.fitting.guessing.explorer import FEW_DRAWS
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.starts import chosen, explorer_of, needs_search, searched_rows
from gdjax.fitting.usual import in_usual_form
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.problem import check_inside, flatten_given, is_count
from gdjax.problem.region import read_region

_MOST_SCALED = 64  # starts that help to set a robust loss's threshold
_SECOND_STEPS = 1000  # a valley that a plain descent could not finish is a long one


class Outset(NamedTuple):
    points: np.ndarray  # (cell, start, parameter)
    setup: Setup  # with the threshold that a robust loss takes
    tries: Tries | None  # behind the first start, if the starts come from a search


def _asked(problem: FitProblem) -> np.ndarray:
    working, asked, seed = problem.working, problem.options.starts, problem.options.seed
    parameters, users = working.parameters, problem.regression.parameters
    if not is_count(asked):
        points = flatten_given(users.layout, by_label(asked), "starts", 1)
        check_inside(points, (users.low, users.high), users.layout, "starts")
        return parameters.points(points)
    anchor, limits = parameters.guess_or(0), (parameters.low, parameters.high)
    around = anchor + [[-2], [2]] * working.units(anchor)
    region = read_region(problem.region, problem.scale, parameters.layout, limits, around, True)
    if not region.guessed.any() or is_linear(working):
        points = region.draw(seed, 0, asked)
    elif working.arrow or (working.conditions and problem.pooled):
        raise Error(
            "To draw starts for so many groups, give a region. Or leave starts out.", "starts"
        )
    else:
        explorer, cells = explorer_of(problem, searched_rows(working, seed)), np.arange(1)
        draws = explorer.fresh(cells, max(FEW_DRAWS, 4 * asked))
        [points] = explorer.promising(draws, cells, asked)
    if not np.isnan(parameters.guess).any():
        points[0] = parameters.guess
    return points


def _found(problem: FitProblem) -> tuple[np.ndarray, Tries | None]:
    working = problem.working
    if problem.outset is not None:
        return problem.outset, None
    if working.conditions is not None:
        return _under_constraints(problem)
    return _searched(problem)


def _under_constraints(problem: FitProblem) -> tuple[np.ndarray, Tries | None]:
    """The best fit without them is the best with them too, if it happens to keep to them."""
    working, conditions = problem.working, problem.working.conditions
    assert conditions is not None
    if not needs_search(problem):
        return chosen(problem)
    points, tries = _searched(problem.under(None))
    searched = needs_search(problem.under(None))  # or else the points are mere zeros
    if working.has_peaks or (
        searched and working.feasible(points[:, 0], problem.hardware(False)).all()
    ):
        return points, tries
    if problem.pooled is not None and (pooled := problem.pooled.regression.conditions):
        if (own := pooled.of_one_group(conditions)) is None:
            return points, tries
        problem = replace(problem.under(None), pooled=problem.pooled.under(own))
    more, tries = _searched(problem)
    return np.concatenate([more, points], axis=1), tries


def _searched(problem: FitProblem) -> tuple[np.ndarray, Tries | None]:
    working = problem.working
    if not needs_search(problem):
        return chosen(problem)
    if problem.pooled is not None and problem.basis is None:
        points, tries = for_joint_fit(problem)
    elif working.cells > 1 and (working.data.groups or working.has_peaks):
        points, tries = for_each_cell(problem), None
    else:
        points, tries = chosen(problem)
    return points if working.model.ties else in_usual_form(problem, points), tries


def find_starts(problem: FitProblem) -> Outset:
    working, options, setup = problem.working, problem.options, problem.working.setup
    asked = not isinstance(options.starts, str | None)
    points, tries = (_asked(problem)[None], None) if asked else _found(problem)
    points = points.astype(float, copy=False)
    if working.likelihood.threshold and not working.known_noise:
        hardware = problem.hardware(working.cells > 1, working.cells > 1)
        setup, moved = robust.with_threshold(working, points[:, :_MOST_SCALED], hardware)
        if not problem.first_order and not options.record:
            points = np.concatenate([moved, points[:, _MOST_SCALED:]], axis=1)
    return Outset(points, setup, tries)


def second_try(problem: FitProblem, cells: np.ndarray, found: Estimates) -> FitProblem | None:
    """These cells, from where their guesses lead if the linear parameters are solved for.

    That path avoids the plateaus and endless valleys on which a plain descent can end.
    """
    options, regression = problem.options, problem.regression
    plain = problem.automatic and options.starts is None and options.max_steps is None
    if not plain or problem.basis is not None:
        return None
    if problem.pooled is not None:
        hopeless = needs_search(problem) or is_linear(regression)
        return None if hopeless else searched_again(problem, found)
    if regression.size > LARGEST_DENSE or problem.outset is not None:
        return None
    some = regression.of_cells(cells, guess := regression.parameters.guess[cells])
    explorer = explorer_of(replace(problem, region=None, scale=None), some)
    objective, start = explorer.runner.objective, np.nan_to_num(guess)
    lacking = np.isnan(np.delete(guess, objective.projected, axis=1)).any()
    if lacking or not objective.projected + objective.geometric:
        return None
    moved = explorer.run(start[:, None], np.arange(len(cells)), _SECOND_STEPS)[0][:, 0]
    moved = np.where(np.isfinite(moved), moved, start)
    return problem.from_points(cells, moved)
