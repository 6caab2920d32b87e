"""Special functions that JAX lacks, or has only as a loop. Each treats every value alone."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Pair = tuple[Array, Array]  # a complex value's parts; XLA does not vectorize its own kind
_ROOT_PI = math.sqrt(math.pi)
_TERMS = 40  # of Weideman's series, which then has the digits of a float64
_POLE = math.sqrt(_TERMS / math.sqrt(2))
_FAR = 50  # beyond it, 2i/√π - 2zw cancels, and five terms of the expansion at infinity suffice
_AT_INFINITY = [c / _ROOT_PI for c in (59.0625, 13.125, 3.75, 1.5, 1)]  # (2k + 1)!! / 2^k
_SLIGHT = 1e-9  # of gamma; a Gaussian part this narrow changes no digit
_HALLEY_STEPS = 4  # each triples the digits of a first guess that has one
_BESSEL_FAR, _NODES, _HANKEL_TERMS = 20, 14, 20  # on either side, errors are under 1e-16


def _real(x: ArrayLike) -> Array:
    return jnp.asarray(x, jnp.result_type(x, float))


def _weideman() -> list[float]:
    """The Fourier coefficients of (L² + t²) exp(-t²) in the angle 2 atan(t/L), highest first."""
    angle = np.pi * (np.arange(4 * _TERMS) + 0.5) / (4 * _TERMS)
    t = _POLE * np.tan(angle / 2)
    values = np.exp(-(t**2)) * (_POLE**2 + t**2)
    return [float(np.mean(values * np.cos(n * angle))) for n in range(_TERMS, 0, -1)]


_SERIES = _weideman()


def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _inverse(x: Array, y: Array) -> Pair:
    scale = 1 / (x * x + y * y)
    return x * scale, -y * scale


@jax.custom_jvp
def _upper_wofz(x: Array, y: Array) -> Pair:
    """At x + iy in the upper half plane, after Weideman (1994)."""
    inverse = _inverse(_POLE + y, -x)
    ratio = 2 * _POLE * inverse[0] - 1, 2 * _POLE * inverse[1]
    # Real coefficients need only real arithmetic (Knuth, 4.6.4).
    twice, square = 2 * ratio[0], ratio[0] ** 2 + ratio[1] ** 2
    high, low = twice * _SERIES[0] + _SERIES[1], _SERIES[2] - square * _SERIES[0]
    for coefficient in _SERIES[3:]:
        high, low = low + twice * high, coefficient - square * high
    real, imag = _times((ratio[0] * high + low, ratio[1] * high), inverse)
    return _times((2 * real + 1 / _ROOT_PI, 2 * imag), inverse)


@_upper_wofz.defjvp
def _along_wofz(z: Pair, change: Pair) -> tuple[Pair, Pair]:
    real, imag = map(lax.optimization_barrier, _upper_wofz(*z))  # or each use computes it again
    far = z[0] ** 2 + z[1] ** 2 > _FAR**2
    step = _inverse(*_times(*[(jnp.where(far, z[0], 1), z[1])] * 2))
    tail = _AT_INFINITY[0] * step[0], _AT_INFINITY[0] * step[1]
    for coefficient in _AT_INFINITY[1:]:
        tail = _times((tail[0] + coefficient, tail[1]), step)
    near = _times(z, (real, imag))
    slope = (
        jnp.where(far, tail[1], -2 * near[0]),
        jnp.where(far, -tail[0], 2 / _ROOT_PI - 2 * near[1]),
    )
    return (real, imag), _times(slope, change)


def wofz(z: ArrayLike) -> Array:
    """Faddeeva's function, exp(-z²) erfc(-iz)."""
    z = jnp.asarray(z, jnp.result_type(z, 1j))
    upper = z.imag >= 0
    w = lax.complex(
        *_upper_wofz(jnp.where(upper, z.real, -z.real), jnp.where(upper, z.imag, -z.imag))
    )
    return jnp.where(upper, w, 2 * jnp.exp(-(jnp.where(upper, 0, z) ** 2)) - w)


def positive_voigt(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> Array:
    """For widths above zero."""
    scale = math.sqrt(0.5) / _real(sigma)
    return _upper_wofz(*jnp.broadcast_arrays(x * scale, gamma * scale))[0] * (scale / _ROOT_PI)


def voigt(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> Array:
    """Of area one: a Gaussian of deviation `sigma` under a Lorentzian of half width `gamma`."""
    return positive_voigt(x, jnp.maximum(jnp.abs(sigma), _SLIGHT * jnp.abs(gamma)), jnp.abs(gamma))


@jax.custom_jvp
def _lambertw(x: Array) -> Array:
    root, log = jnp.sqrt(2 * (math.e * x + 1)), jnp.log1p(x)
    at_branch = root * (1 - root * (1 / 3 - root * 11 / 72)) - 1
    w = jnp.where(x < -0.25, at_branch, log * (1 - jnp.log1p(log) / (2 + log)))  # Winitzki's
    for _ in range(_HALLEY_STEPS):
        misfit = w - x * jnp.exp(-w)
        step = misfit / (w + 1 - (w + 2) * misfit / (2 * w + 2))
        w = jnp.where(w == -1, w, w - step)
    return w


@_lambertw.defjvp
def _along_lambertw(values: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    w = _lambertw(*values)
    return w, changes[0] * (jnp.exp(-w) / (1 + w))


def lambertw(x: ArrayLike) -> Array:
    """The principal branch: the w above -1 with w exp(w) = x."""
    return _lambertw(_real(x))


def _bessel(order: int, x: Array) -> Array:
    """Bessel's integral by the midpoint rule, and far out Hankel's expansion (DLMF 10.17.3)."""
    far = jnp.abs(x) > _BESSEL_FAR
    sines = np.sin(np.pi / 2 * (np.arange(_NODES) + 0.5) / _NODES).tolist()
    near = sum(s * jnp.sin(s * x) if order else jnp.cos(s * x) for s in sines) / _NODES
    size = jnp.where(far, jnp.abs(x), _BESSEL_FAR)
    terms = np.cumprod(
        [(4 * order**2 - (2 * k - 1) ** 2) / (8 * k) for k in range(1, _HANKEL_TERMS)]
    )
    parts, step = [jnp.zeros_like(size)] * 2, -1 / size**2
    for k, term in reversed(list(enumerate([1.0, *terms.tolist()]))):
        parts[k % 2] = parts[k % 2] * step + term
    angle = size - (2 * order + 1) * math.pi / 4
    wave = (parts[0] * jnp.cos(angle) - parts[1] / size * jnp.sin(angle)) * (
        2 / math.pi / size
    ) ** 0.5
    return jnp.where(far, jnp.where(x < 0, (-1) ** order * wave, wave), near)


def j0(x: ArrayLike) -> Array:
    return _bessel(0, _real(x))


def j1(x: ArrayLike) -> Array:
    return _bessel(1, _real(x))
