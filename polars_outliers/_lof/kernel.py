"""Equations 1 to 3 of Kang (2020) on sorted values, with no loop over rows, groups or k.

C. Kang, "A note on accelerating the local outlier factor method on one-dimensional data".
A point's neighbours are one range of rows, and by Lemma 3.1 so are those that have the point as a
neighbour in turn. Each equation is therefore a few range sums.
"""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Array, bisect, slices
from polars_outliers._lof.line import Line, Neighbours, WindowFinder
from polars_outliers._lof.positions import difference
from polars_outliers._lof.sums import PivotSums
from polars_outliers._threads import run_all

# Rows per job: temporaries stay in cache, yet each NumPy call outlasts a hand-over of the GIL.
CHUNK = 1 << 16


class ReachSums:
    """The sum in equation 2, for windows within `rows`."""

    def __init__(self, line: Line, k_distance: Array, rows: slice, width: int) -> None:
        self.positions, self.k_distance = line.positions, k_distance
        self.distances = PivotSums(line.positions[rows], rows.start, width, from_anchor=True)
        self.k_distances = PivotSums(k_distance[rows], rows.start, width)

    def of(self, points: Array, near: Neighbours, mutual_first: Array, mutual_stop: Array) -> Array:
        """Add up equation 1: the k-distance of mutual neighbours, the distance to the others."""
        pivots, shift = self.distances.locate(near.start)
        a, p, q, b = (row + shift for row in (near.first, mutual_first, mutual_stop, near.stop))
        total = difference(points, self.distances.anchors.take(pivots, mode="clip"))
        total *= (p - a) - (b - q)
        total += self.distances.at(a) - self.distances.at(p)
        total += self.distances.at(b) - self.distances.at(q)
        total += self.k_distances.at(q) - self.k_distances.at(p)
        for row, copies in near.ends:
            distance = np.abs(difference(points, self.positions.take(row)))
            total += copies * np.maximum(self.k_distance.take(row), distance)
        return total


class DensitySums:
    """The sum in equation 3, for windows within `rows`."""

    def __init__(self, density: Array, rows: slice, width: int) -> None:
        self.density = density
        self.sums = PivotSums(density[rows], rows.start, width)

    def of(self, near: Neighbours) -> Array:
        """Add up the neighbours' densities."""
        _, shift = self.sums.locate(near.start)
        total: Array = self.sums.at(near.stop + shift) - self.sums.at(near.first + shift)
        for row, copies in near.ends:
            total += copies * self.density.take(row)
        return total


def _factor(mean_density: Array, own_density: Array) -> Array:
    """Finish equation 3. An unwidened pile is infinitely dense, and as dense as its copies."""
    factor: Array = mean_density / own_density
    undefined = np.isnan(factor)
    if undefined.any():
        factor[undefined] = np.where(np.isinf(own_density[undefined]), 1, np.inf)
    return factor


class Densities:
    """The k-distance and local reachability density of each row of a line.

    A row's window holds the row itself and k others, so each sum takes the row's own term back out.
    """

    def __init__(self, line: Line, *, widen: bool, n_threads: int) -> None:
        self.line, self.width, self.n_threads = line, line.k + 1, n_threads
        self.chunks = slices(len(line), max(CHUNK, 8 * self.width))
        dtype = line.positions.dtype if line.positions.dtype.kind == "f" else np.dtype(float)
        self.start = np.empty(len(line), line.index_type)
        self.tied = np.empty(len(line), bool)
        self.k_distance = np.empty(len(line), dtype)
        self.density = np.empty(len(line), dtype)
        run_all(self._find_windows, self.chunks, n_threads)
        self.pile_rows = (line.piles[:, None] + np.arange(self.width)).ravel()
        if widen and len(line.piles):
            self.k_distance[self.pile_rows] = line.pile_k_distances().repeat(self.width)
        run_all(self._find_densities, self.chunks, n_threads)

    def scores(self) -> Array:
        """Return equation 3 for each row, in place of the k-distances to save memory."""
        scores = self.k_distance
        del self.k_distance

        def score(rows: slice) -> None:
            near, span = self._neighbours(rows)
            own = self.density[rows]
            total = DensitySums(self.density, span, self.width).of(near) - own
            scores[rows] = _factor(total / (near.size - 1), own)

        run_all(score, self.chunks, self.n_threads)
        scores[self.pile_rows] = 1
        return scores

    def _around(self, rows: slice) -> slice:
        return slice(max(rows.start - self.width, 0), min(rows.stop + self.width, len(self.line)))

    def _neighbours(self, rows: slice) -> tuple[Neighbours, slice]:
        start = self.start[rows].astype(np.intp)
        span = slice(int(start[0]), int(start[-1]) + self.width)
        return self.line.neighbours(start, self.tied[rows], self.width), span

    def _find_windows(self, rows: slice) -> None:
        line, points = self.line, self.line.positions[rows]
        lowest = np.arange(rows.start - line.k, rows.stop - line.k)
        np.maximum(lowest, line.group_bound(rows, upper=False), out=lowest)
        start, tied = WindowFinder(line, self._around(rows), self.width).find(points, lowest)
        self.start[rows], self.tied[rows] = start, tied
        np.maximum(
            difference(points, line.positions.take(start, mode="clip")),
            difference(line.positions[line.k :].take(start, mode="clip"), points),
            out=self.k_distance[rows],
        )

    def _find_densities(self, rows: slice) -> None:
        near, span = self._neighbours(rows)
        # Window starts never decrease, so counting them finds the rows whose windows hold a row.
        around, count = self._around(rows), rows.stop - rows.start
        origin = around.start - 2 * self.width
        lead = rows.start - origin
        begun = np.bincount(self.start[around] - origin, minlength=lead + count)
        begun[0] = around.start
        np.cumsum(begun, out=begun)
        mutual_first = np.maximum(begun[lead - self.width :][:count], near.first)
        mutual_stop = np.minimum(begun[lead:][:count], near.stop)
        if near.ends:
            np.minimum(mutual_first, near.stop, out=mutual_first)
            np.maximum(mutual_stop, mutual_first, out=mutual_stop)
        sums = ReachSums(self.line, self.k_distance, span, self.width)
        total = sums.of(self.line.positions[rows], near, mutual_first, mutual_stop)
        total -= self.k_distance[rows]
        np.divide(near.size - 1, total, out=self.density[rows])


class NoveltyScorer:
    """Scores new points against a line. Their windows hold k rows, as they are not on it."""

    def __init__(self, line: Line, *, widen: bool, n_threads: int) -> None:
        densities = Densities(line, widen=widen, n_threads=n_threads)
        self.line, self.widen, self.k_distance = line, widen, densities.k_distance
        everything = slice(0, len(line))
        self.finder = WindowFinder(line, everything, line.k)
        self.reach_sums = ReachSums(line, self.k_distance, everything, line.k)
        self.density_sums = DensitySums(densities.density, everything, line.k)

    def scores(self, points: Array, groups: Array) -> Array:
        """Return equation 3 for each point, within its group of the line."""
        line = self.line

        def offset(rows: Array) -> Array:
            return difference(line.positions.take(rows, mode="clip"), points)

        def k_distance(rows: Array) -> Array:
            return self.k_distance.take(rows, mode="clip")

        first, stop = line.edges[groups], line.edges[groups + 1]
        if len(line.edges) == 2 and points.dtype == line.positions.dtype:
            rank = line.positions.searchsorted(points)
        else:
            rank = bisect(first, stop, lambda rows: offset(rows) < 0)
        # Past its group's last value, a point has that value's window.
        inside = np.minimum(points, line.positions.take(stop - 1))
        start, tied = self.finder.find(inside, np.maximum(first, rank - line.k))
        near = line.neighbours(start, tied, line.k)
        mutual_first = bisect(near.first, near.stop, lambda rows: -offset(rows) > k_distance(rows))
        mutual_stop = bisect(mutual_first, near.stop, lambda rows: offset(rows) <= k_distance(rows))
        density = near.size / self.reach_sums.of(points, near, mutual_first, mutual_stop)
        scores = _factor(self.density_sums.of(near) / near.size, density)
        if self.widen and len(line.piles):
            # A constant group has no scale. Any other value scores k, as it would on joining it.
            scores[(k_distance(start) == 0) & (offset(start) != 0)] = line.k
        return scores
