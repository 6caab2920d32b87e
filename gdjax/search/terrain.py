"""An objective on some hardware: the two things that a search asks of the engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import Array

from gdjax.engine.descend import Ends, descend
from gdjax.engine.evaluate import Function, evaluate
from gdjax.engine.hardware import Hardware
from gdjax.methods.base import Method, Stop, default_tol
from gdjax.methods.choice import LARGEST_DENSE, quasi_newton
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.objective import Objective, Setup
from gdjax.report.progress import Progress

_POLISH_STEPS = 2000
_POOL_WORK = 3e5  # of one step of a pool, with its rejected trials
_HOST_WORK = 300  # NumPy's share of evaluating one parameter of one point


def _cost(objective: Objective, x: Array, setup: Setup) -> Array:
    return objective.value(x, setup)


@dataclass
class Terrain:
    objective: Objective  # replaced by its patched form once a derivative has been NaN
    setup: Setup
    method: Method
    hardware: Hardware
    spent: np.ndarray | None = None  # rough operations for each cell, where a budget needs them

    @property
    def step_work(self) -> int:
        return 3 * self.objective.operations + 4 * self.method.state_size(self.objective.size) + 100

    def _charge(self, cell: np.ndarray, work: Any) -> None:
        if self.spent is not None:
            self.spent += np.bincount(cell, np.broadcast_to(work, cell.shape), len(self.spent))

    def descend(
        self, starts: np.ndarray, unit: np.ndarray, cell: np.ndarray, record: int = 0
    ) -> Ends:
        """Run from each start. Runs that meet a NaN derivative start again on differences."""
        ends = descend(
            self.method, self.objective, self.setup, starts, unit, cell, self.hardware, record
        )
        self._charge(cell, (ends.steps + 1.0) * self.step_work)
        if (stuck := np.flatnonzero(ends.status == Stop.NO_GRADIENT)).size:
            if self.objective.patched:
                ends.status[stuck] = Stop.NON_FINITE
            else:
                self.objective = self.objective.with_patches()
                unit = np.broadcast_to(unit, starts.shape)[stuck]
                ends.put(stuck, self.descend(starts[stuck], unit, cell[stuck], record))
        return ends

    def polish(self, starts: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> Ends:
        """Descend until rounding stops it, by a method that needs no tuning."""
        method, dtype = self.method, self.objective.dtype
        if not isinstance(method, LevenbergMarquardt):
            method = quasi_newton(self.objective.size, method.bounded)
        # Among very many parameters, rounding always moves some by more than the finest tolerance.
        power = 1.5 if self.objective.size <= LARGEST_DENSE else 1.25
        tol = np.asarray(default_tol(dtype) ** power, dtype)
        setup = self.setup._replace(
            tol=tol, step_tol=None, max_steps=np.int32(_POLISH_STEPS), method=()
        )
        quiet = replace(self.hardware, progress=Progress())
        fine = replace(self, setup=setup, method=method, hardware=quiet)
        ends = fine.descend(starts, unit, cell)
        self.objective = fine.objective
        if self.spent is not None:  # polishes are few, so the whole pool waits for the longest
            longest = np.zeros(len(self.spent))
            np.maximum.at(longest, cell, ends.steps)
            self.spent += longest * _POOL_WORK
        return ends

    def evaluate(
        self, function: Function, points: np.ndarray, unit: Any, cell: np.ndarray, effort: int = 1
    ) -> Any:
        self._charge(cell, effort * self.objective.operations + _HOST_WORK * self.objective.size)
        return evaluate(
            function, self.objective, self.setup, points, unit, cell, self.hardware, effort
        )

    def costs(self, points: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The cost at points of any leading shape, whose first axis goes with `cell`."""
        flat = points.reshape(-1, points.shape[-1])
        cells = np.repeat(cell, len(flat) // max(1, len(cell)))
        return self.evaluate(_cost, flat, 1.0, cells).reshape(points.shape[:-1])
