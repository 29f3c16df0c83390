"""What else says that a number is wrong, beside its distance from its prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import REMOTE
from polars_outliers._forest.columns.placeholders import NO_AMOUNT
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.learners.error_model import ErrorModel, Sample
from polars_outliers._forest.learners.slips import PLACEHOLDER, SIGN, is_factor

NARROW = 2.5  # a likelihood ratio: a slip beside chance

_SHARP = 10  # the same, for a slip that has only labels or neighbours for it, and an ordinary value
_TELLING = 0.5  # of the variance of a prediction's error


def precision(errors: ErrorModel, undone: Sample) -> Floats:
    """Return how much better values fit their prediction than some power of ten of any would."""
    size = np.abs(undone.values) / errors.units.spread[undone.columns, 0]
    return errors.smooth_density(undone) * size * math.log(10)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Witnesses:
    """The scored cells of a table, to be asked about some of them."""

    cells: Cells
    scorer: Scorer

    def confirm(self, cells: Sample, rows: Indices, slips: Indices, undone: Floats) -> Mask:
        """Mark the cells that are surely wrong in any way, and those that surely have their slip.

        That takes one of four things: a slip that lands in a narrow prediction; a value far outside
        its column that other measurements contradict; a code; or one lone, absurd value.
        """
        errors, columns = self.scorer.errors, cells.columns
        outside = errors.units.outside(cells.standardized, columns)
        is_far = errors.is_far(cells)
        fits = precision(errors, errors.with_values(cells, undone))
        is_slip = is_factor(slips) & (slips != SIGN) & (fits > NARROW)
        is_code = slips == PLACEHOLDER
        is_contradicted = self._are_contradicted(cells, rows, is_far | is_slip | is_code)

        # Cells that are off together and alike may be a large order or another currency.
        ways = np.where(is_slip, slips, is_far * np.sign(cells.standardized) / 2)
        kinds, counts = np.unique(
            rows * 2.0 * SIGN + ways, return_inverse=True, return_counts=True
        )[1:]
        has_digits = np.abs(cells.values) >= 10 * np.nan_to_num(
            10 ** -errors.marginals.decimals[columns]
        )
        stands = is_contradicted | (
            (counts[kinds] == 1) & ((outside > 0) | ((fits > _SHARP) & has_digits))
        )
        is_lone = self._lone_limits[columns] < np.abs(cells.standardized)
        is_wrong = (is_far & is_contradicted) | (is_lone & (np.bincount(rows, is_far)[rows] < 2))
        # Zero and 99 are often true, and a small negative number may only have a sign.
        is_repeated = (np.bincount(rows, is_code)[rows] > 1) & (cells.values != 0)
        is_apart = is_contradicted | is_repeated | (outside > REMOTE - (cells.values < 0))
        is_apart &= np.bincount(rows, is_far & ~is_code)[rows] == 0
        is_code &= (is_apart & (is_far | (cells.values >= 0))) | (cells.values < -NO_AMOUNT)
        return np.array([is_wrong, (is_wrong & (slips != SIGN)) | (is_slip & stands) | is_code])

    @cached_property
    def _lone_limits(self) -> Floats:
        """Where each column's absurd values begin, if one would be alone; and else infinity."""
        extremes = cast(RobustScorer, self.scorer).extremes
        is_alone = extremes.n_past == 0
        if not self.cells.is_new:
            sizes = np.abs(self.cells.standardized[: len(extremes.limits)])
            is_past = (sizes > extremes.limits[:, None]) & ~self.cells.is_invalid
            is_alone = (extremes.n_past >= 0) & (is_past.sum(axis=1) == 1)
        return np.where(is_alone, extremes.limits, np.inf)

    def _are_contradicted(self, cells: Sample, rows: Indices, asked: Mask) -> Mask:
        """Mark the cells whose prediction rests on other measurements of their row.

        Labels, times and neighbours do not count: they would not know of a sale or a storm.
        """
        added = np.zeros(len(rows))
        for column in np.unique(cells.columns[asked]).tolist():
            own = asked & (cells.columns == column)
            matrix, masked = (
                self.cells.matrix(rows[own], self.scorer.domain),
                self.cells.masked[:, rows[own]],
            )
            unmeasured = masked | (np.arange(len(masked)) < len(self.scorer.models))[:, None]
            now, without = (
                self.scorer.inputs(
                    matrix, column, np.arange(len(matrix)), np.ascontiguousarray(m)
                ).variance
                for m in (masked, unmeasured)
            )
            added[own] = without - now
        return added > _TELLING * cells.residual_std**2  # type: ignore[no-any-return]
