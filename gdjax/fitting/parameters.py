"""The one map from the flat vector that a descent moves to the values that the user named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.model import Model
from gdjax.methods.forms import Arrow
from gdjax.problem.bounds import read_limits
from gdjax.problem.layout import Layout, by_label, real_array
from gdjax.problem.problem import check_inside

Named = dict[str, np.ndarray]


def _by_name(given: Any, names: tuple[str, ...], key: str) -> Named:
    """`guess` or `fixed` as arrays by name. A list goes by the order of a function's signature."""
    if given is None:
        return {}
    if not isinstance(given := by_label(given), Mapping):
        values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if len(values) != len(names) or key != "guess":
            example = ", ".join(f"'{name}': ..." for name in names[:4])
            raise Error(f"{key} goes by name: {{{example}}}.", key)
        given = dict(zip(names, values, strict=True))
    for name in [name for name in given if name not in names]:
        raise Error(f"{key} names {name!r}, which is no parameter. {suggest(name, names)}", key)
    found = {name: real_array(value, key) for name, value in given.items() if value is not None}
    for name in [name for name, value in found.items() if not np.isfinite(value).all()]:
        raise Error(f"{key} for {name} must be finite, not {found[name]}.", key)
    return found


def _in_shapes(given: Named, shapes: Mapping[str, tuple[int, ...]], key: str) -> Named:
    """One number stands for all entries of an array that the model knows of."""
    for name in given.keys() & shapes.keys():
        if given[name].shape not in ((), shapes[name]):
            cause = f"{key} for {name} has shape {given[name].shape},"
            raise Error(f"{cause} and the model needs {shapes[name]}.", key)
    return {name: v + np.zeros(shapes[name]) if name in shapes else v for name, v in given.items()}


def _limits(bounds: Any, model: Model, layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The model's own close the sides that the user leaves open."""
    low, high = read_limits(bounds, layout, "bounds")
    if model.sense is None or not model.sense.bounds:
        return low, high
    least, most = read_limits(model.sense.bounds, layout, "bounds")
    low = np.where(np.isinf(low) & (least < high), least, low)
    return low, np.where(np.isinf(high) & (most > low), most, high)


@dataclass(frozen=True)
class Parameters:
    """A *point* is what a descent moves; its *values* are the fitted ones in the user's units."""

    names: tuple[str, ...]  # the fixed and the tied ones too, in the model's order
    layout: Layout
    fixed: Named
    low: np.ndarray
    high: np.ndarray
    guess: np.ndarray  # (cell, parameter); NaN where there is none
    mixing: np.ndarray | None = None  # in a linear basis, the values are this times the point
    arrow: Arrow | None = None  # in a joint fit, where each group's parameters lie
    boxed: bool = False  # its programs take bounds, even if there are none yet

    @classmethod
    def read(cls, model: Model, guess: Any, bounds: Any, fixed: Any) -> "Parameters":
        names, tied = model.parameters, dict(model.ties)
        guessed = _in_shapes(_by_name(guess, names, "guess"), model.shapes, "guess")
        held = _in_shapes(_by_name(fixed, names, "fixed"), model.shapes, "fixed")
        for key, given in (
            ("fixed", held),
            ("bounds", bounds if isinstance(bounds, Mapping) else {}),
        ):
            for name in tied.keys() & given.keys():
                raise Error(f"{name} is tied, so it cannot be in {key} too.", key)
        if not names:
            raise Error("The model has no parameters to fit.", "model")
        shapes = {name: np.shape(held.get(name, guessed.get(name, 0))) for name in names}
        everything = Layout.by_name(shapes := shapes | model.shapes)
        low, high = _limits(bounds, model, everything)
        start, free = np.full(everything.size, np.nan), np.ones(everything.size, bool)
        for name, part in zip(shapes, everything.slices, strict=True):
            if name not in held | tied and bounds is not None and (low[part] == high[part]).all():
                held[name] = low[part].reshape(shapes[name])
            free[part], start[part] = name not in held | tied, np.ravel(guessed.get(name, np.nan))
        if not free.any():
            raise Error("Every parameter is fixed or tied, so there is nothing to fit.", "fixed")
        layout = Layout.by_name({n: shape for n, shape in shapes.items() if n not in held | tied})
        return cls(names, layout, held, low[free], high[free], start[None, free]).checked()

    def by_group(self, count: int, shared: Sequence[str], labels: Sequence[object]) -> "Parameters":
        """With an entry for each of `count` groups in all but the `shared` ones."""
        leaves = self.layout.leaves_by_name
        shapes = {n: shape if n in shared else (count, *shape) for n, shape in leaves.items()}
        named = {at: labels for at, name in enumerate(leaves) if name not in shared and labels}
        layout, first, stride = replace(Layout.by_name(shapes), labels=named), list[int](), []
        for name, one, every in zip(leaves, self.layout.slices, layout.slices, strict=True):
            first += range(every.start, every.start + (size := one.stop - one.start))
            stride += [size * (name not in shared)] * size
        arrow = Arrow(count, tuple(first), tuple(stride))
        tables = (np.broadcast_to(v, arrow.slots.shape) for v in (self.low, self.high, self.guess))
        low, high, guess = map(arrow.flat, tables)
        return replace(self, layout=layout, low=low, high=high, guess=guess[None], arrow=arrow)

    def holding(self, places: np.ndarray, values: np.ndarray) -> "Parameters":
        """By bounds, so that the same programs serve."""
        low, high = self.low.copy(), self.high.copy()
        low[places] = high[places] = values
        return replace(self, low=low, high=high, guess=np.clip(self.guess, low, high), boxed=True)

    @property
    def own(self) -> tuple[str, ...]:
        """In a joint fit, those that have an entry for each group."""
        starts = self.arrow.slots[0, self.arrow.own].tolist() if self.arrow else []
        leaves = zip(self.layout.leaves_by_name, self.layout.slices, strict=True)
        return tuple(name for name, part in leaves if part.start in starts)

    def checked(self) -> "Parameters":
        if self.bounded:
            check_inside(self.guess_or(0), (self.low, self.high), self.layout, "guess")
        return self

    @property
    def bounded(self) -> bool:
        return self.boxed or bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

    @property
    def guessed(self) -> bool:
        """Whether any has a guess."""
        return not np.isnan(self.guess).all()

    def guess_or(self, value: float) -> np.ndarray:
        """The guess, and where there is none what the bounds allow nearest to `value`."""
        return np.where(np.isfinite(self.guess), self.guess, np.clip(value, self.low, self.high))

    def values(self, points: np.ndarray) -> np.ndarray:
        return points if self.mixing is None else points @ self.mixing.T

    def points(self, values: np.ndarray) -> np.ndarray:
        if self.mixing is None:
            return values
        rows = np.abs(self.mixing).max(axis=1)
        return np.linalg.solve(self.mixing / rows[:, None], (values / rows).T).T

    def named(self, values: np.ndarray, fixed: float = 1.0) -> Named:
        """One row of `values` or many, and beside them the fixed ones times `fixed`."""
        found = self.layout.unflatten(values.copy())
        for name, value in self.fixed.items():
            found[name] = (np.zeros(values.shape[:-1] + value.shape) + fixed * value)[()]
        return {name: found[name] for name in self.names if name in found}
