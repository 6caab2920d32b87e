"""Which group each row belongs to."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from gdjax.errors import Error, suggest
from gdjax.problem.formula import as_typed

Label = str | int | float


def _plain(label: object) -> Label | None:
    label = label.item() if isinstance(label, np.number | np.bool_) else label
    if isinstance(label, float) and label.is_integer():  # a column with a gap holds floats
        return int(label)
    if isinstance(label, tuple):
        parts = list(map(_plain, label))
        return None if None in parts else ", ".join(map(str, parts))
    if isinstance(label, int | float):
        return label if label == label else None
    text = label.decode() if isinstance(label, bytes) else str(label)
    return " ".join(unicodedata.normalize("NFC", text).split()) or None  # as the eye reads it


def read_labels(columns: Sequence[Any]) -> tuple[np.ndarray, tuple[Label, ...]]:
    """Each row's group, or -1 if it has no label; and the labels, in order of first appearance."""
    import pandas as pd

    if any(np.ndim(column) != 1 for column in columns):
        raise Error("by must name a column, or hold one label a row.", "by")
    series = [pd.Series(column).reset_index(drop=True) for column in columns]
    codes, found = pd.factorize(
        series[0] if len(series) == 1 else pd.MultiIndex.from_arrays(series)
    )
    if found.dtype.kind in "iu":
        return codes, tuple(found.tolist())
    labels: dict[str, tuple[int, Label]] = {}  # 12 and "12 " are one label
    merged = [
        -1 if label is None else labels.setdefault(str(label), (len(labels), label))[0]
        for label in map(_plain, found)
    ]
    return np.array([*merged, -1])[codes], tuple(label for _, label in labels.values())


def places(groups: Sequence[Label]) -> dict[str, int]:
    return {as_typed(label): at for at, label in enumerate(groups)}


def find_group(label: object, known: dict[str, int], key: str) -> int:
    """`known` is from `places`."""
    if (typed := as_typed(_plain(label))) not in known:
        raise Error(f"There is no group {typed!r}. {suggest(typed, known)}", key)
    return known[typed]


def doubts_about(groups: Sequence[Label]) -> list[str]:
    """Aa and aa may be genotypes, so letter case counts."""
    seen: dict[str, Label] = {}
    for label in [label for label in groups if isinstance(label, str)]:
        if (first := seen.setdefault(label.casefold().replace(" ", ""), label)) != label:
            return [
                f"{first!r} and {label!r} were taken as two groups. If they are one, rename one."
            ]
    return []
