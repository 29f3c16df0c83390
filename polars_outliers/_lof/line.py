"""Sorted positions in groups that share one k, and the exact neighbourhoods on them.

Positions are floats where those hold every digit, else int64, else Python integers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from polars_outliers._arrays import Array, advance, bisect, edges_of, pick

Rows: TypeAlias = slice | Array

# A step of a binary search costs as much as eight comparisons of whole arrays, so the first steps
# are replaced by up to `2**_SCANNED_BITS` of those.
_SCANNED_BITS = 4


def difference(upper: Array, lower: Array) -> Array:
    """Return `upper - lower` as floats, rounded once."""
    exact: Array = upper - lower
    if exact.dtype.kind == "f":
        return exact
    rounded = exact.astype(np.float64)
    if exact.dtype.kind == "i" and (wrapped := (upper < lower) != (exact < 0)).any():
        rounded -= np.copysign(2.0**64, rounded) * wrapped
    return rounded


class Neighbours(NamedTuple):
    """The set N of equation 2 for each of some points: the rows `first:stop`, and two ends.

    Ties and point masses can only be at the ends. Each end is a row and how many times it counts;
    there are none where nothing is tied. `start` is where the window of fixed width begins.
    """

    start: Array
    first: Array
    stop: Array
    ends: tuple[tuple[Array, Array], ...]
    size: Array | int


@dataclass
class Line:
    """Sorted positions; group `g` has the rows `edges[g]:edges[g + 1]`, more than `k` of them.

    A point mass, a value that occurs more than k times, keeps only k + 1 rows: no window takes
    more. `masses` has the first row of each; `dropped` counts the rows left out before each, and
    after the last. `widen` is the rule that gave `mass_k_distances`.
    """

    positions: Array
    edges: Array
    k: int
    widen: bool
    masses: Array
    dropped: Array
    mass_k_distances: Array

    @classmethod
    def of(cls, positions: Array, edges: Array, k: int, *, widen: bool) -> Line:
        """Find the point masses, and shorten them."""
        # After one False: whether each row equals the k-th row after it.
        equal = np.zeros(len(positions) + 1, bool)
        np.equal(positions[k:], positions[:-k], out=equal[1:-k])
        if not np.count_nonzero(equal):
            return cls(positions, edges, k, widen, edges[:0], edges[:1], np.empty(0))
        equal[edges[1:, None] - np.arange(k)] = False
        first, stop = np.flatnonzero(equal[1:] != equal[:-1]).reshape(-1, 2).T
        dropped = edges_of(stop - first - 1)
        kept = positions[~(equal[1:] & equal[:-1])], edges - dropped[first.searchsorted(edges)]
        line = cls(*kept, k, widen, first - dropped[:-1], dropped, np.zeros(len(first)))
        if widen:
            line._widen(np.diff(edges))
        return line

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def mass_sizes(self) -> Array:
        return np.diff(self.dropped) + (self.k + 1)

    def with_all_copies(self, rows: slice, scores: Array) -> tuple[slice, Array]:
        """Undo the shortening of point masses, for these rows and their scores."""
        if not len(self.masses):
            return rows, scores
        low, high = self.masses.searchsorted([rows.start, rows.stop])
        dropped, repeats = self.dropped[low : high + 1], np.ones(len(scores), np.intp)
        repeats[self.masses[low:high] - rows.start] += dropped[1:] - dropped[:-1]
        return slice(rows.start + dropped[0], rows.stop + dropped[-1]), scores.repeat(repeats)

    def fill_masses(self, per_row: Array, values: Array | float) -> None:
        """Write a value to all rows of each point mass."""
        if len(self.masses):
            per_row[self.masses[:, None] + np.arange(self.k + 1)] = values

    def around(self, rows: slice) -> tuple[Line, slice]:
        """Return the part that decides the scores of these rows, and where they are in it."""
        if rows.stop - rows.start == len(self):
            return self, rows
        # A score takes its neighbours' densities, which take their neighbours' k-distances.
        margin = 3 * (self.k + 1)
        low, high = self.edges.searchsorted([rows.start + 1, rows.stop])
        edges = self.edges[low - 1 : high + 1].clip(rows.start - margin, rows.stop + margin)
        start, stop = edges[0], edges[-1]
        low, high = self.masses.searchsorted([start, stop - self.k])
        masses = self.masses[low:high] - start, self.dropped[low : high + 1]
        kept = self.positions[start:stop], edges - start
        part = Line(*kept, self.k, self.widen, *masses, self.mass_k_distances[low:high])
        return part, slice(rows.start - start, rows.stop - start)

    def _widen(self, group_sizes: Array) -> None:
        """Set each mass's k-distance under `duplicates="widen"`; docs/lof.md has the rule."""
        k, first = self.k, self.masses
        last, centre = first + k, self.positions[first]
        group = self.edges.searchsorted(first, side="right") - 1
        outside = group_sizes[group] - self.mass_sizes
        rank = np.minimum(k, (outside + 1) // 2)

        def reach_left(taken: Array) -> Array:
            return difference(centre, pick(self.positions, first - taken))

        def reach_right(taken: Array) -> Array:
            return difference(pick(self.positions, last + rank - taken), centre)

        from_left = bisect(
            np.maximum(0, rank - (self.edges[group + 1] - 1 - last)),
            np.minimum(rank, first - self.edges[group]),
            lambda taken: reach_left(taken + 1) < reach_right(taken),
        )
        distance = np.maximum(reach_left(from_left), reach_right(from_left))
        self.mass_k_distances = distance * np.minimum(1, outside / k)


class Runs:
    """The runs of equal values on a line. They have equal results, so only `rows` are computed."""

    def __init__(self, line: Line) -> None:
        is_new = np.empty(len(line) + 1, bool)
        np.not_equal(line.positions[1:], line.positions[:-1], out=is_new[1:-1])
        is_new[line.edges] = True
        self.rows: Rows = slice(None)
        self.all_distinct = np.count_nonzero(is_new) == len(is_new)
        if self.all_distinct:
            return
        self.edges = np.flatnonzero(is_new)
        self.copies = self.edges[1:] - self.edges[:-1]
        is_new[0] = False
        self.of_row = np.add.accumulate(is_new[:-1].astype(np.intp))
        self.copies[self.of_row[line.masses]] = line.mass_sizes
        # With few repeats, spreading the results would cost more than it saves.
        if 3 * len(self.copies) < 2 * len(line):
            self.rows = self.edges[:-1]

    def spread(self, results: Array) -> Array:
        """Give every row the result of the one that was computed for it."""
        return results if isinstance(self.rows, slice) else pick(results, self.of_row)

    def neighbours(self, start: Array, tied: Array, width: int) -> Neighbours:
        """Extend windows of `width` rows to every row as near as their farthest."""
        stop = start + width
        if self.all_distinct and not np.count_nonzero(tied):
            return Neighbours(start, start, stop, (), width)
        last = stop - 1 + tied
        if self.all_distinct:
            return Neighbours(start, start, stop, ((last, tied),), width + tied)
        left, right = pick(self.of_row, start), pick(self.of_row, last)
        first = np.minimum(pick(self.edges[1:], left), stop)
        stop = np.maximum(pick(self.edges, right), first)
        left_copies = pick(self.copies, left)
        right_copies = pick(self.copies, right) * (left != right)
        ends = (start, left_copies), (last, right_copies)
        return Neighbours(start, first, stop, ends, stop - first + left_copies + right_copies)


class WindowFinder:
    """Finds the `width` rows nearest to a point.

    A window should move right while the point lies past the midpoint of its first row and the row
    after its last. Those midpoints ascend, so a binary search finds where it stops.
    """

    def __init__(self, line: Line, width: int) -> None:
        self.positions, self.edges, self.width = line.positions, line.edges, width
        self.padded = np.empty(len(line) + width, line.positions.dtype)
        self.midpoints = self.padded[width:]
        left, right, out = self.positions[:-width], self.positions[width:], self.midpoints[:-width]
        if out.dtype.kind == "f":
            np.multiply(np.add(left, right, out=out), 0.5, out=out)
        else:  # rounded down, with no overflow
            np.add(left & right, (left ^ right) >> 1, out=out)
        # No window moves on into the next group.
        self.barrier = np.iinfo(np.int64).max if out.dtype.kind == "i" else np.inf
        self.padded[self.edges[:, None] + np.arange(width)] = self.barrier

    def find_rows(self, rows: Rows) -> tuple[Array, Array]:
        """Return where each row's window starts, and whether the next row ties with its first."""
        k, n_rows, size = self.width - 1, len(self.positions), self.padded.itemsize
        n_bits = max(k.bit_length() - _SCANNED_BITS, 0)
        step = 1 << n_bits
        # Of shape (k // step, n_rows): every `step`-th of the k midpoints before each row.
        shape, strides = (k // step, n_rows), (step * size, size)
        probes: Array = np.ndarray(shape, self.padded.dtype, self.padded, step * size, strides)
        passed = np.add.reduce((probes < self.positions).view(np.uint8), dtype=np.uint8)
        start = np.left_shift(passed, n_bits, dtype=np.intp)
        start += np.arange(-k, n_rows - k)
        # The first rows of a group have also passed the barrier before it.
        firsts = self.edges[:-1, None]
        heads = firsts + np.arange(k)
        start[heads] = np.maximum(start[heads] + (np.arange(k, 0, -1) & -step), firsts)
        points, start = self.positions[rows], start[rows]
        for bit in reversed(range(n_bits)):
            advance(start, pick(self.midpoints[(1 << bit) - 1 :], start) < points, bit)
        return self._settle_ties(points, start)

    def find(self, points: Array, groups: Array) -> tuple[Array, Array]:
        """Do as `find_rows`, for sorted points that may lie anywhere in their groups."""
        # Past its group's last value, a point has that value's window.
        if len(self.edges) == 2 and points.dtype == self.positions.dtype:
            points = np.minimum(points, self.positions[-1:])
            low, high = self.midpoints.searchsorted(points[[0, -1]])
            return self._settle_ties(points, self.midpoints[low:high].searchsorted(points) + low)
        first, stop = self.edges.take(groups), self.edges[1:].take(groups)
        points = np.minimum(points, self.positions.take(stop - 1))
        start = bisect(first, stop, lambda rows: pick(self.midpoints, rows) < points)
        return self._settle_ties(points, start)

    def _rounding(self, rows: Array) -> Array:
        """Return twice the exact midpoints less twice the rounded ones."""
        left, right = pick(self.positions, rows), pick(self.positions, rows + self.width)
        if left.dtype.kind != "f":
            return np.asarray((left ^ right) & 1)
        from_right = (total := left + right) - left  # Knuth's two-sum
        return np.asarray((left - (total - from_right)) + (right - from_right))

    def _settle_ties(self, points: Array, start: Array) -> tuple[Array, Array]:
        """Find the ties, and go on where a point equals a midpoint only as that was rounded."""
        tied = pick(self.midpoints, start) == points
        if not np.count_nonzero(tied):
            return start, tied
        tied &= points != self.barrier
        rows = np.flatnonzero(tied)
        error = self._rounding(start[rows])
        tied[rows] = error == 0
        if not len(rows := rows[error < 0]):
            return start, tied

        def side(starts: Array) -> Array:
            offset = pick(self.midpoints, starts) - points[rows]
            return np.where(offset == 0, self._rounding(starts), offset)

        start[rows] = bisect(start[rows], start[rows] + self.width, lambda s: side(s) < 0)
        tied[rows] = side(start[rows]) == 0
        return start, tied
