"""Bands, bootstrap samples and likelihood profiles. Each refit is a lane of one batch."""

import warnings
from typing import Any

import numpy as np

from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.basis import LinearSystem
from gdjax.fitting.lowest import lowest_ends
from gdjax.fitting.residuals import with_rows
from gdjax.fitting.result import FitResult, Intervals
from gdjax.fitting.uncertainty import lengths
from gdjax.methods.base import Stop
from gdjax.problem.cells import PerCell
from gdjax.search.runner import Runner

_REFINEMENTS, _FINER = 4, 33  # each round cuts a crossing's bracket into so many points
# In standard errors; and beyond them, for a parameter that has no ordinary error.
_PROFILE_STEPS = np.array([*np.arange(0.25, 3.1, 0.25), 3.5, 4, 5, 6, 8, 12, 16, 32, 64, 256])
_FAR_STEPS = np.concatenate([_PROFILE_STEPS, _PROFILE_STEPS[-1] * 4.0 ** np.arange(1, 41)])
_STAND_IN = 1 / 64  # of a parameter's size, for an error that it lacks
_TINY = 1e-300  # in place of zero, as a divisor
_CERTAIN = 1e9  # a negative binomial of this shape is Poisson's, and a larger one loses digits
_NOTABLE = 1 / 20  # of the tails: so many failed refits can move an edge


def _above_zero(centre: np.ndarray, half: np.ndarray) -> np.ndarray:
    """Edges that are symmetric in the logarithm, as a generalized linear model's are.

    Where the error exceeds the prediction, that would put the upper one absurdly high.
    """
    relative = np.where(centre > 0, half / centre, np.inf)
    capped = np.clip(relative, _TINY, 1)
    above = half * np.expm1(capped) / capped
    return np.array([np.maximum(centre, 0) * np.exp(-relative), centre + above])


def _new_counts(mean: np.ndarray, variance: np.ndarray, level: float) -> np.ndarray:
    """Quantiles of a Poisson count whose mean is itself uncertain: a negative binomial."""
    from scipy import stats

    mean = np.maximum(mean, _TINY)
    shape = np.clip(mean**2 / variance, _TINY, _CERTAIN)
    tails = np.array([[(1 - level) / 2], [(1 + level) / 2]])
    return stats.nbinom.ppf(tails, shape, np.minimum(shape / (shape + mean), 1))


def _unseen(fit: FitResult, slopes: np.ndarray) -> np.ndarray:
    """Which rows of `slopes` have a part that the fitted rows lack."""
    regression, found, free = fit.problem.regression, fit.estimates, ~fit.estimates.at_bound[0]
    known = fit.problem.linearized(found.point[0], found.point_unit[0], regression.data)
    fitted = np.nan_to_num(known[0][regression.observations.present])[:, free]
    [scale], _, [vectors] = uncertainty.directions(fitted.T[None])
    rank, slopes = fit.estimates.count[0] - fit.estimates.dof[0], slopes[:, free] / scale
    if not len(blind := vectors[rank:]):
        return np.zeros(len(slopes), bool)
    return lengths(slopes @ blind.T) > uncertainty.UNSEEN * lengths(slopes)


def band(
    fit: FitResult, x: Any, level: float, noise: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Around the prediction at `x`; with `noise` (a standard deviation), for a new point."""
    estimates, critical = fit.estimates, fit.critical_value(level)
    loss = fit.problem.regression.likelihood
    data, shape = fit.problem.regression.at(x)
    try:
        noise = None if noise is None else np.broadcast_to(noise, shape)
    except ValueError:
        raise Error(f"sigma needs one value, or the shape {shape}.", "sigma") from None
    slopes, centre = fit.problem.linearized(estimates.point[0], estimates.point_unit[0], data)
    with np.errstate(all="ignore"):
        size = np.abs(slopes).max(axis=1, initial=_TINY)
        slopes = slopes / size[:, None]
        error = size * np.sqrt(np.abs(np.sum(slopes @ estimates.spread[0] * slopes, axis=1)))
        if estimates.undetermined.any():
            error[_unseen(fit, slopes)] = np.inf
        if loss.name == "poisson" and noise is not None:
            edges = _new_counts(centre, error**2, level)
        elif loss.name == "poisson":
            edges = _above_zero(centre, critical * error)
        elif loss.deviance and not loss.logit:  # symmetric in the log-odds, as for `logistic`
            odds, reach = centre / (1 - centre), np.exp(critical * error / (centre * (1 - centre)))
            edges = 1 / (1 + 1 / np.array([odds / reach, odds * reach]))
            edges = np.where((centre > 0) & (centre < 1), edges, np.clip(centre, 0, 1))
        else:
            if noise is not None:
                error = np.hypot(error, np.repeat(noise, 1 + np.iscomplexobj(data.y)))
            edges = loss.link(centre + np.array([[-1], [1]]) * critical * error)
    return data.shaped(edges[0], shape), data.shaped(edges[1], shape)


def _weights(fit: FitResult, counts: np.ndarray) -> np.ndarray:
    present = fit.problem.regression.observations.present
    return np.repeat(counts, len(present) // counts.shape[1], axis=1) * present


def _solved(fit: FitResult, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Direct refits, and whether each has lost rank."""
    assert fit.problem.basis is not None
    system = LinearSystem.of(fit.problem.regression, fit.problem.basis)
    points, _, blind = zip(*map(system.solve, _weights(fit, counts)), strict=True)
    lacking = len(points[0]) - (fit.estimates.count[0] - fit.estimates.dof[0])
    return np.array(points), np.array(list(map(len, blind))) > lacking


def _runner(fit: FitResult, counts: np.ndarray) -> Runner:
    working = fit.problem.working
    weight = PerCell(_weights(fit, counts).astype(working.objective.dtype))
    setup = with_rows(working.with_threshold(fit.description.threshold), weight=weight)
    return working.runner(fit.problem.hardware(True), setup)


def refit(fit: FitResult, counts: np.ndarray) -> np.ndarray:
    """Working parameters for each row of `counts`, which says how often each data row counts.

    A refit that fails is a row of NaN.
    """
    if fit.problem.direct:
        return _solved(fit, counts)[0]
    points = np.repeat(fit.estimates.point, len(counts), axis=0)
    unit = fit.problem.working.units(points)
    ends = _runner(fit, counts).descend(points, unit, np.arange(len(counts)))
    return np.where((ends.status <= Stop.MAX_STEPS)[:, None], ends.x, np.nan)


class Bootstrap(Intervals):
    """Intervals by name. Of `samples` resamplings, `failed` had no best fit."""

    def __init__(self, intervals: Intervals, samples: int, failed: int) -> None:
        super().__init__(intervals)
        self.samples, self.failed = samples, failed

    @property
    def note(self) -> str:
        return (
            f"{self.failed:,} of {self.samples:,} bootstrap refits failed or ran out of steps, so"
            " the intervals may be too narrow. Compare them with method='profile'."
        ) * bool(self.failed)

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nNote: {self.note}" if self.failed else super().__repr__()


def bootstrap(fit: FitResult, level: float, samples: int, seed: int) -> Bootstrap:
    """Percentiles of the fits to `samples` resamplings of the rows."""
    generator, rows = np.random.default_rng(seed), len(fit.description.data.y)
    points, failed = [], 0
    for batch in uncertainty.in_batches(np.arange(samples), fit.description.count):
        counts = generator.multinomial(rows, np.full(rows, 1 / rows), len(batch))
        if fit.problem.direct:
            x, lost = _solved(fit, counts)
            points.append(x[~lost])
        else:
            best = np.repeat(fit.estimates.point[None], len(batch), axis=0)
            with np.errstate(all="ignore"):
                x, status, _ = lowest_ends(_runner(fit, counts), fit.problem.working, best, True)
            points.append(x[status != Stop.NON_FINITE])  # one that ran off belongs in a tail
            lost = status != Stop.CONVERGED
        failed += int(lost.sum())
    values = fit.problem.working.parameters.values(np.concatenate(points))
    values = values if len(values) else np.full((1, values.shape[1]), np.nan)
    edges = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0)
    result = Bootstrap(fit.pairs(*edges), samples, failed)
    if failed > samples * (1 - level) * _NOTABLE:
        warnings.warn(result.note, RuntimeWarning, stacklevel=3)
    return result


def _errors(fit: FitResult) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's standard error or a stand-in for it, and where it is an ordinary one."""
    stderr, best = fit.estimates.stderr[0], fit.estimates.values
    ordinary = np.isfinite(stderr) & (stderr > 0)
    return np.where(ordinary, stderr, fit.problem.regression.units(best)[0] * _STAND_IN), ordinary


def _lost(fit: FitResult, values: np.ndarray) -> np.ndarray:
    """How many standard errors' worth of likelihood is lost when a parameter is held at each of
    its `values` (parameter, step), and the others are fitted again."""
    regression, estimates = fit.problem.regression, fit.estimates
    best, (low, high) = estimates.values[0], fit.description.limits
    size, (errors, ordinary) = len(best), _errors(fit)
    if fit.problem.direct and ordinary.all():  # the profile is exactly a parabola
        return np.abs(values - best[:, None]) / errors[:, None]

    # Each held value starts twice: from the best fit, and from where the covariance points.
    drift = np.nan_to_num(fit.correlation * errors, posinf=0)
    shifts = ((values - best[:, None]) / errors[:, None])[..., None] * drift[:, None]
    held = np.broadcast_to(np.eye(size, dtype=bool)[:, None], shifts.shape)
    others = np.clip(best + np.stack([0 * shifts, shifts]), low, high)
    points = np.where(held, values[..., None], others).reshape(-1, size)

    def holding(side: np.ndarray) -> PerCell:
        sides = np.where(held, values[..., None], side).reshape(-1, size)
        return PerCell(sides.astype(regression.objective.dtype))

    setup = regression.with_threshold(fit.description.threshold)
    hardware = fit.problem.hardware(True)
    holder = regression.runner(hardware, setup._replace(low=holding(low), high=holding(high)))
    unit, [level] = regression.units(best[None]), regression.level
    ends = holder.descend(points, unit, np.tile(np.arange(values.size), 2))
    costs = np.fmin.reduce(ends.cost.reshape(2, *values.shape))
    bend = 0.5 if regression.likelihood.deviance else 1.0
    if regression.likelihood.threshold:  # it rises more slowly than squares, by its mean bend
        runner = regression.runner(hardware, setup)
        moments = uncertainty.estimate(runner, best[None], unit, np.zeros(1, int)).moments
        bend = moments.bends[0] / moments.present[0]
    with np.errstate(all="ignore"):
        rise = estimates.count[0] * (costs.astype(float) - estimates.cost[0] / level / level) / bend
        variance = estimates.variance[0] / level / level
        return np.sqrt(np.maximum(np.nan_to_num(rise, nan=np.inf), 0) / variance)


def _held_at(fit: FitResult, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values at signed `distances` (parameter, step) from the best fit, and what each loses."""
    values = np.clip(fit.estimates.values.T + distances, *fit.description.limits[..., None])
    return values, _lost(fit, values)


def profiles(fit: FitResult) -> tuple[np.ndarray, np.ndarray]:
    """(parameter, step): values around the best fit, and the standard errors lost at each."""
    steps = np.concatenate([-_PROFILE_STEPS[::-1], [0], _PROFILE_STEPS])
    return _held_at(fit, _errors(fit)[0][:, None] * steps)


def profile_interval(fit: FitResult, level: float) -> np.ndarray:
    """(side, parameter): where each profile crosses the level; the bound if it never does."""
    wanted, (errors, ordinary) = fit.critical_value(level), _errors(fit)
    signs = np.array([-1, 1])[:, None]
    # With no ordinary error, or one that a count of zero narrows, the crossing may lie anywhere.
    ordinary &= not (fit.description.in_basis and fit.description.loss == "poisson")
    steps = np.where(ordinary[:, None], np.minimum(_FAR_STEPS, _PROFILE_STEPS[-1]), _FAR_STEPS)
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
    return np.where(crossed.T, np.clip(ends, *fit.description.limits), fit.description.limits)
