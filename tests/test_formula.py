import contextlib
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gdjax
from gdjax.problem.formula import MAX_LENGTH, MAX_NESTING, parse
from gdjax.problem.problem import build_problem


def value(text, **names):
    return float(parse(text, "cost")(names))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2*x^2", 18),
        ("-x^2", -9),
        ("2^-x", 0.125),
        ("2**x**2", 512),
        ("x - 1 - 1", 1),
        ("12/x/2", 2),
        ("2 × x² − 1e-3", 17.999),
        ("(x > 1) - (x > 5)", 1),
        ("where(x >= 3, pi, 0)", math.pi),
        ("9**9**9**9", math.inf),
    ],
)
def test_operators_bind_as_people_write_them(text, expected):
    assert value(text, x=3.0) == pytest.approx(expected)


def test_a_name_is_a_function_only_when_called():
    formula = parse("gamma*exp(-lambda*x) + e + in", "model")
    assert formula.names == ("gamma", "lambda", "x", "e", "in")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "no function"),
        ("x.real", "'.' is not allowed"),
        ("2x", r"Write 2\*x"),
        ("y = a*x", "right-hand side"),
        ("exq(x)", "Did you mean 'exp'"),
        ("exp(x, 1)", "takes 1"),
        ("(x + 1", "missing"),
        ("0 < x < 1", "chained"),
        ("", "missing"),
        ("(" * (MAX_NESTING + 1) + "x" + ")" * (MAX_NESTING + 1), "nesting"),
        ("-" * 5000 + "x", "nesting"),
        ("x+" * MAX_LENGTH + "x", "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_no_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(gdjax.Error, match=cause):
        parse(text, "cost")


def test_a_long_sum_is_not_nesting():
    assert value("+".join(["x"] * 5000), x=2.0) == 10_000


arithmetic = st.recursive(
    st.sampled_from(["x", "2.5", "3", "1e-1"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from(["+", "-", "*", " - -"]), inner).map("".join),
        inner.map("({})".format),
        inner.map("-({})**2".format),
    ),
    max_leaves=12,
)


@given(arithmetic)
def test_arithmetic_agrees_with_python(text):
    assert value(text, x=0.7) == pytest.approx(eval(text, {"x": 0.7}), abs=1e-9)


@given(st.text("x1e.+-*/^()<=,[] sinπ²j", max_size=20))
def test_any_text_parses_or_is_refused(text):
    try:
        formula = parse(text, "cost")
    except gdjax.Error as failure:
        assert "formula" in str(failure)
    else:
        assert formula.postfix


PIECES = (
    "x a b[0] b [ ] 1 2.5 1e999 0 1j - + * / ^ ** ( ) , < == exp( where( sum( max( gamma( ² π . ="
)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=9).map("".join) | st.text(max_size=12))
def test_any_text_is_a_cost_or_an_error(text):
    with contextlib.suppress(gdjax.Error):
        assert build_problem(text, bounds=(0, 1)).layout.size
