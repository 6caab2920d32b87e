"""Compilation, batching, devices and interruption."""

import gc
import signal
import subprocess
import sys
import time
import tracemalloc
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import gdjax
from gdjax import progress
from gdjax.engine.batching import each_lane
from gdjax.engine.hardware import Hardware
from gdjax.methods import linalg
from gdjax.methods.bfgs import BFGS
from gdjax.methods.choice import METHODS
from gdjax.problem import program
from gdjax.problem.costs import himmelblau


def test_changed_data_is_never_stale():
    d = np.array([1.0, 2.0, 3.0])

    def cost(p):
        return jnp.sum((p - d) ** 2)

    assert gdjax.minimize(cost, 0.0).x == approx(2)
    d += 10
    assert gdjax.minimize(cost, 0.0).x == approx(12)


def test_a_new_lambda_compiles_nothing_and_keeps_nothing(compilations):
    def solve(c):
        return gdjax.minimize(lambda p: (p - c) ** 2 * 1.5, 0.0).x

    solve(0.5)
    assert compilations() > 0
    kept = len(program._programs)
    assert [solve(float(c)) for c in range(1, 201)] == approx(range(1, 201))
    assert compilations() == 0 and len(program._programs) == kept


def test_a_new_rate_bound_or_count_of_starts_compiles_nothing(compilations):
    gdjax.minimize("himmelblau", bounds=[(-5, 5)] * 2, starts=100, method="gd", learning_rate=0.01)
    compilations()
    result = gdjax.minimize(
        "himmelblau",
        bounds=[(-4, 4)] * 2,
        starts=70_000,
        method="gd",
        learning_rate=0.005,
        max_steps=900,
    )
    assert compilations() == 0 and len(result.minima) == 4


def test_another_count_of_cells_or_data_sets_compiles_nothing(compilations):
    def run(count):
        levels, x = np.linspace(1, 2, count), np.linspace(0, 1, 9)
        swept = gdjax.sweep("(x - a)**2", over={"a": levels}, bounds=(-5, 5), starts=4)
        fits = gdjax.fit_many("exp(k*x)", x, np.exp(levels[:, None] * x), guess={"k": 0.5})
        assert swept.table["x"].tolist() == approx(levels) and fits.params["k"] == approx(levels)

    run(20)
    compilations()
    run(5000)
    assert compilations() == 0


def test_a_method_that_rejects_every_step_still_ends(monkeypatch):
    class Stubborn(BFGS):
        def step(self, found, run, memory, setup):
            return run._replace(cost=found.cost, steps=0 * run.steps), memory

    monkeypatch.setitem(METHODS, "stubborn", Stubborn)
    assert gdjax.minimize("(x - 1)**2", 3, method="stubborn").x == {"x": approx(1)}  # by the judge


@pytest.mark.parametrize("bounds", [None, (-5, 5)])
def test_a_run_does_not_depend_on_its_batch(bounds):
    starts = np.random.default_rng(0).uniform(-5, 5, (40_000, 2))
    everyone = gdjax.minimize(himmelblau, bounds=bounds, starts=starts).runs
    for rows in slice(39_990, None), slice(None, None, -997), slice(17, 18):
        some = gdjax.minimize(himmelblau, bounds=bounds, starts=starts[rows]).runs
        assert some.x == approx(everyone.x[rows], abs=1e-9)
        assert (some.steps == everyone.steps[rows]).all()


def test_lanes_along_the_last_axis_agree_with_vmap():
    table = np.arange(6.0).reshape(2, 3)

    def function(x, k):
        grid = jnp.sin(x[:, None] * table) + jnp.max(x)
        return jnp.cumsum(grid, axis=1)[k] @ table[0], jnp.where(x > 0, x, 2.0).min(), jnp.ones(2)

    x = np.random.default_rng(0).normal(size=(2, 16)).astype("f4")
    k = np.arange(16, dtype="i4") % 2
    for ours, theirs in zip(
        each_lane(function, 16, x, k), jax.vmap(function, -1, -1)(x, k), strict=True
    ):
        assert np.asarray(ours) == approx(np.asarray(theirs), rel=1e-5)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_across_lanes_are_exact_to_rounding(name):
    generator = np.random.default_rng(0)
    angles = generator.choice([-1, 1], 4096) * 10 ** generator.uniform(-20, 8.5, 4096)
    angles[:1000] = np.arange(1000) * np.pi / 2
    huge = np.resize([1e12, -3e15, 1e300, np.inf, np.nan], 4096)
    with jax.enable_x64(True):
        across = jax.jit(lambda x: each_lane(getattr(jnp, name), 4096, x))
        near, far = np.asarray(across(angles)), np.asarray(across(huge))
    assert near == approx(getattr(np, name)(angles), rel=1e-15, abs=0)
    assert far[0] == approx(getattr(np, name)(1e12), abs=np.spacing(1e12))
    assert (np.abs(far[:3]) <= 1).all() and np.isnan(far[3:5]).all()


def test_long_work_shows_a_bar_only_when_asked_or_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    gdjax.minimize("himmelblau", starts=100)
    assert capsys.readouterr().err == ""
    gdjax.minimize("himmelblau", starts=100, progress=True)
    assert "100/100" in capsys.readouterr().err


SEVERAL_DEVICES = """
import jax, gdjax
from gdjax.engine import compiled
jax.config.update("jax_num_cpu_devices", 3)
arguments = dict(over={"learning_rate": [0.002, 0.01]}, starts=30_000, method="gd")
one = gdjax.sweep("himmelblau", device="cpu:0", **arguments).table
assert gdjax.sweep("himmelblau", **arguments).table.equals(one)
print(len({key[1] for key in compiled._built}))
"""


def test_all_devices_share_the_work(child_environment):
    done = subprocess.run(
        [sys.executable, "-c", SEVERAL_DEVICES],
        capture_output=True,
        text=True,
        env={**child_environment, "JAX_PLATFORMS": "cpu"},
    )
    assert done.stdout.strip() == "3", done.stderr


BATCHED_LAPACK = """
import gdjax, jax.numpy as jnp, numpy as np
box = [(-2, 2)] * 24
print(len(gdjax.minimize("rosenbrock", bounds=box, starts=1100, method="newton", max_steps=6).runs))
stack = np.random.default_rng(0).normal(size=(40, 12, 12))
stack += stack.swapaxes(1, 2)
cost = lambda s: jnp.sum(jnp.linalg.eigvalsh(stack + s * np.eye(12)) ** 2)
found = gdjax.minimize(cost, bounds=(-3, 3), starts=40, method="gd", learning_rate=1e-3)
print(abs(found.x + np.einsum("kii", stack).mean() / 12) < 1e-9)
"""


def test_batches_of_matrices_do_not_deadlock_two_threads(child_environment):
    command = [sys.executable, "-c", BATCHED_LAPACK]
    said = subprocess.check_output(command, text=True, env=child_environment, timeout=120)
    assert said.split() == ["1100", "True"]


ENDLESS = """
import signal, sys, gdjax
signal.signal(signal.SIGINT, signal.default_int_handler)
options = dict(starts=int(sys.argv[1]), method="gd", learning_rate=1e-3, tol=0)
gdjax.minimize("himmelblau", max_steps=1, **options)
print("running", flush=True)
gdjax.minimize("himmelblau", max_steps=2_000_000_000, **options)
"""


@pytest.mark.parametrize("starts", [1, 100_000])
def test_ctrl_c_stops_work_that_would_take_hours(starts, child_environment):
    command = [sys.executable, "-c", ENDLESS, str(starts)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=child_environment
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=15)[1]
        finally:
            child.kill()


def test_ctrl_c_that_lands_in_a_garbage_collection_callback_is_not_lost():
    def cost(p):
        gc.callbacks.append(interrupt)
        gc.collect()
        for _ in range(500):
            time.sleep(0.01)
        return p**2

    def interrupt(*_):
        gc.callbacks.remove(interrupt)
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        gdjax.minimize(cost, 1.0)
    signal.signal(signal.SIGINT, previous)


def test_paths_that_will_not_fit_are_refused_before_they_fill_the_memory():
    tracemalloc.start()
    with pytest.raises(gdjax.Error, match="The paths would need"):
        gdjax.minimize("himmelblau", starts=10**6, method="gd", learning_rate=1e-5, record=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e8


def test_on_a_gpu_no_reduction_takes_many_operands():
    """There, one over all entries of J'J overflows the shared memory."""

    def operands():
        traced = jax.make_jaxpr(lambda x: linalg.sums([x * k for k in range(40)]))(np.ones(9))
        return max(len(equation.invars) for equation in traced.eqns)

    with linalg.platform("gpu"):
        assert operands() == 2
    assert operands() == 80


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("import gdjax.cli", "jax numpy"),
        (
            "import gdjax; gdjax.minimize, gdjax.fit, gdjax.sweep",
            "optax scipy.stats pandas matplotlib pydantic rich",
        ),
    ],
)
def test_imports_stay_light(code, absent):
    listing = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", listing], capture_output=True, text=True, check=True
    ).stdout
    assert not set(absent.split()) & set(loaded.split())


def test_a_gpu_gets_a_pool_that_fits_the_work_and_the_memory_and_no_small_job():
    card = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 1 << 33})
    hardware = Hardware((card,), pinned=False, batched=True)
    assert [hardware.lanes(20, count) for count in (9, 5000, 10**7)] == [16, 4096, 65536]
    assert hardware.lanes(10**6, 10**7) == 16
    assert hardware.for_work(1e6).on_cpu and not hardware.for_work(1e10).on_cpu
    assert not Hardware((card,), pinned=True, batched=True).for_work(1e6).on_cpu
