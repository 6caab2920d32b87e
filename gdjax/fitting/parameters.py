"""What the user says of a model's parameters: guesses, bounds and fixed values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.fitting.curve import Curve
from gdjax.problem.bounds import read_limits
from gdjax.problem.layout import Layout, by_label, real_array
from gdjax.problem.problem import check_inside


def _by_name(given: Any, curve: Curve, key: str) -> dict[str, np.ndarray]:
    """`guess` or `fixed` as arrays by name. A list goes by the order of a function's signature."""
    if given is None:
        return {}
    if not isinstance(given := by_label(given), Mapping):
        values = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
        if len(values) != len(curve.parameters) or key != "guess":
            example = ", ".join(f"'{name}': ..." for name in curve.parameters[:4])
            raise Error(f"{key} goes by name: {{{example}}}.", key)
        given = dict(zip(curve.parameters, values, strict=True))
    for name in given:
        if name not in curve.parameters:
            known = suggest(name, curve.parameters)
            raise Error(f"{key} names {name!r}, which is no parameter. {known}", key)
    return {name: real_array(value, key) for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class Parameters:
    """The parameters to fit, as one flat vector, and those that are fixed."""

    layout: Layout
    guess: np.ndarray  # NaN where there is none
    low: np.ndarray
    high: np.ndarray
    fixed: dict[str, np.ndarray]

    @classmethod
    def read(cls, curve: Curve, guess: Any, bounds: Any, fixed: Any) -> "Parameters":
        guessed = _by_name(guess, curve, "guess")
        held = _by_name(fixed, curve, "fixed")
        if not curve.parameters:
            raise Error("The model has no parameters to fit.", "model")
        for key, values in ("guess", guessed), ("fixed", held):
            for name, value in values.items():
                if not np.isfinite(value).all():
                    raise Error(f"{key} for {name} must be finite, not {value}.", key)
        shapes = {name: np.shape(held.get(name, guessed.get(name, 0))) for name in curve.parameters}
        everything = Layout.by_name(shapes)
        low, high = read_limits(bounds, everything, "bounds")
        start = np.full(everything.size, np.nan)
        free = np.ones(everything.size, bool)
        for name, part in zip(shapes, everything.slices, strict=True):
            if name not in held and bounds is not None and (low[part] == high[part]).all():
                held[name] = low[part].reshape(shapes[name])
            free[part] = name not in held
            if name in guessed:
                start[part] = guessed[name].ravel()
        if not free.any():
            raise Error("Every parameter is fixed, so there is nothing to fit.", "fixed")
        layout = Layout.by_name({n: shape for n, shape in shapes.items() if n not in held})
        start, low, high = start[free], low[free], high[free]
        if bounds is not None:
            known = np.where(np.isnan(start), np.clip(0, low, high), start)
            check_inside(known[None], (low, high), layout, "guess")
        return cls(layout, start, low, high, held)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.low).any() or np.isfinite(self.high).any())
