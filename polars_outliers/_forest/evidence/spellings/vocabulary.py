"""A column's levels, and the odds that a text is not what was meant.

The odds of a typo are the column's expected typos, over its expected true rare levels times the
chance that such a level lies so near a common one. The row then multiplies them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, ranges
from polars_outliers._forest.evidence.spellings.associations import Association, Coded, associated
from polars_outliers._forest.evidence.spellings.forms import ESTABLISHED, LONGEST, Forms, counts_of
from polars_outliers._forest.evidence.spellings.typos import Lexicon
from polars_outliers._forest.learners.slips import FORMAT, PLACEHOLDER, TYPO
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record

_PRIOR_RATES = np.array([1, 0.3, 0.03, 0.01])  # true rare levels; typos of one, two and more edits

_NEW_TYPOS = 1e-3  # the share of new cells with a typo, however clean the reference data was
_TURNOVER = 0.25  # true new levels for each known one: players and storms come and go
_SAME_TYPO = 1e-3  # the share of a level's cells that may have one and the same typo
_LOOK_ALIKES = 0.4  # any column may hold an Andrea beside its Andrew, however few its rare levels
_WORDLIKE_WEIGHT = 0.3  # of such a one in the count of typos, or a few would convict each other
_MANY_EDITS, _N_ROUNDS = len(_PRIOR_RATES) - 1, 12
_AGREES, _CONTRADICTS = 5, 1e-3  # the most that a row multiplies the odds by
_SLACK = np.log(3)  # a value that is merely less usual for a level does not speak against it
_SETTLES = 20  # but for this factor, for each row and each column that determines the level

# What texts may stand for, a text's lines together. Only a typo has any edits.
Readings: TypeAlias = Any  # a record array
_FIELDS = {"texts": object, "causes": int, "values": object, "odds": float}
_TYPO_FIELDS = {"edits": int, "chance": float, "is_wordlike": bool}


def _rated(lines: Readings, n_typos: Floats, n_true: Floats | float) -> Floats:
    """Return the odds in a column that has so many typos and true rare levels."""
    n_alike = n_true * lines.chance + _LOOK_ALIKES * lines.is_wordlike
    return lines.odds * np.where(lines.edits, n_typos / n_alike, 1)  # type: ignore[no-any-return]


@record("vocabulary", "name levels counts doubted rates associations")
@dataclass(frozen=True)
class Vocabulary:
    """`levels` come commonest first, and the `doubted` ones are likely wrong themselves."""

    name: str
    levels: list[str]
    counts: Indices
    doubted: list[str]
    rates: Floats
    associations: list[Association]

    @classmethod
    def of(cls, name: str, sample: pl.DataFrame, others: dict[str, Coded]) -> Vocabulary:
        """Count a column's levels, and their rows in the other columns."""
        counts = counts_of(series := series_of(sample, name))
        # Variants are left out, or whatever made them would seem to bear them out.
        forms = Forms(counts)
        places = {level: forms.places[level] for level in forms.usual.values()}
        found = associated(series.replace_strict(places, default=-1).to_numpy(), others)
        return cls(name, [*counts], np.array([*counts.values()]), [], _PRIOR_RATES, found)

    @cached_property
    def _forms(self) -> Forms:
        return Forms(dict(zip(self.levels, self.counts.tolist(), strict=True)))

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self._forms.counts)

    def _readings(self, counts: dict[str, int]) -> Readings:
        """List what each text may stand for. A typo's odds lack the rates, and all lack the row."""
        forms, lexicon, rest = self._forms, self._lexicon, []
        lines: list[tuple[Any, ...]] = []
        for text, count in counts.items():
            if not (found := forms.read(text, count)):
                rest.append(text)
                found = FORMAT, text, forms.format_odds(text, count)
            if found[-1]:
                lines.append((text, *found, 0, 1, False))
        for place, target, edits, *typo in lexicon.candidates(rest, [counts[t] for t in rest]):
            text, size = rest[place], lexicon.counts[target]
            repeats = max(counts[text] / (1 + _SAME_TYPO * size), 1)
            odds = min(size * len(lexicon.targets) / forms.n_cells, 1) / repeats**2
            lines.append((text, TYPO, forms.usual[target], odds, min(edits, _MANY_EDITS), *typo))
        lines.sort(key=lambda line: line[0])
        return np.array(lines, [*(_FIELDS | _TYPO_FIELDS).items()]).view(np.recarray)

    def _weighed(
        self, frame: pl.DataFrame, lines: Readings, *, is_new: bool
    ) -> tuple[Indices, Indices, Floats]:
        """Return each reading's rows, and their factor. Unless new, its rows count together."""
        texts, starts, sizes = np.unique(lines.texts, return_index=True, return_counts=True)
        codes = series_of(frame, self.name).cast(pl.Enum([*texts]), strict=False).to_physical()
        rows, held = np.flatnonzero(codes.is_not_null()), codes.drop_nulls().to_numpy()
        rows, which = np.repeat(rows, sizes[held]), ranges(starts[held], sizes[held])
        is_code = lines.causes == PLACEHOLDER
        meant = np.where(is_code, lines.texts, lines.values)
        levels = np.array([self._forms.places.get(text, len(self.levels)) for text in meant], int)
        against, most, n_settle, agreed = np.zeros((4, len(rows)))
        for other in self.associations if len(rows) else ():
            logs, settles = other.support(series_of(frame, other.name)[rows], levels[which])
            settles &= is_code[which] | isinstance(other.classes, list)
            against, most = against + (logs + _SLACK).clip(max=0), np.maximum(most, logs)
            n_settle, agreed = n_settle + settles, agreed + logs * settles
        # True look-alikes often share what a level merely goes with, so that counts half, and once.
        said = (against + np.maximum(most / 2, agreed)).round(6)
        sizes = np.bincount(units := np.arange(len(rows)) if is_new else which)
        settled = np.rint(np.bincount(units, n_settle * (said > 0)) / sizes)
        factors = np.exp(np.bincount(units, said).clip(np.log(_CONTRADICTS), np.log(_AGREES)))
        factors = np.where(settled, (_SETTLES * sizes) ** settled, factors)
        factors = np.where((meant == lines.texts)[which], 1, factors[units])
        # A code that another column determines is an answer.
        return rows, which, factors * ~(is_code[which] & (settled[units] > 0))

    def learn(self, frame: pl.DataFrame) -> tuple[Vocabulary, tuple[Indices, Readings]]:
        """Measure the rates on a frame, and read its rows. No text counts towards its own rates."""
        counts = counts_of(series_of(frame, self.name), None)
        recounted = replace(self, counts=np.array([counts[k] for k in self.levels], np.int64))
        lines = recounted._readings(counts)
        rows, which, by_row = recounted._weighed(frame, lines, is_new=False)
        factors = by_row[np.unique(which, return_index=True)[1]]
        texts, odds = np.unique(lines.texts, return_inverse=True)[1], lines.odds * factors
        is_rare = np.array([counts[text] < ESTABLISHED for text in lines.texts], bool)
        n_rare = sum(count < ESTABLISHED for count in counts.values())
        for _ in range(_N_ROUNDS):
            shares = odds / (1 + np.bincount(texts, odds)[texts]) * (lines.causes != FORMAT)
            counted = shares * np.where(lines.is_wordlike, _WORDLIKE_WEIGHT, 1)
            rates = _PRIOR_RATES + np.bincount(lines.edits, counted, len(_PRIOR_RATES))
            rates[0] = _PRIOR_RATES[0] + n_rare - shares[is_rare].sum()
            n_true = rates[0] - is_rare * (1 - np.bincount(texts, shares)[texts])
            odds = _rated(lines, rates[lines.edits] - counted, n_true) * factors
        doubted = sorted({*lines.texts[np.bincount(texts, odds)[texts] > 1]} & {*self.levels})
        lines.odds = odds
        return replace(self, doubted=doubted, rates=rates), (rows, lines[which])

    def read(self, frame: pl.DataFrame) -> tuple[Indices, Readings] | None:
        """Read new rows, each by itself."""
        known, texts = self._forms.counts, set(series_of(frame, self.name).unique()) - {None}
        if not (unsure := texts.difference(known) | texts.intersection(self.doubted)):
            return None
        lines = self._readings({t: known.get(t, 1) for t in unsure if len(t) <= LONGEST})
        rows, which, factors = self._weighed(frame, lines, is_new=True)
        lines = lines[which]
        least = min(_NEW_TYPOS * self.counts.sum(), _PRIOR_RATES[1] * self.rates[0])
        n_typos = self.rates[lines.edits].clip(least * (lines.edits == 1) * ~lines.is_wordlike)
        n_true = max(self.rates[0], _TURNOVER * len(self.levels))
        lines.odds = _rated(lines, n_typos, n_true) * factors
        return rows, lines
