"""What `minimize` returns."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from gdjax import storage
from gdjax.errors import Error
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.problem.statement import Statement
from gdjax.search import errors, notes, samples
from gdjax.search.findings import Findings, RunTable
from gdjax.search.plan import Plan
from gdjax.shown import Shown
from gdjax.storage import Arrays, Record

if TYPE_CHECKING:
    import pandas as pd

_MOST_NUMBERS_IN_JSON = 100_000


@dataclass(frozen=True)
class Minimum:
    x: Any
    cost: float
    kind: str  # "global", "lowest" where too few independent tries back that, or "local"
    at_bound: bool
    flat: bool  # one point of a valley of equal cost
    count: int  # the runs that reached it
    share: float  # of the starts that came from no earlier end
    active: list[Any]
    """For each constraint, whether the minimum lies on it: a flag, or an array like its own."""
    multipliers: list[Any]
    """Likewise: how far the cost would fall if an inequality were loosened by one, or rise if an
    equality's right side rose by one."""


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
        findings: Findings,
        layout: Layout,
        bounds: np.ndarray,
        describe: Callable[[], tuple[Record, list[str]]],
        sample: Callable[[], Arrays],
        unseen: float | None = None,
        spread: np.ndarray | None = None,
    ) -> None:
        self.findings, self.layout, self.bounds = findings, layout, bounds
        self._describe, self._unseen = functools.cache(describe), unseen
        self.samples = functools.cache(sample)  # the cost's values and paths that figures draw
        self.spread = spread  # see errors.py; None unless the cost's kind was given
        x, cost, status = findings.best
        self.x = layout.unflatten(x[0].copy())
        self.cost: float = cost[0]
        self.status = STATUSES[status[0]]

    @classmethod
    def of(cls, plan: Plan, findings: Findings) -> "Result":
        def describe() -> tuple[Record, list[str]]:
            settings = plan.settings()
            return settings, list(notes.about_problem(plan.problem, settings))

        setup, sample = plan.problem.setup, functools.partial(samples.sample, plan, findings)
        spread = None if (found := errors.spreads(plan, findings)) is None else found[0]
        return cls(
            findings, plan.problem.layout, np.array(setup[1:3]), describe, sample, None, spread
        )

    def __reduce__(self) -> tuple[object, ...]:
        """With its samples in place of the cost, as when it is saved."""
        kept = functools.partial(operator.getitem, [self._describe()], 0), self.samples().copy
        return Result, (self.findings, self.layout, self.bounds, *kept, self._unseen, self.spread)

    @property
    def success(self) -> bool:
        """Whether a minimum was found that no run undercut."""
        return bool(self.findings.is_lowest.any())

    def _known_spread(self) -> np.ndarray:
        if self.spread is None:
            cause = "Errors depend on what the cost is, by a factor of √2."
            raise Error(
                f"{cause} Give errors='nll' for a negative log-likelihood, or errors='chi2'.",
                "errors",
            )
        return self.spread

    @property
    def stderr(self) -> Any:
        """Of the best minimum, shaped like `x`: NaN at a bound, and infinite in a flat valley."""
        return self.layout.unflatten(errors.stderr_of(self._known_spread()))

    @property
    def covariance(self) -> np.ndarray:
        """Over the flat parameters, from the Hessian at the best minimum."""
        spread = self._known_spread()
        return spread[:-1] * spread[-1] * spread[-1, :, None]

    def interval(self, level: float = 0.95) -> Any:
        """Like `x`, with a (low, high) in the place of each of its numbers or arrays."""
        x = self.findings.best[0][0]
        half = errors.stderr_of(self._known_spread()) * errors.critical_value(level)
        return errors.named_pairs(self.layout, x - half, x + half)

    @cached_property
    def unseen(self) -> float:
        """The estimated chance that one more start finds a new minimum."""
        return float(self.findings.unseen[0] if self._unseen is None else self._unseen)

    @cached_property
    def runs(self) -> Runs:
        return Runs(self.findings.runs, self.layout)

    @cached_property
    def _at_bound(self) -> np.ndarray:
        minima, (low, high) = self.findings.minima, self.bounds
        return (np.minimum(minima.x - low, high - minima.x) <= minima.radius) & (low < high)

    @cached_property
    def minima(self) -> list[Minimum]:
        """The distinct minima, best first."""
        findings = self.findings
        minima, counts = findings.minima, findings.counts
        shares = findings.drawn_counts / findings.effort.drawn[0]
        rest = findings.kinds, self._at_bound.any(axis=1), minima.flat, counts, shares
        points = map(self.layout.unflatten, minima.x)
        each = self.statement.each if self.statement else list
        held = (
            map(each, rows)
            for rows in (~np.isnan(minima.multipliers), np.nan_to_num(minima.multipliers))
        )
        return list(
            map(Minimum, points, minima.cost, *(np.array(part).tolist() for part in rest), *held)
        )

    @cached_property
    def statement(self) -> Statement | None:
        constrained = self.findings.minima.multipliers.shape[1]
        return Statement.from_plain(self.settings["constraints"]) if constrained else None

    @property
    def conflict(self) -> list[str]:
        """Where no run met the constraints: those that cannot hold together, and any bounds."""
        if self.statement is None:
            return []
        _, [rows], [bounds] = self.findings.conflicts
        names = notes.listed(self.layout, bounds)
        return self.statement.names(rows) + [f"the bounds of {names}"] * bool(names)

    @property
    def endings(self) -> dict[str, int]:
        """How many runs ended with each status that occurred."""
        return {s: int(n) for s, n in zip(STATUSES, self.findings.endings[0], strict=True) if n}

    @property
    def settings(self) -> Record:
        """What was asked for and what was chosen: the method, the budget, the device."""
        return self._describe()[0]

    @property
    def run_notes(self) -> list[str]:
        return notes.about_conflict(self.conflict, self.settings) or list(
            notes.about_runs(self.findings, self.settings)
        )

    @property
    def problem_notes(self) -> list[str]:
        return self._describe()[1]

    @property
    def notes(self) -> list[str]:
        """What to doubt, and what to try next."""
        about = notes.about_minima(self.findings, self.settings, self.layout, self._at_bound)
        return [*self.run_notes, *about, *self.problem_notes]

    def to_frame(self, table: str = "minima") -> "pd.DataFrame":
        """A row a minimum, or with `table="runs"` a row a run."""
        from gdjax.report import frames

        return frames.of_result(self, table)

    def to_record(self) -> Record:
        """The contents of `result.json`. The arrays hold every point, however many."""
        size = self.layout.size
        listed = self.minima[: _MOST_NUMBERS_IN_JSON // (size + 8)]
        plain = self.layout.plain_point
        return {
            "type": "minimize",
            "x": plain(self.x) if size <= _MOST_NUMBERS_IN_JSON else None,
            **{key: getattr(self, key) for key in ("cost", "status", "success", "unseen")},
            "minima": [{**vars(minimum), "x": plain(minimum.x)} for minimum in listed],
            **{
                key: getattr(self, key) for key in ("endings", "notes", "settings", "problem_notes")
            },
            "layout": self.layout.to_plain(),
            **({"conflict": self.conflict} if self.statement else {}),
            **({} if self.spread is None else {"stderr": plain(self.stderr)}),
        }

    def to_table(self) -> Arrays:
        if self.layout.size > _MOST_NUMBERS_IN_JSON:
            return {}
        table = dict(parameter=np.array(self.layout.names, object), value=self.findings.best[0][0])
        if self.spread is not None:
            half = (stderr := errors.stderr_of(self.spread)) * errors.critical_value(0.95)
            table |= dict(stderr=stderr, low95=table["value"] - half, high95=table["value"] + half)
        return table

    def to_arrays(self) -> Arrays:
        samples = storage.prefixed("samples", self.samples())
        spread = {} if self.spread is None else {"spread": self.spread}
        return {**self.findings.to_arrays(), "bounds": self.bounds, **samples, **spread}

    @classmethod
    def from_stored(cls, record: Record, arrays: Arrays) -> "Result":
        parts = Findings.from_arrays(arrays), Layout.from_plain(record["layout"]), arrays["bounds"]
        described = record["settings"], record["problem_notes"]
        sampled = storage.under("samples", arrays)
        return cls(
            *parts, lambda: described, lambda: sampled, record["unseen"], arrays.get("spread")
        )
