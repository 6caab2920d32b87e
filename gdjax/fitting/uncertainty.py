"""How well the data determine the parameters: covariances, for one fit or for many."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting.residuals import Residuals, Rows, gram
from gdjax.methods.base import default_tol
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.linalg import diagonal, inverse, restrict, sums
from gdjax.problem.objective import Setup
from gdjax.search.terrain import Terrain

LARGEST_COVARIANCE = 10 * LARGEST_DENSE
_CERTAIN = 1e9  # the weight of a predicted count or chance that is all but zero
DOUBTFUL = 1e-6  # a smaller pivot leaves the normal equations with too few digits


class Spread(NamedTuple):
    rss: Any  # of residuals over sigma
    total: Any  # the same, about the mean
    unweighted: Any  # the sum of squared residuals
    cost: Any  # the mean loss
    noise: Any  # sum of squares that estimates the variance; a robust loss discounts outliers
    neighbours: Any  # the correlation between one residual and the next
    free: Any  # not at a bound
    inverse: Any  # of the information matrix
    pivot: Any  # the least, relative to the diagonal: small where parameters trade off


def _at_bound(x: Array, setup: Setup) -> Array:
    near = 8 * jnp.finfo(x.dtype).eps * jnp.abs(x)
    return (x - setup.low <= near) | (setup.high - x <= near)


def _information_weight(objective: Residuals, fitted: Array, rows: Rows) -> Array:
    if objective.loss.likelihood:
        return objective.loss.terms(fitted, rows.y, rows.threshold)[2]
    return rows.precision**2


def spread(objective: Residuals, x: Array, setup: Setup) -> Spread:
    rows, loss = Rows(*setup.data), objective.loss
    fitted = objective.predict(x, setup)
    plain = (jax.lax.logistic(fitted) if loss.logit else fitted) - rows.y
    misfit = plain * rows.precision
    weights = jnp.broadcast_to(rows.precision**2, rows.y.shape)
    mean = jnp.divide(*sums([weights * rows.y, weights]))
    slope, bend = misfit, jnp.ones_like(misfit)
    if loss.threshold:  # Huber's (1981) estimate for an M-estimator
        slope, bend = jax.jvp(lambda z: loss.terms(z, 0 * z, rows.threshold)[1], (slope,), (bend,))
    terms = [misfit**2, weights * (rows.y - mean) ** 2, plain**2, objective.terms(fitted, rows)[0]]
    terms += [slope**2, bend]
    free = ~_at_bound(x, setup)
    if objective.size <= LARGEST_COVARIANCE:
        weight = _information_weight(objective, fitted, rows)
        columns = objective.columns(x, setup)
        matrix, _, totals = gram(columns, weight, misfit, terms)
        if loss.likelihood:  # a prediction of zero is a bound that the loss itself sets
            at_zero = jnp.asarray(columns) ** 2 @ jnp.where(weight > _CERTAIN, weight, 0)
            free &= ~(at_zero > diagonal(matrix) / 2)
        matrix = restrict(matrix, free)
        inverted, pivots = inverse(matrix)
        pivot = jnp.min(jnp.where(pivots > 0, pivots / diagonal(matrix), 0))
    else:
        totals = sums(terms)
        inverted = jnp.full((1, 1), jnp.nan, x.dtype)
        pivot = jnp.ones_like(mean)
    rss, total, unweighted, cost, slopes, bends = totals
    noise = slopes / (bends / misfit.size) ** 2
    neighbours = jnp.sum(misfit[1:] * misfit[:-1]) / rss
    return Spread(rss, total, unweighted, cost, noise, neighbours, free, inverted, pivot)


def _weighted_columns(objective: Residuals, x: Array, setup: Setup) -> Array:
    weight = _information_weight(objective, objective.predict(x, setup), Rows(*setup.data))
    return jnp.asarray(objective.columns(x, setup)) * jnp.sqrt(weight)


def careful_inverse(
    columns: np.ndarray, accuracy: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pseudo-inverse of J'J from (fit, parameter, value) columns; the directions that J does
    not see, as rows padded with zeros; and each parameter's scale in those."""
    norms = np.linalg.norm(columns, axis=2)
    scale = np.where(norms > 0, norms, 1)
    triangle = np.linalg.qr(np.swapaxes(columns / scale[..., None], 1, 2), mode="r")
    _, values, vectors = np.linalg.svd(triangle)
    seen = values > accuracy * values[:, :1]
    kept = vectors * np.where(seen, 1 / np.where(seen, values, 1), 0)[..., None] / scale[:, None]
    return np.swapaxes(kept, 1, 2) @ kept, vectors * ~seen[..., None], scale


def is_unseen(blind: np.ndarray) -> np.ndarray:
    """The parameters that take part in a direction that the data does not see."""
    return np.linalg.norm(blind, axis=-2) > 1e-5


@dataclass(frozen=True)
class Errors:
    """A row a fit."""

    spread: Spread
    covariance: np.ndarray  # finite; it leaves out what is undetermined or at a bound
    undetermined: np.ndarray
    dof: np.ndarray
    variance: np.ndarray  # of one value over its sigma

    @classmethod
    def of(
        cls, found: Spread, undetermined: np.ndarray, rank: np.ndarray, count: int, known: bool
    ) -> "Errors":
        """With a `known` noise level, the residuals do not rescale the errors."""
        dof = count - rank
        variance = np.ones(len(dof)) if known else found.noise / np.where(dof > 0, dof, np.nan)
        covariance = found.inverse * variance[:, None, None]
        if not found.free.all() and covariance.shape[1] == found.free.shape[1]:
            covariance = np.where(found.free[:, :, None] & found.free[:, None], covariance, 0)
        return cls(found, covariance, undetermined & found.free, dof, variance)

    def put(self, rows: np.ndarray, other: "Errors") -> None:
        for mine, theirs in zip(
            *(jax.tree.leaves(list(vars(e).values())) for e in (self, other)), strict=True
        ):
            mine[rows] = theirs


def estimate(
    terrain: Terrain, x: np.ndarray, unit: np.ndarray, cell: np.ndarray, known: bool
) -> Errors:
    objective = terrain.objective
    assert isinstance(objective, Residuals)
    found: Spread = terrain.evaluate(spread, x, unit, cell, objective.size)
    undetermined, rank = np.zeros(x.shape, bool), found.free.sum(axis=1)
    # Normal equations square the condition number, so doubtful fits are redone from J itself.
    doubtful = np.flatnonzero(
        ~(found.pivot > max(DOUBTFUL, 10 * default_tol(objective.dtype))) & np.isfinite(found.rss)
    )
    exact = objective.forward and not objective.patched
    if exact and doubtful.size and np.isnan(found.inverse[doubtful]).any():
        columns = terrain.evaluate(
            _weighted_columns, x[doubtful[:8]], 1.0, cell[doubtful[:8]], objective.size
        )
        if not np.isfinite(columns).all():
            terrain.objective = objective.with_patches()
            return estimate(terrain, x, unit, cell, known)
    eps = np.finfo(objective.dtype).eps
    accuracy = 1e3 * eps if exact else eps**0.5
    for rows in np.array_split(
        doubtful, 1 + len(doubtful) * objective.size * objective.count // 2**24
    ):
        if rows.size:
            units = np.broadcast_to(unit, x.shape)[rows]
            columns = terrain.evaluate(
                _weighted_columns, x[rows], units, cell[rows], objective.size
            )
            usable = found.free[rows] & np.isfinite(columns).all(axis=2)
            found.inverse[rows], blind, _ = careful_inverse(
                np.where(usable[..., None], columns, 0), accuracy
            )
            undetermined[rows] = is_unseen(blind)
            rank[rows] = objective.size - blind.any(axis=2).sum(axis=1)
    return Errors.of(found, undetermined, rank, objective.count, known)
