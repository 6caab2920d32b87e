"""The one rule for feasibility: a point is feasible if a negligible move would make it so."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gdjax.methods.base import COST_ROUNDING, Method, Numbers, default_tol, resolution

EXACT = 1e-5  # of the allowance; a cost is off by a multiplier times what is left


def violation(values: Numbers, equal: np.ndarray) -> Numbers:
    xp = np if isinstance(values, np.ndarray) else jnp
    return xp.where(equal, abs(values), xp.maximum(-values, 0))


def allowance(jacobian: Numbers, x: Numbers, unit: Numbers, share: float = 1.0) -> Numbers:
    """The violation that counts as none, from a Jacobian per `unit`. It scales with its row.

    A `share` of it is never less than rounding.
    """
    xp = np if isinstance(x, np.ndarray) else jnp
    at = abs(x) / xp.where(unit > 0, unit, np.inf)
    near = share * default_tol(x.dtype) * resolution(at, 1, Method.floor)
    near = xp.maximum(near, COST_ROUNDING * np.finfo(x.dtype).eps * at)
    return (abs(jacobian) * near[..., None, :]).sum(axis=-1)


class Slack(NamedTuple):
    """Of each row of the constraints."""

    values: np.ndarray
    allowed: np.ndarray
    exact: np.ndarray
    slopes: np.ndarray  # the steepest, per unit

    def missed(self, equal: np.ndarray) -> np.ndarray:
        return ~(violation(self.values, equal) <= self.allowed)

    def inexact(self, equal: np.ndarray) -> np.ndarray:
        return ~(violation(self.values, equal) <= self.exact)
