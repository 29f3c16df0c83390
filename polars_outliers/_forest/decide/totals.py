"""Rows that add up other rows, as at the foot of a spreadsheet. They are far out, yet true."""

import re

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices, Mask
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._frames import series_of
from polars_outliers._types import TEXT, kind_of

_CAPTION = re.compile(r"(?i)\W*(grand\W*|sub\W*)?(totals?|sum)\W*")
_SUM_TOLERANCE = 1e-3  # relative, since the parts may have been rounded after they were added
_MIN_PARTS = 4
CAPTION_ROWS = 100  # enough to see that a column is mostly blank, or mostly says "sum"


def find_captions(sample: pl.DataFrame) -> list[str]:
    """Return the texts and times in which a caption or a blank would set a row apart."""
    names = [
        n for n, dtype in sample.schema.items() if kind_of(dtype) == TEXT or dtype.is_temporal()
    ]
    return [name for name in names if np.any(_read(series_of(sample, name)), axis=0).mean() < 0.5]


def _read(captions: pl.Series) -> tuple[Mask, Mask]:
    """Mark the cells that say "Total" or the like, and the blank ones."""
    if kind_of(captions.dtype) != TEXT:
        return np.zeros(len(captions), bool), captions.is_null().to_numpy()
    texts = np.array([text or "" for text in captions.to_list()], object)
    return np.array([bool(_CAPTION.fullmatch(text)) for text in texts], bool), texts == ""


def are_totals(flags: Flags, rows: Indices) -> Indices:
    """Return those of `rows` that hold totals. A new row is told by itself alone."""
    cells, domain = flags.cells, flags.scorer.domain.take(slice(len(flags.scorer.models)))
    values = cells.observed[:, rows]
    standardized = domain.standardized(values)
    is_large = (np.abs(values) > np.abs(domain.centre)) & domain.is_out_of_range(standardized)
    is_large &= ~domain.is_placeholder(values, standardized)
    n_extreme = (is_large & domain.is_extreme(standardized)).sum(axis=0)
    marked = (n_extreme > 1) & (n_extreme == np.isfinite(values).sum(axis=0))

    names = set(flags.captions).intersection(flags.frame.columns)
    if names and len(large := np.flatnonzero(is_large.any(axis=0))):
        read = [_read(series_of(flags.frame, name)[rows[large]]) for name in names]
        says_total, is_blank = np.swapaxes(read, 0, 1)
        marked[large] |= says_total.any(axis=0) | (is_blank.all(axis=0) & (n_extreme[large] > 1))
    for column, held in () if cells.is_new else zip(cells.observed, values, strict=True):
        parts = column[np.isfinite(column) & (column != 0)]
        if len(parts) > _MIN_PARTS:
            is_sum = np.abs(parts.sum() - held - held) <= _SUM_TOLERANCE * np.abs(held)
            marked |= is_sum & (np.abs(held) == np.abs(parts).max())
    return rows[marked]  # type: ignore[no-any-return]
