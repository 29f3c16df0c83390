"""The source of evidence on how text is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.evidence.source import Evidence, Table, Training
from polars_outliers._forest.evidence.spellings.forms import MAX_LEVELS, counts_of, usual_spellings
from polars_outliers._forest.evidence.spellings.vocabulary import PRIOR_RATES, Readings, Vocabulary
from polars_outliers._forest.evidence.spellings.witnesses import Coding, choose_witnesses
from polars_outliers._forest.learners.slips import FORMAT, NO_SLIP
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record

_SURE = 0.9  # nearness alone does not reach this probability, unless chance all but excludes it
_ERRORS = 0.01  # the share of wrong cells at which odds are read as a surprise
_N_CANDIDATES = 24  # the nearest columns, among which witnesses are sought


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
        codings = (Coding.of(name, series_of(sample, name)) for name in able)
        coded = {own.name: (own, own.encode(series_of(sample, own.name))) for own in codings}
        for name in names:
            counts = dict([*counts_of(series_of(sample, name)).items()][:MAX_LEVELS])
            # Variants are left out, or whatever made them would seem to be a witness.
            usual = {*usual_spellings(counts).values()}
            codes = np.array([*(at if t in usual else -1 for at, t in enumerate(counts)), -1])
            codes = codes[CategoryFeature(name, [*counts]).encode(sample)]
            near = sorted(able, key=lambda other: abs(places[other] - places[name]))[:_N_CANDIDATES]
            witnesses = choose_witnesses(codes, [coded[other] for other in near if other != name])
            sizes = np.array([*counts.values()], np.int64)
            own, rows, lines = Vocabulary(name, [*counts], sizes, [], PRIOR_RATES, witnesses).learn(
                sample
            )
            found[name] = (
                (rows, lines) if len(sample) == len(table.frame) else own.learn(table.frame)[1:]
            )
            source.vocabularies.append(own)
        return source, _evidence(table, found)

    def examine(self, table: Table) -> Evidence:
        """Read each text that the reference data did not establish."""
        found = ((own.name, own.read(table.frame)) for own in self.vocabularies)
        return _evidence(table, {name: both for name, both in found if both})


def _evidence(table: Table, found: dict[str, tuple[Indices, Readings]]) -> Evidence:
    from scipy.special import ndtri

    surprises, tables = {}, []
    for name, (every, readings) in found.items():
        is_format = readings.causes == FORMAT  # which is no rival of a likely typo
        is_explained = np.bincount(every, readings.odds * ~is_format)[every] > 1
        kept = np.flatnonzero((readings.odds > 0) & ~(is_format & is_explained))
        rows, lines = every[kept], readings.take(kept)
        totals = np.bincount(rows, lines.odds)[rows]
        surprises[name] = np.zeros(table.frame.height)
        surprises[name][rows] = np.abs(ndtri(np.minimum(_ERRORS / totals, 1) / 2))
        causes = np.where(totals > 1, lines.causes, NO_SLIP)  # or its value would not be suggested
        values = np.where(lines.values == lines.texts, np.nan, lines.values)
        is_sure = lines.odds > _SURE * (1 + totals)
        cells = rows, table.columns[name], np.log(lines.odds), causes, values
        tables.append(Proposals.of(*cells, is_sure=is_sure))
    return Evidence(surprises, Proposals.join(tables), {})
