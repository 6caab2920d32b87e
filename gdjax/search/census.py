"""Runs in, minima out: descend a batch of starts, judge each distinct end once, and keep count."""

from dataclasses import dataclass

import numpy as np

from gdjax.engine.lane import Ends
from gdjax.engine.limits import require_memory_for_paths
from gdjax.errors import Error
from gdjax.methods.base import Stop, default_tol, resolution
from gdjax.problem.cells import at_cells
from gdjax.problem.region import Region
from gdjax.search import grouping
from gdjax.search.grouping import Minima
from gdjax.search.judge import Verdicts, judge
from gdjax.search.survey import Effort, RunTable, Survey
from gdjax.search.terrain import Terrain


@dataclass
class Batch:
    start: np.ndarray
    cell: np.ndarray
    ends: Ends
    minimum: np.ndarray
    counted: bool  # false for extra starts, which would distort the shares


class Census:
    """The minima found so far in each cell, and the runs that found them."""

    def __init__(
        self, terrain: Terrain, region: Region, cells: int, escape: bool, own_tol: bool, record: int
    ) -> None:
        self.terrain, self.region, self.cells = terrain, region, cells
        self.escape, self.own_tol, self.record = escape, own_tol, record
        self.batches: list[Batch] = []
        self.minima: Minima | None = None
        self.presumed = np.zeros(0, bool)  # of each minimum; see Verdicts

    def descend(self, starts: np.ndarray, cell: np.ndarray, counted: bool = True) -> Ends:
        unit = self.region.unit_of_runs(starts, self.terrain.objective.layout)
        return self.terrain.descend(starts, unit, cell, self.record * counted)

    def add(self, starts: np.ndarray, cell: np.ndarray, ends: Ends, counted: bool = True) -> None:
        stopped = ends.status <= Stop.STALLED
        rows: slice | np.ndarray = slice(None) if stopped.all() else np.flatnonzero(stopped)
        x = ends.x[rows]
        sites, site = self._sites(x, cell[rows], ends.cost[rows])
        runs = sites if isinstance(rows, slice) else rows[sites]
        unit = self.region.unit_at(x[sites])
        verdicts = judge(self.terrain, x[sites], starts[runs], unit, cell[runs], self.escape)
        self._apply(verdicts, ends, np.flatnonzero(stopped), runs, site, unit, cell)

        found = np.flatnonzero(verdicts.status == Stop.CONVERGED)
        columns = (
            cell[runs],
            verdicts.x,
            verdicts.cost,
            verdicts.margin,
            verdicts.radius,
            verdicts.flat,
        )
        row = np.full(len(sites), -1, np.int32)
        row[found] = self._merge(Minima(*columns).take(found), verdicts.presumed[found])
        minimum = np.full(len(starts), -1, np.int32)
        minimum[rows], ends.status[rows] = row[site], verdicts.status[site]
        self.batches.append(Batch(starts, cell, ends, minimum, counted))
        self._look_for_valleys()

    def _look_for_valleys(self) -> None:
        """Equal costs at several places suggest a valley, so test one presumed isolated."""
        assert self.minima is not None
        minima = self.minima
        if not self.presumed.any():
            return
        tie = grouping.equal_cost_groups(minima.cell, minima.cost, minima.margin)
        rows = np.flatnonzero(self.presumed & (np.bincount(tie)[tie] > 1))
        if not rows.size:
            return
        _, firsts, leader = np.unique(tie[rows], return_index=True, return_inverse=True)
        tested = minima.take(rows[firsts])
        unit = self.region.unit_at(tested.x)
        verdicts = judge(self.terrain, tested.x, tested.x, unit, tested.cell, True, strict=True)
        minima.flat[rows] = (verdicts.flat | (verdicts.steps > 0))[leader]  # or it slid off one
        self.presumed[rows] = False
        self._merge(minima.take(slice(0)), self.presumed[:0])

    def _sites(
        self, x: np.ndarray, cell: np.ndarray, cost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(x) < 2 or not self.terrain.objective.shares_sites:
            return np.arange(len(x)), np.arange(len(x))
        region = self.region
        floor = np.where(region.log, region.low, self.terrain.method.floor * region.unit)
        sites, site = grouping.distinct(grouping.site_keys(x, cell, region.unit, floor))
        return grouping.lowest_of_each(site, cost, sites), site

    def _apply(
        self,
        verdicts: Verdicts,
        ends: Ends,
        stopped: np.ndarray,
        runs: np.ndarray,
        site: np.ndarray,
        unit: np.ndarray,
        cell: np.ndarray,
    ) -> None:
        """Deal with runs that stopped well short of where the judge then took them."""
        method, before = self.terrain.method, ends.x[runs]
        near = default_tol(before.dtype) ** 0.5 * resolution(before, unit, method.floor)
        moved = (np.abs(verdicts.x - before) > near + verdicts.radius).any(axis=1)
        if self.own_tol:
            excused = ends.status[runs] == Stop.CONVERGED
            moved &= ~excused | (self.escape & (verdicts.steps > 0))
        if not moved.any():
            return
        if method.textbook:
            verdicts.status[moved & (verdicts.status != Stop.SADDLE)] = Stop.STALLED
            return
        rows, site = stopped[moved[site]], site[moved[site]]
        steps = ends.steps[rows] + verdicts.steps[site]
        budget = at_cells(self.terrain.setup.max_steps, cell[rows])
        ends.x[rows], ends.cost[rows] = verdicts.x[site], verdicts.cost[site]
        ends.steps[rows] = np.maximum(ends.steps[rows], np.minimum(steps, budget))

    def _merge(self, new: Minima, presumed: np.ndarray) -> np.ndarray:
        known = 0 if self.minima is None else len(self.minima.cost)
        if self.minima is not None:
            new = Minima(*map(np.concatenate, zip(self.minima, new, strict=True)))
        self.minima, row = grouping.merge(new)
        self.presumed = np.bincount(row, ~np.append(self.presumed, presumed)) == 0
        renumbered = np.append(row[:known], -1).astype(np.int32)
        for batch in self.batches:
            batch.minimum = renumbered[batch.minimum]
        return row[known:]

    def survey(self, settled: np.ndarray, drawn: bool) -> Survey:
        if self.minima is None:
            raise Error("There is no start to search from.", "starts")
        counted = [batch for batch in self.batches if batch.counted]
        parts = [
            (b.cell, b.start, b.ends.x, b.ends.cost, b.ends.steps, b.ends.status, b.minimum)
            for b in counted
        ]
        cell, *columns = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        if self.record:
            paths = [path for batch in counted for path in batch.ends.paths]
            x, cost, steps = columns[1:4]
            columns.append(pad_paths(paths, x, cost, steps, self.record))
        if self.cells > 1 and len(parts) > 1:
            order = np.argsort(cell, kind="stable")
            columns = [column[order] for column in columns]
        extra = [batch.cell for batch in self.batches if not batch.counted]
        effort = Effort(
            np.bincount(cell, minlength=self.cells) if self.cells > 1 else np.array([len(cell)]),
            np.bincount(np.concatenate([np.empty(0, int), *extra]), minlength=self.cells),
            settled,
            np.full(self.cells, self.region.independent_every if drawn else 1),
        )
        return Survey(RunTable(*columns), self.minima, effort)


def pad_paths(
    paths: list[np.ndarray], x: np.ndarray, cost: np.ndarray, steps: np.ndarray, every: int
) -> np.ndarray:
    """One array as long as the longest run, in which each end point pads its own path."""
    length = -(-int(steps.max()) // every) + 1
    require_memory_for_paths(len(x), length, x.shape[1], x.itemsize)
    padded = np.repeat(np.column_stack([x, cost])[:, None], length, axis=1)
    for target, path in zip(padded, paths, strict=True):
        target[: len(path)] = path
    return padded
