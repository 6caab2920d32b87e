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


def calls():
    """Warm calls, tracing included, against SciPy on NumPy."""
    start = np.array([1.5, -1.0])
    x, y, guess = work.measured(work.recovery, 100)
    named = dict(zip(("level", "depth", "time"), guess, strict=True))
    model = functools.partial(work.recovery, xp=np)
    header("work", "gdjax", "SciPy", "times SciPy's", "target")
    for name, ours, theirs, target in (
        (
            "`minimize`, 2-D, one start",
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


_FIRST_CALL = """
import numpy as np, gdjax
from benchmarks.problems import everyday as work
from benchmarks.timing import once
gdjax.minimize, gdjax.fit
x, y, guess = work.measured(work.ringing, {size})
peaks = lambda n: (x := np.linspace(0, n, 400), sum(1 / (1 + (4 * (x - m - 0.5))**2) for m in range(n)))
report = dict(seconds=once(lambda: {call})[0] - once(lambda: {call})[0])
"""


def compilation():
    """The first call in a process, less the second: tracing and compiling. The target is 2 s."""
    lines = "gdjax.fit(work.lines, *peaks({size} // 3), guess=np.ravel([(1, m + 0.45, 0.3) for m in range({size} // 3)]))"
    header("call", "sizes", "seconds")
    for name, call, sizes in (
        ("one start, parameters", "gdjax.minimize(work.chain, np.ones({size}))", (5, 15, 50)),
        (
            "100 starts, parameters",
            "gdjax.minimize(work.chain, np.ones({size}), starts=100)",
            (5, 15, 50),
        ),
        ("`fit` with a guess, parameters", lines, (6, 15, 48)),
        ("`fit` with a guess, rows", "gdjax.fit(work.ringing, x, y, guess=guess)", (100, 10**6)),
        ("`fit` with no guess, rows", "gdjax.fit(work.ringing, x, y)", (100, 10**6)),
    ):
        reports = [
            in_new_process(_FIRST_CALL.format(call=call.format(size=size), size=size))
            for size in sizes
        ]
        row(
            name,
            ", ".join(f"{size:,}" for size in sizes),
            ", ".join(f"{report['seconds']:.2f}" for report in reports),
        )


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
