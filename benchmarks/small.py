"""Small work, where overheads decide: one start, one short fit, a first call, a whole process."""

import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import scipy.optimize

import gdjax
from benchmarks.problems import everyday as work
from benchmarks.timing import duration, header, in_new_process, once, row, warm
from gdjax.problem.costs import himmelblau


def calls():
    """Warm calls, tracing included, against SciPy on NumPy."""
    start = np.array([1.5, -1.0])
    x, y, guess = work.measured(work.recovery, 100)
    named = dict(zip(("level", "depth", "time"), guess, strict=True))
    model = functools.partial(work.recovery, xp=np)
    header("work", "gdjax", "SciPy", "times SciPy's", "target")
    for name, ours, theirs, target in (
        (
            "`minimize`, Himmelblau, one start",
            lambda: gdjax.minimize(himmelblau, start),
            lambda: scipy.optimize.minimize(himmelblau, start),
            2,
        ),
        (
            "`minimize`, the three-hump camel, one start",
            lambda: gdjax.minimize(work.three_humps, start),
            lambda: scipy.optimize.minimize(work.three_humps, start),
            2,
        ),
        (
            "`fit` of a formula, 100 points, a guess",
            lambda: gdjax.fit("level - depth*exp(-x/time)", x, y, guess=named),
            lambda: scipy.optimize.curve_fit(model, x, y, guess),
            3,
        ),
    ):
        took, peer = warm(ours)[0], warm(theirs)[0]
        row(name, duration(took), duration(peer), f"{took / peer:.1f}", f"at most {target}")


_SCRIPT = """
import jax
jax.config.update("jax_enable_x64", True)
import jax.numpy as jnp, optimistix
cost = lambda x, _: 2 * x**2 * jnp.cos(x) - 5 * x
solve = lambda x: optimistix.minimise(cost, optimistix.BFGS(1e-8, 1e-8), x, throw=False).value
ends = jax.jit(jax.vmap(solve))(jnp.linspace(-5, 5, 1024))
print(ends)
"""
_FIGURE = """
import matplotlib.pyplot as plt
grid = jnp.linspace(-5, 5, 800)
plt.plot(grid, cost(grid, None)), plt.plot(ends, cost(ends, None), "o"), plt.savefig("figure.png")
"""


def processes():
    """Whole processes, against a bare optimistix script; for `run`, one that also plots."""
    config = Path(__file__).parents[1] / "configs/local_vs_global.yaml"
    header("command", "first use", "later uses", "the script", "gdjax is faster by", "target")
    for words, script, target in (
        (["minimize", "2*x**2*cos(x) - 5*x", "--bounds", "x=-5:5"], _SCRIPT, "1.3x"),
        (["run", config], _SCRIPT + _FIGURE, ""),
    ):
        with tempfile.TemporaryDirectory() as folder:
            run = functools.partial(
                subprocess.check_output, cwd=folder, env={**os.environ, "XDG_CACHE_HOME": folder}
            )
            ours = functools.partial(run, [sys.executable, "-m", "gdjax", *words])
            first, later = once(ours)[0], warm(ours, 5, first=False)[0]
            theirs = warm(functools.partial(run, [sys.executable, "-c", script]), 5)[0]
        times = map(duration, (first, later, theirs))
        row(f"`gdjax {words[0]}`", *times, f"{theirs / later:.2f}x", target)


def _first_call(name, size):
    """Runs in a process of its own."""
    minimize, fit = gdjax.minimize, gdjax.fit
    x, y, guess = work.measured(work.ringing, size)
    along, peaks = np.linspace(0, size / 3, 400), np.ravel([(1, m + 0.5, 0.25) for m in range(99)])
    spectrum = work.lines(along, *peaks[: size // 3 * 3])
    call = {
        "one start, parameters": lambda: minimize(work.chain, np.ones(size)),
        "100 starts, parameters": lambda: minimize(work.chain, np.ones(size), starts=100),
        "a guess, parameters": lambda: fit(work.lines, along, spectrum, guess=peaks[:size] - 0.05),
        "a guess, rows": lambda: fit(work.ringing, x, y, guess=guess),
        "no guess, rows": lambda: fit(work.ringing, x, y),
    }[name]
    return {"seconds": once(call)[0] - once(call)[0]}


def compilation():
    """The first call in a process, less the second: tracing and compiling. The target is 2 s."""
    header("call", "with", "sizes", "seconds")
    for call, name, sizes in (
        ("minimize", "one start, parameters", (5, 15, 50)),
        ("minimize", "100 starts, parameters", (5, 15, 50)),
        ("fit", "a guess, parameters", (6, 15, 48)),
        ("fit", "a guess, rows", (100, 10**6)),
        ("fit", "no guess, rows", (100, 10**6)),
    ):
        code = "from benchmarks.small import _first_call\nreport = _first_call({!r}, {})"
        seconds = [f"{in_new_process(code.format(name, size))['seconds']:.1f}" for size in sizes]
        row(f"`{call}`", name, "; ".join(f"{size:,}" for size in sizes), "; ".join(seconds))


def growth():
    """Ten times the work, warm. The target is at most twelve times the time."""

    def starts(count):
        return lambda: gdjax.minimize(work.three_humps, bounds=[(-2, 2)] * 2, starts=count)

    def rows(count):
        x, y, guess = work.measured(work.hill, count)
        return lambda: gdjax.fit(work.hill, x, y, guess=guess)

    def sets(count):
        x, ys, guess = work.measured(work.recovery, 32, (count,))
        return lambda: gdjax.fit_many(work.recovery, x, ys, guess=guess)

    def cells(count):
        over = {"tilt": np.linspace(-1, 1, count)}
        return lambda: gdjax.sweep(work.three_humps, over=over, bounds=[(-2, 2)] * 2, starts=16)

    header("what grows", "counts", "times", "ratios")
    for call, least in (starts, 10**4), (rows, 10**4), (sets, 10**3), (cells, 10**2):
        counts = [least * 10**power for power in range(4)]
        times = np.array([warm(call(count))[0] for count in counts])
        ratios = ", ".join(f"{ratio:.1f}" for ratio in times[1:] / times[:-1])
        row(
            call.__name__,
            f"{counts[0]:,} to {counts[-1]:,}",
            ", ".join(map(duration, times)),
            ratios,
        )


SECTIONS = [calls, processes, compilation, growth]
