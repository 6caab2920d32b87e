"""Where work runs, whether it fits there, and how it is spread over cores, GPUs or a cluster."""

import concurrent.futures
import functools
import math
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import TypeVar

import jax

from gdjax.errors import Error
from gdjax.interrupts import Deadline
from gdjax.progress import Progress

Item = TypeVar("Item")
Output = TypeVar("Output")
Task = Callable[[slice, jax.Device, threading.Event], None]
_AMPLE = 1 << 28  # bytes that any machine has
REPEATED_ROWS = 256  # of the tables of such calls, which are filled and copied whole
_CACHED = 1 << 13  # numbers in a CPU's pool
_FILLING = 1 << 16  # lanes, which fill a GPU
_BYTES_A_NUMBER = 128  # in a GPU's pool, with its derivatives and its place in a chunk
_REPAYS_A_GPU = 1 << 28  # operations; a CPU does fewer in the time of the journey there and back
_GPU_THREADS = 4  # while one waits for the card, the others fill and empty tables
_MOST_TRIPS = 5000  # at 60 µs each, they take about half as long as compiling a fused loop


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _threads(count: int, process: int) -> concurrent.futures.Executor:
    # Keyed on the process, since threads do not survive a fork.
    return concurrent.futures.ThreadPoolExecutor(count, thread_name_prefix="gdjax")


def host() -> jax.Device:
    """The CPU, unless JAX has been told to do without it."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def find_devices(device: object) -> tuple[jax.Device, ...]:
    """The devices that `device` names: a platform, `gpu:1`, JAX devices, or None for all."""
    if device is None or device == "auto":
        return tuple(jax.local_devices())
    if isinstance(device, jax.Device):
        return (device,)
    if isinstance(device, list | tuple) and device:
        return tuple(found for item in device for found in find_devices(item))
    platform, _, index = str(device).lower().partition(":")
    try:
        found = jax.local_devices(backend=platform)
        return (found[int(index)],) if index else tuple(found)
    except (RuntimeError, ValueError, IndexError):
        have = ", ".join(f"{d.platform}:{d.id}" for d in jax.local_devices())
        message = f"JAX has no device {device!r}; it has {have}."
        raise Error(f"{message} For a GPU, install the extra 'cuda'.", "device") from None


def spread(
    submit: Callable[[Item], "Future[Output]"], items: Iterable[Item], ahead: Callable[[], int]
) -> Iterator[tuple[Item, "Future[Output]"]]:
    """Each item with its future, as that is ready.

    At most `ahead()` items are under way at once, so memory does not grow with their number.
    """
    waiting = iter(items)
    pending: dict[Future[Output], Item] = {}
    try:
        while True:
            while len(pending) < ahead() and (item := next(waiting, None)) is not None:
                pending[submit(item)] = item
            if not pending:
                return
            for future in concurrent.futures.wait(pending, 0.5, "FIRST_COMPLETED").done:
                yield pending.pop(future), future
    finally:
        for future in pending:
            future.cancel()


@dataclass(frozen=True)
class Hardware:
    """The devices of one call. `batched` work uses pools of lanes; other work, a lane at a time."""

    devices: tuple[jax.Device, ...]
    pinned: bool  # the user named them, so even small work runs there
    batched: bool
    progress: Progress = field(default_factory=Progress)
    many_cells: bool = False  # then even the minima are many
    brief: bool = False  # descents begin in the host loop
    trips: list[float] = field(default_factory=list)  # through Python, that those have taken
    repeats: bool = False  # very many calls follow, each of some hundred points
    deadline: Deadline = field(default_factory=Deadline)  # at which descents stay `RUNNING`

    @classmethod
    def of(
        cls, device: object, batched: bool, progress: Progress, many_cells: bool, brief: bool
    ) -> "Hardware":
        pinned = device not in (None, "auto")
        return cls(find_devices(device), pinned, batched, progress, many_cells, brief)

    def for_work(self, operations: float) -> "Hardware":
        """Itself, or the CPU for work that is too small for a GPU."""
        if self.on_cpu or self.pinned or operations >= _REPAYS_A_GPU:
            return self
        return replace(self, devices=(host(),))

    @property
    def trips_left(self) -> float:
        return self.brief * self.on_cpu * _MOST_TRIPS - sum(self.trips)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def workers(self) -> int:
        # XLA does not spread small operations over cores.
        return max(cores(), len(self.devices)) if self.on_cpu else _GPU_THREADS * len(self.devices)

    def lanes(self, width: int, count: int) -> int:
        """How many of `count` runs to step together, if each touches `width` numbers in a step.

        On a CPU the pool stays in the cache. A GPU takes its whole share, as far as its memory
        goes, rounded to a power of four so that few sizes are compiled.
        """
        if not self.on_cpu:
            share = 4 ** round(math.log(max(1, count / len(self.devices)), 4))
            memory = (self.devices[0].memory_stats() or {}).get("bytes_limit", _AMPLE)
            fitting = max(1, memory // (_GPU_THREADS * _BYTES_A_NUMBER * width))
            return min(share, _FILLING, 1 << fitting.bit_length() - 1)
        if not self.batched or width > _CACHED:
            return 1
        return 1 << min(8, max(4, (_CACHED // width).bit_length() - 1))

    def run_chunks(self, task: Task, count: int, most: int, least: int) -> None:
        """Call `task(rows, device, stop)` on even chunks of `least` to `most` of `count` rows."""
        stop = threading.Event()
        pieces = -(-count // most)
        pieces = max(pieces, min(-(-pieces // self.workers) * self.workers, count // least))
        if count < 2 * least or pieces == 1:  # too little to wake a thread for
            for at in range(0, count, most):
                task(slice(at, min(count, at + most)), self.devices[0], stop)
            return
        idle: queue.SimpleQueue[jax.Device] = queue.SimpleQueue()
        for worker in range(self.workers):
            idle.put(self.devices[worker % len(self.devices)])

        def on_idle_device(piece: int) -> None:
            device = idle.get()
            try:
                task(slice(piece * count // pieces, (piece + 1) * count // pieces), device, stop)
            finally:
                idle.put(device)

        def submit(piece: int) -> Future[None]:
            return _threads(self.workers, os.getpid()).submit(on_idle_device, piece)

        try:
            for _, future in spread(submit, range(pieces), lambda: 2 * self.workers):
                future.result()
        finally:
            stop.set()  # after Ctrl-C or an error, the other threads leave at their next pause


def in_bytes(size: float) -> str:
    for power, unit in (12, "TB"), (9, "GB"), (6, "MB"):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size / 1000:.1f} kB"


def require_memory_for_paths(runs: int, steps: int, size: int, itemsize: int) -> None:
    """Paths are padded to the longest, which has `steps` kept steps."""
    mend = "Record fewer steps (record=10), or use fewer starts."
    require_memory(1.5 * runs * steps * (size + 1) * itemsize, "The paths", mend, "record")


def require_memory(size: float, what: str, mend: str, key: str) -> None:
    if size < _AMPLE:
        return
    import psutil

    if size > (have := psutil.virtual_memory().total) / 2:
        message = f"{what} would need {in_bytes(size)}, over half of the {in_bytes(have)} here."
        raise Error(f"{message} {mend}", key)
