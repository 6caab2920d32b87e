"""Ctrl-C that is never lost."""

import _thread
import contextlib
import sys
import threading
from collections.abc import Iterator

_DELAY = 0.01  # seconds, in which the callback that swallowed it has returned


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
