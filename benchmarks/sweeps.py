"""Sweeps: against a hand-written grid, the cost of cells, bounded memory, and kills."""

import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import optax

import gdjax
from benchmarks import peers
from benchmarks.timing import duration, header, in_new_process, once, row, warm
from gdjax.engine import compiled, pool
from gdjax.problem.costs import local_vs_global

MINIMA = np.array([3.7829803462, -3.4831571335])


def rates():
    """64 rates by 4,096 starts of the 1-D example, at most 1,000 steps; the target is 2x."""
    starts = np.random.default_rng(0).uniform(-5, 5, 4096)
    values = np.geomspace(1e-3, 0.3, 64)
    header(
        "method", "descents compiled", "gdjax", "optax grid", "within 1e-6", "gdjax is faster by"
    )
    for name, optimizer in ("gd", optax.sgd), ("adam", optax.adam):
        settings = {"method": name, "starts": starts, "bounds": (-5, 5), "max_steps": 1000}
        known = set(compiled._built)
        took, found = warm(
            functools.partial(
                gdjax.sweep, local_vs_global, over={"learning_rate": values}, **settings
            )
        )
        loops = sum(isinstance(key[0], pool.Pool) for key in set(compiled._built) - known)

        def grid(rate, optimizer=optimizer):
            loop = peers.optax_run(local_vs_global, optimizer(rate), 1e-8, 1000, (-5, 5))
            return jax.vmap(loop)(starts)

        theirs, ends = warm(functools.partial(peers.batched(grid), values), 0)
        ours = np.array([found.result(cell).runs.x for cell in range(len(values))])
        shares = [np.mean(np.abs(x[..., None] - MINIMA).min(axis=-1) < 1e-6) for x in (ours, ends)]
        accuracy = f"{shares[0]:.1%} and {shares[1]:.1%}"
        row(name, loops, duration(took), duration(theirs), accuracy, f"{theirs / took:.1f}x")


def _tilted(x, tilt):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2 + tilt * x[0]


def cells():
    """10,000 cells of 64 starts, written to a folder, against one search; the target is 1.5."""
    box, over = [(-5, 5)] * 2, {"tilt": np.linspace(-1, 1, 10_000)}

    def swept():
        with tempfile.TemporaryDirectory() as folder:
            return gdjax.sweep(_tilted, over=over, bounds=box, starts=64, out=folder).table

    took = warm(swept, 3)[0]
    single = warm(lambda: gdjax.minimize(_tilted, args=(0.5,), bounds=box, starts=640_000), 3)[0]
    header("the sweep", "one `minimize` of 640,000 starts", "ratio")
    row(duration(took), duration(single), f"{took / single:.2f}")


_HUGE = """
import time, numpy as np, gdjax
began = time.perf_counter()
over = dict(a=np.linspace(0.5, 2, 10_000))
table = gdjax.sweep("(x**2 - a)**2 + x/9", over=over, bounds=(-3, 3), starts=10_000).table
report = dict(seconds=time.perf_counter() - began, converged=table["converged"].mean())
"""


def memory():
    """10⁸ runs, as 10,000 cells of 10,000 starts; the target is 2 GB."""
    report = in_new_process(_HUGE)
    header("time", "peak memory of the process", "converged")
    row(duration(report["seconds"]), f"{report['peak'] / 1e6:.0f} MB", f"{report['converged']:.1%}")


_CONFIG = """
cost: 2*x**2*cos(x) - 5*x
bounds: [-5, 5]
starts: 512
method: gd
max_steps: 2000
sweep: {learning_rate: {geomspace: [1e-3, 0.3, 192]}}
"""


def kills():
    """`gdjax run` killed at a random moment, then run again to the end."""
    generator, states, same = np.random.default_rng(0), [], 0
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder) / "rates.yaml").write_text(_CONFIG)

        def command(name):
            return [sys.executable, "-m", "gdjax", "run", config, "--out", f"{folder}/{name}"]

        subprocess.check_output(command("first"))  # fills the cache of compiled programs
        length = once(lambda: subprocess.check_output(command("whole")))[0]
        expected = gdjax.load(f"{folder}/whole").table
        for number in range(50):
            with subprocess.Popen(command(number), stdout=subprocess.DEVNULL) as child:
                time.sleep(generator.uniform(0, length))
                child.kill()
            begun = Path(f"{folder}/{number}/sweep.json").exists()
            states.append(begun and 1 + gdjax.load(f"{folder}/{number}").finished)
            subprocess.check_output(command(number))
            same += gdjax.load(f"{folder}/{number}").table.equals(expected)
    header("killed before the first cell", "midway", "after the last", "resumed to the same table")
    row(*np.bincount(states, minlength=3), f"{same}/50")


SECTIONS = [rates, cells, memory, kills]
