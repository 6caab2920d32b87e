"""The numbers of the four worked examples, and the shipped configs and scripts."""

import jax
import numpy as np
import pandas as pd
import pytest
from conftest import ROOT
from pytest import approx

import gdjax
from experiments import advertising, custom_cost, line_fit, local_vs_global, polynomial
from gdjax.experiment.config import read_config
from gdjax.experiment.run import run_config


def from_config(name, folder, *assignments):
    return run_config(
        read_config(ROOT / "configs" / f"{name}.yaml", assignments), folder / name, None
    )[0]


def test_local_against_global(tmp_path):
    runs = gdjax.minimize(
        local_vs_global.f,
        starts=[-1, -2, -1.57597, -1.57598],
        bounds=(-5, 5),
        method="gd",
        learning_rate=0.05,
        record=True,
    ).runs
    assert runs.path_cost[0, 0] == approx(6.0806, abs=1e-4)
    assert runs.path[0, [1, 2, 20]] == approx([-0.7261, -0.4025, 3.8748], abs=1e-4)
    assert runs.x == approx([3.7829803462, -3.4831571335] * 2, abs=1e-6)
    minima = from_config("local_vs_global", tmp_path).minima
    assert [(m.kind, m.at_bound) for m in minima] == [("global", False), ("local", False)]
    assert [m.x["x"] for m in minima] == approx([3.7829803462, -3.4831571335], abs=1e-9)
    assert [m.cost for m in minima] == approx([-41.8486490148, -5.4472491090], abs=1e-9)
    assert minima[0].share == approx(0.6575977, abs=0.02)


def test_the_sweep_of_rates_shows_both_stability_edges(tmp_path):
    table = from_config("learning_rates", tmp_path).table
    rate = table["learning_rate"]
    assert ((table["reached_lowest"] > 0) == (rate < 0.05286)).all()
    assert (table["minima"] == (rate < 0.05286).astype(int) + (rate < 0.07035)).all()


def test_one_minimum_splits_into_two(tmp_path):
    table = from_config("pitchfork", tmp_path).table
    assert (table["minima"] == 1 + (table["a"] > 1e-9)).all()
    assert table["x"].abs().tolist() == approx(np.sqrt(table["a"].clip(0)).tolist(), abs=1e-6)


def test_optimizers_on_rosenbrock(tmp_path):
    table = from_config("optimizers", tmp_path, "starts=4", "max_steps=300").table
    assert (table["reached_lowest"].iloc[-3:] == 1).all() and table["error"].isna().all()


def test_advertising(reference_data, tmp_path, capsys):
    source = reference_data / "advertising.csv"
    found = from_config("advertising", tmp_path, f"data={source}")
    assert list(found.params.values()) == approx(
        [2.921099912405, 0.045754815101, 0.18799422662], rel=1e-10
    )
    assert found.rmse**2 == approx(2.784569900338, rel=1e-11)
    assert list(found.standardized.values()) == approx(
        [14.0225, 3.918411789912, 2.784127878725], rel=1e-11
    )
    runs = advertising.classroom_run(pd.read_csv(source)).runs
    assert (runs.steps[0], runs.status[0]) == (83, "converged")
    assert (runs.x["TV"][0], runs.x["radio"][0]) == approx((3.9136, 2.7796), abs=1e-3)
    advertising.main(tmp_path, source)
    printed = capsys.readouterr().out
    assert all(
        figure in printed
        for figure in ("732.6317", "256.7896", "205.5887", "1.1 standardized, against 180,322")
    )


def test_line_against_polynomial(tmp_path):
    x, y = polynomial.points()
    comparison = from_config("polynomial", tmp_path)
    table = comparison.table
    exact = [np.sqrt(np.mean((np.polyval(np.polyfit(x, y, d), x) - y) ** 2)) for d in (1, 2)]
    assert table["rmse"][:2].tolist() == approx(exact) and exact[0] > 1000 and 80 < exact[1] < 120
    assert table["train_error"].is_monotonic_decreasing and comparison.best == "degree 2"
    assert min(table["cv_error"][0], table["cv_error"][11]) > 10 * table["cv_error"][1]


def test_a_line_step_by_step(tmp_path):
    found = from_config("line_fit", tmp_path)
    assert found.search.runs.path_cost[0, [0, 1, -1]] == approx([390.09, 99.63, 7.042], abs=5e-3)
    assert found.params == approx({"a": 0.674, "b": -10.848})
    assert found.params == approx(gdjax.fit("a*x + b", *line_fit.points()).params)


def test_a_custom_cost_runs_directly_and_from_a_config(tmp_path):
    direct = gdjax.minimize(
        custom_cost.energy, args={"tilt": 0.3}, bounds={"angle": (-3.2, 3.2), "stretch": (0.2, 3)}
    )
    assert from_config("custom_cost", tmp_path).minima == direct.minima and len(direct.minima) == 5


@pytest.mark.parametrize(
    ("script", "files"), [(local_vs_global, 4), (polynomial, 3), (line_fit, 2)]
)
def test_the_scripts_draw_their_figures(script, files, tmp_path):
    script.main(tmp_path)
    assert len(list(tmp_path.iterdir())) == files


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # diffrax's own, about JAX
@pytest.mark.parametrize("name", ["spectrum", "kinetics", "network"])
def test_the_three_jobs(name, tmp_path):
    with jax.numpy_rank_promotion("allow"):
        found = __import__(f"experiments.{name}", fromlist=["main"]).main(tmp_path)
    if name == "spectrum":
        assert sorted(found.params[f"m{i}"] for i in (1, 2, 3)) == approx(
            [1004, 1032, 1158], abs=0.5
        )
    elif name == "kinetics":
        assert found.success and list(found.params.values()) == approx([0.8, 0.2, 0.05], rel=0.2)
    else:
        assert found.table["cost"].min() < 0.02 and found.table["error"].isna().all()
