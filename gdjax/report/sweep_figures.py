"""Figures of a sweep."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, NoNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike

from gdjax.errors import Error, suggest
from gdjax.experiment.sweep_result import Sweep
from gdjax.report import canvas
from gdjax.report.canvas import BEST, COLOURS, FAILURES, OTHER
from gdjax.search.ties import tie
from gdjax.storage import Record

Groups = list[tuple[object, pd.DataFrame]]
_MOST_CELLS, _MOST_STARTS = 400, 400
_OUTCOMES = {"lowest minimum": BEST, "higher minimum": OTHER, **FAILURES}
_LABELS = {share: f"share that {share}" for share in ("converged", "diverged")}
_LABELS |= {"reached_lowest": "share that reached the lowest cost"}
_LABELS |= {"median_steps": "median steps", "cost": "best cost"}


def swept_axes(sweep: Sweep) -> tuple[list[str], list[str]]:
    """The columns that vary: those of numbers, longest first, and the others."""
    table = sweep.table
    varying = [name for name in table.columns[: len(sweep.axes)] if table[name].nunique() > 1]
    numeric = [name for name in varying if table[name].dtype.kind in "iuf" and name != "seed"]
    others = [name for name in varying if name not in numeric]
    return sorted(numeric, key=lambda name: -table[name].nunique()), others


def _along(sweep: Sweep, axis: str | None) -> tuple[str, pd.DataFrame]:
    """A numeric axis, and the rows along it in which the other axes are as in the best cell."""
    numeric, others = swept_axes(sweep)
    if axis is None and not numeric:
        raise Error("This figure needs a swept axis of numbers.")
    axis, table = axis or numeric[0], sweep.table
    if axis not in numeric:
        raise Error(f"The sweep has no axis of numbers {axis!r}. {suggest(axis, numeric)}")
    rows = table[table[axis].notna() & table["converged"].notna()]
    if rows.empty:
        raise Error("No cell along that axis has run.")
    surest = rows.sort_values(["reached_lowest", "median_steps"], ascending=[False, True])
    like = surest.loc[sweep.best if sweep.best in rows.index else surest.index[0]]
    for name in {*numeric, *others} - {axis}:
        rows = rows[(rows[name] == like[name]) | rows[name].isna()]
    rows = rows.drop_duplicates(axis).sort_values(axis)
    return axis, rows.iloc[canvas.thinned(len(rows), _MOST_CELLS)]


def _titled(title: str, sweep: Sweep, axis: str, rows: pd.DataFrame) -> str:
    """`title`, with the values that the other axes are held at."""
    others = [name for part in swept_axes(sweep) for name in part if name != axis]
    held = [f"{name} {rows[name].iloc[0]}" for name in others if rows[name].notna().all()]
    return ", ".join([title, *held])


def _is_log(values: ArrayLike) -> bool:
    values = np.unique(np.asarray(values, float))
    crowded = np.median(values) < 0.6 * (values[0] + values[-1]) / 2
    return canvas.spans_decades(values, 1) and crowded


def _edges(centres: np.ndarray, log: bool) -> np.ndarray:
    values = np.log(centres) if log else np.asarray(centres, float)
    gaps = np.diff(values) if len(values) > 1 else np.ones(1)
    middles = values[:-1] + np.diff(values) / 2
    edges = np.r_[values[0] - gaps[0] / 2, middles, values[-1] + gaps[-1] / 2]
    return np.exp(edges) if log else edges


def _ties(piece: dict[str, np.ndarray], lowest: np.ndarray) -> np.ndarray:
    return tie(piece["minima.cost"], piece["minima.margin"], lowest, piece["minima.margin"])


def _outcome_codes(sweep: Sweep, rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, str | None]:
    """(start, row): a position in `_OUTCOMES`. With one parameter, also its starts and name."""
    picture, starts, name = {}, np.zeros(1), None
    # Minima are of the same problem only where the axis leaves the cost alone.
    same_cost = rows["reached_lowest"].gt(0).sum() > 1
    lowest_of_all = rows["cost"][rows["minima"] > 0].min()
    wanted = "runs.start runs.status runs.minimum minima.c minima.margin effort.starts rows.cost"
    for cells, piece in sweep.pieces(*wanted.split(), rows=rows.index):
        edges = np.concatenate([[0], np.cumsum(piece["effort.starts"])])
        floor = lowest_of_all if same_cost else piece["rows.cost"][piece["minima.cell"]]
        lowest = np.append(_ties(piece, floor), False)
        for at in np.flatnonzero(np.isin(cells, rows.index)):
            runs = slice(edges[at], edges[at + 1])
            status, x = piece["runs.status"][runs], piece["runs.start"][runs]
            code = np.where(status == 0, ~lowest[piece["runs.minimum"][runs]], status + 1)
            ranks = np.linspace(0, len(x) - 1, _MOST_STARTS).round().astype(int)
            order = np.argsort(x[:, 0] if x.shape[1] == 1 else code)[ranks]
            picture[cells[at]] = code[order]
            if x.shape[1] == 1 and np.ptp(x):
                starts, name = x[order, 0], sweep.layout(piece["place"][0]).name(0)
    return np.array([picture[row] for row in rows.index]).T, starts, name


@canvas.figure_of(Sweep)
def outcomes(sweep: Sweep, ax: Axes | None = None, axis: str | None = None) -> Figure:
    """How each start ends along one swept axis.

    With one parameter, runs stand at their starts; with more, they are sorted by outcome.
    """
    ax, (axis, rows) = canvas.axes(ax), _along(sweep, axis)
    codes, starts, name = _outcome_codes(sweep, rows)
    log = _is_log(rows[axis])
    widths = _edges(rows[axis].to_numpy(), log)
    heights = _edges(starts, False) if name else np.linspace(0, 1, _MOST_STARTS + 1)
    colours = ListedColormap(list(_OUTCOMES.values()))
    ax.pcolormesh(widths, heights, codes, cmap=colours, norm=NoNorm(), rasterized=True)
    ax.set_xscale(canvas.scale(log))
    keys = [Patch(color=colour, label=kind) for kind, colour in _OUTCOMES.items()]
    ax.legend(handles=[keys[code] for code in np.unique(codes)], fontsize="small", **canvas.BESIDE)
    title = _titled("How each start ends", sweep, axis, rows)
    return canvas.finished(ax, axis, f"{name} at the start" if name else "share of starts", title)


def telling_column(sweep: Sweep) -> str:
    """The result that varies most tellingly between cells."""
    table = sweep.table
    if (table["reached_lowest"] > 0).sum() > max(1, (table["minima"] > 0).sum() / 4):
        return "reached_lowest" if table["reached_lowest"].nunique() > 1 else "median_steps"
    return "cost"


@canvas.figure_of(Sweep)
def heat_map(sweep: Sweep, ax: Axes | None = None, value: str | None = None) -> Figure:
    """One column of the table over two axes; its median over any others."""
    names = [name for part in swept_axes(sweep) for name in part][:2]
    if len(names) < 2:
        raise Error("This figure needs two swept axes.")
    ax, value = canvas.axes(ax), value or telling_column(sweep)
    if value not in sweep.table:
        raise Error(f"The table has no column {value!r}. {suggest(value, sweep.table.columns)}")
    grid = sweep.table.groupby(names[::-1])[value].median().unstack()
    values = canvas.finite(grid.to_numpy())
    edges = []
    for labels, side, scale in (
        (grid.columns, ax.xaxis, ax.set_xscale),
        (grid.index, ax.yaxis, ax.set_yscale),
    ):
        if labels.dtype.kind in "iuf" and len(labels) > 6:
            edges.append(_edges(labels.to_numpy(), log := _is_log(labels)))
            scale(canvas.scale(log))
        else:
            edges.append(np.arange(len(labels) + 1) - 0.5)
            texts = [canvas.text(f"{v:.3g}" if isinstance(v, float) else v) for v in labels]
            side.set_ticks(range(len(labels)), texts)
    norm = LogNorm() if canvas.spans_decades(values) else None
    mesh = ax.pcolormesh(*edges, values, cmap="cividis", norm=norm, rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=canvas.text(_LABELS.get(value, value)))
    return canvas.finished(ax, names[0], names[1])


def _draw_along(view: Axes, groups: Groups, value: str, axis: str) -> None:
    for at, (name, rows) in enumerate(groups):
        style: Record = {"color": COLOURS[at % 6], "label": canvas.text(name)}
        if rows[axis].isna().all():  # this choice has no such setting
            if np.isfinite(level := float(canvas.finite(rows[value].median()))):
                view.axhline(level, ls="--", **style)
        else:
            line = rows.groupby(axis)[value].median()
            marker = "os^vDPX"[at % 7] if len(line) < 40 else ""
            view.plot(line.index, canvas.finite(line), f"{marker}-", ms=4, **style)


def _draw_in_rows(view: Axes, groups: Groups, value: str, named: bool) -> None:
    for at, (_, rows) in enumerate(groups):
        heights = np.full(len(rows), -at)
        view.plot(canvas.finite(rows[value]), heights, "o", ms=8, color=COLOURS[at % 6])
    view.set_ylim(0.5 - len(groups), 0.5)
    view.set_yticks(-np.arange(len(groups)), [canvas.text(name) * named for name, _ in groups])
    view.grid(axis="y", lw=0.4)


@canvas.figure_of(Sweep)
def side_by_side(sweep: Sweep, ax: Axes | None = None) -> Figure:
    """How the sweep's cells compare, along an axis of numbers if there is one."""
    numeric, others = swept_axes(sweep)
    table = sweep.table[sweep.table["converged"].notna()]
    if table["converged"].any():
        table = table.assign(median_steps=table["median_steps"].where(table["converged"] > 0))
    groups = list(table.groupby(others[0], sort=False))[:14] if others else [("", table)]
    first = "cost" if telling_column(sweep) == "cost" else "reached_lowest"
    for view, value in zip(canvas.panels(ax, 2), (first, "median_steps"), strict=True):
        scale = canvas.scale(value != "reached_lowest" and canvas.spans_decades(table[value], 1))
        left = value == first
        if numeric:
            _draw_along(view, groups, value, numeric[0])
            along = np.unique(sweep.table[numeric[0]].dropna())
            log = _is_log(along)
            # A panel may hold only level lines, which set no limits.
            view.set_xlim(*_edges(along, log)[[0, -1]])
            view.set(xscale=canvas.scale(log), yscale=scale)
            legend = bool(others) and not left
            figure = canvas.finished(view, numeric[0], _LABELS[value], legend=legend)
        else:
            _draw_in_rows(view, groups, value, left)
            view.set_xscale(scale)
            figure = canvas.finished(view, _LABELS[value], others[0] if others and left else None)
    return figure


@canvas.figure_of(Sweep)
def minima_along(
    sweep: Sweep, ax: Axes | None = None, axis: str | None = None, parameter: int = 0
) -> Figure:
    """Where the minima lie as the swept value changes."""
    ax, (axis, rows) = canvas.axes(ax), _along(sweep, axis)
    name, named = "x", set()
    for cells, piece in sweep.pieces("minima.", "rows.cost", rows=rows.index):
        cell = piece["minima.cell"]
        name = sweep.layout(piece["place"][0]).name(parameter)
        best = _ties(piece, piece["rows.cost"][cell])
        for kind, chosen, colour, face in (
            ("local", ~best, OTHER, "white"),
            ("lowest", best, BEST, BEST),
        ):
            if (chosen := chosen & np.isin(cells[cell], rows.index)).any():
                x = rows[axis].loc[cells[cell[chosen]]]
                y = piece["minima.x"][chosen, parameter]
                label = None if kind in named else f"{kind} minimum"
                ax.plot(x, y, "o", color=colour, mfc=face, ms=4, label=label)
                named.add(kind)
    ax.set_xscale(canvas.scale(_is_log(rows[axis])))
    title = _titled("Where the minima lie", sweep, axis, rows)
    return canvas.finished(ax, axis, name, title, legend=True)
