"""A progress bar that appears only once the work has lasted a while."""

import sys
import threading
import time
from typing import Any

_PATIENCE = 1.0  # seconds


class Progress:
    """Counts finished work from any thread, and draws it on standard error."""

    def __init__(self, show: bool | str = False, unit: str = "runs") -> None:
        self._show = sys.stderr is not None and sys.stderr.isatty() if show == "auto" else show
        self._unit, self._done, self._total = unit, 0, 0
        self._began = time.monotonic()
        self._lock = threading.Lock()
        self._bar: Any = None

    def expect(self, count: int) -> None:
        self._total += count

    def advance(self, count: int) -> None:
        if not self._show:
            return
        with self._lock:
            self._done += count
            if self._bar is None and self._show and time.monotonic() - self._began > _PATIENCE:
                self._open()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done, total=self._total)

    def _open(self) -> None:
        from rich import console, progress

        self._bar = progress.Progress(
            progress.SpinnerColumn(),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn(self._unit),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        self._bar.add_task("")
        self._bar.start()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._show = False
            if self._bar is not None:
                self._bar.stop()
