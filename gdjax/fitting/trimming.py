"""A start for the Cauchy loss, which has a minimum wherever a curve meets enough of the rows.

A stretch of bad rows, or one far out in x, leads least squares to the wrong one. So each stretch
is left out in turn, and the fit then repeated on the rows nearest to it: least trimmed squares
(Rousseeuw and Van Driessen, 2006).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gdjax.fitting.guessing import Explorer
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Rows
from gdjax.problem.cells import PerCell, at_cells

_KEPT = 0.55  # of the rows
_STRETCHES, _MOST_COLUMNS, _REFITS, _STEPS = 8, 4, 3, 20


def _parts(regression: Regression) -> Iterator[np.ndarray]:
    """Flags of the values to fit. A stretch may wrap around, to leave out both ends."""
    rows = len(regression.seen.y)
    columns = [c for x in regression.x for c in np.real(x).reshape(rows, -1).T if np.ptp(c)]
    for at, column in enumerate(columns[:_MOST_COLUMNS] or [np.arange(rows)]):
        rank = np.argsort(np.argsort(column, kind="stable")) / rows
        for shift in [(_KEPT - 1) / 2] if at else np.arange(_STRETCHES) / _STRETCHES:
            yield np.repeat((rank + shift) % 1 < _KEPT, regression.count // rows)


def trimmed_fits(search: Explorer, regression: Regression, points: np.ndarray) -> np.ndarray:
    """(cell, 1, parameter): from such `points`, the fit that is closest to most of the rows."""
    setup, cells = search.terrain.setup, np.arange(len(points))
    rows, shape = Rows(*setup.data), (len(cells), regression.count)
    present = np.broadcast_to(np.asarray(at_cells(rows.weight, cells)) > 0, shape)
    count = present.sum(axis=1, keepdims=True)
    last = np.minimum((_KEPT * count).astype(int) + points.shape[-1] // 2, count - 1)
    best, least = points.copy(), np.full(len(cells), np.inf)
    for kept in _parts(regression):
        ends = points
        for _ in range(_REFITS):
            weight = PerCell((kept & present).astype(search.objective.dtype))
            part = replace(search.terrain, setup=setup._replace(data=rows._replace(weight=weight)))
            ends = replace(search, terrain=part).run(ends, cells, _STEPS)[0]
            misfits = np.where(present, np.abs(search.residuals(ends[:, 0], cells)), np.inf)
            edge = np.take_along_axis(np.sort(misfits, axis=1), last, axis=1)
            kept = misfits <= edge
        closer = edge[:, 0] < least
        best[closer], least[closer] = ends[closer], edge[closer, 0]
    return best
