"""Polars columns as positions, with no digit lost."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._lof.decimals import to_units
from polars_outliers._lof.groups import Points
from polars_outliers._storage.records import record
from polars_outliers._types import nullable, unit_of

_EXACT_IN_FLOAT = 2**51


def check_type(name: str, dtype: pl.DataType) -> None:
    """Refuse a column whose values have no distances."""
    if not (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null):
        hint = "; parse it first, as with `.cast(pl.Float64)`" if dtype == pl.String else ""
        raise TypeError(f"lof1d needs numbers, dates or times, but {name!r} is {dtype}{hint}")


def _floats(series: pl.Series) -> Points:
    values = series.to_numpy()
    return Points(values.astype(np.float64, copy=False), 32 if values.dtype == np.float32 else 64)


def _bounds(integers: pl.Series) -> tuple[int, int]:
    return cast(int, integers.min()), cast(int, integers.max())


def _offsets(integers: pl.Series, origin: int) -> Array:
    """Return `integers - origin` as int64, or as Python integers where that is too narrow."""
    low, high = _bounds(integers)
    if low - origin < -(2**63) or high - origin >= 2**63:
        return np.array([value - origin for value in integers.to_list()], object)
    # Arithmetic that wraps around at 64 bits is exact, as the result fits.
    wrapped = integers.to_frame().select(pl.first().cast(pl.UInt64, wrap_numerical=True))
    offsets: Array = wrapped.to_series().to_numpy() - np.uint64(origin % 2**64)
    return offsets.view(np.int64)


@record("axis", "kind unit_text origin")
@dataclass(frozen=True)
class Axis:
    """How a column's values became positions: `value / unit - origin`.

    `kind` is "float" for a float column, "narrow" for integers that floats hold exactly once
    centred, and "wide" for the rest.
    """

    kind: str
    unit: str = "1"
    origin: int = 0

    def value(self, positions: Array) -> Array:
        """Undo `locate`, roughly."""
        return (positions + float(self.origin)) * float(Fraction(self.unit))

    def locate(self, series: pl.Series) -> Points:
        """Place a column of finite values on this axis, whatever its own type and unit."""
        if self.kind == "float":
            return _floats(series if series.dtype.is_float() else series.cast(pl.Float64))
        unit = Fraction(self.unit)
        if series.dtype.is_float():
            points, places = _floats(series), np.array([round(-math.log10(unit))])
            units = to_units(points.positions, places, points.float_bits == 32)
            return Points(units - float(self.origin))
        if series.dtype == pl.Boolean:
            series = series.cast(pl.UInt8)
        ratio, integers = unit_of(series.dtype) / unit, series.to_physical()
        if ratio == 1:
            offsets = _offsets(integers, self.origin)
            return Points(offsets if self.kind == "wide" else offsets.astype(np.float64))
        origin, rest = divmod(self.origin * ratio.denominator, ratio.numerator)
        offsets = _offsets(integers, origin)
        if self.kind == "wide":
            return Points((offsets.astype(object) * ratio.numerator - rest) // ratio.denominator)
        return Points((offsets.astype(np.float64) * ratio.numerator - rest) / ratio.denominator)


def place(series: pl.Series) -> tuple[Points, Axis]:
    """Return the positions of a column of finite values, and their axis."""
    if series.dtype.is_float():
        return _floats(series), Axis("float")
    unit, integers = unit_of(series.dtype), series.alias("").to_physical()
    low, high = _bounds(integers)
    if high - low >= _EXACT_IN_FLOAT and isinstance(series.dtype, pl.Decimal):
        # Decimals often carry many zeros. Without them, most fit in a float.
        probes = integers.gather_every(len(integers) // 1000 + 1)
        common = str(math.gcd(10**series.dtype.scale, *probes))
        step = 10 ** (len(common) - len(common.rstrip("0")))
        steps = pl.Series([step], dtype=pl.Int128)
        if step > 1 and (integers % steps == 0).all():
            integers, unit, low, high = integers // steps, unit * step, low // step, high // step
    origin = 0 if max(-low, high) < _EXACT_IN_FLOAT else (low + high + 1) // 2
    offsets = _offsets(integers, origin)
    if max(origin - low, high - origin) < _EXACT_IN_FLOAT:
        return Points(offsets.astype(np.float64)), Axis("narrow", str(unit), origin)
    return Points(offsets), Axis("wide", str(unit), origin)


@np.errstate(all="ignore")
def score_finite(
    series: pl.Series, groups: Array | None, score: Callable[[pl.Series, Array | None], Array]
) -> pl.Series:
    """Score the finite values. An infinite one scores infinity, and null or NaN null."""
    # A sum is the quickest proof that all are finite.
    finite = not series.dtype.is_float() or math.isfinite(series.sum())
    if finite and not series.has_nulls() and len(series):
        return nullable(score(series, groups), series.name)
    name, series = series.name, series.alias("")
    if finite:
        scores, usable = np.full(len(series), np.nan), series.is_not_null()
        rows = usable.arg_true().to_numpy()
    else:
        scores = np.abs(series.to_numpy(), dtype=float)  # infinity and NaN stay
        usable, rows = pl.Series(mask := scores < np.inf), np.flatnonzero(mask)
    if len(rows):
        scores[rows] = score(series.filter(usable), None if groups is None else groups[rows])
    return nullable(scores, name)
