"""Equations 1 to 3 of Kang (2020) on sorted values, with no loop over rows, groups or k.

C. Kang, "A note on accelerating the local outlier factor method on one-dimensional data".
A point's neighbours are one range of rows, and by Lemma 3.1 so are those that have the point as a
neighbour in turn. Each equation is therefore a few range sums.
"""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Array, bisect, slices
from polars_outliers._lof.line import Chunk, Line, Neighbours, WindowFinder
from polars_outliers._lof.positions import difference
from polars_outliers._lof.sums import RangeSums, in_whole_units, total_of
from polars_outliers._threads import run_all

# Rows per job: temporaries stay in cache, yet each NumPy call outlasts a hand-over of the GIL.
CHUNK = 1 << 16


class ReachSums:
    """The sum in equation 2, for windows within `span`. Rows count from its start."""

    def __init__(self, line: Line, k_distance: Array, span: slice, width: int) -> None:
        self.positions, self.k_distance = line.positions[span], k_distance[span]
        # Of shape (2, n_rows + 1): the gap before each row and its k-distance, after a zero.
        terms = np.empty((2, len(self.positions) + 1), k_distance.dtype)
        terms[:, :2] = 0
        terms[0, 2:] = difference(self.positions[1:], self.positions[:-1])
        terms[0, line.edges_within(span) + 1] = 0
        terms[1, 1:] = self.k_distance
        # Only a pile has a k-distance of 0, and piles are at the ends of windows.
        smallest = self.k_distance.min()
        smallest = smallest or self.k_distance.min(initial=np.inf, where=self.k_distance > 0)
        self.tables = []
        for unit, (gaps, k_distances) in in_whole_units(terms, width, smallest, 2 * terms.max()):
            # The running sum of the gaps is each row's place.
            place_sums = np.add.accumulate(np.add.accumulate(gaps), out=gaps)
            sums = np.add.accumulate(k_distances)
            left = np.add(sums, place_sums, out=k_distances)
            self.tables.append((unit, place_sums, left, np.subtract(sums, place_sums, out=sums)))

    def of(
        self,
        points: Array,
        own: Chunk | None,
        near: Neighbours,
        mutual_first: Array,
        mutual_stop: Array,
    ) -> Array:
        """Add up equation 1: the k-distance of mutual neighbours, the distance to the others.

        A point that has no row of its own is measured from the start of its window.
        """
        # How many more of the other neighbours lie to the left than to the right.
        excess = mutual_first - near.first
        excess += mutual_stop
        excess -= near.stop

        read = (lambda table: table.take(near.start)) if own is None else own.read

        def count(place_sums: Array, left: Array, right: Array) -> Array:
            counts: Array = read(place_sums[1:]) - read(place_sums)
            counts *= excess
            counts += place_sums.take(near.first)
            counts -= left.take(mutual_first)
            counts += right.take(mutual_stop)
            counts += place_sums.take(near.stop)
            return counts

        total = total_of((unit, count(*tables)) for unit, *tables in self.tables)
        if own is None:
            total += excess * difference(points, self.positions.take(near.start))
        for row, copies in near.ends:
            distance = np.abs(difference(points, self.positions.take(row)))
            total += copies * np.maximum(self.k_distance.take(row), distance)
        return total


class DensitySums:
    """The sum in equation 3, for windows within the rows that have these densities."""

    def __init__(self, density: Array, width: int) -> None:
        self.density, self.sums = density, RangeSums(density, width)

    def of(self, near: Neighbours) -> Array:
        """Add up the neighbours' densities."""
        total = self.sums.of(near.first, near.stop)
        for row, copies in near.ends:
            total += copies * self.density.take(row)
        return total


def _factor(mean_density: Array, own_density: Array) -> Array:
    """Finish equation 3. An unwidened pile is infinitely dense, and as dense as its copies."""
    factor: Array = np.divide(mean_density, own_density, out=mean_density)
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
        self.chunks = [line.chunk(rows) for rows in slices(len(line), max(CHUNK, 8 * self.width))]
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

        def score(chunk: Chunk) -> None:
            near, span = self._neighbours(chunk)
            own = chunk.read(self.density)
            total = DensitySums(self.density[span], self.width).of(near)
            total -= own
            total /= near.size - 1
            chunk.write(scores, _factor(total, own))

        run_all(score, self.chunks, self.n_threads)
        scores[self.pile_rows] = 1
        return scores

    def _around(self, rows: slice) -> slice:
        return slice(max(rows.start - self.width, 0), min(rows.stop + self.width, len(self.line)))

    def _neighbours(self, chunk: Chunk) -> tuple[Neighbours, slice]:
        """Return the neighbours, counted from the start of the span that holds them all."""
        start = chunk.read(self.start)
        span = slice(int(start[0]), min(int(start[-1]) + self.width + 1, len(self.line)))
        start = np.subtract(start, span.start, dtype=np.intp)
        return self.line.neighbours(start, chunk.read(self.tied), self.width, span.start), span

    def _find_windows(self, chunk: Chunk) -> None:
        line, rows = self.line, chunk.rows
        points, around = chunk.read(line.positions), self._around(rows)
        origin = around.start + line.k
        lowest = np.arange(rows.start - origin, rows.stop - origin)
        np.maximum(lowest, line.group_starts(rows, around.start), out=lowest)
        finder = WindowFinder(line, around, self.width)
        start, tied = finder.find(points, lowest[chunk.picked])
        to_first = difference(points, finder.positions.take(start))
        to_last = difference(finder.positions[line.k :].take(start), points)
        chunk.write(self.k_distance, np.maximum(to_first, to_last, out=to_last))
        chunk.write(self.start, np.add(start, around.start, out=start))
        chunk.write(self.tied, tied)

    def _find_densities(self, chunk: Chunk) -> None:
        rows, (near, span) = chunk.rows, self._neighbours(chunk)
        # Window starts never decrease, so counting them finds the rows whose windows hold a row.
        around, count = self._around(rows), rows.stop - rows.start
        origin = around.start - 2 * self.width
        lead = rows.start - origin
        begun = np.bincount(self.start[around] - origin, minlength=lead + count)
        begun[0] = around.start - span.start
        begun = np.add.accumulate(begun)
        mutual_first = np.maximum(begun[lead - self.width :][:count][chunk.picked], near.first)
        mutual_stop = np.minimum(begun[lead:][:count][chunk.picked], near.stop)
        if near.ends:
            np.minimum(mutual_first, near.stop, out=mutual_first)
            np.maximum(mutual_stop, mutual_first, out=mutual_stop)
        sums = ReachSums(self.line, self.k_distance, span, self.width)
        own_rows = slice(rows.start - span.start, rows.stop - span.start)
        total = sums.of(
            chunk.read(self.line.positions),
            Chunk(own_rows, chunk.picked, chunk.repeats),
            near,
            mutual_first,
            mutual_stop,
        )
        total -= chunk.read(self.k_distance)
        chunk.write(self.density, np.divide(near.size - 1, total, out=total))


class NoveltyScorer:
    """Scores new points against a line. Their windows hold k rows, as they are not on it."""

    def __init__(self, line: Line, *, widen: bool, n_threads: int) -> None:
        densities = Densities(line, widen=widen, n_threads=n_threads)
        self.line, self.widen, self.k_distance = line, widen, densities.k_distance
        everything = slice(0, len(line))
        self.finder = WindowFinder(line, everything, line.k)
        self.reach_sums = ReachSums(line, self.k_distance, everything, line.k)
        self.density_sums = DensitySums(densities.density, line.k)

    def scores(self, points: Array, groups: Array) -> Array:
        """Return equation 3 for each point, within its group of the line."""
        line = self.line

        def offset(rows: Array) -> Array:
            return difference(points, line.positions.take(rows, mode="clip"))

        def k_distance(rows: Array) -> Array:
            return self.k_distance.take(rows, mode="clip")

        start, tied = self.finder.find_in_groups(points, line.edges, groups)
        near = line.neighbours(start, tied, line.k)
        mutual_first = bisect(near.first, near.stop, lambda row: offset(row) > k_distance(row))
        mutual_stop = bisect(mutual_first, near.stop, lambda row: offset(row) >= -k_distance(row))
        reach = self.reach_sums.of(points, None, near, mutual_first, mutual_stop)
        scores = _factor(self.density_sums.of(near) / near.size, near.size / reach)
        if self.widen and len(line.piles):
            # A constant group has no scale. Any other value scores k, as it would on joining it.
            scores[(k_distance(start) == 0) & (offset(start) != 0)] = line.k
        return scores
