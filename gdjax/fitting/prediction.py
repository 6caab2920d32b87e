"""A model's values and derivatives, at the fitted x or at another."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.observations import Observations
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows, with_rows
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Setup
from gdjax.search.runner import Runner


def _linearized(objective: Residuals, x: Array, setup: Setup) -> tuple[Array, Array]:
    one = jnp.ones((), x.dtype)
    bare = with_rows(setup, y=0 * one, precision=one, weight=one)
    objective = replace(objective, orthogonal=False)
    return objective.predict(x, bare), jnp.asarray(objective.columns(x, bare))


def _runner(regression: Regression, data: Dataset, hardware: Hardware) -> tuple[Runner, int]:
    """For the rows of `data`, in so many cells.

    The user's code may have changed since the fit. So where rows stand alone, new ones go through
    the fitted program itself, as many at a time as it takes.
    """
    if data is regression.data:
        return regression.runner(hardware), 1
    new, size = [data.x[name] for name in regression.model.columns], len(regression.data.y)
    kinds = [[(array.shape[1:], array.dtype) for array in side] for side in (new, regression.x)]
    in_blocks = regression.model.is_own_code and len(data.y) and kinds[0] == kinds[1]
    if not in_blocks or not regression.rows_stand_alone:
        return regression.on_data(data, Observations.of(data)).runner(hardware), 1
    blocks, inputs = -(-len(data.y) // size), list(Rows(*regression.setup.data).inputs)
    for at, column in zip(regression.variables, new, strict=True):
        padded = np.resize(column, (blocks, size, *column.shape[1:]))
        inputs[at] = PerCell(padded.astype(inputs[at].dtype))
    return regression.runner(hardware, with_rows(regression.setup, inputs=tuple(inputs))), blocks


def predictions(fitted: Regression, data: Dataset, on: Hardware, points: np.ndarray) -> np.ndarray:
    """The flat outputs of the model, before any link, for each row of parameters."""
    runner, blocks = _runner(fitted, data, on)
    cell = np.tile(np.arange(blocks), len(points))
    found = runner.evaluate(Residuals.predict, np.repeat(points, blocks, axis=0), 1.0, cell)
    return np.reshape(found, (len(points), -1))[:, : data.count]


def linearized(
    fitted: Regression, data: Dataset, on: Hardware, point: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The Jacobian at `point` per `unit`, a row a value of y, and the predictions there."""
    runner, blocks = _runner(fitted, data, on)
    points, cell = np.tile(point, (blocks, 1)), np.arange(blocks)
    values, columns = runner.evaluate(_linearized, points, unit, cell, derivative=True)
    slopes = np.concatenate(list(columns), axis=1, dtype=float).T
    return slopes[: data.count], np.ravel(values).astype(float)[: data.count]
