"""Every registered method is enrolled here."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.optimize import lsq_linear

import gdjax
from gdjax.methods import optimizers
from gdjax.methods.choice import METHODS
from gdjax.problem.costs import rosenbrock

START = {"u": np.array([1.0, -2.0]), "v": np.array(0.5)}


def cost(x):
    return jnp.sum((x["u"] - 0.3) ** 4) + 3 * jnp.sum(x["v"] - x["u"][0]) ** 2


def by_hand(optimizer, steps):
    optimizer = optax.with_extra_args_support(optimizer)
    start = jax.tree.map(np.atleast_1d, START)

    def step(_, state):
        value, slope = jax.value_and_grad(cost)(state[0])
        update, memory = optimizer.update(slope, state[1], state[0], value=value)
        return jax.tree.map(lambda x, u: jnp.clip(x + u, -2, 1), state[0], update), memory

    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        state = jax.jit(lambda: jax.lax.fori_loop(0, steps, step, (start, optimizer.init(start))))()
        return jax.tree.map(np.asarray, state[0])


def ends(**options):
    runs = gdjax.minimize(cost, START, bounds=(-2, 1), max_steps=7, tol=0, **options).runs
    assert runs.steps[0] == 7 and runs.status[0] == "max_steps"
    return np.append(runs.x["u"], runs.x["v"])


@pytest.mark.filterwarnings("ignore:.* is deprecated")
@pytest.mark.parametrize("name", optimizers.optimizers())
def test_each_optimizer_by_name_takes_its_textbook_steps(name):
    settings = {
        k: v
        for k, v in {"learning_rate": 0.05, "key": 0}.items()
        if k in optimizers.settings_of(name)
    }
    expected = by_hand(optimizers.optimizers()[name](**settings), 7)
    assert ends(method={"name": name, **settings}) == approx(
        np.append(expected["u"], expected["v"]), rel=1e-7
    )


def test_optax_names_its_usual_optimizers():
    assert {"adam", "adamw", "nadam", "rmsprop", "sgd", "lion", "adagrad"} <= set(
        optimizers.optimizers()
    )


def test_objects_chains_and_schedules():
    chain = optax.chain(optax.clip(0.5), optax.adam(optax.cosine_decay_schedule(0.1, 7), b1=0.8))
    expected = by_hand(chain, 7)
    assert ends(method=chain) == approx(np.append(expected["u"], expected["v"]))
    named = ends(method="sgd", learning_rate={"schedule": "cosine_decay", "init_value": 0.01})
    assert named == approx(ends(method="sgd", learning_rate=optax.cosine_decay_schedule(0.01, 7)))
    with pytest.raises(gdjax.Error, match="line search"):
        ends(method=optax.lbfgs())


def test_a_warm_up_from_rate_zero_is_not_convergence():
    schedule = {"schedule": "linear", "init_value": 0.0, "end_value": 0.2, "transition_steps": 10}
    assert gdjax.minimize("(p - 1)**2", 0, method="gd", learning_rate=schedule).runs.x[
        "p"
    ] == approx([1])


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("lm", "sqp")])
def test_each_method_solves_rosenbrock_free_and_against_a_bound(method):
    assert gdjax.minimize(rosenbrock, [-1.2, 1], method=method, bounds=(-9, 9)).runs.x[0] == approx(
        [1, 1]
    )
    held = gdjax.minimize(rosenbrock, [-1.2, 0], method=method, bounds=[(-2, 0.5), (-2, 2)])
    assert held.runs.x[0] == approx([0.5, 0.25]) and held.runs.steps[0] < 60


@pytest.mark.parametrize("method", [name for name in METHODS if name not in ("lm", "sqp")])
@given(seed=st.integers(0, 10**6))
def test_bounded_quadratics_agree_with_scipy(method, seed):
    generator = np.random.default_rng(seed)
    matrix = generator.normal(size=(7, 5)) * 10 ** generator.uniform(-1, 1, 5)
    y = generator.normal(0, 3, 7)
    expected = lsq_linear(matrix, y, (-1, 1), method="bvls", tol=1e-14).x
    result = gdjax.minimize(
        lambda p: jnp.sum((matrix @ p - y) ** 2),
        generator.uniform(-1, 1, 5),
        bounds=(-1, 1),
        method=method,
    )
    assert result.success and result.x == approx(expected, abs=1e-7)


def test_auto_takes_lbfgs_for_many_parameters_and_says_so():
    target = np.linspace(-2, 2, 20_000)

    def smooth(x):
        return jnp.sum(jnp.cosh(x - target))

    result = gdjax.minimize(smooth, np.zeros(20_000), bounds=(-1, 1.5))
    assert result.success and result.x == approx(np.clip(target, -1, 1.5), abs=1e-6)
    assert "lbfgs (chosen by auto)" in str(result)
