"""Models that are linear in all their parameters: a well-conditioned basis, and a direct solve."""

from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.curve import Curve
from gdjax.fitting.finite import lengths
from gdjax.fitting.linearity import linear_parameters
from gdjax.fitting.models import Weighted
from gdjax.fitting.regression import Regression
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
        f"The model is not finite at {regression.seen.place(row)}, where {where}. "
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
    accuracy: float = _RANK  # of the features, beside their spread

    @classmethod
    def of(cls, regression: Regression, standardize: bool) -> "Basis":
        model = regression.curve.model
        size = regression.parameters.layout.size
        whole_polynomial = isinstance(model, Weighted) and model.degree and size == model.degree + 1
        if whole_polynomial and not standardize and regression.count == len(regression.seen.y):
            return cls._of_powers(regression.x[0], size)
        columns = np.asfortranarray(regression.design[0])
        if regression.seen.gaps is not None:  # the model need not be finite in a gap
            columns = columns[regression.present > 0]
        if not (finite := np.isfinite(columns)).all():
            _refuse_row(
                regression,
                int(
                    np.flatnonzero(regression.present + 0 * regression.y)[
                        finite.all(axis=1).argmin()
                    ]
                ),
            )
        constant = np.flatnonzero((columns == columns[0]).all(axis=0) & (columns[0] != 0))
        centre = columns.mean(axis=0) if constant.size else np.zeros(size)
        centre[constant] = 0
        scale = np.sqrt(np.mean((columns - centre) ** 2, axis=0))
        if not ((scale > 1e-140) & (scale < 1e140))[np.delete(np.arange(size), constant)].all():
            scale = lengths((columns - centre).T) / len(columns) ** 0.5
        scale[constant], scale[scale == 0] = columns[0, constant], 1
        to_user = np.diag(1 / scale)
        if constant.size:
            to_user[constant[0]] -= centre / scale / scale[constant[0]]
        # Centring lays bare the rounding in a computed feature, such as the cube of a timestamp.
        rounding = 4 * np.finfo(float).eps * np.abs(centre / scale).max()
        return cls(
            centre,
            scale,
            to_user,
            False,
            _RANK if isinstance(model, Weighted) else max(_RANK, rounding),
        )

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
        rows = np.abs(self.to_user).max(axis=1)
        return np.linalg.solve(self.to_user / rows[:, None], (values / rows).T).T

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
        y = np.where(regression.present, regression.y, np.nan)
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
            seen=replace(seen, x=x, y=y, sigma=sigma, rows=None),
            parameters=replace(parameters, guess=guess, low=limits[0], high=limits[1], fixed={}),
            spec=regression.spec or "",
            earlier=None,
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


def least_squares(features: np.ndarray, y: np.ndarray, accuracy: float) -> tuple[np.ndarray, ...]:
    """The solution of least norm, the pseudo-inverse of J'J, and the directions J does not see."""
    size = features.shape[1]
    triangle = _triangle(np.column_stack([features, y]))[:size]
    left, values, right = np.linalg.svd(triangle[:, :size])
    seen = values > accuracy * values[0]
    kept = right[seen] / values[seen, None]
    return triangle[:, size] @ left[:, seen] @ kept, kept.T @ kept, right[~seen]


def weighted_system(regression: Regression, basis: Basis) -> tuple[np.ndarray, np.ndarray, Any]:
    """The features and y less its offset, both 0 in a gap; and the rows' weights, the largest 1."""
    features, offset = basis.features(regression)
    y = regression.y - offset
    if regression.seen.gaps is not None:
        features, y = (
            np.where(regression.present[:, None], features, 0),
            np.where(regression.present, y, 0),
        )
    return features, y, regression.present * regression.precision / regression.precision.max()


def solve_directly(regression: Regression, basis: Basis) -> Solution:
    features, y, weight = weighted_system(regression, basis)
    weighted = features * weight[..., None] if weight.ndim else features
    least_sigma = regression.level() / regression.precision.max()
    solved, inverse, blind = least_squares(weighted, y * weight / least_sigma, basis.accuracy)
    solved = solved * least_sigma
    plain = (features @ solved - y) / least_sigma
    in_user = basis.to_user @ solved
    if features.size <= 1 << 16:
        # Going back to the user's units can cancel digits; a step of refinement restores them.
        matrix = regression.design[0].astype(np.longdouble)
        left = (y - matrix @ in_user.astype(np.longdouble)).astype(float) * weight
        if np.abs(left + plain * least_sigma * weight).max() < 1e-9 * np.abs(y * weight).max():
            in_user = in_user + basis.to_user @ (inverse @ (weighted.T @ left))

    misfit, count, size = plain * weight, regression.points, len(solved)
    squares, given = np.broadcast_to(weight**2, y.shape), regression.y / least_sigma
    centred = (given - squares @ given / squares.sum()) * weight
    rss, squared = misfit @ misfit, misfit**2
    found = Spread(
        count, rss, centred @ centred, plain @ plain, least_sigma, rss / count, rss, 1.0, 1.0,
        misfit[1:] @ misfit[:-1] / rss, squared @ squared / rss * count / rss, np.ones(size, bool),
        inverse, 1.0,
    )  # fmt: skip
    undetermined = uncertainty.is_unseen(blind @ basis.to_user.T / lengths(basis.to_user))
    errors = Errors(
        Spread(*(np.asarray(value)[None] for value in found)),
        np.full((1, size), least_sigma),
        undetermined[None],
        np.array([size - len(blind)]),
    )
    return Solution(solved, in_user, errors)
