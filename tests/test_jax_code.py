"""Everyday JAX code as a cost or a model: it gives the right answer, and goes on working after."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from jax.scipy import special
from pytest import approx

import gdjax
from gdjax.engine import compiled
from gdjax.engine.batching import each_lane

T = np.linspace(0.1, 5, 40)


def wells(p):
    return (p**2 - 1) ** 2 + p / 10


def in_scan(cost):
    return lambda p: jax.lax.scan(lambda sum_, w: (sum_ + w * cost(p), None), 0 * p, T / T.sum())[0]


def with_own_gradient(cost):
    wrapped = jax.custom_vjp(cost)
    wrapped.defvjp(lambda p: (wrapped(p), p), lambda p, g: (g * jax.grad(cost)(p),))
    return wrapped


def on_the_host(cost):
    return lambda p: jax.pure_callback(lambda value: cost(np.asarray(value)), p, p)


def through_a_reference(cost):
    def stored(p):
        reference = jax.new_ref(jnp.zeros(()))
        reference[...] = cost(p)
        return reference[...]

    return stored


WRAPPERS = [jax.jit, jax.checkpoint, in_scan, with_own_gradient, on_the_host, through_a_reference]


@pytest.mark.parametrize("wrapped", WRAPPERS)
def test_a_wrapped_cost_has_the_same_minima(wrapped):
    minima = gdjax.minimize(wrapped(wells), bounds=(-2, 2), starts=16).minima
    assert [m.x for m in minima] == approx(np.sort(np.roots([4, 0, -4, 0.1]))[[0, 2]], abs=1e-8)
    assert [(m.kind, m.flat) for m in minima] == [("global", False), ("local", False)]


def test_a_checkpoint_does_not_abort_the_process():
    assert gdjax.minimize(jax.checkpoint(lambda p: (p - 1) ** 2), 0.3).x == approx(1)


def test_an_option_that_xla_has_dropped_costs_only_speed(monkeypatch):
    monkeypatch.setattr(compiled, "_cpu_options", lambda *_: {"xla_cpu_long_gone": True})
    assert gdjax.minimize("(p - 2)**2 + (p - 2)**6", 0).x == {"p": approx(2)}


def matrix(p):
    return jnp.array([[p, 1.0], [0.0, -1.0], [0.0, 0.0]])


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        (lambda p: special.gammainc(p, 2.0), scipy.special.gammainc(1.5, 2)),
        (lambda p: special.betainc(p, 2.0, 0.4), scipy.special.betainc(1.5, 2, 0.4)),
        (lambda p: jnp.max(jnp.linalg.eigvals(matrix(p)[:2]).real), 1.5),
        (lambda p: jnp.prod(jnp.linalg.svd(matrix(p))[1]), 1.5),
    ],
    ids=["gammainc", "betainc", "eigvals", "svd"],
)
def test_differences_stand_in_for_a_derivative_that_jax_lacks(value, wanted):
    result = gdjax.minimize(lambda p: (value(p) - wanted) ** 2, 1.0, device="cpu")
    assert result.success and result.x == approx(1.5, abs=1e-7)


def test_a_callback_with_its_own_derivative_keeps_all_64_bits():
    cosh, sinh = (on_the_host(np.errstate(over="ignore")(f)) for f in (np.cosh, np.sinh))
    cost = jax.custom_jvp(lambda p: cosh(p - 1.7e9 - 0.25))
    cost.defjvp(lambda p, change: (cost(*p), sinh(p[0] - 1.7e9 - 0.25) * change[0]))
    assert gdjax.minimize(cost, 1.7e9).x - 1.7e9 == approx(0.25, abs=1e-5)


def indexed(x, a, k):
    return a * jnp.exp(-k * x) * jnp.ones(20)[jnp.arange(len(x)) // 2]


def with_a_key(x, a, k):
    return a * jnp.exp(-k * x) + 0 * jax.random.normal(jax.random.key(0), x.shape)


def with_a_reference(x, a, k):
    reference = jax.new_ref(jnp.zeros_like(x))
    reference[...] = a * jnp.exp(-k * x)
    return reference[...]


def incomplete_beta(x, a, k):
    return a * special.betainc(k, 1.0, jnp.exp(-x))


@pytest.mark.parametrize("model", [indexed, with_a_key, with_a_reference, incomplete_beta])
def test_a_model_that_gdjax_cannot_read_is_fitted_all_the_same(model):
    found = gdjax.fit(model, T, 3 * np.exp(-0.7 * T), bounds={"k": (0.01, 20)})
    assert found.success and found.params == approx({"a": 3, "k": 0.7})


CENTRE = 1.0


def body(total, p):
    return total + (p - CENTRE) ** 2, None


jitted = jax.jit(lambda p: (p - CENTRE) ** 2)


@pytest.mark.parametrize("cost", [lambda p: jax.lax.scan(body, 0 * p, p[None])[0], jitted])
def test_a_global_that_an_inner_function_reads_is_never_stale(cost, monkeypatch, compilations):
    assert gdjax.minimize(cost, 0.0).x == approx(1)
    compilations()
    assert gdjax.minimize(cost, 0.0).x == approx(1) and compilations() == 0
    monkeypatch.setitem(globals(), "CENTRE", 3.0)
    assert gdjax.minimize(cost, 0.0).x == approx(3)


def test_the_users_float32_calls_and_our_float64_ones_leave_each_other_alone():
    times = 1.7e9 + T[:, None]

    def loss(w):
        return jnp.sum((times @ jnp.ones(1) - w) ** 2)

    with pytest.raises(gdjax.Error, match="one real number") as _refusal:  # which holds the trace
        gdjax.minimize(lambda w: times @ jnp.ones(1) - w, 0.0)
    own = jax.jit(loss)
    assert loss(0.0).dtype == own(0.0).dtype == np.float32
    for cost in loss, own:
        assert gdjax.minimize(cost, 1.7e9).x - 1.7e9 == approx(T.mean(), abs=1e-5)
    assert jax.grad(loss)(0.0) == approx(-2 * times.sum())


def test_a_cosine_across_lanes_never_exceeds_one():
    angles = np.pi * np.arange(-2048, 2048) + np.random.default_rng(0).normal(0, 1e-8, 4096)
    with jax.enable_x64(True):
        folded = jax.jit(lambda x: each_lane(lambda a: jnp.arccos(jnp.cos(a)), 4096, x))(angles)
    assert np.asarray(folded) == approx(np.arccos(np.cos(angles)), abs=1e-7)


def test_linear_solves_and_a_vectorized_model():
    def cost(a):
        matrix = jnp.array([[2.0, 0.0], [1.0, 1.0]]) * a
        return (jnp.linalg.solve(matrix, jnp.ones(2))[0] - 1) ** 2

    assert gdjax.minimize(cost, 0.3).x == approx(0.5)
    line = jnp.vectorize(lambda x, a, b: a + b * x)
    assert gdjax.fit(line, T, 3 + 2 * T).params == approx({"a": 3, "b": 2})


def test_a_gradient_that_disagrees_with_the_cost_proves_no_minimum():
    found = gdjax.minimize(lambda a: (a - 1) ** 2 + jax.lax.stop_gradient(a) ** 2, 0.3)
    assert not found.success and found.cost < 0.58  # the start's; where it vanishes, 1
