"""Which cells of a scored frame are flagged, and what is written into them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.decimals import are_too_long, as_decimals, as_typed
from polars_outliers._forest.decide.flagging import flag
from polars_outliers._forest.decide.suggestions import suggest
from polars_outliers._forest.decide.totals import are_totals
from polars_outliers._forest.evidence.numbers.blame import TOSS_UP
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.rules.breaks import Breaks
from polars_outliers._forest.evidence.rules.repairs import keeping_rules, with_rules
from polars_outliers._forest.evidence.rules.rulebook import Rows
from polars_outliers._forest.learners.slips import NO_SLIP, SIGN, SWAP
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._frames import series_of, with_series
from polars_outliers._types import to_floats


@dataclass(frozen=True)
class Cleaning:
    """A frame and its scores. `names` has the checked columns; arrays are of shape (n_flagged,)."""

    frame: pl.DataFrame
    names: list[str]
    cells: Cells
    breaks: Breaks
    scorer: Scorer
    donors: list[Donors]
    options: FlagParameters

    @cached_property
    def flagged(self) -> tuple[Indices, Indices]:
        """The columns and rows of the flagged cells, worst first."""
        return flag(self.cells.scores, self.options)

    @cached_property
    @np.errstate(all="ignore")
    def _is_due(self) -> Mask:
        """Which of the flagged cells call for repair."""
        cells, rows = self.cells, self.flagged[1]
        if self.options.replace != "auto":
            return np.full(len(rows), self.options.replace != "no")
        is_due: Mask = cells.probability[self.flagged] > self.options.min_probability
        is_due &= cells.share[self.flagged] >= TOSS_UP
        if is_due.any():
            distinct, which = np.unique(rows[is_due], return_inverse=True)
            is_due[is_due] = ~are_totals(self.frame, cells, self.scorer.domain, distinct)[which]
        return is_due

    @cached_property
    @np.errstate(all="ignore")
    def repaired(self) -> Mask:
        """Which of the flagged cells `cleaned` changes."""
        # Rounded or clipped, a new value may be the old one.
        is_due: Mask = self._is_due & (self.suggested != self.cells.observed[self.flagged])
        if self.options.replace != "auto":
            return is_due
        rulebook, table = self.breaks.rulebook, Rows(self.cells.values, self.cells.codes)
        is_due &= ~self._is_rounded & ~self._is_absurd()
        if not rulebook.rules:
            return is_due
        return keeping_rules(rulebook, table, self.flagged, self.suggested, is_due)

    def _is_absurd(self) -> Mask:
        """Mark the suggestions far outside their own table, which other wrong cells have led to."""
        columns = self.flagged[0]
        if self.cells.folds is None:  # new rows may have left the reference data behind
            return np.zeros(len(columns), bool)
        units = self.scorer.domain.take(columns)
        is_absurd: Mask = units.is_extreme(units.standardized(self.suggested[:, None]))[:, 0]
        is_absurd &= self.cells.slip[self.flagged] != SWAP  # that value is the row's own
        return is_absurd

    def written(self, column: int, rows: Indices) -> list[Decimal]:
        """Return some cells of a checked column as the decimals that they stand for."""
        return as_decimals(self._series(column).gather(rows)) if len(rows) else []

    def _series(self, column: int) -> pl.Series:
        return series_of(self.frame, self.names[column])

    @cached_property
    def _flags_by_column(self) -> dict[int, Indices]:
        """Each column's places in `flagged`, by row."""
        columns, rows = self.flagged
        order = np.lexsort((rows, columns))
        parts = np.split(order, np.flatnonzero(np.diff(columns[order])) + 1)
        return {int(columns[own[0]]): own for own in parts if len(own)}

    @cached_property
    @np.errstate(all="ignore")
    def _float_suggestions(self) -> Floats:
        """Each flagged cell's suggestion, whatever its column's type."""
        cells, rows, options = self.cells, self.flagged[1], self.options
        values = np.empty(len(rows))
        for column, own in self._flags_by_column.items():
            values[own] = suggest(
                cells, column, rows[own], self.donors[column], self.scorer, options, self.written
            )
        if options.replace in ("auto", "no") and self.breaks.rulebook.rules:
            table = Rows(cells.values, cells.codes)
            values = with_rules(self.breaks, table, self.flagged, values, self._is_due)
        return values

    @cached_property
    @np.errstate(all="ignore")
    def _typed_suggestions(self) -> dict[int, pl.Series]:
        """The suggestions for each column's flagged cells, in its type."""
        return {
            column: as_typed(self._float_suggestions[own], self._series(column).dtype)
            for column, own in self._flags_by_column.items()
        }

    @cached_property
    def _is_rounded(self) -> Mask:
        """Which suggestions should restore a value exactly, but may have lost digits as floats."""
        marked, schema = np.zeros(len(self.flagged[0]), bool), self.frame.schema
        if self.options.replace not in ("auto", "no") or self.scorer.method == "classic":
            return marked
        for (name, *sources), own in self._exact_repairs().items():
            marked[own] |= are_too_long(self._float_suggestions[own].tolist(), schema[name])
            for source in sources:
                held = series_of(self.frame, source).gather(self.flagged[1][own])
                marked[own] |= are_too_long(held.to_list(), held.dtype)
        return marked

    def _exact_repairs(self) -> dict[tuple[str, ...], list[int]]:
        """Group the cells that a slip or a rule restores, by their column and those read for it."""
        groups: dict[tuple[str, ...], list[int]] = defaultdict(list)
        columns, rows = self.flagged
        slips, partners = self.cells.slip[self.flagged], self.cells.partner[self.flagged]
        is_undone = ((slips != NO_SLIP) & (slips <= SIGN)) | (slips == SWAP)
        is_ruled = np.isin(columns, list(self.breaks.rulebook.by_feature))
        for cell in np.flatnonzero(is_undone | is_ruled).tolist():
            name = self.names[columns[cell]]
            if is_undone[cell]:
                partner = self.names[partners[cell]] if slips[cell] == SWAP else name
                groups[name, name, partner].append(cell)
            blame = self.breaks.blamed.get((columns[cell], rows[cell]))
            if blame and not np.isnan(blame.demanded):
                groups[name, *(n for n in blame.rule.columns if n != name)].append(cell)
        return groups

    @cached_property
    def suggested(self) -> Floats:
        """Each flagged cell's suggestion, as its column would hold it."""
        suggested = np.empty(len(self.flagged[0]))
        for column, own in self._flags_by_column.items():
            typed = self._typed_suggestions[column]
            # Polars 1 casts a long Decimal to a float that is not the nearest; its text is safe.
            suggested[own] = to_floats(typed.cast(pl.String) if typed.dtype.is_decimal() else typed)
        # These keep all their digits, by which `apply_repairs` knows to refuse them.
        return np.where(self._is_rounded, self._float_suggestions, suggested)

    @cached_property
    def cleaned(self) -> pl.DataFrame:
        """The frame with the repairs made. No other cell passes through a float."""
        changed = {}
        for column, own in self._flags_by_column.items():
            if (made := self.repaired[own]).any():
                rows = self.flagged[1][own[made]]
                values = self._typed_suggestions[column].filter(made)
                changed[self.names[column]] = self._series(column).scatter(rows, values)
        return with_series(self.frame, changed)
