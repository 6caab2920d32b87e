"""The numbers that a fit reports, for one data set or for many."""

from dataclasses import dataclass, fields

import numpy as np

from gdjax.fitting.fitting import Fitting
from gdjax.fitting.uncertainty import Errors, is_unseen


@dataclass(frozen=True)
class Estimates:
    """A row a data set. `point` and `spread` are in the basis that the fit worked in."""

    point: np.ndarray
    spread: np.ndarray  # the covariance of `point`, without its infinite or missing parts
    values: np.ndarray
    covariance: np.ndarray
    at_bound: np.ndarray
    undetermined: np.ndarray
    status: np.ndarray
    success: np.ndarray
    cost: np.ndarray
    rss: np.ndarray
    chi2: np.ndarray
    r2: np.ndarray
    aic: np.ndarray
    dof: np.ndarray
    variance: np.ndarray
    neighbours: np.ndarray

    @classmethod
    def of(
        cls,
        fitting: Fitting,
        point: np.ndarray,
        errors: Errors,
        status: np.ndarray,
        success: np.ndarray,
        values: np.ndarray | None = None,
    ) -> "Estimates":
        user, found, basis = fitting.user, errors.spread, fitting.basis
        count, size = user.count, point.shape[1]
        at_bound, undetermined = ~found.free, errors.undetermined
        covariance = errors.covariance
        if covariance.shape[1] == size and basis is not None:
            covariance = basis.to_user @ covariance @ basis.to_user.T
            if values is None:
                undetermined = is_unseen(undetermined[:, :, None] * (basis.to_user != 0).T)
        failed = ~np.isfinite(found.cost)
        missing = at_bound | undetermined | failed[:, None]
        if covariance.shape[1] == size and missing.any():
            covariance = np.where(missing[:, :, None] | missing[:, None], np.nan, covariance)
            rows, at = np.nonzero(undetermined & ~failed[:, None])
            covariance[rows, at, at] = np.inf
        if user.loss.likelihood:
            badness = 2 * count * found.cost
        else:
            badness = count * (found.cost if user.known_noise else np.log(found.cost))
        return cls(
            point,
            errors.covariance,
            fitting.to_user(point) if values is None else values,
            covariance,
            at_bound,
            undetermined,
            status,
            success,
            found.cost,
            found.unweighted,
            found.rss,
            1 - found.rss / found.total,
            badness + 2 * (count - errors.dof),
            errors.dof,
            errors.variance,
            found.neighbours,
        )

    @property
    def stderr(self) -> np.ndarray:
        variances = np.diagonal(self.covariance, axis1=1, axis2=2)
        return np.broadcast_to(np.sqrt(np.abs(variances)), self.values.shape)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}
