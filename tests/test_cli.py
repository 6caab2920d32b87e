"""The command line, configs and run folders."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from conftest import ROOT
from pytest import approx

import gdjax
from gdjax.experiment.config import MAX_BYTES, read_config

BOWL = "cost: (x - 1)**2\nx0: 3\n"


def test_the_readme_command_prints_both_minima_and_never_replaces_a_run(run_cli):
    config = ROOT / "configs/local_vs_global.yaml"
    code, out, _ = run_cli("run", config)
    assert code == 0 and "global    3.78298  -41.84865  6" in out and "local   -3.483157" in out
    folder = Path("runs/local_vs_global")
    assert {f.name for f in folder.iterdir()} == {
        "config.yaml",
        "result.json",
        "arrays.npz",
        "parameters.csv",
        "figure.png",
        "report.html",
    }
    code, _, error = run_cli("run", config, "--out", folder)
    assert code == 2 and "already holds files" in error
    code, out, error = run_cli(
        "run", folder / "config.yaml", "--set", "starts=16", "--set", "bounds.x=[0, 5]", "--json"
    )
    assert json.loads(out) == json.loads(Path("runs/config/result.json").read_text())
    assert len(json.loads(out)["minima"]) == 1 and len(gdjax.load(folder).runs) == 1024
    assert run_cli("run", folder / "config.yaml")[0] == 0 and Path("runs/config-2").exists()


def test_minimize_and_its_exit_codes(run_cli):
    code, out, _ = run_cli("minimize", "2*x**2*cos(x) - 5*x", "--bounds", "x=-5:5", "--json")
    assert code == 0 and json.loads(out)["x"] == {"x": approx(3.7829803462)}
    assert run_cli("minimize", "-p", "--x0", "0")[0] == 1
    assert (
        run_cli(
            "minimize", "(p - 1)**2", "--x0", "p=0", "--method", "gd", "--tol", 0, "--max-steps", 3
        )[0]
        == 0
    )
    code, out, error = run_cli("minimize", "x**2", "--bounds", "x=5", "--json")
    assert (code, out) == (2, "") and "x=-5:5" in error


def test_fit_reads_a_table(run_cli):
    Path("d.csv").write_text(
        "Decay\nT (s);Signal\n"
        + "".join(f"{t};{3 * 0.5**t + 1}\n".replace(".", ",") for t in range(9))
    )
    code, out, _ = run_cli("fit", "d.csv", "a*exp(-k*t) + c", "--y", "signal", "--json")
    assert code == 0 and json.loads(out)["params"] == approx({"a": 3, "k": 0.693147, "c": 1})


def test_list_names_what_there_is_on_a_console_of_any_encoding(child_environment):
    command = [sys.executable, "-m", "gdjax", "list"]
    out = subprocess.check_output(command, env={**child_environment, "PYTHONIOENCODING": "ascii"})
    words = "lbfgs", "adam", "michaelis_menten", "himmelblau", jax.devices()[0].platform
    assert all(word in out.decode() for word in words)


def test_a_cache_entry_that_was_cut_short_heals(child_environment, tmp_path):
    command = [sys.executable, "-m", "gdjax", "minimize", "x**2", "--x0", "1"]
    environment = {**child_environment, "JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    subprocess.run(command, env=environment, check=True)
    assert any(tmp_path.glob("gdjax-steps/*"))
    entry = max(tmp_path.glob("jit_rows-*-cache"), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert (
        "persistent"
        not in subprocess.run(command, env=environment, capture_output=True, text=True).stderr
    )
    assert entry.stat().st_size > 100


def test_names_and_steps_keep_their_kind_in_yaml(run_cli):
    Path("d.csv").write_text("2020,INF\n1,5\n2,7\n3,9\n")
    Path("c.yaml").write_text(
        'model: linear\ndata: d.csv\nx: 2020\ny: "INF"\nmethod: gd\nmax_steps: 3\nrecord: true\n'
        "learning_rate: {schedule: piecewise_constant, init_value: 0.01,"
        " boundaries_and_scales: {2: 0}}"
    )
    values = read_config(Path("c.yaml")).values
    steps = gdjax.fit(**values).search.runs.path_cost[0]
    assert steps[0] > steps[1] > steps[2] == steps[3]


def test_a_report_names_no_folder_and_a_sweeps_carries_its_table(run_cli):
    Path("my data").mkdir()
    Path("my data/d.csv").write_text("x,y\n1,5\n2,7\n3,9.1\n4,11\n")
    Path("my data/c.yaml").write_text("data: d.csv\nsweep: {model: [linear, -a*x]}\n")
    assert run_cli("run", "my data/c.yaml", "--out", "s")[0] == 0
    page = Path("s/report.html").read_text()
    assert "data: d.csv" in page and str(Path.cwd()) not in page and "my data" not in page
    carried = base64.b64decode(re.search(r'text/csv;base64,(.*?)"', page)[1])
    assert carried == Path("s/table.csv").read_bytes() and b"\n'-a*x," in carried


def test_a_config_runs_code_only_by_file_and_function_and_json_stays_clean(run_cli):
    Path("lib").mkdir()
    Path("lib/own.py").write_text(
        "print('hello')\ndef cost(x, centre):\n    return (x - centre) ** 2\n"
    )
    Path("lib/c.yaml").write_text("cost: own.py:cost\nargs: {centre: 4}\nx0: 0\n")
    code, out, error = run_cli("run", "lib/c.yaml", "--json")
    assert code == 0 and json.loads(out)["x"] == approx(4) and "hello" in error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            BOWL + "learnig_rate: 0.1",
            "line 3: learnig_rate: there is no such key. Did you mean 'learning_rate'",
        ),
        (BOWL + "x0: 4", "line 3: x0: this key is given twice"),
        (BOWL + "X0: 4", "line 3: x0: this key is given twice"),
        (BOWL + "starts: many", "line 3: starts: 'many' does not fit"),
        (BOWL + "\nbounds: {x: [5, 1]}", "line 4: bounds: bounds for x: low (5)"),
        (BOWL + "method: adma", "line 3: method: There is no method 'adma'. Did you mean 'adam'"),
        (BOWL + "sigma: 1", "line 3: sigma: a minimization does not take this key"),
        (BOWL + "sweep: {sed: [1]}", "line 3: sweep: There is nothing called 'sed'"),
        (BOWL + "bounds: [0, 1\nseed: 2", "line 4: this is not valid YAML"),
        (BOWL + "args:\n\ta: 1", "Indent with spaces"),
        (BOWL + "seed: !!python/object/apply:os.getpid []", "line 3: seed"),
        ("cost: x**2 +", "line 1: cost: In the formula"),
        ("cost: missing.py:f", "line 1: cost: Cannot read"),
        ("model: a*x\ndata: missing.csv", "line 2: data: Cannot read"),
        (BOWL + "seed:\N{NO-BREAK SPACE}1\ntol: 0", "no-break spaces"),
        ("seed: 1", "needs a cost"),
        ("", "key: value"),
        (BOWL + "args: " + "[" * 5000, "limit of 32"),
        (BOWL + "#" * MAX_BYTES, "past the limit"),
        (
            "args:\n  a0: &a0 [1, 1]\n"
            + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(25)),
            "past the limit",
        ),
    ],
    ids=lambda text: repr(text[-24:]),
)
def test_a_config_error_gives_file_line_key_and_mend(text, message, run_cli):
    Path("bad.yaml").write_text(text)
    code, out, error = run_cli("run", "bad.yaml")
    assert (code, out) == (2, "") and "Traceback" not in error
    assert "bad.yaml" in error and message in error
    assert not Path("runs").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_people_save_it(encoding, tmp_path):
    text = (
        "# µ\r\n\r\nCost: x**2\r\nLearning-Rate: 1e-3\r\nrecord: yes\r\nbounds: [-inf,"
        " None]\r\nseed:\r\nmax_steps: '20'"
    )
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    expected = {
        "cost": "x**2",
        "learning_rate": 0.001,
        "record": True,
        "max_steps": 20,
        "bounds": [float("-inf"), None],
    }
    assert read_config(tmp_path / "c.yaml").values == expected


@pytest.mark.parametrize("command", ["run", "minimize", "fit", "list", "schema"])
def test_each_command_has_help(run_cli, command):
    code, out, _ = run_cli(command, "--help")
    assert code == 0 and f"gdjax {command}" in out
