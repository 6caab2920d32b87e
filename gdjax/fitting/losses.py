"""Losses: what one point costs, with its slope and Gauss-Newton weight in the prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest

Terms = tuple[Array, Array, Any]


def _squared(fitted: Array, y: Array, threshold: Array) -> Terms:
    return (fitted - y) ** 2, 2 * (fitted - y), 2.0


def _huber(fitted: Array, y: Array, threshold: Array) -> Terms:
    size = jnp.abs(fitted - y)
    inner = size <= threshold
    weight = 2 * threshold / jnp.where(inner, threshold, size)
    return (
        jnp.where(inner, (fitted - y) ** 2, threshold * (2 * size - threshold)),
        weight * (fitted - y),
        weight,
    )


def _cauchy(fitted: Array, y: Array, threshold: Array) -> Terms:
    squared = ((fitted - y) / threshold) ** 2
    weight = 2 / (1 + squared)
    return threshold**2 * jnp.log1p(squared), weight * (fitted - y), weight


def _poisson(fitted: Array, y: Array, threshold: Array) -> Terms:
    """A steep parabola keeps counts from going negative: a descent can slide along that wall."""
    ratio = jnp.where(y > 0, y, 1) / jnp.where(y > 0, fitted, 1)
    below, soft = jnp.where(fitted < 0, fitted, 0), float(jnp.finfo(y.dtype).eps) ** 0.6
    cost = fitted - y + y * jnp.log(ratio) + below**2 / (2 * soft)
    weight = 1 / jnp.where(fitted < 0, soft, jnp.maximum(fitted, jnp.finfo(y.dtype).tiny ** 0.25))
    return cost, 1 - jnp.where(y > 0, ratio, 0) + below / soft, weight


def _cross_entropy(fitted: Array, y: Array, threshold: Array) -> Terms:
    yes = _poisson(fitted, y, threshold)
    no = _poisson(1 - fitted, 1 - y, threshold)
    return yes[0] + no[0], yes[1] - no[1], yes[2] + no[2]


def _cross_entropy_of_logit(fitted: Array, y: Array, threshold: Array) -> Terms:
    yes, no = jax.lax.logistic(fitted), jax.lax.logistic(-fitted)
    cost = y * jax.nn.softplus(-fitted) + (1 - y) * jax.nn.softplus(fitted)
    for share in y, 1 - y:  # less the best that any fit could do, which is zero only for labels
        cost += share * jnp.log(jnp.where(share > 0, share, 1))
    return cost, (1 - y) * yes - y * no, yes * no


@dataclass(frozen=True)
class Loss:
    name: str
    terms: Callable[[Array, Array, Array], Terms]
    threshold: float = 0.0  # of a robust loss, in standard deviations: 95% efficient on noise
    usual_weight: float = 1.0  # the mean that it gives to Gaussian noise, beside that of squares
    likelihood: bool = False  # it is half a deviance, which sets the noise level itself
    logit: bool = False

    @property
    def efficiency(self) -> float:
        """The variance of least squares over this loss's own, on Gaussian noise."""
        return 0.95 if self.threshold else 1.0

    def check(self, y: np.ndarray, sigma: Any) -> None:
        if not self.likelihood:
            return
        if sigma is not None:
            raise Error(f"The {self.name} loss sets its own noise level. Leave out sigma.", "sigma")
        counts = self.name == "poisson"
        if y.dtype.kind == "c" or (y < 0).any() or (not counts and (y > 1).any()):
            wanted = "counts, which are not negative" if counts else "labels between 0 and 1"
            raise Error(f"The {self.name} loss needs y to hold {wanted}.", "y")


SQUARED = Loss("squared", _squared)
LOSSES = {
    loss.name: loss
    for loss in (
        SQUARED,
        Loss("huber", _huber, threshold=1.345, usual_weight=0.960),
        Loss("cauchy", _cauchy, threshold=2.385, usual_weight=0.878),
        Loss("poisson", _poisson, likelihood=True),
        Loss("binary_cross_entropy", _cross_entropy, likelihood=True),
    )
}
_OF_LOGIT = Loss("binary_cross_entropy", _cross_entropy_of_logit, likelihood=True, logit=True)


def read_loss(name: Any, logit: bool) -> Loss:
    """Logistic regression has its own loss, which is taken of the log-odds."""
    key = "_".join(str(name).lower().replace("-", " ").split())
    key = "binary_cross_entropy" if key in ("bce", "cross_entropy") else key
    if key not in LOSSES:
        raise Error(f"There is no loss {name!r}. {suggest(name, LOSSES)}", "loss")
    if logit and key not in ("squared", _OF_LOGIT.name):
        raise Error(f"Logistic regression takes the loss {_OF_LOGIT.name}, not {key}.", "loss")
    return _OF_LOGIT if logit else LOSSES[key]
