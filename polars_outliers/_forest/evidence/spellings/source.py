"""Each column's vocabulary, and the odds that a text is not what was meant.

The odds of a typo are the column's expected typos, over its expected true rare levels times the
chance that such a level lies so near a common one. The row then multiplies them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.evidence.source import Evidence, Table, Training
from polars_outliers._forest.evidence.spellings.forms import ESTABLISHED, Forms
from polars_outliers._forest.evidence.spellings.typos import Lexicon
from polars_outliers._forest.evidence.spellings.witnesses import Bins, Witness, choose_witnesses
from polars_outliers._forest.learners.slips import FORMAT, NO_SLIP, PLACEHOLDER, TYPO
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import NUMBERS, TEXT, kind_of, to_floats

MAX_LEVELS, MAX_LENGTH = 10_000, 256  # of a column's stored levels, and of a text that is read

_PRIOR_RATES = np.array([1, 0.3, 0.03, 0.01])  # true rare levels; typos of one, two and more edits
_NEW_TYPOS = 1e-3  # the share of new cells with a typo, however clean the reference data was
_SAME_TYPO = 1e-3  # the share of a level's cells that may have one and the same typo
_N_ROUNDS = 12
_AGREES, _DETERMINES, _CONTRADICTS = 5, 20, 1e-3  # the most that a row multiplies the odds by
_SURE, _BY_CHANCE = 0.9, 0.1  # a sure reading is that likely, and no commoner by chance
_ERRORS = 0.01  # the share of wrong cells at which odds are read as a surprise
_N_CANDIDATES = 24  # the nearest columns, among which witnesses are sought
_SHARES = [0.005, *np.arange(1, 10) / 10, 0.995]  # at which numbers are cut into bins


@record("vocabulary", "name levels counts is_trusted rates witnesses")
@dataclass(frozen=True)
class Vocabulary:
    """A column's levels, commonest first. `rates` are as in `_PRIOR_RATES`."""

    name: str
    levels: list[str]
    counts: Indices
    is_trusted: Indices
    rates: Floats
    witnesses: list[Witness]

    @cached_property
    def _counts(self) -> dict[str, int]:
        return dict(zip(self.levels, self.counts.tolist(), strict=True))

    @cached_property
    def _readers(self) -> tuple[Forms, Lexicon]:
        return Forms(self._counts), Lexicon(self._counts)

    @cached_property
    def _trusted(self) -> pl.Series:
        return pl.Series(self.levels, dtype=pl.String).filter(self.is_trusted > 0).implode()

    def _readings(self, counts: dict[str, int]) -> pl.DataFrame:
        """List what each text may stand for. A typo's odds lack the rates, and all lack the row."""
        forms, lexicon = self._readers
        lines, rest = [], []
        for text, count in counts.items():
            if found := forms.read(text, count):
                lines.append((text, *found, 0, 0))
            else:
                rest.append(text)
                if (odds := forms.format_odds(text, count)) > _ERRORS:
                    lines.append((text, FORMAT, text, odds, 0, 0))
        pairs = lexicon.candidates(rest, [counts[text] for text in rest])
        for place, target, edits, chance in pairs.rows():
            text, size = rest[place], lexicon.sizes[target]
            repeats = max(counts[text] / (1 + _SAME_TYPO * size), 1)
            odds = min(size * len(lexicon.sizes) / forms.n_cells, 1) / chance / repeats**2
            value = forms.usual[lexicon.targets[target]]
            lines.append((text, TYPO, value, odds, min(edits, len(self.rates) - 1), chance))
        schema = {
            "text": str,
            "cause": int,
            "value": str,
            "odds": float,
            "edits": int,
            "chance": float,
        }
        return (
            pl.DataFrame(lines, schema, orient="row")
            .filter(pl.col("odds") > 0)
            .with_row_index("line")
        )

    def _cells(self, frame: pl.DataFrame, counts: dict[str, int], unit: list[str]) -> pl.DataFrame:
        """Give each reading its rows. Those that share a `unit` testify together."""
        texts = series_of(frame, self.name).to_frame("text").with_row_index("row")
        cells = texts.join(self._readings(counts), on="text").sort("line", "row")
        logs, is_settled = (
            np.zeros((len(self.witnesses), cells.height)),
            np.zeros(cells.height, bool),
        )
        meant = cells["value"].fill_null(cells["text"])
        levels = meant.replace_strict(
            self.levels, range(len(self.levels)), default=len(self.levels), return_dtype=pl.Int64
        )
        for own, witness in zip(logs, self.witnesses if cells.height else (), strict=False):
            rows = frame.get_column(witness.feature.name).to_frame()[cells["row"]]
            own[:], settles = witness.heard(rows, levels.to_numpy())
            is_settled |= settles
        # Witnesses that agree may be saying one thing, and look-alikes often share it.
        said = logs.clip(max=0).sum(axis=0) + logs.max(axis=0, initial=0) / (2 - is_settled)
        settled, cause = pl.col("is_settled").mean().over(unit) > 0.5, pl.col("cause")
        most = pl.when(settled).then(_DETERMINES).otherwise(_AGREES)
        factor = pl.col("said").sum().over(unit).round(6).exp().clip(_CONTRADICTS, most)
        # A placeholder that its row foretells is an answer.
        factor = (
            pl.when(cause == PLACEHOLDER)
            .then(~settled)
            .when(pl.col("value") != pl.col("text"))
            .then(factor)
            .otherwise(1)
        )
        return cells.with_columns(said=said, is_settled=is_settled).with_columns(
            odds=pl.col("odds") * factor, chance=pl.col("chance") / factor.clip(_CONTRADICTS)
        )

    def learn(self, frame: pl.DataFrame) -> tuple[Vocabulary, pl.DataFrame]:
        """Measure the rates on a frame, and return its readings. No text counts towards its own."""
        counts = _count(series_of(frame, self.name))
        own = replace(self, counts=np.array([counts[level] for level in self.levels], np.int64))
        cells = own._cells(frame, counts, ["line"])
        first, which = np.unique(cells["line"], return_index=True, return_inverse=True)[1:]
        lines = cells[first]
        texts, edits, given = (
            s.to_numpy() for s in (lines["text"].rle_id(), lines["edits"], lines["odds"])
        )
        is_rare = np.array([counts[text] < ESTABLISHED for text in lines["text"]], bool)
        n_rare, odds = sum(count < ESTABLISHED for count in counts.values()), given
        for _ in range(_N_ROUNDS):
            shares = odds / (1 + np.bincount(texts, odds)[texts])
            shares[lines["cause"] == FORMAT] = 0
            wrong = np.bincount(texts, shares)[texts]
            rates = _PRIOR_RATES + np.bincount(edits, shares, len(_PRIOR_RATES))
            rates[0] = _PRIOR_RATES[0] + n_rare - shares[is_rare].sum()
            ratio = (rates[edits] - wrong) / (rates[0] - is_rare * (1 - wrong))
            odds = given * np.where(edits > 0, ratio, 1)
        doubted = set(lines["text"].filter(np.bincount(texts, odds)[texts] > 1))
        is_trusted = np.array([level not in doubted for level in self.levels], np.int64)
        least = min(_NEW_TYPOS * sum(counts.values()), _PRIOR_RATES[1] * rates[0])
        rates[1] = max(rates[1], least)
        return replace(self, is_trusted=is_trusted, rates=rates), cells.with_columns(
            odds=odds[which]
        )

    def read(self, frame: pl.DataFrame) -> pl.DataFrame | None:
        """Return the readings of new rows, each of which stands alone."""
        series = series_of(frame, self.name)
        if not (texts := _count(series.filter(~series.is_in(self._trusted)))):
            return None
        cells = self._cells(
            frame, {text: self._counts.get(text, 1) for text in texts}, ["line", "row"]
        )
        return cells.with_columns(pl.col("odds") * (self.rates / self.rates[0])[cells["edits"]])


@record("spellings", "vocabularies")
@dataclass(frozen=True)
class Spellings:
    """The source of evidence on how text is written."""

    needs_context: ClassVar[bool] = False

    vocabularies: list[Vocabulary]

    @classmethod
    def fit(cls, table: Table, training: Training) -> tuple[Spellings, Evidence]:
        """Learn from the sample. A larger table is judged by its own counts."""
        schema, vocabularies, readings = table.frame.schema, [], []
        names = [name for name in table.columns if schema[name] == pl.String]
        sample = table.frame[training.rows] if names else table.frame.clear()
        able = [
            name
            for name in training.predictors
            if names and kind_of(schema[name]) in (NUMBERS, TEXT)
        ]
        features = {name: _feature(sample, name) for name in {*names, *able}}
        coded = {name: (feature, feature.encode(sample)) for name, feature in features.items()}
        places = {name: place for place, name in enumerate(schema)}
        for name in names:
            levels, codes = [*map(str, features[name].levels)], coded[name][1]
            codes = np.where(codes < len(levels), codes, -1)
            near = sorted(able, key=lambda other: abs(places[other] - places[name]))[:_N_CANDIDATES]
            witnesses = choose_witnesses(codes, [coded[other] for other in near if other != name])
            counts = np.bincount(codes[codes >= 0])
            vocabulary, cells = Vocabulary(
                name, levels, counts, counts, _PRIOR_RATES, witnesses
            ).learn(sample)
            vocabularies.append(vocabulary)
            readings.append(
                cells if sample.height == table.frame.height else vocabulary.learn(table.frame)[1]
            )
        source = cls(vocabularies)
        return source, source._evidence(table, readings)

    def examine(self, table: Table) -> Evidence:
        """Read each text that the reference data did not establish."""
        return self._evidence(table, [own.read(table.frame) for own in self.vocabularies])

    def _evidence(self, table: Table, readings: Sequence[pl.DataFrame | None]) -> Evidence:
        from scipy.special import ndtri

        surprises, tables = {}, []
        for vocabulary, cells in zip(self.vocabularies, readings, strict=True):
            if cells is None or cells.is_empty():
                continue
            is_format = pl.col("cause") == FORMAT  # which says nothing against a likely typo
            cells = cells.filter(
                pl.col("odds") > 0,
                ~is_format | (pl.col("odds").filter(~is_format).sum().over("row") < 1),
            )
            rows, causes, odds, chance = cells["row", "cause", "odds", "chance"].to_numpy().T
            rows, values = rows.astype(np.intp), cells["value"].to_numpy()
            values = np.where(cells["value"].eq_missing(cells["text"]), np.nan, values)
            totals = np.bincount(rows, odds, table.frame.height)
            is_sure = (odds > _SURE * (1 + totals[rows])) & (chance < _BY_CHANCE)
            causes = np.where(totals[rows] > 1, causes.astype(np.intp), NO_SLIP)
            surprises[vocabulary.name] = np.zeros(len(totals))
            surprises[vocabulary.name][rows] = -ndtri(np.minimum(_ERRORS / totals[rows], 1) / 2)
            column = table.columns[vocabulary.name]
            tables.append(Proposals.of(rows, column, np.log(odds), causes, values, is_sure=is_sure))
        return Evidence(surprises, Proposals.join(tables), {})


def _count(texts: pl.Series) -> dict[str, int]:
    """Count the texts that are short enough to be labels, commonest first."""
    counts = texts.cast(pl.String).alias("text").value_counts()
    counts = counts.filter(pl.col("text").str.len_chars() <= MAX_LENGTH)
    return dict(counts.sort("count", "text", descending=[True, False]).iter_rows())


def _feature(sample: pl.DataFrame, name: str) -> CategoryFeature | Bins:
    series = series_of(sample, name)
    if kind_of(series.dtype) == TEXT:
        return CategoryFeature(name, list(_count(series))[:MAX_LEVELS])
    values = to_floats(series)
    return Bins(name, np.unique(np.quantile(values[np.isfinite(values)], _SHARES, method="lower")))
