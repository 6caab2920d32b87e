"""The one rule for ties: each cost has a margin, and two costs tie when their margins meet."""

import numpy as np

Costs = np.ndarray | float


def tie(cost: Costs, margin: Costs, other: Costs, its_margin: Costs) -> np.ndarray:
    return np.abs(cost - other) <= margin + its_margin


def equal_cost_groups(cell: np.ndarray, cost: np.ndarray, margin: np.ndarray) -> np.ndarray:
    """For each point, the position of the lowest one of its cell that a chain of ties reaches."""
    order = np.lexsort((cost, cell))
    cell, cost, margin = cell[order], cost[order], margin[order]
    opens = np.ones(len(order), bool)
    opens[1:] = (cell[1:] != cell[:-1]) | ~tie(cost[1:], margin[1:], cost[:-1], margin[:-1])
    first = np.empty(len(order), int)
    first[order] = order[opens][np.cumsum(opens) - 1]
    return first
