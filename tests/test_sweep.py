import os
import subprocess
import sys
import time

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from pytest import approx

import gdjax
from gdjax import storage
from gdjax.engine import compiled
from gdjax.experiment.sweep_folder import SweepFolder
from gdjax.problem.costs import COSTS, Cost

EXAMPLE = {"cost": "2*x**2*cos(x) - 5*x", "bounds": (-5, 5), "starts": 64}
RATES = {"learning_rate": np.geomspace(1e-3, 0.06, 12)}


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr("gdjax.experiment.outline._BLOCK_BYTES", 5000)


def test_each_cell_equals_the_matching_call(small_blocks):
    swept = gdjax.sweep(
        over={"learning_rate": [0.01, 0.03, 0.06], "method": ["gd", "adam"], "seed": [0, 1]},
        max_steps=400,
        **EXAMPLE,
    )
    assert swept.table["method"].tolist()[:4] == ["gd", "gd", "adam", "adam"]
    for row, cell in swept.table.iterrows():
        alone = gdjax.minimize(
            **cell[["learning_rate", "method", "seed"]], max_steps=400, **EXAMPLE
        )
        own = swept.result(row)
        assert (own.runs.start["x"] == alone.runs.start["x"]).all() and (
            own.runs.minimum == alone.runs.minimum
        ).all()
        assert (cell["cost"], cell["x"]) == approx((alone.cost, alone.x["x"]))
        assert (cell["minima"], cell["median_steps"]) == (
            len(alone.minima),
            np.median(alone.runs.steps),
        )
        assert cell["converged"] == alone.endings.get("converged", 0) / 64
        assert cell["reached_lowest"] == sum(m.share for m in alone.minima if m.cost < -41)
    assert swept.result(learning_rate=0.03, method="adam", seed=1).settings["learning_rate"] == 0.03


def test_numeric_axes_are_lanes_of_one_program():
    def cost(x, alpha, beta=0.0):
        return jnp.cosh(x - alpha) + beta

    before = set(compiled._built)
    over = {
        "alpha": [-1, 0.5],
        "args.beta": [0, 1],
        "learning_rate": [0.05, 0.1],
        "b1": [0.5, 0.8],
        "max_steps": [900, 1000],
    }
    table = gdjax.sweep(cost, over=over, bounds=(-3, 3), starts=16, method="adam").table
    pools = [key for key in set(compiled._built) - before if type(key[0]).__name__ == "Pool"]
    assert len(pools) == 1 and len(table) == 32
    assert table["x"].tolist() == approx(table["alpha"].tolist())
    assert table["cost"].tolist() == approx((1 + table["args.beta"]).tolist())


def test_an_argument_that_shapes_the_program_gets_its_own():
    def cost(x, terms):
        return jnp.sum((x - jnp.arange(terms)) ** 2)

    assert gdjax.sweep(cost, 0.0, over={"terms": [1, 2, 5]}).table["x"].tolist() == approx(
        [0, 0.5, 2]
    )


def test_automatic_starts_stop_cell_by_cell():
    swept = gdjax.sweep("cos(k*x)", over={"k": [1, 3000]}, bounds=(0.1, 6))
    for row, k in enumerate([1, 3000]):
        alone = gdjax.minimize("cos(k*x)", args={"k": k}, bounds=(0.1, 6))
        assert (len(swept[row].minima), len(swept[row].runs)) == (
            len(alone.minima),
            len(alone.runs),
        )
    assert len(swept[1].runs) > len(swept[0].runs)


def test_a_failed_cell_is_a_row_with_its_reason():
    over = [
        {"method": ["gd", "bfgs", "nope"], "learning_rate": [0.01, -1]},
        {"method": [optax.sgd(0.01)]},
    ]
    table = gdjax.sweep(over=over, **EXAMPLE).table
    assert table["status"].tolist() == ["converged", *["failed"] * 5, "converged"]
    assert "positive" in table["error"][1] and "takes no learning_rate" in table["error"][2]
    assert table["median_steps"][0] == table["median_steps"][6]


@pytest.mark.parametrize(
    ("target", "values"),
    [
        (lambda n: 10**n, [-2, -1, 1]),
        (lambda n: n**3 / 1e21, [10**6, 10**7]),
        (lambda n: jnp.array([4.0, 5.0, 6.0])[n], [0, 2]),
        (lambda n: jnp.array([4.0, 5.0, 6.0])[n] * 10**-n, [0, 2]),
    ],
)
def test_swept_whole_numbers_act_as_they_do_in_python(target, values):
    table = gdjax.sweep(lambda x, n: (x - target(n)) ** 2, 0.0, over={"n": values}).table
    assert table["x"].tolist() == approx([float(target(n)) for n in values])


def test_an_exception_while_running_fails_only_its_own_cell():
    def refuse(a):
        if a == 2:
            raise RuntimeError("two is unlucky")
        return a

    def cost(x, a):
        return (
            x
            - jax.pure_callback(
                refuse, jax.ShapeDtypeStruct((), a.dtype), a, vmap_method="sequential"
            )
        ) ** 2

    table = gdjax.sweep(cost, 0.0, over={"a": [1.0, 2.0, 3.0]}).table
    assert table["x"][[0, 2]].tolist() == approx([1, 3]) and "unlucky" in table["error"][1]


def test_fits_sweep_too():
    x = np.linspace(-1, 1, 30)
    y = 1 + x**2 + np.random.default_rng(0).normal(0, 0.05, 30)
    table = gdjax.sweep(model="polynomial", x=x, y=y, over={"degree": [1, 2]}).table
    alone = gdjax.fit("polynomial", x, y)
    assert np.isnan(table["c2"][0]) and (table["c2"][1], table["rmse"][1]) == approx(
        (alone.params["c2"], alone.rmse)
    )
    rates = gdjax.sweep(
        model="linear",
        x=100 * x,
        y=y,
        method="gd",
        standardize=True,
        over={"learning_rate": [0.1, 0.3, 1.5]},
    )
    assert rates.table["status"].tolist() == ["converged", "converged", "diverged"]
    assert rates.table["slope"][1] == approx(gdjax.fit("linear", 100 * x, y).params["slope"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"over": {"learnig_rate": [1]}}, "Did you mean 'learning_rate'"),
        ({"over": {"tol": [1]}, "cost": "(x - tol)**2"}, "tol or args.tol"),
        ({"over": {"seed": []}}, "must be a list"),
        ({"over": {"seed": [1]}, "bounds": (1, 0)}, "bounds for x"),
        ({"over": {"seed": range(10**4), "tol": np.ones(10**4)}}, "100,000,000 cells"),
        (
            {"over": {"tol": {"linspace": [0, 1, 10**5]}}, "starts": 10**8},
            r"would write [\d,.]+ TB",
        ),
    ],
)
def test_a_wrong_or_oversized_sweep_is_refused_before_it_starts(arguments, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.sweep(**{**EXAMPLE, **arguments})


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_sweep_opens_and_resumes(failure, tmp_path, small_blocks, monkeypatch):
    call = {"over": RATES, "method": "gd", "max_steps": 500, **EXAMPLE}
    whole, savez, writes = gdjax.sweep(**call).table, np.savez, []

    def failing(file, **arrays):
        writes.append(file)
        savez(file, **arrays)
        if len(writes) == 3:
            raise failure

    monkeypatch.setattr(np, "savez", failing)
    with pytest.raises((KeyboardInterrupt, gdjax.Error)):
        gdjax.sweep(out=tmp_path, **call)
    partial = gdjax.load(tmp_path)
    assert not partial.finished and "not run yet" in str(partial)
    assert partial.result(0).cost == whole["cost"][0]
    done = {path: path.stat().st_mtime_ns for path in SweepFolder(tmp_path).pieces()}
    pd.testing.assert_frame_equal(gdjax.sweep(out=tmp_path, **call).table, whole, check_exact=True)
    pd.testing.assert_frame_equal(gdjax.load(tmp_path).table, whole, check_exact=True)
    assert len(done) == 2 and all(path.stat().st_mtime_ns == stamp for path, stamp in done.items())


def test_a_folder_of_another_sweep_or_another_writer_is_refused(tmp_path):
    data = np.array([1.0, 2.0])

    def run(power=2, **changes):
        call = {
            "over": {"seed": [0, 1]},
            "bounds": (-5, 5),
            "starts": 4,
            "out": tmp_path / "s",
            **changes,
        }
        return gdjax.sweep(lambda x: jnp.sum((x - data) ** power), **call)

    run()
    with pytest.raises(gdjax.Error, match="starts was 4 and is now 5"):
        run(starts=5)
    with pytest.raises(gdjax.Error, match="the cost or model has changed"):
        run(power=4)
    with (
        filelock.FileLock(tmp_path / "s" / ".lock"),
        pytest.raises(gdjax.Error, match="Another process"),
    ):
        run()
    with pytest.raises(gdjax.Error, match="already holds files"):
        run(out=tmp_path)
    data += 1
    with pytest.raises(gdjax.Error, match="has changed"):
        run()


@pytest.mark.parametrize("inside", ["jit", "callback"])
def test_a_change_inside_a_jit_or_a_callback_is_refused_too(inside, tmp_path):
    data = np.array([1.0, 2.0])

    def on_host(x):
        return jax.pure_callback(lambda v: np.sum((np.asarray(v) - data) ** 2), x, x)

    cost = on_host if inside == "callback" else jax.jit(lambda x: jnp.sum((x - data) ** 2))
    for _ in range(2):
        assert gdjax.sweep(cost, 1.0, over={"max_steps": [50]}, out=tmp_path).table["x"][
            0
        ] == approx(1.5)
    data += 1
    with pytest.raises(
        gdjax.Error, match="of the cost or model has changed|inside the cost or model"
    ):
        gdjax.sweep(cost, 1.0, over={"max_steps": [50]}, out=tmp_path)


def test_a_piece_that_was_cut_short_runs_again(tmp_path, small_blocks):
    call = {"over": RATES, "method": "gd", "max_steps": 500, "out": tmp_path, **EXAMPLE}
    whole = gdjax.sweep(**call).table
    for piece in SweepFolder(tmp_path).pieces()[1:3]:
        piece.write_bytes(piece.read_bytes()[:500])
    assert not gdjax.load(tmp_path).finished
    pd.testing.assert_frame_equal(gdjax.sweep(**call).table, whole, check_exact=True)
    assert pd.read_csv(tmp_path / "table.csv")["cost"].tolist() == approx(whole["cost"].tolist())


def test_a_seed_that_changes_nothing_gets_a_note():
    assert "seed changes nothing" in gdjax.sweep("(x - 1)**2", 3, over={"seed": [0, 1]}).notes[0]
    assert not gdjax.sweep(over={"seed": [0, 1]}, **EXAMPLE).notes


def test_changed_data_is_named(tmp_path):
    def run(y):
        return gdjax.sweep(
            model="polynomial",
            data={"x": [1, 2, 3, 4], "y": y},
            over={"degree": [1, 2]},
            out=tmp_path,
        )

    run([1, 2, 3, 5])
    with pytest.raises(gdjax.Error, match="the data has changed"):
        run([1, 2, 3, 6])


COST_FILE = """
import jax.numpy as jnp
from helper import TILT

def energy(x, depth):
    return depth * jnp.cos(3 * x) + TILT * x**2
"""
CONFIG = """
cost: own.py:energy
bounds: [-3, 3]
starts: 256
method: gd
learning_rate: 0.001
max_steps: 10000
sweep:
  depth: {linspace: [0.5, 2, 120]}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "own.py").write_text(COST_FILE)
    (tmp_path / "helper.py").write_text("TILT = 0.2")
    (tmp_path / "depths.yaml").write_text(CONFIG)
    yield tmp_path / "depths.yaml"
    sys.modules.pop("helper", None)


def wait_for_a_piece(folder, child):
    while not SweepFolder(folder).pieces():
        assert child.poll() is None, child.communicate()
        time.sleep(0.01)


def test_a_killed_command_resumes_to_the_same_table(config, run_cli, child_environment):
    assert run_cli("run", config, "--out", "whole")[0] == 0
    with subprocess.Popen(
        [sys.executable, "-m", "gdjax", "run", config, "--out", "cut"], env=child_environment
    ) as child:
        wait_for_a_piece("cut", child)
        child.kill()
    assert not gdjax.load("cut").finished
    assert run_cli("run", config, "--out", "cut")[0] == 0
    pd.testing.assert_frame_equal(
        gdjax.load("cut").table, gdjax.load("whole").table, check_exact=True
    )
    assert len(storage.read_record(config.parent / "cut" / "result.json")["table"]) == 120
    (config.parent / "own.py").write_text(COST_FILE + "# changed")
    code, _, error = run_cli("run", config, "--out", "cut")
    assert code == 2 and "the file own.py has changed" in error


@pytest.mark.filterwarnings("ignore")  # a killed worker leaves Dask's sockets unclosed
def test_a_cluster_gives_the_same_table_though_a_worker_dies(
    config, run_cli, child_environment, monkeypatch
):
    import psutil
    from distributed import Client, LocalCluster

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        command = [
            sys.executable,
            "-m",
            "gdjax",
            "run",
            config,
            "--out",
            "far",
            "--scheduler",
            cluster.scheduler_address,
        ]
        victim = next(iter(client.run(os.getpid).values()))
        with subprocess.Popen(command, env=child_environment) as child:
            wait_for_a_piece("far", child)
            psutil.Process(victim).kill()
            assert not gdjax.load("far").finished
            assert child.wait(timeout=200) == 0
        call = {"over": RATES, "method": "gd", "max_steps": 500, **EXAMPLE}
        assert gdjax.sweep(executor=client, **call).table.equals(gdjax.sweep(**call).table)
        with jax.enable_x64(True):
            far = jnp.array(1.7e9 + 0.25)
        monkeypatch.setitem(COSTS, "distant", Cost(lambda x: (x - far) ** 2))
        named = gdjax.sweep("distant", 1.0, over={"max_steps": [99]}, executor=client)
        assert named.table["x"][0] == 1.7e9 + 0.25

        def deadly(x, a=0.0):
            jax.debug.callback(lambda a: a == 2 and os._exit(1), a)
            return (x - a) ** 2

        table = gdjax.sweep(deadly, 1.0, over={"a": [2.0, 3.0]}, executor=client).table
        assert "killed the worker" in table["error"][0] and table["x"][1] == approx(3)
    assert run_cli("run", config, "--out", "near")[0] == 0
    pd.testing.assert_frame_equal(
        gdjax.load("far").table, gdjax.load("near").table, check_exact=True
    )
