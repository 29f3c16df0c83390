"""Numbers that are no values of their column: those outside its bounds, and a table's own codes.

They count as missing from the first step on, so that nothing is learnt or predicted from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Self
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from polars_outliers._arguments import refusal
from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import Domain, fit_domain
from polars_outliers._forest.columns.placeholders import looks_like_code
from polars_outliers._forest.parameters import Bounds
from polars_outliers._frames import require_columns
from polars_outliers._storage.records import record

_MIN_CODE_ROWS = 3
_MAX_CODES = 8  # to try


def checked_bounds(bounds: Bounds | None, schema: pl.Schema) -> Bounds:
    """Check the `bounds` argument against the schema. An open end stays None."""
    if not isinstance(bounds, Mapping | None):
        raise TypeError(refusal("bounds", "a dict or None", bounds))
    require_columns(schema, bounds or {}, "`bounds`")
    checked = dict(bounds or {})
    for name, ends in checked.items():
        is_number, parameter = schema[name].is_numeric(), f"bounds[{name!r}]"
        if not (is_number or schema[name] in (pl.Date, pl.Datetime)):
            raise TypeError(f"`bounds` is for numbers and dates, but {name!r} is {schema[name]}")
        allowed = f"(lowest, highest), each a {'number' if is_number else 'date'} or None"
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        given = [end for end in ends if end is not None] if is_pair else []
        kind = Real | Decimal if is_number else date
        if not (is_pair and all(isinstance(end, kind) for end in given)):
            raise TypeError(refusal(parameter, allowed, ends))
        if not is_number:
            dtype = schema[name]
            checked[name] = _moment(ends[0], time.min, dtype), _moment(ends[1], time.max, dtype)
            given = [end for end in checked[name] if end is not None]
        if given and not given[0] <= given[-1]:
            raise ValueError(refusal(parameter, allowed, ends))
    return checked


def _moment(end: date | None, hour: time, dtype: pl.DataType) -> date | None:
    """Return a bound in its column's terms: a date spans its whole day, on the column's clock."""
    if end is None or not isinstance(dtype, pl.Datetime):
        return end.date() if isinstance(end, datetime) else end
    end = end if isinstance(end, datetime) else datetime.combine(end, hour)
    if end.tzinfo and not dtype.time_zone:
        raise TypeError(f"`bounds` has {end}, with a time zone, for a column that has none")
    zone = dtype.time_zone
    return end.replace(tzinfo=ZoneInfo(zone)) if zone and not end.tzinfo else end


@record("validity", "bounds code_columns codes")
@dataclass(frozen=True)
class Validity:
    """`bounds` is of shape (n_checked, 2). Each of `codes` stands for no value in its column."""

    bounds: Floats
    code_columns: Indices
    codes: Floats

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, sample: Floats, schema: Mapping[str, pl.DataType], bounds: Bounds) -> Self:
        """Seek codes in a sample, of shape (n_checked, n_rows), of the columns in `schema`."""
        ends = np.array([bounds.get(name, (None, None)) for name in schema], float).reshape(-1, 2)
        ends = np.where(np.isnan(ends), [-np.inf, np.inf], ends)
        # As a Float32, 0.1 is a little more than 0.1.
        is_single = np.array([dtype == pl.Float32 for dtype in schema.values()], bool)
        single = np.where(is_single[:, None], ends.astype(np.float32), ends)
        ends = np.c_[np.minimum(ends, single)[:, 0], np.maximum(ends, single)[:, 1]]
        sample = np.where(np.isinf(sample), np.nan, sample)
        # A frequent code spoils the measure of its column, so each candidate is left out in turn.
        extremes = np.array([np.fmin.reduce(sample, axis=1), np.fmax.reduce(sample, axis=1)])
        is_repeated = (sample == extremes[..., None]).sum(axis=2) >= _MIN_CODE_ROWS
        values, counts = np.unique(extremes[is_repeated & (extremes != 0)], return_counts=True)
        found: list[tuple[int, float]] = []
        for code in values[counts > 1][np.argsort(-counts[counts > 1])[:_MAX_CODES]].tolist():
            columns = np.flatnonzero((extremes == code).any(axis=0))
            is_code = sample[columns] == code
            domain = fit_domain(np.where(is_code, np.nan, sample[columns]))
            held = np.where(is_code, code, np.nan)
            marked = shared_codes(held, standardized := domain.standardized(held), domain)
            if marked.any(axis=0).sum() >= _MIN_CODE_ROWS:
                is_outside = domain.is_out_of_range(standardized).any(axis=1)
                found += [(column, code) for column in columns[is_outside]]
        code_columns, codes = np.reshape(found, (-1, 2)).T
        return cls(ends, code_columns.astype(np.int64), codes)

    def is_out_of_bounds(self, values: Floats, columns: Indices) -> Mask:
        """Mark the values that the user has ruled out. `columns` broadcasts with them."""
        return (values < self.bounds[columns, 0]) | (values > self.bounds[columns, 1])  # type: ignore[no-any-return]

    def take_out(self, numbers: Floats) -> tuple[Indices, Indices, Floats]:
        """Put NaN in place of the invalid numbers. Return their columns, rows and values."""
        is_restricted = np.isfinite(self.bounds).sum(axis=1) > 0
        is_restricted[self.code_columns] = True
        columns = np.flatnonzero(is_restricted)
        is_invalid = self.is_out_of_bounds(numbers[columns], columns[:, None])
        for column, code in zip(self.code_columns, self.codes, strict=True):
            is_invalid[columns.searchsorted(column)] |= numbers[column] == code
        places, rows = np.nonzero(is_invalid)
        cells = columns[places], rows
        values, numbers[cells] = numbers[cells], np.nan
        return *cells, values


def shared_codes(values: Floats, standardized: Floats, domain: Domain) -> Mask:
    """Mark each value that its row holds beyond a wide gap in two columns of unlike size.

    No true value turns up in unrelated measurements at once, but zero: a closed shop sells nothing.
    `values` is of shape (n_columns, n_rows).
    """
    is_apart, marked = domain.is_beyond_gap(standardized), np.zeros(values.shape, bool)
    if not len(rows := np.flatnonzero(is_apart.sum(axis=0) > 1)):
        return marked
    held = np.where(is_apart[:, rows] & (values[:, rows] != 0), values[:, rows], np.nan)
    ordered = np.sort(held, axis=0)
    code = np.fmin.reduce(np.where(ordered[1:] == ordered[:-1], ordered[1:], np.nan))
    lowest = np.where(held == code, domain.centre + domain.spread, np.inf).min(axis=0)
    highest = np.where(held == code, domain.centre - domain.spread, -np.inf).max(axis=0)
    # Beside other far values it may be chance, as real and nominal prices meet in a base year.
    is_alone = looks_like_code(code) | ~((held == held) & (held != code)).any(axis=0)
    marked[:, rows] = (values[:, rows] == code) & (lowest < highest) & is_alone
    return marked & domain.is_out_of_range(standardized)
