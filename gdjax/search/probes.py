"""Where derivatives cannot decide, the cost itself is read along rays, at many distances."""

from dataclasses import dataclass

import numpy as np

from gdjax.methods.base import default_tol
from gdjax.problem.cells import at_cells
from gdjax.problem.region import OPEN
from gdjax.search.certify import Look
from gdjax.search.terrain import Terrain

_SOFT_RAYS, _AXIS_RAYS = 4, 8
_FARTHEST = 1e5  # in sizes of the parameters; level this far counts as level to infinity
_LONGEST_KICK = 1e-2
_SCAN_POINTS = 33


@dataclass
class Bends:
    """The Hessian on the free parameters, scaled by their sizes."""

    soft: np.ndarray  # (point, ray, parameter): the directions of least curvature
    axes: np.ndarray  # (point, ray): the parameters of least curvature
    negative: np.ndarray
    singular: np.ndarray


@dataclass
class Reading:
    lower: np.ndarray  # the cost falls before it rises, on some ray
    downhill: np.ndarray  # a point where it has fallen
    unbounded: np.ndarray  # an asymptote or a pole
    undecided: np.ndarray  # level on every ray, or against an edge that no ray follows
    margin: np.ndarray  # costs closer than this are equal
    least: np.ndarray  # a fall of less than this is not even worth following
    kicks: np.ndarray  # (point, kick, parameter): nearby points in the same basin


def bends(look: Look, size: np.ndarray) -> Bends:
    curvature = np.asarray(look.curvature, float)
    free = np.asarray(look.free)
    count, parameters = size.shape
    size = size / look.scale
    if curvature.shape[1] < parameters:
        no = np.zeros(count, bool)
        return Bends(curvature / size[:, None], np.empty((count, 0), int), no, no)
    scale = size * free
    scaled = curvature * scale[:, None] * scale[:, :, None]
    scaled[~np.isfinite(scaled)] = 0
    own = np.abs(np.diagonal(scaled, axis1=1, axis2=2))
    peak = np.abs(scaled).max(axis=(1, 2))
    scaled /= np.where(peak > 0, peak, 1)[:, None, None]
    values, vectors = np.linalg.eigh(
        scaled + np.eye(parameters) * (2 * parameters * ~free)[:, None]
    )
    least = 1e3 * default_tol(look.x.dtype)
    return Bends(
        vectors.transpose(0, 2, 1)[:, :_SOFT_RAYS],
        np.argsort(np.where(free, own, np.inf), axis=1, kind="stable")[:, :_AXIS_RAYS],
        values[:, 0] < -least,
        np.abs(values[:, 0]) <= least,
    )


def _rays(look: Look, shape: Bends, size: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """(point, side, line, parameter). The first two lines are those to kick along."""
    count, parameters = size.shape
    generic = np.broadcast_to(np.cos(np.arange(1, parameters + 1) ** 2 * 2.4), size.shape)
    axes = shape.axes[..., None] == np.arange(parameters)
    slope = np.where(look.free, look.gradient, 0) * (size / look.scale)
    others = np.stack([generic, slope, travel / size], axis=1)
    lines = np.concatenate([shape.soft[:, :1], others, shape.soft[:, 1:], axes], axis=1)
    lines /= np.abs(lines).max(axis=2, keepdims=True)
    lines[~np.isfinite(lines)] = 0
    return np.stack([lines, -lines], axis=1) * size[:, None, None]


def _first(flags: np.ndarray) -> np.ndarray:
    """The first true position along the last axis, or its length."""
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1), flags.shape[-1])


def read(
    terrain: Terrain,
    look: Look,
    shape: Bends,
    size: np.ndarray,
    travel: np.ndarray,
    cell: np.ndarray,
) -> Reading:
    x, cost = np.asarray(look.x, float), np.asarray(look.cost, float)
    tol, eps = default_tol(look.x.dtype), np.finfo(look.x.dtype).eps
    low, high = (
        np.broadcast_to(at_cells(side, cell), x.shape)
        for side in (terrain.setup.low, terrain.setup.high)
    )
    rays = _rays(look, shape, size, travel)
    nearest = tol**0.75
    distances = nearest * 4.0 ** np.arange(np.log(_FARTHEST / nearest) / np.log(4))

    def moved(steps: np.ndarray) -> np.ndarray:
        return np.clip(x[:, None, None] + steps, low[:, None, None], high[:, None, None])

    def rise(steps: np.ndarray) -> np.ndarray:
        change = terrain.costs(moved(steps), cell) - cost[:, None, None]
        return np.where(np.isnan(change), np.inf, change)  # outside its domain, a cost is a wall

    def largest(changes: np.ndarray) -> np.ndarray:
        return np.abs(np.where(np.isfinite(changes), changes, 0)).max(axis=(1, 2))

    rounding = rays / size[:, None, None] * (16 * eps * np.abs(x))[:, None, None]
    noise = 4 * largest(rise(rounding)) + 16 * eps * np.abs(cost)
    rises = np.stack([rise(distance * rays) for distance in distances], axis=-1)
    # A jump says nothing about how finely the cost resolves positions.
    jumps = (rises[..., 0] > 0.85 * rises[..., 1]) & (rises[..., 0] > noise[:, None, None])
    jumps &= np.all(
        np.abs(moved(distances[1] * rays) - x[:, None, None]) >= np.abs(distances[0] * 2 * rays),
        axis=-1,
    )
    finest = largest(np.where(jumps, 0, rises[..., 0]))
    slight = (noise + 1e-4 * finest)[:, None, None, None]

    up, down = _first(rises > slight), _first(rises < -slight)
    # A fall that ends very close by shows only that the point is not exact.
    convincing = (distances >= tol**0.5) | shape.negative[:, None, None, None]
    falls = (rises < -slight) & (np.arange(len(distances)) < up[..., None])
    lower = (falls & convincing).any(axis=(1, 2, 3))
    within = (distances <= 1 / 16) | (np.arange(len(distances)) == down[..., None])
    best = np.where(falls & within, rises, np.inf).reshape(len(x), -1).argmin(axis=1)
    side, line, far = np.unravel_index(best, rises.shape[1:])
    downhill = x + distances[far, None] * rays[np.arange(len(x)), side, line]

    level = np.minimum(up, down) == len(distances)
    open_end = np.where(rays > 0, high[:, None, None], np.where(rays < 0, -low[:, None, None], 0))
    endless = level & (np.abs(rays) / size[:, None, None] * (open_end > OPEN) > 1e-3).any(axis=-1)
    walled = up < np.searchsorted(distances, _FARTHEST / 100)
    asymptote = (endless & walled[:, ::-1]).any(axis=(1, 2))
    sheer = jumps & np.isfinite(rises[..., 0])
    sheer &= (jumps | np.isinf(rises[..., 0]))[:, ::-1]
    if sheer.any():
        # Towards a pole, each factor of distance adds as much as the last. A cusp's rises shrink,
        # and a narrow well has a bottom.
        steps = np.diff(rises[..., :3], axis=-1)
        sheer &= ~((steps[..., 0] > 0) & (steps[..., 0] < 0.98 * steps[..., 1]))
        sheer &= ~(np.abs(rise(tol**1.25 * rays)) < rises[..., 0] / 100)
    pole = sheer.any(axis=(1, 2))

    turns = _first(np.diff(rises[:, :, :2], axis=-1) < -slight)
    wall = _first(np.isinf(rises[:, :, :2]))
    lengths = np.minimum(distances[np.minimum(turns, np.maximum(wall - 1, 0))] / 4, _LONGEST_KICK)
    kicks = moved(lengths[..., None] * rays[:, :, :2]).reshape(len(x), 4, -1)

    # A parameter with no effect here is either unused, or far from where it matters.
    lines = shape.axes.shape[1]
    for at in range(lines):
        rows = np.flatnonzero(level[:, :, at - lines].all(axis=1) & ~lower)
        found, better = _scan(
            terrain, x[rows], shape.axes[rows, at], (low[rows], high[rows]), size[rows], cell[rows]
        )
        hit = found < cost[rows] - slight[rows, 0, 0, 0]
        lower[rows[hit]], downhill[rows[hit]] = True, better[hit]

    undecided = level.all(axis=(1, 2)) & (low < high).any(axis=1)
    # On a slanted edge of the domain, a step out along one axis is undone by one along another.
    axes = slice(rays.shape[2] - lines, None)
    outside, along = np.isinf(rises[:, :, axes, 1]), distances[1] * rays[:, :, axes]
    for side, at in np.ndindex(2, lines * int(outside.any())):
        inside = np.isfinite(rise(along + 1e3 * along[:, side, None, at, None]))
        undecided |= np.delete(outside & inside, at, axis=2).any(axis=(1, 2))
    margin = noise + 1e-2 * finest
    # The rise at the distance that a polished run may still be off by, at each ray's own power.
    shrink = np.minimum(np.abs(rises[..., 0] / rises[..., 1]), 0.25) ** (np.log(1e5) / np.log(4))
    least = noise + largest(np.where(jumps, 0, rises[..., 0] * shrink))
    least = np.minimum(least, margin) if tol < 1e-6 else margin
    return Reading(
        lower, np.clip(downhill, low, high), asymptote | pole, undecided, margin, least, kicks
    )


def _scan(
    terrain: Terrain,
    x: np.ndarray,
    axis: np.ndarray,
    bounds: tuple[np.ndarray, np.ndarray],
    size: np.ndarray,
    cell: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest cost and point on a coarse grid along one axis, through zero and the box."""
    reach = np.abs(x) + 100 * size
    low = np.where(bounds[0] > -OPEN, bounds[0], np.minimum(-reach, bounds[1]))
    high = np.where(bounds[1] < OPEN, bounds[1], np.maximum(reach, bounds[0]))
    grid = np.linspace(low, high, _SCAN_POINTS, axis=1)
    along = (axis[:, None] == np.arange(x.shape[1]))[:, None]
    points = np.where(along, grid, x[:, None])
    costs = np.nan_to_num(terrain.costs(points, cell), nan=np.inf)
    return costs.min(axis=1), points[np.arange(len(x)), costs.argmin(axis=1)]
