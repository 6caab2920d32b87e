"""Standard test functions in any dimension, each shifted and rotated, with a lowest cost of 0.

The formulas are the published ones, most as in the BBOB suite (Hansen, Finck, Ros and Auger,
2009). Each is written in z, which is 0 at the lowest point, and is searched over x in [-5, 5].
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.stats import ortho_group

SIDE = 5.0
FUNCTIONS = {}


class Landscape(NamedTuple):
    cost: Callable
    bounds: list[tuple[float, float]]
    lowest: np.ndarray  # the point


def landscape(name, size, seed):
    generator = np.random.default_rng([seed, size, *name.encode()])
    shift, rotation = generator.uniform(-3, 3, size), ortho_group.rvs(size, random_state=generator)
    function = FUNCTIONS[name][1]
    return Landscape(lambda x: function(rotation @ (x - shift)), [(-SIDE, SIDE)] * size, shift)


def of_kind(kind):
    def register(function):
        FUNCTIONS[function.__name__] = kind, function
        return function

    return register


def _rising(z, last):
    """Factors from 1 to `last`, one a coordinate."""
    return last ** np.linspace(0, 1, len(z))


@of_kind("ill-conditioned")
def ellipsoid(z):
    return jnp.sum(_rising(z, 1e6) * z**2)


@of_kind("ill-conditioned")
def bent_cigar(z):
    return z[0] ** 2 + 1e6 * jnp.sum((z[1:] - z[0] ** 2 / 20) ** 2)


@of_kind("ill-conditioned")
def different_powers(z):
    return jnp.sqrt(jnp.sum(jnp.abs(z) ** np.linspace(2, 6, len(z))))


@of_kind("ridge")
def rosenbrock(z):
    return jnp.sum(100 * ((z[:-1] + 1) ** 2 - z[1:] - 1) ** 2 + z[:-1] ** 2)


@of_kind("ridge")
def sharp_ridge(z):
    z = z * _rising(z, 10**0.5)
    return z[0] ** 2 + 100 * jnp.sqrt(jnp.sum(z[1:] ** 2))


@of_kind("ridge")
def largest_coordinate(z):
    return jnp.max(jnp.abs(z))


@of_kind("lattice")
def rastrigin(z):
    return jnp.sum(z**2 + 10 - 10 * jnp.cos(2 * np.pi * z))


@of_kind("lattice")
def skew_rastrigin(z):
    z = jnp.where(z > 0, z + 0.1 * np.linspace(0, 1, len(z)) * z**2, z)
    return rastrigin(z * _rising(z, 10**0.5))


@of_kind("lattice")
def griewank(z):
    z = 120 * z
    return 1 + jnp.sum(z**2) / 4000 - jnp.prod(jnp.cos(z / np.sqrt(np.arange(1, len(z) + 1))))


@of_kind("lattice")
def levy(z):
    w = 1 + z / 2
    inner = (w[:-1] - 1) ** 2 * (1 + 10 * jnp.sin(np.pi * w[:-1] + 1) ** 2)
    last = (w[-1] - 1) ** 2 * (1 + jnp.sin(2 * np.pi * w[-1]) ** 2)
    return jnp.sin(np.pi * w[0]) ** 2 + jnp.sum(inner) + last


@of_kind("lattice")
def styblinski_tang(z):
    z = z - 2.903534027771177
    return jnp.sum((z**4 - 16 * z**2 + 5 * z) / 2 + 39.16616570377141)


@of_kind("funnel")
def ackley(z):
    z = 6.4 * z
    funnel = 20 - 20 * jnp.exp(-0.2 * jnp.sqrt(jnp.mean(z**2)))
    return funnel + np.e - jnp.exp(jnp.mean(jnp.cos(2 * np.pi * z)))


@of_kind("funnel")
def salomon(z):
    radius = 20 * jnp.sqrt(jnp.sum(z**2))
    return 1 - jnp.cos(2 * np.pi * radius) + radius / 10


@of_kind("funnel")
def griewank_rosenbrock(z):
    valley = 100 * ((z[:-1] + 1) ** 2 - z[1:] - 1) ** 2 + z[:-1] ** 2
    return 10 * jnp.mean(valley / 4000 - jnp.cos(valley) + 1)


@of_kind("two funnels")
def lunacek(z):
    """The wider funnel is the worse. The scale keeps both within the box."""
    size, z = len(z), 4 * z
    wide = 1 - 1 / (2 * np.sqrt(size + 20) - 8.2)
    apart = 2.5 + np.sqrt((2.5**2 - 1) / wide)
    funnels = jnp.minimum(jnp.sum(z**2), size + wide * jnp.sum((z + apart) ** 2))
    return funnels + 10 * jnp.sum(1 - jnp.cos(2 * np.pi * z))


@of_kind("two funnels")
def double_ackley(z):
    return jnp.minimum(ackley(z), 1 + ackley((z - 1.5) / 1.5))


@of_kind("rough")
def weierstrass(z):
    k = np.arange(12)[:, None]
    waves = 0.5**k * (1 - jnp.cos(2 * np.pi * 3.0**k * (z * _rising(z, 0.1))[None]))
    return 10 * (jnp.sum(waves) / len(z)) ** 3


@of_kind("rough")
def schaffer_f7(z):
    z = z * _rising(z, 10**0.5)
    s = jnp.sqrt(z[:-1] ** 2 + z[1:] ** 2)
    return jnp.mean(jnp.sqrt(s) * (1 + jnp.sin(50 * s**0.2) ** 2)) ** 2


@of_kind("rough")
def katsuura(z):
    size, scales = len(z), 2.0 ** np.arange(1, 33)[:, None]
    scaled = scales * (z * _rising(z, 10))[None]
    teeth = jnp.sum(jnp.abs(scaled - jnp.round(scaled)) / scales, axis=0)
    return 10 / size**2 * (jnp.prod(1 + np.arange(1, size + 1) * teeth) ** (10 / size**1.2) - 1)


@of_kind("plateaus")
def step_ellipsoid(z):
    z = z * _rising(z, 10**0.5)
    steps = jnp.where(jnp.abs(z) > 0.5, jnp.round(z), jnp.round(10 * z) / 10)
    return 0.1 * jnp.maximum(jnp.abs(z[0]) / 1e4, jnp.sum(_rising(z, 100) * steps**2))


@of_kind("plateaus")
def steps(z):
    return jnp.sum(jnp.round(20 * z) ** 2)


@of_kind("plateaus")
def step_rastrigin(z):
    return rastrigin(jnp.where(jnp.abs(z) > 0.5, jnp.round(2 * z) / 2, z))


@of_kind("deceptive")
def schwefel(z):
    """Beyond its own box it folds back and rises, as in the CEC 2014 suite."""
    z = 100 * z + 420.9687463599820
    beyond = jnp.maximum(jnp.abs(z) - 500, 0)
    z = jnp.where(beyond > 0, jnp.sign(z) * (500 - beyond % 500), z)
    gain = z * jnp.sin(jnp.sqrt(jnp.abs(z)))
    return jnp.sum(418.9828872724338 - gain + beyond**2 / (1e4 * len(z)))


@of_kind("deceptive")
def gallagher(z):
    """A hundred and one wells at random places, with no trend towards the deepest."""
    generator, size = np.random.default_rng(0), len(z)
    centres = np.vstack([np.zeros(size), generator.uniform(-5, 5, (100, size))])
    depths = np.append(10, np.linspace(1.1, 9.1, 100))
    conditions = np.append(1000, 1000 ** generator.uniform(0, 2, 100))[:, None]
    powers = generator.permuted(np.tile(np.linspace(-0.25, 0.25, size), (101, 1)), axis=1)
    distances = jnp.sum(conditions**powers * (z[None] - centres) ** 2, axis=1)
    return (10 - jnp.max(depths * jnp.exp(-distances / (2 * size)))) ** 2
