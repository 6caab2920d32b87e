"""Constraints: whether the answers are right, and how fast they come."""

import numpy as np

import gdjax
from benchmarks import constrained_peers

PEERS = {
    "SLSQP": constrained_peers.slsqp,
    "trust-constr": constrained_peers.trust_constr,
    "IPOPT": constrained_peers.ipopt,
}
MISS, GAP = 1e-8, 1e-6  # of a feasible point, in a row's own units; of a cost, beside the best


def value_at(task, x):
    """The cost, or infinity if the point is not feasible."""
    x = np.clip(x, *task.bounds.T)
    misses = [np.abs(task.equal(x)) if task.equal else 0, -task.above(x) if task.above else 0]
    cost = float(task.cost(x))
    return cost if max(map(np.max, misses)) <= MISS and np.isfinite(cost) else np.inf


def reaches(cost, best):
    return cost <= best + GAP * max(1, abs(best))


def by_gdjax(task, start=None, **options):
    return gdjax.minimize(
        task.cost, start, bounds=task.bounds, constraints=task.constraints, **options
    )
