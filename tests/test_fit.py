"""`fit`: right answers in any units, from any form of input."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from gdjax.fitting.models import MODELS
from gdjax.fitting.structure.linearity import linear_parameters

DX, DY = np.arange(-2.0, 3), np.array([-2.9, -1.2, 1, 3.2, 4.9])
T = np.linspace(0, 5, 40)
NOISE = np.random.default_rng(0).normal(size=40)
DECAY = 3 * np.exp(-0.7 * T) + 1 + 0.05 * NOISE

TRUTHS = {
    "exponential_decay": {"amplitude": 3, "rate": 0.7, "offset": 1},
    "power_law": {"amplitude": 2, "exponent": -1.5},
    "sigmoid": {"amplitude": 4, "center": 3, "width": 0.4, "offset": 1},
    "gaussian": {"amplitude": 5, "center": 2, "width": 0.3, "offset": -1},
    "lorentzian": {"amplitude": -5, "center": 4, "width": 0.3, "offset": 8},
    "sinusoid": {"amplitude": 2, "frequency": 1.3, "phase": -2, "offset": 0.5},
    "michaelis_menten": {"vmax": 7, "km": 1.5},
    "dose_response": {"bottom": 2, "top": 9, "ec50": 2.5, "hill": -3},
}


@pytest.mark.parametrize(
    "name",
    sorted(MODELS.keys() - {"linear", "polynomial", "logistic", "logistic_regression", "peaks"}),
)
def test_each_registered_model_is_found_with_no_guess_in_its_plainest_form(name):
    x = T + 0.5
    found = gdjax.fit(name, x, np.asarray(exact(MODELS[name], x, TRUTHS[name])))
    assert found.success and found.params == approx(TRUTHS[name], rel=1e-7)


def exact(model, x, values):
    import jax

    with jax.enable_x64(True):
        return np.asarray(model(x, **values))


decades = st.integers(-12, 12).map(lambda power: 10.0**power)


@given(decades, decades)
def test_the_units_of_x_and_y_change_only_the_units_of_the_answer(across, up):
    plain = gdjax.fit("a*exp(-k*x) + c", T, DECAY, guess={"a": 1, "k": 1, "c": 1})
    found = gdjax.fit("a*exp(-k*x) + c", T * across, DECAY * up)
    units = np.array([up, 1 / across, up])
    assert found.to_frame()["value"].to_numpy() / units == approx(
        list(plain.params.values()), rel=1e-7
    )
    assert found.to_frame()["stderr"].to_numpy() / units == approx(
        list(plain.stderr.values()), rel=1e-6
    )


def test_a_tiny_peak_and_a_peak_on_a_distant_axis():
    x = np.linspace(0, 4, 41)
    y = 3e-9 * np.exp(-(((x - 2) / 0.5) ** 2))
    formula = "A*exp(-((x - m)/s)**2)"
    found = gdjax.fit(formula, x, y, guess=(2e-9, 2.3, 0.7))
    assert list(found.params.values()) == approx([3e-9, 2, 0.5], rel=1e-9, abs=0)
    for guess in None, (2e-9, 1.7e9 + 2.3, 0.7):
        distant = gdjax.fit(formula, x + 1.7e9, y, guess=guess)
        assert distant.success and distant.params["m"] - 1.7e9 == approx(2, abs=1e-5)


@pytest.mark.parametrize("model", ["linear", "a + b*x"])
def test_a_line_over_timestamps(model):
    k = np.arange(20.0)
    found = gdjax.fit(model, 1.7e9 + k, 5 + k / 4)
    assert list(found.params.values())[1] == approx(0.25, abs=1e-12)
    assert list(found.stderr.values())[1] < 1e-12


@pytest.mark.parametrize("model", [gdjax.models.polynomial(degree=3), "a + b*x + c*x^2 + d*x^3"])
def test_a_cubic_over_years_predicts_in_its_own_basis(model):
    x = np.arange(1990.0, 2021)
    t = x - 2005
    found = gdjax.fit(model, x, 1 + t / 2 - t**2 / 50 + t**3 / 1000)
    assert found.predict(2025) == approx(11, abs=1e-7)
    assert found.search.settings["method"] == "direct" and np.isfinite(found.covariance).all()


def test_float32_arrays_and_a_column_y():
    x = np.arange(10, dtype=np.float32)
    assert gdjax.fit("linear", x, 3 * x + 2).params == approx(
        {"intercept": 2, "slope": 3}, abs=1e-12
    )
    assert gdjax.fit(lambda x, a, b: a + b * x, DX, DY[:, None]).params == approx({"a": 1, "b": 2})


@pytest.mark.parametrize(
    ("formula", "x", "y", "guess", "truth"),
    [
        (
            "where(x > c, a*sqrt(x - c), 0)",
            np.arange(11.0),
            lambda x: 2 * np.maximum(x - 3.5, 0) ** 0.5,
            {"a": 1, "c": 3.2},
            {"a": 2, "c": 3.5},
        ),
        (
            "(x/K)**n",
            np.arange(9.0),
            lambda x: (x / 2) ** 0.5,
            {"K": 1, "n": 0.7},
            {"K": 2, "n": 0.5},
        ),
    ],
)
def test_derivatives_that_are_nan(formula, x, y, guess, truth):
    found = gdjax.fit(formula, x, y(x), guess=guess)
    assert found.success and found.params == approx(truth)


def test_a_step_with_no_gradient():
    x = np.arange(20.0)
    found = gdjax.fit("h*(x > c)", x, 3.0 * (x > 6.5), guess={"h": 1, "c": 12.5})
    assert found.params["h"] == approx(3) and 6 <= found.params["c"] < 7
    assert "do not determine c" in found.notes[0]


def test_a_guess_in_the_corner_of_the_box():
    x = np.linspace(0, 5, 21)
    found = gdjax.fit("a*exp(-k*x)", x, 3 * np.exp(-0.7 * x), guess=(0, 0), bounds=(0, 10))
    assert found.params == approx({"a": 3, "k": 0.7})


def test_fixed_parameters_and_a_partial_guess():
    y = 3 * np.exp(-0.7 * T) + 1
    found = gdjax.fit("a*exp(-k*x) + c", T, y, fixed={"c": 1}, guess={"k": 2})
    assert found.params == approx({"a": 3, "k": 0.7, "c": 1})
    assert found.names == ["a", "k"] and found.stderr["c"] == 0
    assert gdjax.fit("a*exp(-k*x) + c", T, y, bounds={"c": (1, 1)}, guess={"k": 2}).names == [
        "a",
        "k",
    ]


def test_logistic_regression_agrees_with_the_likelihood_and_reports_separation():
    y = 1.0 * (T + NOISE > 2.5)
    found = gdjax.fit("logistic", T, y)
    chance = found.predict(T)
    assert (np.sum(chance - y), np.sum((chance - y) * T)) == approx((0, 0), abs=1e-8)
    design = np.column_stack([T**0, T])
    assert found.covariance == approx(np.linalg.inv(design.T * chance * (1 - chance) @ design))
    by_formula = gdjax.fit("1/(1 + exp(-a - b*x))", T, y, loss="binary_cross_entropy")
    assert list(by_formula.params.values()) == approx(list(found.params.values()))
    separate = gdjax.fit("logistic", [-3, -1, 2, 4], [0, 0, 1, 1])
    assert not separate.success and "classes separate" in separate.notes[0]


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_robust_losses_ignore_outliers_in_any_units(loss):
    y = DECAY + 20 * np.isin(np.arange(40), [6, 21])
    found = gdjax.fit("a*exp(-k*x) + c", T, y * 1e-6, loss=loss)
    assert [found.params["a"] * 1e6, found.params["k"]] == approx([3, 0.7], abs=0.08)
    assert found.stderr["k"] < 0.04


def test_a_robust_loss_with_sigma_agrees_with_scipy():
    y = DY + [0, 9, 0, 0, 0]
    found = gdjax.fit("a + b*x", DX, y, sigma=0.5, loss="huber")
    expected = scipy.optimize.least_squares(
        lambda p: (p[0] + p[1] * DX - y) / 0.5,
        [0, 0],
        loss="huber",
        f_scale=1.345,
        xtol=1e-14,
        ftol=1e-14,
    )
    assert list(found.params.values()) == approx(expected.x, rel=1e-6)


def test_poisson_fits_keep_the_total_count():
    counts = np.random.default_rng(1).poisson(30 * np.exp(-T))
    found = gdjax.fit("a*exp(-k*x)", T, counts, loss="poisson")
    assert found.predict(T).sum() == approx(counts.sum()) and found.params["k"] == approx(
        1, abs=0.15
    )


def test_complex_data_several_outputs_and_array_parameters():
    found = gdjax.fit("a/(1 + 1j*x*tau)", T, 2 / (1 + 0.5j * T))
    assert found.params == approx({"a": 2, "tau": 0.5}) and found.predict(2.0) == approx(1 - 1j)
    y = np.exp(-T)[:, None] * [1, 2, 3]
    joint = gdjax.fit(
        lambda x, a, k: jnp.outer(jnp.exp(-k * x), a), T, y, guess={"a": np.ones(3), "k": 2}
    )
    assert joint.params["a"] == approx([1, 2, 3]) and joint.names == ["a[0]", "a[1]", "a[2]", "k"]
    assert joint.predict([0.0, 1.0]).shape == (2, 3)
    pair = gdjax.fit(["a*x", "a + b*x"], T, np.column_stack([2 * T, 2 - T]))
    assert pair.params == approx({"a": 2, "b": -1})


def test_numpy_may_be_used_on_x_alone():
    assert gdjax.fit(lambda x, a: a * np.log1p(x), T, 2 * np.log1p(T)).params["a"] == approx(2)


def test_first_order_methods_descend_the_mse_on_standardized_features():
    x = np.column_stack([1000 + 100 * T, NOISE / 1000])
    y = 4 + x @ [0.02, 300] + 0.01 * np.roll(NOISE, 3)
    direct = gdjax.fit("linear", x, y, standardize=True)
    found = gdjax.fit("linear", x, y, method="gd", learning_rate=0.1, standardize=True, record=True)
    assert found.params == approx(direct.params) and found.stderr == approx(direct.stderr)
    assert found.standardized["intercept"] == approx(y.mean())
    assert found.search.runs.path_cost[0, 0] == approx(np.mean(y**2))
    rate = {"schedule": "cosine_decay", "init_value": 0.05}
    batched = gdjax.fit(
        "linear",
        x,
        y,
        method="sgd",
        learning_rate=rate,
        batch_size=8,
        max_steps=2000,
        standardize=True,
    )
    assert batched.params == approx(direct.params, rel=1e-3) and batched.rss == approx(
        direct.rss, rel=1e-2
    )


def test_every_start_of_a_convex_fit_ends_in_one_minimum():
    [minimum] = gdjax.fit("a + b*x", DX, DY, starts=100).search.minima
    assert minimum.count == 100 and minimum.x == approx({"a": 1, "b": 2})


def test_a_different_fit_that_is_about_as_good_is_reported():
    x = np.linspace(0, 10, 101)
    y = np.exp(-((x - 3) ** 2) * 4) + 0.995 * np.exp(-((x - 7) ** 2) * 4)
    found = gdjax.fit("a*exp(-((x - m)/s)**2)", x, y, bounds={"s": (0.1, 1)})
    assert found.params["m"] == approx(3) and "about as good: a = 0.995, m = 7" in found.notes[0]


@pytest.mark.parametrize(
    ("formula", "linear"),
    [
        ("a*tanh(b*x) + c", "ac"),
        ("a*b*x + c", "ac"),
        ("a*(b + c*x)", "bc"),
        ("where(x > c, a, b)", "ab"),
        ("a/(b + x)", "a"),
    ],
)
def test_linear_parameters_are_read_from_the_program(formula, linear):
    from gdjax.fitting.posing import pose
    from gdjax.search.options import Options

    objective = pose(Options(), formula, T, DECAY).regression.objective
    found = linear_parameters(objective.program, objective.layout)
    assert "".join(sorted(objective.layout.names[at] for at in found)) == linear


def test_columns_supply_the_variables_and_exact_case_goes_first():
    table = pd.DataFrame({"t": DX, "C": 9 * DX, "Signal": DY, "s": 0.5})
    found = gdjax.fit("c + b*t", y="signal", data=table)
    assert found.params == approx({"c": 1, "b": 2}) and "Variables: t. Parameters: c, b." in str(
        found
    )
    assert gdjax.fit("a + b*T", y="Signal", data=table).predict({"t": 1}) == approx(3)
    assert gdjax.fit("a + s*t", y="Signal", sigma="s", data=table).params == approx(
        {"a": 1, "s": 2}
    )


def test_rows_with_an_empty_cell_are_left_out_and_counted(tmp_path):
    (path := tmp_path / "gaps.csv").write_text("x,y,s\n1,5,0.1,\n2,7,0.2,\n2.5,,0.2,\n3,9,0.3,\n")
    found = gdjax.fit("a + b*x", y="y", data=path)
    assert found.params == approx({"a": 3, "b": 2}) and "1 row was left out" in found.notes[-1]


@pytest.mark.parametrize("model", ["a*exp(-k*x)", "a + k*x"])
def test_only_the_empty_cells_of_several_columns_are_left_out(model):
    y = np.ma.masked_array(
        DECAY[:, None] * [1, 2], np.isin(np.arange(80), [3, 10, 11, 40]).reshape(40, 2)
    )
    table, guess = {"x": T, "u": y[:, 0], "v": y[:, 1]}, {"a": [1, 1], "k": 1}
    found = gdjax.fit(model, y=["u", "v"], data=table, guess=guess)
    rows, columns = np.nonzero(~y.mask)
    stacked = model.replace("a", "(a0*(1 - j) + a1*j)", 1)
    wanted = gdjax.fit(stacked, {"x": T[rows], "j": columns}, y.compressed(), guess=[1, 1, 1])
    assert found.to_frame().to_numpy(float) == approx(wanted.to_frame().to_numpy(float))
    for name in "rss", "rmse", "r2", "aic", "dof", "cost":
        assert getattr(found, name) == approx(getattr(wanted, name))
    assert found.notes[-2:] == [
        "2 empty cells were left out.",
        "1 row was left out for an empty cell.",
    ]
    assert np.isnan(found.residuals).sum() == 2


def test_many_fits_leave_out_masked_values():
    ys = np.ma.masked_array([DECAY, DECAY, DECAY], [T > 9, T < 1, T > 0.2])
    guess = {"a": 1, "k": 1, "c": 1}
    fits = gdjax.fit_many("a*exp(-k*x) + c", T, ys, guess=guess)
    alone = gdjax.fit("a*exp(-k*x) + c", T[T >= 1], DECAY[T >= 1], guess=guess)
    assert fits.success.tolist() == [True, True, False] and fits.dof[1] == alone.dof
    assert (fits.params["k"][1], fits.stderr["k"][1], fits.rmse[1]) == approx(
        (alone.params["k"], alone.stderr["k"], alone.rmse), rel=1e-5
    )


def test_a_guess_as_long_as_the_data_sets_are_many_is_never_misread():
    ys = np.array([DECAY[:, None] * [1, 2, 3]] * 3)
    with pytest.raises(gdjax.Error, match=r"array of 3 in each.*\(3, 3\).*one number.*\(3, 1\)"):
        gdjax.fit_many("a*x", T, ys, guess={"a": np.ones(3)})
    for shape in (3, 3), (3, 1):
        assert gdjax.fit_many("a*x", T, ys, guess={"a": np.ones(shape)}).params["a"].shape == shape


def test_a_column_that_matches_loosely_is_named_and_has_no_rival():
    table = {"time": T, "T": 290 + NOISE, "Signal (V)": DECAY}
    with pytest.raises(gdjax.Error, match="'t' could be the column 'T' or 'time'"):
        gdjax.fit("a + b*t", y="signal", data=table)
    del table["time"]
    text = " ".join(str(gdjax.fit("a + b*t", y="signal", data=table)).split())
    assert "'t' is the column 'T'" in text and "'signal' is the column 'Signal (V)'" in text


def test_a_weighted_model_called_by_hand_goes_by_name():
    assert gdjax.models.linear(np.array([10.0]), slope=2, intercept=1) == approx([21])
    assert gdjax.models.linear({"u": T[:1] + 1, "v": T[:1] + 2}, 1, v=10, u=100) == approx([121])
    assert gdjax.models.polynomial(degree=2)(2, c2=1, c0=3, c1=0) == 7
    with pytest.raises(gdjax.Error, match="takes intercept, slope"):
        gdjax.models.linear(T, a=1, b=2)


@pytest.mark.parametrize("extra", [{}, {"starts": 16}])
def test_region_scale_and_device_say_where_to_look(extra):
    y = np.sin(9 * T) + 0.8 * np.sin(2 * T)
    where = {"region": {"w": (1, 3)}, "scale": {"w": "log"}, "device": "cpu"}
    found = gdjax.fit("a*sin(w*x)", T, y, **where, **extra)
    assert found.params["w"] == approx(2, abs=0.1) and found.search.settings["device"] == "cpu"


def test_a_registered_model_is_usable_by_name():
    gdjax.register_model("ramp")(lambda x, slope: slope * x)
    try:
        assert gdjax.fit("ramp", DX, 3 * DX).params == approx({"slope": 3})
    finally:
        del MODELS["ramp"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sigma": [0.5, 0.5, 0, 0.5, 0.5]}, "sigma is 0 at row 2"),
        ({"y": [1, np.nan, 3, 4, 5]}, "y is nan at row 1"),
        ({"x": [1, 2, 3, np.inf, 5]}, "x is inf at row 3"),
        ({"x": [1, 2, 3]}, "y has 5 rows"),
        ({"x": np.ones((2, 5))}, r"x\.T"),
        ({"model": gdjax.models.polynomial(degree=5)}, "more parameters"),
        ({"model": "gausian"}, "Did you mean 'gaussian'"),
        ({"model": "a + b*t"}, "none of the variables"),
        ({"model": lambda x, a: a * jnp.ones(3)}, "returns shape"),
        ({"guess": {"bb": 1}}, "'bb', which is no parameter"),
        ({"guess": {"b": 5}, "bounds": (0, 1)}, "guess puts b at 5"),
        ({"loss": "hubert"}, "Did you mean 'huber'"),
        ({"loss": "poisson"}, "not negative"),
        ({"batch_size": 2}, "first-order"),
        ({"model": "exp(a*x)", "standardize": True}, "linear in its parameters"),
        ({"max_step": 5}, "Did you mean 'max_steps'"),
        ({"scale": "nonsense"}, "'linear' or 'log'"),
        ({"region": {"z": (0, 1)}}, "'z', which is no parameter"),
        ({"device": "tpu"}, "no device"),
        ({"learning_rate": 0.1}, "first-order"),
        ({"sigma": type("Quantity", (np.ndarray,), {})(5)}, "sigma has units"),
        ({"y": "sales"}, "together with data"),
    ],
)
def test_wrong_input_names_its_cause(arguments, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.fit(**{"model": "a + b*x", "x": DX, "y": DY, **arguments})
