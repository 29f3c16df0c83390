"""What steps, peaks and gaps mean for a cell of a series.

They are too few for a forest to learn, so their effect on a cell's scale and on its probability is
worked out from its spread.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.learners.column_model import ColumnModel
from polars_outliers._forest.learners.error_model import ErrorModel, Sample, student_t
from polars_outliers._forest.learners.linear import weighted_sum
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
    def of(cls, numbers: Floats, domain: Domain, n_checked: int) -> SeriesErrors:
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

    def widened(
        self, matrix: Matrix, domain: Domain, model: ColumnModel, rows: Indices, std: Floats
    ) -> Floats:
        """Add to `std` the error that a prediction takes on from levels less sure than usual."""
        n_checked, features = len(self.usual_spreads), model.predictors.numbers
        columns = features - (len(matrix.values) - self.n_features)
        is_level = (columns >= 0) & (columns < n_checked)
        levels, columns = features[is_level, None], columns[is_level, None]
        slope = domain.slope(matrix.standardized[levels, rows], columns)
        spreads = matrix.standardized[levels + n_checked, rows] / slope
        excess = np.fmax(spreads**2 - self.usual_spreads[columns] ** 2, 0)
        if not model.predictors.transformed:
            excess *= np.nan_to_num(slope) ** 2
        added = weighted_sum(model.sensitivity.slopes[is_level] ** 2, excess)
        return np.sqrt(std**2 + added)  # type: ignore[no-any-return]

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
