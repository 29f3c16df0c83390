"""The best value to put in a flagged cell."""

from __future__ import annotations

from collections.abc import Callable
from decimal import Decimal

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.evidence.numbers.cells import Cells, score_weight
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.learners.error_model import SUSPECT, ErrorModel
from polars_outliers._forest.learners.slips import NO_SLIP, PLACEHOLDER, SIGN, SWAP, undo
from polars_outliers._forest.parameters import FlagParameters

_DONOR_REACH = SUSPECT + 1  # in RMSEs: a donor with a larger error would be flagged in this row


def suggest(
    cells: Cells,
    column: int,
    rows: Indices,
    donors: Donors,
    scorer: Scorer,
    options: FlagParameters,
    written: Callable[[int, Indices], list[Decimal]],
) -> Floats:
    """Return new values for some cells of one column; NaN stands for null.

    `written(column, rows)` gives the values as the decimals that they stand for.
    """
    observed, predicted, rmse = (
        part[column, rows] for part in (cells.observed, cells.predicted, cells.rmse)
    )
    rmse = rmse * score_weight(cells.probability[column, rows])  # as if the cell were true
    if options.replace == "null":
        return np.full(len(rows), np.nan)
    if options.replace == "predictions":
        return predicted  # type: ignore[no-any-return]
    if scorer.method == "classic":
        return donors.draw(
            predicted, np.full(len(rows), np.inf), observed, options.pmm_k, options.seed
        )
    if options.replace == "pmm":
        return donors.draw(predicted, _DONOR_REACH * rmse, observed, options.pmm_k, options.seed)

    matched = donors.best(predicted, rmse, options.pmm_k)
    values = np.where(np.isnan(matched), _as_recorded(predicted, column, scorer.errors), matched)
    slips = cells.slip[column, rows]
    values[slips == PLACEHOLDER] = np.nan
    own = np.flatnonzero((slips != NO_SLIP) & (slips <= SIGN))
    values[own] = [
        undo(slip, value)
        for slip, value in zip(slips[own].tolist(), written(column, rows[own]), strict=True)
    ]
    partners = np.where(slips == SWAP, cells.partner[column, rows], -1)
    for partner in np.unique(partners[partners >= 0]).tolist():
        values[partners == partner] = written(partner, rows[partners == partner])
    return values


def _as_recorded(predicted: Floats, column: int, errors: ErrorModel) -> Floats:
    """Give predictions the decimals of their column, and a sign that it has."""
    if errors.limits(column)[0] >= 0:
        lowest = max(errors.calibration.quantiles[column, 0], 0)
        predicted = np.where(predicted < 0, lowest, predicted)
    decimals = errors.marginals.decimals[column]
    if np.isnan(decimals):
        return predicted
    return np.array([round(p, int(decimals)) for p in predicted.tolist()])
