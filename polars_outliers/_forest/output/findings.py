"""Scored cells as the frames that users get."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Indices, Mask
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.guards import GUARDS, REPAIRED, keepers
from polars_outliers._forest.decide.suggestions import OtherSuggestions, Suggestions
from polars_outliers._forest.evidence.rows.distances import Landmarks
from polars_outliers._forest.learners.slips import COPY, SWAP, slip_label
from polars_outliers._frames import Columns, key_names, listed, series_of, with_series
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
        **dict.fromkeys(["kept_because", "observed_text", "suggested_text"], pl.String()),
    }
)

ROWS_SCHEMA = pl.Schema({"row_score": pl.Float64(), "row_probability": pl.Float64()})

_OUTPUT_NAMES = {*OUTLIERS_SCHEMA, "low", "high", "drivers", "sentence"}  # with those of `explain`
_NO_OUTLIERS = pl.DataFrame(schema=OUTLIERS_SCHEMA)
_REASONS = pl.Series([*(guard.reason for guard in GUARDS), None])


def index_names(index: Columns | None, schema: pl.Schema) -> tuple[str, ...]:
    """Check the `index` argument against the schema."""
    names = tuple(key_names("index", index, schema))
    if taken := [name for name in names if name in _OUTPUT_NAMES]:
        raise ValueError(f"`index` has {listed(taken)}, which the outputs use too; rename the key")
    return names


@dataclass(frozen=True)
class Findings(Flags):
    """What was found in a frame. Each output is built when it is first asked for.

    `in_order` has the checked columns as the reference data had them.
    """

    in_order: list[str] = field(kw_only=True)
    landmarks: Landmarks | None = field(kw_only=True)

    @cached_property
    def is_number(self) -> Mask:
        """Which flags are on numbers."""
        return self.flagged[0] < len(self.cells.scores)

    def _part(self, marked: Mask) -> dict[str, Any]:
        shared = {field.name: getattr(self, field.name) for field in fields(Flags)}
        return shared | {"part": (self.flagged[0][marked], self.flagged[1][marked])}

    @cached_property
    def on_numbers(self) -> Suggestions:
        return Suggestions(**self._part(self.is_number))

    @cached_property
    def on_others(self) -> OtherSuggestions:
        return OtherSuggestions(**self._part(~self.is_number))

    def _joined(self, of_numbers: Array, of_others: Array | float = np.nan) -> Array:
        joined = np.empty(len(self.is_number), of_numbers.dtype)
        joined[self.is_number], joined[~self.is_number] = of_numbers, of_others
        return joined

    @cached_property
    def _kept_by(self) -> Indices:
        return self._joined(keepers(self.on_numbers), keepers(self.on_others))

    @cached_property
    def repaired(self) -> Mask:
        """Which of the flagged cells `cleaned` changes."""
        return self._kept_by == REPAIRED  # type: ignore[no-any-return]

    @cached_property
    def cleaned(self) -> pl.DataFrame:
        """The frame with the repairs made. No other cell passes through a float."""
        changed = {}
        for column, places in self.by_column.items():
            if (made := self.repaired[places]).any():
                typed = (self.on_numbers if self.is_number[places[0]] else self.on_others).typed
                rows, values = self.flagged[1][places[made]], typed[column].filter(made)
                changed[self.names[column]] = self.series(column).scatter(rows, values)
        return with_series(self.frame, changed)

    @cached_property
    def is_bad(self) -> Mask:
        """Which rows are likelier wrong than not; under the classic method, which are flagged."""
        is_likely = self.belief.trouble > self.options.min_probability
        bad = self.breaks.is_broken.copy()
        bad[self.flagged[1][is_likely | np.isnan(self.probability)]] = True
        return bad

    def _slips(self) -> pl.Series:
        slips, partners = self.belief.chosen.causes, self.belief.chosen.partners
        keys = slips.astype(np.intp) * len(self.names) + partners * np.isin(slips, [SWAP, COPY])
        distinct, which = np.unique(keys, return_inverse=True)
        labels = [
            slip_label(key // len(self.names), self.names[key % len(self.names)])
            for key in distinct.tolist()
        ]
        return pl.Series(labels, dtype=pl.String).gather(which)

    @cached_property
    def outliers(self) -> pl.DataFrame:
        cells, (columns, rows) = self.cells, self.flagged
        if not len(rows):
            return _NO_OUTLIERS.clone()
        suggested = self._joined(self.on_numbers.suggested)
        matrices = cells.observed, cells.predicted, cells.rmse
        measures = [self._joined(matrix[self.on_numbers.flagged]) for matrix in matrices]
        among_others = nullable(np.where(self.is_number, np.nan, np.cumsum(~self.is_number) - 1))
        parts = [
            rows,
            pl.Series(self.names)[columns],
            *map(nullable, measures),
            self.score_matrix[columns, rows],
            np.full(len(rows), self.options.threshold),
            nullable(np.where(self.repaired, suggested, measures[0])),
            nullable(self.probability),
            self._slips(),
            nullable(suggested),
            self.repaired,
            _REASONS.gather(self._kept_by),
            *(texts.gather(among_others.cast(pl.UInt32)) for texts in self.on_others.texts),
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
        return self._by_column(self.score_matrix)

    @cached_property
    def predictions(self) -> pl.DataFrame:
        return self._by_column(self.cells.predicted)

    @cached_property
    def row_scores(self) -> pl.DataFrame:
        belief, unknown = self.posterior, np.full(self.frame.height, np.nan)
        is_sound = np.ones(len(unknown))
        # Rivals share one trouble, which their shares count once.
        np.multiply.at(is_sound, belief.rows, (1 - belief.trouble) ** belief.share)
        parts = (
            self.landmarks.scores(self.cells) if self.landmarks else unknown,
            1 - is_sound if self.scorer.method == "robust" else unknown,
        )
        return pl.DataFrame(dict(zip(ROWS_SCHEMA, map(nullable, parts), strict=True)))

    def _by_column(self, matrix: Floats) -> pl.DataFrame:
        rows = dict(zip(self.names, matrix, strict=False))
        return pl.DataFrame({name: nullable(rows[name]) for name in self.in_order if name in rows})
