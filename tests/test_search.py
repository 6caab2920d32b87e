"""Finding every minimum once, and saying what may have been missed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from benchmarks.problems import mgh
from benchmarks.problems.landscapes import SUITE, landscape, score
from gdjax.problem.costs import COSTS
from gdjax.search import budget, grouping, judge
from gdjax.search.catalogue import Catalogue
from gdjax.search.findings import Effort, Findings, RunTable


@pytest.mark.parametrize("name", COSTS)
def test_each_built_in_cost_has_its_known_minima(name):
    result, known = gdjax.minimize(name), COSTS[name]
    assert result.success and result.cost == approx(known.lowest, abs=1e-6)
    assert known.minima in (None, len(result.minima))


def test_seven_atoms_have_four_energies():
    minima = gdjax.minimize("lennard_jones").minima
    assert [m.cost for m in minima] == approx(
        [-16.505384, -15.935043, -15.593211, -15.533060], abs=1e-6
    )
    assert all(minimum.flat for minimum in minima)


def test_a_built_in_cube_serves_any_dimension():
    assert len(gdjax.minimize("styblinski_tang", np.zeros(4), starts="auto").minima) == 16


def test_ties_are_all_global_and_close_minima_stay_apart():
    assert [m.kind for m in gdjax.minimize("himmelblau").minima] == ["global"] * 4
    twins = gdjax.minimize("((p - 1)**2 - 1e-8)**2", bounds=(-5, 5), starts=400).minima
    assert sorted(m.x["p"] for m in twins) == approx([0.9999, 1.0001], abs=1e-10)


@pytest.mark.parametrize("entry", SUITE[2::3])
def test_generated_landscapes_give_every_minimum_and_no_other(entry):
    land = landscape(*entry)
    result = gdjax.minimize(land.cost, bounds=land.bounds)
    found, false = score(land, [minimum.x for minimum in result.minima])
    assert found >= 0.97 * len(land.minima) and false == 0
    assert sum(minimum.count for minimum in result.minima) == result.endings["converged"]


@pytest.mark.parametrize("starts", [60, 200, 600])
def test_unseen_matches_the_true_chance_of_a_new_minimum(starts):
    truth = gdjax.minimize("rastrigin", starts=100_000).minima
    shares = {tuple(np.round(m.x, 2)): m.share for m in truth}
    told, true = [], []
    for seed in range(100):
        result = gdjax.minimize("rastrigin", starts=starts, seed=seed)
        told.append(result.unseen)
        true.append(1 - sum(shares[tuple(np.round(m.x, 2))] for m in result.minima))
    assert np.mean(told) == approx(np.mean(true), rel=0.12, abs=0.006)


def test_unseen_heeds_lone_finds_that_no_independent_start_made():
    reached = np.arange(128) % 9
    reached[1:45:4] = np.arange(9, 20)  # eleven minima reached once, all from evenly spread starts
    zeros, one = np.zeros(20), np.ones(1, int)
    found = Findings(
        RunTable(*[reached] * 6),
        grouping.Minima(zeros.astype(int), *[zeros] * 7),
        Effort.of_draws(128 * one, 4 * one),
    )
    assert found.unseen[0] == approx(0.06, abs=0.015)


def rings(p):
    radius = jnp.linalg.norm(p - 5)
    return 0.1 * radius**2 - jnp.cos(5 * radius)


def test_each_ring_is_one_flat_minimum_also_where_curvature_comes_from_differences():
    by_differences = jax.custom_vjp(rings)
    by_differences.defvjp(lambda p: (by_differences(p), p), lambda p, g: (g * jax.grad(rings)(p),))
    for cost in rings, by_differences:
        inside = [m for m in gdjax.minimize(cost, bounds=[(0, 10)] * 2).minima if not m.at_bound]
        assert [m.flat for m in inside] == [False] + [True] * 5


def test_no_minimum_is_listed_both_as_flat_and_as_isolated():
    arm = "(cos(u) + cos(u + v) - 1.2)^2 + (sin(u) + sin(u + v) - 0.5)^2"
    minima = gdjax.minimize(arm, bounds=(-np.pi, np.pi)).minima
    assert [(m.kind, m.flat) for m in minima[:3]] == [("global", False)] * 2 + [("local", False)]
    assert [(m.cost, m.flat) for m in minima[3:]] == [(approx(1.69), True)]


def test_rotated_copies_merge_among_hundreds_of_parameters():
    def thomson(x):
        points = x / jnp.linalg.norm(x, axis=1, keepdims=True)
        left, right = np.triu_indices(len(x), 1)
        return jnp.sum(1 / jnp.linalg.norm(points[left] - points[right], axis=1))

    [minimum] = gdjax.minimize(
        thomson, starts=np.random.default_rng(0).normal(size=(8, 67, 3))
    ).minima
    assert minimum.flat and minimum.cost == approx(1942.122700)


def test_a_finite_cost_in_a_finite_box_cannot_diverge():
    generator = np.random.default_rng(0)
    data = np.round(np.append(generator.normal(0, 1, 60), generator.normal(4, 0.7, 40)), 1)

    def mixture(p):
        first = jnp.log(p[0] / p[2]) - ((data - p[1]) / p[2]) ** 2 / 2
        return -jnp.sum(
            jnp.logaddexp(first, jnp.log((1 - p[0]) / p[4]) - ((data - p[3]) / p[4]) ** 2 / 2)
        )

    result = gdjax.minimize(mixture, bounds=[(0.01, 0.99), *[(-3, 7), (1e-6, 3)] * 2], starts=512)
    assert result.success and result.endings == {"converged": 512}
    assert gdjax.minimize("abs(p - 1)^0.05", bounds=(-3, 3), starts=4).x == {"p": approx(1)}
    assert gdjax.minimize("log(abs(p - 1))", bounds=(-3, 3), starts=4).status == "diverged"


def test_the_budget_covers_judging(monkeypatch):
    shares = np.arange(1, 100) / 100
    u = 25 + (-50 * np.log(shares)) ** (2 / 3)
    spent, findings = [], Catalogue.findings

    def noted(catalogue, *others):
        spent.append(catalogue.judge.runner.budget.spent)
        return findings(catalogue, *others)

    monkeypatch.setattr(Catalogue, "findings", noted)
    result = gdjax.minimize(
        lambda p: jnp.sum((jnp.exp(-(jnp.abs(u - p[1]) ** p[2]) / p[0]) - shares) ** 2),
        bounds=[(0, 50)] * 3,
    )
    assert result.success and result.x == approx([50, 25, 1.5]) and spent[0] < 1.2 * budget.WORK


def test_an_automatic_search_says_why_it_stopped(monkeypatch):
    assert "no new minima appeared" in str(gdjax.minimize("rastrigin"))
    monkeypatch.setattr(budget, "WORK", 1e5)
    result = gdjax.minimize("rastrigin")
    assert "Stopped at the budget" in str(result) and result.unseen > 0.1


def test_a_minimum_is_judged_once(monkeypatch):
    judged, certify = [], judge.certify
    monkeypatch.setattr(
        judge, "certify", lambda r, x, *rest: judged.append(len(x)) or certify(r, x, *rest)
    )
    gdjax.minimize("himmelblau", starts=50_000)
    assert 4 <= sum(judged) <= 16


@pytest.mark.parametrize("name", ["brown_badly_scaled", "meyer", "powell_singular", "gulf"])
def test_hard_published_problems(name):
    problem = next(problem for problem in mgh.PROBLEMS if problem.name.startswith(name))
    with jax.numpy_rank_promotion("allow"):
        result = gdjax.minimize(problem.cost, problem.start)
    assert result.success and result.cost == approx(problem.minima[0], rel=1e-5, abs=1e-15)


def test_an_unused_parameter_makes_a_flat_minimum():
    [minimum] = gdjax.minimize(
        lambda p: jnp.cosh(p[0] - 1), bounds=[(-3, 3)] * 2, starts=100
    ).minima
    assert minimum.flat and minimum.x[0] == approx(1)


@given(st.lists(st.integers(0, 2**64 - 1), min_size=1), st.integers(0, 100))
def test_distinct_agrees_with_sorting(values, seed):
    keys = np.random.default_rng(seed).choice(np.array(values, np.uint64), 300)
    firsts, own = grouping.distinct(keys)
    assert sorted(keys[firsts]) == np.unique(keys).tolist() and (keys[firsts][own] == keys).all()


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_merging_recovers_the_places_that_points_scatter_around(seed, size):
    generator = np.random.default_rng(seed)
    places = generator.integers(0, 4, (200, size + 1))
    x = places[:, 1:] + generator.uniform(-1e-7, 1e-7, (200, size))
    zeros = np.zeros(200)
    points = grouping.Minima(
        places[:, 0], x, generator.random(200), zeros, 2e-7 + 0 * x, *[zeros > 0] * 2, x[:, :0]
    )
    merged, row = grouping.merge(points)
    assert len(merged.x) == len(np.unique(places, axis=0))
    assert (merged.cell[row] == places[:, 0]).all() and (
        merged.x[row].round() == places[:, 1:]
    ).all()
