"""Sorting by group and value at once.

Sorting is several times faster than finding the order, so each row's group, the leading bits of its
value and its row number are packed into one integer. Rows that those bits cannot tell apart are
then sorted by the remaining bits, in the same way.
"""

from functools import cache, partial
from timeit import repeat

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, ranges, scramble, slices
from polars_outliers._threads import run_all

_ALL_BUT_SIGN = np.int64(2**63 - 1)
_CHUNK = 1 << 16
# Keys of 62 bits, from this one on, read as ordinary floats, which NumPy sorts fastest.
_KEY_BITS, _FIRST_KEY = 62, 1 << 52
# How many keys show whether all are in order, and which library sorts faster.
_PROBES, _TRIAL_KEYS = 16, 4096


def sort_rows(values: Array, groups: Array | None, n_threads: int) -> tuple[Array, Array]:
    """Return the order that sorts by `groups` (numbered from 0), then by value; and the values."""
    if values.dtype == object:
        order, _ = sort_rows(np.unique(values, return_inverse=True)[1], groups, n_threads)
        return order, values[order]
    ends = np.array([values.min(), values.max()])
    # The bits of positive floats are in order as they are.
    as_integers = partial(np.ndarray.view, dtype=np.int64) if ends[0] > 0 else _as_integers
    low, high = as_integers(ends).tolist()
    row_bits = (len(values) - 1).bit_length()
    group_bits = 0 if groups is None else int(groups.max()).bit_length()
    dropped_bits = max(0, (high - low).bit_length() - (_KEY_BITS - row_bits - group_bits))
    origin = np.uint64(low % 2**64)
    chunks = slices(len(values), _CHUNK)
    packed = np.empty(len(values), np.uint64)

    def pack(rows: slice) -> None:
        keys = np.subtract(as_integers(values[rows]).view(np.uint64), origin, out=packed[rows])
        keys >>= dropped_bits
        keys <<= row_bits
        keys += np.arange(rows.start + _FIRST_KEY, rows.stop + _FIRST_KEY, dtype=np.uint64)
        if groups is not None and group_bits:
            keys += groups[rows].astype(np.uint64) << (_KEY_BITS - group_bits)

    run_all(pack, chunks, n_threads)
    packed = _sorted(packed, n_threads if len(chunks) > 1 else 1)
    # Narrow numbers save memory, but must be widened for each use.
    order = np.empty(len(values), np.uint32 if chunks[1:] and row_bits <= 32 else np.intp)
    ordered = np.empty_like(values)

    def unpack(rows: slice) -> None:
        order[rows] = sources = packed[rows].view(np.int64) & (2**row_bits - 1)
        values.take(sources, out=ordered[rows], mode="clip")

    run_all(unpack, chunks, n_threads)
    if dropped_bits and len(drops := (ordered[1:] < ordered[:-1]).nonzero()[0]):
        rows, clashes = _unsettled(packed, drops, row_bits)
        del packed
        if len(rows):
            rest = (_as_integers(ordered[rows]).view(np.uint64) - origin) & (2**dropped_bits - 1)
            settled = rows[sort_rows(rest.view(np.int64), clashes, n_threads)[0]]
            order[rows], ordered[rows] = order[settled], ordered[settled]
    return order, ordered


def _sorted(keys: Array, n_threads: int) -> Array:
    """Sort by NumPy where it is fast, unless the keys look sorted: only Polars gains from that."""
    probes = keys[:: len(keys) // _PROBES + 1].tolist()
    if sorted(probes) in (probes, probes[::-1]) or not _numpy_sorts_fast():
        return pl.Series(keys).sort(multithreaded=n_threads > 1).to_numpy()
    _sort_in_halves(keys.view(np.float64), n_threads)
    return keys


@cache
def _numpy_sorts_fast() -> bool:
    """Time both once: NumPy wins on most processors, but is four times slower on some."""
    keys = pl.Series(scramble(np.arange(_TRIAL_KEYS, dtype=np.uint64)))
    sorts = partial(np.sort, keys.to_numpy() * 1.0), partial(keys.sort, multithreaded=False)
    by_numpy, by_polars = (min(repeat(sort, number=1, repeat=3)) for sort in sorts)
    return by_numpy < 2 * by_polars  # on so few keys, a narrow lead is noise


def _sort_in_halves(keys: Array, n_threads: int) -> None:
    if n_threads == 1 or len(keys) <= _CHUNK:
        keys.sort()
        return
    keys.partition(middle := len(keys) // 2)
    run_all(lambda half: _sort_in_halves(half, -(-n_threads // 2)), np.split(keys, [middle]), 2)


def _as_integers(values: Array) -> Array:
    """Return int64 keys in the same order as the values."""
    if values.dtype.kind != "f":
        return values
    bits = (values + 0.0).view(np.int64)  # adding zero turns -0.0 into 0.0
    keys: Array = bits >> 63
    keys &= _ALL_BUT_SIGN
    keys ^= bits
    return keys


def _unsettled(packed: Array, drops: Array, row_bits: int) -> tuple[Array, Array]:
    """Return the rows of each run of equal keys within which the values drop, and its number."""
    keys = packed[drops] >> row_bits
    keys = keys[keys == packed[drops + 1] >> row_bits]
    keys = keys[np.diff(keys, prepend=~keys[:1]) != 0] << row_bits
    starts = packed.searchsorted(keys)
    lengths = packed.searchsorted(keys | (2**row_bits - 1), side="right") - starts
    return ranges(starts, lengths), np.repeat(np.arange(len(keys), dtype=np.uint32), lengths)
