"""Many runs of one method, from NumPy starts to NumPy ends."""

import threading
import time

import jax
import numpy as np

from gdjax.engine import host_loop
from gdjax.engine.compiled import Buffer, cached, compile_for, explained, placed, shapes_of
from gdjax.engine.hardware import Hardware
from gdjax.engine.host_loop import HostLoop
from gdjax.engine.lane import Ends
from gdjax.engine.limits import require_memory_for_paths
from gdjax.engine.maps import CHUNK_NUMBERS
from gdjax.engine.pool import Carry, Pool
from gdjax.methods.base import Method
from gdjax.problem.cells import Sharing, put_rows
from gdjax.problem.objective import Objective, Setup

_PAUSE_EVERY = 0.1  # seconds; Ctrl-C and the progress bar act between compiled calls
_FIRST_BURST = 1 << 25  # operations before the first pause, which shows how quick they are
_MOST_HOST_STEPS = 20_000  # that a run may be allowed; at 50 µs each, more repay fusing
_UNLIMITED = np.int32(2**31 - 1)


class _FusedLoop:
    """A pool compiled for one device, and how many of its steps fit between two pauses."""

    def __init__(
        self, pool: Pool, device: jax.Device, shared: list[Buffer], own: list[np.ndarray]
    ) -> None:
        objective = pool.objective
        starts = jax.ShapeDtypeStruct((pool.capacity, 2 * objective.size), objective.dtype)
        tables = [jax.ShapeDtypeStruct((pool.capacity, *t.shape[1:]), t.dtype) for t in own]
        self.shapes = jax.eval_shape(pool.blank, starts, shared, tables)
        # A small blank carry is kept for every chunk; a large one is updated in place.
        large = sum(leaf.size for leaf in jax.tree.leaves(self.shapes)) > 2 * CHUNK_NUMBERS
        examples = self.shapes, np.zeros(3, np.int32), starts, shared, tables
        self.advance = compile_for(device, pool.lanes, pool.advance, *examples, donate=large)
        self._fuel = max(1, _FIRST_BURST // (pool.lanes * (objective.operations + 1000)))
        self._blank = None if large else jax.device_put(self._zeros(), device)

    def _zeros(self) -> Carry:
        return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.shapes)

    def run(
        self,
        count: int,
        every: int,
        inputs: tuple[object, ...],
        hardware: Hardware,
        stop: threading.Event,
    ) -> Carry:
        carry, left, fuel = self._blank or self._zeros(), count, self._fuel
        while left and not stop.is_set():
            began = time.perf_counter()
            carry, report = self.advance(carry, np.array([count, fuel, every], np.int32), *inputs)
            used, now_left = np.asarray(report).tolist()
            took = time.perf_counter() - began
            fuel = int(max(1, min(used * _PAUSE_EVERY / took, 16 * fuel, 1 << 30)))
            hardware.progress.advance(left - now_left)
            left = now_left
        return carry


def _pool(
    method: Method, objective: Objective, setup: Setup, hardware: Hardware, record: int
) -> Pool:
    size, (sharing, _, own) = objective.size, Sharing.split(setup)
    lanes = hardware.lanes(objective.operations // 4 + method.state_size(size))
    path_length = 1 << (int(setup.max_steps) // record + 1).bit_length() if record else 0
    per_run = 3 * size + 4 + sum(table[0].size for table in own) + path_length * (size + 1) // 8
    fitting = max(1, 1 << (CHUNK_NUMBERS // per_run).bit_length() >> 1)
    lanes = min(lanes, fitting) if record else lanes
    capacity = min(fitting, 16) if lanes == 1 else max(fitting, lanes * (1 if record else 8))
    return Pool(method, objective, sharing, lanes, capacity, path_length)


def host_loop_for(
    method: Method, objective: Objective, setup: Setup, hardware: Hardware, count: int
) -> HostLoop | None:
    """None where the work repays fusing. The work alone decides, so that results repeat."""
    if (
        method.textbook
        or not hardware.on_cpu
        or count > hardware.most_unfused
        or objective.size > host_loop.MOST_PARAMETERS
        or objective.operations > host_loop.MOST_OPERATIONS
        or getattr(setup.max_steps, "cells", setup.max_steps).max() > _MOST_HOST_STEPS
        or sum(table[0].size for table in Sharing.split(setup)[2]) > host_loop.MOST_OWN
    ):
        return None
    return HostLoop.of(method, objective, _limited(setup), hardware)


def _limited(setup: Setup) -> Setup:
    most_trials = _UNLIMITED if setup.max_trials is None else setup.max_trials
    return setup._replace(unit=None, max_trials=most_trials)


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
    (count, size), dtype = starts.shape, objective.dtype
    ends, unit = Ends.blank(count, size, dtype, record), np.broadcast_to(unit, starts.shape)
    hardware.progress.expect(count)
    recorded_batch = record and hardware.batched
    if not recorded_batch and (loop := host_loop_for(method, objective, setup, hardware, count)):

        def on_host(rows: slice, device: jax.Device, stop: threading.Event) -> None:
            points = np.concatenate([starts[rows], unit[rows]], axis=1, dtype=dtype)
            put_rows(ends, rows, loop.run(points, cell[rows], record, hardware, stop))

        hardware.run_chunks(on_host, count, loop.ask.capacity, loop.ask.capacity // 4 + 8)
        return ends
    pool = _pool(method, objective, _limited(setup), hardware, record)
    _, shared, own = Sharing.split(_limited(setup))

    def compiled(device: jax.Device) -> _FusedLoop:
        key = pool, shapes_of(shared, own)
        return cached(key, device, dtype, lambda: _FusedLoop(pool, device, shared, own))

    def fused(rows: slice, device: jax.Device, stop: threading.Event) -> None:
        length, loop = rows.stop - rows.start, first if device is main else compiled(device)
        table = np.empty((pool.capacity, 2 * size), dtype)  # rows past the last are never read
        table[:length, :size], table[:length, size:] = starts[rows], unit[rows]
        tables = [np.empty((pool.capacity, *values.shape[1:]), values.dtype) for values in own]
        for target, values in zip(tables, own, strict=True):
            np.take(values, cell[rows], 0, target[:length], mode="clip")
        with jax.enable_x64(dtype == np.float64), explained():
            inputs = placed([table], device)[0], placed(shared, device), placed(tables, device)
            carry = loop.run(length, max(1, record), inputs, hardware, stop)
        found = np.asarray(carry.ends)[:length]
        ends.x[rows] = found[:, :size]
        ends.cost[rows], ends.steps[rows], ends.status[rows], ends.trials[rows] = found[:, size:].T
        if record:
            kept = ends.steps[rows] // record + 1
            require_memory_for_paths(count, int(kept.max()), size, dtype.itemsize)
            paths = (p[:k].copy() for p, k in zip(np.asarray(carry.path), kept, strict=False))
            ends.paths[rows] = np.fromiter(paths, object)

    first = compiled(main := hardware.devices[0])
    hardware.run_chunks(fused, count, pool.capacity, pool.lanes)
    return ends
