"""Ctrl-C that is never lost, and the deadline at which a search gives what it has."""

import _thread
import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator

_DELAY = 0.01  # seconds, in which the callback that swallowed it has returned
_OVERTIME = 3.0  # seconds, in which the judge's programs can be compiled
_SEARCHING = 0.9  # of a time limit; the rest is for judging


class Deadline:
    """It passes some time before so many `seconds` from now, or at a Ctrl-C that it has caught."""

    def __init__(self, seconds: float | None = None) -> None:
        self._began, self._seconds = time.monotonic(), seconds or math.inf
        self.interrupted = False

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return 0 if self.interrupted else self._seconds - self.elapsed

    @property
    def passed(self) -> bool:
        return self.interrupted or self.elapsed > _SEARCHING * self._seconds

    def extended(self) -> "Deadline":
        """For finishing what has been begun. No Ctrl-C ends that but a second one."""
        return Deadline(max(0, self._seconds - self.elapsed) + _OVERTIME)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        """The first Ctrl-C, unless the program has a handler of its own. A second one raises."""
        usual = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if not usual or threading.current_thread() is not threading.main_thread():
            yield
            return

        def note(*_: object) -> None:
            self.interrupted = True
            signal.signal(signal.SIGINT, signal.default_int_handler)

        signal.signal(signal.SIGINT, note)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Raise again an interrupt that lands in JAX's garbage-collection callback.

    Python can only print an exception from there, and while JAX loads or traces, a third do.
    """
    previous = sys.unraisablehook

    def hook(event: "sys.UnraisableHookArgs") -> None:
        if issubclass(event.exc_type, KeyboardInterrupt):
            threading.Timer(_DELAY, _thread.interrupt_main).start()
        else:
            previous(event)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
