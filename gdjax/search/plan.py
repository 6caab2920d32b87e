"""A problem and its options, made ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdjax.engine.hardware import Hardware, find_devices
from gdjax.engine.limits import require_memory
from gdjax.methods.base import default_tol
from gdjax.methods.choice import Choice, choose, read_method
from gdjax.methods.first_order import FirstOrder
from gdjax.problem.cells import PerCell, select
from gdjax.problem.precision import precision
from gdjax.problem.problem import Problem
from gdjax.report.progress import Progress
from gdjax.search import rounds
from gdjax.search.census import Census
from gdjax.search.options import Options
from gdjax.search.survey import Survey
from gdjax.search.terrain import Terrain

MOST_UNBATCHED = 8  # fewer runs than fill a vector register go one at a time


def _typed(value: Any, dtype: Any) -> Any:
    return value.astype(dtype) if isinstance(value, PerCell) else np.asarray(value, dtype)


@dataclass(frozen=True)
class Plan:
    problem: Problem  # its setup holds the options' numbers too
    options: Options
    choice: Choice
    devices: tuple[Any, ...]

    @classmethod
    def of(cls, problem: Problem, options: Options, fitting: bool = False) -> "Plan":
        objective, setup = problem.objective, problem.setup
        dtype, steps = objective.dtype, options.max_steps
        bounded = bool(np.isfinite(setup.low).any() or np.isfinite(setup.high).any())
        length = FirstOrder.DEFAULT_STEPS if steps is None else steps
        with precision(dtype):
            choice = choose(
                options.method,
                options.learning_rate,
                length,
                objective.layout,
                dtype,
                bounded,
                fitting,
            )
        setup = setup._replace(
            tol=_typed(default_tol(dtype) if options.tol is None else options.tol, dtype),
            step_tol=None if options.step_tol is None else _typed(options.step_tol, dtype),
            max_steps=_typed(
                choice.method.default_max_steps(objective.size) if steps is None else steps,
                np.int32,
            ),
            method=choice.numbers,
        )
        plan = cls(replace(problem, setup=setup), options, choice, find_devices(options.device))
        size = (objective.size + 1) * 8
        require_memory((plan.starts or 1) * 3 * size, "The runs", "Use fewer starts.", "starts")
        if options.record:
            mend = "Record fewer steps (record=100), or lower max_steps."
            require_memory(
                8 * size * (int(setup.max_steps) // options.record), "A path", mend, "record"
            )
        return plan

    @property
    def starts(self) -> int | None:
        """How many runs a cell has; None where the search decides."""
        if self.problem.starts is not None:
            return len(self.problem.starts)
        if self.options.starts is None and self.problem.x0 is not None:
            return 1
        return self.options.starts if isinstance(self.options.starts, int) else None

    def terrain(self, cells: int = 1, progress: Progress | None = None) -> Terrain:
        batched = self.starts is None or self.starts * cells > MOST_UNBATCHED
        hardware = Hardware(
            self.devices,
            batched,
            progress or Progress(),
            cells > 1,
            0 if cells > 1 or (self.starts or 0) > 1024 else 5120,
        )
        return Terrain(self.problem.objective, self.problem.setup, self.choice.method, hardware)

    def census(self, terrain: Terrain, cells: int = 1) -> Census:
        options = self.options
        own_tol = options.tol is not None or options.step_tol is not None
        return Census(
            terrain, self.problem.region, cells, self.choice.automatic, own_tol, options.record
        )

    def search(self, terrain: Terrain, cells: range = range(1)) -> Survey:
        """Search some of the plan's cells."""
        terrain.setup = select(self.problem.setup, slice(cells.start, cells.stop))
        with np.errstate(all="ignore"):  # failed runs are reported by status
            census = self.census(terrain, len(cells))
            survey = rounds.search(census, self.problem, self.options.starts, self.options.seed)
            return survey.with_costs(self.problem.in_users_measure)

    def settings(self) -> dict[str, Any]:
        """What was asked and chosen, as plain data."""
        options = self.options
        problem = self.problem
        setup = self.problem.setup
        method = read_method(options.method)[1]
        rate = method.pop("learning_rate", options.learning_rate)
        return {
            "title": problem.title,
            "method": self.choice.name,
            "method_settings": {key: _shown(value) for key, value in method.items()},
            "method_was_chosen": self.choice.automatic,
            "first_order": self.choice.method.textbook,
            "learning_rate": _shown(rate),
            "max_steps": _shown(setup.max_steps),
            "tol": _shown(options.tol),
            "step_tol": _shown(options.step_tol),
            "starts": "auto" if self.starts is None else self.starts,
            "drawn": problem.starts is None and self.starts != 1,
            "seed": options.seed,
            "record": options.record,
            "dtype": problem.objective.dtype.name,
            "device": self.devices[0].device_kind,
        }


def _shown(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _shown(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        return value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    return (
        "swept" if isinstance(value, PerCell) else getattr(value, "__name__", type(value).__name__)
    )
