"""Text, figures and HTML. It loads only when a result is shown."""

import functools

from gdjax.errors import Error
from gdjax.report.fit_summary import of_comparison, of_fit, of_fits
from gdjax.report.search_summary import of_result
from gdjax.report.summary import Summary
from gdjax.report.sweep_summary import of_sweep


@functools.singledispatch
def summary_of(result: object) -> Summary:
    raise Error(f"Only a result of gdjax can be shown, not a {type(result).__name__}.")


for _summary in of_result, of_fit, of_fits, of_comparison, of_sweep:
    summary_of.register(_summary)
