"""Where no run met the constraints: which end came nearest, and what stood in its way."""

from dataclasses import replace

import numpy as np

from gdjax.methods.base import Stop
from gdjax.methods.feasibility import violation
from gdjax.problem.cells import PerCell
from gdjax.problem.problem import Problem
from gdjax.search.active import linearized
from gdjax.search.curvature import blur_at
from gdjax.search.findings import Conflicts, Findings
from gdjax.search.runner import Runner

_MOST_COMPARED = 1024  # ends of a cell
_MOST_ROUNDS = 32  # of leaving out some rows
_NOTABLE = 1e-2  # of a row's pull; less is what the descent left undone


def _nearest(
    findings: Findings, runner: Runner, problem: Problem, cell: int, equal: np.ndarray
) -> int:
    runs, own = findings.runs, slice(*findings.run_edges[cell : cell + 2])
    some = np.flatnonzero(runs.status[own] == Stop.INFEASIBLE)[:_MOST_COMPARED]
    x = runs.x[own][some]
    slack = runner.slack(x, problem.region.unit_at(x), np.full(len(x), cell))
    usual = np.median(slack.slopes, axis=0)
    misses = violation(slack.values, equal) / np.where(usual > 0, usual, 1)
    return int(some[np.nan_to_num(np.sum(misses**2, axis=1), nan=np.inf).argmin()])


def _bounds_at_fault(
    runner: Runner, x: np.ndarray, unit: np.ndarray, cell: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """For one point: those that hold it, unless the `rows` pull against each other all the same."""
    from scipy.optimize import nnls

    [values], [jacobian] = map(np.nan_to_num, runner.evaluate(linearized, x, unit, cell))
    (low, high), pulls = (
        runner.bounds(cell),
        (jacobian * np.where(values > 0, -1, 1)[:, None])[rows],
    )
    longest = np.abs(pulls).max(axis=1, keepdims=True)
    pulls = pulls / np.where(longest > 0, longest, 1)
    shares = nnls(np.vstack([pulls.T, np.ones(len(pulls))]), np.append(0 * x, 1))[0]
    held = np.minimum(x - low, high - x)[0] <= blur_at(x, unit)[0]
    return held & (np.abs(shares @ pulls) > _NOTABLE)


def conflicts(findings: Findings, runner: Runner, problem: Problem) -> Conflicts:
    """Each constraint is left out in turn, and stays out if the rest still cannot be met: the
    deletion filter of Chinneck and Dravnieks (1991)."""
    runs, edges, rows = findings.runs, findings.run_edges, runner.objective.constraints
    assert rows is not None and problem.statement is not None
    count, dtype = len(edges) - 1, runner.objective.dtype
    kept, bounds = np.zeros((count, rows.count), bool), np.zeros((count, rows.size), bool)
    found = Conflicts(np.zeros(count, int), kept, bounds)
    hopeless = ~np.logical_or.reduceat(runs.cost < np.inf, edges[:-1])
    if not (cells := np.flatnonzero(hopeless & (findings.endings[:, Stop.INFEASIBLE] > 0))).size:
        return found
    found.run[cells] = [
        _nearest(findings, runner, problem, cell, rows.equal) for cell in cells.tolist()
    ]
    x, start = (table[edges[cells] + found.run[cells]] for table in (runs.x, runs.start))
    unit = np.broadcast_to(problem.region.unit_at(x), x.shape).astype(dtype)

    def with_only(tried: np.ndarray) -> Runner:
        return replace(runner, setup=runner.setup._replace(heeded=PerCell(tried.copy())))

    def leave_out(some: np.ndarray) -> None:
        """In the cells where that is of no help, from the nearest end or from its start."""
        fewer = with_only(kept & ~some)
        both = np.vstack([x, start]), np.vstack([unit, unit]), np.tile(cells, 2)
        ends = fewer.landed(*both)[0]
        still = ~fewer.feasible(ends, *both[1:]).reshape(2, -1).any(axis=0)
        kept[cells[still]] &= ~np.broadcast_to(some, kept.shape)[cells[still]]
        x[still] = ends[: len(x)][still]

    kept[cells], met = True, np.zeros_like(kept)
    met[cells] = ~runner.slack(x, unit, cells).missed(rows.equal)
    leave_out(met)
    left, owner = np.flatnonzero(kept.any(axis=0)), problem.statement.constraint_of_row
    owner = np.arange(rows.count) if len(left) <= _MOST_ROUNDS else owner
    for one in np.unique(owner[left])[::-1][:_MOST_ROUNDS]:
        leave_out(owner == one)
    for at, cell in enumerate(cells):
        bounds[cell] = _bounds_at_fault(runner, x[[at]], unit[[at]], cells[[at]], kept[cell])
    return found
