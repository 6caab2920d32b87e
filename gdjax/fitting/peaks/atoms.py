"""Where one more peak would help most: a matched filter on the residuals, at every width."""

from typing import NamedTuple

import numpy as np

_REACH, _STRIDE, _RATIO = 3.5, 0.7, 1.5  # in widths: a bump's extent and spacing; between widths
_LEAST_NEW = 0.01  # of a bump's square; a smaller rest is not linear in its height


class Bump(NamedTuple):
    center: float
    width: float  # a standard deviation
    height: float
    gain: float  # in the sum of squares


class Atoms:
    """Gaussian bumps as the rows of a sparse matrix, whose size grows as n log n in the rows."""

    def __init__(self, x: np.ndarray, precision: np.ndarray, limits: tuple[float, float]) -> None:
        from scipy import sparse

        self.largest = precision.max()  # so that no square overflows
        precision = precision / self.largest
        order, places = np.argsort(x), np.unique(x)
        finest, span, centers, widths = np.median(np.diff(places)), np.ptp(places), [], []
        for width in finest * _RATIO ** np.arange(
            1 + max(0, np.log(span / 4 / finest)) / np.log(_RATIO)
        ):
            inside = places[(places >= limits[0]) & (places <= limits[1])]
            own = (
                np.unique(np.rint((inside - places[0]) / (_STRIDE * width))) * _STRIDE * width
                + places[0]
            )
            centers.append(np.clip(own, *limits) if own.size else np.array([np.mean(limits)]))
            widths.append(np.full(len(centers[-1]), width))
        self.center, self.width = np.concatenate(centers), np.concatenate(widths)
        first, last = (
            np.searchsorted(x[order], self.center + side * _REACH * self.width) for side in (-1, 1)
        )
        edges = np.append(0, np.cumsum(last - first))
        atom = np.repeat(np.arange(len(first)), last - first)
        rows = order[np.arange(edges[-1]) + (first - edges[:-1])[atom]]
        values = (
            np.exp(-(((x[rows] - self.center[atom]) / self.width[atom]) ** 2) / 2) * precision[rows]
        )
        self.matrix = sparse.csr_array((values, rows, edges), (len(first), len(x)))
        self.squares = np.bincount(atom, values**2, len(first))

    def best(
        self,
        misfit: np.ndarray,
        columns: np.ndarray,
        sign: int,
        count: int,
        allowed: np.ndarray | bool = True,
    ) -> list[Bump]:
        """The bumps that would gain most, once the fit's own `columns` have moved to make room."""
        sizes = np.linalg.norm(columns, axis=1)
        columns = columns[sizes > 0] / sizes[sizes > 0, None]
        values, vectors = np.linalg.eigh(columns @ columns.T)
        seen = values > 1e-10 * values.max(initial=0)
        basis = columns.T @ (vectors[:, seen] / np.sqrt(values[seen]))
        shadows = self.matrix @ basis
        pull = shadows @ (misfit @ basis) - self.matrix @ misfit
        new = np.maximum(self.squares - np.sum(shadows**2, axis=1), _LEAST_NEW * self.squares)
        gain = np.nan_to_num(pull * (sign * np.abs(pull) if sign else pull) / new) * allowed
        found = []
        for _ in range(count):
            at = gain.argmax()
            center, width = self.center[at], self.width[at]
            height = (
                abs(pull[at]) * (sign or np.sign(pull[at])) / np.sqrt(new[at] * self.squares[at])
            )
            found.append(Bump(center, width, np.nan_to_num(height) / self.largest, gain[at]))
            gain[
                np.abs(self.center - center) < np.minimum(self.width, width) + self.width / 2
            ] = -np.inf
        return found
