"""The numbers that a fit reports, for one data set or for many."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from gdjax.fitting.fitting import Fitting
from gdjax.fitting.uncertainty import Errors, is_unseen


@dataclass(frozen=True)
class Estimates:
    """A row a data set. `point` and `spread` are in the basis that the fit worked in.

    Covariances are per unit of each parameter, since the square of 1e-172 is no float.
    """

    point: np.ndarray
    spread: np.ndarray  # the covariance of `point`, without its infinite or missing parts
    point_unit: np.ndarray
    values: np.ndarray
    covariance: np.ndarray
    unit: np.ndarray
    at_bound: np.ndarray
    undetermined: np.ndarray
    status: np.ndarray
    success: np.ndarray
    cost: np.ndarray
    rss: np.ndarray
    chi2: np.ndarray
    r2: np.ndarray
    aic: np.ndarray
    count: np.ndarray
    dof: np.ndarray
    variance: np.ndarray  # of one value over its sigma
    neighbours: np.ndarray
    peaked: np.ndarray

    @classmethod
    def of(
        cls,
        fitting: Fitting,
        point: np.ndarray,
        errors: Errors,
        status: np.ndarray,
        success: np.ndarray,
        level: np.ndarray | float,
        values: np.ndarray | None = None,
    ) -> "Estimates":
        user, found, basis = fitting.user, errors.spread, fitting.basis
        count = np.rint(np.nan_to_num(found.count)).astype(int)
        dof, whole = count - errors.rank, found.inverse.shape[1] == point.shape[1]
        if user.known_noise:
            noise = np.full(len(dof), user.loss.efficiency**-0.5) / level
        else:
            noise = np.sqrt(found.noise / np.where(dof > 0, dof, np.nan))
        spread, at_bound, undetermined = found.inverse, ~found.free, errors.undetermined
        if whole and at_bound.any():
            spread = np.where(at_bound[:, :, None] | at_bound[:, None], 0, spread)
        usual = (noise > 0) & (noise < np.inf)  # then it goes into the units, which is less work
        if not usual.all():
            spread = spread * np.where(usual, 1, noise)[:, None, None]
        if user.known_noise and user.loss.threshold:  # else the noise grows with rejected rows
            spread = spread * (user.loss.usual_weight / found.kept)[:, None, None]
        covariance = spread
        unit = point_unit = errors.unit * np.where(usual, noise, 1)[:, None]
        if whole and basis is not None:
            mixing = basis.to_user * unit[:, None]
            unit = np.abs(mixing).max(axis=2)
            mixing /= np.where(unit > 0, unit, 1)[..., None]
            covariance = mixing @ spread @ mixing.swapaxes(1, 2)
            if values is None:
                undetermined = is_unseen(undetermined[:, :, None] * (basis.to_user != 0).T)
        failed = ~np.isfinite(found.cost)
        missing = at_bound | undetermined | failed[:, None]
        if whole and missing.any():
            covariance = np.where(missing[:, :, None] | missing[:, None], np.nan, covariance)
            rows, at = np.nonzero(undetermined & ~failed[:, None])
            covariance[rows, at, at] = np.inf
        chi2 = 2 * count * found.cost if user.loss.likelihood else found.rss * level * level
        badness = (
            chi2 if user.known_noise else count * (np.log(found.rss / count) + 2 * np.log(level))
        )
        return cls(
            point=point,
            spread=spread,
            point_unit=point_unit,
            values=fitting.to_user(point) if values is None else values,
            covariance=covariance,
            unit=unit,
            at_bound=at_bound,
            undetermined=undetermined,
            status=status,
            success=success,
            cost=found.cost * level * level,
            rss=found.unweighted * found.least_sigma * found.least_sigma,
            chi2=chi2,
            r2=1 - found.rss / found.total,
            aic=badness + 2 * errors.rank,
            count=count,
            dof=dof,
            variance=(noise * level) ** 2,
            neighbours=found.neighbours,
            peaked=found.peaked,
        )

    @property
    def has_noise(self) -> np.ndarray:
        """Whether the residuals are more than rounding."""
        return self.r2 < 1 - 1e-12

    @property
    def relative_stderr(self) -> np.ndarray:
        return np.sqrt(np.abs(np.diagonal(self.covariance, axis1=1, axis2=2)))

    @property
    def stderr(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.relative_stderr * self.unit

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], count: int) -> "Estimates":
        ones, sets = np.ones(arrays["values"].shape), len(arrays["values"])
        since_format_1 = {
            "point_unit": ones,
            "unit": ones,
            "count": np.full(sets, count),
            "peaked": np.full(sets, np.nan),
        }
        return cls(**{**since_format_1, **arrays})
