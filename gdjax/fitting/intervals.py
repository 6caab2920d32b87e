"""Bands, bootstrap samples and likelihood profiles. Each refit is a lane of one batch."""

import warnings
from typing import Any

import numpy as np

from gdjax.fitting import starts, uncertainty
from gdjax.fitting.basis import least_squares, weighted_system
from gdjax.fitting.finite import lengths
from gdjax.fitting.outcome import Outcome
from gdjax.fitting.regression import Regression
from gdjax.fitting.residuals import Rows
from gdjax.fitting.settling import settle
from gdjax.methods.base import Stop
from gdjax.problem.cells import PerCell
from gdjax.search.terrain import Terrain

_NUMBERS_AT_ONCE = 1 << 24
_REFINEMENTS, _FINER = 4, 33  # each round cuts a crossing's bracket into so many points
_PROFILE_STEPS = np.array([*np.arange(0.25, 3.1, 0.25), 3.5, 4, 5, 6, 8, 12, 16, 32, 64, 256])


def _above_zero(centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Edges that are symmetric in the logarithm, as a generalized linear model's are.

    Where the error exceeds the prediction, that would put the upper one absurdly high.
    """
    relative = np.where(centre > 0, half / centre, np.inf)
    capped = np.clip(relative, 1e-300, 1)
    return np.array(
        [np.maximum(centre, 0) * np.exp(-relative), centre + half * np.expm1(capped) / capped]
    )


def _new_counts(mean: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
    """Quantiles of a Poisson count whose mean is itself uncertain: a negative binomial."""
    from scipy import stats

    mean = np.maximum(mean, 1e-300)
    shape = np.clip(mean**2 / variance, 1e-300, 1e9)
    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    return stats.nbinom.ppf(tails, shape, np.minimum(shape / (shape + mean), 1))


def _unseen(known: np.ndarray, slopes: np.ndarray, fit: Outcome) -> np.ndarray:
    """Which rows of `slopes` have a part that the fitted rows, with the `known` ones, lack."""
    free = ~fit.estimates.at_bound[0]
    known = np.nan_to_num(known * np.reshape(fit.fitting.user.present, (-1, 1)))[:, free]
    [scale], _, [vectors] = uncertainty.directions(known.T[None])
    rank, slopes = fit.estimates.count[0] - fit.estimates.dof[0], slopes[:, free] / scale
    if not len(blind := vectors[rank:]):
        return np.zeros(len(slopes), bool)
    return lengths(slopes @ blind.T) > 1e-5 * lengths(slopes)


def band(fit: Outcome, x: Any, level: float, noise: Any) -> tuple[Any, Any]:
    """Around the prediction at `x`; with `noise` (a standard deviation), for a new point."""
    fitting, estimates, loss = fit.fitting, fit.estimates, fit.fitting.user.loss
    regression, shape = fitting.user.at(x)
    point, unit, critical = estimates.point[0], estimates.point_unit[0], fit.critical_value(level)

    def linearized(regression: Regression) -> tuple[np.ndarray, np.ndarray]:
        if fitting.basis is None:
            return regression.linearized(point, unit)
        features, offset = fitting.basis.features(regression)
        return features * unit, features @ point + offset

    slopes, centre = linearized(regression)
    with np.errstate(all="ignore"):
        size = np.abs(slopes).max(axis=1, initial=1e-300)
        slopes = slopes / size[:, None]
        error = size * np.sqrt(np.abs(np.sum(slopes @ estimates.spread[0] * slopes, axis=1)))
        if estimates.undetermined.any():
            error[_unseen(linearized(fitting.user)[0], slopes, fit)] = np.inf
        if loss.name == "poisson" and noise is not None:
            edges = _new_counts(centre, error**2, level)
        elif loss.name == "poisson":
            edges = _above_zero(centre, critical * error)
        elif loss.likelihood and not loss.logit:  # symmetric in the log-odds, as for `logistic`
            odds, reach = centre / (1 - centre), np.exp(critical * error / (centre * (1 - centre)))
            edges = 1 / (1 + 1 / np.array([odds / reach, odds * reach]))
            edges = np.where((centre > 0) & (centre < 1), edges, np.clip(centre, 0, 1))
        else:
            if noise is not None:
                own = np.broadcast_to(noise, shape).reshape(regression.seen.y.shape)
                error = np.hypot(error, regression.per_value(own))
            edges = fitting.link(centre + np.array([[-1], [1]]) * critical * error)
    return regression.shaped(edges[0], shape), regression.shaped(edges[1], shape)


def _weights(fit: Outcome, counts: np.ndarray) -> np.ndarray:
    user = fit.fitting.user
    return np.repeat(counts, user.count // counts.shape[1], axis=1) * user.present


def _solved(fit: Outcome, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Direct refits, and whether each has lost rank."""
    assert (basis := fit.fitting.basis) is not None
    features, y, weight = weighted_system(fit.fitting.user, basis)
    roots = np.sqrt(_weights(fit, counts)) * weight
    found = [least_squares(features * root[:, None], y * root, basis.accuracy) for root in roots]
    blind = features.shape[1] - (fit.estimates.count[0] - fit.estimates.dof[0])
    return np.array([one[0] for one in found]), np.array([len(one[2]) > blind for one in found])


def _terrain(fit: Outcome, counts: np.ndarray) -> Terrain:
    regression = fit.fitting.working
    setup = fit.setup(regression)
    weight = PerCell(_weights(fit, counts).astype(regression.traced[0].dtype))
    setup = setup._replace(data=Rows(*setup.data)._replace(weight=weight))
    return starts.least_squares_terrain(regression, setup, fit.fitting.hardware(True))


def refit(fit: Outcome, counts: np.ndarray) -> np.ndarray:
    """Working parameters for each row of `counts`, which says how often each data row counts.

    A refit that fails is a row of NaN.
    """
    if fit.fitting.direct:
        return _solved(fit, counts)[0]
    point = fit.estimates.point
    ends = _terrain(fit, counts).descend(
        np.repeat(point, len(counts), axis=0),
        starts.units(fit.fitting.working, point),
        np.arange(len(counts)),
    )
    return np.where((ends.status <= Stop.MAX_STEPS)[:, None], ends.x, np.nan)


class Bootstrap(dict[str, tuple[Any, Any]]):
    """Intervals by name. Of `samples` resamplings, `failed` had no best fit."""

    samples = failed = 0

    @property
    def note(self) -> str:
        return (
            f"{self.failed:,} of {self.samples:,} bootstrap refits failed or ran out of steps, so"
            " the intervals may be too narrow. Compare them with method='profile'."
        ) * bool(self.failed)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nNote: {self.note}" if self.failed else super().__repr__()


def bootstrap(fit: Outcome, level: float, samples: int, seed: int) -> Bootstrap:
    """Percentiles of the fits to `samples` resamplings of the rows."""
    generator, rows = np.random.default_rng(seed), len(fit.setting.seen.y)
    points, failed = [], 0
    batches = min(samples, 1 + samples * fit.setting.count // _NUMBERS_AT_ONCE)
    for batch in np.array_split(np.arange(samples), batches):
        counts = generator.multinomial(rows, np.full(rows, 1 / rows), len(batch))
        if fit.fitting.direct:
            x, lost = _solved(fit, counts)
            points.append(x[~lost])
        else:
            best = np.repeat(fit.estimates.point[None], len(batch), axis=0)
            with np.errstate(all="ignore"):
                found = settle(
                    _terrain(fit, counts), fit.fitting.working, best, batch - batch[0], True
                )
            # One that ran off belongs in a tail, wherever it stopped.
            points.append(found.x[found.status != Stop.NON_FINITE].astype(float))
            lost = found.status != Stop.CONVERGED
        failed += int(lost.sum())
    values = fit.fitting.to_user(np.concatenate(points))
    values = values if len(values) else np.full((1, values.shape[1]), np.nan)
    result = Bootstrap(fit.pairs(*np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)))
    result.samples, result.failed = samples, failed
    if failed > samples * (1 - level) / 20:  # enough to move an edge
        warnings.warn(result.note, RuntimeWarning, stacklevel=3)
    return result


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
    drift = np.nan_to_num(fit.correlation * errors, posinf=0)
    shifts = ((values - best[:, None]) / errors[:, None])[..., None] * drift[:, None]
    held = np.broadcast_to(np.eye(size, dtype=bool)[:, None], shifts.shape)
    others = np.clip(best + np.stack([0 * shifts, shifts]), low, high)
    points = np.where(held, values[..., None], others).reshape(-1, size)

    def holding(side: np.ndarray) -> PerCell:
        sides = np.where(held, values[..., None], side).reshape(-1, size)
        return PerCell(sides.astype(user.traced[0].dtype))

    setup = fit.setup(user)._replace(low=holding(low), high=holding(high))
    terrain = starts.least_squares_terrain(user, setup, fit.fitting.hardware(True))
    unit = starts.units(user, best[None])[0]
    ends = terrain.descend(points, unit, np.tile(np.arange(values.size), 2))
    costs = np.fmin.reduce(ends.cost.reshape(2, *values.shape))
    level, bend = user.level(terrain.objective.dtype), 0.5 if user.loss.likelihood else 1.0
    if user.loss.threshold:  # it rises more slowly than squares do, by its mean curvature
        plain = starts.least_squares_terrain(user, fit.setup(user), terrain.hardware)
        bend = plain.evaluate(uncertainty.spread, best[None], unit, np.zeros(1, int), size).bend[0]
    with np.errstate(all="ignore"):
        rise = estimates.count[0] * (costs.astype(float) - estimates.cost[0] / level / level) / bend
        return np.sqrt(
            np.maximum(np.nan_to_num(rise, nan=np.inf), 0) / (estimates.variance[0] / level / level)
        )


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
    # With no ordinary error, or one that a count of zero narrows, the crossing may lie anywhere.
    ordinary &= not (fit.setting.in_basis and fit.setting.loss == "poisson")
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
