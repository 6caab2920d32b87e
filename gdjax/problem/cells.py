"""Values that differ between cells: a sweep's cells, or the data sets of many fits."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@dataclass(frozen=True, eq=False)
class PerCell:
    """Stands in a `Setup` for a value that each cell has its own of, along the leading axis."""

    cells: np.ndarray

    def astype(self, dtype: Any) -> "PerCell":
        return PerCell(self.cells.astype(dtype, copy=False))


def at_cells(value: Any, cell: Any) -> Any:
    """`value` for each of the given cells, or just itself where all cells share it."""
    return value.cells[cell] if isinstance(value, PerCell) else value


def select(tree: Any, cell: Any) -> Any:
    """`tree` for some of its cells."""
    return jax.tree.map(lambda v: PerCell(v.cells[cell]) if isinstance(v, PerCell) else v, tree)


@dataclass(frozen=True)
class Sharing:
    """Which leaves of a tree all lanes share, and which each lane has its own of."""

    tree: Any
    own: tuple[bool, ...]

    @classmethod
    def split(cls, values: Any) -> tuple["Sharing", list[Any], list[np.ndarray]]:
        leaves, tree = jax.tree.flatten(values)
        own = tuple(isinstance(leaf, PerCell) for leaf in leaves)
        shared = [leaf for leaf in leaves if not isinstance(leaf, PerCell)]
        return cls(tree, own), shared, [leaf.cells for leaf in leaves if isinstance(leaf, PerCell)]

    def join(self, shared: list[Any], own: list[Any]) -> Any:
        sources = iter(shared), iter(own)
        return self.tree.unflatten([next(sources[is_own]) for is_own in self.own])
