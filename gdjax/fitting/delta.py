"""The delta method: the error of anything that follows from one curve's parameters."""

from typing import Any, NamedTuple

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.estimates import Estimates
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.uncertainty import UNSEEN, lengths

TINY = 1e-300  # in place of zero, as a divisor


def errors_of(slopes: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """For rows of `slopes`, in any units. Both may have leading axes."""
    size = np.abs(slopes).max(axis=-1, initial=TINY, keepdims=True)
    return size[..., 0] * np.sqrt(np.abs(np.sum(slopes / size @ spread * (slopes / size), -1)))


class Part(NamedTuple):
    """A whole fit, or one group of it."""

    problem: FitProblem
    point: np.ndarray
    unit: np.ndarray
    spread: np.ndarray  # see Estimates
    undetermined: np.ndarray
    at_bound: np.ndarray
    row: int  # of the estimates
    rank: int | None = None  # if the problem's own rows are all that determine it

    @classmethod
    def of(cls, problem: FitProblem, found: Estimates, group: int | None = None) -> "Part":
        pooled, arrow = problem.pooled or problem, problem.regression.parameters.arrow
        if group is None or arrow is None:
            at, rank = group or 0, found.count[0] - found.dof[0] if group is None else None
            own = found.point, found.point_unit, found.spread, found.undetermined, found.at_bound
            alone = (
                problem.longest
                if problem.regression.data.groups and group is not None and not problem.basis
                else problem
            )
            point, unit, spread, undetermined, at_bound = (rows[at] for rows in own)
            return cls(alone, point, unit, spread, undetermined, at_bound, at, rank)
        slots, [matrix] = arrow.slots[group], np.nan_to_num(found.covariance, posinf=0)
        spread = matrix[np.ix_(slots, slots)] if found.slots is None else matrix[group]
        flags = found.undetermined[0, slots], found.at_bound[0, slots]
        return cls(pooled.longest, found.values[0, slots], found.unit[0, slots], spread, *flags, 0)

    def predict(self, x: Any) -> np.ndarray:
        return self.problem.predict(self.point[None], x)[0]

    def _unseen(self, slopes: np.ndarray) -> np.ndarray:
        """Which rows of `slopes` have a part that the fitted rows lack."""
        if self.rank is None:
            return np.abs(slopes) @ self.undetermined > 0
        regression, free = self.problem.regression, ~self.at_bound
        known = self.problem.linearized(self.point, self.unit, regression.data)
        fitted = np.nan_to_num(known[0][regression.observations.present])[:, free]
        [scale], _, [vectors] = uncertainty.directions(fitted.T[None])
        slopes = slopes[:, free] / scale
        if not len(blind := vectors[self.rank :]):
            return np.zeros(len(slopes), bool)
        return lengths(slopes @ blind.T) > UNSEEN * lengths(slopes)

    def errors(self, slopes: np.ndarray) -> np.ndarray:
        """For rows of derivatives per `unit` of the point."""
        if len(self.spread) < len(self.point):  # too many parameters to have a covariance
            return np.full(len(slopes), np.nan)
        errors = errors_of(slopes, self.spread)
        return np.where(self._unseen(slopes), np.inf, errors) if self.undetermined.any() else errors
