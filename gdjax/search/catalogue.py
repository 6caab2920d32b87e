"""The archive of every run and every distinct minimum. It judges a distinct end once at most."""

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
from gdjax.search.findings import ENOUGH_TRIES, Course, Effort, Findings, RunTable
from gdjax.search.grouping import Minima
from gdjax.search.judge import Judge, Verdicts
from gdjax.search.loop import Starts
from gdjax.search.runner import Runner
from gdjax.search.ties import equal_cost_groups
from gdjax.search.triage import Sites, judged_best_first, too_many

_OFTEN = 6  # times; were there a basin as large as the rarest, it is missed once in 400 searches


class _Round(NamedTuple):
    starts: Starts
    ends: Ends
    minimum: np.ndarray
    seconds: float  # since the search began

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
    unjudged: np.ndarray | bool = False  # whether each cell has such ends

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
    def _reached(self) -> np.ndarray:
        assert self.minima is not None
        reached = np.concatenate([one.minimum for one in self.history])
        return np.bincount(reached + 1, minlength=len(self.minima.cost) + 1)[1:]

    @cached_property
    def settled(self) -> np.ndarray:
        """For each cell, whether no minimum was reached so seldom that rarer ones are likely."""
        if self.minima is None:
            return np.zeros(self.cells, bool)
        rare = self._by_cell(self.minima.cell[self._reached < _OFTEN])
        return (rare == 0) & np.logical_not(self.unjudged)

    @cached_property
    def crowded(self) -> np.ndarray:
        """For each cell, whether its minima are plainly too many to list."""
        if self.minima is None or (budget := self.judge.runner.budget) is None:
            return np.zeros(self.cells, bool)
        return self.unjudged | too_many(self.minima.cell, self._reached, self.starts, budget)

    def lowest(self, *statuses: Stop) -> np.ndarray:
        """For each cell, the lowest cost at which a run ended with one of these statuses."""
        lowest = np.full(self.cells, np.inf)
        for starts, ends, *_ in self.history:
            rows = np.flatnonzero(np.isin(ends.status, statuses))
            np.fmin.at(lowest, starts.cell[rows], ends.cost[rows])
        return lowest

    def judged_with(self, runner: Runner) -> "Catalogue":
        return replace(self, judge=replace(self.judge, runner=runner))

    def added(self, starts: Starts, ends: Ends) -> "Catalogue":
        stopped, cell = ends.status <= Stop.STALLED, starts.cell
        rows: slice | np.ndarray = slice(None) if stopped.all() else np.flatnonzero(stopped)
        seconds = self.judge.runner.hardware.deadline.elapsed
        ends.x[:] = self.region.wrapped(ends.x)
        x = ends.x[rows]
        sites, site = self._sites(x, cell[rows], ends.cost[rows])
        runs = sites if isinstance(rows, slice) else rows[sites]
        unit = self.region.unit_at(x[sites])
        given = x[sites], starts.x[runs], unit, cell[runs]
        if starts.final is None and self.judge.runner.budget is not None:
            each = Sites(*given, ends.cost[runs], np.bincount(site, minlength=len(sites)))
            verdicts = judged_best_first(self.judge, each, self.starts + self._by_cell(cell))
        else:
            verdicts = self.judge(*given)
        self._follow_judge(verdicts, ends, cell, runs, site)
        found, left = verdicts.status == Stop.CONVERGED, verdicts.status == Stop.RUNNING
        new = verdicts.minima(cell[runs])
        new = new._replace(x=self.region.wrapped(new.x, new.radius))
        known = 0 if self.minima is None else len(self.minima.cost)
        if self.minima is not None:
            new = Minima(*map(np.concatenate, zip(self.minima, new, strict=True)))
        minima, row = self._with_valleys(*grouping.merge(new))
        of_site, minimum = np.full(len(sites), -1, np.int32), np.full(len(cell), -1, np.int32)
        of_site[found], renumbered = row[known:], np.append(row[:known], -1).astype(np.int32)
        status = np.where(left, ends.status[runs], verdicts.status)
        minimum[rows], ends.status[rows] = of_site[site], status[site]
        earlier = (one._replace(minimum=renumbered[one.minimum]) for one in self.history)
        last = _Round(starts, ends, minimum, seconds)
        unjudged = self.unjudged | (self._by_cell(cell[runs[left]]) > 0)
        return replace(self, history=(*earlier, last), minima=minima, unjudged=unjudged)

    def best_only(self, most: int, cells: np.ndarray) -> "Catalogue":
        """With no more than so many minima in each of the flagged `cells`."""
        assert self.minima is not None
        cell = self.minima.cell
        kept = (np.arange(len(cell)) - np.searchsorted(cell, cell) < most) | ~cells[cell]
        row = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1).astype(np.int32)
        history = tuple(one._replace(minimum=row[one.minimum]) for one in self.history)
        return replace(self, history=history, minima=self.minima.take(kept))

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
            ends.x[rows] = self.region.wrapped(verdicts.x[site])
            ends.cost[rows] = verdicts.cost[site]
            ends.steps[rows] = np.maximum(ends.steps[rows], np.minimum(steps, allowed))

    def course(self) -> Course:
        """Each cell's lowest end after each round of independent starts."""
        lowest, rounds = np.full(self.cells, np.inf), [Course()]
        for starts, ends, _, seconds in (one for one in self.history if one.starts.final is None):
            costs = np.where(ends.status == Stop.DIVERGED, np.inf, ends.cost)
            np.fmin.at(lowest, starts.cell, costs)
            cells = np.flatnonzero(self._by_cell(starts.cell))
            rounds.append(Course(cells, np.full(len(cells), seconds), lowest[cells]))
        return Course.joined(rounds)

    def _with_evidence(self, found: Findings) -> Findings:
        drawn, reached, from_faces = np.zeros((3, self.cells), int)
        at_best = np.append(found.ties_for_best, False)
        for one in self.history:
            cell, own = one.starts.cell, at_best[one.minimum]
            if one.starts.final is None:
                drawn += self._by_cell(cell[one.counted])
                from_faces += self._by_cell(cell[one.counted.stop :][own[one.counted.stop :]])
            else:
                own &= one.starts.final
            reached += self._by_cell(cell[one.counted][own[one.counted]])
        certain = (from_faces > 0) & (from_faces + reached >= ENOUGH_TRIES)
        return found.with_effort(drawn=drawn, tries=drawn, reached=reached, certain=certain)

    def findings(self, record: int, drawn: bool) -> Findings:
        assert self.minima is not None
        parts = [one.columns() for one in self.history]
        joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        cell, paths, *columns = joined
        if record:
            columns.append(pad_paths(paths, columns[1], columns[2], columns[3], record))
            columns[-1][..., :-1] = self.region.wrapped(columns[-1][..., :-1])
        if self.cells > 1 and len(parts) > 1:
            order = np.argsort(cell, kind="stable")
            columns = [column[order] for column in columns]
        every = np.full(self.cells, self.region.independent_every if drawn else 1)
        effort = Effort.of_draws(self.starts, every)
        return self._with_evidence(Findings(RunTable(*columns), self.minima, effort))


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
