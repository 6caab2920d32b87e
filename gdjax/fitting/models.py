"""Regression models by name: the built-in ones, and those that users register.

A model is a pure function `model(x, *parameters)`, with the signature that SciPy's `curve_fit`
takes. This module is `gdjax.models`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from gdjax.errors import Error, suggest
from gdjax.fitting.peaks.shapes import Peaks
from gdjax.methods.base import Numbers
from gdjax.problem.constraints import listed, read_constraints
from gdjax.problem.formula import Formula, parse
from gdjax.search.options import whole_number

ModelFunction = Callable[..., Any]  # the user's own
Function = TypeVar("Function", bound=ModelFunction)

HIGHEST_DEGREE = 100

Rewriting = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Registered:
    """A model, and what it knows of its own sense."""

    function: ModelFunction
    bounds: Mapping[str, Any] = field(default_factory=dict)
    derived: Mapping[str, Any] = field(default_factory=dict)
    # Rows of parameters in their usual form, where several forms give one curve.
    usual: Rewriting | None = None
    levels: tuple[str, ...] = ()  # parameters that are chances wherever y is one
    constraints: tuple[Any, ...] = ()

    def __call__(self, *values: Any, **named: Any) -> Any:
        return self.function(*values, **named)

    @property
    def __wrapped__(self) -> ModelFunction:
        return self.function

    @property
    def is_maker(self) -> bool:
        """Whether it makes a model from settings, as a function of keywords alone does."""
        accepted = inspect.signature(self.function).parameters.values()
        keywords = bool(accepted) and all(p.kind == p.KEYWORD_ONLY for p in accepted)
        return keywords or self.function is peaks

    @property
    def summary(self) -> str:
        model = self.function
        text = model.summary if isinstance(model, Weighted) else inspect.getdoc(model) or ""
        return text.partition("\n")[0]


MODELS: dict[str, Registered] = {}


def register_model(
    name: str,
    bounds: Mapping[str, Any] | None = None,
    derived: Mapping[str, Any] | None = None,
    constraints: Any = None,
) -> Callable[[Function], Function]:
    """A decorator that makes a model usable by `name`, also as a function in formulas.

    Its fits keep to `bounds` unless they give their own, keep to `constraints` beside their own,
    and report `derived`, as in `fit`.
    """
    for key, given in ("bounds", bounds), ("derived", derived):
        if not isinstance(given, Mapping | None):
            raise Error(f"A model's {key} go by name, not {given!r:.60}.", key)
    read_constraints(held := tuple(listed(constraints)), tuple(MODELS.items()))

    def register(function: Function) -> Function:
        MODELS[name] = Registered(
            function, dict(bounds or {}), dict(derived or {}), constraints=held
        )
        return function

    return register


def find_model(name: str) -> Registered | None:
    return MODELS.get(name) or MODELS.get("_".join(name.lower().replace("-", " ").split()))


def parse_with_models(text: str, key: str) -> Formula:
    """A formula in which registered models are functions."""
    return parse(text, key, tuple(MODELS.items()))


def is_built_in(formula: Formula) -> bool:
    return all(MODELS[name] is BUILT_IN.get(name) for name in formula.calls)


@dataclass(frozen=True)
class Weighted:
    """A weighted sum of features of x, whose parameters are named after those features."""

    name: str
    summary: str
    degree: int | None = None  # the features are powers of x; without it, 1 and x's columns
    logit: bool = False  # the sum is the log-odds of the prediction

    def parameters(self, columns: Sequence[str] | None, shape: tuple[int, ...]) -> list[str]:
        if self.degree is not None:
            if len(shape) > 1 and shape[1:] != (1,):
                raise Error(f"A polynomial takes one column of x, not shape {shape}.", "x")
            return [f"c{power}" for power in range(self.degree + 1)]
        if columns is None:
            columns = ["slope"] if len(shape) == 1 else [f"x{at}" for at in range(shape[1])]
        if "intercept" in columns:
            raise Error("x has a column 'intercept', which the model adds itself. Drop it.", "x")
        return ["intercept", *columns]

    def features(self, x: Numbers) -> Numbers:
        xp = jnp if isinstance(x, jax.Array) else np
        columns = xp.reshape(x, (len(x), -1))
        if self.degree is not None:
            return xp.stack([columns[:, 0] ** power for power in range(self.degree + 1)], axis=1)
        return xp.concatenate([xp.ones_like(columns[:, :1]), columns], axis=1)

    def total(self, x: Numbers, weights: Sequence[Array]) -> Array:
        return self.features(x) @ jnp.stack(list(weights))

    def __call__(self, x: Any, *weights: Any, **named: Any) -> Any:
        columns = list(x.keys()) if isinstance(x, Mapping) or hasattr(x, "columns") else None
        x = jnp.stack([jnp.asarray(x[name]) for name in columns], -1) if columns else jnp.asarray(x)
        names = self.parameters(columns and list(map(str, columns)), x.shape or (1,))
        if len(weights) > len(names) or set(named) != set(names[len(weights) :]):
            raise Error(f"At this x, the model {self.name} takes {', '.join(names)}.", "model")
        values = [*weights, *(named[name] for name in names[len(weights) :])]
        x = x.astype(jnp.result_type(x, float))
        total = self.total(jnp.atleast_1d(x), values).reshape(x.shape[:1])
        return jax.nn.sigmoid(total) if self.logit else total


linear = register_model("linear")(Weighted("linear", "intercept + a coefficient for each column"))
logistic = Weighted("logistic", "Logistic regression: the chance that y is 1", logit=True)
MODELS.update(dict.fromkeys(["logistic", "logistic_regression"], Registered(logistic)))


@register_model("polynomial")
def polynomial(*, degree: int = 2) -> Weighted:
    """c0 + c1*x + ... up to a degree (2 by default)"""
    degree = whole_number(degree, "degree", 0, HIGHEST_DEGREE)
    return Weighted("polynomial", MODELS["polynomial"].summary, degree)


@register_model("peaks")
def peaks(
    shape: str = "gaussian",
    count: int | str = "auto",
    shared: Sequence[str] = (),
    baseline: int | None = 1,
) -> Peaks:
    """Peaks of a shape, count, shared and baseline, as in a spectrum

    Args:
        shape: "gaussian", "lorentzian", "voigt" (adds `gamma`) or "pseudo_voigt" (adds `mix`).
        count: How many, or "auto" to choose by BIC.
        shared: Those of `width`, `gamma` and `mix` that all peaks have in common.
        baseline: The degree of the polynomial c0 + c1*x + ... under them, or None.

    The arrays `area`, `center` and `width` are sorted by centre; `height` and `fwhm` are derived.
    """
    return Peaks.checked(shape, count, shared, baseline)


def configured(name: str, settings: Mapping[str, Any]) -> Registered | None:
    """The registered model `name`, made from `settings` if it takes any."""
    if (model := find_model(name)) is None:
        return None
    accepted = inspect.signature(model.function).parameters if model.is_maker else {}
    for setting in [setting for setting in settings if setting not in accepted]:
        known = f" {suggest(setting, accepted)}" * bool(accepted)
        raise Error(f"The model {name} has no setting {setting!r}.{known}", "model")
    return replace(model, function=model(**settings)) if accepted else model


@register_model("exponential_decay")
def exponential_decay(x: Array, amplitude: Array, rate: Array, offset: ArrayLike = 0) -> Array:
    """amplitude*exp(-rate*x) + offset"""
    return amplitude * jnp.exp(-rate * x) + offset


@register_model("power_law")
def power_law(x: Array, amplitude: Array, exponent: Array) -> Array:
    """amplitude*x**exponent"""
    return amplitude * x**exponent


@register_model("sigmoid")
def sigmoid(
    x: Array, amplitude: Array, center: Array, width: Array, offset: ArrayLike = 0
) -> Array:
    """amplitude/(1 + exp(-(x - center)/width)) + offset"""
    return amplitude * jax.lax.logistic((x - center) / width) + offset


@register_model("gaussian")
def gaussian(
    x: Array, amplitude: Array, center: Array, width: Array, offset: ArrayLike = 0
) -> Array:
    """amplitude*exp(-((x - center)/width)**2/2) + offset"""
    return amplitude * jnp.exp(-(((x - center) / width) ** 2) / 2) + offset


@register_model("lorentzian")
def lorentzian(
    x: Array, amplitude: Array, center: Array, width: Array, offset: ArrayLike = 0
) -> Array:
    """amplitude/(1 + ((x - center)/width)**2) + offset"""
    return amplitude / (1 + ((x - center) / width) ** 2) + offset


@register_model("sinusoid")
def sinusoid(
    x: Array, amplitude: Array, frequency: Array, phase: Array, offset: ArrayLike = 0
) -> Array:
    """amplitude*sin(2*pi*frequency*x + phase) + offset"""
    return amplitude * jnp.sin(2 * np.pi * frequency * x + phase) + offset


@register_model("michaelis_menten")
def michaelis_menten(x: Array, vmax: Array, km: Array) -> Array:
    """vmax*x/(km + x)"""
    return vmax * x / (km + x)


def dose_response(x: Array, bottom: Array, top: Array, ec50: Array, hill: Array) -> Array:
    """bottom + (top - bottom)/(1 + (ec50/x)**hill)"""
    # A dose of next to nothing stands in for 0, which has no logarithm.
    dose = x + float(jnp.finfo(jnp.result_type(x, float)).tiny) ** 0.5
    return bottom + (top - bottom) * jax.lax.logistic(-hill * jnp.log(ec50 / dose))


def _top_above_bottom(values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    bottom, top, hill = (values[name] for name in ("bottom", "top", "hill"))
    usual = dict(bottom=np.minimum(bottom, top), top=np.maximum(bottom, top))
    return values | usual | {"hill": np.where(top < bottom, -hill, hill)}


MODELS["dose_response"] = Registered(
    dose_response, {"ec50": (0, None)}, {}, _top_above_bottom, ("bottom", "top")
)
BUILT_IN = dict(MODELS)
