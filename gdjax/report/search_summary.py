"""What a minimization says about itself."""

import numpy as np

from gdjax.errors import counted
from gdjax.problem.layout import Layout
from gdjax.report.summary import Summary, TextTable, digits_to_show, number, percent
from gdjax.search.result import Result
from gdjax.storage import Record

_MOST_ROWS, _MOST_COLUMNS = 12, 6


def _coordinates(result: Result, x: np.ndarray, radius: np.ndarray | float = 0.0) -> list[str]:
    """The first few, with what is zero within its accuracy shown as zero."""
    shown = np.where(np.abs(x) < radius, 0, x)[:_MOST_COLUMNS]
    starts = result.findings.runs.start[:4096, :_MOST_COLUMNS]
    steps = np.abs(starts - shown).max(axis=0) * 1e-4 * (len(starts) > 1)  # of what was searched
    digits = map(digits_to_show, shown, steps)
    return [*map(number, shown, digits), *["..."] * (len(x) > _MOST_COLUMNS)]


def _coordinate_names(layout: Layout) -> list[str]:
    names = [layout.name(at) for at in range(min(layout.size, _MOST_COLUMNS))]
    return names + ["..."] * (layout.size > _MOST_COLUMNS)


def _verdict(result: Result) -> str:
    found, starts = len(result.minima), len(result.runs)
    if not found:
        if result.settings["tol"] == 0 and result.status == "max_steps":
            steps = counted(result.settings["max_steps"], "step")
            return f"Ran {steps}, to a cost of {number(result.cost)}."
        return f"No minimum was found from {counted(starts, 'start')}."
    lead = f"Found {counted(found, 'minimum', 'minima')} from {counted(starts, 'start')}"
    if not result.success:
        return f"{lead}, but an unfinished run went lower."
    ties = int(result.findings.is_global.sum())
    if found == 1:
        return f"{lead}, with cost {number(result.cost)}."
    best = "the global one has" if ties == 1 else f"{ties} tie for the lowest"
    return f"{lead}; {best} cost {number(result.cost)}."


def method_line(settings: Record) -> str:
    rate = settings["learning_rate"]
    details = ["chosen by auto"] * settings["method_was_chosen"]
    if rate is not None:
        details.append(f"rate {rate['schedule'] if isinstance(rate, dict) else rate}")
    details += [f"{name} {value}" for name, value in settings["method_settings"].items()]
    method = settings["method"] + (f" ({', '.join(details)})" if details else "")
    return f"Method: {method}, in {settings['dtype']} on {settings['device']}."


def _coverage(result: Result) -> str:
    effort, lead = result.findings.effort, ""
    if result.settings["starts"] == "auto":
        why = "when no new minima appeared" if effort.settled[0] else "at the budget"
        lead = f"Stopped {why}. "
    chance = percent(result.unseen)
    return f"{lead}The chance that one more start finds a new one is about {chance}."


def of_result(result: Result) -> Summary:
    names, findings = _coordinate_names(result.layout), result.findings
    if result.minima:
        rows = []
        for minimum, x, radius in zip(
            result.minima[:_MOST_ROWS], findings.minima.x, findings.minima.radius, strict=False
        ):
            marks = ["at a bound"] * minimum.at_bound + ["flat"] * minimum.flat
            marks += ["only from the faces"] * (minimum.count == 0)
            cells = [*_coordinates(result, x, radius), number(minimum.cost), percent(minimum.share)]
            rows.append([minimum.kind, *cells, ", ".join(marks)])
        more = len(result.minima) - len(rows)
        omitted = f"and {more:,} more; to_frame() lists them all" if more else ""
        header = ["kind", *names, "cost", "share", ""]
        table = TextTable(header, rows, frozenset({0, len(names) + 3}), omitted)
    else:
        row = [result.status, *_coordinates(result, findings.best[0][0]), number(result.cost)]
        table = TextTable(["lowest end", *names, "cost"], [row], frozenset({0}))
    endings = ", ".join(f"{count:,} {status}" for status, count in result.endings.items())
    steps = counted(int(np.median(result.runs.steps)), "step")
    steps = steps if len(result.runs) == 1 else f"a median of {steps}"
    facts = [f"Runs: {endings}, after {steps}. {method_line(result.settings)}"]
    if result.minima and len(result.runs) > 1:
        facts.append(_coverage(result))
    return Summary(result.settings["title"], _verdict(result), [table], facts, result.notes)
