"""From a spectrum's values to a start with one peak more or fewer. Shared values are repeated."""

import numpy as np

from gdjax.fitting.parameters import Named
from gdjax.fitting.peaks.atoms import Bump
from gdjax.fitting.peaks.shapes import HALF_WIDTH, Peaks

_APART, _NARROWER = 0.5, 0.8  # of its half width, for the two parts of a peak that is split


def half_widths(peaks: Peaks, values: Named) -> np.ndarray:
    if "gamma" in values:
        return values["gamma"] / 2 + np.hypot(values["gamma"] / 2, HALF_WIDTH * values["width"])
    return values["width"] * (HALF_WIDTH if peaks.shape == "gaussian" else 1)


def shaped(peaks: Peaks, half: np.ndarray) -> Named:
    """Peaks of these half widths, midway between the shapes that they can take."""
    factor = {"gaussian": 1 / HALF_WIDTH, "voigt": 0.6}.get(peaks.shape, 1)
    every = dict(width=factor * half, gamma=half / 2, mix=np.full(len(half), 0.5))
    return {name: every[name] for name in peaks.shaping}


def with_bump(peaks: Peaks, values: Named, bump: Bump, own_width: bool) -> Named:
    """What is shared stays as it is, unless the bump is to lend its `own_width` to all."""
    new = shaped(peaks, np.array([HALF_WIDTH * bump.width]))
    area = bump.height * bump.width * np.sqrt(2 * np.pi)
    new |= dict(area=np.array([area]), center=np.array([bump.center]))
    grown = values | {name: np.append(values[name], entry) for name, entry in new.items()}
    for name in peaks.shared:
        grown[name][:] = grown[name][-1 if own_width and name != "mix" else 0]
    return grown


def with_split(peaks: Peaks, values: Named, at: int) -> Named:
    names, half = ("area", "center", *peaks.shaping), half_widths(peaks, values)[at]
    grown = values | {name: np.append(values[name], values[name][at]) for name in names}
    grown["area"][[at, -1]] /= 2
    grown["center"][[at, -1]] += np.array([-1, 1]) * _APART * half
    for name in {"width", "gamma"}.intersection(names).difference(peaks.shared):
        grown[name][[at, -1]] *= _NARROWER
    return grown


def apart(peaks: Peaks, values: Named) -> np.ndarray:
    """(peak, peak): their distances, over the sums of their half widths."""
    center, half = values["center"], half_widths(peaks, values)
    return np.abs(center - center[:, None]) / (half + half[:, None]) + np.diag(np.inf + half)


def without(peaks: Peaks, values: Named, at: int) -> Named:
    """A peak that overlaps it takes its area."""
    rest, others = {name: value.copy() for name, value in values.items()}, apart(peaks, values)[at]
    if others[near := others.argmin()] < 1 and (total := values["area"][[near, at]].sum()):
        share = np.clip(values["area"][at] / total, 0, 1)
        for name in peaks.arrays:
            rest[name][near] += share * (values[name][at] - values[name][near])
        rest["area"][near] = total
    return rest | {name: np.delete(rest[name], at) for name in ("area", "center", *peaks.shaping)}
