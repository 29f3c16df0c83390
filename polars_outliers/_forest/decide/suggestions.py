"""The best value to put in each flagged cell, in its column's type."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.decimals import are_too_long, as_typed
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.posterior import LIKELY, score_weight
from polars_outliers._forest.learners.error_model import SUSPECT
from polars_outliers._forest.learners.slips import PLACEHOLDER, SWAP, is_factor, undo
from polars_outliers._forest.parameters import EXPLAINED
from polars_outliers._frames import series_of
from polars_outliers._types import TEXT, kind_of, to_floats, to_texts

_DONOR_REACH = SUSPECT + 1  # in RMSEs: a donor with a larger error would be flagged in this row


@dataclass(frozen=True)
class Suggestions(Flags):
    """The flags on numbers, each with a new value. NaN stands for null."""

    @cached_property
    def _is_explained(self) -> Mask:
        """Which suggestions follow the cell's explanation, and not just its mode."""
        return self.has_mode((*EXPLAINED, "no")) & (self.scorer.method == "robust")

    @cached_property
    def _is_exact(self) -> Mask:
        """Which of those restore a value, and are no estimate."""
        return self._is_explained & ~np.isnan(self.belief.chosen.values)

    @cached_property
    @np.errstate(all="ignore")
    def _floats(self) -> Floats:
        values = np.empty(len(self.flagged[0]))
        for column, at in self.by_column.items():
            values[at] = self._suggest(column, at)
        is_likely = self._is_explained & (self.belief.probability > LIKELY)
        columns, rows = (part[is_likely] for part in self.flagged)
        values[is_likely] = self.breaks.rulebook.conformed(
            self.cells.rows, columns, rows, values[is_likely], ~self._is_exact[is_likely]
        )
        low, high = self.validity.bounds[self.flagged[0]].T
        return np.where(self._is_exact, values, values.clip(low, high))

    def _suggest(self, column: int, at: Indices) -> Floats:
        """Return the values for the flags of one column."""
        rows, donors, options = self.flagged[1][at], self.donors[column], self.options
        mode, predicted = options.mode_of(self.names[column]), self.cells.predicted[column, rows]
        if mode in ("null", "predictions"):
            return predicted * (np.nan if mode == "null" else 1)  # type: ignore[no-any-return]
        weight = score_weight(self.belief.probability[at])
        rmse = self.cells.rmse[column, rows] * weight  # were it true
        if not self._is_explained[at[0]]:
            reach = rmse * (_DONOR_REACH if self.scorer.method == "robust" else np.inf)
            return donors.draw(predicted, reach, self.observed[at], options.pmm_k, options.seed)

        lines, values = self.belief.chosen.take(at), donors.best(predicted, rmse, options.pmm_k)
        if (is_far := np.isnan(values)).any():
            values[is_far] = self.scorer.as_recorded(predicted[is_far], column)
        values = np.where(self._is_exact[at] | (lines.causes == PLACEHOLDER), lines.values, values)
        values[self.cells.is_invalid[column, rows] & ~self._is_exact[at]] = np.nan
        # Read from the frame, these are exact as decimals, whatever the column's type.
        moved = np.flatnonzero(is_factor(lines.causes) & (lines.rules < 0))
        values[moved] = list(map(undo, lines.causes[moved], self.written(column, rows[moved])))
        partners = np.where(lines.causes == SWAP, lines.partners, -1)
        for partner in np.unique(partners[partners >= 0]).tolist():
            values[partners == partner] = self.written(partner, rows[partners == partner])
        return values

    @cached_property
    @np.errstate(all="ignore")
    def typed(self) -> dict[int, pl.Series]:
        """The suggestions for each column, in the order of `by_column`."""
        return {
            column: as_typed(self._floats[at], self.series(column).dtype)
            for column, at in self.by_column.items()
        }

    @cached_property
    def is_rounded(self) -> Mask:
        """Which suggestions should restore a value exactly, but may have lost digits as floats."""
        marked, lines = np.zeros(len(self.flagged[0]), bool), self.belief.chosen
        for column, at in self.by_column.items():
            name, at = self.names[column], at[self._is_exact[at]]
            marked[at] = are_too_long(self._floats[at].tolist(), self.series(column).dtype)
            for rule, partner in set(zip(lines.rules[at], lines.partners[at], strict=True)):
                alike = at[(lines.rules[at] == rule) & (lines.partners[at] == partner)]
                sources = {self.names[partner] if partner >= 0 else name}
                if rule >= 0:
                    sources = {*self.breaks.rulebook.rules[rule].columns} - {name}
                for source in sources:
                    held = series_of(self.frame, source)[self.flagged[1][alike]]
                    marked[alike] |= are_too_long(held.to_list(), held.dtype)
        return marked

    @cached_property
    def suggested(self) -> Floats:
        """Each suggestion, as its column would hold it."""
        suggested = np.empty(len(self.flagged[0]))
        for column, typed in self.typed.items():
            # Polars 1 casts a long Decimal to a float that is not the nearest; its text is safe.
            readable = typed.cast(pl.String) if typed.dtype.is_decimal() else typed
            suggested[self.by_column[column]] = to_floats(readable)
        # These keep all their digits, by which `apply_repairs` knows to refuse them.
        return np.where(self.is_rounded, self._floats, suggested)

    @property
    def is_unchanged(self) -> Mask:
        """Which suggestions, once rounded or clipped, are the old value."""
        return self.suggested == self.observed  # type: ignore[no-any-return]


@dataclass(frozen=True)
class OtherSuggestions(Flags):
    """The flags on text, Booleans and dates. Where no value is known, the old one is suggested."""

    @cached_property
    def _values(self) -> dict[int, pl.Series]:
        """As `typed`, but text is String, since an Enum may lack a level."""
        is_null, values = self.has_mode(["null"]), {}
        indices = np.where(is_null, np.nan, self.belief.chosen.values)
        for column, at in self.by_column.items():
            old = self.series(column)[self.flagged[1][at]]
            old = old.cast(pl.String) if kind_of(old.dtype) == TEXT else old
            new = [None if np.isnan(i) else self.others.values[int(i)] for i in indices[at]]
            is_known = pl.Series(is_null[at] | ~np.isnan(indices[at]))
            values[column] = pl.Series(new, dtype=old.dtype).zip_with(is_known, old)
        return values

    @cached_property
    def typed(self) -> dict[int, pl.Series]:
        """The suggestions for each column, in the order of `by_column`."""
        return {c: new.cast(self.series(c).dtype, strict=False) for c, new in self._values.items()}

    @cached_property
    def texts(self) -> tuple[pl.Series, pl.Series]:
        """The observed and the suggested values, as text."""
        old, new = (pl.Series([None] * len(self.flagged[0]), dtype=pl.String) for _ in range(2))
        for column, at in self.by_column.items():
            old.scatter(at, to_texts(self.series(column)[self.flagged[1][at]]))
            new.scatter(at, to_texts(self._values[column]))
        return old, new

    @property
    def is_unchanged(self) -> Mask:
        """Which suggestions are the old value, or one that their column cannot hold."""
        marked = self.texts[0].eq_missing(self.texts[1]).to_numpy(writable=True)
        for c, at in self.by_column.items():
            marked[at] |= (self.typed[c].is_null() > self._values[c].is_null()).to_numpy()
        return marked
