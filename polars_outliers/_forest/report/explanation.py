"""Why a cell was flagged: the range expected, the columns behind it, and a likely slip."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.frames.encoding import Encoding
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.regression.column_model import ColumnModel, Fold, Inputs
from polars_outliers._forest.report.display import number, printable
from polars_outliers._forest.report.slips import Slip, SlipFinder
from polars_outliers._forest.score.scorer import Scorer
from polars_outliers._frames import series_of

_SCHEMA = {
    "row": pl.Int64(),
    "col": pl.String(),
    **dict.fromkeys(["observed", "low", "high"], pl.Float64()),
    "drivers": pl.List(pl.String()),
    "slip": pl.String(),
    "sentence": pl.String(),
}
_THIRD_DRIVER = 0.2  # named only if it moves the prediction this much of what the first does
_ANY_DRIVER = 0.01


@np.errstate(all="ignore")
def explain(found: Findings, scorer: Scorer, encoding: Encoding, n: int) -> pl.DataFrame:
    """Return the frame of `OutForestResult.explain`."""
    columns, rows = (indices[:n] for indices in found.flagged)
    if not len(rows):
        return pl.DataFrame(schema=_SCHEMA)
    matrix, masked = found.cells.matrix(rows, scorer.transform), found.cells.masked[:, rows]
    # A flagged cell that is not masked was predicted from its rival, which is.
    masked = np.ascontiguousarray(masked & masked[columns, np.arange(len(rows))])
    low, high = _expected_ranges(found, scorer, matrix, masked, rows)
    slips = SlipFinder(found, rows, low, high)
    drivers: dict[int, list[str]] = {}
    for column in np.unique(columns).tolist():
        own = np.flatnonzero(columns == column)
        drivers.update(
            zip(own.tolist(), _drivers(scorer, encoding, matrix, masked, column, own), strict=True)
        )
    lines = []
    for index, (column, row) in enumerate(zip(columns.tolist(), rows.tolist(), strict=True)):
        name, observed = found.names[column], float(found.cells.observed[column, row])
        ends = float(low[column, index]), float(high[column, index])
        named = {d: series_of(found.frame, d)[row : row + 1] for d in drivers[index]}
        named = {d: value for d, value in named.items() if not value.has_nulls()}
        slip = slips.find(column, index)
        sentence = _sentence(name, observed, ends, named, slip)
        lines.append((row, name, observed, *ends, list(named), slip and slip.label, sentence))
    return pl.DataFrame(lines, _SCHEMA, orient="row")


def _expected_ranges(
    found: Findings, scorer: Scorer, matrix: Matrix, masked: Mask, rows: Indices
) -> tuple[Floats, Floats]:
    """Return the values at which each cell of these rows would just be flagged."""
    cells = found.cells
    predicted, rmse = cells.predicted[:, rows], cells.rmse[:, rows]
    above_over_below = np.ones_like(rmse)
    for column in scorer.columns:
        both = scorer.predict(matrix, column, np.arange(len(rows)), masked)
        below, above = (
            scorer.in_standard_units(column, *both, np.full(len(rows), side))[1]
            for side in (-np.inf, np.inf)
        )
        above_over_below[column] = above / below
    # `rmse` is the scale on the observed side; the other side has a scale of its own.
    is_above = cells.observed[:, rows] >= predicted
    below, above = (
        np.where(is_above, rmse / above_over_below, rmse),
        np.where(is_above, rmse, rmse * above_over_below),
    )
    return predicted - found.options.threshold * below, predicted + found.options.threshold * above


def _drivers(
    scorer: Scorer, encoding: Encoding, matrix: Matrix, masked: Mask, column: int, rows: Indices
) -> Iterator[list[str]]:
    """Yield for each row the two or three columns that moved its prediction most."""
    model = scorer.models[column]
    numbers, categories = model.predictors.numbers, model.predictors.categories
    names = [encoding.numbers[i].name for i in numbers] + [
        encoding.categories[i].name for i in categories
    ]
    inputs = scorer.inputs(matrix, column, rows, masked)
    shares = np.zeros((len(names), len(rows)))
    for fold, own, weight in model.by_fold(None if matrix.folds is None else matrix.folds[rows]):
        shares[:, own] += weight * _contributions(model, fold, inputs.take(own))
    shares = np.abs(shares)
    # A prediction near the mean moves by nothing, yet rests on the columns that usually move it.
    moves = model.sensitivity
    spreads = np.sqrt(np.linalg.inv(model.predictors.imputer.precision).diagonal())
    in_range = np.append(
        np.hypot(moves.slopes, np.sqrt(moves.losses)) * spreads, np.sqrt(moves.category_losses)
    )
    shares += 0.25 * in_range[:, None]
    shares[: len(numbers)][(masked | matrix.missing)[np.ix_(numbers, rows)]] = 0
    for own_shares in shares.T:
        best = np.argsort(-own_shares, kind="stable")[:3]
        least = own_shares.max(initial=0) * np.array([0, _ANY_DRIVER, _THIRD_DRIVER])[: len(best)]
        yield [names[i] for i in best[own_shares[best] > least]]


def _contributions(model: ColumnModel, fold: Fold, inputs: Inputs) -> Floats:
    """Return how far each predictor moved one fold's prediction from the average."""
    linear = fold.linear
    by_number = linear.weights[:, None] * (inputs.numbers - model.predictors.imputer.mean[:, None])
    by_level = (effects.take(c) for effects, c in zip(linear.effects, inputs.codes, strict=True))
    shares = np.vstack([by_number, *by_level])
    if fold.forest is None:
        return shares
    features = fold.features(inputs, linear.predict(inputs.numbers, inputs.codes))
    trees = model.forest_weight * fold.forest.contributions(features)
    # The last feature is the linear prediction, so its credit goes to the columns that made it.
    parts = np.abs(shares) / (np.abs(shares).sum(axis=0) + 1e-300)
    return shares + trees[:-1] + trees[-1] * parts  # type: ignore[no-any-return]


def _sentence(
    name: str,
    observed: float,
    ends: tuple[float, float],
    drivers: dict[str, pl.Series],
    slip: Slip | None,
) -> str:
    low, high = ends
    # Enough digits to show the range's width, and that the value lies outside it.
    gap = min((high - low) / 5, max(low - observed, observed - high))
    size = max(abs(low), abs(high)) / gap if gap > 0 else 1
    digits = min(max(math.ceil(math.log10(size)) + 1, 2), 15) if 0 < size < math.inf else 3
    expected = f"{number(low, digits)} to {number(high, digits)}"
    text = f"{printable(name)} is {number(observed, 12)}, but {expected} was expected"
    if clauses := [f"{printable(driver)} = {_value(series)}" for driver, series in drivers.items()]:
        text += " from " + " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
    return f"{text}. {slip.sentence}" if slip else f"{text}."


def _value(cell: pl.Series) -> str:
    if cell.dtype.is_float():
        return number(cell.item())
    text = cell.dt.to_string("polars") if cell.dtype == pl.Duration else cell.cast(pl.String)
    return printable(text.item())
