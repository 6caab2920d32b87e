"""An objective on some hardware: the two things that a search asks of the engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from gdjax.engine.descend import descend
from gdjax.engine.evaluate import evaluate
from gdjax.engine.hardware import Hardware
from gdjax.engine.lane import Ends
from gdjax.methods.base import Method, Stop, default_tol
from gdjax.methods.choice import LARGEST_DENSE, quasi_newton
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.objective import Objective, Setup
from gdjax.report.progress import Progress

# In rough arithmetic operations: some seconds on a laptop. A clock would make results vary.
BUDGET = 3e10
_POLISH_STEPS = 2000
_FEWEST_TRIALS = 200  # of a polish, however little of the budget is left
_CPU_LANES = 16  # that wait for the longest of a few runs; a fixed count keeps results the same
_HOST_WORK = 300  # NumPy's share of evaluating one parameter of one point


def _cost(objective: Objective, x: Array, setup: Setup) -> Array:
    return objective.value(x, setup)


@dataclass
class Terrain:
    """It holds the only fallback on differences: for the points where a derivative is NaN."""

    objective: Objective
    setup: Setup
    method: Method
    hardware: Hardware
    spent: np.ndarray | None = None  # rough operations for each cell, where a budget needs them
    # Of the isolated or flat ends that derivatives could not settle, which are no minima after all.
    runs_off: Callable[["Terrain", np.ndarray, np.ndarray], np.ndarray] | None = None

    @property
    def step_work(self) -> int:
        objective = self.objective
        by_differences = objective.patched or objective.mode == "differences"
        evaluations = 3 + 3 * objective.size * by_differences
        return evaluations * objective.operations + 4 * self.method.state_size(objective.size) + 100

    @property
    def patched(self) -> "Terrain":
        return replace(self, objective=self.objective.with_patches())

    def _charge(self, cell: np.ndarray, work: Any) -> None:
        if self.spent is not None:
            self.spent += np.bincount(cell, np.broadcast_to(work, cell.shape), len(self.spent))

    def descend(
        self,
        starts: np.ndarray,
        unit: np.ndarray,
        cell: np.ndarray,
        record: int = 0,
        worth_patches: Callable[[Ends], bool] = lambda _: True,
    ) -> Ends:
        """Run from each start. Runs that meet a NaN derivative start again on differences."""
        ends = descend(
            self.method, self.objective, self.setup, starts, unit, cell, self.hardware, record
        )
        if self.spent is not None:
            trials, longest = np.maximum(ends.trials, ends.steps + 1.0), np.zeros(len(self.spent))
            np.maximum.at(longest, cell, trials)
            self._charge(cell, trials * self.step_work)
            self.spent += longest * _CPU_LANES * self.step_work
        if (stuck := np.flatnonzero(ends.status == Stop.NO_GRADIENT)).size:
            if self.objective.patched or not worth_patches(ends):
                ends.status[stuck] = Stop.NON_FINITE
            else:
                unit = np.broadcast_to(unit, starts.shape)[stuck]
                ends.put(stuck, self.patched.descend(starts[stuck], unit, cell[stuck], record))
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
        if self.spent is not None:  # no straggler may take more than a small part of the budget
            trials = BUDGET / 64 / (_CPU_LANES * self.step_work)
            setup = setup._replace(max_trials=np.int32(np.clip(trials, _FEWEST_TRIALS, 2**30)))
        quiet = replace(self.hardware, progress=Progress())
        return replace(self, setup=setup, method=method, hardware=quiet).descend(starts, unit, cell)

    def evaluate(
        self,
        function: Any,
        points: np.ndarray,
        unit: Any,
        cell: np.ndarray,
        effort: int = 1,
        lacks_derivative: Callable[[Any], np.ndarray] | None = None,
    ) -> Any:
        """`function` at each point; again on differences where its output `lacks_derivative`."""
        self._charge(cell, effort * self.objective.operations + _HOST_WORK * self.objective.size)
        found = evaluate(
            function, self.objective, self.setup, points, unit, cell, self.hardware, effort
        )
        if lacks_derivative is not None and (rows := np.flatnonzero(lacks_derivative(found))).size:
            unit = np.broadcast_to(unit, points.shape)[rows]
            again = self.patched.evaluate(function, points[rows], unit, cell[rows], effort)
            for whole, part in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
                whole[rows] = part
        return found

    def costs(self, points: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The cost at points of any leading shape, whose first axis goes with `cell`."""
        flat = points.reshape(-1, points.shape[-1])
        cells = np.repeat(cell, len(flat) // max(1, len(cell)))
        return self.evaluate(_cost, flat, 1.0, cells).reshape(points.shape[:-1])
