"""One function of the objective at many points: costs, Hessians, a fit's errors."""

import threading
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.batching import each_lane
from gdjax.engine.compiled import cached, compile_for, padded, placed
from gdjax.engine.hardware import Hardware
from gdjax.problem.cells import Sharing
from gdjax.problem.mistakes import explain
from gdjax.problem.objective import Objective, Setup

Function = Callable[[Any, Array, Setup], Any]

_FEW = 1024
_CHUNK_NUMBERS = 1 << 18
_CHUNK_OPERATIONS = 1 << 27


class _Map:
    """`function` compiled for one device; its outputs travel as one row a point."""

    def __init__(
        self,
        function: Function,
        objective: Objective,
        sharing: Sharing,
        lanes: int,
        operations: int,
        slight: bool,
        device: Any,
        shared: list[Any],
        own: list[np.ndarray],
    ) -> None:
        @jax.jit  # so that it is traced once, for its shapes and for the program
        def one(point: Array, own: list[Array], shared: list[Any]) -> Any:
            x, unit = jnp.split(point, 2)
            return function(objective, x, sharing.join(shared, own)._replace(unit=unit))

        def row(point: Array, own: list[Array], shared: list[Any]) -> Array:
            outputs = jax.tree.leaves(one(point, own, shared))
            return jnp.concatenate([jnp.ravel(output).astype(point.dtype) for output in outputs])

        def rows(count: Array, points: Array, own: list[Array], shared: list[Any]) -> Array:
            def block(at: Array, table: Array) -> Array:
                def take(values: Array) -> Array:
                    taken = jax.lax.dynamic_slice_in_dim(values, at * lanes, lanes)
                    return taken[0] if lanes == 1 else jnp.moveaxis(taken, 0, -1)

                inputs = jax.tree.map(take, (points, own))
                found = each_lane(lambda point, own: row(point, own, shared), lanes, *inputs)
                return jax.lax.dynamic_update_slice_in_dim(
                    table, jnp.atleast_2d(found.T), at * lanes, 0
                )

            table = jnp.zeros((self.capacity, width), points.dtype)
            return jax.lax.fori_loop(jnp.int32(0), (count + lanes - 1) // lanes, block, table)

        def shapes(*leading: int) -> tuple[Any, list[Any]]:
            point = jax.ShapeDtypeStruct((*leading, 2 * objective.size), objective.dtype)
            return point, [jax.ShapeDtypeStruct((*leading, *t.shape[1:]), t.dtype) for t in own]

        self.outputs, self.tree = jax.tree.flatten(one.eval_shape(*shapes(), shared))
        width = sum(output.size for output in self.outputs)
        numbers = width + 2 * objective.size + sum(table[0].size for table in own)
        fitting = min(_CHUNK_NUMBERS // numbers, _CHUNK_OPERATIONS // operations)
        self.capacity = max(1, min(fitting, 32) if lanes == 1 else fitting // lanes) * lanes
        self.width = width
        examples = np.int32(0), *shapes(self.capacity), shared
        self.rows = compile_for(device, lanes, rows, *examples, slight=slight)

    def unpack(self, table: np.ndarray) -> Any:
        parts, at = [], 0
        for output in self.outputs:
            part = table[:, at : at + output.size].reshape(len(table), *output.shape)
            parts.append(part.astype(output.dtype, copy=False))
            at += output.size
        return jax.tree.unflatten(self.tree, parts)


def evaluate(
    function: Function,
    objective: Objective,
    setup: Setup,
    points: np.ndarray,
    unit: np.ndarray,
    cell: np.ndarray,
    hardware: Hardware,
    effort: int = 1,
) -> Any:
    """`function(objective, x, setup)` at each point, stacked. It takes `effort` evaluations."""
    dtype, (count, size) = objective.dtype, points.shape
    sharing, shared, own = Sharing.split(Setup(setup.data, setup.low, setup.high, None))
    operations = effort * objective.operations
    few = count <= _FEW and not hardware.many_cells  # a lone lane compiles in half the time
    lanes = 1 if few else hardware.lanes(operations // 4 + size)
    slight = few and operations < (1 << 13 if hardware.batched else 1 << 17)

    def program(device: Any) -> _Map:
        key = function, objective, sharing, lanes, operations, slight
        return cached(key, device, shared, own, dtype, lambda: _Map(*key, device, shared, own))

    first = program(hardware.devices[0])
    inputs = np.empty((count, 2 * size), dtype)
    inputs[:, :size], inputs[:, size:] = points, unit
    table = np.empty((count, first.width), dtype)

    def chunk(rows: slice, device: Any, stop: threading.Event) -> None:
        length = rows.stop - rows.start
        tables = [padded(values[cell[rows]], first.capacity) for values in own]
        compiled = first if device is hardware.devices[0] else program(device)
        with jax.enable_x64(dtype == np.float64):
            arguments = padded(inputs[rows], first.capacity), tables, placed(shared, device)
            try:
                table[rows] = np.asarray(compiled.rows(np.int32(length), *arguments))[:length]
            except (jax.errors.JaxRuntimeError, ValueError) as failure:
                raise explain(failure, "cost") from failure
        hardware.progress.advance(0)

    if count:
        hardware.run_chunks(chunk, count, first.capacity, max(lanes, (1 << 20) // operations))
    return first.unpack(table)
