"""What to doubt about a fit, and what to try next."""

from typing import Any

import numpy as np

from gdjax.methods.base import Stop
from gdjax.search.notes import listed

_RIVAL = 4.0  # in chi-square: about the 95% level for one parameter


def rivals(fit: Any) -> np.ndarray:
    """Rows of the search's minima that differ from the best, yet fit about as well."""
    survey, setting = fit.search.survey, fit.setting
    likelihood = setting.loss in ("poisson", "binary_cross_entropy")
    worse = (survey.minima.cost - fit.cost) * setting.count * (1 + likelihood)
    worse = worse / fit.estimates.variance[0]
    # Fits of one cost are one fit with its terms swapped or its signs flipped.
    return np.flatnonzero((worse > 1e-4) & (worse < _RIVAL) & ~survey.is_global)


def _failure(fit: Any) -> list[str]:
    setting = fit.setting
    estimates = fit.estimates
    status = estimates.status[0]
    if setting.loss == "binary_cross_entropy" and status in (Stop.DIVERGED, Stop.STALLED):
        return [
            "There is no finite best fit: the classes separate, so the coefficients grow for ever."
        ]
    if status == Stop.NON_FINITE:
        with np.errstate(all="ignore"):
            slopes, fitted = fit.fitting.user.linearized(estimates.values[0])
        each = setting.count // len(setting.seen.y)
        if (bad := np.flatnonzero(~np.isfinite(fitted))).size:
            return [
                f"The model is not finite at row {bad[0] // each} (counting from 0). Try another"
                " guess."
            ]
        for row, at in np.argwhere(~np.isfinite(slopes))[:1]:
            return [
                f"The derivative in {fit.names[at]} is not finite at row {row // each} (counting"
                " from 0)."
            ]
        return [
            f"The {setting.loss} loss is not finite at the guess, whose predictions it rules out."
        ]
    notes = [note.replace("The run ", "The descent ") for note in fit.search.run_notes]
    one_descent = len(fit.search.runs) == 1 and not fit.search.settings["first_order"]
    if one_descent and status != Stop.MAX_STEPS:
        notes.append("Check that the model suits the data. Without a guess, gdjax searches widely.")
    return notes


def about_fit(fit: Any) -> list[str]:
    setting, estimates = fit.setting, fit.estimates
    notes = [] if fit.success else _failure(fit)

    def named(flags: np.ndarray) -> str:
        return listed(setting.layout, flags[0])

    if estimates.undetermined.any() and np.isfinite(fit.cost):
        notes.append(
            f"The data do not determine {named(estimates.undetermined)}: the model has no gradient "
            "there, or only a combination counts. Hold one with fixed, or rewrite the model."
        )
    if estimates.at_bound.any():
        notes.append(f"At a bound, with no ordinary error: {named(estimates.at_bound)}.")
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
    noisy = (
        fit.success
        and fit.dof > 8
        and fit.r2 < 1 - 1e-12
        and setting.loss != "binary_cross_entropy"
    )
    if noisy and estimates.neighbours[0] > 0.3 + 3 / np.sqrt(setting.count):
        notes.append(
            "Neighbouring residuals are alike, so the model misses something and the errors are too"
            " small."
        )
    has_chi2 = noisy and setting.seen.sigma is not None and setting.loss == "squared"
    if has_chi2 and not 0.1 < fit.chi2 / fit.dof < 3:
        notes.append(
            f"Chi-square per degree of freedom is {fit.chi2 / fit.dof:.3g}, not near 1. Check"
            " sigma."
        )
    if fit.dof <= 0 and not setting.known_noise:
        notes.append("There are no more points than parameters, so errors cannot be estimated.")
    if setting.seen.left_out:
        rows = "row was" if setting.seen.left_out == 1 else "rows were"
        notes.append(f"{setting.seen.left_out:,} {rows} left out for an empty cell.")
    return notes + fit.search.problem_notes
