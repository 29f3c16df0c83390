"""Scored cells as the frames that users get."""

from dataclasses import dataclass, field, fields
from functools import cache, cached_property
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats, Indices, Mask
from polars_outliers._forest.decide.flags import Flags
from polars_outliers._forest.decide.guards import GUARDS, REPAIRED, keepers
from polars_outliers._forest.decide.suggestions import OtherSuggestions, Suggestions
from polars_outliers._forest.evidence.rows.distances import Landmarks
from polars_outliers._forest.learners.slips import slip_label
from polars_outliers._frames import Columns, key_names, listed, series_of, with_series
from polars_outliers._types import nullable

_MEASURES = ["observed", "predicted", "rmse", "score", "threshold", "replacement", "probability"]
OUTLIERS_SCHEMA = pl.Schema(
    {"row": int, "col": str, **dict.fromkeys(_MEASURES, float), "slip": str, "suggested": float}
    | {"repaired": bool, "kept_because": str, "observed_text": str, "suggested_text": str}
)
ROWS_SCHEMA = pl.Schema({"row_score": float, "row_probability": float})

_OUTPUT_NAMES = {*OUTLIERS_SCHEMA, "low", "high", "drivers", "sentence"}  # with those of `explain`
_NO_OUTLIERS = pl.DataFrame(schema=OUTLIERS_SCHEMA)
_REASONS = np.array([*(guard.reason for guard in GUARDS), None])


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
    n_threads: int = field(kw_only=True)

    @cached_property
    def is_number(self) -> Mask:
        """Which flags are on numbers."""
        return self.flagged[0] < len(self.cells.scores)

    @cached_property
    def n_flags(self) -> Indices:
        """How many each checked column has."""
        return np.bincount(self.flagged[0], minlength=len(self.names))

    def _part(self, marked: Mask) -> dict[str, Any]:
        shared = {field.name: getattr(self, field.name) for field in fields(Flags)}
        return shared | {"part": (self.flagged[0][marked], self.flagged[1][marked])}

    @cached_property
    def on_numbers(self) -> Suggestions:
        return Suggestions(**self._part(self.is_number))

    @cached_property
    def on_others(self) -> OtherSuggestions:
        return OtherSuggestions(**self._part(~self.is_number))

    def _joined(self, of_numbers: Array, of_others: Any = np.nan) -> Array:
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

    @cached_property
    def outliers(self) -> pl.DataFrame:
        """Worked out in NumPy, since for a small batch each call of Polars is a large cost."""
        cells, (columns, rows) = self.cells, self.flagged
        if not len(rows):
            return _NO_OUTLIERS.clone()
        matrices = cells.observed, cells.predicted, cells.rmse
        observed, predicted, rmse = (self._joined(m[self.on_numbers.flagged]) for m in matrices)
        suggested, lines = self._joined(self.on_numbers.suggested), self.belief.chosen
        names, no_texts = np.array(self.names, object), np.full(self.is_number.sum(), None)
        parts = [
            *(rows, names[columns].tolist(), observed, predicted, rmse),
            self.score_matrix[columns, rows],
            np.full(len(rows), self.options.threshold),
            np.where(self.repaired, suggested, observed),
            self.probability,
            list(map(cache(slip_label), lines.causes.tolist(), names[lines.partners])),
            *(suggested, self.repaired, _REASONS[self._kept_by].tolist()),
            *(self._joined(no_texts, texts.to_list()).tolist() for texts in self.on_others.texts),
        ]
        named = zip(OUTLIERS_SCHEMA.items(), parts, strict=True)
        return pl.DataFrame([pl.Series(n, part, t, nan_to_null=True) for (n, t), part in named])

    def keys(self, rows: Indices | pl.Series) -> dict[str, pl.Series]:
        """Return the `index` columns in some rows."""
        return {name: series_of(self.frame, name)[rows] for name in self.options.index}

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
        scores = self.landmarks.scores(self.cells, self.n_threads) if self.landmarks else unknown
        probabilities = 1 - is_sound if self.scorer.method == "robust" else unknown
        return pl.DataFrame([nullable(scores), nullable(probabilities)], ROWS_SCHEMA)

    def _by_column(self, matrix: Floats) -> pl.DataFrame:
        rows = dict(zip(self.names, matrix, strict=False))
        return pl.DataFrame({name: nullable(rows[name]) for name in self.in_order if name in rows})
