"""Clocks and tables that the benchmarks share."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import jax


def once(call):
    """The seconds that one call takes, and its result."""
    began = time.perf_counter()
    result = jax.block_until_ready(call())
    return time.perf_counter() - began, result


def warm(call, seconds=1.0, first=True):
    """The best time of repeated calls, after a `first` one that compiles, and the result."""
    if first:
        once(call)
    best, result = once(call)
    spent = best
    while spent < seconds:
        took, _ = once(call)
        best, spent = min(best, took), spent + took
    return best, result


def peak_memory():
    """Of this process, in bytes. `resource` would give the parent's, if that was more."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def in_new_process(code):
    """Run `code`, which sets `report`; give that, with the process's peak memory."""
    ending = (
        "\nimport json\nfrom benchmarks.timing import peak_memory\n"
        "print(json.dumps({**report, 'peak': peak_memory()}))"
    )
    done = subprocess.run([sys.executable, "-c", code + ending], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def header(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
