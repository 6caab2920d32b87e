"""Every interface at every size: cold and warm, time and memory, beside the fastest peer."""

import psutil

from benchmarks.cells import CELLS
from benchmarks.timing import duration, header, in_new_process, once, peak_memory, row, warm


def measure(call, name, solver):
    """Runs in a process of its own, so that the first call is cold and the memory is its own."""
    cell = CELLS[call][name]()
    before = psutil.Process().memory_info().rss
    cold, ends = once(cell.solvers[solver])
    took = warm(cell.solvers[solver], 0.5, first=False)[0]
    scaled = took * cell.runs / len(ends)
    return {
        "solver": solver,
        "cold": cold - took + scaled,
        "warm": scaled,
        "memory": peak_memory() - before,
        "whole": len(ends) == cell.runs,
        "accurate": cell.accurate(ends),
    }


def _shown(found):
    memory = f"{found['memory'] / 1e6:,.0f} MB" + "*" * (not found["whole"])
    return (
        f"{duration(found['cold'])}, {duration(found['warm'])}, {memory}, {found['accurate']:.0%}"
    )


def _table(call):
    header("work", "gdjax: cold, warm, memory, accurate", "peer", "the same", "cold", "warm")
    for name, make in CELLS[call].items():
        ours, *others = (
            in_new_process(
                "import jax; jax.config.update('jax_enable_x64', True)\n"
                "from benchmarks.matrix import measure\n"
                f"report = measure({call!r}, {name!r}, {solver!r})"
            )
            for solver in make().solvers
        )
        equal = [peer for peer in others if peer["accurate"] >= ours["accurate"] - 0.05]
        peer = min(equal or others, key=lambda peer: peer["warm"])
        ratios = (f"{peer[when] / ours[when]:.3g}x" for when in ("cold", "warm"))
        row(name, _shown(ours), peer["solver"], _shown(peer), *ratios)


def minimize():
    """From NumPy starts to a judged and grouped result."""
    _table("minimize")


def fit():
    """One fit, with its errors."""
    _table("fit")


def fit_many():
    """Many fits from a guess, with their errors."""
    _table("fit_many")


def sweep():
    """A cost's argument swept, to the finished table."""
    _table("sweep")


SECTIONS = [minimize, fit, fit_many, sweep]
