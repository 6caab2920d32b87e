"""The values of y as flat rows, a cell each: one for `fit`, and one a data set for `fit_many`."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.fitting.dataset import Dataset
from gdjax.fitting.likelihoods import Likelihood
from gdjax.fitting.rows import Rows
from gdjax.methods.base import Numbers
from gdjax.problem.cells import PerCell
from gdjax.problem.precision import DOUBLE


def flat_real(values: Numbers, leading: int = 0) -> Numbers:
    """Values of y's shape as one real vector; a complex value is two neighbours in it."""
    xp = np if isinstance(values, np.ndarray) else jnp
    if xp.iscomplexobj(values):
        values = xp.stack([values.real, values.imag], axis=-1)
    return values.reshape(*values.shape[:leading], -1)


def per_cell(part: np.ndarray) -> np.ndarray | PerCell:
    return part if not part.ndim else PerCell(part) if len(part) > 1 else np.asarray(part[0])


def _levels(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A power of two for each row to measure misfits in, so that no square overflows.

    It is 1 for data of ordinary size, and changes no digit.
    """
    ordinary = 64 if dtype == DOUBLE else 12  # powers of two, either way
    size = np.sqrt(np.einsum("ij,ij->i", values, values))  # far quicker than a maximum
    doubtful = ~((size > 2.0 ** (1 - ordinary) * len(values.T)) & (size < 2.0 ** (ordinary - 1)))
    largest, level = np.abs(values[doubtful]).max(axis=1, initial=0), np.ones(len(values))
    exponent = np.frexp(np.where(np.isfinite(largest), largest, 1))[1]
    level[doubtful] = np.ldexp(1.0, np.where(np.abs(exponent) < ordinary, 0, exponent - 1))
    return level


class Observations(NamedTuple):
    """(cell, value). What all cells share may have one row, and sigma may be one number."""

    y: np.ndarray
    sigma: np.ndarray | None
    gaps: np.ndarray | None
    sigma_x: Mapping[str, np.ndarray] = {}
    x: Mapping[str, np.ndarray] = {}  # (cell, row, ...), if cells differ in it

    @classmethod
    def stacked(
        cls, y: np.ndarray, sigma: np.ndarray | None, gaps: np.ndarray | None
    ) -> "Observations":
        """From arrays in the shape of y, with cells along a leading axis."""

        def flat(part: np.ndarray | None) -> np.ndarray | None:
            if part is None or not part.ndim:
                return part
            part = part.reshape(len(part), -1)
            return np.repeat(part, 2, axis=1) if y.dtype.kind == "c" else part

        return cls(flat_real(y, 1), flat(sigma), flat(gaps))

    @classmethod
    def of(cls, data: Dataset) -> "Observations":
        sigma, gaps = (p if p is None or not p.ndim else p[None] for p in (data.sigma, data.gaps))
        sigma_x = {name: errors[None] for name, errors in data.sigma_x.items()}
        return cls.stacked(data.y[None], sigma, gaps)._replace(sigma_x=sigma_x)

    def _each(self, change: Callable[[np.ndarray], np.ndarray]) -> "Observations":
        return jax.tree.map(lambda part: change(part) if part.ndim else part, self)

    def of_cells(self, cells: np.ndarray) -> "Observations":
        return self._each(lambda part: part[cells] if len(part) == len(self.y) else part)

    def of_values(self, values: np.ndarray) -> "Observations":
        return self._each(lambda part: part[:, values])

    def as_cells(self, count: int) -> "Observations":
        """One cell, cut into so many."""
        return self._each(lambda part: part.reshape(count, -1))

    @property
    def present(self) -> np.ndarray:
        """Whether each value is in some cell."""
        return np.ones(len(self.y.T), bool) & (self.gaps is None or ~self.gaps.all(axis=0))

    def sound(self, fewest: int) -> np.ndarray:
        """Whether each cell has the `fewest` values that a fit needs, and no bad one."""
        sigma, gaps = 1 if self.sigma is None else self.sigma, self.gaps is not None and self.gaps
        good = np.isfinite(self.y) & (sigma > 0) & (sigma < np.inf)
        return (good | gaps).all(axis=1) & ((good > gaps).sum(axis=1) >= fewest)

    def rows(
        self, likelihood: Likelihood, fewest: int, dtype: np.dtype | None
    ) -> tuple[Rows, np.ndarray]:
        """For an objective, levelled for `dtype`; and the levels. A gap holds a harmless value.

        A cell with under the `fewest` values, or with an impossible one, fails as with a NaN.
        """
        y, weight, precision, level = self.y, np.ones(()), np.ones(()), np.ones(len(self.y))
        with np.errstate(all="ignore"):
            if self.gaps is not None:
                gaps = np.broadcast_to(self.gaps, y.shape)
                usual = np.sort(np.where(gaps, np.inf, y), axis=1)
                count = (~gaps).sum(axis=1, keepdims=True)
                middle = np.take_along_axis(usual, np.hstack([count - 1, count]) // 2, 1)
                usual, enough = middle.mean(axis=1, keepdims=True), count >= fewest
                y = np.where(enough, np.where(gaps, usual, y), np.nan)
                weight = 1.0 - (gaps & enough)
            elif y.shape[1] < fewest:
                y = y * np.nan
            if self.sigma is not None:
                usable = (self.sigma > 0) & (self.sigma < np.inf)
                precision = np.where(usable, 1 / self.sigma, np.nan)
            if likelihood.deviance:
                y = np.where(likelihood.allows(y), y, np.nan)
            elif dtype is not None:
                level = _levels(y if self.sigma is None else y * precision, dtype)
        threshold = np.asarray(likelihood.threshold or 1.0)
        if (level != 1).any():
            precision = precision / (level[:, None] if precision.ndim else level)
            threshold = threshold / level if likelihood.threshold else threshold
        given = y, precision, weight, threshold
        return Rows._make([*map(per_cell, given), (), None, None, (), None, None]), level
