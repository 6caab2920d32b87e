"""Likelihood profiles, of parameters and of what follows from them. Each refit is a lane."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from gdjax.errors import Error
from gdjax.fitting import uncertainty
from gdjax.fitting.derivation import Derivation, values_of
from gdjax.fitting.quantities import measure
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.result import FitResult
from gdjax.fitting.rows import Rows, with_rows
from gdjax.methods.choice import LARGEST_DENSE
from gdjax.methods.forms import Dense
from gdjax.methods.lm import LevenbergMarquardt
from gdjax.problem.cells import PerCell
from gdjax.problem.objective import Expansion, Setup
from gdjax.problem.program import Program

_REFINEMENTS, _FINER = 4, 33  # each round cuts a crossing's bracket into so many points
# In standard errors; and beyond them, for a parameter that has no ordinary error.
_PROFILE_STEPS = np.array([*np.arange(0.25, 3.1, 0.25), 3.5, 4, 5, 6, 8, 12, 16, 32, 64, 256])
_FAR_STEPS = np.concatenate([_PROFILE_STEPS, _PROFILE_STEPS[-1] * 4.0 ** np.arange(1, 41)])
_STAND_IN = 1 / 64  # of a parameter's size, for an error that it lacks
_STIFFNESS = 1e3  # of the spring that holds a derived quantity, beside the data's own
# From signed distances (quantity, step): the values that were reached, and what each loses.
Holder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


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
    holder = regression.refitter(hardware, setup._replace(low=holding(low), high=holding(high)))
    unit = regression.units(best[None])
    ends = holder.descend(points, unit, np.tile(np.arange(values.size), 2))
    return _in_errors(fit, np.fmin.reduce(ends.cost.reshape(2, *values.shape)))


def _in_errors(fit: FitResult, costs: np.ndarray) -> np.ndarray:
    """How far these costs lie above the best, in standard errors."""
    regression, estimates = fit.problem.regression, fit.estimates
    [level], best = regression.level, estimates.values
    bend = 0.5 if regression.likelihood.deviance else 1.0
    if regression.likelihood.threshold:  # it rises more slowly than squares, by its mean bend
        setup = regression.with_threshold(fit.description.threshold)
        runner = regression.runner(fit.problem.hardware(True), setup)
        moments = uncertainty.estimate(
            runner, best, regression.units(best), np.zeros(1, int)
        ).moments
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


@dataclass(frozen=True, kw_only=True)
class _OnSpring(Residuals):
    """With one more residual, which pulls a quantity to a value. Wherever the quantity then ends,
    the other parameters are at their best for it, so each end lies on the profile."""

    quantities: Program

    def gauss_newton(self, x: Array, setup: Setup) -> Expansion:
        which, target, give, data = Rows(*setup.data).held
        cost, gradient, matrix, *_ = super().gauss_newton(x, setup)
        value, slope = jax.value_and_grad(lambda x: values_of(self.quantities, x, data)[which])(x)
        pull, slope = (value - target) / give, slope * setup.unit / give
        return Expansion(
            cost + pull**2,
            gradient + 2 * pull * slope,
            jnp.asarray(matrix) + 2 * jnp.outer(slope, slope),
        )


def _pulled_to(
    fit: FitResult,
    derivation: Derivation,
    values: np.ndarray,
    errors: np.ndarray,
    distances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    regression, found = fit.problem.regression, fit.estimates
    plain = regression.refitter(
        fit.problem.hardware(True), regression.with_threshold(fit.description.threshold)
    )
    dtype, which = plain.objective.dtype, np.repeat(np.arange(len(errors)), distances.shape[1])
    program, data, _ = derivation.traced(dtype)
    targets, cell = values[:, None] + distances, np.arange(distances.size)
    give = errors * np.sqrt(found.count[0] / _STIFFNESS / found.variance[0]) * regression.level[0]
    held = (
        PerCell(which.astype(np.int32)),
        *(PerCell(v.astype(dtype)) for v in (targets.ravel(), give[which])),
        data,
    )
    own = {field.name: getattr(plain.objective, field.name) for field in fields(Residuals)}
    own["form"] = Dense()
    objective = _OnSpring(**own, quantities=program)
    runner = replace(plain, objective=objective, setup=with_rows(plain.setup, held=held))
    if objective.constraints is None:
        runner = replace(runner, method=LevenbergMarquardt(plain.method.bounded))
    points = np.repeat(found.values, len(cell), axis=0)
    ends = runner.descend(points, regression.units(found.values), cell).x.astype(float)
    reached, costs = derivation(ends)[cell, which], plain.costs(ends, 0 * cell)
    return reached.reshape(distances.shape), _in_errors(fit, costs).reshape(distances.shape)


def _crossings(
    hold: Holder, errors: np.ndarray, ordinary: np.ndarray, wanted: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(side, quantity): the value at which so much is lost, whether it ever is, and the farthest
    distance that was tried."""
    steps = np.where(ordinary[:, None], np.minimum(_FAR_STEPS, _PROFILE_STEPS[-1]), _FAR_STEPS)
    steps = steps[:, : len(_PROFILE_STEPS)] if ordinary.all() else steps
    distances = (errors[:, None] * np.pad(steps, ((0, 0), (1, 0))))[:, None] * np.array([[-1], [1]])
    farthest = distances[..., -1].T
    for round_ in range(_REFINEMENTS):
        values, lost = (
            found.reshape(distances.shape) for found in hold(distances.reshape(len(errors), -1))
        )
        beyond = lost[..., 1:] >= wanted
        if not round_:
            crossed = beyond.any(axis=-1)
        beyond[..., -1] = True
        pair = beyond.argmax(axis=-1)[..., None] + np.arange(2)
        inner, outer = np.take_along_axis(distances, pair, -1).T
        distances = np.linspace(inner.T, outer.T, _FINER, axis=-1)
    return np.take_along_axis(values, pair, -1).mean(axis=-1).T, np.transpose(crossed), farthest


def profile_interval(fit: FitResult, derivation: Derivation | None, level: float) -> np.ndarray:
    """(side, parameter and then quantity): where each profile crosses the level, or its limit."""
    if fit.estimates.slots is not None and len(fit.names) > LARGEST_DENSE:
        cause = f"Profiles of a joint fit take at most {LARGEST_DENSE} parameters."
        raise Error(f"{cause} Use method='bootstrap'.", "method")
    wanted, (errors, ordinary) = float(fit.critical_value(level)), _errors(fit)
    # With no ordinary error, or one that a count of zero narrows, the crossing may lie anywhere.
    ordinary &= not (fit.description.in_basis and fit.description.loss == "poisson")
    ends, crossed, _ = _crossings(functools.partial(_held_at, fit), errors, ordinary, wanted)
    edges = np.where(crossed, ends, fit.description.limits)
    if derivation is None:
        return edges
    _, values, errors, _ = measure(derivation, fit.problem, fit.estimates)
    ordinary = np.isfinite(errors) & (errors > 0)
    sizes = np.where(ordinary, errors, np.where(values != 0, np.abs(values), 1) * _STAND_IN)
    hold = functools.partial(_pulled_to, fit, derivation, values, sizes)
    ends, crossed, farthest = _crossings(hold, sizes, ordinary, wanted)
    endless = ~crossed & (np.abs(ends - values) > np.abs(farthest) / 2)  # or bounds have held it
    return np.hstack([edges, np.where(endless, np.inf * farthest, ends)])
