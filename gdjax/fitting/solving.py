"""Carrying out a fit: the estimates, and the search's own `Result` when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.basis import solve_directly
from gdjax.fitting.estimates import Estimates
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


def _result(plan: Plan, survey: Survey, values: np.ndarray, covariance: np.ndarray) -> Result:
    """The search's result, whose figures show a few standard errors around the best fit."""
    region = plan.problem.region
    errors = np.sqrt(np.abs(np.diagonal(covariance)))
    half = np.where((errors > 1e-9 * region.unit) & (errors < np.inf), 5 * errors, region.unit / 2)
    region = replace(
        region, low=values - half, high=values + half, guessed=np.zeros(len(half), bool)
    )
    return Result.of(replace(plan, problem=replace(plan.problem, region=region)), survey)


def _directly(fitting: Fitting) -> Solved:
    assert fitting.basis is not None
    solution = solve_directly(fitting.user, fitting.basis)
    done, point = np.zeros(1, np.int8), solution.in_basis[None]
    estimates = Estimates.of(
        fitting, point, solution.errors, done, done == 0, solution.in_user[None]
    )

    def search() -> Result:
        regression = fitting.working if fitting.standardize else fitting.user
        x, covariance = (
            (point, estimates.spread)
            if fitting.standardize
            else (estimates.values, estimates.covariance)
        )
        plan = fitting.plan_from(regression, *regression.traced[:2], x)
        plan = replace(plan, choice=replace(plan.choice, name="direct"))
        zero, cost = np.zeros(1, np.int32), estimates.cost
        minima = Minima(zero, x, cost, 0 * cost, 0 * x, np.array([estimates.undetermined.any()]))
        survey = Survey(
            RunTable(x, x, cost, zero, done, zero),
            minima,
            Effort(zero + 1, zero, zero == 0, zero + 1),
        )
        return _result(plan, survey, x[0], covariance[0])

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
    terrain = plan.terrain(total, fitting.progress)
    survey = plan.search(terrain, cells)
    x, _, status = survey.best
    success = np.bincount(survey.minima.cell, survey.is_global, len(cells)) > 0
    whole = replace(terrain, setup=terrain.setup._replace(method=()))
    with np.errstate(all="ignore"):
        known, cell = fitting.user.known_noise, np.zeros(len(x), int)
        errors = uncertainty.estimate(whole, x, plan.problem.region.unit, cell, known)
        estimates = Estimates.of(fitting, x.astype(float), errors, status, success)
    hidden = fitting.basis is not None and not fitting.standardize
    return estimates, _in_user_units(fitting, survey) if hidden else survey


def solve(fitting: Fitting) -> Solved:
    if fitting.direct:
        with np.errstate(all="ignore"):
            return _directly(fitting)
    estimates, survey = solve_cells(fitting, range(1), 1)
    if not estimates.success[0] and (again := fitting.second_try()) is not None:
        second = solve_cells(again, range(1), 1)
        if second[0].success[0] and not second[0].cost[0] > estimates.cost[0]:
            fitting, (estimates, survey) = again, second
    plan = fitting.plan
    threshold = Rows(*plan.problem.setup.data).threshold

    def search() -> Result:
        if fitting.basis is None or fitting.standardize:
            covariance = estimates.spread[0] + np.where(
                estimates.status[0] == Stop.CONVERGED, 0, np.nan
            )
            return _result(plan, survey, estimates.point[0], covariance)
        objective, setup, _ = fitting.user.traced
        setup = setup._replace(data=Rows(*setup.data)._replace(threshold=threshold))
        shown = fitting.plan_from(fitting.user, objective, setup, survey.runs.start)
        return _result(shown, survey, estimates.values[0], estimates.covariance[0])

    return Solved(estimates, float(threshold), search)
