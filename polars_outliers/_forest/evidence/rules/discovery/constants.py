"""Features that have one value for each key, such as a patient's year of birth."""

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, count
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Dataset, max_breaks
from polars_outliers._forest.evidence.rules.kinds import Constant
from polars_outliers._types import FLOAT_INTEGERS

_MAX_KEYS = 40
_MAX_PAIRS = 128
_MIN_KEYS = 10  # with several rows each
_MIN_ROWS_PER_COUNT = 3  # fewer, and rows share a count by chance
_MIN_AGREEMENT = 0.7  # within a key, as a part of what chance leaves
_MAX_CHANCE = 0.7  # of agreeing anyway
_MAX_CHANGING_KEYS = 0.02


def find_constants(
    table: Dataset, features: Indices, labels: Indices, counts: Indices
) -> list[Constant]:
    """Return a rule for each of `features` that a key decides.

    A key is one of `labels`, the features that are not checked, or failing that one of `counts`.
    """
    options: list[tuple[bool, int, int, Indices]] = []
    for key in [*labels.tolist(), *counts.tolist()][: 4 * _MAX_KEYS]:
        keys = table.values[key, order := np.argsort(table.values[key], kind="stable")]
        pairs = np.flatnonzero(keys[1:] == keys[:-1])
        is_rounded = np.fmax.reduce(np.abs(keys)) > FLOAT_INTEGERS
        if len(pairs) < MIN_ROWS or count(np.diff(keys[pairs])) + 1 < _MIN_KEYS or is_rounded:
            continue
        some = pairs[:: -(-len(pairs) // _MAX_PAIRS)]
        agrees = _agree(table.values, features, order[some], order[some + 1]) & (features != key)
        options.append((key not in labels, -len(pairs), key, features[agrees]))
        if len(options) == _MAX_KEYS:
            break
    rules: dict[int, Constant] = {}
    for is_count, _, key, agreeing in sorted(options):
        # A count that is itself decided by a key only stands in for that key.
        for feature in () if key in rules else agreeing.tolist():
            if feature not in rules and (rule := _constant(table, feature, key, is_count)):
                rules[feature] = rule
    return [rules[feature] for feature in sorted(rules)]


def _agree(values: Floats, features: Indices, first: Indices, second: Indices) -> Mask:
    """Mark the features that agree in pairs of rows far more often than in other pairs."""
    left, right = values[features[:, None], first], values[features[:, None], second]
    gaps = left - np.array([right, np.roll(right, len(first) // 2, axis=1)])
    paired, by_chance = (gaps == 0).sum(axis=2) / np.isfinite(gaps).sum(axis=2)
    return (paired - by_chance > _MIN_AGREEMENT * (1 - by_chance)) & (by_chance < _MAX_CHANCE)  # type: ignore[no-any-return]


def _constant(table: Dataset, feature: int, key: int, is_count: bool) -> Constant | None:
    """Return the rule, if wrong cells can account for the keys that have several values."""
    cells = table.values[[feature, key]]
    cells = cells[:, ~np.isnan(cells).any(axis=0)]
    values, keys = cells[:, np.lexsort(cells)]
    starts = np.flatnonzero(np.r_[True, (values[1:] != values[:-1]) | (keys[1:] != keys[:-1])])
    support = np.diff(starts, append=len(keys))
    # From here on there is an item for each value of each key, its commonest first.
    order = np.lexsort((-support, keys[starts]))
    values, keys, support = values[starts[order]], keys[starts[order]], support[order]
    first = np.flatnonzero(np.r_[True, keys[1:] != keys[:-1]])
    sizes, n_values = np.add.reduceat(support, first), np.diff(first, append=len(keys))
    second = first + (n_values > 1)
    # A second value that several rows hold is a change, and no error.
    changes = (n_values > 1) & (support[second] > np.maximum(1, 0.15 * sizes))
    n_keys, n_rows = count(sizes > 1), int(sizes[sizes > 1].sum())
    is_pair = (sizes == 2) & (n_values == 2)
    # Two rows that disagree show no wrong cell, only that the rule may be false.
    n_breaks = sizes.sum() - support[first].sum() + 2 * count(is_pair)
    if (
        count(support[first] > 1) < _MIN_KEYS
        or count(changes) > _MAX_CHANGING_KEYS * n_keys + 0.1 * count(n_values > 1)
        or n_breaks > max_breaks(1 + is_count * (n_rows > 10 * n_keys), n_rows)
        or (is_count and sizes.sum() < _MIN_ROWS_PER_COUNT * len(sizes))
    ):
        return None
    settled = is_pair | (~changes & (2 * support[first] > sizes))
    if is_count:
        steps = np.sign(np.diff(values[first[support[first] > 1]]))
        if min(count(steps > 0), count(steps < 0)) <= 0.15 * len(steps):
            return None  # a function of a measurement, such as its logarithm
    rivals = np.where(is_pair, values[second], values[first])
    first = first[settled]
    return Constant([feature, key], keys[first], values[first], rivals[settled], support[first])
