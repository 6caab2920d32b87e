"""What a constrained run remembers, and what each part of its step is told."""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.methods.feasibility import allowance, violation
from gdjax.methods.linalg import dot
from gdjax.methods.sqp.lagrangian import Hessian
from gdjax.problem.objective import Setup

Tree = TypeVar("Tree")
DESCENDING, POLISHING, RESTORING = ((np.int32(mode),) for mode in range(3))  # see `SQP`
FIRST_RADIUS = 1 / 16  # units; and up to one for an infeasible start, which has no basin to keep
INSIDE = 4  # last bits, by which steps aim inside an inequality


def either(first: Array, one: Tree, other: Tree) -> Tree:
    return jax.tree.map(lambda a, b: jnp.where(first, a, b), one, other)


class Local(NamedTuple):
    """The cost and the constraints around a point, per unit of each parameter."""

    x: Array
    cost: Array
    gradient: Array
    values: Array
    jacobian: Array

    @property
    def slopes(self) -> Array:
        return jnp.max(jnp.abs(self.jacobian), axis=1)

    @property
    def per_slope(self) -> Array:
        """What turns each row into a distance."""
        return jnp.where((slopes := self.slopes) > 0, 1 / slopes, 0)


class Frame(NamedTuple):
    """What stays the same in a run."""

    setup: Setup
    equal: np.ndarray
    smooth: bool

    @property
    def eps(self) -> float:
        return float(jnp.finfo(self.setup.unit.dtype).eps)

    @property
    def descends(self) -> Array:
        return self.setup.method[0] != RESTORING[0]

    def in_units(self, lengths: Array) -> Array:
        """A parameter whose unit is zero is held."""
        return jnp.where(self.setup.unit > 0, lengths / self.setup.unit, 0)

    def misses(self, point: Local) -> Array:
        return violation(point.values, self.equal)

    def distance(self, point: Local) -> Array:
        """To the farthest constraint, in units, as its slope tells."""
        return jnp.max(jnp.where((misses := self.misses(point)) > 0, misses / point.slopes, 0))

    def allowed(self, point: Local, share: float = 1.0) -> Array:
        return allowance(point.jacobian, point.x, self.setup.unit, share)

    def is_feasible(self, point: Local) -> Array:
        return jnp.all(self.misses(point) <= self.allowed(point))

    def has_cost(self, point: Local) -> Array:
        return self.descends & jnp.isfinite(point.cost)


class Merit(NamedTuple):
    """How the trial point is to be scored."""

    seeking: Array  # the step only seeks feasibility, so the squared violations alone count
    weights: Array
    promised: Array

    def of(self, cost: Array | float, misses: Array) -> Array:
        weighted = self.weights * misses
        return jnp.where(self.seeking, dot(weighted, weighted), cost + jnp.sum(weighted))


class Proposal(NamedTuple):
    move: Array
    side: Array  # see qp.py
    multipliers: Array
    prices: Array
    merit: Merit

    @property
    def length(self) -> Array:
        return jnp.max(jnp.abs(self.move))


class Standpoint(NamedTuple):
    local: Local  # at the accepted point
    hessian: Hessian
    proposal: Proposal  # of the trial point
    radius: Array
    funnel: Array  # no step for the cost may stray further from the constraints, or runs can cycle
    corrected: Array  # the trial is a second one, corrected for the constraints' curvature
    edged: Array  # the cost may end at a constraint, with an infinite slope
    blind: Array  # trials in a row whose fall rounding has hidden
    nudges: Array  # so far; negative while the trial is one
