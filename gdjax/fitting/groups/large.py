"""The verdict on a joint fit that has too many parameters for the judge's whole Hessian."""

from dataclasses import replace

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.groups import blocks
from gdjax.fitting.lowest import lowest_ends
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.residuals import Residuals, Rows, with_rows
from gdjax.fitting.uncertainty import Errors
from gdjax.methods.base import Stop, default_tol
from gdjax.methods.forms import Arrow
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Need
from gdjax.search.runner import Runner

_LEFT = 100  # tolerances, of the cost, that a Newton step may still promise at a minimum


def _judged_apart(
    problem: FitProblem, runner: Runner, arrow: Arrow, x: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """With what is shared held: the point at which each group has ended, and their statuses."""
    assert problem.pooled is not None
    table, status = x[arrow.slots], np.zeros(arrow.groups, np.int8)
    threshold = Rows(*runner.setup.data).threshold * problem.regression.level[0]
    for groups, cells in replace(problem.pooled, rebased=False).apart():
        held = cells.regression.parameters.holding(arrow.shared, table[0, arrow.shared])
        regression = replace(cells.regression, parameters=held, fewest=1)
        own = PerCell((threshold / regression.level).astype(regression.objective.dtype))
        each = regression.runner(
            problem.hardware(True, True), with_rows(regression.setup, threshold=own)
        )
        table[groups], status[groups], _ = lowest_ends(each, regression, table[groups, None], True)
    return arrow.flat(np.where((status < Stop.NON_FINITE)[:, None], table, x[arrow.slots])), status


def lowest_end(
    problem: FitProblem, runner: Runner[Residuals], arrow: Arrow, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Errors]:
    """As in `fit_many`, a step that vanishes where the Jacobian has full rank needs no more proof.
    Otherwise each group is judged alone, and Newton's step must promise nothing."""
    regression, cell = problem.regression, np.zeros(1, int)

    def descended(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, Errors]:
        ends = runner.descend(points, regression.units(points), cell.repeat(len(points)))
        best = [np.nan_to_num(ends.cost, nan=np.inf).argmin()]
        x = ends.x[best].astype(float)
        return x, ends.status[best], uncertainty.estimate(runner, x, regression.units(x), cell)

    x, status, errors = descended(points)
    sure = status[0] == Stop.CONVERGED and errors.pivot[0] > uncertainty.DOUBTFUL
    if (
        sure
        or status[0] > Stop.MAX_STEPS
        or (status[0] == Stop.MAX_STEPS and problem.options.max_steps is not None)
    ):
        return x, status, errors
    moved, of_groups = _judged_apart(problem, runner, arrow, x[0])
    x, status, errors = descended(moved[None])
    cost, gradient, *_ = runner.evaluate(Need.GAUSS_NEWTON, x, errors.unit, cell, 1, True)
    promise = (
        blocks.variances(arrow, errors.inverse[0], gradient * errors.free).sum()
        * errors.moments.present
    )
    level = promise <= _LEFT * default_tol(runner.objective.dtype) * cost + regression.exact
    status = np.where(level, Stop.CONVERGED, np.maximum(status, Stop.STALLED))
    return x, np.maximum(status, of_groups.max()).astype(np.int8), errors
