"""First calls: a new model in a process that has fitted another, and a whole new process."""

import os
import subprocess
import sys
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
import optimistix

import gdjax
from benchmarks.timing import duration, header, in_new_process, once, row

MODELS = [  # the first only warms the process up
    (lambda x, a, b, c, d: a * jnp.exp(-b * x) + c * x + d, [3, 0.7, 0.1, 1]),
    (lambda x, a, b, c, d: a * jnp.exp(-(((x - b) / c) ** 2) / 2) + d, [3, 5, 1, 1]),
    (lambda x, a, b, c, d: d + a / (1 + (b / x) ** c), [3, 4, 2, 1]),
    (lambda x, a, b, c, d: a * jnp.exp(-b * x) * jnp.sin(c * x + d), [3, 0.3, 2, 1]),
    (lambda x, a, b, c, d: a * jnp.exp(-b * x) + c * jnp.exp(-d * x), [3, 2, 1, 0.2]),
    (lambda x, a, b, c, d: a * jnp.tanh((x - b) / c) + d, [2, 4, 1.5, 1]),
]
FORMULAS = ["a*exp(-k*x) + b*x + c", "a/(1 + (x/h)^n) + c", "a*exp(-(x/t)^n) + c"]
FORMULAS += ["a*exp(-k*x) + b*exp(-q*x)", "a/(1 + k*x)^n + c", "a*exp(-k*x) + b/(x + q)"]


def _measured(model, truth, rows):
    x = np.linspace(0.1, 10, rows)
    with jax.enable_x64(True):
        exact = np.asarray(model(x, *map(float, truth)))
    return x, exact + np.random.default_rng(0).normal(0, 0.02, rows)


def _peer(solve, function, solver, start):
    with jax.enable_x64(True):
        run = jax.jit(lambda p: solve(lambda p, _: function(p), solver, p, throw=False).value)
        return once(lambda: run(start))[0]


def _first_calls(name):
    """Runs in a process of its own: the seconds of gdjax and of optimistix, for each model."""

    def both(model, truth, rows):
        (x, y), start = _measured(model, truth, rows), 1.1 * np.array(truth)

        def misfits(p):
            return model(x, *p) - y

        def cost(p):
            return jnp.sum(misfits(p) ** 2)

        if "fewer" in name:
            gdjax.fit(model, x, y, guess=start)
        box = [(value / 3, value * 2) for value in truth]
        took, found = once(
            {
                "`fit` from a guess": lambda: gdjax.fit(model, x, y, guess=start),
                "`fit` with no guess": lambda: gdjax.fit(model, x, y),
                "the same model, a row fewer": lambda: gdjax.fit(model, x[1:], y[1:], guess=start),
                "`minimize`, one start": lambda: gdjax.minimize(cost, start),
                "`minimize`, the default search": lambda: gdjax.minimize(cost, bounds=box),
            }[name]
        )
        assert found.success
        if "minimize" in name:
            return took, _peer(optimistix.minimise, cost, optimistix.BFGS(1e-8, 1e-8), start)
        solver = optimistix.LevenbergMarquardt(1e-8, 1e-8)
        return took, _peer(optimistix.least_squares, misfits, solver, start)

    return {"seconds": [both(*case, 30 + 5 * at) for at, case in enumerate(MODELS)][1:]}


def calls():
    """Five new models of four parameters on 35 to 55 rows, against optimistix's first call."""
    header("first call", "median", "times optimistix's: median", "worst", "at most")
    for name, target in (
        ("`fit` from a guess", 1.2),
        ("`fit` with no guess", 2.5),
        ("the same model, a row fewer", 0.2),
        ("`minimize`, one start", 1.2),
        ("`minimize`, the default search", 2),
    ):
        code = f"from benchmarks.first import _first_calls\nreport = _first_calls({name!r})"
        ours, theirs = np.transpose(in_new_process(code)["seconds"])
        ratios = (f"{of(ours / theirs):.2f}" for of in (np.median, np.max))
        row(name, duration(np.median(ours)), *ratios, target)


def process():
    """`gdjax fit` with formulas that it has never seen, against importing JAX and pandas."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*words):
            settings = {"cwd": folder, "env": {**os.environ, "XDG_CACHE_HOME": folder}}
            return once(lambda: subprocess.check_output([sys.executable, *words], **settings))[0]

        table = np.transpose(_measured(*MODELS[4], 40))
        np.savetxt(f"{folder}/decay.csv", table, delimiter=",", header="x,y", comments="")
        ours, imports = np.transpose(
            [
                (run("-m", "gdjax", "fit", "decay.csv", text), run("-c", "import jax, pandas"))
                for text in FORMULAS
            ]
        )
    ratios = (f"{of(ours[1:]) / np.median(imports):.2f}" for of in (np.median, np.max))
    header("first use", "later uses", "times the imports: median", "worst", "at most")
    row(duration(ours[0]), duration(np.median(ours[1:])), *ratios, 2.5)


SECTIONS = [calls, process]
