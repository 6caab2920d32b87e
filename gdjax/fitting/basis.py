"""Models that are linear in all their parameters: a well-conditioned basis, and a solve by QR."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.hardware import Hardware
from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.model import Model
from gdjax.fitting.models import Weighted
from gdjax.fitting.prediction import linearized
from gdjax.fitting.regression import Regression
from gdjax.fitting.rows import Rows
from gdjax.fitting.structure.linearity import linear_parameters
from gdjax.fitting.uncertainty import Errors, Moments, lengths
from gdjax.problem.precision import DOUBLE

Design = tuple[np.ndarray, np.ndarray | float]  # a matrix and an offset, which give predictions
_RANK = 1e-13  # of the largest singular value: some hundred roundings
_SQUARABLE = 1e140
_BLOCK = 4096  # rows, which stay in the cache
_MOST_REFINED = 1 << 16  # numbers; extended precision is slow
_CONSISTENT = 1e-9  # of y: if the two bases differ by more, the user's has too few digits to refine


def is_linear(regression: Regression) -> bool:
    if regression.observations.sigma_x or regression.model.is_weighted_sum:
        return not regression.observations.sigma_x
    objective = regression.objective
    linear = linear_parameters(objective.program, objective.layout)
    return objective.forward and len(linear) == objective.size


def is_convex(regression: Regression) -> bool:
    """Whether any minimum is the lowest."""
    return (
        regression.likelihood.name != "cauchy"
        and is_linear(regression)
        and has_linear_rows(regression)
    )


def has_linear_rows(regression: Regression) -> bool:
    """Whether any constraints are linear."""
    if regression.conditions is None:
        return True
    rows = regression.conditions.traced(regression.trace.dtype).constraints
    return len(linear_parameters(rows.program, rows.layout)) == rows.size


def _design(regression: Regression, data: Dataset, hardware: Hardware) -> Design:
    model, parameters = regression.model, regression.parameters
    plain = model.is_weighted_sum and regression.count == len(regression.data.y)
    if not plain or not isinstance(model.definition, Weighted):
        zeros = np.zeros(parameters.layout.size)
        return linearized(regression, data, hardware, zeros, zeros + 1)
    features = model.definition.features(model.matrix([data.x[name] for name in model.columns]))
    if not (values := [parameters.fixed[n] for n in parameters.names if n in parameters.fixed]):
        return features, 0.0
    held = np.array([name in parameters.fixed for name in parameters.names])
    return features[:, ~held], features[:, held] @ np.array(values)


def _finite_rows(regression: Regression, matrix: np.ndarray) -> np.ndarray:
    """Those that have data: the model need not be finite in a gap."""
    present = regression.observations.present
    columns = np.asfortranarray(matrix if present.all() else matrix[present])
    if not (finite := np.isfinite(columns)).all():
        value = np.flatnonzero(present)[finite.all(axis=1).argmin()]
        row = value * len(regression.data.y) // regression.count
        pairs = zip(regression.model.columns, regression.x, strict=True)
        where = ", ".join(f"{name} = {values[row]!s:.40}" for name, values in pairs)
        message = f"The model is not finite at {regression.data.place(row)}, where {where}."
        raise Error(f"{message} Leave that row out, or rewrite the model.", "model")
    return columns


@dataclass(frozen=True)
class Basis:
    """Features are centred and scaled; a polynomial's x is, before its powers are taken."""

    design: Callable[[Dataset], Design]  # in the user's units
    features: Callable[[Dataset], Design]
    mixing: np.ndarray  # see Parameters
    accuracy: float = _RANK  # of the features, beside their spread

    @classmethod
    def of(cls, regression: Regression, standardize: bool, hardware: Hardware) -> "Basis":
        model, size = regression.model.definition, regression.parameters.layout.size
        polynomial = isinstance(model, Weighted) and model.degree and size == model.degree + 1
        polynomial = polynomial and regression.model.is_weighted_sum
        if polynomial and not standardize and regression.count == len(regression.data.y):
            return cls._of_powers(regression, hardware)
        fitted = _design(regression, regression.data, hardware)
        columns = _finite_rows(regression, fitted[0])
        constant = np.flatnonzero((columns == columns[0]).all(axis=0) & (columns[0] != 0))
        centre = columns.mean(axis=0) if constant.size else np.zeros(size)
        centre[constant] = 0
        scale = np.sqrt(np.mean((columns - centre) ** 2, axis=0))
        if not np.delete((scale > 1 / _SQUARABLE) & (scale < _SQUARABLE), constant).all():
            scale = lengths((columns - centre).T) / len(columns) ** 0.5
        scale[constant], scale[scale == 0] = columns[0, constant], 1
        mixing = np.diag(1 / scale)
        if constant.size:
            mixing[constant[0]] -= centre / scale / scale[constant[0]]
        # Centring lays bare the rounding in a computed feature, such as the cube of a timestamp.
        rounding = 4 * np.finfo(float).eps * np.abs(centre / scale).max()

        def design(data: Dataset) -> Design:
            return fitted if data is regression.data else _design(regression, data, hardware)

        def features(data: Dataset) -> Design:
            matrix, offset = design(data)
            return (matrix - centre) / scale, offset

        accuracy = _RANK if isinstance(model, Weighted) else max(_RANK, rounding)
        return cls(design, features, mixing, accuracy)

    @classmethod
    def _of_powers(cls, regression: Regression, hardware: Hardware) -> "Basis":
        [x], [name], size = regression.x, regression.model.columns, regression.size
        centre, scale = (x.max() + x.min()) / 2, (x.max() - x.min()) / 2 or 1.0
        mixing = np.eye(size)
        for power in range(1, size):
            previous = mixing[:, power - 1]
            mixing[:, power] = (np.roll(previous, 1) - centre * previous) / scale

        def features(data: Dataset) -> Design:
            return np.vander((data.x[name].ravel() - centre) / scale, size, increasing=True), 0.0

        return cls(lambda data: _design(regression, data, hardware), features, mixing)

    def restated(self, regression: Regression) -> Regression:
        """The same fit, with this basis' features as its variables."""
        (features, offset), own = self.features(regression.data), np.diagonal(self.mixing)
        users = regression.parameters
        mixed = np.count_nonzero(self.mixing, axis=1) > 1
        if (np.isfinite(users.low) | np.isfinite(users.high))[mixed].any():
            raise Error("standardize moves the intercept, so that cannot have bounds.", "bounds")
        names = tuple(users.layout.leaves_by_name)
        low, high = np.sort([users.low / own, users.high / own], axis=0)
        parameters = replace(users, names=names, fixed={}, low=low, high=high, mixing=self.mixing)
        if users.guessed:
            guess = np.clip(parameters.points(np.nan_to_num(users.guess)), low, high)
            parameters = replace(parameters, guess=guess)
        x = {"features": features, "offset": offset + np.zeros(len(features))}
        title, columns = regression.model.title, tuple(x)
        model = Model(
            _in_basis, title, "", None, names, columns, columns, "dict", positional=len(names)
        )
        seen, data = regression.data, Dataset(x, "dict", np.zeros(len(features)), None)
        group = None if seen.group is None else np.repeat(seen.group, len(features) // len(seen.y))
        data = replace(data, noise=seen.noise, group=group, groups=seen.groups)
        return replace(regression, data=data, model=model, parameters=parameters, earlier=None)


def _in_basis(x: dict[str, Array], *weights: Array) -> Array:
    return x["features"] @ jnp.concatenate([jnp.ravel(weight) for weight in weights]) + x["offset"]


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
        unit = ones * least_sigma
        errors = Errors(moments, ones > 0, inverse[None], 0 * rank, unit, unseen[None], rank)
        return point[None], values[None], errors


def _sums(terms: list[np.ndarray]) -> list[np.ndarray]:
    return [term.sum() for term in np.broadcast_arrays(*terms)]
