"""Figures of a minimization. Each takes a `Result`, or a `Fit` for its search."""

from typing import Any

import numpy as np
from matplotlib.colors import BoundaryNorm

from gdjax.errors import Error
from gdjax.report import canvas
from gdjax.report.canvas import BEST, COLOURS, FAILURES, FAINT, INK, OTHER

_MOST_MARKED = 2000


def search_of(result: Any) -> Any:
    return getattr(result, "search", result)


def _sample(result: Any, name: str, needs: str) -> np.ndarray:
    if name not in result.samples:
        raise Error(f"This figure needs {needs}, which this result does not have.")
    return result.samples[name]


def outcome_style(result: Any, run: int) -> tuple[str, str]:
    """The colour and the name of how a run ended."""
    minimum = int(result.survey.runs.minimum[run])
    if minimum < 0:
        return FAILURES[status := str(result.runs.status[run])], status
    if len(result.minima) > len(COLOURS) and minimum >= len(COLOURS) - 1:
        return COLOURS[-1], "other minima"
    found = result.minima[minimum]
    return COLOURS[minimum], f"{found.kind} minimum" + f" {minimum + 1}" * (
        len(result.minima) > 2 or int(result.survey.is_global.sum()) != 1
    )


def paths(result: Any) -> list[tuple[np.ndarray, np.ndarray, str, str]]:
    """For some runs: the steps kept, the points with their costs, a colour and an outcome."""
    if "path" not in result.samples:
        return []
    every, found = int(result.samples["every"]), []
    for run, path in zip(result.samples["run"], result.samples["path"], strict=True):
        last = int(result.survey.runs.steps[run])
        steps = np.minimum(np.arange(min(-(-last // every) + 1, len(path))) * every, last)
        colour, name = outcome_style(result, run)
        found.append(
            (
                steps,
                canvas.finite(path[: len(steps)]),
                OTHER if len(result.runs) == 1 else colour,
                name,
            )
        )
    return found


def _mark_minima(ax: Any, result: Any, *coordinates: np.ndarray) -> None:
    best = result.survey.is_global
    for kind, chosen, marker, colour, size in (
        ("local", ~best, "o", OTHER, 7.0),
        ("global", best, "*", BEST, 16.0),
    ):
        if chosen.any():
            size = size if chosen.sum() < 30 else size * 0.6
            points = [values[chosen][:_MOST_MARKED] for values in coordinates]
            ax.plot(
                *points,
                marker,
                color=colour,
                ms=size,
                mec="white",
                zorder=5,
                label=f"{kind} minimum",
            )


def curve(result: Any, ax: Any = None) -> Any:
    """A cost of one parameter, with some runs' steps and the minima marked."""
    result, ax = search_of(result), canvas.axes(ax)
    x, cost = (
        _sample(result, "slice_x", "samples of the cost")[0],
        canvas.finite(result.samples["slice_cost"][0]),
    )
    ax.plot(x, cost, color=INK, lw=1.5)
    ax.set_xscale("log" if result.samples["log"][0] else "linear")
    if (
        np.isfinite(cost).any()
        and np.nanmax(cost) - np.nanmin(cost)
        > 50 * (top := np.nanquantile(cost, 0.75) - np.nanmin(cost))
        > 0
    ):
        ax.set_ylim(
            np.nanmin(cost) - top / 3, np.nanmin(cost) + 4 * top
        )  # a wall would flatten the rest
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    for at, (_, path, colour, _) in enumerate(paths(result)):
        ax.plot(*path[:200].T, ".-", color=colour, lw=0.7, ms=6, alpha=0.7)
        ax.plot(*path[0], "o", mfc="white", mec=INK, ms=6, zorder=4, label=None if at else "start")
    _mark_minima(ax, result, result.survey.minima.x[:, 0], result.survey.minima.cost)
    return canvas.finished(ax, result.layout.name(0), "cost", result.settings["title"], legend=True)


def _grid(result: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y = _sample(result, "grid_x", "samples of a cost of 2 to 12 parameters")
    return x, y, canvas.finite(result.samples["grid_cost"])


def draw_contours(ax: Any, result: Any) -> Any:
    """Bands of equal area, which show a valley's floor as well as its walls."""
    x, y, cost = _grid(result)
    known = cost[np.isfinite(cost)]
    levels = np.unique(np.quantile(known, np.linspace(0, 1, 17) ** 2)) if known.size else known
    log = result.samples["log"]
    ax.set(xscale="log" if log[0] else "linear", yscale="log" if log[1] else "linear")
    ax.set(
        xlim=(x[0], x[-1]) if x[0] < x[-1] else None, ylim=(y[0], y[-1]) if y[0] < y[-1] else None
    )
    if len(levels) < 2:
        return None
    ax.contour(x, y, cost, levels, colors="white", linewidths=0.4, linestyles="solid")
    return ax.contourf(x, y, cost, levels, cmap="Greys", norm=BoundaryNorm(levels, 150))


def _plane_title(result: Any) -> str:
    return result.settings["title"] + " (the rest at their best)" * (result.layout.size > 2)


def contours(result: Any, ax: Any = None, every: int | None = None) -> Any:
    """The cost over the first two parameters, with an arrow on each path `every` so many steps."""
    result, ax = search_of(result), canvas.axes(ax)
    if (bands := draw_contours(ax, result)) is not None:
        ax.figure.colorbar(bands, ax=ax, label="cost", format="%.4g")
    for at, (steps, path, colour, _) in enumerate(paths(result)):
        if len(steps) < 2:
            continue
        ax.plot(path[:, 0], path[:, 1], color=colour, lw=1)
        ax.plot(
            *path[0, :2], "o", mfc="white", mec=INK, ms=5, zorder=4, label=None if at else "start"
        )
        stride = every or (10 if steps[-1] > 30 else 1) * max(1, int(steps[-1]) // 300)
        marks = np.unique(np.searchsorted(steps, [1, *range(stride, steps[-1], stride)]))
        shown = ax.transLimits.transform(ax.transScale.transform(path[:, :2]))
        apart = np.hypot(*np.diff(shown[[0, *marks]], axis=0).T)
        for mark in marks[(apart > 0.02) & (apart < 2)]:
            style = {"arrowstyle": "-|>", "color": colour, "shrinkA": 0, "shrinkB": 0}
            ax.annotate(
                "", path[mark, :2], path[mark - 1, :2], arrowprops={**style, "mutation_scale": 14}
            )
    _mark_minima(ax, result, *result.survey.minima.x.T[:2])
    return canvas.finished(
        ax, result.layout.name(0), result.layout.name(1), _plane_title(result), legend=True
    )


def surface(result: Any, ax: Any = None) -> Any:
    """The cost over the first two parameters, in three dimensions."""
    result, ax = search_of(result), canvas.solid(ax)
    x, y, cost = _grid(result)
    log, lowest = result.samples["log"], np.nanmin(cost, initial=np.inf)
    typical = np.nanmedian(cost) - lowest if np.isfinite(lowest) else 0
    steep = typical > 0 and np.nanmax(cost) - lowest > 12 * typical

    def placed(u: Any, v: Any, z: Any) -> tuple[Any, Any, Any]:
        u, v = (np.log10(w) if own else w for w, own in zip((u, v), log, strict=False))
        return u, v, np.log10(np.maximum(z - lowest, 0) + typical / 100) if steep else z

    mesh = placed(*np.broadcast_arrays(x, y[:, None], cost))
    ax.plot_surface(*mesh, cmap="cividis", alpha=0.85, linewidth=0, rcount=40, ccount=40)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim(), zlim=ax.get_zlim())
    if result.layout.size == 2:
        for _, path, _, _ in paths(result)[:4]:
            ax.plot(*placed(*path.T), ".-", color=INK, lw=1, ms=3, axlim_clip=True)
    minima = result.survey.minima
    _mark_minima(ax, result, *placed(minima.x[:, 0], minima.x[:, 1], minima.cost))
    ax.set_zlabel("log10 of the cost's rise" if steep else "cost")
    ax.set_box_aspect(None, zoom=0.9)
    ax.locator_params(nbins=5)
    names = [
        f"log10 {result.layout.name(at)}" if log[at] else result.layout.name(at) for at in (0, 1)
    ]
    return canvas.finished(ax, names[0], names[1], _plane_title(result), legend=True)


def basins(result: Any, ax: Any = None) -> Any:
    """Which start ends where."""
    result, ax = search_of(result), canvas.axes(ax)
    runs, name = result.survey.runs, result.layout.name
    shown = np.arange(
        min(len(runs.cost), canvas.MOST_POINTS)
    )  # every prefix of drawn starts is even
    if not result.settings["drawn"]:
        shown = canvas.thinned(len(runs.cost))
    lone = result.layout.size == 1
    x, y = runs.start[shown, 0], canvas.finite(runs.x[shown, 0] if lone else runs.start[shown, 1])
    if lone:  # a run that diverged is shown where it began
        y = np.where(np.abs(y - x) <= 20 * np.ptp(x), y, x)
    outcome = np.where(
        runs.minimum[shown] < 0, 10**9 + runs.status[shown].astype(int), runs.minimum[shown]
    )
    many = len(result.minima) > len(COLOURS)
    size = float(np.clip(60_000 / len(shown), 3, 30))
    if many:
        reached = outcome < 10**9
        ax.scatter(
            x[reached],
            y[reached],
            size,
            np.array(COLOURS)[outcome[reached] % len(COLOURS)],
            lw=0,
            rasterized=True,
        )
    for kind, first in zip(*np.unique(outcome, return_index=True), strict=True):
        if not many or kind >= 10**9:
            colour, label = outcome_style(result, shown[first])
            label += f" ({np.mean(outcome == kind):.0%})"
            ax.scatter(
                x[outcome == kind],
                y[outcome == kind],
                size,
                colour,
                lw=0,
                label=label,
                rasterized=True,
            )
    log = result.samples.get("log", [False, False])
    ax.set(
        xscale="log" if log[0] else "linear",
        yscale="log" if log[0 if lone else 1] and np.nanmin(y) > 0 else "linear",
    )
    if not lone:
        ax.plot(
            *result.survey.minima.x[:_MOST_MARKED].T[:2],
            "o",
            mfc="white",
            mec=INK,
            ms=3 if many else 6,
        )
    figure = canvas.finished(
        ax,
        f"{name(0)} at the start",
        f"{name(0)} at the end" if lone else f"{name(1)} at the start",
        "Which start ends where",
    )
    if ax.get_legend_handles_labels()[0]:
        ax.legend(
            fontsize="small",
            markerscale=(30 / size) ** 0.5,
            loc="upper left",
            bbox_to_anchor=(1.01, 1),
            frameon=False,
        )
    return figure


def cost_by_step(result: Any, ax: Any = None) -> Any:
    """How the cost falls along some runs."""
    result, ax = search_of(result), canvas.axes(ax)
    _sample(result, "path", "paths")
    found = paths(result)
    costs = np.concatenate([path[:, -1] for _, path, _, _ in found])
    shown, label = canvas.cost_axis(ax, costs, np.nanmin([*costs, result.cost]))
    ends, named = np.cumsum([len(steps) for steps, *_ in found]), set()
    for (steps, _, colour, name), values in zip(found, np.split(shown, ends), strict=False):
        ax.plot(
            steps,
            values,
            ".-" if len(steps) < 60 else "-",
            color=colour,
            lw=1.2,
            label=None if name in named or len(found) == 1 else name,
        )
        named.add(name)
    ax.xaxis.get_major_locator().set_params(integer=True)
    return canvas.finished(ax, "step", label, "Cost by step", legend=True)


def final_costs(result: Any, ax: Any = None) -> Any:
    """Every run's last cost, sorted. A long level stretch is a large basin."""
    result, ax = search_of(result), canvas.axes(ax)
    runs = result.survey.runs
    ranks = canvas.thinned(len(runs.cost), 2000)
    order = np.argsort(runs.cost)[ranks]
    converged, costs = runs.minimum[order] >= 0, runs.cost[order]
    if converged.any():
        costs = np.where(converged, result.survey.minima.cost[runs.minimum[order]], costs)
    costs, label = canvas.cost_axis(ax, costs, np.nanmin([*canvas.finite(costs), np.inf]))
    best = converged & np.append(result.survey.is_global, False)[runs.minimum[order]]
    for chosen, colour, name in (
        (best, BEST, "global minimum"),
        (converged & ~best, OTHER, "local minimum"),
        (~converged, FAINT, "unfinished"),
    ):
        if chosen.any():
            ax.plot(ranks[chosen] + 1, costs[chosen], ".", color=colour, label=name)
    return canvas.finished(ax, "runs, best first", label, "Final cost of every start", legend=True)


def slices(result: Any, ax: Any = None) -> Any:
    """The cost along each parameter, through the best point."""
    result = search_of(result)
    ticks = _sample(result, "slice_x", "samples of the cost")
    views = canvas.panels(ax, len(ticks), 4 if len(ticks) > 9 else 2 if len(ticks) == 4 else 3)
    for at, view in enumerate(views):
        costs = np.append(result.samples["slice_cost"][at], result.cost)
        costs = canvas.finite(costs)
        view.plot(ticks[at], costs[:-1], color=INK, lw=1.2)
        view.plot(
            canvas.finite(result.survey.best[0][0, at]),
            costs[-1],
            "*",
            color=BEST,
            ms=11,
            mec="white",
        )
        view.set_xscale("log" if result.samples["log"][at] else "linear")
        view.tick_params(labelsize="x-small")
        figure = canvas.finished(
            view, result.layout.name(at), None if view.get_subplotspec().colspan.start else "cost"
        )
    return figure
