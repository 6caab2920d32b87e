"""What a model's structure says about its parameters, before any fitting.

Terms that are added have like sizes, the argument of `exp` or `sin` is near one, and the output is
like y. In logarithms those are linear equations, whose solution is each parameter's typical size
in whatever units the data has. A parameter that is subtracted from x is a position, and one
inside a sine is a frequency or a phase. What cannot be read tells nothing.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn
from numpy.typing import ArrayLike

from gdjax.problem.jaxprs import interpret
from gdjax.problem.objective import Objective
from gdjax.problem.precision import precision
from gdjax.problem.primitives import INDEXING, REARRANGING, names
from gdjax.problem.program import Data, Program

_SAME_SIZE = (REARRANGING - {"split", "unstack", "pad", "rev"}) | INDEXING
_SAME_SIZE |= names("neg abs convert_element_type real imag conj copy reduce_max reduce_min")
_MEETINGS = names("add sub max min lt le gt ge complex atan2 select_n")
_NEAR_ONE = names("exp expm1 log1p sin cos tan tanh sinh cosh logistic erf erfc atan asin acos")
_NEAR_ONE |= {"asinh", "lgamma"}
# The commonest steps on data alone, for which JAX would compile.
_NUMPY = {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative}
_NUMPY |= {name: getattr(np, name) for name in names("add exp log sqrt sin cos")}


_LARGEST_LOG = 690  # of a typical size, which leaves draws some room below the largest float


@dataclass(frozen=True)
class _Size:
    """log|value| is about `powers` @ log|parameters| + `widths` @ log(their shares) + `rest`.

    A position's share is that of the data over which its peak or step extends.
    """

    powers: np.ndarray
    widths: np.ndarray
    rest: float = 0.0
    data: Any = 1.0  # the factor that holds no parameter
    terms: tuple["_Size", ...] = ()  # if it is a sum
    steep: bool = False  # it has a factor with a parameter in the exponent

    @property
    def lone(self) -> int | None:
        found = np.flatnonzero(self.powers)
        return int(found[0]) if len(found) == 1 and not self.terms else None


class Frequency(NamedTuple):
    one_turn: float  # the value at which the data spans one turn
    power: float  # of the parameter in the angle
    along: np.ndarray  # each row's share of the way through the angles


@dataclass
class Roles:
    """By leaf of the layout."""

    typical: np.ndarray
    narrowing: np.ndarray  # (position, leaf): the power of the position's share in the leaf's size
    parts: set[frozenset[int]]  # the leaves of each product or function in the model
    positions: dict[int, np.ndarray] = field(default_factory=dict)  # the values it is set against
    # For each row, the value at which a difference or a logarithm is zero there, as in 1 - x/f0.
    crossings: dict[int, np.ndarray] = field(default_factory=dict)
    phases: dict[int, float] = field(default_factory=dict)  # the value of one turn
    frequencies: dict[int, Frequency] = field(default_factory=dict)
    rates: set[int] = field(default_factory=set)  # the faster an exponential, the larger
    prefactors: set[int] = field(default_factory=set)  # they only offset an exponential's size

    def shaping(self, leaf: np.ndarray, among: np.ndarray) -> list[int]:
        """Those of the flat parameters `among` that whole turns of a wave leave alone."""
        waves = {*self.phases, *self.frequencies, *(self.positions if self.frequencies else ())}
        return [int(at) for at in among if leaf[at] not in waves]

    def companions(self, leaf: int, rivals: Collection[int]) -> set[int]:
        """The leaves that shape the same part of the model as `leaf`, and apart from `rivals`."""
        own = [part for part in self.parts if leaf in part and part.isdisjoint(rivals)]
        return {leaf}.union(*own)


def log_size(values: ArrayLike) -> float:
    sizes = np.abs(np.asarray(values).ravel()[:: 1 + np.size(values) // 1000]).astype(float)
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.log(np.median(sizes))) if sizes.size else np.nan


def _varying(values: ArrayLike) -> np.ndarray | None:
    values = np.real(np.ravel(values))
    return values if np.isfinite(values).any() and np.ptp(values[np.isfinite(values)]) else None


class _Reader:
    def __init__(self, leaves: int, parts: set[frozenset[int]]) -> None:
        self.one = _Size(np.zeros(leaves), np.zeros(leaves))
        self.roles = Roles(np.ones(leaves), np.zeros((leaves, leaves)), parts)
        self.equations: list[np.ndarray] = []
        self.in_arguments: set[int] = set()

    def size(self, fact: Any) -> _Size | None:
        if fact is None or isinstance(fact, _Size):
            return fact
        rest = log_size(fact)
        return None if np.isnan(rest) else replace(self.one, rest=rest, data=1.0 * fact)

    def equate(self, left: _Size | None, right: _Size | None, weight: float = 1.0) -> None:
        if left and right:
            parts = left.powers - right.powers, right.widths - left.widths, [right.rest - left.rest]
            self.equations.append(weight * np.concatenate(parts))

    def cross(self, own: _Size, other: _Size) -> None:
        if (leaf := own.lone) is None or other.powers.any():
            return
        if 1 in (np.size(own.data), np.size(other.data)):
            values = _varying((other.data / own.data) ** (1 / own.powers[leaf]))
            if values is not None and np.isfinite(values).mean() > 0.9:
                self.roles.crossings[leaf] = values

    def meet(self, name: str, sizes: list[_Size]) -> _Size | None:
        if len(sizes) < 2:
            return sizes[0] if sizes else None
        self.equate(sizes[0], sizes[1])
        for own, other in sizes[:2], sizes[1::-1]:
            if (leaf := own.lone) is None:
                continue
            if other.steep:
                self.roles.prefactors.add(leaf)
            if own.powers[leaf] == 1 and np.size(own.data) == 1 and not other.powers.any():
                values = _varying(other.data / own.data * (-1 if name == "add" else 1))
                if values is not None:
                    self.roles.positions[leaf] = values[np.isfinite(values)]
                    self.roles.crossings[leaf] = values
                    data = np.real(other.data)
                    spread = self.size(data - np.mean(data[np.isfinite(data)]))
                    return spread and replace(spread, widths=own.powers)
            if name == "sub":
                self.cross(own, other)
        fuller = max(sizes, key=lambda size: (not size.powers.any(), size.rest))
        terms = tuple(term for size in sizes for term in size.terms or (size,))
        return replace(fuller, terms=terms[:16], steep=False)

    def argument(self, name: str, size: _Size) -> None:
        """What being inside the function `name` says of a parameter."""
        for term in size.terms or (size,):
            self.in_arguments.update(np.flatnonzero(term.powers).tolist())
            if (leaf := term.lone) is None:
                continue
            power, data = term.powers[leaf], _varying(term.data)
            if name == "log":
                self.cross(term, self.one)
            elif name in ("exp", "expm1") and data is not None and power > 0:
                self.roles.rates.add(leaf)
            elif name in ("sin", "cos") and data is None and size.terms and power == 1:
                self.roles.phases[leaf] = 2 * np.pi / np.max(np.abs(term.data))
            elif name in ("sin", "cos") and data is not None and np.isfinite(data).all():
                one_turn = (2 * np.pi / np.ptp(data)) ** (1 / power)
                known = self.roles.frequencies.get(leaf)
                if known is None or (one_turn / known.one_turn) ** power > 1:  # the fundamental
                    along = (data - data.min()) / np.ptp(data)
                    self.roles.frequencies[leaf] = Frequency(one_turn, power, along)

    def product(self, first: _Size, second: _Size, sign: int) -> _Size:
        alike = np.size(first.data) == 1 or np.shape(second.data) in ((), np.shape(first.data))
        found = _Size(
            first.powers + sign * second.powers,
            first.widths + sign * second.widths,
            first.rest + sign * second.rest,
            first.data * np.power(second.data, float(sign)) if alike else 1.0,
            steep=first.steep or second.steep,
        )
        if found.steep:
            self.roles.prefactors.update(np.flatnonzero(found.powers).tolist())
        return found

    def rule(self, equation: JaxprEqn, facts: list[Any]) -> Any:
        name, settings = equation.primitive.name, equation.params
        if all(isinstance(fact, np.ndarray) for fact in facts):
            return _computed(equation, facts)
        sizes = [self.size(fact) for fact in facts]
        first = sizes[0]
        if name in _MEETINGS:
            return self.meet(name, [size for size in sizes[name == "select_n" :] if size])
        if name in _NEAR_ONE or name == "log":
            self.equate(first, self.one, 0.1 if name == "log" else 1)
            if first and not first.steep:
                self.argument(name, first)
            return replace(self.one, steep=name in ("exp", "expm1", "sinh", "cosh"))
        if name == "pow" and not (isinstance(facts[1], np.ndarray) and facts[1].size == 1):
            self.equate(sizes[1], self.one, 3)
            self.equate(first, self.one, 0.5)
            for size in filter(None, sizes):
                self.argument(name, size)
            return replace(self.one if first is None or first.powers.any() else first, steep=True)
        if first is None or name in _SAME_SIZE:
            return first
        power = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2, "cbrt": 1 / 3}.get(name)
        power = facts[1].item() if name == "pow" else settings.get("y", power)
        if isinstance(power, int | float):
            logs = power * first.powers, power * first.widths, power * first.rest
            return _Size(*logs, np.abs(first.data) ** power, steep=first.steep)
        if name in ("mul", "div", "dot_general") and (second := sizes[1]):
            return self.product(first, second, -1 if name == "div" else 1)
        return None


def _constant(value: Any) -> np.ndarray | None:
    dtype = getattr(value, "dtype", np.dtype(float))
    return np.asarray(value) if isinstance(dtype, np.dtype) and dtype.kind in "biufc" else None


def _computed(equation: JaxprEqn, values: list[np.ndarray]) -> np.ndarray | None:
    """A step on data alone."""
    name, settings = equation.primitive.name, equation.params
    output: Any = equation.outvars[0].aval if equation.outvars else None
    if equation.primitive.multiple_results or not isinstance(output.dtype, np.dtype):
        return None
    if name == "convert_element_type":
        return values[0].astype(output.dtype)
    if name in _NUMPY and output.dtype.kind in "fc":
        return np.asarray(_NUMPY[name](*values), output.dtype)
    if name == "integer_pow" and output.dtype.kind in "fc":
        return np.asarray(values[0] ** float(settings["y"]), output.dtype)
    try:
        return _constant(equation.primitive.bind(*values, **settings))
    except Exception:  # it cannot run by itself, which says nothing against the model
        return None


def _parts(program: Program, leaves: int) -> set[frozenset[int]]:
    found: set[frozenset[int]] = set()

    def rule(equation: JaxprEqn, given: list[frozenset[int]]) -> frozenset[int]:
        used = frozenset[int]().union(*given)
        if equation.primitive.name not in REARRANGING | {"add", "sub", "convert_element_type"}:
            found.add(used)
        return used

    inputs = [frozenset({at} if at < leaves else ()) for at in range(len(program.jaxpr.invars))]
    interpret(program.jaxpr, inputs, rule, lambda _: frozenset(), frozenset(range(leaves)))
    return found


def read_roles(objective: Objective, inputs: Data, heights: np.ndarray) -> Roles:
    """`inputs` are the program's beyond the parameters, and `heights` the sizes of its output."""
    program, leaves = objective.program, len(objective.layout.shapes)
    reader = _Reader(leaves, _parts(program, leaves))
    facts: list[Any] = [replace(reader.one, powers=own) for own in np.eye(leaves)]
    facts += map(_constant, program.spread(inputs))
    with precision(objective.dtype), np.errstate(all="ignore"):
        [output] = interpret(program.jaxpr, facts, reader.rule, _constant, None)
    reader.equate(reader.size(output), reader.size(heights))
    # What the equations leave open stays near one.
    system = np.array([*reader.equations, *(1e-4 * np.eye(leaves, 2 * leaves + 1))])
    logs = np.linalg.lstsq(system[:, :leaves], system[:, leaves:])[0]
    largest = min(_LARGEST_LOG, np.log(np.finfo(objective.dtype).max) - 12)
    # A width that all peaks share narrows as much as they do together.
    narrowing = np.where(np.abs(logs[:, :-1].T) > 0.01, logs[:, :-1].sum(axis=1), 0)
    typical = np.exp(np.clip(logs[:, -1], -largest, largest))
    prefactors = reader.roles.prefactors - reader.in_arguments
    return replace(reader.roles, typical=typical, narrowing=narrowing, prefactors=prefactors)
