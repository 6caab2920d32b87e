"""A fit's data as its objective takes them."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from gdjax.engine.compiled import LARGE_BYTES, Buffer
from gdjax.engine.hardware import host
from gdjax.problem.cells import PerCell, at_cells
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision
from gdjax.problem.program import Data, Program


class Rows(NamedTuple):
    """A fit's `Setup.data`. The first three are flat over the values of y, or one number."""

    y: Any
    precision: Any  # 1 / sigma, over the fit's level
    weight: Any  # how often each value counts: not at all in a gap, or twice in a resampling
    threshold: Any  # of a robust loss
    inputs: Data  # the program's: fixed parameters, variables and captures
    order: Any = None  # of the rows, for minibatches
    total: Any = None  # of the weights, if it is known beforehand
    sigma_x: Data = ()  # for each variable, None or its errors, times the fit's level
    held: Any = None  # see profiles.py
    tiles: Any = None  # see groups/residuals.py

    def take(self, chosen: Array | np.ndarray, variables: range) -> "Rows":
        rows = len(self.inputs[variables.start])
        flat = (v.reshape(rows, -1)[chosen].ravel() if v.ndim else v for v in self[:3])
        inputs = tuple(v[chosen] if at in variables else v for at, v in enumerate(self.inputs))
        sigma_x = jax.tree.map(lambda errors: errors[chosen], self.sigma_x)
        return Rows._make([*flat, self.threshold, inputs, None, None, sigma_x, self.held, None])

    def weighted_y(self, cells: np.ndarray) -> np.ndarray:
        """(cell, value), on the host: the misfits of a model that is zero."""
        y, precision = (np.asarray(at_cells(part, cells), float) for part in self[:2])
        if precision.ndim == 1 and isinstance(self.precision, PerCell):
            precision = precision[:, None]
        return np.broadcast_to(y * precision, (len(cells), y.shape[-1]))


def typed(values: np.ndarray | PerCell, dtype: np.dtype) -> Buffer | PerCell:
    """`values` in the working precision. Large ones go to JAX once, not with each call."""
    if isinstance(values, PerCell):
        return values.astype(dtype)
    values = np.asarray(values, np.result_type(dtype, 1j) if np.iscomplexobj(values) else dtype)
    with precision(dtype):
        return jax.device_put(values, host()) if values.nbytes >= LARGE_BYTES else values


def with_rows(setup: Setup, **changes: object) -> Setup:
    return setup._replace(data=Rows(*setup.data)._replace(**changes))  # type: ignore[arg-type]


class Minibatch(NamedTuple):
    """Each pass over the rows takes them in windows of one shuffled order."""

    size: int
    rows: int
    program: Program | None  # the model for one window, if each row stands alone
