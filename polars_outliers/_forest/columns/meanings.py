"""Numbers that measure nothing: identifiers, parts of dates, and dates written as numbers.

A name alone misleads ("hr" may be a heart rate) and so do values alone (1 to 12 may be a count), so
the weaker the one, the more is asked of the other. A few stray cells change nothing.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.names import Name
from polars_outliers._forest.columns.profile import Distribution, Profile
from polars_outliers._storage.records import record

_NEARLY_ALL = 0.95
_YEARS = (1500, 2200)
_CYCLES = {
    "quarter": (1, 4),
    "month": (1, 12),
    "week": (0, 53),
    "day of the year": (0, 366),
    "weekday": (0, 7),
    "day": (1, 31),
    "hour": (0, 24),
    "minute": (0, 59),
    "second": (0, 59),
}
_DIGIT_FIELDS = ((1900, 2100), (1, 12), (1, 31), (0, 23), (0, 59), (0, 59))  # from year to second
_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)
_UNIX_SECONDS = (1e8, 4.2e9)  # from 1973 to 2103
_RECENT_SECONDS, _DECADE = (1.2e9, 2e9), 3.2e8  # from 2008 to 2033
_MIN_LONG_LABEL = 1e5
_ENDS = (0.025, 0.975)  # the quantiles that bound a column's range
_LATE = 0.55  # of a cycle; a quarter of its cells lie later
# The middle half takes 53% of the range if values are even, and 34% under a bell curve.
_MIN_FLAT_MIDDLE, _MIN_FLAT_VALUES = 0.42, 20
_MIN_MISSING_REPEATS, _CHANCE_PER_REPEAT = 10, 20


@record("meaning", "kind form")
@dataclass(frozen=True)
class Meaning:
    """What a column's numbers stand for.

    A "part" has its name in `form`. A date in "digits" has their number, and one in "ticks" since
    1970 has those in a second.
    """

    kind: Literal["key", "part", "date", "digits", "ticks", "clock"]
    form: str | int | None = None

    @property
    def reason(self) -> str:
        """The words of `skipped`."""
        others = {"key": "integer key", "part": f"calendar part: {self.form}"}
        return others.get(self.kind, "date or time stored as a number")


def meaning_of(name: str, dtype: pl.DataType, profile: Profile) -> Meaning | None:
    """Return what a numeric column with some values stands for, or None for a measurement."""
    words, cells = Name.of(name), profile.distribution()
    is_whole = cells.share(cells.values == np.floor(cells.values)) >= _NEARLY_ALL
    if found := _as_date(words, cells, is_whole) or _as_part(words, cells, is_whole):
        return found
    is_key = is_whole and (
        words.is_key
        or (words.may_be_key and _looks_like_labels(cells, profile.counts))
        or (dtype.is_integer() and not words.is_measure and _counts_rows(profile))
    )
    return Meaning("key") if is_key else None


def _lies_in(cells: Distribution, low: float, high: float) -> bool:
    return cells.share((cells.values >= low) & (cells.values <= high)) >= _NEARLY_ALL


def digit_fields(values: Floats, n_digits: int) -> tuple[list[Floats], Mask]:
    """Split numbers such as 20240105 into year, month and so on; and mark those that make sense."""
    fields: list[Floats] = []
    for _ in range(n_digits // 2 - 2):
        values, field = np.divmod(values, 100)
        fields.insert(0, field)
    fields.insert(0, values)
    fits = [(f >= low) & (f <= high) for f, (low, high) in zip(fields, _DIGIT_FIELDS, strict=False)]
    return fields, np.all(fits, axis=0)


def _as_date(name: Name, cells: Distribution, is_whole: bool) -> Meaning | None:
    if name.is_measure:
        return None
    low, high, median = cells.quantiles(*_ENDS, 0.5)
    is_named = name.may_be_time or name.calendar_part is not None
    if is_whole and (n_digits := len(f"{median:.0f}")) in (6, 8, 10, 12, 14):
        is_valid = digit_fields(cells.values, n_digits)[1]
        # A measurement that hardly varies could pass by chance, but not across a gap in the dates.
        is_telling = is_named or n_digits > 6 or high - low > 100
        if is_telling and cells.share(is_valid) >= _NEARLY_ALL:
            return Meaning("digits", n_digits)
    for ticks in _TICKS_PER_SECOND if median > _UNIX_SECONDS[0] else ():
        first, last = _UNIX_SECONDS if is_named else _RECENT_SECONDS
        is_telling = is_named or (is_whole and high - low < _DECADE * ticks)
        if is_telling and not name.is_key and _lies_in(cells, first * ticks, last * ticks):
            return Meaning("ticks", ticks)
    if name.is_date and (is_whole or _lies_in(cells, *_YEARS)):
        return Meaning("date")
    if is_whole and name.may_be_time and _is_clock(cells) and high > 1200:
        return Meaning("clock")
    return None


def _is_clock(cells: Distribution) -> bool:
    """Spot times of day such as 1745, by the minutes from 60 to 99 that never occur."""
    values = cells.values
    is_valid = (values >= 0) & (values <= 2400) & (values % 100 < 60)
    return len(np.unique(values % 100)) >= 12 and cells.share(is_valid) >= _NEARLY_ALL


def _as_part(name: Name, cells: Distribution, is_whole: bool) -> Meaning | None:
    part = name.calendar_part
    if part == "year" or name.words in [("years",), ("season",), ("time",), ("cohort",)]:
        is_short = part == "year" and is_whole and not name.is_indexed
        is_short &= _lies_in(cells, 0 if name.is_bare else 40, 99)
        if is_short or (_lies_in(cells, *_YEARS) and not name.is_measure):
            return Meaning("part", "year")
    if part is None or part == "year" or not is_whole or name.is_indexed:
        return None
    if part == "day" and not _lies_in(cells, 0, 31) and _is_flat(cells):
        part = "day of the year"
    low, high = _CYCLES[part]
    if name.is_bare and name.words[0] not in ("hr", "mo", "hh", "second"):
        is_part = _lies_in(cells, 0, high)
    else:  # "start_hour" runs through its cycle, where "cigarettes_day" tails off
        is_part = _lies_in(cells, low, high) and cells.quantiles(0.75)[0] > _LATE * high
    return Meaning("part", part) if is_part else None


def _looks_like_labels(cells: Distribution, counts: Indices) -> bool:
    """Tell numbers that were handed out from amounts, which crowd around their usual size."""
    [low] = cells.quantiles(_ENDS[0])
    is_balanced = counts.min() == counts.max() > 1
    are_round = cells.share(cells.values % 100 == 0) > 0.5
    return low >= 0 and not are_round and (low >= _MIN_LONG_LABEL or is_balanced or _is_flat(cells))


def _is_flat(cells: Distribution) -> bool:
    """Tell whether many values spread evenly over their range."""
    low, high, lower, upper = cells.quantiles(*_ENDS, 0.25, 0.75)
    return len(cells.values) >= _MIN_FLAT_VALUES and upper - lower > _MIN_FLAT_MIDDLE * (high - low)


def _counts_rows(profile: Profile) -> bool:
    """Spot a row counter, even a filtered one: it fills its range too well for so few repeats."""
    n_seen, n_repeated = len(profile.values), np.count_nonzero(profile.counts > 1)
    steps = np.diff(np.sort(profile.values))
    if profile.is_complete and len(steps) > 1 and not n_repeated and np.ptp(steps) == 0:
        return True
    lower, upper = profile.distribution().quantiles(0.25, 0.75)
    by_chance = n_seen * min(profile.n_values / (2 * (upper - lower) + 1), 1) / 2
    return bool(by_chance > _MIN_MISSING_REPEATS + _CHANCE_PER_REPEAT * n_repeated)
