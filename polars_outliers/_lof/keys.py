"""Group keys: numbering them, and finding those of new data among a model's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import DATES, NUMBERS, TEXT, kind_of, nanoseconds


def _side_by_side(keys: Sequence[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({str(index): key for index, key in enumerate(keys)})


def group_numbers(keys: Sequence[pl.Series]) -> Array | None:
    """Give rows with equal keys one number, below the number of rows. Null is a key too."""
    if not keys or keys[0].is_empty():
        return None
    only = keys[0].alias("").to_physical()
    if len(keys) == 1 and only.dtype.is_integer() and not only.has_nulls():
        low, high = cast(int, only.min()), cast(int, only.max())
        if high - low < len(only) and max(-low, high) < 2**63:
            return np.asarray(only.cast(pl.Int64).to_numpy() - low, np.uint32)
    frame = _side_by_side(keys)
    leaders = frame.with_row_index().select(pl.col("index").first().over(frame.columns))
    rows = leaders.to_series().to_numpy()
    is_leader = rows == np.arange(len(rows), dtype=rows.dtype)
    numbers: Array = (np.cumsum(is_leader, dtype=np.uint32) - 1).take(rows)
    return numbers


@record("key", "name kind fractional values")
@dataclass(frozen=True, eq=False)
class Key:
    """A key column's value in each group: text, floats, or integers (times in nanoseconds)."""

    name: str
    kind: str
    fractional: bool
    values: list[Any]

    @classmethod
    def of(cls, name: str, series: pl.Series) -> Key:
        """Describe the column that holds each group's key."""
        if (kind := kind_of(series.dtype)) is None:
            raise TypeError(f"`by` needs text, numbers or times, but {name!r} is {series.dtype}")
        key = cls(name, kind, series.dtype.is_float() or series.dtype.is_decimal(), [])
        key.values.extend(key.plain(series).to_list())
        return key

    @property
    def dtype(self) -> pl.DataType:
        return (
            pl.String() if self.kind == TEXT else pl.Float64() if self.fractional else pl.Int128()
        )

    def label(self, group: int) -> str:
        """Write a group's key for people."""
        value = self.values[group]
        if value is None or self.kind in (TEXT, NUMBERS):
            return "null" if value is None else str(value)
        time = timedelta(microseconds=value // 1000)
        return str(datetime(1970, 1, 1) + time if self.kind in DATES else time).removesuffix(
            " 00:00:00"
        )

    def plain(self, series: pl.Series) -> pl.Series:
        """Return a column in the form of `values`; null where it has no equal in that form."""
        if series.null_count() == len(series):
            return pl.Series(dtype=self.dtype).extend_constant(None, len(series))
        if series.dtype.is_temporal():
            return nanoseconds(series).cast(self.dtype)
        plain = series.cast(self.dtype, strict=False)
        if self.kind == NUMBERS and not self.fractional and series.dtype.is_numeric():
            return plain.set(plain.cast(series.dtype).ne_missing(series), None)
        return plain


@record("group_index", "keys")
@dataclass(frozen=True, eq=False)
class GroupIndex:
    """The keys of a model's groups, in the order of their numbers."""

    keys: list[Key]

    @cached_property
    def _table(self) -> pl.DataFrame:
        keys = [pl.Series(key.values, dtype=key.dtype) for key in self.keys]
        return _side_by_side(keys).with_row_index("group")

    def find(self, frame: pl.DataFrame) -> Array | None:
        """Return the number of each row's group, or -1 for a group that the model has not seen."""
        if not self.keys:
            return None
        given = [series_of(frame, key.name) for key in self.keys]
        plain = _side_by_side([key.plain(s) for key, s in zip(self.keys, given, strict=True)])
        found = plain.join(
            self._table, plain.columns, "left", nulls_equal=True, maintain_order="left"
        )
        groups = found["group"].cast(pl.Int64).fill_null(-1).to_numpy(writable=True)
        for before, after in zip(given, plain, strict=True):
            if after.null_count() > before.null_count():
                groups[(after.is_null() & before.is_not_null()).to_numpy()] = -1
        return groups
