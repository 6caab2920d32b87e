"""Where starts are drawn, and what that says about each parameter's size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.problem import periods
from gdjax.problem.bounds import OPEN, Box, entries_under, read_limits
from gdjax.problem.layout import Layout

_LOG_RATIO = 1000  # even draws would put next to none in the lowest decade
_LATTICE_DIMENSIONS = 6  # beyond this, the lattice's neighbouring coordinates correlate
_LONGEST_MIXED_LEAF = 16


def magnitudes(x: np.ndarray, layout: Layout) -> np.ndarray:
    """A size for each parameter, from its value alone (in one row, or in each of many).

    A short array may hold quantities of different kinds; a long one, such as a layer's weights,
    holds one kind, and its small entries are small by chance.
    """
    size = np.abs(x)
    for part in layout.slices:
        leaf = size[..., part]
        if leaf.shape[-1] > _LONGEST_MIXED_LEAF:
            leaf[...] = leaf.mean(axis=-1, keepdims=True)
    return np.where((size > 0) & (size < np.inf), size, 1.0)


@dataclass(frozen=True)
class Region:
    low: np.ndarray
    high: np.ndarray
    log: np.ndarray
    unit: np.ndarray
    guessed: np.ndarray  # where no bound or region gave some side
    widest: np.ndarray | None = None  # for given starts: the box's width, infinite where open
    period: Box | None = None  # the bounds that wrap around; see periods.py

    def wrapped(self, x: np.ndarray, radius: np.ndarray | float = 0.0) -> np.ndarray:
        return periods.wrapped(x, self.period, radius)

    def unit_at(self, points: np.ndarray) -> np.ndarray:
        """The unit for runs at these points; on a log scale it is a few decades' worth."""
        if not self.log.any():
            return self.unit
        return np.where(self.log, np.maximum(4 * np.abs(points), self.low), self.unit)

    def unit_of_runs(self, starts: np.ndarray, layout: Layout) -> np.ndarray:
        """The unit for runs from these starts, whichever other starts came with them.

        A given start tells a parameter's size better than a generous box does, unless it is zero.
        """
        if self.widest is None:
            return self.unit_at(starts)
        unit = np.minimum(magnitudes(starts, layout), self.widest)
        if not starts.all():
            unit = np.where((starts == 0) & np.isfinite(self.widest), self.widest, unit)
        return np.where(self.log, self.unit_at(starts), unit) if self.log.any() else unit

    def place(self, fractions: np.ndarray) -> np.ndarray:
        """The points at these fractions of the way from low to high. Overwrites `fractions`."""
        log = self.log
        along = self.low[log] * (self.high[log] / self.low[log]) ** fractions[..., log]
        fractions *= self.high - self.low
        fractions += self.low
        fractions[..., log] = along
        return np.clip(fractions, self.low, self.high, out=fractions)

    @property
    def independent_every(self) -> int:
        """Every so many drawn starts, one is independent of all others."""
        return 1 if len(self.low) > _LATTICE_DIMENSIONS else 4

    def draw(self, seed: int, first: int, count: int) -> np.ndarray:
        """Starts number `first` onward of the seed's endless sequence.

        In few dimensions, three in four lie on a randomly shifted Kronecker lattice, whose every
        prefix covers the region evenly. The others are independent, as `unseen` needs.
        """
        size, every = len(self.low), self.independent_every
        groups = np.arange(first // every, -(-(first + count) // every))
        generator = np.random.Generator(bits := np.random.PCG64(seed))
        shift = generator.random(size)
        bits.advance(int(groups[0]) * size)
        fractions = np.empty((len(groups), every, size))
        fractions[:, 0] = generator.random((len(groups), size))
        root = 2.0
        for _ in range(40):
            root = (1 + root) ** (1 / (size + 1))
        for member, axis in np.ndindex(every - 1, size * (every > 1)):
            along = ((every - 1) * groups + member) * root ** -(axis + 1.0) + shift[axis]
            fractions[:, member + 1, axis] = along - np.floor(along)
        return self.place(fractions.reshape(-1, size)[first % every :][:count])

    def redraw(self, seed: int, attempt: int, numbers: np.ndarray) -> np.ndarray:
        """Other starts for those with these `numbers`, whichever others are redrawn with them."""
        first, last = int(numbers.min()), int(numbers.max())
        generator = np.random.Generator(bits := np.random.PCG64([seed, attempt]))
        bits.advance(first * len(self.low))
        return self.place(generator.random((last - first + 1, len(self.low)))[numbers - first])

    def on_faces(self, seed: int, first: int, count: int, bounds: Box) -> np.ndarray:
        """Starts with some parameters at a bound, where minima have very thin basins."""
        generator = np.random.default_rng([seed, first, 0])
        size = len(self.low)
        points = self.place(generator.random((count, size)))
        moved = generator.random((count, size)) < generator.random((count, 1)) * min(1, 4 / size)
        moved[np.arange(count), generator.integers(size, size=count)] = True
        upper = generator.random((count, size)) < 0.5
        edge = np.where(upper, self.high, self.low)
        return np.where(moved & (edge == np.where(upper, bounds[1], bounds[0])), edge, points)


def read_scale(scale: Any, log: np.ndarray, low: np.ndarray, layout: Layout) -> np.ndarray:
    """Which parameters are on a log scale; `log` is the default."""
    if scale is None:
        return log
    for name, kind in scale.items() if isinstance(scale, Mapping) else [(None, scale)]:
        if not isinstance(kind, str) or kind.lower() not in ("linear", "log"):
            raise Error(f"scale must be 'linear' or 'log', not {kind!r}.", "scale")
        path = () if name is None else (name,)
        log[entries_under(path, layout, "scale")] = kind.lower() == "log"
    if (wrong := log & (low <= 0)).any():
        raise Error(
            f"scale is 'log' for {layout.name(int(wrong.argmax()))}, whose region reaches "
            f"{low[wrong][0]:g}. Give it a low above zero.",
            "scale",
        )
    return log


def read_region(
    region: Any,
    scale: Any,
    layout: Layout,
    bounds: Box,
    given: np.ndarray | None,
    drawn: bool,
    period: Box | None = None,
) -> Region:
    """The region, from the first that says: `region`, the bounds, or the `given` starts."""
    low, high = read_limits(region, layout, "region")
    if (outside := (low > bounds[1]) | (high < bounds[0])).any():
        name = layout.name(int(outside.argmax()))
        raise Error(f"region for {name} lies outside its bounds. Move it inside.", "region")
    low, high = np.maximum(low, bounds[0]), np.minimum(high, bounds[1])
    closed_low, closed_high = low > -OPEN, high < OPEN
    closed = closed_low & closed_high
    if given is None:
        least = most = np.clip(0.0, low, high)
        size = 5 * np.maximum(np.abs(least), 1)
    else:
        by_column = len(given) > given.shape[1]  # NumPy is slow along a narrow table
        ends = [(c.min(), c.max()) for c in given.T] if by_column else []
        least, most = np.array(ends).T if by_column else (given.min(0), given.max(0))
        size = magnitudes(np.maximum(np.abs(least), np.abs(most)), layout)
    margin = np.where(most > least, (most - least) / 8, 2 * size)
    low = np.where(closed_low, low, least - margin)
    high = np.where(closed_high, high, most + margin)
    unit, widest = high - low, None
    if not drawn:
        widest = np.where(closed & (unit > 0), unit, np.inf)
        lone = (least == most) & ((most != 0) | ~closed)
        unit = np.where(lone, np.minimum(unit, size), unit)
    # A guessed side can fall just above zero by chance.
    log = closed_low & (low > 0) & (high >= _LOG_RATIO * low)
    log = read_scale(scale, log & (period is None or np.isnan(period[0])), low, layout)
    return Region(low, high, log, np.where(unit > 0, unit, size), ~closed, widest, period)
