"""A fit's values as printed tables: a row a parameter, and a row a group or a peak."""

import numpy as np

from gdjax.fitting.fit_result import Fit
from gdjax.fitting.listing import listing, of_each
from gdjax.fitting.result import FitResult
from gdjax.report.summary import TextTable, number, with_error

MOST_ROWS, _MOST_TWINS, _WIDTH = 36, 3, 96


def _texts(value: float, error: float, noisy: bool | np.bool_) -> tuple[str, str]:
    """An exact fit's errors are rounding, and say nothing of its digits."""
    return with_error(value, error) if noisy else (number(value), with_error(value, error)[1])


def tabled(fit: FitResult) -> list[str]:
    """The names that have one number for each group, or for each peak."""
    about, values = fit.description, fit.params | fit.derived
    of_peaks = isinstance(about.spec, dict) and about.spec["name"] == "peaks"
    count = len(fit.groups) or (of_peaks and np.size(values["center"]))
    own = of_each(fit) if fit.groups else values
    return [n for n, value in values.items() if np.shape(value) == (count,) and n in own]


def by_row(fit: FitResult) -> list[TextTable]:
    """Side by side as far as a line goes."""
    if not (names := tabled(fit)):
        return []
    values, found = fit.params | fit.derived, fit.estimates
    labels = fit.groups or range(len(values[names[0]]))
    rows, many = range(min(len(labels), MOST_ROWS)), np.ndim(fit.dof) > 0
    bound = fit.description.layout.unflatten(found.at_bound if many else found.at_bound[0])

    def cell(name: str, at: int) -> str:
        value, error = values[name][at], fit.stderr[name][at]
        if np.isnan(value):
            return ""
        if name in bound and bound[name][at]:
            return f"{number(value, 4)} (at a bound)"
        if many and not found.success[at]:
            return number(value, 3)
        text, spread = _texts(value, error, found.has_noise[at * many])
        return f"{text} ± {spread}" if spread and error else text

    columns = [[name, *(cell(name, at) for at in rows)] for name in names]
    if many:
        columns.append(["RSS", *("" if np.isnan(v) else number(v, 5) for v in found.rss[rows])])
        failed = ["" if found.success[at] else str(fit.status[at]) for at in rows]
        columns += [["", *failed]] * any(failed)
    first = [
        fit.description.data.by if fit.groups else "peak",
        *(str(labels[at])[:40] for at in rows),
    ]
    parts = [[first]]
    for column in columns:
        if (
            column[0]
            and parts[-1][1:]
            and sum(max(map(len, c)) + 2 for c in (*parts[-1], column)) > _WIDTH
        ):
            parts.append([first])
        parts[-1].append(column)
    omitted = f"and {len(labels) - len(rows):,} more" * (len(labels) > len(rows))
    grids = ([list(row) for row in zip(*part, strict=True)] for part in parts)
    return [TextTable(head, body, frozenset({0}), omitted) for head, *body in grids]


def by_parameter(fit: FitResult) -> list[TextTable]:
    """What `by_row` leaves out."""
    about, table, apart = fit.description, listing(fit), set(tabled(fit))
    values = fit.params | fit.derived | about.single.fixed
    sizes = [np.size(value) for value in values.values()]
    shown = np.flatnonzero(np.repeat([name not in apart for name in values], sizes))
    # Single numbers come before the entries of arrays, where there is no room for all.
    kept = np.sort(shown[np.argsort(np.repeat(sizes, sizes)[shown] > 1, kind="stable")[:MOST_ROWS]])
    twins = fit.find_twins()[:_MOST_TWINS] if isinstance(fit, Fit) else np.empty((0, 0))
    standardized, rows = about.standardize and isinstance(fit, Fit), []
    places = {name: at for at, name in enumerate(fit.names)} if len(twins) or standardized else {}
    for at in kept:
        name = table["parameter"][at]
        error = table["stderr"][at]
        noisy = fit.estimates.has_noise.any()
        place = places.get(name)
        more = [""] * (standardized + len(twins))
        if place is not None:
            more = [number(fit.estimates.point[0, place])] * standardized
            more += [
                _texts(twin, error * min(1, abs(twin / table["value"][at])), noisy)[0]
                for twin in twins[:, place]
            ]
        rows.append([name, *_texts(table["value"][at], error, noisy), *more, table["note"][at]])
    header = [
        "parameter",
        "value",
        "stderr",
        *["standardized"] * standardized,
        *["twin"] * len(twins),
        "",
    ]
    omitted = f"and {len(shown) - len(kept):,} more" * (len(shown) > len(kept))
    return [TextTable(header, rows, frozenset({0, len(header) - 1}), omitted)] * bool(rows)
