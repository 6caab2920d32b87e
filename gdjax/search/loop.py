"""The one search: propose, descend, judge and archive, until there is nothing to propose."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gdjax.engine.lane import Ends
from gdjax.methods.base import Stop
from gdjax.problem.cells import put_rows
from gdjax.search.runner import Runner


class Starts(NamedTuple):
    x: np.ndarray
    unit: np.ndarray  # for each, or for all
    cell: np.ndarray
    extra: int = 0  # so many at the end would distort the shares, and are not counted
    # Others for these rows, at which the cost was not finite.
    redraw: Callable[[np.ndarray], "Starts"] | None = None
    # For starts that come from earlier ends: whether each is the last word of an independent try.
    final: np.ndarray | None = None


class Archive(Protocol):
    """What a search keeps of its runs."""

    @property
    def rounds(self) -> int: ...

    def added(self, starts: Starts, ends: Ends) -> Self:
        """With one more round, whose ends it judges as far as it needs to."""


Kept = TypeVar("Kept", bound=Archive)
Proposer = Callable[[Kept], Starts | None]


def once(starts: Starts, after: int = 0) -> Proposer[Archive]:
    """For an archive that has had so many rounds."""
    return lambda archive: None if archive.rounds > after else starts


def _finished(starts: Starts, ends: Ends) -> tuple[Starts, Ends]:
    """The runs that ended before the deadline, and the lowest, which the judge may finish."""
    kept = ends.status != Stop.RUNNING
    kept[np.nan_to_num(ends.cost, nan=np.inf).argmin()] = True
    kept[0] = True  # so that one is counted
    ends.status[ends.status == Stop.RUNNING] = Stop.STALLED
    parts = starts.x, np.broadcast_to(starts.unit, starts.x.shape), starts.cell
    x, unit, cell = (part[kept] for part in parts)
    extra = int(kept[len(kept) - starts.extra :].sum())
    final = None if starts.final is None else starts.final[kept]
    return Starts(x, unit, cell, extra, None, final), Ends(*(part[kept] for part in ends))


def search(runner: Runner, propose: Proposer[Kept], archive: Kept, record: int = 0) -> Kept:
    while (starts := propose(archive)) is not None:
        ends = runner.descend(starts.x, starts.unit, starts.cell, record)
        if starts.redraw is not None:
            failed = np.flatnonzero(ends.status == Stop.NON_FINITE)
            if (failed := failed[~np.isfinite(ends.cost[failed])]).size:
                again = starts.redraw(failed)
                starts.x[failed] = again.x
                put_rows(ends, failed, runner.descend(again.x, again.unit, again.cell, record))
        if runner.hardware.deadline.passed and (ends.status == Stop.RUNNING).any():
            starts, ends = _finished(starts, ends)
        archive = archive.added(starts, ends)
    return archive
