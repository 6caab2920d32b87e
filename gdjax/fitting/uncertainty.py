"""How well the data determine the parameters, in each cell."""

from collections.abc import Callable
from typing import Generic, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.evaluate import apply
from gdjax.fitting.groups import blocks
from gdjax.fitting.groups.blocks import UNSEEN
from gdjax.fitting.likelihoods import Terms
from gdjax.fitting.residuals import Residuals, gram
from gdjax.fitting.rows import Rows
from gdjax.methods.base import Numbers, default_tol
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.forms import Arrow
from gdjax.methods.linalg import diagonal, inverse, restrict, sums
from gdjax.problem.objective import Setup
from gdjax.search.active import active_normals, tangents
from gdjax.search.runner import Runner

NUMBERS_AT_ONCE = 1 << 24  # of Jacobians or resamplings: some hundred megabytes
DOUBTFUL = 1e-6  # a smaller pivot leaves the normal equations with too few digits
LARGEST_COVARIANCE = 10 * LARGEST_DENSE  # parameters; 32 MB
_NOUGHT = 1e-12  # of the change of a parameter that would spoil the fit
_PINNED = 1e-3  # of its variance is left to a parameter that a prediction of zero holds


class Moments(NamedTuple, Generic[Numbers]):
    """Sums over the values, in the objective's own measure, which is over the fit's level."""

    rss: Numbers  # of residuals over sigma
    total: Numbers  # the same, about the mean
    unweighted: Numbers  # of squared residuals over the least sigma
    fourths: Numbers  # of the residuals' fourth powers
    slopes: Numbers  # of the loss's squared slope, in which a robust one discounts outliers
    bends: Numbers  # of the loss's curvature beside that of squares
    cost: Numbers
    neighbours: Numbers  # of one residual times the next
    present: Numbers  # how many values
    kept: Numbers  # a robust loss's mean weight, over which the information has each row's
    least_sigma: Numbers


class _Information(NamedTuple):
    """Per unit of each parameter. The last three are for a likelihood with a wall at zero."""

    matrix: Array
    free: Array  # not at a bound
    observed: Array | None = None
    at_wall: Array | None = None  # the diagonal's part from predictions of zero
    usual: Array | None = None  # what the diagonal would be without those


class Errors(NamedTuple):
    """A row a cell."""

    moments: Moments[np.ndarray]
    free: np.ndarray
    inverse: np.ndarray  # of the information, per `unit`
    pivot: np.ndarray  # the least, relative to the diagonal: small where parameters trade off
    unit: np.ndarray
    undetermined: np.ndarray
    rank: np.ndarray
    active: np.ndarray | None = None  # of the constraints' rows
    walled: np.ndarray | None = None  # the parameters in an inequality that is active


def squares(
    misfit: Numbers, rows: Rows, sums: Callable[[list[Numbers]], list[Numbers]]
) -> tuple[list[Numbers], Numbers]:
    """The terms of the first four `Moments`, and the sum over neighbours. A gap's misfit is 0."""
    relative = rows.precision / rows.precision.max()
    weighted, weights = sums([rows.weight * relative**2 * rows.y, rows.weight * relative**2])
    mean = weighted / weights
    parts = misfit, (rows.y - mean) * rows.precision, misfit / relative, misfit**2
    return [rows.weight * part**2 for part in parts], (misfit[1:] * misfit[:-1]).sum()


def _worth(objective: Residuals, terms: Terms, rows: Rows) -> Array:
    """The information over J'WJ. A row that a robust loss rejects tells nothing."""
    likelihood = objective.likelihood
    total = jnp.sum(terms[2]) if likelihood.threshold else 1 if likelihood.deviance else 2
    return jnp.asarray(objective.counted(rows) / total, terms[0].dtype)


def _measure(objective: Residuals, x: Array, setup: Setup) -> tuple[Moments, _Information]:
    rows, likelihood, one = Rows(*setup.data), objective.likelihood, jnp.ones((), x.dtype)
    misfit = output = objective.output(x, setup)
    if likelihood.deviance:
        misfit = (jax.lax.logistic(output) if likelihood.logit else output) - rows.y
        misfit *= (rows.weight > 0) * rows.precision
    cost, _, weight = terms = objective.terms(output, rows)
    slope, bend, kept, count = misfit, jnp.ones_like(misfit), one, objective.counted(rows) * one
    if likelihood.threshold:  # Huber's (1981) estimate for an M-estimator
        kept = jnp.sum(weight) / 2
        slope, bend = jax.jvp(
            lambda z: likelihood.terms(z, 0 * z, rows.threshold)[1] / 2, (slope,), (bend,)
        )
    parts, neighbours = squares(misfit, rows, sums)
    if objective.orthogonal:
        parts[2] = squares(objective.vertical(x, setup), rows, sums)[0][2]
    parts += [rows.weight * slope**2, rows.weight * bend, cost]
    near = 8 * jnp.finfo(x.dtype).eps * jnp.abs(x)
    free = ~((x - setup.low <= near) | (setup.high - x <= near))
    if objective.width > LARGEST_COVARIANCE:
        totals, found = sums(parts), _Information(jnp.full((1, 1), jnp.nan, x.dtype), free)
    elif isinstance(objective.form, Arrow):
        matrix = jnp.asarray(objective.gauss_newton(x, setup).matrix) * _worth(
            objective, terms, rows
        )
        curved = likelihood.deviance and not likelihood.logit
        observed = objective.observed(x, setup) * count if curved else None
        totals, found = sums(parts), _Information(matrix, free, observed)
    else:
        columns, weight = objective.columns(x, setup), weight * _worth(objective, terms, rows)
        matrix, _, totals = gram(columns, weight, misfit, parts)
        found = _Information(matrix, free)
        if likelihood.deviance and not likelihood.logit:
            pulls, observed = jnp.asarray(columns) ** 2, objective.observed(x, setup) * count
            at_wall = pulls @ jnp.where(likelihood.allows(output), 0, weight)
            found = _Information(matrix, free, observed, at_wall, pulls @ jnp.minimum(weight, 1))
    return Moments(*totals, neighbours, count, kept, 1 / jnp.max(rows.precision)), found  # type: ignore[call-arg]


def _inverted(matrix: Array, free: Array) -> tuple[Array, Array]:
    inverted, pivots = inverse(matrix := restrict(matrix, free))
    info = jnp.finfo(matrix.dtype)
    resolved = pivots > info.tiny / info.eps**2  # or some of its terms may have underflowed
    return inverted, jnp.min(jnp.where(resolved, pivots / diagonal(matrix), 0))


def _invert(found: _Information) -> tuple[Array, Array, Array]:
    """The first fields of `Errors` after the moments."""
    matrix, free, observed, at_wall, usual = found
    if len(matrix) < len(free):
        return free, matrix, jnp.ones((), matrix.dtype)
    if observed is None or at_wall is None or usual is None:
        return free, *_inverted(matrix, free)
    # A prediction of zero is a bound of the likelihood's own.
    free &= ~((at_wall > usual) & (diagonal(_inverted(matrix, free)[0]) * usual < _PINNED))
    # The observed curvature, as Minuit takes it. The expected one is off for low counts.
    (expected, pivot), (inverted, least) = _inverted(matrix, free), _inverted(observed, free)
    return free, jnp.where(least > DOUBTFUL, inverted, expected), pivot


def _measure_and_invert(objective: Residuals, x: Array, setup: Setup) -> tuple[Moments, tuple]:
    moments, information = _measure(objective, x, setup)
    return moments, _invert(information)


def weighted_jacobian(objective: Residuals, x: Array, setup: Setup) -> tuple[Array, ...]:
    """The residuals and columns of a Gauss-Newton step; their worth; a constant model's cost."""
    rows = Rows(*setup.data)
    _, slope, weight = terms = objective.terms(objective.output(x, setup), rows)
    root = jnp.sqrt(weight) + jnp.zeros_like(slope)
    pull, columns = jnp.where(root > 0, slope / root, 0), jnp.asarray(objective.columns(x, setup))
    return pull, columns * root, _worth(objective, terms, rows), objective.spoiled(setup)


def in_batches(rows: np.ndarray, numbers: int) -> list[np.ndarray]:
    """`rows` in parts that fit in memory, if each takes so many `numbers`."""
    parts = min(len(rows), 1 + len(rows) * numbers // NUMBERS_AT_ONCE)
    return np.array_split(rows, parts) if parts else []


def lengths(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis, also where their squares would overflow."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True)
    return np.linalg.norm(vectors / np.where(largest > 0, largest, 1), axis=-1) * largest[..., 0]


def directions(columns: np.ndarray) -> tuple[np.ndarray, ...]:
    """From (fit, parameter, value) columns: their lengths; and for columns of length one, the
    singular values and vectors, strongest first."""
    if (lacking := columns.shape[1] - columns.shape[2]) > 0:  # a group may have so few rows
        columns = np.pad(columns, ((0, 0), (0, 0), (0, lacking)))
    scale = lengths(columns)
    scale = np.where(scale > 0, scale, 1)
    triangle = np.linalg.qr(np.swapaxes(columns / scale[..., None], 1, 2), mode="r")
    return scale, *np.linalg.svd(triangle)[1:]


def resolved(objective: Residuals) -> float:
    """The least singular value of a Jacobian, beside its largest, that is more than rounding."""
    eps = float(np.finfo(objective.dtype).eps)
    return 1e3 * eps if objective.forward else eps**0.5


def is_unseen(blind: np.ndarray) -> np.ndarray:
    """The parameters that take part in a direction that the data does not see."""
    return np.linalg.norm(blind, axis=-2) > UNSEEN


def _in_blocks(arrow: Arrow, found: _Information, least: float) -> tuple[np.ndarray, ...]:
    """One joint fit's `Errors` after the moments, with a factor in place of the unit."""
    matrix = np.nan_to_num(np.asarray(found.matrix, float), posinf=0, neginf=0)
    own = np.bincount(arrow.slots.ravel(), np.diagonal(matrix, axis1=1, axis2=2).ravel())
    free = np.asarray(found.free)
    factor = np.where(own > 0, own, 1) ** -0.5
    table = (factor * free)[arrow.slots]
    table = table[:, :, None] * table[:, None]
    inverted, unseen, values = blocks.inverted(arrow, matrix * table, least)
    rank, pivot = np.sum(values > least), np.append(np.sort(values), 1)[np.sum(~free)]
    if found.observed is not None and np.isfinite(found.observed).all():
        observed, _, values = blocks.inverted(arrow, np.asarray(found.observed) * table, least)
        inverted = observed if np.sum(values > DOUBTFUL) == free.sum() else inverted
    return free, inverted, pivot, factor, arrow.flat(unseen) & free, np.asarray(rank)


def _conditioned(
    inverse: np.ndarray, normals: np.ndarray, dtype: np.dtype
) -> tuple[np.ndarray, np.ndarray]:
    """Each covariance along the constraints with these normals, and how many of those count."""
    size = np.sqrt(np.diagonal(inverse, axis1=1, axis2=2))[:, None]
    along, both = tangents(normals * size, dtype), size * size.swapaxes(1, 2)
    across = np.eye(size.shape[2]) - along
    information = along @ np.linalg.inv(inverse / both) @ along + across
    lost = np.rint(np.trace(across, axis1=1, axis2=2)).astype(int)
    return along @ np.linalg.inv(information) @ along * both, lost


def prepare(runner: Runner[Residuals]) -> None:
    function = _measure_and_invert if runner.hardware.many_cells else _measure
    runner.prepare(function, runner.objective.width)


def estimate(
    runner: Runner[Residuals], x: np.ndarray, unit: np.ndarray, cell: np.ndarray
) -> Errors:
    objective, size = runner.objective, runner.objective.size
    unit = np.array(np.broadcast_to(unit, x.shape), objective.dtype).astype(float, copy=False)
    if isinstance(arrow := objective.form, Arrow):
        moments, information = runner.evaluate(_measure, x, unit, cell, objective.width)
        if not np.isfinite(information.matrix).all() and np.isfinite(moments.cost).all():
            moments, information = runner.on_differences().evaluate(_measure, x, unit, cell)
        one = jax.tree.map(lambda rows: rows[0], information)
        parts = (np.array([part]) for part in _in_blocks(arrow, one, resolved(objective)))
        errors = Errors(jax.tree.map(np.float64, moments), *parts)
        return errors._replace(unit=unit * errors.unit)
    if runner.hardware.many_cells:
        found = runner.evaluate(_measure_and_invert, x, unit, cell, size)
    else:  # the inverse is the same for every model, and is not compiled again
        moments, information = runner.evaluate(_measure, x, unit, cell, size)
        found = moments, apply(_invert, information, runner.hardware)
    widened = jax.tree.map(lambda a: a if a.dtype == bool else np.asarray(a, float), found)
    moments, (free, inverted, pivot) = widened
    undetermined, rank = np.zeros(x.shape, bool), free.sum(axis=1)
    # Normal equations square the condition number, so doubtful fits are redone from J itself.
    least = max(DOUBTFUL, 10 * default_tol(objective.dtype))
    doubtful = ~(pivot > least) & np.isfinite(moments.rss)
    active, normals = None, np.empty((len(x), 0, size))
    if objective.constraints:
        own = np.sqrt(np.abs(np.diagonal(inverted, axis1=1, axis2=2)))
        active, normals = active_normals(
            runner, x, unit, cell, _NOUGHT * np.nan_to_num(own, posinf=0)
        )
        normals *= free[:, None]
        rows = np.flatnonzero(active.any(axis=1) & ~doubtful & np.isfinite(moments.rss))
        inverted[rows], lost = _conditioned(inverted[rows], normals[rows], objective.dtype)
        rank[rows] -= lost
    for rows in in_batches(np.flatnonzero(doubtful), size * objective.count):
        given = x[rows], unit[rows], cell[rows], size
        _, columns, worth, _ = map(np.float64, runner.evaluate(weighted_jacobian, *given, True))
        usable = free[rows] & np.isfinite(columns).all(axis=2)
        scale, values, vectors = directions(np.where(usable[..., None], columns, 0))
        strongest = values[:, :1]
        if normals[rows].any():
            along = tangents(normals[rows] / scale[:, None], objective.dtype)
            values, vectors = np.linalg.svd(values[..., None] * vectors @ along)[1:]
            vectors = vectors @ along
        seen = values > resolved(objective) * strongest
        kept = vectors * np.where(seen, 1 / np.where(seen, values, 1), 0)[..., None]
        inverted[rows], rank[rows] = np.swapaxes(kept, 1, 2) @ kept, seen.sum(axis=1)
        unit[rows] /= scale * np.sqrt(worth)[:, None]
        undetermined[rows] = is_unseen(vectors * ~seen[..., None])
    walled = (
        np.asarray(normals[:, rows_of.equalities :].any(axis=1))
        if (rows_of := objective.constraints)
        else None
    )
    return Errors(moments, free, inverted, pivot, unit, undetermined & free, rank, active, walled)
