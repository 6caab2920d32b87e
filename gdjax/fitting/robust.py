"""What robust losses need beyond least squares: a threshold, and a start that outliers spare."""

from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.fitting.guessing.explorer import Explorer
from gdjax.fitting.outliers import MAD_TO_SIGMA
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.rows import Rows, with_rows
from gdjax.methods.base import default_tol
from gdjax.problem.cells import PerCell, at_cells
from gdjax.problem.objective import Setup

_KEPT = 0.55  # of the rows: just over half, which is the most robust
_STRETCHES, _MOST_COLUMNS = 8, 4  # that are left out in turn
_REFITS, _STEPS = 3, 20  # two or three refits already tell a good subset from a bad one
_MOST_ROUNDS, _SETTLED = 60, 0.01  # from a poor start, the threshold shrinks for dozens of rounds
_BASELINE = 10  # times below the telling rows' misfit, the median belongs to an exact baseline


def _median_misfit(objective: Residuals, x: Array, setup: Setup) -> Array:
    rows = Rows(*setup.data)
    misfit = jnp.where(rows.weight > 0, jnp.abs(objective.output(x, setup)), jnp.inf)
    order, count = jnp.argsort(misfit), jnp.asarray(objective.counted(rows), jnp.int32)
    typical = (misfit[order[(count - 1) // 2]] + misfit[order[count // 2]]) / 2
    # An exact baseline says nothing of the noise: then ask the rows that set the parameters.
    squares = jnp.nan_to_num(jnp.asarray(objective.columns(x, setup))) ** 2
    shares = jnp.nan_to_num(squares / jnp.sum(squares, axis=1, keepdims=True))
    leverage = jnp.cumsum(jnp.sum(shares, axis=0)[order])
    telling = misfit[order[jnp.argmax(leverage >= leverage[-1] / 2)]]
    y = jnp.where(rows.weight > 0, rows.y, jnp.nan)
    heights = jnp.abs(y - jnp.nanmedian(y)) * rows.precision
    rejected = telling > jnp.nanmax(heights) / 2  # then they are outliers far out in x
    typical = jnp.where((typical < telling / _BASELINE) & ~rejected, telling, typical)
    return jnp.maximum(typical, default_tol(x.dtype) * jnp.nanmean(heights))


def with_threshold(
    regression: Regression, points: np.ndarray, hardware: Hardware
) -> tuple[Setup, np.ndarray]:
    """Set the threshold from the residuals' median size, refitting until it settles.

    `points` is (cell, start, parameter); gives the setup, and where they moved to.
    """
    (cells, each, size), setup = points.shape, regression.setup
    cell, flat = np.repeat(np.arange(cells), each), points.reshape(-1, size)
    unit, previous = regression.units(flat), np.full(cells, np.inf)
    for _ in range(_MOST_ROUNDS):
        misfits = regression.runner(hardware, setup).evaluate(_median_misfit, flat, unit, cell)
        scale = np.fmin.reduce(np.reshape(misfits, (cells, each)), axis=1) * MAD_TO_SIGMA
        scale = np.where(scale > 0, scale * regression.likelihood.threshold, 1)
        if (np.abs(scale - previous) <= _SETTLED * scale).all():
            break
        setup = with_rows(setup, threshold=PerCell(scale) if cells > 1 else scale.reshape(()))
        flat, previous = regression.refitter(hardware, setup).descend(flat, unit, cell).x, scale
    return setup, flat.reshape(points.shape).astype(float)


def _stretches(regression: Regression) -> Iterator[np.ndarray]:
    """Flags of the values to fit. A stretch may wrap around, to leave out both ends."""
    rows = len(regression.data.y)
    columns = [c for x in regression.x for c in np.real(x).reshape(rows, -1).T if np.ptp(c)]
    for at, column in enumerate(columns[:_MOST_COLUMNS] or [np.arange(rows)]):
        rank = np.argsort(np.argsort(column, kind="stable")) / rows
        for shift in [(_KEPT - 1) / 2] if at else np.arange(_STRETCHES) / _STRETCHES:
            yield np.repeat((rank + shift) % 1 < _KEPT, regression.count // rows)


def trimmed_fits(explorer: Explorer, points: np.ndarray) -> np.ndarray:
    """(cell, 1, parameter): from such `points`, the fit that is closest to most of the rows.

    The Cauchy loss has a minimum wherever a curve meets enough of the rows, and a stretch of bad
    ones leads least squares to the wrong one. So each stretch is left out in turn, and the fit is
    repeated on the rows nearest to it: least trimmed squares (Rousseeuw and Van Driessen, 2006).
    """
    runner, regression, cells = explorer.runner, explorer.regression, np.arange(len(points))
    weight = np.asarray(at_cells(Rows(*runner.setup.data).weight, cells))
    present = np.broadcast_to(weight > 0, (len(cells), regression.count))
    count = present.sum(axis=1, keepdims=True)
    last = np.minimum((_KEPT * count).astype(int) + points.shape[-1] // 2, count - 1)
    best, least = points.copy(), np.full(len(cells), np.inf)
    for kept in _stretches(regression):
        ends = points
        for _ in range(_REFITS):
            weight = (kept & present).astype(runner.objective.dtype)
            setup = with_rows(runner.setup, weight=PerCell(weight) if len(cells) > 1 else weight[0])
            ends = explorer.on(setup).run(ends, cells, _STEPS)[0]
            misfits = np.where(present, np.abs(explorer.residuals(ends[:, 0], cells)), np.inf)
            edge = np.take_along_axis(np.sort(misfits, axis=1), last, axis=1)
            kept = misfits <= edge
        closer = edge[:, 0] < least
        best[closer], least[closer] = ends[closer], edge[closer, 0]
    return best
