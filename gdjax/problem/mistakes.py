"""Mistakes inside a user's function, told with the user's line and the mend."""

import linecache
import operator
import sysconfig
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import errors
from jax.extend.core import Jaxpr, JaxprEqn

from gdjax.errors import Error
from gdjax.problem.jaxprs import interpret

_PACKAGE = str(Path(__file__).parents[1])
_LIBRARIES = *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), _PACKAGE

_MENDS = {
    errors.TracerBoolConversionError: "branches on a parameter's value. Use jnp.where(condition, a,"
    " b) in place of `if`, jnp.maximum in place of max(), and jax.lax.while_loop in place of"
    " `while`.",
    errors.TracerArrayConversionError: "hands a parameter to NumPy or SciPy, which JAX cannot"
    " differentiate. Use jax.numpy (jnp.exp for numpy.exp) and jax.scipy.",
    errors.ConcretizationTypeError: "needs a parameter as a plain number, as math.exp and float()"
    " do. Use jax.numpy (jnp.exp for math.exp).",
}


def is_users_file(file: str) -> bool:
    return not file.startswith((*_LIBRARIES, "<frozen")) and "site-packages" not in file


def _users_line(frames: Sequence[tuple[str, int]]) -> str:
    """The innermost frame outside any library; `frames` run from the inside out."""
    for file, number in frames:
        if is_users_file(file):
            return f"\n  {file}, line {number}: {linecache.getline(file, number).strip()}"
    return ""


def explain(failure: Exception, what: str) -> Error:
    """The error to raise for an exception from inside the user's `what` (cost, model, method)."""
    if isinstance(failure, Error):
        return failure
    frames = traceback.extract_tb(failure.__traceback__)[::-1]
    line = _users_line([(frame.filename, frame.lineno or 0) for frame in frames])
    for kind, mend in _MENDS.items():
        if isinstance(failure, kind):
            return Error(f"The {what} {mend}{line}", what)
    text = str(failure).strip()
    if "_EquinoxRuntimeError" in text:
        cause = text.split("_EquinoxRuntimeError:")[-1].strip().splitlines()[0]
        text = f"{cause} Pass throw=False to the solver, so that only that run fails."
    elif "Indexer must have integer" in text and what == "model":
        text += " A column of whole numbers can be an index, if x is a dict of columns."
    elif "array is 0-dimensional" in text and what == "model":
        text += " A parameter is an array if its guess is one."
    elif "array is 0-dimensional" in text:
        text += " One pair of bounds alone means a scalar x: give x0, or a pair a parameter."
    elif "Traceback (most recent call last)" in text:  # from a callback, with all its frames
        text = text.splitlines()[-1]
    return Error(f"The {what} raised {type(failure).__name__}: {text[:600]}{line}", what)


def _whole_numbers(value: object) -> np.ndarray | None:
    dtype = getattr(value, "dtype", np.dtype(type(value)))
    whole = isinstance(dtype, np.dtype) and dtype.kind in "iub" and not isinstance(value, jax.Ref)
    return np.asarray(value) if whole else None


def _check_index(equation: JaxprEqn, index: np.ndarray | None, axis: int) -> None:
    operand: Any = equation.invars[0].aval
    size = operand.shape[axis]
    if index is None or not (outside := index[(index < 0) | (index >= size)]).size:
        return
    written = outside[0] - size * (outside[0] < 0)  # JAX has already wrapped a negative index
    stack = equation.source_info.traceback
    line = _users_line([(f.file_name, f.line_num) for f in stack.frames] if stack else [])
    cause = f"Index {written} is out of range for an axis of size {size}."
    raise Error(f"{cause} Mend the index, or give as many parameters as the function reads.{line}")


def _index_arithmetic(equation: JaxprEqn, known: list[np.ndarray | None]) -> np.ndarray | None:
    name, settings = equation.primitive.name, equation.params
    if name == "dynamic_slice":
        for axis, index in enumerate(known[1:]):
            _check_index(equation, index, axis)
    elif name == "gather" and settings["mode"].name == "PROMISE_IN_BOUNDS" and known[1] is not None:
        for column, axis in enumerate(settings["dimension_numbers"].start_index_map):
            _check_index(equation, known[1][..., column], axis)
    values = [value for value in known if value is not None]
    output: Any = equation.outvars[0].aval if equation.outvars else None
    if len(values) < len(known) or getattr(output, "dtype", None) not in (bool, "int32", "int64"):
        return None
    match name:
        case "lt":
            return values[0] < values[1]
        case "add" | "sub" | "mul":
            return np.asarray(getattr(operator, name)(*values))
        case "select_n" if len(values) == 3:
            return np.where(values[0], values[2], values[1])
        case "convert_element_type":
            return values[0].astype(output.dtype)
        case "concatenate":
            return np.concatenate(values, settings["dimension"])
        case "broadcast_in_dim" if values[0].size in (1, np.prod(output.shape)):
            return np.resize(values[0], output.shape)
    return None


def check_indices(jaxpr: Jaxpr, values: Sequence[object]) -> None:
    """Refuse a constant index that is out of range, which JAX would silently clamp.

    `values` holds the program's inputs, with None for those that vary.
    """
    interpret(jaxpr, list(map(_whole_numbers, values)), _index_arithmetic, _whole_numbers, None)
