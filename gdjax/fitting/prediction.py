"""A model's values and derivatives, at the fitted x or at another."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.observations import Observations
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals, Rows, with_rows
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Setup
from gdjax.search.runner import Runner

Found = TypeVar("Found")


def _linearized(objective: Residuals, x: Array, setup: Setup) -> tuple[Array, Array]:
    one = jnp.ones((), x.dtype)
    bare = with_rows(setup, y=0 * one, precision=one, weight=one)
    return objective.predict(x, bare), jnp.asarray(objective.columns(x, bare))


def _at(
    regression: Regression,
    data: Dataset,
    hardware: Hardware,
    points: np.ndarray,
    evaluate: Callable[[Runner[Residuals], np.ndarray, np.ndarray], Found],
) -> Found:
    """`evaluate(runner, points, cell)`, whose outputs have the values of `data` on the last axis.

    The user's code may have changed since the fit. So where rows stand alone, new ones go through
    the fitted program itself, as many at a time as it takes.
    """
    new, blank, blocks = (
        [data.x[name] for name in regression.model.columns],
        Observations.of(data),
        1,
    )
    kinds = [[(array.shape[1:], array.dtype) for array in side] for side in (new, regression.x)]
    in_blocks = regression.model.is_own_code and len(data.y) and kinds[0] == kinds[1]
    if data is regression.data:
        runner = regression.runner(hardware)
    elif in_blocks and regression.rows_stand_alone:
        size, inputs = len(regression.data.y), list(Rows(*regression.setup.data).inputs)
        blocks = -(-len(data.y) // size)
        for at, column in zip(regression.variables, new, strict=True):
            padded = np.resize(column, (blocks, size, *column.shape[1:]))
            inputs[at] = PerCell(padded.astype(inputs[at].dtype))
        runner = regression.runner(hardware, with_rows(regression.setup, inputs=tuple(inputs)))
    else:
        runner = regression.on_data(data, blank).runner(hardware)

    def joined(found: np.ndarray) -> np.ndarray:
        found = np.moveaxis(found.reshape(len(points), blocks, *found.shape[1:]), 1, -2)
        return found.reshape(*found.shape[:-2], -1)[..., : blank.y.size]

    cell = np.tile(np.arange(blocks), len(points))
    return jax.tree.map(joined, evaluate(runner, np.repeat(points, blocks, axis=0), cell))


def predictions(
    regression: Regression, data: Dataset, hardware: Hardware, points: np.ndarray
) -> np.ndarray:
    """The flat outputs of the model, before any link, for each row of parameters."""
    found = _at(regression, data, hardware, points, _predict)
    return np.asarray(found)


def _predict(runner: Runner[Residuals], points: np.ndarray, cell: np.ndarray) -> Array:
    return runner.evaluate(Residuals.predict, points, 1.0, cell)


def linearized(
    regression: Regression, data: Dataset, hardware: Hardware, point: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The Jacobian at `point` per `unit`, a row a value of y, and the predictions there."""

    def evaluate(runner: Runner, points: np.ndarray, cell: np.ndarray) -> tuple[Array, Array]:
        return runner.differentiate(_linearized, points, unit, cell)

    [fitted], [columns] = _at(regression, data, hardware, point[None], evaluate)
    return np.asarray(columns, float).T, np.asarray(fitted, float)
