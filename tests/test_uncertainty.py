"""Standard errors, intervals and bands; many fits; comparisons."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from jax.scipy.special import xlogy
from pytest import approx

import gdjax

DX, DY = np.arange(-2.0, 3), np.array([-2.9, -1.2, 1, 3.2, 4.9])
T = np.linspace(0, 5, 40)
FORMULA, GUESS = "a*exp(-k*x) + c", {"a": 1, "k": 1, "c": 1}
DECAY = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.1, 40)


def decay(x, a, k, c):
    return a * np.exp(-k * x) + c


@pytest.mark.parametrize("method", ["auto", "lm"])
def test_errors_of_a_line(method):
    found = gdjax.fit("a + b*x", DX, DY, method=method)
    assert found.rss == approx(0.1) and list(found.stderr.values()) == approx(
        [0.08165, 0.05774], abs=1e-5
    )
    assert (found.rmse, found.r2, found.aic) == approx(
        (0.02**0.5, 1 - 0.1 / 40.1, 5 * np.log(0.02) + 4)
    )
    absolute = gdjax.fit("a + b*x", DX, DY, sigma=0.5, method=method)
    assert list(absolute.stderr.values()) == approx([0.22361, 0.15811], abs=1e-5)


@pytest.mark.parametrize("method", ["auto", "lm"])
def test_parameters_that_trade_off_have_infinite_errors_and_are_named(method):
    found = gdjax.fit("a + (b + c)*x", DX, DY, method=method)
    assert found.success and found.params["a"] == approx(1)
    assert found.stderr == approx({"a": 0.08165, "b": np.inf, "c": np.inf}, abs=1e-5)
    assert "do not determine b, c" in found.notes[0]


def test_a_parameter_at_its_bound_has_no_ordinary_error():
    found = gdjax.fit("a + b*x", DX, DY, bounds={"b": (None, 1.5)})
    assert found.params == approx({"a": 1, "b": 1.5}) and found.at_bound == ["b"]
    assert (
        np.isnan(found.stderr["b"])
        and np.isfinite(found.stderr["a"])
        and "at a bound" in str(found)
    )


def test_weighted_covariance_agrees_with_scipy():
    sigma = 0.05 + T / 50
    values, covariance = scipy.optimize.curve_fit(decay, T, DECAY, [1, 1, 1], sigma, True)
    found = gdjax.fit(FORMULA, T, DECAY, guess=GUESS, sigma=sigma)
    assert list(found.params.values()) == approx(values, rel=1e-5)
    assert found.covariance == approx(covariance, rel=1e-4) and np.diag(
        found.correlation
    ) == approx(1)


def test_bands_of_a_line_match_the_textbook():
    found, t = gdjax.fit("linear", DX, DY), scipy.stats.t.ppf(0.95, 3)
    leverage = 1 / 5 + 3**2 / 10
    for kind, extra in ("confidence", 0), ("prediction", 1):
        half = t * np.sqrt(0.1 / 3 * (leverage + extra))
        assert found.band(3.0, 0.9, kind) == approx((7 - half, 7 + half))
    assert gdjax.fit("a + b*x", DX, DY, method="lm").band([3.0], 0.9)[0] == approx(
        found.band([3.0], 0.9)[0]
    )


def test_a_profile_interval_ends_where_the_refitted_cost_crosses_its_level():
    found = gdjax.fit(FORMULA, T[:20], DECAY[:20], guess=GUESS)
    low, high = found.interval(method="profile")["c"]
    assert found.params["c"] - low > 1.3 * (high - found.params["c"])
    for end in low, high:
        held = gdjax.fit(FORMULA, T[:20], DECAY[:20], guess=found.params, fixed={"c": end})
        assert np.sqrt(17 * (held.rss / found.rss - 1)) == approx(
            scipy.stats.t.ppf(0.975, 17), rel=0.01
        )


@pytest.mark.parametrize("model", [FORMULA, "a + k*x + c*x**2"])
def test_the_bootstrap_agrees_with_the_standard_errors_where_both_hold(model):
    x = np.linspace(0, 5, 400)
    exact = decay(x, 3, 0.7, 1) if model == FORMULA else x**2
    found = gdjax.fit(model, x, exact + np.random.default_rng(1).normal(0, 0.1, 400), guess=GUESS)
    normal = found.interval()
    resampled = found.interval(method="bootstrap", samples=600)
    for name in normal:
        assert resampled[name] == approx(normal[name], abs=0.5 * found.stderr[name])


def test_intervals_cover_95_percent():
    ys = decay(T, 3, 0.7, 1) + np.random.default_rng(2).normal(0, 0.1, (10_000, 40))
    sides = gdjax.fit_many(FORMULA, T, ys, guess=GUESS).interval()
    for name, truth in {"a": 3, "k": 0.7, "c": 1}.items():
        assert 0.94 <= np.mean((sides[name][0] <= truth) & (truth <= sides[name][1])) <= 0.96


def test_each_of_many_fits_equals_its_own_fit_and_a_bad_one_disturbs_no_other(tmp_path):
    ys = np.array([DECAY, np.where(T > 2, np.nan, DECAY), 1e-9 * DECAY, 2 * DECAY - 5])
    fits = gdjax.fit_many(FORMULA, T, ys, guess={"a": [1, 1, 1e-9, 1], "k": 1, "c": 0})
    assert fits.status.tolist() == ["converged", "non_finite", "converged", "converged"]
    assert np.isnan([fits.params["k"][1], fits.stderr["k"][1]]).all()
    for row in 0, 2, 3:
        alone = gdjax.fit(FORMULA, T, ys[row])
        for name in GUESS:
            assert fits.params[name][row] == approx(alone.params[name], rel=1e-5, abs=0)
            assert fits.stderr[name][row] == approx(alone.stderr[name], rel=1e-4, abs=0)
        assert (fits.rss[row], fits.aic[row]) == approx((alone.rss, alone.aic), rel=1e-9, abs=0)
    loaded = gdjax.load(fits.save(tmp_path / "many"))
    assert loaded.to_frame().equals(fits.to_frame()) and str(loaded) == str(fits)
    assert loaded.predict(T)[3] == approx(2 * loaded.predict(T)[0] - 5, rel=1e-5)


def test_many_fits_need_no_guess():
    generator, x = np.random.default_rng(3), np.linspace(400, 700, 120)
    centres = generator.uniform(420, 680, 200)
    widths = generator.uniform(4, 20, 200)
    ys = 5 * np.exp(-(((x - centres[:, None]) / widths[:, None]) ** 2) / 2) + generator.normal(
        0, 0.1, (200, 120)
    )
    fits = gdjax.fit_many("gaussian", x, ys)
    assert fits.success.all()
    assert fits.params["center"] == approx(centres, abs=1) and fits.params["width"] == approx(
        widths, abs=1
    )


def test_many_linear_fits_take_a_sigma_for_each():
    fits = gdjax.fit_many("linear", 1.7e9 + DX, [DY, 2 * DY], sigma=[[0.5], [1.0]])
    assert fits.params["slope"] == approx([2, 4]) and fits.stderr["slope"] == approx(
        [0.15811, 0.31623], abs=1e-5
    )


def test_compare_chooses_the_true_model_and_its_folds_are_honest():
    comparison = gdjax.compare(["linear", FORMULA], T, DECAY, folds=40)
    assert comparison.best == FORMULA and comparison.table["aic"].idxmin() == 1
    design = np.column_stack([T**0, T])
    leverage = np.diag(design @ np.linalg.pinv(design))
    left_out = comparison.fits["linear"].residuals / (1 - leverage)
    assert comparison.table["cv_error"][0] == approx(np.mean(left_out**2))
    refits = [
        scipy.optimize.curve_fit(decay, np.delete(T, i), np.delete(DECAY, i), [3, 1, 1])[0]
        for i in range(40)
    ]
    assert comparison.table["cv_error"][1] == approx(
        np.mean((decay(T, *np.transpose(refits)) - DECAY) ** 2), rel=1e-4
    )


CHANNELS, PEAK = np.arange(100.0), "a*exp(-(x - m)**2/(2*s**2))"
COUNTS = np.random.default_rng(1).poisson(30 * np.exp(-((CHANNELS - 40) ** 2) / 18))
NEAR = {"a": 30, "m": 41, "s": 3}


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
def test_an_exact_baseline_does_not_shrink_robust_errors(loss):
    plain, robust = (
        gdjax.fit(PEAK, CHANNELS, COUNTS, guess=NEAR, loss=k) for k in ("squared", loss)
    )
    assert robust.stderr == approx(plain.stderr, rel=0.6)


@pytest.mark.parametrize("bounds", [None, {"c": (0, None)}])
def test_a_background_of_no_counts_is_at_a_bound_and_has_an_upper_limit(bounds):
    guess = {**NEAR, "c": 0.1}
    found = gdjax.fit(f"{PEAK} + c", CHANNELS, COUNTS, guess=guess, bounds=bounds, loss="poisson")
    assert found.at_bound == ["c"] and np.isnan(found.stderr["c"])
    assert found.interval(method="profile")["c"] == approx((0, 0.02725), abs=1e-4)


def test_a_profile_sets_no_false_limit_on_an_undetermined_parameter():
    found = gdjax.fit("a*b*exp(-k*x) + c", T, DECAY, guess={"a": 3, "b": 1, "k": 0.7, "c": 1})
    low, high = found.interval(method="profile")["a"]
    assert low < 1e-3 and high > 1e6


def test_poisson_errors_are_the_observed_ones_and_its_chi_square_is_the_deviance():
    counts = np.random.default_rng(3).poisson(2 * np.exp(-((CHANNELS - 40) ** 2) / 18) + 0.2)
    found = gdjax.fit(
        f"{PEAK} + c", CHANNELS, counts, guess={**NEAR, "a": 2, "c": 0.2}, loss="poisson"
    )

    def half_deviance(p):
        mean = p[0] * jnp.exp(-((CHANNELS - p[1]) ** 2) / (2 * p[2] ** 2)) + p[3]
        return jnp.sum(mean - counts + xlogy(counts, counts + 0.0) - counts * jnp.log(mean))

    with jax.enable_x64(True):
        best = np.array(list(found.params.values()))
        deviance, hessian = (
            2 * float(half_deviance(best)),
            jax.jit(jax.hessian(half_deviance))(best),
        )
    assert found.covariance == approx(np.linalg.inv(np.array(hessian)), rel=1e-6)
    assert (found.chi2, found.aic) == approx((deviance, deviance + 8)) and not found.notes
    assert f"deviance {deviance:.5g}" in str(found)
    low, high = gdjax.fit(PEAK, CHANNELS, COUNTS, guess=NEAR, loss="poisson").band(CHANNELS[25:55])
    assert (low > 0).all() and (high > low).all()
    low, high = found.band(CHANNELS, kind="prediction")
    assert (low >= 0).all() and np.mean((low <= counts) & (counts <= high)) >= 0.95 and high[0] <= 2
    poor = gdjax.fit(PEAK, CHANNELS, COUNTS * 20, guess={**NEAR, "a": 600}, loss="poisson")
    assert "poor fit" in str(poor)


@pytest.mark.parametrize("loss", ["huber", "cauchy"])
@pytest.mark.parametrize("sigma", [None, 1.0])
def test_a_robust_profile_agrees_with_the_errors_and_aic_is_as_documented(loss, sigma):
    x = np.linspace(0, 1, 2000)
    y = 1 + 2 * x + np.random.default_rng(0).normal(size=2000)
    found = gdjax.fit("a + b*x", x, y, loss=loss, sigma=sigma)
    widths = [np.ptp(found.interval(method=method)["b"]) for method in ("normal", "profile")]
    assert widths[1] == approx(widths[0], rel=0.02)
    assert found.aic == approx((found.chi2 if sigma else 2000 * np.log(found.rss / 2000)) + 4)


def test_the_sigma_of_a_new_point_is_absolute():
    low, high = gdjax.fit("linear", T, 1 + T + (DECAY - decay(T, 3, 0.7, 1))).band(
        2, kind="prediction", sigma=10
    )
    assert (high - low) / 2 == approx(20.24, abs=0.01)


def test_a_bootstrap_counts_the_refits_that_fail():
    x, y = np.arange(1.0, 9), np.array([1.1, 1.9, 3.1, 3.8, 5.2, 5.6, 6.9, 7.3])
    found = gdjax.fit("michaelis_menten", x, y, bounds=(0, None))
    with pytest.warns(RuntimeWarning, match="bootstrap refits failed"):
        sides = found.interval(method="bootstrap", samples=100)
    assert 0 < sides.failed < 50 and f"{sides.failed} of 100" in repr(sides)
    assert sides["km"][0] < found.params["km"] < sides["km"][1]


@pytest.mark.parametrize("row", [0, 17])
@pytest.mark.parametrize(("model", "wild"), [(FORMULA, -999), ("linear", -999), (FORMULA, 4.9)])
def test_a_wild_value_is_named(model, wild, row):
    y = np.where(np.arange(40) == row + 9 * (wild > 0), wild, DECAY)
    notes = gdjax.fit(model, T, y).notes
    assert any(
        f"in row {row + 9 * (wild > 0)} (counting from 0) ({wild})" in note for note in notes
    )


def test_noise_that_grows_with_the_signal_and_a_sharp_peak_are_not_wild():
    assert not any(
        "far from" in note for note in gdjax.fit(PEAK, CHANNELS, COUNTS, guess=NEAR).notes
    )
    sharp = 100 * np.exp(-((CHANNELS - 40.2) ** 2) / 0.5) + np.resize(
        DECAY - decay(T, 3, 0.7, 1), 100
    )
    assert not gdjax.fit(PEAK, CHANNELS, sharp, guess={"a": 90, "m": 40, "s": 0.5}).notes


def test_labels_are_compared_by_one_measure_and_proportions_have_one_aic():
    with pytest.raises(gdjax.Error, match="cannot be compared"):
        gdjax.compare(["logistic", "linear"], T, 1.0 * (DECAY > 2))
    shares = np.clip(DECAY / 4.5, 0, 1)
    both = gdjax.compare(["logistic", "1/(1 + exp(-a - b*x))"], T, shares, loss="bce")
    for column in "aic", "cv_error", "train_error":
        assert both.table[column][0] == approx(both.table[column][1])
    first, second = (np.array(found.band([0.0, 20.0])) for found in both.fits.values())
    assert first == approx(second)


@pytest.mark.parametrize("loss", ["huber", "cauchy", "poisson", "binary_cross_entropy"])
def test_many_fits_and_comparisons_take_each_loss(loss):
    ys = np.array([DECAY, 0.9 * DECAY]) / (5 if loss[0] == "b" else 0.1)
    model, guess = "a*exp(-k*x)", {"a": ys[0, 0], "k": 0.3}
    fits = gdjax.fit_many(model, T, ys, guess=guess, loss=loss)
    both = gdjax.compare([model, "a + 0*x"], T, ys[0], guess=guess, loss=loss, folds=5)
    alone = both.fits[model]
    assert both.best == model and fits.success.all()
    assert fits.params["k"][0] == approx(alone.params["k"], abs=0.02 * alone.stderr["k"])
    assert (fits.stderr["k"][0], fits.aic[0]) == approx((alone.stderr["k"], alone.aic), rel=0.02)


def test_a_comparison_gives_each_model_its_own_names_and_says_which_one_failed():
    both = gdjax.compare(["linear", FORMULA], T, DECAY, guess={"a": 1, "k": 1}, fixed={"c": 1})
    assert both.best == FORMULA and both.fits[FORMULA].params["c"] == 1
    with pytest.raises(gdjax.Error, match="'kk', which is no parameter"):
        gdjax.compare(["linear", FORMULA], T, DECAY, guess={"kk": 1})
    with pytest.raises(gdjax.Error, match=r"model a\*log\(x\): .* row 0 .* x = 0"):
        gdjax.compare(["linear", "a*log(x)"], T, DECAY)


LINE = 1 + 2 * T + np.random.default_rng(0).normal(0, 0.1, 40)


def test_cauchy_is_not_led_astray_by_a_stretch_of_bad_rows_or_one_far_out():
    dropout, far = np.where(T > 3.7, 0, LINE), np.where(np.arange(40) == 7, -999, T)
    clean = gdjax.fit("a + b*x", T, LINE, sigma=0.1)
    for x, y in (T, dropout), (far, LINE):
        found = gdjax.fit("a + b*x", x, y, loss="cauchy", sigma=0.1)
        assert found.params == approx(clean.params, abs=0.05)
    assert found.stderr == approx(clean.stderr, rel=0.1)
    shifted = np.random.default_rng(0).normal(size=(40, 3))
    y, shifted[:4] = shifted @ [1, 2, 3] + LINE - 2 * T, shifted[:4] + 20
    found = gdjax.fit("linear", shifted, y, loss="cauchy")
    assert list(found.params.values()) == approx([1, 1, 2, 3], abs=0.1)
    for guess in None, {"a": 1, "b": 2}:
        fits = gdjax.fit_many("a + b*x", T, [dropout, LINE], loss="cauchy", sigma=0.1, guess=guess)
        assert fits.params["b"] == approx([2, 2], abs=0.05)


def test_a_poisson_fit_may_predict_zero_but_not_run_off_to_it():
    x, counts = np.arange(11.0), np.array([0, 0, 1, 3, 2, 5, 4, 8, 7, 9, 12])
    found = gdjax.fit("a + b*x", x, counts, loss="poisson")
    assert found.success and found.params == approx({"a": 0, "b": 51 / 55}, abs=1e-7)
    assert found.predict(x).min() == 0 and "count of zero" in found.notes[0]
    assert 0.3 < found.interval(method="profile")["a"][1] < 2
    assert not gdjax.fit("exp(a + b*x)", 1.0 * (x < 2), counts, loss="poisson").success


def test_low_counts_that_vary_too_much_get_a_note():
    generator = np.random.default_rng(1)
    for rates, told in (0.1 * generator.gamma(0.1, 10, 2000), True), (np.full(2000, 0.1), False):
        x, guess = np.linspace(0, 1, 2000), {"a": 0, "b": 0}
        found = gdjax.fit("exp(a + b*x)", x, generator.poisson(rates), loss="poisson", guess=guess)
        assert any("times as much" in note for note in found.notes) == told


def test_a_band_is_infinite_only_where_the_data_say_nothing():
    found = gdjax.fit("a + b*x + c*z", {"x": T, "z": 2 * T}, LINE)
    low, high = found.band({"x": np.array([1.0, 1.0]), "z": np.array([2.0, 0.0])})
    assert (low[0], high[0]) == approx(gdjax.fit("a + b*x", T, LINE).band(1.0))
    assert (low[1], high[1]) == (-np.inf, np.inf)


def test_many_fits_name_the_data_sets_to_doubt():
    ys = np.array([DECAY, np.where(np.arange(40) == 20, 9, DECAY), DECAY + np.sin(4 * T), DECAY])
    notes = " ".join(gdjax.fit_many(FORMULA, T, ys, guess=GUESS).notes)
    assert "(1), one value is far" in notes and "(2), neighbouring" in notes
    assert not gdjax.fit_many(FORMULA, T, ys[[0, 3]], guess=GUESS).notes


def test_one_data_set_in_any_order_is_searched_on_its_own_values():
    fits = gdjax.fit_many(FORMULA, T[::-1], DECAY[None, ::-1])
    assert fits.params["k"] == approx([gdjax.fit(FORMULA, T, DECAY, guess=GUESS).params["k"]])


def test_the_end_of_a_steep_rise_is_not_wild():
    x = np.r_[np.arange(1.0, 10), 100]
    assert not gdjax.fit("a + b*x", x, 2 * x + np.cos(2.4 * x)).notes
