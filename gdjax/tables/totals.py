"""Rows of totals, means and the like under the data, told by their values in any language."""

import re
from collections.abc import Sequence

import numpy as np

_MOST_ROWS, _FEWEST_ABOVE = 8, 3
_NAMES = re.compile(
    r"(grand |sub)?total|sum|mean|average|avg|median|s\.?d\.?|st\w*\.? ?dev\w*", re.I
)


def _statistics(above: np.ndarray) -> np.ndarray:
    """(statistic, column). A row of data could well equal the last five."""
    count, spread = np.isfinite(above).sum(axis=0), np.nanstd(above, axis=0, ddof=1)
    unlikely = [np.nansum(above, axis=0), spread, spread**2, spread / count**0.5]
    unlikely += [np.nanstd(above, axis=0), np.nanvar(above, axis=0)]
    likely = [f(above, axis=0) for f in (np.nanmean, np.nanmedian, np.nanmin, np.nanmax)]
    return np.array([*unlikely, *likely, count])


def _last_digit(value: float) -> float:
    """Half a unit in the last place that was written, and no more than 2%."""
    decimals = len(np.format_float_positional(value).partition(".")[2])
    return float(np.clip(0.5001 * 10.0**-decimals, 1e-9 * abs(value), 0.02 * abs(value)))


def _stands_out(label: str, others: Sequence[str]) -> bool:
    def outline(text: str) -> tuple[bool, int]:
        return any(map(str.isdigit, text)), min(len(text), 2)

    return outline(label) not in set(map(outline, others))


def summary_rows(values: np.ndarray, labels: Sequence[str]) -> int:
    """How many of the last rows of (row, column) sum up the others. `labels` are the last ones'."""
    named = 0
    while named < len(labels) - _FEWEST_ABOVE and _NAMES.fullmatch(labels[-1 - named].strip(" :")):
        named += 1
    for count in range(min(_MOST_ROWS, len(values) - _FEWEST_ABOVE), named, -1):
        # A long column's last rows cannot sum it up unless they differ from the rows before them.
        above, rows = values[:-count], values[-count:]
        if (
            len(values) > 10_000
            and not labels
            and not (np.abs(rows) > 10 * np.abs(above[-1])).any()
        ):
            continue
        if np.isfinite(above).sum(axis=0).min() < _FEWEST_ABOVE or not np.isfinite(rows).any():
            continue
        known, filled = _statistics(above), np.isfinite(rows)
        slack = np.vectorize(_last_digit)(np.where(filled, rows, 0))
        equal = (np.abs(rows[:, None] - known) <= slack[:, None]) | ~filled[:, None]
        telling = (filled & (np.ptp(known[-3:-1], axis=0) > 10 * slack)).sum(axis=1) > 1
        matches = equal.all(axis=2) & filled.any(axis=1)[:, None]
        if not (matches.any(axis=1) | ~filled.any(axis=1)).all():
            continue
        odd = bool(labels) and all(_stands_out(text, labels[:-count]) for text in labels[-count:])
        # With few rows, 1 + 2 + 3 = 6 can be chance.
        unlikely = (matches[:, :-5].any(axis=1) & telling).any() and len(above) > 4
        if odd or (unlikely and not matches[0, -3:-1].any()):
            return count
    return named
