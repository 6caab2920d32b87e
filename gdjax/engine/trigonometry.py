"""Sine and cosine in float64 that run across a CPU's vector lanes. XLA's own take one at a time.

The angle is reduced to [-pi/2, pi/2], where a Taylor polynomial is exact to rounding. The result
is within a few last bits for angles below 4e8, and beyond that within the angle's own last bit.
"""

import math
from typing import Any

import jax.numpy as jnp

# These sum to pi. All but the last have 25 bits, so their multiples are exact (Cody and Waite).
_PI_PARTS = 3.1415926218032837, 3.1786509424591713e-08, 1.2246467864107189e-16, 1.27366343270219e-24
_TAYLOR = [(-1) ** n / math.factorial(2 * n + 1) for n in range(10, 0, -1)]


def _shifted_sine(angle: Any, shift: float) -> Any:
    """sin(angle + shift * pi)."""
    half_turns = jnp.floor(angle * (1 / math.pi) + (shift + 0.5))
    for part in _PI_PARTS:
        angle -= (half_turns - shift) * part
    angle = jnp.clip(angle, -1.6, 1.6)  # for angles so large that nothing of them is left
    square, series = angle * angle, _TAYLOR[0]
    for coefficient in _TAYLOR[1:]:
        series = series * square + coefficient
    sine = jnp.clip(angle + angle * square * series, -1, 1)
    return jnp.where(jnp.floor(half_turns / 2) * 2 == half_turns, sine, -sine)


VECTORIZED = {"sin": lambda x: _shifted_sine(x, 0.0), "cos": lambda x: _shifted_sine(x, 0.5)}
