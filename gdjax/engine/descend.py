"""Many runs of one method, from NumPy starts to NumPy ends."""

import threading
import time
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from gdjax.engine.compiled import cached, compile_for, placed
from gdjax.engine.hardware import Hardware
from gdjax.engine.limits import require_memory_for_paths
from gdjax.engine.pool import Carry, Pool
from gdjax.methods.base import Method
from gdjax.problem.cells import Sharing
from gdjax.problem.mistakes import explain
from gdjax.problem.objective import Objective, Setup

_PAUSE_EVERY = 0.1  # seconds; Ctrl-C and the progress bar act between compiled calls
_CHUNK_NUMBERS = 1 << 18
_UNLIMITED = np.int32(2**31 - 1)


@dataclass
class Ends:
    """Where runs ended, in start order. A path has a row a kept step: x, then the cost."""

    x: np.ndarray
    cost: np.ndarray
    steps: np.ndarray
    status: np.ndarray
    trials: np.ndarray  # evaluations; zero for a method that rejects no step
    paths: list[np.ndarray]

    def put(self, rows: np.ndarray, other: "Ends") -> None:
        self.x[rows], self.cost[rows] = other.x, other.cost
        self.steps[rows], self.status[rows] = other.steps, other.status
        self.trials[rows] = other.trials
        for row, path in zip(rows, other.paths, strict=False):
            self.paths[row] = path


class _Loop:
    """A pool compiled for one device, and how many of its steps fit between two pauses."""

    def __init__(self, pool: Pool, device: Any, shared: list[Any], own: list[np.ndarray]) -> None:
        objective = pool.objective
        starts = jax.ShapeDtypeStruct((pool.capacity, 2 * objective.size), objective.dtype)
        tables = [jax.ShapeDtypeStruct((pool.capacity, *t.shape[1:]), t.dtype) for t in own]
        self.shapes = jax.eval_shape(pool.blank, starts, shared, tables)
        # A small blank carry is kept for every chunk; a large one is updated in place.
        large = sum(leaf.size for leaf in jax.tree.leaves(self.shapes)) > 2 * _CHUNK_NUMBERS
        examples = self.shapes, np.zeros(3, np.int32), starts, shared, tables
        self.advance = compile_for(device, pool.lanes, pool.advance, *examples, donate=large)
        self.fuel = max(1, (1 << 25) // (pool.lanes * (objective.operations + 1000)))
        self._blank = None if large else jax.device_put(self._zeros(), device)

    def _zeros(self) -> Carry:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes)

    def run(
        self, count: int, every: int, inputs: tuple[Any, ...], hardware: Hardware, stop: Any
    ) -> Carry:
        carry, left = self._blank or self._zeros(), count
        while left and not stop.is_set():
            began, fuel = time.perf_counter(), self.fuel
            carry, report = self.advance(carry, np.array([count, fuel, every], np.int32), *inputs)
            used, now_left = np.asarray(report).tolist()
            took = time.perf_counter() - began
            if used == fuel or took > _PAUSE_EVERY:
                self.fuel = int(np.clip(used * _PAUSE_EVERY / took, 1, min(16 * fuel, 1 << 30)))
            hardware.progress.advance(left - now_left)
            left = now_left
        return carry


def descend(
    method: Method,
    objective: Objective,
    setup: Setup,
    starts: np.ndarray,
    unit: np.ndarray,
    cell: np.ndarray,
    hardware: Hardware,
    record: int = 0,
) -> Ends:
    """Run `method` from each start, with that start's `unit` and its `cell` of the setup."""
    count, size = starts.shape
    dtype, unit = objective.dtype, np.broadcast_to(unit, starts.shape)
    most_trials = _UNLIMITED if setup.max_trials is None else setup.max_trials
    sharing, shared, own = Sharing.split(setup._replace(unit=None, max_trials=most_trials))
    lanes = hardware.lanes(objective.operations // 4 + method.state_size(size))
    path_length = 1 << (int(setup.max_steps) // record + 1).bit_length() if record else 0
    per_run = 3 * size + 4 + sum(table[0].size for table in own) + path_length * (size + 1) // 8
    fitting = 1 << (_CHUNK_NUMBERS // per_run).bit_length() >> 1
    if path_length:
        lanes = min(lanes, max(1, fitting))
    capacity = (
        max(1, min(fitting, 16)) if lanes == 1 else max(fitting, lanes * (1 if record else 8))
    )
    pool = Pool(method, objective, sharing, lanes, capacity, path_length)
    ends = Ends(
        np.empty((count, size), dtype),
        np.empty(count, dtype),
        np.empty(count, np.int32),
        np.empty(count, np.int8),
        np.empty(count, np.int32),
        [starts[:0]] * (count if record else 0),
    )

    def chunk(rows: slice, device: Any, stop: threading.Event) -> None:
        loop = cached(pool, device, shared, own, dtype, lambda: _Loop(pool, device, shared, own))
        length = rows.stop - rows.start
        table = np.empty((capacity, 2 * size), dtype)  # rows past the last are never read
        table[:length, :size] = starts[rows]
        table[:length, size:] = unit[rows]
        tables = [np.empty((capacity, *values.shape[1:]), values.dtype) for values in own]
        for target, values in zip(tables, own, strict=True):
            np.take(values, cell[rows], 0, target[:length], mode="clip")
        with jax.enable_x64(dtype == np.float64):
            inputs = placed([table], device)[0], placed(shared, device), placed(tables, device)
            try:
                carry = loop.run(length, max(1, record), inputs, hardware, stop)
            except (jax.errors.JaxRuntimeError, ValueError) as failure:
                raise explain(failure, "cost") from failure
        found = np.asarray(carry.ends)[:length]
        ends.x[rows] = found[:, :size]
        ends.cost[rows], ends.steps[rows], ends.status[rows], ends.trials[rows] = found[:, size:].T
        if record:
            kept = ends.steps[rows] // record + 1
            require_memory_for_paths(count, int(kept.max()), size, dtype.itemsize)
            ends.paths[rows] = [
                p[:k].copy() for p, k in zip(np.asarray(carry.path), kept, strict=False)
            ]

    hardware.progress.expect(count)
    hardware.run_chunks(chunk, count, capacity, lanes)
    return ends
