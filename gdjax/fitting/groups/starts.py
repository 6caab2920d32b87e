"""Starts with no guess for groups: each searched for, and a joint fit from the groups' own fits."""

from dataclasses import replace

import numpy as np
from jax import Array

from gdjax.fitting import starts
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.guessing.elite import Tries
from gdjax.fitting.likelihoods import SQUARED
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows
from gdjax.fitting.structure.linearity import linear_parameters
from gdjax.fitting.usual import in_usual_form
from gdjax.interrupts import Deadline
from gdjax.methods.forms import Arrow
from gdjax.problem.objective import Setup
from gdjax.search.budget import affordable
from gdjax.search.runner import Runner

_FEW = 12  # groups, which are searched one by one sooner than a batch is compiled
_PATIENCE = 3  # doubtful groups in a row that gain nothing from a search of their own
_WORTH = 4  # in chi-square: a smaller gain only fits the noise otherwise
_STEPS, _LAST_STEPS = 30, 300  # with what is shared held, and then free
_DONORS, _DONOR_SHARE = (2, 12), 1 / 8  # groups whose values of the shared parameters are tried
_ROUNDS, _KEPT = 4, 3  # of searching the groups again; rival fits, for the judge
_DISTINCT = 1e-4  # share of a cost; unfinished runs to one minimum differ by less


def _padded(points: np.ndarray, count: int) -> np.ndarray:
    return np.take(points, np.arange(count), axis=-2, mode="wrap")


def _with_time(problem: FitProblem, share: float) -> FitProblem:
    seconds = problem.options.time_limit
    return replace(
        problem, options=replace(problem.options, time_limit=seconds and share * seconds)
    )


def for_each_cell(problem: FitProblem) -> np.ndarray:
    """(cell, start, parameter). A batch cannot read peaks or tones off cells that differ in x, so
    the cells that it fits worst are searched alone, for as long as that helps."""
    regression, deadline = problem.regression, Deadline(problem.options.time_limit)
    if not starts.needs_search(problem):
        return starts.chosen(problem)[0]
    sound = np.flatnonzero(regression.observations.sound(regression.fewest or regression.size))

    def alone(cell: int) -> np.ndarray:
        one = replace(_with_time(problem, 1 / len(sound)), regression=regression.of_cell(cell))
        return starts.chosen(one)[0][0]

    few, cells = len(sound) <= _FEW, np.arange(regression.cells)
    found = {cell: alone(cell) for cell in sound[: None if few else int(regression.has_peaks)]}
    batch = regression.parameters.guess_or(1)[:, None]
    if not few:
        explorer = starts.explorer_of(problem, regression)
        lent = np.tile(found[sound[0]][:1], (len(cells), 1, 1)) if found else None
        batch = (
            starts.chosen(_with_time(problem, 1 / 2))[0]
            if lent is None
            else explorer.run(lent, cells, _LAST_STEPS)[0]
        )
        costs = explorer.run(batch[:, :1], cells, 0)[1][:, 0]
        gaps = regression.observations.gaps
        counts = regression.count - np.broadcast_to(0 if gaps is None else gaps.sum(1), costs.shape)
        for doubt in costs * regression.level**2, costs / regression.exact:
            idle = 0
            for cell in (cell for cell in sound[np.argsort(-doubt[sound])] if cell not in found):
                own = alone(cell)
                cost = explorer.run(own[None, :1], cells[[cell]], 0)[1][0, 0]
                found[cell] = own if cost < costs[cell] else batch[cell]
                gained = cost * (1 + _WORTH / counts[cell]) + regression.exact[cell] < costs[cell]
                if (idle := 0 if gained else idle + 1) == _PATIENCE or deadline.passed:
                    break
    points = _padded(batch, max([batch.shape[1], *map(len, found.values())]))
    for cell, own in found.items():
        points[cell] = _padded(own, points.shape[1])
    return points


def _own_fits(
    pooled: FitProblem, arrow: Arrow, held: np.ndarray | None = None, only: np.ndarray | None = None
) -> np.ndarray:
    """(start, group, slot): each group's best fits by itself, or with its shared slots `held`.

    Those that `only` leaves out are NaN.
    """
    asked = pooled.options.starts
    options = replace(pooled.options, method="auto", starts=asked if asked == "auto" else None)
    found = []
    for groups, cells in replace(pooled, options=options, rebased=False, standardize=False).apart():
        if only is not None:
            if not (some := np.flatnonzero(only[groups])).size:
                continue
            groups = groups[some]
            cells = cells.from_points(some, np.full((len(some), len(arrow.first)), np.nan))
        own = replace(cells.regression.parameters, boxed=True)
        own = own if held is None else own.holding(arrow.shared, held)
        cells = replace(cells, regression=replace(cells.regression, parameters=own, fewest=1))
        found.append((groups, in_usual_form(cells, for_each_cell(cells))))
    most = max(points.shape[1] for _, points in found)
    table = np.full((arrow.groups, most, len(arrow.first)), np.nan)
    for groups, points in found:
        table[groups] = _padded(points, table.shape[1])
    return table.swapaxes(0, 1)


def _losses(objective: Residuals, x: Array, setup: Setup) -> Array:
    return objective.terms(objective.output(x, setup), Rows(*setup.data))[0]


class _Joining:
    def __init__(self, problem: FitProblem, arrow: Arrow) -> None:
        self.regression, self.arrow = problem.regression, arrow
        self.runner: Runner[Residuals] = self.regression.runner(problem.hardware(False))
        if self.regression.likelihood.threshold:  # which is not known yet
            plain = replace(self.runner.objective, likelihood=SQUARED)
            self.runner = replace(self.runner, objective=plain)

    def best_of(self, tables: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """A point at these `shared` values, at which each group takes the table that suits it."""
        tables, data, arrow = tables.copy(), self.regression.data, self.arrow
        tables[..., arrow.shared] = shared
        points = np.clip(np.nan_to_num(arrow.flat(tables)), *self.runner.setup[1:3])
        losses = self.runner.evaluate(_losses, points, 1.0, np.zeros(len(points), int))
        group = np.repeat(np.asarray(data.group), data.count // len(data.y))
        costs = np.nan_to_num([np.bincount(group, own[: len(group)]) for own in losses], nan=np.inf)
        return arrow.flat(points[:, arrow.slots][costs.argmin(axis=0), np.arange(arrow.groups)])

    def descended(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends and their costs, lowest first. The groups first adapt to what is shared."""
        cell, is_shared = np.zeros(len(points), int), np.zeros(points.shape[1], bool)
        is_shared[self.arrow.slots[0, self.arrow.shared]] = True
        for held, steps in (is_shared, _STEPS), (False, _LAST_STEPS):
            unit = np.where(held, 0, self.regression.units(points))
            ends = self.runner.given(max_steps=np.int32(steps)).descend(points, unit, cell)
            points = ends.x.astype(float)
        costs = np.nan_to_num(ends.cost, nan=np.inf)
        return points[np.argsort(costs)], np.sort(costs)


def searched_again(problem: FitProblem, found: Estimates) -> FitProblem:
    """A joint fit whose guess failed. If few groups are at fault, only those are searched."""
    pooled, arrow = problem.pooled, problem.regression.parameters.arrow
    assert pooled is not None and arrow is not None
    table = found.values[0, arrow.slots]
    loose = ~(found.stderr < np.abs(found.values))[0, arrow.slots]
    at_fault = loose[:, arrow.own].any(axis=1)
    if not problem.regression.arrow or not 0 < np.mean(at_fault) < 0.5:
        options = replace(problem.options, starts="auto")
        return replace(problem, options=options, pooled=replace(pooled, options=options))
    table[at_fault] = _own_fits(pooled, arrow, table[0, arrow.shared], at_fault)[0, at_fault]
    return problem.from_points(np.arange(1), arrow.flat(table)[None])


def for_joint_fit(problem: FitProblem) -> tuple[np.ndarray, Tries]:
    """(1, start, parameter). The shared parameters begin at the groups' median, and at the values
    of single groups. Then each group is searched again, with the best of those held."""
    pooled = problem.pooled
    arrow = problem.regression.parameters.arrow
    regression = problem.regression
    assert pooled is not None and arrow is not None
    deadline, pooled = Deadline(problem.options.time_limit), _with_time(pooled, 1 / 3)
    own, joining = _own_fits(pooled, arrow), _Joining(problem, arrow)
    work = (_STEPS + _LAST_STEPS // 4) * joining.runner.step_work * regression.objective.width
    count = affordable(work, _DONOR_SHARE, *_DONORS) * bool(arrow.shared.size)
    donors = np.random.default_rng(problem.options.seed).permutation(arrow.groups)[:count]
    typical = np.nan_to_num(np.nanmedian(own[0], axis=0))
    points = []
    for lent in typical, *np.nan_to_num(own[0, donors]):
        others = np.broadcast_to(np.array([lent, typical])[:, None], (2, *arrow.slots.shape))
        points.append(joining.best_of(np.concatenate([own, others]), lent[arrow.shared]))
    ends, costs = joining.descended(np.array(points))
    tries = Tries(len(costs), int(np.sum(costs <= costs[0] * (1 + _DISTINCT))))
    single = pooled.longest.regression.objective
    shaping = np.setdiff1d(arrow.own, linear_parameters(single.program, single.layout))
    for _ in range(_ROUNDS * bool(shaping.size and arrow.shared.size)):
        if deadline.passed:
            break
        best = ends[0, arrow.slots]
        again = _own_fits(pooled, arrow, shared := best[0, arrow.shared])
        new, cost = joining.descended(joining.best_of(np.vstack([best[None], again]), shared)[None])
        if not cost[0] + regression.exact[0] < costs[0] * (1 - _DISTINCT):
            break
        ends, costs, tries = np.vstack([new, ends]), np.append(cost, costs), Tries(1, 1)
    distinct = np.append(True, costs[1:] > costs[:-1] * (1 + _DISTINCT) + regression.exact[0])
    near = costs <= costs[0] * (1 + starts.RIVAL / max(1, regression.count - regression.size))
    return ends[None, distinct & near][:, :_KEPT], tries
