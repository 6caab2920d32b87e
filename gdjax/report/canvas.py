"""What all figures share: axes, colours that survive colour blindness, labels that stay text."""

import functools
import math
from collections.abc import Callable
from typing import TypeVar, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec, SubplotSpec
from matplotlib.ticker import FixedLocator
from mpl_toolkits.mplot3d import Axes3D
from numpy.typing import ArrayLike

from gdjax.errors import Error
from gdjax.report.privacy import without_folders
from gdjax.shown import Shown
from gdjax.storage import Record

Drawing = Callable[..., Figure]
Draws = TypeVar("Draws", bound=Callable[..., object])

# Okabe and Ito's palette, with the best minimum's colour first.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#F0E442")
BEST, OTHER, INK, FAINT = COLOURS[0], COLOURS[1], "#222222", "#999999"
FAILURES = {"saddle": "#555555", "stalled": "#777777", "max_steps": "#C8C8C8"}
FAILURES |= {"diverged": "#000000", "non_finite": "#E6E6E6", "infeasible": "#8C6D46"}
STAR: Record = {"marker": "*", "ls": "", "color": BEST, "mec": "white", "zorder": 5}
RING: Record = {"marker": "o", "ls": "", "mfc": "white", "mec": INK, "zorder": 4}
BESIDE: Record = dict(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False)  # for a legend
SIZE = (7.0, 4.6)
MOST_POINTS = 20_000


def figure_of(*kinds: type[Shown]) -> Callable[[Draws], Draws]:
    """Have a figure refuse results of other kinds."""

    def guarded(drawing: Draws) -> Draws:
        @functools.wraps(drawing)
        def checked(result: Shown, *others: object, **settings: object) -> object:
            if not isinstance(result, kinds):
                names = " or a ".join(kind.__name__ for kind in kinds)
                wanted = f"{drawing.__name__} draws a {names}, not a {type(result).__name__}."
                raise Error(f"{wanted} plot() chooses a figure that suits it.")
            return drawing(result, *others, **settings)

        return cast(Draws, checked)

    return guarded


def text(label: object) -> str:
    """The user's words, which matplotlib must read neither as mathematics nor as hidden."""
    shown = without_folders(str(label)).replace("$", r"\$")
    shown = shown if len(shown) <= 60 else f"{shown[:57].rstrip(chr(92))}..."
    return f" {shown}" if shown.startswith("_") else shown


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=SIZE, layout="constrained")[1]
    return ax


def _place(ax: Axes) -> SubplotSpec:
    if (spec := ax.get_subplotspec()) is not None:
        return spec
    box = ax.get_position()
    return GridSpec(1, 1, cast(Figure, ax.figure), box.x0, box.y0, box.x1, box.y1)[0]


def solid(ax: Axes | None) -> Axes3D:
    """Three-dimensional axes in the place of `ax`."""
    ax = axes(ax)
    if ax.name == "3d":
        return ax
    figure, place = ax.figure, _place(ax)
    ax.remove()
    return figure.add_subplot(place, projection="3d", computed_zorder=False)


def panels(
    ax: Axes | None, count: int, columns: int = 3, heights: list[int] | None = None
) -> list[Axes]:
    """`count` axes in the place of `ax`, which becomes the first."""
    ax, columns = axes(ax), min(columns, count)
    grid = _place(ax).subgridspec(math.ceil(count / columns), columns, height_ratios=heights)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[at]) for at in range(1, count))]


def finished(
    ax: Axes, x: object = None, y: object = None, title: str = "", legend: bool | str = False
) -> Figure:
    """Label the axes, and give the figure. A text as `legend` is its title."""
    for label, put in (x, ax.set_xlabel), (y, ax.set_ylabel):
        if label is not None:
            put(text(label))
    if title:
        ax.set_title(text(title), loc="left", fontsize="medium")
    if ax.name != "3d":
        ax.spines[["top", "right"]].set_visible(False)
    if legend and (count := len(ax.get_legend_handles_labels()[0])):
        place = BESIDE if count > 4 else {"loc": "best", "framealpha": 0.85}
        heading = text(legend) if isinstance(legend, str) else None
        ax.legend(fontsize="small", title=heading, title_fontsize="small", **place)
    return cast(Figure, ax.get_figure(root=True))


def is_leftmost(ax: Axes) -> bool:
    return not _place(ax).colspan.start


def thinned(count: int, most: int = MOST_POINTS) -> np.ndarray:
    """At most `most` of `count` positions, evenly spread."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def finite(values: ArrayLike) -> np.ndarray:
    """With NaN, which is not drawn, for what would overflow an axis."""
    values = np.asarray(values, float)
    return np.where(np.abs(values) < 1e100, values, np.nan)


def scale(log: object) -> str:
    return "log" if log else "linear"


def log_axis_with_zero(ax: Axes, first: float, last: float) -> None:
    """A short linear stretch below `first` gives dose 0 its place."""
    ax.set_xscale("symlog", linthresh=first, linscale=0.4)
    decades = 10.0 ** np.arange(np.floor(np.log10(first)), np.log10(last) + 1)
    between = np.outer(decades, np.arange(2, 10)).ravel()
    ax.xaxis.set_major_locator(
        FixedLocator([0, *decades[decades >= first][:: 1 + len(decades) // 10]])
    )
    ax.xaxis.set_minor_locator(FixedLocator(between[between >= first].tolist()))


def spans_decades(values: ArrayLike, decades: float = 2) -> bool:
    values = np.asarray(values, float)
    values = values[np.isfinite(values)]
    return bool(values.size and values.min() > 0 and values.max() > 10**decades * values.min())


def cost_axis(ax: Axes, costs: np.ndarray, lowest: float) -> tuple[np.ndarray, str]:
    """Costs as they are best shown, and their label: where a few dwarf the rest, on a log scale."""
    costs = finite(costs)
    above = costs - lowest
    rises = above[above > 0]
    dwarfed = rises.size and rises.max() >= 100 * np.median(rises)
    if not dwarfed or np.nanmin(above) < -1e-9 * rises.max():
        return costs, "cost"
    ax.set_yscale("log")
    floor = max(rises.min(), 1e-16 * abs(lowest), 1e-18 * np.median(rises))
    return np.maximum(above, floor), "cost" if abs(lowest) <= floor else "cost above the lowest"
