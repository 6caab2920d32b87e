"""Many runs of one method, from NumPy starts to NumPy ends."""

import collections
import itertools
import threading
import time
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from gdjax.engine.compiled import cached, compile_for, placed, resident, running
from gdjax.engine.hardware import REPEATED_ROWS, Hardware, require_memory_for_paths
from gdjax.engine.host_loop import HostLoop
from gdjax.engine.lane import USUAL_STEPS, Ends
from gdjax.engine.maps import CHUNK_NUMBERS
from gdjax.engine.pool import Carry, Pool
from gdjax.methods.base import Method, Stop
from gdjax.problem.cells import Inputs, put_rows
from gdjax.problem.objective import Objective, Setup

_PAUSE_EVERY = 0.1  # seconds; Ctrl-C and the progress bar act between compiled calls
_THREAD_OPERATIONS = 1 << 18  # of one step; below it, host loops would fight over the interpreter
_GPU_REFILLS = 2  # a chunk holds so many runs a lane
_FIRST_BURST = 1 << 25  # operations before the first pause, which shows how quick they are


class _FusedLoop:
    """A pool compiled for one device."""

    def __init__(self, pool: Pool, device: jax.Device, inputs: Inputs) -> None:
        objective, (_, shared, own) = pool.objective, inputs
        starts = jax.ShapeDtypeStruct((pool.capacity, 2 * objective.size), objective.dtype)
        tables = [jax.ShapeDtypeStruct((pool.capacity, *t.shape[1:]), t.dtype) for t in own]
        shapes = jax.eval_shape(pool.blank, starts, shared, tables)
        # A small blank carry is kept for every chunk; a large one is updated in place.
        large = sum(leaf.size for leaf in jax.tree.leaves(shapes)) > 2 * CHUNK_NUMBERS
        examples = shapes, np.zeros(3, np.int32), starts, shared, tables
        self.advance = compile_for(device, pool.lanes, pool.advance, *examples, donate=large)
        first = max(1, _FIRST_BURST // (pool.lanes * (objective.operations + 1000)))
        self._fuels = collections.deque([first], 1)  # the steps between the last two pauses

        def zeros(xp: ModuleType = jnp) -> Carry:
            return jax.tree.map(lambda leaf: xp.zeros(leaf.shape, leaf.dtype), shapes)

        self._blank: Callable[[], Carry]
        if large:
            self._blank = compile_for(device, 1, zeros, effort=0)
        else:
            self._blank = itertools.repeat(jax.device_put(zeros(np), device)).__next__

    def run(
        self, count: int, every: int, tables: tuple, hardware: Hardware, stop: threading.Event
    ) -> Carry:
        carry, left, fuel = self._blank(), count, self._fuels[-1]
        while left and not stop.is_set():
            began = time.perf_counter()
            carry, report = self.advance(carry, np.array([count, fuel, every], np.int32), *tables)
            used, now_left = np.asarray(report).tolist()
            took = time.perf_counter() - began
            if used == fuel or took > _PAUSE_EVERY:
                fuel = int(max(1, min(used * _PAUSE_EVERY / took, 16 * fuel, 1 << 30)))
                self._fuels.append(fuel)
            hardware.progress.advance(left - now_left)
            left = 0 if hardware.deadline.passed else now_left
        return carry


def _pool(
    method: Method, objective: Objective, setup: Setup, hardware: Hardware, count: int, record: int
) -> tuple[Pool, Inputs]:
    size, inputs = objective.size, Inputs.of(setup)
    lanes = hardware.lanes(objective.operations // 4 + method.state_size(size), count)
    path_length = 1 << (int(setup.max_steps) // record + 1).bit_length() if record else 0
    per_run = 3 * size + 4 + sum(t[0].size for t in inputs.own) + path_length * (size + 1) // 8
    fitting = max(1, 1 << (CHUNK_NUMBERS // per_run).bit_length() >> 1)
    lanes = min(lanes, fitting) if record else lanes
    capacity = min(fitting, 16) if lanes == 1 else max(fitting, lanes * (1 if record else 8))
    if hardware.repeats:
        capacity = min(capacity, REPEATED_ROWS)
    if not hardware.on_cpu:
        capacity = lanes * (1 if record else _GPU_REFILLS)
    return Pool(method, objective, inputs.sharing, lanes, capacity, path_length), inputs


def hardware_for(runs: int, method: Method, objective: Objective, hardware: Hardware) -> Hardware:
    step = 3 * objective.operations + method.work(objective.size)
    return hardware.for_work(runs * USUAL_STEPS * step)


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
    """Run `method` from each start, with that start's `unit` and its `cell` of the setup.

    Past the deadline, runs are left `RUNNING`, and those that never began have no finite cost.
    """
    (count, size), dtype = starts.shape, objective.dtype
    hardware = hardware_for(count, method, objective, hardware)
    trips = hardware.trips_left
    ends, unit = Ends.blank(count, size, dtype, record), np.broadcast_to(unit, starts.shape)
    hardware.progress.expect(count)

    def on_host(rows: slice, device: jax.Device, stop: threading.Event) -> None:
        assert host is not None
        points = np.concatenate([starts[rows], unit[rows]], axis=1, dtype=dtype)
        found, spent = host.run(points, cell[rows], record, trips, stop, hardware.deadline)
        put_rows(ends, rows, found)
        hardware.trips.append(spent)
        hardware.progress.advance(len(points))

    def fused(rows: slice, device: jax.Device, stop: threading.Event) -> None:
        length, loop = rows.stop - rows.start, compiled(device)
        if rows.start and hardware.deadline.passed:
            return
        table = np.empty((pool.capacity, 2 * size), dtype)  # rows past the last are never read
        table[:length, :size], table[:length, size:] = starts[rows], unit[rows]
        own = [np.empty((pool.capacity, *values.shape[1:]), values.dtype) for values in inputs.own]
        for target, values in zip(own, inputs.own, strict=True):
            np.take(values, cell[rows], 0, target[:length], mode="clip")
        with running(dtype):
            tables = *placed([table], device), resident(inputs.shared, device), placed(own, device)
            carry = loop.run(length, max(1, record), tables, hardware, stop)
        rows = slice(rows.start, rows.start + int(np.asarray(carry.loaded)))
        found = np.asarray(carry.ends)[: rows.stop - rows.start]
        ends.x[rows] = found[:, :size]
        ends.cost[rows], ends.steps[rows], ends.status[rows], ends.trials[rows] = found[:, size:].T
        if record:
            kept = ends.steps[rows] // record + 1
            require_memory_for_paths(count, int(kept.max()), size, dtype.itemsize)
            paths = (p[:k].copy() for p, k in zip(np.asarray(carry.path), kept, strict=False))
            ends.paths[rows] = np.fromiter(paths, object)

    def compiled(device: jax.Device) -> _FusedLoop:
        return cached(pool, device, dtype, lambda: _FusedLoop(pool, device, inputs))

    recorded_batch = record and hardware.batched
    if host := None if recorded_batch else HostLoop.of(method, objective, setup, hardware, count):
        least = _THREAD_OPERATIONS // objective.operations + 8
        hardware.run_chunks(on_host, count, host.ask.capacity, least)
        if not (left := ends.status == Stop.RUNNING).any() or hardware.deadline.passed:
            return ends
        again = starts[left], unit[left], cell[left], hardware, record  # no trips are left
        put_rows(ends, left, descend(method, objective, setup, *again))
        return ends
    pool, inputs = _pool(method, objective, setup, hardware, count, record)
    compiled(hardware.devices[0])
    hardware.run_chunks(fused, count, pool.capacity, pool.lanes)
    return ends
