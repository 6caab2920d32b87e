"""What a report says under each figure. It names only what is drawn."""

import numpy as np

from gdjax.fitting.fit import Fit
from gdjax.report.run_figures import search_of, trails
from gdjax.search.result import Result
from gdjax.shown import Shown

_PLAIN = {
    "basins": "Which start ends where.",
    "cost_by_step": "How the cost falls, step by step.",
    "final_costs": "Every run's last cost, sorted. A long level stretch is a large basin.",
    "slices": "The cost along each parameter, through the best point.",
    "plane": "The data over both variables, with the fitted surface.",
    "predicted": "The data against the fit's predictions.",
    "stages": "The curve at the start, after its first steps, and at the end.",
    "profiles": "How much worse the fit gets when one parameter is held away from its best value.",
    "histograms": "How each parameter varies over the data sets whose fits succeeded.",
    "errors_by_model": "Each model's error on the fitted rows and on held-out ones.",
    "fits_together": "Fitted models over the data.",
    "fits_side_by_side": "The chosen model beside the simplest and the most complex.",
    "outcomes": "How each start ends along the swept axis.",
    "heat_map": "A column of the table over two axes of the sweep.",
    "side_by_side": "How the sweep's cells compare.",
    "minima_along": "Where the minima lie as the swept value changes.",
}


def caption(name: str, result: Shown) -> str:
    """For the figure `name` of `result`."""
    if name in _PLAIN:
        return _PLAIN[name]
    if name == "fit_curve" and isinstance(result, Fit):
        low, high = result.samples()["low"], result.samples()["high"]
        banded = (high != low)[~np.isnan(low)].any()
        band = " with its 95% confidence band" if banded else ""
        return f"The data, the fitted curve{band}, and the residuals."
    assert isinstance(result, Result | Fit)
    search = search_of(result)
    names = " and ".join(search.layout.name(at) for at in range(min(2, search.layout.size)))
    paths = any(len(trail.steps) > 1 for trail in trails(search))
    paths = paths and (name != "surface" or search.layout.size == 2)
    runs = "the descent's path" if len(search.runs) == 1 else "the paths of some runs"
    shape = " as a surface" * (name == "surface")
    return f"The cost over {names}{shape}{f', with {runs}' * paths}."
