"""Little work: Python goes back and forth between the compiled model and the compiled step.

Most of a fused loop is the method, which is the same for every model. Here that part comes from
disk, and a new model compiles only its own derivatives.
"""

import functools
import threading
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.engine import lane
from gdjax.engine.compiled import running
from gdjax.engine.disk_cache import stored
from gdjax.engine.evaluate import SLIGHT_OPERATIONS, cost_inputs, measuring
from gdjax.engine.hardware import Hardware
from gdjax.engine.lane import USUAL_STEPS, Ends, Lane
from gdjax.engine.maps import Map, Tiling, compile_map
from gdjax.interrupts import Deadline
from gdjax.methods.base import Method, Stop
from gdjax.problem.cells import Inputs, every_cell
from gdjax.problem.objective import Objective, Setup

_MOST_PARAMETERS = 32  # each step copies a method's matrix
_MOST_OPERATIONS = 1 << 20  # each step allocates the model's working memory
_MOST_OWN = 1024  # numbers that a run has of its own, which are gathered whenever others end
_LANES, _MOST_RUNS, _TABLE_NUMBERS = 64, 1024, 1 << 15  # a larger table falls out of the cache
_RUNS_A_TRIP = 256  # copying so many takes as long as a trip through Python
_SPARSE = 0.75  # a table is packed anew when no more than this share of it is running


class HostLoop(NamedTuple):
    """`begin` and `tell` give a table of lanes, and one of their trial points with their units."""

    ask: Map
    begin: Map
    tell: Map
    data: Inputs
    settings: Inputs

    @classmethod
    def of(
        cls, method: Method, objective: Objective, setup: Setup, hardware: Hardware, count: int
    ) -> "HostLoop | None":
        """None where the work repays fusing. The work alone decides, so that results repeat."""
        size, dtype, device = objective.size, objective.dtype, hardware.devices[0]
        data, settings = (
            cost_inputs(setup),
            Inputs.of(setup._replace(data=(), constraints=(), heeded=None)),
        )
        steps = np.minimum(every_cell(setup.max_steps), USUAL_STEPS).max()
        brief = hardware.trips_left >= (steps + 1) * (1 + count / _RUNS_A_TRIP)
        small = size <= _MOST_PARAMETERS and objective.operations <= _MOST_OPERATIONS
        if method.textbook or not (brief and small) or sum(t[0].size for t in data.own) > _MOST_OWN:
            return None
        runs = min(_MOST_RUNS, 1 << (_TABLE_NUMBERS // size**2).bit_length())
        slight = objective.operations < SLIGHT_OPERATIONS  # else idle lanes would cost too much
        lanes = _LANES if slight else hardware.lanes(objective.operations // 4, count)
        tiling = Tiling(lanes, runs, runs) if hardware.batched else Tiling(1, 1)
        effort = int(hardware.batched) if slight else 2
        ask = measuring(method.needs, objective, data, tiling._replace(effort=effort), size, device)

        def stepping(*before: Map) -> Map:
            def step(
                rows: list[Array], own: list[Array], shared: list[Array]
            ) -> tuple[Lane, Array]:
                start, unit = jnp.split(rows[0], 2)
                setup = settings.sharing.join(shared, own, unit)
                if before:
                    old, found = (p.unpack(row) for p, row in zip(packings, rows[1:], strict=True))
                    new = lane.step(method, old, found, setup)
                else:
                    new = lane.begin(method, start, setup)
                return new, jnp.concatenate([new.run.trial, unit])

            packings = tuple(program.outputs[0] for program in before)
            widths = [2 * size, *(packing.width for packing in packings)]
            build = functools.partial(compile_map, step, widths, settings, dtype, device, tiling)
            return stored((method, settings.sharing, size, tiling, packings), device, dtype, build)

        with running(dtype):  # an array that travels with a call adds a tenth to it
            shared = jax.device_put([data.shared, settings.shared], device)
        data, settings = data._replace(shared=shared[0]), settings._replace(shared=shared[1])
        return cls(ask, begin := stepping(), stepping(begin, ask), data, settings)

    def run(
        self,
        points: np.ndarray,
        cell: np.ndarray,
        record: int,
        trips: float,
        stop: threading.Event,
        deadline: Deadline,
    ) -> tuple[Ends, float]:
        """From rows of starts with their units, for at most so many `trips`; and those it took."""
        ask, begin, tell, data, settings = self
        (count, width), packing, spent = points.shape, begin.outputs[0], 0.0
        status = width + 2  # its column: a run's x and trial, its cost and its steps come first
        rows, finished = np.arange(count), np.empty((count, packing.width), points.dtype)
        paths: list[list[np.ndarray]] = [[] for _ in range(count * bool(record))]
        with running(points.dtype):
            own = begin.own(settings.own, cell)
            blocks, shared = begin.blocks(count), settings.shared
            lanes, trials = begin.call(blocks, [begin.table(points)], own, shared)
            while True:
                blocks, own_data = tell.blocks(left := len(rows)), ask.own(data.own, cell[rows])
                while True:
                    found = ask.call(blocks, [trials], own_data, data.shared)
                    lanes, trials = tell.call(blocks, [trials, lanes, *found], own, shared)
                    table, spent = tell.rows(lanes, left), spent + 1 + left / _RUNS_A_TRIP
                    going = table[:, status] == Stop.RUNNING.value
                    if record:
                        _keep_steps(paths, rows, packing.unpack(table), record)
                    halted = spent > trips or stop.is_set() or deadline.passed
                    if halted or np.count_nonzero(going) <= _SPARSE * left:
                        break
                finished[rows] = table
                if halted or not (rows := rows[going]).size:
                    break
                lanes, trials = tell.table(table[going]), tell.table(tell.rows(trials, left)[going])
                own = tell.own(settings.own, cell[rows])
        run, used, *_ = packing.unpack(finished)
        kept = np.fromiter(map(np.array, paths), object) if record else np.empty((count, 0))
        return Ends(run.x, run.cost, run.steps, run.status, used, kept), spent


def _keep_steps(paths: list[list[np.ndarray]], rows: np.ndarray, now: Lane, every: int) -> None:
    for row, x, cost, steps in zip(rows, now.run.x, now.run.cost, now.run.steps, strict=True):
        if steps == every * len(paths[row]):
            paths[row].append(np.append(x, cost))
