"""From many end points to distinct minima, in time near-linear in their number."""

from typing import NamedTuple

import numpy as np

from gdjax.methods.base import default_tol
from gdjax.methods.linalg import generic_direction
from gdjax.search.ties import equal_cost_groups, tie

_ROWS_AT_ONCE = 1 << 14
_ALONG_A_VALLEY = 100  # times less sure is the place of a point that looked flat
_OFF_EDGE = 1.1373  # keeps round numbers, where minima like to be, off the edges of boxes
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Minima(NamedTuple):
    cell: np.ndarray
    x: np.ndarray
    cost: np.ndarray
    margin: np.ndarray  # see ties.py
    radius: np.ndarray  # points closer than this are the same
    flat: np.ndarray
    presumed: np.ndarray  # taken for isolated, on derivatives that could have missed a valley
    multipliers: np.ndarray  # of the constraints' rows; NaN for one that is not active

    def take(self, rows: np.ndarray | slice) -> "Minima":
        return Minima(*(column[rows] for column in self))


def site_keys(x: np.ndarray, cell: np.ndarray, unit: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """A hash of the tiny box that each point lies in: small in units and beside the point itself.

    Runs in one box are judged as one. A minimum on the edge between boxes is merely judged twice.
    """
    # With more parameters, more runs would fall across some edge.
    fineness = default_tol(x.dtype) * (min(10 * x.shape[1], 1000) if x.dtype == np.float64 else 10)
    dropped = np.uint64(52 + np.log2(fineness))
    weights = (np.arange(1, x.shape[1] + 1, dtype=np.uint64) * _MIXER) ** 3 | 1
    keys = np.empty(len(x), np.uint64)
    block = max(1, _ROWS_AT_ONCE // x.shape[1])
    for at in range(0, len(x), block):
        rows = slice(at, at + block)
        points = np.ascontiguousarray(x[rows].T, float)
        absolute = np.rint(points * (1 / (fineness * unit))[:, None] + _OFF_EDGE).view(np.uint64)
        points = points + floor[:, None] * (_OFF_EDGE / 1000)
        sizes = floor[:, None] + np.abs(points) * _OFF_EDGE
        relative = sizes.view(np.uint64) >> dropped
        mixed = (absolute ^ (absolute >> np.uint64(32))) * _MIXER + relative
        mixed += np.signbit(points)
        mixed *= weights[:, None]
        keys[rows] = (mixed.sum(axis=0) * _MIXER + cell[rows].astype(np.uint64)) * _MIXER
    return keys


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One position for each distinct key, and for every key the number of its own."""
    bits = min(len(keys).bit_length(), 22)
    table = np.empty(1 << bits, np.int32)
    everyone = np.arange(len(keys), dtype=np.int32)
    chosen, waiting, theirs = everyone.copy(), everyone, keys
    while waiting.size:
        slots = (theirs >> np.uint64(64 - bits)).view(np.int64)
        table[slots] = waiting
        chosen[waiting] = winners = table[slots]
        clashed = keys[winners] != theirs
        waiting, theirs = waiting[clashed], theirs[clashed]
    firsts = np.flatnonzero(chosen == everyone)
    everyone[firsts] = np.arange(len(firsts))
    return firsts, everyone[chosen]


def lowest_of_each(site: np.ndarray, cost: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """`chosen`, a position for each site, moved to where the site's cost is lowest."""
    lower = np.flatnonzero(cost < cost[chosen][site])
    lowest, chosen = cost[chosen], chosen.copy()
    np.minimum.at(lowest, site[lower], cost[lower])
    lower = lower[cost[lower] == lowest[site[lower]]]
    chosen[site[lower]] = lower
    return chosen


def _same_place_groups(points: Minima) -> np.ndarray:
    """For each point, the position of one that stands for all within reach of each other.

    Along a generic direction, such points are neighbours; a sweep compares only those.
    """
    size = points.x.shape[1]
    usual = np.median(points.radius, axis=0)
    direction = (2 + generic_direction(size)) / np.where(usual > 0, usual, np.inf)
    along, reach = points.x @ direction, points.radius @ direction
    first = np.arange(len(along))
    left, gap = np.lexsort((along, points.cell)), 1
    while gap < len(left):
        a, b = left[:-gap], left[gap:]
        near = along[b] - along[a] <= 2 * (reach[a] + reach[b])
        near &= points.cell[a] == points.cell[b]
        if not near.any():
            break
        a, b = a[near], b[near]
        apart = np.abs(points.x[a] - points.x[b])
        same = (apart <= points.radius[a] + points.radius[b]).all(axis=1)
        # Along a valley, a radius can be long enough to reach an unrelated minimum.
        tied = tie(points.cost[a], points.margin[a], points.cost[b], points.margin[b])
        same &= tied | ~(points.flat[a] | points.flat[b])
        first[b[same]] = a[same]
        left, gap = left[first[left] == left], gap + (not same.any())
    while (first != first[first]).any():
        first = first[first]
    return first


def merge(points: Minima) -> tuple[Minima, np.ndarray]:
    """The distinct minima, by cell and then best first, and each point's row among them.

    Two points are one minimum if they are at one place, or lie in valleys of one cost. A place
    counts as part of a valley only if every look at it said so.
    """
    if len(points.cost) < 2:
        return points, np.arange(len(points.cost))
    group = np.arange(len(points.cost))
    if not points.flat.all():
        # Of a valley's many points, only those at an isolated minimum's cost could be at its place.
        tied = group
        if points.flat.any():
            tied = equal_cost_groups(points.cell, points.cost, points.margin)
        near = np.flatnonzero(np.isin(tied, tied[~points.flat]))
        some = points.take(near)
        some = some._replace(radius=some.radius * np.where(some.flat, _ALONG_A_VALLEY, 1)[:, None])
        group[near] = near[_same_place_groups(some)]
        points = points._replace(flat=np.bincount(group, ~points.flat)[group] == 0)
    if (flat := np.flatnonzero(points.flat)).size:
        some = points.take(flat)
        group[flat] = flat[equal_cost_groups(some.cell, some.cost, some.margin)]
    order = np.lexsort((points.cost, points.cell))
    best = order[np.sort(np.unique(group[order], return_index=True)[1])]
    row = np.empty(len(group), int)
    row[group[best]] = np.arange(len(best))
    presumed = np.bincount(row[group], ~points.presumed) == 0
    return points.take(best)._replace(presumed=presumed), row[group]
