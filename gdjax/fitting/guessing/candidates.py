"""From a search on the squared loss to starts for a fit's last descents, which use its own."""

import functools
from dataclasses import replace

import numpy as np

from gdjax.engine.compiled import meanwhile
from gdjax.fitting.guessing.elite import explore, refine
from gdjax.fitting.guessing.explorer import Explorer, Scored
from gdjax.fitting.guessing.hints import Hints
from gdjax.fitting.guessing.plainest import plainest
from gdjax.fitting.regression import Regression, typed
from gdjax.fitting.residuals import Residuals, Rows, with_rows
from gdjax.problem.cells import PerCell

_MOST_ROWS = 2000  # a search looks at a sample of larger data
_FEWEST_NEAR = 10  # rows of that sample around a guessed position
_RIVAL = 10  # in chi-square; a fit within it may yet win on all rows, or earn a note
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
    y = np.array(y.cells if isinstance(y, PerCell) else y)
    order = np.argsort(x.real, kind="stable") if x.shape == y.shape[-1:] else np.arange(len(y.T))
    y[..., order] = median_filter(y[..., order], _MEDIAN_WINDOW, mode="mirror", axes=(-1,))
    setup = with_rows(runner.setup, y=typed(PerCell(y) if y.ndim > 1 else y, y.dtype))
    return replace(explorer, runner=replace(runner, setup=setup))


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
    close, equal = (
        costs <= costs[0] * (1 + _RIVAL / max(1, count - len(points.T))),
        costs == costs[0],
    )
    close &= equal | (costs > 2 * explorer.regression.exact)
    # The last descents know no handicap, so a rival that lost by one must not enter them.
    handicap = explorer.prior.handicap(points[0], explorer.searched)
    close &= ~(handicap > handicap[0] + 1)
    return points[:, close], equal[close]


def _best_fits(explorer: Explorer, whole: Explorer | None, count: int) -> np.ndarray:
    """The plainest best fit first. `whole` has all rows, where `explorer` has only a sample."""
    cells = np.arange(len(explorer.guess))
    if not explorer.searched.size:
        return explorer.run(explorer.fresh(cells, 1), cells, 0)[0]
    with meanwhile(functools.partial(explorer.runner.prepare, Residuals.output)):
        found = explore(explorer)
    if len(cells) > 1:
        return plainest(explorer, found[0][:, 0], cells)[:, None]
    points, equal = _rivals(explorer, found, count)
    if whole is not None and whole.hints:
        explorer, some = whole, points[:, : _MOST_REFINED if count < _COSTLY else 1]
        points, equal = _rivals(explorer, refine(explorer, some), count)
    points[0, equal] = plainest(explorer, points[0, equal], np.zeros(equal.sum(), int))
    return points


def candidates(explorer: Explorer, whole: Explorer | None, regression: Regression) -> np.ndarray:
    """(cell, candidate, parameter)."""
    found = [_best_fits(explorer, whole, regression.count)]
    if (tuned := _tuned_guess(whole or explorer)) is not None:
        found.append(_best_fits(replace(explorer, guess=tuned), whole, regression.count))
    if regression.likelihood.threshold and explorer.searched.size:
        found.append(_best_fits(_without_outliers(explorer), None, regression.count))
    if regression.likelihood.deviance:
        # Least squares may predict a negative count; add a start at which the loss is finite.
        points = replace(explorer, searched=np.arange(regression.size)).few_draws()
        costs = regression.runner(explorer.runner.hardware).costs(
            points, cells := np.arange(len(points))
        )
        found.append(points[cells, np.nan_to_num(costs, nan=np.inf).argmin(axis=1), None])
    return np.concatenate(found, axis=1)
