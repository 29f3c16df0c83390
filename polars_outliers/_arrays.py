"""Array types and helpers that both detectors use."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def ranges(starts: Array, lengths: Array) -> Array:
    """Concatenate `arange(start, start + length)` for each pair."""
    offsets = np.cumsum(lengths) - lengths
    joined: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return joined


def edges_of(sizes: Array) -> Array:
    """Return where each of these consecutive stretches starts, and where the last one stops."""
    edges = np.zeros(len(sizes) + 1, np.intp)
    np.cumsum(sizes, out=edges[1:])
    return edges


def slices(length: int, most: int) -> list[slice]:
    """Cut `range(length)` into equal slices of at most `most` items."""
    count = -(-length // most)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]
