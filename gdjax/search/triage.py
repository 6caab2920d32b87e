"""Which ends of an automatic search are worth judging: all, if their minima can be listed."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.methods.base import Stop
from gdjax.problem.cells import put_rows
from gdjax.search import grouping
from gdjax.search.budget import Budget
from gdjax.search.judge import Judge, Verdicts

MOST_STARTS = 1 << 20
_STARTS_A_MINIMUM = 16  # that it takes to list them, even where their basins are alike
_FIRST_BATCH, _GROWTH = 8, 8
_AT_ONCE = 32  # so few are judged together
_MOSTLY = 3 / 4


class Sites(NamedTuple):
    """One end for each tiny box of ends, and how many runs it stands for."""

    x: np.ndarray
    start: np.ndarray
    unit: np.ndarray
    cell: np.ndarray
    cost: np.ndarray
    runs: np.ndarray


def too_many(cell: np.ndarray, runs: np.ndarray, made: np.ndarray, budget: Budget) -> np.ndarray:
    """For each cell, whether its minima are plainly more than the budget could list.

    Places in these cells were reached by so many `runs`, of all that were `made`. Chao's (1984)
    estimate of their number is a lower bound.
    """
    masks = runs > 0, runs == 1, runs == 2
    seen, once, twice = (np.bincount(cell, mask, len(made)) for mask in masks)
    possible = np.minimum(MOST_STARTS, made * budget.for_listing / budget.spent)
    estimate = seen + once * (once - 1) / (2 * twice + 2)
    return (once > _FIRST_BATCH) & (_STARTS_A_MINIMUM * estimate > possible)


def _stay_apart(found: Verdicts, cell: np.ndarray, cells: int) -> np.ndarray:
    """For each cell, whether these ends are mostly different things, and no valley or escape."""
    minima = found.minima(cell)
    minima = minima._replace(flat=minima.flat | minima.presumed)  # those may yet be one valley
    apart = np.append(grouping.merge(minima)[0].cell, cell[found.status == Stop.STALLED])
    return np.bincount(apart, minlength=cells) >= _MOSTLY * np.bincount(cell, minlength=cells)


def judged_best_first(judge: Judge, sites: Sites, made: np.ndarray) -> Verdicts:
    """Those that the budget does not reach, or that nobody would read, are left `RUNNING`."""
    budget, deadline, cell = judge.runner.budget, judge.runner.hardware.deadline, sites.cell
    sizes = np.bincount(cell, minlength=len(made))
    if budget is None or (sizes.max() <= _AT_ONCE and not deadline.passed):
        return judge(*sites[:4])
    order, rank = np.lexsort((sites.cost, cell)), np.empty(len(cell), int)
    rank[order] = np.arange(len(cell)) - (np.cumsum(sizes) - sizes)[cell[order]]
    verdicts, unit = (
        Verdicts.open(sites.x, sites.cost, judge.runner),
        np.broadcast_to(sites.unit, sites.x.shape),
    )
    crowded, done = too_many(cell, sites.runs, made, budget), np.zeros(len(made), int)
    batch = np.full(len(made), _FIRST_BATCH)
    while (rows := np.flatnonzero((rank >= done[cell]) & (rank < (done + batch)[cell]))).size:
        before = budget.spent.copy()
        found = judge(sites.x[rows], sites.start[rows], unit[rows], cell[rows])
        if deadline.passed and not judge.overtime:
            break
        put_rows(verdicts, rows, found)
        judge = replace(judge, overtime=False)
        paid = (budget.for_listing - budget.spent) / (budget.spent - before) * batch
        done, batch = done + batch, np.clip(np.nan_to_num(paid), 0, _GROWTH * batch).astype(int)
        if crowded.any():
            batch[crowded & _stay_apart(found, cell[rows], len(made))] = 0
        if deadline.passed:
            break
    return verdicts
