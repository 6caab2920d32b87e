"""JAX's silent mistakes fail these tests: rank promotion raises, and compilations are counted."""

import gc
import os
import tempfile
import threading
from pathlib import Path

import hypothesis
import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]

# Compiling is most of the tests' time. Workers fill the cores, so XLA need not split it.
_quick = "--xla_cpu_parallel_codegen_split_count=1 --xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):  # the older code generator takes half as long
    _quick += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _quick)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share a GPU
if "PYTEST_XDIST_WORKER" not in os.environ:  # all processes share one cache, and not the user's
    _cache = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = _cache.name
gc.set_threshold(200_000, 20, 20)  # tracing makes many objects, and few cycles
matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],  # a busy machine is no fault
)
hypothesis.settings.load_profile("quick")

_compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: (
        _compiled.append(event) if event.endswith("backend_compile_duration") else None
    )
)


@pytest.fixture
def compilations():
    """A function that gives how many programs XLA has compiled since it was last called."""
    from gdjax.engine import compiled

    def since():
        for thread in threading.enumerate():  # one may outlive the call that started it
            if thread.name == compiled.AHEAD:
                thread.join()
        count = len(_compiled)
        _compiled.clear()
        return count

    since()
    return since


@pytest.fixture
def reference_data():
    if not (folder := os.environ.get("GDJAX_REFERENCE_DATA")):
        pytest.skip(
            "GDJAX_REFERENCE_DATA is not set. The files are published at "
            "https://www.itl.nist.gov/div898/strd/ and https://www.statlearning.com/s/Advertising.csv"
        )
    return Path(folder)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture
def run_cli(capsys, monkeypatch, tmp_path):
    """Run the command line in this process, in an empty folder; gives (code, out, err)."""
    from gdjax import cli

    monkeypatch.setattr(cli, "_keep_compiled_programs", lambda: None)
    monkeypatch.chdir(tmp_path)

    def run(*words):
        with pytest.raises(SystemExit) as stop:
            cli.app([str(word) for word in words], prog_name="gdjax")
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def child_environment():
    return {**os.environ, "MPLBACKEND": "Agg"}
