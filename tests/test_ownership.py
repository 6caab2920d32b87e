"""A result keeps to what it was computed from, also in another process."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import gdjax

T = np.linspace(0.1, 5, 40)
Y = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.05, 40)
NEW = np.linspace(0, 6, 95)

OFFSETS = {
    "row by row": lambda x, power: 0 * x**power,
    "of all rows": lambda x, power: 0 * jnp.cumsum(x**power),
    "with NumPy on x": lambda x, power: 0 * np.exp(x) ** power,
}


@pytest.mark.parametrize("shape", OFFSETS)
def test_a_fit_keeps_to_what_its_model_captured(shape, tmp_path):
    base, power, y = np.ones(1), 1, Y.copy()

    def model(x, a, k):
        return a * jnp.exp(-k * x) + base[0] + OFFSETS[shape](x, power)

    found = gdjax.fit(model, T, y, guess=[1, 1])
    a, k = found.params.values()
    base += 10
    y *= 5
    wanted = a * np.exp(-k * NEW) + 1
    assert found.predict(NEW) == approx(wanted) and np.mean(found.band(NEW), axis=0) == approx(
        wanted
    )
    assert found.residuals @ found.residuals == approx(found.rss)
    assert gdjax.load(found.save(tmp_path)).residuals == approx(found.residuals)
    assert pickle.loads(pickle.dumps(found)).predict(NEW) == approx(wanted)
    power = 2  # which changes the program, and not just its numbers
    if shape == "of all rows":
        with pytest.raises(gdjax.Error, match="has changed since the fit"):
            found.predict(NEW)
    else:
        assert found.predict(NEW) == approx(wanted)


def test_a_sweep_keeps_to_its_data_and_to_what_its_cost_captured():
    y = Y.copy()
    fits = gdjax.sweep(model="polynomial", x=T, y=y, over={"degree": [1, 2]})
    costs = gdjax.sweep(lambda x: jnp.mean((x - y) ** 2), 0.0, over={"max_steps": [50]})
    y *= 5
    assert fits.result(0).cost == approx(fits.table["cost"][0])
    assert costs.result(0).cost == approx(np.var(Y))
    assert costs.result(0).samples().get("slice_cost", np.zeros(1)).min() < 1.01 * np.var(Y)


@pytest.mark.parametrize(
    "make",
    [
        lambda: gdjax.minimize(lambda p: (p - 2) ** 2, 0.0),
        lambda: gdjax.fit("linear", T, Y),
        lambda: gdjax.fit_many("linear", T, [Y, 2 * Y]),
        lambda: gdjax.compare("polynomial", T, Y, degrees=[1, 2]),
        lambda: gdjax.sweep(model="polynomial", x=T, y=Y, over={"degree": [1, 2]}),
    ],
    ids=["minimize", "fit", "fit_many", "compare", "sweep"],
)
def test_every_result_can_be_pickled(make):
    result = make()
    text, frame, pickled = str(result), result.to_frame(), pickle.dumps(result)
    del result  # and with it a sweep's temporary folder
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert str(copy) == text and copy.to_frame().equals(frame) and copy.plot().axes
    if isinstance(copy, gdjax.Sweep):
        assert copy.result(1).cost == frame["cost"][1]
    elif isinstance(copy, gdjax.Fit):
        assert copy.predict(0.0) == approx(copy.params["intercept"])
