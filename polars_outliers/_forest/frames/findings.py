"""Scored cells as the frames that users get."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._forest.repair.donors import Donors
from polars_outliers._forest.repair.flagging import flag, replacements
from polars_outliers._forest.score.cells import Cells
from polars_outliers._frames import series_of, with_series
from polars_outliers._types import from_floats, nullable, to_floats

_MEASURES = ("observed", "predicted", "rmse", "score", "threshold", "replacement")
OUTLIERS_SCHEMA = pl.Schema(
    {"row": pl.Int64(), "col": pl.String(), **dict.fromkeys(_MEASURES, pl.Float64())}
)


@dataclass(frozen=True)
class Findings:
    """What was found in a frame. Each output is built when it is first asked for."""

    frame: pl.DataFrame
    names: list[str]
    cells: Cells
    donors: list[Donors]
    options: FlagParameters

    @cached_property
    def flagged(self) -> tuple[Floats, Floats]:
        """The columns and rows of the flagged cells, worst first."""
        return flag(self.cells.scores, self.options)

    @cached_property
    @np.errstate(all="ignore")
    def _replaced(self) -> tuple[pl.DataFrame, Floats]:
        columns, rows = self.flagged
        stored, changed = self.cells.observed[columns, rows], {}
        for column in np.unique(columns).tolist() if self.options.replace != "no" else ():
            own = np.flatnonzero(columns == column)
            own = own[np.argsort(rows[own])]
            predicted = self.cells.predicted[column, rows[own]]
            series = series_of(self.frame, self.names[column])
            values = replacements(stored[own], predicted, self.donors[column], self.options)
            typed = from_floats(values, series.dtype)
            changed[self.names[column]], stored[own] = (
                series.scatter(rows[own], typed),
                to_floats(typed),
            )
        return with_series(self.frame, changed), stored

    @cached_property
    def outliers(self) -> pl.DataFrame:
        cells, (columns, rows) = self.cells, self.flagged
        measures = (
            m[columns, rows] for m in (cells.observed, cells.predicted, cells.rmse, cells.scores)
        )
        threshold = np.full(len(rows), self.options.threshold)
        parts = [
            rows,
            pl.Series(self.names)[columns],
            *measures,
            threshold,
            nullable(self._replaced[1]),
        ]
        return pl.DataFrame(dict(zip(OUTLIERS_SCHEMA, parts, strict=True)), OUTLIERS_SCHEMA)

    @property
    def cleaned(self) -> pl.DataFrame:
        return self._replaced[0]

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
