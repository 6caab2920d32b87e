"""The numbers that a fit reports, a row a cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gdjax.fitting.problem import FitProblem
from gdjax.fitting.uncertainty import Errors, is_unseen
from gdjax.methods.base import Stop

PINNED = 1e-6  # of the error that a sum would have if its terms did not cancel; less is rounding
_NOISELESS = 1e-12  # of the variance of y; residuals below it are rounding


@dataclass(frozen=True)
class Estimates:
    """Covariances are per unit of each parameter, since the square of 1e-172 is no float."""

    point: np.ndarray  # see Parameters
    spread: np.ndarray  # the covariance of `point`, without its infinite or missing parts
    point_unit: np.ndarray
    values: np.ndarray
    covariance: np.ndarray
    unit: np.ndarray
    at_bound: np.ndarray
    undetermined: np.ndarray
    status: np.ndarray
    success: np.ndarray
    count: np.ndarray
    dof: np.ndarray
    chi2: np.ndarray
    cost: np.ndarray
    rss: np.ndarray
    r2: np.ndarray
    aic: np.ndarray
    variance: np.ndarray  # of one value over its sigma
    neighbours: np.ndarray  # the correlation between one residual and the next
    peaked: np.ndarray  # the residuals' kurtosis, which one far from the others raises
    # For a large joint fit, `Arrow.slots`. Its covariances are then (cell, group, slot, slot).
    slots: np.ndarray | None = None
    active: np.ndarray | None = None  # of the constraints' rows

    @classmethod
    def of(
        cls,
        problem: FitProblem,
        point: np.ndarray,
        errors: Errors,
        status: np.ndarray,
        success: np.ndarray,
        level: np.ndarray,
        values: np.ndarray | None = None,
    ) -> "Estimates":
        """A direct solve gives its own `values`, and knows which of them are undetermined."""
        likelihood, known = problem.regression.likelihood, problem.regression.known_noise
        found, spread, at_bound = errors.moments, errors.inverse, ~errors.free
        count, undetermined = np.rint(np.nan_to_num(found.present)).astype(int), errors.undetermined
        slots = None if problem.regression.arrow is None else problem.regression.arrow.slots
        dof, whole = count - errors.rank, spread.shape[1] == point.shape[1] or slots is not None

        def across(flags: np.ndarray) -> np.ndarray:
            return flags if slots is None else flags[:, slots]

        def either(flags: np.ndarray) -> np.ndarray:
            return across(flags)[..., None] | across(flags)[..., None, :]

        if known:
            noise = np.full(len(dof), likelihood.efficiency**-0.5) / level
        else:
            bend = np.abs(found.bends / count)
            noise = np.sqrt(found.slopes / np.where(dof > 0, dof, np.nan)) / bend
        if whole and at_bound.any():
            spread = np.where(either(at_bound), 0, spread)
        each = slice(None), *[None] * (spread.ndim - 1)
        usual = (noise > 0) & (noise < np.inf)  # then it goes into the units, which is less work
        if not usual.all():
            spread = spread * np.where(usual, 1, noise)[each]
        if known and likelihood.threshold:  # else the noise grows with rejected rows
            spread = spread * (likelihood.usual_weight / found.kept)[each]
        covariance = spread
        unit = point_unit = errors.unit * np.where(usual, noise, 1)[:, None]
        if whole and (basis := (problem.basis or problem.regression.parameters).mixing) is not None:
            mixing = basis * unit[:, None]
            unit = np.abs(mixing).max(axis=2)
            mixing /= np.where(unit > 0, unit, 1)[..., None]
            covariance = mixing @ spread @ mixing.swapaxes(1, 2)
            if values is None:
                undetermined = is_unseen(undetermined[:, :, None] * (basis != 0).T)
        failed = (~np.isfinite(found.cost) | (status == Stop.INFEASIBLE))[:, None]
        if errors.walled is not None and errors.active is not None:
            apart, walled = np.sqrt(np.abs(np.diagonal(spread, axis1=1, axis2=2))), errors.walled
            if basis is not None:
                apart, walled = (
                    (np.abs(mixing) @ apart[..., None])[..., 0],
                    np.any(walled, 1, keepdims=True),
                )
            pinned = np.diagonal(covariance, axis1=1, axis2=2) <= (PINNED * apart) ** 2
            pinned &= (
                np.any(errors.active, 1, keepdims=True) & usual[:, None] & ~undetermined & ~failed
            )
            # An inequality that leaves a parameter no room is a bound of it.
            covariance, at_bound = (
                np.where(either(pinned), 0, covariance),
                at_bound | (pinned & walled),
            )
        if whole and (missing := at_bound | undetermined | failed).any():
            covariance = np.where(either(missing), np.nan, covariance)
            *rows, at = np.nonzero(across(undetermined & ~failed))
            covariance[*rows, at, at] = np.inf
        chi2 = 2 * count * found.cost if likelihood.deviance else found.rss * level * level
        badness = chi2 if known else count * (np.log(found.rss / count) + 2 * np.log(level))
        values = problem.working.parameters.values(point) if values is None else values
        return cls(
            *(point, spread, point_unit, values, covariance, unit),
            *(at_bound, undetermined, status, success, count, dof, chi2),
            cost=found.cost * level * level,
            rss=found.unweighted * found.least_sigma * found.least_sigma,
            r2=1 - found.rss / found.total,
            aic=badness + 2 * errors.rank,
            variance=(noise * level) ** 2,
            neighbours=found.neighbours / found.rss,
            peaked=found.fourths / found.rss * count / found.rss,
            slots=slots,
            active=errors.active,
        )

    @property
    def has_noise(self) -> np.ndarray:
        return self.r2 < 1 - _NOISELESS

    @property
    def relative_stderr(self) -> np.ndarray:
        errors = np.sqrt(np.abs(np.diagonal(self.covariance, axis1=-2, axis2=-1)))
        if self.slots is None:
            return errors
        flat = np.empty(self.values.shape)
        flat[:, self.slots] = errors
        return flat

    @property
    def stderr(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.relative_stderr * self.unit

    def with_rows(self, rows: np.ndarray, other: "Estimates", taken: np.ndarray) -> "Estimates":
        merged = {name: column.copy() for name, column in vars(self).items() if column is not None}
        for name, column in merged.items():
            column[rows] = getattr(other, name)[taken]
        return Estimates(**merged)

    @classmethod
    def gathered(cls, parts: Sequence[tuple[np.ndarray, "Estimates"]]) -> "Estimates":
        """From some cells at a time."""
        order = np.argsort(np.concatenate([cells for cells, _ in parts]))
        names = [name for name, column in vars(parts[0][1]).items() if column is not None]
        return cls(
            **{n: np.concatenate([vars(part)[n] for _, part in parts])[order] for n in names}
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], count: int) -> "Estimates":
        ones, cells = np.ones(arrays["values"].shape), len(arrays["values"])
        since_format_1 = {"count": np.full(cells, count), "peaked": np.full(cells, np.nan)}
        return cls(**{"point_unit": ones, "unit": ones, **since_format_1, **arrays})
