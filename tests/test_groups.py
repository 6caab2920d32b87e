"""`by` and `shared`: groups fitted apart, and jointly."""

import csv
import pickle

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from gdjax.fitting.groups import blocks
from gdjax.fitting.reading import read_dataset
from gdjax.methods.forms import Arrow

DECAY, GUESS = "a*exp(-k*x) + c", dict(a=2, k=1, c=0.5)


def decays(count, seed=0):
    """Groups of 10 to 16 rows at their own times, shuffled."""
    generator = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), generator.permutation(10 + np.arange(count) % 7))
    group, t = generator.permutation(group), generator.uniform(0, 5, len(group))
    a, k = generator.uniform(2, 5, count)[group], generator.uniform(0.5, 1.2, count)[group]
    y = a * np.exp(-k * t) + 1 + generator.normal(0, 0.02, len(t))
    return pd.DataFrame({"g": [f"g{at}" for at in group], "x": t, "y": y})


FEW, MANY = decays(3), decays(20)


def by_scipy(table, found):
    """The joint fit's values, with a before k before c, and their covariance."""
    group = pd.factorize(table["g"])[0]
    count = group.max() + 1

    def model(x, *p):
        return np.take(p, group) * np.exp(-np.take(p, count + group) * x) + p[-1]

    start = found.to_frame()["value"][: 2 * count + 1] * 1.01
    return scipy.optimize.curve_fit(model, table["x"], table["y"], start, xtol=1e-13, ftol=1e-13)


@pytest.fixture(scope="module")
def apart():
    derived = {"half": "log(2)/k", "ratio": "half['g0']/half['g1']"}
    return gdjax.fit(DECAY, data=MANY, by="g", guess=GUESS, derived=derived)


def test_groups_apart_are_their_own_fits(apart):
    assert apart.groups == list(MANY["g"].unique()) == list(apart.to_frame().index)
    for at in 0, 7:
        rows = MANY[MANY["g"] == apart.groups[at]]
        one = gdjax.fit(DECAY, rows["x"], rows["y"], guess=GUESS)
        for name in "akc":
            assert apart.params[name][at] == approx(one.params[name], rel=1e-6)
            assert apart.interval()[name][0][at] == approx(one.interval()[name][0], rel=1e-5)
        assert apart.residuals[rows.index] == approx(one.residuals, abs=1e-7)
        assert apart.predict([1, 2])[at] == approx(one.predict([1, 2]), rel=1e-6)
        band = apart.band([1, 2], kind="prediction", group=apart.groups[at])
        assert np.array(band) == approx(np.array(one.band([1, 2], kind="prediction")), rel=1e-5)
    assert apart.group(apart.groups[7]).derived == approx({"half": apart.derived["half"][7]})


def test_a_quantity_of_two_separate_groups_has_the_errors_of_both(apart):
    at = [apart.groups.index(label) for label in ("g0", "g1")]
    k, shares = apart.params["k"][at], (apart.stderr["k"] / apart.params["k"])[at] ** 2
    assert apart.derived["ratio"] == approx(k[1] / k[0])
    assert apart.stderr["ratio"] == approx(k[1] / k[0] * shares.sum() ** 0.5)
    welch = shares.sum() ** 2 / np.sum(shares**2 / apart.dof[at])
    half = scipy.stats.t.ppf(0.975, welch) * apart.stderr["ratio"]
    assert apart.interval()["ratio"][1] == approx(k[1] / k[0] + half)


def test_other_groups_of_other_lengths_compile_nothing_and_a_bad_one_disturbs_none(
    apart, compilations
):
    bad = pd.DataFrame({"g": "short", "x": [1, 2], "y": [3, 4]})
    fits = gdjax.fit(DECAY, data=pd.concat([MANY, bad]), by="g", guess=GUESS)
    assert fits.params["k"][:-1] == approx(apart.params["k"]) and not fits.success[-1]
    compilations()
    assert gdjax.fit(DECAY, data=decays(50, 1), by="g", guess=GUESS).success.all()
    assert compilations() == 0


@pytest.mark.parametrize("table", [FEW, MANY], ids=["whole", "in blocks"])
def test_a_joint_fit_is_scipys_with_its_covariance(table, tmp_path):
    derived = {"area": "a/k", "gap": "k['g2'] - k['g0']", "mean": lambda p: jnp.mean(p["k"])}
    found = gdjax.fit(DECAY, data=table, by="g", shared="c", guess=GUESS, derived=derived)
    values, covariance = by_scipy(table, found)
    count, place = len(found.groups), found.groups.index
    assert found.success and found.dof == len(table) - len(values)
    assert found.names[count] == f"k[{found.groups[0]!r}]"
    assert np.hstack([*found.params.values()]) == approx(values, rel=1e-6)
    assert found.covariance == approx(covariance, rel=1e-4, abs=1e-10)
    a, k, slopes = values[:count], values[count:-1], np.zeros((3, len(values)))
    slopes[0, [0, count]] = 1 / k[0], -a[0] / k[0] ** 2
    slopes[1, [count + place("g2"), count + place("g0")]], slopes[2, count:-1] = (1, -1), 1 / count
    errors = found.stderr["area"][0], found.stderr["gap"], found.stderr["mean"]
    assert errors == approx(np.diagonal(slopes @ covariance @ slopes.T) ** 0.5, rel=1e-4)
    assert table["y"].to_numpy() - found.predict(table) == approx(found.residuals)
    assert found.predict([1.0]).shape == (count, 1)
    if table is MANY:
        loaded = gdjax.load(found.save(tmp_path))
        assert str(loaded) == str(found) and loaded.stderr["mean"] == found.stderr["mean"]
        assert np.array(loaded.band([1.0], group="g3")) == approx(
            np.array(found.band([1.0]))[:, place("g3")]
        )
        assert pickle.loads(pickle.dumps(found)).groups == found.groups


def test_sharing_all_is_the_fit_without_groups():
    found = gdjax.fit(DECAY, data=FEW, by="g", shared=["a", "k", "c"])
    assert found.stderr == approx(gdjax.fit(DECAY, data=FEW[["x", "y"]], guess=GUESS).stderr, 1e-4)


def test_an_array_that_is_as_long_as_the_groups_by_chance_is_not_theirs():
    three = {"three": lambda p: jnp.array([1, 2, 3]) * p["a"].sum(), "twice": lambda p: 2 * p["a"]}
    found = gdjax.fit("a + b*x", data=FEW, by="g", shared="b", derived=three)
    assert {"three[0]", "twice['g0']"} <= {*found.to_frame().index} and "three[2]" in str(found)


def test_a_joint_fit_needs_no_guess_though_no_group_could_be_fitted_alone():
    x, level = np.array([0, 1, 0.5, 3, 2, 6, 0.2, 4]), np.repeat([1.0, 3, 2, 5], 2)
    found = gdjax.fit(DECAY, x, level * np.exp(-0.7 * x) + 1, by=level, shared=["k", "c"])
    assert found.groups == [1, 3, 2, 5] and found.params["a"] == approx([1, 3, 2, 5])


def test_one_group_that_determines_nothing_leaves_the_others_their_errors():
    flat = pd.DataFrame({"g": "flat", "x": np.zeros(4), "y": [3, 3.1, 2.9, 3]})
    found = gdjax.fit(DECAY, data=pd.concat([MANY, flat]), by="g", shared="c", guess=GUESS)
    assert found.success and np.isinf(found.stderr["k"]).tolist() == [False] * 20 + [True]
    assert found.params["a"][-1] + found.params["c"] == approx(3) and "k['flat']" in str(found)


def test_a_model_that_sees_all_rows_of_its_group_is_given_no_others():
    def scaled(x, a, b):
        return a * (x - x.mean()) / len(x) + b

    group = pd.factorize(FEW["g"])[0]
    centred = (FEW["x"] - FEW.groupby("g")["x"].transform("mean")) / np.bincount(group)[group]
    y = (group + 1) * centred + 4
    for shared in None, "b":
        found = gdjax.fit(scaled, FEW["x"], y, by=FEW["g"], shared=shared, guess=[1, 1])
        assert found.params["a"] == approx([1, 2, 3]) and found.params["b"] == approx(4)
    lone = gdjax.fit(scaled, FEW["x"], y, by=np.arange(len(y)) == 0, guess=[1, 1])
    assert lone.status[0] == "non_finite" and "fewer points" in " ".join(lone.notes)


def test_lines_by_group_keep_their_digits_far_from_zero():
    years = FEW["x"] + 2000
    y = 3 * (years - 2002) ** 2 + pd.factorize(FEW["g"])[0]
    fits = gdjax.fit("polynomial", years, y, by=FEW["g"])
    assert fits.params["c2"] == approx(3, rel=1e-9) and fits.predict([2002.0])[:, 0] == approx(
        [0, 1, 2], abs=1e-8
    )


def test_compare_tests_finished_fits_against_the_next_simpler():
    given = dict(data=FEW, guess=GUESS)
    fits = [gdjax.fit(DECAY, by="g", **given), gdjax.fit(DECAY, by="g", shared="c", **given)]
    table = gdjax.compare(fits).table
    assert (table["cv_error"] > 1.2 * table["train_error"]).all()
    free, tied = fits[0].rss.sum(), fits[1].rss
    dof = fits[0].dof.sum()
    assert table["p_value"][0] == approx(scipy.stats.f.sf((tied - free) / 2 / (free / dof), 2, dof))
    assert list(table["model"]) == ["apart", "sharing c"] and np.isnan(table["p_value"][1])
    with pytest.raises(gdjax.Error, match="different values of y"):
        gdjax.compare([fits[0], gdjax.fit("linear", FEW["x"], FEW["y"] + 1)])


def test_labels_stay_text_from_the_file_to_the_spreadsheet(run_cli, tmp_path):
    labels = ["1.1", "1.10", "007", "NA", "=SUM(A1)"]
    rows = [f"{label};{x};{at + 2 * x},5" for at, label in enumerate(labels) for x in range(4)]
    (tmp_path / "t.csv").write_text("\n".join(["Run 7", "Well;x;y", *rows]))
    more = "--by", "well", "--shared", "b", "--derived", "gap=a['NA'] - a['007']", "--out", "run"
    code, out, _ = run_cli("fit", "t.csv", "a + b*x", *more)
    assert code == 0 and gdjax.load("run").groups == labels and "share b" in out
    with open("run/parameters.csv", newline="") as file:
        table = {row["parameter"]: row for row in csv.DictReader(file)}
    assert [table[f"a[{label!r}]"]["group"] for label in labels] == [
        "'1.1",
        "'1.10",
        "'007",
        "NA",
        "'=SUM(A1)",
    ]
    assert float(table["gap"]["value"]) == approx(1) and table["gap"]["note"] == "derived"


def test_a_config_compares_ways_to_share(run_cli, tmp_path):
    FEW.to_csv(tmp_path / "t.csv", index=False)
    ways = "{own: {model: a + b*x, shared: b}, same: {model: a + b*x, shared: [a, b]}}"
    (tmp_path / "c.yaml").write_text(f"data: t.csv\nby: g\nweights: 1/y^2\nmodels: {ways}\n")
    code, out, _ = run_cli("run", "c.yaml")
    assert code == 0 and "nested models only" in out
    assert set(pd.read_csv("runs/c/parameters.csv")["model"]) == {"own", "same"}


def test_a_sweep_takes_what_is_shared_as_an_axis():
    more = dict(model="a + b*x", data=FEW, by="g", derived={"gap": "a['g0'] - a['g1']"})
    table = gdjax.sweep(over={"shared": [[], ["b"], ["a", "b"]]}, **more).table
    assert table["rss"].is_monotonic_increasing and table["gap"][2] == 0 != table["gap"][1]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (dict(by="h"), "no column 'h'"),
        (dict(by=[1, 2]), "by has 2 labels"),
        (dict(by="g", fixed={"a": [1, 2, 3]}), "one value for all groups"),
        (dict(shared="c"), "shared needs by"),
        (dict(by="g", shared="cc"), "shared names 'cc'.*'c'"),
        (dict(by="g", derived={"r": "k['g9']"}), "no group 'g9'"),
        (dict(by="g", derived={"r": "k[3]"}), r"no k\[3\].*quotes"),
        (dict(by="g", guess={"k": {"g9": 1}}), "no group 'g9'"),
        (dict(derived={"r": "k['g0']"}), "no by"),
        (dict(by="g", tied={"a": "k['g0']"}), "only in derived"),
        (dict(by=["g0"] + [None] * (len(FEW) - 1)), "Most rows have no group"),
        (dict(by=np.arange(len(FEW)), shared="c"), "more parameters"),
    ],
)
def test_bad_groups_are_named(more, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.fit(DECAY, data=FEW, **more)


@given(st.integers(1, 5), st.integers(0, 3), st.integers(1, 2), st.integers(0, 99))
def test_blocks_invert_as_the_whole_matrix_does(groups, shared, own, seed):
    first = *range(shared), *(shared + groups * at for at in range(own))
    arrow = Arrow(groups, first, (0,) * shared + (1,) * own)
    columns = np.random.default_rng(seed).normal(size=(groups, len(first), 9))
    parts, matrix = columns @ columns.swapaxes(1, 2), np.zeros((arrow.size,) * 2)
    np.add.at(matrix, (arrow.slots[:, :, None], arrow.slots[:, None]), parts)
    inverse, unseen, _ = blocks.inverted(arrow, parts, 1e-12)
    assert blocks.whole(arrow, inverse) == approx(np.linalg.inv(matrix)) and not unseen.any()


@pytest.mark.parametrize("form", ["{g},{x},{y}", "{x}\t{g}\t{y}", "{x};{y};{g}"])
@pytest.mark.parametrize("labels", ["1/2/3/control", "blank/1/2", "1/ctl/2", "WT/KO 1/KO-2"])
def test_every_group_of_a_file_is_read_whatever_its_label(form, labels, tmp_path):
    rows = [form.format(g=g, x=x, y=3 * x + 7) for g in labels.split("/") for x in range(4)]
    (tmp_path / "t.csv").write_text("\n".join([form.format(g="g", x="x", y="y"), *rows]))
    seen = read_dataset("x", "y", dict(data=tmp_path / "t.csv", by="g"), None)
    assert seen.groups == tuple(labels.split("/")) and len(seen.y) == len(rows)
