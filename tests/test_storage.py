import json
import shutil

import numpy as np
import pytest
from conftest import ROOT
from pytest import approx

import gdjax
from gdjax import storage

T = np.linspace(0, 5, 40)
DECAY = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.05, 40)


def test_a_result_comes_back_whole(tmp_path):
    result = gdjax.minimize("p - log(p)", starts=[-1, 0.5, 3], record=True)
    loaded = gdjax.load(result.save(tmp_path / "a"))
    assert (str(loaded), loaded.minima, loaded.unseen) == (
        str(result),
        result.minima,
        result.unseen,
    )
    assert loaded.to_frame("runs").equals(result.to_frame("runs"))
    assert (loaded.runs.path["p"] == result.runs.path["p"]).all()
    assert (
        gdjax.load(loaded.save(tmp_path / "b")).samples()["slice_x"] == result.samples()["slice_x"]
    ).all()
    with pytest.raises(gdjax.Error, match="already holds files"):
        result.save(tmp_path / "a")


def test_the_record_is_strict_json_even_for_a_failed_run(tmp_path):
    gdjax.minimize("p - log(p)", -1).save(tmp_path)
    record = json.loads((tmp_path / "result.json").read_text(), parse_constant=pytest.fail)
    assert (record["format_version"], record["cost"], record["success"]) == (2, "nan", False)
    assert np.isnan(gdjax.load(tmp_path).cost)


@pytest.mark.parametrize(
    ("model", "extra"),
    [
        ("a*exp(-k*x) + c", {"fixed": {"c": 1}, "bounds": (0, 9)}),
        ({"name": "polynomial", "degree": 4}, {"sigma": 0.05}),
    ],
)
def test_a_loaded_fit_predicts_and_gives_intervals(model, extra, tmp_path):
    found = gdjax.fit(model, T, DECAY, **extra)
    loaded = gdjax.load(found.save(tmp_path))
    assert (str(loaded), loaded.params, loaded.stderr) == (str(found), found.params, found.stderr)
    assert np.array(loaded.band([1.0, 6.0])) == approx(np.array(found.band([1.0, 6.0])))
    assert loaded.interval(method="profile") == found.interval(method="profile")


def test_loading_runs_no_code(tmp_path):
    loaded = gdjax.load(gdjax.fit(lambda x, a, b: a + b * x, T, DECAY).save(tmp_path))
    assert loaded.residuals.sum() == approx(0, abs=1e-10) and loaded.plot().axes
    with pytest.raises(gdjax.Error, match="loading runs none"):
        loaded.predict(T)
    np.savez(tmp_path / "arrays.npz", bad=np.array([object()]))
    with pytest.raises(gdjax.Error, match="Cannot read"):
        gdjax.load(tmp_path)


def test_what_is_no_result_or_is_newer_is_refused(tmp_path):
    with pytest.raises(gdjax.Error, match="not a saved result"):
        gdjax.load(tmp_path)
    (tmp_path / "result.json").write_text(
        json.dumps({"format_version": storage.FORMAT_VERSION + 1})
    )
    with pytest.raises(gdjax.Error, match="newer gdjax"):
        gdjax.load(tmp_path)


@pytest.mark.parametrize(
    "folder",
    sorted((ROOT / "tests/stored").glob("*/*")),
    ids=lambda path: f"{path.parent.name}-{path.name}",
)
def test_what_each_released_format_stored_still_opens(folder):
    loaded = gdjax.load(folder)
    record = json.loads(storage.to_json(loaded.to_record()))
    stored = storage.read_record(folder / "result.json")
    for row in record["table"] if record["type"] == "compare" else ():
        assert "p_value" in row and row.pop("p_value") is not None  # it came later
    for old, new in zip(stored.get("minima", ()), record.get("minima", ()), strict=True):
        assert "active" in old or new.pop("active") == new.pop("multipliers") == []  # so did these
    for key in stored.keys() & {
        "x",
        "cost",
        "minima",
        "params",
        "stderr",
        "table",
        "best",
        "endings",
        "active",
    }:
        assert record[key] == stored[key]
    assert str(loaded) and loaded.plot().axes


@pytest.mark.parametrize("version", range(1, storage.FORMAT_VERSION + 1))
def test_a_sweep_of_each_format_resumes(version, tmp_path):
    stored = ROOT / f"tests/stored/{version}/sweep"
    shutil.copy(stored / "sweep.json", tmp_path)
    over = {"a": [-1.0, 1.0], "method": ["bfgs", "nope"]}
    swept = gdjax.sweep("x**4/4 - a*x**2/2", bounds=(-2, 2), starts=6, over=over, out=tmp_path)
    assert list(swept.table["cost"]) == approx(list(gdjax.load(stored).table["cost"]), nan_ok=True)
