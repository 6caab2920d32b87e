"""Bands, bootstrap samples and likelihood profiles. Each refit is a lane of one batch."""

from typing import Any

import numpy as np

from gdjax.fitting import starts
from gdjax.fitting.basis import least_squares
from gdjax.fitting.outcome import Outcome
from gdjax.fitting.regression import Regression, flat_real
from gdjax.fitting.residuals import Rows
from gdjax.methods.base import Stop
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Setup

_NUMBERS_AT_ONCE = 1 << 24
_REFINEMENTS, _FINER = 4, 33  # each round cuts a crossing's bracket into so many points
_PROFILE_STEPS = np.array([*np.arange(0.25, 3.1, 0.25), 3.5, 4, 5, 6, 8, 12, 16, 32, 64, 256])


def band(fit: Outcome, x: Any, level: float, noise: Any) -> tuple[Any, Any]:
    """Around the prediction at `x`; with `noise` (a sigma), wide enough for a new point too."""
    fitting, estimates = fit.fitting, fit.estimates
    regression, shape = fitting.user.at(x)
    if fitting.basis is None:
        slopes, centre = regression.linearized(estimates.point[0])
    else:
        slopes, offset = fitting.basis.features(regression)
        centre = slopes @ estimates.point[0] + offset
    variance = np.abs(np.sum(slopes @ estimates.spread[0] * slopes, axis=1))
    if noise is not None:
        sigma = regression.per_value(np.broadcast_to(noise, shape).reshape(regression.seen.y.shape))
        variance += (
            np.abs(centre) if fit.setting.loss == "poisson" else estimates.variance[0] * sigma**2
        )
    half = fit.critical_value(level) * np.sqrt(variance)
    low, high = (regression.shaped(fitting.link(centre + side), shape) for side in (-half, half))
    return low, high


def _setup(fit: Outcome, regression: Regression) -> Setup:
    objective, setup, _ = regression.traced
    threshold = np.asarray(fit.setting.threshold, objective.dtype)
    return setup._replace(data=Rows(*setup.data)._replace(threshold=threshold))


def refit(fit: Outcome, counts: np.ndarray) -> np.ndarray:
    """Working parameters for each row of `counts`, which says how often each data row counts.

    A refit that fails is a row of NaN.
    """
    fitting = fit.fitting
    weights = np.repeat(counts, fitting.user.count // counts.shape[1], axis=1)
    if fitting.basis is not None and fitting.direct:
        user = fitting.user
        features, offset = fitting.basis.features(user)
        roots = np.sqrt(weights) * (
            1 if user.seen.sigma is None else user.per_value(1 / user.seen.sigma)
        )
        y = flat_real(user.seen.y) - offset
        return np.array([least_squares(features * root[:, None], y * root)[0] for root in roots])
    regression, setup = fitting.working, _setup(fit, fitting.working)
    weight = PerCell(weights.astype(regression.traced[0].dtype))
    setup = setup._replace(data=Rows(*setup.data)._replace(weight=weight))
    terrain = starts.least_squares_terrain(regression, setup, fitting.hardware(True))
    point = fit.estimates.point
    ends = terrain.descend(
        np.repeat(point, len(counts), axis=0),
        starts.units(regression, point),
        np.arange(len(counts)),
    )
    return np.where((ends.status <= Stop.MAX_STEPS)[:, None], ends.x, np.nan)


def bootstrap(fit: Outcome, samples: int, seed: int) -> np.ndarray:
    """The user's parameters, fitted to each of `samples` resamplings of the rows."""
    generator, rows = np.random.default_rng(seed), len(fit.setting.seen.y)
    batches = np.array_split(
        np.arange(samples), min(samples, 1 + samples * fit.setting.count // _NUMBERS_AT_ONCE)
    )
    chances = np.full(rows, 1 / rows)
    points = [refit(fit, generator.multinomial(rows, chances, len(batch))) for batch in batches]
    return fit.fitting.to_user(np.concatenate(points))


def _errors(fit: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's standard error or a stand-in for it, and where it is an ordinary one."""
    stderr, best = fit.estimates.stderr[0], fit.estimates.values
    ordinary = np.isfinite(stderr) & (stderr > 0)
    return np.where(ordinary, stderr, starts.units(fit.fitting.user, best)[0] / 64), ordinary


def _lost(fit: Outcome, values: np.ndarray) -> np.ndarray:
    """How many standard errors' worth of likelihood is lost when a parameter is held at each of
    its `values` (parameter, step), and the others are fitted again."""
    user, estimates = fit.fitting.user, fit.estimates
    best, (low, high) = estimates.values[0], fit.setting.limits
    size, (errors, ordinary) = len(best), _errors(fit)
    if fit.fitting.direct and ordinary.all():  # the profile is exactly a parabola
        return np.abs(values - best[:, None]) / errors[:, None]

    # Each held value starts twice: from the best fit, and from where the covariance points.
    drift = np.nan_to_num(estimates.covariance[0] / errors[:, None] ** 2, posinf=0)
    shifts = (values - best[:, None])[..., None] * drift[:, None]
    held = np.broadcast_to(np.eye(size, dtype=bool)[:, None], shifts.shape)
    others = np.clip(best + np.stack([0 * shifts, shifts]), low, high)
    points = np.where(held, values[..., None], others).reshape(-1, size)

    def holding(side: np.ndarray) -> PerCell:
        sides = np.where(held, values[..., None], side).reshape(-1, size)
        return PerCell(sides.astype(user.traced[0].dtype))

    setup = _setup(fit, user)._replace(low=holding(low), high=holding(high))
    terrain = starts.least_squares_terrain(user, setup, fit.fitting.hardware(True))
    unit = starts.units(user, best[None])[0]
    ends = terrain.descend(points, unit, np.tile(np.arange(values.size), 2))
    costs = np.fmin.reduce(ends.cost.reshape(2, *values.shape))
    deviance = fit.setting.count * (costs - estimates.cost[0]) * (1 + user.loss.likelihood)
    with np.errstate(all="ignore"):
        return np.sqrt(np.maximum(np.nan_to_num(deviance, nan=np.inf), 0) / estimates.variance[0])


def _held_at(fit: Outcome, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values at signed `distances` (parameter, step) from the best fit, and what each loses."""
    values = np.clip(fit.estimates.values.T + distances, *fit.setting.limits[..., None])
    return values, _lost(fit, values)


def profiles(fit: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """(parameter, step): values around the best fit, and the standard errors lost at each."""
    steps = np.concatenate([-_PROFILE_STEPS[::-1], [0], _PROFILE_STEPS])
    return _held_at(fit, _errors(fit)[0][:, None] * steps)


def profile_interval(fit: Outcome, level: float) -> np.ndarray:
    """(side, parameter): where each profile crosses the level; the bound if it never does."""
    wanted, (errors, ordinary) = fit.critical_value(level), _errors(fit)
    signs = np.array([-1, 1])[:, None]
    # With no ordinary error, the crossing may lie at any distance.
    far = np.concatenate([_PROFILE_STEPS, _PROFILE_STEPS[-1] * 4.0 ** np.arange(1, 41)])
    steps = np.where(ordinary[:, None], np.minimum(far, _PROFILE_STEPS[-1]), far)
    distances = (errors[:, None] * np.pad(steps, ((0, 0), (1, 0))))[:, None] * signs
    for round_ in range(_REFINEMENTS):
        lost = _held_at(fit, distances.reshape(len(errors), -1))[1]
        beyond = lost.reshape(distances.shape)[..., 1:] >= wanted
        if not round_:
            crossed = beyond.any(axis=-1)
        beyond[..., -1] = True
        pair = beyond.argmax(axis=-1)[..., None] + np.arange(2)
        inner, outer = np.take_along_axis(distances, pair, -1).T
        distances = np.linspace(inner.T, outer.T, _FINER, axis=-1)
    ends = fit.estimates.values + (inner + outer) / 2
    return np.where(crossed.T, np.clip(ends, *fit.setting.limits), fit.setting.limits)
