"""The source of evidence on how text is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.evidence.source import Evidence, Table, Training, surprises
from polars_outliers._forest.evidence.spellings.associations import classified
from polars_outliers._forest.evidence.spellings.vocabulary import Readings, Vocabulary
from polars_outliers._forest.learners.slips import FORMAT, NO_SLIP
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record

_SURE = 0.9  # which nearness does not reach, unless the row or the column's other levels agree
_N_CANDIDATES = 24  # the nearest columns, among which associations are sought


@record("spellings", "vocabularies")
@dataclass(frozen=True)
class Spellings:
    """A vocabulary for each checked column of text."""

    needs_context: ClassVar[bool] = False

    vocabularies: list[Vocabulary]

    @classmethod
    def fit(cls, table: Table, training: Training) -> tuple[Spellings, Evidence]:
        """Learn from the sample. A larger table is then judged by its own counts."""
        schema, sample, source, found = table.frame.schema, table.frame[training.rows], cls([]), {}
        names = [name for name in table.columns if schema[name] == pl.String]
        places = {name: place for place, name in enumerate(schema)}
        able = [name for name in training.predictors if names and not schema[name].is_temporal()]
        coded = {name: classified(series_of(sample, name)) for name in able}
        for name in names:
            near = sorted(coded, key=lambda other: abs(places[other] - places[name]))
            others = {other: coded[other] for other in near[:_N_CANDIDATES] if other != name}
            vocabulary, found[name] = Vocabulary.of(name, sample, others).learn(sample)
            source.vocabularies.append(vocabulary)
            if sample.height < table.frame.height:
                found[name] = vocabulary.learn(table.frame)[1]
        return source, _evidence(table, found)

    def examine(self, table: Table) -> Evidence:
        """Read each text that the reference data did not establish."""
        found = ((known.name, known.read(table.frame)) for known in self.vocabularies)
        return _evidence(table, {name: both for name, both in found if both})


def _evidence(table: Table, found: dict[str, tuple[Indices, Readings]]) -> Evidence:
    scores, tables = {name: np.zeros(table.frame.height) for name in found}, []
    for name, (every, readings) in found.items():
        is_format = readings.causes == FORMAT  # which is no rival of a likely typo
        is_explained = np.bincount(every, readings.odds * ~is_format)[every] > 1
        kept = np.flatnonzero((readings.odds > 0) & ~(is_format & is_explained))
        rows, lines = every[kept], readings[kept]
        totals = np.bincount(rows, lines.odds)[rows]
        scores[name][rows] = surprises(np.log(totals))
        causes = np.where(totals > 1, lines.causes, NO_SLIP)  # or its value would not be suggested
        values = np.where(lines.values == lines.texts, np.nan, lines.values)
        cells = rows, table.columns[name], np.log(lines.odds), causes, values
        tables.append(Proposals.of(*cells, is_sure=lines.odds > _SURE * (1 + totals)))
    return Evidence(scores, Proposals.join(tables), {})
