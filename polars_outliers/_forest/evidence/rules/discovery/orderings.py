"""Pairs of features of which one never exceeds the other, though it easily could."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from polars_outliers._arrays import Floats, Indices, slices
from polars_outliers._forest.evidence.rules.discovery.table import Table, count, max_breaks
from polars_outliers._forest.evidence.rules.kinds import Inequality

_REACH = 30  # columns to either side
_N_PROBES = 96
_MAX_PAIRS_PER_FEATURE = 4
_MIN_ROWS = 30
_NEAR = 0.5  # spreads
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LOW = re.compile(r"\b(lo|low(er|est)?|t?min(imum)?|t?start|begin|first)\b")
_HIGH = re.compile(r"\b(hi|high(er|est)?|upper|t?max(imum)?|end|t?stop|last)\b")


def find_orderings(table: Table, features: Indices, names: Sequence[str]) -> list[Inequality]:
    """Return the orderings among some features, less those that a long chain implies."""
    above = defaultdict(set)
    for low, high in _candidates(table, features):
        if _holds(table, low, high, _are_bounds(names[low], names[high])):
            above[low].add(high)
    rules = []
    for low in sorted(above):
        third = {c for a in above[low] for b in above.get(a, ()) for c in above.get(b, ())}
        rules += [Inequality([low, high]) for high in sorted(above[low] - third)]
    return rules


def _candidates(table: Table, features: Indices) -> list[list[int]]:
    """Return the pairs that look ordered in a few rows, those least likely by chance first."""
    probes = table.probes[features, :_N_PROBES]
    others, most = np.roll(probes, 1, axis=1), max_breaks(1.5, probes.shape[1])
    offsets = np.arange(-(reach := min(_REACH, len(features))), reach + 1)
    found = [np.empty((0, 3), np.intp)]
    for block in slices(len(features), 64):
        highs = np.arange(len(features))[block, None] + offsets
        is_real = (highs >= 0) & (highs < len(features)) & (offsets != 0)
        highs = highs.clip(0, len(features) - 1)
        breaks = (probes[block, None] > probes[highs]).sum(axis=2)
        low, offset = np.nonzero(is_real & (breaks <= most))
        breaks, high, low = breaks[low, offset], highs[low, offset], low + block.start
        margin = (probes[low] > others[high]).sum(axis=1) - 2 * breaks
        found.append(np.column_stack([margin, features[low], features[high]])[margin > 1])
    pairs = np.concatenate(found)
    best = np.argsort(-pairs[:, 0], kind="stable")[: _MAX_PAIRS_PER_FEATURE * len(features)]
    return pairs[best, 1:].tolist()  # type: ignore[no-any-return]


def _are_bounds(low: str, high: str) -> bool:
    """Tell whether two names are those of bounds of one thing, or of a thing and its bound."""
    low, high = (" ".join(_WORD.findall(name)).lower() for name in (low, high))
    if _HIGH.search(low) or _LOW.search(high) or not (_LOW.search(low) or _HIGH.search(high)):
        return False
    left, right = set(_LOW.sub("", low).split()), set(_HIGH.sub("", high).split())
    return left <= right or right <= left


def _holds(table: Table, low: int, high: int, are_bounds: bool) -> bool:
    """Tell gaps that stop at 0 from gaps that thin out near it. Telling names need less proof."""
    lows, highs = table.values[low], table.values[high]
    used = (lows == lows) & (highs == highs) & ((lows != 0) | (highs != 0))
    lows, highs = lows[used], highs[used]
    n_rows, gaps = len(lows), highs - lows
    breaks = -gaps[gaps < 0]
    if count(gaps > 0) < _MIN_ROWS or len(breaks) > max_breaks(1.5, n_rows):
        return False
    # Wrong cells land anywhere within a few spreads, so only some land near the bound.
    n_near = count(breaks < _NEAR * table.spreads[[low, high]].min())
    excess = max(n_near - (len(breaks) - n_near) / 3, 0) / count(gaps != 0)
    # Counts that are often equal come near each other by nature, and cross now and then.
    is_often_equal = count(gaps == 0) > 0.1 * n_rows and n_near > 1
    if excess > (0.025 if are_bounds else 0 if is_often_equal else 0.004):
        return False
    if_shuffled = np.searchsorted(np.sort(highs), np.sort(lows)).mean()  # so many would break
    by_chance = if_shuffled / n_rows - len(breaks) / n_rows
    if are_bounds:
        return bool(by_chance >= 0.04 + 10 * excess)
    if by_chance >= 0.3 and n_rows >= 500 and not excess:
        return True
    if by_chance < 0.18 + 7 * len(breaks) / n_rows:
        return False
    return _count_at_bound(lows, highs) >= max(12, (0.02 + 30 * excess) * n_rows)


def _count_at_bound(lows: Floats, highs: Floats) -> int:
    """Count the rows whose gap is 0 or very small. Among sizes, a gap is a ratio."""
    gaps = highs - lows
    if count(lows < 0) < 0.1 * len(lows):
        gaps = gaps / (np.abs(lows) + np.abs(highs))
    positive = np.sort(gaps[gaps > 0])
    return count((gaps >= 0) & (gaps <= 0.15 * positive[len(positive) // 2]))
