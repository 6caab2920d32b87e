"""What each kind of result says about itself."""

from typing import Any

import numpy as np

from gdjax.report.summary import Summary, Table, counted, number, percent

_MOST_ROWS, _MOST_COLUMNS = 12, 6


def _coordinates(x: np.ndarray, radius: Any = 0.0) -> list[str]:
    """The first few, with what is zero within its accuracy shown as zero."""
    shown = np.where(np.abs(x) < radius, 0, x)[:_MOST_COLUMNS]
    return [*map(number, shown), *["..."] * (len(x) > _MOST_COLUMNS)]


def _coordinate_names(layout: Any) -> list[str]:
    names = [layout.name(at) for at in range(min(layout.size, _MOST_COLUMNS))]
    return names + ["..."] * (layout.size > _MOST_COLUMNS)


def _verdict(result: Any) -> str:
    found, starts = len(result.minima), len(result.runs)
    if not found:
        if result.settings["tol"] == 0 and result.status == "max_steps":
            return (
                f"Ran {counted(result.settings['max_steps'], 'step')}, to a cost of"
                f" {number(result.cost)}."
            )
        return f"No minimum was found from {counted(starts, 'start')}."
    lead = f"Found {counted(found, 'minimum', 'minima')} from {counted(starts, 'start')}"
    if not result.success:
        return f"{lead}, but an unfinished run went lower."
    ties = int(result.survey.is_global.sum())
    if found == 1:
        return f"{lead}, with cost {number(result.cost)}."
    return (
        f"{lead}; {'the global one has' if ties == 1 else f'{ties} tie for the lowest'} cost"
        f" {number(result.cost)}."
    )


def method_line(settings: dict[str, Any]) -> str:
    rate = settings["learning_rate"]
    details = ["chosen by auto"] * settings["method_was_chosen"]
    if rate is not None:
        details.append(f"rate {rate['schedule'] if isinstance(rate, dict) else rate}")
    details += [f"{name} {value}" for name, value in settings["method_settings"].items()]
    method = settings["method"] + (f" ({', '.join(details)})" if details else "")
    return f"Method: {method}, in {settings['dtype']} on {settings['device']}."


def _coverage(result: Any) -> str:
    effort, lead = result.survey.effort, ""
    if result.settings["starts"] == "auto":
        lead = (
            "Stopped when no new minima appeared. "
            if effort.settled[0]
            else "Stopped at the budget. "
        )
    return (
        f"{lead}The chance that one more start finds a new one is about {percent(result.unseen)}."
    )


def of_result(result: Any) -> Summary:
    names, survey = _coordinate_names(result.layout), result.survey
    if result.minima:
        rows = []
        for minimum, x, radius in zip(
            result.minima[:_MOST_ROWS], survey.minima.x, survey.minima.radius, strict=False
        ):
            marks = ["at a bound"] * minimum.at_bound + ["flat"] * minimum.flat
            marks += ["only from the faces"] * (minimum.count == 0)
            cells = [*_coordinates(x, radius), number(minimum.cost), percent(minimum.share)]
            rows.append([minimum.kind, *cells, ", ".join(marks)])
        more = len(result.minima) - len(rows)
        omitted = f"and {more:,} more; to_frame() lists them all" if more else ""
        table = Table(
            ["kind", *names, "cost", "share", ""], rows, frozenset({0, len(names) + 3}), omitted
        )
    else:
        row = [result.status, *_coordinates(survey.best[0][0]), number(result.cost)]
        table = Table(["lowest end", *names, "cost"], [row], frozenset({0}))
    endings = ", ".join(f"{count:,} {status}" for status, count in result.endings.items())
    steps = counted(int(np.median(result.runs.steps)), "step")
    steps = steps if len(result.runs) == 1 else f"a median of {steps}"
    facts = [f"Runs: {endings}, after {steps}. {method_line(result.settings)}"]
    if result.minima and len(result.runs) > 1:
        facts.append(_coverage(result))
    return Summary(result.settings["title"], _verdict(result), [table], facts, result.notes)


def _model_facts(setting: Any) -> str:
    variables = [
        own if own == column else f"{own} ({column})" for column, own in setting.variables.items()
    ]
    return f"Variables: {', '.join(variables)}. Parameters: {', '.join(setting.parameters[:20])}."


def _parameter_table(fit: Any) -> Table:
    found, layout, standardized = fit.estimates, fit.setting.layout, fit.setting.standardize
    rows = []
    for at in range(min(layout.size, 3 * _MOST_ROWS)):
        value, error = found.values[0, at], found.stderr[0, at]
        mark = (
            "at a bound"
            if found.at_bound[0, at]
            else "undetermined"
            if found.undetermined[0, at]
            else ""
        )
        shown = "" if np.isnan(error) else number(error, 3)
        rows.append(
            [
                layout.name(at),
                number(value),
                shown,
                *[number(found.point[0, at])] * standardized,
                mark,
            ]
        )
    for name, value in fit.setting.fixed.items():
        rows.append(
            [name, number(value) if not value.ndim else "array", "", *[""] * standardized, "fixed"]
        )
    header = ["parameter", "value", "stderr", *["standardized"] * standardized, ""]
    more = layout.size - 3 * _MOST_ROWS
    return Table(
        header, rows, frozenset({0, len(header) - 1}), f"and {more:,} more" if more > 0 else ""
    )


def _strongest_correlation(fit: Any) -> str:
    if fit.covariance.shape[0] < 2:
        return ""
    sizes = np.nan_to_num(np.abs(np.triu(fit.correlation, 1)))
    i, j = np.unravel_index(sizes.argmax(), sizes.shape)
    if sizes[i, j] < 0.5:
        return ""
    name = fit.setting.layout.name
    return f" Strongest correlation: {fit.correlation[i, j]:.3f}, of {name(i)} with {name(j)}."


def of_fit(fit: Any) -> Summary:
    setting, search = fit.setting, fit.search
    points = f"{counted(len(setting.seen.y), 'row')} of {setting.seen.y_name}"
    title = setting.title if len(setting.title) < 200 else f"{setting.title[:200]}..."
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
    if setting.seen.sigma is not None:
        quality += f", chi-square {number(fit.chi2, 5)}"
    loss = "" if setting.loss == "squared" else f" Loss: {setting.loss}."
    facts = [
        f"{quality}, with {counted(fit.dof, 'degree')} of freedom.{_strongest_correlation(fit)}",
        f"{_model_facts(setting)}{loss} {method_line(search.settings)}",
    ]
    return Summary(setting.title, verdict, [_parameter_table(fit)], facts, fit.notes)


def of_fits(fits: Any) -> Summary:
    good, layout, rows = fits.success, fits.setting.layout, []
    for at in range(min(layout.size, 3 * _MOST_ROWS) if good.any() else 0):
        low, middle, high = np.quantile(fits.estimates.values[good, at], [0.025, 0.5, 0.975])
        error = np.median(fits.estimates.stderr[good, at])
        rows.append(
            [
                layout.name(at),
                *(number(value, 5) for value in (middle, low, high)),
                number(error, 3),
            ]
        )
    table = Table(["parameter", "median", "2.5%", "97.5%", "median stderr"], rows, frozenset({0}))
    endings = ", ".join(f"{count:,} {status}" for status, count in fits.endings.items())
    verdict = f"Fitted {fits.setting.title} to {counted(len(fits), 'data set')}: {endings}."
    notes = (
        [] if good.all() else ["Select the good fits with success; status says why others failed."]
    )
    return Summary(fits.setting.title, verdict, [table], [_model_facts(fits.setting)], notes)


def _cell(value: Any) -> str:
    if value is None or isinstance(value, float | np.floating):
        return "" if value is None or np.isnan(value) else number(float(value), 6)
    return str(value)


def frame_table(frame: Any, most: int, more: str) -> Table:
    shown = frame.iloc[:most]
    words = frozenset(at for at, kind in enumerate(shown.dtypes) if kind.kind not in "iuf")
    rows = [[_cell(value) for value in row] for row in shown.itertuples(index=False)]
    omitted = f"and {len(frame) - most:,} more; {more}" if len(frame) > most else ""
    return Table(list(map(str, shown.columns)), rows, words, omitted)


def of_comparison(comparison: Any) -> Summary:
    frame, best = comparison.table.drop(columns="degree", errors="ignore"), comparison.best
    if (frame["status"] == "converged").all():
        frame = frame.drop(columns="status")
    verdict = (
        f"Of {counted(len(frame), 'model')}, the simplest within one standard error of the best is"
        f" {best}."
    )
    facts = [
        f"Errors are the mean {comparison.fits[best].setting.loss} loss: on the fitted rows, and on"
        f" held-out rows over {comparison.errors.shape[1]} folds."
    ]
    tables = [frame_table(frame, 40, "see table"), _parameter_table(comparison.fits[best])]
    return Summary("A comparison of models", verdict, tables, facts, comparison.fits[best].notes)


def of_sweep(sweep: Any) -> Summary:
    frame, best, status = sweep.table, sweep.best, sweep.columns["status"]
    axes = list(frame.columns[: len(sweep.axes)])
    verdict = f"Swept {counted(len(sweep), 'cell')} over {', '.join(sweep.axes)}."
    if best is not None:
        where = ", ".join(
            f"{name} {_cell(frame[name][best])}"
            for name in axes
            if sweep.columns[name][best] is not None
        )
        verdict += (
            f" The lowest cost is {number(frame['cost'][best])}, reached best in row {best}"
            f" ({where})."
        )
    results = list(frame.columns[len(axes) :])
    point = results[1 : results.index("minima")]
    shown = frame.drop(
        columns=[*(point if len(point) > 4 else []), "error", "rss"], errors="ignore"
    ).reset_index(names="row")
    for share in "converged", "diverged", "reached_lowest":
        shown[share] = ["" if np.isnan(value) else percent(value) for value in shown[share]]
    if (status == "converged").all():
        shown = shown.drop(columns="status")
    if not (frame["minima"] > 0).any():
        shown = shown.drop(columns=["minima", "converged", "reached_lowest"])
    rows = np.unique(
        [
            *np.linspace(0, len(shown) - 1, len(shown) if len(shown) <= 30 else 16)
            .round()
            .astype(int),
            best or 0,
        ]
    )
    table = frame_table(shown.iloc[rows], len(rows), "")
    table.words -= {
        at
        for at, name in enumerate(shown.columns)
        if name in ("converged", "diverged", "reached_lowest")
    }
    table.omitted = f"{len(rows)} of {len(shown):,} rows; table holds them all" * (
        len(rows) < len(shown)
    )
    notes = []
    if pending := int((status == "pending").sum()):
        notes.append(
            f"{counted(pending, 'cell has', 'cells have')} not run yet. The same call or command"
            " resumes."
        )
    for reason, count in frame["error"].value_counts().iloc[:5].items():
        notes.append(f"{counted(count, 'cell')} failed: {reason}")
    settings = next(group["settings"] for group in sweep.outline["groups"] if not group["error"])
    if settings["tol"] != 0 and (unsettled := int((frame["converged"] == 0).sum())):
        notes.append(
            f"In {counted(unsettled, 'cell')} no run converged; there, cost is the lowest end"
            " point."
        )

    return Summary(f"A sweep of {settings['title']}", verdict, [table], [], notes)


def of_any(result: Any) -> Summary:
    kinds = {
        "Result": of_result,
        "Fit": of_fit,
        "Fits": of_fits,
        "Comparison": of_comparison,
        "Sweep": of_sweep,
    }
    return kinds[type(result).__name__](result)
