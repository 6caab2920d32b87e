"""Constraints: whether the answers are right, and how fast they come."""

import collections
import sys

import jax
import jax.numpy as jnp
import numpy as np

import gdjax
from benchmarks import constrained_peers, peers
from benchmarks.problems import constrained
from benchmarks.timing import duration, header, once, row, warm

PEERS = {
    "SLSQP": constrained_peers.slsqp,
    "trust-constr": constrained_peers.trust_constr,
    "IPOPT": constrained_peers.ipopt,
    "an augmented Lagrangian": constrained_peers.augmented_lagrangian,
}
MISS, GAP = 1e-8, 1e-6  # of a feasible point, in a row's own units; of a cost, beside the best
# Points that miss problem 13's cusp by 1e-11 lie below its minimum. Problem 108, as sif2jax signs
# its constraints, has none.
FLOORS = {"HS13": 1.0, "HS108": -1e9}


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


def _is_no_minimum(task, x, descend):
    """Whether it is infeasible, or SLSQP finds a lower point within 1% of it."""
    reach, jitter = (np.abs(x) + 1) / 100, np.random.default_rng(0).uniform(-1, 1, (4, len(x)))
    box = np.clip([x - reach, x + reach], *task.bounds.T).T
    ends = [descend(start, box)[0] for start in np.clip(x + reach * jitter, *box.T)]
    cost, near = value_at(task, x), min(value_at(task, end) for end in ends)
    return cost == np.inf or not reaches(cost, max(near, FLOORS.get(task.name, -np.inf)))


def hock_schittkowski():
    """The problems of sif2jax, from their standard starts, against the best feasible value."""
    missed, false = collections.defaultdict(list), collections.defaultdict(list)
    for task in (tasks := constrained.hock_schittkowski()):
        solvers = {name: make(task) for name, make in PEERS.items()}
        ends = {name: solve(task.start) for name, solve in solvers.items()}
        ends["gdjax"] = (found := by_gdjax(task, task.start)).x, found.success
        costs = {name: value_at(task, x) for name, (x, _) in ends.items()}
        best = max(min(costs.values()), FLOORS.get(task.name, -np.inf))
        ends["gdjax, automatic"] = (
            (found := by_gdjax(task, task.start, starts="auto")).x,
            found.success,
        )
        for name, (x, success) in ends.items():
            missed[name] += [task.name[2:]] * (not reaches(value_at(task, x), best))
            false[name] += [task.name[2:]] * bool(
                success and _is_no_minimum(task, x, solvers["SLSQP"])
            )
        print(task.name, end=" ", file=sys.stderr, flush=True)
        jax.clear_caches()
    header("solver", f"solved, of {len(tasks)}", "missed", "false successes")
    for name, own in missed.items():
        row(name, len(tasks) - len(own), " ".join(own), " ".join(false[name]) or "none")


def designs():
    """Three designs and the sphere, with no start."""
    header("problem", "cost", "published", "minima", "first call", "again")
    matrix = np.random.default_rng(0).normal(size=(5, 5))
    matrix += matrix.T
    sphere = "sphere", lambda x: x @ matrix @ x, lambda x: jnp.sum(x**2, keepdims=True) - 1, None
    sphere = constrained.Task(*sphere, np.array([(-1, 1)] * 5), best=np.linalg.eigvalsh(matrix)[0])
    for task in *constrained.DESIGNS, sphere:
        first, found = once(lambda task=task: by_gdjax(task))
        again, _ = warm(lambda task=task: by_gdjax(task), first=False)
        costs = f"{value_at(task, found.x):.8g}", f"{task.best:.8g}"
        row(task.name, *costs, len(found.minima), duration(first), duration(again))


def many_starts():
    """4,096 starts of problem 71. A slow peer takes 256 of them, and its time is scaled up."""
    task, some = constrained.PROBLEM_71, 256
    starts = np.random.default_rng(0).uniform(1, 5, (4096, 4))
    took, found = warm(lambda: by_gdjax(task, starts=starts), 3)
    minima = found.findings.minima.x

    def share(ends):
        return f"{np.mean(np.abs(ends[:, None] - minima).max(axis=2).min(axis=1) < 1e-4):.1%}"

    header("solver", "time", "ends within 1e-4 of a minimum", "gdjax is faster by")
    row("gdjax", duration(took), share(found.runs.x), "")
    slsqp = constrained_peers.slsqp(task, 1e-9)
    solvers = {
        "a loop of SLSQP": lambda rows: np.array([slsqp(start)[0] for start in rows]),
        "jit(vmap(slsqp-jax))": peers.batched(constrained_peers.slsqp_jax_run(task)),
    }
    for name, solve in solvers.items():
        own, ends = warm(lambda solve=solve: solve(starts[:some]), 3)
        own *= len(starts) / some
        row(name, duration(own), share(ends), f"{own / took:,.0f}x")


SECTIONS = hock_schittkowski, designs, many_starts
