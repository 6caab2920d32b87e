"""A fit's constraints, over its fitted, fixed, tied and derived quantities."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.fitting.derivation import Derivation, read_rules
from gdjax.fitting.model import Model
from gdjax.fitting.models import MODELS
from gdjax.fitting.parameters import Parameters
from gdjax.problem.constraint_rows import Traced, trace_constraints
from gdjax.problem.constraints import (
    KEY,
    Between,
    Point,
    Stated,
    check_names,
    listed,
    names_in,
    read_constraints,
)
from gdjax.problem.objective import Setup
from gdjax.problem.precision import precision

_ACROSS = re.compile(r"\[|\b(sum|mean)\s*\(")  # in a joint fit, these reach across the groups


@dataclass(frozen=True)
class Conditions:
    """In a joint fit, those that hold in `each` group see one group's parameters, and the others
    see the arrays over all groups."""

    given: tuple[Any, ...]  # the user's, and then the model's
    each: tuple[bool, ...]
    model: Model  # of one group
    derived: Mapping[str, Any]
    parameters: Parameters
    groups: tuple[object, ...] = ()
    mixing: np.ndarray | None = None  # see Parameters; the constraints are then linear
    _traced: dict[np.dtype, Traced] = field(default_factory=dict, compare=False)

    @classmethod
    def read(
        cls, given: Any, model: Model, derived: Mapping[str, Any], parameters: Parameters
    ) -> "Conditions | None":
        users = listed(given)
        own = [one for one in (model.sense.constraints if model.sense else ()) if one not in users]
        every = (*users, *own)
        return cls(every, (True,) * len(every), model, derived, parameters) if every else None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Conditions, tuple(getattr(self, own.name) for own in fields(self)[:-1])

    @property
    def compare_groups(self) -> bool:
        """Whether some name a group, so that the groups must be fitted together."""
        return any(isinstance(one, str) and re.search(r"\[\s*['\"‘“]", one) for one in self.given)

    def joint(
        self, parameters: Parameters, groups: tuple[object, ...], shares: bool
    ) -> "Conditions":
        own = self.model.sense.constraints if self.model.sense else ()
        each = tuple(not shares or one in own or self._is_local(one) for one in self.given)
        return Conditions(self.given, each, self.model, self.derived, parameters, groups)

    def _is_local(self, one: Any) -> bool:
        if not isinstance(one, str) or _ACROSS.search(one):
            return False
        return not self.derived.keys() & names_in(read_constraints(one, tuple(MODELS.items())))

    def of_one_group(self, joint: "Conditions") -> "Conditions | None":
        """Those that a group can keep to by itself."""
        kept = tuple(one for one, each in zip(self.given, joint.each, strict=True) if each)
        return replace(self, given=kept, each=(True,) * len(kept), _traced={}) if kept else None

    def _derivation(self, stated: Sequence[Stated]) -> Derivation:
        """Of just the quantities that the formulas need, and the ties."""
        each, users = read_rules(self.model, self.derived)
        check_names(
            stated, [*self.model.parameters, *each, *users], "A constant goes in as a number."
        )
        needed = {*names_in(stated), *dict(self.model.ties)}
        for name, rule in reversed((rules := each | users).items()):
            if name in needed:
                needed.update(getattr(rule, "names", [*rules][: [*rules].index(name)]))
        each, users = ({n: r for n, r in own.items() if n in needed} for own in (each, users))
        if self.groups:
            return Derivation(self.parameters, each, users, self.groups)
        return Derivation(self.parameters, each | users, {}, ())

    def _prepared(self, one: Stated, each: bool, derivation: Derivation, own: set[str]) -> Stated:
        def value(part: Between, point: Point) -> Array:
            named = dict(point.named)
            for side in one.relation.sides if one.relation else ():
                named |= derivation.picked(side, named, set() if each else own, KEY)
            used = names_in([one]) if one.relation else point.x
            mapped = {name: named[name] for name in used if name in own and each}

            def of_group(more: dict[str, Array], flat: Array) -> Array:
                x = {name: more.get(name, whole) for name, whole in point.x.items()}
                return jnp.asarray(part.function(Point(x, flat, named | more)))

            if not mapped or (arrow := self.parameters.arrow) is None:
                return part.function(point._replace(named=named))
            return jax.vmap(of_group)(mapped, point.flat[arrow.slots])

        parts = (part._replace(function=functools.partial(value, part)) for part in one.parts)
        return one._replace(parts=tuple(parts))

    def traced(self, dtype: np.dtype) -> Traced:
        """Once, so that refits keep to what the constraints had captured at the time of the fit."""
        if dtype not in self._traced:
            stated = read_constraints(self.given, tuple(MODELS.items()))
            derivation, own = self._derivation(stated), set(self.parameters.own)

            def point(leaves: Sequence[Array], _: Sequence[Array]) -> Point:
                with jax.numpy_rank_promotion("allow"):
                    named = derivation.named(dict(self.parameters.layout.assemble(leaves)), own)
                return Point(
                    {name: named[name] for name in self.model.parameters}, _flat(leaves), named
                )

            pairs = zip(stated, self.each, strict=True)
            prepared = [self._prepared(one, each, derivation, own) for one, each in pairs]
            found = trace_constraints(prepared, self.parameters.layout, dtype, point)
            labels = dict.fromkeys(np.flatnonzero(self.each).tolist() * bool(own), self.groups)
            statement = found.statement.labelled(labels)
            found = found if self.mixing is None else _in_basis(found, self.mixing)
            self._traced[dtype] = found._replace(statement=statement)
        return self._traced[dtype]


def _in_basis(linear: Traced, mixing: np.ndarray) -> Traced:
    """With their large terms cancelled once, and not anew with other rounding at each point."""
    rows, ones = linear.constraints, np.ones(len(mixing), linear.constraints.dtype)
    with precision(rows.dtype), jax.numpy_rank_promotion("allow"):
        setup = Setup((), -np.inf * ones, np.inf * ones, ones, constraints=linear.data)
        offset, slopes = (np.asarray(v, float) for v in jax.jit(rows.linearized)(0 * ones, setup))
    matrix, high = (slopes @ mixing).astype(rows.dtype), np.where(rows.equal, -offset, np.inf)
    stated = Stated("", (Between(lambda point: jnp.asarray(matrix) @ point.flat, -offset, high),))
    return trace_constraints(
        [stated], rows.layout, rows.dtype, lambda leaves, _: Point(None, _flat(leaves), {})
    )


def _flat(leaves: Sequence[Array]) -> Array:
    return jnp.concatenate([jnp.ravel(leaf) for leaf in leaves])


def _not_loaded(_: object) -> Array:
    cause = "A constraint of this fit is Python code, and loading runs none."
    raise Error(f"{cause} Fit again, to get what needs refits.", KEY)


def from_texts(texts: Sequence[str | None]) -> list[Any]:
    """Of a loaded fit."""
    return [text or {"type": "ineq", "fun": _not_loaded} for text in texts]
