"""What steps, peaks and gaps mean for a cell of a series.

They are too few for a forest to learn, so their effect on a cell's scale and on its probability is
worked out from its spread.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, weighted_sum
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.learners.column_models import ColumnModels
from polars_outliers._forest.learners.error_model import ErrorModel, Sample, student_t
from polars_outliers._forest.learners.predictors import RowsOf, gather
from polars_outliers._storage.records import record

_DEGREES = 8  # of Student's t
_EVENT = 5  # in usual spreads: neighbours this odd are as likely an event as not
_EVENT_STEEPNESS = 8  # the power of oddness by which the odds of an event grow


@record("series_errors", "usual_spreads")
@dataclass(frozen=True)
class SeriesErrors:
    """`usual_spreads`, of shape (n_checked,), has each column's median, in transformed units."""

    usual_spreads: Floats

    @classmethod
    def of(cls, numbers: Floats, domain: Domain, n_checked: int) -> Self:
        """Measure the training rows' numbers, of shape (n_numbers, n_rows)."""
        columns = np.arange(n_checked)[:, None]
        levels, spreads = np.split(domain.standardized(numbers)[-2 * n_checked :], 2)
        spreads = spreads / domain.slope(levels, columns)
        known = (row[~np.isnan(row)] for row in spreads)
        return cls(np.array([np.median(row) if len(row) else 1.0 for row in known]))

    @property
    def n_features(self) -> int:
        """How many of the last numbers are context."""
        return 2 * len(self.usual_spreads)

    def added_variance(
        self, matrix: Matrix, domain: Domain, models: ColumnModels, columns: Indices, rows: RowsOf
    ) -> Floats:
        """Return the error that predictions take on from levels less sure than usual."""
        n_checked, first = len(self.usual_spreads), len(matrix.values) - self.n_features
        sources = models.predictors.numbers[:, columns] - first
        is_level = (sources >= 0) & (sources < n_checked)
        slots = is_level.reshape(len(is_level), -1).any(axis=1)
        sources, weights = sources * is_level, models.sensitivity.slopes[:, columns] ** 2 * is_level
        sources, weights = sources[slots], weights[slots]
        slope = domain.slope(gather(matrix.standardized, first + sources, rows), sources)
        spreads = gather(matrix.standardized, first + n_checked + sources, rows) / slope
        excess = np.fmax(spreads**2 - self.usual_spreads[sources] ** 2, 0)
        excess *= np.where(models.predictors.transformed[columns], 1, np.fmax(slope, 0) ** 2)
        return weighted_sum(weights, excess)

    def event_density(
        self, matrix: Matrix, domain: Domain, errors: ErrorModel, cells: Sample, rows: Indices
    ) -> Floats:
        """Return each value's density as part of a real event, times the chance of one.

        Neighbours that are restless, or that lie far from the prediction themselves, show that the
        series has left the fitted relations. A true value then follows its neighbours.
        """
        columns = cells.columns
        levels = len(matrix.values) - self.n_features + columns
        slope = domain.slope(matrix.standardized[levels, rows], columns)
        spread = matrix.standardized[levels + len(self.usual_spreads), rows] / slope
        level = matrix.transformed[levels, rows]
        predicted = domain.transformed(errors.units.untransformed(cells.mean, columns), columns)
        oddness = np.hypot(level - predicted, spread)
        chance = 1 / (1 + (_EVENT * self.usual_spreads[columns] / oddness) ** _EVENT_STEEPNESS)
        shape = student_t((matrix.transformed[columns, rows] - level) / spread, _DEGREES)
        width = spread * domain.slope(cells.standardized, columns)
        # What comes to rest stops at exactly zero.
        step = errors.marginals.step[columns]
        width = np.where(cells.values == 0, np.minimum(width, step), width)
        return np.nan_to_num(chance * shape / width)  # type: ignore[no-any-return]
