"""The errors of a minimum, for a cost that is a likelihood or a chi-square; and intervals."""

from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.methods.base import Stop
from gdjax.problem.layout import Layout
from gdjax.problem.problem import ERRORS
from gdjax.search import certify
from gdjax.search.active import active_normals, tangents
from gdjax.search.findings import Findings
from gdjax.search.plan import Plan

_BLIND, _UNSEEN = 1e3, 1e-5  # last bits of a curvature that are rounding; a part in a direction


def _inverted(
    hessian: np.ndarray, normals: np.ndarray, free: np.ndarray, least: float, flat: bool
) -> np.ndarray:
    """As in `spreads`, for a Hessian that is per unit, along constraints with these `normals`."""
    own = np.diagonal(hessian)
    unit = np.where(own > 0, own, 1) ** -0.5
    scaled, basis = (hessian * unit * unit[:, None])[np.ix_(free, free)], None
    if normals.any() and free.any():
        [along] = tangents((normals * unit)[None, :, free], normals.dtype)
        values, vectors = np.linalg.eigh(along)
        basis = vectors[:, values > 0.5] * along.any(axis=1)[:, None]
    values, vectors = np.linalg.eigh(scaled if basis is None else basis.T @ scaled @ basis)
    vectors = vectors if basis is None else basis @ vectors
    softest = values.min(initial=1)  # in a valley, rounding can leave it some curvature
    seen = values > (max(least, softest) if flat and softest < least**0.25 else least)
    blind, covariance = np.zeros(len(own), bool), np.full(hessian.shape, np.nan)
    covariance[np.ix_(free, free)] = vectors[:, seen] / values[seen] @ vectors[:, seen].T
    blind[free] = np.linalg.norm(vectors[:, ~seen], axis=1) > _UNSEEN
    covariance[blind] = covariance[:, blind] = np.nan
    covariance[blind, blind] = np.inf
    return np.vstack([covariance, unit])


def spreads(
    plan: Plan, findings: Findings, cells: range = range(1), swept: int = 1
) -> np.ndarray | None:
    """For each cell's best minimum: its covariance per unit, and in a last row those units.

    One at a bound has NaN, and one that the cost does not determine an infinite variance.
    """
    if (kind := plan.problem.errors) is None:
        return None
    (x, _, status), cell, runner = findings.best, np.array(cells), plan.runner(swept)
    found = np.full((len(x), x.shape[1] + 1, x.shape[1]), np.nan)
    if not (rows := np.flatnonzero(status == Stop.CONVERGED)).size:
        return found
    minima = findings.minima
    first = findings.minimum_edges[rows]
    low, high = runner.bounds(cell[rows])
    unit = np.broadcast_to(plan.problem.region.unit, x[rows].shape).astype(x.dtype)
    given, normals = (x[rows], unit, cell[rows]), np.empty((len(rows), 0, x.shape[1]))
    measured = certify.hessians(runner, *given, np.nan_to_num(minima.multipliers[first]))
    if runner.objective.constraints:
        normals = active_normals(runner, *given)[1].astype(x.dtype)
    free = np.minimum(x[rows] - low, high - x[rows]) > minima.radius[first]
    for at, row in enumerate(rows):
        eps, hessian = np.finfo(x.dtype).eps, measured.hessian[at].astype(float) / ERRORS[kind]
        if np.isfinite(hessian[np.ix_(free[at], free[at])]).all():
            least = _BLIND * eps if measured.exact[at] else eps**0.4
            found[row] = _inverted(
                np.nan_to_num(hessian), normals[at], free[at], least, minima.flat[first[at]]
            )
            found[row, -1] *= unit[at]
            found[row, :-1][:, low[at] == high[at]] = found[row, :-1][low[at] == high[at]] = 0
    return found


def stderr_of(spread: np.ndarray) -> np.ndarray:
    return np.sqrt(np.diagonal(spread, axis1=-2, axis2=-1)) * spread[..., -1, :]


def critical_value(level: float, dof: Any = None) -> np.ndarray:
    """Standard errors within the two-sided `level`: Student's t, given degrees of freedom."""
    from scipy import special

    if not isinstance(level, float) or not 0 < level < 1:
        raise Error(f"level must lie between 0 and 1, such as 0.95, not {level!r}.", "level")
    return special.ndtri((1 + level) / 2) if dof is None else special.stdtrit(dof, (1 + level) / 2)


def named_pairs(layout: Layout, low: np.ndarray, high: np.ndarray) -> Any:
    """The parameters' structure, with a (low, high) for each leaf."""
    return layout.assemble(list(zip(layout.split(low), layout.split(high), strict=True)))
