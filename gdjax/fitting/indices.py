"""Columns of whole numbers that a model's function indexes with."""

import contextlib
from dataclasses import replace

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.regression import Regression


def _with_whole(regression: Regression, whole: list[str]) -> Regression:
    other = replace(regression, model=replace(regression.model, whole=tuple(whole)))
    other.traced_anew()
    return other


def with_indices(regression: Regression) -> Regression:
    """Only the columns that must be integers become so, since t**-1 or 10**t would then be wrong."""
    columns = zip(regression.model.columns, regression.x, strict=True)
    if not regression.model.is_own_code:
        return regression
    if not (whole := [name for name, x in columns if np.isrealobj(x) and (np.rint(x) == x).all()]):
        return regression
    try:
        return replace(regression, earlier=regression.trace)
    except Error as failure:
        if "index" not in str(failure).lower() and "indices" not in str(failure).lower():
            raise
    found = _with_whole(regression, whole)
    for name in whole if len(whole) > 1 else ():
        with contextlib.suppress(Error):
            found = _with_whole(regression, [other for other in found.model.whole if other != name])
    return found
