"""What `sweep` returns."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from gdjax import storage
from gdjax.errors import Error, suggest
from gdjax.experiment.grid import Axis, Group
from gdjax.experiment.job import Piece
from gdjax.experiment.sweep_folder import SweepFolder
from gdjax.methods.base import STATUSES, Stop
from gdjax.problem.layout import Layout
from gdjax.search.errors import stderr_of
from gdjax.search.findings import Findings
from gdjax.search.result import Result
from gdjax.search.ties import tie
from gdjax.shown import Shown
from gdjax.storage import Record

if TYPE_CHECKING:
    import pandas as pd

Live = Callable[[int, Findings, int], Result | None]  # a cell's result, with its cost at hand
_MOST_POINT_COLUMNS, _MOST_ROWS_IN_JSON = 20, 100_000
_SHARES = ("converged", "diverged", "reached_lowest")


def _matches(own: Any, value: Any) -> bool:
    both_real = isinstance(own, float) and isinstance(value, float)
    return math.isclose(own, value) if both_real else own == value


class Sweep(Shown):
    """`table` has a row a cell, and `result(row)` gives that cell's own `Result`."""

    def __init__(
        self, folder: SweepFolder, outline: Record, summaries: list[Piece], live: Live | None = None
    ) -> None:
        self.folder, self.outline, self._live = folder, outline, live
        self._summaries = sorted(summaries, key=lambda piece: piece["place"].tolist())
        grids = (grid.items() for grid in outline["grids"])
        self._grids = [tuple(Axis(name, "", None, v) for name, v in grid) for grid in grids]
        sizes = (math.prod(len(axis.values) for axis in axes) for axes in self._grids)
        self._firsts = np.cumsum([0, *sizes])

    def __reduce__(self) -> tuple[object, ...]:
        return Sweep, (self.folder, self.outline, self._summaries)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @property
    def axes(self) -> list[str]:
        """The names of the swept values."""
        return list(dict.fromkeys(axis.name for axes in self._grids for axis in axes))

    @property
    def settings(self) -> Record:
        """What was asked for and what was chosen, in the first cell that could run."""
        return next(group["settings"] for group in self.outline["groups"] if not group["error"])

    @cached_property
    def _cells(self) -> list[np.ndarray]:
        """For each group, its rows in the table."""
        cells = []
        for entry in self.outline["groups"]:
            grid = entry["grid"]
            positions = tuple(map(np.array, entry["positions"]))
            cells.append(Group(self._grids[grid], positions, self._firsts[grid]).cells())
        return cells

    def _rows_of(self, piece: Piece) -> np.ndarray:
        group, first, last = piece["place"]
        return self._cells[group][first:last]

    def _swept(self) -> Record:
        columns = {name: np.full(len(self), None, object) for name in self.axes}
        for axes, first, last in zip(self._grids, self._firsts, self._firsts[1:], strict=False):
            along = np.unravel_index(np.arange(last - first), [len(axis.values) for axis in axes])
            for axis, positions in zip(axes, along, strict=True):
                columns[axis.name][first:last] = np.fromiter(axis.values, object)[positions]
        return columns

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The table, as a NumPy array a column."""
        found: dict[str, np.ndarray] = {"cost": np.full(len(self), np.nan)}
        point: dict[str, np.ndarray] = {}
        status = np.full(len(self), "pending", object)
        error = np.full(len(self), None, object)

        def put(
            columns: dict[str, np.ndarray], name: str, rows: np.ndarray, values: ArrayLike
        ) -> None:
            if name not in columns:
                columns[name] = np.full(len(self), np.nan)
            columns[name][rows] = values

        for name in "minima", *_SHARES, "median_steps", "margin":
            put(found, name, np.arange(0), 0)
        for group, cells in zip(self.outline["groups"], self._cells, strict=True):
            if group["error"]:
                status[cells], error[cells] = "failed", group["error"]
        for piece in self._summaries:
            rows, values = self._rows_of(piece), storage.under("rows", piece)
            if "error" in piece:
                status[rows], error[rows] = "failed", str(piece["error"])
                continue
            status[rows] = np.array(STATUSES, object)[values.pop("status")]
            x, endings = values.pop("x"), values.pop("endings")
            layout, spread = self.layout(group_at := piece["place"][0]), values.pop("spread", None)
            for at in range(min(x.shape[1], _MOST_POINT_COLUMNS)):
                put(point, layout.name(at), rows, x[:, at])
                if spread is not None:
                    put(point, f"stderr.{layout.name(at)}", rows, stderr_of(spread)[:, at])
            derived = self.outline["groups"][group_at].get("derived", [])[:_MOST_POINT_COLUMNS]
            for name, column in zip(derived, values.pop("derived", x).T, strict=False):
                put(point, name, rows, column)
            runs = endings.sum(axis=1)
            values["converged"] = endings[:, Stop.CONVERGED] / runs
            values["diverged"] = endings[:, Stop.DIVERGED] / runs
            values["reached_lowest"] = values.pop("at_best") / runs
            for name, column in values.items():
                put(found, name, rows, column)
        margin = found.pop("margin")
        minima = np.where(found["minima"] > 0, found["cost"], np.inf)
        lowest = minima.argmin()
        with np.errstate(invalid="ignore"):
            found["reached_lowest"] *= tie(minima, margin, minima[lowest], margin[lowest])
        if not np.isnan(found["minima"]).any():
            found["minima"] = found["minima"].astype(int)
        results = {**found, "status": status, "error": error}
        swept = {"over." * (name in results) + name: v for name, v in self._swept().items()}
        point = {"x." * (name in results | swept) + name: v for name, v in point.items()}
        return {**swept, "cost": found["cost"], **point, **results}

    @cached_property
    def table(self) -> "pd.DataFrame":
        """The swept values; the best cost and point; the number of minima; the shares of runs
        that converged, diverged and reached the sweep's lowest minimum; and median steps."""
        import pandas as pd

        return pd.DataFrame(self.columns).infer_objects()

    def to_frame(self) -> "pd.DataFrame":
        return self.table

    @property
    def finished(self) -> bool:
        return not (self.columns["status"] == "pending").any()

    @property
    def notes(self) -> list[str]:
        """What to doubt, and what to try next."""
        from gdjax.report.sweep_summary import notes

        return notes(self)

    @property
    def best(self) -> int | None:
        """The row with the lowest cost; among ties, the surest and then the quickest."""
        cost, reached = self.columns["cost"], self.columns["reached_lowest"]
        if not np.isfinite(cost).any():
            return None
        lowest = int(np.argmin(np.where(np.isfinite(cost), cost, np.inf)))
        if not reached[lowest] > 0:  # an unfinished run went below every minimum
            return lowest
        return int(np.lexsort((self.columns["median_steps"], -reached))[0])

    def layout(self, group: int) -> Layout:
        return Layout.from_plain(self.outline["layouts"][self.outline["groups"][group]["layout"]])

    def pieces(self, *prefixes: str, rows: ArrayLike) -> Iterator[tuple[np.ndarray, Piece]]:
        """For each block with some of `rows`: its own rows, and its arrays with `prefixes`."""
        for piece in self._summaries:
            if "error" not in piece and np.isin(self._rows_of(piece), rows).any():
                path = self.folder.piece_path(piece["place"])
                yield self._rows_of(piece), storage.read_arrays(path, ("place", *prefixes))

    def _find_row(self, values: Mapping[str, Any]) -> int:
        chosen, swept = np.ones(len(self), bool), self._swept()
        for name, value in values.items():
            names = [axis for axis in swept if name in (axis, axis.partition(".")[2])]
            if not names:
                raise Error(f"The sweep has no axis {name!r}. {suggest(name, swept)}")
            chosen &= [_matches(own, value) for own in swept[names[0]]]
        if chosen.sum() != 1:
            cause = f"{chosen.sum()} cells match {dict(values)}."
            raise Error(f"{cause} Give a value for each axis, or a row.")
        return int(chosen.argmax())

    def result(self, row: int | None = None, /, **values: Any) -> Result:
        """One cell's search, by its row in `table` or by its swept values."""
        row = self._find_row(values) if row is None else range(len(self))[row]
        if (found := next(self.pieces("", rows=row), None)) is None:
            reason = self.columns["error"][row] or "it has not run yet."
            raise Error(f"Cell {row} has no result: {reason}")
        rows, arrays = found
        (group, first, _), at = arrays["place"], int(np.argmax(rows == row))
        findings = Findings.from_arrays(arrays).of_cell(at)
        if self._live is not None and (live := self._live(group, findings, first + at)) is not None:
            return live
        settings = dict(self.outline["groups"][group]["settings"])
        settings |= {k: v[row] for k, v in self.columns.items() if settings.get(k) == "swept"}
        spread = arrays["rows.spread"][at] if "rows.spread" in arrays else None
        return Result(
            findings,
            self.layout(group),
            arrays["bounds"],
            lambda: (settings, []),
            dict,
            None,
            spread,
        )

    __getitem__ = result

    def to_record(self) -> Record:
        """The contents of `result.json`."""
        rows, named = None, self.columns
        if len(self) <= _MOST_ROWS_IN_JSON:
            columns = [v.tolist() if v.dtype == "O" else storage.plain(v) for v in named.values()]
            cells = zip(*columns, strict=True)
            rows = storage.Plain(dict(zip(named, row, strict=True)) for row in cells)
        about = {key: getattr(self, key) for key in ("axes", "finished", "best")}
        return {"type": "sweep", **about, "table": rows}

    def write_tables(self, folder: Path) -> None:
        storage.write_text(folder / "table.csv", storage.to_csv(self.columns))
        storage.write_text(folder / storage.RECORD, storage.to_json(self.to_record()))

    def save(self, folder: storage.Folder) -> Path:
        """Copy the sweep to a new folder, which `gdjax.load` reads back."""
        target = SweepFolder(folder)
        self.folder.copy_to(target)
        self.write_tables(target.path)
        return target.path
