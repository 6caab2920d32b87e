"""Figures of the cost itself. Each takes a `Result`, or a `Fit` for its search."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Normalize, to_rgba
from matplotlib.contour import ContourSet
from matplotlib.figure import Figure

from gdjax.fitting.fit_result import Fit
from gdjax.report import canvas, feasible
from gdjax.report.canvas import INK, OTHER, RING, STAR
from gdjax.report.run_figures import MOST_MARKED, Trail, sample, search_of, trails
from gdjax.search.result import Result
from gdjax.storage import Record


def _mark_minima(ax: Axes, result: Result, *coordinates: np.ndarray) -> None:
    best = result.findings.is_lowest
    lowest = "global" if "global" in result.findings.kinds else "lowest"
    dot = {**STAR, "marker": "o", "color": OTHER}
    for kind, chosen, style, size in ("local", ~best, dot, 7), (lowest, best, STAR, 16):
        if chosen.any():
            points = [values[chosen][:MOST_MARKED] for values in coordinates]
            shrink = 1 if chosen.sum() < 30 else 0.6
            ax.plot(*points, ms=size * shrink, label=f"{kind} minimum", **style)


def draw_curve(ax: Axes, result: Result) -> None:
    x = sample(result, "slice_x", "samples of the cost")[0]
    cost = canvas.finite(result.samples()["slice_cost"][0])
    ax.plot(x, cost, color=INK, lw=1.5)
    ax.set_xscale(canvas.scale(result.samples()["log"][0]))
    if np.isfinite(cost).any():
        lowest, usual, highest = np.nanquantile(cost, [0, 0.75, 1])
        if highest - lowest > 50 * (usual - lowest) > 0:  # a wall would flatten the rest
            ax.set_ylim(lowest - (usual - lowest) / 3, lowest + 4 * (usual - lowest))
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    feasible.shade_slice(ax, result, 0)


@canvas.figure_of(Result, Fit)
def curve(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """A cost of one parameter, with some runs' steps and the minima marked."""
    result, ax = search_of(result), canvas.axes(ax)
    draw_curve(ax, result)
    for at, trail in enumerate(trails(result)):
        points = trail.points[:200, [0, -1]]
        ax.plot(*points.T, ".-", color=trail.colour, lw=0.7, ms=6, alpha=0.7)
        ax.plot(*points[0], ms=6, label=None if at else "start", **RING)
    _mark_minima(ax, result, result.findings.minima.x[:, 0], result.findings.minima.cost)
    return canvas.finished(ax, result.layout.name(0), "cost", result.settings["title"], legend=True)


def _grid(result: Result) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x, y = sample(result, "grid_x", "samples of a cost of 2 to 12 parameters")
    return x, y, canvas.finite(result.samples()["grid_cost"])


def draw_contours(ax: Axes, result: Result) -> ContourSet | None:
    """Bands by quantile, which show a valley's floor as well as its walls."""
    x, y, cost = _grid(result)
    known = cost[np.isfinite(cost)]
    levels = np.unique(np.quantile(known, np.linspace(0, 1, 17) ** 2)) if known.size else known
    log = result.samples()["log"]
    ax.set(xscale=canvas.scale(log[0]), yscale=canvas.scale(log[1]))
    for values, limit in (x, ax.set_xlim), (y, ax.set_ylim):
        if values[0] < values[-1]:
            limit(values[0], values[-1])
    feasible.shade_plane(ax, result)
    if len(levels) < 2:
        return None
    ax.contour(x, y, cost, levels, colors="white", linewidths=0.4, linestyles="solid")
    return ax.contourf(x, y, cost, levels, cmap="Greys", norm=BoundaryNorm(levels, 150))


def _plane_title(result: Result) -> str:
    return result.settings["title"] + " (the rest at their best)" * (result.layout.size > 2)


def _draw_arrows(ax: Axes, trail: Trail, every: int | None) -> None:
    steps, points = trail.steps, trail.points[:, :2]
    stride = every or (10 if steps[-1] > 30 else 1) * max(1, int(steps[-1]) // 300)
    marks = np.unique(np.searchsorted(steps, [1, *range(stride, steps[-1], stride)]))
    shown = ax.transLimits.transform(ax.transScale.transform(points))
    apart = np.hypot(*np.diff(shown[[0, *marks]], axis=0).T)
    style = dict(arrowstyle="-|>", color=trail.colour, shrinkA=0, shrinkB=0, mutation_scale=14)
    for mark in marks[(apart > 0.02) & (apart < 2) & np.isfinite(points[marks - 1, 0])]:
        ax.annotate("", points[mark], points[mark - 1], arrowprops=style)


@canvas.figure_of(Result, Fit)
def contours(result: Result | Fit, ax: Axes | None = None, every: int | None = None) -> Figure:
    """The cost over the first two parameters, with arrows along some runs.

    `every` sets the steps between arrows.
    """
    result, ax = search_of(result), canvas.axes(ax)
    if (bands := draw_contours(ax, result)) is not None:
        ax.figure.colorbar(bands, ax=ax, label="cost", format="%.4g")
    for at, trail in enumerate(trail for trail in trails(result) if len(trail.steps) > 1):
        ax.plot(*trail.points.T[:2], color=trail.colour, lw=1)
        ax.plot(*trail.points[0, :2], ms=5, label=None if at else "start", **RING)
        _draw_arrows(ax, trail, every)
    _mark_minima(ax, result, *result.findings.minima.x.T[:2])
    name = result.layout.name
    return canvas.finished(ax, name(0), name(1), _plane_title(result), legend=True)


@canvas.figure_of(Result, Fit)
def surface(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """The cost over the first two parameters, in three dimensions."""
    result, solid = search_of(result), canvas.solid(ax)
    x, y, cost = _grid(result)
    log, lowest = result.samples()["log"], np.nanmin(cost, initial=np.inf)
    typical = np.nanmedian(cost) - lowest if np.isfinite(lowest) else 0
    steep = typical > 0 and np.nanmax(cost) - lowest > 12 * typical

    def placed(u: np.ndarray, v: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, ...]:
        u, v = (np.log10(w) if own else w for w, own in zip((u, v), log, strict=False))
        return u, v, np.log10(np.maximum(z - lowest, 0) + typical / 100) if steep else z

    mesh = placed(*np.broadcast_arrays(x, y[:, None], cost))
    style: Record = dict(alpha=0.85, linewidth=0, rcount=40, ccount=40, cmap="cividis")
    if (room := result.samples().get("grid_room")) is not None:
        colours = colormaps[style.pop("cmap")](Normalize()(np.ma.masked_invalid(mesh[2])))
        colours[room[0] < 0] = to_rgba(feasible.COLOUR, 0.2)
        style |= dict(facecolors=colours, shade=False, alpha=None, rcount=80, ccount=80)
    solid.plot_surface(*mesh, **style)
    solid.set(xlim=solid.get_xlim(), ylim=solid.get_ylim(), zlim=solid.get_zlim())
    if result.layout.size == 2:
        for trail in trails(result)[:4]:
            solid.plot(*placed(*trail.points.T), ".-", color=INK, lw=1, ms=3, axlim_clip=True)
    minima = result.findings.minima
    _mark_minima(solid, result, *placed(minima.x[:, 0], minima.x[:, 1], minima.cost))
    solid.set_zlabel("log10 of the cost's rise" if steep else "cost", labelpad=10)
    solid.set_box_aspect(None, zoom=0.9)
    solid.locator_params(nbins=5)
    first, second = ("log10 " * bool(log[at]) + result.layout.name(at) for at in (0, 1))
    return canvas.finished(solid, first, second, _plane_title(result), legend=True)


@canvas.figure_of(Result, Fit)
def slices(result: Result | Fit, ax: Axes | None = None) -> Figure:
    """The cost along each parameter, through the best point."""
    result = search_of(result)
    ticks = sample(result, "slice_x", "samples of the cost")
    views = canvas.panels(ax, len(ticks), 4 if len(ticks) > 9 else 2 if len(ticks) == 4 else 3)
    for at, view in enumerate(views):
        view.plot(ticks[at], canvas.finite(result.samples()["slice_cost"][at]), color=INK, lw=1.2)
        view.plot(*canvas.finite([result.findings.best[0][0, at], result.cost]), ms=11, **STAR)
        feasible.shade_slice(view, result, at)
        view.set_xscale(canvas.scale(result.samples()["log"][at]))
        view.tick_params(labelsize="x-small")
        leftmost = canvas.is_leftmost(view)
        figure = canvas.finished(view, result.layout.name(at), "cost" if leftmost else None)
    return figure
