"""Little work: Python goes back and forth between the compiled model and the compiled step.

Most of a fused loop is the method, which is the same for every model. Here that part comes from
disk, and a new model compiles only its own derivatives.
"""

import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine import lane
from gdjax.engine.compiled import Buffer, explained, padded, placed, shapes_of
from gdjax.engine.disk_cache import stored
from gdjax.engine.evaluate import SLIGHT_OPERATIONS, measuring
from gdjax.engine.hardware import Hardware
from gdjax.engine.lane import Ends, Lane
from gdjax.engine.maps import Map, Tiling, compile_map, rows_of
from gdjax.methods.base import Method, Stop
from gdjax.problem.cells import Sharing
from gdjax.problem.objective import Objective, Setup

MOST_PARAMETERS = 32  # each step copies a method's matrix
MOST_OPERATIONS = 1 << 20  # each step allocates the model's working memory
MOST_OWN = 1024  # numbers that a run has of its own, which are gathered whenever others end
_LANES, _FEWEST_RUNS, _MOST_RUNS = 64, 8, 1024  # of a table; more would fall out of the cache
_TABLE_NUMBERS = 1 << 15  # of the runs' matrices


class HostLoop(NamedTuple):
    """The programs give a table of lanes, and one of their trial points with their units."""

    ask: Map
    begin: Map
    tell: Map
    data: list[Buffer]
    settings: list[Buffer]
    own_data: list[np.ndarray]
    own_settings: list[np.ndarray]

    @classmethod
    def of(
        cls, method: Method, objective: Objective, setup: Setup, hardware: Hardware
    ) -> "HostLoop":
        size, dtype, device = objective.size, objective.dtype, hardware.devices[0]
        runs = min(_MOST_RUNS, 1 << (_TABLE_NUMBERS // size**2).bit_length())
        runs, lanes = (runs, _LANES) if hardware.batched else (_FEWEST_RUNS, 1)
        slight = not hardware.batched and objective.operations < SLIGHT_OPERATIONS
        tiling = Tiling(
            min(lanes, hardware.lanes(objective.operations // 4 + size)), runs, runs, slight
        )
        ask, data, own_data = measuring(method.needs, objective, setup, device, tiling)
        sharing, settings, own = Sharing.split(setup._replace(data=()))

        def stepping(*packed: Map) -> Map:
            def function(rows: list[Array], shared: list[Array]) -> tuple[Lane, Array]:
                start, unit = jnp.split(rows[len(packed)], 2)
                setup = sharing.join(shared, rows[len(packed) + 1 :])._replace(unit=unit)
                if packed:
                    old, found = (
                        p.outputs[0].unpack(r) for p, r in zip(packed, rows, strict=False)
                    )
                    new = lane.step(method, old, found, setup)
                else:
                    new = lane.begin(method, start, setup)
                return new, jnp.concatenate([new.run.trial, unit])

            def build(name: str) -> Map:
                widths = [*(program.outputs[0].width for program in packed), 2 * size]
                rows = [*(jax.ShapeDtypeStruct((w,), dtype) for w in widths), *rows_of(own)]
                return compile_map(
                    function, rows, settings, device, Tiling(lanes, runs, runs), name
                )

            key = method, sharing, shapes_of(settings, own), size, runs
            return stored((key, *(p.outputs for p in packed)), device, dtype, build)

        with jax.enable_x64(dtype == np.float64):
            data = placed(data, device)
        begin = stepping()
        return cls(ask, begin, stepping(begin, ask), data, settings, own_data, own)

    def run(
        self,
        points: np.ndarray,
        cell: np.ndarray,
        record: int,
        hardware: Hardware,
        stop: threading.Event,
    ) -> Ends:
        """From rows of starts with their units. Runs that have ended leave the tables."""
        (count, width), [packing, _], capacity = points.shape, *self.begin[1:]
        status = width + 2  # its column: a run's x and trial, its cost and its steps come first
        finished = np.empty((count, packing.width), points.dtype)
        paths: list[list[np.ndarray]] = [[] for _ in range(count * bool(record))]
        rows, lanes = np.arange(count), None
        with jax.enable_x64(points.dtype == np.float64), explained():
            while rows.size and not stop.is_set():
                left, trials = np.int32(len(rows)), padded(points, capacity)
                data, own = (
                    [padded(values[cell[rows]], capacity) for values in tables]
                    for tables in (self.own_data, self.own_settings)
                )
                if lanes is None:
                    lanes, trials = self.begin.call(left, [trials, *own], self.settings)
                running = np.ones(left, bool)
                while 4 * np.count_nonzero(running) > 3 * left and not stop.is_set():
                    [found] = self.ask.call(left, [trials, *data], self.data)
                    lanes, trials = self.tell.call(
                        left, [lanes, found, trials, *own], self.settings
                    )
                    table = np.asarray(lanes)[:left]
                    running = table[:, status] == Stop.RUNNING
                    if record:
                        _keep_steps(paths, rows, packing.unpack(table), record)
                finished[rows] = table
                hardware.progress.advance(int(left - running.sum()))
                if (rows := rows[running]).size:
                    lanes = padded(table[running], capacity)
                    points = np.asarray(trials)[:left][running]
        run, used, *_ = packing.unpack(finished)
        kept = np.fromiter(map(np.array, paths), object) if record else np.empty((count, 0))
        return Ends(run.x, run.cost, run.steps, run.status, used, kept)


def _keep_steps(paths: list[list[np.ndarray]], rows: np.ndarray, now: Lane, every: int) -> None:
    for row, x, cost, steps in zip(rows, now.run.x, now.run.cost, now.run.steps, strict=True):
        if steps == every * len(paths[row]):
            paths[row].append(np.append(x, cost))
