"""Exchanges of parameters that may leave a model as it was: two peaks, or two rates."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from gdjax.fitting.structure.roles import Roles
from gdjax.problem.layout import Layout

_MOST_PARAMETERS, _MOST_UNLIKE = 64, 3
_POSITION, _FREQUENCY, _RATE, _OTHER, _PHASE, _LINEAR = range(6)
STEPS = 30  # in which the other parameters follow a swap, while the swapped pair is held


class Swap(NamedTuple):
    low: int  # in the plain order, this flat parameter is the smaller of the pair
    high: int
    order: tuple[int, ...]  # the whole point is taken in this order, as their companions swap too


def possible_swaps(roles: Roles, layout: Layout, linear: tuple[int, ...]) -> list[Swap]:
    """They go by name and by role, so the order of terms and factors in the model has no say."""
    if layout.size > _MOST_PARAMETERS:
        return []
    leaf, names = layout.leaf_of_entries, layout.names
    entry = np.arange(layout.size) - np.searchsorted(leaf, leaf)
    kinds = [{*roles.positions}, {*roles.frequencies}, {*roles.rates}, set(), {*roles.phases}]
    by_role = [next((k for k, own in enumerate(kinds) if one in own), _OTHER) for one in leaf]
    kind = [_LINEAR if at in linear else role for at, role in enumerate(by_role)]

    def rank(at: int) -> tuple[int, str]:
        return kind[at], re.sub(r"[0-9]+", lambda digits: digits[0].zfill(9), names[at])

    def moved_with(own: int, other: int) -> list[int]:
        if leaf[own] == leaf[other]:  # entries of an array go with those of arrays like it
            alike = [layout.shapes[at] == layout.shapes[leaf[own]] for at in leaf]
            return np.flatnonzero(alike & (entry == entry[own])).tolist()
        mine = roles.companions(leaf[own], {leaf[other]})
        theirs = roles.companions(leaf[other], {leaf[own]})
        return sorted(np.flatnonzero(np.isin(leaf, list(mine - theirs))).tolist(), key=rank)

    found: dict[tuple[int, ...], Swap] = {}
    leads = sorted((at for at in range(layout.size) if kind[at] < _PHASE), key=rank)
    for first, second in itertools.combinations(leads, 2):
        if kind[first] != kind[second]:
            continue
        left, right = moved_with(first, second), moved_with(second, first)
        if [kind[at] for at in left] != [kind[at] for at in right] or (first, second) not in zip(
            left, right, strict=False
        ):
            left, right = [first], [second]
        order = np.arange(layout.size)
        order[left + right] = right + left
        # Numbered names rise. Lettered rates fall, as ka and ke or alpha and beta do in kinetics.
        falls = kind[first] == _RATE and not re.search("[0-9]", names[first] + names[second])
        pair = (second, first) if falls else (first, second)
        found.setdefault(tuple(order.tolist()), Swap(*pair, tuple(order.tolist())))
    return list(found.values())


def unlike(known: np.ndarray, points: np.ndarray) -> list[int]:
    """A few `points` that no reordering or flipped sign makes of a `known` one or each other."""
    sizes = np.sort(np.abs(np.vstack([known, points])), axis=1)
    chosen = list(range(len(known)))
    for _ in range(_MOST_UNLIKE):
        alike = np.isclose(sizes[:, None], sizes[chosen], 1e-2, 0).all(axis=2).any(axis=1)
        chosen += np.flatnonzero(~alike)[:1].tolist()
    return [at - len(known) for at in chosen[len(known) :]]


def swapped(points: np.ndarray, swaps: list[Swap]) -> tuple[np.ndarray, np.ndarray]:
    """(..., swap, parameter): the points after each swap; and (swap, parameter): what to hold."""
    held = np.zeros((len(swaps), points.shape[-1]), bool)
    for row, swap in zip(held, swaps, strict=True):
        row[[swap.low, swap.high]] = True
    return points[..., [swap.order for swap in swaps]], held
