"""The rows that forests learn from."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices
from polars_outliers._forest.parameters import FitParameters
from polars_outliers._frames import Frame, unused_name


def sample_rows(height: int, fit: FitParameters) -> Indices:
    """Return the rows to learn from, in order."""
    if height < fit.min_rows:
        raise ValueError(f"too few rows to fit: at least {fit.min_rows} are needed, got {height}")
    if height <= (most := fit.max_train_rows or height):
        return np.arange(height)
    return np.sort(np.random.default_rng(fit.seed).choice(height, most, replace=False))


def gather(frame: pl.DataFrame, rows: Indices) -> pl.DataFrame:
    """Return some rows, whatever the columns are named."""
    return pl.DataFrame({series.name: series.alias("").gather(rows) for series in frame})


def draw_sample(frame: Frame, fit: FitParameters) -> tuple[pl.DataFrame, Indices]:
    """Return the sample and its rows' numbers. A LazyFrame is streamed twice."""
    if isinstance(frame, pl.DataFrame):
        rows = sample_rows(frame.height, fit)
        return gather(frame, rows), rows
    rows = sample_rows(frame.select(pl.len()).collect(engine="streaming").item(), fit)
    index = unused_name("row", frame.collect_schema())
    is_sampled = pl.col(index).is_in(pl.Series(rows).cast(pl.get_index_type()).implode())
    sample = frame.with_row_index(index).filter(is_sampled).drop(index).collect(engine="streaming")
    return sample, rows[: sample.height]
