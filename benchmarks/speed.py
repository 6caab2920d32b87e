"""Many starts: the public call, from NumPy starts to a judged and grouped `Result`."""

import jax
import numpy as np
import optax
import optimistix

import gdjax
from benchmarks import peers
from benchmarks.timing import duration, header, in_new_process, row, warm
from gdjax.problem.costs import himmelblau, local_vs_global, rosenbrock

ACCURACY = 1e-6
ON_GPU = jax.default_backend() == "gpu"


def compare(work, target, cost, starts, options, rivals):
    """A rival is (name, function, starts to time it on); a slow one's time is scaled up."""
    took, result = warm(lambda: gdjax.minimize(cost, starts=starts, **options))
    minima = np.array([np.ravel(minimum.x) for minimum in result.minima])

    def accurate(ends):
        errors = np.abs(ends.reshape(len(ends), 1, -1) - minima).max(axis=2).min(axis=1)
        return f"{np.mean(errors < ACCURACY):.1%}"

    row(work, "gdjax", duration(took), accurate(result.runs.x), "", "")
    timed = []
    for name, solve, count in rivals:
        theirs, ends = warm(lambda solve=solve, count=count: solve(starts[:count]), 0.5)
        timed.append((theirs * len(starts) / len(ends), name, accurate(ends)))
    for rank, (theirs, name, share) in enumerate(sorted(timed)):
        row("", name, duration(theirs), share, f"{theirs / took:.1f}x", "" if rank else target)


def many_starts():
    """Warm times in float64, and the share of runs that end within 1e-6 of a minimum."""
    generator = np.random.default_rng(0)
    many, some = (1 << 20, 1 << 20) if ON_GPU else (65_536, 4096)
    header("work", "solver", "time", "accurate", "gdjax is faster by", "target")

    def unbounded(cost):
        bfgs = optimistix.BFGS(rtol=1e-8, atol=1e-8)
        return [
            ("optimistix BFGS", peers.batched(peers.optimistix_run(cost, bfgs)), None),
            ("optax L-BFGS loop", peers.batched(peers.optax_lbfgs_run(cost, 1e-8)), 4096),
            ("SciPy BFGS loop", peers.looped(peers.scipy_run(cost, "BFGS", tol=1e-6)), 64),
        ]

    plane = generator.uniform(-5, 5, (many, 2))
    work = f"Himmelblau, `bfgs`, {many:,} starts"
    compare(work, "8x", himmelblau, plane, {"method": "bfgs"}, unbounded(himmelblau))

    starts = generator.uniform(-2, 2, (some, 10))
    work = f"Rosenbrock 10-D, `bfgs`, {some:,} starts"
    compare(work, "4x", rosenbrock, starts, {"method": "bfgs"}, unbounded(rosenbrock))

    descent = optimistix.GradientDescent(0.02, rtol=1e-8, atol=1e-8)
    loop = peers.optax_run(local_vs_global, optax.sgd(0.02), 1e-7, 1000, (-5, 5))
    rivals = [
        ("optax loop", peers.batched(loop), None),
        ("optimistix descent", peers.batched(peers.optimistix_run(local_vs_global, descent)), None),
    ]
    options = {"method": "gd", "learning_rate": 0.02, "bounds": (-5, 5)}
    starts = generator.uniform(-5, 5, many)
    compare(
        f"The 1-D example, `gd`, {many:,} starts", "3x", local_vs_global, starts, options, rivals
    )

    low, high = np.array([-5.0, -3.0]), np.array([3.2, 5.0])
    box = list(zip(low, high, strict=True))
    scipy = peers.scipy_run(himmelblau, "L-BFGS-B", bounds=box, tol=1e-14)
    rivals = [
        (
            "jaxopt L-BFGS-B",
            peers.batched(peers.jaxopt_lbfgsb_run(himmelblau, low, high, 1e-6)),
            4096,
        ),
        ("SciPy L-BFGS-B loop", peers.looped(scipy), 64),
    ]
    starts = generator.uniform(low, high, (many, 2))
    options = {"method": "bfgs", "bounds": box}
    compare(
        f"Himmelblau within bounds, {many:,} starts", "50x", himmelblau, starts, options, rivals
    )


_GROWTH = """
import time, psutil, gdjax
gdjax.minimize("himmelblau", starts=4096)
before, began = psutil.Process().memory_info().rss, time.perf_counter()
runs = gdjax.minimize("himmelblau", starts={starts}).findings.runs
arrays = sum(column.nbytes for column in runs if column is not None)
report = dict(seconds=time.perf_counter() - began, held=before + arrays)
"""


def growth():
    """Himmelblau from ten times the starts, each in a process of its own."""
    header("starts", "time", "peak memory beyond the result's arrays")
    for starts in 10**6, 10**7:
        report = in_new_process(_GROWTH.format(starts=starts))
        extra = (report["peak"] - report["held"]) / 1e6
        row(f"{starts:,}", duration(report["seconds"]), f"{extra:.0f} MB")


SECTIONS = [many_starts, growth]
