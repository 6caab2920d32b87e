"""Tracing: a Python function becomes a reusable program, and the data it captured.

The function is traced on every call, and what it captured is lifted into arguments. So changed
data is never stale, and a function that differs only in its numbers compiles nothing.
"""

import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from jax.extend import core
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from gdjax.problem import jaxprs, primitives
from gdjax.problem.division import with_safe_division
from gdjax.problem.mistakes import check_indices

_KEPT_PROGRAMS = 128
_JAX_FOLDER = os.path.join(os.path.dirname(jax.__file__), "")

# Each new value makes JAX forget what it has traced, for as long as that value holds.
_generation = jax.make_user_context()

Data = tuple[Any, ...]


class Program:
    """A traced function. Equal programs are one object, so it serves as a cache key.

    The jaxpr's inputs are the function's own, then the captured arrays, then the lifted numbers.
    """

    def __init__(self, jaxpr: Jaxpr, numbers: int) -> None:
        self.jaxpr = jaxpr
        self.numbers = numbers
        self.outputs: list[Any] = [v.aval for v in jaxpr.outvars]
        self.primitives = frozenset(e.primitive.name for e in jaxprs.equations(jaxpr))
        self.smooth = self.primitives <= primitives.SMOOTH
        self.operations = max(1, jaxprs.operations(jaxpr))
        self.resized: dict[int, Program] = {}  # the same steps for other numbers of rows
        self.supported: dict[Hashable, bool] = {}  # the derivatives that have been tried

    @cached_property
    def function(self) -> Callable[..., list[Array]]:
        return core.jaxpr_as_fun(ClosedJaxpr(jaxprs.rewritten(self.jaxpr, with_safe_division), ()))

    @cached_property
    def text(self) -> str:
        """What it computes, in words that are the same in any process."""
        return re.sub(r"0x[0-9a-f]+| at \S+:\d+", "", str(self.jaxpr))

    @cached_property
    def constants(self) -> list[Hashable]:
        """Digests of the arrays that its inner functions captured, which `text` does not show."""
        return list(map(jaxprs.digest, jaxprs.inner_constants(self.jaxpr)))

    def spread(self, arguments: Sequence[Any]) -> list[Any]:
        """One value for each input of the jaxpr; the lifted numbers travel as one last array."""
        return [*arguments[:-1], *(arguments[-1][index] for index in range(self.numbers))]

    def __call__(self, *arguments: Any) -> list[Array]:
        return self.function(*self.spread(arguments))


_programs: OrderedDict[Hashable, Program] = OrderedDict()
_lock = threading.Lock()


def trace(
    function: Callable[..., object],
    inputs: Sequence[ShapeDtypeStruct],
    dtype: np.dtype,
    parameters: int = 0,
) -> tuple[Program, Data]:
    """Trace `function(*inputs)`; `program(*inputs, *data)` then gives its flattened outputs.

    The first `parameters` inputs are those that will be differentiated.
    """
    closed = _traced_anew(function, inputs)
    if any(map(jaxprs.holds_state, jaxprs.equations(closed.jaxpr))):
        from jax._src.state.discharge import discharge_state

        closed = discharge_state(closed)  # references cannot be batched, but plain values can
    jaxpr = closed.jaxpr

    def lifted(equation: JaxprEqn, at: int) -> bool:
        # XLA turns a constant power into products, and 0**y has no derivative in y.
        power = equation.primitive.name == "pow" or "power" in str(equation.params.get("name"))
        aval: Any = equation.invars[at].aval
        return aval.dtype == dtype and not aval.shape and not (power and at == 1)

    atoms = ((e, at, atom) for e in jaxpr.eqns for at, atom in enumerate(e.invars))
    numbers = [atom.val for e, at, atom in atoms if isinstance(atom, Literal) and lifted(e, at)]
    captured = [c if isinstance(c, jax.Array) else np.array(c) for c in closed.consts]
    data = (*captured, np.array(numbers, dtype))
    key = jaxprs.fingerprint(jaxpr, lifted)
    program = _programs.get(key) or Program(_lift(jaxpr, lifted), len(numbers))
    if program.primitives & primitives.INDEXING:
        check_indices(jaxpr, [*captured, *[None] * len(inputs)])
    if parameters and program.primitives & primitives.CUSTOM_RULES:
        program = Program(_lift(jaxpr, lifted), len(numbers))
        key = key, _derivative_key(program, [*inputs, *data], parameters)
    with _lock:
        program = _programs.setdefault(key, program)
        _programs.move_to_end(key)
        if len(_programs) > _KEPT_PROGRAMS:
            _programs.popitem(last=False)
    return program, data


def _may_be_stale(equation: JaxprEqn) -> bool:
    """Whether it holds a function that JAX may have traced earlier, with other captured values."""
    inner = equation.params.get("jaxpr", equation.params.get("call_jaxpr"))
    if equation.primitive.name not in primitives.CALLS or inner is None:
        return any(core.jaxprs_in_params(equation.params))
    return _JAX_FOLDER not in getattr(inner, "jaxpr", inner).debug_info.func_src_info


def _traced_anew(
    function: Callable[..., object], inputs: Sequence[ShapeDtypeStruct]
) -> ClosedJaxpr:
    # JAX keeps traces by a function's identity: hence the lambdas, and for inner ones the context.
    closed = jax.make_jaxpr(lambda *values: function(*values))(*inputs)
    if not any(map(_may_be_stale, jaxprs.equations(closed.jaxpr))):
        return closed
    with _generation(object()):
        fresh = jax.make_jaxpr(lambda *values: function(*values))(*inputs)
    # Where nothing has changed, the kept trace is the one whose compiled code we know.
    old, new = (jaxprs.fingerprint(trace.jaxpr, loosely=True) for trace in (closed, fresh))
    return ClosedJaxpr(closed.jaxpr, fresh.consts) if old == new else fresh


def _batchable(equation: JaxprEqn) -> JaxprEqn:
    """A callback that says nothing of batches is called once for each run."""
    if equation.params.get("vmap_method", "") is None:
        return equation.replace(params={**equation.params, "vmap_method": "sequential"})
    return equation


def _lift(jaxpr: Jaxpr, lifted: Callable[[JaxprEqn, int], bool]) -> Jaxpr:
    inputs = [*jaxpr.invars, *jaxpr.constvars]
    equations = []
    for equation in jaxpr.eqns:
        atoms = list(equation.invars)
        for at, atom in enumerate(atoms):
            if isinstance(atom, Literal) and lifted(equation, at):
                inputs.append(Var(atom.aval))
                atoms[at] = inputs[-1]
        equations.append(equation.replace(invars=atoms))
    return jaxprs.rewritten(jaxpr.replace(constvars=[], invars=inputs, eqns=equations), _batchable)


def _derivative_key(program: Program, arguments: list[Any], parameters: int) -> Hashable:
    """Functions with different custom derivative rules trace alike; their derivatives do not."""

    def total(varied: list[Array], rest: list[Array]) -> object:
        return jnp.sum(jnp.real(program(*varied, *rest)[0]))

    def forward(varied: list[Array], rest: list[Array]) -> object:
        return jax.jvp(lambda values: total(values, rest), (varied,), (varied,))

    derivative = forward if "custom_vjp_call" not in program.primitives else jax.grad(total)
    try:
        closed = jax.make_jaxpr(derivative)(arguments[:parameters], arguments[parameters:])
    except Exception:  # nothing to compare by, so this program is never shared
        return object()
    return jaxprs.fingerprint(closed.jaxpr), tuple(map(jaxprs.digest, closed.consts))
