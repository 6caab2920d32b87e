"""Bounds that wrap around. Runs see none there, and the cost sees values within them."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from gdjax.errors import Error
from gdjax.problem.bounds import OPEN, Box, entries_under
from gdjax.problem.layout import Layout


def read_periodic(periodic: Any, layout: Layout, bounds: Box) -> Box | None:
    """The bounds of the parameters that wrap, and NaN for the others; None if none does."""
    if periodic is None:
        return None
    wraps, given = np.zeros(layout.size, bool), periodic
    if isinstance(given, str | list | tuple | set | np.ndarray):
        listed = [given] if isinstance(given, str) else list(np.ravel(list(given)).tolist())
        if all(isinstance(name, str) for name in listed):
            given = dict.fromkeys(listed, True)
        elif len(listed) == layout.size and all(type(flag) is bool for flag in listed):
            wraps, given = np.array(listed), {}
    for name, flag in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if not isinstance(flag, bool | np.bool_):
            wanted = "True or False: for all, by name, or one for each parameter"
            raise Error(f"periodic must be {wanted}, not {periodic!r:.60}.", "periodic")
        wraps[entries_under(() if name is None else (name,), layout, "periodic")] = flag
    if (wrong := wraps & (bounds[1] - bounds[0] > OPEN)).any():
        cause = f"{layout.name(int(wrong.argmax()))} is periodic, and needs bounds on both sides."
        raise Error(f"{cause} Give one period as its bounds, or name those that wrap.", "periodic")
    wraps &= bounds[0] < bounds[1]
    return (np.where(wraps, bounds[0], np.nan), bounds[1]) if wraps.any() else None


def wrapped(x: np.ndarray, period: Box | None, radius: np.ndarray | float = 0.0) -> np.ndarray:
    """`x` within its periods. What is within `radius` of a period's end goes to its start."""
    if period is None:
        return x
    low, high = period
    with np.errstate(invalid="ignore"):
        inside = np.where((x >= low) & (x < high), x, low + (x - low) % (high - low))
        inside = np.where(high - inside <= radius, low, inside)
    return np.where(np.isnan(low) | ~np.isfinite(x), x, inside).astype(x.dtype, copy=False)


def with_periods(leaves: tuple[Array, ...], layout: Layout, period: Box) -> list[Array]:
    """The same for traced leaves, with a slope of 1 everywhere."""

    def within(x: Array, part: slice) -> Array:
        if not (wraps := ~np.isnan(period[0][part]).reshape(x.shape)).any():
            return x
        low, high = (
            np.where(wraps, side[part].reshape(x.shape), at).astype(x.dtype)
            for at, side in enumerate(period)
        )
        value = lax.stop_gradient(x)
        inside = jnp.clip(value - (high - low) * jnp.floor((value - low) / (high - low)), low, high)
        return jnp.where(wraps, inside + (x - value), x)

    return list(map(within, leaves, layout.slices))
