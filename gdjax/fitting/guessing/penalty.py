"""Constraints as penalties, which are enough to rank the fits of a search for starts."""

from dataclasses import dataclass, fields

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.fitting.residuals import Residuals
from gdjax.methods.linalg import crossed, generic_direction, product
from gdjax.problem.objective import Expansion, Setup
from gdjax.search.active import linearized
from gdjax.search.runner import Runner

_WEIGHT = 100  # so a miss by a tenth of the parameters is as bad as a constant model


@dataclass(frozen=True)
class Penalized(Residuals):
    """With a residual for each row that is missed: its distance, beside the parameters' sizes."""

    def gauss_newton(self, x: Array, setup: Setup) -> Expansion:
        found = super().gauss_newton(x, setup)
        assert self.constraints is not None and found.matrix is not None
        values, slopes = self.constraints.linearized(x, setup._replace(unit=jnp.ones_like(x)))
        missed = self.constraints.equal | ~(values >= 0)
        size = product(jnp.abs(slopes), jnp.abs(x)) + jnp.abs(values)
        factor = jnp.where(missed & (size != 0), 1 / size, 0)
        slopes *= factor[:, None] * (setup.unit if found.scale is None else found.scale)
        misses, weight = values * factor, _WEIGHT * self.spoiled(setup)
        return found._replace(
            cost=found.cost + weight * jnp.sum(misses**2),
            gradient=found.gradient + 2 * weight * product(slopes.T, misses),
            matrix=found.matrix + 2 * weight * crossed(slopes, jnp.ones_like(misses)),
        )


def penalized(objective: Residuals) -> Penalized:
    return Penalized(**{own.name: getattr(objective, own.name) for own in fields(objective)})


def constrained_parameters(runner: Runner, typical: np.ndarray) -> np.ndarray:
    """Their flat positions. They cannot be solved for from the data alone."""
    mixed = generic_direction(2 * len(typical)).reshape(2, -1)
    points = typical * np.array([1 + mixed[0] / 2, mixed[1]])
    slopes = runner.evaluate(linearized, points, 1.0, np.zeros(2, int))[1]
    return np.flatnonzero((slopes != 0).any(axis=(0, 1)))
