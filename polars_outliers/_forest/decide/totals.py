"""Rows that add up other rows, as at the foot of a spreadsheet. They are far out, yet true."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._frames import series_of
from polars_outliers._types import TEXT, kind_of

_LABEL = r"(?i)^\W*(grand\W*|sub\W*)?(totals?|sum)\W*$"
_SUM_TOLERANCE = 1e-3  # relative, since the parts may have been rounded after they were added
_MIN_PARTS = 4


def are_totals(frame: pl.DataFrame, cells: Cells, domain: Domain, rows: Indices) -> Mask:
    """Mark those of `rows` that hold totals. A new row is told by itself alone, as it is scored."""
    checked = slice(len(cells.scores))
    values, standardized = cells.values[:, rows], cells.standardized[:, rows]
    is_large = np.abs(values) > np.abs(domain.centre)
    is_large &= ~domain.is_placeholder(values, standardized)
    n_out_of_range = (is_large & domain.is_out_of_range(standardized))[checked].sum(axis=0)
    n_extreme = (is_large & domain.is_extreme(standardized))[checked].sum(axis=0)
    is_all_extreme = n_extreme == np.isfinite(values[checked]).sum(axis=0)

    marked: Mask = (n_extreme > 1) & is_all_extreme
    if len(own := np.flatnonzero(n_out_of_range)):
        says_total, is_blank = _read_labels(frame, rows[own])
        marked[own] |= says_total | (is_blank & (n_extreme[own] > 1))
    if cells.folds is not None:  # the table that was fitted
        for column in cells.observed:
            marked |= _is_sum_of_rest(column, rows)
    return marked


def _read_labels(frame: pl.DataFrame, rows: Indices) -> tuple[Mask, Mask]:
    """Mark the rows with a label such as "Total", and those whose texts and times are all null."""
    says_total, is_blank = np.zeros(len(rows), bool), []
    for name, dtype in frame.schema.items():
        if kind_of(dtype) == TEXT:
            labels = series_of(frame, name).gather(rows).cast(pl.String).fill_null("")
            says_total |= labels.str.contains(_LABEL).to_numpy()
            is_blank.append((labels == "").to_numpy())
        elif dtype.is_temporal():
            is_blank.append(series_of(frame, name).gather(rows).is_null().to_numpy())
    return says_total, np.all(is_blank or [np.zeros(len(rows), bool)], axis=0)


def _is_sum_of_rest(column: Floats, rows: Indices) -> Mask:
    """Mark the cell that is the largest of its column, and the sum of all the others."""
    parts = column[np.isfinite(column) & (column != 0)]
    if len(parts) <= _MIN_PARTS:
        return np.zeros(len(rows), bool)
    largest = parts[np.abs(parts).argmax()]
    is_sum = abs(parts.sum() - largest - largest) <= _SUM_TOLERANCE * abs(largest)
    marked: Mask = (column[rows] == largest) & is_sum
    return marked
