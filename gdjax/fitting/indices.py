"""Columns of whole numbers that a model's function indexes with."""

import itertools
import re
from dataclasses import replace

import numpy as np

from gdjax.errors import Error
from gdjax.fitting.regression import Regression

_MOST_TRIED = 100  # sets of columns, smallest first


def with_indices(regression: Regression) -> Regression:
    """Only those that must be become integers, with which t**-1 or 10**t would be wrong."""
    columns = zip(regression.model.columns, regression.x, strict=True)
    if not regression.model.is_own_code:
        return regression
    if not (whole := [name for name, x in columns if np.isrealobj(x) and (np.rint(x) == x).all()]):
        return regression
    try:
        return replace(regression, earlier=regression.trace)
    except Error as failure:
        if not re.search("index|indices", str(failure), re.I):
            raise
        first = failure
    sets = (some for size in range(len(whole)) for some in itertools.combinations(whole, size + 1))
    for some in *itertools.islice(sets, _MOST_TRIED), tuple(whole):
        other = replace(regression, model=replace(regression.model, whole=some))
        try:
            return replace(other, earlier=other.traced_anew())
        except Error as failure:  # a later mistake shows only once the index is mended
            first = failure if "integer" in str(first) and "integer" not in str(failure) else first
    raise first
