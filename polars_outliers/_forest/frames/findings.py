"""Scored cells as the frames that users get."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.frames.decimals import as_decimals, as_typed
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._forest.repair.donors import Donors
from polars_outliers._forest.repair.flagging import flag
from polars_outliers._forest.repair.suggestions import suggest
from polars_outliers._forest.rules.inquiry import Breaks
from polars_outliers._forest.rules.repairs import keeping_rules, with_rules
from polars_outliers._forest.rules.rulebook import Rows
from polars_outliers._forest.score.blame import TOSS_UP
from polars_outliers._forest.score.cells import Cells
from polars_outliers._forest.score.scorer import Scorer
from polars_outliers._forest.score.slips import SWAP, slip_label
from polars_outliers._frames import Columns, listed, selected_names, series_of, with_series
from polars_outliers._types import nullable, to_floats

OUTLIERS_SCHEMA = pl.Schema(
    {
        "row": pl.Int64(),
        "col": pl.String(),
        **dict.fromkeys(
            ["observed", "predicted", "rmse", "score", "threshold", "replacement", "probability"],
            pl.Float64(),
        ),
        "slip": pl.String(),
        "suggested": pl.Float64(),
        "repaired": pl.Boolean(),
    }
)

_OUTPUT_NAMES = {*OUTLIERS_SCHEMA, "low", "high", "drivers", "sentence"}  # with those of `explain`


def index_names(index: Columns | None, schema: pl.Schema) -> tuple[str, ...]:
    """Check the `index` argument against the schema."""
    names = () if index is None else tuple(selected_names("index", index, schema))
    if taken := [name for name in names if name in _OUTPUT_NAMES]:
        raise ValueError(f"`index` has {listed(taken)}, which the outputs use too; rename the key")
    for name in names:
        if schema[name].is_nested() or schema[name].is_object():
            raise TypeError(f"`index` must hold plain values, but {name!r} is {schema[name]}")
    return names


@dataclass(frozen=True)
class Findings:
    """What was found in a frame. Each output is built when it is first asked for."""

    frame: pl.DataFrame
    names: list[str]
    cells: Cells
    breaks: Breaks
    scorer: Scorer
    donors: list[Donors]
    options: FlagParameters

    @cached_property
    def flagged(self) -> tuple[Floats, Floats]:
        """The columns and rows of the flagged cells, worst first."""
        return flag(self.cells.scores, self.options)

    @cached_property
    def _is_due(self) -> Mask:
        """Which of the flagged cells call for repair."""
        if self.options.replace != "auto":
            return np.full(len(self.flagged[0]), self.options.replace != "no")
        is_likely = self.cells.probability[self.flagged] > self.options.min_probability
        return is_likely & (self.cells.share[self.flagged] >= TOSS_UP)

    @cached_property
    @np.errstate(all="ignore")
    def repaired(self) -> Mask:
        """Which of the flagged cells `cleaned` changes."""
        rulebook, table = self.breaks.rulebook, Rows(self.cells.values, self.cells.codes)
        if self.options.replace != "auto" or not rulebook.rules:
            return self._is_due
        return keeping_rules(rulebook, table, self.flagged, self._suggested, self._is_due)

    @cached_property
    def is_bad(self) -> Mask:
        """Which rows are likelier wrong than not; under the classic method, which are flagged."""
        is_cleared = self.cells.row_probability(*self.flagged) <= self.options.min_probability
        bad = np.zeros(self.frame.height, bool)
        bad[self.flagged[1][~is_cleared]] = True
        for rows in self.breaks.rows:
            bad[rows] = True
        return bad

    def written(self, column: int, rows: Indices) -> list[Decimal]:
        """Return some cells of a checked column as the decimals that they stand for."""
        return (
            as_decimals(series_of(self.frame, self.names[column]).gather(rows)) if len(rows) else []
        )

    @cached_property
    def _flags_by_column(self) -> dict[int, Indices]:
        """Each column's places in `flagged`, by row."""
        columns, rows = self.flagged
        order = np.lexsort((rows, columns))
        parts = np.split(order, np.flatnonzero(np.diff(columns[order])) + 1)
        return {int(columns[own[0]]): own for own in parts if len(own)}

    @cached_property
    @np.errstate(all="ignore")
    def _typed_suggestions(self) -> dict[int, pl.Series]:
        """The suggestions for each column's flagged cells, in its type."""
        cells, rows, options = self.cells, self.flagged[1], self.options
        values = np.empty(len(rows))
        for column, own in self._flags_by_column.items():
            values[own] = suggest(
                cells, column, rows[own], self.donors[column], self.scorer, options, self.written
            )
        if options.replace in ("auto", "no") and self.breaks.rulebook.rules:
            table = Rows(cells.values, cells.codes)
            values = with_rules(self.breaks, table, self.flagged, values, self._is_due)
        return {
            column: as_typed(values[own], series_of(self.frame, self.names[column]).dtype)
            for column, own in self._flags_by_column.items()
        }

    @cached_property
    def _suggested(self) -> Floats:
        """Each flagged cell's suggestion, as its column would hold it."""
        suggested = np.empty(len(self.flagged[0]))
        for column, own in self._flags_by_column.items():
            typed = self._typed_suggestions[column]
            # Polars 1 casts a long Decimal to a float that is not the nearest; its text is safe.
            suggested[own] = to_floats(typed.cast(pl.String) if typed.dtype.is_decimal() else typed)
        return suggested

    def _slips(self) -> pl.Series:
        slips, partners = self.cells.slip[self.flagged], self.cells.partner[self.flagged]
        keys = slips.astype(np.intp) * len(self.names) + partners * (slips >= SWAP)
        distinct, which = np.unique(keys, return_inverse=True)
        labels = [
            slip_label(key // len(self.names), self.names[key % len(self.names)])
            for key in distinct.tolist()
        ]
        return pl.Series(labels, dtype=pl.String).gather(which)

    @cached_property
    def outliers(self) -> pl.DataFrame:
        cells, (columns, rows), suggested = self.cells, self.flagged, self._suggested
        parts = [
            rows,
            pl.Series(self.names)[columns],
            *(
                m[columns, rows]
                for m in (cells.observed, cells.predicted, cells.rmse, cells.scores)
            ),
            np.full(len(rows), self.options.threshold),
            nullable(np.where(self.repaired, suggested, cells.observed[columns, rows])),
            nullable(cells.probability[columns, rows]),
            self._slips(),
            nullable(suggested),
            self.repaired,
        ]
        return pl.DataFrame(dict(zip(OUTLIERS_SCHEMA, parts, strict=True)), OUTLIERS_SCHEMA)

    def keys(self, rows: Indices | pl.Series) -> dict[str, pl.Series]:
        """Return the `index` columns in some rows."""
        return {name: series_of(self.frame, name).gather(rows) for name in self.options.index}

    def with_keys(self, table: pl.DataFrame) -> pl.DataFrame:
        """Put the keys of each `row` before the columns of a table."""
        return pl.DataFrame({**self.keys(table["row"]), **table.to_dict()})

    @cached_property
    def keyed_outliers(self) -> pl.DataFrame:
        return self.with_keys(self.outliers) if self.options.index else self.outliers

    def split(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the good rows and the bad ones."""
        return self.frame[np.flatnonzero(~self.is_bad)], self.frame[np.flatnonzero(self.is_bad)]

    @cached_property
    def cleaned(self) -> pl.DataFrame:
        changed = {}
        for column, own in self._flags_by_column.items():
            if (made := self.repaired[own]).any():
                name, values = self.names[column], self._typed_suggestions[column].filter(made)
                changed[name] = series_of(self.frame, name).scatter(
                    self.flagged[1][own[made]], values
                )
        return with_series(self.frame, changed)

    @cached_property
    def scores(self) -> pl.DataFrame:
        return self._by_column(self.cells.scores)

    @cached_property
    def predictions(self) -> pl.DataFrame:
        return self._by_column(self.cells.predicted)

    def _by_column(self, matrix: Floats) -> pl.DataFrame:
        return pl.DataFrame(
            {name: nullable(row) for name, row in zip(self.names, matrix, strict=True)}
        )
