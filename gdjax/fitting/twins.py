"""Other fits of exactly the same cost, between which no data of this kind could choose."""

from dataclasses import replace

import numpy as np

from gdjax.fitting.result import FitResult
from gdjax.fitting.structure.linearity import linear_parameters
from gdjax.fitting.structure.swaps import STEPS, possible_swaps, swapped, unlike
from gdjax.methods.base import default_tol
from gdjax.search.budget import affordable
from gdjax.search.findings import Findings
from gdjax.search.ties import tie

_SHARE, _FEWEST = 2 / 3, 3  # of the budget, for all swaps together; and swaps to try in any case
_ERRORS = 1e3  # standard errors stand in for the size of a position that is far from zero


def _by_swaps(fit: FitResult, linear: tuple[int, ...]) -> list[np.ndarray]:
    """One for each set of parameters that can take each other's places."""
    regression, found = fit.problem.regression, fit.estimates
    [best], [errors] = found.values, found.stderr
    objective, (low, high) = regression.objective, fit.description.limits
    apart = default_tol(objective.dtype) ** 0.5 * np.fmin(abs(best), _ERRORS * errors)
    swaps = possible_swaps(regression.roles, objective.layout, linear)
    swaps = [swap for swap in swaps if not np.isinf(errors[list(swap[:2])]).any()]
    swaps = [swap for swap in swaps if abs(best[swap.low] - best[swap.high]) > apart[swap.low]]
    work = STEPS * objective.size * objective.operations
    if not (swaps := swaps[: affordable(work, _SHARE, _FEWEST, len(swaps))]):
        return []
    points, held = swapped(best, swaps)
    inside, points = (points >= low) & (points <= high), np.clip(points, low, high)
    setup, cell = regression.with_threshold(fit.description.threshold), np.zeros(len(points), int)
    runner = replace(regression.refitter(fit.problem.hardware(False), setup), scouting=True)
    unit = np.where(held, 0, regression.units(points))
    ends = runner.given(max_steps=np.int32(STEPS)).descend(points, unit, cell)
    cost = fit.estimates.cost / regression.level / regression.level
    equal = tie(ends.cost, 0, cost, regression.margin(cost, cell)) & (inside | ~held).all(axis=1)
    kind, twins = np.arange(len(best)), []
    for swap, end in zip(np.array(swaps, object)[equal], ends.x[equal], strict=True):
        if kind[swap[0]] != kind[swap[1]]:
            kind[kind == kind[swap[0]]] = kind[swap[1]]
            twins.append((swap[0], end.astype(float)))
    return list({kind[lead]: end for lead, end in reversed(twins)}.values())[::-1]


def find_twins(fit: FitResult, findings: Findings) -> np.ndarray:
    """(twin, parameter). Beside swaps, any other isolated minimum of the search that ties."""
    layout = fit.description.layout
    if (
        not fit.success
        or fit.description.in_basis
        or fit.groups
        or fit.problem.regression.has_peaks
    ):
        return np.empty((0, layout.size))
    regression = fit.problem.regression
    linear = linear_parameters(regression.objective.program, layout)
    others = np.setdiff1d(np.arange(layout.size), linear)
    twins = _by_swaps(fit, linear) if len(others) > 1 else []
    if len(tied := findings.minima.x[findings.is_lowest & ~findings.minima.flat]) > 1:
        shaping = regression.roles.shaping(layout.leaf_of_entries, others)
        known = np.array([fit.estimates.values[0], *twins])
        twins += list(tied[unlike(known[:, shaping], tied[:, shaping])])
    return np.array(twins).reshape(-1, layout.size)
