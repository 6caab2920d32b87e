"""An objective, its inputs, a method and some hardware: all that a search asks of the engine."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Self

import jax
import numpy as np
from jax import Array

from gdjax.engine.descend import descend, hardware_for
from gdjax.engine.evaluate import AtPoint, Found, evaluate
from gdjax.engine.hardware import Hardware
from gdjax.engine.host_loop import HostLoop
from gdjax.engine.lane import Ends
from gdjax.methods.base import Method, Stop, default_tol
from gdjax.methods.choice import LARGEST_DENSE, quasi_newton
from gdjax.methods.feasibility import Slack
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.methods.sqp.method import SQP
from gdjax.methods.sqp.state import POLISHING, RESTORING
from gdjax.problem.cells import at_cells, put_rows
from gdjax.problem.objective import Cost, Objective, Setup
from gdjax.progress import Progress
from gdjax.search.budget import Budget, affordable
from gdjax.search.infeasible import settle_infeasible, slack_at

_UNLIMITED = np.int32(2**31 - 1)
_POLISH_STEPS = 2000  # a kink takes hundreds
_RESTORING_STEPS = 60  # at a double root, each step gains one bit
_STRAGGLER_SHARE, _FEWEST_TRIALS = 1 / 256, 200  # of the budget, for one polish; and at least
_CPU_LANES = 16  # that wait for the longest of a few runs; a fixed count keeps results the same
_HOST_WORK = 300  # NumPy's share of evaluating one parameter of one point
_CALL_WORK = 2e6  # and of any call
_BEST_SHARE, _FEWEST_BEST = 16, 4  # one in so many of a scout's ends counts among its best


def _cost(objective: Objective, x: Array, setup: Setup) -> Array:
    return objective.value(x, setup)


def _lacks_derivative(value: np.ndarray, derivative: np.ndarray) -> np.ndarray:
    """Both have a row a point; a vector of values goes with the derivative's last axis."""
    lacking = ~np.isfinite(derivative) & np.isfinite(value)[:, None]
    return lacking.any(axis=tuple(range(1, lacking.ndim)))


@dataclass(frozen=True)
class Runner(Generic[Cost]):
    """It holds the only fallback on differences: for the points where a derivative is NaN."""

    objective: Cost
    setup: Setup
    method: Method
    hardware: Hardware
    budget: Budget | None = None  # which it charges with all that it does
    scouting: bool = False  # only its best ends matter, and wild starts overflow now and then
    rebalances: bool = True  # see infeasible.py

    @property
    def step_work(self) -> int:
        objective = self.objective
        by_differences = objective.patched or objective.mode == "differences"
        evaluations = 3 + 3 * objective.size * by_differences
        return evaluations * objective.operations + self.method.work(objective.size) + 100

    def given(self, **numbers: Any) -> Self:
        """With these fields of the setup changed."""
        return replace(self, setup=self.setup._replace(**numbers))

    def in_overtime(self) -> Self:
        late = self.hardware.deadline.extended()
        return replace(self, hardware=replace(self.hardware, deadline=late))

    def bounds(self, cell: np.ndarray) -> np.ndarray:
        """(side, point, parameter), for points in these cells."""
        sides = np.empty((2, len(cell), self.objective.size), self.objective.dtype)
        sides[0], sides[1] = at_cells(self.setup.low, cell), at_cells(self.setup.high, cell)
        return sides

    def on_differences(self) -> Self:
        return replace(self, objective=self.objective.with_patches())

    def hardware_for(self, runs: int) -> Hardware:
        return hardware_for(runs, self.method, self.objective, self.hardware)

    @cached_property
    def _inputs(self) -> tuple[Cost, Setup]:
        trials = _UNLIMITED if self.setup.max_trials is None else self.setup.max_trials
        return self.objective.padded(self.setup._replace(max_trials=trials))

    def descend(
        self, starts: np.ndarray, unit: np.ndarray, cell: np.ndarray, record: int = 0
    ) -> Ends:
        """Run from each start. Runs that meet a NaN derivative start again on differences."""
        ends = descend(self.method, *self._inputs, starts, unit, cell, self.hardware, record)
        if self.budget is not None:
            trials = np.maximum(ends.trials, ends.steps + 1.0)
            np.maximum.at(longest := np.zeros(len(self.budget.spent)), cell, trials)
            self.budget.charge(cell, trials * self.step_work, _CALL_WORK)
            self.budget.charge(np.arange(len(longest)), longest * _CPU_LANES * self.step_work)
        if isinstance(self.method, SQP):
            settle_infeasible(self, ends, starts, np.broadcast_to(unit, starts.shape), cell, record)
        if not (stuck := ends.status == Stop.NO_GRADIENT).any():
            return ends
        best = np.argsort(ends.cost)[: max(_FEWEST_BEST, len(stuck) // _BEST_SHARE)]
        if self.objective.patched or (self.scouting and 2 * stuck[best].sum() <= len(best)):
            ends.status[stuck] = Stop.NON_FINITE
        else:
            again = starts[stuck], np.broadcast_to(unit, starts.shape)[stuck], cell[stuck]
            put_rows(ends, stuck, self.on_differences().descend(*again, record))
        return ends

    def slack(self, points: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> Slack:
        return Slack(*map(np.asarray, self.evaluate(slack_at, points, unit, cell)))

    def feasible(self, points: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> np.ndarray:
        if self.objective.constraints is None:
            return np.ones(len(points), bool)
        missed = self.slack(points, unit, cell).missed(self.objective.constraints.equal)
        return np.asarray(~missed.any(axis=1))

    def landed(
        self, points: np.ndarray, unit: np.ndarray, cell: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Feasible points near these, and their costs. The shapes are as in `costs`."""
        if not isinstance(self.method, SQP) or not points.size:
            return points, self.costs(points, cell)
        flat, unit = (a.reshape(-1, points.shape[-1]) for a in np.broadcast_arrays(points, unit))
        limits = dict(
            max_steps=np.int32(_RESTORING_STEPS), max_trials=np.int32(2 * _RESTORING_STEPS)
        )
        exact = self.given(
            tol=np.zeros((), self.objective.dtype), step_tol=None, method=RESTORING, **limits
        )
        quiet = replace(exact, hardware=replace(self.hardware, progress=Progress()))
        ends = quiet.descend(flat, unit, np.repeat(cell, len(flat) // len(cell)))
        return ends.x.reshape(points.shape), ends.cost.reshape(points.shape[:-1])

    def polish(self, starts: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> Ends:
        """Descend until rounding stops it, by a method that needs no tuning."""
        method, dtype = self.method, self.objective.dtype
        if not isinstance(method, LevenbergMarquardt | SQP):
            method = quasi_newton(self.objective.size, method.bounded)
        # Among very many parameters, rounding always moves some by more than the finest tolerance.
        power = 1.5 if self.objective.size <= LARGEST_DENSE else 1.25
        tol = np.asarray(default_tol(dtype) ** power, dtype)
        fine = self.given(tol=tol, step_tol=None, max_steps=np.int32(_POLISH_STEPS))
        fine = fine.given(method=POLISHING if isinstance(method, SQP) else ())
        if self.budget is not None:
            most = affordable(_CPU_LANES * self.step_work, _STRAGGLER_SHARE, _FEWEST_TRIALS, 2**30)
            fine = fine.given(max_trials=np.int32(most))
        quiet = replace(self.hardware, progress=Progress())
        return replace(fine, method=method, hardware=quiet).descend(starts, unit, cell)

    def evaluate(
        self,
        function: AtPoint[Cost, Found],
        points: np.ndarray,
        unit: np.ndarray | float,
        cell: np.ndarray,
        effort: int = 1,
        derivative: bool = False,
    ) -> Found:
        """`function` at each point, which takes as long as `effort` costs.

        With `derivative`, its first two outputs are a value and the derivative of that.
        """
        if self.budget is not None:
            work = effort * self.objective.operations + _HOST_WORK * self.objective.size
            self.budget.charge(cell, work, _CALL_WORK)
        found = evaluate(function, *self._inputs, points, unit, cell, self.hardware, effort)
        if derivative and (stuck := _lacks_derivative(*jax.tree.leaves(found)[:2])).any():
            unit = np.broadcast_to(unit, (len(points), self.objective.size))
            again = points[stuck], unit[stuck], cell[stuck]
            put_rows(found, stuck, self.on_differences().evaluate(function, *again, effort))
        return found

    def prepare(self, function: AtPoint, effort: int = 1, more: int = 0) -> None:
        """Compile `function` for a few points, with so many `more` numbers each."""
        none = np.empty((0, self.objective.size + more))
        evaluate(function, *self._inputs, none, 1.0, np.empty(0, int), self.hardware, effort)

    def prepare_descent(self) -> None:
        HostLoop.of(self.method, *self._inputs, self.hardware_for(1), 1)

    def costs(self, points: np.ndarray, cell: np.ndarray) -> np.ndarray:
        """The cost at points of any leading shape, whose first axis goes with `cell`."""
        flat = points.reshape(-1, points.shape[-1])
        cells = np.repeat(cell, len(flat) // max(1, len(cell)))
        return np.reshape(self.evaluate(_cost, flat, 1.0, cells), points.shape[:-1])
