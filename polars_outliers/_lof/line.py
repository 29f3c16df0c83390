"""Sorted positions in groups that share one k, and the neighbourhoods on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, advance, bisect, edges_of
from polars_outliers._lof.positions import beyond_all, difference, midpoint_error, midpoints


@dataclass(frozen=True)
class Runs:
    """For each row, the rows `first:stop` that share its value, and how often the value occurs.

    `edges` has the row at which each run starts, and the end.
    """

    edges: Array
    first: Array
    stop: Array
    copies: Array


@dataclass(frozen=True)
class Neighbours:
    """The set N of equation 2 for each of some points: the rows `first:stop`, and two ends.

    Ties and piles can only be at the ends. Each end is a row and how many times it counts; there
    are no ends where nothing is tied. `start` is where the window of fixed width begins.
    """

    start: Array
    first: Array
    stop: Array
    ends: tuple[tuple[Array, Array], ...]
    size: Array | int


@dataclass(frozen=True)
class Chunk:
    """Some rows of a line. Equal values have equal results, so only `picked` rows are computed.

    Those count from the first of `rows`, and each stands for `repeats` rows.
    """

    rows: slice
    picked: slice | Array
    repeats: Array | None

    def read(self, per_row: Array) -> Array:
        """Return the picked rows of an array that is as long as the line."""
        return per_row[self.rows][self.picked]

    def write(self, per_row: Array, results: Array) -> None:
        """Store the results of the picked rows for all rows."""
        per_row[self.rows] = results if self.repeats is None else results.repeat(self.repeats)


class Line:
    """Sorted positions; group `g` has the rows `edges[g]:edges[g + 1]`, more than `k` of them.

    A pile, a value that occurs more than k times, keeps only k + 1 rows: no window takes more.
    """

    def __init__(self, positions: Array, edges: Array, k: int) -> None:
        self.positions, self.edges, self.k = positions, edges, k
        self.sizes = np.diff(edges)
        self.runs: Runs | None = None
        self.piles = np.empty(0, np.intp)
        self.index_type = np.int32 if len(positions) < 2**31 else np.int64
        is_new = np.ones(len(positions) + 1, bool)
        np.not_equal(positions[1:], positions[:-1], out=is_new[1:-1])
        is_new[edges] = True
        if is_new.all():
            return
        run_edges: Array = np.flatnonzero(is_new).astype(self.index_type)
        copies = kept = np.diff(run_edges)
        if copies.max() > k + 1:
            kept = np.minimum(copies, k + 1)
            self.positions = positions[run_edges[:-1]].repeat(kept)
            group_runs = run_edges.searchsorted(edges.astype(self.index_type))
            run_edges = edges_of(kept).astype(self.index_type)
            self.edges = run_edges[group_runs].astype(np.intp)
        self.piles = run_edges[:-1][copies > k].astype(np.intp)
        per_row = (each.repeat(kept) for each in (run_edges[:-1], run_edges[1:], copies))
        self.runs = Runs(run_edges, *per_row)

    def __len__(self) -> int:
        return len(self.positions)

    def per_input_row(self, scores: Array) -> Array:
        """Undo the shortening of piles."""
        if self.runs is None or len(self) == self.sizes.sum():
            return scores
        repeats = np.ones(len(self), np.intp)
        repeats[self.piles] = self.runs.copies[self.piles] - self.k
        return scores.repeat(repeats)

    def chunk(self, rows: slice) -> Chunk:
        """Pick one row of each run, where that saves more than it costs."""
        if self.runs is not None:
            bounds = np.array([rows.start + 1, rows.stop], self.index_type)
            low, high = self.runs.edges.searchsorted(bounds)
            if 2 * (high - low) < rows.stop - rows.start:
                edges = self.runs.edges[low - 1 : high + 1].astype(np.intp) - rows.start
                edges[0], edges[-1] = 0, rows.stop - rows.start
                return Chunk(rows, edges[:-1], edges[1:] - edges[:-1])
        return Chunk(rows, slice(None), None)

    def edges_within(self, span: slice) -> Array:
        """Return where groups start after the span's first row, counted from that row."""
        low, high = self.edges.searchsorted([span.start + 1, span.stop])
        inner: Array = self.edges[low:high] - span.start
        return inner

    def group_starts(self, rows: slice, origin: int) -> Array:
        """Return the row at which each row's group starts, counted from `origin`."""
        low, high = self.edges.searchsorted([rows.start + 1, rows.stop])
        starts = self.edges[low - 1 : high] - origin
        if low == high:
            return starts
        edges = self.edges[low - 1 : high + 1].copy()
        edges[0], edges[-1] = rows.start, rows.stop
        return starts.repeat(edges[1:] - edges[:-1])

    def neighbours(self, start: Array, tied: Array, width: int, origin: int = 0) -> Neighbours:
        """Extend windows of `width` rows to every row as near as their farthest.

        Rows count from `origin`, in `start` and in the answer.
        """
        stop = start + width
        if self.runs is None and not tied.any():
            return Neighbours(start, start, stop, (), width)
        if self.runs is None:
            return Neighbours(start, start, stop, ((stop - 1 + tied, tied),), width + tied)
        last, copies = stop - 1 + tied, self.runs.copies[origin:]
        after_left = self.runs.stop[origin:].take(start) - origin
        first = np.minimum(after_left, stop)
        stop = np.maximum(self.runs.first[origin:].take(last) - origin, first)
        left_copies, right_copies = copies.take(start), copies.take(last) * (after_left <= last)
        ends = (start, left_copies), (last, right_copies)
        return Neighbours(start, first, stop, ends, stop - first + left_copies + right_copies)

    def pile_k_distances(self) -> Array:
        """Return each pile's k-distance under `duplicates="widen"`; docs/lof.md has the rule."""
        assert self.runs is not None
        k, first = self.k, self.piles
        last, centre = first + k, self.positions[first]
        group = self.edges.searchsorted(first, side="right") - 1
        outside = self.sizes[group] - self.runs.copies[first]
        rank = np.minimum(k, (outside + 1) // 2)

        def reach_left(taken: Array) -> Array:
            return difference(centre, self.positions.take(first - taken, mode="clip"))

        def reach_right(taken: Array) -> Array:
            return difference(self.positions.take(last + rank - taken, mode="clip"), centre)

        from_left = bisect(
            np.maximum(0, rank - (self.edges[group + 1] - 1 - last)),
            np.minimum(rank, first - self.edges[group]),
            lambda taken: reach_left(taken + 1) < reach_right(taken),
        )
        distance: Array = np.maximum(reach_left(from_left), reach_right(from_left))
        return distance * np.minimum(1, outside / k)  # type: ignore[no-any-return]


class WindowFinder:
    """Finds the `width` rows nearest to a point, among windows that start in `span`.

    A window should move right while the point lies past the midpoint of its first row and the row
    after its last. Those midpoints ascend, so a binary search finds where it stops. Rows count
    from the start of the span.
    """

    def __init__(self, line: Line, span: slice, width: int) -> None:
        self.positions, self.width = line.positions[span.start : span.stop + width], width
        self.midpoints = np.empty_like(self.positions)
        midpoints(self.positions[:-width], self.positions[width:], self.midpoints[:-width])
        # No window moves on into the next group.
        self.barrier = self.midpoints[-width:] = beyond_all(self.positions)
        if len(line.edges) > 2:
            edges = line.edges_within(slice(span.start, span.start + len(self.positions)))
            last_rows = (edges[:, None] - np.arange(1, width + 1)).ravel()
            self.midpoints[np.maximum(last_rows, 0, out=last_rows)] = self.barrier

    def find(self, points: Array, lowest: Array) -> tuple[Array, Array]:
        """Return each window's start, and whether the row after it ties with its first.

        The answer must lie in `lowest:lowest + width`. It overwrites `lowest`.
        """
        start = lowest
        for bit in reversed(range((self.width - 1).bit_length())):
            advance(start, self.midpoints[(1 << bit) - 1 :].take(start) < points, bit)
        return self._settle_ties(points, start)

    def find_in_groups(self, points: Array, edges: Array, groups: Array) -> tuple[Array, Array]:
        """Do as `find`, for sorted points that may lie anywhere in their groups."""
        # Past its group's last value, a point has that value's window.
        if len(edges) == 2 and points.dtype == self.positions.dtype:
            points = np.minimum(points, self.positions[-1:])
            low, high = self.midpoints.searchsorted(points[[0, -1]])
            return self._settle_ties(points, self.midpoints[low:high].searchsorted(points) + low)
        first, stop = edges.take(groups), edges[1:].take(groups)
        points = np.minimum(points, self.positions.take(stop - 1))
        start = bisect(first, stop, lambda rows: self.midpoints.take(rows, mode="clip") < points)
        return self._settle_ties(points, start)

    def _rounding(self, starts: Array) -> Array:
        left = self.positions.take(starts, mode="clip")
        return midpoint_error(left, self.positions.take(starts + self.width, mode="clip"))

    def _settle_ties(self, points: Array, start: Array) -> tuple[Array, Array]:
        """Find the ties, and go on where a point equals a midpoint only as that was rounded."""
        tied = self.midpoints.take(start) == points
        if not tied.any():
            return start, tied
        tied &= points != self.barrier
        rows = np.flatnonzero(tied)
        error = self._rounding(start[rows])
        tied[rows] = error == 0
        if not len(rows := rows[error < 0]):
            return start, tied

        def side(starts: Array) -> Array:
            offset = self.midpoints.take(starts, mode="clip") - points[rows]
            return np.where(offset == 0, self._rounding(starts), offset)

        start[rows] = bisect(start[rows], start[rows] + self.width, lambda s: side(s) < 0)
        tied[rows] = side(start[rows]) == 0
        return start, tied
