"""What a fit, many fits and a comparison say about themselves."""

import numpy as np

from gdjax.errors import counted
from gdjax.fitting.compare import Comparison
from gdjax.fitting.description import Description
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.likelihoods import DEVIANCES
from gdjax.fitting.many import Fits
from gdjax.report.parameter_tables import MOST_ROWS, by_parameter, by_row
from gdjax.report.search_summary import method_line
from gdjax.report.summary import Summary, TextTable, frame_table, number


def _last(fit: Fit | Fits) -> list[str]:
    """The facts about its twins, and about how its data were read."""
    count = len(fit.find_twins()) if isinstance(fit, Fit) else 0
    which = "The twin has" if count == 1 else "Each twin has"
    twins = f"{which} exactly the same cost, so the data cannot choose. Bounds or a guess can."
    return [twins] * bool(count) + fit.description.data.reading


def _model_facts(description: Description) -> str:
    pairs = description.variables.items()
    variables = [own if own == column else f"{own} ({column})" for column, own in pairs]
    names = ", ".join(description.parameters.names[:20])
    ties = "".join(f" {name} = {text}." for name, text in description.tied.items())
    if description.statement:
        texts = description.statement["texts"]
        ties += f" Constraints: {'; '.join(texts[:20] + ['...'] * (len(texts) > 20))}."
    weighed = " The weights are relative." * (description.data.noise == "weights")
    weighed += " Errors in x are taken in." * bool(description.data.sigma_x)
    return f"Variables: {', '.join(variables)}. Parameters: {names}.{ties}{weighed}"


def _grouping(description: Description) -> str:
    data, shared = description.data, ", ".join(description.shared or ())
    return (
        f", in {counted(len(data.groups), 'group')} of {data.by} that share {shared or 'nothing'}"
        * bool(data.groups)
    )


def _strongest_correlation(fit: Fit) -> str:
    if fit.estimates.slots is not None or fit.covariance.shape[0] < 2:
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
    points += _grouping(description)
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
    if description.data.has_sigma:
        quality += f", chi-square {number(fit.chi2, 5)}"
    elif description.loss in DEVIANCES:
        quality += f", deviance {number(fit.chi2, 5)}"
    elif description.data.noise == "weights":
        quality += f", weighted RSS {number(fit.chi2, 6)}"
    freedom = counted(int(fit.dof), "degree")
    loss = "" if description.loss == "squared" else f" Loss: {description.loss}."
    facts = [f"{quality}, with {freedom} of freedom.{_strongest_correlation(fit)}"]
    facts += [f"{_model_facts(description)}{loss} {method_line(search.settings)}", *_last(fit)]
    return Summary(description.title, verdict, by_row(fit) + by_parameter(fit), facts, fit.notes)


def of_fits(fits: Fits) -> Summary:
    good, layout, rows = fits.estimates.success, fits.description.layout, []
    for at in range(min(layout.size, MOST_ROWS) if good.any() else 0):
        low, middle, high = np.quantile(fits.estimates.values[good, at], [0.025, 0.5, 0.975])
        error = np.median(fits.estimates.stderr[good, at])
        quantiles = [number(value, 5) for value in (middle, low, high)]
        rows.append([layout.name(at), *quantiles, number(error, 3)])
    header = ["parameter", "median", "2.5%", "97.5%", "median stderr"]
    table, about = TextTable(header, rows, frozenset({0})), fits.description
    endings = ", ".join(f"{count:,} {status}" for status, count in fits.endings.items())
    what = (
        f"{counted(len(fits), 'group')} of {about.data.by}, each by itself"
        if fits.groups
        else counted(len(fits), "data set")
    )
    tables = [table] * (not 0 < len(fits.groups) <= MOST_ROWS)
    tables += by_row(fits) + by_parameter(fits) if fits.groups else []
    facts = [_model_facts(about), *about.data.reading]
    return Summary(
        about.title, f"Fitted {about.title} to {what}: {endings}.", tables, facts, fits.notes
    )


def of_comparison(comparison: Comparison) -> Summary:
    frame = comparison.table.drop(columns="degree", errors="ignore")
    best = comparison.best
    if (frame["status"] == "converged").all():
        frame = frame.drop(columns="status")
    if frame["p_value"].isna().all():
        frame = frame.drop(columns="p_value")
    models, fit = counted(len(frame), "model"), comparison.fits[best]
    verdict = f"Of {models}, the simplest within one standard error of the best is {best}."
    if comparison.errors.size and np.isnan(comparison.errors).all():
        verdict = f"Of {models}, which could not be refitted, the lowest AIC is that of {best}."
    where = f"on the fitted rows, and on held-out rows over {comparison.errors.shape[1]} folds"
    facts = [f"Errors are the mean {fit.description.loss} loss: {where}.", *_last(fit)]
    if "p_value" in frame:
        test = "a likelihood ratio test" if fit.description.known_noise else "an F test"
        facts.insert(
            1, f"p_value is {test} against the next simpler model. It holds for nested models only."
        )
    tables = [frame_table(frame), *by_row(fit), *by_parameter(fit)]
    return Summary("A comparison of models", verdict, tables, facts, comparison.fits[best].notes)
