"""The archive of every run and every distinct minimum. It judges each distinct end once."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gdjax.engine.hardware import require_memory_for_paths
from gdjax.engine.lane import Ends
from gdjax.methods.base import Stop, default_tol, resolution
from gdjax.problem.cells import at_cells
from gdjax.problem.region import Region
from gdjax.search import grouping
from gdjax.search.findings import Effort, Findings, RunTable
from gdjax.search.grouping import Minima
from gdjax.search.judge import Judge, Verdicts
from gdjax.search.loop import Starts
from gdjax.search.ties import equal_cost_groups

_OFTEN = 6  # times; were there a basin as large as the rarest, it is missed once in 400 searches


class _Round(NamedTuple):
    starts: Starts
    ends: Ends
    minimum: np.ndarray

    @property
    def counted(self) -> slice:
        return slice(len(self.minimum) - self.starts.extra)

    def columns(self) -> list[np.ndarray]:
        every = self.starts.cell, self.ends.paths, self.starts.x, *self.ends[:4], self.minimum
        return [column[self.counted] for column in every]


@dataclass(frozen=True)
class Catalogue:
    judge: Judge
    region: Region
    cells: int
    own_tol: bool  # the user chose where runs stop
    history: tuple[_Round, ...] = ()
    minima: Minima | None = None

    @property
    def rounds(self) -> int:
        return len(self.history)

    @cached_property
    def starts(self) -> np.ndarray:
        """How many counted runs each cell has."""
        made = (self._by_cell(one.starts.cell[one.counted]) for one in self.history)
        return sum(made, np.zeros(self.cells, int))

    def _by_cell(self, cell: np.ndarray) -> np.ndarray:
        return np.bincount(cell, minlength=self.cells) if self.cells > 1 else np.array([len(cell)])

    @cached_property
    def settled(self) -> np.ndarray:
        """For each cell, whether no minimum was reached so seldom that rarer ones are likely."""
        if self.minima is None:
            return np.zeros(self.cells, bool)
        reached = np.concatenate([one.minimum for one in self.history])
        rare = np.bincount(reached + 1, minlength=len(self.minima.cost) + 1)[1:] < _OFTEN
        return self._by_cell(self.minima.cell[rare]) == 0

    def added(self, starts: Starts, ends: Ends) -> "Catalogue":
        stopped, cell = ends.status <= Stop.STALLED, starts.cell
        rows: slice | np.ndarray = slice(None) if stopped.all() else np.flatnonzero(stopped)
        x = ends.x[rows]
        sites, site = self._sites(x, cell[rows], ends.cost[rows])
        runs = sites if isinstance(rows, slice) else rows[sites]
        unit = self.region.unit_at(x[sites])
        verdicts = self.judge(x[sites], starts.x[runs], unit, cell[runs])
        self._follow_judge(verdicts, ends, cell, runs, site)
        found = verdicts.status == Stop.CONVERGED
        new = Minima(cell[runs], *verdicts[:6]).take(found)
        known = 0 if self.minima is None else len(self.minima.cost)
        if self.minima is not None:
            new = Minima(*map(np.concatenate, zip(self.minima, new, strict=True)))
        minima, row = self._with_valleys(*grouping.merge(new))
        of_site, minimum = np.full(len(sites), -1, np.int32), np.full(len(cell), -1, np.int32)
        of_site[found], renumbered = row[known:], np.append(row[:known], -1).astype(np.int32)
        minimum[rows], ends.status[rows] = of_site[site], verdicts.status[site]
        earlier = (one._replace(minimum=renumbered[one.minimum]) for one in self.history)
        return replace(self, history=(*earlier, _Round(starts, ends, minimum)), minima=minima)

    def _with_valleys(self, minima: Minima, row: np.ndarray) -> tuple[Minima, np.ndarray]:
        """Equal costs at several places suggest a valley, so test one presumed isolated."""
        if not minima.presumed.any():
            return minima, row
        tie = equal_cost_groups(minima.cell, minima.cost, minima.margin)
        if not (rows := np.flatnonzero(minima.presumed & (np.bincount(tie)[tie] > 1))).size:
            return minima, row
        _, firsts, leader = np.unique(tie[rows], return_index=True, return_inverse=True)
        tested, strict = minima.take(rows[firsts]), replace(self.judge, escape=True, strict=True)
        verdicts = strict(tested.x, tested.x, self.region.unit_at(tested.x), tested.cell)
        minima.flat[rows] = (verdicts.flat | (verdicts.steps > 0))[leader]  # or it slid off one
        minima.presumed[rows] = False
        minima, merged = grouping.merge(minima)
        return minima, merged[row]

    def _sites(
        self, x: np.ndarray, cell: np.ndarray, cost: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One end to stand for each tiny box of them, and each end's box."""
        runner, region = self.judge.runner, self.region
        if len(x) < 2 or not runner.objective.shares_sites:
            return np.arange(len(x)), np.arange(len(x))
        floor = np.where(region.log, region.low, runner.method.floor * region.unit)
        sites, site = grouping.distinct(grouping.site_keys(x, cell, region.unit, floor))
        return grouping.lowest_of_each(site, cost, sites), site

    def _follow_judge(
        self, verdicts: Verdicts, ends: Ends, cell: np.ndarray, runs: np.ndarray, site: np.ndarray
    ) -> None:
        """Deal with runs that stopped well short of where the judge then took them."""
        runner, before = self.judge.runner, ends.x[runs]
        unit = self.region.unit_at(before)
        near = default_tol(before.dtype) ** 0.5 * resolution(before, unit, runner.method.floor)
        moved = (np.abs(verdicts.x - before) > near + verdicts.radius).any(axis=1)
        if self.own_tol:
            excused = ends.status[runs] == Stop.CONVERGED
            moved &= ~excused | (self.judge.escape & (verdicts.steps > 0))
        if runner.method.textbook:
            verdicts.status[moved & (verdicts.status != Stop.SADDLE)] = Stop.STALLED
        elif moved.any():
            rows, site = np.flatnonzero(ends.status <= Stop.STALLED)[moved[site]], site[moved[site]]
            steps = ends.steps[rows] + verdicts.steps[site]
            allowed = at_cells(runner.setup.max_steps, cell[rows])
            ends.x[rows], ends.cost[rows] = verdicts.x[site], verdicts.cost[site]
            ends.steps[rows] = np.maximum(ends.steps[rows], np.minimum(steps, allowed))

    def findings(self, record: int, drawn: bool, automatic: bool) -> Findings:
        assert self.minima is not None
        parts = [one.columns() for one in self.history]
        joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        cell, paths, *columns = joined
        if record:
            columns.append(pad_paths(paths, columns[1], columns[2], columns[3], record))
        if self.cells > 1 and len(parts) > 1:
            order = np.argsort(cell, kind="stable")
            columns = [column[order] for column in columns]
        every = np.full(self.cells, self.region.independent_every if drawn else 1)
        effort = Effort(self.starts, self.settled & automatic, every)
        return Findings(RunTable(*columns), self.minima, effort)


def pad_paths(
    paths: np.ndarray, x: np.ndarray, cost: np.ndarray, steps: np.ndarray, every: int
) -> np.ndarray:
    """One array as long as the longest run, in which each end point pads its own path."""
    length = -(-int(steps.max()) // every) + 1
    require_memory_for_paths(len(x), length, x.shape[1], x.itemsize)
    padded = np.repeat(np.column_stack([x, cost])[:, None], length, axis=1)
    for target, path in zip(padded, paths, strict=True):
        target[: len(path)] = path
    return padded
