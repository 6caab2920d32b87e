"""Rows of totals, means and the like among the data, told by their values in any language."""

import re
from collections.abc import Sequence

import numpy as np

MOST_SEARCHED = 10_000  # rows of a table that is searched throughout
_MOST_ROWS, _FEWEST_ABOVE = 12, 3
_ROUNDED = 1e-3  # how far a total of rounded values may be off
# Samples that are made to lie in the middle or at an end of the others.
_SAMPLES = re.compile(r"qc|c(on)?tro?l|blank|check|cent(er|re)|mid|ref|unknown|sample", re.I)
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


def _lives_up_to_its_name(values: np.ndarray, labels: Sequence[str]) -> bool:
    """A grade may be called "average", a firm "Total" and a state "SD"."""
    above, row = values[:-1, np.isfinite(values[:-1]).sum(axis=0) > 1], values[-1]
    if labels[-1] in labels[:-1] or above.shape[1] < len(row):
        return labels[-1] not in labels[:-1]
    close = np.abs(_statistics(above)[:-3] - row) <= 0.02 * np.abs(row)
    if "tot" in labels[-1].lower():
        close = close[0] | (row > 2 * np.nanmax(above, axis=0))
    return bool(close.any() or np.isnan(row).any())


def _in_proportion(above: np.ndarray) -> bool:
    """Then a row whose x happens to be the sum of the others has such a y too."""
    x, *others = np.nan_to_num(above).T
    misses = (
        (y - x * (x @ y) / (x @ x), y - np.polyval(np.polyfit(x, y, 1), x), y) for y in others
    )
    return bool(np.ptp(x)) and all(
        np.linalg.norm(through_zero)
        < min(3 * np.linalg.norm(free) + 1e-9 * np.ptp(y), np.ptp(y) / 4)
        for through_zero, free, y in misses
    )


def _last_rows(values: np.ndarray, labels: Sequence[str]) -> int:
    """How many of the last rows of (row, column) sum up the others. `labels` are the last ones'."""
    named = 0
    while named < len(labels) - _FEWEST_ABOVE and _NAMES.fullmatch(labels[-1 - named].strip(" :")):
        named += 1
    if named == 1 and not _lives_up_to_its_name(values, labels):
        named = 0
    for count in range(min(_MOST_ROWS, len(values) - _FEWEST_ABOVE), named, -1):
        # A long column's last rows cannot sum it up unless they differ from the rows before them.
        above, rows = values[:-count], values[-count:]
        if (
            len(values) > MOST_SEARCHED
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
        agree = matches.any(axis=1) | ~filled.any(axis=1)
        # Rows such as a range or a quartile may follow those that are known.
        first_named = bool(labels) and _NAMES.fullmatch(labels[-count].strip(" :"))
        most = agree[0] and (first_named or matches.any(axis=1).sum() >= max(2, count / 2))
        if not (agree.all() or most):
            continue
        told = [text for text, known in zip(labels[-count:], agree, strict=False) if known]
        odd = bool(labels) and all(
            _stands_out(text, labels[:-count]) for text in told if "%" not in text
        )
        # With few rows, 1 + 2 + 3 = 6 can be chance.
        unlikely = (matches[:, :-5].any(axis=1) & telling).any() and len(above) > 4
        if count == 1 and not named:
            odd &= not (labels and _SAMPLES.match(labels[-1]))
            unlikely = unlikely and not _in_proportion(above)
        if odd or (unlikely and not matches[0, -3:-1].any()):
            return count
    return named


def _inner_totals(values: np.ndarray, labels: Sequence[str]) -> list[int]:
    """The rows that are the sum of those since the last such row, or a first that sums up all."""
    values, start = np.nan_to_num(values), 0
    found: list[int] = []
    sums = np.cumsum(np.vstack([0 * values[0], values]), axis=0)

    def equal(rows: np.ndarray, totals: np.ndarray) -> np.ndarray:
        return (np.abs(rows - totals) <= _ROUNDED * np.abs(totals)).all(axis=-1) & totals.any(-1)

    def is_told(at: int) -> bool:
        unlike = [text for text in set(labels) if text != labels[at]]
        named = "total" in labels[at].casefold() or _NAMES.fullmatch(labels[at].strip(" :"))
        repeated = labels.count(labels[at]) > 1 and len(unlike)
        return bool(named or (repeated and _stands_out(labels[at], unlike)))

    if equal(values[0], sums[-1] - values[0]) and (
        is_told(0) or _stands_out(labels[0], labels[1:])
    ):
        return [0]
    while True:
        same = equal(values[start + 2 :], sums[start + 2 : -1] - sums[start])
        hits = start + 2 + np.flatnonzero(same)
        if (at := next(filter(is_told, hits[:_MOST_ROWS].tolist()), None)) is None:
            return found
        found.append(at)
        start = at + 1


def summary_rows(values: np.ndarray, labels: Sequence[str]) -> np.ndarray:
    """Which rows of (row, column) sum up the others. `labels` are all rows', or the last ones'."""
    found = np.zeros(len(values), bool)
    if len(labels) == len(values) > _FEWEST_ABOVE:
        found[_inner_totals(values, labels)] = True
        labels = [text for text, total in zip(labels, found, strict=True) if not total]
    rest = np.flatnonzero(~found)
    found[rest[len(rest) - _last_rows(values[rest], labels) :]] = True
    return found
