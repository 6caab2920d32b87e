"""The model of a spectrum. Its peaks are entries of arrays, so its program has one size."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error, suggest
from gdjax.problem.special import positive_voigt
from gdjax.search.options import whole_number

MOST_PEAKS, HIGHEST_BASELINE = 48, 5  # together they stay within the dense methods
HALF_WIDTH = math.sqrt(2 * math.log(2))  # of a Gaussian, in standard deviations
_NEWTON_STEPS = 3  # from an estimate that has four digits
_NARROWEST, _SLIGHTEST = 0.1, 1e-3  # of the rows' spacing: a peak's width, and one part of it


def _gaussian(x: Array, width: Array) -> Array:
    return jnp.exp(-((x / width) ** 2) / 2) / (width * math.sqrt(2 * math.pi))


def _lorentzian(x: Array, width: Array) -> Array:
    return 1 / (math.pi * width * (1 + (x / width) ** 2))


def _pseudo_voigt(x: Array, width: Array, mix: Array) -> Array:
    return mix * _lorentzian(x, width) + (1 - mix) * _gaussian(x, width / HALF_WIDTH)


def _voigt_half_width(width: Array, gamma: Array) -> Array:
    """Olivero and Longbothum's (1977) estimate, made exact."""
    half = 0.5346 * gamma + jnp.hypot(0.4654 * gamma, HALF_WIDTH * width)
    profile = functools.partial(positive_voigt, sigma=width, gamma=gamma)
    for _ in range(_NEWTON_STEPS):
        value, slope = jax.jvp(profile, (half,), (jnp.ones_like(half),))
        half -= (value - profile(0 * half) / 2) / slope
    return half


# Each has an area of one. With it go its parameters, and its half width at half height.
SHAPES: dict[str, tuple[Callable[..., Array], tuple[str, ...], Callable[..., Array]]] = {
    "gaussian": (_gaussian, ("width",), lambda width: HALF_WIDTH * width),
    "lorentzian": (_lorentzian, ("width",), lambda width: width),
    "voigt": (positive_voigt, ("width", "gamma"), _voigt_half_width),
    "pseudo_voigt": (_pseudo_voigt, ("width", "mix"), lambda width, mix: width),
}


class Using(NamedTuple):
    """A function of the parameters that says which it uses, as a formula does."""

    names: tuple[str, ...]
    function: Callable[..., Array]

    def __call__(self, values: Mapping[str, Array]) -> Array:
        return self.function(*jnp.broadcast_arrays(*(values[name] for name in self.names)))


@dataclass(frozen=True)
class Peaks:
    """See `gdjax.models.peaks`."""

    shape: str
    count: int | None  # None until the data have chosen
    shared: tuple[str, ...]
    baseline: int | None

    @classmethod
    def checked(cls, shape: Any, count: Any, shared: Any, baseline: Any) -> "Peaks":
        if (name := "_".join(str(shape).lower().replace("-", " ").split())) not in SHAPES:
            raise Error(f"There is no peak shape {shape!r}. {suggest(shape, SHAPES)}", "model")
        own, listed = SHAPES[name][1], [shared] if isinstance(shared, str) else list(shared or ())
        for wrong in [key for key in listed if key not in own]:
            cause = f"Peaks of the shape {name} can share {' and '.join(own)}, not {wrong!r}."
            raise Error(cause, "model")
        if not (automatic := isinstance(count, str) and count.lower() == "auto"):
            count = whole_number(count, "count", 1, MOST_PEAKS, "'auto' or ")
        if (baseline := None if str(baseline).lower() == "none" else baseline) is not None:
            baseline = whole_number(baseline, "baseline", 0, HIGHEST_BASELINE, "None or ")
        common = tuple(key for key in own if key in listed)
        return cls(name, None if automatic else count, common, baseline)

    @property
    def spec(self) -> dict[str, object]:
        settings = dict(count=self.count or "auto", shared=list(self.shared))
        return dict(name="peaks", shape=self.shape, **settings, baseline=self.baseline)

    @property
    def title(self) -> str:
        count = f"{self.count} " * bool(self.count)
        return f"{count}{self.shape} peak{'s' * (self.count != 1)}"

    @property
    def shaping(self) -> tuple[str, ...]:
        return SHAPES[self.shape][1]

    @property
    def of_baseline(self) -> list[str]:
        return [] if self.baseline is None else [f"c{n}" for n in range(self.baseline + 1)]

    @property
    def parameters(self) -> list[str]:
        return ["area", "center", *self.shaping, *self.of_baseline]

    @property
    def arrays(self) -> list[str]:
        """The parameters of which each peak has its own."""
        return ["area", "center", *(name for name in self.shaping if name not in self.shared)]

    def each(self, x: Array, values: Mapping[str, Any]) -> Array:
        """(peak, row)"""
        names = "area", "center", *self.shaping
        area, center, *shaping = (jnp.reshape(values[name], (-1, 1)) for name in names)
        return area * SHAPES[self.shape][0](jnp.reshape(x, (1, -1)) - center, *shaping)

    def background(self, x: Array, values: Mapping[str, Any]) -> Array:
        terms = [values[name] for name in reversed(self.of_baseline)]
        return functools.reduce(lambda total, term: total * x + term, terms, jnp.zeros_like(x))

    def __call__(self, x: Any, **values: Any) -> Array:
        x = jnp.asarray(x, jnp.result_type(float, jnp.asarray(x)))
        values = {name: jnp.asarray(value) for name, value in values.items()}
        return self.each(x, values).sum(axis=0).reshape(x.shape) + self.background(x, values)

    def _height(self, area: Array, *shaping: Array) -> Array:
        return area * SHAPES[self.shape][0](jnp.zeros_like(area), *shaping)

    def _fwhm(self, *shaping: Array) -> Array:
        return 2 * SHAPES[self.shape][2](*shaping)

    @property
    def derived(self) -> dict[str, Using]:
        height = Using(("area", *self.shaping), self._height)
        return {"height": height, "fwhm": Using(self.shaping, self._fwhm)}

    def bounds(self, x: np.ndarray) -> dict[str, tuple[float, float]]:
        if x.size != len(x) or x.dtype.kind == "c" or len(places := np.unique(x)) < 2:
            raise Error("Peaks need one real variable, with different values.", "x")
        gaps, span = np.diff(places), np.ptp(places)
        least = np.quantile(gaps, 0.05) * (_SLIGHTEST if self.shape == "voigt" else _NARROWEST)
        limits = {"width": (least, span), "gamma": (0, span), "mix": (0, 1)}
        return {"center": (places[0], places[-1])} | {name: limits[name] for name in self.shaping}

    def in_order(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Rows of parameters, with their peaks sorted by centre."""
        order = np.argsort(values["center"], axis=-1, kind="stable")
        arrays = [name for name in self.arrays if name in values]
        return values | {name: np.take_along_axis(values[name], order, -1) for name in arrays}
