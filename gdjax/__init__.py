"""Find every minimum of a cost, or fit a model with no guess: many descents as one JAX program."""

import importlib
from typing import TYPE_CHECKING, Any

from gdjax.errors import Error

if TYPE_CHECKING:
    from gdjax.problem.costs import register_cost
    from gdjax.search.minimize import minimize
    from gdjax.search.result import Minimum, Result

# Names load on first use, so that `gdjax --help` does not wait for JAX.
_HOMES = {
    "minimize": "search.minimize",
    "Minimum": "search.result",
    "Result": "search.result",
    "register_cost": "problem.costs",
}

__all__ = ["Error", "Minimum", "Result", "minimize", "register_cost"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gdjax' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"gdjax.{_HOMES[name]}"), name)
    return globals()[name]
