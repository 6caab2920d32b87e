"""Where a fit's descents begin: the guess, zeros for a convex fit, or what a search turns up."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.fitting.draws import Prior
from gdjax.fitting.guessing import Explorer
from gdjax.fitting.linearity import linear_parameters
from gdjax.fitting.losses import SQUARED
from gdjax.fitting.outliers import MAD_TO_SIGMA
from gdjax.fitting.plainest import plainest
from gdjax.fitting.regression import Regression, typed
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.methods.base import default_tol
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.bounds import read_limits
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision
from gdjax.problem.region import magnitudes, read_scale
from gdjax.search.terrain import Terrain

_MOST_ROWS = 2000  # a search looks at a sample of larger data


def least_squares_terrain(regression: Regression, setup: Setup, hardware: Hardware) -> Terrain:
    objective = regression.traced[0]
    tol = np.asarray(default_tol(objective.dtype), objective.dtype)
    setup = setup._replace(tol=tol, step_tol=None, max_steps=np.int32(500), method=())
    bounded = any(
        isinstance(side, PerCell) or np.isfinite(side).any() for side in (setup.low, setup.high)
    )
    return Terrain(objective, setup, LevenbergMarquardt(bounded), hardware)


def units(regression: Regression, points: np.ndarray) -> np.ndarray:
    """A size for each parameter of each point; the model's structure gives one for a zero."""
    unit = magnitudes(points, regression.parameters.layout)
    if points.all():
        return unit
    typical = regression.roles.typical[regression.parameters.layout.leaf_of_entries]
    return np.where(points == 0, typical, unit)


def explorer(
    regression: Regression,
    setup: Setup,
    guess: np.ndarray,
    hardware: Hardware,
    region: Any,
    scale: Any,
    seed: int,
) -> Explorer:
    """`guess` has a row a cell. A partial guess holds; a full one is one candidate."""
    parameters, objective = regression.parameters, regression.traced[0]
    low, high = read_limits(region, parameters.layout, "region")
    low, high = np.maximum(low, parameters.low), np.minimum(high, parameters.high)
    log = read_scale(scale, (low > 0) & (100 * low < high), low, parameters.layout)
    prior = Prior.of(regression, low, high, log)
    linear = linear_parameters(objective.program, objective.layout)
    others = np.setdiff1d(np.arange(objective.size), linear)
    geometric = tuple(prior.having(prior.roles.prefactors, others))
    limits = np.array([parameters.low, parameters.high])
    bounded = bool(np.isfinite(limits[:, list(linear)]).any())
    plain = least_squares_terrain(regression, setup, replace(hardware, batched=True))
    terrain = replace(
        plain,
        objective=replace(
            objective, loss=SQUARED, projected=linear, bounded=bounded, geometric=geometric
        ),
        method=LevenbergMarquardt(plain.method.bounded, bool(linear + geometric)),
        setup=plain.setup._replace(
            method=tuple(np.isin(np.arange(objective.size), own) for own in (linear, geometric))
        ),
    )
    missing = np.isnan(guess).any(axis=0)
    drawn = others[missing[others]] if missing.any() else others
    far = [np.real(regression.seen.x[name]) for name in regression.seen.far_from_origin]
    spans = max((np.abs(x).max() / np.ptp(x) for x in far), default=0)
    return Explorer(terrain, prior, guess, drawn, np.random.default_rng(seed), spans)


def _rows_near_guesses(regression: Regression) -> np.ndarray:
    """Half a sample, ever sparser away from each guessed position, to show a peak of any width."""
    parameters, count = regression.parameters, len(regression.seen.y)
    guessed = np.flatnonzero(~np.isnan(parameters.guess))
    leaf = parameters.layout.leaf_of_entries
    crossings = regression.roles.crossings if guessed.size else {}
    places = [at for at in guessed if len(crossings.get(leaf[at], ())) == count][: _MOST_ROWS // 20]
    rows = [np.empty(0, int)]
    for at in places:
        ranks = np.geomspace(1, count, _MOST_ROWS // 2 // len(places)).astype(int) - 1
        rows.append(np.argsort(np.abs(crossings[leaf[at]] - parameters.guess[at]))[ranks])
    return np.unique(np.concatenate(rows))


def searched_rows(regression: Regression, seed: int) -> Regression:
    """What a search looks at first: a sample of large data, in the order of its variable."""
    count, x = len(regression.seen.y), regression.x[0]
    ordered = x.ndim > 1 or x.dtype.kind == "c" or bool((np.diff(x) >= 0).all())
    if (count <= _MOST_ROWS and ordered) or not regression.rows_stand_alone:
        return regression
    rows = np.random.default_rng(seed).choice(count, min(count, _MOST_ROWS), replace=False)
    if count > _MOST_ROWS and (near := _rows_near_guesses(regression)).size:
        rows = np.concatenate([near, rows[~np.isin(rows, near)]])[:_MOST_ROWS]
    rows = np.sort(rows)
    return regression.on_rows(rows if ordered else rows[np.argsort(x[rows], kind="stable")])


def _without_outliers(search: Explorer, regression: Regression) -> Explorer:
    """The same search on a running median of y, which a few wild points cannot mislead."""
    from scipy.ndimage import median_filter

    rows = Rows(*search.terrain.setup.data)
    y = np.array(rows.y.cells if isinstance(rows.y, PerCell) else rows.y)
    x = np.real(rows.inputs[regression.variable_inputs.start])
    order = np.argsort(x, kind="stable") if np.shape(x) == y.shape[-1:] else np.arange(y.shape[-1])
    y[..., order] = median_filter(y[..., order], 5, mode="mirror", axes=(-1,))
    with precision(y.dtype):
        rows = rows._replace(y=PerCell(y) if y.ndim > 1 else typed(y, y.dtype))
    return replace(
        search, terrain=replace(search.terrain, setup=search.terrain.setup._replace(data=rows))
    )


def _best_fits(search: Explorer, whole: Explorer | None, count: int) -> np.ndarray:
    """(cell, candidate, parameter): the plainest best fit, and others that might rival it.

    `whole` is the same search on all rows, where `search` has only a sample of them.
    """
    cells = np.arange(len(search.guess))
    if not search.searched.size:
        return search.run(search.fresh(cells, 1), cells, 0)[0]
    elite, costs = search.explore()
    if len(cells) > 1:
        return plainest(search, elite[:, 0], cells)[:, None]

    def rivals(search: Explorer, elite: np.ndarray, costs: np.ndarray) -> tuple[Any, Any]:
        close = costs[0] <= costs[0, 0] * (1 + 10 / max(1, count - elite.shape[-1]))
        equal = costs[0] == costs[0, 0]
        close &= equal | (costs[0] > 2 * search.exact)
        # The last descents know no handicap, so a rival that lost by one must not enter them.
        handicap = search.prior.handicap(elite[0], search.searched)
        close &= ~(handicap > handicap[0] + 1)
        return elite[:, close], equal[close]

    elite, equal = rivals(search, elite, costs)
    if whole is not None and whole.hints:
        search = whole
        elite, equal = rivals(search, *search.refine(elite[:, : 1 + 2 * (count < 1e5)]))
    elite[0, equal] = plainest(search, elite[0, equal], np.zeros(equal.sum(), int))
    return elite


def candidates(
    search: Explorer, whole: Explorer | None, regression: Regression, setup: Setup
) -> np.ndarray:
    """(cell, candidate, parameter): starts for the final descents, which use the fit's own loss."""
    found = [_best_fits(search, whole, regression.count)]
    if (tuned := (whole or search).tuned_guess()) is not None:
        found.append(_best_fits(replace(search, guess=tuned), whole, regression.count))
    if regression.loss.threshold and search.searched.size:
        found.append(_best_fits(_without_outliers(search, regression), None, regression.count))
    if regression.loss.likelihood:
        # Least squares may predict a negative count; add a start at which the loss is finite.
        cells = np.arange(len(search.guess))
        everything = replace(search, searched=np.arange(search.guess.shape[1]))
        points = everything.fresh(cells, max(16, 4096 // len(cells)))
        terrain = least_squares_terrain(regression, setup, search.terrain.hardware)
        best = np.nan_to_num(terrain.costs(points, cells), nan=np.inf).argmin(axis=1)
        found.append(points[cells, best, None])
    return np.concatenate(found, axis=1)


def _median_misfit(objective: Residuals, x: Array, setup: Setup) -> Array:
    rows = Rows(*setup.data)
    misfit = jnp.where(rows.weight > 0, jnp.abs(objective.output(x, setup)), jnp.inf)
    order, count = jnp.argsort(misfit), jnp.asarray(objective.counted(rows), jnp.int32)
    typical = (misfit[order[(count - 1) // 2]] + misfit[order[count // 2]]) / 2
    # An exact baseline says nothing of the noise: then ask the rows that set the parameters.
    squares = jnp.nan_to_num(jnp.asarray(objective.columns(x, setup))) ** 2
    shares = jnp.nan_to_num(squares / jnp.sum(squares, axis=1, keepdims=True))
    leverage = jnp.cumsum(jnp.sum(shares, axis=0)[order])
    telling = misfit[order[jnp.argmax(leverage >= leverage[-1] / 2)]]
    heights = jnp.abs(rows.y - jnp.median(rows.y)) * rows.precision
    rejected = telling > jnp.max(heights) / 2  # then they are outliers far out in x
    typical = jnp.where((typical < telling / 10) & ~rejected, telling, typical)
    return jnp.maximum(typical, default_tol(x.dtype) * jnp.mean(heights))


def with_robust_scale(
    regression: Regression, setup: Setup, points: np.ndarray, hardware: Hardware
) -> tuple[Setup, np.ndarray]:
    """Set a robust loss's threshold from the residuals' median size, refitting until it settles.

    `points` is (cell, candidate, parameter); gives the setup, and where the candidates moved to.
    """
    cells, each, size = points.shape
    cell = np.repeat(np.arange(cells), each)
    flat = points.reshape(-1, size)
    unit, previous = units(regression, flat), np.full(cells, np.inf)
    for _ in range(60):
        terrain = least_squares_terrain(regression, setup, hardware)
        misfits = terrain.evaluate(_median_misfit, flat, unit, cell).reshape(cells, each)
        scale = np.fmin.reduce(misfits, axis=1) * MAD_TO_SIGMA * regression.loss.threshold
        scale = np.where(scale > 0, scale, 1).astype(misfits.dtype)
        if (np.abs(scale - previous) <= 0.01 * scale).all():
            break
        previous = scale
        threshold = PerCell(scale) if cells > 1 else scale.reshape(())
        setup = setup._replace(data=Rows(*setup.data)._replace(threshold=threshold))
        flat = least_squares_terrain(regression, setup, hardware).descend(flat, unit, cell).x
    return setup, flat.reshape(points.shape).astype(float)
