"""What a search found, as arrays, for one cell or for many."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdjax import storage
from gdjax.methods.base import STATUSES, Stop
from gdjax.search.grouping import Minima
from gdjax.search.ties import tie

# On simulated basins in one to six dimensions, this cuts the error of `unseen` by a third.
_PRIOR_FINDS = 30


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
    settled: np.ndarray  # an automatic search stopped for want of new minima, not of budget
    independent_every: np.ndarray  # see Region


@dataclass(frozen=True)
class Findings:
    runs: RunTable
    minima: Minima
    effort: Effort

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
        estimates, counts = [], np.append(self.counts, 0)
        edges = itertools.pairwise(self.run_edges)
        for (first, last), every in zip(edges, self.effort.independent_every, strict=True):
            company = counts[self.runs.minimum[first:last]]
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
    def is_global(self) -> np.ndarray:
        """Whether each minimum ties for its cell's best, which no unfinished run undercut."""
        floor = (self.minima.cost - self.minima.margin)[self.minimum_edges[self.minima.cell]]
        return self.ties_for_best & ~(self.lowest_unfinished[self.minima.cell] < floor)

    @cached_property
    def best(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each cell's x, cost and status: its best minimum, or else its lowest finite end."""
        first = self.minimum_edges[:-1]
        has_minimum = np.diff(self.minimum_edges) > 0
        if has_minimum.all():
            return self.minima.x[first], self.minima.cost[first], np.zeros(len(first), np.int8)
        costs = np.where(np.isfinite(self.runs.cost), self.runs.cost, np.inf)
        lowest = np.minimum.reduceat(costs, self.run_edges[:-1])
        ties = np.flatnonzero(costs == np.repeat(lowest, self.effort.starts))
        run = ties[np.searchsorted(ties, self.run_edges[:-1])]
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
        return Findings(runs._replace(cost=cost, path=path), minima, self.effort)

    def mixed(self, matrix: np.ndarray) -> "Findings":
        """With each point multiplied by `matrix`."""
        runs, minima, path = self.runs, self.minima, self.runs.path
        if path is not None:
            path = np.concatenate([path[..., :-1] @ matrix.T, path[..., -1:]], axis=-1)
        runs = runs._replace(start=runs.start @ matrix.T, x=runs.x @ matrix.T, path=path)
        minima = minima._replace(x=minima.x @ matrix.T, radius=minima.radius @ np.abs(matrix).T)
        return Findings(runs, minima, self.effort)

    @classmethod
    def of_point(
        cls, x: np.ndarray, cost: np.ndarray, status: np.ndarray, flat: np.ndarray
    ) -> "Findings":
        """For a row that was solved for, with no step taken."""
        zero, found = np.zeros(1, np.int32), status == Stop.CONVERGED
        minima = Minima(zero, x, cost, 0 * cost, 0 * x, flat, ~found).take(found)
        runs = RunTable(x, x, cost, zero, status, zero - ~found)
        return cls(runs, minima, Effort(zero + 1, zero == 0, zero + 1))

    def with_earliest_best(self) -> "Findings":
        """For one cell: the earliest run that ties for the best gives the first minimum, and the
        point that stands for it if it is flat."""
        runs = self.runs
        tied = np.flatnonzero(np.append(self.is_global, False)[runs.minimum])
        if not tied.size:
            return self
        run, order = tied[0], np.arange(len(self.minima.cost))
        order[[0, runs.minimum[run]]] = runs.minimum[run], 0
        minima = self.minima.take(order)
        if minima.flat[0] and tie(runs.cost[run], 0, minima.cost[0], minima.margin[0]):
            minima.x[0], minima.cost[0] = runs.x[run], runs.cost[run]
        minimum = np.append(order, -1).astype(np.int32)[runs.minimum]
        return Findings(runs._replace(minimum=minimum), minima, self.effort)

    def of_cell(self, cell: int) -> "Findings":
        rows = slice(*self.run_edges[cell : cell + 2])
        first, last = self.minimum_edges[cell : cell + 2]
        table = RunTable(*(column[rows] for column in self.runs if column is not None))
        minima = self.minima.take(slice(first, last))
        table = table._replace(minimum=np.maximum(table.minimum - np.int32(first), -1))
        effort = Effort(*(column[cell : cell + 1] for column in self.effort))
        return Findings(table, minima._replace(cell=np.zeros_like(minima.cell)), effort)

    def to_arrays(self) -> dict[str, np.ndarray]:
        parts = {name: getattr(self, name)._asdict() for name in ("runs", "minima", "effort")}
        del parts["minima"]["presumed"]
        return {key: a for item in parts.items() for key, a in storage.prefixed(*item).items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Findings":
        runs, minima, effort = (storage.under(k, arrays) for k in ("runs", "minima", "effort"))
        minima["presumed"] = np.zeros_like(minima["flat"])
        return cls(RunTable(**runs), Minima(**minima), Effort(*(effort[k] for k in Effort._fields)))
