"""One function at many points: of the objective (costs, Hessians), or of plain numbers."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.compiled import cached, resident, running
from gdjax.engine.disk_cache import stored
from gdjax.engine.hardware import REPEATED_ROWS, Hardware
from gdjax.engine.maps import CHUNK_NUMBERS, Map, Packing, Tiling, compile_map
from gdjax.problem.cells import Inputs
from gdjax.problem.objective import Cost, Objective, Setup

Found = TypeVar("Found")
AtPoint = Callable[[Cost, Array, Setup], Found]
SLIGHT_OPERATIONS = 1 << 13  # unoptimized code then takes about as long as the call itself
_FEW = 1024  # points; they take a lone lane, which compiles in half the time
_LONE_CAPACITY = 32  # a table is filled on each call, however few of its rows are used
_CHUNK_OPERATIONS = 1 << 27  # some hundredths of a second, after which Ctrl-C can act
_THREAD_OPERATIONS = 1 << 20  # fewer do not repay waking a thread


def cost_inputs(setup: Setup) -> Inputs:
    return Inputs.of(
        Setup(
            setup.data,
            setup.low,
            setup.high,
            None,
            constraints=setup.constraints,
            heeded=setup.heeded,
        )
    )


def measuring(
    function: AtPoint,
    objective: Objective,
    inputs: Inputs,
    tiling: Tiling,
    width: int,
    device: jax.Device,
) -> Map:
    """`function`, compiled for a table of points of this `width`, with their units."""

    def at_point(rows: list[Array], own: list[Array], shared: list[Array]) -> tuple[object]:
        x, unit = jnp.split(rows[0], [width])
        return (function(objective, x, inputs.sharing.join(shared, own, unit)),)

    given = at_point, [width + objective.size], inputs, objective.dtype, device, tiling
    key = function, objective, inputs.sharing, tiling
    return cached(key, device, objective.dtype, lambda: compile_map(*given))


def _across_lanes(hardware: Hardware, width: int, count: int, most: int) -> Tiling:
    lanes = hardware.lanes(width, count)
    return Tiling(lanes, most) if hardware.on_cpu else Tiling(lanes, lanes, lanes)


def _mapped(
    compiled: Callable[[jax.Device], Map],
    rows: np.ndarray,
    inputs: Inputs,
    cell: np.ndarray,
    hardware: Hardware,
    operations: int,
) -> Any:
    """The program's output, with a leading axis like that of `rows`."""
    first = compiled(hardware.devices[0])
    shape = len(rows), first.outputs[0].width
    found = np.empty(shape, rows.dtype, "F" if first.lanes > 1 else "C")

    def chunk(some: slice, device: jax.Device, stop: threading.Event) -> None:
        program = first if device is hardware.devices[0] else compiled(device)
        count = some.stop - some.start
        tables = [program.table(rows[some])], program.own(inputs.own, cell[some])
        with running(rows.dtype):
            [table] = program.call(program.blocks(count), *tables, resident(inputs.shared, device))
            found[some] = program.rows(table, count)
        hardware.progress.advance(0)

    least = max(first.lanes, _THREAD_OPERATIONS // operations)
    hardware.run_chunks(chunk, len(rows), first.capacity, least)
    return first.outputs[0].unpack(found)


def evaluate(
    function: AtPoint[Cost, Found],
    objective: Cost,
    setup: Setup,
    points: np.ndarray,
    unit: np.ndarray | float,
    cell: np.ndarray,
    hardware: Hardware,
    effort: int = 1,
) -> Found:
    """`function(objective, x, setup)` at each point, stacked. It takes `effort` evaluations.

    A point may have more numbers after its parameters.
    """
    (count, size), operations = points.shape, effort * objective.operations
    inputs = cost_inputs(setup)
    most = _CHUNK_OPERATIONS // operations
    hardware = hardware.for_work(count * operations)
    repeats = hardware.repeats and effort == 1
    if count > _FEW or hardware.many_cells or repeats or not hardware.on_cpu:
        most = min(most, REPEATED_ROWS if repeats else CHUNK_NUMBERS)
        tiling = _across_lanes(hardware, operations // 4 + size, count, most)
    else:  # one point needs no loop, and nor do derivatives at the ends of a few runs
        looped = count > 1 if effort == 1 else hardware.batched
        most = min(most, _LONE_CAPACITY) if looped else 1
        tiling = Tiling(1, most, effort=0 if objective.operations < SLIGHT_OPERATIONS else 2)
    rows = np.empty((count, size + objective.size), objective.dtype)
    rows[:, :size], rows[:, size:] = points, unit
    compiled = functools.partial(measuring, function, objective, inputs, tiling, size)
    return _mapped(compiled, rows, inputs, cell, hardware, operations)


def apply(function: Callable[..., Found], given: object, hardware: Hardware) -> Found:
    """`function` of each row of a tree of arrays, whose first leaf sets the precision.

    It must know no model, since its program is kept on disk.
    """
    leaves, packing = jax.tree.leaves(given), Packing.of(given, leading=1)
    count, dtype, none = len(leaves[0]), leaves[0].dtype, Inputs.of(Setup((), None, None, None))
    rows = np.concatenate([leaf.reshape(count, -1) for leaf in leaves], 1, dtype=dtype)
    tiling, operations = Tiling(1, _LONE_CAPACITY), 16 * packing.width
    hardware = hardware.for_work(0)  # moving the numbers would take longer than working on them
    if count > _FEW or hardware.many_cells or not hardware.on_cpu:
        tiling = _across_lanes(hardware, packing.width, count, CHUNK_NUMBERS)

    def on_row(rows: list[Array], *_: object) -> tuple[Found]:
        return (function(packing.unpack(rows[0])),)

    def compiled(device: jax.Device) -> Map:
        build = functools.partial(compile_map, on_row, [packing.width], none, dtype, device, tiling)
        key = function.__module__, function.__name__, packing, tiling
        return stored(key, device, dtype, build)

    return _mapped(compiled, rows, none, np.zeros(count, int), hardware, operations)
