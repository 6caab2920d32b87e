"""Results as pandas tables."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from gdjax.errors import Error
from gdjax.fitting.many import Fits
from gdjax.problem.layout import Layout
from gdjax.search.result import Result

_MOST_COLUMNS = 1000


def point_columns(
    names: Sequence[str], points: np.ndarray, taken: Collection[str]
) -> dict[str, np.ndarray]:
    """A column a parameter. One whose name is `taken` by another column gets the prefix `x.`."""
    return {f"x.{name}" if name in taken else name: points[:, at] for at, name in enumerate(names)}


def of_result(result: Result, table: str) -> pd.DataFrame:
    findings, layout = result.findings, result.layout
    names = [layout.name(at) for at in range(min(layout.size, _MOST_COLUMNS))]
    if table == "minima":
        fields = ("cost", "at_bound", "flat", "count", "share")
        rest = {field: [getattr(minimum, field) for minimum in result.minima] for field in fields}
        points = point_columns(names, findings.minima.x, {"kind", *rest})
        return pd.DataFrame({"kind": [minimum.kind for minimum in result.minima], **points, **rest})
    if table == "runs":
        rest = {key: getattr(result.runs, key) for key in ("cost", "steps", "status", "minimum")}
        starts = point_columns([f"start.{name}" for name in names], findings.runs.start, ())
        return pd.DataFrame({**starts, **point_columns(names, findings.runs.x, rest), **rest})
    raise Error(f"table must be 'minima' or 'runs', not {table!r}.", "table")


def of_fits(fits: Fits) -> pd.DataFrame:
    rest = {field: getattr(fits, field) for field in ("rss", "rmse", "r2", "aic", "status")}
    errors = point_columns([f"stderr.{name}" for name in fits.names], fits.estimates.stderr, ())
    values, layout = point_columns(fits.names, fits.estimates.values, rest), fits.quantities.layout
    for name in [name for at, name in enumerate(layout.leaves_by_name) if at in layout.labels]:
        own = (fits.params | fits.derived)[name]
        names = Layout.by_name({name: own.shape[1:]}).names
        values |= point_columns(names, own.reshape(len(fits), -1), rest)
        errors |= point_columns(
            [f"stderr.{n}" for n in names], fits.stderr[name].reshape(len(fits), -1), ()
        )
    index = pd.Index(fits.groups, name=fits.description.data.by) if fits.groups else None
    return pd.DataFrame(values | errors | rest, index)
