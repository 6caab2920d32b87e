"""Where a fit's descents begin: the guess, zeros for a convex fit, or what a search turns up."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.engine.compiled import meanwhile
from gdjax.errors import Error
from gdjax.fitting import robust
from gdjax.fitting.basis import is_linear
from gdjax.fitting.guessing.elite import Tries, explore, refine
from gdjax.fitting.guessing.explorer import FEW_DRAWS, Explorer, Scored
from gdjax.fitting.guessing.hints import Hints
from gdjax.fitting.guessing.plainest import plainest
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.regression import Regression, typed
from gdjax.fitting.residuals import Residuals, Rows, with_rows
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.cells import PerCell, every_cell
from gdjax.problem.layout import by_label
from gdjax.problem.objective import Setup
from gdjax.problem.problem import check_inside, flatten_given, is_count
from gdjax.problem.region import read_region

_MOST_ROWS = 2000  # a search looks at a sample of larger data
_FEWEST_NEAR = 10  # rows of that sample around a guessed position
_RIVAL = 10  # in chi-square; a fit within it may yet win on all rows, or earn a note
_MOST_REFINED, _COSTLY = 3, 100_000  # fits that are tried on all rows; from so many values, one
_MEDIAN_WINDOW = 5  # rows, of which two may be wild
_MOST_SCALED = 64  # starts that help to set a robust loss's threshold
_SECOND_STEPS = 1000  # a valley that a plain descent could not finish is a long one


class Outset(NamedTuple):
    points: np.ndarray  # (cell, start, parameter)
    setup: Setup  # with the threshold that a robust loss takes
    tries: Tries | None  # behind the first start, if the starts come from a search


def _rows_near_guesses(regression: Regression) -> np.ndarray:
    """Half a sample, ever sparser away from each guessed position, to show a peak of any width."""
    [guess], count, rows = regression.parameters.guess, len(regression.data.y), [np.empty(0, int)]
    guessed, leaf = np.flatnonzero(~np.isnan(guess)), regression.parameters.layout.leaf_of_entries
    crossings = regression.roles.crossings if guessed.size else {}
    places = [at for at in guessed if len(crossings.get(leaf[at], ())) == count]
    for at in (places := places[: _MOST_ROWS // 2 // _FEWEST_NEAR]):
        ranks = np.geomspace(1, count, _MOST_ROWS // 2 // len(places)).astype(int) - 1
        rows.append(np.argsort(np.abs(crossings[leaf[at]] - guess[at]))[ranks])
    return np.unique(np.concatenate(rows))


def searched_rows(regression: Regression, seed: int) -> Regression:
    """What one cell's search looks at first: a sample of large data, in the variable's order."""
    count, x = len(regression.data.y), regression.x[0]
    ordered = x.ndim > 1 or x.dtype.kind == "c" or bool((np.diff(x) >= 0).all())
    if (count <= _MOST_ROWS and ordered) or regression.cells > 1 or not regression.rows_stand_alone:
        return regression
    rows = np.random.default_rng(seed).choice(count, min(count, _MOST_ROWS), replace=False)
    if count > _MOST_ROWS and (near := _rows_near_guesses(regression)).size:
        rows = np.concatenate([near, rows[~np.isin(rows, near)]])[:_MOST_ROWS]
    rows = np.sort(rows)
    return regression.on_rows(rows if ordered else rows[np.argsort(x[rows], kind="stable")])


def _without_outliers(explorer: Explorer) -> Explorer:
    """The same search on a running median of y, which a few wild points cannot mislead."""
    from scipy.ndimage import median_filter

    runner, x, y = explorer.runner, explorer.regression.x[0], Rows(*explorer.runner.setup.data).y
    y = np.array(every_cell(y))
    order = np.argsort(x.real, kind="stable") if x.shape == y.shape[-1:] else np.arange(len(y.T))
    y[..., order] = median_filter(y[..., order], _MEDIAN_WINDOW, mode="mirror", axes=(-1,))
    return explorer.on(with_rows(runner.setup, y=typed(PerCell(y) if y.ndim > 1 else y, y.dtype)))


def _tuned_guess(explorer: Explorer) -> np.ndarray | None:
    """With each guessed frequency at the data's nearest tone, if that moves any.

    A descent finds a tone only from within a turn of it, and few guesses are that good.
    """
    hints = Hints(explorer.prior, np.flatnonzero(explorer.guessed), explorer.regression.count)
    if not hints.waves:
        return None
    guess = explorer.guess
    tuned = hints.nearest_tones(explorer.residuals(None, np.arange(len(guess))), guess)
    return None if np.array_equal(tuned, guess, equal_nan=True) else tuned


def _rivals(explorer: Explorer, found: Scored, count: int) -> tuple[np.ndarray, np.ndarray]:
    """One cell's best fit and those that might rival it, and which of them are its equals."""
    points, [costs] = found
    equal, freedom = costs == costs[0], max(1, count - len(points.T))
    close = costs <= costs[0] * (1 + _RIVAL / freedom)
    close &= equal | (costs > 2 * explorer.regression.exact)
    # The last descents know no handicap, so a rival that lost by one must not enter them.
    handicap = explorer.prior.handicap(points[0], explorer.searched)
    close &= ~(handicap > handicap[0] + 1)
    return points[:, close], equal[close]


def _best_fits(explorer: Explorer, whole: Explorer | None, count: int) -> tuple[np.ndarray, Tries]:
    """The plainest best fit first. `whole` has all rows, where `explorer` has only a sample."""
    cells = np.arange(len(explorer.guess))
    if not explorer.searched.size:
        return explorer.run(explorer.fresh(cells, 1), cells, 0)[0], Tries(1, 1)
    with meanwhile(functools.partial(explorer.runner.prepare, Residuals.output)):
        found, tries = explore(explorer)
    if len(cells) > 1:
        return plainest(explorer, found[0][:, 0], cells)[:, None], tries
    points, equal = _rivals(explorer, found, count)
    if whole is not None and whole.hints:
        explorer, some = whole, points[:, : _MOST_REFINED if count < _COSTLY else 1]
        points, equal = _rivals(explorer, refine(explorer, some), count)
    points[0, equal] = plainest(explorer, points[0, equal], np.zeros(equal.sum(), int))
    return points, tries


def candidates(
    explorer: Explorer, whole: Explorer | None, regression: Regression
) -> tuple[np.ndarray, Tries]:
    """(cell, candidate, parameter), and the tries behind the first."""
    first, tries = _best_fits(explorer, whole, regression.count)
    found = [first]
    if (tuned := _tuned_guess(whole or explorer)) is not None:
        found.append(_best_fits(replace(explorer, guess=tuned), whole, regression.count)[0])
    if regression.likelihood.threshold and explorer.searched.size:
        found.append(_best_fits(_without_outliers(explorer), None, regression.count)[0])
    if regression.likelihood.deviance:
        # Least squares may predict a negative count; add a start at which the loss is finite.
        points = replace(explorer, searched=np.arange(regression.size)).few_draws()
        cells = np.arange(len(points))
        costs = regression.runner(explorer.runner.hardware).costs(points, cells)
        found.append(points[cells, np.nan_to_num(costs, nan=np.inf).argmin(axis=1), None])
    return np.concatenate(found, axis=1), tries


def _explorer(problem: FitProblem, regression: Regression) -> Explorer:
    hardware = problem.hardware(True, regression.cells > 1)
    return Explorer.of(regression, hardware, problem.region, problem.scale, problem.options)


def _chosen(problem: FitProblem) -> tuple[np.ndarray, Tries | None]:
    """The starts, if none are asked for."""
    working, parameters = problem.working, problem.working.parameters
    likelihood, guess, large = working.likelihood, parameters.guess, working.size > LARGEST_DENSE
    if (complete := not np.isnan(guess).any()) and problem.options.starts != "auto":
        return guess[:, None], None
    trimmed = likelihood.name == "cauchy" and not problem.first_order and not large
    if is_linear(working) and (likelihood.logit or not likelihood.deviance) and not trimmed:
        return parameters.guess_or(0)[:, None], None
    if large:
        raise Error(f"With over {LARGEST_DENSE} parameters, give a guess for each.", "guess")
    explorer = _explorer(problem, searched_rows(working, problem.options.seed))
    if problem.first_order:  # the descent is left to the method that was asked for
        return explorer.promising(explorer.few_draws(), np.arange(working.cells), 2)[:, :1], None
    whole = _explorer(problem, working) if explorer.regression.count < working.count else None
    first, tries = candidates(explorer, whole, working)
    found = [first]
    if trimmed:
        found.append(robust.trimmed_fits(explorer, first[:, :1]))
    return np.concatenate(found + [guess[:, None]] * complete, axis=1), tries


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
        draws = explorer.fresh(cells, max(FEW_DRAWS, 4 * asked))
        [points] = explorer.promising(draws, cells, asked)
    if not np.isnan(parameters.guess).any():
        points[0] = parameters.guess
    return points


def find_starts(problem: FitProblem) -> Outset:
    working, options, setup = problem.working, problem.options, problem.working.setup
    asked = not isinstance(options.starts, str | None)
    points, tries = (_asked(problem)[None], None) if asked else _chosen(problem)
    points = points.astype(float, copy=False)
    if working.likelihood.threshold and not working.known_noise:
        hardware = problem.hardware(working.cells > 1, working.cells > 1)
        setup, moved = robust.with_threshold(working, points[:, :_MOST_SCALED], hardware)
        if not problem.first_order and not options.record:
            points = np.concatenate([moved, points[:, _MOST_SCALED:]], axis=1)
    return Outset(points, setup, tries)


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
    lacking = np.isnan(np.delete(guess, objective.projected, axis=1)).any()
    if lacking or not objective.projected + objective.geometric:
        return None
    moved = explorer.run(start[:, None], np.arange(len(cells)), _SECOND_STEPS)[0][:, 0]
    moved = np.where(np.isfinite(moved), moved, start)
    return replace(problem, regression=regression.of_cells(cells, moved))
