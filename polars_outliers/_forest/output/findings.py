"""Scored cells as the frames that users get."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.decide.guards import GUARDS, REPAIRED, keepers
from polars_outliers._forest.decide.suggestions import Suggestions
from polars_outliers._forest.learners.slips import SWAP, slip_label
from polars_outliers._frames import Columns, listed, selected_names, series_of, with_series
from polars_outliers._types import nullable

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
        "kept_because": pl.String(),
    }
)

_OUTPUT_NAMES = {*OUTLIERS_SCHEMA, "low", "high", "drivers", "sentence"}  # with those of `explain`
_REASONS = pl.Series([*(guard.reason for guard in GUARDS), None])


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
class Findings(Suggestions):
    """What was found in a frame. Each output is built when it is first asked for."""

    @cached_property
    def _kept_by(self) -> Indices:
        return keepers(self)

    @cached_property
    def repaired(self) -> Mask:
        """Which of the flagged cells `cleaned` changes."""
        return self._kept_by == REPAIRED  # type: ignore[no-any-return]

    @cached_property
    def cleaned(self) -> pl.DataFrame:
        """The frame with the repairs made. No other cell passes through a float."""
        changed = {}
        for column, own in self.by_column.items():
            if (made := self.repaired[own]).any():
                rows, values = self.flagged[1][own[made]], self.typed[column].filter(made)
                changed[self.names[column]] = self.series(column).scatter(rows, values)
        return with_series(self.frame, changed)

    @cached_property
    def is_bad(self) -> Mask:
        """Which rows are likelier wrong than not; under the classic method, which are flagged."""
        is_likely = (self.belief.trouble > self.options.min_probability) | np.isnan(
            self.probability
        )
        bad = self.breaks.is_broken.copy()
        bad[self.flagged[1][is_likely]] = True
        return bad

    def _slips(self) -> pl.Series:
        slips, partners = self.belief.chosen.causes, self.belief.chosen.partners
        keys = slips.astype(np.intp) * len(self.names) + partners * (slips >= SWAP)
        distinct, which = np.unique(keys, return_inverse=True)
        labels = [
            slip_label(key // len(self.names), self.names[key % len(self.names)])
            for key in distinct.tolist()
        ]
        return pl.Series(labels, dtype=pl.String).gather(which)

    @cached_property
    def outliers(self) -> pl.DataFrame:
        cells, (columns, rows), suggested = self.cells, self.flagged, self.suggested
        measures = cells.observed, cells.predicted, cells.rmse, cells.scores
        parts = [
            rows,
            pl.Series(self.names)[columns],
            *(measure[columns, rows] for measure in measures),
            np.full(len(rows), self.options.threshold),
            nullable(np.where(self.repaired, suggested, self.observed)),
            nullable(self.probability),
            self._slips(),
            nullable(suggested),
            self.repaired,
            _REASONS.gather(self._kept_by),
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
    def scores(self) -> pl.DataFrame:
        return self._by_column(self.cells.scores)

    @cached_property
    def predictions(self) -> pl.DataFrame:
        return self._by_column(self.cells.predicted)

    def _by_column(self, matrix: Floats) -> pl.DataFrame:
        return pl.DataFrame(
            {name: nullable(row) for name, row in zip(self.names, matrix, strict=True)}
        )
