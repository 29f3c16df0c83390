"""Polars columns as positions, with no digit lost."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._lof.decimals import read_decimals
from polars_outliers._lof.groups import Points

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6}
_EXACT_IN_FLOAT = 2**51


def check_type(name: str, dtype: pl.DataType) -> None:
    """Refuse a column whose values have no distances."""
    if not (dtype.is_numeric() or dtype.is_temporal() or dtype == pl.Null):
        hint = "; parse it first, as with `.cast(pl.Float64)`" if dtype == pl.String else ""
        raise TypeError(f"lof1d needs numbers, dates or times, but {name!r} is {dtype}{hint}")


def unit_of(dtype: pl.DataType) -> Fraction:
    """Return what 1 means in the type's physical integers; for times, in nanoseconds."""
    if isinstance(dtype, pl.Datetime | pl.Duration):
        return Fraction(_NANOSECONDS[dtype.time_unit])
    if isinstance(dtype, pl.Decimal):
        return Fraction(1, 10**dtype.scale)
    return Fraction(86_400 * 10**9 if dtype == pl.Date else 1)


def _floats(series: pl.Series) -> Points:
    return Points(series.cast(pl.Float64).to_numpy(), 32 if series.dtype == pl.Float32 else 64)


def _bounds(integers: pl.Series) -> tuple[int, int]:
    return cast(int, integers.min() or 0), cast(int, integers.max() or 0)


def _python_integers(integers: pl.Series) -> Array:
    return np.array(integers.to_list(), object)


def _offsets(integers: pl.Series, origin: int) -> Array:
    """Return `integers - origin` as int64, or as Python integers where that is too narrow."""
    low, high = _bounds(integers)
    if low - origin < -(2**63) or high - origin >= 2**63:
        return _python_integers(integers) - origin  # type: ignore[no-any-return]
    # Arithmetic that wraps around at 64 bits is exact, as the result fits.
    wrapped = integers.to_frame().select(pl.first().cast(pl.UInt64, wrap_numerical=True))
    offsets: Array = wrapped.to_series().to_numpy() - np.uint64(origin % 2**64)
    return offsets.view(np.int64)


@dataclass(frozen=True)
class Axis:
    """How a column's values became positions: `value / unit - origin`.

    `kind` is "float" for a float column, "narrow" for integers that floats hold exactly once
    centred, and "wide" for the rest.
    """

    kind: str
    unit: Fraction = Fraction(1)
    origin: int = 0

    def locate(self, series: pl.Series) -> Points:
        """Place a column without nulls on this axis, whatever its own type and unit."""
        if self.kind == "float":
            return _floats(series)
        if series.dtype.is_float():
            return Points(self._locate_floats(_floats(series)))
        ratio, integers = unit_of(series.dtype) / self.unit, series.to_physical()
        if ratio == 1:
            offsets = _offsets(integers, self.origin)
            return Points(offsets if self.kind == "wide" else offsets.astype(np.float64))
        origin, rest = divmod(self.origin * ratio.denominator, ratio.numerator)
        offsets = _offsets(integers, origin)
        if self.kind == "wide":
            return Points((offsets.astype(object) * ratio.numerator - rest) // ratio.denominator)
        return Points((offsets.astype(np.float64) * ratio.numerator - rest) / ratio.denominator)

    @np.errstate(all="ignore")
    def _locate_floats(self, points: Points) -> Array:
        values, finite = points.positions.copy(), np.isfinite(points.positions)
        places = np.array([round(-np.log10(float(self.unit)))])
        reading = read_decimals(values[finite], float32=points.float_bits == 32)
        values[finite] = reading.in_units(values[finite], places)
        return values - float(self.origin)


def place(series: pl.Series) -> tuple[Points, Axis]:
    """Return the positions of a column without nulls, and their axis."""
    if series.dtype.is_float() or series.is_empty():
        return _floats(series), Axis("float")
    unit, integers = unit_of(series.dtype), series.to_physical()
    low, high = _bounds(integers)
    # Decimals often carry many zeros. Without them, most fit in 64 bits.
    zeros = len(str((high - low) >> 64))
    if (high - low) >> 64 and unit <= Fraction(1, 10**zeros):
        step = pl.Series([10**zeros], dtype=pl.Int128)
        if (integers % step == 0).all():
            integers, unit = integers // step, unit * 10**zeros
            low, high = _bounds(integers)
    origin = 0 if max(-low, high) < _EXACT_IN_FLOAT else (low + high + 1) // 2
    offsets = _offsets(integers, origin)
    if max(origin - low, high - origin) < _EXACT_IN_FLOAT:
        return Points(offsets.astype(np.float64)), Axis("narrow", unit, origin)
    return Points(offsets), Axis("wide", unit, origin)


def with_gaps(scores: Array, present: pl.Series | None) -> pl.Series:
    """Return scores as a column, with null for NaN and for the rows that `present` leaves out."""
    if present is not None:
        spread = np.full(len(present), np.nan)
        spread[present.arg_true().to_numpy()] = scores
        scores = spread
    return pl.Series(scores, nan_to_null=bool(np.isnan(scores).any()))
