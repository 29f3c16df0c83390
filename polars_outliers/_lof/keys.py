"""Group keys: numbering them, and finding those of new data among a model's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, pick
from polars_outliers._frames import numbered, series_of
from polars_outliers._storage.records import record
from polars_outliers._types import DATES, NUMBERS, TEXT, kind_of, nanoseconds


def group_numbers(keys: Sequence[pl.Series]) -> Array | None:
    """Give rows with equal keys one number, below the number of rows. Null is a key too."""
    if not keys or keys[0].is_empty():
        return None
    only = keys[0].alias("").to_physical()
    if len(keys) == 1 and only.dtype.is_integer() and not only.has_nulls():
        low, high = cast(int, only.min()), cast(int, only.max())
        if high - low < len(only) and max(-low, high) < 2**63:
            return np.asarray(only.cast(pl.Int64).to_numpy() - low, np.uint32)
    frame = numbered(keys)
    leaders = frame.with_row_index().select(pl.col("index").first().over(frame.columns))
    rows = leaders.to_series().to_numpy()
    is_leader = rows == np.arange(len(rows), dtype=rows.dtype)
    return pick(np.cumsum(is_leader, dtype=np.uint32) - 1, rows)


def distinct(keys: Sequence[pl.Series]) -> tuple[Array, Array]:
    """Return the first row of each group, and group numbers that skip none."""
    numbers = cast(Array, group_numbers(keys))
    _, firsts, numbers = np.unique(numbers, return_index=True, return_inverse=True)
    return firsts, numbers.astype(np.uint32)


@record("key", "name kind scale rounded values")
@dataclass(frozen=True, eq=False)
class Key:
    """A key column's value in each group.

    Values are text, floats if `scale` is None, or else integers in units of `10**-scale`; times
    are in nanoseconds. A type that has no kind is written as text, and its `kind` is the type's
    own name. `rounded` floats may stand for longer numbers.
    """

    name: str
    kind: str
    scale: int | None
    rounded: bool
    values: list[Any]

    @classmethod
    def of(cls, name: str, series: pl.Series) -> Self:
        """Describe the column that holds each group's key."""
        if (dtype := series.dtype) == pl.Object:
            raise TypeError(f"a model cannot store Python objects, which the key {name!r} holds")
        kind = kind_of(dtype) or str(dtype)
        return cls(name, kind, _scale_of(dtype), False, _plain(series).to_list())

    @cached_property
    def dtype(self) -> pl.DataType:
        """The type that holds `values`."""
        if self.scale is None:
            return pl.Float64()
        known = [value for value in self.values if value is not None]
        if known and isinstance(known[0], str):
            return pl.String()
        return pl.UInt128() if max(known, default=0) >= 2**127 else pl.Int128()

    def label(self, group: int) -> str:
        """Write a group's key for people."""
        value = self.values[group]
        if value is None or isinstance(value, str | float):
            return "null" if value is None else str(value)
        if self.kind == NUMBERS:
            return f"{Decimal(f'{value}e-{self.scale}'):f}"
        time = timedelta(microseconds=value // 1000)
        text = str(datetime(1970, 1, 1) + time if self.kind in DATES else time)
        return text.removesuffix(" 00:00:00")

    def convert(self, series: pl.Series) -> pl.Series:
        """Return a column in the form of `values`; null where it has no equal in that form."""
        if series.null_count() == len(series):
            return pl.Series(dtype=self.dtype).extend_constant(None, len(series))
        if self.rounded:
            return series.cast(pl.Float64)
        if _scale_of(series.dtype) == self.scale:
            return _plain(series).cast(self.dtype, strict=False)
        # Polars' casts between floats, integers and decimals would round.
        firsts, numbers = distinct([series])
        equals = [self._equal_of(number) for number in series.gather(firsts)]
        return pl.Series(equals, dtype=self.dtype, strict=False).gather(numbers)

    def _equal_of(self, number: float | Decimal | None) -> float | None:
        if number is None or not math.isfinite(number):
            return None
        if self.scale is None:
            return float(number) if _as_written(float(number)) == _as_written(number) else None
        units = _as_written(number) * 10**self.scale
        return int(units) if units.denominator == 1 and -(2**127) <= units < 2**128 else None


def _scale_of(dtype: pl.DataType) -> int | None:
    return None if dtype.is_float() else dtype.scale if isinstance(dtype, pl.Decimal) else 0


def _as_written(number: float | Decimal) -> Fraction:
    """Return a number's exact value; for a float with a fraction, that of its shortest decimal."""
    is_fraction = isinstance(number, float) and not number.is_integer()
    return Fraction(repr(number) if is_fraction else number)


def _plain(series: pl.Series) -> pl.Series:
    """Return a column as text, floats or integers, with equal values only where it had them."""
    dtype = series.dtype
    if dtype.is_temporal():
        return nanoseconds(series)
    if kind_of(dtype) == NUMBERS:
        return series.cast(pl.UInt8) if dtype == pl.Boolean else series.to_physical()
    return series.cast(pl.String) if kind_of(dtype) == TEXT else _as_text(series)


def _as_text(series: pl.Series) -> pl.Series:
    """Write the values of one type so that no two read alike."""
    series, dtype = series.alias(""), series.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _as_text(series.ext.storage())
    if isinstance(dtype, pl.Struct):
        fields = numbered([_as_text(f).fill_null("null") for f in series.struct.unnest()])
        joined = fields.select(pl.concat_str(pl.all(), separator=", ")).to_series()
        return ("{" + joined + "}").set(series.is_null(), None)
    if isinstance(dtype, pl.List):
        items = pl.element().map_batches(_as_text, pl.String, is_elementwise=True)
        return "[" + series.list.eval(items.fill_null("null")).list.join(", ") + "]"
    if dtype.is_nested():
        return _as_text(series.arr.to_list() if dtype == pl.Array else series.map.entries())
    if dtype == pl.Binary:
        return "0x" + series.bin.encode("hex")
    if kind_of(dtype) == TEXT:
        return '"' + series.cast(pl.String).str.replace_all('"', '""', literal=True) + '"'
    return series.to_physical().cast(pl.String).replace("-0.0", "0.0")


@record("group_index", "keys")
@dataclass(frozen=True, eq=False)
class GroupIndex:
    """The keys of a model's groups, in the order of their numbers."""

    keys: list[Key]

    @cached_property
    def _table(self) -> pl.DataFrame:
        table = numbered(pl.Series(key.values, dtype=key.dtype) for key in self.keys)
        # Groups whose keys were rounded to one float can no longer be told apart.
        return table.with_row_index("group").filter(table.is_unique())

    def find(self, frame: pl.DataFrame) -> Array | None:
        """Return the number of each row's group, or -1 for a group that the model has not seen."""
        if not self.keys:
            return None
        given = [series_of(frame, key.name) for key in self.keys]
        plain = numbered([key.convert(s) for key, s in zip(self.keys, given, strict=True)])
        on = plain.columns
        found = plain.join(self._table, on, "left", nulls_equal=True, maintain_order="left")
        groups = found["group"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)
        for before, after in zip(given, plain, strict=True):
            if after.null_count() > before.null_count():
                groups[(after.is_null() & before.is_not_null()).to_numpy()] = -1
        return groups
