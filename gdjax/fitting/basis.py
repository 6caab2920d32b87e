"""Models that are linear in all their parameters: a well-conditioned basis, and a direct solve."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.curve import Curve
from gdjax.fitting.linearity import linear_parameters
from gdjax.fitting.models import Weighted
from gdjax.fitting.regression import Regression, flat_real
from gdjax.fitting.uncertainty import Errors, Spread

_RANK = 1e-13


def is_linear(regression: Regression) -> bool:
    if isinstance(regression.curve.model, Weighted):
        return True
    objective = regression.traced[0]
    return (
        objective.forward
        and len(linear_parameters(objective.program, objective.layout)) == objective.size
    )


def _refuse_row(regression: Regression, value: int) -> None:
    row = value * len(regression.seen.y) // regression.count
    pairs = zip(regression.curve.columns, regression.x, strict=True)
    where = ", ".join(f"{name} = {values[row]!s:.40}" for name, values in pairs)
    raise Error(
        f"The model is not finite at row {row} (counting from 0), where {where}. "
        "Leave that row out, or rewrite the model.",
        "model",
    )


@dataclass(frozen=True)
class Basis:
    """Features are centred and scaled; a polynomial's x is, before its powers are taken."""

    centre: np.ndarray
    scale: np.ndarray
    to_user: np.ndarray  # the user's parameters are this times those in the basis
    of_x: bool

    @classmethod
    def of(cls, regression: Regression, standardize: bool) -> "Basis":
        model = regression.curve.model
        size = regression.parameters.layout.size
        whole_polynomial = isinstance(model, Weighted) and model.degree and size == model.degree + 1
        if whole_polynomial and not standardize and regression.count == len(regression.seen.y):
            return cls._of_powers(regression.x[0], size)
        columns = np.asfortranarray(regression.design[0])
        if not (finite := np.isfinite(columns)).all():
            _refuse_row(regression, int(finite.all(axis=1).argmin()))
        constant = np.flatnonzero((columns == columns[0]).all(axis=0) & (columns[0] != 0))
        centre = columns.mean(axis=0) if constant.size else np.zeros(size)
        centre[constant] = 0
        scale = np.sqrt(np.mean((columns - centre) ** 2, axis=0))
        scale[constant], scale[scale == 0] = columns[0, constant], 1
        to_user = np.diag(1 / scale)
        if constant.size:
            to_user[constant[0]] -= centre / scale / scale[constant[0]]
        return cls(centre, scale, to_user, False)

    @classmethod
    def _of_powers(cls, x: np.ndarray, size: int) -> "Basis":
        centre = (x.max() + x.min()) / 2
        scale = (x.max() - x.min()) / 2 or 1.0
        to_user = np.zeros((size, size))
        to_user[0, 0] = 1
        for power in range(1, size):
            previous = to_user[:, power - 1]
            to_user[:, power] = (np.roll(previous, 1) - centre * previous) / scale
        return cls(np.array(centre), np.array(scale), to_user, True)

    def features(self, regression: Regression) -> tuple[np.ndarray, Any]:
        if self.of_x:
            shifted = (regression.x[0].ravel() - self.centre) / self.scale
            return np.vander(shifted, len(self.to_user), increasing=True), 0.0
        matrix, offset = regression.design
        return (matrix - self.centre) / self.scale, offset

    def from_user(self, values: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.to_user, values.T).T

    def restated(self, regression: Regression) -> Regression:
        """The same fit, with this basis' features as its variables."""
        features, offset = self.features(regression)
        parameters, seen = regression.parameters, regression.seen
        names = tuple(str(path[0]) for path in parameters.layout.paths)
        curve = Curve(
            _in_basis,
            names,
            ("features", "offset"),
            ("features", "offset"),
            "dict",
            positional=len(names),
        )
        x = {"features": features, "offset": offset + np.zeros(len(features))}
        sigma = None if seen.sigma is None else regression.per_value(seen.sigma)
        own = np.diagonal(self.to_user)
        mixed = np.count_nonzero(self.to_user, axis=1) > 1
        if (np.isfinite(parameters.low) | np.isfinite(parameters.high))[mixed].any():
            raise Error("standardize moves the intercept, so that cannot have bounds.", "bounds")
        limits = np.sort([parameters.low / own, parameters.high / own], axis=0)
        guess = parameters.guess
        guess = (
            guess
            if np.isnan(guess).all()
            else np.clip(self.from_user(np.nan_to_num(guess)), *limits)
        )
        return replace(
            regression,
            curve=curve,
            seen=replace(seen, x=x, y=flat_real(seen.y), sigma=sigma),
            parameters=replace(parameters, guess=guess, low=limits[0], high=limits[1], fixed={}),
            spec=regression.spec or "",
        )


def _in_basis(x: Any, *weights: Any) -> Any:
    return x["features"] @ jnp.concatenate([jnp.ravel(weight) for weight in weights]) + x["offset"]


@dataclass(frozen=True)
class Solution:
    in_basis: np.ndarray
    in_user: np.ndarray
    errors: Errors  # in the basis, but for which parameters are undetermined


def _triangle(columns: np.ndarray) -> np.ndarray:
    """R of a QR factorization, a block of rows at a time so that each stays in the cache."""
    block = max(4096, 8 * columns.shape[1])
    while len(columns) > block:
        columns = np.concatenate(
            [
                np.linalg.qr(columns[at : at + block], mode="r")
                for at in range(0, len(columns), block)
            ]
        )
    return np.asarray(np.linalg.qr(columns, mode="r"))


def least_squares(features: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The solution of least norm, the pseudo-inverse of J'J, and the directions J does not see."""
    size = features.shape[1]
    triangle = _triangle(np.column_stack([features, y]))[:size]
    left, values, right = np.linalg.svd(triangle[:, :size])
    seen = values > _RANK * values[0]
    kept = right[seen] / values[seen, None]
    return triangle[:, size] @ left[:, seen] @ kept, kept.T @ kept, right[~seen]


def solve_directly(regression: Regression, basis: Basis) -> Solution:
    seen = regression.seen
    features, offset = basis.features(regression)
    weight = np.asarray(1.0 if seen.sigma is None else regression.per_value(1 / seen.sigma))
    y = flat_real(seen.y)
    weighted = features if seen.sigma is None else features * weight[..., None]
    solved, inverse, blind = least_squares(weighted, (y - offset) * weight)
    plain = features @ solved + offset - y
    in_user = basis.to_user @ solved
    if features.size <= 1 << 16:
        # Going back to the user's units can cancel digits; a step of refinement restores them.
        matrix = regression.design[0].astype(np.longdouble)
        left = ((y - offset) - matrix @ in_user.astype(np.longdouble)).astype(float) * weight
        if np.abs(left + plain * weight).max() < 1e-9 * np.abs(y * weight).max():
            in_user = in_user + basis.to_user @ (inverse @ (weighted.T @ left))

    misfit = plain * weight
    squares = np.broadcast_to(weight**2, y.shape)
    rss = misfit @ misfit
    centred = (y - squares @ y / squares.sum()) * weight
    size = len(solved)
    found = Spread(
        rss, centred @ centred, plain @ plain, rss / len(y), rss, misfit[1:] @ misfit[:-1] / rss,
        np.ones(size, bool), inverse, 1.0,
    )  # fmt: skip
    reach = np.linalg.norm(basis.to_user, axis=1)
    undetermined = uncertainty.is_unseen(blind @ basis.to_user.T / reach)
    errors = Errors.of(
        Spread(*(np.asarray(value)[None] for value in found)),
        undetermined[None],
        np.array([size - len(blind)]),
        len(y),
        seen.sigma is not None,
    )
    return Solution(solved, in_user, errors)
