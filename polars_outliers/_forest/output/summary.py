"""How well each column is predicted, and how much of it is flagged."""

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.output.findings import Findings

_SCHEMA = {"col": str, "n_outliers": int, **dict.fromkeys(["share", "rmse", "r2", "mean"], float)}
_SCHEMA |= {"n_repaired": int, "total_change": float}


@np.errstate(all="ignore")
def summarise(found: Findings) -> pl.DataFrame:
    """Return the frame of `OutForestResult.summary`."""
    lines = {}
    for column, name in enumerate(found.names):
        flags = np.flatnonzero(found.flagged[0] == column)
        line = {"col": name, "n_outliers": len(flags), "n_repaired": found.repaired[flags].sum()}
        if column < len(found.cells.scores):
            n_cells = (~np.isnan(found.cells.observed[column])).sum()
            line |= _of_numbers(found, column, flags)
        else:
            n_cells = found.series(column).count()
        lines[name] = line | {"share": len(flags) / max(n_cells, 1)}
    return pl.from_dicts([lines[name] for name in found.in_order], _SCHEMA).fill_nan(None)


def _of_numbers(found: Findings, column: int, flags: Indices) -> dict[str, float]:
    """Measure the finite values, without overflow near 1e308. NaN stands for null."""
    observed, rows = found.cells.observed[column], found.flagged[1][flags]
    is_fitted = np.isfinite(observed)
    before, after = (
        np.nan_to_num(values, posinf=0, neginf=0) / len(observed)
        for values in (observed, found.outliers["replacement"][flags].to_numpy())
    )
    change, total = (after - before[rows]).sum(), before.sum()
    mean = total / is_fitted.mean() if is_fitted.any() else np.nan
    is_fitted[rows] &= found.scorer.method != "robust"
    rmse, r2 = _quality(observed[is_fitted], found.cells.predicted[column, is_fitted])
    change = change and change / (abs(total) or np.nan)
    return {"rmse": rmse, "r2": r2, "mean": mean, "total_change": change}


def _quality(observed: Floats, predicted: Floats) -> tuple[float, float]:
    """Return the RMSE and R²."""
    if not len(observed):
        return np.nan, np.nan
    unit = max(np.abs(observed).max(), np.abs(predicted).max()) or 1.0
    error, variance = ((observed / unit - predicted / unit) ** 2).mean(), (observed / unit).var()
    return error**0.5 * unit, 1 - error / (variance or np.nan)
