"""The search that learns, what it calls global, and how it ends."""

import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import gdjax
from benchmarks.problems.rugged import ackley, landscape, rastrigin
from gdjax.interrupts import Deadline
from gdjax.problem import jaxprs, periods
from gdjax.search import budget
from gdjax.search.learning import moves
from gdjax.search.learning.standing import Standing

LATTICE = landscape("rastrigin", 10, 0)


def search(**options):
    return gdjax.minimize(LATTICE.cost, **{"bounds": LATTICE.bounds, **options})


@pytest.fixture
def after_generations(monkeypatch):
    """Has something happen once the search has made so many."""

    def arrange(count, event):
        note, left = Standing.note, iter(range(count, -(10**6), -1))
        monkeypatch.setattr(Standing, "note", lambda *a: (note(*a), next(left) or event()))

    return arrange


def test_a_rotated_lattice_is_solved_and_only_its_best_minima_are_kept(tmp_path):
    result = search()
    assert result.x == approx(LATTICE.lowest, abs=1e-8)
    assert [m.kind for m in result.minima[:2]] == ["global", "local"]
    assert 100 < len(result.minima) <= 1000 and "Could not list all minima" in str(result)
    with jax.enable_x64(True):
        points = np.array([m.x for m in result.minima])
        assert np.abs(jax.vmap(jax.grad(LATTICE.cost))(points)).max() < 1e-6
    # No drawn start reached it, and the runs from earlier ends have no share.
    assert result.minima[0].share == 0 and result.minima[0].count >= 3 and result.unseen > 0.9
    loaded = gdjax.load(result.save(tmp_path))
    assert str(loaded) == str(result) == str(pickle.loads(pickle.dumps(result))) == str(search())
    assert search(seed=1).runs.cost.tolist() != result.runs.cost.tolist()
    [ax] = gdjax.figures.cost_by_time(loaded).axes
    seconds, costs = ax.lines[0].get_data()
    assert (np.diff(seconds) >= 0).all() and (np.diff(costs) <= 0).all()
    assert costs[0] > 10 and costs[-1] == approx(0, abs=1e-9)
    assert ax.get_title(loc="left") + ax.get_title() in str(result)


@pytest.mark.parametrize(("name", "size"), [("steps", 7), ("weierstrass", 7)])
def test_costs_on_which_a_descent_goes_nowhere_are_solved(name, size):
    cost, bounds, _ = landscape(name, size, 0)
    assert gdjax.minimize(cost, bounds=bounds).cost < 1e-8


@pytest.mark.parametrize(("funnel", "width", "gap"), [(rastrigin, 1, 5), (ackley, 2, 1)])
def test_a_funnel_of_half_the_width_is_found_beside_the_wide_one(funnel, width, gap):
    def cost(x, wide, narrow):
        return jnp.minimum(funnel((x - wide) / width) + gap, funnel(2 * (x - narrow) / width))

    for seed in range(3):
        wide, narrow = np.random.default_rng(seed).uniform(-4, 4, (2, 10))
        result = gdjax.minimize(cost, args=(wide, narrow), bounds=LATTICE.bounds, seed=seed)
        assert result.x == approx(narrow)


def test_a_slope_along_a_curved_cusp_is_no_flat_minimum():
    def cost(x, slope):
        return jnp.abs(x @ x - 4) ** 0.25 + slope * jnp.sum(x)

    box = {"bounds": [(-5, 5)] * 4, "starts": 16}
    sloping, level = (gdjax.minimize(cost, args=(slope,), **box) for slope in (0.1, 0.0))
    assert sloping.endings["stalled"] > 12 and not [m for m in sloping.minima if m.cost > -0.39]
    assert [minimum.flat for minimum in level.minima] == [True]


def test_a_fit_says_that_its_time_limit_ended_the_search():
    t = np.linspace(0, 5, 40)
    notes = gdjax.fit("a*exp(-k*x) + c", t, np.exp(-t), time_limit=1e-9).notes
    assert any("stopped at the time limit" in note for note in notes)


def test_learning_keeps_to_bounds_and_fixed_values():
    bounds = [(LATTICE.lowest[0],) * 2, (LATTICE.lowest[1], 5), *LATTICE.bounds[2:]]
    result, (low, high) = search(bounds=bounds), np.transpose(bounds)
    assert result.x == approx(LATTICE.lowest, abs=1e-7)
    assert ((result.runs.x >= low) & (result.runs.x <= high)).all()


def test_a_count_of_starts_stays_independent_and_claims_no_more_than_it_saw():
    result = search(starts=2000)
    assert len(result.runs) == 2000 and result.success and result.cost > 1
    assert result.minima[0].kind == "lowest" and "A lower one may exist" in str(result)


@pytest.mark.parametrize(
    ("starts", "kind"),
    [([1.0], "lowest"), ([1.0, 2, -4], "lowest"), ([1.0] * 3, "lowest"), ([2.0, 3, 4], "global")],
)
def test_global_takes_three_different_starts(starts, kind):
    result = gdjax.minimize("local_vs_global", starts=[start + 0.5 for start in starts])
    assert result.success and result.minima[0].kind == kind


def test_a_fit_is_global_if_it_is_convex_or_draws_agree():
    t = np.linspace(0, 5, 40)
    y = 3 * np.exp(-0.7 * t) + 1 + np.random.default_rng(0).normal(0, 0.05, 40)
    guessed = gdjax.fit("a*exp(-k*x) + c", t, y, guess={"a": 2, "k": 1, "c": 0})
    fits = guessed, gdjax.fit("a*exp(-k*x) + c", t, y), gdjax.fit("a + b*x", t, y)
    assert [fit.search.minima[0].kind for fit in fits] == ["lowest", "global", "global"]


def test_a_search_that_runs_out_of_work_says_that_a_lower_one_may_exist(monkeypatch):
    monkeypatch.setattr(budget, "WORK", 1e8)
    result = search()
    assert result.minima[0].kind == "lowest" and "Stopped at the budget" in str(result)
    assert "time_limit" in " ".join(result.notes)


def test_ctrl_c_keeps_the_best_so_far_and_a_second_one_raises(after_generations):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        after_generations(5, lambda: signal.raise_signal(signal.SIGINT))
        result = search()
        assert result.success and "Stopped by Ctrl-C" in str(result)
        assert result.cost == approx(result.findings.course.cost.min(), rel=1e-6)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        after_generations(5, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
        with pytest.raises(KeyboardInterrupt):
            search()
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("generations", [0, 5])
def test_at_the_time_limit_the_best_so_far_is_judged(generations, monkeypatch, after_generations):
    clock = [0]
    monkeypatch.setattr(
        Deadline, "elapsed", property(lambda self: min(clock[0], self._seconds) / 1.05)
    )
    after_generations(generations, lambda: clock.insert(0, 100))
    result = search(time_limit=100)
    assert "Stopped at the time limit" in str(result) and result.findings.effort.hops < 1000
    assert result.success and result.minima[0].kind == "lowest"


@pytest.mark.parametrize(
    "options", [{"starts": 8}, {"x0": np.zeros(10)}, {"time_limit": 0}, {"time_limit": "soon"}]
)
def test_a_time_limit_that_cannot_apply_is_refused(options):
    with pytest.raises(gdjax.Error, match="time_limit"):
        search(**{"time_limit": 5, **options})


@pytest.mark.parametrize(
    "costly",
    [
        jnp.sort,
        jnp.fft.fft,
        lambda x: jnp.convolve(x, x),
        lambda x: jnp.linalg.eigvalsh(x.reshape(32, 32)),
    ],
)
def test_the_budget_counts_work_that_the_size_of_a_result_does_not_show(costly):
    assert jaxprs.operations(jax.make_jaxpr(costly)(np.ones(1024)).jaxpr) > 30 * 1024


@given(st.integers(0, 99), st.integers(1, 7), st.integers(2, 9))
def test_no_move_carries_anything_from_one_population_to_another(seed, size, members):
    def proposed(other):
        generator = np.random.default_rng(seed)
        points = generator.random((2, members, size)) + np.reshape([0, other], (2, 1, 1))
        population, move = np.indices((2, len(moves.MOVES))).reshape(2, -1)
        fresh = generator.random((len(move), size))
        parents = moves.Parents(points, population, move % members, fresh, 1.0, generator)
        return moves.varied(parents, move)[population == 0]

    assert np.isfinite(proposed(0)).all() and (proposed(0) == proposed(50)).all()


def test_no_minimum_lies_at_a_periodic_bound(run_cli):
    cost, bounds = "(r - 2)^2 - cos(2*phi) - cos(phi)/2", {"phi": (0, 2 * np.pi), "r": (0, 1)}
    result = gdjax.minimize(cost, bounds=bounds, periodic={"phi": True})
    assert [m.x["phi"] for m in result.minima] == approx([0, np.pi], abs=1e-8)
    assert "bound of r;" in " ".join(result.notes)
    assert ((result.runs.x["phi"] >= 0) & (result.runs.x["phi"] < 2 * np.pi)).all()
    assert len(gdjax.minimize(cost, bounds=bounds).minima) == 3
    boxes = "--bounds", "phi=0:2*pi", "--bounds", "r=0:1"
    code, out, _ = run_cli("minimize", cost, *boxes, "--periodic", "phi")
    assert code == 0 and "Found 2 minima" in out


def test_a_periodic_cost_sees_only_one_period_and_a_run_crosses_the_seam():
    def cost(day):
        return jnp.where((day >= 0) & (day <= 365), -jnp.cos(2 * np.pi * (day - 5) / 365), jnp.nan)

    result = gdjax.minimize(cost, 350.0, bounds=(0, 365), periodic=True)
    assert result.x == approx(5) and not result.minima[0].at_bound


@pytest.mark.parametrize(
    ("periodic", "cause"),
    [(True, "needs bounds on both sides"), ("psi", "psi"), (2, "True or False")],
)
def test_a_wrong_periodic_is_named(periodic, cause):
    with pytest.raises(gdjax.Error, match=cause):
        gdjax.minimize("r^2 + cos(phi)", bounds={"phi": (0, 7), "r": (0, None)}, periodic=periodic)


@pytest.mark.parametrize("side", ["1j", "0/0", "2*k"])
def test_a_bound_that_is_no_real_constant_is_refused(side):
    with pytest.raises(gdjax.Error, match="bounds"):
        gdjax.minimize("x^2", bounds=(side, 2))


@given(st.floats(-1e6, 1e6), st.floats(-100, 100), st.floats(0.01, 100))
def test_wrapping_moves_by_whole_periods_into_the_bounds(x, low, width):
    [inside] = periods.wrapped(np.array([x]), (np.array([low]), np.array([low + width])))
    turns = (x - inside) / (low + width - low)
    assert low <= inside < low + width and turns == approx(round(turns), abs=1e-6)


def test_symmetric_copies_share_a_printed_row_and_others_do_not():
    result = gdjax.minimize("six_hump_camel")
    assert len(result.minima) == 6 and str(result).count("2 copies") == 3
    assert f"{result.x[1]:.7f}" in str(result).splitlines()[3]
    assert "copies" not in str(gdjax.minimize("(x - 1)^2*(x - 3.7)^2*(1 + x^2)", bounds=(0, 5)))
    assert str(gdjax.minimize("himmelblau")).count("\n  global") == 4
