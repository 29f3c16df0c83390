"""Sums over ranges of rows, in constant time each and with no cancellation.

In a running sum of floats, one value of 1e15 would drown all that follow. So terms are counted in
whole units. A running sum of integers may wrap around, yet the difference of two is exact; it is
also several times as fast. Where terms differ too much in size for one unit, what rounding left
over is counted again in a finer one.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from polars_outliers._arrays import Array, edges_of, pick
from polars_outliers._lof.line import Line, Neighbours, Rows, difference

_SUM_BITS = 62
_PRECISION = 2.0**-43
_INVERTIBLE = 2.0**-1023  # above it, a quicker product stands for a division


def _in_whole_units(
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
        counts = terms * (1 / unit) if unit > _INVERTIBLE else terms / unit
        yield unit, np.rint(counts, out=counts).astype(np.int64)
        if not unit > fine_enough:
            return
        counts *= unit
        terms = np.subtract(terms, counts, out=counts)
        left_over = max(-terms.min(), terms.max())
        if not 2 * left_over > fine_enough:
            return
        largest = left_over * width


def _total(parts: Iterator[tuple[Any, Array]]) -> Array:
    """Undo `_in_whole_units`."""
    unit, counts = next(parts)
    total: Array = counts.astype(type(unit))
    total *= unit
    return sum((counts * unit for unit, counts in parts), total)


def _at_both_ends(combine: np.ufunc, table: Array, near: Neighbours) -> Any:
    """Combine the table at `near.stop` and `near.first`; by one look-up, for many plain windows."""
    if near.ends or 2 * len(near.first) < len(table):
        return combine(pick(table, near.stop), pick(table, near.first))
    return pick(combine(table[near.size :], table[: -near.size]), near.first)


class ReachSums:
    """The sum in equation 2, for windows of up to `width` rows."""

    def __init__(self, line: Line, k_distance: Array, width: int) -> None:
        self.positions, self.k_distance = line.positions, k_distance
        # Of shape (2, n_rows + 1): the gap before each row and its k-distance, after a zero.
        terms = np.empty((2, len(self.positions) + 1), k_distance.dtype)
        terms[:, 0] = 0
        terms[0, 2:] = difference(self.positions[1:], self.positions[:-1])
        terms[0, 1:][line.edges[:-1]] = 0
        terms[1, 1:] = self.k_distance
        # Only a point mass has a k-distance of 0, and those are at the ends of windows.
        smallest = k_distance[k_distance.argmin()]
        smallest = smallest or k_distance.min(initial=np.inf, where=k_distance > 0)
        largest = 2 * terms.flat[terms.argmax()]
        self.tables = []
        for unit, (gaps, k_distances) in _in_whole_units(terms, width, smallest, largest):
            # The running sum of the gaps is each row's place.
            place_sums = np.add.accumulate(np.add.accumulate(gaps), out=gaps)
            sums = np.add.accumulate(k_distances)
            left = np.add(sums, place_sums, out=k_distances)
            self.tables.append((unit, place_sums, left, np.subtract(sums, place_sums, out=sums)))

    def of(self, points: Array, at: Rows | None, near: Neighbours, *mutual: Array) -> Array:
        """Add up equation 1: the k-distance in the `mutual` range, the distance outside it.

        The points are `at` these rows. New ones have none, and are measured from `near.start`.
        """
        rows = near.start if at is None else at
        # How many more of the other neighbours lie to the left than to the right.
        excess = mutual[0] - near.first
        excess += mutual[1]
        excess -= near.stop

        def count(place_sums: Array, left: Array, right: Array) -> Array:
            counts: Array = place_sums[1:][rows] - place_sums[:-1][rows]
            counts *= excess
            counts += _at_both_ends(np.add, place_sums, near)
            counts -= pick(left, mutual[0])
            counts += pick(right, mutual[1])
            return counts

        total = _total((unit, count(*tables)) for unit, *tables in self.tables)
        if at is None:
            total += excess * difference(points, pick(self.positions, near.start))
        for row, copies in near.ends:
            distance = np.abs(difference(points, pick(self.positions, row)))
            total += copies * np.maximum(pick(self.k_distance, row), distance)
        return total


class DensitySums:
    """The sum in equation 3, for windows of up to `width` rows. Only their ends may be infinite."""

    def __init__(self, density: Array, width: int) -> None:
        self.density = density
        smallest, largest = density[density.argmin()], density[density.argmax()]
        if largest == np.inf:
            density = np.where(np.isinf(density), 0, density)
            largest = density.max()
        parts = _in_whole_units(density, width, smallest, largest)
        self.tables = [(unit, edges_of(counts)) for unit, counts in parts]

    def of(self, near: Neighbours) -> Array:
        """Add up the densities of each point's neighbours."""
        total = _total((unit, _at_both_ends(np.subtract, sums, near)) for unit, sums in self.tables)
        for row, copies in near.ends:
            total += copies * pick(self.density, row)
        return total
