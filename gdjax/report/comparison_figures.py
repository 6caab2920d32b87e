"""Figures of a comparison of models."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from gdjax.fitting.compare import Comparison
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.report import canvas, fit_figures
from gdjax.report.canvas import BEST, COLOURS, FAINT, INK, OTHER
from gdjax.report.fit_figures import draw_points, hold_view, require_curve, series, variables


@canvas.figure_of(Comparison)
def errors_by_model(comparison: Comparison, ax: Axes | None = None) -> Figure:
    """The training and the cross-validated error, by degree or by model."""
    ax = canvas.axes(ax)
    table = comparison.table
    degrees = comparison.degrees
    x, line = (np.array(degrees), "-") if degrees else (np.arange(len(table)), "")
    held_out = canvas.finite(table["cv_error"])
    best = list(comparison.fits).index(comparison.best)
    ax.plot(x, table["train_error"], f"s{line}", color=FAINT, label="training")
    spread = canvas.finite(table["cv_stderr"])
    bars = [np.minimum(spread, 0.7 * held_out), spread]
    ax.errorbar(x, held_out, bars, fmt=f"o{line}", color=OTHER, label="cross-validated")
    ax.plot(x[best], held_out[best], ms=17, label="simplest good model", **canvas.STAR)
    if canvas.spans_decades([*held_out, *table["train_error"]], 1):
        ax.set_yscale("log")
        ax.yaxis.set_minor_formatter(NullFormatter())
    if degrees:
        ax.set_xticks(x[:: 1 + len(x) // 20])
    else:
        ax.set_xticks(x, [canvas.text(name) for name in table["model"]], rotation=20, ha="right")
    along = "degree" if degrees else "model"
    return canvas.finished(ax, along, "mean loss", "Errors by model", legend=True)


def _three(comparison: Comparison) -> list[str]:
    """The simplest model, the chosen one and the most complex."""
    names = sorted(comparison.fits, key=lambda name: len(comparison.fits[name].names))
    return sorted({names[0], comparison.best, names[-1]}, key=names.index)


def _draw_model(ax: Axes, fit: Fit | Fits, name: str, colour: str, line: str = "-") -> None:
    require_curve(fit)
    label = f"{canvas.text(name)}: RMSE {fit.rmse:.4g}"
    y = canvas.finite(series(fit.curves()["y"])[0])
    ax.plot(fit.curves()["x"], y, line, label=label, color=colour)


@canvas.figure_of(Comparison)
def fits_together(comparison: Comparison, ax: Axes | None = None) -> Figure:
    """Fitted models over the data."""
    ax, best = canvas.axes(ax), comparison.fits[comparison.best]
    require_curve(best)
    draw_points(ax, best, colour=INK)
    hold_view(ax)
    names = _three(comparison)[:2] if comparison.degrees else list(comparison.fits)[:6]
    for name, colour in zip(names, COLOURS[1:], strict=False):
        style = (BEST, "-") if name == comparison.best else (colour, "--")
        _draw_model(ax, comparison.fits[name], name, *style)
    return fit_figures.finished(ax, best, "The models over the data")


@canvas.figure_of(Comparison)
def fits_side_by_side(comparison: Comparison, ax: Axes | None = None) -> Figure:
    """The chosen model beside the simplest and the most complex."""
    names = _three(comparison)
    views = canvas.panels(ax, len(names))
    for at, (view, name) in enumerate(zip(views, names, strict=True)):
        fit, side = comparison.fits[name], at - names.index(comparison.best)
        require_curve(fit)
        draw_points(view, fit)
        hold_view(view)
        _draw_model(view, fit, name, BEST)
        view.tick_params(labelleft=not at)
        verdict = "chosen" if not side else "underfit" if side < 0 else "overfit"
        y_name = None if at else fit.description.data.y_name
        figure = canvas.finished(view, variables(fit)[0][0], y_name, f"{name[:16]}: {verdict}")
    return figure
