"""What a fit, many fits and a comparison say about themselves."""

import numpy as np

from gdjax.errors import counted
from gdjax.fitting.compare import Comparison
from gdjax.fitting.description import Description
from gdjax.fitting.fit import Fit
from gdjax.fitting.many import Fits
from gdjax.report.search_summary import method_line
from gdjax.report.summary import (
    DIGITS,
    Summary,
    TextTable,
    digits_to_show,
    frame_table,
    number,
)

_MOST_ROWS, _MOST_TWINS = 36, 3


def _twins(fit: Fit) -> list[str]:
    if not (count := len(fit.find_twins())):
        return []
    which = "The twin has" if count == 1 else "Each twin has"
    return [f"{which} exactly the same cost, so the data cannot choose. Bounds or a guess can."]


def _model_facts(description: Description) -> str:
    variables = [
        own if own == column else f"{own} ({column})"
        for column, own in description.variables.items()
    ]
    names = ", ".join(description.parameters.names[:20])
    return f"Variables: {', '.join(variables)}. Parameters: {names}."


def _parameter_table(fit: Fit) -> TextTable:
    found = fit.estimates
    layout = fit.description.layout
    standardized = fit.description.standardize
    rows, twins = [], fit.find_twins()[:_MOST_TWINS]
    for at in range(min(layout.size, _MOST_ROWS)):
        value, error = found.values[0, at], found.stderr[0, at]
        digits = digits_to_show(value, error / 10) if found.has_noise[0] else DIGITS
        row = [layout.name(at), number(value, digits), "" if np.isnan(error) else number(error, 3)]
        row += [number(found.point[0, at])] * standardized + [
            number(v, digits) for v in twins[:, at]
        ]
        mark = "undetermined" if found.undetermined[0, at] else ""
        rows.append([*row, "at a bound" if found.at_bound[0, at] else mark])
    for name, value in fit.description.parameters.fixed.items():
        shown = "array" if value.ndim else number(float(value))
        rows.append([name, shown, "", *[""] * (standardized + len(twins)), "fixed"])
    header = [
        "parameter",
        "value",
        "stderr",
        *["standardized"] * standardized,
        *["twin"] * len(twins),
        "",
    ]
    omitted = f"and {layout.size - _MOST_ROWS:,} more" if layout.size > _MOST_ROWS else ""
    return TextTable(header, rows, frozenset({0, len(header) - 1}), omitted)


def _strongest_correlation(fit: Fit) -> str:
    if fit.covariance.shape[0] < 2:
        return ""
    sizes = np.nan_to_num(np.abs(np.triu(fit.correlation, 1)))
    i, j = np.unravel_index(sizes.argmax(), sizes.shape)
    if sizes[i, j] < 0.5:
        return ""
    name = fit.description.layout.name
    return f" Strongest correlation: {fit.correlation[i, j]:.3f}, of {name(i)} with {name(j)}."


def of_fit(fit: Fit) -> Summary:
    description, search = fit.description, fit.search
    points = f"{counted(len(description.data.y), 'row')} of {description.data.y_name}"
    title = description.title if len(description.title) < 200 else f"{description.title[:200]}..."
    if fit.success:
        verdict = f"Fitted {title} to {points}."
    elif search.settings["tol"] == 0 and fit.status == "max_steps":
        verdict = f"Took {counted(search.settings['max_steps'], 'step')} of {title} on {points}."
    else:
        why = "a run went lower" if fit.status == "converged" else fit.status
        verdict = f"No best fit of {title} to {points} ({why}); these are the best values reached."
    quality = (
        f"RSS {number(fit.rss, 6)}, RMSE {number(fit.rmse, 5)}, R² {number(fit.r2, 6)}, AIC"
        f" {number(fit.aic, 6)}"
    )
    if description.data.sigma is not None:
        quality += f", chi-square {number(fit.chi2, 5)}"
    elif description.loss in ("poisson", "binary_cross_entropy"):
        quality += f", deviance {number(fit.chi2, 5)}"
    freedom = counted(int(fit.dof), "degree")
    loss = "" if description.loss == "squared" else f" Loss: {description.loss}."
    facts = [
        f"{quality}, with {freedom} of freedom.{_strongest_correlation(fit)}",
        f"{_model_facts(description)}{loss} {method_line(search.settings)}",
        *_twins(fit),
        *description.data.reading,
    ]
    return Summary(description.title, verdict, [_parameter_table(fit)], facts, fit.notes)


def of_fits(fits: Fits) -> Summary:
    good, layout, rows = fits.estimates.success, fits.description.layout, []
    for at in range(min(layout.size, _MOST_ROWS) if good.any() else 0):
        low, middle, high = np.quantile(fits.estimates.values[good, at], [0.025, 0.5, 0.975])
        error = np.median(fits.estimates.stderr[good, at])
        quantiles = [number(value, 5) for value in (middle, low, high)]
        rows.append([layout.name(at), *quantiles, number(error, 3)])
    table = TextTable(
        ["parameter", "median", "2.5%", "97.5%", "median stderr"], rows, frozenset({0})
    )
    endings = ", ".join(f"{count:,} {status}" for status, count in fits.endings.items())
    verdict = f"Fitted {fits.description.title} to {counted(len(fits), 'data set')}: {endings}."
    return Summary(
        fits.description.title,
        verdict,
        [table],
        [_model_facts(fits.description), *fits.description.data.reading],
        fits.notes,
    )


def of_comparison(comparison: Comparison) -> Summary:
    frame = comparison.table.drop(columns="degree", errors="ignore")
    best = comparison.best
    if (frame["status"] == "converged").all():
        frame = frame.drop(columns="status")
    verdict = (
        f"Of {counted(len(frame), 'model')}, the simplest within one standard error of the best is"
        f" {best}."
    )
    facts = [
        f"Errors are the mean {comparison.fits[best].description.loss} loss: on the fitted rows,"
        f" and on held-out rows over {comparison.errors.shape[1]} folds.",
        *_twins(comparison.fits[best]),
        *comparison.fits[best].description.data.reading,
    ]
    tables = [frame_table(frame), _parameter_table(comparison.fits[best])]
    return Summary("A comparison of models", verdict, tables, facts, comparison.fits[best].notes)
