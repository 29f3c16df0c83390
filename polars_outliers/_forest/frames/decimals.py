"""Values as the decimals that they were written as, free of a float's noise."""

from __future__ import annotations

import math
from decimal import Context, Decimal

import polars as pl

from polars_outliers._arrays import Floats
from polars_outliers._types import float_limits, from_floats

_FLOAT_DIGITS = 15  # a Float64 keeps any decimal of this many digits


def as_decimals(series: pl.Series) -> list[Decimal]:
    """Return numbers, none of them null, as the shortest decimals that they stand for."""
    if series.dtype == pl.Float64:
        return [Decimal(f"{value:.{_FLOAT_DIGITS}g}") for value in series]
    return [Decimal(text) for text in series.cast(pl.String)]


def as_typed(values: Floats, dtype: pl.DataType) -> pl.Series:
    """Return the nearest values of a numeric type, with null for NaN. A Decimal gains no digits."""
    if not isinstance(dtype, pl.Decimal):
        return from_floats(values, dtype)
    unit, context = Decimal(1).scaleb(-dtype.scale), Context(prec=80)
    texts = (
        None if math.isnan(v) else f"{v:.{_FLOAT_DIGITS}g}"
        for v in values.clip(*float_limits(dtype)).tolist()
    )
    return pl.Series(
        [text and Decimal(text).quantize(unit, context=context) for text in texts], dtype=dtype
    )
