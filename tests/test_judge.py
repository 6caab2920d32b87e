"""Statuses: what is a minimum and what is not, whatever the units."""

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from gdjax.problem.costs import COSTS

SADDLE = "u**2 + (v**2 - 1)**2"


def test_auto_leaves_a_saddle_and_gd_reports_it():
    result = gdjax.minimize(SADDLE, {"u": 2, "v": 0})
    assert (result.x["u"], abs(result.x["v"]), result.cost) == approx((0, 1, 0))
    assert abs(result.runs.x["v"][0]) == approx(1)
    stuck = gdjax.minimize(SADDLE, {"u": 2, "v": 0}, method="gd", learning_rate=0.1)
    assert (stuck.status, stuck.success, stuck.minima) == ("saddle", False, [])


def test_a_saddle_among_many_parameters_is_seen_without_a_hessian():
    def cost(x):
        return jnp.sum(x[1:] ** 2) + (x[0] ** 2 - 1) ** 2

    start = np.append(0, np.ones(999))
    assert gdjax.minimize(cost, start, method="lbfgs").status == "saddle"
    assert abs(gdjax.minimize(cost, start).x[0]) == approx(1)


@pytest.mark.parametrize(
    ("cost", "start"),
    [
        ("p**3", 0),
        ("p**3", 1),
        ("-p**2", 0),
        ("-p", 0),
        ("exp(-p)", 0),
        ("log(abs(p - 1))", 0),
        ("1 - exp(-(p - 100)**2)", 0),
        ("u**2 + exp(-v)", [1, 1]),
    ],
)
def test_inflections_asymptotes_poles_and_plateaus_are_no_minima(cost, start):
    result = gdjax.minimize(cost, start)
    assert not result.success and not result.minima and result.status != "converged"


def test_a_point_that_is_lowest_along_every_line_may_still_be_no_minimum():
    assert gdjax.minimize("(v - u**2)*(v - 2*u**2)", [0, 0], method="bfgs").status == "saddle"


def test_a_curved_valley_that_falls_for_ever_is_no_minimum():
    powell = "(1e4*u*v - 1)**2 + (exp(-u) + exp(-v) - 1.0001)**2"
    result = gdjax.minimize(powell, [0, 100])
    assert not result.success or result.cost < 1e-20


@pytest.mark.parametrize("starts", [None, 1000])
@pytest.mark.parametrize(("cost", "start", "expected"), [("p**4", 1, 0), ("abs(p - 2)", 0, 2)])
def test_singular_and_kinked_minima_count_once(cost, start, expected, starts):
    [minimum] = gdjax.minimize(cost, start, starts=starts).minima
    assert minimum.x["p"] == approx(expected, abs=1e-9)
    assert minimum.share == 1 and not minimum.flat


def test_an_oblique_kink_is_followed_to_its_end():
    [minimum] = gdjax.minimize("abs(u - v) + 0.1*abs(u + v - 2)", bounds=(-5, 5), starts=200).minima
    assert minimum.x == approx({"u": 1, "v": 1})


def test_a_valley_is_one_flat_minimum():
    [minimum] = gdjax.minimize("(u**2 + v**2 - 1)**2", bounds=(-2, 2), starts=20_000).minima
    assert minimum.flat and minimum.share == 1


def test_a_maximum_on_a_bound_is_no_minimum():
    result = gdjax.minimize("cos(p)", starts=[0, 2 * np.pi], bounds=(0, 2 * np.pi))
    assert [minimum.x["p"] for minimum in result.minima] == approx([np.pi])


def test_a_cost_that_is_not_finite_at_the_start_says_so():
    result = gdjax.minimize("sum((p - d)**2)", 0, args={"d": [1, np.nan, 3]})
    assert result.status == "non_finite" and "not finite at the start" in result.notes[0]


def test_rounding_is_no_failure():
    result = gdjax.minimize("1000 + cosh(p - 1)", 3, tol=1e-14)
    assert result.status == "converged" and result.x["p"] == approx(1, abs=1e-12)


@pytest.mark.parametrize("max_steps", [None, 60])
def test_too_high_a_rate_diverges_with_advice(max_steps):
    result = gdjax.minimize("(p - 1)**2", 0, method="gd", learning_rate=1.1, max_steps=max_steps)
    assert result.status == "diverged" and "Lower learning_rate" in result.notes[0]


def test_tiny_steps_are_not_convergence():
    for rate in 1e-12, 1e-20:
        assert not gdjax.minimize("(p - 1)**2", 5, method="gd", learning_rate=rate).success


def test_a_failed_start_does_not_disturb_the_ranking():
    result = gdjax.minimize("p - log(p)", starts=[-1, 0.5, 3])
    assert result.success and result.x["p"] == approx(1)
    assert result.runs.status.tolist() == ["non_finite", "converged", "converged"]
    assert result.runs.minimum.tolist() == [-1, 0, 0]


def test_nothing_is_global_while_an_unfinished_run_is_lower():
    result = gdjax.minimize("p**3 - 3*p", starts=[2, -3])
    assert not result.success and [m.kind for m in result.minima] == ["local"]
    assert result.x["p"] == approx(1)


def test_the_users_own_tolerance_keeps_the_textbook_end_and_lists_the_true_minimum():
    result = gdjax.minimize("(p - 1)**2", 5, method="gd", learning_rate=0.1, step_tol=0.01)
    assert result.status == "converged" and result.x["p"] == approx(1, abs=1e-12)
    assert result.runs.x["p"][0] == approx(1 + 4 * 0.8 ** result.runs.steps[0])


@pytest.mark.parametrize("factor", [1e12, 1e-12])
def test_the_size_of_the_cost_or_of_a_parameter_does_not_matter(factor):
    args = {"k": factor}
    assert gdjax.minimize("k*((u - 1)**2 + 3*(v + 2)**2)", [0, 0], args=args).x == approx(
        {"u": 1, "v": -2}
    )
    found = gdjax.minimize("(u*k - 1)**2 + cosh(v/k + 2)", [0, 0], args=args).x
    assert (found["u"] * factor, found["v"] / factor) == approx((1, -2))


def test_a_distant_origin_does_not_matter():
    assert gdjax.minimize("cosh(p - 1e9) + 0.1*(p - 1e9)", 1e9 + 1).x["p"] - 1e9 == approx(
        -np.arcsinh(0.1), abs=1e-5
    )


decades = st.integers(-12, 12).map(lambda power: 10.0**power)
shifts = st.sampled_from([0.0, 1.0, -37.0, 1e4, 1e6])


@given(st.tuples(decades, decades), st.tuples(shifts, shifts), decades, shifts)
def test_rescaling_and_shifting_change_only_the_units_of_the_answer(
    scales, origins, factor, offset
):
    camel = COSTS["six_hump_camel"]
    scales, origins = np.array(scales), np.array(origins)
    plain = gdjax.minimize("six_hump_camel", starts=500)
    box = (np.array(camel.bounds) + origins[:, None]) * scales[:, None]
    moved = gdjax.minimize(
        lambda x: factor * (camel.function(x / scales - origins) + offset), bounds=box, starts=500
    )
    assert [m.kind for m in moved.minima] == [m.kind for m in plain.minima]
    assert moved.endings == {"converged": 500}
    for minimum in moved.minima:
        x = minimum.x / scales - origins
        same = min(plain.minima, key=lambda known: np.abs(known.x - x).max())
        assert x == approx(same.x, abs=1e-7)
        assert minimum.cost / factor - offset == approx(same.cost, abs=1e-8)
        assert minimum.share == approx(same.share, abs=0.01)


def test_a_slanted_edge_of_the_domain_gives_no_false_minimum_but_a_corner_is_one():
    slanted = gdjax.minimize("(x-1)**2 + (y-1)**2 + sqrt(1-x-y)", bounds=(0, 1), starts=100)
    assert not slanted.minima and slanted.status == "stalled"
    assert "if it is slanted, as a constraint" in slanted.notes[0]
    assert slanted.x == approx({"x": 0.5, "y": 0.5}, abs=0.02)
    assert not gdjax.minimize(
        "(x-1)**2 + (y-1)**2 + (1-x-y)**1.5", bounds=(-1, 1), starts=100
    ).minima
    corner = gdjax.minimize("x**1.5 + y**1.5 + x + y", {"x": 0, "y": 0})
    assert corner.success and corner.x == approx({"x": 0, "y": 0}, abs=1e-6)


@pytest.mark.parametrize(
    ("cost", "bounds", "minima"),
    [
        ("(x**2 - 1)**2", (-1e9, 1e9), [-1, 1]),
        ("((x - 1000)**2 - 1e-6)**2", (0, 2000), [999.999, 1000.001]),
    ],
)
def test_minima_close_together_in_a_wide_box_stay_apart(cost, bounds, minima):
    result = gdjax.minimize(cost, bounds=bounds, starts=64)
    assert sorted(minimum.x["x"] for minimum in result.minima) == approx(minima, abs=1e-6)
