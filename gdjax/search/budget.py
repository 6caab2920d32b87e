"""The one budget of work, in rough arithmetic operations: a clock would make results vary."""

from dataclasses import dataclass

import numpy as np

WORK = 3e10  # for listing one cell's minima: some seconds on a laptop
OPERATIONS_A_SECOND = 5e9
_LISTING_SHARE = 2 / 3  # of a whole search; the rest is for learning from its ends


def affordable(work: float, share: float, least: int, most: int) -> int:
    """How many things of so much `work` each a `share` of the budget pays for, within limits."""
    return int(min(max(share * WORK / work, least), most))


@dataclass(frozen=True)
class Budget:
    """What each cell of an open-ended search has spent, on descending and on judging."""

    spent: np.ndarray
    seconds: float | None = None  # a time limit, which is planned for at the usual speed

    @property
    def total(self) -> float:
        return WORK / _LISTING_SHARE if self.seconds is None else self.seconds * OPERATIONS_A_SECOND

    @property
    def for_listing(self) -> float:
        return _LISTING_SHARE * self.total

    def charge(self, cell: np.ndarray, work: np.ndarray | float, once: float = 0) -> None:
        """`work` for each entry of `cell`, and more `once` for each cell that has any."""
        each = np.bincount(cell, np.broadcast_to(work, cell.shape), len(self.spent))
        self.spent[:] += each + once * (each > 0)
