"""The interface of `minimize`: structures, bounds, starts, paths and mistakes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
from pytest import approx

import gdjax
from gdjax.problem.costs import COSTS


def bowl(p):
    return (p[0] - 0.5) ** 2 + (p[1] - 2.25) ** 2


class Layer(NamedTuple):
    w: np.ndarray
    b: float


def test_integer_starts_are_numbers():
    result = gdjax.minimize(bowl, (0, 1))
    assert result.x == approx([0.5, 2.25])
    assert (result.status, result.success, len(result.runs)) == ("converged", True, 1)


def test_float64_without_touching_the_users_settings():
    assert gdjax.minimize(lambda p: (p - 100000001.5) ** 2, 0).x == 100000001.5
    assert jnp.zeros(1).dtype == np.float32


def test_a_cost_that_works_only_in_float32_says_so():
    data = jnp.arange(4.0)

    def cost(p):
        return jax.lax.scan(lambda total, d: (total + (p - d) ** 2, None), jnp.float32(0), data)[0]

    result = gdjax.minimize(cost, 0.0)
    assert result.x == approx(1.5, abs=1e-4)
    assert result.success and "float32" in result.notes[-1]


def test_a_pytree_keeps_its_structure_and_takes_a_tree_of_bounds(tmp_path):
    def cost(x):
        return (
            jnp.sum((x["layer"].w - 3) ** 2)
            + (x["layer"].b + 1) ** 2
            + (x["list"][1] - 1) ** 2
            + x["list"][0][0] ** 2
        )

    x0 = {"layer": Layer(np.zeros((2, 2)), 0.0), "list": [np.ones(1), 0.0]}
    result = gdjax.minimize(cost, x0, bounds={"layer": Layer((None, 2), None)})
    assert result.x["layer"].w == approx(np.full((2, 2), 2.0))
    assert result.x["layer"].b == approx(-1)
    assert result.runs.x["layer"].w.shape == (1, 2, 2)
    assert result.minima[0].at_bound
    assert "layer.w[1][0]" in result.to_frame()
    loaded = gdjax.load(result.save(tmp_path / "saved"))
    assert loaded.x["layer"]["b"] == result.x["layer"].b
    assert loaded.x["list"][1] == approx(1)


@pytest.mark.parametrize(
    "bounds",
    [
        [(1, 3), (None, 2)],
        ((1, np.inf), (-np.inf, 2)),
        np.array([[1, 3], [0, 2]]),
        scipy.optimize.Bounds([1, 0], [3, 2]),
        (1, 2),
    ],
)
def test_every_form_of_bounds(bounds):
    assert gdjax.minimize(bowl, [1.5, 1.5], bounds=bounds).x.tolist() == [1, 2]


def test_equal_bounds_fix_a_parameter():
    assert gdjax.minimize(bowl, [1, 0], bounds=[(1, 1), (None, 9)]).x == approx([1, 2.25])


@pytest.mark.parametrize(
    ("cost", "x0", "bounds", "expected"),
    [("(p - 0.3)**2", 2, (0, 1e10), 0.3), ("p - 0.01*log(p)", 4, (1e-6, 5), 0.01)],
)
def test_bounds_do_not_distort_the_answer(cost, x0, bounds, expected):
    assert gdjax.minimize(cost, x0, bounds=bounds).x["p"] == approx(expected, rel=1e-10)


@pytest.mark.parametrize("method", ["bfgs", "newton", "momentum"])
def test_the_cost_is_never_evaluated_outside_the_box(method):
    seen = []

    def cost(p):
        jax.debug.callback(lambda value: seen.append(np.asarray(value)), p)
        return jnp.sum((p + 3) ** 4)

    gdjax.minimize(cost, bounds=[(1, 2), (-3, 5)], starts=8, method=method, max_steps=30)
    assert len(seen) > 30
    assert (np.array(seen) >= [1, -3]).all() and (np.array(seen) <= [2, 5]).all()


def test_args_go_by_position_or_by_name():
    def cost(p, centre, width=1.0):
        return ((p - centre) / width) ** 2

    assert gdjax.minimize(cost, 0.0, args=(4.0,)).x == approx(4)
    assert gdjax.minimize(cost, 0.0, args={"centre": 5, "width": 2}).x == approx(5)
    assert gdjax.minimize("sum((p - d)**2)", 0, args={"d": [1, 2, 6]}).x == {"p": approx(3)}


def test_drawn_starts_follow_the_seed_and_stay_in_the_region():
    def starts(seed):
        return gdjax.minimize(
            "himmelblau", region=[(0, 1), (2, 3)], starts=50, seed=seed
        ).runs.start

    assert (starts(1) == starts(1)).all() and (starts(1) != starts(2)).all()
    assert (starts(1) >= [0, 2]).all() and (starts(1) <= [1, 3]).all()


def test_a_wide_positive_range_is_drawn_on_a_log_scale_and_the_report_says_so():
    result = gdjax.minimize("log(k/0.003)**2", bounds=(1e-6, 1e2), starts=400)
    assert np.mean(result.runs.start["k"] < 1e-2) == approx(0.5, abs=0.02)
    assert result.x["k"] == approx(0.003) and len(result.minima) == 1
    assert "log scale" in str(result)
    linear = gdjax.minimize("log(k/0.003)**2", bounds=(1e-6, 1e2), starts=400, scale="linear")
    assert np.median(linear.runs.start["k"]) == approx(50, abs=5)


def test_a_guessed_region_that_ends_just_above_zero_is_not_on_a_log_scale():
    start = np.array([2.001, *[18 / 19] * 19])  # the first entry is about twice the mean
    result = gdjax.minimize(lambda x: jnp.sum((x - 1) ** 2), start, starts=8)
    assert "log scale" not in str(result)


def test_a_drawn_start_where_the_cost_is_not_finite_is_drawn_again():
    result = gdjax.minimize("p - log(p)", region=(-3, 3), starts=100)
    assert (result.runs.start["p"] > 0).all() and result.minima[0].share == 1


def test_paths_begin_at_the_start_and_are_padded_with_the_end():
    options = {"starts": [[4.0, 4.0], [0.6, 2.3]], "method": "gd", "learning_rate": 0.1}
    runs = gdjax.minimize(bowl, record=True, **options).runs
    assert runs.path.shape == (2, runs.steps.max() + 1, 2)
    assert (runs.path[:, 0] == runs.start).all()
    assert (runs.path[1, runs.steps[1] :] == runs.x[1]).all()
    assert runs.path_cost == approx(bowl(runs.path.T).T)
    tenths = gdjax.minimize(bowl, record=10, **options).runs.path
    assert (tenths[:, :-1] == runs.path[:, :-1:10]).all() and (tenths[:, -1] == runs.x).all()


def test_a_while_loop_is_differentiated_forward():
    def cost(p):
        root = jax.lax.while_loop(
            lambda r: jnp.abs(r * r - p) > 1e-14, lambda r: (r + p / r) / 2, p + 1
        )
        return (root - 3) ** 2

    assert gdjax.minimize(cost, bounds=(1, 20), starts=12).x == approx(9)


def with_rule(shift):
    @jax.custom_vjp
    def cost(p):
        return 0 * p

    cost.defvjp(lambda p: (0 * p, p), lambda p, g: (g * 2 * (p - shift),))
    return cost


def test_custom_rules_are_used_and_never_confused():
    for shift in 1.0, 2.0:
        result = gdjax.minimize(with_rule(shift), 0.0, method="gd", learning_rate=0.25)
        assert result.runs.x[0] == approx(shift)


def test_a_nan_derivative_falls_back_on_differences():
    result = gdjax.minimize(lambda p: jnp.linalg.norm(p) ** 2 - 2 * p[0] - 4 * p[1], (0, 0))
    assert result.success and result.x == approx([1, 2])


def branching(p):
    if p > 0:
        return p
    return -p


@pytest.mark.parametrize(
    ("cost", "x0", "message"),
    [
        (lambda p: np.exp(p), 1.0, r"(?s)jnp\.exp.*test_minimize\.py, line \d+.*np\.exp"),
        (lambda p: math.exp(p), 1.0, r"(?s)jnp\.exp.*math\.exp\(p\)"),
        (branching, 1.0, r"(?s)jnp\.where.*if p > 0"),
        (lambda p: p**2, [1.0, 2.0], r"(?s)one real number.*jnp\.sum.*line \d+"),
        (
            lambda p: (p[0] - 1) ** 2 + (p[2] - 5) ** 2,
            [0, 0],
            r"(?s)Index 2 is out of range.*p\[2\]",
        ),
        (jax.jit(lambda p: p[-3] ** 2), [0, 0], "Index -3"),
        (lambda p: jnp.sum(p[np.array([0, 5])] ** 2), [0, 0], "Index 5"),
        (lambda p: {}["key"], 1.0, "KeyError"),
    ],
)
def test_a_mistake_in_the_cost_shows_the_line_and_the_mend(cost, x0, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.minimize(cost, x0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bounds": {"u": (2, 1)}}, "bounds for u: low"),
        ({"x0": {"u": 9, "v": 0}, "bounds": (0, 1)}, "x0 puts u at 9"),
        ({"x0": {"u": np.nan, "v": 0}}, "x0 puts u at nan"),
        ({"x0": {"u": 1}}, "no value for 'v'"),
        ({"bounds": {"w": (0, 1)}}, "'w', which is no parameter"),
        ({"bounds": ([0, 0], [1, 1])}, r"(?s)curve_fit.*zip\(lows, highs\).*\[\(low, high\)"),
        ({"bounds": [(0, 1)] * 3}, "3 pairs for 2"),
        ({"bounds": (0, 1), "region": (2, 3)}, "outside its bounds"),
        ({"bounds": (-1, 1), "scale": "log"}, "above zero"),
        ({"method": "adma"}, "Did you mean 'adam'"),
        ({"method": {"name": "adam", "beta1": 0.5}}, "no setting 'beta1'"),
        ({"method": "lm"}, "with fit"),
        ({"learning_rate": 0.1}, "first-order"),
        ({"method": "gd", "learning_rate": -1}, "positive"),
        ({"starts": 0}, "starts must be"),
        ({"starts": 10**9 * 2}, "would need"),
        ({"max_steps": 2.5}, "whole number"),
        ({"dtype": "int32"}, "float64"),
        ({"device": "tpu"}, "no device"),
        ({"args": {"z": 1}}, "not in the formula"),
    ],
)
def test_wrong_input_names_the_argument(arguments, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.minimize("u**2 + v**2", **arguments)


def test_a_registered_cost_brings_its_box():
    gdjax.register_cost("tilted", bounds=(2, 3))(lambda p: p)
    try:
        assert gdjax.minimize("tilted", starts=4).x == 2
    finally:
        del COSTS["tilted"]


def test_pandas_labels_go_by_name():
    cost, wanted = "(a**2 - 1)**2 + (b**2 - 1)**2", approx({"a": -1, "b": 1})
    assert gdjax.minimize(cost, pd.Series({"b": 2.0, "a": -2.0})).x == wanted
    assert gdjax.minimize(cost, starts=pd.DataFrame({"b": [2.0], "a": [-2.0]})).x == wanted


@pytest.mark.parametrize("bounds", [(-5, 5), [(-5, 5)] * 2, {"x": (-5, 5)}])
def test_an_indexed_name_is_an_array(bounds):
    result = gdjax.minimize("(x[0] - 1)**2 + (x[1] - 2)**2", bounds=bounds, starts=4)
    assert result.x["x"] == approx([1, 2])


def test_the_note_on_a_guessed_region_names_an_open_parameter():
    result = gdjax.minimize("(x - 1)**2 + (y - 2)**2", bounds={"x": (-5, 5)}, starts=4)
    assert any("guessed region (y from" in note for note in result.notes)


def test_names_in_the_bounds_of_a_built_in_array_cost_are_refused():
    with pytest.raises(gdjax.Error, match="takes one array"):
        gdjax.minimize("himmelblau", bounds={"x": (0, 5), "y": (0, 5)})
