"""Figures of a search's runs. Each takes a `Result`, or a `Fit` for its search."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdjax.errors import Error
from gdjax.fitting.fit_result import Fit
from gdjax.report import canvas
from gdjax.report.canvas import BEST, COLOURS, FAILURES, FAINT, INK, OTHER
from gdjax.report.search_summary import tries_line
from gdjax.report.summary import number
from gdjax.search.result import Result
from gdjax.storage import Record

MOST_MARKED = 2000
_SAME = 1e-9  # of the whole fall
_DWARFED = 100  # times; beyond it, the last gains show only on a log scale


class Trail(NamedTuple):
    """One run's path, and how it ended."""

    steps: np.ndarray
    points: np.ndarray  # a row a step: x, then the cost
    colour: str
    outcome: str


def search_of(result: Result | Fit) -> Result:
    return result.search if isinstance(result, Fit) else result


def sample(result: Result, name: str, needs: str) -> np.ndarray:
    if name not in result.samples():
        raise Error(f"This figure needs {needs}, which this result does not have.")
    return result.samples()[name]


def _outcome(result: Result, run: int) -> tuple[str, str]:
    """The colour and the name of how a run ended."""
    minimum = int(result.findings.runs.minimum[run])
    if minimum < 0:
        status = str(result.runs.status[run])
        if status != "converged":
            return FAILURES[status], status
    if minimum < 0 or (len(result.minima) > len(COLOURS) and minimum >= len(COLOURS) - 1):
        return COLOURS[-1], "other minima"
    name = f"{result.minima[minimum].kind} minimum"
    ambiguous = len(result.minima) > 2 or result.findings.is_lowest.sum() != 1
    return COLOURS[minimum], f"{name} {minimum + 1}" if ambiguous else name


def _cut_at_seams(
    steps: np.ndarray, points: np.ndarray, period: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """With a gap where a run wraps around, so that no line crosses the figure."""
    if period is None:
        return steps, points
    seams = np.flatnonzero((np.abs(np.diff(points[:, :-1], axis=0)) > period / 2).any(axis=1))
    gaps = np.where(np.arange(len(points.T)) < len(period), np.nan, points[seams])
    return np.insert(steps, seams + 1, steps[seams]), np.insert(points, seams + 1, gaps, 0)


def trails(result: Result) -> list[Trail]:
    """The paths of the few runs that were sampled."""
    if "path" not in result.samples():
        return []
    every, found = int(result.samples()["every"]), []
    for run, path in zip(result.samples()["run"], result.samples()["path"], strict=True):
        last = int(result.findings.runs.steps[run])
        kept = min(-(-last // every) + 1, len(path))
        steps = np.minimum(np.arange(kept) * every, last)
        colour, outcome = _outcome(result, run)
        colour = OTHER if len(result.runs) == 1 else colour
        line = _cut_at_seams(steps, canvas.finite(path[:kept]), result.samples().get("period"))
        found.append(Trail(*line, colour, outcome))
    return found


def _scatter_by_outcome(ax: Axes, result: Result, shown: np.ndarray, points: np.ndarray) -> None:
    runs = result.findings.runs
    minimum = runs.minimum[shown]
    outcome = np.where(minimum < 0, len(result.minima) + runs.status[shown].astype(int), minimum)
    size = float(np.clip(60_000 / len(shown), 3, 30))
    named = outcome
    if len(result.minima) > len(COLOURS):  # too many to name, so the colours repeat
        colours = np.array(COLOURS)[minimum[minimum >= 0] % len(COLOURS)]
        x, y = points[:, minimum >= 0]
        ax.scatter(x, y, size, colours, lw=0, rasterized=True)
        named = outcome[minimum < 0]
    for kind in np.unique(named):
        chosen = outcome == kind
        colour, name = _outcome(result, shown[chosen.argmax()])
        label = f"{name} ({chosen.mean():.0%})"
        x, y = points[:, chosen]
        ax.scatter(x, y, size, colour, lw=0, label=label, rasterized=True)
    if named.size:
        ax.legend(fontsize="small", markerscale=(30 / size) ** 0.5, **canvas.BESIDE)


@canvas.figure_of(Result, Fit)
def basins(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """Which start ends where."""
    result, ax = search_of(result), canvas.axes(ax)
    runs, name = result.findings.runs, result.layout.name
    shown = canvas.thinned(result.findings.effort.drawn[0])
    if result.settings["drawn"]:  # every prefix of drawn starts is evenly spread
        shown = np.arange(len(shown))
    log = result.samples().get("log", [False, False])
    x = runs.start[shown, 0]
    if result.layout.size == 1:
        y = canvas.finite(runs.x[shown, 0])
        y = np.where(np.abs(y - x) <= 20 * np.ptp(x), y, x)  # a diverged run stays at its start
        y_name, y_log = f"{name(0)} at the end", log[0] and y.min() > 0
    else:
        y = runs.start[shown, 1]
        y_name = f"{name(1)} at the start"
        y_log = log[1]
        marked = result.findings.minima.x[:MOST_MARKED]
        ax.plot(*marked.T[:2], ms=3 if len(marked) > len(COLOURS) else 6, **canvas.RING)
    _scatter_by_outcome(ax, result, shown, np.array([x, y]))
    ax.set(xscale=canvas.scale(log[0]), yscale=canvas.scale(y_log))
    return canvas.finished(ax, f"{name(0)} at the start", y_name, "Which start ends where")


@canvas.figure_of(Result, Fit)
def cost_by_step(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """How the cost falls along some runs."""
    result, ax = search_of(result), canvas.axes(ax)
    sample(result, "path", "paths")
    found = trails(result)
    costs = np.concatenate([trail.points[:, -1] for trail in found])
    lowest = np.nanmin([*costs, result.cost])
    if stayed := [trail.points[:, -1] for trail in found if trail.outcome != "diverged"]:
        rise = np.nanmax([*np.concatenate(stayed), lowest]) - lowest
        costs[costs - lowest > 1e6 * rise] = np.nan  # or a diverged run flattens the others
    shown, label = canvas.cost_axis(ax, costs, lowest)
    ends, named = np.cumsum([len(trail.steps) for trail in found]), set()
    for (steps, _, colour, outcome), values in zip(found, np.split(shown, ends), strict=False):
        name = None if outcome in named or len(found) == 1 else outcome
        ax.plot(steps, values, ".-" if len(steps) < 60 else "-", color=colour, lw=1.2, label=name)
        named.add(outcome)
    ax.locator_params(axis="x", integer=True)
    return canvas.finished(ax, "step", label, "Cost by step", legend=True)


@canvas.figure_of(Result)
def cost_by_time(result: Result, ax: Axes | None = None) -> Figure:
    """The lowest cost as the search went on, and how many independent tries reached it."""
    course, ax = result.findings.course, canvas.axes(ax)
    if not len(course.cost):
        raise Error("This figure needs an automatic search, which this result does not have.")
    lowest = np.fmin.accumulate(canvas.finite(course.cost))
    best = np.fmin(lowest[-1], canvas.finite(result.cost))
    margin = result.findings.minima.margin[:1].sum() + _SAME * (np.fmax.reduce(lowest) - best)
    there = lowest <= best + margin
    there[-1] = True
    costs, label = np.where(there, best, lowest), "lowest cost so far"
    rises = costs[costs > best] - best
    if rises.size and rises.max() > _DWARFED * rises.min():
        ax.set_yscale("symlog", linthresh=rises.min())
        costs, label = costs - best, "cost above the lowest"
    ax.step(course.seconds, costs, ".-", where="post", color=OTHER, lw=1.2)
    star = course.seconds[there.argmax()], costs[-1]
    ax.plot(*star, ms=14, label=f"lowest cost, {number(result.cost)}", **canvas.STAR)
    ax.set_xlim(0, 1.05 * course.seconds[-1])
    return canvas.finished(ax, "seconds, with compilation", label, tries_line(result), legend=True)


@canvas.figure_of(Result, Fit)
def final_costs(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """Every run's last cost, sorted. A long level stretch is a large basin."""
    result, ax = search_of(result), canvas.axes(ax)
    runs = result.findings.runs
    ranks = canvas.thinned(len(runs.cost), 2000)
    order = np.argsort(runs.cost)[ranks]
    minimum = runs.minimum[order]
    best = np.append(result.findings.is_lowest, False)[minimum]
    polished = np.append(result.findings.minima.cost, np.nan)[minimum]
    costs = np.where(minimum >= 0, polished, runs.cost[order])
    costs = canvas.finite(np.where(best, result.cost, costs))  # ties differ only by rounding
    lost = np.isnan(costs) | ((result.runs.status[order] == "diverged") & (costs > result.cost))
    costs[lost], converged = np.nan, result.runs.status[order] == "converged"
    costs, label = canvas.cost_axis(ax, costs, np.nanmin([*costs, np.inf]))
    for chosen, colour, name in (
        (best, BEST, f"{result.minima[0].kind if best.any() else None} minimum"),
        (converged & ~best, OTHER, "local minimum"),
        (~converged & ~lost, FAINT, "unfinished"),
    ):
        if chosen.any():
            ax.plot(ranks[chosen] + 1, costs[chosen], ".", color=colour, label=name)
    if lost.any():
        name = "infeasible, " * ("infeasible" in result.endings) + "diverged or not finite"
        top: Record = {"transform": ax.get_xaxis_transform(), "label": name}
        ax.plot(ranks[lost] + 1, np.full(lost.sum(), 0.98), "^", color=INK, ms=4, **top)
    return canvas.finished(ax, "runs, best first", label, "Final cost of every start", legend=True)
