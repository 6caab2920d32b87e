"""Fits under constraints, against the same fits with the constraints tied in."""

import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

import gdjax
from gdjax.fitting import models

ORAL = "a*ka/(ka - ke)*(exp(-ke*x) - exp(-ka*x))"
T = np.linspace(0.25, 24, 14)
WOBBLE = 1 + 0.02 * np.cos(2.4 * np.arange(len(T)))


def oral(x, a, ka, ke):
    return a * ka / (ka - ke) * (jnp.exp(-ke * x) - jnp.exp(-ka * x))


def curve(ka):
    return 10 * ka / (ka - 0.1) * (np.exp(-0.1 * T) - np.exp(-ka * T)) * WOBBLE


@pytest.mark.parametrize(("constraint", "ka"), [("ka > ke", 1.5), ("ke > ka", 0.1)])
def test_a_constraint_chooses_among_twins_with_no_guess(constraint, ka):
    found = gdjax.fit(ORAL, T, curve(1.5), constraints=[constraint])
    assert found.success and found.params["ka"] == approx(ka, rel=0.05)
    assert not found.active and not found.twins and found.dof == 11


def test_errors_are_taken_along_the_active_constraints(tmp_path):
    guess, derived = {"a": 9, "ka": 2, "ke": 0.1}, {"ratio": "ka/ke", "half": "log(2)/ke"}
    held = gdjax.fit(ORAL, T, curve(1.5), guess=guess, constraints="ratio <= 12", derived=derived)
    tied = gdjax.fit(
        ORAL, T, curve(1.5), guess={"a": 9, "ke": 0.1}, tied={"ka": "12*ke"}, derived=derived
    )
    assert held.params == approx(tied.params, rel=1e-6) and held.stderr["ratio"] == 0
    assert held.stderr == approx(tied.stderr, rel=1e-5, abs=1e-9)
    assert (held.dof, held.aic) == (tied.dof, approx(tied.aic))
    assert np.array(held.band(T)) == approx(np.array(tied.band(T)), rel=1e-5)
    loaded = gdjax.load(held.save(tmp_path / "fit"))
    assert loaded.active == ["ratio <= 12"]
    assert "Errors are taken along the constraints that are active: ratio <= 12." in loaded.notes
    refits = loaded.interval(method="bootstrap", samples=100)
    assert refits["ratio"][1] == approx(12, abs=1e-9)


def test_a_registered_model_keeps_to_its_constraints_in_each_group():
    gdjax.register_model("oral", constraints=["ka <= 2"])(oral)
    data = dict(
        x=np.tile(T, 2), y=np.append(curve(1), curve(4)), by=np.repeat(["slow", "fast"], len(T))
    )
    try:
        apart = gdjax.fit("oral", **data, guess={"a": 9, "ka": 1, "ke": 0.2})
        joint = gdjax.fit(
            "oral",
            **data,
            guess=apart.params | {"ke": 0.1},
            shared=["ke"],
            constraints="a['slow'] == a['fast']",
        )
    finally:
        del models.MODELS["oral"]
    assert apart.params["ka"] == approx([1, 2], rel=0.03)
    assert apart.active == [[], ["ka <= 2"]]
    assert np.isnan(apart.stderr["ka"]).tolist() == [False, True]
    assert (
        "Errors are taken along the constraints that are active in 1 group (fast): ka <= 2."
        in apart.notes
    )
    assert joint.active == ["a['slow'] == a['fast']", "ka <= 2 at ['fast']"]
    assert np.ptp(joint.params["a"]) < 1e-12 and joint.dof == 2 * len(T) - 3


def test_an_equality_can_be_what_determines_the_parameters():
    x = dict(zip("uv", np.random.default_rng(0).random((2, len(T))), strict=True))
    y, guess = (x["u"] + 3 * x["v"]) * WOBBLE, {"s": 1, "p": 0.2, "q": 0.2}
    found = gdjax.fit("s*(p*u + q*v)", x, y, guess=guess, constraints="p + q == 1")
    (p, q), [rss], *_ = np.linalg.lstsq(design := np.column_stack(list(x.values())), y)
    assert found.params == approx({"s": p + q, "p": p / (p + q), "q": q / (p + q)}, rel=1e-6)
    variance = np.linalg.inv(design.T @ design).sum() * rss / (len(y) - 2)
    assert found.stderr["s"] == approx(variance**0.5, rel=1e-6) and found.dof == len(y) - 2


def test_a_fit_that_cannot_meet_its_constraints_is_no_success():
    guess = {"a": 9, "ka": 2, "ke": 0.1}
    found = gdjax.fit(
        ORAL, T, curve(1.5), guess=guess, bounds={"ka": (0, 3)}, constraints="ka >= 4"
    )
    assert found.status == "infeasible" and not found.success
    assert np.isnan(list(found.stderr.values())).all() and not found.active
    assert "These are in conflict: ka >= 4; the bounds of ka." in found.notes[0]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (dict(constraints="ka > kee"), "names 'kee', which is no parameter. Did you mean 'ke'"),
        (dict(constraints="ka['A'] > 1"), "no by"),
        (dict(constraints="ka > ke", method="lm"), "not to constraints"),
    ],
)
def test_wrong_constraints_are_refused_before_the_search(more, message):
    with pytest.raises(gdjax.Error, match=message):
        gdjax.fit(ORAL, T, curve(1.5), **more)


def test_a_polynomial_in_years_keeps_its_digits_under_constraints():
    years, quadratic = 1990 + 2.0 * np.arange(len(T)), gdjax.models.polynomial(degree=2)
    y = (years - 2000) ** 2 * WOBBLE
    pinned = gdjax.fit(quadratic, years, y, constraints="c0 + c1*2005 + c2*2005^2 == 20")
    [rss] = np.linalg.lstsq(np.vander(years - 2005, 3)[:, :2], y - 20)[1]
    assert pinned.rss == approx(rss) and pinned.dof == len(y) - 2
    idle = gdjax.fit(quadratic, years, y, constraints="c0 + c1*2005 + c2*2005^2 >= 20")
    assert not idle.active and idle.stderr == approx(gdjax.fit(quadratic, years, y).stderr)
    capped = gdjax.fit(quadratic, years, y, constraints="c2 <= 0.5")
    assert capped.at_bound == ["c2"] and capped.params["c2"] == approx(0.5)
