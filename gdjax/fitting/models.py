"""Regression models by name: the built-in ones, and those that users register.

A model is a pure function `model(x, *parameters)`, with the signature that SciPy's `curve_fit`
takes. This module is `gdjax.models`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.methods.base import Numbers
from gdjax.search.options import whole_number

ModelFunction = Callable[..., Any]  # the user's own
Function = TypeVar("Function", bound=ModelFunction)

HIGHEST_DEGREE = 100

MODELS: dict[str, ModelFunction] = {}


def register_model(name: str) -> Callable[[Function], Function]:
    """A decorator that makes a model usable by `name`."""

    def register(function: Function) -> Function:
        MODELS[name] = function
        return function

    return register


def find_model(name: str) -> ModelFunction | None:
    return MODELS.get(name) or MODELS.get("_".join(name.lower().replace("-", " ").split()))


def summary(model: ModelFunction) -> str:
    text = model.summary if isinstance(model, Weighted) else inspect.getdoc(model) or ""
    return text.partition("\n")[0]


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
MODELS.update(logistic=logistic, logistic_regression=logistic)


@register_model("polynomial")
def polynomial(*, degree: int = 2) -> Weighted:
    """c0 + c1*x + ... up to a degree (2 by default)"""
    degree = whole_number(degree, "degree", 0, HIGHEST_DEGREE)
    return Weighted("polynomial", summary(polynomial), degree)


def configured(name: str, settings: Mapping[str, Any]) -> ModelFunction | None:
    """The registered model `name`. A function of keywords alone makes a model from `settings`."""
    model = find_model(name)
    if model is None:
        return None
    accepted = {} if isinstance(model, Weighted) else inspect.signature(model).parameters
    makes = accepted and all(p.kind == p.KEYWORD_ONLY for p in accepted.values())
    for setting in settings:
        if not makes or setting not in accepted:
            raise Error(f"The model {name} has no setting {setting!r}.", "model")
    return model(**settings) if makes else model


@register_model("exponential_decay")
def exponential_decay(x: Array, amplitude: Array, rate: Array, offset: Array) -> Array:
    """amplitude*exp(-rate*x) + offset"""
    return amplitude * jnp.exp(-rate * x) + offset


@register_model("power_law")
def power_law(x: Array, amplitude: Array, exponent: Array) -> Array:
    """amplitude*x**exponent"""
    return amplitude * x**exponent


@register_model("sigmoid")
def sigmoid(x: Array, amplitude: Array, center: Array, width: Array, offset: Array) -> Array:
    """amplitude/(1 + exp(-(x - center)/width)) + offset"""
    return amplitude * jax.lax.logistic((x - center) / width) + offset


@register_model("gaussian")
def gaussian(x: Array, amplitude: Array, center: Array, width: Array, offset: Array) -> Array:
    """amplitude*exp(-((x - center)/width)**2/2) + offset"""
    return amplitude * jnp.exp(-(((x - center) / width) ** 2) / 2) + offset


@register_model("lorentzian")
def lorentzian(x: Array, amplitude: Array, center: Array, width: Array, offset: Array) -> Array:
    """amplitude/(1 + ((x - center)/width)**2) + offset"""
    return amplitude / (1 + ((x - center) / width) ** 2) + offset


@register_model("sinusoid")
def sinusoid(x: Array, amplitude: Array, frequency: Array, phase: Array, offset: Array) -> Array:
    """amplitude*sin(2*pi*frequency*x + phase) + offset"""
    return amplitude * jnp.sin(2 * np.pi * frequency * x + phase) + offset


@register_model("michaelis_menten")
def michaelis_menten(x: Array, vmax: Array, km: Array) -> Array:
    """vmax*x/(km + x)"""
    return vmax * x / (km + x)


BUILT_IN = dict(MODELS)
