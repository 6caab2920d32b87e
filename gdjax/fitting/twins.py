"""Other fits of exactly the same cost, between which no data of this kind could choose."""

from dataclasses import replace

import numpy as np

from gdjax.fitting import starts
from gdjax.fitting.linearity import linear_parameters
from gdjax.fitting.outcome import Outcome
from gdjax.fitting.swaps import STEPS, possible_swaps, swapped, unlike
from gdjax.methods.base import default_tol
from gdjax.search.survey import Survey

_OPERATIONS = 2e10  # for all swaps together


def _by_swaps(fit: Outcome) -> list[np.ndarray]:
    """One for each set of parameters that can take each other's places."""
    user, estimates = fit.fitting.user, fit.estimates
    objective, best, errors = user.traced[0], estimates.values[0], estimates.stderr[0]
    if objective.size - len(linear := linear_parameters(objective.program, objective.layout)) < 2:
        return []
    tol = default_tol(objective.dtype)
    swaps = [
        swap
        for swap in possible_swaps(user.roles, objective.layout, linear)
        if not np.isinf(errors[list(swap[:2])]).any()
        and abs(best[swap.low] - best[swap.high])
        > tol**0.5 * np.fmin(abs(best[swap.low]), 1e3 * errors[swap.low])
    ][: max(3, int(_OPERATIONS / (STEPS * objective.size * objective.operations)))]
    if not swaps:
        return []
    points, held = swapped(best, swaps)
    inside = (points >= user.parameters.low) & (points <= user.parameters.high)
    points = np.clip(points, user.parameters.low, user.parameters.high)
    terrain = starts.least_squares_terrain(user, fit.setup(user), fit.fitting.hardware(False))
    terrain = replace(terrain, setup=terrain.setup._replace(max_steps=np.int32(STEPS)))
    unit = np.where(held, 0, starts.units(user, points))
    ends = terrain.descend(points, unit, np.zeros(len(points), int), worth_patches=lambda _: False)
    level = user.level(objective.dtype)
    exact = np.finfo(objective.dtype).eps ** 1.25 * np.var(user.y * user.precision / level)
    cost = estimates.cost[0] / level / level
    equal = (np.abs(ends.cost - cost) <= tol * cost + exact) & (inside | ~held).all(axis=1)
    kind, twins = np.arange(len(best)), []
    for swap, end in zip(np.array(swaps, object)[equal], ends.x[equal], strict=True):
        if kind[swap[0]] != kind[swap[1]]:
            kind[kind == kind[swap[0]]] = kind[swap[1]]
            twins.append((swap[0], end.astype(float)))
    return list({kind[lead]: end for lead, end in reversed(twins)}.values())[::-1]


def find_twins(fit: Outcome, survey: Survey) -> np.ndarray:
    """(twin, parameter). Beside swaps, any other isolated minimum of the search that ties."""
    size = fit.setting.layout.size
    if not fit.success or fit.setting.in_basis:
        return np.empty((0, size))
    twins = _by_swaps(fit)
    tied = survey.minima.x[survey.is_global & ~survey.minima.flat]
    if len(tied) > 1:
        user = fit.fitting.user
        objective = user.traced[0]
        others = np.setdiff1d(
            np.arange(size), linear_parameters(objective.program, objective.layout)
        )
        shaping = user.roles.shaping(objective.layout.leaf_of_entries, others)
        known = [fit.estimates.values[0], *twins]
        twins += list(tied[unlike(np.array(known)[:, shaping], tied[:, shaping])])
    return np.array(twins).reshape(-1, size)
