"""What to doubt about a search, and what to try next."""

from collections.abc import Iterator

import numpy as np

from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.problem.problem import Problem
from gdjax.search.findings import ENOUGH_TRIES, Ending, Findings
from gdjax.storage import Record

_LIKELY = 0.01  # a chance of a new minimum that is worth a note
_LONGER = 60  # seconds; several times what the default budget takes
_MOST_NAMES = 6  # in one note
_ADVICE = {
    "saddle": "stopped on a saddle or an inflection. method='auto' leaves those and goes on.",
    "stalled": "stalled where the cost is level or too rough, or at the edge of its domain. Try"
    " other starts, or state that edge: with bounds or, if it is slanted, as a constraint.",
    "max_steps": "used all {max_steps} steps. Raise max_steps, or check that a minimum exists.",
    "diverged": "diverged: the cost falls or levels off for ever. Bound that side, or any pole.",
    "non_finite": "met a cost or a derivative that is not finite. Keep runs inside its domain with"
    " bounds.",
    "infeasible": "ended infeasible, where no small move comes nearer to the constraints.",
}
_FIRST_ORDER_ADVICE = _ADVICE | {
    "stalled": "stopped short of a minimum, with steps too small to move. Raise learning_rate.",
    "max_steps": "used all {max_steps} steps. If the cost still falls, raise max_steps or"
    " learning_rate; if it swings, lower learning_rate.",
    "diverged": "diverged. Lower learning_rate, or add bounds if the cost falls for ever.",
}
_STALLED_ON_CONSTRAINTS = (
    "stalled where the cost is level or too rough, or where constraints have kinks or only touch."
    " Try other starts, or write them smoothly."
)
_NOT_FINITE_UNDER_CONSTRAINTS = (
    "met a cost or a constraint that is not finite. Keep runs inside their domains with bounds."
)
_NO_START = "failed: the cost is not finite at the start. Check the data for NaN, and the bounds."


OUT_OF_TIME = "The search stopped at the time limit, so a better fit may exist."


def listed(layout: Layout, flags: np.ndarray) -> str:
    """The names of the flagged parameters."""
    names = [layout.name(int(at)) for at in np.flatnonzero(flags)[:_MOST_NAMES]]
    return ", ".join(names + ["..."] * int(flags.sum() > _MOST_NAMES))


def about_problem(problem: Problem, settings: Record) -> Iterator[str]:
    yield from problem.notes
    region = problem.region
    if settings["drawn"] and region.log.any():
        names = listed(problem.layout, region.log)
        yield f"Starts were drawn on a log scale for {names}; scale='linear' turns that off."
    for at in np.flatnonzero(region.guessed & settings["drawn"])[:1].tolist():
        box = f"{problem.layout.name(at)} from {region.low[at]:.4g} to {region.high[at]:.4g}"
        mend = "Give region to look elsewhere."
        yield f"With open bounds, starts were drawn in a guessed region ({box}). {mend}"
    takes_rate = settings["first_order"] and settings["method"] != "optax"
    if takes_rate and settings["learning_rate"] is None:
        yield f"No learning_rate was given, so {settings['method']} ran at its default."


def about_conflict(names: list[str], settings: Record) -> list[str]:
    shown = "; ".join(names[: 2 * _MOST_NAMES] + ["..."] * (len(names) > 2 * _MOST_NAMES))
    which = "These are in conflict" if len(names) > 1 else "This could not be met"
    mend = f"Loosen {'one' if len(names) > 1 else 'it'}."
    if settings["starts"] == 1:
        mend += " Or give starts='auto' to look elsewhere."
    return [f"No feasible point was found. {which}: {shown}. {mend}"] * bool(names)


def about_runs(findings: Findings, settings: Record) -> Iterator[str]:
    total, runs = int(findings.effort.starts[0]), findings.runs
    for status, count in zip(STATUSES[1:], findings.endings[0, 1:], strict=True):
        if count and not (status == "max_steps" and settings["tol"] == 0):
            who = "The run" if total == 1 else f"{count:,} of {total:,} runs"
            advice = (_FIRST_ORDER_ADVICE if settings["first_order"] else _ADVICE)[status]
            began = np.isfinite(runs.cost[runs.status == STATUSES.index(status)]).any()
            advice = advice if began or status != "non_finite" else _NO_START
            if status == "non_finite" and "constraints" in settings:
                advice = _NOT_FINITE_UNDER_CONSTRAINTS
            if status == "stalled" and "constraints" in settings:
                advice = _STALLED_ON_CONSTRAINTS
            if status == "max_steps" and findings.effort.ending[0] >= Ending.TIME:
                advice = "had not ended when the search was stopped."
            yield f"{who} {advice.format(**settings)}"
    if len(findings.minima.cost) and not findings.is_lowest.any():
        lower = f"ended lower ({findings.lowest_unfinished[0]:.6g}) than every minimum"
        yield f"An unfinished run {lower}, so none is called global."


def about_minima(
    findings: Findings, settings: Record, layout: Layout, at_bound: np.ndarray
) -> Iterator[str]:
    if not len(findings.minima.cost):
        return
    if names := listed(layout, at_bound[0]):
        yield f"The best minimum is at a bound of {names}; the cost may fall beyond it."
    if findings.minima.flat[0]:
        yield "The best minimum is flat: other points have the same cost, and x is just one."
    effort, starts = findings.effort, findings.effort.drawn[0]
    automatic, unbacked = settings["starts"] == "auto", findings.kinds[0] == "lowest"
    if effort.partial[0]:
        yield "The minima could not all be listed, so only the best ends were judged and kept."
    if not automatic:
        if effort.tries[0] == 1 and unbacked:
            yield "One start shows one minimum. Give starts='auto' to look for lower ones."
        elif effort.tries[0] > starts:
            return  # a fit's own search chose the starts
        elif findings.unseen[0] > _LIKELY and 1 in findings.counts and not effort.certain[0]:
            yield "Some minima were reached only once, so others are likely. Use more starts."
    elif unbacked:
        seconds = max(_LONGER, 4 * (settings["time_limit"] or 0))
        cause = f"It takes {ENOUGH_TRIES} independent tries to call a minimum global."
        yield f"{cause} Give time_limit={seconds:g} to look further."
    elif effort.ending[0] >= Ending.TIME and not effort.partial[0]:
        yield "The search was stopped early, so the list may be incomplete."
    elif effort.ending[0] != Ending.SETTLED and not effort.partial[0]:
        cause = "Rare minima were still appearing"
        yield f"{cause}, so the list may be incomplete. Give starts={4 * starts} to look further."
