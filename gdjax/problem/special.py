"""Special functions that JAX lacks, or has only as a loop. Each treats every value alone."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

_ROOT_PI = math.sqrt(math.pi)
_TERMS = 40  # of Weideman's series, which then has the digits of a float64
_POLE = math.sqrt(_TERMS / math.sqrt(2))
_FAR = 50  # beyond it, 2i/√π - 2zw cancels, and five terms of the expansion at infinity suffice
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


def _inverse(z: Array) -> Array:
    size = z.real**2 + z.imag**2
    return lax.complex(z.real / size, -z.imag / size)


@jax.custom_jvp
def _upper_wofz(z: Array) -> Array:
    """In the upper half plane, after Weideman (1994)."""
    inverse = _inverse(_POLE - 1j * z)
    ratio = 2 * _POLE * inverse - 1
    # Real coefficients need only real arithmetic (Knuth, 4.6.4).
    twice, square = 2 * ratio.real, ratio.real**2 + ratio.imag**2
    high, low = twice * _SERIES[0] + _SERIES[1], _SERIES[2] - square * _SERIES[0]
    for coefficient in _SERIES[3:]:
        high, low = low + twice * high, coefficient - square * high
    return inverse * (2 * (ratio * high + low) * inverse + 1 / _ROOT_PI)


@_upper_wofz.defjvp
def _along_wofz(values: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    [z], w = values, _upper_wofz(*values)
    far = z.real**2 + z.imag**2 > _FAR**2
    u = _inverse(jnp.where(far, z, 1)) ** 2
    tail = u * (1 + u * (1.5 + u * (3.75 + u * (13.125 + u * 59.0625))))
    return w, changes[0] * jnp.where(far, tail * (-1j / _ROOT_PI), 2j / _ROOT_PI - 2 * z * w)


def wofz(z: ArrayLike) -> Array:
    """Faddeeva's function, exp(-z²) erfc(-iz)."""
    z = jnp.asarray(z, jnp.result_type(z, 1j))
    upper = z.imag >= 0
    w = _upper_wofz(jnp.where(upper, z, -z))
    return jnp.where(upper, w, 2 * jnp.exp(-(jnp.where(upper, 0, z) ** 2)) - w)


def positive_voigt(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> Array:
    """For widths above zero."""
    scale = math.sqrt(0.5) / _real(sigma)
    z = lax.complex(*jnp.broadcast_arrays(x * scale, gamma * scale))
    return _upper_wofz(z).real * (scale / _ROOT_PI)


def voigt(x: ArrayLike, sigma: ArrayLike, gamma: ArrayLike) -> Array:
    """Of area one: a Gaussian of deviation `sigma`, blurred by a Lorentzian of half width `gamma`."""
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
