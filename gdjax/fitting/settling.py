"""Many data sets, each descended from a few starts to one checked fit with its errors."""

from dataclasses import dataclass, replace

import numpy as np

from gdjax.fitting import starts, uncertainty
from gdjax.fitting.finite import RunsOff
from gdjax.fitting.regression import Regression
from gdjax.fitting.uncertainty import Errors
from gdjax.methods.base import Stop
from gdjax.search.judge import judge
from gdjax.search.terrain import Terrain


@dataclass(frozen=True)
class Settled:
    x: np.ndarray
    status: np.ndarray
    errors: Errors

    def put(self, rows: np.ndarray, other: "Settled", taken: np.ndarray) -> None:
        self.x[rows[taken]], self.status[rows[taken]] = other.x[taken], other.status[taken]
        self.errors.put(rows[taken], other.errors, taken)


def settle(
    terrain: Terrain, regression: Regression, points: np.ndarray, cell: np.ndarray, escape: bool
) -> Settled:
    """`points` are (data set, start, parameter), for the data sets in these cells."""
    count, each, size = points.shape
    flat = points.reshape(-1, size)
    unit = starts.units(regression, flat)
    ends = terrain.descend(flat, unit, np.repeat(cell, each))
    x, status, steps = ends.x, ends.status, ends.steps
    if each > 1:
        costs = np.nan_to_num(ends.cost, nan=np.inf).reshape(count, each)
        best = np.arange(count) * each + costs.argmin(axis=1)
        x, status, steps, flat, unit = (column[best] for column in (x, status, steps, flat, unit))

    errors = uncertainty.estimate(terrain, x, unit, cell)
    # A run that moved to where its step vanishes and J has full rank needs no further proof.
    suspect = (
        (status == Stop.STALLED) | (steps == 0) | ~(errors.spread.pivot > uncertainty.DOUBTFUL)
    )
    if regression.loss.likelihood:
        suspect |= errors.spread.cost < 1e-6  # or its likelihood runs off to a perfect fit
    if (rows := np.flatnonzero(suspect & (status <= Stop.STALLED))).size:
        checked = replace(terrain, runs_off=RunsOff(regression))
        verdicts = judge(checked, x[rows], flat[rows], unit[rows], cell[rows], escape)
        status[rows] = verdicts.status
        if not terrain.method.textbook:
            x[rows] = verdicts.x
            errors.put(rows, uncertainty.estimate(terrain, x[rows], unit[rows], cell[rows]))
    return Settled(x, status, errors)
