"""Dates and times as days since the first of them."""

import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from gdjax.errors import Error
from gdjax.tables.cells import CLOCK, DATE, DURATION, MISSING

_DAY = pd.Timedelta(days=1)
_NO_DATE = pd.Timestamp("1970-01-01", tz="UTC")  # the day of a time that has none


def _kind(origin: str) -> str:
    """An origin is a date, a time of day, or "0" for durations, which have a zero of their own."""
    return "dates" if "-" in origin else "times of day" if ":" in origin else "durations"


def _moment(origin: str) -> pd.Timestamp:
    if _kind(origin) == "dates":
        return pd.Timestamp(origin, tz="UTC")
    return _NO_DATE + pd.Timedelta(origin)


def share_origins(x: dict[str, np.ndarray], origins: dict[str, str]) -> None:
    """Move variables of one kind to the first one's origin, so that their differences hold."""
    firsts: dict[str, str] = {}
    for name, own in origins.items():
        origins[name] = firsts.setdefault(_kind(own), own)
        x[name] = x[name] + (_moment(own) - _moment(origins[name])) / _DAY


def holds_times(values: np.ndarray) -> bool:
    if values.dtype.kind not in "OUS":
        return values.dtype.kind in "Mm"
    filled = (
        str(v).strip() for v in values.flat if str(v).lower() not in {*MISSING, "none", "nat"}
    )
    first = next(filled, "")
    return bool(DATE.fullmatch(first))


def _clock_times(texts: pd.Series, where: Callable[[int], str]) -> pd.Series:
    parts = texts.str.lower().str.replace(",", ".").str.extract(r"(\d+):(\d+):?([\d.]*) ?([ap]?)")
    hours, minutes, seconds = (pd.to_numeric(parts[at].replace("", "0")) for at in range(3))
    hours = hours.where(parts[3] == "", hours % 12 + 12 * (parts[3] == "p"))
    steps = hours.dropna().diff()
    for at in steps.index[steps < -12][:1]:
        raise Error(f"{where(at)}: {texts[at]!r} may be on the next day. Add the dates.", "data")
    if (parts[3] == "").all() and hours.between(1, 12).all():
        for at in steps.index[steps < -5][:1]:
            raise Error(f"{where(at)}: {texts[at]!r} may be past noon. Add AM or PM.", "data")
    return _NO_DATE + pd.to_timedelta((hours * 60 + minutes) * 60 + seconds, unit="s")


def _dates(texts: pd.Series, where: Callable[[int], str]) -> pd.Series:
    def read(**settings: Any) -> pd.Series:
        with warnings.catch_warnings(action="ignore"):  # that a date overrules `dayfirst`
            return pd.to_datetime(texts, utc=True, errors="coerce", **settings)

    numeric = texts.str.extract(r"^(\d\d?)([-/.])(\d\d?)[-/.]").dropna()
    if numeric.empty:
        iso = read(format="ISO8601")
        return iso if iso.count() == texts.count() else read(format="mixed")
    first, second = (pd.to_numeric(numeric[at]) > 12 for at in (0, 2))
    if first.any() and second.any():
        day = f"{texts[first.idxmax()]!r} the day. Write dates as 2024-01-31."
        at = second.idxmax()
        raise Error(f"{where(at)}: {texts[at]!r} has the month first, and {day}", "data")
    day_first = first.any() or (not second.any() and (numeric[1] == ".").all())
    times = read(format="mixed", dayfirst=bool(day_first))
    if not day_first and not second.any() and len(numeric.drop_duplicates()) > 1:
        at = numeric.index[0]
        cause = f"{where(at)}: in dates like {texts[at]!r}, day and month are ambiguous."
        raise Error(f"{cause} Write them as 2024-01-31.", "data")
    if texts.str.contains(r"^\d\d?[-/.]\d\d?[-/.]\d\d(?!\d)").all():
        span, other = (t.max() - t.min() for t in (times, read(format="mixed", yearfirst=True)))
        if span > 50 * 365 * _DAY or other < span / 2:
            at = numeric.index[0]
            cause = f"{where(at)}: in dates like {texts[at]!r}, the year is ambiguous."
            raise Error(f"{cause} Write them as 2024-01-31.", "data")
    return times


def to_days(
    values: np.ndarray, where: Callable[[int], str], origin: str | None = None
) -> tuple[np.ndarray, str]:
    """Days since `origin`, or else since the first value; and that origin. A gap is NaN."""
    series, kind = pd.Series(values.ravel()), "dates"
    if values.dtype.kind == "m":
        times, kind = _NO_DATE + series, "durations"
    elif values.dtype.kind == "M":
        times = series.dt.tz_localize("UTC")
    else:
        texts = series.dropna().map(str).str.strip()
        texts = texts[~texts.str.lower().isin(MISSING)]
        for at in texts.index[~texts.map(DATE.fullmatch).astype(bool)][:1]:
            raise Error(f"{where(at)}: {texts[at][:60]!r} is not a date or a time.", "data")
        try:
            if texts.str.fullmatch(CLOCK, flags=re.I).all():
                times, kind = _clock_times(texts, where), "times of day"
            elif texts.str.fullmatch(DURATION, flags=re.I).all():
                times, kind = _NO_DATE + pd.to_timedelta(texts, errors="coerce"), "durations"
            else:
                times = _dates(texts, where)
        except (OverflowError, pd.errors.OutOfBoundsTimedelta, pd.errors.OutOfBoundsDatetime):
            raise Error(f"{where(texts.index[0])}: the times are out of range.", "data") from None
        for at in times.index[times.isna()][:1]:
            raise Error(f"{where(at)}: there is no such date as {texts[at][:60]!r}.", "data")
        times = times.reindex(series.index)
    if not times.count():
        return np.full(values.shape, np.nan), origin or ""
    if origin is None:
        first = times.dropna().iloc[0]
        of_day = str(first - _NO_DATE).removeprefix("0 days ")
        origin = {"durations": "0", "times of day": of_day}.get(kind, str(first.tz_localize(None)))
    elif _kind(origin) != kind:
        raise Error(f"x was fitted as {_kind(origin)}, and is now {kind}.", "x")
    return ((times - _moment(origin)) / _DAY).to_numpy(float).reshape(values.shape), origin
