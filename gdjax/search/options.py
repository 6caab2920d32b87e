"""The run options that `minimize`, `fit` and `sweep` share, checked once."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from gdjax.engine.hardware import find_devices
from gdjax.errors import Error, suggest
from gdjax.problem.layout import is_number
from gdjax.problem.problem import is_count

MOST_STEPS = 2**31 - 2
MOST_STARTS = 2**31 - 1
MOST_SEED = 2**63 - 1


def whole_number(value: Any, key: str, least: int, most: int, other: str = "") -> int:
    if type(value) is not int:
        number = is_number(value) and not isinstance(value, bool) and np.isrealobj(value)
        value = int(value) if number and float(value).is_integer() else value
    if type(value) is not int or not least <= value <= most:
        wanted = f"{other}a whole number from {least} to {most:,}"
        raise Error(f"{key} must be {wanted}, not {value!r:.60}.", key)
    return value


def real_number(value: Any, key: str, zero: bool = False) -> float:
    real = is_number(value) and not isinstance(value, bool) and np.isrealobj(value)
    if not real or not math.isfinite(value) or value < 0 or (value == 0 and not zero):
        wanted = "zero or a positive number" if zero else "a positive number"
        raise Error(f"{key} must be {wanted}, not {value!r:.60}.", key)
    return float(value)


def _dtype(dtype: str) -> np.dtype:
    try:
        if np.dtype(dtype) in (np.float32, np.float64):
            return np.dtype(dtype)
    except (TypeError, ValueError):
        pass
    raise Error(f"dtype must be 'float64' or 'float32', not {dtype!r:.60}.", "dtype")


@dataclass(frozen=True)
class Options:
    """See `gdjax.minimize`. In a sweep, a number here may be a `PerCell` of numbers."""

    starts: Any = None
    method: Any = "auto"
    learning_rate: Any = None
    max_steps: Any = None
    tol: Any = None
    step_tol: Any = None
    time_limit: float | None = None
    seed: int = 0
    record: int = 0  # keep every so many steps; 0 for none
    dtype: np.dtype | None = None
    device: Any = None
    progress: bool | str = field(default="auto", compare=False)

    @classmethod
    def checked(cls, **given: Any) -> "Options":
        for key in given.keys() - OPTION_NAMES:
            raise Error(f"There is no option {key!r}. {suggest(key, OPTION_NAMES)}", key)
        options = cls(**{k: _check(k, value) for k, value in given.items() if value is not None})
        if not isinstance(options.starts, str | None):
            options.refuse_time_limit()
        return options

    def refuse_time_limit(self) -> None:
        """For a call whose starts are fixed."""
        if self.time_limit:
            cause = "time_limit is for an automatic search, and this call's starts are fixed."
            raise Error(f"{cause} Give starts='auto', or leave it out.", "time_limit")


OPTION_NAMES = tuple(option.name for option in fields(Options))


def _check(key: str, value: Any) -> Any:
    match key:
        case "starts" if is_count(value) and not (isinstance(value, str) and value == "auto"):
            return whole_number(value, key, 1, MOST_STARTS, "'auto', an array of starts, or ")
        case "learning_rate" if not callable(value) and not isinstance(value, Mapping):
            return real_number(value, key)
        case "time_limit":
            return real_number(value, key)
        case "max_steps":
            return whole_number(value, key, 0, MOST_STEPS)
        case "tol" | "step_tol":
            return real_number(value, key, zero=True)
        case "seed":
            return whole_number(value, key, 0, MOST_SEED)
        case "record":
            every = int(value) if isinstance(value, numbers.Integral | np.bool_) else value
            return whole_number(every, key, 0, MOST_STEPS, "True, False or ")
        case "dtype":
            return _dtype(value)
        case "device":
            find_devices(value)
        case "progress" if value not in (True, False, "auto"):
            raise Error(f"progress must be True, False or 'auto', not {value!r:.60}.", key)
    return value
