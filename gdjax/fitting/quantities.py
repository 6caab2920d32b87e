"""The values and errors of what a fit reports beside its fitted parameters."""

from typing import NamedTuple

import numpy as np

from gdjax.fitting.delta import TINY, Part, errors_of
from gdjax.fitting.derivation import Derivation
from gdjax.fitting.estimates import PINNED, Estimates
from gdjax.fitting.groups import blocks
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.uncertainty import in_batches
from gdjax.methods.forms import Arrow
from gdjax.problem.layout import Layout

_ROUNDING = 1e-9  # of a derivative, by which two ways to it may differ


class Quantities(NamedTuple):
    """Flat, as `layout` has them."""

    layout: Layout = Layout.by_name({})
    values: np.ndarray = np.empty(0)
    stderr: np.ndarray = np.empty(0)
    dof: np.ndarray = np.empty(0)


def _marked(
    errors: np.ndarray, uses: np.ndarray, loose: np.ndarray, bound: np.ndarray
) -> np.ndarray:
    """As for a parameter: infinite if it `uses` an undetermined one, and NaN if a bound sets it."""
    errors = np.where((uses & loose).any(axis=-1), np.inf, errors)
    return np.where(uses.any(axis=-1) & ~(uses & ~bound).any(axis=-1), np.nan, errors)


def _of_one(derivation: Derivation, problem: FitProblem, found: Estimates) -> Quantities:
    part = Part.of(problem, found)
    directions = (
        np.diag(part.unit) if problem.basis is None else (problem.basis.mixing * part.unit).T
    )
    values, slopes = derivation.along(found.values[0], directions)
    errors = part.errors(slopes.T)
    if found.active is not None and found.active.any():  # they leave some quantities only rounding
        apart = np.abs(slopes.T) @ np.sqrt(np.abs(np.diagonal(part.spread)))
        errors[errors < PINNED * apart] = 0
    errors = _marked(errors, slopes.T != 0, np.zeros(1, bool), part.at_bound)
    return Quantities(derivation.layout, values, errors, np.full(len(values), found.dof[0]))


def _of_groups(derivation: Derivation, arrow: Arrow, found: Estimates) -> Quantities:
    """Most quantities use one group each, and then a derivative a slot serves all groups."""
    joint, layout, width = found.slots is not None, derivation.layout, len(arrow.first)
    own = found.values, found.unit, found.undetermined, found.at_bound
    table, unit, loose, bound = (rows[0, arrow.slots] if joint else rows for rows in own)
    covariance = np.nan_to_num(found.covariance[0] if joint else found.covariance, posinf=0)
    failed = ~np.isfinite(found.variance * found.cost) | np.isnan(table).any(axis=1)
    unit, dof = np.where(np.isfinite(unit), unit, 1), np.broadcast_to(found.dof, failed.shape)
    probe = np.random.default_rng(0).uniform(1, 2, arrow.size)[arrow.slots]
    directions = np.array([*(unit * slot for slot in np.eye(width)), unit * probe])
    values, slopes = derivation.along(flat := arrow.flat(table), arrow.flat(directions))
    errors = np.empty(len(values))
    freedom = np.empty(len(values))
    crossing = np.ones(len(values), bool)
    for part in (layout.slices[leaf] for leaf in layout.labels):
        some = slopes[:, part].reshape(width + 1, arrow.groups, -1).transpose(1, 2, 0)
        some, terms = (
            some[..., :-1],
            np.concatenate([some[..., :-1] * probe[:, None], -some[..., -1:]], 2),
        )
        crossing[part] = (np.abs(terms.sum(axis=2)) > _ROUNDING * np.abs(terms).sum(axis=2)).any()
        each = _marked(errors_of(some, covariance), some != 0, loose[:, None], bound[:, None])
        errors[part] = np.where(failed[:, None], np.nan, each).ravel()
        freedom[part] = np.repeat(dof, some.shape[1])
    for which in in_batches(np.flatnonzero(crossing), arrow.size * width):
        rows = derivation.gradients(flat, which) * arrow.flat(unit)
        rows[:, np.isnan(flat)] = 0  # a failed group that is not used
        size, uses = np.abs(rows).max(axis=1, initial=TINY), rows != 0
        parts = blocks.variances(arrow, covariance, rows / size[:, None])
        each = _marked(
            size * np.sqrt(np.abs(parts.sum(axis=1))), uses, *map(arrow.flat, (loose, bound))
        )
        errors[which] = np.where(uses[:, arrow.slots[failed]].any(axis=(1, 2)), np.nan, each)
        # Groups that were fitted apart have a noise level each (Welch and Satterthwaite).
        apart = parts.sum(axis=1) ** 2 / (parts[:, :-1] ** 2 @ (1 / np.maximum(dof, 1)))
        freedom[which] = dof[0] if joint else np.nan_to_num(apart, nan=1)
    return Quantities(layout, values, errors, freedom)


def measure(derivation: Derivation | None, problem: FitProblem, found: Estimates) -> Quantities:
    if derivation is None:
        return Quantities()
    arrow = derivation.parameters.arrow
    with np.errstate(all="ignore"):
        if arrow is None or (problem.pooled is not None and found.slots is None):
            measured = _of_one(derivation, problem, found)
        else:
            measured = _of_groups(derivation, arrow, found)
    return measured._replace(stderr=np.where(np.isfinite(measured.values), measured.stderr, np.nan))
