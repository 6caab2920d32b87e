"""One function at many points: of the objective (costs, Hessians), or of plain numbers."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine.compiled import Buffer, cached, explained, padded, placed, shapes_of
from gdjax.engine.disk_cache import stored
from gdjax.engine.hardware import Hardware
from gdjax.engine.maps import CHUNK_NUMBERS, Map, Packing, Tiling, compile_map, rows_of
from gdjax.problem.cells import Sharing
from gdjax.problem.objective import Objective, Setup

Found = TypeVar("Found")
AnyObjective = TypeVar("AnyObjective", bound=Objective)
_FEW = 1024  # points; they take a lone lane, which compiles in half the time
_LONE_CAPACITY = 32  # a table is filled on each call, however few of its rows are used
_CHUNK_OPERATIONS = 1 << 27  # some hundredths of a second, after which Ctrl-C can act
_THREAD_OPERATIONS = 1 << 20  # fewer do not repay waking a thread
SLIGHT_OPERATIONS = 1 << 13  # unoptimized code then takes about as long as the call itself


def measuring(
    function: Callable[[AnyObjective, Array, Setup], object],
    objective: AnyObjective,
    setup: Setup,
    device: jax.Device,
    tiling: Tiling,
) -> tuple[Map, list[Buffer], list[np.ndarray]]:
    """`function` compiled for a table of points with their units, and its other arguments: those
    that cells share, and their own."""
    sharing, shared, own = Sharing.split(Setup(setup.data, setup.low, setup.high, None))

    def at_point(rows: list[Array], shared: list[Array]) -> tuple[object]:
        x, unit = jnp.split(rows[0], 2)
        return (function(objective, x, sharing.join(shared, rows[1:])._replace(unit=unit)),)

    def build() -> Map:
        point = jax.ShapeDtypeStruct((2 * objective.size,), objective.dtype)
        return compile_map(at_point, [point, *rows_of(own)], shared, device, tiling)

    key = function, objective, sharing, tiling, shapes_of(shared, own)
    return cached(key, device, objective.dtype, build), shared, own


def _mapped(
    prepare: Callable[[jax.Device], tuple[Map, Sequence[Buffer], Sequence[np.ndarray]]],
    inputs: np.ndarray,
    cell: np.ndarray,
    hardware: Hardware,
    least: int,
) -> Any:
    """The program's output, with a row for each of the `inputs`."""
    first = prepare(hardware.devices[0])
    [output], capacity = first[0][1:]
    table = np.empty((len(inputs), output.width), inputs.dtype)

    def chunk(rows: slice, device: jax.Device, stop: threading.Event) -> None:
        program, shared, own = first if device is hardware.devices[0] else prepare(device)
        count = rows.stop - rows.start
        tables = [padded(t, capacity) for t in (inputs[rows], *(v[cell[rows]] for v in own))]
        with jax.enable_x64(inputs.dtype == np.float64), explained():
            [found] = program.call(np.int32(count), tables, placed(shared, device))
            table[rows] = np.asarray(found)[:count]
        hardware.progress.advance(0)

    if len(inputs):
        hardware.run_chunks(chunk, len(inputs), capacity, least)
    return output.unpack(table)


def _lanes(hardware: Hardware, count: int, width: int) -> int:
    return 1 if count <= _FEW and not hardware.many_cells else hardware.lanes(width)


def evaluate(
    function: Callable[[AnyObjective, Array, Setup], Found],
    objective: AnyObjective,
    setup: Setup,
    points: np.ndarray,
    unit: np.ndarray | float,
    cell: np.ndarray,
    hardware: Hardware,
    effort: int = 1,
) -> Found:
    """`function(objective, x, setup)` at each point, stacked. It takes `effort` evaluations."""
    (count, size), operations = points.shape, effort * objective.operations
    lanes = _lanes(hardware, count, operations // 4 + size)
    most = min(_CHUNK_OPERATIONS // operations, _LONE_CAPACITY if lanes == 1 else CHUNK_NUMBERS)
    few = count <= _FEW and not hardware.many_cells
    slight = few and operations < SLIGHT_OPERATIONS * (1 if hardware.batched else 16)
    tiling = Tiling(lanes, most, slight=slight)
    inputs = np.empty((count, 2 * size), objective.dtype)
    inputs[:, :size], inputs[:, size:] = points, unit
    return _mapped(
        lambda device: measuring(function, objective, setup, device, tiling),
        inputs,
        cell,
        hardware,
        max(lanes, _THREAD_OPERATIONS // operations),
    )


def apply(function: Callable[..., Found], given: object, hardware: Hardware) -> Found:
    """`function` of each row of a tree of arrays, whose first leaf sets the precision.

    It must know no model, since its program is kept on disk.
    """
    leaves, packing = jax.tree.leaves(given), Packing.of(given, leading=1)
    count, dtype = len(leaves[0]), leaves[0].dtype
    inputs = np.concatenate([leaf.reshape(count, -1) for leaf in leaves], 1, dtype=dtype)
    lanes = _lanes(hardware, count, inputs.shape[1])
    tiling = Tiling(lanes, _LONE_CAPACITY if lanes == 1 else CHUNK_NUMBERS)

    def prepare(device: jax.Device) -> tuple[Map, list[Buffer], list[np.ndarray]]:
        def build(name: str) -> Map:
            def on_row(rows: list[Array], _: object) -> tuple[Found]:
                return (function(packing.unpack(rows[0])),)

            return compile_map(on_row, rows_of([inputs]), [], device, tiling, name)

        key = function.__module__, function.__name__, packing, tiling
        return stored(key, device, dtype, build), [], []

    least = max(lanes, _THREAD_OPERATIONS // inputs.shape[1] // 16)
    return _mapped(prepare, inputs, np.empty(0, int), hardware, least)
