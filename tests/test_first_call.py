"""What makes a first call quick must change no answer: the host loop, padded rows, the disk."""

import json
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import gdjax
from gdjax.engine.host_loop import HostLoop
from gdjax.problem.costs import himmelblau

X = np.linspace(0.1, 5, 43)
Y = 3 * np.exp(-0.7 * X) + 1 + np.random.default_rng(0).normal(0, 0.02, 43)
GUESS = [2, 1, 0.5]


def decay(x, a, k, c):
    return a * jnp.exp(-k * x) + c


@pytest.mark.parametrize("method", ["bfgs", "lbfgs", "newton"])
def test_the_host_loop_and_the_fused_pool_take_the_same_steps(method, monkeypatch):
    def runs():
        return gdjax.minimize(himmelblau, bounds=[(-5, 3.2)] * 2, starts=40, method=method).runs

    used, run = [], HostLoop.run
    monkeypatch.setattr(HostLoop, "run", lambda *given: used.append(1) or run(*given))
    on_host = runs()
    assert used
    monkeypatch.setattr(HostLoop, "of", lambda *_: None)
    fused = runs()
    assert on_host.x == approx(fused.x, abs=1e-6) and np.mean(on_host.steps == fused.steps) > 0.8


@pytest.mark.parametrize("guess", [GUESS, None])
def test_a_row_fewer_compiles_nothing_and_counts_only_its_own_rows(guess, compilations):
    gdjax.fit(decay, X, Y, guess=guess)
    compilations()
    fit = gdjax.fit(decay, X[1:], Y[1:], guess=guess)
    assert compilations() == 0
    a, k, c = fit.params.values()
    falling = np.exp(-k * X[1:])
    jacobian = np.stack([falling, -a * X[1:] * falling, falling**0], 1)
    rss = np.sum((a * falling + c - Y[1:]) ** 2)
    errors = np.diag(np.linalg.inv(jacobian.T @ jacobian) * rss / 39) ** 0.5
    assert fit.rss == approx(rss) and list(fit.stderr.values()) == approx(errors)


@pytest.mark.parametrize(
    "of_rows",
    [lambda x: x / len(x), lambda x: x - x.mean(), lambda x: x[::-1], lambda x: jnp.cumsum(x) / 50],
)
def test_a_model_that_sees_all_rows_sees_no_padding(of_rows):
    y = 3 * np.exp(-0.7 * np.asarray(of_rows(X), float)) + 1
    fit = gdjax.fit(lambda x, a, k, c: decay(of_rows(x), a, k, c), X, y, guess=GUESS)
    assert list(fit.params.values()) == approx([3, 0.7, 1], 1e-5)


@pytest.mark.parametrize(
    "by_length",
    [
        lambda x, a, k, c: decay(x[:, int(len(x) > 43)], a, k, c),
        lambda x, a, k, c: decay(x[:, 0], *((a, k, c) if len(x) == 43 else (c, k, a))),
        lambda x, a, k, c: decay(x[:, 0], a, k, c * jnp.ones(2 * len(x)).sum() / 86),
    ],
)
def test_a_model_that_its_length_steers_misleads_neither_itself_nor_the_next(by_length):
    for model in by_length, lambda x, a, k, c: decay(x[:, 0], a, k, c):
        fit = gdjax.fit(model, np.c_[X, 2 * X], 3 * np.exp(-0.7 * X) + 1, guess=GUESS)
        assert list(fit.params.values()) == approx([3, 0.7, 1])


@pytest.mark.parametrize("guess", [GUESS, None])
def test_a_lone_data_set_that_cannot_be_fitted_gets_no_numbers(guess):
    fits = gdjax.fit_many(decay, X, np.append(Y[1:], np.nan)[None], guess=guess)
    assert fits.status == ["non_finite"] and np.isnan(list(fits.params.values())).all()


def test_a_prediction_or_band_of_the_wrong_shape_is_refused():
    fit = gdjax.fit(decay, X, Y, guess=GUESS)
    with pytest.raises(gdjax.Error, match="x is empty"):
        fit.predict([])
    with pytest.raises(gdjax.Error, match="sigma needs one value"):
        fit.band(X, kind="prediction", sigma=[1, 2])


def test_many_fits_of_one_data_set_are_one_fit():
    one, many = gdjax.fit(decay, X, Y, guess=GUESS), gdjax.fit_many(decay, X, Y[None], guess=GUESS)
    for name in one.params:
        assert many.params[name] == approx(one.params[name], 1e-6)
        assert many.stderr[name] == approx(one.stderr[name], 1e-6)


FITS = """
import json, jax, numpy as np, gdjax
compiled = []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
x = np.linspace(0, 5, 20)
fit = gdjax.fit("a*exp(-k*x)", x, 3 * np.exp(-x / 2), guess={"a": 1, "k": 1})
print(json.dumps([fit.params["k"], sum("backend_compile" in event for event in compiled)]))
"""


def test_steps_come_from_disk_and_a_damaged_or_closed_cache_only_costs_time(
    child_environment, tmp_path
):
    def compilations(cache):
        environment = {**child_environment, "XDG_CACHE_HOME": str(cache)}
        done = subprocess.run([sys.executable, "-c", FITS], env=environment, capture_output=True)
        assert not done.stderr
        rate, count = json.loads(done.stdout)
        assert rate == approx(0.5)
        return count

    first, steps = compilations(tmp_path), sorted(tmp_path.glob("gdjax/gdjax-steps/*"))
    steps[0].write_bytes(cut := steps[0].read_bytes()[:100])
    assert compilations(tmp_path) == first - len(steps) + 1 < first
    assert len(steps[0].read_bytes()) > len(cut)
    assert compilations(steps[0]) == first  # no folder can be made in a file, even by root
