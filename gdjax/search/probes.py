"""Where derivatives cannot decide, the cost itself is read along rays, at many distances."""

from typing import NamedTuple

import numpy as np

from gdjax.methods.base import default_tol
from gdjax.methods.linalg import generic_direction
from gdjax.problem.bounds import OPEN
from gdjax.search.certify import Certificate
from gdjax.search.runner import Runner

_SOFT_RAYS, _AXIS_RAYS = 4, 8  # more seldom show anything that these do not
_FARTHEST = 1e5  # in sizes of the parameters; level this far counts as level to infinity
_WALL = 1e3  # a ray that rises within this has met a wall
_GROWTH = 4.0  # from one distance to the next
_LONGEST_KICK, _LONGEST_FALL = 1e-2, 1 / 16  # further moves may leave the basin
_GRID_POINTS, _GRID_REACH = 33, 100  # along an axis on which the cost is level
_SINGULAR = 1e3  # tolerances, beside the greatest curvature
_JUMP = 0.85  # of the second rise; the first of a cusp, or of anything smoother, is less
_CUSP = 0.4  # likewise; at a kink it is a quarter
_POLE = 0.98  # of the second step up; a cusp's first is less
_SLIGHT, _MARGIN = 1e-4, 1e-2  # of the rise at the nearest probe: what counts, and what ties
_POLISHED = 1e5  # times nearer than that probe is where a polished run ends
_CLEARLY = 1e3  # times larger is a move that dwarfs another


class Spectrum(NamedTuple):
    """The Hessian on the free parameters, scaled by their sizes."""

    soft: np.ndarray  # (point, ray, parameter): the directions of least curvature
    axes: np.ndarray  # (point, ray): the parameters of least curvature
    negative: np.ndarray
    singular: np.ndarray


class Rays(NamedTuple):
    lower: np.ndarray  # the cost falls before it rises, on some ray
    downhill: np.ndarray  # a point where it has fallen
    unbounded: np.ndarray  # an asymptote or a pole
    undecided: np.ndarray  # level on every ray, or against an edge that no ray follows
    cusp: np.ndarray  # the cost rises as a root of the distance, which blurs small differences
    margin: np.ndarray  # costs closer than this are equal
    least: np.ndarray  # a fall of less than this is not even worth following
    kicks: np.ndarray  # (point, kick, parameter): nearby points in the same basin


def spectrum(found: Certificate, size: np.ndarray) -> Spectrum:
    curvature = np.asarray(found.curvature, float)
    free = np.asarray(found.free)
    count, parameters = size.shape
    size = size / found.scale
    if curvature.shape[1] < parameters:
        no = np.zeros(count, bool)
        return Spectrum(curvature / size[:, None], np.empty((count, 0), int), no, no)
    scale = size * free
    scaled = curvature * scale[:, None] * scale[:, :, None]
    scaled[~np.isfinite(scaled)] = 0
    own = np.abs(np.diagonal(scaled, axis1=1, axis2=2))
    peak = np.abs(scaled).max(axis=(1, 2))
    scaled /= np.where(peak > 0, peak, 1)[:, None, None]
    stiff = np.eye(parameters) * (2 * parameters * ~free)[:, None]  # so held ones come last
    values, vectors = np.linalg.eigh(scaled + stiff)
    least = _SINGULAR * default_tol(found.x.dtype)
    soft, lowest = vectors.transpose(0, 2, 1)[:, :_SOFT_RAYS], values[:, 0]
    axes = np.argsort(np.where(free, own, np.inf), axis=1, kind="stable")[:, :_AXIS_RAYS]
    return Spectrum(soft, axes, lowest < -least, np.abs(lowest) <= least)


def nearest(dtype: np.dtype) -> float:
    """The first probe's distance: beyond where a run may stop, and well within any basin."""
    return default_tol(dtype) ** 0.75


def _rays(found: Certificate, shape: Spectrum, size: np.ndarray, travel: np.ndarray) -> np.ndarray:
    """(point, side, line, parameter). The first two lines are those to kick along."""
    count, parameters = size.shape
    generic = np.broadcast_to(generic_direction(parameters), size.shape)
    axes = shape.axes[..., None] == np.arange(parameters)
    slope = np.where(found.free, found.gradient, 0) * (size / found.scale)
    others = np.stack([generic, slope, travel / size], axis=1)
    lines = np.concatenate([shape.soft[:, :1], others, shape.soft[:, 1:], axes], axis=1)
    lines /= np.abs(lines).max(axis=2, keepdims=True)
    lines[~np.isfinite(lines)] = 0
    return np.stack([lines, -lines], axis=1) * size[:, None, None]


def _first(flags: np.ndarray) -> np.ndarray:
    """The first true position along the last axis, or its length."""
    return np.where(flags.any(axis=-1), flags.argmax(axis=-1), flags.shape[-1])


def scan(
    runner: Runner, found: Certificate, size: np.ndarray, travel: np.ndarray, cell: np.ndarray
) -> Rays:
    x, cost = np.asarray(found.x, float), np.asarray(found.cost, float)
    tol, eps = default_tol(found.x.dtype), np.finfo(found.x.dtype).eps
    (low, high), shape, first = runner.bounds(cell), spectrum(found, size), nearest(found.x.dtype)
    rays = _rays(found, shape, size, travel)
    distances = first * _GROWTH ** np.arange(np.log(_FARTHEST / first) / np.log(_GROWTH))

    def moved(steps: np.ndarray) -> np.ndarray:
        return np.clip(x[:, None, None] + steps, low[:, None, None], high[:, None, None])

    def probe(steps: np.ndarray, distance: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Where these steps lead under any constraints, and the rise there."""
        ends, costs = runner.landed(moved(steps), size[:, None, None] * max(1, distance), cell)
        change = costs - cost[:, None, None]
        return ends, np.where(np.isnan(change), np.inf, change)  # a cost's domain has walls

    def rise(steps: np.ndarray) -> np.ndarray:
        return probe(steps)[1]

    def largest(changes: np.ndarray) -> np.ndarray:
        return np.abs(np.where(np.isfinite(changes), changes, 0)).max(axis=(1, 2))

    rounding = rays / size[:, None, None] * (16 * eps * np.abs(x))[:, None, None]
    noise = 4 * largest(rise(rounding)) + 16 * eps * np.abs(cost) + found.shaking
    blocked, each = np.zeros(rays.shape[:-1], bool), []
    for distance in distances:
        ends, change = probe(distance * rays, distance)
        if found.multipliers.size:  # a ray that constraints turn back must not tunnel through them
            gone = np.abs((ends - x[:, None, None]) / size[:, None, None]).max(axis=-1)
            blocked |= gone < distance / _CLEARLY
        each.append(np.where(blocked, 0, change))
    rises = np.stack(each, axis=-1)
    # A jump says nothing about how finely the cost resolves positions.
    jumps = (rises[..., 0] > _JUMP * rises[..., 1]) & (rises[..., 0] > noise[:, None, None])
    room = np.abs(moved(distances[1] * rays) - x[:, None, None])
    jumps &= (room >= np.abs(2 * first * rays)).all(axis=-1)
    finest = largest(np.where(jumps, 0, rises[..., 0]))
    slight = (noise + _SLIGHT * finest)[:, None, None, None]

    up, down = _first(rises > slight), _first(rises < -slight)
    # A fall that ends very close by shows only that the point is not exact.
    convincing = (distances >= tol**0.5) | shape.negative[:, None, None, None]
    falls = (rises < -slight) & (np.arange(len(distances)) < up[..., None])
    lower = (falls & convincing).any(axis=(1, 2, 3))
    within = (distances <= _LONGEST_FALL) | (np.arange(len(distances)) == down[..., None])
    best = np.where(falls & within, rises, np.inf).reshape(len(x), -1).argmin(axis=1)
    side, line, far = np.unravel_index(best, rises.shape[1:])
    downhill = x + distances[far, None] * rays[np.arange(len(x)), side, line]

    level = np.minimum(up, down) == len(distances)
    open_end = np.where(rays > 0, high[:, None, None], np.where(rays < 0, -low[:, None, None], 0))
    outward = np.abs(rays) / size[:, None, None] * (open_end > OPEN)
    endless = level & ~blocked & (outward > 1 / _CLEARLY).any(axis=-1)
    walled = up < np.searchsorted(distances, _WALL)
    asymptote = (endless & walled[:, ::-1]).any(axis=(1, 2))
    sheer = jumps & np.isfinite(rises[..., 0])
    sheer &= (jumps | np.isinf(rises[..., 0]))[:, ::-1]
    if sheer.any():
        # Towards a pole, each factor of distance adds as much as the last. A cusp's rises shrink,
        # and a narrow well has a bottom.
        steps = np.diff(rises[..., :3], axis=-1)
        sheer &= ~((steps[..., 0] > 0) & (steps[..., 0] < _POLE * steps[..., 1]))
        sheer &= ~(np.abs(rise(tol**1.25 * rays)) < _MARGIN * rises[..., 0])
    pole = sheer.any(axis=(1, 2))

    turns = _first(np.diff(rises[:, :, :2], axis=-1) < -slight)
    wall = _first(np.isinf(rises[:, :, :2]))
    lengths = np.minimum(distances[np.minimum(turns, np.maximum(wall - 1, 0))] / 4, _LONGEST_KICK)
    kicks = moved(lengths[..., None] * rays[:, :, :2]).reshape(len(x), 4, -1)

    # A parameter with no effect here is either unused, or far from where it matters.
    lines = shape.axes.shape[1]
    for at in range(lines):
        rows = np.flatnonzero(level[:, :, at - lines].all(axis=1) & ~lower)
        lowest, better = _on_grid(runner, x[rows], shape.axes[rows, at], size[rows], cell[rows])
        hit = lowest < cost[rows] - slight[rows, 0, 0, 0]
        lower[rows[hit]], downhill[rows[hit]] = True, better[hit]

    undecided = level.all(axis=(1, 2)) & (low < high).any(axis=1)
    undecided &= np.isnan(found.multipliers).all(axis=1)
    # On a slanted edge of the domain, a step out along one axis is undone by one along another.
    axes = slice(rays.shape[2] - lines, None)
    outside, along = np.isinf(rises[:, :, axes, 1]), distances[1] * rays[:, :, axes]
    for side, at in np.ndindex(2, lines * int(outside.any())):
        inside = np.isfinite(rise(along + _CLEARLY * along[:, side, None, at, None]))
        undecided |= np.delete(outside & inside, at, axis=2).any(axis=(1, 2))
    margin = noise + _MARGIN * finest
    # The rise at the distance that a polished run may still be off by, at each ray's own power.
    ratio = np.minimum(np.abs(rises[..., 0] / rises[..., 1]), 1 / _GROWTH)
    shrink = ratio ** (np.log(_POLISHED) / np.log(_GROWTH))
    least = noise + largest(np.where(jumps, 0, rises[..., 0] * shrink))
    least = np.minimum(least, margin) if found.x.dtype == np.float64 else margin
    downhill = np.clip(downhill, low, high)
    if found.multipliers.size:
        downhill[lower] = runner.landed(downhill[lower], size[lower], cell[lower])[0]
    cusp = (rises[..., 0] > _CUSP * rises[..., 1]) & (rises[..., 0] > slight[..., 0]) & ~jumps
    return Rays(
        lower, downhill, asymptote | pole, undecided, cusp.any(axis=(1, 2)), margin, least, kicks
    )


def _on_grid(
    runner: Runner, x: np.ndarray, axis: np.ndarray, size: np.ndarray, cell: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lowest cost and point on a coarse grid along one axis, through zero and the box."""
    reach, bounds = np.abs(x) + _GRID_REACH * size, runner.bounds(cell).astype(float)
    low = np.where(bounds[0] > -OPEN, bounds[0], np.minimum(-reach, bounds[1]))
    high = np.where(bounds[1] < OPEN, bounds[1], np.maximum(reach, bounds[0]))
    grid = np.linspace(low, high, _GRID_POINTS, axis=1)
    along = (axis[:, None] == np.arange(x.shape[1]))[:, None]
    points = np.where(along, grid, x[:, None])
    points, costs = runner.landed(points, size[:, None], cell)
    costs = np.nan_to_num(costs, nan=np.inf)
    return costs.min(axis=1), points[np.arange(len(x)), costs.argmin(axis=1)]
