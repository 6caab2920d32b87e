"""What a model's structure says about its parameters, before any fitting.

Terms that are added have like sizes, the argument of `exp` or `sin` is near one, and the output is
like y. In logarithms those are linear equations, whose solution is each parameter's typical size
in whatever units the data has. A parameter that is subtracted from x is a position, and one
inside a sine is a frequency or a phase.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jax.extend.core import JaxprEqn

from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Rows
from gdjax.problem.jaxprs import interpret
from gdjax.problem.precision import precision

_SAME_SIZE = frozenset({
    "neg", "abs", "convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "slice",
    "transpose", "real", "imag", "conj", "copy", "reduce_sum", "cumsum", "reduce_max", "reduce_min",
    "concatenate", "stack", "gather", "dynamic_slice",
})  # fmt: skip
_MEETINGS = frozenset({
    "add", "sub", "max", "min", "lt", "le", "gt", "ge", "complex", "atan2", "select_n",
})  # fmt: skip
_NEAR_ONE = frozenset({
    "exp", "expm1", "log1p", "sin", "cos", "tan", "tanh", "sinh", "cosh", "logistic", "erf", "erfc",
    "atan", "asin", "acos", "asinh", "lgamma",
})  # fmt: skip
_NUMPY: dict[str, Any] = {  # the commonest steps on data alone, for which JAX would compile
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "neg": np.negative,
    "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "sin": np.sin, "cos": np.cos,
}  # fmt: skip


@dataclass(frozen=True)
class _Size:
    """log|value| is about `powers` @ log|parameters| + `rest`."""

    powers: np.ndarray
    rest: float = 0.0
    data: Any = 1.0  # the factor that holds no parameter
    terms: tuple["_Size", ...] = ()  # if it is a sum

    @property
    def lone(self) -> int | None:
        found = np.flatnonzero(self.powers)
        return int(found[0]) if len(found) == 1 and not self.terms else None


@dataclass
class Roles:
    """By leaf of the layout."""

    typical: np.ndarray
    positions: dict[int, np.ndarray] = field(default_factory=dict)  # the values it is set against
    phases: dict[int, float] = field(default_factory=dict)  # the value of one turn
    # The value at which the data spans one turn, and the power of the parameter in the angle.
    frequencies: dict[int, tuple[float, float]] = field(default_factory=dict)


def log_size(values: Any) -> float:
    sizes = np.abs(np.asarray(values).ravel()[:: 1 + np.size(values) // 1000]).astype(float)
    sizes = sizes[(sizes > 0) & (sizes < np.inf)]
    return float(np.log(np.median(sizes))) if sizes.size else np.nan


class _Reader:
    def __init__(self, leaves: int) -> None:
        self.one = _Size(np.zeros(leaves))
        self.roles = Roles(np.ones(leaves))
        self.equations: list[np.ndarray] = []

    def size(self, fact: Any) -> _Size | None:
        if fact is None or isinstance(fact, _Size):
            return fact
        rest = log_size(fact)
        return None if np.isnan(rest) else _Size(self.one.powers, rest, fact)

    def equate(self, left: _Size | None, right: _Size | None, weight: float = 1.0) -> None:
        if left and right:
            self.equations.append(
                weight * np.append(left.powers - right.powers, right.rest - left.rest)
            )

    def meet(self, name: str, sizes: list[_Size]) -> _Size | None:
        if len(sizes) < 2:
            return sizes[0] if sizes else None
        self.equate(sizes[0], sizes[1])
        for own, other in sizes[:2], sizes[1::-1]:
            bare = own.lone is not None and own.powers.sum() == 1 and np.size(own.data) == 1
            if bare and own.lone is not None and not other.powers.any() and np.size(other.data) > 1:
                values = (
                    np.real(np.ravel(other.data)) / np.real(own.data) * (-1 if name == "add" else 1)
                )
                if (values := values[np.isfinite(values)]).size and np.ptp(values):
                    self.roles.positions[own.lone] = values
                    return self.size(np.real(other.data) - np.mean(np.real(other.data)))
        fuller = max(sizes, key=lambda size: (not size.powers.any(), size.rest))
        terms = tuple(term for size in sizes for term in size.terms or (size,))
        return _Size(fuller.powers, fuller.rest, fuller.data, terms[:16])

    def turn(self, angle: _Size) -> None:
        for term in angle.terms or (angle,):
            if (leaf := term.lone) is None:
                continue
            if np.size(term.data) == 1 or not np.ptp(np.abs(term.data)):
                if angle.terms and term.powers[leaf] == 1:
                    self.roles.phases[leaf] = 2 * np.pi / np.max(np.abs(term.data))
            else:
                power = term.powers[leaf]
                self.roles.frequencies[leaf] = (
                    (2 * np.pi / np.ptp(np.real(term.data))) ** (1 / power),
                    power,
                )

    def rule(self, equation: JaxprEqn, facts: list[Any]) -> Any:
        name, settings = equation.primitive.name, equation.params
        if all(isinstance(fact, np.ndarray) for fact in facts):
            return self.compute(equation, facts)
        sizes = [self.size(fact) for fact in facts]
        first = sizes[0]
        if name in _MEETINGS:
            return self.meet(name, [size for size in sizes[name == "select_n" :] if size])
        if name in _NEAR_ONE or name == "log":
            self.equate(first, self.one, 0.1 if name == "log" else 1)
            if first and name in ("sin", "cos"):
                self.turn(first)
            return self.one
        if name == "pow" and not (isinstance(facts[1], np.ndarray) and facts[1].size == 1):
            self.equate(sizes[1], self.one, 3)
            self.equate(first, self.one, 0.5)
            return self.one if first is None or first.powers.any() else first
        if first is None or name in _SAME_SIZE:
            return first
        power = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2, "cbrt": 1 / 3}.get(name)
        power = (
            settings["y"] if name == "integer_pow" else facts[1].item() if name == "pow" else power
        )
        if power is not None:
            return _Size(first.powers * power, first.rest * power, np.abs(first.data) ** power)
        if name in ("mul", "div", "dot_general") and (second := sizes[1]):
            sign = -1 if name == "div" else 1
            alike = np.size(first.data) == 1 or np.shape(second.data) in ((), np.shape(first.data))
            data = first.data * np.power(second.data, float(sign)) if alike else 1.0
            return _Size(first.powers + sign * second.powers, first.rest + sign * second.rest, data)
        return None

    def compute(self, equation: JaxprEqn, values: list[np.ndarray]) -> np.ndarray | None:
        name = equation.primitive.name
        if name in _NUMPY:
            return np.asarray(_NUMPY[name](*values))
        if name == "integer_pow":
            return np.asarray(values[0] ** float(equation.params["y"]))
        if name == "convert_element_type":
            return values[0].astype(equation.params["new_dtype"])
        if equation.primitive.multiple_results:
            return None
        return np.asarray(equation.primitive.bind(*values, **equation.params))


def read_roles(regression: Regression) -> Roles:
    objective, setup, _ = regression.traced
    program = objective.program
    leaves = len(objective.layout.shapes)
    rows = Rows(*setup.data)
    reader = _Reader(leaves)

    def constant(value: Any) -> np.ndarray | None:
        return (
            np.asarray(value)
            if isinstance(getattr(value, "dtype", np.dtype(float)), np.dtype)
            else None
        )

    facts = [
        *map(_Size, np.eye(leaves)),
        *map(constant, program.spread([None] * leaves + list(rows.inputs))[leaves:]),
    ]
    with precision(objective.dtype), np.errstate(all="ignore"):
        [output] = interpret(program.jaxpr, facts, reader.rule, constant)
    y = np.abs(np.asarray(rows.y))
    reader.equate(
        reader.size(output), reader.one if objective.loss.logit else reader.size(np.max(y) / 2)
    )
    # What the equations leave open stays near one.
    system = np.array([*reader.equations, *(1e-4 * np.eye(leaves, leaves + 1))])
    logs = np.linalg.lstsq(system[:, :-1], system[:, -1])[0]
    reader.roles.typical = np.exp(np.clip(logs, -150, 150))
    return reader.roles
