"""Fits that are easy to get confidently wrong: far origins, asymptotes, narrow features, twins."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gdjax

YEARS = np.arange(2000.0, 2021)
LOGISTIC = "A/(1+exp((m-Time)/s))"


def wobbled(y):
    return y * (1 + 0.02 * np.cos(2.4 * np.arange(len(y))))


@pytest.mark.parametrize(
    "guess", [None, {"a": 50 * np.exp(-400), "k": 0.2}, {"a": 1, "k": 0.1}, {"a": 1, "k": 0.3}]
)
def test_an_amplitude_whose_square_is_no_float(guess):
    y = 50 * np.exp(0.2 * (YEARS - 2000))
    found = gdjax.fit("a*exp(k*x)", YEARS, y, guess=guess)
    assert found.success and found.params == approx({"a": 50 * np.exp(-400), "k": 0.2}, 1e-8, 0)


def test_such_an_amplitude_has_errors_and_a_band():
    y = wobbled(50 * np.exp(0.2 * (YEARS - 2000)))
    far, near = (gdjax.fit("a*exp(k*x)", x, y) for x in (YEARS, YEARS - 2000))
    assert far.stderr["k"] == approx(near.stderr["k"]) and far.correlation[0, 1] == approx(-1, 1e-5)
    assert far.stderr["a"] / far.params["a"] == approx(2018 * near.stderr["k"], rel=1e-3)
    assert far.band(2010.0) == approx(near.band(10.0), rel=1e-5)


def test_an_amplitude_that_no_float_holds_is_no_success_and_gets_the_mend():
    t = np.arange(0, 3481, 120.0)
    y = wobbled(20 + 60 * np.exp(-t / 900))
    found = gdjax.fit("exponential_decay", 1.7e9 + t, y)
    assert not found.success and any("fit against x - 1700000000" in n for n in found.notes)
    assert not gdjax.fit_many("exponential_decay", 1.7e9 + t, [y, 2 * y]).success.any()


def test_a_term_that_rounding_wipes_out_of_a_linear_model_is_no_success():
    t = np.linspace(0, 3600, 31)
    found = gdjax.fit("a + b*x + c*x^2 + d*x^3", 1.7e9 + t, wobbled(1 + (t / 1000) ** 3))
    assert not found.success and "Move its origin" in str(found)


def test_a_logistic_curve_over_years():
    x = np.arange(1991.0, 2020, 2)
    y = wobbled(900 / (1 + np.exp(-0.12 * (x - 2002))))
    for seed in range(3):
        found = gdjax.fit("c/(1+a*exp(-b*x))", x, y, seed=seed)
        assert found.success and (found.params["c"], found.rss) == approx((897.9, 954.4), abs=0.05)


def test_growth_that_never_levels_off_has_no_finite_best_fit(reference_data):
    table = pd.read_csv(reference_data / "lab/ChickWeight.csv")
    weights = table.pivot(index="Chick", columns="Time", values="weight")
    x = {"Time": weights.columns.to_numpy()}
    for guess in None, {"A": 300, "m": 15, "s": 6}:
        fits = gdjax.fit_many(LOGISTIC, x, np.ma.masked_invalid(weights), guess=guess)
        assert weights.index[~fits.success].tolist() == [18, 19, 29]
        assert (fits.params["A"][0], fits.rss[0]) == approx((937.03, 76.66236), rel=2e-5)
        found = gdjax.fit(LOGISTIC, y="weight", data=table[table["Chick"] == 19], guess=guess)
        assert not found.success and "no finite best fit" in found.notes[0]
    assert "guess" not in str(gdjax.fit(LOGISTIC, y="weight", data=table[table["Chick"] == 19]))


@pytest.mark.parametrize(
    ("model", "curve"),
    [
        ("gaussian", lambda x: np.exp(0.02 * x**2)),  # which ends at the largest float
        ("sigmoid", lambda x: np.exp(0.3 * x)),
        ("exponential_decay", lambda x: 1 + 2 * x),
    ],
)
def test_a_model_whose_limit_fits_best_is_no_success(model, curve):
    x = np.linspace(0, 10, 40)
    assert not gdjax.fit(model, x, curve(x)).success


def test_rates_that_meet_or_a_term_that_vanishes_still_have_a_finite_best_fit():
    x, model = np.linspace(0, 5, 40), "a*exp(-k*x) + b*exp(-m*x)"
    for y in 3 * np.exp(-x), 3 * np.exp(-x) + 0.01 * np.sin(1.3 * x) * np.exp(-x / 2):
        found = gdjax.fit(model, x, y, bounds=(0, None))
        assert found.success and found.rss <= np.sum((y - 3 * np.exp(-x)) ** 2) + 1e-24


def test_a_sine_at_random_times_far_beyond_half_a_turn_a_row():
    for seed in range(5):
        generator = np.random.default_rng(seed)
        t = generator.uniform(0, 1000, 100)
        y = np.sin(2 * np.pi * t / 1.3 + 1) + generator.normal(0, 0.06, 100)
        found = gdjax.fit("sinusoid", t, y, seed=seed)
        assert found.success and 1 / found.params["frequency"] == approx(1.3, abs=1e-4)


def test_a_wave_on_timestamps_is_no_alias():
    t = np.linspace(0, 3600, 100)
    for noise in 0, 0.05:
        y = np.sin(2 * np.pi * t / 900 + 1) + np.random.default_rng(0).normal(0, noise, 100)
        found = gdjax.fit("sinusoid", 1.7e9 + t, y)
        assert found.success and 900 * found.params["frequency"] == approx(1, abs=0.005)


@pytest.mark.parametrize("amplitude", [1, 0.04])
def test_a_tone_in_a_long_recording_though_no_sample_of_its_rows_shows_it(amplitude):
    t = np.arange(100_000) / 1e4
    y = amplitude * np.sin(2 * np.pi * 440 * t) + np.random.default_rng(0).normal(0, 1, len(t))
    found = gdjax.fit("sinusoid", t, y)
    assert found.success and found.params["frequency"] == approx(440, abs=0.02)


@pytest.mark.parametrize(
    "known", [{}, {"guess": {"center": 637.2}}, {"region": {"center": (600, 700)}}]
)
def test_a_peak_on_a_few_rows_of_very_many(known):
    x = np.linspace(0, 1000, 200_000)
    y = 50 * np.exp(-(((x - 637.21) / 0.02) ** 2) / 2) + np.random.default_rng(0).normal(
        0, 1, len(x)
    )
    found = gdjax.fit("gaussian", x, y + (80 * (x > 9) * (x < 9.1) if known else 0), **known)
    assert found.success and found.params["center"] == approx(637.21, abs=0.002)
    assert found.params["width"] == approx(0.02, rel=0.05)


def test_a_guessed_centre_chooses_its_peak_and_a_bad_one_does_no_harm():
    x = np.linspace(0, 100, 200)
    two = wobbled(1 + 3 * np.exp(-((x - 20) ** 2) / 8) + 5 * np.exp(-((x - 70) ** 2) / 8))
    assert gdjax.fit("gaussian", x, two, guess={"center": 21}).params["center"] == approx(20, abs=1)
    assert gdjax.fit("gaussian", x, two, guess={"center": 60}).params["center"] == approx(70, abs=1)


def test_peaks_stay_near_their_guessed_centres(reference_data):
    x, y = np.loadtxt(reference_data / "lab/salt.dat").T[:2]
    peak = "a#*(e/(1 + ((x - c#)/w)^2) + (1 - e)*exp(-log(2)*((x - c#)/w)^2))"
    formula = " + ".join(peak.replace("#", k) for k in "123456") + " + b0 + b1*x"
    centres = {f"c{k}": c for k, c in enumerate([21.38, 24.71, 34.93, 41.00, 42.82, 49.43], 1)}
    found = gdjax.fit(formula, x, y, sigma=np.sqrt(y), guess=centres)
    assert found.success and found.chi2 == approx(20_905.9, abs=0.1)
    assert {name: found.params[name] for name in centres} == approx(centres, abs=0.04)
    assert len(found.twins) == 1  # all its swaps are of one kind


@pytest.mark.parametrize(
    "formula",
    [
        "Dose*ka/(V*(ka-ke))*(exp(-ke*Time)-exp(-ka*Time))",
        "(exp(-Time*ka)-exp(-Time*ke))/(ke-ka)/V*ka*Dose",
    ],
)
def test_twins_are_shown_and_come_in_one_order(formula, reference_data):
    table = pd.read_csv(reference_data / "lab/Theoph.csv")
    for subject, rows in table.groupby("Subject"):
        found = gdjax.fit(formula, y="conc", data=rows, seed=subject)
        [twin], own = found.twins, found.params
        assert own["ka"] > own["ke"]
        assert twin == approx(
            {"ka": own["ke"], "ke": own["ka"], "V": own["V"] * own["ke"] / own["ka"]}
        )
        shown = next(line.split() for line in str(found).splitlines() if line.startswith("  V"))
        assert float(shown[3]) == approx(twin["V"], rel=0.05) and "same cost" in str(found)
        assert subject > 1 or np.log(2) / own["ke"] == approx(12.8469, abs=1e-4)
    guided = gdjax.fit(formula, y="conc", data=rows, guess=twin)
    assert guided.params == approx(twin) and guided.twins == [approx(own)]
    assert not gdjax.fit(formula, y="conc", data=rows, guess=own, bounds={"ka": (0.3, 9)}).twins


def test_equal_fits_that_are_no_swap_are_twins_too_but_flipped_signs_are_not():
    x = np.linspace(-3, 3, 40)
    y = wobbled((2 + x) ** 2 / (1 + x**2) + 1)
    first, second = (gdjax.fit("a*(q + x/w)^2/(1 + (x/w)^2) + c", x, y, seed=s) for s in range(2))
    [twin] = first.twins
    assert second.params == approx(first.params) and abs(twin["q"] * first.params["q"]) == approx(1)
    assert not gdjax.fit("gaussian", x, wobbled(np.exp(-(x**2)))).twins


@pytest.mark.parametrize("model", ["a*sin(2*pi*f*x + p)", "a*sin(2*pi*f*x) + p*cos(2*pi*f*x)"])
def test_a_tone_is_found_near_its_guess_though_another_is_stronger(model):
    x = np.linspace(0, 20, 1500)
    y = np.sin(2 * np.pi * 25 * x + 1) + 2 * np.sin(2 * np.pi * 11 * x)
    for guess in 24.6, 20:
        assert gdjax.fit(model, x, y, guess={"f": guess}).params["f"] == approx(25, rel=1e-4)
    astray = gdjax.fit(model, x, y, guess={"f": 24.2, "a": 1, "p": 0.1})
    assert "no more than noise" in " ".join(astray.notes)


def test_a_unix_time_is_printed_with_the_digits_that_matter():
    x = 1.7e9 + np.linspace(0, 500, 100)
    y = wobbled(np.exp(-(((x - 1700000234.5) / 20) ** 2)))
    guess = {"a": 1, "m": 1700000230, "w": 20}
    assert "1700000234." in str(gdjax.fit("a*exp(-((x - m)/w)**2)", x, y, guess=guess))
    found = gdjax.minimize("(x - 1700000234.5)**2", bounds=(x[0], x[-1]), starts=16)
    assert "1700000234.5" in str(found)
