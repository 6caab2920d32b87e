"""What to doubt about a fit, and what to try next."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gdjax.errors import counted
from gdjax.fitting.dataset import Dataset
from gdjax.fitting.likelihoods import CHANCES, DEVIANCES
from gdjax.fitting.outliers import outlying_rows
from gdjax.fitting.result import FitResult
from gdjax.methods.base import Stop
from gdjax.problem.statement import Statement
from gdjax.search.findings import ENOUGH_TRIES, Ending
from gdjax.search.notes import OUT_OF_TIME, listed

if TYPE_CHECKING:
    from gdjax.fitting.fit_result import Fit

_RIVAL = 4.0  # in chi-square: about the 95% level for one parameter
_REWRITTEN = 1e-4  # in chi-square: nearer fits are one, with terms swapped or signs flipped
_MOST_ROWS = 5  # that a note names
_FEWEST_DOF = 8  # with fewer, residuals tell too little to warn of
_FAINT_R2 = 0.3  # below it, a fit is tested against noise
_LUCK, _LUCK_EACH = 10, 4  # the chi-square that a search gains on noise, and for each parameter
_ALIKE, _CHANCE = 0.3, 3  # a correlation of neighbours that matters, and standard errors above it
_LOW_CHI2, _HIGH_CHI2 = 0.1, 3  # for each degree of freedom: sigma is off by a factor near two
_LOW_COUNTS, _SURE = 1.2, 4  # they raise a true model's deviance so much; standard errors above it
_FEWEST_TRIALS = 5
_KURTOSIS = 3  # of Gaussian noise; only a larger one is worth looking for outliers
_LONE_SHARE, _FEWEST_BESIDE = 0.7, 11  # of the greatest kurtosis, which one lone value gives


def rivals(fit: "Fit") -> np.ndarray:
    """Rows of the search's minima that differ from the best, yet fit about as well."""
    findings, description = fit.search.findings, fit.description
    likelihood = description.loss in DEVIANCES
    worse = (findings.minima.cost - fit.cost) * fit.estimates.count[0] * (1 + likelihood)
    worse = worse / fit.estimates.variance[0]
    return np.flatnonzero((worse > _REWRITTEN) & (worse < _RIVAL) & ~findings.is_lowest)


def _not_finite(fit: "Fit") -> str:
    description, regression, best = fit.description, fit.problem.regression, fit.estimates.point[0]
    slopes, fitted = fit.problem.linearized(best, np.ones(len(best)), regression.data)
    each, present = description.count // len(description.data.y), regression.observations.present
    guessed = regression.parameters.guessed
    for value in np.flatnonzero(~np.isfinite(fitted) & present)[:1]:
        mend = "Try another guess." if guessed else "Leave that row out, or rewrite the model."
        return f"The model is not finite at {description.data.place(value // each)}. {mend}"
    for value, at in np.argwhere(~np.isfinite(slopes) & present[..., None])[:1]:
        place = description.data.place(value // each)
        name = (description.single.layout if regression.arrow else description.layout).name(at)
        return f"The derivative in {name} is not finite at {place}."
    where = "at the guess" if guessed else "at any start"
    return f"The {description.loss} loss is not finite {where}, whose predictions it rules out."


def _failure(fit: "Fit") -> Iterator[str]:
    description, estimates, settings = fit.description, fit.estimates, fit.search.settings
    status, data = estimates.status[0], description.data
    of_runs = [note.replace("The run ", "The descent ") for note in fit.search.run_notes]
    if description.loss in CHANCES and status in (Stop.DIVERGED, Stop.STALLED):
        cause = "the classes separate, so the coefficients grow for ever"
        yield f"There is no finite best fit: {cause}."
        return
    if status in (Stop.NON_FINITE, Stop.INFEASIBLE) or settings["first_order"]:
        yield from [_not_finite(fit)] if status == Stop.NON_FINITE else of_runs
        return
    cut_short = status == Stop.MAX_STEPS and fit.problem.options.max_steps is not None
    loose = ~(estimates.stderr[0] < np.abs(estimates.values[0])) & ~estimates.at_bound[0]
    if settings["method"] == "direct":
        yield "Rounding has wiped out one of the model's terms."
    elif status == Stop.DIVERGED or (loose.any() and status != Stop.CONVERGED and not cut_short):
        names = f" in {listed(description.layout, loose)}" * bool(loose.any())
        verdict = f"There {'is' if status == Stop.DIVERGED else 'may be'} no finite best fit"
        mend = "Fix or bound a parameter, or use a simpler model."
        yield f"{verdict}: the cost keeps falling or levels off{names}. {mend}"
    else:
        yield from of_runs
    for name in [name for name in data.far_from_origin if name in description.variables][:1]:
        origin = np.real(data.x[name]).min()
        moved = f"{name} {'+' if origin < 0 else '-'} {abs(origin):.10g}"
        risk = "which can put the best fit beyond the range or the digits of a float"
        yield f"{name} lies far from zero, {risk}. Move its origin: fit against {moved}."
    if settings["method"] != "direct" and fit.problem.regression.parameters.guessed:
        yield "Check that the model suits the data. Without a guess, gdjax searches widely."


def _outliers(fit: "Fit") -> list[str]:
    data, estimates, loss = fit.description.data, fit.estimates, fit.description.loss
    if loss in CHANCES or not estimates.has_noise[0]:
        return []

    def misfits() -> np.ndarray:
        if loss == "poisson":  # Anscombe's transform evens out the noise
            return np.sqrt(data.y + 0.375) - np.sqrt(data.y - fit.residuals + 0.375)
        return fit.residuals / (1 if data.sigma is None else data.sigma)

    peaked = estimates.peaked[0] > _KURTOSIS + min(2, _CHANCE * (24 / estimates.count[0]) ** 0.5)
    rows = outlying_rows(data, misfits if peaked else None)
    if loss == "poisson" and rows.size:  # a lone count among zeros is no outlier
        rows = rows[np.abs(misfits()[rows]).reshape(len(rows), -1).max(axis=1) > 2]
    if not rows.size:
        return []
    value = f" ({data.y[rows[0]]:.6g})" if data.y.ndim == 1 else ""
    more = [data.place(row).partition(" (")[0].partition(" of ")[0] for row in rows[1:_MOST_ROWS]]
    also = f", and so in {', '.join(more)}{', ...' * (len(rows) > _MOST_ROWS)}" * bool(more)
    mend = " If that is a mistake or a code, leave it out, or use loss='cauchy'."
    mend *= loss not in ("huber", "cauchy")
    return [f"{data.y_name} is far from the rest in {data.place(rows[0])}{value}{also}.{mend}"]


def left_out(data: Dataset) -> list[str]:
    notes = list(data.doubts)
    gaps = 0 if data.gaps is None else int(data.gaps.sum())
    notes += [f"{counted(gaps, 'empty cell was', 'empty cells were')} left out."] * bool(gaps)
    rows = counted(data.left_out, "row was", "rows were")
    notes += [f"{rows} left out for an empty cell."] * bool(data.left_out)
    return notes


def _doubts(found: FitResult) -> dict[str, np.ndarray]:
    """For each warning that one fit and many share, the data sets to which it applies."""
    description, estimates = found.description, found.estimates
    count, dof, r2 = estimates.count, estimates.dof, estimates.r2
    labels, trials = description.loss in CHANCES, description.data.sigma
    counts = description.loss == "poisson"
    if labels and trials is not None:  # among few trials, a deviance says nothing of the fit
        counts = bool(np.median(trials) ** -2 >= _FEWEST_TRIALS)
    noisy = estimates.success & (dof > _FEWEST_DOF) & estimates.has_noise & (not labels)
    with np.errstate(all="ignore"):
        reduced, gain = estimates.chi2 / dof, -count * np.log1p(-r2)
    allowed = _LOW_COUNTS * dof + _SURE * np.sqrt(2 * np.maximum(dof, 1))
    has_chi2 = description.data.has_sigma and description.loss == "squared"
    by_chance = (r2 < _FAINT_R2) & (gain < _LUCK + _LUCK_EACH * (count - dof)) & (count - dof > 1)
    return {
        "nothing": noisy & by_chance & (not description.in_basis and description.loss == "squared"),
        "pattern": noisy
        & (estimates.neighbours > _ALIKE + _CHANCE / np.sqrt(np.maximum(count, 1))),
        "sigma": noisy & has_chi2 & ~((reduced > _LOW_CHI2) & (reduced < _HIGH_CHI2)),
        "deviance": estimates.success & counts & (estimates.chi2 > allowed),
    }


def _overdispersion(fit: "Fit") -> float:
    """The counts' variance over their mean, if Dean and Lawless's (1989) test finds it above 1."""
    y = fit.description.data.y
    total, squares = np.nansum(y), np.nansum(y**2) - fit.rss
    return fit.rss / total if fit.rss - total > max(5 * np.sqrt(2 * squares), total / 3) else 0


def _which(fits: FitResult, flags: np.ndarray) -> str:
    sets = np.flatnonzero(flags)
    names = [str(fits.groups[at] if fits.groups else at) for at in sets[:_MOST_ROWS]]
    some = ", ".join(names) + ", ..." * (len(sets) > _MOST_ROWS)
    return f"{counted(len(sets), 'group' if fits.groups else 'data set')} ({some})"


def _along(found: FitResult) -> Iterator[str]:
    """The active constraints, in the fits that succeeded."""
    plain, active = found.description.statement, found.estimates.active
    if plain is None or active is None:
        return
    if (active := active & found.estimates.success[:, None]).any():
        where = f" in {_which(found, active.any(axis=1))}" * (np.ndim(found.dof) > 0)
        names = Statement.from_plain(plain).named(active.any(axis=0))
        yield f"Errors are taken along the constraints that are active{where}: {names}."


def about_fits(fits: FitResult, twins: list[str]) -> list[str]:
    estimates, doubts, loss = fits.estimates, _doubts(fits), fits.description.loss
    lone = estimates.success & (estimates.count > _FEWEST_BESIDE) & estimates.has_noise
    lone &= (estimates.peaked > _LONE_SHARE * estimates.count) & (loss == "squared")
    loose = estimates.success & estimates.undetermined.any(axis=1)
    warnings = {
        "the model explains no more than noise would. Check the guess": doubts["nothing"],
        "neighbouring residuals are alike, so the model misses something": doubts["pattern"],
        "chi-square per degree of freedom is not near 1. Check sigma": doubts["sigma"],
        "the deviance is large, so the errors are too small": doubts["deviance"],
        "one value is far from the rest. Mask it, or use loss='cauchy'": lone,
        "the data do not determine every parameter": loose,
    }
    if fits.groups:
        data, size = fits.description.data, fits.description.layout.size
        values = (
            np.isfinite(data.y).reshape(len(data.y), -1).sum(axis=1) * data.count // data.y.size
        )
        few = np.bincount(np.asarray(data.group), values) < size
        diverged, infeasible = (estimates.status == s for s in (Stop.DIVERGED, Stop.INFEASIBLE))
        warnings |= {
            "there are fewer points than parameters. Share or fix some": few,
            "there is no finite best fit. Share, fix or bound a parameter": diverged,
            "none was found, and there may be no finite best fit": ~estimates.success
            & ~few
            & ~diverged
            & ~infeasible,
            "no values were found that meet the constraints": infeasible,
        }
    notes = ["Select the good fits with success; status says why others failed."]
    notes *= not estimates.success.all()
    for warning, flags in warnings.items():
        notes += [f"In {_which(fits, flags)}, {warning}."] if flags.any() else []
    notes += _along(fits)
    if twins:
        cause = f"Each fit has a twin of exactly the same cost, with another {', '.join(twins)}."
        notes.append(f"{cause} group(label) shows it. Bounds or a guess can choose.")
    return notes + left_out(fits.description.data) * bool(fits.groups)


def about_fit(fit: "Fit") -> Iterator[str]:
    description, estimates, layout = fit.description, fit.estimates, fit.description.layout
    yield from () if fit.success else _failure(fit)
    names, failed = listed(layout, estimates.undetermined[0]), (Stop.NON_FINITE, Stop.DIVERGED)
    if names and estimates.status[0] not in failed:
        mend = "Hold one with fixed, or rewrite the model."
        if not fit.problem.regression.trace.program.smooth:
            mend += " For the place of a step, interval(method='profile') gives a range."
        cause = "the model has no gradient there, or only a combination counts"
        yield f"The data do not determine {names}: {cause}. {mend}"
    if names := listed(layout, estimates.at_bound[0]):
        yield f"At a bound, with no ordinary error: {names}."
    yield from _along(fit) if fit.success else ()
    # In a basis, no one parameter lies at the loss's own bound.
    if fit.success and description.in_basis and description.loss == "poisson":
        fitted = fit.problem.predictions(estimates.point, fit.problem.regression.data)[0]
        for row in np.nonzero(fitted.reshape(len(description.data.y), -1) < 0)[0][:1]:
            zero = f"The fit predicts a count of zero at {description.data.place(row)}"
            yield f"{zero}, and its errors take that as exact. Use interval(method='profile')."
    if fit.success and (others := rivals(fit)).size:
        point = fit.search.findings.minima.x[others[0]][:8]
        values = ", ".join(f"{name} = {v:.4g}" for name, v in zip(fit.names, point, strict=False))
        mend = "The errors do not cover it; see search.minima."
        yield f"A different fit is about as good: {values}. {mend}"
    if fit.search.findings.effort.ending[0] == Ending.TIME:
        yield OUT_OF_TIME
    yield from _outliers(fit)
    doubts, small = {k: flags[0] for k, flags in _doubts(fit).items()}, "the errors are too small."
    if doubts["nothing"]:
        guessed = fit.problem.regression.parameters.guessed
        mend = "Check the guess, or leave it out." if guessed else "Bounds can narrow the search."
        yield f"The model explains no more than noise would, so do not trust these values. {mend}"
    if doubts["pattern"]:
        yield f"Neighbouring residuals are alike, so the model misses something and {small}"
        effort = fit.search.findings.effort
        if effort.tries[0] > effort.starts[0] and effort.reached[0] < ENOUGH_TRIES:
            yield "Or the search missed a better fit. Bounds or a longer time_limit may find it."
    if doubts["sigma"]:
        reduced = fit.chi2 / fit.dof
        yield f"Chi-square per degree of freedom is {reduced:.3g}, not near 1. Check sigma."
    if doubts["deviance"]:
        found = f"The deviance is {fit.chi2:.4g} for {fit.dof:,} degrees of freedom"
        cause = "The model misses something, or the counts vary more than chance explains"
        yield f"{found}, which is a poor fit. {cause}, so {small}"
    elif fit.success and description.loss == "poisson" and (ratio := _overdispersion(fit)):
        yield f"The counts vary {ratio:.2g} times as much as Poisson's, so {small}"
    if fit.dof <= 0 and not description.known_noise:
        yield "There are no more points than parameters, so errors cannot be estimated."
    yield from left_out(description.data) + fit.search.problem_notes
