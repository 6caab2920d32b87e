"""The structure of the user's parameters, and the flat vector that methods see."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any

import jax
import numpy as np

from gdjax.errors import Error, refuse_units
from gdjax.storage import Record

Path = tuple[str | int, ...]


def is_number(value: object) -> bool:
    scalar_array = isinstance(value, np.ndarray | jax.Array) and value.ndim == 0
    return isinstance(value, numbers.Number) or scalar_array


def is_number_list(value: Any) -> bool:
    """A list or tuple of numbers, or of such lists, counts as one array."""
    listed = type(value) in (list, tuple, range) and len(value) > 0
    return listed and all(is_number(item) or is_number_list(item) for item in value)


def by_label(values: Any) -> Any:
    """A pandas Series or DataFrame with names as a dict, so that its order does not matter."""
    labelled = hasattr(values, "to_dict") and all(isinstance(key, str) for key in dict(values))
    return {key: np.asarray(value) for key, value in values.items()} if labelled else values


def real_array(value: Any, key: str, dtype: type = np.float64) -> np.ndarray:
    """`value` as real numbers, or an error that names the argument `key`."""
    if not isinstance(value, float) and type(value) is not np.ndarray:
        refuse_units(value, key, key)
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "cSUMm" and value is not None:
            return array.astype(dtype, copy=False)
    except (TypeError, ValueError):
        pass
    raise Error(f"{key} must hold real numbers in rows of equal length, not {value!r:.80}.", key)


def path_of(keys: Sequence[object]) -> Path:
    """A JAX key path as plain names and positions."""
    plain = (getattr(k, "key", getattr(k, "idx", getattr(k, "name", k))) for k in keys)
    return tuple(key if isinstance(key, int) else str(key) for key in plain)


def label(path: Path) -> str:
    """A path as people write it: `x`, `x[0]`, `layer.w[1][2]`."""
    text = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path)
    return text[1:] if text.startswith(".") else f"x{text}"


@dataclass(frozen=True)
class Layout:
    """Where each leaf of a pytree of parameters lies in the flat vector."""

    paths: tuple[Path, ...]
    shapes: tuple[tuple[int, ...], ...]
    tree: Any  # a JAX treedef; None for a plain dict by name, which keeps the user's order
    # Names for the entries along the first axis of some leaves. No program depends on them.
    labels: Mapping[int, Sequence[object]] = field(default_factory=dict, compare=False)

    @classmethod
    def by_name(cls, shapes: Mapping[str, tuple[int, ...]]) -> "Layout":
        return cls(tuple((name,) for name in shapes), tuple(shapes.values()), None)

    @classmethod
    def of(cls, example: Any, key: str, leading: int = 0) -> "Layout":
        """The layout of `example`, whose first `leading` axes count runs."""
        found, tree = jax.tree.flatten_with_path(example, is_leaf=is_number_list)
        shapes = {path_of(keys): real_array(leaf, key).shape[leading:] for keys, leaf in found}
        if not sum(map(math.prod, shapes.values())):
            raise Error(f"{key} holds no parameters.", key)
        if type(example) is dict and all(isinstance(k, str) and (k,) in shapes for k in example):
            return cls.by_name({name: shapes[name,] for name in example})
        return cls(tuple(shapes), tuple(shapes.values()), tree)

    @cached_property
    def slices(self) -> list[slice]:
        ends = list(accumulate(map(math.prod, self.shapes)))
        return list(map(slice, [0, *ends], ends))

    @property
    def size(self) -> int:
        return self.slices[-1].stop

    @property
    def leaf_of_entries(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.shapes)), list(map(math.prod, self.shapes)))

    def name(self, index: int) -> str:
        """The label of one entry of the flat vector."""
        leaf = next(at for at, part in enumerate(self.slices) if index < part.stop)
        entry = np.unravel_index(index - self.slices[leaf].start, self.shapes[leaf])
        return self._name(leaf, tuple(map(int, entry)))

    def _name(self, leaf: int, entry: tuple[int, ...]) -> str:
        if leaf not in self.labels:
            return label((*self.paths[leaf], *entry))
        group = f"{label(self.paths[leaf])}[{str(self.labels[leaf][entry[0]])!r}]"
        return label((group, *entry[1:]))

    @property
    def names(self) -> list[str]:
        leaves = enumerate(self.shapes)
        return [self._name(leaf, entry) for leaf, shape in leaves for entry in np.ndindex(shape)]

    @property
    def leaves_by_name(self) -> dict[str, tuple[int, ...]]:
        """The shapes that `by_name` was given."""
        return {str(path[0]): shape for path, shape in zip(self.paths, self.shapes, strict=True)}

    def split(self, flat: Any) -> list[Any]:
        """The leaves of one flat vector, or of a stack of them."""
        leaves = zip(self.slices, self.shapes, strict=True)
        return [flat[..., part].reshape((*flat.shape[:-1], *shape))[()] for part, shape in leaves]

    def assemble(self, leaves: Sequence[Any]) -> Any:
        if self.tree is None:
            return {path[0]: leaf for path, leaf in zip(self.paths, leaves, strict=True)}
        return self.tree.unflatten(leaves)

    def leaves(self, tree: Any) -> list[Any]:
        if self.tree is None:
            return [tree[path[0]] for path in self.paths]
        return self.tree.flatten_up_to(tree)

    def unflatten(self, flat: Any) -> Any:
        return self.assemble(self.split(flat))

    def flatten(self, tree: Any, key: str, leading: int = 0) -> np.ndarray:
        """The user's `tree` as float64, flat after its first `leading` axes."""
        try:
            if self.tree is None and len(tree) != len(self.paths):
                raise ValueError
            arrays = [real_array(leaf, key) for leaf in self.leaves(tree)]
            runs = arrays[0].shape[:leading]
            if [a.shape for a in arrays] != [runs + s for s in self.shapes] or len(runs) < leading:
                raise ValueError
        except (KeyError, IndexError, TypeError, ValueError) as failure:
            if isinstance(failure, Error):
                raise
            leaves = zip(map(label, self.paths[:8]), self.shapes, strict=False)
            wanted = ", ".join(f"{name} of shape {('runs',) * leading + s}" for name, s in leaves)
            raise Error(f"{key} does not match the parameters: give {wanted}.", key) from None
        flat = [array.reshape(*runs, -1) for array in arrays]
        return flat[0] if len(flat) == 1 else np.concatenate(flat, axis=-1)

    def entries(self, path: Path) -> np.ndarray | None:
        """The flat positions of all that lies under `path`; None if nothing does."""
        found = []
        for own, shape, part in zip(self.paths, self.shapes, self.slices, strict=True):
            inside: Any = path[len(own) :]
            fits = (isinstance(at, int) and at < n for at, n in zip(inside, shape, strict=False))
            within = len(inside) <= len(shape) and all(fits)
            if own[: len(path)] == path[: len(own)] and within:
                found.append(np.arange(part.start, part.stop).reshape(shape)[inside].ravel())
        return np.concatenate(found) if found else None

    def plain_point(self, x: Any) -> Any:
        """`x` in dicts and lists only."""
        plain = self if self.tree is None else Layout.from_plain(self.to_plain())
        return plain.assemble(self.leaves(x))

    def to_plain(self) -> Record:
        """The layout as JSON. A custom node's class is code, so it becomes a dict of its fields."""

        def describe(node: Any) -> Any:
            if type(node) in (list, tuple):
                return {type(node).__name__: [describe(child) for child in node]}
            if node is None or isinstance(node, int):
                return node
            fields, _ = jax.tree.flatten_with_path(node, is_leaf=lambda child: child is not node)
            return {"dict": [[path_of(keys)[0], describe(child)] for keys, child in fields]}

        tree = None if self.tree is None else describe(self.assemble(range(len(self.paths))))
        labels = {"labels": list(self.labels.items())} if self.labels else {}
        return {"paths": self.paths, "shapes": self.shapes, "tree": tree, **labels}

    @classmethod
    def from_plain(cls, plain: Record) -> "Layout":
        def build(node: Any) -> Any:
            if not isinstance(node, dict):
                return node
            [(kind, items)] = node.items()
            if kind == "dict":
                return _Fields((key, build(value)) for key, value in items)
            return (list if kind == "list" else tuple)(map(build, items))

        tree = None if plain["tree"] is None else jax.tree.structure(build(plain["tree"]))
        paths, shapes = (tuple(map(tuple, plain[key])) for key in ("paths", "shapes"))
        return cls(paths, shapes, tree, dict(plain.get("labels", ())))


class _Fields(dict[Any, Any]):
    """Flattens in its own order, where JAX would sort a dict, and comes back as a plain dict."""


jax.tree_util.register_pytree_with_keys(
    _Fields,
    lambda fields: ([(jax.tree_util.DictKey(k), v) for k, v in fields.items()], tuple(fields)),
    lambda keys, values: dict(zip(keys, values, strict=True)),  # type: ignore[arg-type, return-value]
)
