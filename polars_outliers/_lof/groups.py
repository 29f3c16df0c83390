"""From unsorted finite positions and group numbers to scores in row order.

Overflow and division by zero are part of the arithmetic, so callers silence NumPy's warnings.
"""

import sys
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, edges_of, slices
from polars_outliers._lof.decimals import AS_IS, restate, to_units
from polars_outliers._lof.kernel import CHUNK, NoveltyScorer, write_scores
from polars_outliers._lof.line import Line
from polars_outliers._lof.sorting import sort_rows
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

K: TypeAlias = int | Array | None  # one for all groups, one for each, or the default

# Each k takes a pass of its own, so the default is rounded to one of ten steps a decade, from 20.
_K_STEPS = np.outer(10 ** np.arange(7), [20, 25, 32, 40, 50, 64, 80, 100, 125, 160]).ravel()
# The number of values whose square root lies between two steps.
_K_LIMITS = _K_STEPS[:-1] * _K_STEPS[1:]
# Leaves room to add up 2**50 distances or their reciprocals.
_SAFE_EXPONENT = 900


@record("points", "positions float_bits")
@dataclass(frozen=True)
class Points:
    """Positions, with the width in bits of the float type that they came from, if they did."""

    positions: Array
    float_bits: int | None = None


def group_sizes(points: Points, groups: Array | None) -> Array:
    """Return the number of points in each group."""
    return np.array([len(points.positions)]) if groups is None else np.bincount(groups)


def effective_k(sizes: Array, k: int | None) -> Array:
    """Return the k of groups with these numbers of usable values; 0 where there is no neighbour."""
    if k is None:
        return np.asarray(np.minimum(sizes // 2, _K_STEPS[_K_LIMITS.searchsorted(sizes)]))
    k = min(k, sys.maxsize)
    return np.where(sizes > k, k, sizes // 2)


def _safe_shift(positions: Array) -> int | None:
    """Return a power of two that keeps sums and reciprocals in range, or None if none does."""
    lowest, tiny = positions[positions.argmin()], 2.0**-_SAFE_EXPONENT
    largest = max(-lowest, positions[positions.argmax()])
    has_tiny = lowest <= tiny and positions[(positions < tiny) & (positions > -tiny)].any()
    if largest < 1 / tiny and not has_tiny:
        return 0
    high, low = np.frexp([largest, np.abs(positions[positions != 0]).min()])[1].tolist()
    return -(high + low) // 2 if high - low < 2 * _SAFE_EXPONENT else None


def _shifted(positions: Array, shift: int | None) -> Array:
    if shift is None:  # the division matters only where a long double is a plain double
        return positions.astype(np.longdouble) / 2.0**64
    return np.ldexp(positions, shift) if shift else positions


class Layout:
    """The rows in `order` of k, group and value, as one line for each k.

    `ranks` has each group's place in that order; `edges` and `places` go by rank, as does the key
    of each line, which is its first group. Groups that have no neighbours come before all lines.
    Positions on a line are in units of `10**-places`, times `2**shift`: scale changes no score.
    """

    def __init__(self, points: Points, groups: Array | None, k: K, *, widen: bool) -> None:
        # Freeing one large block makes glibc keep smaller ones for reuse, instead of handing them
        # back and faulting them in again for each temporary, which can double the time.
        np.empty(30 << 20, np.uint8)
        sizes, n_threads = group_sizes(points, groups), pl.thread_pool_size()
        ks = k if isinstance(k, np.ndarray) else effective_k(sizes, k)
        self.ranks = np.arange(len(sizes))
        if groups is not None and (ks[1:] < ks[:-1]).any():
            by_k, ks = sort_rows(ks, None, n_threads)
            self.ranks[by_k] = np.arange(len(sizes))
            sizes, groups = sizes[by_k], self.ranks.astype(np.uint32).take(groups)
        self.order, positions = sort_rows(points.positions, groups, n_threads)
        self.edges, stop = edges_of(sizes), int(ks.searchsorted(1))
        self.places, self.lines = np.full(len(ks), AS_IS, np.int16), {}
        self.shift: int | None = 0
        if points.float_bits and stop < len(ks):
            float32 = points.float_bits == 32
            restate(positions, self.edges[stop:], self.places[stop:], float32, n_threads)
            self.shift = _safe_shift(positions[self.edges[stop] :])
            positions = _shifted(positions, self.shift)
        while (start := stop) < len(ks):
            stop = int(ks.searchsorted(ks[start], side="right"))
            edges = self.edges[start : stop + 1]
            part = positions[edges[0] : edges[-1]]
            self.lines[start] = Line.of(part, edges - edges[0], int(ks[start]), widen=widen)

    def scores(self) -> Array:
        """Return each row's score within its group, or NaN where it has none."""
        scores = np.empty(len(self.order))
        scores[self.order[: self.edges[min(self.lines, default=-1)]]] = np.nan
        for first, line in self.lines.items():
            write_scores(line, scores, self.order[self.edges[first] :])
        return scores


class NoveltyLayout(Layout):
    """The layout of reference points, ready to score new ones."""

    @np.errstate(all="ignore")
    def __init__(self, points: Points, groups: Array | None, k: K, *, widen: bool) -> None:
        super().__init__(points, groups, k, widen=widen)
        self.scorers = {rank: NoveltyScorer(line) for rank, line in self.lines.items()}

    def new_scores(self, points: Points, groups: Array | None, n_threads: int) -> Array:
        """Return each new point's score against its group, or NaN where it has none."""
        ranks = None if groups is None else self.ranks[groups]
        # Sorted points read the reference in order, which costs less than missing the cache.
        order, ordered = sort_rows(points.positions, ranks, n_threads)
        ranks = np.zeros(len(order), np.intp) if ranks is None else ranks[order]
        cuts = ranks.searchsorted([*self.scorers, len(self.ranks)]).tolist()
        scores, restated = np.full(len(order), np.nan), (self.places != AS_IS).any()

        def score(job: tuple[int, slice]) -> None:
            first, rows = job
            positions = ordered[rows]
            if restated:
                positions = to_units(positions, self.places[ranks[rows]], points.float_bits == 32)
            found = self.scorers[first].scores(_shifted(positions, self.shift), ranks[rows] - first)
            scores[order[rows].astype(np.intp, copy=False)] = found

        jobs = [
            (first, slice(start + rows.start, start + rows.stop))
            for first, start, stop in zip(self.scorers, cuts, cuts[1:], strict=False)
            for rows in slices(stop - start, CHUNK)
        ]
        run_all(score, jobs, n_threads)
        return scores
