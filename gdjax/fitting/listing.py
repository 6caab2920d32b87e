"""All that a fit reports as one long table, for printing and for `parameters.csv`."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gdjax.fitting.result import FitResult
from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.storage import Arrays

_CONVERTED = re.compile(
    r"[-+\d\s.,:/%eE]*\d[-+\d\s.,:/%eE]*|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-\s]?\d+|true|false",
    re.I,
)


def _as_label(label: object) -> object:
    """A spreadsheet would make 007 a number, and 1-2 a date."""
    return f"'{label}" if isinstance(label, str) and _CONVERTED.fullmatch(label) else label


def of_each(fit: FitResult) -> set[str]:
    """The names whose first axis is the group or the data set."""
    about, derived = fit.description, fit.quantities.layout
    own = {*about.parameters.own, *(about.layout.leaves_by_name if np.ndim(fit.dof) else ())}
    return own | {name for at, name in enumerate(derived.leaves_by_name) if at in derived.labels}


def listing(fit: FitResult) -> Arrays:
    """A row an entry, with its 95% interval. Of many fits, a fixed value has one row for all."""
    about, found, own = fit.description, fit.estimates, of_each(fit)
    values = fit.params | fit.derived | about.single.fixed
    rows = fit.groups or range(len(found.dof))
    shapes = {name: np.shape(value) for name, value in values.items()}
    labels = {at: rows for at, name in enumerate(values) if name in own}
    layout = replace(Layout.by_name(shapes), labels=labels if fit.groups else {})
    edges = fit.interval()
    marks = np.where(found.at_bound, "at a bound", np.where(found.undetermined, "undetermined", ""))
    if np.ndim(fit.dof):
        marks = np.where(found.success[:, None], marks, np.array(STATUSES)[found.status, None])
    notes = about.layout.unflatten(marks if np.ndim(fit.dof) else marks[0])

    def note(name: str) -> object:
        kind = "tied" if name in about.tied else "derived" if name in fit.derived else "fixed"
        return notes.get(name, kind)

    def column(parts: Mapping[str, Any], kind: type = float) -> np.ndarray:
        each: Iterator[np.ndarray] = (
            np.broadcast_to(np.asarray(parts.get(n, np.nan), kind), s) for n, s in shapes.items()
        )
        return np.concatenate([part.ravel() for part in each])

    groups = (
        np.repeat(np.array(list(map(_as_label, rows)), object), math.prod(shape[1:]))
        if name in own
        else [""] * math.prod(shape)
        for name, shape in shapes.items()
    )
    return {
        "parameter": np.array(layout.names, object),
        **({"group": np.fromiter(itertools.chain(*groups), object)} if own else {}),
        "value": column(values),
        "stderr": column({n: v for n, v in fit.stderr.items() if n not in about.single.fixed}),
        "low95": column({name: pair[0] for name, pair in edges.items()}),
        "high95": column({name: pair[1] for name, pair in edges.items()}),
        "note": column({name: note(name) for name in shapes}, object),
    }
