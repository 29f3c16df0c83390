"""What else says that a number is wrong, beside its distance from its prediction."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.domain import FAR, REMOTE
from polars_outliers._forest.columns.placeholders import NO_AMOUNT
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.robust import RobustScorer
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.learners.error_model import SUSPECT, ErrorModel, Sample
from polars_outliers._forest.learners.slips import PLACEHOLDER, SIGN, is_factor

_NARROW = 2.5  # a likelihood ratio: a slip beside chance
_SHARP = 10  # the same, for a slip that has only labels or neighbours for it, and an ordinary value
_TELLING = 0.5  # of the variance of a prediction's error


def precision(errors: ErrorModel, undone: Sample) -> Floats:
    """Return how much better values fit their prediction than some power of ten of any would."""
    size = np.abs(undone.values) / errors.units.spread[undone.columns, 0]
    return errors.smooth_density(undone) * size * math.log(10)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Confirmation:
    """The scored cells of a table, to be asked about some of them."""

    cells: Cells
    scorer: Scorer

    def confirm(self, cells: Sample, rows: Indices, slips: Indices, undone: Floats) -> Mask:
        """Mark the cells that are surely wrong in any way, and those that surely have their slip.

        That takes one of four things: a slip that lands in a narrow prediction; a value far outside
        its column that other measurements contradict; a code; or one lone, absurd value.
        """
        errors, columns, values = self.scorer.errors, cells.columns, cells.values
        outside, is_far = errors.units.outside(cells.standardized, columns), errors.is_far(cells)
        fits = precision(errors, errors.with_values(cells, undone))
        is_slip = is_factor(slips) & (slips != SIGN) & (fits > _NARROW)
        is_code = slips == PLACEHOLDER
        is_contradicted = self._are_contradicted(cells, rows, is_far | is_slip | is_code)

        def in_row(marked: Mask) -> Floats:
            return np.bincount(rows, marked)[rows]

        is_familiar = self._are_familiar(columns, rows)
        is_lone = (np.abs(cells.standardized) > self._lone_limits[columns]) & (in_row(is_far) < 2)
        is_wrong = (is_far & is_contradicted & is_familiar) | is_lone

        # Cells that slipped alike may be a large order. A value of one digit fits by chance.
        kinds = np.unique(rows * SIGN + slips * is_slip, return_inverse=True)[1]
        has_digits = ~(np.abs(values) < 10 ** (1 - errors.marginals.decimals[columns]))
        is_plain = (outside > 0) | ((fits > _SHARP) & has_digits)
        is_slip &= is_contradicted | (is_plain & (np.bincount(kinds)[kinds] == 1))

        # Zero and 99 are often true, and a small negative number may only have a sign.
        is_apart = (outside > REMOTE - (values < 0)) | ((in_row(is_code) > 1) & (values != 0))
        is_apart = (is_apart | is_contradicted) & is_familiar & (in_row(is_far & ~is_code) == 0)
        is_code &= (is_apart & (is_far | (values >= 0))) | (values < -NO_AMOUNT)
        return np.array([is_wrong, (is_wrong & (slips != SIGN)) | is_slip | is_code])

    def _are_familiar(self, columns: Indices, rows: Indices) -> Mask:
        """Mark the suspects whose row has no other surprise far outside its column.

        Such a value may well be true, and then the row is past what the model knows.
        """
        cells, (distinct, places) = self.cells, np.unique(rows, return_inverse=True)
        standardized = cells.standardized[: len(cells.scores), distinct]
        outside = self.scorer.errors.units.outside(standardized)
        is_odd = (np.abs(cells.scores[:, distinct]) > SUSPECT) & ~cells.is_invalid[:, distinct]
        is_odd[columns, places] = False
        return ~np.any(is_odd & (outside > FAR), axis=0).take(places)  # type: ignore[no-any-return]

    @cached_property
    def _lone_limits(self) -> Floats:
        """Where each column's absurd values begin, if one would be alone; and else infinity."""
        extremes = cast(RobustScorer, self.scorer).extremes
        is_alone = extremes.n_past == 0
        if not self.cells.is_new:
            sizes = np.abs(self.cells.standardized[: len(extremes.limits)])
            is_past = (sizes > extremes.limits[:, None]) & ~self.cells.is_invalid
            is_alone = ~np.isnan(extremes.n_past) & (is_past.sum(axis=1) == 1)
        return np.where(is_alone, extremes.limits, np.inf)

    def _are_contradicted(self, cells: Sample, rows: Indices, asked: Mask) -> Mask:
        """Mark the cells whose prediction rests on other measurements of their row.

        Labels, times and neighbours do not count: they would not know of a sale or a storm.
        """
        added, scorer = np.zeros(len(rows)), self.scorer
        if len(asked := np.flatnonzero(asked)):
            matrix = self.cells.matrix(rows[asked], scorer.domain)
            masked = self.cells.masked.take(rows[asked], axis=1)
            inputs = partial(scorer.inputs, matrix, cells.columns[asked], np.arange(len(asked)))
            before = scorer.models.gap_variance(inputs(masked))
            masked[: len(scorer.models)] = True
            added[asked] = scorer.models.gap_variance(inputs(masked)) - before
        return added > _TELLING * cells.residual_std**2  # type: ignore[no-any-return]
