"""Predicting the checked columns of a table, and measuring cells against the predictions."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.regression import Inputs, Regression
from polars_outliers._forest.scaling import Scaling
from polars_outliers._forest.table import Table
from polars_outliers._storage import storable
from polars_outliers._threads import run_all

SUSPECT = 3.0  # fixed, so that scores do not depend on the caller's threshold
LEAST_DEVIATION = 0.03  # in likelihoods and weights, so that no exact relation outweighs all else
_ESTIMATION_MARGIN = 1.07  # a scale is an estimate, and one too small costs good cells
_TIGHT, _LEAST_SCALE = 0.3, 0.015  # in plain units
_DEGREES_OF_FREEDOM = 4


@dataclass(frozen=True)
class Estimates:
    """Predictions and their deviations, with a row per checked column, in its model's units.

    `hidden` has a row per numeric feature, and marks the cells that predictions did without.
    """

    predicted: Array
    deviation: Array
    hidden: Array


@storable
@dataclass(frozen=True)
class Scorer:
    """A regression for each checked column.

    `tails` multiplies a column's scale, and `floors` bounds it; each has an entry for below the
    prediction and one for above.
    """

    scaling: Scaling
    regressions: list[Regression]
    robust: bool
    tails: Array
    floors: Array

    @property
    def columns(self) -> range:
        return range(len(self.regressions))

    @cached_property
    def uses(self) -> Array:
        """`uses[a, b]` tells whether checked column a is predicted from checked column b."""
        uses = np.zeros((len(self.regressions), len(self.scaling.centre)), bool)
        for column, regression in enumerate(self.regressions):
            uses[column, regression.predictors.numbers] = True
        return uses[:, : len(uses)]

    def inputs(
        self, table: Table, column: int, rows: Array, hidden: Array, also: Array | None = None
    ) -> Inputs:
        """Gather a column's predictors, less the hidden cells and `also` one feature a row."""
        predictors = self.regressions[column].predictors
        features = predictors.numbers[:, None]
        cells = features * len(table) + rows
        numbers, gone = table.units(predictors.bent).take(cells), hidden.take(cells)
        numbers[gone if also is None else gone | (features == also)] = np.nan
        codes = table.codes.take(predictors.categories[:, None] * len(table) + rows)
        return self.regressions[column].prepare(numbers, codes)

    def predict(
        self, table: Table, column: int, rows: Array, hidden: Array, also: Array | None = None
    ) -> tuple[Array, Array]:
        """Return a column's predictions and deviations in some rows."""
        if not len(rows):
            return np.empty(0), np.empty(0)
        folds = None if table.folds is None else table.folds[rows]
        return self.regressions[column].predict(
            self.inputs(table, column, rows, hidden, also), folds
        )

    def estimate(self, table: Table, n_threads: int) -> Estimates:
        """Predict every cell from its row as it stands; if robust, less its absurd values."""
        rows, hidden = np.arange(len(table)), self.scaling.is_remote(table.plain) & self.robust
        both = run_all(lambda c: self.predict(table, c, rows, hidden), self.columns, n_threads)
        return Estimates(np.array([p for p, _ in both]), np.array([d for _, d in both]), hidden)

    def in_plain_units(
        self, column: int, predicted: Array, deviation: Array, observed: Array
    ) -> tuple[Array, Array]:
        """Return predictions, and the scale of their errors on the side of the observed values."""
        if not self.robust:
            return predicted, deviation
        centre, scale = self.unbent(column, predicted, deviation, observed)
        is_above = observed >= centre
        scale *= self.tails[column].take(is_above)
        # The tighter a relation, the more of its misfits are rounding and rare harmless cases.
        scale *= np.maximum(1, np.sqrt(np.sqrt(_TIGHT / scale)))
        least: Array | float = _LEAST_SCALE
        if self.regressions[column].predictors.bent:
            least = least * np.minimum(1, self.scaling.stretch(centre, column))
        return centre, np.maximum(np.sqrt(scale**2 + least**2), self.floors[column].take(is_above))

    def unbent(
        self, column: int, predicted: Array, deviation: Array, observed: Array
    ) -> tuple[Array, Array]:
        """Return the same before any allowance for tails and tight relations."""
        scale = _ESTIMATION_MARGIN * deviation
        if self.regressions[column].predictors.bent and self.scaling.bend[column, 0]:
            centre = self.scaling.unbent(predicted, column)
            side = np.where(observed >= centre, SUSPECT, -SUSPECT)
            scale = (self.scaling.unbent(predicted + side * scale, column) - centre) / side
            predicted = centre
        return predicted, np.maximum(scale, 1e-6)

    def scores(
        self, table: Table, column: int, rows: Array | slice, predicted: Array, deviation: Array
    ) -> Array:
        """Return the scores of cells, with NaN for missing ones."""
        observed = table.observed(column, rows)
        centre, scale = self.in_plain_units(column, predicted, deviation, observed)
        return (observed - centre) / scale  # type: ignore[no-any-return]

    def all_scores(self, table: Table, estimates: Estimates) -> Array:
        """Return the scores of every checked cell."""
        by_column = zip(self.columns, estimates.predicted, estimates.deviation, strict=True)
        return np.array([self.scores(table, c, slice(None), p, d) for c, p, d in by_column])

    def judge(
        self, table: Table, column: int, rows: Array | slice, predicted: Array, deviation: Array
    ) -> tuple[Array, Array]:
        """Return absolute scores and negative log-likelihoods (Student's t); 0 if missing."""
        size = np.abs(self.scores(table, column, rows, predicted, deviation))
        deviation = np.sqrt(deviation**2 + LEAST_DEVIATION**2)
        errors = table.units(self.regressions[column].predictors.bent)[column, rows] - predicted
        surprise = np.log1p((errors / deviation) ** 2 / _DEGREES_OF_FREEDOM)
        cost = (_DEGREES_OF_FREEDOM + 1) / 2 * surprise + np.log(deviation)
        missing = table.missing[column, rows]
        size[missing], cost[missing] = 0, 0
        return size, cost
