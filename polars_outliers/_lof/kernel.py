"""Equations 1 to 3 of Kang (2020) on sorted values, with no loop over rows, groups or k.

C. Kang, "A note on accelerating the local outlier factor method on one-dimensional data".
A point's neighbours are one range of rows, and by Lemma 3.1 so are those that have the point as a
neighbour in turn. Each equation is therefore a few range sums.

In this folder, `count_nonzero` and `argmin` stand for `any` and `min`, which are slower to call.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, bisect, pick, slices
from polars_outliers._lof.line import Line, Neighbours, Rows, Runs, WindowFinder, difference
from polars_outliers._lof.sums import RangeSums, in_whole_units, total_of
from polars_outliers._threads import run_all

# Rows per job: temporaries stay in cache, yet each NumPy call outlasts a hand-over of the GIL.
CHUNK = 1 << 16
# The fewest windows per job, so that the rows which two jobs both compute stay few.
_CHUNK_WINDOWS = 32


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
        for unit, (gaps, k_distances) in in_whole_units(terms, width, smallest, largest):
            # The running sum of the gaps is each row's place.
            place_sums = np.add.accumulate(np.add.accumulate(gaps), out=gaps)
            sums = np.add.accumulate(k_distances)
            left = np.add(sums, place_sums, out=k_distances)
            self.tables.append((unit, place_sums, left, np.subtract(sums, place_sums, out=sums)))

    def of(
        self, points: Array, at: Rows | None, near: Neighbours, mutual: Sequence[Array]
    ) -> Array:
        """Add up equation 1: the k-distance of `mutual` neighbours, the distance to the others.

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
            counts += pick(place_sums, near.first)
            counts -= pick(left, mutual[0])
            counts += pick(right, mutual[1])
            counts += pick(place_sums, near.stop)
            return counts

        total = total_of((unit, count(*tables)) for unit, *tables in self.tables)
        if at is None:
            total += excess * difference(points, pick(self.positions, near.start))
        for row, copies in near.ends:
            distance = np.abs(difference(points, pick(self.positions, row)))
            total += copies * np.maximum(pick(self.k_distance, row), distance)
        return total


def _total_density(densities: RangeSums, near: Neighbours) -> Array:
    """Return the sum in equation 3."""
    total = densities.of(near.first, near.stop)
    for row, copies in near.ends:
        total += copies * pick(densities.terms, row)
    return total


def _factor(mean_density: Array, density: Array) -> Array:
    """Finish equation 3. An unwidened point mass is infinitely dense, as are its copies."""
    factor: Array = np.divide(mean_density, density, out=mean_density)
    undefined = np.isnan(factor)
    if np.count_nonzero(undefined):
        factor[undefined] = np.where(np.isinf(density[undefined]), 1, np.inf)
    return factor


class Densities:
    """The k-distance and local reachability density of each row of a line.

    A row's window holds the row itself and k others, so each sum takes the row's own term back out.
    """

    def __init__(self, line: Line) -> None:
        runs, width = Runs(line), line.k + 1
        self.line, self.runs = line, runs
        points = line.positions[runs.rows]
        start, tied = WindowFinder(line, width).find_rows(runs.rows)
        self.near = near = runs.neighbours(start, tied, width)
        k_distance = difference(points, pick(line.positions, start))
        to_last = difference(pick(line.positions[line.k :], start), points)
        self.k_distance = runs.spread(np.maximum(k_distance, to_last, out=k_distance))
        line.fill_masses(self.k_distance, line.mass_k_distances[:, None])

        # Window starts never decrease, so counting them finds the rows whose windows hold a row.
        begun = np.empty(len(line) + width, np.intp)
        begun[:width] = 0
        np.add.accumulate(np.bincount(runs.spread(start), minlength=len(line)), out=begun[width:])
        mutual_first = np.maximum(begun[:-width][runs.rows], near.first)
        mutual_stop = np.minimum(begun[width:][runs.rows], near.stop)
        if near.ends:
            np.minimum(mutual_first, near.stop, out=mutual_first)
            np.maximum(mutual_stop, mutual_first, out=mutual_stop)
        sums = ReachSums(line, self.k_distance, width)
        total = sums.of(points, runs.rows, near, (mutual_first, mutual_stop))
        total -= self.k_distance[runs.rows]
        self.density = runs.spread(np.divide(near.size - 1, total, out=total))

    def scores(self) -> Array:
        """Return equation 3 for each row."""
        density = self.density[self.runs.rows]
        total = _total_density(RangeSums(self.density, self.line.k + 1), self.near)
        total -= density
        total /= self.near.size - 1
        scores = self.runs.spread(_factor(total, density))
        self.line.fill_masses(scores, 1)
        return scores


def _chunks(line: Line) -> list[slice]:
    return slices(len(line), max(CHUNK, _CHUNK_WINDOWS * line.k))


def write_scores(line: Line, out: Array, order: Array) -> None:
    """Write the score of the i-th value that the line was made from to `out[order[i]]`."""

    def write(rows: slice) -> None:
        part, inner = line.around(rows)
        rows, scores = line.with_all_copies(rows, Densities(part).scores()[inner])
        out[order[rows].astype(np.intp, copy=False)] = scores

    run_all(write, _chunks(line), pl.thread_pool_size())


class NoveltyScorer:
    """Scores new points against a line. Their windows hold k rows, as they are not on it."""

    def __init__(self, line: Line) -> None:
        dtype = line.positions.dtype if line.positions.dtype.kind == "f" else float
        self.k_distance, density = np.empty((2, len(line)), dtype)

        def fill(rows: slice) -> None:
            part, inner = line.around(rows)
            found = Densities(part)
            self.k_distance[rows], density[rows] = found.k_distance[inner], found.density[inner]

        run_all(fill, _chunks(line), pl.thread_pool_size())
        self.line, self.runs = line, Runs(line)
        self.finder = WindowFinder(line, line.k)
        self.reach_sums = ReachSums(line, self.k_distance, line.k)
        self.density_sums = RangeSums(density, line.k)

    def scores(self, points: Array, groups: Array) -> Array:
        """Return equation 3 for each point, within its group of the line."""
        line, k_distance = self.line, partial(pick, self.k_distance)

        def offset(rows: Array) -> Array:
            return difference(points, pick(line.positions, rows))

        start, tied = self.finder.find(points, groups)
        near = self.runs.neighbours(start, tied, line.k)
        mutual_first = bisect(near.first, near.stop, lambda row: offset(row) > k_distance(row))
        mutual_stop = bisect(mutual_first, near.stop, lambda row: offset(row) >= -k_distance(row))
        reach = self.reach_sums.of(points, None, near, (mutual_first, mutual_stop))
        scores = _factor(_total_density(self.density_sums, near) / near.size, near.size / reach)
        if line.widen and len(line.masses):
            # A constant group has no scale. Any other value scores k, as it would on joining it.
            scores[(k_distance(start) == 0) & (offset(start) != 0)] = line.k
        return scores
