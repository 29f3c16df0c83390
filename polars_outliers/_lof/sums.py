"""Sums over ranges of rows, in constant time each and with no cancellation.

In a running sum of floats, one value of 1e15 would drown all that follow. So terms are counted in
whole units. A running sum of integers may wrap around, yet the difference of two is exact; it is
also several times as fast. Where terms differ too much in size for one unit, what rounding left
over is counted again in a finer one.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from polars_outliers._arrays import Array, edges_of, pick

_SUM_BITS = 62
_PRECISION = 2.0**-43
_INVERTIBLE = 2.0**-1023


def in_whole_units(
    terms: Array, width: int, smallest: Any, largest: Any
) -> Iterator[tuple[Any, Array]]:
    """Yield pairs of a unit and int64 counts, whose products add up to `terms`.

    They serve sums of up to `width` summands, each from `smallest` to `largest` in size. A summand
    may itself be a sum of up to `width` terms, as a distance is of gaps.
    """
    # The functions of `math` are quicker to call, but know no long double.
    ops: Any = math if terms.dtype == np.float64 else np
    fine_enough = smallest * _PRECISION / width**0.5
    while True:
        exponent = ops.frexp(largest * width)[1] - _SUM_BITS
        unit = ops.ldexp(terms.dtype.type(1), exponent) or math.ulp(0)
        counts = terms * (1 / unit) if unit > _INVERTIBLE else terms / unit  # which is slower
        yield unit, np.rint(counts, out=counts).astype(np.int64)
        if not unit > fine_enough:
            return
        counts *= unit
        terms = np.subtract(terms, counts, out=counts)
        left_over = max(-terms.min(), terms.max())
        if not 2 * left_over > fine_enough:
            return
        largest = left_over * width


class RangeSums:
    """Sums of up to `width` consecutive positive terms. No range may hold an infinite one."""

    def __init__(self, terms: Array, width: int) -> None:
        self.terms, smallest, largest = terms, terms[terms.argmin()], terms[terms.argmax()]
        if largest == np.inf:
            terms = np.where(np.isinf(terms), 0, terms)
            largest = terms.max()
        parts = in_whole_units(terms, width, smallest, largest)
        self.tables = [(unit, edges_of(counts)) for unit, counts in parts]

    def of(self, first: Array, stop: Array) -> Array:
        """Return the sum of each range `first:stop`."""
        return total_of((unit, pick(sums, stop) - pick(sums, first)) for unit, sums in self.tables)


def total_of(parts: Iterator[tuple[Any, Array]]) -> Array:
    """Undo `in_whole_units`."""
    unit, counts = next(parts)
    total: Array = counts.astype(type(unit))
    total *= unit
    return sum((counts * unit for unit, counts in parts), total)
