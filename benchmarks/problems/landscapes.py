"""Generated landscapes for which every local minimum in the box is known.

The cost is a sum of wavy curves f_i(v_i) on the unit cube, so its minima in v are all combinations
of the curves' minima. Here v is a smooth bijection of the scaled parameters u that keeps each face
in place: it couples the parameters, and neither makes nor destroys a minimum.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.optimize import brentq

# Pairs of (seed, dimensions): for each dimension, three in order of their number of minima.
_SEEDS = {1: (10, 1, 0), 2: (0, 1, 2), 3: (1, 3, 4), 4: (11, 4, 1)}
SUITE = [(seed, dimensions) for dimensions, seeds in _SEEDS.items() for seed in seeds]

# The range of a curve's highest frequency, in cycles across the box, by dimension.
_CYCLES = {1: (3, 40), 2: (3, 14), 3: (2, 7), 4: (1.5, 4.5)}
_GRID = np.linspace(0, 1, 20001)


class Landscape(NamedTuple):
    cost: Callable
    bounds: list[tuple[float, float]]
    minima: np.ndarray  # (k, dimensions), lowest cost first
    costs: np.ndarray


class _Curve(NamedTuple):
    amplitudes: np.ndarray
    frequencies: np.ndarray
    phases: np.ndarray
    trend: float

    def value(self, v, xp=np):
        return xp.sin(self.frequencies * v + self.phases) @ self.amplitudes + self.trend * v

    def slope(self, v):
        angles = np.multiply.outer(v, self.frequencies) + self.phases
        return np.cos(angles) @ (self.amplitudes * self.frequencies) + self.trend


def _root(function, low, high):
    return brentq(function, low, high, xtol=1e-15)


def _draw_curve(rng, cycles):
    """A random curve on [0, 1] and its minima, the ends included."""
    while True:
        frequencies = 2 * np.pi * cycles * np.r_[1, rng.uniform(0.15, 0.8, 2)]
        amplitudes = np.r_[1, rng.uniform(0.3, 1.2, 2)]
        curve = _Curve(amplitudes, frequencies, rng.uniform(0, 2 * np.pi, 3), rng.normal(0, 2))
        slopes = curve.slope(_GRID)
        rising = slopes > 0
        # Redraw where the slope nearly vanishes at an end or an inflection. That rules out
        # degenerate minima, and pairs of roots that hide between two grid points.
        inflections = np.flatnonzero(np.diff(np.diff(slopes) > 0)) + 1
        if np.abs(slopes[np.r_[0, inflections, -1]]).min() < 0.05 * frequencies[0]:
            continue
        cells = np.flatnonzero(~rising[:-1] & rising[1:])
        inside = [_root(curve.slope, _GRID[i], _GRID[i + 1]) for i in cells]
        minima = ([0.0] if rising[0] else []) + inside + ([] if rising[-1] else [1.0])
        if len(minima) > 1:
            return curve, minima


def _bend(u, previous, strength, phase, xp=np):
    """One coordinate of v. It fixes 0 and 1, and increases with u while |strength| < 1."""
    return u + strength / np.pi * xp.sin(np.pi * u) * xp.sin(2 * np.pi * previous + phase)


def _unbend(v, strengths, phases):
    """The u that maps to v, solved one coordinate at a time because the map is triangular."""
    u = [0.0]
    for target, strength, phase in zip(v, strengths, phases, strict=True):

        def miss(t, target=target, strength=strength, phase=phase):
            return _bend(t, u[-1], strength, phase) - target

        u.append(target if target in (0, 1) else _root(miss, 0, 1))
    return u[1:]


def landscape(seed, dimensions):
    """The landscape of this seed, in 1 to 4 dimensions."""
    if dimensions not in _CYCLES:
        raise ValueError(f"dimensions is {dimensions!r}, but must be 1, 2, 3 or 4")
    rng = np.random.default_rng([seed, dimensions])
    cycles = rng.uniform(*_CYCLES[dimensions]) * rng.uniform(0.8, 1.2, dimensions)
    curves, dips = zip(*(_draw_curve(rng, c) for c in cycles), strict=True)
    strengths = rng.uniform(0.2, 0.5, dimensions)
    phases = rng.uniform(0, 2 * np.pi, dimensions)
    width = 10 ** rng.uniform(-4, 4, dimensions)
    low = width * rng.uniform(-5, 5, dimensions)
    high = low + width
    scale = 10 ** rng.uniform(-6, 6)
    offset = rng.uniform(-100, 100)

    def total(v, xp=np):
        return scale * (offset + sum(curve.value(v[i], xp) for i, curve in enumerate(curves)))

    def cost(x):
        u = (jnp.asarray(x) - low) / width
        return total(_bend(u, jnp.pad(u[:-1], (1, 0)), strengths, phases, jnp), jnp)

    combinations = sorted(itertools.product(*dips), key=total)
    minima = low + width * np.array([_unbend(v, strengths, phases) for v in combinations])
    bounds = list(zip(low.tolist(), high.tolist(), strict=True))
    return Landscape(cost, bounds, minima, np.array([total(v) for v in combinations]))


def score(landscape, points):
    """How many minima the points find, and how many of the points are false or repeated.

    A point finds a minimum when it is within 1e-4 of the box's width in every coordinate.
    """
    low, high = np.transpose(landscape.bounds)
    points = np.asarray(points, float).reshape(-1, len(low))
    near = np.abs(points[:, None] - landscape.minima) <= 1e-4 * (high - low)
    found = int(near.all(axis=2).any(axis=0).sum())
    return found, len(points) - found
