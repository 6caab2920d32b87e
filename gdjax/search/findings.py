"""What a search found, as arrays, for one cell or for many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdjax import storage
from gdjax.interrupts import Deadline
from gdjax.methods.base import STATUSES, Stop
from gdjax.methods.linalg import generic_direction
from gdjax.search.grouping import Minima
from gdjax.search.ties import tie

# On simulated basins in one to six dimensions, this cuts the error of `unseen` by a third.
_PRIOR_FINDS = 30
_CHECKED = 4096  # starts; if so many differ, repeats among the rest are of no account
_PARTS = "runs", "minima", "effort", "course", "conflicts"
ENOUGH_TRIES = 3  # that owe nothing to each other and end at the lowest cost, to call it global


class Ending(IntEnum):
    """Why an automatic search stopped."""

    BUDGET = 0
    SETTLED = 1  # no new minima appeared
    AGREED = 2  # on the lowest cost, among populations
    TIME = 3
    INTERRUPTED = 4

    @classmethod
    def of(cls, deadline: Deadline) -> "Ending":
        """For a search that was not done."""
        late = cls.INTERRUPTED if deadline.interrupted else cls.TIME
        return late if deadline.passed else cls.BUDGET


class RunTable(NamedTuple):
    start: np.ndarray
    x: np.ndarray
    cost: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    minimum: np.ndarray  # a row of the findings's minima, or -1
    path: np.ndarray | None = None  # (run, kept step, x and then the cost)


class Effort(NamedTuple):
    """A row a cell. The cell's runs lie together in the run table."""

    starts: np.ndarray
    independent_every: np.ndarray  # see Region
    drawn: np.ndarray  # so many runs come first, and the rest started from earlier ends
    tries: np.ndarray  # starts and populations that owe nothing to each other
    reached: np.ndarray  # how many of them ended at the lowest minimum's cost
    certain: np.ndarray  # it is global in any case: by convexity, or by starts on the faces
    ending: np.ndarray
    hops: np.ndarray  # the descents of populations, which are not among the runs
    partial: np.ndarray  # only the best minima were judged and kept

    @classmethod
    def of_draws(cls, starts: np.ndarray, every: np.ndarray) -> "Effort":
        none, no = np.zeros(len(starts), int), np.zeros(len(starts), bool)
        return cls(starts, every, starts, starts, none, no, none, none, no)


class Course(NamedTuple):
    """Low costs that an automatic search met, in the order of time."""

    cell: np.ndarray = np.empty(0, int)
    seconds: np.ndarray = np.empty(0)
    cost: np.ndarray = np.empty(0)

    @classmethod
    def joined(cls, parts: Sequence["Course"]) -> "Course":
        whole = cls(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(whole.seconds, kind="stable")
        return cls(*(column[order] for column in whole))


class Conflicts(NamedTuple):
    """Under constraints, a row a cell. Nothing is flagged in one that has a feasible end."""

    run: np.ndarray = np.empty(0, int)  # that came nearest, among the cell's own
    rows: np.ndarray = np.empty((0, 0), bool)
    bounds: np.ndarray = np.empty((0, 0), bool)


@dataclass(frozen=True)
class Findings:
    runs: RunTable
    minima: Minima
    effort: Effort
    course: Course = Course()
    conflicts: Conflicts = Conflicts()

    @cached_property
    def run_edges(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.effort.starts)])

    @cached_property
    def minimum_edges(self) -> np.ndarray:
        return np.searchsorted(self.minima.cell, np.arange(len(self.run_edges)))

    @cached_property
    def counts(self) -> np.ndarray:
        """How many runs reached each minimum."""
        return np.bincount(self.runs.minimum + 1, minlength=len(self.minima.cost) + 1)[1:]

    @cached_property
    def drawn_counts(self) -> np.ndarray:
        """The same, without the runs that started from earlier ends."""
        counts, effort = self.counts.copy(), self.effort
        for cell in np.flatnonzero(effort.drawn < effort.starts):
            later = self.runs.minimum[slice(*self.run_edges[cell : cell + 2])][effort.drawn[cell] :]
            np.subtract.at(counts, later[later >= 0], 1)
        return counts

    @cached_property
    def endings(self) -> np.ndarray:
        """(cell, status): how many runs ended so."""
        if len(self.effort.starts) == 1:
            return np.bincount(self.runs.status, minlength=len(STATUSES))[None]
        flags = (self.runs.status == status for status in range(len(STATUSES)))
        return np.stack([np.add.reduceat(f, self.run_edges[:-1], dtype=int) for f in flags], axis=1)

    @cached_property
    def unseen(self) -> np.ndarray:
        """Good and Turing's estimate: the share of starts that found a minimum no other run did.

        Evenly spread starts avoid each other's basins and would inflate it, so it is the share of
        the independent ones. Those are few, so their part in the lone finds is drawn towards what
        all starts suggest. One start's worth is added: seeing none is no proof of none.
        """
        estimates, counts = [], np.append(self.drawn_counts, 0)
        edges = zip(self.run_edges, self.run_edges[:-1] + self.effort.drawn, strict=False)
        for (first, last), every in zip(edges, self.effort.independent_every, strict=True):
            company = counts[self.runs.minimum[first:last]]
            unlisted = (company == 0) & (self.runs.status[first:last] == Stop.CONVERGED)
            company[unlisted] = 1
            once, twice = np.sum(company == 1), np.sum(company == 2) / 2
            independent = company[::every] == 1
            lone = independent.sum()
            if every > 1 and once:
                # Where basins are as large as the even spacing, many are also reached twice.
                expected = (once / (once + twice)) ** 2 / every
                weight = _PRIOR_FINDS / (1 + lone / 3)
                lone = once * (lone + weight * expected) / (once + weight)
            estimates.append((lone / len(independent) * (last - first) + 1) / (last - first + 1))
        return np.array(estimates)

    @cached_property
    def lowest_unfinished(self) -> np.ndarray:
        """For each cell, the lowest cost of a run that reached no minimum; infinite if none."""
        unfinished = self.runs.status != Stop.CONVERGED
        if not unfinished.any():
            return np.full(len(self.effort.starts), np.inf)
        costs = np.where(unfinished & ~np.isnan(self.runs.cost), self.runs.cost, np.inf)
        return np.minimum.reduceat(costs, self.run_edges[:-1])

    @cached_property
    def ties_for_best(self) -> np.ndarray:
        minima, best = self.minima, self.minimum_edges[self.minima.cell]
        return tie(minima.cost, minima.margin, minima.cost[best], minima.margin[best])

    @cached_property
    def is_lowest(self) -> np.ndarray:
        """Whether each minimum ties for its cell's best, which no unfinished run undercut."""
        floor = (self.minima.cost - self.minima.margin)[self.minimum_edges[self.minima.cell]]
        return self.ties_for_best & ~(self.lowest_unfinished[self.minima.cell] < floor)

    @cached_property
    def kinds(self) -> np.ndarray:
        backed = self.effort.certain | (self.effort.reached >= ENOUGH_TRIES)
        best = np.where(backed, "global", "lowest")[self.minima.cell]
        return np.where(self.is_lowest, best, "local")

    def without_repeats(self, starts: np.ndarray) -> "Findings":
        """For cells that each ran these `starts`, of which equal ones are one try."""
        keys = starts[:_CHECKED] @ generic_direction(starts.shape[1])
        if len(np.unique(keys)) == len(keys):
            return self
        firsts = np.unique(starts, axis=0, return_index=True)[1]
        minimum = self.runs.minimum.reshape(-1, len(starts))[:, firsts]
        reached = np.append(self.ties_for_best, False)[minimum].sum(axis=1)
        return self.with_effort(tries=len(firsts), reached=reached)

    def with_effort(self, **columns: np.ndarray | int) -> "Findings":
        whole = {name: np.broadcast_to(v, self.effort.starts.shape) for name, v in columns.items()}
        return replace(self, effort=self.effort._replace(**whole))

    @cached_property
    def best(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's x, cost and status: its best minimum, or else its lowest finite end."""
        first = self.minimum_edges[:-1]
        has_minimum = np.diff(self.minimum_edges) > 0
        # On a rough cost, what a population reached may be the best answer and yet no minimum.
        for cell in np.flatnonzero(has_minimum & (self.effort.drawn < self.effort.starts)):
            own = slice(*self.run_edges[cell : cell + 2])
            status = self.runs.status[own][np.nanargmin(self.runs.cost[own])]
            has_minimum[cell] = self.is_lowest[first[cell]] or status > Stop.MAX_STEPS
        if has_minimum.all():
            return self.minima.x[first], self.minima.cost[first], np.zeros(len(first), np.int8)
        costs = np.where(np.isfinite(self.runs.cost), self.runs.cost, np.inf)
        lowest = np.minimum.reduceat(costs, self.run_edges[:-1])
        ties = np.flatnonzero(costs == np.repeat(lowest, self.effort.starts))
        run = ties[np.searchsorted(ties, self.run_edges[:-1])]
        if len(self.conflicts.run):
            run = np.where(
                self.conflicts.rows.any(axis=1), self.run_edges[:-1] + self.conflicts.run, run
            )
        x, cost, status = self.runs.x[run], self.runs.cost[run], self.runs.status[run]
        first, status[has_minimum] = first[has_minimum], Stop.CONVERGED
        x[has_minimum], cost[has_minimum] = self.minima.x[first], self.minima.cost[first]
        return x, cost, status

    def with_costs(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Findings":
        runs, minima = self.runs, self.minima
        if (cost := convert(runs.cost)) is runs.cost:
            return self
        path = runs.path
        if path is not None:
            path = np.concatenate([path[..., :-1], convert(path[..., -1:])], axis=-1)
        minima = minima._replace(cost=convert(minima.cost), margin=convert(minima.margin))
        minima = minima._replace(multipliers=convert(minima.multipliers))
        return replace(self, runs=runs._replace(cost=cost, path=path), minima=minima)

    def mixed(self, matrix: np.ndarray) -> "Findings":
        """With each point multiplied by `matrix`."""
        runs, minima, path = self.runs, self.minima, self.runs.path
        if path is not None:
            path = np.concatenate([path[..., :-1] @ matrix.T, path[..., -1:]], axis=-1)
        runs = runs._replace(start=runs.start @ matrix.T, x=runs.x @ matrix.T, path=path)
        minima = minima._replace(x=minima.x @ matrix.T, radius=minima.radius @ np.abs(matrix).T)
        return replace(self, runs=runs, minima=minima)

    @classmethod
    def of_point(
        cls, x: np.ndarray, cost: np.ndarray, status: np.ndarray, flat: np.ndarray
    ) -> "Findings":
        """For a row that was solved for, with no step taken."""
        zero, found = np.zeros(1, np.int32), status == Stop.CONVERGED
        minima = Minima(zero, x, cost, 0 * cost, 0 * x, flat, ~found, x[:, :0]).take(found)
        runs = RunTable(x, x, cost, zero, status, zero - ~found)
        return cls(runs, minima, Effort.of_draws(zero + 1, zero + 1)).with_effort(
            reached=found * 1, certain=True
        )

    def with_earliest_best(self) -> "Findings":
        """For one cell: the earliest run that ties for the best gives the first minimum, and the
        point that stands for it if it is flat."""
        runs = self.runs
        tied = np.flatnonzero(np.append(self.is_lowest, False)[runs.minimum])
        if not tied.size:
            return self
        run, order = tied[0], np.arange(len(self.minima.cost))
        order[[0, runs.minimum[run]]] = runs.minimum[run], 0
        minima = self.minima.take(order)
        if minima.flat[0] and tie(runs.cost[run], 0, minima.cost[0], minima.margin[0]):
            minima.x[0], minima.cost[0] = runs.x[run], runs.cost[run]
        minimum = np.append(order, -1).astype(np.int32)[runs.minimum]
        return replace(self, runs=runs._replace(minimum=minimum), minima=minima)

    def of_cell(self, cell: int) -> "Findings":
        rows = slice(*self.run_edges[cell : cell + 2])
        first, last = self.minimum_edges[cell : cell + 2]
        table = RunTable(*(column[rows] for column in self.runs if column is not None))
        minima = self.minima.take(slice(first, last))
        table = table._replace(minimum=np.maximum(table.minimum - np.int32(first), -1))
        effort = Effort(*(column[cell : cell + 1] for column in self.effort))
        course = Course(*(column[self.course.cell == cell] for column in self.course))
        minima = minima._replace(cell=0 * minima.cell)
        conflicts = Conflicts(*(column[cell : cell + 1] for column in self.conflicts))
        return Findings(table, minima, effort, course._replace(cell=0 * course.cell), conflicts)

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {name: getattr(self, name)._asdict() for name in _PARTS}
        del parts["minima"]["presumed"]
        return {key: a for item in parts.items() for key, a in storage.prefixed(*item).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Findings":
        runs, minima, effort, course, conflicts = (storage.under(name, arrays) for name in _PARTS)
        minima["presumed"] = np.zeros_like(minima["flat"])
        minima.setdefault("multipliers", minima["x"][:, :0])
        if "tries" in effort:
            rest = Effort(**effort), Course(**course), Conflicts(**conflicts)
            return cls(RunTable(**runs), Minima(**minima), *rest)
        # Format 1 called every lowest minimum global, and its results still do.
        drawn = Effort.of_draws(effort["starts"], effort["independent_every"])
        old = cls(RunTable(**runs), Minima(**minima), drawn)
        reached = np.bincount(old.minima.cell, old.counts * old.ties_for_best, len(drawn.starts))
        return old.with_effort(
            certain=True, ending=effort["settled"] * 1, reached=reached.astype(int)
        )
