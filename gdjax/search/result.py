"""What `minimize` returns."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax import storage
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.report.shown import Shown
from gdjax.search import notes
from gdjax.search.plan import Plan
from gdjax.search.survey import RunTable, Survey

if TYPE_CHECKING:
    import pandas as pd

_MOST_NUMBERS_IN_JSON = 100_000


@dataclass(frozen=True)
class Minimum:
    x: Any
    cost: float
    kind: str  # "global" or "local"
    at_bound: bool
    flat: bool  # one point of a valley of equal cost
    count: int  # the runs that reached it
    share: float  # of all starts


class Runs:
    """Every run, as arrays in start order. Points are shaped like `x`, with a leading axis."""

    def __init__(self, table: RunTable, layout: Layout) -> None:
        self._status = table.status
        self.start = layout.unflatten(table.start)
        self.x = layout.unflatten(table.x)
        self.cost = table.cost
        self.steps = table.steps
        self.minimum = table.minimum
        self.path = None if table.path is None else layout.unflatten(table.path[..., :-1])
        self.path_cost = None if table.path is None else table.path[..., -1]

    @cached_property
    def status(self) -> np.ndarray:
        return np.array(STATUSES)[self._status]

    def __len__(self) -> int:
        return len(self.cost)

    def __repr__(self) -> str:
        recorded = ", path, path_cost" * (self.path is not None)
        return f"Runs({len(self):,} of start, x, cost, steps, status, minimum{recorded})"


class Result(Shown):
    """The minima that a search found, and every run. Print it for a summary."""

    def __init__(
        self,
        survey: Survey,
        layout: Layout,
        bounds: np.ndarray,
        describe: Callable[[], tuple[dict[str, Any], list[str]]],
        sample: Callable[[], dict[str, np.ndarray]],
    ) -> None:
        self.survey, self.layout, self.bounds = survey, layout, bounds
        self._describe, self._sample = describe, sample
        x, cost, status = survey.best
        self.x = layout.unflatten(x[0].copy())
        self.cost: float = cost[0]
        self.status = STATUSES[status[0]]

    @classmethod
    def of(cls, plan: Plan, survey: Survey) -> "Result":
        def describe() -> tuple[dict[str, Any], list[str]]:
            settings = plan.settings()
            return settings, notes.about_problem(plan.problem, settings)

        def sample() -> dict[str, np.ndarray]:
            from gdjax.search import samples

            return samples.sample(plan, survey)

        setup = plan.problem.setup
        return cls(survey, plan.problem.layout, np.array([setup.low, setup.high]), describe, sample)

    def __reduce__(self) -> tuple[Any, ...]:
        """With its samples in place of the cost, as when it is saved."""
        describe = functools.partial(tuple, self._description)
        sample: Callable[[], dict[str, np.ndarray]] = functools.partial(dict, self.samples)
        return Result, (self.survey, self.layout, self.bounds, describe, sample)

    @property
    def success(self) -> bool:
        """Whether a minimum was found that no run undercut."""
        return bool(self.survey.is_global.any())

    @cached_property
    def unseen(self) -> float:
        """The estimated chance that one more start finds a new minimum."""
        return float(self.survey.unseen[0])

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.survey.runs, self.layout)

    @cached_property
    def _at_bound(self) -> np.ndarray:
        minima, (low, high) = self.survey.minima, self.bounds
        return (np.minimum(minima.x - low, high - minima.x) <= minima.radius) & (low < high)

    @cached_property
    def minima(self) -> list[Minimum]:
        """The distinct minima, best first."""
        survey = self.survey
        return [
            Minimum(
                self.layout.unflatten(survey.minima.x[at]),
                survey.minima.cost[at],
                "global" if survey.is_global[at] else "local",
                bool(self._at_bound[at].any()),
                bool(survey.minima.flat[at]),
                count,
                count / len(survey.runs.cost),
            )
            for at, count in enumerate(survey.counts.tolist())
        ]

    @property
    def endings(self) -> dict[str, int]:
        """How many runs ended with each status that occurred."""
        return {s: int(n) for s, n in zip(STATUSES, self.survey.endings[0], strict=True) if n}

    @cached_property
    def _description(self) -> tuple[dict[str, Any], list[str]]:
        return self._describe()

    @property
    def settings(self) -> dict[str, Any]:
        """What was asked for and what was chosen: the method, the budget, the device."""
        return self._description[0]

    @property
    def run_notes(self) -> list[str]:
        return notes.about_runs(self.survey, self.settings)

    @property
    def problem_notes(self) -> list[str]:
        return self._description[1]

    @property
    def notes(self) -> list[str]:
        """What to doubt, and what to try next."""
        return [
            *self.run_notes,
            *notes.about_minima(self.survey, self.settings, self.layout, self._at_bound),
            *self.problem_notes,
        ]

    @cached_property
    def samples(self) -> dict[str, np.ndarray]:
        """The cost's values and the paths that figures draw."""
        return self._sample()

    def to_frame(self, table: str = "minima") -> "pd.DataFrame":
        """A row a minimum, or with `table="runs"` a row a run."""
        from gdjax.report import frames

        return frames.of_result(self, table)

    def save(self, folder: storage.Folder) -> Path:
        """Write to a new folder, which `gdjax.load` reads back."""
        return storage.save(folder, self.to_record(), self.to_arrays())

    def to_record(self) -> dict[str, Any]:
        """The contents of `result.json`. The arrays hold every point, however many."""
        size = self.layout.size
        listed = self.minima[: _MOST_NUMBERS_IN_JSON // (size + 8)]
        plain = self.layout.plain_point
        return {
            "type": "minimize",
            "x": plain(self.x) if size <= _MOST_NUMBERS_IN_JSON else None,
            "cost": self.cost,
            "status": self.status,
            "success": self.success,
            "unseen": self.unseen,
            "minima": [{**vars(minimum), "x": plain(minimum.x)} for minimum in listed],
            "endings": self.endings,
            "notes": self.notes,
            "settings": self.settings,
            "problem_notes": self.problem_notes,
            "layout": self.layout.to_plain(),
        }

    def to_arrays(self) -> dict[str, np.ndarray]:
        samples = storage.prefixed("samples", self.samples)
        return {**self.survey.to_arrays(), "bounds": self.bounds, **samples}

    @classmethod
    def from_stored(cls, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Result":
        loaded = cls(
            Survey.from_arrays(arrays),
            Layout.from_plain(record["layout"]),
            arrays["bounds"],
            lambda: (record["settings"], record["problem_notes"]),
            lambda: storage.under("samples", arrays),
        )
        loaded.unseen = float(record["unseen"])
        return loaded
