"""From scores to flagged cells."""

from __future__ import annotations

import math

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.parameters import FlagParameters


def flag(scores: Floats, options: FlagParameters) -> tuple[Indices, Indices]:
    """Return the columns and rows of the flagged cells: worst first, then by row and column."""
    columns, rows = np.nonzero((scores > options.threshold) | (scores < -options.threshold))
    order = np.lexsort((rows, -np.abs(scores[columns, rows])))[: options.max_n_outliers]
    if options.max_prop_outliers is not None:
        allowed = options.max_prop_outliers * np.count_nonzero(~np.isnan(scores))
        order = order[: math.floor(round(allowed, 6))]  # 0.29 * 100 is 28.999...
    return columns[order], rows[order]
