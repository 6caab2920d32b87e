"""Results as pandas tables."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gdjax.errors import Error

_MOST_COLUMNS = 1000


def point_columns(
    names: Sequence[str], points: np.ndarray, taken: Collection[str]
) -> dict[str, Any]:
    """A column a parameter. One whose name is `taken` by another column gets the prefix `x.`."""
    return {f"x.{name}" if name in taken else name: points[:, at] for at, name in enumerate(names)}


def of_result(result: Any, table: str) -> pd.DataFrame:
    survey, layout = result.survey, result.layout
    names = [layout.name(at) for at in range(min(layout.size, _MOST_COLUMNS))]
    if table == "minima":
        fields = ("cost", "at_bound", "flat", "count", "share")
        rest = {field: [getattr(minimum, field) for minimum in result.minima] for field in fields}
        points = point_columns(names, survey.minima.x, {"kind", *rest})
        return pd.DataFrame({"kind": [minimum.kind for minimum in result.minima], **points, **rest})
    if table == "runs":
        rest = {
            field: getattr(result.runs, field) for field in ("cost", "steps", "status", "minimum")
        }
        starts = point_columns([f"start.{name}" for name in names], survey.runs.start, ())
        return pd.DataFrame({**starts, **point_columns(names, survey.runs.x, rest), **rest})
    raise Error(f"table must be 'minima' or 'runs', not {table!r}.", "table")


def of_fits(fits: Any) -> pd.DataFrame:
    rest = {field: getattr(fits, field) for field in ("rss", "rmse", "r2", "aic", "status")}
    errors = point_columns([f"stderr.{name}" for name in fits.names], fits.estimates.stderr, ())
    return pd.DataFrame(
        {**point_columns(fits.names, fits.estimates.values, rest), **errors, **rest}
    )
