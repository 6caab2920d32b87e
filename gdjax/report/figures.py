"""Every figure, as a function of a result (a loaded one too) and an optional `ax`.

Each returns the matplotlib figure. This module is `gdjax.figures`.
"""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gdjax.experiment.sweep_result import Sweep
from gdjax.fitting.compare import Comparison
from gdjax.fitting.fit_result import Fit
from gdjax.fitting.many import Fits
from gdjax.report.animation import animate
from gdjax.report.canvas import Drawing
from gdjax.report.comparison_figures import errors_by_model, fits_side_by_side, fits_together
from gdjax.report.cost_figures import contours, curve, slices, surface
from gdjax.report.field_figures import image, nyquist, pixels
from gdjax.report.fit_figures import fit_curve, histograms, plane, predicted, profiles, stages
from gdjax.report.group_figures import MOST_TOGETHER, group_panels, groups_together
from gdjax.report.run_figures import (
    basins,
    cost_by_step,
    cost_by_time,
    final_costs,
    search_of,
    trails,
)
from gdjax.report.sweep_figures import heat_map, minima_along, outcomes, side_by_side, swept_axes
from gdjax.search.result import Result
from gdjax.shown import Shown

__all__ = [
    "animate", "basins", "contours", "cost_by_step", "cost_by_time", "curve", "errors_by_model",
    "final_costs", "fit_curve", "fits_side_by_side", "fits_together", "group_panels",
    "groups_together", "heat_map", "histograms", "image", "main_figure", "minima_along", "nyquist",
    "outcomes", "plane", "predicted", "profiles", "side_by_side", "slices", "stages", "suitable",
    "surface",
]  # fmt: skip


def _for_search(result: Result) -> dict[Drawing, bool]:
    size = result.layout.size
    many = len(result.runs) > 1
    samples = result.samples()
    sampled, learned = "slice_x" in samples, bool(result.findings.effort.hops[0])
    return {
        curve: sampled and size == 1,
        contours: sampled and size == 2,
        basins: many and size <= 2,
        **({cost_by_time: True} if learned else {}),  # else it comes last
        final_costs: many or not sampled,
        cost_by_step: "path" in samples and bool(result.findings.runs.steps.any()),
        slices: sampled and size > 2,
        surface: sampled and size == 2,
        cost_by_time: bool(len(result.findings.course.cost)),
    }


def _of_data(fit: Fit | Fits) -> dict[Drawing, bool]:
    """These need only the fit's curves, which are quick to make."""
    curves, few = fit.curves(), len(fit.groups) <= MOST_TOGETHER
    grouped, complex_ = "group0.x" in curves, fit.description.data.y.dtype.kind == "c"
    wanted: dict[Drawing, bool] = {
        nyquist: complex_ and few and bool(curves),
        image: isinstance(fit, Fit) and pixels(fit) is not None,
        groups_together: grouped and few,
        group_panels: grouped and not few,
        fit_curve: "x" in curves,
        plane: "plane" in curves,
    }
    return wanted | {predicted: bool(curves) and not grouped and "x" not in curves}


def _for_fit(fit: Fit) -> dict[Drawing, bool]:
    samples, descended = fit.samples(), fit.search.settings["first_order"]
    return _of_data(fit) | {
        stages: descended and "frames" in samples,
        cost_by_step: descended and "path" in fit.search.samples(),
        profiles: "profile" in samples,
        contours: not fit.groups and "grid_x" in fit.search.samples(),
    }


def _for_sweep(sweep: Sweep) -> dict[Drawing, bool]:
    numeric, others = swept_axes(sweep)
    moves_cost = bool(numeric) and numeric[0] in sweep.outline["cost_axes"]
    starts = {group.get("settings", {}).get("starts") for group in sweep.outline["groups"]}
    several = sweep.best is not None and starts != {1}
    order = [heat_map] if len(numeric) > 1 else [side_by_side] if others else []
    wanted = {
        minima_along: moves_cost and bool((sweep.table["minima"] > 0).any()),
        outcomes: bool(numeric) and several and not moves_cost,
        side_by_side: True,
        heat_map: len(numeric) + len(others) > 1 and bool(numeric),
    }
    return {drawing: wanted[drawing] for drawing in [*order, *wanted]}


def _for_comparison(comparison: Comparison) -> dict[Drawing, bool]:
    curves = all("x" in fit.curves() for fit in comparison.fits.values())
    apart = curves and bool(comparison.degrees)
    return {errors_by_model: True, fits_together: curves, fits_side_by_side: apart}


def suitable(result: Shown) -> list[Drawing]:
    """The figures that suit `result`, the most telling first."""
    match result:
        case Result():
            wanted = _for_search(result)
        case Fit():
            wanted = _for_fit(result)
        case Comparison():
            wanted = _for_comparison(result)
        case Sweep():
            wanted = _for_sweep(result)
        case Fits():
            wanted = _of_data(result) | {
                histograms: not result.groups or len(result) > MOST_TOGETHER
            }
    return [drawing for drawing, suits in wanted.items() if suits]


def main_figure(result: Shown, ax: Axes | None = None) -> Figure:
    """What `result.plot()` draws."""
    quick = _of_data(result) if isinstance(result, Fit) else {}
    return ([drawing for drawing in quick if quick[drawing]] or suitable(result))[0](result, ax)


def caption(drawing: Drawing, result: Shown) -> str:
    """The first line of the figure's docstring, unless what it shows depends on the result."""
    if (name := drawing.__name__) not in ("fit_curve", "curve", "contours", "surface"):
        return (drawing.__doc__ or "").partition("\n")[0]
    if name == "fit_curve" and isinstance(result, Fit):
        low, high = result.curves()["low"], result.curves()["high"]
        banded = (high != low)[~np.isnan(low)].any()
        band = " with its 95% confidence band" if banded else ""
        peaks = " each peak over the baseline," * ("peaks" in result.curves())
        return f"The data, the fitted curve{band},{peaks} and the residuals."
    assert isinstance(result, Result | Fit)
    search = search_of(result)
    names = " and ".join(search.layout.name(at) for at in range(min(2, search.layout.size)))
    paths = any(len(trail.steps) > 1 for trail in trails(search))
    paths = paths and (name != "surface" or search.layout.size == 2)
    runs = "the descent's path" if len(search.runs) == 1 else "the paths of some runs"
    shape = " as a surface" * (name == "surface")
    return f"The cost over {names}{shape}{f', with {runs}' * paths}."
