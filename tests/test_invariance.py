"""Seeded properties of fits: what should not matter leaves the answer as it was."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import gdjax

T = np.linspace(0, 5, 40)
NOISE = np.random.default_rng(0).normal(0, 0.05, 40)
PEAK = 3 * np.exp(-(((T - 2) / 0.5) ** 2) / 2) + 1 + NOISE
WAVE = 2 * np.sin(2 * np.pi * 0.7 * T + 1) + 1 + NOISE
STEP = 3 / (1 + np.exp(-(T - 2) / 0.3)) + 1 + NOISE

# y, and each parameter's power of the unit of x and of the unit of y.
MODELS = {
    "gaussian": (PEAK, [0, 1, 1, 0], [1, 0, 0, 1]),
    "sigmoid": (STEP, [0, 1, 1, 0], [1, 0, 0, 1]),
    "sinusoid": (WAVE, [0, -1, 0, 0], [1, 0, 0, 1]),
    "michaelis_menten": (7 * T / (1.5 + T) + NOISE, [0, 1], [1, 0]),
    "linear": (1 + 2 * T + NOISE, [0, -1], [1, 1]),
}


@functools.cache
def plain(model, loss="squared"):
    return gdjax.fit(model, T, MODELS[model][0], loss=loss)


def numbers(found):
    return np.array([list(found.params.values()), list(found.stderr.values())])


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=8)
@given(st.integers(-295, 295), st.integers(-148, 150), st.booleans())
def test_units_as_far_as_float64_holds_them(model, across, up, guessed):
    y, of_x, of_y = MODELS[model]
    if model in ("linear", "michaelis_menten"):  # a slope, or vmax*x, must be a float too
        across //= 2
    units = 10.0 ** (across * np.array(of_x) + up * np.array(of_y))
    guess = 1.05 * numbers(plain(model))[0] * units if guessed else None
    found = gdjax.fit(model, T * 10.0**across, y * 10.0**up, guess=guess)
    assert found.success and numbers(found) / units == approx(numbers(plain(model)), rel=1e-6)
    assert (found.rss / 100.0**up, found.r2) == approx((plain(model).rss, plain(model).r2))
    assert found.search.cost == approx(found.cost, rel=1e-9, abs=0)
    edges = np.array(found.band(2.5 * 10.0**across, kind="prediction")) / 10.0**up
    assert edges == approx(plain(model).band(2.5, kind="prediction"))


def test_each_of_many_data_sets_has_units_of_its_own():
    sizes = 10.0 ** np.arange(-145, 150, 29)[:, None]
    fits = gdjax.fit_many("gaussian", T * 1e-200, PEAK * sizes)
    units = np.hstack([sizes, 0 * sizes + 1e-200, 0 * sizes + 1e-200, sizes])
    assert fits.success.all()
    for values, wanted in zip(numbers(fits), numbers(plain("gaussian")), strict=True):
        assert values.T / units == approx(np.broadcast_to(wanted, units.shape), rel=1e-5)


@pytest.mark.parametrize("extra", [{"loss": "cauchy"}, {"method": "bfgs"}, {"method": "newton"}])
def test_other_losses_and_methods_are_as_free_of_units(extra):
    units, guess = np.array([1e-140, 1e250, 1e250, 1e-140]), np.array([2.5, 2.1, 0.6, 1.2])
    near = gdjax.fit("gaussian", T, PEAK, guess=guess, **extra)
    far = gdjax.fit("gaussian", T * 1e250, PEAK * 1e-140, guess=guess * units, **extra)
    assert far.success and numbers(far) / units == approx(numbers(near), rel=1e-6)


@pytest.mark.parametrize(("across", "up"), [(1, 1), (1e-25, 1e20), (1e25, 1e-25)])
def test_float32_in_any_units(across, up):
    found = gdjax.fit("gaussian", T * across, PEAK * up, dtype="float32")
    units = np.array([up, across, across, up])
    assert found.success and numbers(found) / units == approx(numbers(plain("gaussian")), rel=2e-3)
    assert found.rss / up**2 == approx(plain("gaussian").rss, rel=1e-3)
    assert found.search.settings["dtype"] == "float32"


@pytest.mark.parametrize("model", ["gaussian", "sigmoid", "sinusoid"])
@settings(max_examples=6)
@given(st.floats(0, 6), st.sampled_from([-1, 1]))
def test_x_shifted_by_up_to_a_million_spans(model, decades, sign):
    shift = sign * 5 * 10 ** (6 - decades)
    found, wanted = gdjax.fit(model, T + shift, MODELS[model][0]), plain(model)
    assert found.success and found.rss == approx(wanted.rss, rel=1e-5)
    for name in found.params.keys() - {"phase"}:
        value = found.params[name] - shift * (name == "center")
        assert value == approx(wanted.params[name], abs=0.01 * wanted.stderr[name])
        assert found.stderr[name] == approx(wanted.stderr[name], rel=1e-3)


@pytest.mark.parametrize("model", ["gaussian", "sinusoid"])
@settings(max_examples=4)
@given(st.permutations(range(40)))
def test_rows_in_any_order(model, order):
    found = gdjax.fit(model, T[order], MODELS[model][0][order])
    assert numbers(found) == approx(numbers(plain(model)), rel=1e-7)


def test_terms_and_factors_in_any_order():
    x = np.linspace(0, 10, 80)
    y = 2 * np.exp(-((x - 3) ** 2)) + 5 * np.exp(-(((x - 7) / 0.4) ** 2)) + np.resize(NOISE, 80)
    terms = [["a1", "exp(-((x - m1)/w1)^2)"], ["a2", "exp(-((x - m2)/w2)^2)"], ["c"]]
    first = gdjax.fit(" + ".join(map("*".join, terms)), x, y)
    second = gdjax.fit(" + ".join("*".join(term[::-1]) for term in terms[::-1]), x, y, seed=1)
    assert second.params == approx(first.params) and first.params["m1"] < first.params["m2"]
    assert second.twins == [approx(twin) for twin in first.twins] and len(first.twins) == 1
