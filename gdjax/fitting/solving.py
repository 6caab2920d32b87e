"""Carrying out a fit: the estimates, and the search's own `Result` when it is asked for."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import starts, uncertainty
from gdjax.fitting.basis import Basis, solve_directly
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.finite import RunsOff, near_the_origin
from gdjax.fitting.fitting import Fitting
from gdjax.fitting.residuals import Rows
from gdjax.methods.base import Stop
from gdjax.search.grouping import Minima
from gdjax.search.plan import Plan
from gdjax.search.result import Result
from gdjax.search.survey import Effort, RunTable, Survey


@dataclass(frozen=True)
class Solved:
    estimates: Estimates
    threshold: float
    search: Callable[[], Result]


def _result(plan: Plan, survey: Survey, values: np.ndarray, errors: np.ndarray) -> Result:
    """The search's result, whose figures show a few standard errors around the best fit."""
    region = plan.problem.region
    half = np.where((errors > 1e-9 * region.unit) & (errors < np.inf), 5 * errors, region.unit / 2)
    region = replace(
        region, low=values - half, high=values + half, guessed=np.zeros(len(half), bool)
    )
    return Result.of(replace(plan, problem=replace(plan.problem, region=region)), survey)


def _point_errors(estimates: Estimates) -> np.ndarray:
    errors = np.sqrt(np.abs(np.diagonal(estimates.spread[0]))) * estimates.point_unit[0]
    return errors if estimates.status[0] == Stop.CONVERGED else np.full(len(errors), np.nan)


def _directly(fitting: Fitting) -> Solved:
    assert fitting.basis is not None
    user = fitting.user
    solution = solve_directly(user, fitting.basis)
    status, point = np.zeros(1, np.int8), solution.in_basis[None]
    if solution.errors.undetermined.any() and user.seen.far_from_origin:
        easy = near_the_origin(user)
        with contextlib.suppress(Error):  # the model may not be finite there
            if solve_directly(easy, Basis.of(easy, False)).errors.rank > solution.errors.rank:
                status[0] = Stop.STALLED  # rounding has lost a feature
    success = status == Stop.CONVERGED
    estimates = Estimates.of(
        fitting, point, solution.errors, status, success, user.level(), solution.in_user[None]
    )

    def search() -> Result:
        regression = fitting.working if fitting.standardize else user
        x, errors = (
            (point, _point_errors(estimates))
            if fitting.standardize
            else (estimates.values, estimates.stderr[0])
        )
        plan = fitting.plan_from(regression, *regression.traced, x)
        plan = replace(plan, choice=replace(plan.choice, name="direct"))
        zero, cost = np.zeros(1, np.int32), estimates.cost
        minima = Minima(zero, x, cost, 0 * cost, 0 * x, np.array([estimates.undetermined.any()]))
        survey = Survey(
            RunTable(x, x, cost, zero, status, zero - ~success),
            minima.take(success),
            Effort(zero + 1, zero, zero == 0, zero + 1),
        )
        return _result(plan, survey, x[0], errors)

    return Solved(estimates, 1.0, search)


def _in_user_units(fitting: Fitting, survey: Survey) -> Survey:
    assert fitting.basis is not None
    runs, minima = survey.runs, survey.minima
    path = runs.path
    if path is not None:
        path = np.concatenate([fitting.to_user(path[..., :-1]), path[..., -1:]], axis=-1)
    return Survey(
        runs._replace(start=fitting.to_user(runs.start), x=fitting.to_user(runs.x), path=path),
        minima._replace(
            x=fitting.to_user(minima.x), radius=minima.radius @ np.abs(fitting.basis.to_user).T
        ),
        survey.effort,
    )


def solve_cells(fitting: Fitting, cells: range, total: int) -> tuple[Estimates, Survey]:
    """Search some of the `total` cells of the fit's plan. The survey is in the units that
    `Fit.search` shows: the user's, unless standardized features were asked for."""
    plan = fitting.plan
    terrain = replace(plan.terrain(total, fitting.progress), runs_off=RunsOff(fitting.working))
    survey = plan.search(terrain, cells)
    if total == 1:  # a search puts the plainest fit first
        survey = survey.with_earliest_best()
    x, _, status = survey.best
    success = np.bincount(survey.minima.cell, survey.is_global, len(cells)) > 0
    whole = replace(terrain, setup=terrain.setup._replace(method=()))
    with np.errstate(all="ignore"):
        x = x.astype(float)
        unit = starts.units(fitting.working, np.nan_to_num(x))
        errors = uncertainty.estimate(whole, x, unit, np.zeros(len(x), int))
        estimates = Estimates.of(fitting, x, errors, status, success, plan.problem.level)
    hidden = fitting.basis is not None and not fitting.standardize
    return estimates, _in_user_units(fitting, survey) if hidden else survey


def solve(fitting: Fitting) -> Solved:
    if fitting.direct:
        with np.errstate(all="ignore"):
            return _directly(fitting)
    estimates, survey = solve_cells(fitting, range(1), 1)
    if not estimates.success[0]:
        guess = fitting.user.parameters.guess[None]
        if (point := fitting.second_try(fitting.user.traced[1], guess, np.arange(1))) is not None:
            second = solve_cells(again := fitting.from_guess(point[0]), range(1), 1)
            was_finite = estimates.status[0] != Stop.NON_FINITE
            if (second[0].success[0] or not was_finite) and not second[0].cost[0] > estimates.cost[
                0
            ]:
                fitting, (estimates, survey) = again, second
    plan = fitting.plan
    threshold = Rows(*plan.problem.setup.data).threshold

    def search() -> Result:
        if fitting.basis is None or fitting.standardize:
            return _result(plan, survey, estimates.point[0], _point_errors(estimates))
        objective, setup = fitting.user.traced
        setup = setup._replace(data=Rows(*setup.data)._replace(threshold=threshold))
        shown = fitting.plan_from(fitting.user, objective, setup, survey.runs.start)
        return _result(shown, survey, estimates.values[0], estimates.stderr[0])

    level = plan.problem.level if fitting.user.loss.threshold else 1
    return Solved(estimates, float(threshold) * level, search)
