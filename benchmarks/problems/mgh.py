"""The 35 problems of Moré, Garbow and Hillstrom, ACM TOMS 7 (1981) 17-41, in the paper's order."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np


class Problem(NamedTuple):
    name: str
    residuals: Callable
    start: np.ndarray
    # Published costs, to six digits: the global minimum, then local ones at finite points.
    minima: tuple[float, ...]

    def cost(self, x):
        """The sum of squared residuals."""
        return jnp.sum(self.residuals(x) ** 2)


PROBLEMS: list[Problem] = []


def _problem(start, *minima):
    def register(residuals):
        PROBLEMS.append(Problem(residuals.__name__, residuals, np.array(start, float), minima))
        return residuals

    return register


def _count(n):
    return np.arange(1.0, n + 1)


def _table(text):
    return np.array(text.split(), float)


def _join(*parts):
    return jnp.concatenate([jnp.atleast_1d(part) for part in parts])


def _neighbours(x):
    """The previous and the next entries, with zeros beyond the ends."""
    padded = jnp.pad(x, 1)
    return padded[:-2], padded[2:]


_MESH = _count(10) / 11


@_problem([-1.2, 1], 0.0)
def rosenbrock(x):
    return _join(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


@_problem([0.5, -2], 0.0, 48.9842)
def freudenstein_roth(x):
    a, b = x
    return _join(a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b)


@_problem([0, 1], 0.0)
def powell_badly_scaled(x):
    return _join(1e4 * x[0] * x[1] - 1, jnp.exp(-x[0]) + jnp.exp(-x[1]) - 1.0001)


@_problem([1, 1], 0.0)
def brown_badly_scaled(x):
    return _join(x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2)


@_problem([1, 1], 0.0)
def beale(x):
    return np.array([1.5, 2.25, 2.625]) - x[0] * (1 - _join(x[1], x[1] ** 2, x[1] ** 3))


@_problem([0.3, 0.4], 124.362)
def jennrich_sampson(x):
    i = _count(10)
    return 2 + 2 * i - jnp.exp(i * x[0]) - jnp.exp(i * x[1])


@_problem([-1, 0, 0], 0.0)
def helical_valley(x):
    turns = jnp.arctan(x[1] / x[0]) / (2 * np.pi) + jnp.where(x[0] < 0, 0.5, 0.0)
    return _join(10 * (x[2] - 10 * turns), 10 * (jnp.hypot(x[0], x[1]) - 1), x[2])


@_problem([1, 1, 1], 8.21487e-3)
def bard(x):
    y = _table(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.10 4.39")
    u = _count(15)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


@_problem([0.4, 1, 0], 1.12793e-8)
def gaussian(x):
    half = _table(".0009 .0044 .0175 .0540 .1295 .2420 .3521 .3989")
    t = (8 - _count(15)) / 2
    return x[0] * jnp.exp(-x[1] * (t - x[2]) ** 2 / 2) - np.r_[half, half[-2::-1]]


@_problem([0.02, 4000, 250], 87.9458)
def meyer(x):
    y = _table("""34780 28610 23650 19630 16370 13720 11540 9744
        8261 7030 6005 5147 4427 3820 3307 2872""")
    return x[0] * jnp.exp(x[1] / (45 + 5 * _count(16) + x[2])) - y


@_problem([5, 2.5, 0.15], 0.0)
def gulf(x):
    t = _count(99) / 100
    y = 25 + (-50 * np.log(t)) ** (2 / 3)
    return jnp.exp(-(jnp.abs(y - x[1]) ** x[2]) / x[0]) - t


@_problem([0, 10, 20], 0.0)
def box_3d(x):
    t = _count(10) / 10
    return jnp.exp(-t * x[0]) - jnp.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


@_problem([3, -1, 0, 1], 0.0)
def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return _join(a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2)


@_problem([-3, -1, -3, -1], 0.0)
def wood(x):
    a, b, c, d = x
    valleys = 10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c
    return _join(*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5)


@_problem([0.25, 0.39, 0.415, 0.39], 3.07505e-4)
def kowalik_osborne(x):
    y = _table(".1957 .1947 .1735 .1600 .0844 .0627 .0456 .0342 .0323 .0235 .0246")
    u = _table("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")
    return y - x[0] * (u**2 + u * x[1]) / (u**2 + u * x[2] + x[3])


@_problem([25, 5, -5, -1], 85822.2)
def brown_dennis(x):
    t = _count(20) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


@_problem([0.5, 1.5, -1, 0.01, 0.02], 5.46489e-5)
def osborne_1(x):
    y = _table("""
        .844 .908 .932 .936 .925 .908 .881 .850 .818 .784 .751 .718 .685 .658 .628 .603 .580
        .558 .538 .522 .506 .490 .478 .467 .457 .448 .438 .431 .424 .420 .414 .411 .406""")
    t = 10 * np.arange(33.0)
    return y - x[0] - x[1] * jnp.exp(-t * x[3]) - x[2] * jnp.exp(-t * x[4])


@_problem([1, 2, 1, 1, 1, 1], 0.0, 5.65565e-3)
def biggs_exp6(x):
    t = _count(13) / 10
    y = np.exp(-t) - 5 * np.exp(-10 * t) + 3 * np.exp(-4 * t)
    return x[2] * jnp.exp(-t * x[0]) - x[3] * jnp.exp(-t * x[1]) + x[5] * jnp.exp(-t * x[4]) - y


@_problem([1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2)
def osborne_2(x):
    y = _table("""
        1.366 1.191 1.112 1.013 .991 .885 .831 .847 .786 .725 .746 .679 .608 .655 .616 .606
        .602 .626 .651 .724 .649 .649 .694 .644 .624 .661 .612 .558 .533 .495 .500 .423 .395
        .375 .372 .391 .396 .405 .428 .429 .523 .562 .607 .653 .672 .708 .633 .668 .645 .632
        .591 .559 .597 .625 .739 .710 .729 .720 .636 .581 .428 .292 .162 .098 .054""")
    t = np.arange(65) / 10
    peaks = sum(x[k] * jnp.exp(-((t - x[k + 7]) ** 2) * x[k + 4]) for k in (1, 2, 3))
    return y - x[0] * jnp.exp(-t * x[4]) - peaks


@_problem(np.zeros(9), 1.39976e-6)
def watson(x):
    powers = np.vander(_count(29) / 29, len(x), increasing=True)
    slope = powers[:, :-1] @ (_count(len(x) - 1) * x[1:])
    return _join(slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1)


@_problem([-1.2, 1] * 5, 0.0)
def extended_rosenbrock(x):
    return rosenbrock(x)


@_problem([3, -1, 0, 1] * 3, 0.0)
def extended_powell_singular(x):
    return powell_singular(x)


@_problem(_count(10), 7.08765e-5)
def penalty_1(x):
    return _join(1e-5**0.5 * (x - 1), x @ x - 0.25)


@_problem(np.full(10, 0.5), 2.93660e-4)
def penalty_2(x):
    i = _count(len(x))
    e, y = jnp.exp(x / 10), np.exp(i / 10)
    small = _join(e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - np.exp(-0.1))
    return _join(x[0] - 0.2, 1e-5**0.5 * small, i[::-1] @ x**2 - 1)


@_problem(1 - _count(10) / 10, 0.0)
def variably_dimensioned(x):
    total = _count(len(x)) @ (x - 1)
    return _join(x - 1, total, total**2)


# The local minimum is not in the paper, but most methods reach it from the standard start.
@_problem(np.full(10, 0.1), 0.0, 2.79506e-5)
def trigonometric(x):
    versine = 1 - jnp.cos(x)
    return versine.sum() + _count(len(x)) * versine - jnp.sin(x)


@_problem(np.full(10, 0.5), 0.0, 1.0)
def brown_almost_linear(x):
    return _join(x[:-1] + jnp.sum(x) - (len(x) + 1), jnp.prod(x) - 1)


@_problem(_MESH * (_MESH - 1), 0.0)
def discrete_boundary_value(x):
    left, right = _neighbours(x)
    return 2 * x - left - right + _MESH[0] ** 2 * (x + _MESH + 1) ** 3 / 2


@_problem(_MESH * (_MESH - 1), 0.0)
def discrete_integral_equation(x):
    green = np.minimum.outer(_MESH, _MESH) * (1 - np.maximum.outer(_MESH, _MESH))
    return x + _MESH[0] / 2 * green @ (x + _MESH + 1) ** 3


@_problem(-np.ones(10), 0.0)
def broyden_tridiagonal(x):
    left, right = _neighbours(x)
    return (3 - 2 * x) * x - left - 2 * right + 1


@_problem(-np.ones(10), 0.0)
def broyden_banded(x):
    band = sum(np.eye(len(x), k=k) for k in (-5, -4, -3, -2, -1, 1))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


# The three linear problems have m = 20 residuals, and minima that are formulas in m and n.
@_problem(np.ones(10), 20.0 - 10)
def linear_full_rank(x):
    return jnp.pad(x, (0, 20 - len(x))) - 2 / 20 * jnp.sum(x) - 1


@_problem(np.ones(10), 20 * 19 / (2 * 41))
def linear_rank_1(x):
    return _count(20) * jnp.dot(_count(len(x)), x) - 1


@_problem(np.ones(10), (20**2 + 3 * 20 - 6) / (2 * 37))
def linear_rank_1_zero_edges(x):
    return np.pad(_count(18), 1) * jnp.dot(_count(len(x))[1:-1], x[1:-1]) - 1


@_problem(_count(8) / 9, 3.51687e-3)
def chebyquad(x):
    z = 2 * x - 1
    previous, current, errors = 1.0, z, []
    for degree in range(1, len(x) + 1):
        integral = 0.0 if degree % 2 else 1 / (1 - degree**2)
        errors.append(jnp.mean(current) - integral)
        previous, current = current, 2 * z * current - previous
    return jnp.stack(errors)
