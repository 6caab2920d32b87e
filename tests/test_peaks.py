"""Spectra with no guess, and the figures of fits that are no plain curve."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import gdjax
from gdjax.fitting.peaks.coarse import coarsened
from gdjax.fitting.posing import pose
from gdjax.report import figures
from gdjax.search.options import Options

X = np.linspace(1000, 1030, 300)
NOISE = np.random.default_rng(0).normal(0, 0.01, 300)
AREA, CENTER, WIDTH = np.array([[2, 3, 1, 2], [1008, 1010.5, 1013, 1022], [0.8, 1.2, 0.7, 2]])
PEAKS = AREA / WIDTH / np.sqrt(2 * np.pi) @ np.exp(-(((X[:, None] - CENTER) / WIDTH) ** 2) / 2).T
LINE = 0.01 * (X - 990)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_count_and_the_sign_of_overlapping_peaks_are_found(sign, tmp_path):
    order = np.random.default_rng(0).permutation(len(X))
    found = gdjax.fit(gdjax.models.peaks(), X[order], (sign * PEAKS + LINE + NOISE)[order])
    assert found.success and found.description.title == "4 gaussian peaks"
    for name, true in dict(area=sign * AREA, center=CENTER, width=WIDTH, c1=0.01).items():
        assert (np.abs(found.params[name] - true) < 4 * found.stderr[name]).all()
    assert found.derived["fwhm"] == approx(2.35482 * found.params["width"], rel=1e-6)
    if sign > 0:
        loaded = gdjax.load(found.save(tmp_path))
        assert str(loaded) == str(found) and loaded.predict(X) == approx(found.predict(X))
        baseline, *each = loaded.curves()["peaks"]
        assert np.sum(each, axis=0) - 3 * baseline == approx(loaded.curves()["y"])
        assert len(loaded.plot().axes[0].collections) == 5  # the band, and each peak


def test_guessed_centres_count_the_peaks_which_come_back_in_order():
    found = gdjax.fit("peaks", X, PEAKS + LINE, guess={"center": CENTER[::-1] + 0.3})
    assert found.params["center"] == approx(CENTER) and found.params["area"] == approx(AREA)


def test_the_program_is_as_long_for_many_peaks_as_for_few():
    def length(count):
        values = dict.fromkeys(["area", "center", "width", "gamma"], jnp.ones(count))
        model = gdjax.models.peaks("voigt", count, baseline=None)
        return len(jax.make_jaxpr(lambda values: model(X, **values))(values).eqns)

    assert length(2) == length(40)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(shape="gauss"), "'gaussian'"),
        (dict(count=0), "'auto' or a whole number"),
        (dict(shared="gamma"), "can share width"),
        (dict(baseline=9), "baseline must be"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.models.peaks(**settings)


def test_an_image_is_drawn_beside_its_fit_and_residual():
    u, v = np.meshgrid(np.arange(12.0), np.arange(9.0))
    for x, y in (
        ({"u": u, "v": v}, u + 2 * v),
        ({"u": u.ravel(), "v": v.ravel()}, (u + 2 * v).ravel()),
    ):
        found = gdjax.fit(lambda x, a, b: a * x["u"] + b * x["v"], x, y)
        data = found.plot().axes[0].collections[0].get_array()
        assert figures.suitable(found)[0] is figures.image and (data == u + 2 * v).all()


def test_a_model_that_steps_through_its_rows_is_drawn_between_them_only_if_it_can_be():
    def stepped(t, a):
        return a * jnp.cumprod(jnp.exp(-jnp.diff(t, prepend=0.0)))

    def normalized(t, a):
        return a * jnp.exp(-t) / jnp.sum(jnp.exp(-t))

    t = np.linspace(0, 4, 9)
    curve = gdjax.fit(stepped, t, 2 * np.exp(-t)).curves()
    assert len(curve["x"]) > 100 and curve["y"] == approx(2 * np.exp(-curve["x"]))
    assert gdjax.fit(normalized, t, np.exp(-t)).curves()["x"] == approx(t)


def test_a_long_spectrum_is_searched_in_fewer_rows_that_keep_a_narrow_peak():
    x = np.linspace(0, 1000, 100_000)
    clean = np.exp(-(((x - 300) / 0.05) ** 2) / 2) + np.exp(-(((x - 600) / 20) ** 2) / 2)
    y = clean + np.random.default_rng(0).normal(0, 0.05, len(x))
    few = coarsened(pose(Options(), "linear", x, y).regression)
    misfit = (few.data.y - np.interp(few.x[0], x, clean)) / few.observations.sigma / 0.05
    assert len(few.data.y) < 3000 and few.data.y.max() > 0.9 and misfit.std() == approx(1, 0.1)


def test_a_spike_is_no_peak_under_a_robust_loss():
    spiked = PEAKS + LINE + NOISE + 9 * (np.arange(len(X)) % 70 == 20)
    model = pose(Options(), "peaks", X, spiked, loss="cauchy").regression.model
    assert model.title == "4 gaussian peaks"


def test_low_counts_are_counted_by_their_own_likelihood():
    x = np.arange(300.0)
    mean = 0.2 + 8 * np.exp(-(((x - 100) / 4) ** 2) / 2) + 3 * np.exp(-(((x - 200) / 6) ** 2) / 2)
    for seed in range(3):
        counts = np.random.default_rng(seed).poisson(mean)
        assert pose(Options(), "peaks", x, counts, loss="poisson").regression.size == 8


def test_a_series_has_the_count_of_its_richest_spectrum():
    lone = 9 * np.exp(-((X - 1008) ** 2)) + NOISE
    given = np.tile(X, 2), np.append(lone, PEAKS + NOISE)
    assert pose(Options(), "peaks", *given, by=np.repeat([1, 2], len(X))).regression.size == 14
