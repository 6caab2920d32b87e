"""Formulas: parsed against a fixed list of functions and operators, and never run as Python."""

import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.problem import special

MAX_LENGTH = 20_000
MAX_NESTING = 100
Operation = Callable[..., Any]  # on the user's numbers and arrays


def _of_jax(name: str) -> Operation:
    def call(*values: Array) -> Array:
        import jax.scipy.special  # slow to import, and seldom needed

        return getattr(jax.scipy.special, name)(*values)

    return call


_UNARY = (
    "exp expm1 log log2 log10 log1p sqrt cbrt abs sign floor ceil sin cos tan sinc sinh cosh tanh "
    "arcsin arccos arctan arcsinh arccosh arctanh asin acos atan asinh acosh atanh "
    "real imag conj angle sum mean"
)
_BINARY = "minimum", "maximum", "arctan2", "atan2", "hypot"
FUNCTIONS: dict[str, tuple[int, Operation]] = {
    **{name: (1, getattr(jnp, name)) for name in _UNARY.split()},
    **{
        name: (1, _of_jax(name))
        for name in ["erf", "erfc", "erfcx", "gamma", "gammaln", "expit", "i0"]
    },
    **{name: (1, getattr(special, name)) for name in ("wofz", "lambertw", "j0", "j1")},
    **{"gammainc": (2, _of_jax("gammainc")), "voigt": (3, special.voigt)},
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
_TYPOGRAPHY |= str.maketrans(
    {"\u2013": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"'}
)
_TYPOGRAPHY |= str.maketrans({"≤": "<=", "≥": ">="})
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?j?)"
    r"""|(?P<label>(?<=\[)\s*(?:'.*?'|".*?")(?=\s*\]))"""
    r"|(?P<name>[^\W\d]\w*)|(?P<sign>\*\*|[<>=!]=|\S)"
)
_SLICE = re.compile(r"\s*\[\s*(-?[0-9]{1,7})?\s*:\s*(-?[0-9]{1,7})?\s*\]")


class OfGroup(NamedTuple):
    """As in ec50['A']."""

    name: str
    label: str


Instruction = str | float | complex | OfGroup | tuple[int, Operation]
Functions = tuple[tuple[str, Operation], ...]  # more of them, by name


def as_typed(label: object) -> str:
    """A group's label, as it reads in a formula."""
    return str(label).translate(_TYPOGRAPHY).strip()


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula. `names` are its variables and parameters, in order of appearance."""

    text: str
    names: tuple[str, ...]
    postfix: tuple[Instruction, ...]
    lengths: Mapping[str, int]  # the least that the indexed names can have
    calls: tuple[str, ...] = ()  # of the further functions that it was parsed with

    def __call__(self, values: Mapping[Any, Any]) -> Any:
        """`values` go by name, and by `OfGroup` where the formula has labels."""
        stack: list[Any] = []
        with np.errstate(all="ignore"):
            for item in self.postfix:
                if isinstance(item, str | OfGroup):
                    stack.append(values[item])
                elif isinstance(item, tuple):
                    count, function = item
                    stack[-count:] = [function(*stack[-count:])]
                else:
                    stack.append(np.asarray(item)[()])
        return stack[0]


class _Parser:
    """Precedence climbing, from tokens to postfix."""

    def __init__(self, text: str, key: str, functions: Functions) -> None:
        if len(text) > MAX_LENGTH:
            cause = f"The formula has {len(text):,} characters, past the limit of {MAX_LENGTH:,}."
            raise Error(f"{cause} Write it as a Python function over arrays.", key)
        self.source, self.text, self.key = text, text.translate(_TYPOGRAPHY), key
        self.functions, self.calls = dict(functions), list[str]()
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
        if found == "[":
            self.fail("an index is a number, a slice, or a group's label in quotes, as in k['A'].")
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
            if self.peek() == "[" and self.peek(1) and self.tokens[self.at + 1]["label"]:
                if self.key not in ("derived", "constraints"):
                    self.fail("a group's label can stand only in derived or constraints.")
                self.postfix[-1] = OfGroup(token, self.peek(1).strip()[1:-1].strip())
                self.at += 3
            while self.peek() == "[" and self.peek(1).isdecimal() and self.peek(2) == "]":
                index = int(self.peek(1)[:18])
                if index >= MAX_INDEX:
                    self.fail(f"an index is past the limit of {MAX_INDEX:,}.")
                self.lengths[token] = max(self.lengths.get(token, 0), index + 1)
                self.postfix.append((1, operator.itemgetter(index)))
                self.at += 3
            if part := _SLICE.match(self.text, self.tokens[self.at - 1].end()):
                limits = (int(limit) if limit else None for limit in part.groups())
                self.postfix.append((1, operator.itemgetter(slice(*limits))))
                self.at += len(_TOKEN.findall(part[0]))
        else:
            self.fail(f"a number or a name is missing{f' before {token!r}' if token else ''}.")

    def call(self, name: str, depth: int) -> None:
        if name not in (known := [*FUNCTIONS, *self.functions]):
            self.fail(f"{name!r} is no function (a product needs a *). {suggest(name, known)}")
        self.at += 2
        count = 0
        while not count or self.accept(","):
            self.expression(0, depth + 1)
            count += 1
        wanted, function = FUNCTIONS.get(name) or (count, self.functions[name])
        if count != wanted:
            self.fail(f"{name} takes {wanted} argument(s), not {count}.")
        if name not in FUNCTIONS:
            self.calls.append(name)
            try:
                (signature := inspect.signature(function)).bind(*range(count))
            except TypeError:
                self.fail(f"{name} takes {', '.join(signature.parameters)}, not {count} values.")
        self.expect(")")
        self.postfix.append((count, function))

    def finished(self) -> Formula:
        """What has been read since the last one."""
        postfix, self.postfix = tuple(self.postfix), []
        named = (item.name if isinstance(item, OfGroup) else item for item in postfix)
        names = dict.fromkeys(item for item in named if isinstance(item, str))
        lengths = {name: self.lengths[name] for name in names if name in self.lengths}
        return Formula(self.source, tuple(names), postfix, lengths, tuple(self.calls))


@functools.lru_cache(maxsize=256)
def parse(text: str, key: str, functions: Functions = ()) -> Formula:
    """Parse the formula that was given as the argument `key`."""
    parser = _Parser(text, key, functions)
    parser.expression(0, 0)
    parser.expect("")
    return parser.finished()


class Relation(NamedTuple):
    """As in 0 <= x + y <= 1."""

    sides: tuple[Formula, ...]
    signs: str  # one of <, > and = between each two


@functools.lru_cache(maxsize=1024)
def parse_relation(text: str, key: str, functions: Functions = ()) -> Relation:
    parser, sides, signs = _Parser(text, key, functions), [], ""
    while True:
        parser.expression(_OPERATORS["+"][0], 0)
        sides.append(parser.finished())
        if (sign := parser.peek()) == "!=" or not (sign or signs):
            parser.fail("a constraint needs <=, >= or ==, as in x + y <= 1.")
        if sign in ("and", "&", ",", ";"):
            parser.fail("a constraint is one comparison. Give each of them by itself.")
        if sign not in ("=", *_COMPARISONS):
            parser.expect("")
            return Relation(tuple(sides), signs)
        parser.at, signs = parser.at + 1, signs + sign[0]
