"""The archive of `fit_many`: it keeps each cell's lowest end, checked, with its errors."""

from dataclasses import dataclass, replace

import numpy as np

from gdjax.engine.lane import Ends
from gdjax.fitting import uncertainty
from gdjax.fitting.finite import RunsOff
from gdjax.fitting.regression import Regression
from gdjax.fitting.uncertainty import Errors
from gdjax.methods.base import Stop
from gdjax.problem.cells import put_rows
from gdjax.search.judge import Judge
from gdjax.search.loop import Starts, once, search
from gdjax.search.runner import Runner

_PERFECT = 1e-6  # a mean deviance so low may belong to a likelihood that runs off


@dataclass(frozen=True)
class _Lowest:
    judge: Judge
    cells: int
    found: tuple[np.ndarray, np.ndarray, Errors] | None = None

    @property
    def rounds(self) -> int:
        return int(self.found is not None)

    def added(self, starts: Starts, ends: Ends) -> "_Lowest":
        runner, best = self.judge.runner, slice(None)
        if (each := len(ends.x) // self.cells) > 1:
            costs = np.nan_to_num(ends.cost, nan=np.inf).reshape(self.cells, each)
            best = np.arange(self.cells) * each + costs.argmin(axis=1)  # type: ignore[assignment]
        x, _, steps, status, start, unit, cell = (part[best] for part in (*ends[:4], *starts[:3]))
        errors = uncertainty.estimate(runner, x, unit, cell)
        # A run that moved to where its step vanishes and J has full rank needs no further proof.
        suspect = (status == Stop.STALLED) | (steps == 0) | ~(errors.pivot > uncertainty.DOUBTFUL)
        if runner.objective.likelihood.deviance:
            suspect |= errors.moments.cost < _PERFECT
        if (rows := np.flatnonzero(suspect & (status <= Stop.STALLED))).size:
            verdicts = self.judge(x[rows], start[rows], unit[rows], cell[rows])
            status[rows] = verdicts.status
            if not runner.method.textbook:
                x[rows] = verdicts.x
                moved = uncertainty.estimate(runner, x[rows], unit[rows], cell[rows])
                put_rows(errors, rows, moved)
        return replace(self, found=(x.astype(float, copy=False), status, errors))


def lowest_ends(
    runner: Runner, regression: Regression, points: np.ndarray, escape: bool
) -> tuple[np.ndarray, np.ndarray, Errors]:
    """From (cell, start, parameter): each cell's best point, with its status and its errors."""
    (cells, each, size), judge = points.shape, Judge(runner, escape, RunsOff(regression))
    flat = points.reshape(-1, size)
    starts = Starts(flat, regression.units(flat), np.repeat(np.arange(cells), each))
    found = search(runner, once(starts), _Lowest(judge, cells)).found
    assert found is not None
    return found
