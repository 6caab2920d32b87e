"""Reading `bounds` and `region` as users write them."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gdjax.errors import Error, suggest
from gdjax.problem.formula import parse
from gdjax.problem.layout import Layout, Path, is_number, label, path_of, real_array
from gdjax.problem.precision import DOUBLE, precision

Box = tuple[np.ndarray, np.ndarray]  # a low and a high for each parameter
OPEN = 1e150  # a bound beyond this is a way to write an open side


def _number(side: Any, key: str) -> Any:
    """A side may be a formula of constants, such as "2*pi"."""
    if not isinstance(side, str):
        return side
    if (formula := parse(side, key)).names:
        raise Error(f"{key} needs a number or a formula such as 2*pi, not {side!r:.60}.", key)
    with precision(DOUBLE):
        return real_array(formula({}), key)[()]


def _is_pair(spec: Any) -> bool:
    listed = type(spec) in (list, tuple) or (isinstance(spec, np.ndarray | jax.Array) and spec.ndim)
    return (
        bool(listed)
        and len(spec) == 2
        and all(isinstance(v, str | None) or is_number(v) for v in spec)
    )


def _sides(spec: Any, key: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The lows and highs of a pair, a sequence of pairs or a scipy Bounds; None for a tree."""
    if hasattr(spec, "lb") and hasattr(spec, "ub"):
        low, high = np.broadcast_arrays(real_array(spec.lb, key), real_array(spec.ub, key))
        return (low.reshape(()), high.reshape(())) if low.size == 1 else (low, high)
    arrays = list | np.ndarray | jax.Array
    if type(spec) is tuple and len(spec) == 2 and not _is_pair(spec):
        sides = [isinstance(v, arrays) and not is_number(v) for v in spec]
        if any(sides) and all(s or is_number(v) for s, v in zip(sides, spec, strict=True)):
            raise Error(
                f"{key} is a tuple of two lists, which could be curve_fit's (lows, highs) or one "
                "pair a parameter. For (lows, highs), write list(zip(lows, highs)) or "
                "scipy.optimize.Bounds(lows, highs); for pairs, write a list: "
                "[(low, high), (low, high)].",
                key,
            )
    table = isinstance(spec, np.ndarray | jax.Array) and spec.ndim > 1 and spec.shape[-1] == 2
    listed = type(spec) in (list, tuple) and spec and all(map(_is_pair, spec))
    if table or listed or _is_pair(spec):
        pairs = np.array(spec, dtype=None if table else object)
        if not table:
            pairs.flat[:] = [_number(side, key) for side in pairs.flat]
        pairs = real_array(np.where(np.equal(pairs, None), [-np.inf, np.inf], pairs), key)  # type: ignore[call-overload]
        return pairs[..., 0], pairs[..., 1]
    return None


def _entries(spec: Any, key: str, path: Path = ()) -> Iterator[tuple[Path, np.ndarray, np.ndarray]]:
    if (sides := _sides(spec, key)) is not None:
        yield path, *sides
        return
    children, _ = jax.tree.flatten_with_path(spec, is_leaf=lambda child: child is not spec)
    for keys, child in children:
        if not keys:
            where = f" for {label(path)}" if path else ""
            raise Error(f"{key}{where} must be a (low, high) pair, not {spec!r:.60}.", key)
        yield from _entries(child, key, path + path_of(keys))


def example_from(spec: Any, key: str) -> Any:
    """Parameters with the structure that `spec` implies."""
    list(_entries(spec, key))  # refuses what is not made of pairs
    if type(spec) is dict:
        return {name: 0.0 if v is None else example_from(v, key) for name, v in spec.items()}
    if (sides := _sides(spec, key)) is not None:
        return np.zeros(sides[0].shape)
    return jax.tree.map(lambda v: example_from(v, key), spec, is_leaf=lambda v: v is not spec)


def entries_under(path: Path, layout: Layout, key: str) -> np.ndarray:
    """The flat positions of the parameter that the argument `key` names by `path`."""
    whole = layout.paths == ((),) and path == (label(()),)
    if (found := layout.entries(() if whole else path)) is None:
        known = suggest(label(path), map(label, layout.paths))
        raise Error(f"{key} names {label(path)!r}, which is no parameter. {known}", key)
    return found


def read_limits(spec: Any, layout: Layout, key: str) -> tuple[np.ndarray, np.ndarray]:
    """A low and a high for every parameter; infinite where `spec` leaves it open."""
    low = np.full(layout.size, -np.inf)
    high = np.full(layout.size, np.inf)
    if spec is None:
        return low, high
    for path, lows, highs in _entries(spec, key):
        entries = entries_under(path, layout, key)
        if lows.ndim and lows.size != entries.size:
            parts = [layout.entries((*path, at)) for at in range(lows.size + 1)]
            if parts.pop() is not None or any(part is None for part in parts):
                cause = f"{key} has {lows.size} pairs for {entries.size} parameters."
                raise Error(f"{cause} Give one pair a parameter, or one pair for all.", key)
            sizes = [np.size(part) for part in parts]  # type: ignore[arg-type]
            lows, highs = np.repeat(lows, sizes), np.repeat(highs, sizes)
        low[entries], high[entries] = lows.ravel(), highs.ravel()
    if (wrong := ~(low <= high) | (low == np.inf) | (high == -np.inf)).any():
        at = int(np.argmax(wrong))
        raise Error(
            f"{key} for {layout.name(at)}: low ({low[at]:g}) must be a number at or below high "
            f"({high[at]:g}). Write (low, high), with None for an open side.",
            key,
        )
    return low, high
