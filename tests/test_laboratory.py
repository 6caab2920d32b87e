"""Published fits of laboratory data, each from one call with no guess."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import gdjax


@pytest.fixture
def lab(reference_data):
    return reference_data / "lab"


def test_two_herbicides_differ_in_potency(lab):
    given = dict(x="Dose", y="DryMatter", data=lab / "S.alba.csv", by="Herbicide")
    own = gdjax.fit("dose_response", shared=["top", "bottom"], **given)
    assert own.success and own.groups == ["Glyphosate", "Bentazone"]
    assert own.params["ec50"] == approx([66.9330, 28.6384], rel=1e-5)
    assert own.stderr["ec50"] == approx([5.990, 2.050], abs=6e-4)
    assert own.rss == approx(8.511399, abs=1e-6) and (own.params["hill"] < 0).all()
    assert own.plot().axes[0].get_xscale() == "symlog"
    # With one ec50, Bentazone's curve steepens for ever. R stops on the way, at 13.88450.
    same = gdjax.fit("dose_response", shared=["top", "bottom", "ec50"], **given)
    assert 13.884 < same.rss < 13.88450 and not same.success
    assert (same.rss - own.rss) / (own.rss / own.dof) == approx(39.14, abs=0.005)
    assert gdjax.compare([same, own]).table["p_value"][1] == approx(4.09e-8, rel=2e-3)


def test_half_lives_of_theophylline(lab):
    model = "Dose*ka*ke/(CL*(ka-ke))*(exp(-ke*Time)-exp(-ka*Time))"
    more = dict(data=lab / "Theoph.csv", by="Subject", derived={"half_life": "log(2)/ke"})
    fits = gdjax.fit(model, y="conc", **more)
    assert fits.success.all() and (fits.params["ka"] > fits.params["ke"]).all()
    assert fits.derived["half_life"][:3] == approx([12.8469, 6.8182, 8.5127], abs=2e-4)
    assert fits.stderr["half_life"][:3] == approx([2.195, 1.698, 0.478], abs=6e-4)
    assert "twin" in " ".join(fits.notes) and len(fits.plot().axes) == 12


def test_puromycin_by_state_and_with_weights(lab):
    given = dict(x="conc", y="rate", data=lab / "Puromycin.csv", by="state")
    assert gdjax.fit("michaelis_menten", **given).params["vmax"] == approx([212.684, 160.280], 1e-5)
    weighed = gdjax.fit("michaelis_menten", weights="1/rate^2", **given)
    assert (weighed.params["vmax"][0], weighed.stderr["vmax"][0]) == approx((206.961, 12.184), 1e-4)


def test_three_chicks_have_no_fit_and_disturb_no_other(lab):
    fits = gdjax.fit("A/(1+exp((m-Time)/s))", y="weight", data=lab / "ChickWeight.csv", by="Chick")
    assert np.array(fits.groups)[~fits.success].tolist() == [18, 19, 29]
    assert (fits.params["A"][0], fits.rss[0]) == approx((937.03, 76.66236), rel=2e-5)
    assert "1 group (18), there are fewer points" in " ".join(fits.notes)


def test_finneys_assay(lab):
    table = pd.read_csv(lab / "finney71.csv").query("dose > 0")
    more = dict(data=table, loss="binomial", trials="total")
    found = gdjax.fit("expit(a + b*log(dose))", y="affected", **more)
    assert (found.params["b"], found.stderr["b"]) == approx((3.10355, 0.38772), abs=1e-5)
    same = gdjax.fit("logistic", {"b": np.log(table["dose"])}, "affected", **more)
    assert (same.stderr, same.chi2) == (
        approx(dict(intercept=found.stderr["a"], b=0.38772), 1e-4),
        approx(found.chi2),
    )


def test_pearsons_line_with_yorks_weights(lab):
    errors = dict(sigma="1/sqrt(wy)", sigma_x="1/sqrt(wx)")
    found = gdjax.fit("a + b*x", y="y", data=lab / "pearson_york.csv", **errors)
    assert (found.params["b"], found.chi2) == approx((-0.480534, 11.86635), rel=2e-6)
    assert found.stderr["b"] == approx(0.0580, abs=5e-5)
    assert found.rss == approx(np.sum(found.residuals**2))


def test_the_gold_doublet(lab):
    model = gdjax.models.peaks("voigt", count=2, shared=["width", "gamma"])
    found = gdjax.fit(model, data=lab / "gold_4f.csv", weights="1/y")
    assert found.params["center"] == approx([88.68461, 92.35684], abs=2e-5)
    assert found.params["area"] == approx([58_362, 83_186], abs=1)
    assert found.stderr["area"] == approx([347, 408], abs=1)
    from scipy.special import voigt_profile

    top, half = voigt_profile(
        [0, found.derived["fwhm"] / 2], *map(found.params.get, ("width", "gamma"))
    )
    assert half == approx(top / 2, rel=1e-10)
    assert found.derived["height"] == approx(top * found.params["area"], rel=1e-10)


def test_each_line_of_salt_gets_a_peak(lab):
    model = gdjax.models.peaks("pseudo_voigt", count=6, shared=["width", "mix"])
    found = gdjax.fit(model, data=lab / "salt.dat", sigma="sqrt(y)")
    centers = [21.392, 24.722, 34.944, 40.971, 42.794, 49.437]
    assert found.params["center"] == approx(centers, abs=1e-3)
    assert found.chi2 == approx(20_905.9, abs=0.1) and "lower cost" in " ".join(found.notes)
