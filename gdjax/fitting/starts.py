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
from gdjax.fitting.plainest import plainest
from gdjax.fitting.regression import Regression, typed
from gdjax.fitting.residuals import Residuals, Rows
from gdjax.methods.base import default_tol
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.bounds import read_limits
from gdjax.problem.cells import PerCell, at_cells
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision
from gdjax.problem.region import magnitudes
from gdjax.search.terrain import Terrain

_MOST_ROWS = 2000  # a search looks at a sample of larger data
_MAD_TO_SIGMA = 1.4826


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
    limits = regression.parameters
    return np.where(points == 0, Prior.of(regression, limits.low, limits.high).typical, unit)


def explorer(
    regression: Regression,
    setup: Setup,
    guess: np.ndarray,
    hardware: Hardware,
    region: Any,
    seed: int,
) -> Explorer:
    """`guess` has a row a cell. A partial guess holds; a full one is one candidate."""
    generator = np.random.default_rng(seed)
    parameters = regression.parameters
    if len(regression.seen.y) > _MOST_ROWS and len(guess) == 1 and regression.rows_stand_alone:
        rows = np.sort(generator.choice(len(regression.seen.y), _MOST_ROWS, replace=False))
        regression = regression.on_rows(rows)
        setup = regression.traced[1]
    terrain = least_squares_terrain(regression, setup, replace(hardware, batched=True))
    objective = regression.traced[0]
    linear = linear_parameters(objective.program, objective.layout)
    bounded = bool(np.isfinite([parameters.low[list(linear)], parameters.high[list(linear)]]).any())
    terrain.objective = replace(objective, loss=SQUARED, projected=linear, bounded=bounded)
    terrain.method = LevenbergMarquardt(terrain.method.bounded, undamped=linear)
    low, high = read_limits(region, parameters.layout, "region")
    prior = Prior.of(regression, np.maximum(low, parameters.low), np.minimum(high, parameters.high))
    drawn = np.isnan(guess).any(axis=0) if np.isnan(guess).any() else np.ones(guess.shape[1], bool)
    drawn[list(linear)] = False
    return Explorer(terrain, prior, guess, np.flatnonzero(drawn), generator)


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


def _best_fits(search: Explorer, count: int) -> np.ndarray:
    """(cell, candidate, parameter): the plainest best fit, and others that might rival it."""
    cells = np.arange(len(search.guess))
    if not search.searched.size:
        return search.run(search.fresh(cells, 1), cells, 0)[0]
    elite, costs = search.explore()
    rows = Rows(*search.terrain.setup.data)
    y = np.asarray(at_cells(rows.y, cells)) * np.asarray(at_cells(rows.precision, cells))
    elite[:, 0] = plainest(search, elite[:, 0], np.broadcast_to(np.var(y, axis=-1), len(cells)))
    if len(cells) > 1:
        return elite[:, :1]
    close = costs[0] <= costs[0, 0] * (1 + 10 / max(1, count - elite.shape[-1]))
    close[1:] &= costs[0, 1:] > default_tol(search.terrain.objective.dtype) ** 2 * np.var(y)
    return elite[:, close]


def candidates(search: Explorer, regression: Regression, setup: Setup) -> np.ndarray:
    """(cell, candidate, parameter): starts for the final descents, which use the fit's own loss."""
    found = [_best_fits(search, regression.count)]
    if regression.loss.threshold and search.searched.size:
        found.append(_best_fits(_without_outliers(search, regression), regression.count))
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
    misfit = jnp.abs(objective.predict(x, setup) - rows.y)
    order = jnp.argsort(misfit)
    typical = (misfit[order[(len(order) - 1) // 2]] + misfit[order[len(order) // 2]]) / 2
    # An exact baseline says nothing of the noise: then ask the rows that set the parameters.
    squares = jnp.nan_to_num(jnp.asarray(objective.columns(x, setup))) ** 2
    shares = jnp.nan_to_num(squares / jnp.sum(squares, axis=1, keepdims=True))
    leverage = jnp.cumsum(jnp.sum(shares, axis=0)[order])
    telling = misfit[order[jnp.argmax(leverage >= leverage[-1] / 2)]]
    typical = jnp.where(typical < telling / 10, telling, typical)
    return jnp.maximum(
        typical, default_tol(x.dtype) * jnp.mean(jnp.abs(rows.y - jnp.median(rows.y)))
    )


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
        scale = np.fmin.reduce(misfits, axis=1) * _MAD_TO_SIGMA * regression.loss.threshold
        scale = np.where(scale > 0, scale, 1).astype(misfits.dtype)
        if (np.abs(scale - previous) <= 0.01 * scale).all():
            break
        previous = scale
        threshold = PerCell(scale) if cells > 1 else scale.reshape(())
        setup = setup._replace(data=Rows(*setup.data)._replace(threshold=threshold))
        flat = least_squares_terrain(regression, setup, hardware).descend(flat, unit, cell).x
    return setup, flat.reshape(points.shape).astype(float)
