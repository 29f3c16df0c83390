"""Sorted positions in groups that share one k, and the neighbourhoods on them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, bisect, edges_of
from polars_outliers._lof.positions import beyond_all, difference, midpoints


@dataclass(frozen=True)
class Runs:
    """For each row, the rows `first:stop` that share its value, and how often the value occurs."""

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
        self.runs = Runs(*(a.repeat(kept) for a in (run_edges[:-1], run_edges[1:], copies)))

    def __len__(self) -> int:
        return len(self.positions)

    def per_input_row(self, scores: Array) -> Array:
        """Undo the shortening of piles."""
        if self.runs is None or len(self) == self.sizes.sum():
            return scores
        repeats = np.ones(len(self), np.intp)
        repeats[self.piles] = self.runs.copies[self.piles] - self.k
        return scores.repeat(repeats)

    def group_bound(self, rows: slice, *, upper: bool) -> Array:
        """Return the row at which each row's group starts or, with `upper`, stops."""
        if len(self.edges) == 2:
            return self.edges[1:] if upper else self.edges[:1]
        low, high = self.edges.searchsorted([rows.start, rows.stop - 1], side="right")
        edges = self.edges[low - 1 : high + 1]
        return (edges[1:] if upper else edges[:-1]).repeat(
            np.diff(edges.clip(rows.start, rows.stop))
        )

    def neighbours(self, start: Array, tied: Array, width: int) -> Neighbours:
        """Extend windows of `width` rows to every row as near as their farthest."""
        stop = start + width
        if self.runs is None and not tied.any():
            return Neighbours(start, start, stop, (), width)
        if self.runs is None:
            return Neighbours(start, start, stop, ((stop - 1 + tied, tied),), width + tied)
        last = stop - 1 + tied
        after_left = self.runs.stop.take(start)
        first = np.minimum(after_left, stop)
        stop = np.maximum(self.runs.first.take(last), first)
        left_copies = self.runs.copies.take(start)
        right_copies = self.runs.copies.take(last) * (after_left <= last)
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
    """Finds the `width` rows nearest to a point, among windows that start in `rows`.

    A window should move right while the point lies past the midpoint of its first row and the row
    after its last. Those midpoints ascend, so a binary search finds where it stops.
    """

    def __init__(self, line: Line, rows: slice, width: int) -> None:
        self.first, self.width = rows.start, width
        left = line.positions[rows]
        right = line.positions[rows.start + width : rows.stop + width]
        self.midpoints, self.exact = midpoints(left, np.concatenate([right, left[len(right) :]]))
        at_end = line.group_bound(rows, upper=True) - width <= np.arange(rows.start, rows.stop)
        self.midpoints[at_end] = beyond_all(left)
        self.exact[at_end] = False

    def find(self, points: Array, lowest: Array) -> tuple[Array, Array]:
        """Return each window's start, and whether the row after it ties with its first.

        The answer must lie from `lowest` to `lowest + width`.
        """
        start = lowest - self.first
        for bit in reversed(range(self.width.bit_length())):
            probes = self.midpoints[min((1 << bit) - 1, len(self.midpoints) - 1) :]
            moves = probes.take(start, mode="clip") < points
            start += moves.view(np.uint8) * np.min_scalar_type(1 << bit).type(1 << bit)
        tied = self.midpoints.take(start, mode="clip") == points
        if tied.any():
            tied &= self.exact.take(start)
        start += self.first
        return start, tied
