"""Array types and helpers that both detectors use."""

from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# For the reader: NumPy's stubs lose track of an exact dtype in arithmetic.
Floats: TypeAlias = Array
Indices: TypeAlias = Array
Mask: TypeAlias = Array

# Powers of two, each in the narrowest type, in which NumPy multiplies fastest.
_STEPS = [np.min_scalar_type(1 << bit).type(1 << bit) for bit in range(32)]


def count(mask: Mask) -> int:
    """Return the number of marked items."""
    return int(np.count_nonzero(mask))


def ranges(starts: Indices, lengths: Indices) -> Indices:
    """Concatenate `arange(start, start + length)` for each pair."""
    offsets = np.cumsum(lengths) - lengths
    joined: Indices = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return joined


def edges_of(sizes: Indices) -> Indices:
    """Return where each of these consecutive parts starts, and where the last one stops."""
    edges = np.zeros(len(sizes) + 1, np.intp)
    np.add.accumulate(sizes, dtype=np.intp, out=edges[1:])
    return edges


def slices(length: int, most: int) -> list[slice]:
    """Cut `range(length)` into equal slices of at most `most` items."""
    count = -(-length // most)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def group_slices(edges: Indices, most: int) -> list[slice]:
    """Cut the groups that have these edges into slices of about `most` rows, splitting none."""
    cuts = edges.searchsorted(range(most, edges[-1], most)).tolist() if edges[-1] > most else []
    return [slice(*ends) for ends in pairwise(sorted({0, *cuts, len(edges) - 1}))]


def weighted_sum(weights: Floats, features: Floats) -> Floats:
    """Add up products along the first axis in a fixed order, so no row depends on its batch."""
    if not len(features):
        return np.zeros(features.shape[1:])
    total: Floats = weights[0] * features[0]
    for index in range(1, len(features)):
        total += weights[index] * features[index]
    return total


def at(array: Array, second_last: Indices | int, last: Indices) -> Array:
    """Return `array[..., second_last, last]`, in C order and in a third of the time."""
    flat = array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])
    return flat.take(second_last * array.shape[-1] + last, axis=-1)  # type: ignore[no-any-return]


def stacked(parts: Sequence[Any], n_axes: int, fill: float) -> Array:
    """Stack arrays of `n_axes` along a new last one, with `fill` where some are shorter."""
    shape = map(max, zip((0,) * n_axes, *map(np.shape, parts), strict=True))
    stack = np.full((*shape, len(parts)), fill)
    for index, part in enumerate(parts):
        stack[..., index][tuple(map(slice, np.shape(part)))] = part
    return stack


def concatenated(parts: Sequence[Any], axis: int = -1) -> Any:
    """Join arrays or lists, or dataclasses of them. Of anything else, all must be the same."""
    if is_dataclass(first := parts[0]) and len(parts) > 1:
        by_field = ([getattr(part, field.name) for part in parts] for field in fields(first))
        return first.__class__(*(concatenated(values, axis) for values in by_field))
    if isinstance(first, list):
        return [item for part in parts for item in part]
    return np.concatenate(parts, axis) if isinstance(first, np.ndarray) else first


def pick(table: Array, rows: Indices) -> Array:
    """Return `table[rows]` with the rows clipped to its ends, which is faster than checking."""
    return table.take(rows, mode="clip")


def advance(indices: Indices, moves: Mask, bit: int) -> None:
    """Add `2**bit` to the indices where `moves` is true."""
    indices += moves.view(np.uint8) * _STEPS[bit] if bit else moves


def bisect(low: Indices, high: Indices, is_before: Callable[[Indices], Mask]) -> Indices:
    """Return the first index of each range `low:high` at which `is_before` fails, else `high`."""
    low = low.astype(np.intp)
    for bit in reversed(range(int((high - low).max(initial=0)).bit_length())):
        probe = low + ((1 << bit) - 1)
        advance(low, (probe < high) & is_before(probe), bit)
    return low


def deviation(values: Floats) -> float:
    """Return the sample standard deviation of finite values, even near 1e308 or 1e-308."""
    largest = float(np.abs(values).max(initial=0))
    return float((values / largest).std(ddof=1)) * largest if largest and len(values) > 1 else 0.0


def mean(values: Floats) -> Floats:
    """Average along the last axis. Unlike `np.nanmean`, it does not warn where there is nothing."""
    means: Floats = np.nansum(values, axis=-1) / (~np.isnan(values)).sum(axis=-1)
    return means


def quantiles(values: Floats, share: float) -> Floats:
    """Return a quantile along the last axis, ignoring NaN; or NaN where there is nothing else.

    It is one of the values: of an even number, the median is the upper middle one.
    """
    if not values.shape[-1]:
        return np.full(values.shape[:-1], np.nan)
    lines = np.sort(values).reshape(-1, values.shape[-1])
    counts = (lines == lines).sum(axis=1)
    places = np.minimum((share * counts).astype(np.intp), counts - 1)
    picked: Floats = lines[np.arange(len(lines)), places].reshape(values.shape[:-1])
    return picked


def thinned(array: Array, most: int) -> Array:
    """Return at most `most` entries along the last axis, spread over all of it."""
    length = array.shape[-1]
    if length <= most:
        return array
    # Not a fixed stride, which could fall in step with a weekly or hourly pattern.
    return array.take(np.sort(np.random.default_rng(0).choice(length, most, replace=False)), -1)


def scramble(bits: Indices) -> Indices:
    """Scramble 64-bit integers, with the constants of SplitMix64."""
    mixed: Indices = bits ^ (bits >> 30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> 27
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> 31
    return mixed


def row_hashes(values: Floats, seed: int = 0) -> Indices:
    """Hash the rows of features of shape (n_features, n_rows). All NaNs are alike, as are zeros."""
    hashes = np.full(values.shape[1], seed, np.uint64)
    for feature in values:
        bits = np.where(np.isnan(feature), np.nan, feature + 0.0).view(np.uint64)
        hashes = scramble(hashes + bits)
    return hashes
