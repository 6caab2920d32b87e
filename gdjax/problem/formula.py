"""Formulas: parsed against a fixed list of functions and operators, and never run as Python."""

import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest

MAX_LENGTH = 20_000
MAX_NESTING = 100
Operation = Callable[..., Any]  # on the user's numbers and arrays


def _special(name: str) -> Operation:
    def call(*values: Array) -> Array:
        from jax.scipy import special  # slow to import, and seldom needed

        return getattr(special, name)(*values)

    return call


_UNARY = (
    "exp expm1 log log2 log10 log1p sqrt cbrt abs sign floor ceil sin cos tan sinc sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh asin acos atan asinh acosh atanh "
    "real imag conj angle sum mean"
)
_BINARY = "minimum", "maximum", "arctan2", "atan2", "hypot"
FUNCTIONS: dict[str, tuple[int, Operation]] = {
    **{name: (1, getattr(jnp, name)) for name in _UNARY.split()},
    **{name: (1, _special(name)) for name in ("erf", "erfc", "gamma", "gammaln", "expit", "i0")},
    **{name: (2, getattr(jnp, name)) for name in _BINARY},
    **{"ln": (1, jnp.log), "min": (2, jnp.minimum), "max": (2, jnp.maximum)},
    "where": (3, lambda condition, yes, no: jnp.where(condition != 0, yes, no)),
}


def _power(base: Array, exponent: Array | float) -> Array:
    whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) <= 1024
    return base ** (int(exponent) if whole else exponent)


def _comparison(compare: Operation) -> Operation:
    return lambda left, right: jnp.where(compare(left, right), 1.0, 0.0)


_COMPARISONS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
_OPERATORS: dict[str, tuple[int, Operation]] = {
    **{sign: (1, _comparison(getattr(operator, name))) for sign, name in _COMPARISONS.items()},
    **{"+": (2, operator.add), "-": (2, operator.sub), "*": (3, operator.mul)},
    **{"/": (3, operator.truediv), "**": (5, _power), "^": (5, _power)},
}
MAX_INDEX = 1_000_000
_SIGN_BINDING = 4  # -x**2 is -(x**2)
_TYPOGRAPHY = str.maketrans({"−": "-", "×": "*", "·": "*", "²": "^2 ", "³": "^3 ", "π": "pi"})
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j?)"
    r"|(?P<name>[^\W\d]\w*)|(?P<sign>\*\*|[<>=!]=|\S)"
)

Instruction = str | float | complex | tuple[int, Operation]


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. `names` are its variables and parameters, in order of appearance."""

    text: str
    names: tuple[str, ...]
    postfix: tuple[Instruction, ...]
    lengths: Mapping[str, int]  # the least that the indexed names can have

    def __call__(self, values: Mapping[str, Any]) -> Any:
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for item in self.postfix:
                if isinstance(item, tuple):
                    count, function = item
                    stack[-count:] = [function(*stack[-count:])]
                else:
                    stack.append(values[item] if isinstance(item, str) else np.asarray(item)[()])
        return stack[0]


class _Parser:
    """Precedence climbing, from tokens to postfix."""

    def __init__(self, text: str, key: str) -> None:
        self.text, self.key = text.translate(_TYPOGRAPHY), key
        self.tokens = list(_TOKEN.finditer(self.text))
        self.at = 0
        self.postfix: list[Instruction] = []
        self.lengths: dict[str, int] = {}

    def fail(self, problem: str) -> NoReturn:
        column = self.tokens[self.at].start() if self.at < len(self.tokens) else len(self.text)
        before = " ".join(self.text[max(0, column - 40) : column].splitlines())
        after = " ".join(self.text[column : column + 30].splitlines())
        pointed = f"\n  {before}{after}\n  {' ' * len(before)}^"
        raise Error(f"In the formula, {problem}{pointed}", self.key)

    def peek(self, ahead: int = 0) -> str:
        return self.tokens[self.at + ahead][0] if self.at + ahead < len(self.tokens) else ""

    def accept(self, sign: str) -> bool:
        found = self.peek() == sign
        self.at += found
        return found

    def expect(self, sign: str) -> None:
        """Take `sign`, which must follow a complete expression; "" is the end."""
        found = self.peek()
        if self.accept(sign):
            return
        if found == "=":
            self.fail("'=' is not allowed. Give only the right-hand side.")
        if found == ".":
            self.fail("'.' is not allowed. Write exp(x), without a module's name.")
        if found == "(" or found[:1].isalnum():
            self.fail(f"an operator is missing before {found!r}. Write 2*x, not 2x.")
        self.fail(f"{found!r} is not allowed here." if found else f"a {sign!r} is missing.")

    def expression(self, binding: int, depth: int) -> None:
        if depth > MAX_NESTING:
            self.fail(f"the nesting is deeper than the limit of {MAX_NESTING}.")
        self.operand(depth)
        while (sign := self.peek()) in _OPERATORS and _OPERATORS[sign][0] >= binding:
            own, function = _OPERATORS[sign]
            self.at += 1
            self.expression(own if function is _power else own + 1, depth + 1)
            self.postfix.append((2, function))
            if sign in _COMPARISONS and self.peek() in _COMPARISONS:
                self.fail("comparisons cannot be chained. Write (a < x)*(x < b).")

    def operand(self, depth: int) -> None:
        token = self.peek()
        kind = self.tokens[self.at].lastgroup if token else None
        if self.accept("-") or self.accept("+"):
            self.expression(_SIGN_BINDING, depth + 1)
            self.postfix.append((1, operator.neg if token == "-" else operator.pos))
        elif self.accept("("):
            self.expression(0, depth + 1)
            self.expect(")")
        elif kind == "number":
            self.postfix.append(complex(token) if token.endswith("j") else float(token))
            self.at += 1
        elif kind == "name" and self.peek(1) == "(":
            self.call(token, depth)
        elif kind == "name":
            self.postfix.append(math.pi if token == "pi" else token)
            self.at += 1
            while self.peek() == "[" and self.peek(1).isdecimal() and self.peek(2) == "]":
                index = int(self.peek(1)[:18])
                if index >= MAX_INDEX:
                    self.fail(f"an index is past the limit of {MAX_INDEX:,}.")
                self.lengths[token] = max(self.lengths.get(token, 0), index + 1)
                self.postfix.append((1, operator.itemgetter(index)))
                self.at += 3
        else:
            self.fail(f"a number or a name is missing{f' before {token!r}' if token else ''}.")

    def call(self, name: str, depth: int) -> None:
        if name not in FUNCTIONS:
            self.fail(f"{name!r} is no function (a product needs a *). {suggest(name, FUNCTIONS)}")
        self.at += 2
        count = 0
        while not count or self.accept(","):
            self.expression(0, depth + 1)
            count += 1
        if count != FUNCTIONS[name][0]:
            self.fail(f"{name} takes {FUNCTIONS[name][0]} argument(s), not {count}.")
        self.expect(")")
        self.postfix.append(FUNCTIONS[name])


@functools.lru_cache(maxsize=256)
def parse(text: str, key: str) -> Formula:
    """Parse the formula that was given as the argument `key`."""
    if len(text) > MAX_LENGTH:
        cause = f"The formula has {len(text):,} characters, past the limit of {MAX_LENGTH:,}."
        raise Error(f"{cause} Write it as a Python function over arrays.", key)
    parser = _Parser(text, key)
    parser.expression(0, 0)
    parser.expect("")
    names = dict.fromkeys(item for item in parser.postfix if isinstance(item, str))
    return Formula(text, tuple(names), tuple(parser.postfix), parser.lengths)
