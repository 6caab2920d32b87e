"""The default search where the minima cannot be listed, beside other global optimizers."""

import contextlib
import itertools
import time
from typing import NamedTuple

import cma
import jax
import numpy as np
import scipy.optimize

import gdjax
from benchmarks.problems import rugged
from benchmarks.timing import duration, header, once, row
from gdjax.problem.costs import cluster_region

SOLVED, SEEDS = 1e-4, range(100, 103)
CLUSTERS = {26: -108.315616, 38: -173.928427, 55: -279.248470, 75: -397.492331}


class _Over(Exception):
    pass


class _Watched:
    """A jitted cost that ends its optimizer once it is solved, or once the time is up."""

    def __init__(self, cost, size):
        self._value, self._batch = jax.jit(cost), jax.jit(jax.vmap(cost))
        self._both = jax.jit(jax.value_and_grad(cost))
        self._value(np.ones(size)), self._both(np.ones(size))

    def seconds_to_solve(self, solve, bounds, seconds, seed):
        """With restarts for as long as there is time. Compiling for a new batch size is free."""
        self._began, self._seconds, self._solved = time.perf_counter(), seconds, np.inf
        self._sizes, generator = set(), np.random.default_rng(seed)
        with contextlib.suppress(_Over):
            for restart in itertools.count():
                solve(self, bounds, generator, restart)
        return self._solved

    def _note(self, lowest):
        if (elapsed := time.perf_counter() - self._began) > self._seconds:
            raise _Over
        if lowest < SOLVED:
            self._solved = elapsed
            raise _Over

    def value(self, x):
        self._note(cost := float(self._value(x)))
        return cost

    def both(self, x):
        cost, slope = self._both(x)
        self._note(cost := float(cost))
        return cost, np.asarray(slope)

    def batch(self, rows):
        if len(rows := np.asarray(rows)) not in self._sizes:
            self._sizes.add(len(rows))
            self._began += once(lambda: self._batch(rows))[0]
        self._note(np.nanmin(costs := np.asarray(self._batch(rows))))
        return costs


def _local(cost, x, bounds):
    return scipy.optimize.minimize(cost.both, x, jac=True, method="L-BFGS-B", bounds=bounds)


def dual_annealing(cost, bounds, generator, _):
    local = {"method": lambda _, x, **__: _local(cost, x, bounds)}
    scipy.optimize.dual_annealing(cost.value, bounds, minimizer_kwargs=local, seed=generator)


def differential_evolution(cost, bounds, generator, _):
    settings = {"vectorized": True, "updating": "deferred", "polish": False, "seed": generator}
    found = scipy.optimize.differential_evolution(lambda x: cost.batch(x.T), bounds, **settings)
    _local(cost, found.x, bounds)


def basinhopping(cost, bounds, generator, _):
    start = generator.uniform(*np.transpose(bounds))
    local = {"method": "L-BFGS-B", "jac": True, "bounds": bounds}
    scipy.optimize.basinhopping(cost.both, start, 1000, minimizer_kwargs=local, seed=generator)


def pycma(cost, bounds, generator, restart):
    """With the population doubled at each restart. It is quicker without its bound handling."""
    low, high = np.transpose(bounds)
    samples = (4 + int(3 * np.log(len(low)))) << restart
    options = {"popsize": samples, "seed": generator.integers(1, 2**31), "verbose": -9}
    strategy = cma.CMAEvolutionStrategy(generator.uniform(low, high), (high - low)[0] / 5, options)
    while not strategy.stop():
        points = strategy.ask()
        strategy.tell(points, cost.batch(points).tolist())


PEERS = dual_annealing, differential_evolution, basinhopping, pycma


class _Trial(NamedTuple):
    solved: bool
    called_global: bool
    reached: float  # seconds until gdjax first met a cost that low
    took: float
    peers: list[float]  # their seconds until then; infinite if they did not


def _trial(name, size, seed):
    cost, bounds, _ = rugged.landscape(name, size, seed)
    took, result = once(lambda: gdjax.minimize(cost, bounds=bounds, seed=seed))
    course, watched = result.findings.course, _Watched(cost, size)
    reached = course.seconds[course.cost < SOLVED].min(initial=took)
    peers = [watched.seconds_to_solve(peer, bounds, took, seed) for peer in PEERS]
    called = bool(result.minima) and result.minima[0].kind == "global"
    return _Trial(result.cost < SOLVED, called, reached, took, peers)


def _landscapes(size):
    header("landscape", "kind", "gdjax", "reached; whole call", *(p.__name__ for p in PEERS))
    every = []
    for name, (kind, _) in rugged.FUNCTIONS.items():
        cost, bounds, _ = rugged.landscape(name, size, len(SEEDS))
        gdjax.minimize(cost, bounds=bounds)  # it compiles
        every += (trials := [_trial(name, size, seed) for seed in SEEDS])
        solved, _, reached, took, peers = map(np.array, zip(*trials, strict=True))
        theirs = [times[np.isfinite(times)] for times in peers.T]
        theirs = [f"{len(t)} in {duration(np.median(t))}" if len(t) else 0 for t in theirs]
        times = f"{duration(np.median(reached))}; {duration(np.median(took))}"
        row(name, kind, solved.sum(), times, *theirs)
    solved, called, reached, took, peers = map(np.array, zip(*every, strict=True))
    quickest, each = peers.min(axis=1), np.isfinite(peers).sum(axis=0)
    row("all", len(solved), solved.sum(), f"median {duration(np.median(took))}", *each)
    theirs = np.isfinite(quickest)
    print(f"\nThe peers solve {theirs.sum()}, of which gdjax misses {(theirs & ~solved).sum()}.")
    print(f"Of {called.sum()} answers called global, {(called & ~solved).sum()} are wrong.\n")
    header("where both solve it, the median of", "the quickest peer", *(p.__name__ for p in PEERS))
    for label, ours in ("gdjax's time to reach it", reached), ("its whole call", took):
        ratios = ((t / ours)[solved & np.isfinite(t)] for t in (quickest, *peers.T))
        row(f"the peer's time over {label}", *(f"{np.median(r):.3g}x" for r in ratios))


def ten():
    """Shifted and rotated landscapes in 10 dimensions, warm: seeds of three solved to 1e-4."""
    _landscapes(10)


def thirty():
    """The same in 30 dimensions."""
    _landscapes(30)


def clusters():
    """Lennard-Jones clusters: the gap to the lowest known energy. Seed 0 includes compilation."""
    header("atoms", "time_limit", "seed", "gap", "kind", "reached after", "time")
    for atoms, limit, seeds in (26, None, 5), (38, 60, 5), (55, 60, 2), (75, 60, 2):
        for seed in range(seeds):
            given = {"region": cluster_region(atoms), "time_limit": limit, "seed": seed}
            took, result = once(lambda given=given: gdjax.minimize("lennard_jones", **given))
            course, gap = result.findings.course, result.cost - CLUSTERS[atoms]
            reached = course.seconds[course.cost < result.cost + SOLVED].min(initial=took)
            times = duration(reached), duration(took)
            row(atoms, limit, seed, f"{gap:.6f}", result.minima[0].kind, *times)


SECTIONS = [ten, thirty, clusters]
