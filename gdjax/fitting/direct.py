"""Linear least squares, solved at once by QR in a well-conditioned basis."""

from typing import NamedTuple

import numpy as np

from gdjax.fitting import uncertainty
from gdjax.fitting.basis import Basis
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Rows
from gdjax.fitting.uncertainty import Errors, Moments
from gdjax.problem.precision import DOUBLE

_BLOCK = 4096  # rows, which stay in the cache
_MOST_REFINED = 1 << 16  # numbers; extended precision is slow
_CONSISTENT = 1e-9  # of y: if the two bases differ by more, the user's has too few digits to refine


def _triangle(columns: np.ndarray) -> np.ndarray:
    """R of a QR factorization, a block of rows at a time."""
    block = max(_BLOCK, 8 * columns.shape[1])
    while len(columns) > block:
        parts = (columns[at : at + block] for at in range(0, len(columns), block))
        columns = np.concatenate([np.linalg.qr(part, mode="r") for part in parts])
    return np.asarray(np.linalg.qr(columns, mode="r"))


class LinearSystem(NamedTuple):
    """Its features and y are 0 in a gap, and the largest weight is 1."""

    features: np.ndarray
    y: np.ndarray  # less the offset
    weight: np.ndarray
    basis: Basis
    rows: Rows
    level: np.ndarray

    @classmethod
    def of(cls, regression: Regression, basis: Basis) -> "LinearSystem":
        (features, offset), (rows, level) = basis.features(regression.data), regression.rows(DOUBLE)
        y, weight = rows.y - offset, rows.weight * rows.precision / rows.precision.max()
        if rows.weight.ndim:
            features, y = np.where(rows.weight[:, None], features, 0), np.where(rows.weight, y, 0)
        return cls(features, y, weight, basis, rows, level)

    def solve(self, counts: np.ndarray | float = 1.0) -> tuple[np.ndarray, ...]:
        """The point of least norm, the pseudo-inverse of J'J, and the directions J does not see."""
        size, weight = self.features.shape[1], self.weight * np.sqrt(counts)
        least_sigma = 1 / self.rows.precision.max()
        system = np.column_stack([self.features, self.y / least_sigma])
        triangle = _triangle(system * weight[:, None] if weight.ndim else system)[:size]
        left, values, right = np.linalg.svd(triangle[:, :size])
        seen = values > self.basis.accuracy * values[0]
        kept = right[seen] / values[seen, None]
        return triangle[:, size] @ left[:, seen] @ kept * least_sigma, kept.T @ kept, right[~seen]

    def fitted(self, regression: Regression) -> tuple[np.ndarray, np.ndarray, Errors]:
        """A row of the point and of its values, and the point's errors."""
        features, y, weight, basis, rows, _ = self
        point, inverse, blind = self.solve()
        values, misfit = basis.mixing @ point, features @ point - y
        if features.size <= _MOST_REFINED:
            # Going back to the user's units can cancel digits; a step of refinement restores them.
            matrix = basis.design(regression.data)[0].astype(np.longdouble)
            left = (y - matrix @ values.astype(np.longdouble)).astype(float) * weight
            if np.abs(left + misfit * weight).max() < _CONSISTENT * np.abs(y * weight).max():
                values = values + basis.mixing @ (inverse @ (features.T @ (left * weight)))
        terms, neighbours = uncertainty.squares(misfit * rows.precision, rows, _sums)
        squares, count = _sums(terms), regression.observations.present.sum()
        least_sigma = 1 / rows.precision.max()
        rest = squares[0], count, squares[0] / count, neighbours, count, 1.0, least_sigma
        moments = Moments(*np.array([*squares, *rest])[:, None])
        unseen = uncertainty.is_unseen(blind @ basis.mixing.T / uncertainty.lengths(basis.mixing))
        ones, rank = np.ones((1, len(point))), np.array([len(point) - len(blind)])
        errors = Errors(
            moments, ones > 0, inverse[None], 0 * rank, ones * least_sigma, unseen[None], rank
        )
        return point[None], values[None], errors


def _sums(terms: list[np.ndarray]) -> list[np.ndarray]:
    return [term.sum() for term in np.broadcast_arrays(*terms)]
