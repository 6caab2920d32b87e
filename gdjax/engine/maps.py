"""A function compiled for the rows of tables. Each output is a table too, so calls are cheap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled

from gdjax.engine.batching import each_lane
from gdjax.engine.compiled import Buffer, compile_for
from gdjax.problem.cells import Inputs

Tree = TypeVar("Tree")
CHUNK_NUMBERS = 1 << 18  # in the tables of one call, which then stay in the cache


@dataclass(frozen=True)
class Packing(Generic[Tree]):
    """Where the leaves of a tree lie in one row."""

    tree: jax.tree_util.PyTreeDef
    leaves: tuple[tuple[tuple[int, ...], np.dtype], ...]

    @classmethod
    def of(cls, example: Tree, leading: int = 0) -> "Packing[Tree]":
        leaves, tree = jax.tree.flatten(example)
        return cls(tree, tuple((leaf.shape[leading:], leaf.dtype) for leaf in leaves))

    @property
    def width(self) -> int:
        return sum(math.prod(shape) for shape, _ in self.leaves)

    def unpack(self, rows: Buffer) -> Tree:
        """From one row, or from a table of them."""
        parts, at = [], 0
        for shape, dtype in self.leaves:
            part = rows[..., at : (at := at + math.prod(shape))].reshape(*rows.shape[:-1], *shape)
            parts.append(part if part.dtype == dtype else part.astype(dtype))
        return self.tree.unflatten(parts)


class Tiling(NamedTuple):
    lanes: int  # with several, tables are stored transposed, so that the lanes are neighbours
    most: int  # rows of a table; one needs no loop, which would take as long to compile as a model
    fewest: int = 1
    effort: int = 2  # see `compile_for`


class Map(NamedTuple):
    """`call(blocks, tables, own, shared)` gives a table for each output."""

    call: Compiled
    outputs: tuple[Packing, ...]
    capacity: int
    lanes: int

    def blocks(self, rows: int) -> np.int32 | None:
        return np.int32(-(-rows // self.lanes)) if self.capacity > self.lanes else None

    def table(self, rows: np.ndarray) -> np.ndarray:
        return padded(rows, self.capacity, "F").T if self.lanes > 1 else padded(rows, self.capacity)

    def rows(self, table: Buffer, count: int) -> np.ndarray:
        return (np.asarray(table).T if self.lanes > 1 else np.asarray(table))[:count]

    def own(self, tables: Sequence[np.ndarray], cell: np.ndarray) -> list[np.ndarray]:
        return [values[padded(cell, self.capacity)] for values in tables]


def padded(rows: np.ndarray, capacity: int, order: Literal["C", "F"] = "C") -> np.ndarray:
    """`rows`, then copies of the last one: a point that is known to be safe to evaluate."""
    table = np.empty((capacity, *rows.shape[1:]), rows.dtype, order)
    table[: len(rows)], table[len(rows) :] = rows, rows[-1]
    return table


def compile_map(
    function: Callable[[list[Array], list[Array], list[Array]], tuple[object, ...]],
    widths: Sequence[int],
    inputs: Inputs,
    dtype: np.dtype,
    device: jax.Device,
    tiling: Tiling,
    name: str = "rows",
) -> Map:
    """For `function(rows, own, shared)`: from a row of each table to a tuple of trees."""
    (lanes, most, fewest, effort), axis = tiling, int(tiling.lanes > 1)
    rows = [jax.ShapeDtypeStruct((width,), dtype) for width in widths]
    own = [jax.ShapeDtypeStruct(table.shape[1:], table.dtype) for table in inputs.own]
    one = jax.jit(function)  # so that it is traced once, for its shapes and for the program
    outputs = tuple(map(Packing.of, one.eval_shape(rows, own, inputs.shared)))
    numbers = sum(output.width for output in outputs) + sum(row.size for row in rows + own)
    capacity = max(1, min(most, max(fewest, CHUNK_NUMBERS // numbers)) // lanes) * lanes

    def shape(width: int) -> tuple[int, int]:
        return (width, capacity) if axis else (capacity, width)

    def whole(blocks: Array, tables: list[Array], own: list[Array], shared: list[Array]) -> object:
        def packed(rows: list[Array], own: list[Array]) -> list[Array]:
            trees = map(jax.tree.leaves, one(rows, own, shared))
            return [jnp.concatenate([jnp.ravel(v).astype(dtype) for v in tree]) for tree in trees]

        def block(at: Array, filled: list[Array]) -> list[Array]:
            def taken(table: Array, along: int) -> Array:
                part = lax.dynamic_slice_in_dim(table, first, lanes, along)
                return jnp.moveaxis(part, along, -1) if axis else part[0]

            first = at.astype(jnp.uint32) * lanes
            given = [taken(table, axis) for table in tables], [taken(table, 0) for table in own]
            found = map(jnp.atleast_2d, each_lane(packed, lanes, *given))
            return [put(table, new, first, axis) for table, new in zip(filled, found, strict=True)]

        blank, zero = [jnp.zeros(shape(output.width), dtype) for output in outputs], jnp.int32(0)
        put = lax.dynamic_update_slice_in_dim
        looped = capacity > lanes
        return lax.fori_loop(zero, blocks, block, blank) if looped else block(zero, blank)

    whole.__name__ = name
    tables = [jax.ShapeDtypeStruct(shape(width), dtype) for width in widths]
    own = [jax.ShapeDtypeStruct((capacity, *row.shape), row.dtype) for row in own]
    blocks = np.int32(0) if capacity > lanes else None
    call = compile_for(device, lanes, whole, blocks, tables, own, inputs.shared, effort=effort)
    return Map(call, outputs, capacity, lanes)
