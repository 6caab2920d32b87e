"""The one map from the flat vector that a descent moves to the values that the user named."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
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


@dataclass(frozen=True)
class Parameters:
    """A *point* is what a descent moves; its *values* are the fitted ones in the user's units."""

    names: tuple[str, ...]  # the fixed ones too, in the model's order
    layout: Layout
    fixed: Named
    low: np.ndarray
    high: np.ndarray
    guess: np.ndarray  # (cell, parameter); NaN where there is none
    mixing: np.ndarray | None = None  # in a linear basis, the values are this times the point

    @classmethod
    def read(cls, names: tuple[str, ...], guess: Any, bounds: Any, fixed: Any) -> "Parameters":
        guessed, held = _by_name(guess, names, "guess"), _by_name(fixed, names, "fixed")
        if not names:
            raise Error("The model has no parameters to fit.", "model")
        shapes = {name: np.shape(held.get(name, guessed.get(name, 0))) for name in names}
        everything = Layout.by_name(shapes)
        low, high = read_limits(bounds, everything, "bounds")
        start, free = np.full(everything.size, np.nan), np.ones(everything.size, bool)
        for name, part in zip(shapes, everything.slices, strict=True):
            if name not in held and bounds is not None and (low[part] == high[part]).all():
                held[name] = low[part].reshape(shapes[name])
            free[part], start[part] = name not in held, np.ravel(guessed.get(name, np.nan))
        if not free.any():
            raise Error("Every parameter is fixed, so there is nothing to fit.", "fixed")
        layout = Layout.by_name({n: shape for n, shape in shapes.items() if n not in held})
        return cls(names, layout, held, low[free], high[free], start[None, free]).checked()

    def checked(self) -> "Parameters":
        if self.bounded:
            check_inside(self.guess_or(0), (self.low, self.high), self.layout, "guess")
        return self

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())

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
        return {name: found[name] for name in self.names}
