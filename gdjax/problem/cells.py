"""Values that differ between cells: a sweep's cells, or the data sets of many fits."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from gdjax.problem.objective import Setup


@dataclass(frozen=True, eq=False)
class PerCell:
    """Stands in a `Setup` for a value that each cell has its own of, along the leading axis."""

    cells: np.ndarray

    def astype(self, dtype: DTypeLike) -> "PerCell":
        return PerCell(self.cells.astype(dtype, copy=False))


def at_cells(value: np.ndarray | PerCell, cell: np.ndarray) -> np.ndarray:
    """`value` for each of the given cells, or just itself where all cells share it."""
    return value.cells[cell] if isinstance(value, PerCell) else value


def every_cell(value: np.ndarray | PerCell) -> np.ndarray:
    return value.cells if isinstance(value, PerCell) else value


def put_rows(whole: object, rows: np.ndarray | slice, part: object) -> None:
    """Write one tree of arrays into some rows of another."""
    for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        target[rows] = source


class Sharing(NamedTuple):
    """Which leaves of a setup all lanes share, and which each lane has its own of."""

    tree: jax.tree_util.PyTreeDef
    own: tuple[bool, ...]
    shapes: tuple[tuple[tuple[int, ...], np.dtype], ...]  # of one cell, so that it keys a program

    def join(self, shared: list[Array], own: list[Array], unit: Array) -> Setup:
        sources = iter(shared), iter(own)
        return self.tree.unflatten([next(sources[own]) for own in self.own])._replace(unit=unit)


class Inputs(NamedTuple):
    """A setup as the arguments of a program."""

    sharing: Sharing
    shared: list[np.ndarray | Array]
    own: list[np.ndarray]

    @classmethod
    def of(cls, setup: Setup) -> "Inputs":
        leaves, tree = jax.tree.flatten(setup)
        flags = tuple(isinstance(leaf, PerCell) for leaf in leaves)
        shared = [leaf for leaf in leaves if not isinstance(leaf, PerCell)]
        own = [leaf.cells for leaf in leaves if isinstance(leaf, PerCell)]
        shapes = *((a.shape, a.dtype) for a in shared), *((a.shape[1:], a.dtype) for a in own)
        return cls(Sharing(tree, flags, shapes), shared, own)
