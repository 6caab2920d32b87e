"""Costs by name: the built-in test landscapes, and those that users register."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Cost:
    """A named cost. Its `bounds` and `region` hold where a call gives none."""

    function: Callable[..., Any]
    bounds: Any = None
    region: Any = None
    lowest: float | None = None  # the global minimum's cost, within the default box
    minima: int | None = None  # how many local minima the default box holds

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]


COSTS: dict[str, Cost] = {}


def register_cost(
    name: str,
    *,
    bounds: Any = None,
    region: Any = None,
    lowest: float | None = None,
    minima: int | None = None,
) -> Callable[[Function], Function]:
    """A decorator that makes a cost usable by `name`, with its box and what is known of it."""

    def register(function: Function) -> Function:
        COSTS[name] = Cost(function, bounds, region, lowest, minima)
        return function

    return register


def find_cost(name: str) -> Cost | None:
    return COSTS.get(name) or COSTS.get(name.strip().lower().replace("-", "_").replace("ü", "u"))


@register_cost("local_vs_global", bounds=(-5, 5), lowest=-41.8486490148, minima=2)
def local_vs_global(x: Array) -> Array:
    """2x²cos(x) - 5x: one global and one local minimum."""
    return 2 * x**2 * jnp.cos(x) - 5 * x


@register_cost("himmelblau", bounds=[(-5, 5)] * 2, lowest=0.0, minima=4)
def himmelblau(x: Array) -> Array:
    """Four minima of equal cost."""
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


@register_cost("six_hump_camel", bounds=[(-3, 3), (-2, 2)], lowest=-1.0316284535, minima=6)
def six_hump_camel(x: Array) -> Array:
    """Six minima, of which two are global."""
    u, v = x
    return (4 - 2.1 * u**2 + u**4 / 3) * u**2 + u * v + 4 * (v**2 - 1) * v**2


@register_cost("branin", bounds=[(-5, 10), (0, 15)], lowest=0.3978873577, minima=3)
def branin(x: Array) -> Array:
    """Three global minima."""
    u, v = x
    valley = v - 5.1 / (4 * np.pi**2) * u**2 + 5 / np.pi * u - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * jnp.cos(u) + 10


@register_cost("rosenbrock", bounds=[(-5, 10)] * 2, lowest=0.0, minima=1)
def rosenbrock(x: Array) -> Array:
    """A narrow curved valley, in any dimension."""
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@register_cost("rastrigin", bounds=[(-5.12, 5.12)] * 2, lowest=0.0, minima=121)
def rastrigin(x: Array) -> Array:
    """A lattice of 11^d minima, in any dimension d."""
    return jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * np.pi * x))


@register_cost("styblinski_tang", bounds=[(-5, 5)] * 2, lowest=-78.3323314075, minima=4)
def styblinski_tang(x: Array) -> Array:
    """2^d minima, in any dimension d."""
    return jnp.sum(x**4 - 16 * x**2 + 5 * x) / 2


@register_cost("ackley", bounds=[(-5, 5)] * 2, lowest=0.0)
def ackley(x: Array) -> Array:
    """A dimpled funnel with a kink at its global minimum, in any dimension."""
    funnel = 20 - 20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(x**2)))
    return funnel + np.e - jnp.exp(jnp.mean(jnp.cos(2 * np.pi * x)))


@register_cost("shekel", bounds=[(0, 10)] * 4, lowest=-10.5364098167, minima=10)
def shekel(x: Array) -> Array:
    """Ten narrow wells in four dimensions."""
    odd = [4, 1, 8, 6, 3, 2, 5, 8, 6, 7], [4, 1, 8, 6, 3, 2, 3, 8, 6, 7]
    even = [4, 1, 8, 6, 7, 9, 5, 1, 2, 3.6], [4, 1, 8, 6, 7, 9, 3, 1, 2, 3.6]
    centres = np.array([odd[0], even[0], odd[1], even[1]])
    widths = np.array([1, 2, 2, 4, 4, 6, 3, 7, 5, 5]) / 10
    return -jnp.sum(1 / (jnp.sum((x[:, None] - centres) ** 2, axis=0) + widths))


def _hartmann(x: Array, sharpness: list[list[float]], centres: list[list[int]]) -> Array:
    distance = jnp.sum(np.array(sharpness) * (x[None] - np.array(centres) / 1e4) ** 2, axis=1)
    return -jnp.sum(np.array([1, 1.2, 3, 3.2]) * jnp.exp(-distance))


@register_cost("hartmann3", bounds=[(0, 1)] * 3, lowest=-3.8627797873, minima=3)
def hartmann3(x: Array) -> Array:
    """Four overlapping wells in three dimensions."""
    centres = [[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]]
    return _hartmann(x, [[3, 10, 30], [0.1, 10, 35]] * 2, centres)


@register_cost("hartmann", bounds=[(0, 1)] * 6, lowest=-3.3223680114, minima=2)
def hartmann(x: Array) -> Array:
    """Four overlapping wells in six dimensions."""
    sharpness = [[10, 3, 17, 3.5, 1.7, 8], [0.05, 10, 17, 0.1, 8, 14]]
    sharpness += [[3, 3.5, 1.7, 10, 17, 8], [17, 8, 0.05, 10, 0.1, 14]]
    centres = [[1312, 1696, 5569, 124, 8283, 5886], [2329, 4135, 8307, 3736, 1004, 9991]]
    centres += [[2348, 1451, 3522, 2883, 3047, 6650], [4047, 8828, 8732, 5743, 1091, 381]]
    return _hartmann(x, sharpness, centres)


@register_cost("muller_brown", bounds=[(-1.5, 1.2), (-0.2, 2)], lowest=-146.69951721, minima=3)
def muller_brown(x: Array) -> Array:
    """The Müller-Brown energy surface: three wells joined by two saddles."""
    u = x[0] - np.array([1, 0, -0.5, -1])
    v = x[1] - np.array([0, 0.5, 1.5, 1])
    a, b, c = np.array([[-1, -1, -6.5, 0.7], [0, 0, 11, 0.6], [-10, -10, -6.5, 0.7]])
    return jnp.sum(np.array([-200, -100, -170, 15]) * jnp.exp(a * u**2 + b * u * v + c * v**2))


def cluster_region(atoms: int) -> np.ndarray:
    """A cube in which `atoms` atoms start close enough to bind."""
    return np.broadcast_to(np.array([-0.55, 0.55]) * atoms ** (1 / 3), (atoms, 3, 2))


@register_cost("lennard_jones", region=cluster_region(7), lowest=-16.505384, minima=4)
def lennard_jones(x: Array) -> Array:
    """The energy of a cluster, a row of x an atom; seven atoms by default."""
    atoms = jnp.reshape(x, (-1, 3))
    same = np.eye(len(atoms))
    squared = sum((axis[:, None] - axis[None]) ** 2 for axis in atoms.T)
    attraction = (1 - same) / (squared + same) ** 3
    return 2 * jnp.sum(attraction * (attraction - 1))


register_cost("lennard_jones_13", region=cluster_region(13), lowest=-44.326801)(lennard_jones)
