"""What to doubt about a fit, and what to try next."""

from typing import Any

import numpy as np

from gdjax.fitting.outliers import outlying_rows
from gdjax.methods.base import Stop
from gdjax.report.summary import counted
from gdjax.search.notes import listed

_RIVAL = 4.0  # in chi-square: about the 95% level for one parameter
_MOST_ROWS = 5  # that a note names


def rivals(fit: Any) -> np.ndarray:
    """Rows of the search's minima that differ from the best, yet fit about as well."""
    survey, setting = fit.search.survey, fit.setting
    likelihood = setting.loss in ("poisson", "binary_cross_entropy")
    worse = (survey.minima.cost - fit.cost) * fit.estimates.count[0] * (1 + likelihood)
    worse = worse / fit.estimates.variance[0]
    # Fits of one cost are one fit with its terms swapped or its signs flipped.
    return np.flatnonzero((worse > 1e-4) & (worse < _RIVAL) & ~survey.is_global)


def _not_finite(fit: Any) -> str:
    setting, estimates = fit.setting, fit.estimates
    slopes, fitted = fit.fitting.user.linearized(estimates.values[0])
    each, present = setting.count // len(setting.seen.y), fit.fitting.user.present > 0
    guessed = not np.isnan(fit.fitting.user.parameters.guess).all()
    for value in np.flatnonzero(~np.isfinite(fitted) & present)[:1]:
        mend = "Try another guess." if guessed else "Leave that row out, or rewrite the model."
        return f"The model is not finite at {setting.seen.place(value // each)}. {mend}"
    for value, at in np.argwhere(~np.isfinite(slopes) & present[..., None])[:1]:
        place = setting.seen.place(value // each)
        return f"The derivative in {fit.names[at]} is not finite at {place}."
    where = "at the guess" if guessed else "at any start"
    return f"The {setting.loss} loss is not finite {where}, whose predictions it rules out."


def _failure(fit: Any) -> list[str]:
    setting, estimates, settings = fit.setting, fit.estimates, fit.search.settings
    status = estimates.status[0]
    if setting.loss == "binary_cross_entropy" and status in (Stop.DIVERGED, Stop.STALLED):
        return [
            "There is no finite best fit: the classes separate, so the coefficients grow for ever."
        ]
    if status == Stop.NON_FINITE:
        return [_not_finite(fit)]
    if settings["first_order"]:
        return [note.replace("The run ", "The descent ") for note in fit.search.run_notes]
    notes, cut_short = [], status == Stop.MAX_STEPS and fit.fitting.options.max_steps is not None
    loose = ~(estimates.stderr[0] < np.abs(estimates.values[0])) & ~estimates.at_bound[0]
    if settings["method"] == "direct":
        notes.append("Rounding has wiped out one of the model's terms.")
    elif status == Stop.DIVERGED or (loose.any() and status != Stop.CONVERGED and not cut_short):
        names = f" in {listed(setting.layout, loose)}" * bool(loose.any())
        verdict = "There is" if status == Stop.DIVERGED else "There may be"
        notes.append(
            f"{verdict} no finite best fit: the cost keeps falling or levels off{names}. Fix or"
            " bound a parameter, or use a simpler model."
        )
    else:
        notes += [note.replace("The run ", "The descent ") for note in fit.search.run_notes]
    for name in [name for name in setting.seen.far_from_origin if name in setting.variables][:1]:
        origin = np.real(setting.seen.x[name]).min()
        sign = "+" if origin < 0 else "-"
        notes.append(
            f"{name} lies far from zero, which can put the best fit beyond the range or the digits"
            f" of a float. Move its origin: fit against {name} {sign} {abs(origin):.10g}."
        )
    if settings["method"] != "direct" and not np.isnan(fit.fitting.user.parameters.guess).all():
        notes.append("Check that the model suits the data. Without a guess, gdjax searches widely.")
    return notes


def _outliers(fit: Any) -> list[str]:
    seen, estimates, loss = fit.setting.seen, fit.estimates, fit.setting.loss
    if loss == "binary_cross_entropy" or not estimates.has_noise[0]:
        return []

    def misfits() -> np.ndarray:
        if loss == "poisson":  # Anscombe's transform evens out the noise
            return np.sqrt(seen.y + 0.375) - np.sqrt(seen.y - fit.residuals + 0.375)
        return fit.residuals / (1 if seen.sigma is None else seen.sigma)

    # Gaussian noise has a kurtosis of 3. Only a larger one is worth predictions.
    peaked = estimates.peaked[0] > 3 + min(2, 15 / estimates.count[0] ** 0.5)
    rows = outlying_rows(seen, misfits if peaked else None)
    if loss == "poisson":  # a lone count among zeros is no outlier
        rows = (
            rows[np.abs(misfits()[rows]).reshape(len(rows), -1).max(axis=1) > 2]
            if rows.size
            else rows
        )
    if not rows.size:
        return []
    value = f" ({seen.y[rows[0]]:.6g})" if seen.y.ndim == 1 else ""
    more = [seen.place(row).partition(" (")[0].partition(" of ")[0] for row in rows[1:_MOST_ROWS]]
    also = f", and so in {', '.join(more)}{', ...' * (len(rows) > _MOST_ROWS)}" * bool(more)
    mend = (
        ""
        if loss in ("huber", "cauchy")
        else " If that is a mistake or a code, leave it out, or use loss='cauchy'."
    )
    return [f"{seen.y_name} is far from the rest in {seen.place(rows[0])}{value}{also}.{mend}"]


def left_out(seen: Any) -> list[str]:
    notes = list(seen.doubts)
    if seen.gaps is not None:
        notes.append(
            f"{counted(int(seen.gaps.sum()), 'empty cell was', 'empty cells were')} left out."
        )
    if seen.left_out:
        notes.append(
            f"{counted(seen.left_out, 'row was', 'rows were')} left out for an empty cell."
        )
    return notes


def _doubts(found: Any) -> dict[str, np.ndarray]:
    """For each warning that one fit and many share, the data sets to which it applies."""
    setting, estimates = found.setting, found.estimates
    count, dof, r2 = estimates.count, estimates.dof, estimates.r2
    counts, labels = (setting.loss == name for name in ("poisson", "binary_cross_entropy"))
    noisy = estimates.success & (dof > 8) & estimates.has_noise & (not labels)
    with np.errstate(all="ignore"):
        reduced, gain = estimates.chi2 / dof, -count * np.log1p(-r2)
    has_chi2 = setting.seen.sigma is not None and setting.loss == "squared"
    # A search for a peak or a tone gains about this much on noise alone.
    by_chance = (r2 < 0.3) & (gain < 10 + 4 * (count - dof)) & (count - dof > 1)
    return {
        "nothing": noisy & by_chance & (not setting.in_basis and setting.loss == "squared"),
        "pattern": noisy & (estimates.neighbours > 0.3 + 3 / np.sqrt(np.maximum(count, 1))),
        "sigma": noisy & has_chi2 & ~((reduced > 0.1) & (reduced < 3)),
        # Low counts raise the deviance of a true model by up to a sixth.
        "deviance": estimates.success
        & counts
        & (estimates.chi2 > 1.2 * dof + 4 * np.sqrt(2 * np.maximum(dof, 1))),
    }


def _overdispersion(fit: Any) -> float:
    """The counts' variance over their mean, if Dean and Lawless's (1989) test finds it above 1."""
    y = fit.setting.seen.y
    total, squares = np.nansum(y), np.nansum(y**2) - fit.rss
    return fit.rss / total if fit.rss - total > max(5 * np.sqrt(2 * squares), total / 3) else 0


def about_fits(fits: Any) -> list[str]:
    estimates, doubts = fits.estimates, _doubts(fits)
    lone = estimates.success & (estimates.count > 11) & estimates.has_noise
    lone &= (estimates.peaked > 0.7 * estimates.count) & (fits.setting.loss == "squared")
    loose = estimates.success & estimates.undetermined.any(axis=1)
    warnings = {
        "the model explains no more than noise would. Check the guess": doubts["nothing"],
        "neighbouring residuals are alike, so the model misses something": doubts["pattern"],
        "chi-square per degree of freedom is not near 1. Check sigma": doubts["sigma"],
        "the deviance is large, so the errors are too small": doubts["deviance"],
        "one value is far from the rest. Mask it, or use loss='cauchy'": lone,
        "the data do not determine every parameter": loose,
    }
    notes = ["Select the good fits with success; status says why others failed."]
    notes *= not estimates.success.all()
    for warning, flags in warnings.items():
        if (sets := np.flatnonzero(flags)).size:
            some = ", ".join(map(str, sets[:_MOST_ROWS])) + ", ..." * (len(sets) > _MOST_ROWS)
            notes.append(f"In {counted(len(sets), 'data set')} ({some}), {warning}.")
    return notes


def about_fit(fit: Any) -> list[str]:
    setting, estimates = fit.setting, fit.estimates
    notes = [] if fit.success else _failure(fit)

    def named(flags: np.ndarray) -> str:
        return listed(setting.layout, flags[0])

    if estimates.undetermined.any() and estimates.status[0] not in (Stop.NON_FINITE, Stop.DIVERGED):
        step = " For the place of a step, interval(method='profile') gives a range."
        notes.append(
            f"The data do not determine {named(estimates.undetermined)}: the model has no gradient "
            "there, or only a combination counts. Hold one with fixed, or rewrite the model."
            + step
            * (not fit.fitting.user.trace.program.smooth)
        )
    if estimates.at_bound.any():
        notes.append(f"At a bound, with no ordinary error: {named(estimates.at_bound)}.")
    # In a basis, no one parameter lies at the loss's own bound.
    if fit.success and setting.in_basis and setting.loss == "poisson":
        fitted = fit.fitting.predictions(estimates.point, fit.fitting.user)[0]
        for row in np.nonzero(fitted.reshape(len(setting.seen.y), -1) < 0)[0][:1]:
            notes.append(
                f"The fit predicts a count of zero at {setting.seen.place(row)}, and its errors"
                " take that as exact. Use interval(method='profile')."
            )
    if fit.success and (others := rivals(fit)).size:
        minima = fit.search.survey.minima
        point = minima.x[others[0]][:8]
        values = ", ".join(
            f"{name} = {value:.4g}" for name, value in zip(fit.names, point, strict=False)
        )
        notes.append(
            f"A different fit is about as good: {values}. The errors do not cover it; see"
            " search.minima."
        )
    notes += _outliers(fit)
    doubts = {name: flags[0] for name, flags in _doubts(fit).items()}
    if doubts["nothing"]:
        guessed = not np.isnan(fit.fitting.user.parameters.guess).all()
        notes.append(
            "The model explains no more than noise would, so do not trust these values. "
            + ("Check the guess, or leave it out." if guessed else "Bounds can narrow the search.")
        )
    if doubts["pattern"]:
        notes.append(
            "Neighbouring residuals are alike, so the model misses something and the errors are too"
            " small."
        )
    if doubts["sigma"]:
        notes.append(
            f"Chi-square per degree of freedom is {fit.chi2 / fit.dof:.3g}, not near 1. Check"
            " sigma."
        )
    if doubts["deviance"]:
        notes.append(
            f"The deviance is {fit.chi2:.4g} for {fit.dof:,} degrees of freedom, which is a poor"
            " fit. The model misses something, or the counts vary more than Poisson's do, so the"
            " errors are too small."
        )
    elif fit.success and setting.loss == "poisson" and (ratio := _overdispersion(fit)):
        notes.append(
            f"The counts vary {ratio:.2g} times as much as Poisson's, so the errors are too small."
        )
    if fit.dof <= 0 and not setting.known_noise:
        notes.append("There are no more points than parameters, so errors cannot be estimated.")
    return notes + left_out(setting.seen) + fit.search.problem_notes
