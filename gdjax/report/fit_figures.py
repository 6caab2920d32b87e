"""Figures of a fit, and of many fits."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdjax.errors import Error
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.fitting.result import FitResult
from gdjax.report import canvas
from gdjax.report.canvas import BEST, COLOURS, FAINT, INK, OTHER
from gdjax.storage import Record

_CROWD, _MOST_POINTS, _EXTREMES = 400, 5000, 50


def variables(fit: FitResult) -> list[tuple[str, np.ndarray]]:
    """Each variable's name and its values."""
    found = []
    for name in fit.description.variables:
        values = np.real(fit.description.data.x[name])
        columns = values.reshape(len(values), -1).T
        lone = len(columns) == 1
        found += [(name if lone else f"{name}[{at}]", c) for at, c in enumerate(columns[:3])]
    return found


def along(fit: Fit | Fits) -> tuple[str, np.ndarray]:
    """The variable that curves are drawn against."""
    return variables(fit)[int(fit.curves().get("along", 0))]


def frame_x(fit: Fit) -> np.ndarray:
    return fit.samples().get("frame_x", fit.samples()["x"])


def y_label(fit: FitResult) -> str:
    data = fit.description.data
    return f"{data.y_name}, as a share of trials" if data.noise == "trials" else data.y_name


def series(values: np.ndarray) -> np.ndarray:
    """A row for each column of y, or for each part of a complex one."""
    columns = values.reshape(len(values), -1).T[: len(COLOURS)]
    return np.concatenate([columns.real, columns.imag]) if np.iscomplexobj(columns) else columns


def series_names(fit: FitResult) -> list[str]:
    seen = fit.description.data
    count = min(seen.y[0].size, len(COLOURS))
    names = seen.y_name.split(", ")
    if len(names) != seen.y[0].size:
        names = [f"{seen.y_name}[{at}]" for at in range(count)]
    names = names[:count]
    parts = ("Re ", "Im ") if np.iscomplexobj(seen.y) else ("",)
    return [part + name for part in parts for name in names]


def require_curve(fit: Fit | Fits) -> None:
    if "x" not in fit.curves():
        raise Error("This figure needs a fit of one variable, with no groups.")


def _shown_rows(columns: np.ndarray) -> np.ndarray:
    """Of many rows a sample, and the extremes, so that a narrow peak or an outlier shows."""
    count = min(_EXTREMES, columns.shape[1])
    extremes = np.argpartition([columns, -columns], count - 1)[..., :count]
    return np.union1d(canvas.thinned(columns.shape[1], _MOST_POINTS), extremes)


def draw_points(
    ax: Axes,
    fit: Fit | Fits,
    values: np.ndarray | None = None,
    colour: str = OTHER,
    rows: np.ndarray | None = None,
    marker: str = "o",
    label: str = "data",
) -> None:
    """The data, or other `values` of its shape, against the one variable; all, or some `rows`."""
    seen, (name, x), curves = fit.description.data, along(fit), fit.curves()
    columns, whole = series(seen.y if values is None else values), rows is None
    rows = np.arange(len(x)) if rows is None else rows
    rows = rows[_shown_rows(columns[:, rows])]
    crowded, lone = len(rows) > _CROWD, len(columns) == 1
    style: Record = dict(ms=2, alpha=0.4, rasterized=True) if crowded else dict(ms=4, alpha=0.8)
    for at, y in enumerate(columns):
        own = COLOURS[at % len(COLOURS)] if whole and not lone else colour
        named = values is None and not at and (lone or not whole)
        ax.plot(x[rows], y[rows], marker, mew=0, color=own, label=label * named, **style)
        if lone and values is None and seen.has_sigma and not crowded:
            bars = (
                np.broadcast_to(np.asarray(seen.sigma), y.shape)[rows],
                seen.sigma_x[name][rows] if name in seen.sigma_x else None,
            )
            ax.errorbar(x[rows], y[rows], *bars, fmt="none", color=own, lw=0.6)
    if curves["log"] and x.min() <= 0:
        canvas.log_axis_with_zero(ax, float(curves["log_from"]), x.max())
    else:
        ax.set_xscale(canvas.scale(curves["log"]))


def finished(ax: Axes, fit: Fit | Fits, title: str = "") -> Figure:
    names = variables(fit)[0][0], fit.description.data.y_name
    return canvas.finished(ax, *names, title, legend=bool(title))


def hold_view(ax: Axes) -> None:
    """Keep the data in view, however far a curve strays."""
    low, high = ax.get_ylim()
    ax.set_ylim(low - (high - low) / 12, high + (high - low) / 12)


@canvas.figure_of(Fit)
def fit_curve(fit: Fit, ax: Axes | None = None) -> Figure:
    """The data, the fitted curve with its 95% confidence band, and the residuals."""
    require_curve(fit)
    main, below = canvas.panels(ax, 2, 1, heights=[3, 1])
    samples, names = fit.curves(), series_names(fit)
    draw_points(main, fit)
    hold_view(main)
    order = np.argsort(samples["x"])
    x, lone = samples["x"][order], len(names) == 1
    sparse = len(samples["fitted"]) <= _CROWD  # then the curve lies under the points
    curves = (canvas.finite(series(samples[key][order])) for key in ("y", "low", "high"))
    for at, (y, low, high) in enumerate(zip(*curves, strict=True)):
        colour = BEST if lone else COLOURS[at % len(COLOURS)]
        label = "fit" if lone else canvas.text(names[at])
        main.plot(x, y, color=colour, label=label, zorder=1.5 if sparse else 2)
        main.fill_between(x, low, high, color=colour, alpha=0.25, lw=0, label="95% band" * lone)
    if "peaks" in samples:
        baseline, *peaks = canvas.finite(samples["peaks"])
        main.plot(x, baseline, "--", color=INK, lw=0.9, label="baseline", zorder=1.4)
        for at, peak in enumerate(peaks):
            colour = COLOURS[2 + at % (len(COLOURS) - 3)]
            main.fill_between(
                x, baseline, peak, fc=(colour, 0.3), ec=colour, lw=0.7, label="peaks" * (not at)
            )
    below.sharex(main)
    draw_points(below, fit, fit.description.data.y - samples["fitted"])
    below.axhline(0, color=INK, lw=0.8)
    main.tick_params(labelbottom=False)
    canvas.finished(below, variables(fit)[0][0], "residual")
    return canvas.finished(main, None, y_label(fit), fit.description.title, legend=True)


@canvas.figure_of(Fit)
def plane(fit: Fit, ax: Axes | None = None) -> Figure:
    """The data over two variables, with the fitted surface."""
    if "plane" not in fit.curves():
        raise Error("This figure needs a fit of two variables.")
    solid, seen = canvas.solid(ax), fit.description.data
    (first, u), (second, v) = variables(fit)
    rows = canvas.thinned(len(u), 2000)
    above = np.real(seen.y - fit.fitted)[rows] >= 0
    points = np.real([u, v, seen.y])[:, rows]
    solid.scatter(*points[:, ~above], s=12, color=OTHER, label="below the fit", zorder=1)
    solid.scatter(*points[:, above], s=12, color=BEST, label="above the fit", zorder=3)
    height = canvas.finite(np.real(fit.curves()["plane"]))
    mesh = fit.curves()["mesh"]
    solid.plot_surface(*mesh, height, color=FAINT, alpha=0.35, zorder=2, shade=False)
    solid.set_zlabel(canvas.text(seen.y_name))
    solid.set_box_aspect(None, zoom=0.9)
    return canvas.finished(solid, first, second, fit.description.title, legend=True)


@canvas.figure_of(Fit, Fits)
def predicted(fit: Fit | Fits, ax: Axes | None = None) -> Figure:
    """The data against the fit's predictions."""
    ax, name = canvas.axes(ax), fit.description.data.y_name
    fitted = np.real(fit.description.data.y - fit.residuals).ravel()
    y = np.real(fit.description.data.y).ravel()
    rows = _shown_rows(np.array([y, y - fitted]))
    x = canvas.finite(fitted[rows])
    ax.plot(x, y[rows], "o", color=OTHER, ms=4, mew=0, alpha=0.6, label="data")
    ax.axline((np.nanmean(y), np.nanmean(y)), slope=1, color=BEST, label="a perfect fit")
    return canvas.finished(ax, f"fitted {name}", name, fit.description.title, legend=True)


@canvas.figure_of(Fit)
def stages(fit: Fit, ax: Axes | None = None) -> Figure:
    """The curve at the start, after the first step kept, and at the end."""
    if "frames" not in fit.samples():
        raise Error("This figure needs a descent on one variable. Name a method, such as 'gd'.")
    ax, samples = canvas.axes(ax), fit.samples()
    draw_points(ax, fit)
    frames = [canvas.finite(series(frame)[0]) for frame in samples["frames"]]
    step = int(fit.search.samples()["every"])
    shown = (
        (frames[0], FAINT, ":", "at the start"),
        (frames[:2][-1], COLOURS[2], "--", f"after step {step}"),
        (frames[-1], BEST, "-", "at the end"),
    )
    for y, colour, style, label in shown:
        ax.plot(frame_x(fit), y, style, color=colour, lw=2, label=label)
    return finished(ax, fit, fit.description.title)


@canvas.figure_of(Fit)
def profiles(fit: Fit, ax: Axes | None = None) -> Figure:
    """How much worse the fit gets when one parameter is held away from its best value."""
    if "profile" not in fit.samples():
        raise Error("Profiles need a successful fit of noisy data, with at most 12 parameters.")
    views = canvas.panels(ax, len(fit.names), 2 if len(fit.names) == 4 else 3)
    level = fit.critical_value(0.95) ** 2
    for at, view in enumerate(views):
        x = fit.samples()["profile_x"][at]
        lost = canvas.finite(fit.samples()["profile"][at] ** 2)
        near = lost < 3 * level
        view.plot(x[near], lost[near], color=OTHER, label="profile")
        if 0 < (error := fit.estimates.stderr[0, at]) < np.inf:
            parabola = ((x[near] - fit.estimates.values[0, at]) / error) ** 2
            view.plot(x[near], parabola, ":", color=INK, label="from stderr")
        view.axhline(level, color=BEST, lw=1, label="95% level")
        view.set_ylim(0, 2.5 * level)
        view.locator_params(nbins=4)
        view.tick_params(labelsize="x-small")
        label = "rise of chi-square" if canvas.is_leftmost(view) else None
        figure = canvas.finished(view, fit.names[at], label, legend=at == 0)
    return figure


@canvas.figure_of(Fits)
def histograms(fits: Fits, ax: Axes | None = None) -> Figure:
    """How each parameter varies over the data sets whose fits succeeded."""
    views = canvas.panels(ax, min(len(fits.names), 12))
    for at, view in enumerate(views):
        if (values := fits.estimates.values[fits.success, at]).size:
            low, high = np.quantile(values, [0.001, 0.999])
            margin = max((high - low) / 20, 1e-9 * abs(high), 1e-300)
            view.hist(values, 40, range=(low - margin, high + margin), color=OTHER)
        view.tick_params(labelsize="x-small")
        label = "data sets" if canvas.is_leftmost(view) else None
        figure = canvas.finished(view, fits.names[at], label)
    return figure
