"""Correct digits against published answers. `python -m benchmarks fits` runs the whole sets."""

import numpy as np
import pytest

import gdjax
from benchmarks.problems import nist, science

HARDEST = ["BoxBOD", "Gauss3", "Lanczos1", "MGH10", "MGH17"]


@pytest.mark.parametrize("name", HARDEST)
def test_nist_nonlinear_from_both_starts_and_from_none(name, reference_data):
    problem = next(problem for problem in nist.nonlinear() if problem.name == name)
    for guess in problem.starts:
        found = gdjax.fit(problem.formula, problem.x, problem.y, guess=guess)
        assert found.success and nist.digits(found.params, problem.certified) >= 9
        assert nist.digits(found.stderr, problem.stderr) >= (2 if name == "Lanczos1" else 6)
    found = gdjax.fit(problem.formula, problem.x, problem.y)
    assert found.success and found.rss <= problem.rss * (1 + 1e-6) + 1e-22


def test_nist_linear_matches_qr(reference_data):
    for problem in nist.linear():
        ours = gdjax.fit(**problem.arguments()).to_frame()
        assert (
            nist.digits(ours["value"].to_numpy(), problem.certified)
            >= nist.digits(problem.by_qr(), problem.certified) - 1
        )
        assert nist.digits(ours["stderr"].to_numpy(), problem.stderr) >= 6


@pytest.mark.parametrize("name", ["three_lorentzians", "two_tones", "arrhenius", "planck"])
def test_models_in_natural_units_need_no_guess(name):
    case = next(case for case in science.CASES if case.name == name)
    y = case.data(7)
    found = gdjax.fit(case.formula, case.x, y)
    assert found.success and found.rss <= np.sum((y - case.predict(case.truth)) ** 2)
