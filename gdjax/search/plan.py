"""A problem and its options, made ready to search."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace

import jax
import numpy as np

from gdjax.engine.compiled import meanwhile
from gdjax.engine.hardware import Hardware, require_memory
from gdjax.interrupts import Deadline
from gdjax.methods.base import default_tol
from gdjax.methods.choice import ChosenMethod, choose, read_method
from gdjax.methods.first_order import FirstOrder
from gdjax.problem.cells import PerCell
from gdjax.problem.precision import precision
from gdjax.problem.problem import Problem
from gdjax.progress import Progress
from gdjax.search import certify
from gdjax.search.automatic import search_automatically
from gdjax.search.budget import Budget
from gdjax.search.catalogue import Catalogue
from gdjax.search.conflict import conflicts
from gdjax.search.findings import Findings
from gdjax.search.judge import Judge, Veto
from gdjax.search.loop import once, search
from gdjax.search.options import Options
from gdjax.search.proposers import FIRST_ROUND, Draws, in_each_cell
from gdjax.search.runner import Runner
from gdjax.storage import Record

_MOST_UNBATCHED = 8  # fewer runs than fill a vector register go one at a time
_MOST_UNFUSED = 1024  # starts that were asked for; whoever asks for more may do so again and again


def _typed(value: float | PerCell, dtype: type | np.dtype) -> np.ndarray | PerCell:
    return value.astype(dtype) if isinstance(value, PerCell) else np.asarray(value, dtype)


@dataclass(frozen=True)
class Plan:
    problem: Problem  # its setup holds the options' numbers too
    options: Options
    choice: ChosenMethod

    @classmethod
    def of(cls, problem: Problem, options: Options) -> "Plan":
        objective, setup = problem.objective, problem.setup
        dtype, steps = objective.dtype, options.max_steps
        bounded = bool(np.isfinite(setup.low).any() or np.isfinite(setup.high).any())
        length = FirstOrder.DEFAULT_STEPS if steps is None else steps
        with precision(dtype):
            choice = choose(options.method, options.learning_rate, length, objective, bounded)
        steps = choice.method.default_max_steps(objective.size) if steps is None else steps
        setup = setup._replace(
            tol=_typed(default_tol(dtype) if options.tol is None else options.tol, dtype),
            step_tol=None if options.step_tol is None else _typed(options.step_tol, dtype),
            max_steps=_typed(steps, np.int32),
            method=choice.numbers,
        )
        plan = cls(replace(problem, setup=setup), options, choice)
        if problem.x0 is not None and options.starts is None:
            options.refuse_time_limit()
        size = (objective.size + 1) * 8
        require_memory((plan.starts or 1) * 3 * size, "The runs", "Use fewer starts.", "starts")
        if options.record:
            mend = "Record fewer steps (record=100), or lower max_steps."
            require_memory(8 * size * (steps // options.record), "A path", mend, "record")
        return plan

    @property
    def starts(self) -> int | None:
        """How many runs a cell has; None where the search decides."""
        if self.problem.starts is not None:
            return len(self.problem.starts)
        if self.options.starts is None and self.problem.x0 is not None:
            return 1
        return self.options.starts if isinstance(self.options.starts, int) else None

    def runner(
        self, cells: int = 1, progress: Progress | None = None, deadline: Deadline | None = None
    ) -> Runner:
        """For work of so many `cells` in all, whichever of them it then runs."""
        problem, runs = self.problem, (self.starts or FIRST_ROUND) * cells
        brief = cells == 1 and (self.starts or 0) <= _MOST_UNFUSED
        batched, progress = runs > _MOST_UNBATCHED, progress or Progress()
        hardware = Hardware.of(self.options.device, batched, progress, cells > 1, brief)
        hardware = replace(hardware, deadline=deadline or Deadline())
        return Runner(problem.objective, problem.setup, self.choice.method, hardware)

    def search(self, runner: Runner, cells: range = range(1), veto: Veto | None = None) -> Findings:
        """The minima of some of the plan's cells."""
        problem, options, each = self.problem, self.options, np.arange(len(cells))
        whole, some = problem.setup, slice(cells.start, cells.stop)
        setup = jax.tree.map(lambda v: PerCell(v.cells[some]) if type(v) is PerCell else v, whole)
        budget = None if self.starts else Budget(np.zeros(len(cells)), options.time_limit)
        runner = replace(runner, setup=setup, budget=budget)
        given = problem.x0 if problem.starts is None and options.starts is None else problem.starts
        draws, record = Draws(problem, runner, options.seed), options.record
        own_tol = options.tol is not None or options.step_tol is not None
        judge = Judge(runner, self.choice.escapes, veto)
        empty = Catalogue(judge, problem.region, len(cells), own_tol)
        with np.errstate(all="ignore"), meanwhile(functools.partial(certify.prepare, runner)):
            if not self.starts:
                findings = search_automatically(draws, empty, options)
            elif given is None:
                found = search(runner, once(draws.starts(0, self.starts, each)), empty, record)
                findings = found.findings(record, True)
            else:
                propose = once(in_each_cell(problem, given := np.array(given, ndmin=2), each))
                found = search(runner, propose, empty, record)
                findings = found.findings(record, False).without_repeats(given)
            if problem.statement is not None:
                findings = replace(findings, conflicts=conflicts(findings, runner, problem))
            return findings.with_costs(problem.in_users_measure)

    def settings(self, cells: int = 1) -> Record:
        """What was asked and chosen, as plain data."""
        hardware = self.runner(cells).hardware_for((self.starts or FIRST_ROUND) * cells)
        options, problem = self.options, self.problem
        method = read_method(options.method)[1]
        rate = method.pop("learning_rate", options.learning_rate)
        return {
            "title": problem.title,
            "method": self.choice.name,
            "method_settings": _shown(method),
            "method_was_chosen": self.choice.automatic,
            "first_order": self.choice.method.textbook,
            "learning_rate": _shown(rate),
            "max_steps": _shown(problem.setup.max_steps),
            "tol": _shown(options.tol),
            "step_tol": _shown(options.step_tol),
            "starts": "auto" if self.starts is None else self.starts,
            "drawn": problem.starts is None and self.starts != 1,
            "time_limit": options.time_limit,
            "seed": options.seed,
            "record": options.record,
            "dtype": problem.objective.dtype.name,
            "device": hardware.devices[0].device_kind,
            **({"constraints": problem.statement.to_plain()} if problem.statement else {}),
        }


def _shown(value: object) -> object:
    if isinstance(value, Mapping):
        return {str(key): _shown(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    named = getattr(value, "__name__", type(value).__name__)
    return "swept" if isinstance(value, PerCell) else named
