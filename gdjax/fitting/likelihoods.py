"""Likelihoods, which users choose with `loss`: what one point costs, with its slope and weight."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.methods.base import Numbers

Terms = tuple[Array, Array, Array | float]  # the cost, its slope and its Gauss-Newton weight
CHANCES = "binary_cross_entropy", "binomial"  # the losses whose models give a chance
DEVIANCES = "poisson", *CHANCES
_GIVE = 1e-5  # counts by which the wall at zero may give way


def _squared(fitted: Array, y: Array, threshold: Array) -> Terms:
    return (fitted - y) ** 2, 2 * (fitted - y), 2.0


def _huber(fitted: Array, y: Array, threshold: Array) -> Terms:
    size = jnp.abs(fitted - y)
    inner = size <= threshold
    weight = 2 * threshold / jnp.where(inner, threshold, size)
    cost = jnp.where(inner, (fitted - y) ** 2, threshold * (2 * size - threshold))
    return cost, weight * (fitted - y), weight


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
class Likelihood:
    name: str
    terms: Callable[[Array, Array, Array], Terms]
    threshold: float = 0.0  # of a robust loss, in standard deviations: 95% efficient on noise
    usual_weight: float = 1.0  # the mean that it gives to Gaussian noise, beside that of squares
    deviance: bool = False  # it is half a deviance, which sets the noise level itself
    logit: bool = False

    @property
    def efficiency(self) -> float:
        """The variance of least squares over this loss's own, on Gaussian noise."""
        return 0.95 if self.threshold else 1.0

    def allows(self, y: Numbers) -> Numbers:
        """For a deviance: whether these are possible counts or chances."""
        return ~((y < 0) | ((y > 1) & (self.name in CHANCES)))

    def link(self, output: np.ndarray) -> np.ndarray:
        """From the model's output to its prediction."""
        if self.logit:
            return np.exp(-np.logaddexp(0, -output))
        return np.where((output < 0) & (output > -_GIVE), 0, output) if self.deviance else output

    def check(self, y: np.ndarray, noise: str | None) -> None:
        """`noise` is the argument that weighs the rows, if any does."""
        if (noise == "trials") != (self.name == "binomial") and noise in ("trials", None):
            cause = "loss='binomial' and trials go together: y counts the successes out of trials."
            raise Error(cause, "trials" if noise else "loss")
        if not self.deviance:
            return
        if noise not in ("trials", None):
            raise Error(f"The {self.name} loss sets its own noise level. Leave out {noise}.", noise)
        counts = self.name == "poisson"
        if y.dtype.kind == "c" or not self.allows(y).all():
            wanted = "counts, which are not negative" if counts else "labels between 0 and 1"
            raise Error(f"The {self.name} loss needs y to hold {wanted}.", "y")


SQUARED = Likelihood("squared", _squared)
_HUBER = Likelihood("huber", _huber, threshold=1.345, usual_weight=0.960)
_CAUCHY = Likelihood("cauchy", _cauchy, threshold=2.385, usual_weight=0.878)
_POISSON = Likelihood("poisson", _poisson, deviance=True)
_LABELS = Likelihood("binary_cross_entropy", _cross_entropy, deviance=True)
_BINOMIAL = replace(_LABELS, name="binomial")  # y is a share, and its trials are its weight
LIKELIHOODS = {own.name: own for own in (SQUARED, _HUBER, _CAUCHY, _POISSON, _LABELS, _BINOMIAL)}


def read_likelihood(name: Any, logit: bool) -> Likelihood:
    """Logistic regression has its own loss, which is taken of the log-odds."""
    key = "_".join(str(name).lower().replace("-", " ").split())
    key = "binary_cross_entropy" if key in ("bce", "cross_entropy") else key
    if key not in LIKELIHOODS:
        raise Error(f"There is no loss {name!r}. {suggest(name, LIKELIHOODS)}", "loss")
    if not logit:
        return LIKELIHOODS[key]
    if key not in ("squared", *CHANCES):
        raise Error(
            f"Logistic regression takes the loss {' or '.join(CHANCES)}, not {key}.", "loss"
        )
    return replace(
        _BINOMIAL if key == "binomial" else _LABELS, terms=_cross_entropy_of_logit, logit=True
    )
