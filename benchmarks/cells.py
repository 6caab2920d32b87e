"""The cells of the matrix: a piece of work, gdjax's call for it, and each peer's."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import jaxopt
import numpy as np
import optax
import optimistix
import scipy.optimize

import gdjax
from benchmarks import peers
from benchmarks.problems import everyday as work

GRADIENT, DECREMENT = 1e-5, 1e-8


@dataclass
class Cell:
    """Each solver gives a row a run. A slow one does only the first runs, and is scaled up."""

    runs: int
    solvers: dict[str, Callable]
    accurate: Callable  # from a solver's rows to the share that meet the accuracy


def _share(flags_of, ends, *others):
    some = [np.asarray(rows)[: min(len(ends), 4096)] for rows in (ends, *others)]
    return float(np.mean(jax.lax.map(lambda row: flags_of(*row), some)))


def _is_stationary(cost):
    return lambda x, *args: jnp.max(jnp.abs(jax.grad(cost)(x, *args))) < GRADIENT


def _is_least_squares(model, x):
    def flag(values, y):
        def misfit(values):
            return model(x, *values) - y

        residuals, jacobian = misfit(values), jax.jacfwd(misfit)(values)
        slope = residuals @ jacobian
        gain = slope @ jnp.linalg.solve(jacobian.T @ jacobian, slope)
        return gain < DECREMENT * residuals @ residuals

    return flag


def descents(cost, size, runs, method="auto", rate=None):
    starts = np.random.default_rng(0).uniform(-2, 2, (runs, size))
    options = {"method": method, "learning_rate": rate}
    solvers = {"gdjax": lambda: gdjax.minimize(cost, starts=starts, **options).runs.x}

    def add(name, solve, most=None):
        solvers[name] = lambda: solve(starts[:most])

    if rate:
        textbook = {"gd": optax.sgd, "momentum": lambda r: optax.sgd(r, 0.9), "adam": optax.adam}
        loop = peers.optax_run(cost, textbook[method](rate), 1e-9, 10_000)
        add("optax loop", peers.batched(loop), 1 << 16)
    else:
        solver = (optimistix.BFGS if size <= 200 else optimistix.LBFGS)(rtol=1e-8, atol=1e-8)
        add("optimistix", peers.batched(peers.optimistix_run(cost, solver)), 1 << 16)
        if size <= 10 and runs > 1:  # without a cap, a few stragglers hold up the whole batch
            capped = peers.optimistix_run(cost, solver, 30 + 10 * size)
            add("optimistix, capped", peers.batched(capped), 1 << 16)
        if size > 2:
            lbfgs = jaxopt.LBFGS(cost, tol=GRADIENT * max(1, size**0.5 / 10), maxiter=2000)
            add("jaxopt", peers.batched(lambda start: lbfgs.run(start).params), 1024)
        settings = {"options": {"ftol": 0, "gtol": GRADIENT}}
        add("SciPy", peers.looped(peers.scipy_run(cost, "L-BFGS-B", **settings)), 32)
    return Cell(runs, solvers, functools.partial(_share, _is_stationary(cost)))


def _curve_fit(model, x, y, guess):
    return scipy.optimize.curve_fit(functools.partial(model, xp=np), x, y, guess)[0]


def _levenberg_marquardt(model):
    def solve(guess, y, x):
        solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
        found = optimistix.least_squares(lambda p, _: model(x, *p) - y, solver, guess, throw=False)
        return found.value

    return jax.jit(jax.vmap(solve, (0, 0, None)))


def one_fit(model, rows):
    x, y, guess = work.measured(model, rows)
    compiled = _levenberg_marquardt(model)
    solvers = {
        "gdjax": lambda: [list(gdjax.fit(model, x, y, guess=guess).params.values())],
        "curve_fit": lambda: [_curve_fit(model, x, y, guess)],
        "optimistix": lambda: compiled(guess[None], y[None], x),
    }
    return Cell(1, solvers, lambda ends: _share(_is_least_squares(model, x), ends, y[None]))


def fit_without_guess(model, rows):
    """The peer is given a box around the truth, which gdjax is not."""
    x, y, guess = work.measured(model, rows)
    best = np.sum((model(x, *_curve_fit(model, x, y, guess), xp=np) - y) ** 2)

    def rss(values):
        return np.sum((model(x[:, None], *values, xp=np) - y[:, None]) ** 2, axis=0)

    def evolve():
        box = [(0, 10)] * len(guess)
        settings = {"vectorized": True, "updating": "deferred", "polish": False, "seed": 0}
        return [
            _curve_fit(model, x, y, scipy.optimize.differential_evolution(rss, box, **settings).x)
        ]

    solvers = {
        "gdjax": lambda: [list(gdjax.fit(model, x, y).params.values())],
        "differential_evolution": evolve,
    }
    return Cell(1, solvers, lambda ends: float(rss(np.transpose(ends))[0] < best * (1 + 1e-6)))


def linear_fit(rows, columns):
    generator = np.random.default_rng(0)
    x = generator.normal(3, 1, (rows, columns))
    y = x @ generator.normal(size=columns) + generator.normal(size=rows)
    solvers = {
        "gdjax": lambda: [list(gdjax.fit("linear", x, y).params.values())],
        "NumPy lstsq": lambda: [np.linalg.lstsq(np.column_stack([np.ones(rows), x]), y)[0]],
    }
    flag = _is_least_squares(lambda x, level, *slopes: level + x @ jnp.array(slopes), x)
    return Cell(1, solvers, lambda ends: _share(flag, ends, y[None]))


def many_fits(model, rows, sets):
    x, ys, guess = work.measured(model, rows, (sets,))
    compiled, some = _levenberg_marquardt(model), (1 << 20) // rows
    solvers = {
        "gdjax": lambda: np.transpose([*gdjax.fit_many(model, x, ys, guess=guess).params.values()]),
        "curve_fit": lambda: [
            _curve_fit(model, x, y, start) for y, start in zip(ys[:200], guess, strict=False)
        ],
        "optimistix": lambda: compiled(guess[:some], ys[:some], x),
    }
    return Cell(sets, solvers, lambda ends: _share(_is_least_squares(model, x), ends, ys))


def swept(cells, runs):
    tilts, cost = np.linspace(-1, 1, cells), work.three_humps
    starts = np.random.default_rng(0).uniform(-2, 2, (runs, 2))
    solver = optimistix.BFGS(rtol=1e-8, atol=1e-8)

    @jax.jit
    @jax.vmap
    def best_of_cell(tilt):
        tilted = functools.partial(cost, tilt=tilt)
        ends = jax.vmap(peers.optimistix_run(tilted, solver, max_steps=50))(starts)
        return ends[jnp.argmin(jax.vmap(tilted)(ends))]

    def ours():
        return gdjax.sweep(cost, over={"tilt": tilts}, starts=starts).table[["x[0]", "x[1]"]].values

    solvers = {"gdjax": ours, "optimistix": lambda: best_of_cell(tilts[: (1 << 16) // runs])}
    return Cell(cells, solvers, lambda ends: _share(_is_stationary(cost), ends, tilts))


MINIMIZE = {
    "cheap 1-D, 1 start": lambda: descents(work.ripples, 1, 1),
    "cheap 1-D, 10⁶ starts": lambda: descents(work.ripples, 1, 10**6),
    "cheap 2-D, 100 starts": lambda: descents(work.three_humps, 2, 100),
    "cheap 2-D, 10⁶ starts": lambda: descents(work.three_humps, 2, 10**6),
    "cheap 2-D, 10⁴ starts, `newton`": lambda: descents(work.three_humps, 2, 10**4, "newton"),
    "cheap 2-D, 10⁴ starts, `lbfgs`": lambda: descents(work.three_humps, 2, 10**4, "lbfgs"),
    "cheap 2-D, 10⁵ starts, `gd`": lambda: descents(work.three_humps, 2, 10**5, "gd", 0.03),
    "cheap 2-D, 10⁵ starts, `momentum`": lambda: descents(
        work.three_humps, 2, 10**5, "momentum", 0.01
    ),
    "cheap 10-D, 10⁴ starts, `adam`": lambda: descents(work.chain, 10, 10**4, "adam", 0.02),
    "cheap 10-D, 10⁴ starts": lambda: descents(work.chain, 10, 10**4),
    "cheap 50-D, 1 start": lambda: descents(work.chain, 50, 1),
    "cheap 50-D, 1,000 starts": lambda: descents(work.chain, 50, 1000),
    "cheap 150-D, 100 starts": lambda: descents(work.chain, 150, 100),
    "costly 50-D, 256 starts": lambda: descents(work.charges, 50, 256),
    "costly 20-D, 10⁵ rows, 1 start": lambda: descents(work.classifier(10**5, 20), 20, 1),
    "costly 1,000-D, 1 start": lambda: descents(work.classifier(4000, 1000), 1000, 1),
    "cheap 10⁵-D, 1 start": lambda: descents(work.membrane(316**2), 316**2, 1),
}
FIT = {
    "3 parameters, 10 rows": lambda: one_fit(work.hill, 10),
    "5 parameters, 1,000 rows": lambda: one_fit(work.ringing, 1000),
    "5 parameters, 10⁵ rows": lambda: one_fit(work.ringing, 10**5),
    "18 parameters, 10⁵ rows": lambda: one_fit(work.lines, 10**5),
    "3 parameters, 10⁷ rows": lambda: one_fit(work.hill, 10**7),
    "5 parameters, 200 rows, no guess": lambda: fit_without_guess(work.ringing, 200),
    "linear, 10 columns, 10⁶ rows": lambda: linear_fit(10**6, 10),
}
FIT_MANY = {
    "100 sets of 32 rows": lambda: many_fits(work.recovery, 32, 100),
    "10⁶ sets of 32 rows": lambda: many_fits(work.recovery, 32, 10**6),
    "1,000 sets of 1,000 rows": lambda: many_fits(work.ringing, 1000, 1000),
}
SWEEP = {
    "10 cells of 100 starts": lambda: swept(10, 100),
    "1,000 cells of 1,000 starts": lambda: swept(1000, 1000),
    "10⁵ cells of 1 start": lambda: swept(10**5, 1),
}
CELLS = {"minimize": MINIMIZE, "fit": FIT, "fit_many": FIT_MANY, "sweep": SWEEP}
