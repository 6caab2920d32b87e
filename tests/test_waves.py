"""Of the many equal fits of a wave, the one with the lowest alias and the nearest phase."""

import numpy as np
import pytest
from pytest import approx

import gdjax

HOURS = np.arange(120.0)
DAILY = 3 * np.sin(2 * np.pi * HOURS / 24 + 1) + 20 + np.random.default_rng(0).normal(0, 0.3, 120)


@pytest.mark.parametrize("known", [{}, {"bounds": {"P": (0, 100)}}, {"guess": {"P": 24}}])
def test_a_period_is_not_an_alias(known):
    found = gdjax.fit("a*sin(2*pi*x/P + p) + c", HOURS, DAILY, **known)
    assert found.params == approx({"a": 3, "P": 24, "p": 1, "c": 20}, abs=0.1)


@pytest.mark.parametrize(("unit", "origin"), [(3600, 0), (3600, 1.7e9), (1e-6, 0), (1 / 24, 2000)])
def test_a_frequency_in_any_units(unit, origin):
    for seed in range(2):
        found = gdjax.fit("sinusoid", origin + unit * HOURS, DAILY, seed=seed)
        assert found.success and 24 * unit * found.params["frequency"] == approx(1, abs=0.01)
        assert found.params["amplitude"] == approx(3, abs=0.1) and abs(found.params["phase"]) < 3.2


def test_a_time_origin_lies_within_the_data():
    found = gdjax.fit("a*sin(2*pi*(x - t0)/P) + c", 2000 + HOURS / 24, DAILY)
    assert (found.params["a"], found.params["P"]) == approx((3, 1), rel=0.03)
    assert 2000 <= found.params["t0"] <= 2005 and found.stderr["t0"] < 0.02


def test_a_phase_in_degrees():
    found = gdjax.fit("a*sin(w*x + p*pi/180) + c", HOURS, DAILY)
    assert found.params["p"] == approx(57.3, abs=4)
