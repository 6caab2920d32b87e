"""The one rule for feasibility: a point is feasible if a negligible move would make it so."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gdjax.methods.base import Method, Numbers, default_tol

_DIGITS = 11 / 8  # of the tolerance: 1e-11 in float64. Times of 1.7e9 s have limits a second apart
_LAST_BITS = 16
EXACT = 1e-2  # of the allowance; a cost is off by a multiplier times what is left


def violation(values: Numbers, equal: np.ndarray) -> Numbers:
    xp = np if isinstance(values, np.ndarray) else jnp
    return xp.where(equal, abs(values), xp.maximum(-values, 0))


def allowance(jacobian: Numbers, x: Numbers, unit: Numbers, share: float = 1.0) -> Numbers:
    """The violation that counts as none, from a Jacobian per `unit`. It scales with its row.

    A `share` of it is never less than rounding.
    """
    xp = np if isinstance(x, np.ndarray) else jnp
    at = abs(x) / xp.where(unit > 0, unit, np.inf)
    tol = default_tol(x.dtype)
    near = share * (tol**_DIGITS * xp.minimum(at, 1) + tol * Method.floor)
    near = xp.maximum(near, _LAST_BITS * np.finfo(x.dtype).eps * at)
    return (abs(jacobian) * near[..., None, :]).sum(axis=-1)


class Slack(NamedTuple):
    """Of each row of the constraints."""

    values: np.ndarray
    allowed: np.ndarray
    exact: np.ndarray
    slopes: np.ndarray  # the steepest, per unit
    shares: np.ndarray  # and of each parameter: the most that it has of a missed row's slope

    def missed(self, equal: np.ndarray) -> np.ndarray:
        return ~(violation(self.values, equal) <= self.allowed)

    def inexact(self, equal: np.ndarray) -> np.ndarray:
        return ~(violation(self.values, equal) <= self.exact)
