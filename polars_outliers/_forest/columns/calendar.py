"""The calendar of a column of times, as categories: hour, weekday, day, month and week.

As levels they can follow any daily or yearly shape, in the linear stage as well as in the trees,
and one that the reference never saw, such as July after a winter, is known to be unseen.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._forest.columns.meanings import Meaning, digit_fields
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import NUMBERS, kind_of, to_floats

_HOUR, _DAY = 3_600, 86_400
_MAX_SECONDS = 1e15
_N_VALUES = 52  # no part has more
_MIN_ROWS_PER_LEVEL = 3
# The days that the data must span. In fewer, a level would only stand for a period.
_MIN_SPAN = {"hour": 2, "weekday": 20, "hour by weekend": 27, "day": 85, "month": 330, "week": 700}
_FINE = ("hour by weekend", "day", "week")  # data may lack a level by chance, so it counts as null


@record("calendar_feature", "name kind zone meaning part levels")
@dataclass(frozen=True)
class CalendarFeature:
    """One `part` of the times in column `name`, on the clock of `zone` if they have one.

    Numbers that stand for times have a `meaning`.
    """

    name: str
    kind: str
    zone: str | None
    meaning: Meaning | None
    part: str
    levels: list[int]

    def encode(self, frame: pl.DataFrame) -> Indices:
        """Return each row's level, with the codes of `CategoryFeature` for null and unseen ones."""
        seconds = _seconds(series_of(frame, self.name), self.zone, self.meaning)
        codes = np.full(_N_VALUES + 1, len(self.levels) if self.part in _FINE else UNSEEN)
        codes[self.levels], codes[_N_VALUES] = np.arange(len(self.levels)), len(self.levels)
        return codes.take(_part(seconds, self.part, self.meaning))


def calendar_of(name: str, sample: pl.Series, meaning: Meaning | None) -> list[CalendarFeature]:
    """Return the parts of a column that vary, and that come round often enough to be learnt."""
    form = meaning.kind if meaning else sample.dtype.base_type()
    spans = dict(_MIN_SPAN)
    if meaning and form == "part" and meaning.form in ("hour", "weekday", "month"):
        spans = {str(meaning.form): 0}
    elif form in (pl.Time, "clock"):
        spans = {"hour": 0}
    elif form not in (pl.Date, pl.Datetime, "digits", "ticks"):
        return []
    zone = getattr(sample.dtype, "time_zone", None)
    seconds = _seconds(sample, zone, meaning)
    times = np.unique(seconds[~np.isnan(seconds)])
    if len(times) < 2:
        return []
    first, last = np.quantile(times, [0.01, 0.99])  # a stray date spans nothing
    if np.ptp(times // _HOUR % 24) == 0:
        spans.pop("hour by weekend", None)
    if np.median(np.diff(times)) >= 28 * _DAY:  # the weekday of each month's first says nothing
        spans = {part: days for part, days in spans.items() if part == "month"}
    kind, features = kind_of(sample.dtype) or NUMBERS, []
    for part, days in spans.items():
        levels = np.setdiff1d(_part(times, part, meaning), _N_VALUES).tolist()
        is_filled = 1 < len(levels) <= sample.count() / _MIN_ROWS_PER_LEVEL
        if is_filled and last - first >= days * _DAY:
            features.append(CalendarFeature(name, kind, zone, meaning, part, levels))
    return features


@np.errstate(invalid="ignore")
def _seconds(series: pl.Series, zone: str | None, meaning: Meaning | None) -> Floats:
    """Return seconds since 1970 on the local clock, or NaN. A calendar part stays as it is."""
    if meaning is None:
        if zone and isinstance(series.dtype, pl.Datetime):
            series = series.dt.convert_time_zone(zone).dt.replace_time_zone(None)
        values = np.floor(to_floats(series) / 1e9 + 1e-6)  # a float's error must not cost an hour
    elif meaning.kind == "digits":
        fields, is_valid = digit_fields(to_floats(series), int(meaning.form or 0))
        year, month, *finer = (np.where(is_valid, field, 1) for field in fields)
        day, hour = finer[0] if finer else 1, finer[1] if finer[1:] else 0
        months = ((year - 1970) * 12 + month - 1).astype(np.int64).view("M8[M]")
        days = months.astype("M8[D]").view(np.int64) + day - 1
        values = np.where(is_valid, days * _DAY + hour * _HOUR, np.nan)
    elif meaning.kind == "clock":
        values = to_floats(series) // 100 * _HOUR
    else:
        values = to_floats(series) // (int(meaning.form or 1) if meaning.kind == "ticks" else 1)
    return np.where(np.abs(values) < _MAX_SECONDS, values, np.nan)


def _part(seconds: Floats, part: str, meaning: Meaning | None) -> Indices:
    """Return the part of each time, or `_N_VALUES` where there is none."""
    whole = np.where(np.isnan(seconds), 0, seconds).astype(np.int64)
    days = whole // _DAY
    if meaning and meaning.kind == "part":
        values = whole
    elif part == "hour":
        values = whole // _HOUR % 24
    elif part == "hour by weekend":
        values = whole // _HOUR % 24 + 24 * ((days + 3) % 7 >= 5)  # day 0 was a Thursday
    elif part == "weekday":
        values = days % 7
    elif part == "week":
        values = _days_into(days, "Y").clip(max=363) // 7
    elif part == "day":  # a month's end is one level, however long the month
        values = np.where(_days_into(days + 1, "M"), _days_into(days, "M"), 30)
    else:
        values = days.view("M8[D]").astype("M8[M]").view(np.int64) % 12
    return np.where(np.isnan(seconds) | (values < 0) | (values > _N_VALUES), _N_VALUES, values)


def _days_into(days: Indices, unit: str) -> Indices:
    """Return the days since the start of the month ("M") or of the year ("Y")."""
    return days - days.view("M8[D]").astype(f"M8[{unit}]").astype("M8[D]").view(np.int64)
