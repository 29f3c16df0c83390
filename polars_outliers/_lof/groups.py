"""From unsorted positions and group numbers to scores in row order."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from polars_outliers._arrays import Array, edges_of, slices
from polars_outliers._lof.decimals import AS_IS, read_decimals, restate
from polars_outliers._lof.kernel import CHUNK, NoveltyScorer, own_scores
from polars_outliers._lof.line import Line
from polars_outliers._lof.positions import safe_shift, shifted
from polars_outliers._lof.sorting import sort_rows
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

# One k for all groups, the k of each group, or None for the default.
K: TypeAlias = int | Array | None

# Each k takes a pass of its own, so the default is rounded to one of ten steps a decade, from 20.
_K_STEPS = np.outer(10 ** np.arange(7), [20, 25, 32, 40, 50, 64, 80, 100, 125, 160]).ravel()
# The number of values whose square root lies between two steps.
_K_LIMITS = _K_STEPS[:-1] * _K_STEPS[1:]


@record("points", "positions float_bits")
@dataclass(frozen=True)
class Points:
    """Positions, with the width in bits of the float type that they came from, if they did."""

    positions: Array
    float_bits: int | None = None


@dataclass(frozen=True)
class _Bucket:
    """The groups that share one k, from slot `first` on: a line, and how its values were scaled."""

    first: int
    line: Line
    places: Array
    shift: int | None


def group_sizes(points: Points, groups: Array | None) -> Array:
    """Return the number of points in each group."""
    return np.array([len(points.positions)]) if groups is None else np.bincount(groups)


def effective_k(sizes: Array, k: K) -> Array:
    """Return the k of groups with these numbers of usable values; 0 where there is no neighbour."""
    if isinstance(k, np.ndarray):
        return k
    if k is None:
        ks: Array = np.minimum(sizes // 2, _K_STEPS[_K_LIMITS.searchsorted(sizes)])
        return ks
    k = min(k, sys.maxsize)
    return np.where(sizes > k, k, sizes // 2)


class _Layout:
    """Rows sorted by k, group and value. `slots` holds each group's place in that order."""

    def __init__(self, points: Points, groups: Array | None, k: K, n_threads: int) -> None:
        # Freeing one large block makes glibc keep smaller ones for reuse, instead of handing them
        # back and faulting them in again for each temporary, which can double the time.
        np.empty(30 << 20, np.uint8)
        self.float_bits, self.n_threads = points.float_bits, n_threads
        sizes = group_sizes(points, groups)
        self.ks, self.slots = effective_k(sizes, k), np.arange(len(sizes))
        if groups is not None and (self.ks[1:] < self.ks[:-1]).any():
            by_k, self.ks = sort_rows(self.ks, None, n_threads)
            self.slots[by_k] = np.arange(len(sizes))
            sizes, groups = sizes[by_k], self.slots.astype(np.uint32).take(groups)
        self.edges = edges_of(sizes)
        self.order, self.ordered = sort_rows(points.positions, groups, n_threads)

    def buckets(self, widen: bool) -> Iterator[_Bucket]:
        """Yield the buckets of the groups that have neighbours."""
        first = int(self.ks.searchsorted(1))
        if first == len(self.ks):
            return
        ks, edges = self.ks[first:], self.edges[first:] - self.edges[first]
        positions, places = self.ordered[self.edges[first] :], np.full(len(ks), AS_IS, np.int16)
        shift: int | None = 0
        if self.float_bits:
            places = restate(positions, edges, self.n_threads, float32=self.float_bits == 32)
            positions = shifted(positions, shift := safe_shift(positions))
        stop = 0
        while (start := stop) < len(ks):
            stop = int(ks.searchsorted(ks[start], side="right"))
            own = edges[start : stop + 1]
            line = Line.of(positions[own[0] : own[-1]], own - own[0], int(ks[start]), widen=widen)
            yield _Bucket(first + start, line, places[start:stop], shift)


def _score_usable(
    points: Points, groups: Array | None, score: Callable[[Points, Array | None], Array]
) -> Array:
    """Score the finite points. An unknown group, below 0, gets NaN; an infinite value infinity."""
    positions = points.positions
    is_float = positions.dtype.kind == "f"
    usable = np.isfinite(positions) if is_float else np.ones(len(positions), bool)
    if groups is not None and groups.dtype.kind == "i":
        usable &= groups >= 0
    if np.count_nonzero(usable) == len(usable) > 0:
        return score(points, groups)
    scores = np.full(len(positions), np.nan)
    if is_float:
        scores[np.isinf(positions) & (groups is None or groups >= 0)] = np.inf
    if len(rows := np.flatnonzero(usable)):
        points = Points(positions[rows], points.float_bits)
        scores[rows] = score(points, None if groups is None else groups[rows])
    return scores


def _scatter(scores: Array, order: Array, n_threads: int) -> Array:
    scattered = np.empty(len(order))

    def scatter(rows: slice) -> None:
        scattered[order[rows].astype(np.intp, copy=False)] = scores[rows]

    run_all(scatter, slices(len(order), 4 * CHUNK), n_threads)
    return scattered


@np.errstate(all="ignore")
def lof_scores(points: Points, groups: Array | None, k: K, *, widen: bool, n_threads: int) -> Array:
    """Return each row's score within its group, or NaN where it has none."""

    def score(points: Points, groups: Array | None) -> Array:
        layout = _Layout(points, groups, k, n_threads)
        parts = [own_scores(bucket.line, n_threads) for bucket in layout.buckets(widen)]
        order = layout.order
        del layout
        if n_lone := len(order) - sum(map(len, parts)):
            parts.insert(0, np.full(n_lone, np.nan))
        return _scatter(np.concatenate(parts) if parts[1:] else parts[0], order, n_threads)

    return _score_usable(points, groups, score)


class Reference:
    """Finite reference points, ready to score new ones."""

    @np.errstate(all="ignore")
    def __init__(
        self, points: Points, groups: Array | None, k: K, *, widen: bool, n_threads: int
    ) -> None:
        layout = _Layout(points, groups, k, n_threads)
        self.slots = layout.slots
        self.buckets = [
            (bucket, NoveltyScorer(bucket.line, widen=widen, n_threads=n_threads))
            for bucket in layout.buckets(widen)
        ]

    @np.errstate(all="ignore")
    def scores(self, points: Points, groups: Array | None, n_threads: int) -> Array:
        """Return each new point's score against its group, or NaN where it has none."""
        return _score_usable(points, groups, partial(self._scores, n_threads))

    def _scores(self, n_threads: int, points: Points, groups: Array | None) -> Array:
        slots = None if groups is None else self.slots[groups]
        # Sorted points read the reference in order, which costs less than missing the cache.
        order, ordered = sort_rows(points.positions, slots, n_threads)
        slots = np.zeros(len(order), np.intp) if slots is None else slots[order]
        scores = np.full(len(order), np.nan)
        jobs = []
        for bucket, scorer in self.buckets:
            start, stop = slots.searchsorted([bucket.first, bucket.first + len(bucket.places)])
            parts = (slice(start + p.start, start + p.stop) for p in slices(stop - start, CHUNK))
            jobs += [(bucket, scorer, part) for part in parts]

        def score(job: tuple[_Bucket, NoveltyScorer, slice]) -> None:
            bucket, scorer, part = job
            positions, own = ordered[part], slots[part] - bucket.first
            if (bucket.places != AS_IS).any():
                reading = read_decimals(positions, float32=points.float_bits == 32)
                positions = reading.in_units(positions, bucket.places[own])
            scores[part] = scorer.scores(shifted(positions, bucket.shift), own)

        run_all(score, jobs, n_threads)
        return _scatter(scores, order, n_threads)
