"""How well each column is predicted, and how much of it is flagged."""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.output.findings import Findings

_SCHEMA = {
    "col": pl.String(),
    "n_outliers": pl.Int64(),
    **dict.fromkeys(["share", "rmse", "r2", "mean"], pl.Float64()),
    "n_repaired": pl.Int64(),
    "total_change": pl.Float64(),
}


def summarise(found: Findings) -> pl.DataFrame:
    """Return the frame of `OutForestResult.summary`."""
    columns, rows = found.flagged
    robust, replacements = found.scorer.method == "robust", found.outliers["replacement"].to_numpy()
    lines: list[tuple[object, ...]] = []
    places = {name: column for column, name in enumerate(found.names)}
    for name, column in ((name, places[name]) for name in found.in_order):
        flags = np.flatnonzero(columns == column)
        if column >= len(found.cells.scores):
            share = len(flags) / max(found.series(column).count(), 1)
            lines.append(
                (name, len(flags), share, None, None, None, found.repaired[flags].sum(), None)
            )
            continue
        observed, flagged = found.cells.observed[column], rows[flags]
        fitted = np.isfinite(observed)
        mean = float((observed[fitted] / fitted.sum()).sum()) if fitted.any() else None
        fitted[flagged] &= not robust
        share = len(flagged) / max(int(np.count_nonzero(~np.isnan(observed))), 1)
        quality = _quality(observed[fitted], found.cells.predicted[column, fitted])
        change = _relative_change(observed, flagged, replacements[flags])
        lines.append((name, len(flags), share, *quality, mean, found.repaired[flags].sum(), change))
    return pl.DataFrame(lines, _SCHEMA, orient="row")


@np.errstate(all="ignore")
def _quality(observed: Floats, predicted: Floats) -> tuple[float | None, float | None]:
    """Return the RMSE and R², without overflow near 1e308."""
    if not len(observed):
        return None, None
    unit = float(max(np.abs(observed).max(), np.abs(predicted).max())) or 1.0
    error, variance = ((observed / unit - predicted / unit) ** 2).mean(), (observed / unit).var()
    return float(error**0.5 * unit), float(1 - error / variance) if variance else None


@np.errstate(all="ignore")
def _relative_change(observed: Floats, rows: Indices, replacements: Floats) -> float | None:
    """Return the change of the sum of the finite values over its size; None if that sum was 0."""
    before, after = (
        np.nan_to_num(v, posinf=0, neginf=0) / max(len(observed), 1)
        for v in (observed, replacements)
    )
    change, total = (after - before[rows]).sum(), abs(before.sum())
    return 0.0 if not change else float(change / total) if total else None
