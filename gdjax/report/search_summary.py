"""What a minimization says about itself."""

import itertools
import textwrap

import numpy as np

from gdjax.errors import counted
from gdjax.problem.layout import Layout
from gdjax.report.summary import Summary, TextTable, digits_to_show, number, percent, with_error
from gdjax.search.errors import stderr_of
from gdjax.search.findings import Ending
from gdjax.search.result import Result
from gdjax.search.ties import equal_cost_groups
from gdjax.storage import Record

_MOST_ROWS, _MOST_COLUMNS = 12, 6
_MOST_FORCES, _WIDEST = 3, 64  # multipliers of one constraint, and letters of it
_ALIKE = 1e-5  # of a distance
_STOPPED = {
    Ending.BUDGET: "at the budget",
    Ending.SETTLED: "when no new minima appeared",
    Ending.AGREED: "when populations found nothing lower",
    Ending.TIME: "at the time limit",
    Ending.INTERRUPTED: "by Ctrl-C",
}


def _coordinates(result: Result, x: np.ndarray, radius: np.ndarray | float = 0.0) -> list[str]:
    """The first few coordinates, with what is zero within its accuracy as zero."""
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
        if result.conflict:
            return f"No feasible point was found from {counted(starts, 'start')}."
        return f"No minimum was found from {counted(starts, 'start')}."
    lead = f"Found {counted(found, 'minimum', 'minima')} from {counted(starts, 'start')}"
    if result.findings.effort.partial[0]:
        lead = f"Could not list all minima, and kept the best {found:,}"
    if not result.success:
        lower = number(result.findings.lowest_unfinished[0])
        return f"{lead}, but an unfinished run went lower, to {lower}."
    ties, kind = int(result.findings.is_lowest.sum()), result.findings.kinds[0]
    doubt = " A lower one may exist." * (kind == "lowest")
    if found == 1:
        return f"{lead}, with cost {number(result.cost)}.{doubt}"
    best = f"the {kind} one has" if ties == 1 else f"{ties:,} tie for the lowest"
    return f"{lead}; {best} cost {number(result.cost)}.{doubt}"


def method_line(settings: Record) -> str:
    rate = settings["learning_rate"]
    details = ["chosen by auto"] * settings["method_was_chosen"]
    if rate is not None:
        details.append(f"rate {rate['schedule'] if isinstance(rate, dict) else rate}")
    details += [f"{name} {value}" for name, value in settings["method_settings"].items()]
    method = settings["method"] + (f" ({', '.join(details)})" if details else "")
    return f"Method: {method}, in {settings['dtype']} on {settings['device']}."


def tries_line(result: Result) -> str:
    effort = result.findings.effort
    tries = counted(int(effort.tries[0]), "independent try", "independent tries")
    return f"{effort.reached[0]:,} of {tries} reached the lowest cost"


def _coverage(result: Result) -> list[str]:
    effort, facts = result.findings.effort, []
    if result.settings["starts"] == "auto":
        facts.append(f"Stopped {_STOPPED[effort.ending[0]]}.")
    starts, populations = effort.drawn[0], int(effort.tries[0] - effort.drawn[0])
    if effort.hops[0] and populations and result.minima:
        facts.append(
            f"After {counted(starts, 'start')}, {counted(populations, 'population')} learned from"
            f" their best ends, in {effort.hops[0]:,} more descents; {tries_line(result)}."
        )
    if result.minima and len(result.runs) > 1 and not effort.partial[0]:
        chance = percent(result.unseen)
        facts.append(f"The chance that one more start finds a new one is about {chance}.")
    return [" ".join(facts)] * bool(facts)


def _are_symmetric(x: np.ndarray) -> bool:
    """Whether they are mirrored or swapped copies, or more than two around one centre."""
    sizes, apart = np.sort(np.abs(x), axis=1), np.linalg.norm(x - x.mean(axis=0), axis=1)
    near = _ALIKE * apart.max()
    return bool(np.ptp(sizes, axis=0).max() <= near or (len(x) > 2 and np.ptp(apart) <= near))


def _copies(result: Result) -> list[np.ndarray]:
    """The minima of each row. Where the table has no room for all, equal costs share one too."""
    minima = result.findings.minima
    first = equal_cost_groups(minima.cell, minima.cost, minima.margin)
    sizes = np.unique(first, return_counts=True)[1]
    groups = np.split(np.argsort(first, kind="stable"), np.cumsum(sizes))
    rows: list[np.ndarray] = []
    for group in groups[:-1][:_MOST_ROWS]:
        shared = len(first) > _MOST_ROWS or _are_symmetric(minima.x[group])
        rows += [group] if shared else list(group[:, None])
    return rows


def _presses(result: Result, at: int) -> bool:
    """Whether it lies on a constraint that some other minimum does not."""
    active = ~np.isnan(result.findings.minima.multipliers)
    return bool((active[at] & ~active.all(axis=0)).any())


def _constraints(result: Result) -> list[TextTable]:
    """At the best minimum."""
    if result.statement is None or not result.minima:
        return []
    best, rows = result.minima[0], []
    each = zip(result.statement.texts, best.active, best.multipliers, strict=True)
    for text, active, multiplier in itertools.islice(each, 2 * _MOST_ROWS):
        state = f"{np.sum(active):,} of {np.size(active):,}" if np.size(active) != 1 else None
        shown = " ".join(
            number(v, 6) for v in np.ravel(multiplier)[np.ravel(active)][:_MOST_FORCES]
        )
        shown += " ..." * int(np.sum(active) > _MOST_FORCES)
        rows.append(
            [
                textwrap.shorten(text, _WIDEST, placeholder=" ..."),
                state or ("yes" if np.all(active) else "no"),
                shown,
            ]
        )
    omitted = f"and {more:,} more" if (more := len(best.active) - len(rows)) else ""
    return [TextTable(["constraint", "active", "multiplier"], rows, frozenset({0, 1}), omitted)]


def _row(result: Result, copies: np.ndarray) -> list[str]:
    minima, each = result.findings.minima, [result.minima[at] for at in copies]
    at, shown = copies[0], each[0]
    marks = [f"{len(copies):,} copies"] * (len(copies) > 1)
    marks += ["at a bound"] * shown.at_bound + ["flat"] * shown.flat
    marks += ["at a constraint"] * _presses(result, at)
    marks += ["only from the faces"] * (not any(minimum.count for minimum in each))
    point, share = _coordinates(result, minima.x[at], minima.radius[at]), sum(m.share for m in each)
    return [shown.kind, *point, number(shown.cost), percent(share), ", ".join(marks)]


def _errors(result: Result) -> list[TextTable]:
    if result.spread is None or not result.minima:
        return []
    x, stderr, size = result.findings.best[0][0], stderr_of(result.spread), result.layout.size
    marks = np.where(
        np.isnan(stderr), "no ordinary error", np.where(np.isinf(stderr), "undetermined", "")
    )
    rows = [
        [result.layout.name(at), *with_error(x[at], stderr[at]), marks[at]]
        for at in range(min(size, 3 * _MOST_ROWS))
    ]
    omitted = f"and {size - len(rows):,} more" * (size > len(rows))
    return [TextTable(["parameter", "value", "stderr", ""], rows, frozenset({0, 3}), omitted)]


def of_result(result: Result) -> Summary:
    names, findings = _coordinate_names(result.layout), result.findings
    if result.minima:
        copies = _copies(result)
        rows = [_row(result, some) for some in copies]
        more = len(result.minima) - sum(map(len, copies))
        omitted = f"and {more:,} more; to_frame() lists them all" if more else ""
        header = ["kind", *names, "cost", "share", ""]
        table = TextTable(header, rows, frozenset({0, len(names) + 3}), omitted)
    else:
        row = [result.status, *_coordinates(result, findings.best[0][0]), number(result.cost)]
        table = TextTable(
            ["nearest end" if result.conflict else "lowest end", *names, "cost"],
            [row],
            frozenset({0}),
        )
    endings = ", ".join(f"{count:,} {status}" for status, count in result.endings.items())
    steps = counted(int(np.median(result.runs.steps)), "step")
    steps = steps if len(result.runs) == 1 else f"a median of {steps}"
    facts = [f"Runs: {endings}, after {steps}. {method_line(result.settings)}"]
    facts += _coverage(result)
    return Summary(
        result.settings["title"],
        _verdict(result),
        [table, *_constraints(result), *_errors(result)],
        facts,
        result.notes,
    )
