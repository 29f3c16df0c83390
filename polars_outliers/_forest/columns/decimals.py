"""Values as the decimals that they were written as, free of a float's noise."""

from __future__ import annotations

import math
from collections.abc import Collection
from decimal import Context, Decimal

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Mask
from polars_outliers._types import FLOAT_DIGITS, FLOAT_INTEGERS, float_limits, from_floats


def as_decimals(series: pl.Series) -> list[Decimal]:
    """Return numbers, none of them null, as the shortest decimals that they stand for."""
    if series.dtype == pl.Float64:
        return [Decimal(f"{value:.{FLOAT_DIGITS}g}") for value in series]
    return [Decimal(text) for text in series.cast(pl.String)]


def are_too_long(numbers: Collection[float | Decimal | None], dtype: pl.DataType) -> Mask:
    """Mark the numbers that, in a column of this type, have digits that a Float64 may lose."""
    if not (dtype.is_integer() or dtype.is_decimal()):
        return np.zeros(len(numbers), bool)

    def is_too_long(number: Decimal) -> bool:
        if not isinstance(dtype, pl.Decimal):
            return number.copy_abs() >= FLOAT_INTEGERS
        digits = f"{number:.{dtype.scale}f}".replace(".", "").strip("-0")
        return len(digits) > FLOAT_DIGITS

    return np.array(
        [n is not None and math.isfinite(n) and is_too_long(Decimal(str(n))) for n in numbers], bool
    )


def as_typed(values: Floats, dtype: pl.DataType) -> pl.Series:
    """Return the nearest values of a numeric type, with null for NaN. A Decimal gains no digits."""
    if not isinstance(dtype, pl.Decimal):
        return from_floats(values, dtype)
    unit, context = Decimal(1).scaleb(-dtype.scale), Context(prec=80)
    texts = (
        None if math.isnan(v) else f"{v:.{FLOAT_DIGITS}g}"
        for v in values.clip(*float_limits(dtype)).tolist()
    )
    return pl.Series(
        [text and Decimal(text).quantize(unit, context=context) for text in texts], dtype=dtype
    )
