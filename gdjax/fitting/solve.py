"""Carrying out a fit of any number of cells: find starts, descend, judge, and estimate errors."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdjax.engine.compiled import meanwhile
from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.basis import Basis, LinearSystem, is_convex
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.finite import RunsOff, near_the_origin
from gdjax.fitting.groups.large import lowest_end
from gdjax.fitting.guessing.elite import Tries
from gdjax.fitting.lowest import lowest_ends
from gdjax.fitting.outset import Outset, find_starts, second_try
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.rows import Rows
from gdjax.fitting.usual import in_usual_form
from gdjax.methods.base import Stop
from gdjax.search import certify
from gdjax.search.findings import Findings
from gdjax.search.plan import Plan
from gdjax.search.result import Result

_SHOWN_ERRORS = 5  # standard errors, within which figures show the cost
_SAME = 1.02  # times a cost; a robust loss settles its threshold only so finely
_EXACT = 1e-9  # of a parameter's size; a smaller error is rounding


class Solution(NamedTuple):
    estimates: Estimates
    threshold: float = 1.0  # that a robust loss took in the first cell
    # In the user's units, unless standardized ones were asked for. Many data sets keep no runs.
    findings: Findings | None = None
    plan: Callable[[], Plan] | None = None

    def search(self) -> Result:
        assert self.plan is not None and self.findings is not None
        return Result.of(self.plan(), self.findings)


def _shown(problem: FitProblem, found: Estimates, first: np.ndarray, threshold: float) -> Plan:
    """The plan from the starts `first`, whose figures show the surroundings of the best fit."""
    regression = problem.working if problem.standardize else problem.regression
    plan = problem.plan(regression, regression.with_threshold(threshold), first)
    best, errors, region = found.values[0], found.stderr[0], plan.problem.region
    if problem.standardize:
        best, errors = found.point[0], np.diagonal(found.spread[0]) ** 0.5 * found.point_unit[0]
    usable = (errors > _EXACT * region.unit) & (errors < np.inf) & (found.status == Stop.CONVERGED)
    half = np.where(usable, _SHOWN_ERRORS * errors, region.unit / 2)
    region = replace(region, low=best - half, high=best + half, guessed=~region.guessed)
    choice = replace(plan.choice, name="direct") if problem.direct else plan.choice
    return replace(plan, problem=replace(plan.problem, region=region), choice=choice)


def _directly(problem: FitProblem, basis: Basis) -> Solution:
    regression, status = problem.regression, np.zeros(1, np.int8)
    system = LinearSystem.of(regression, basis)
    point, values, errors = system.fitted(regression)
    if errors.undetermined.any() and regression.data.far_from_origin:
        easy = near_the_origin(regression)
        with contextlib.suppress(Error):  # the model may not be finite there
            blind = LinearSystem.of(easy, Basis.of(easy, False, problem.hardware(True))).solve()[2]
            status[regression.size - len(blind) > errors.rank] = Stop.STALLED  # lost to rounding
    found = Estimates.of(problem, point, errors, status, status == 0, system.level, values)
    x = point if problem.standardize else values
    findings = Findings.of_point(x, found.cost, status, found.undetermined.max(axis=1))
    return Solution(found, 1.0, findings, functools.partial(_shown, problem, found, x, 1.0))


def _with_evidence(findings: Findings, problem: FitProblem, tries: Tries | None) -> Findings:
    """A search's best fits are no independent starts, but the draws that led to them were."""
    if tries is not None:
        first = findings.runs.minimum[findings.run_edges[:-1]]
        led = np.append(findings.ties_for_best, False)[first]
        reached = tries.reached * led
        findings = findings.with_effort(tries=tries.made, reached=reached, ending=tries.ending)
    return findings.with_effort(certain=is_convex(problem.working))


def descend_from(
    problem: FitProblem, outset: Outset, cells: range = range(1), swept: int = 1
) -> Solution:
    """In a sweep, for some `cells` of the `swept` options."""
    working, findings, (points, setup, tries) = problem.working, None, outset
    plan = problem.plan(working, setup, np.nan_to_num(points[0]) if len(points) > 1 else points[0])
    runner = plan.runner(swept * working.cells, problem.progress)
    with meanwhile(functools.partial(uncertainty.prepare, runner)):
        if not problem.keeps_runs:
            x, status, errors = lowest_ends(runner, working, points, plan.choice.escapes)
            x[status == Stop.NON_FINITE], success = np.nan, status == Stop.CONVERGED
        elif working.arrow and plan.choice.name == "lm":
            x, status, errors = lowest_end(problem, runner, working.arrow, points[0])
            success, flat = status == Stop.CONVERGED, errors.undetermined.max(axis=1)
            cost = plan.problem.in_users_measure(errors.moments.cost)
            findings = Findings.of_point(x, cost, status, flat).with_effort(certain=False)
        else:
            findings = plan.search(runner, cells, None if working.arrow else RunsOff(working))
            if swept == 1:  # the plainest fit is the first start
                findings = findings.with_earliest_best()
            findings = _with_evidence(findings, problem, tries)
            x, status = findings.best[0].astype(float), findings.best[2]
            success = np.bincount(findings.minima.cell, findings.is_lowest, len(cells)) > 0
            unit = working.units(np.nan_to_num(x))
            errors = uncertainty.estimate(runner, x, unit, np.zeros(len(x), int))
    found = Estimates.of(problem, x, errors, status, success, working.level)
    if findings is None:
        return Solution(found)
    if problem.basis is not None and not problem.standardize:
        findings = findings.mixed(problem.basis.mixing)
    threshold = float(Rows(*setup.data).threshold * working.level[0])
    shown = functools.partial(_shown, problem, found, findings.runs.start, threshold)
    return Solution(found, threshold, findings, shown)


def _prepare_checks(problem: FitProblem) -> list[Callable[[], None]]:
    """What follows a search for starts is compiled during it."""
    if problem.working.arrow:
        return []
    runner = problem.working.refitter(problem.hardware(False))
    checks = (functools.partial(check.prepare, runner) for check in (certify, uncertainty))
    return [runner.prepare_descent, *checks] * (problem.automatic and problem.keeps_runs)


def _merged(first: Solution, cells: np.ndarray, second: Solution, better: np.ndarray) -> Solution:
    if len(first.estimates.cost) == 1:
        return second if better[0] else first
    return Solution(first.estimates.with_rows(cells[better], second.estimates, better))


def _tried_again(problem: FitProblem, first: Solution) -> Solution:
    old, regression = first.estimates, problem.regression
    failed = np.flatnonzero(~old.success)
    failed = failed[regression.observations.of_cells(failed).sound(regression.size)]
    if not failed.size or (again := second_try(problem, failed, old)) is None:
        return first
    new = (second := descend_from(again, find_starts(again))).estimates
    before = np.where(old.status[failed] == Stop.INFEASIBLE, np.inf, old.cost[failed])
    better = new.success | (old.status[failed] == Stop.NON_FINITE)
    return _merged(first, failed, second, better & ~(new.cost > before))


def _in_usual_form(problem: FitProblem, first: Solution) -> Solution:
    """A descent may have led two peaks past each other."""
    old = first.estimates
    if (points := in_usual_form(problem, old.values)) is old.values or not problem.automatic:
        return first
    if not (cells := np.flatnonzero(old.success & (points != old.values).any(axis=1))).size:
        return first
    again = problem.from_points(cells, points[cells])
    new = (second := descend_from(again, find_starts(again))).estimates
    exact = problem.regression.exact[cells] * problem.regression.level[cells] ** 2
    return _merged(
        first, cells, second, new.success & (new.cost <= old.cost[cells] * _SAME + exact)
    )


def solve(problem: FitProblem) -> Solution:
    with np.errstate(all="ignore"):  # failed fits are reported by status
        if problem.basis is not None and problem.direct:
            return _directly(problem, problem.basis)
        with meanwhile(*_prepare_checks(problem)):
            found = find_starts(problem)
        return _in_usual_form(problem, _tried_again(problem, descend_from(problem, found)))


def solve_apart(pooled: FitProblem) -> Estimates:
    return Estimates.gathered(
        [(groups, solve(cells).estimates) for groups, cells in pooled.apart()]
    )
