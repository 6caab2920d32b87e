"""What constraints rule out, shaded on the figures of a cost."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from gdjax.report.canvas import FAILURES
from gdjax.search.result import Result
from gdjax.storage import Record

COLOUR = FAILURES["infeasible"]
_FILL = to_rgba("#E8C9A0", 0.5)
_SHADE: Record = dict(facecolor=_FILL, edgecolor=to_rgba(COLOUR, 0.6), hatch="//", linewidth=0)


def _legend_entry(ax: Axes) -> None:
    ax.fill([], [], label="infeasible", **_SHADE)


def shade_slice(ax: Axes, result: Result, at: int) -> None:
    """Along one parameter, an equality leaves only single points."""
    if "slice_room" not in (samples := result.samples()):
        return
    (inside, *off), x = samples["slice_room"][at], samples["slice_x"][at]
    outside = (inside < 0) | np.any(off, axis=0)
    changes = np.flatnonzero(np.diff(outside))
    edges = np.concatenate([x[:1], (x[changes] + x[changes + 1]) / 2, x[-1:]])[int(~outside[0]) :]
    for low, high in zip(edges[::2], edges[1::2], strict=False):
        ax.axvspan(low, high, **_SHADE)
    if outside.any():
        _legend_entry(ax)


def shade_plane(ax: Axes, result: Result) -> None:
    """An equality is a line."""
    if "grid_room" not in (samples := result.samples()):
        return
    (inside, *off), grid = samples["grid_room"], samples["grid_x"]
    if inside.min() < 0:
        edge = -np.finfo(inside.dtype).tiny
        ax.contourf(*grid, inside, [-2, edge], colors=[_FILL], hatches=["//"], zorder=1.5).set(
            edgecolor=_SHADE["edgecolor"], linewidth=0
        )
        _legend_entry(ax)
    lines = [room for room in (inside, *off) if room.min() < 0 < room.max()]
    for room in lines:
        ax.contour(*grid, room, [0], colors=COLOUR, linewidths=1.2 if room is inside else 2.5)
    if any(room is not inside for room in lines):
        ax.plot([], [], color=COLOUR, lw=2.5, label="equality")
