"""Tied and derived quantities, weights, errors in x, trials, and the errors of a minimum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from gdjax.fitting.models import MODELS
from gdjax.problem.formula import FUNCTIONS
from gdjax.report.summary import with_error

T = np.linspace(0, 5, 40)
NOISE = np.random.default_rng(0).normal(size=(2, 40))
Y = 3 * np.exp(-0.7 * T) + 1 + 0.1 * NOISE[0]
DECAY, GUESS = "a*exp(-k*x) + c", dict(a=1, k=1, c=1)


def test_every_kind_of_interval_covers_a_derived_quantity():
    found = gdjax.fit(DECAY, T, Y, guess=GUESS, derived={"half": "log(2)*tau", "tau": "1/k"})
    k = found.params["k"]
    assert found.derived["half"] == approx(np.log(2) / k)
    assert found.stderr["half"] == approx(np.log(2) / k**2 * found.stderr["k"])
    assert np.mean(found.interval()["half"]) == approx(np.log(2) / k)
    for method in "profile", "bootstrap":  # these do not mind how a parameter is written
        edges = found.interval(method=method, samples=201)
        assert edges["half"] == approx(np.log(2) / np.array(edges["k"][::-1]), rel=1e-4)


def test_a_tie_is_the_model_written_out(tmp_path):
    found = gdjax.fit(DECAY, T, Y, guess={"a": 1, "k": 1}, tied={"c": "a/3"})
    model = lambda x, a, k: a * np.exp(-k * x) + a / 3  # noqa: E731
    values, covariance = scipy.optimize.curve_fit(model, T, Y)
    assert list(found.params.values()) == approx([*values, values[0] / 3], rel=1e-5)
    assert found.stderr["c"] == approx(covariance[0, 0] ** 0.5 / 3, rel=1e-4)
    loaded = gdjax.load(found.save(tmp_path))
    assert found.dof == 38 and loaded.predict([1.0]) == approx(model(1, *values), rel=1e-5)


def test_a_combination_that_the_data_determine_has_an_error_though_its_parts_have_none():
    found = gdjax.fit("a*x + b*x + c", T, Y, derived={"sum": "a + b", "gap": "a - b"})
    assert found.stderr["sum"] == approx(gdjax.fit("linear", T, Y).stderr["slope"])
    assert found.stderr["gap"] == np.inf


@given(st.integers(-30, 30))
def test_weights_are_relative(decades):
    weights = 10.0**decades / Y**2
    found = gdjax.fit(DECAY, T, Y, guess=GUESS, weights=weights)
    model = lambda x, a, k, c: a * np.exp(-k * x) + c  # noqa: E731
    values, covariance = scipy.optimize.curve_fit(model, T, Y, sigma=Y)
    assert list(found.params.values()) == approx(values, rel=1e-5)
    assert found.covariance == approx(covariance, rel=1e-3)
    low, high = found.band([0, 5], kind="prediction")
    assert (high - low)[0] / (high - low)[1] == approx(np.divide(*found.predict([0, 5])), rel=0.1)


def test_a_weight_of_zero_leaves_its_row_out():
    found = gdjax.fit("linear", T, Y, weights=T > 1)
    assert found.stderr == approx(gdjax.fit("linear", T[T > 1], Y[T > 1]).stderr)
    assert "8 rows were left out, where weights is 0." in found.notes


def test_errors_in_x_are_the_full_problem_with_a_shift_for_each_row():
    x = T + 0.2 * NOISE[1]
    found = gdjax.fit(DECAY, x, Y, guess=GUESS, sigma=0.1, sigma_x=np.where(T > 4, 0, 0.2))

    def misfit(p):
        fitted = p[0] * np.exp(-p[1] * (x + 0.2 * p[3:] * (T <= 4))) + p[2]
        return np.append((fitted - Y) / 0.1, p[3:])

    full = scipy.optimize.least_squares(
        misfit, [3, 0.7, 1, *0 * T], "3-point", xtol=1e-14, ftol=1e-14
    )
    assert list(found.params.values()) == approx(full.x[:3], rel=1e-6)
    assert found.success and found.chi2 == approx(2 * full.cost)
    assert found.covariance == approx(np.linalg.inv(full.jac.T @ full.jac)[:3, :3], rel=1e-4)


def test_whole_numbers_reach_a_function_as_integers_only_where_it_indexes():
    def model(x, level, b):
        return level[x["batch"] - 1] + b * x["t"] ** -1

    x, guess = {"batch": np.arange(12) % 3 + 1, "t": np.arange(1, 13)}, {"level": np.ones(3)}
    found = gdjax.fit(model, x, 10 * x["batch"] + 2 / x["t"], guess=guess)
    assert found.params["level"] == approx([10, 20, 30]) and found.params["b"] == approx(2)
    for batch, message in (4, "Index 3 is out of range"), (1.5, "whole numbers"):
        with pytest.raises(gdjax.Error, match=message):
            found.predict({"batch": np.full(12, batch), "t": x["t"]})


def test_a_registered_model_knows_its_sense_and_is_a_function_in_formulas(monkeypatch):
    monkeypatch.setitem(MODELS, "ramp", None)
    sense = dict(bounds={"slope": (0, None)}, derived={"root": "-start/slope"})
    gdjax.register_model("ramp", **sense)(lambda x, slope, start=0: start + slope * x)
    assert gdjax.fit("ramp", T, -T, guess=[1, 1]).at_bound == ["slope"]
    assert gdjax.fit("ramp", T, 2 * T - 4, guess=[1, 1]).derived == approx({"root": 2})
    assert gdjax.fit("ramp(x, -a) + c", T, 5 - T).params == approx({"a": 1, "c": 5})


@pytest.mark.parametrize(
    ("name", "right", "points"),
    [
        ("voigt", scipy.special.voigt_profile, [[0, 1, 90, 2], [1, 0.3, 0.1, 2], [0.5, 2, 1, 0.1]]),
        ("wofz", scipy.special.wofz, [[0.1, -3, 70 + 1j, 1 - 2j]]),
        ("erfcx", scipy.special.erfcx, [[-2, 0.1, 5, 40]]),
        ("lambertw", lambda x: scipy.special.lambertw(x).real, [[-0.36, -0.2, 1, 1e200]]),
        ("gammainc", scipy.special.gammainc, [[0.5, 2, 9, 3], [1, 0.2, 8, 7]]),
        ("j0", scipy.special.j0, [[1e-3, -7, 19.9, 300]]),
        ("j1", scipy.special.j1, [[1e-3, 7, -20.1, 300]]),
    ],
)
def test_special_functions_and_their_derivatives_are_scipys(name, right, points):
    points = [np.array(values) + 0.0 for values in points]
    steps = [
        1e-6 * np.minimum(np.abs(values), 1 if name != "lambertw" else np.inf) for values in points
    ]
    with jax.enable_x64(True):
        along = [step.astype(values.dtype) for step, values in zip(steps, points, strict=True)]
        found, change = map(
            np.asarray, jax.jit(jax.jvp, static_argnums=0)(FUNCTIONS[name][1], points, along)
        )
    ahead, behind = (right(*(np.array(points) + side * np.array(steps))) for side in (1, -1))
    assert found == approx(right(*points), rel=1e-11)
    assert change == approx((ahead - behind) / 2, rel=1e-4, abs=2e-16)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (dict(tied={"a": "c", "c": "2*k", "k": "a"}), "cycle: .*follows"),
        (dict(tied={"a": "2*K"}), "names 'K'.*'k'"),
        (dict(tied={"a": "c"}, fixed={"a": 1}), "a is tied"),
        (dict(tied={"a": 2}), "use fixed"),
        (dict(derived={"k": "2*a"}), "new names"),
        (dict(derived={"half": "log(2)/rate"}), "names 'rate'"),
        (dict(derived={"half": lambda p: np.log(p["k"])}), "jax.numpy"),
        (dict(weights=1 - T), "weights is -0.025641 at row 8"),
        (dict(weights="1/x"), "weights is inf at row 0"),
        (dict(weights="1/z"), "weights names 'z'"),
        (dict(weights="sqrt(1 - x)"), "no number at row 8"),
        (dict(weights=T, sigma=1), "sigma or weights, not both"),
        (dict(weights=T, loss="poisson"), "Leave out weights"),
        (dict(sigma_x=0.1), "sigma_x needs sigma"),
        (dict(sigma_x=-1, sigma=1), "sigma_x is -1"),
        (dict(loss="binomial"), "trials go together"),
        (dict(loss="binomial", trials=3), "at row 0 .* of 3 trials"),
    ],
)
def test_bad_input_is_named(more, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.fit(DECAY, T, Y, **more)


def test_a_minimum_has_errors_once_its_cost_has_a_kind(tmp_path):
    def nll(p):
        return jnp.sum(jnp.log(p["sd"]) + ((Y - p["mean"]) / p["sd"]) ** 2 / 2)

    start = {"mean": 1.0, "sd": 1.0}
    found = gdjax.minimize(nll, start, errors="nll")
    assert found.stderr == approx({"mean": Y.std() / 40**0.5, "sd": Y.std() / 80**0.5})
    assert found.interval()["mean"][1] == approx(Y.mean() + 1.959964 * found.stderr["mean"])
    assert gdjax.minimize(nll, start, errors="chi2").covariance == approx(2 * found.covariance)
    assert gdjax.load(found.save(tmp_path)).stderr == found.stderr
    with pytest.raises(gdjax.Error, match="errors='nll'"):
        gdjax.minimize(nll, start).interval()


def test_a_sweep_has_the_errors_of_each_cell(tmp_path):
    more = dict(over={"s": [1.0, 3.0]}, errors="chi2", out=tmp_path)
    assert list(gdjax.sweep("(x/s)^2", 1, **more).table["stderr.x"]) == approx([1, 3])
    assert gdjax.load(tmp_path).result(1).stderr == approx({"x": 3})


def test_a_minimum_on_a_bound_or_in_a_valley_has_no_ordinary_error():
    more = dict(bounds={"c": (2, 3)}, errors="chi2")
    found = gdjax.minimize("(a + b - 1)^2 + c^2 + (d/3)^2", dict(a=0, b=0, c=2.5, d=1), **more)
    assert found.stderr == approx(dict(a=np.inf, b=np.inf, c=np.nan, d=3), nan_ok=True)


@given(st.floats(1, 10), st.integers(-12, 12), st.floats(1, 10), st.integers(-9, 1))
def test_a_value_is_shown_to_the_digits_of_its_error(value, decade, error, below):
    value, error = value * 10.0**decade, error * 10.0 ** (decade + below)
    shown, spread = with_error(value, error)
    assert abs(float(shown) - value) <= error / 19 and float(spread) == approx(error, rel=0.05)
    assert len(shown.partition("e")[0].replace(".", "").strip("0")) <= max(1, 4 - below)
