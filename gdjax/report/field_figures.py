"""Figures of fits whose data are no curve: complex values, and images."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdjax import storage
from gdjax.errors import Error
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.report import canvas
from gdjax.report.canvas import BEST, COLOURS, OTHER
from gdjax.report.fit_figures import variables

_FEWEST_PIXELS, _MOST_HOLES = 8, 0.2  # along each side of an image; its share of empty cells
Pixels = tuple[list[str], np.ndarray, np.ndarray, np.ndarray]  # names; edges; (layer, row, column)


@canvas.figure_of(Fit, Fits)
def nyquist(fit: Fit | Fits, ax: Axes | None = None) -> Figure:
    """The data and the fitted curve in the complex plane."""
    data, curves = fit.description.data, fit.curves()
    if data.y.dtype.kind != "c":
        raise Error("This figure needs a fit of complex data.")
    ax, sign = canvas.axes(ax), -1 if np.nanmedian(data.y.imag) < 0 else 1  # as for an impedance
    for at, rows in enumerate(
        data.members[: len(COLOURS)] if fit.groups else [np.arange(len(data.y))]
    ):
        own = storage.under(f"group{at}", curves) if fit.groups else curves
        y, line = data.y[rows][canvas.thinned(len(rows), 5000)], own.get("y", fit.fitted[rows])
        colours = (COLOURS[at],) * 2 if fit.groups else (OTHER, BEST)
        labels = (canvas.text(fit.groups[at]), None) if fit.groups else ("data", "fit")
        ax.plot(
            y.real.ravel(),
            sign * y.imag.ravel(),
            "o",
            ms=4,
            mew=0,
            color=colours[0],
            label=labels[0],
        )
        style = "-" if "y" in own else "+"
        ax.plot(
            canvas.finite(line.real),
            sign * canvas.finite(line.imag),
            style,
            color=colours[1],
            zorder=1.5,
        )
        ax.lines[-1].set_label(labels[1] or "_")
    ax.set_aspect("equal", adjustable="datalim")
    names = f"Re {data.y_name}", "\N{MINUS SIGN}" * (sign < 0) + f"Im {data.y_name}"
    return canvas.finished(ax, *names, fit.description.title, legend=True)


def pixels(fit: Fit) -> Pixels | None:
    """The data and the fit as pictures, if y is a matrix or two variables form a grid."""
    data, layers = fit.description.data, np.real([fit.description.data.y, fit.fitted])
    x = {name: np.real(data.x[name]) for name in fit.description.variables}
    if fit.groups or data.y.ndim > 2:
        return None
    if len(gridded := [n for n in x if x[n].shape == data.y.shape]) == 2 == len(x) or (
        data.y.ndim == 1 and len(variables(fit)) == 2
    ):
        named = [(n, x[n].ravel()) for n in gridded] if len(gridded) == 2 else variables(fit)
        (u, column), (v, row) = (np.unique(values, return_inverse=True) for _, values in named)
        filled = len(np.unique(row * len(u) + column))
        if min(len(u), len(v)) >= _FEWEST_PIXELS and filled == data.y.size > (
            1 - _MOST_HOLES
        ) * len(u) * len(v):
            images = np.full((2, len(v), len(u)), np.nan)
            images[:, row, column] = layers.reshape(2, -1)
            return [name for name, _ in named], u, v, images
    if data.y.ndim == 1 or min(data.y.shape) < _FEWEST_PIXELS:
        return None
    (name, first), columns = next(iter(x.items())), np.arange(data.y.shape[1])
    if first.ndim == 1 and (np.diff(first) > 0).all():
        return ["column", name], columns, first, layers
    return ["column", "row"], columns, np.arange(len(first)), layers


@canvas.figure_of(Fit)
def image(fit: Fit, ax: Axes | None = None) -> Figure:
    """The data, the fit and the residuals, as images."""
    if (found := pixels(fit)) is None:
        raise Error("This figure needs a y that is a matrix, or two variables that form a grid.")
    (names, u, v, (data, fitted)), views = found, canvas.panels(ax, 3)
    low, high, reach = np.nanmin(data), np.nanmax(data), np.nanmax(np.abs(data - fitted)) or 1
    shown = (
        ("data", data, "viridis", low, high),
        ("fit", fitted, "viridis", low, high),
        ("residual", data - fitted, "RdBu_r", -reach, reach),
    )
    for view, (title, values, colours, least, most) in zip(views, shown, strict=True):
        mesh = view.pcolormesh(
            u, v, canvas.finite(values), cmap=colours, vmin=least, vmax=most, rasterized=True
        )
        view.set_box_aspect(np.clip(len(v) / len(u), 0.5, 1.5))
        bar = view.figure.colorbar(mesh, view.inset_axes((0, 1.04, 1, 0.05)), location="top")
        bar.set_label(title)
        for own in view, bar.ax:
            own.tick_params(labelsize="x-small")
        view.tick_params(labelleft=view is views[0])
        figure = canvas.finished(view, names[0], names[1] if view is views[0] else None)
    return figure
