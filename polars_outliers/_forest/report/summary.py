"""How well each column is predicted, and how much of it is flagged."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats
from polars_outliers._forest.frames.findings import Findings

_SCHEMA = {"col": pl.String(), "n_outliers": pl.Int64()} | dict.fromkeys(
    ["share", "rmse", "r2", "mean"], pl.Float64()
)


def summarise(found: Findings, *, robust: bool) -> pl.DataFrame:
    """Return the frame of `OutForestResult.summary`."""
    columns, rows = found.flagged
    lines = []
    for column, name in enumerate(found.names):
        observed, flagged = found.cells.observed[column], rows[columns == column]
        fitted = np.isfinite(observed)
        mean = float((observed[fitted] / fitted.sum()).sum()) if fitted.any() else None
        fitted[flagged] &= not robust
        share = len(flagged) / max(int(np.count_nonzero(~np.isnan(observed))), 1)
        quality = _quality(observed[fitted], found.cells.predicted[column, fitted])
        lines.append((name, len(flagged), share, *quality, mean))
    return pl.DataFrame(lines, _SCHEMA, orient="row")


@np.errstate(all="ignore")
def _quality(observed: Floats, predicted: Floats) -> tuple[float | None, float | None]:
    """Return the RMSE and R², without overflow near 1e308."""
    if not len(observed):
        return None, None
    unit = float(max(np.abs(observed).max(), np.abs(predicted).max())) or 1.0
    error, variance = ((observed / unit - predicted / unit) ** 2).mean(), (observed / unit).var()
    return float(error**0.5 * unit), float(1 - error / variance) if variance else None
