"""Starts for one model: the guess, zeros for a convex fit, or what a search turns up."""

import functools
from dataclasses import replace

import numpy as np

from gdjax.engine.compiled import meanwhile
from gdjax.errors import Error
from gdjax.fitting import robust
from gdjax.fitting.basis import is_convex, is_linear
from gdjax.fitting.guessing.elite import Tries, explore, refine
from gdjax.fitting.guessing.explorer import Explorer, Scored
from gdjax.fitting.guessing.hints import Hints
from gdjax.fitting.guessing.plainest import plainest
from gdjax.fitting.peaks.search import find_spectrum, start_at
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows, typed, with_rows
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.problem.cells import PerCell, every_cell

_MOST_ROWS = 2000  # a search looks at a sample of larger data
_FEWEST_NEAR = 10  # rows of that sample around a guessed position
RIVAL = 10  # in chi-square; a fit within it may yet win on all rows, or earn a note
_MOST_REFINED, _COSTLY = 3, 100_000  # fits that are tried on all rows; from so many values, one
_MEDIAN_WINDOW = 5  # rows, of which two may be wild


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
    close = costs <= costs[0] * (1 + RIVAL / freedom)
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


def explorer_of(problem: FitProblem, regression: Regression) -> Explorer:
    hardware = problem.hardware(True, regression.cells > 1)
    return Explorer.of(regression, hardware, problem.region, problem.scale, problem.options)


def _is_trimmed(problem: FitProblem) -> bool:
    working = problem.working
    small = working.size <= LARGEST_DENSE and not working.arrow
    return working.likelihood.name == "cauchy" and not problem.first_order and small


def needs_search(problem: FitProblem) -> bool:
    working, likelihood = problem.working, problem.working.likelihood
    if not np.isnan(working.parameters.guess).any() and problem.options.starts != "auto":
        return False
    convex = is_linear(working) and (likelihood.logit or not likelihood.deviance)
    return not (convex and (not working.conditions or is_convex(working))) or _is_trimmed(problem)


def chosen(problem: FitProblem) -> tuple[np.ndarray, Tries | None]:
    """The starts, if none are asked for."""
    working, guess = problem.working, problem.working.parameters.guess
    if not needs_search(problem):
        return working.parameters.guess_or(0)[:, None], None
    complete = not np.isnan(guess).any()
    if working.has_peaks:
        if complete:  # and yet a search was asked for
            working = working.of_cells(np.arange(1), guess * np.nan)
        values = find_spectrum(
            working, (working.sign_of_peaks,), problem.hardware(False), problem.options.time_limit
        )[0]
        return np.concatenate([start_at(working, values)] + [guess[:, None]] * complete, 1), None
    if working.size > LARGEST_DENSE:
        raise Error(f"With over {LARGEST_DENSE} parameters, give a guess for each.", "guess")
    explorer = explorer_of(problem, searched_rows(working, problem.options.seed))
    if problem.first_order:  # the descent is left to the method that was asked for
        return explorer.promising(explorer.few_draws(), np.arange(working.cells), 2)[:, :1], None
    whole = explorer_of(problem, working) if explorer.regression.count < working.count else None
    first, tries = candidates(explorer, whole, working)
    found = [first]
    if _is_trimmed(problem):
        found.append(robust.trimmed_fits(explorer, first[:, :1]))
    return np.concatenate(found + [guess[:, None]] * complete, axis=1), tries
