"""The user's list of constraints as plain data, by which results name them."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gdjax import storage
from gdjax.problem.layout import Layout
from gdjax.storage import Record

_MOST_SHOWN = 6  # constraints in a note, and entries of each


@dataclass(frozen=True)
class Statement:
    """Which entry of which constraint each row belongs to."""

    texts: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    entry_of_row: tuple[int, ...]
    groups: tuple[tuple[str, ...], ...] = ()  # for each constraint, any labels of its first axis

    def labelled(self, labels: Mapping[int, Sequence[object]]) -> "Statement":
        """Those `labels` that fit."""
        own = ((labels.get(at, ()), shape) for at, shape in enumerate(self.shapes))
        groups = (tuple(map(str, names)) * (shape[:1] == (len(names),)) for names, shape in own)
        return replace(self, groups=tuple(groups))

    @cached_property
    def _layout(self) -> Layout:
        return Layout(tuple((at,) for at in range(len(self.texts))), self.shapes, None)

    @property
    def constraint_of_row(self) -> np.ndarray:
        return self._layout.leaf_of_entries[list(self.entry_of_row)]

    def totals(self, rows: np.ndarray) -> np.ndarray:
        """From (..., row) to (..., entry). An entry with two limits has two rows."""
        found = np.zeros((self._layout.size, *rows.shape[:-1]), rows.dtype)
        np.add.at(found, np.array(self.entry_of_row), np.moveaxis(rows, -1, 0))
        return np.moveaxis(found, 0, -1)

    def each(self, rows: np.ndarray) -> list[Any]:
        """A number or an array for each constraint."""
        return [v if v.ndim else v.item() for v in self._layout.split(self.totals(rows))]

    def names(self, flags: np.ndarray) -> list[str]:
        """Of the constraints that have flagged rows, with the entries where not all are."""
        found = []
        for text, own, labels in itertools.zip_longest(self.texts, self.each(flags), self.groups):
            if np.all(own) and np.size(own):
                found.append(text)
            elif np.any(own):
                entries = np.argwhere(own)[:_MOST_SHOWN].tolist()
                places = [str([labels[at[0]], *at[1:]] if labels else at) for at in entries]
                found.append(f"{text} at {' '.join(places)}{' ...' * int(own.sum() > _MOST_SHOWN)}")
        return found

    def named(self, flags: np.ndarray) -> str:
        names = self.names(flags)
        return "; ".join(names[:_MOST_SHOWN] + ["..."] * (len(names) > _MOST_SHOWN))

    @classmethod
    def from_plain(cls, plain: Record) -> "Statement":
        shapes, groups = (tuple(map(tuple, plain[key])) for key in ("shapes", "groups"))
        return cls(tuple(plain["texts"]), shapes, tuple(plain["entry_of_row"]), groups)

    def to_plain(self) -> Record:
        return storage.plain(dataclasses.asdict(self))
