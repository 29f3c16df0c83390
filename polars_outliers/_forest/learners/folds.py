"""An order and a fold for each training row that depend on the rows' values alone."""

from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, scramble
from polars_outliers._forest.parameters import FitParameters
from polars_outliers._threads import run_all, threads_for

_COPIES_PER_FOLD = 5
_MUCH_REPEATED = 0.05  # of the rows


class Shuffle(NamedTuple):
    """`rows` to learn from, their `folds`, and for each given row the first that it `equals`."""

    rows: Indices
    folds: Indices
    equals: Indices


def shuffle_rows(
    numbers: Floats, codes: Indices, options: FitParameters, n_threads: int
) -> Shuffle:
    """Shuffle rows by a hash of their ranks, which no change of unit alters.

    A row's first few copies share a fold, so that they cannot predict each other. Further copies
    are a pattern, which every fold should know. There are twice `n_folds`, so that a model may take
    them modulo that, or modulo 2.
    """
    n_rows, n_folds = numbers.shape[1], options.n_folds
    keys, chance = np.full(n_rows, options.seed, np.uint64), np.full(n_rows, float(n_rows))
    rank = partial(np.unique, return_inverse=True, return_counts=True)
    features = [*np.where(np.isinf(numbers), np.nan, numbers), *codes.astype(np.int32)]
    for _, inverse, counts in run_all(rank, features, threads_for(n_rows, n_threads)):
        keys = scramble(keys + np.cumsum(counts, dtype=np.uint64)[inverse])
        chance *= counts[inverse] / n_rows
    some = numbers[np.isinf(numbers).any(axis=1)]  # these count as missing, but are not scored so
    signs = np.sign(np.where(np.isinf(some), some, 0))
    order = np.lexsort((*signs, keys))
    is_first = np.append(True, (np.diff(keys[order]) != 0) | np.diff(signs[:, order]).any(axis=0))
    group = np.cumsum(is_first) - 1
    firsts = np.flatnonzero(is_first)
    copy = np.arange(n_rows) - firsts[group]
    equals = np.empty(n_rows, np.intp)
    equals[order] = order[firsts[group]]
    # One row that fills a table, far beyond chance, would make every other row look odd.
    max_copies = max(_MUCH_REPEATED * len(firsts), n_folds * _COPIES_PER_FOLD)
    kept = copy < np.maximum(chance[order], max_copies)
    folds = (group + copy // _COPIES_PER_FOLD) % (2 * n_folds)
    return Shuffle(order[kept], folds[kept], equals)
