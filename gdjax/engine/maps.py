"""A function compiled for the rows of tables. Each output is a table too, so calls are cheap."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.stages import Compiled

from gdjax.engine.batching import each_lane
from gdjax.engine.compiled import Buffer, compile_for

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
    lanes: int
    most: int  # rows of a table
    fewest: int = 1
    slight: bool = False  # see `compile_for`


class Map(NamedTuple):
    """`call(count, tables, shared)` gives a table for each output, with `count` rows filled."""

    call: Compiled
    outputs: tuple[Packing, ...]
    capacity: int


def compile_map(
    function: Callable[..., tuple[object, ...]],
    rows: Sequence[jax.ShapeDtypeStruct],
    shared: Sequence[Buffer],
    device: jax.Device,
    tiling: Tiling,
    name: str = "rows",
) -> Map:
    """For `function(rows, shared)`, which gives a tuple of trees."""
    lanes, most, fewest, slight = tiling
    one, dtype = jax.jit(function), rows[0].dtype  # traced once, for its shapes and the program
    outputs = tuple(map(Packing.of, one.eval_shape(list(rows), list(shared))))
    numbers = sum(output.width for output in outputs) + sum(row.size for row in rows)
    capacity = max(1, min(most, max(fewest, CHUNK_NUMBERS // numbers)) // lanes) * lanes

    def whole(count: Array, tables: list[Array], shared: list[Array]) -> list[Array]:
        def packed(*rows: Array) -> list[Array]:
            trees = map(jax.tree.leaves, one(list(rows), shared))
            return [jnp.concatenate([jnp.ravel(v).astype(dtype) for v in tree]) for tree in trees]

        def block(at: Array, filled: list[Array]) -> list[Array]:
            taken = (lax.dynamic_slice_in_dim(table, at * lanes, lanes) for table in tables)
            given = (part[0] if lanes == 1 else jnp.moveaxis(part, 0, -1) for part in taken)
            return [
                lax.dynamic_update_slice_in_dim(table, jnp.atleast_2d(found.T), at * lanes, 0)
                for table, found in zip(filled, each_lane(packed, lanes, *given), strict=True)
            ]

        blank = [jnp.zeros((capacity, output.width), dtype) for output in outputs]
        return lax.fori_loop(jnp.int32(0), (count + lanes - 1) // lanes, block, blank)

    whole.__name__ = name
    tables = [jax.ShapeDtypeStruct((capacity, *row.shape), row.dtype) for row in rows]
    call = compile_for(device, lanes, whole, np.int32(0), tables, list(shared), slight=slight)
    return Map(call, outputs, capacity)


def rows_of(tables: Sequence[np.ndarray]) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(table.shape[1:], table.dtype) for table in tables]
