"""What a sweep says about itself."""

from dataclasses import replace

import numpy as np

from gdjax.errors import counted
from gdjax.experiment.sweep_result import Sweep
from gdjax.report.summary import Summary, TextTable, cell_text, frame_table, number

_SHARES = ("converged", "diverged", "reached_lowest")
_MOST_ROWS, _ROWS_OF_MANY, _MOST_POINT_COLUMNS = 30, 16, 4


def _verdict(sweep: Sweep) -> str:
    verdict = f"Swept {counted(len(sweep), 'cell')} over {', '.join(sweep.axes)}."
    if (best := sweep.best) is None:
        return verdict
    row = {name: column[best] for name, column in sweep.columns.items()}
    axes = [name for name in list(row)[: len(sweep.axes)] if row[name] is not None]
    where = ", ".join(f"{name} {cell_text(row[name])}" for name in axes)
    lowest = number(row["cost"])
    return f"{verdict} The lowest cost is {lowest}, reached best in row {best} ({where})."


def _table(sweep: Sweep, whole: str) -> TextTable:
    frame, count = sweep.table, len(sweep)
    results = list(frame.columns[len(sweep.axes) :])
    point = results[1 : results.index("minima")]
    hidden = ["error", "rss", *(point if len(point) > _MOST_POINT_COLUMNS else [])]
    if (frame["status"] == "converged").all():
        hidden.append("status")
    if not (frame["minima"] > 0).any():
        hidden += ["minima", "converged", "reached_lowest"]
    rows = np.linspace(0, count - 1, count if count <= _MOST_ROWS else _ROWS_OF_MANY).round()
    rows = np.unique([*rows.astype(int), sweep.best or 0])
    shown = frame.iloc[rows].drop(columns=hidden, errors="ignore").reset_index(names="row")
    table = frame_table(shown, _SHARES)
    if len(rows) < count:
        return replace(table, omitted=f"{len(rows)} of {count:,} rows; {whole} holds them all")
    return table


def _said(sweep: Sweep, key: str) -> list[str]:
    """What the groups of a fit say of their data, each thing once."""
    return list(dict.fromkeys(s for group in sweep.outline["groups"] for s in group.get(key, ())))


def notes(sweep: Sweep) -> list[str]:
    frame, notes = sweep.table, []
    if pending := int((frame["status"] == "pending").sum()):
        cells = counted(pending, "cell has", "cells have")
        notes.append(f"{cells} not run yet. The same call or command resumes.")
    for reason, count in frame["error"].value_counts().iloc[:5].items():
        notes.append(f"{counted(count, 'cell')} failed: {reason}")
    if hopeless := int((infeasible := frame["status"] == "infeasible").sum()):
        cells = counted(hopeless, "cell")
        notes.append(f"In {cells} no point was feasible; result(row).conflict names the cause.")
    unsettled = int(((frame["converged"] == 0) & ~infeasible).sum())
    if sweep.settings["tol"] != 0 and unsettled:
        cells = counted(unsettled, "cell")
        notes.append(f"In {cells} no run converged; there, cost is the lowest end point.")
    groups = [group for group in sweep.outline["groups"] if not group["error"]]
    # Format 1 says only whether starts were drawn, and a fit draws in other ways too.
    seeded = (g.get("seeded", g["settings"]["drawn"] or "rss" in frame) for g in groups)
    if "seed" in sweep.axes and not any(seeded):
        notes.append(
            "The axis seed changes nothing, as nothing here is random. Equal rows do not show"
            " that the result is stable: give a count of starts to test that."
        )
    return notes + _said(sweep, "notes")


def of_sweep(sweep: Sweep, whole: str = "table") -> Summary:
    """`whole` is where the reader finds all rows."""
    title = f"A sweep of {sweep.settings['title']}"
    facts = _said(sweep, "reading")
    return Summary(title, _verdict(sweep), [_table(sweep, whole)], facts, notes(sweep))
