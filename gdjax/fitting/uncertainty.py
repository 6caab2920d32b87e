"""How well the data determine the parameters: covariances, for one fit or for many."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting.finite import lengths
from gdjax.fitting.residuals import Residuals, Rows, gram
from gdjax.methods.base import default_tol
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.linalg import diagonal, inverse, restrict, sums
from gdjax.problem.objective import Setup
from gdjax.search.terrain import Terrain

LARGEST_COVARIANCE = 10 * LARGEST_DENSE
_PINNED = 1e-3  # of its variance is left to a parameter that a prediction of zero holds
DOUBTFUL = 1e-6  # a smaller pivot leaves the normal equations with too few digits


class Spread(NamedTuple):
    """In the objective's own measure, which is over the fit's level."""

    count: Any  # of the values that are present
    rss: Any  # of residuals over sigma
    total: Any  # the same, about the mean
    unweighted: Any  # the sum of squared residuals over the least sigma
    least_sigma: Any
    cost: Any  # the mean loss
    noise: Any  # sum of squares that estimates the variance; a robust loss discounts outliers
    bend: Any  # the loss's mean curvature beside that of squares
    kept: Any  # a robust loss's mean weight, over which `inverse` has each row's
    neighbours: Any  # the correlation between one residual and the next
    peaked: Any  # the residuals' kurtosis, which one far from the others raises
    free: Any  # not at a bound
    inverse: Any  # of the information matrix, per unit of each parameter
    pivot: Any  # the least, relative to the diagonal: small where parameters trade off


def _at_bound(x: Array, setup: Setup) -> Array:
    near = 8 * jnp.finfo(x.dtype).eps * jnp.abs(x)
    return (x - setup.low <= near) | (setup.high - x <= near)


def _information_weight(objective: Residuals, output: Array, rows: Rows) -> Array:
    if objective.loss.likelihood:
        return rows.weight * objective.loss.terms(output, rows.y, rows.threshold)[2]
    if objective.loss.threshold:  # a row that is rejected tells nothing, however far out in x
        weight = rows.weight * objective.loss.terms(output, 0 * output, rows.threshold)[2]
        return weight / jnp.sum(weight) * objective.counted(rows)
    return rows.weight


def _inverted(matrix: Array, free: Array) -> tuple[Array, Array]:
    matrix = restrict(matrix, free)
    inverted, pivots = inverse(matrix)
    info = jnp.finfo(matrix.dtype)
    resolved = pivots > info.tiny / info.eps**2  # or some of its terms may have underflowed
    return inverted, jnp.min(jnp.where(resolved, pivots / diagonal(matrix), 0))


def spread(objective: Residuals, x: Array, setup: Setup) -> Spread:
    rows, loss = Rows(*setup.data), objective.loss
    misfit = output = objective.output(x, setup)
    if loss.likelihood:
        misfit = (jax.lax.logistic(output) if loss.logit else output) - rows.y
    relative = rows.precision / jnp.max(rows.precision)
    weights = jnp.broadcast_to(rows.weight * relative**2, rows.y.shape)
    mean = jnp.divide(*sums([weights * rows.y, weights]))
    slope, bend = misfit, jnp.ones_like(misfit)
    kept = jnp.ones_like(mean)
    if loss.threshold:  # Huber's (1981) estimate for an M-estimator
        kept = jnp.sum(objective.terms(output, rows)[2]) / 2
        slope, bend = jax.jvp(
            lambda z: loss.terms(z, 0 * z, rows.threshold)[1] / 2, (slope,), (bend,)
        )
    squares = misfit, (rows.y - mean) * rows.precision, misfit / relative, slope, misfit**2
    terms = [rows.weight * part**2 for part in squares]
    terms += [rows.weight * bend, objective.terms(output, rows)[0]]
    count, free = objective.counted(rows), ~_at_bound(x, setup)
    if objective.size <= LARGEST_COVARIANCE:
        weight = _information_weight(objective, output, rows)
        columns = objective.columns(x, setup)
        matrix, _, totals = gram(columns, weight, misfit, terms)
        if loss.likelihood and not loss.logit:  # a prediction of zero is a bound of the loss's own
            held = (output < 0) | ((output > 1) & (loss.name != "poisson"))
            pulls = jnp.asarray(columns) ** 2
            at_zero, usual = pulls @ jnp.where(held, weight, 0), pulls @ jnp.minimum(weight, 1)
            pinned = diagonal(_inverted(matrix, free)[0]) * usual < _PINNED
            free &= ~((at_zero > usual) & pinned)
        inverted, pivot = _inverted(matrix, free)
        if loss.likelihood and not loss.logit:
            # The observed curvature, as Minuit takes it. The expected one is off for low counts.
            observed, least = _inverted(objective.hessian(x, setup)[2] * count, free)
            inverted = jnp.where(least > DOUBTFUL, observed, inverted)
    else:
        totals = sums(terms)
        inverted = jnp.full((1, 1), jnp.nan, x.dtype)
        pivot = jnp.ones_like(mean)
    rss, total, unweighted, slopes, fourths, bends, cost = totals
    bends /= count
    return Spread(
        jnp.asarray(count, x.dtype), rss, total, unweighted, 1 / jnp.max(rows.precision), cost,
        slopes / bends**2, bends, kept, jnp.sum(misfit[1:] * misfit[:-1]) / rss,
        fourths / rss * count / rss, free, inverted, pivot,
    )  # fmt: skip


def _weighted_columns(objective: Residuals, x: Array, setup: Setup) -> Array:
    weight = _information_weight(objective, objective.output(x, setup), Rows(*setup.data))
    return jnp.asarray(objective.columns(x, setup)) * jnp.sqrt(weight)


def directions(columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """From (fit, parameter, value) columns: their lengths; and for columns of length one, the
    singular values and vectors, strongest first."""
    scale = lengths(columns)
    scale = np.where(scale > 0, scale, 1)
    triangle = np.linalg.qr(np.swapaxes(columns / scale[..., None], 1, 2), mode="r")
    return scale, *np.linalg.svd(triangle)[1:]


def careful_inverse(columns: np.ndarray, accuracy: float) -> tuple[np.ndarray, ...]:
    """From (fit, parameter, value) columns: their lengths; the pseudo-inverse of J'J for columns of
    length one; and the directions that J does not see, as rows padded with zeros."""
    scale, values, vectors = directions(columns)
    seen = values > accuracy * values[:, :1]
    kept = vectors * np.where(seen, 1 / np.where(seen, values, 1), 0)[..., None]
    return scale, np.swapaxes(kept, 1, 2) @ kept, vectors * ~seen[..., None]


def is_unseen(blind: np.ndarray) -> np.ndarray:
    """The parameters that take part in a direction that the data does not see."""
    return np.linalg.norm(blind, axis=-2) > 1e-5


@dataclass(frozen=True)
class Errors:
    """A row a fit."""

    spread: Spread
    unit: np.ndarray  # of each parameter, in `spread.inverse`
    undetermined: np.ndarray
    rank: np.ndarray

    def put(self, rows: np.ndarray, other: "Errors", taken: Any = slice(None)) -> None:
        mine, theirs = (jax.tree.leaves(list(vars(errors).values())) for errors in (self, other))
        for whole, part in zip(mine, theirs, strict=True):
            whole[rows] = part[taken]


def estimate(terrain: Terrain, x: np.ndarray, unit: np.ndarray, cell: np.ndarray) -> Errors:
    objective = terrain.objective
    assert isinstance(objective, Residuals)
    unit = np.array(np.broadcast_to(unit, x.shape), objective.dtype).astype(float, copy=False)
    found: Spread = terrain.evaluate(spread, x, unit, cell, objective.size)
    found = Spread(
        *(part if part.dtype == bool else part.astype(float, copy=False) for part in found)
    )
    undetermined, rank = np.zeros(x.shape, bool), found.free.sum(axis=1)
    # Normal equations square the condition number, so doubtful fits are redone from J itself.
    doubtful = np.flatnonzero(
        ~(found.pivot > max(DOUBTFUL, 10 * default_tol(objective.dtype))) & np.isfinite(found.rss)
    )
    eps = np.finfo(objective.dtype).eps
    for rows in np.array_split(
        doubtful, 1 + len(doubtful) * objective.size * objective.count // 2**24
    ):
        if rows.size:
            columns = terrain.evaluate(
                _weighted_columns, x[rows], unit[rows], cell[rows], objective.size,
                lambda columns: ~np.isfinite(columns).all(axis=(1, 2)),
            ).astype(float)  # fmt: skip
            usable = found.free[rows] & np.isfinite(columns).all(axis=2)
            scale, found.inverse[rows], blind = careful_inverse(
                np.where(usable[..., None], columns, 0),
                1e3 * eps if objective.forward else eps**0.5,
            )
            unit[rows] /= scale
            undetermined[rows] = is_unseen(blind)
            rank[rows] = objective.size - blind.any(axis=2).sum(axis=1)
    return Errors(found, unit, undetermined & found.free, rank)
