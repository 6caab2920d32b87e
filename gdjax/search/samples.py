"""What figures need to know of a cost, sampled while it is at hand, since loading runs no code."""

from dataclasses import replace

import numpy as np

from gdjax.methods.base import Stop
from gdjax.search.budget import affordable
from gdjax.search.catalogue import pad_paths
from gdjax.search.findings import Findings
from gdjax.search.plan import Plan
from gdjax.search.runner import Runner

_SHARE = 1 / 15  # of the budget, for a grid
_PATHS, _PATH_POINTS, _SLICES = 12, 500, 12  # more would crowd a figure
_TICKS, _CURVE_TICKS, _FEWEST_TICKS = 161, 801, 9
_EQUALITIES = 6  # that are drawn
_HOST_WORK = 100  # for each parameter of a point
_EARLY = 4096  # runs, among which those to show are chosen
_NEAR = 20  # widths of the region; a path further out would shrink the rest to a dot
_LARGEST_PATH = 2000  # parameters


def _window(
    plan: Plan, findings: Findings, samples: dict[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The box to show: the region, widened to the minima and to the paths of runs that stayed."""
    region, setup = plan.problem.region, plan.problem.setup
    points = [findings.minima.x, findings.runs.start[:_EARLY]]
    if "path" in samples:
        stayed = findings.runs.status[samples["run"]] != Stop.DIVERGED
        paths = samples["path"][stayed] if stayed.any() else samples["path"]
        visited = paths[..., :-1].reshape(-1, paths.shape[-1] - 1)
        near = np.abs(visited - region.low) < _NEAR * (region.high - region.low)
        points.append(visited[near.all(axis=1)])
    seen = np.concatenate(points)
    low, high = seen.min(axis=0), seen.max(axis=0)
    margin = np.where(high - low > 1e-6 * region.unit, (high - low) / 4, region.unit / 2)
    wide = plan.settings()["drawn"] or not region.guessed.any()
    if wide:
        low = np.where(low < region.low, low - margin / 2, region.low)
        high = np.where(high > region.high, high + margin / 2, region.high)
    else:
        low, high = low - margin, high + margin
    return np.maximum(low, setup.low), np.minimum(high, setup.high)


def _shown_runs(findings: Findings) -> np.ndarray:
    """A few runs that between them show each outcome."""
    runs = findings.runs
    if (drawn := findings.effort.drawn[0]) <= _PATHS:  # later runs began at their minima
        return np.arange(drawn)
    early = slice(min(drawn, _EARLY))
    outcome = np.where(runs.minimum[early] >= 0, runs.minimum[early], -runs.status[early] - 1)
    kinds, firsts = np.unique(outcome, return_index=True)
    firsts = firsts[np.argsort(kinds < 0, kind="stable")]  # minima come before failures
    chosen = dict.fromkeys([*firsts[: _PATHS // 2], *range(_PATHS)])
    return np.array(list(chosen)[: _PATHS * 2 // 3])


def _paths(plan: Plan, runner: Runner, findings: Findings) -> dict[str, np.ndarray]:
    runs, shown = findings.runs, _shown_runs(findings)
    shown = shown[runs.steps[shown] > 0]
    if not shown.size or runner.objective.size > _LARGEST_PATH:
        return {}
    if runs.path is not None:
        return {"run": shown, "path": runs.path[shown], "every": np.array(plan.options.record)}
    longest = int(runs.steps[shown].max())
    every = longest // _PATH_POINTS + 1
    again = runner.given(max_steps=np.int32(longest))
    again = replace(again, hardware=replace(runner.hardware, batched=False))
    starts = runs.start[shown]
    unit = plan.problem.region.unit_of_runs(starts, plan.problem.layout)
    ends = again.descend(starts, unit, shown * 0, every)
    for path in ends.paths:
        path[:, -1] = plan.problem.in_users_measure(path[:, -1])
    path = pad_paths(ends.paths, runs.x[shown], runs.cost[shown], np.array(longest), every)
    path[..., :-1] = plan.problem.region.wrapped(path[..., :-1])
    return {"run": shown, "path": path, "every": np.array(every)}


def _room(runner: Runner, points: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Along a first axis: how far points are inside all inequalities, then off some equalities."""
    if (rows := runner.objective.constraints) is None:
        return np.empty(0)
    flat = points.reshape(-1, points.shape[-1])
    slack = runner.slack(flat, unit, np.zeros(len(flat), int))
    usual, met = np.median(slack.slopes, axis=0), ~slack.missed(rows.equal)
    room = np.where(met & (rows.equal | (slack.values < 0)), 0, slack.values)
    room = np.nan_to_num(np.clip(room / np.where(usual > 0, usual, 1), -1, 1), nan=-1)
    inside = room[:, rows.equalities :].min(axis=1, initial=1)
    shown = [inside, *room.T[: min(rows.equalities, _EQUALITIES)]]
    return np.array(shown, np.float32).reshape(-1, *points.shape[:-1])


def sample(plan: Plan, findings: Findings) -> dict[str, np.ndarray]:
    """Slices through the best point; a grid over the first two parameters; and a few paths."""
    runner = plan.runner()
    size, best = runner.objective.size, findings.best[0][0]
    work = runner.objective.operations + _HOST_WORK * size
    most = affordable(work, _SHARE, _FEWEST_TICKS**2, _TICKS**2)
    with np.errstate(all="ignore"):
        samples = _paths(plan, runner, findings)
        runner = replace(runner, hardware=replace(runner.hardware, batched=True))
        low, high = _window(plan, findings, samples)
        log = plan.problem.region.log & (low > 0)
        window = replace(plan.problem.region, low=low, high=high, log=log)

        def costs(axes: list[int], count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            ticks = window.place(np.linspace(np.zeros(size), np.ones(size), count))[:, axes].T
            grid = np.stack(np.meshgrid(*ticks), axis=-1)
            points = np.tile(best, (*grid.shape[:-1], 1))
            points[..., axes] = grid
            found = runner.costs(points[None], np.zeros(1, int))[0]
            return ticks, plan.problem.in_users_measure(found), _room(runner, points, window.unit)

        sliced = range(min(size, _SLICES))
        count = min(most // len(sliced), _CURVE_TICKS if size == 1 else _TICKS)
        ticks, values, room = zip(*(costs([axis], count) for axis in sliced), strict=True)
        samples.update(
            slice_x=np.concatenate(ticks), slice_cost=np.stack(values), slice_room=np.stack(room)
        )
        if (period := plan.problem.region.period) is not None:
            samples["period"] = period[1] - period[0]
        samples["log"] = log[:_SLICES]
        if 2 <= size <= _SLICES:
            keys = "grid_x", "grid_cost", "grid_room"
            samples.update(zip(keys, costs([0, 1], int(most**0.5)), strict=True))
    return {key: found for key, found in samples.items() if found.size}
