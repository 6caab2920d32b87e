"""Minima under constraints. Most have two parameters and one row, and so share their steps."""

import json
import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint, linprog

import gdjax
from benchmarks.problems.constrained import DESIGNS
from gdjax import figures
from gdjax.experiment.config import read_config

DISC, HALF_ROOT = "x^2 + y^2 <= 1", 0.5**0.5


def lowest(cost, constraints, bounds=(-2, 2), **more):
    return gdjax.minimize(cost, bounds=bounds, constraints=constraints, **{"starts": 32, **more})


def point(minimum):
    return list(minimum.x.values())


@given(st.floats(-9, 9), st.floats(0.1, 1.9))
def test_scaling_a_constraint_changes_only_its_multiplier(decades, radius):
    args = {"s": 10**decades, "r": radius}
    result = lowest("x + y", "s*(x^2 + y^2) <= s*r^2", args=args)
    [minimum] = result.minima
    assert result.endings == {"converged": 32} and minimum.active == [True]
    assert point(minimum) == approx([-radius * HALF_ROOT] * 2, rel=1e-10)
    assert minimum.multipliers == approx([HALF_ROOT / radius / args["s"]], rel=1e-8)


@pytest.mark.parametrize(
    ("cost", "constraint", "x", "multiplier"),
    [
        ("x^2 + y^2", "x + y >= 0", [0, 0], 0),  # it holds nothing back
        ("(x - y)^4 + x + y", "x + y > 1", [0.5, 0.5], 1),
        ("(x - 2)^2 + (y - 0.5)^2", "abs(x) + abs(y) ≤ 1", [1, 0], None),
        ("-x - 2*y", "max(abs(x), abs(y)) <= 1", [1, 1], None),
        ("x + y", "x^2 + y^2 <= 0", [0, 0], None),
        ("(x - 1)^2 + (y - 1)^2 + (1 - x - y)^1.5", "x + y <= 1", [0.5, 0.5], 1),
        ("(x - 1)^2 + (y - 1)^2 + sqrt(1 - x - y)", "x + y <= 1", [0.5, 0.5], None),
    ],
)
def test_degenerate_minima_are_listed_once(cost, constraint, x, multiplier):
    [minimum] = lowest(cost, constraint).minima
    assert point(minimum) == approx(x, abs=1e-5) and minimum.kind == "global" and not minimum.flat
    assert multiplier is None or minimum.multipliers == approx([multiplier], abs=1e-6)


def test_a_valley_along_a_constraint_is_one_flat_minimum():
    [ring] = lowest("-x^2 - y^2", DISC).minima
    assert ring.flat and ring.cost == approx(-1, abs=1e-14) and ring.count == 32


def test_no_stationary_point_is_taken_for_a_minimum():
    top = [
        {"x": HALF_ROOT, "y": HALF_ROOT},
        {"x": -HALF_ROOT, "y": -HALF_ROOT},
        {"x": 0, "y": 0},
    ] * 3
    starts = {name: [one[name] for one in top] for name in "xy"}
    result = lowest("-(x - y)^2 - (x + y)^2/2", DISC, starts=starts)
    assert result.runs.cost == approx(-2)
    weak = lowest("y^2 - x^2", "x >= 0", starts={"x": np.zeros(9), "y": np.zeros(9)})
    assert weak.cost == -4


def test_a_quadratic_form_has_two_minima_on_the_sphere():
    matrix = np.random.default_rng(0).normal(size=(5, 5))
    values, vectors = np.linalg.eigh(matrix := matrix + matrix.T)
    starts = np.vstack(
        [vectors.T, -vectors.T, np.zeros(5), np.random.default_rng(1).random((9, 5))]
    )
    result = lowest(lambda w: w @ matrix @ w, "sum(w^2) = 1", starts=starts, errors="nll")
    assert result.endings == {"converged": 20} and len(result.minima) == 2
    for minimum in result.minima:
        assert abs(minimum.x @ vectors[:, 0]) == approx(1, abs=1e-12)
        assert minimum.multipliers == approx([values[0]])
    along = vectors[:, 1:] / (2 * (values[1:] - values[0])) @ vectors[:, 1:].T
    assert result.covariance == approx(along, abs=1e-9)


def test_a_cost_that_falls_for_ever_along_a_curve_diverges():
    result = lowest("-x", "y >= x^2", {"y": (0, None)}, starts=9)
    assert result.endings == {"diverged": 9} and not result.conflict


def test_an_infeasible_end_ranks_below_every_feasible_one():
    result = lowest("x + y^2", "(x^2 - 1)^2 - x/2 <= 0")
    infeasible = result.runs.status == "infeasible"
    assert 0 < infeasible.sum() < 32 and (result.runs.x["x"][infeasible] < 0).all()
    assert (result.runs.cost[infeasible] == np.inf).all()
    assert result.success and result.x["x"] > 0 and not result.conflict
    early = lowest("x + y", "x^2 + y^2 <= 1e-6", max_steps=1)
    assert (
        early.endings == {"max_steps": 32}
        and early.cost == approx(0, abs=2e-3)
        and not early.success
    )


def test_with_no_feasible_point_the_conflict_is_named(tmp_path):
    apart = ["(x - 1)^2 + y^2 <= 0.5", "y >= x/10 - 1", "1e9*((x + 1)^2 + y^2) <= 5e8"]
    result = lowest("x*y", apart)
    assert not result.success and not result.minima and result.status == "infeasible"
    assert result.conflict == apart[::2] == gdjax.load(result.save(tmp_path / "a")).conflict
    assert f"These are in conflict: {apart[0]}; {apart[2]}." in " ".join(str(result).split())
    cycle = ["x >= y + 1", "x + y <= 100", "y >= x + 1"]
    assert lowest("x + y", cycle).conflict == cycle[::2]
    assert lowest("x + y", [*apart[::2], "y >= 0.5"]).conflict == apart[::2]
    assert lowest("x + y", "x >= 5 + 0*y").conflict == ["x >= 5 + 0*y", "the bounds of x"]


def test_limits_are_kept_far_from_zero_and_far_below_the_starts():
    starts = {"x": 1.7e9 + np.arange(9), "y": 1.7e9 - 100 * np.arange(9)}
    [apart] = lowest("(x - 1.7e9)^2 + (y - 1.7e9)^2", "y - x >= 10", None, starts=starts).minima
    assert apart.cost == approx(50) and apart.multipliers == approx([10])
    [free] = lowest("(x - 1.7e9)^2 + (y - 1.7e9)^2", "y - x >= -10", None, starts=starts).minima
    assert free.active == [False]
    can = lowest("x^2 + x*y", "x^2*y >= 2e-18", (0, 1))
    assert can.endings == {"converged": 32} and can.x == approx({"x": 1e-6, "y": 2e-6}, rel=1e-6)
    tiny = {"x": np.linspace(4, 6, 9), "y": np.full(9, 1e-7)}
    far = lowest("x^2 + y^2", ["x >= 5", "x + y <= 4", "x < 9"], None, starts=tiny)
    assert far.endings == {"converged": 9} and far.x == approx({"x": 5, "y": -1})


def test_redundant_constraints_share_the_force():
    [minimum] = lowest("x^2 + y^2", ["x + y >= 1", "2*x + 2*y >= 2", "x >= 0.5"]).minima
    assert point(minimum) == approx([0.5, 0.5]) and minimum.active == [True] * 3
    assert np.dot(minimum.multipliers, [1, 2, 0]) == approx(1) and min(minimum.multipliers) >= 0
    [pinched] = lowest("x^2 + (y - 1)^2", ["x >= y", "y >= x", "x < 5"]).minima
    assert point(pinched) == approx([0.5, 0.5]) and pinched.active == [True, True, False]


@given(st.integers(0, 10**6))
def test_linear_programs_agree_with_a_simplex_solver(seed):
    generator = np.random.default_rng(seed)
    cost, rows, highs = (
        generator.normal(size=2),
        generator.normal(size=(3, 2)),
        generator.normal(size=3),
    )
    expected = linprog(cost, rows, highs, bounds=(-2, 2))
    result = lowest(lambda x: x @ cost, LinearConstraint(rows, ub=highs), [(-2, 2)] * 2)
    assert result.success == expected.success
    if expected.success:
        assert result.x == approx(expected.x, abs=1e-9)
        assert result.minima[0].multipliers[0] == approx(-expected.ineqlin.marginals, abs=1e-7)
    else:
        assert result.conflict


def test_every_form_gives_the_same_minimum():
    forms = [
        ["-1 <= x[0]^2 + x[1]^2 <= r", "x[:-1] < 9"],
        [NonlinearConstraint(lambda x: x @ x, -1, 1), LinearConstraint([1, 0], ub=9)],
        [{"type": "ineq", "fun": lambda x, r: [r - x @ x, 1 + x @ x], "args": (1,)}, "9 > x[0]"],
    ]
    for constraints in forms:
        result = lowest(
            jnp.sum, constraints, [(-2, 2)] * 2, args={"r": 1} if forms[0] is constraints else ()
        )
        assert result.x == approx([-HALF_ROOT] * 2)
        assert list(map(np.sum, result.minima[0].multipliers)) == approx([HALF_ROOT, 0])


def test_the_spring_reaches_its_published_optimum_with_no_start():
    result = gdjax.minimize(**read_config(ROOT / "configs/spring.yaml").values)
    [minimum] = result.minima
    assert minimum.cost == approx(DESIGNS[0].best, rel=1e-6) and minimum.kind == "global"
    assert minimum.active == [True, True, False, False] and result.unseen < 0.01


def test_a_search_learns_under_constraints():
    def rastrigin(x):
        return jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x))

    result = gdjax.minimize(rastrigin, bounds=[(-4, 6)] * 7, constraints="x[0] >= 1.9")
    assert result.findings.effort.hops[0] and result.minima[0].kind == "global"
    assert result.x == approx([1.98991, *[0] * 6], abs=1e-5)
    assert min(minimum.x[0] for minimum in result.minima) >= 1.9


def test_figures_shade_what_is_infeasible():
    result = pickle.loads(pickle.dumps(lowest("x + y", DISC)))
    assert result.minima[0].active == [True]
    x, y = result.samples()["grid_x"]
    outside = x**2 + y[:, None] ** 2 - 1
    assert np.array_equal(result.samples()["grid_room"][0] < 0, outside > 1e-12)
    assert "infeasible" in figures.contours(result).axes[0].get_legend_handles_labels()[1]
    spans = [p for p in figures.slices(result).axes[0].patches if hasattr(p, "get_width")]
    edges = [(span.get_x(), span.get_x() + span.get_width()) for span in spans]
    assert np.ravel(edges) == approx([-2, -HALF_ROOT, HALF_ROOT, 2], abs=0.02)
    figures.surface(result)


def test_a_sweep_moves_a_limit_and_knows_when_a_constraint_has_changed(tmp_path):
    least = np.array(1.0)
    given = dict(over={"a": [1.0, 4.0, 7.0]}, bounds=(-2, 2), starts=4, out=tmp_path / "s")
    limit = {"type": "ineq", "fun": lambda p: p["x"] - least}
    swept = gdjax.sweep("x + y", constraints=["x + y >= a - 1", limit, "y <= 5"], **given)
    assert swept.table["status"].tolist() == ["converged", "converged", "infeasible"]
    assert swept.table["cost"].tolist() == approx([0, 3, np.inf]) and swept.best == 0
    assert swept.notes == ["In 1 cell no point was feasible; result(row).conflict names the cause."]
    assert gdjax.load(tmp_path / "s").result(2).conflict[0] == "x + y >= a - 1"
    least += 0.5
    with pytest.raises(gdjax.Error, match="a constraint has changed"):
        gdjax.sweep("x + y", constraints=["x + y >= a - 1", limit, "y <= 5"], **given)


def test_configs_and_the_command_line_take_constraints(run_cli, tmp_path):
    words = "minimize", "x + y", "--bounds=-2:2", "--starts", 32, "--json", "--constraints"
    code, out, _ = run_cli(*words, DISC)
    assert code == 0 and json.loads(out)["minima"][0]["multipliers"] == approx([HALF_ROOT])
    code, out, _ = run_cli(*words, "x^2 + y^2 <= -1")
    assert code == 1 and json.loads(out)["conflict"] == ["x^2 + y^2 <= -1"]
    (tmp_path / "in").mkdir()
    (tmp_path / "in/g.py").write_text("def g(p):\n    return 1 - p['x']**2 - p['y']**2\n")
    keys = "cost: x + y\nbounds: [-2, 2]\nstarts: 32\nconstraints:\n- {type: ineq, fun: 'g.py:g'}\n"
    (tmp_path / "in/c.yaml").write_text(keys)
    assert run_cli("run", "in/c.yaml")[0] == 0 and gdjax.load("runs/c").cost == approx(
        -2 * HALF_ROOT
    )
    assert "constraints[0] (g)" in (tmp_path / "runs/c/report.html").read_text()


@pytest.mark.parametrize(
    ("constraints", "more", "message"),
    [
        ("x + y", {}, "needs <=, >= or =="),
        ("x != y", {}, "needs <=, >= or =="),
        ("x < 1 and y < 1", {}, "Give each of them by itself"),
        ("x + yy <= 1", {"bounds": [-2, 2]}, "names 'yy', which is no parameter. Did you mean 'y'"),
        (lambda p: p["x"], {}, "must be a formula"),
        (Bounds(0, 1), {}, "Give it as bounds"),
        ({"type": "<=", "fun": len}, {}, "must be 'eq'"),
        ({"type": "eq", "func": len}, {}, "no key 'func'"),
        ({"type": "ineq", "fun": lambda p: p["x"] > 1}, {}, "difference of the two sides"),
        ({"type": "ineq", "fun": lambda p: np.exp(p["x"])}, {}, "hands a parameter to NumPy"),
        (LinearConstraint([1, 2, 3], 0), {}, "3 columns for 2 parameters"),
        (NonlinearConstraint(lambda p: p["x"], 2, 1), {}, "at or below its ub"),
        (LinearConstraint(np.ones((5001, 2)), 0), {}, "limit of 5,000"),
        (DISC, {"method": "adam"}, "keeps to bounds, but not to constraints"),
        ("x <= 1", {"periodic": True}, "x <= 1 jumps where x wraps around"),
        (None, {"method": "sqp"}, "is for constraints"),
    ],
)
def test_wrong_constraints_are_named(constraints, more, message):
    with pytest.raises(gdjax.Error, match=message):
        lowest("x + y", constraints, **more)
