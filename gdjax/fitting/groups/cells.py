"""Groups as the cells of a few regressions, so that each is fitted by itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum

import numpy as np

from gdjax.fitting.regression import Regression, rounded_up

_SPARE_ROWS, _SPARSEST = 1 << 20, 4  # padding that costs little; and else the most for a real row
Batch = tuple[np.ndarray, np.ndarray]  # some groups, and their (group, row)


class Alike(Enum):
    """What groups need in common to share a program."""

    ROWS = "nothing, since the model treats each row alone"
    LENGTH = "their length, as with a sum, a convolution or an ODE"
    X = "their x, which the model reads with NumPy"


def alike_in(longest: Regression) -> Alike:
    if longest.rows_stand_alone and longest.ignores_length:
        return Alike.ROWS
    return Alike.LENGTH if longest.trace.x_is_input else Alike.X


def batches(group: np.ndarray, x: Sequence[np.ndarray], alike: Alike) -> Iterator[Batch]:
    """Of groups that are alike, with their rows in the order given."""
    groups, lengths = np.unique(group, return_counts=True)
    order, starts = np.argsort(group, kind="stable"), np.cumsum(lengths) - lengths
    for length in np.unique(lengths):
        some, kind = lengths == length, np.zeros((lengths == length).sum(), int)
        rows = order[starts[some, None] + np.arange(length)]
        if alike is Alike.X:
            table = np.hstack([column[rows].reshape(len(rows), -1) for column in x])
            kind = np.unique(table, axis=0, return_inverse=True)[1].ravel()
        for one in range(kind.max() + 1):
            yield groups[some][kind == one], rows[kind == one]


def _padded_batches(group: np.ndarray, along: np.ndarray) -> Iterator[Batch]:
    """With rows in the order of `along`, and then -1. One batch holds all, unless a few groups
    are so long that padding the others would fill the memory."""
    lengths, order = np.bincount(group), np.argsort(along)
    order = order[np.argsort(group[order] * len(order) + np.arange(len(order)))]  # lexsort is slow
    starts, left = np.cumsum(lengths) - lengths, np.argsort(-lengths, kind="stable")
    while left.size:
        own, longest = lengths[left], int(lengths[left[0]])
        padded = longest * np.arange(1, len(left) + 1)
        count = np.count_nonzero(padded <= np.maximum(_SPARE_ROWS, _SPARSEST * np.cumsum(own)))
        groups, left = np.sort(left[:count]), left[count:]
        at = np.arange(longest if own[count - 1] == longest else rounded_up(longest))
        rows = order[np.minimum(starts[groups, None] + at, len(order) - 1)]
        yield groups, np.where(at < lengths[groups, None], rows, -1)


def _as_cells(pooled: Regression, batch: Batch, along: np.ndarray | None) -> Regression:
    (groups, rows), data = batch, pooled.data
    real, each = rows >= 0, pooled.count // len(data.y)
    rows = np.take_along_axis(rows, np.maximum(real.cumsum(axis=1) - 1, 0), 1)
    values = (rows[..., None] * each + np.arange(each)).reshape(len(rows), -1)
    seen = pooled.observations.of_values(values.ravel()).as_cells(len(rows))
    if not real.all():
        padding = np.repeat(~real, each, axis=1)
        seen = seen._replace(gaps=padding if seen.gaps is None else padding | seen.gaps)
    x, typical = {name: data.x[name][rows] for name in pooled.model.columns}, rows[0]
    if any((column != column[0]).any() for column in x.values()) or not real.all():
        seen = seen._replace(x=x)
        if along is not None:  # rows that stand for all, where the model's structure is read
            ordered = rows[real][np.argsort(along[rows[real]], kind="stable")]
            typical = ordered[np.linspace(0, len(ordered) - 1, len(rows.T)).astype(int)]
    guess = np.broadcast_to(pooled.parameters.guess, (len(data.groups), pooled.size))[groups]
    cells = replace(pooled, data=data.take(typical), observations=seen, earlier=None)
    return replace(cells, parameters=replace(pooled.parameters, guess=guess))


def split(pooled: Regression, alike: Alike) -> Iterator[tuple[np.ndarray, Regression]]:
    """Some groups, and the regression whose cells they are."""
    group, first = pooled.data.group, pooled.x[0]
    assert group is not None
    along = np.real(first).reshape(len(first), -1)[:, 0] if alike is Alike.ROWS else None
    found = batches(group, pooled.x, alike) if along is None else _padded_batches(group, along)
    for batch in found:
        yield batch[0], _as_cells(pooled, batch, along)
