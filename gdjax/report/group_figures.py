"""Figures of a fit to groups, whether apart or joint."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.fitting.samples import MOST_GROUPS
from gdjax.report import canvas, fit_figures
from gdjax.report.canvas import BEST, COLOURS, INK, OTHER

MOST_TOGETHER = len(COLOURS) - 1  # the last is too pale for a line
_DWARFS = 10
_LINES = "-", "--", ":", "-."  # for the columns of y
_MARKERS = "os^Dv<"  # they tell groups apart in grey print too


def _is_sound(fit: Fit | Fits, at: int) -> bool:
    """In a joint fit that failed, a group is at fault if its errors dwarf its values."""
    found, arrow = fit.estimates, fit.description.parameters.arrow
    if arrow is None:
        return bool(found.success[at])
    own = arrow.slots[at, arrow.own]
    return bool(
        found.success[0] or not (found.stderr[0, own] > _DWARFS * abs(found.values[0, own])).any()
    )


def _draw_group(
    ax: Axes, fit: Fit | Fits, at: int, colours: tuple[str, str], marker: str, label: str
) -> None:
    if not (curve := storage.under(f"group{at}", fit.curves())):
        raise Error("This figure needs a fit with by, of one variable.")
    rows = fit.description.data.members[at]
    fit_figures.draw_points(ax, fit, colour=colours[0], rows=rows, marker=marker, label=label)
    view = ax.dataLim.frozen()  # a curve or its band may stray far
    curves = (canvas.finite(fit_figures.series(curve[key])) for key in ("y", "low", "high"))
    for line, (y, low, high) in zip(itertools.cycle(_LINES), zip(*curves, strict=True)):
        ax.plot(curve["x"], y, line, color=colours[1], zorder=1.5)
        if _is_sound(fit, at):
            ax.fill_between(curve["x"], low, high, color=colours[1], alpha=0.2, lw=0)
    ax.dataLim.set(view)
    ax.autoscale_view()


@canvas.figure_of(Fit, Fits)
def groups_together(fit: Fit | Fits, ax: Axes | None = None) -> Figure:
    """Each group's data and fitted curve with its 95% confidence band, and the residuals."""
    main, below = canvas.panels(ax, 2, 1, heights=[3, 1])
    data, name = fit.description.data, fit_figures.along(fit)[0]
    below.sharex(main)
    for at, (label, colour, marker) in enumerate(
        zip(fit.groups or [""], COLOURS, _MARKERS, strict=False)
    ):
        _draw_group(main, fit, at, (colour, colour), marker, canvas.text(label))
        fit_figures.draw_points(below, fit, data.y - fit.fitted, colour, data.members[at], marker)
    names = fit_figures.series_names(fit)
    for column, line in zip(names * (len(names) > 1), _LINES, strict=False):
        main.plot([], [], line, color=INK, label=canvas.text(column))
    below.axhline(0, color=INK, lw=0.8)
    main.tick_params(labelbottom=False)
    canvas.finished(below, name, "residual")
    return canvas.finished(
        main, None, fit_figures.y_label(fit), fit.description.title, legend=data.by
    )


@canvas.figure_of(Fit, Fits)
def group_panels(fit: Fit | Fits, ax: Axes | None = None) -> Figure:
    """A panel a group: its data, and its fitted curve with the 95% confidence band."""
    data, count = fit.description.data, min(len(fit.groups), MOST_GROUPS) or 1
    views = canvas.panels(ax, count, columns := math.ceil(math.sqrt(count)))
    sizes = (
        [np.nanmax(np.abs(data.y[rows])) for rows in data.members[:count]] if fit.groups else [1]
    )
    alike = bool(max(sizes) < 10 * min(sizes))
    for at, view in enumerate(views):
        _draw_group(view, fit, at, (OTHER, BEST), "o", "")
        if view.get_xscale() != "linear":  # there is room for three decades' labels
            low, high = view.get_xlim()
            ticks = [tick for tick in view.get_xticks() if low <= tick <= high]
            view.set_xticks(ticks[:: math.ceil(len(ticks) / 3) or 1])
            view.set_xticks([], minor=True)
        failed = "" if _is_sound(fit, at) else " (no fit)"
        view.set_title(canvas.text(f"{fit.groups[at]!s:.16}{failed}"), fontsize="small", pad=2)
        view.tick_params(labelsize="x-small", labelleft=not (alike and at % columns))
        figure = canvas.finished(view)
    for view in views * alike:
        view.set_ylim(min(v.get_ylim()[0] for v in views), max(v.get_ylim()[1] for v in views))
    some = f"; the first {count} of {len(fit.groups):,}" * (len(fit.groups) > count)
    for view in views[-columns:]:
        view.set_xlabel(canvas.text(fit_figures.along(fit)[0]))
    views[(count - 1) // columns // 2 * columns].set_ylabel(canvas.text(fit_figures.y_label(fit)))
    if len(figure.axes) == count:  # the figure is all ours
        figure.suptitle(canvas.text(f"By {data.by}{some}"), fontsize="medium")
    return figure
