"""Whether the answer is right under default settings: all minima, no false ones, hard problems."""

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import optimistix
import scipy.optimize

import gdjax
from benchmarks import peers
from benchmarks.problems import mgh
from benchmarks.problems.landscapes import SUITE, landscape, score
from benchmarks.timing import duration, header, once, row, warm


def _by_gdjax(land):
    return [minimum.x for minimum in gdjax.minimize(land.cost, bounds=land.bounds).minima]


def _by_shgo(land):
    cost = jax.jit(land.cost)
    found = scipy.optimize.shgo(
        lambda x: float(cost(x)), land.bounds, n=1024, sampling_method="sobol"
    )
    return list(found.get("xl", []))


def _by_multistart(land):
    low, high = np.array(land.bounds).T
    solve = peers.scipy_run(land.cost, "L-BFGS-B", bounds=land.bounds)
    kept = []
    for start in np.random.default_rng(0).uniform(low, high, (1024, len(low))):
        end = solve(start)
        if end.success and all(np.max(np.abs(end.x - x) / (high - low)) > 1e-4 for x in kept):
            kept.append(end.x)
    return kept


def landscapes():
    """Twelve generated landscapes in mixed units, with compilation."""
    lands = [landscape(*entry) for entry in SUITE]
    header(
        "solver",
        f"found, of {sum(len(land.minima) for land in lands):,}",
        "false or repeated",
        "time",
    )
    solvers = {
        "gdjax": _by_gdjax,
        "shgo, 1,024 samples": _by_shgo,
        "L-BFGS-B, 1,024 starts": _by_multistart,
    }
    for name, solve in solvers.items():
        took, listed = once(lambda solve=solve: [solve(land) for land in lands])
        found, false = np.sum([score(*pair) for pair in zip(lands, listed, strict=True)], axis=0)
        row(name, f"{found:,}", false, duration(took))


def clusters():
    """Lennard-Jones clusters, with compilation."""
    header("atoms", "minima", "lowest energies", "starts", "time")
    for atoms, name in (7, "lennard_jones"), (13, "lennard_jones_13"):
        took, result = once(lambda name=name: gdjax.minimize(name))
        energies = ", ".join(f"{minimum.cost:.6f}" for minimum in result.minima[:4])
        row(atoms, len(result.minima), energies, f"{len(result.runs):,}", duration(took))


def _reached(problem, cost):
    return any(cost <= known * (1 + 1e-4) + 1e-10 for known in problem.minima)


def _can_go_lower(problem, x, cost):
    """An independent check of a claimed minimum: does a tight least-squares run improve on it?"""
    residuals = jax.jit(problem.residuals)
    jacobian = jax.jit(jax.jacfwd(problem.residuals))
    if not np.isfinite(cost) or not np.isfinite(jacobian(x)).all():
        return True
    tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": None, "max_nfev": 500}
    return 2 * scipy.optimize.least_squares(residuals, x, jacobian, **tight).cost < cost * (
        1 - 1e-4
    )


def _solvers(problem):
    def ours(start):
        result = gdjax.minimize(problem.cost, start)
        return result.x, result.success

    def with_scipy(method, **settings):
        solve = peers.scipy_run(problem.cost, method, **settings)
        return lambda start: ((end := solve(start)).x, end.success)

    @jax.jit
    def with_optimistix(start):
        solver = optimistix.BFGS(rtol=1e-10, atol=1e-10)
        end = optimistix.minimise(
            lambda x, _: problem.cost(x), solver, start, max_steps=10_000, throw=False
        )
        return end.value, end.result == optimistix.RESULTS.successful

    hessian = jax.jit(jax.hessian(problem.cost))
    return {
        "gdjax": ours,
        "SciPy BFGS": with_scipy("BFGS", options={"gtol": 1e-8, "maxiter": 10_000}),
        "SciPy L-BFGS-B": with_scipy("L-BFGS-B"),
        "SciPy trust-exact": with_scipy(
            "trust-exact", hess=hessian, options={"gtol": 1e-8, "maxiter": 2000}
        ),
        "optimistix BFGS": with_optimistix,
    }


def more_garbow_hillstrom():
    """35 problems, from the standard start and from 10 and 100 times it."""
    solved, false = {}, {}
    for problem in mgh.PROBLEMS:
        for name, solve in _solvers(problem).items():
            for at, factor in enumerate((1, 10, 100)):
                start = (
                    factor * problem.start
                    if problem.start.any() or factor == 1
                    else problem.start + factor
                )
                try:
                    x, claimed = solve(start)
                except ValueError:  # SciPy refuses a Hessian that is not finite
                    x, claimed = start, False
                cost = float(problem.cost(x))
                reached = _reached(problem, cost)
                solved.setdefault(name, [0, 0, 0])[at] += reached
                wrong = claimed and not reached and _can_go_lower(problem, np.asarray(x), cost)
                false[name] = false.get(name, 0) + bool(wrong)
    header("solver", "solved from 1x", "10x", "100x", "all", "false successes")
    for name, counts in solved.items():
        row(name, *counts, sum(counts), false[name])


def large():
    """One problem of 100,000 parameters (robust smoothing of a noisy signal), warm."""
    size = 100_000
    signal = np.sign(np.sin(np.arange(size) / 900)) + np.random.default_rng(0).normal(0, 0.3, size)

    def cost(x):
        return jnp.sum((x - signal) ** 2) + 8 * jnp.sum(jnp.sqrt(jnp.diff(x) ** 2 + 0.01))

    start = np.zeros(size)
    took, result = warm(lambda: gdjax.minimize(cost, start, method="lbfgs"))
    scipy_run = peers.scipy_run(cost, "L-BFGS-B", options={"ftol": 0, "gtol": 1e-6})
    solvers = {
        "SciPy L-BFGS-B": lambda start: scipy_run(start).x,
        "jaxopt L-BFGS": jax.jit(
            lambda x: jaxopt.LBFGS(cost, tol=1e-4, maxiter=2000).run(x).params
        ),
        "optimistix L-BFGS": jax.jit(
            peers.optimistix_run(cost, optimistix.LBFGS(rtol=1e-7, atol=1e-7))
        ),
    }
    slope = jax.jit(lambda x: jnp.max(jnp.abs(jax.grad(cost)(x))))
    header("solver", "time", "largest gradient", "gdjax is faster by")
    row(f"gdjax `lbfgs` ({result.status})", duration(took), f"{slope(result.x):.0e}", "")
    for name, solve in solvers.items():
        theirs, x = warm(lambda solve=solve: solve(start), 0)
        row(name, duration(theirs), f"{slope(x):.0e}", f"{theirs / took:.1f}x")


SECTIONS = [landscapes, clusters, more_garbow_hillstrom, large]
