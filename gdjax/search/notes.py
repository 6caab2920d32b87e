"""What to doubt about a search, and what to try next."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdjax.methods.base import STATUSES
from gdjax.problem.layout import Layout
from gdjax.problem.problem import Problem
from gdjax.search.findings import Findings


def listed(layout: Layout, flags: np.ndarray) -> str:
    """The names of the flagged parameters."""
    names = [layout.name(int(at)) for at in np.flatnonzero(flags)[:7]]
    return ", ".join(names[:6]) + (", ..." if len(names) > 6 else "")


def about_problem(problem: Problem, settings: Mapping[str, Any]) -> list[str]:
    notes, region = list(problem.notes), problem.region
    if settings["drawn"] and region.log.any():
        names = listed(problem.layout, region.log)
        notes.append(
            f"Starts were drawn on a log scale for {names}; scale='linear' turns that off."
        )
    if settings["drawn"] and region.guessed.any():
        at = int(region.guessed.argmax())
        notes.append(
            f"With open bounds, starts were drawn in a guessed region ({problem.layout.name(at)}"
            f" from {region.low[at]:.4g} to {region.high[at]:.4g}). Give region to look elsewhere."
        )
    takes_rate = settings["first_order"] and settings["method"] != "optax"
    if takes_rate and settings["learning_rate"] is None:
        notes.append(f"No learning_rate was given, so {settings['method']} ran at its default.")
    return notes


def _advice(status: str, findings: Findings, settings: Mapping[str, Any]) -> str:
    first_order = settings["first_order"]
    match status:
        case "saddle":
            return "stopped on a saddle or an inflection. method='auto' leaves those and goes on."
        case "stalled" if first_order:
            return "stopped short of a minimum, with steps too small to move. Raise learning_rate."
        case "stalled":
            return (
                "stalled where the cost is level or too rough, or at the edge of its domain. Try"
                " other starts, or keep off the edge with bounds."
            )
        case "max_steps" if first_order:
            return (
                f"used all {settings['max_steps']} steps. If the cost still falls, raise max_steps"
                " or learning_rate; if it swings, lower learning_rate."
            )
        case "max_steps":
            return (
                f"used all {settings['max_steps']} steps. Raise max_steps, or check that a minimum"
                " exists."
            )
        case "diverged" if first_order:
            return "diverged. Lower learning_rate, or add bounds if the cost falls for ever."
        case "diverged":
            return "diverged: the cost falls or levels off for ever. Bound that side, or any pole."
    if not np.isfinite(findings.runs.cost[findings.runs.status == STATUSES.index(status)]).any():
        return (
            "failed: the cost is not finite at the start. Check the data for NaN, and the bounds."
        )
    return "met a cost or a derivative that is not finite. Keep runs inside its domain with bounds."


def about_runs(findings: Findings, settings: Mapping[str, Any]) -> list[str]:
    notes, total = [], int(findings.effort.starts[0])
    for status, count in zip(STATUSES[1:], findings.endings[0, 1:], strict=True):
        if count and not (status == "max_steps" and settings["tol"] == 0):
            who = "The run" if total == 1 else f"{count:,} of {total:,} runs"
            notes.append(f"{who} {_advice(status, findings, settings)}")
    if len(findings.minima.cost) and not findings.is_global.any():
        notes.append(
            f"An unfinished run ended lower ({findings.lowest_unfinished[0]:.6g}) than every "
            "minimum, so none is called global."
        )
    return notes


def about_minima(
    findings: Findings, settings: Mapping[str, Any], layout: Layout, at_bound: np.ndarray
) -> list[str]:
    notes: list[str] = []
    if not len(findings.minima.cost):
        return notes
    if at_bound[0].any():
        names = listed(layout, at_bound[0])
        notes.append(f"The best minimum is at a bound of {names}; the cost may fall beyond it.")
    if findings.minima.flat[0]:
        notes.append(
            "The best minimum is flat: other points have the same cost, and x is just one."
        )
    if findings.effort.starts[0] == 1 and settings["method"] != "direct":
        notes.append("One start shows one minimum. Give starts='auto' to look for lower ones.")
    elif settings["starts"] == "auto" and not findings.effort.settled[0]:
        notes.append(
            "The budget ended while rare minima were still appearing, so the list may be "
            f"incomplete. Give starts={4 * findings.effort.starts[0]} to look further."
        )
    elif (
        settings["starts"] != "auto" and findings.unseen[0] > 0.01 and (findings.counts == 1).any()
    ):
        notes.append("Some minima were reached only once, so others are likely. Use more starts.")
    return notes
