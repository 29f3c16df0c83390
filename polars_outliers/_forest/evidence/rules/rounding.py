"""The error of floats, and the plainest number that data allows."""

from __future__ import annotations

import math

import numpy as np

from polars_outliers._arrays import Floats, Mask

DOUBLE_NOISE = 4e-15  # relative; a few operations in Float64, or 15 digits in a text file
SINGLE_NOISE = 6e-7  # likewise in Float32, or 7 digits
_LENGTHS = (2.54, 25.4, 0.0254, 0.3048, 1.609344)  # inches, feet and miles
_WEIGHTS = (0.45359237, 28.349523125)  # pounds and ounces
_OTHERS = (1.8, 1.852, 3.6, 3.785411784, 4.184)  # Fahrenheit, knots, km/h, gallons and calories
_UNITS = [factor**power for factor in (*_LENGTHS, *_WEIGHTS, *_OTHERS) for power in (1, -1)]


def is_single(values: Floats) -> Mask:
    """Mark the values that seem to have been rounded to Float32."""
    fits: Mask = values.astype(np.float32) == values
    fits &= (values * 4 != np.rint(values * 4)) | (np.abs(values) > 2**24)
    return fits


def shortest(value: float, margin: float) -> tuple[int, float]:
    """Return the fewest significant digits that come within `margin`, and the number they make."""
    if abs(value) <= margin:
        return 0, 0.0
    for digits in range(1, 17):
        if abs((rounded := float(f"{value:.{digits - 1}e}")) - value) <= margin:
            return digits, rounded
    return 17, value


def plainest(factor: float, margin: float, *, is_conversion: bool = False) -> tuple[float, float]:
    """Return the plainest factor within `margin` of this one, after its length in digits.

    A power of ten has length 0, and in a conversion the ratio of two common units has 1. One over
    a short decimal is plain too, and half a digit longer.
    """
    size, sign = abs(factor), math.copysign(1, factor)
    digits, rounded = shortest(size, min(margin, size / 2))
    if f"{rounded:.15e}".startswith("1.000000000000000"):
        return 0, sign * rounded
    options = [(digits + 0.0, rounded)]
    if digits > 1:
        options += [(1, unit) for unit in _UNITS if is_conversion and abs(unit - size) <= margin]
        inverse_digits, inverse = shortest(1 / size, min(margin / size, 0.5) / size)
        options += [(inverse_digits + 0.5, 1 / inverse)] * (inverse_digits <= 4)
    length, plain = min(options)
    return length, sign * plain


def scaled_text(factor: float, text: str) -> str:
    """Write a positive multiple of something, as a division where that is shorter."""
    if factor == 1:
        return text
    times, over = f"{factor:.15g}", f"{1 / factor:.15g}"
    return f"{text} / {over}" if len(over) < len(times) else f"{times} * {text}"
