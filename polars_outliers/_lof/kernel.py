"""Equations 1 to 3 of Kang (2020) on sorted values, with no loop over rows, groups or k.

C. Kang, "A note on accelerating the local outlier factor method on one-dimensional data".
A point's neighbours are one range of rows, and by Lemma 3.1 so are those that have the point as a
neighbour in turn. Each equation is therefore a few range sums.

In this folder, `count_nonzero` and `argmin` stand for `any` and `min`, which are slower to call.
"""

from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, bisect, pick, slices
from polars_outliers._lof.line import Line, Runs, WindowFinder, difference
from polars_outliers._lof.sums import DensitySums, ReachSums
from polars_outliers._threads import run_all

# Rows per job: temporaries stay in cache, yet each NumPy call outlasts a hand-over of the GIL.
CHUNK = 1 << 16
# The fewest windows per job, so that the rows which two jobs both compute stay few.
_CHUNK_WINDOWS = 32


def _factor(mean_density: Array, density: Array) -> Array:
    """Finish equation 3. An unwidened point mass is infinitely dense, as are its copies."""
    factor: Array = np.divide(mean_density, density, out=mean_density)
    if np.count_nonzero(undefined := np.isnan(factor)):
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
        first = np.maximum(begun[:-width][runs.rows], near.first)
        stop = np.minimum(begun[width:][runs.rows], near.stop)
        if near.ends:
            np.maximum(stop, np.minimum(first, near.stop, out=first), out=stop)
        total = ReachSums(line, self.k_distance, width).of(points, runs.rows, near, first, stop)
        total -= self.k_distance[runs.rows]
        self.density = runs.spread(np.divide(near.size - 1, total, out=total))

    def scores(self) -> Array:
        """Return equation 3 for each row."""
        density = self.density[self.runs.rows]
        total = DensitySums(self.density, self.line.k + 1).of(self.near)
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
        self.density_sums = DensitySums(density, line.k)

    def scores(self, points: Array, groups: Array) -> Array:
        """Return equation 3 for each point, within its group of the line."""
        line, k_distance = self.line, partial(pick, self.k_distance)

        def offset(rows: Array) -> Array:
            return difference(points, pick(line.positions, rows))

        start, tied = self.finder.find(points, groups)
        near = self.runs.neighbours(start, tied, line.k)
        mutual_first = bisect(near.first, near.stop, lambda row: offset(row) > k_distance(row))
        mutual_stop = bisect(mutual_first, near.stop, lambda row: offset(row) >= -k_distance(row))
        reach = self.reach_sums.of(points, None, near, mutual_first, mutual_stop)
        scores = _factor(self.density_sums.of(near) / near.size, near.size / reach)
        if line.widen and len(line.masses):
            # A constant group has no scale. Any other value scores k, as it would on joining it.
            scores[(k_distance(start) == 0) & (offset(start) != 0)] = line.k
        return scores
