"""Tied and derived quantities, as one traced function of the fitted values."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.compiled import cached, compile_for, running
from gdjax.engine.hardware import host
from gdjax.errors import Error, suggest
from gdjax.fitting.groups.labels import find_group, places
from gdjax.fitting.model import Model, in_order
from gdjax.fitting.models import parse_with_models
from gdjax.fitting.parameters import Parameters
from gdjax.problem.formula import Formula, OfGroup
from gdjax.problem.layout import Layout
from gdjax.problem.mistakes import explain
from gdjax.problem.precision import DOUBLE, precision
from gdjax.problem.program import Data, Program, trace

if TYPE_CHECKING:
    from gdjax.fitting.problem import FitProblem

Rule = Formula | Callable[[Mapping[str, Array]], Any]


def _rules(given: Mapping[str, Any], known: list[str]) -> dict[str, Rule]:
    """Each after those that it needs. A function sees all that were given before it."""
    rules: dict[str, Rule] = {}
    for name, rule in given.items():
        if not isinstance(name, str) or name in known:
            raise Error(f"derived needs new names, and {name!r} is none. Rename it.", "derived")
        if not isinstance(rule, str) and not callable(rule):
            raise Error(
                f"derived needs a formula or a function for {name}, not {rule!r:.60}.", "derived"
            )
        rules[name] = parse_with_models(rule, "derived") if isinstance(rule, str) else rule
    needs = {n: getattr(rule, "names", [*rules][:at]) for at, (n, rule) in enumerate(rules.items())}
    for name, other in [(n, o) for n in rules for o in needs[n] if o not in (*known, *rules)]:
        cause = f"The formula for {name} names {other!r}, which is no parameter."
        raise Error(
            f"{cause} {suggest(other, [*known, *(n for n in rules if n != name)])}", "derived"
        )
    return {name: rules[name] for name in in_order(needs, "derived")}


def read_rules(model: Model, asked: Mapping[str, Any]) -> tuple[dict[str, Rule], dict[str, Rule]]:
    """The ties with what the model derives, and then what the user `asked` for."""
    own = {n: v for n, v in model.sense.derived.items() if n not in asked} if model.sense else {}
    each: dict[str, Rule] = {**dict(model.ties), **_rules(own, [*model.parameters])}
    return each, _rules(asked, [*model.parameters, *own])


def _follows_groups(apply: Callable[..., Array], own: Mapping[str, Array]) -> bool:
    """Whether its first axis is the group, and not just as long by chance."""
    longer = {
        name: jax.ShapeDtypeStruct((len(v) + 1, *v.shape[1:]), v.dtype) for name, v in own.items()
    }
    with contextlib.suppress(Exception):  # it may hold an array of its own for the groups
        return jax.eval_shape(apply, longer).shape[:1] == next(iter(longer.values())).shape[:1]
    return False


def values_of(program: Program, flat: Array, data: Data) -> Array:
    return jnp.concatenate([jnp.ravel(output) for output in program(flat, *data)])


def _at_rows(program: Program, rows: Array, data: Data) -> Array:
    return jax.vmap(lambda flat: values_of(program, flat, data))(rows)


def _forward(program: Program, rows: Array, data: Data) -> tuple[Array, Array]:
    """At the first row, along the others."""
    along = functools.partial(jax.jvp, lambda flat: values_of(program, flat, data), (rows[0],))
    return jax.vmap(lambda to: along((to,)), out_axes=(None, 0))(rows[1:])


def _backward(program: Program, given: tuple[Array, Array], data: Data) -> Array:
    values, back = jax.vjp(lambda flat: values_of(program, flat, data), given[0])
    return jax.vmap(lambda at: back(jax.nn.one_hot(at, len(values), dtype=values.dtype))[0])(
        given[1]
    )


@dataclass(frozen=True)
class Derivation:
    parameters: Parameters  # of many fits, as if they were the groups of a joint one
    each: dict[str, Rule]  # of one group or data set: its ties, and what its model derives
    whole: dict[str, Rule]  # of the arrays over all groups
    groups: tuple[object, ...]

    @classmethod
    def of(cls, problem: "FitProblem", cells: int | None = None) -> "Derivation | None":
        """It is traced at once, so that a mistake shows before the fit."""
        regression, parameters = (
            (problem.pooled or problem).regression,
            problem.regression.parameters,
        )
        (each, users), groups = (
            read_rules(regression.model, problem.derived),
            regression.data.groups,
        )
        if not (each or users):
            return None
        if cells is not None:
            parameters = replace(parameters, guess=parameters.guess[:1]).by_group(cells, (), groups)
        found = cls(parameters, each if groups else each | users, users if groups else {}, groups)
        return found if found.layout else None

    def picked(
        self, rule: Rule, values: dict[Any, Any], own: set[str], key: str = "derived"
    ) -> dict[Any, Any]:
        """With what a formula takes by label."""
        picked = dict(values)
        for item in [item for item in getattr(rule, "postfix", ()) if isinstance(item, OfGroup)]:
            if not self.groups:
                raise Error(
                    f"{item.name}[{item.label!r}] names a group, and the fit has no by.", key
                )
            at = find_group(item.label, places(self.groups), key)  # type: ignore[arg-type]
            picked[item] = values[item.name][at] if item.name in own else values[item.name]
        for name, length in getattr(rule, "lengths", {}).items():
            if length > (have := len(values[name]) if jnp.ndim(values[name]) else 0):
                mend = " A group's label goes in quotes." * bool(self.groups)
                raise Error(
                    f"{name} has {have} entries, from 0, and no {name}[{length - 1}].{mend}",
                    key,
                )
        return picked

    def named(self, fitted: dict[str, Array], own: set[str]) -> dict[str, Array]:
        """All values by name. It adds to `own` the quantities whose first axis is the group."""
        dtype = next(iter(fitted.values())).dtype
        values = {name: jnp.asarray(v, dtype) for name, v in self.parameters.fixed.items()} | fitted
        for name, rule in (self.each | self.whole).items():
            names = getattr(rule, "names", values)
            used = [item for item in getattr(rule, "postfix", names) if isinstance(item, str)]
            mapped = {other: values[other] for other in used if other in own}

            def apply(more: dict[str, Array], rule: Rule = rule, name: str = name) -> Array:
                given = self.picked(rule, values | more, own if name in self.whole else set())
                if jnp.iscomplexobj(found := jnp.asarray(rule(given))):
                    raise Error(
                        f"{name} is complex. Derive its abs(), real() or imag().", "derived"
                    )
                return found.astype(dtype)

            values[name] = jax.vmap(apply)(mapped) if mapped and name in self.each else apply({})
            if mapped and (name in self.each or _follows_groups(apply, mapped)):
                own.add(name)
        return values

    def _evaluated(self, flat: Array, own: set[str]) -> list[Array]:
        values = self.named(self.parameters.layout.unflatten(flat), own)
        return [values[name] for name in self.each | self.whole]

    def traced(self, dtype: np.dtype) -> tuple[Program, Data, Layout]:
        own = set(self.parameters.own)
        flat = jax.ShapeDtypeStruct((self.parameters.layout.size,), dtype)
        try:
            with precision(dtype), jax.numpy_rank_promotion("allow"):
                program, data = trace(lambda x: self._evaluated(x, own), [flat], dtype, 1)
        except Exception as failure:
            raise Error(str(explain(failure, "derived quantity")), "derived") from failure
        shapes = dict(zip(self.each | self.whole, (v.shape for v in program.outputs), strict=True))
        labels = {at: self.groups for at, name in enumerate(shapes) if name in own}
        return program, data, replace(Layout.by_name(shapes), labels=labels)

    @cached_property
    def _double(self) -> tuple[Program, Data, Layout]:
        return self.traced(DOUBLE)

    @property
    def layout(self) -> Layout:
        """Those with an entry for each group or data set have labels, if only empty ones."""
        return self._double[2]

    def _run(self, function: Callable[..., Any], given: Any) -> Any:
        program, data, _ = self._double
        build = functools.partial(
            compile_for, host(), 1, functools.partial(function, program), given, data, effort=1
        )
        key = function, program, tuple(map(np.shape, jax.tree.leaves(given)))
        compiled = cached(key, host(), DOUBLE, build)
        with running(DOUBLE):
            return jax.tree.map(np.asarray, compiled(given, jax.device_put(data, host())))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """For rows of fitted values."""
        return self._run(_at_rows, values)

    def along(self, values: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The quantities, and (direction, quantity) their derivatives."""
        return self._run(_forward, np.vstack([values, directions]))

    def gradients(self, values: np.ndarray, which: np.ndarray) -> np.ndarray:
        return self._run(_backward, (values, which))
