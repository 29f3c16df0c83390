"""What the rest of a row says of each cell of a broken equation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.rules.kinds import float_error
from polars_outliers._forest.evidence.rules.rounding import as_decimals
from polars_outliers._forest.evidence.rules.rulebook import Rule
from polars_outliers._forest.learners.error_model import ANYTHING, KIND_OF_CAUSE, OTHER_ROW, Sample
from polars_outliers._forest.learners.slips import FACTORS, NO_SLIP

# Besides the error model's kinds, a cell may be a little off. Each power of e is then as likely a
# size, over this many of them, counting both signs.
_ERROR_SIZES = 25
_OFF_GRID = 0.03  # the share of true values with more decimals than their column
_MIN_STEPS_KEPT = 100  # three digits; with fewer, many values round to the same slip
_SLIP_KINDS = KIND_OF_CAUSE[-len(FACTORS) :]
_SLIP_SHARES = 1 / np.bincount(KIND_OF_CAUSE)[_SLIP_KINDS]


class Evidence(NamedTuple):
    """Some cells of one column, judged without the other cells of a rule. All of shape (n_rows,).

    `predicted` and `rmse` are in the column's units, and `odds` are those that the cell is wrong,
    rule or no rule. `value` is the repair that the rule demands, and `fit` its density as a share
    of the prediction's. `weight`, per unit of the column, goes with the probability that this is
    the one wrong cell. `is_clear` marks a `slip` that matches too many digits to be chance.
    """

    predicted: Floats
    rmse: Floats
    odds: Floats
    value: Floats
    slip: Indices
    is_clear: Mask
    fit: Floats
    weight: Floats


def near_miss_density(scorer: Scorer, feature: int, errors: Floats) -> Floats:
    """Return rate times density of errors whose size says nothing of their column."""
    rates = scorer.calibration.rates[:, [OTHER_ROW, ANYTHING]].sum(axis=1)
    rate = rates[feature] if feature < len(rates) else rates.mean()
    return rate / (_ERROR_SIZES * np.abs(errors))  # type: ignore[no-any-return]


def weigh(
    scorer: Scorer,
    matrix: Matrix,
    rows: Indices,
    masked: Mask,
    rule: Rule,
    term: int,
    solved: tuple[Floats, Floats],
) -> Evidence:
    """Judge a term in some rows of `matrix`, less `masked`. `solved` is as from `Sum.solve`."""
    errors, (demanded, tolerance) = scorer.errors, solved
    column, step = rule.features[term], rule.steps[term]
    observed, standardized = matrix.values[column, rows], matrix.standardized[column, rows]
    both = scorer.predict(matrix, column, rows, masked)
    cells = Sample(np.full(len(rows), column), observed, standardized, *both)
    centre, spread = errors.units.centre[column, 0], errors.units.spread[column, 0]
    predicted, rmse = scorer.scale(column, observed, standardized, *both)
    predicted, rmse = centre + spread * predicted, spread * rmse

    # A slip explains the very digits of a value, and so outweighs an error that could be anything.
    window = (
        np.abs(FACTORS[:, None]) * tolerance
        + step / 2 * (FACTORS[:, None] < 1) * (FACTORS[:, None] > 0)
        + float_error(observed)
    )
    fits = (np.abs(observed - FACTORS[:, None] * demanded) <= window) & (observed != 0)
    rates = errors.calibration.rates[column, _SLIP_KINDS] * _SLIP_SHARES
    slips = fits * rates[:, None] / np.maximum(2 * window, max(step, 1e-6 * spread))
    causes = errors.wrong_densities(cells)
    other = causes[:2].sum(axis=0) / spread + near_miss_density(scorer, column, observed - demanded)
    slip = np.where(slips.max(axis=0) > other, slips.argmax(axis=0) + 1, NO_SLIP)
    undone = observed / FACTORS[slip - 1]
    is_undone = (slip != NO_SLIP) & (np.abs(undone - demanded) <= tolerance)
    room = float_error(observed) / np.abs(FACTORS[slip - 1])
    value = as_decimals(
        np.where(is_undone, undone, demanded), step, np.where(is_undone, room, tolerance)
    )

    true = errors.true_density(cells)
    repaired = errors.true_density(errors.with_values(cells, value))
    fit = repaired / errors.smooth_density(errors.with_values(cells, predicted))
    # The cells of an equation repeat each other's evidence: only n - 1 of them are free.
    weight = (other + slips.sum(axis=0)) * (repaired / true) ** (1 - 1 / len(rule.features))
    if step:  # such as 3.47 items
        weight[np.abs(value - np.rint(value / step) * step) > 1e-3 * step] *= _OFF_GRID
    is_clear = is_undone | ((slip != NO_SLIP) & (np.abs(observed) >= _MIN_STEPS_KEPT * step))
    odds = causes.sum(axis=0) / true
    return Evidence(predicted, rmse, odds, value, slip, is_clear, fit, np.nan_to_num(weight))
