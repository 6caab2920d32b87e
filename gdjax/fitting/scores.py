"""The numbers by which fits of the same data are compared."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from gdjax.errors import Error
from gdjax.fitting.likelihoods import LIKELIHOODS
from gdjax.fitting.outset import find_starts
from gdjax.fitting.problem import FitProblem
from gdjax.fitting.resampling import Refits
from gdjax.fitting.residuals import Residuals
from gdjax.fitting.result import FitResult
from gdjax.fitting.solve import descend_from, solve_apart
from gdjax.methods.base import STATUSES, Stop
from gdjax.problem.precision import DOUBLE, precision


class Totals(NamedTuple):
    """Groups that were fitted apart count as one fit, with one noise level."""

    parameters: int
    rmse: float
    aic: float
    status: str
    chi2: float  # NaN for a robust loss, which has no such test
    dof: int
    known_noise: bool

    @classmethod
    def of(cls, fit: FitResult) -> "Totals":
        found, about = fit.estimates, fit.description
        count = found.count.sum()
        dof = found.dof.sum()
        chi2 = found.chi2.sum()
        known = about.known_noise
        with np.errstate(all="ignore"):
            pooled = (chi2 if known else count * np.log(chi2 / count)) + 2 * (count - dof)
            aic = found.aic[0] if len(found.aic) == 1 else pooled
            rmse = np.sqrt(found.rss.sum() / count)
        chi2 = np.nan if LIKELIHOODS[about.loss].threshold else chi2
        return cls(found.values.size, rmse, aic, STATUSES[found.status.max()], chi2, dof, known)


def p_values(fits: Sequence[Totals]) -> list[float]:
    """Of each fit against the next simpler one, or the best of several such."""
    from scipy import special

    def test(fit: Totals) -> float:
        if not (simpler := [other for other in fits if other.dof > fit.dof and other.chi2 >= 0]):
            return np.nan
        other = min(simpler, key=lambda other: (other.dof, other.chi2))
        gain, more = np.maximum(other.chi2 - fit.chi2, 0), other.dof - fit.dof
        if fit.known_noise:
            return float(special.chdtrc(more, gain))
        return float(special.fdtrc(more, fit.dof, gain / more / (fit.chi2 / fit.dof)))

    with np.errstate(all="ignore"):
        return list(map(test, fits))


def require_same_data(fits: Mapping[str, FitResult]) -> None:
    (name, first), *others = fits.items()
    for title, fit in fits.items():
        if np.ndim(fit.dof) and not fit.groups:
            raise Error(f"{title} is of many data sets, and compare takes fits of one.", "models")
    for title, fit in others:
        one, two = first.description.data, fit.description.data
        if not np.array_equal(one.y, two.y, equal_nan=True):
            cause = f"{name} and {title} are fits of different values of y."
            raise Error(
                f"{cause} If their columns have different empty cells, drop those rows first.",
                "data",
            )
        noises = (
            (1 if data.sigma is None else data.sigma) + np.zeros(data.y.shape)
            for data in (one, two)
        )
        alike = np.allclose(next(noises), next(noises), 1e-9, 0) and one.has_sigma == two.has_sigma
        if (
            not alike
            or first.description.loss != fit.description.loss
            or bool(one.sigma_x) != bool(two.sigma_x)
        ):
            raise Error(
                f"{name} and {title} differ in loss, sigma or weights, and cannot be compared.",
                "models",
            )


def _mean_losses(
    problem: FitProblem, points: np.ndarray, rows: np.ndarray, threshold: float
) -> np.ndarray:
    """The mean loss of each of the `points` on its own `rows`."""
    regression = problem.regression
    (given, [level]), likelihood = regression.rows(DOUBLE), regression.likelihood
    if regression.observations.sigma_x:
        runner, cell = regression.runner(problem.hardware(True)), np.zeros(len(points), int)
        output = np.asarray(runner.evaluate(Residuals.output, points, 1.0, cell))[
            :, : regression.count
        ]
    else:
        output = problem.predictions(points, regression.data)
        output = output if likelihood.deviance else (output - given.y) * given.precision
    y, trials = (given.y, given.precision**2) if likelihood.deviance else (0 * given.y, 1)
    with precision(DOUBLE):
        losses = likelihood.terms(*map(jnp.asarray, (output, y[None], threshold / level)))[0]
    counted = np.repeat(rows, regression.count // rows.shape[1], axis=1) & (given.weight > 0)
    return (
        np.where(counted, np.asarray(losses) * trials, 0).sum(axis=1)
        / counted.sum(axis=1)
        * level
        * level
    )


def _of_groups_without(fit: FitResult, rows: np.ndarray) -> np.ndarray:
    """A whole new descent, in which a group that has no best fit holds up no other."""
    pooled, shared = fit.problem.pooled or fit.problem, fit.description.shared
    regression, arrow = pooled.regression, fit.forecast.as_one()[0].regression.parameters.arrow
    assert arrow is not None
    gaps = ~regression.observations.present | np.repeat(rows, regression.count // len(rows))
    guess = fit.estimates.values if shared is None else fit.estimates.values[0, arrow.slots]
    guess = np.where(np.isfinite(guess), guess, regression.parameters.guess_or(1))
    seen = regression.observations._replace(gaps=gaps[None])
    parameters = replace(regression.parameters, guess=guess)
    regression = replace(regression, observations=seen, parameters=parameters, fewest=1)
    pooled = replace(pooled, regression=regression, options=replace(pooled.options, starts=None))
    if shared is None:
        return arrow.flat(solve_apart(pooled).values)
    joint = pooled.joint(shared)
    values = descend_from(joint, find_starts(joint)).estimates.values
    return fit.problem.working.parameters.points(values)[0]


def cross_validated(
    fits: Sequence[FitResult], folds: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """(fit, fold): the error on rows that were held out; and that of each fit on all rows."""
    count, generator = len(fits[0].description.data.y), np.random.default_rng(seed)
    fold = generator.permutation(count)
    for fit in [fit for fit in fits if fit.groups][:1]:  # each group is spread over the folds
        fold = np.argsort(np.lexsort((fold, np.asarray(fit.description.data.group))))
    held_out = fold % min(folds, count) == np.arange(min(folds, count))[:, None]
    threshold = min(fit.description.threshold for fit in fits)  # one yardstick for all
    errors = np.full((len(fits), len(held_out)), np.nan)
    try:
        problems = [fit.forecast.as_one() for fit in fits]
    except Error:  # a loaded fit lacks the user's own code
        return errors, np.array(
            [np.average(fit.estimates.cost, weights=fit.estimates.count + 1e-300) for fit in fits]
        )
    training = np.empty(len(fits))
    for at, (fit, (problem, point)) in enumerate(zip(fits, problems, strict=True)):
        with np.errstate(all="ignore"):
            if fit.groups and not problem.direct:
                points = np.array([_of_groups_without(fit, rows) for rows in held_out])
            else:
                points, status = Refits(problem, point, fit.description.threshold, 0)(
                    1.0 - held_out
                )
                stuck = (status != Stop.CONVERGED) & (points == point).all(axis=1)
                points = np.where(((status > Stop.MAX_STEPS) | stuck)[:, None], np.nan, points)
            errors[at] = _mean_losses(problem, points, held_out, threshold)
            [training[at]] = _mean_losses(problem, point, np.ones((1, count), bool), threshold)
    return errors, training
