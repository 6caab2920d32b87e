"""The verdict on a joint fit that has too many parameters for the judge's whole Hessian."""

from dataclasses import replace

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.groups import blocks
from gdjax.fitting.lowest import lowest_ends
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows, with_rows
from gdjax.fitting.uncertainty import Errors
from gdjax.methods.base import Stop, default_tol
from gdjax.methods.forms import Arrow
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Need
from gdjax.search.runner import Runner

_STEPS, _ROUNDS = 40, 50  # after so many steps, the slowest groups go on at their own pace
_LEFT = 1e-2  # tolerances, of the cost, that a Newton step may still promise at a minimum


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
    regression, cell, asked = problem.regression, np.zeros(1, int), problem.options.max_steps
    runner = runner if asked is not None else runner.given(max_steps=np.int32(_STEPS))
    of_groups, tol = None, default_tol(runner.objective.dtype)
    for _ in range(_ROUNDS):
        ends = runner.descend(points, regression.units(points), cell.repeat(len(points)))
        best = [np.nan_to_num(ends.cost, nan=np.inf).argmin()]
        x, status = ends.x[best].astype(float), ends.status[best]
        errors = uncertainty.estimate(runner, x, regression.units(x), cell)
        sure = status[0] == Stop.CONVERGED and errors.pivot[0] > uncertainty.DOUBTFUL
        cut_short = status[0] == Stop.MAX_STEPS and asked is not None
        if (sure and of_groups is None) or cut_short or status[0] == Stop.NON_FINITE:
            return x, status, errors
        if of_groups is not None:
            cost, gradient, *_ = runner.evaluate(Need.GAUSS_NEWTON, x, errors.unit, cell, 1, True)
            judged = errors.free.copy()
            judged[0, arrow.slots[of_groups != Stop.CONVERGED][:, arrow.own]] = False
            promise = blocks.variances(
                arrow, errors.inverse[0], np.asarray(gradient) * judged
            ).sum()
            if sure or promise * errors.moments.present <= _LEFT * tol * cost + regression.exact:
                return x, of_groups.max(keepdims=True), errors
        moved, of_groups = _judged_apart(problem, runner, arrow, x[0])
        points = moved[None]
    return x, np.maximum(status, Stop.STALLED).astype(np.int8), errors
