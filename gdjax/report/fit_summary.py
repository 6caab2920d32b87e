"""What a fit, many fits and a comparison say about themselves."""

import numpy as np

from gdjax.errors import counted
from gdjax.fitting.compare import Comparison
from gdjax.fitting.fit import Fit
from gdjax.fitting.many import Fits
from gdjax.fitting.result import Description
from gdjax.report.search_summary import method_line
from gdjax.report.summary import DIGITS, Summary, TextTable, digits_to_show, frame_table, number

_MOST_ROWS, _MOST_TWINS = 36, 3


def _last(fit: Fit) -> list[str]:
    """The facts about its twins, and about how its data were read."""
    count = len(fit.find_twins())
    which = "The twin has" if count == 1 else "Each twin has"
    twins = f"{which} exactly the same cost, so the data cannot choose. Bounds or a guess can."
    return [twins] * bool(count) + fit.description.data.reading


def _model_facts(description: Description) -> str:
    pairs = description.variables.items()
    variables = [own if own == column else f"{own} ({column})" for column, own in pairs]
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
        row += [number(found.point[0, at])] * standardized
        row += [number(twin, digits) for twin in twins[:, at]]
        mark = "undetermined" if found.undetermined[0, at] else ""
        rows.append([*row, "at a bound" if found.at_bound[0, at] else mark])
    for name, value in fit.description.parameters.fixed.items():
        shown = "array" if value.ndim else number(float(value))
        rows.append([name, shown, "", *[""] * (standardized + len(twins)), "fixed"])
    header = ["parameter", "value", "stderr", *["standardized"] * standardized]
    header += [*["twin"] * len(twins), ""]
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
    quality = f"RSS {number(fit.rss, 6)}, RMSE {number(fit.rmse, 5)}, R² {number(fit.r2, 6)}"
    quality += f", AIC {number(fit.aic, 6)}"
    if description.data.sigma is not None:
        quality += f", chi-square {number(fit.chi2, 5)}"
    elif description.loss in ("poisson", "binary_cross_entropy"):
        quality += f", deviance {number(fit.chi2, 5)}"
    freedom = counted(int(fit.dof), "degree")
    loss = "" if description.loss == "squared" else f" Loss: {description.loss}."
    facts = [f"{quality}, with {freedom} of freedom.{_strongest_correlation(fit)}"]
    facts += [f"{_model_facts(description)}{loss} {method_line(search.settings)}", *_last(fit)]
    return Summary(description.title, verdict, [_parameter_table(fit)], facts, fit.notes)


def of_fits(fits: Fits) -> Summary:
    good, layout, rows = fits.estimates.success, fits.description.layout, []
    for at in range(min(layout.size, _MOST_ROWS) if good.any() else 0):
        low, middle, high = np.quantile(fits.estimates.values[good, at], [0.025, 0.5, 0.975])
        error = np.median(fits.estimates.stderr[good, at])
        quantiles = [number(value, 5) for value in (middle, low, high)]
        rows.append([layout.name(at), *quantiles, number(error, 3)])
    header = ["parameter", "median", "2.5%", "97.5%", "median stderr"]
    table, about = TextTable(header, rows, frozenset({0})), fits.description
    endings = ", ".join(f"{count:,} {status}" for status, count in fits.endings.items())
    verdict = f"Fitted {fits.description.title} to {counted(len(fits), 'data set')}: {endings}."
    facts = [_model_facts(about), *about.data.reading]
    return Summary(about.title, verdict, [table], facts, fits.notes)


def of_comparison(comparison: Comparison) -> Summary:
    frame = comparison.table.drop(columns="degree", errors="ignore")
    best = comparison.best
    if (frame["status"] == "converged").all():
        frame = frame.drop(columns="status")
    models, fit = counted(len(frame), "model"), comparison.fits[best]
    verdict = f"Of {models}, the simplest within one standard error of the best is {best}."
    where = f"on the fitted rows, and on held-out rows over {comparison.errors.shape[1]} folds"
    facts = [f"Errors are the mean {fit.description.loss} loss: {where}.", *_last(fit)]
    tables = [frame_table(frame), _parameter_table(comparison.fits[best])]
    return Summary("A comparison of models", verdict, tables, facts, comparison.fits[best].notes)
