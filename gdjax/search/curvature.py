"""The cost's second derivatives at end points, and under constraints those of the Lagrangian."""

from typing import Generic, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods.base import Numbers, default_tol, resolution
from gdjax.problem.objective import Objective, Setup

BLUR, CLEAR = 10, 1e3  # tolerances from a minimum that a run may stop; roundings beyond chance
_FLOOR = 1e-4  # units; a parameter nearer to zero is placed no more finely
_LAST_BITS = 40  # by which a run may also stop short
_NOISE = 16  # last bits of a cost


class SecondOrder(NamedTuple, Generic[Numbers]):
    """Per unit of each parameter."""

    cost: Numbers
    gradient: Numbers
    hessian: Numbers
    spoiled: Numbers  # see Objective
    exact: Numbers  # not from differences


def blur_at(x: Numbers, unit: Numbers) -> Numbers:
    """How far from a minimum a run may stop."""
    xp = np if isinstance(x, np.ndarray) else jnp
    blur = BLUR * default_tol(x.dtype) * resolution(x, unit, _FLOOR)
    return xp.maximum(blur, _LAST_BITS * np.finfo(x.dtype).eps * abs(x))


def noise_at(x: Numbers, cost: Numbers, gradient: Numbers) -> Numbers:
    return _NOISE * np.finfo(x.dtype).eps * (abs(cost) + abs(gradient * x).sum(axis=-1))


def second_order(objective: Objective, x: Array, setup: Setup) -> SecondOrder[Array]:
    cost, gradient, hessian = objective.hessian(x, setup)
    movable, exact = setup.low < setup.high, jnp.bool_(objective.exact_curvature)
    gradient = jnp.where(movable, gradient, 0)
    hessian = jnp.where(movable[:, None] & movable, hessian, 0)
    return SecondOrder(cost, gradient, hessian, objective.spoiled(setup), exact)


def lagrangian(
    objective: Objective, point: Array, setup: Setup
) -> tuple[SecondOrder[Array], Array, Array]:
    """At x and then the multipliers; with the constraints' rows and their Jacobian."""
    assert (rows := objective.constraints) is not None
    x, setup = point[: objective.size], setup._replace(multipliers=point[objective.size :])
    found, bend = second_order(objective, x, setup), second_order(rows, x, setup)
    values, jacobian = rows.linearized(x, setup)
    # Where an idle row has no curvature, it spoils that of all.
    hessian = found.hessian - jnp.where(jnp.any(setup.multipliers != 0), bend.hessian, 0)
    found = found._replace(hessian=hessian, exact=found.exact & bend.exact)
    return found, values, jnp.where(setup.low < setup.high, jacobian, 0)
