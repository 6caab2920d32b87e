"""The one budget of work, in rough arithmetic operations: a clock would make results vary."""

from dataclasses import dataclass

import numpy as np

WORK = 3e10  # for one cell: some seconds on a laptop
OPERATIONS_A_SECOND = 5e9


def affordable(work: float, share: float, least: int, most: int) -> int:
    """How many things of so much `work` each a `share` of the budget pays for, within limits."""
    return int(min(max(share * WORK / work, least), most))


@dataclass(frozen=True)
class Budget:
    """What each cell of an open-ended search has spent, on descending and on judging."""

    spent: np.ndarray

    def charge(self, cell: np.ndarray, work: np.ndarray | float) -> None:
        self.spent[:] += np.bincount(cell, np.broadcast_to(work, cell.shape), len(self.spent))

    def allows_doubling(self) -> np.ndarray:
        return 2 * self.spent <= WORK
