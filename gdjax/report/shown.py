"""How every kind of result shows itself: in a terminal, in a notebook and as a figure."""

from typing import Any

import numpy as np

from gdjax.report import fit_summary, search_summary, sweep_summary
from gdjax.report.summary import Summary

_SUMMARIES = {
    "Result": search_summary.of_result,
    "Fit": fit_summary.of_fit,
    "Fits": fit_summary.of_fits,
    "Comparison": fit_summary.of_comparison,
    "Sweep": sweep_summary.of_sweep,
}


def summary_of(result: Any) -> Summary:
    with np.errstate(all="ignore"):  # a failed result holds values at the ends of the floats' range
        return _SUMMARIES[type(result).__name__](result)


class Shown:
    """The base of every result. Matplotlib and Jinja2 load only when they are used."""

    def plot(self, ax: Any = None) -> Any:
        """Draw the figure that suits this result; returns the matplotlib figure."""
        from gdjax.report import figures

        return figures.main_figure(self, ax)

    def __repr__(self) -> str:
        return summary_of(self).text()

    def _repr_html_(self) -> str:
        from gdjax.report import page

        return page.fragment(summary_of(self))
