"""Pairs of features of which one never exceeds the other, though it easily could."""

import re
from collections.abc import Sequence

import numpy as np

from polars_outliers._arrays import Indices, count, quantiles, slices
from polars_outliers._forest.columns.names import Name
from polars_outliers._forest.evidence.rules.discovery.table import Dataset, max_breaks
from polars_outliers._forest.evidence.rules.kinds import Inequality

_REACH = 30  # columns to either side
_N_PROBES, _BLOCK_PAIRS = 96, 4096
_MAX_PAIRS_PER_FEATURE = 4
_MIN_ROWS = 30
_WRONG_TERMS = 1.5  # of the two, since a wrong cell may leave the order as it is
_NEAR = 0.5  # spreads
_MAX_SPILL, _MAX_NAMED_SPILL = 0.004, 0.025  # of the rows, just past the bound
_OFTEN_EQUAL = 0.1  # of the rows
# The share of shuffled rows that must break an ordering: with telling names, with gaps that crowd
# at the bound, and in many rows with neither.
_IF_NAMED, _IF_AT_BOUND, _IF_MANY_ROWS, _MANY_ROWS = 0.04, 0.18, 0.3, 500
_PROOF_PER_BREAK = 7  # more shuffled rows
_AT_BOUND, _MIN_AT_BOUND, _MIN_SHARE_AT_BOUND = 0.15, 12, 0.02  # the first is of a usual gap
_LOW = re.compile(r"\b(lo|low(er|est)?|t?min(imum)?|t?start|begin|first)\b")
_HIGH = re.compile(r"\b(hi|high(er|est)?|upper|t?max(imum)?|end|t?stop|last)\b")


def find_orderings(table: Dataset, features: Indices, names: Sequence[str]) -> list[Inequality]:
    """Return the orderings among some features."""
    return [
        Inequality([low, high])
        for low, high in sorted(_candidates(table, features))
        if _holds(table, low, high, _are_bounds(names[low], names[high]))
    ]


def _candidates(table: Dataset, features: Indices) -> list[list[int]]:
    """Return the pairs that look ordered in a few rows, those least likely by chance first."""
    probes = table.probes[features, :_N_PROBES]
    others, most = np.roll(probes, 1, axis=1), max_breaks(_WRONG_TERMS, probes.shape[1])
    places = np.arange(len(features))[:, None] + np.r_[-_REACH:0, 1 : _REACH + 1]
    is_inside = (places >= 0) & (places < len(features))
    lows, highs = np.nonzero(is_inside)[0], places[is_inside]
    margins = np.zeros(len(lows))
    for block in slices(len(lows), _BLOCK_PAIRS):
        low, high = probes[lows[block]], highs[block]
        breaks, shuffled = ((low > some[high]).sum(axis=1) for some in (probes, others))
        margins[block] = (shuffled - 2 * breaks) * (breaks <= most)
    n_best = min(count(margins > 1), _MAX_PAIRS_PER_FEATURE * len(features))
    best = np.argsort(-margins, kind="stable")[:n_best]
    return np.c_[features[lows[best]], features[highs[best]]].tolist()  # type: ignore[no-any-return]


def _are_bounds(low: str, high: str) -> bool:
    """Tell whether two names are those of bounds of one thing, or of a thing and its bound."""
    low, high = (" ".join(Name.of(name).words) for name in (low, high))
    if _HIGH.search(low) or _LOW.search(high) or not (_LOW.search(low) or _HIGH.search(high)):
        return False
    left, right = set(_LOW.sub("", low).split()), set(_HIGH.sub("", high).split())
    return left <= right or right <= left


def _holds(table: Dataset, low: int, high: int, are_bounds: bool) -> bool:
    """Tell gaps that stop at 0 from gaps that thin out near it. Telling names need less proof."""
    lows, highs = table.values[low], table.values[high]
    used = np.abs(lows) + np.abs(highs) > 0  # nulls say nothing, and nor do two zeros
    lows, highs = lows[used], highs[used]
    n_rows, gaps = len(lows), highs - lows
    n_breaks = count(gaps < 0)
    # Between equal features, wrong cells open as many gaps as they break.
    if count(gaps > 0) < _MIN_ROWS + 2 * n_breaks or n_breaks > max_breaks(_WRONG_TERMS, n_rows):
        return False
    # Wrong cells land anywhere within a few spreads, so only some land near the bound.
    n_near = count(gaps[gaps < 0] > -_NEAR * table.spreads[[low, high]].min())
    spill = max(n_near - (n_breaks - n_near) / 3, 0) / count(gaps != 0)
    # Counts that are often equal come near each other by nature, and cross now and then.
    is_often_equal = count(gaps == 0) > _OFTEN_EQUAL * n_rows and n_near > 1
    if spill > (_MAX_NAMED_SPILL if are_bounds else 0 if is_often_equal else _MAX_SPILL):
        return False
    by_chance = (np.searchsorted(np.sort(highs), np.sort(lows)).mean() - n_breaks) / n_rows
    if are_bounds:
        return bool(by_chance >= _IF_NAMED)
    if not spill and by_chance >= _IF_MANY_ROWS and n_rows >= _MANY_ROWS:
        return True
    if by_chance < _IF_AT_BOUND + _PROOF_PER_BREAK * n_breaks / n_rows:
        return False
    ratios = gaps / (np.abs(lows) + np.abs(highs))
    n_at_bound = count(ratios[gaps >= 0] <= _AT_BOUND * quantiles(ratios[gaps > 0], 0.5))
    return n_at_bound >= max(_MIN_AT_BOUND, _MIN_SHARE_AT_BOUND * n_rows)
