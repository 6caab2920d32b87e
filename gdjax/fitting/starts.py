"""Where a fit's descents begin: the guess, zeros for a convex fit, or what a search turns up."""

from dataclasses import replace

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import robust
from gdjax.fitting.basis import is_linear
from gdjax.fitting.guessing.candidates import candidates, searched_rows
from gdjax.fitting.guessing.explorer import FEW_DRAWS, Explorer
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.regression import Regression
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.problem import check_inside, flatten_given, is_count
from gdjax.problem.region import read_region

_MOST_SCALED = 64  # starts that help to set a robust loss's threshold
_SECOND_STEPS = 1000  # a valley that a plain descent could not finish is a long one


def _explorer(problem: FitProblem, regression: Regression) -> Explorer:
    hardware = problem.hardware(True, regression.cells > 1)
    return Explorer.of(regression, hardware, problem.region, problem.scale, problem.options.seed)


def _chosen(problem: FitProblem) -> np.ndarray:
    """The starts, if none are asked for."""
    working, parameters = problem.working, problem.working.parameters
    likelihood, guess, large = working.likelihood, parameters.guess, working.size > LARGEST_DENSE
    if (complete := not np.isnan(guess).any()) and problem.options.starts != "auto":
        return guess[:, None]
    trimmed = likelihood.name == "cauchy" and not problem.first_order and not large
    if is_linear(working) and (likelihood.logit or not likelihood.deviance) and not trimmed:
        return parameters.guess_or(0)[:, None]
    if large:
        raise Error(f"With over {LARGEST_DENSE} parameters, give a guess for each.", "guess")
    explorer = _explorer(problem, searched_rows(working, problem.options.seed))
    if problem.first_order:  # the descent is left to the method that was asked for
        return explorer.promising(explorer.few_draws(), np.arange(working.cells), 2)[:, :1]
    whole = _explorer(problem, working) if explorer.regression.count < working.count else None
    found = [candidates(explorer, whole, working)]
    if trimmed:
        found.append(robust.trimmed_fits(explorer, found[0][:, :1]))
    return np.concatenate(found + [guess[:, None]] * complete, axis=1)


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
    else:
        explorer, cells = _explorer(problem, searched_rows(working, seed)), np.arange(1)
        [points] = explorer.promising(
            explorer.fresh(cells, max(FEW_DRAWS, 4 * asked)), cells, asked
        )
    if not np.isnan(parameters.guess).any():
        points[0] = parameters.guess
    return points


def find_starts(problem: FitProblem) -> tuple[np.ndarray, Setup]:
    """(cell, start, parameter); and the setup, with the threshold that a robust loss takes."""
    working, options, setup = problem.working, problem.options, problem.working.setup
    points = _chosen(problem) if isinstance(options.starts, str | None) else _asked(problem)[None]
    points = points.astype(float, copy=False)
    if working.likelihood.threshold and not working.known_noise:
        hardware = problem.hardware(working.cells > 1, working.cells > 1)
        setup, moved = robust.with_threshold(working, points[:, :_MOST_SCALED], hardware)
        if not problem.first_order and not options.record:
            points = np.concatenate([moved, points[:, _MOST_SCALED:]], axis=1)
    return points, setup


def second_try(problem: FitProblem, cells: np.ndarray) -> FitProblem | None:
    """These cells, from where their guesses lead if the linear parameters are solved for.

    That path avoids the plateaus and endless valleys on which a plain descent can end.
    """
    options, regression = problem.options, problem.regression
    plain = problem.automatic and options.starts is None and options.max_steps is None
    if not plain or problem.basis is not None or regression.size > LARGEST_DENSE:
        return None
    some = regression.of_cells(cells, guess := regression.parameters.guess[cells])
    explorer = _explorer(replace(problem, region=None, scale=None), some)
    objective, start = explorer.runner.objective, np.nan_to_num(guess)
    if (
        not objective.projected + objective.geometric
        or np.isnan(np.delete(guess, objective.projected, 1)).any()
    ):
        return None
    moved = explorer.run(start[:, None], np.arange(len(cells)), _SECOND_STEPS)[0][:, 0]
    moved = np.where(np.isfinite(moved), moved, start)
    return replace(problem, regression=regression.of_cells(cells, moved))
