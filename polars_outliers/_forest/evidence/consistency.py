"""Labels and dates that their row contradicts, and the other cells for which they take the blame.

A candidate is tried with its likeliest true value in its place. The cells that this makes ordinary
are cleared by its explanation, and their surprise adds to its odds. A suspect number may put a
candidate forward, but counts against it only if that trial clears the number.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.columns.calendar import CalendarFeature
from polars_outliers._forest.columns.encoding import CategoryFeature, Encoding, NumberFeature
from polars_outliers._forest.columns.matrix import NO_FOLD, UNSEEN
from polars_outliers._forest.evidence import source
from polars_outliers._forest.evidence.dates.days import days_of
from polars_outliers._forest.evidence.dates.invalid import ends_of
from polars_outliers._forest.evidence.dates.model import DateModel
from polars_outliers._forest.evidence.labels.groups import KeyGroups
from polars_outliers._forest.evidence.labels.model import LabelModel
from polars_outliers._forest.evidence.proposals import CERTAIN, CLEARED, EXCUSED, Proposals
from polars_outliers._forest.evidence.source import CANDIDATE, Batch, Evidence, Table, Training
from polars_outliers._forest.learners.error_model import ODD
from polars_outliers._forest.learners.slips import NO_SLIP
from polars_outliers._frames import series_of, with_series
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all, threads_for
from polars_outliers._types import DATES, NUMBERS, kind_of, to_floats

Feature = NumberFeature | CategoryFeature | CalendarFeature

_REACH = 50  # in columns: further ones are not searched, so that wide tables take linear time
_CHUNK_CELLS = 1 << 19
_SUSPECT = -2.0  # the log odds from which a number is not believed
_LEAST = -10.0  # the log odds of a number that nothing speaks against
_LOG_RATE = np.log(source.RATE)


@record("consistency", "features models")
@dataclass(frozen=True, eq=False)
class Consistency:
    """The `features` start with the checked numbers. Each model checks one of the others."""

    needs_context: ClassVar[bool] = True

    features: list[Feature]
    models: list[LabelModel | DateModel]

    @classmethod
    @np.errstate(all="ignore")
    def fit(cls, table: Table, training: Training) -> tuple[Consistency, Evidence]:
        """Fit a model to each label that its row foretells, and to each date."""
        assert table.numbers
        sample, seed = table.frame[training.rows], training.options.seed
        features = _features(table.numbers.encoding, sample, [*table.columns])
        batch = Batch(sample, _encode(features, sample), _folds(table)[training.rows], False)
        is_invalid = table.numbers.cells.is_invalid[:, training.rows]
        batch.features[: len(is_invalid)][is_invalid] = np.nan
        usable = [f for f, feature in enumerate(features) if feature.name in training.predictors]
        is_label = {f: not isinstance(features[f], NumberFeature) for f in usable}
        steady = {f for f in usable if getattr(features[f], "known", None) is None}
        keys = {
            key: key(batch.features)[0]
            for f in usable
            for key in KeyGroups.of(batch.features, f, f in steady and not is_label[f])
        }
        names = [feature.name for feature in features]
        places = [table.frame.get_column_index(name) for name in names]

        def fit_one(name: str) -> LabelModel | DateModel | None:
            target = names.index(name)
            near = [f for f in usable if 0 < abs(places[f] - places[target]) <= _REACH]
            if features[target].kind not in DATES:
                chosen = {key: groups for key, groups in keys.items() if key.feature in near}
                return LabelModel.fit(target, batch, chosen, steady, seed)
            inputs = {f: is_label[f] for f in near if not isinstance(features[f], CalendarFeature)}
            dates = [f for f in inputs if features[f].kind in DATES]
            return DateModel.fit(target, batch, dates, inputs, ends_of(training.bounds.get(name)))

        models = run_all(fit_one, [*table.columns], table.n_threads)
        fitted = cls(features, [model for model in models if model])
        return fitted, fitted.examine(table)

    @np.errstate(all="ignore")
    def examine(self, table: Table) -> Evidence:
        """Explain the candidates of each part of a table."""
        n_rows = table.frame.height * bool(self.models)
        scores = np.zeros((len(self.models), n_rows))
        parts = slices(n_rows, max(_CHUNK_CELLS // len(self.features), 1))
        explain = partial(self._explain, table, scores)
        found = run_all(explain, parts, threads_for(n_rows, table.n_threads))
        names = [feature.name for feature in self.features]
        drivers = {names[m.feature]: [names[f] for f in m.drivers] for m in self.models}
        return Evidence(dict(zip(drivers, scores, strict=True)), Proposals.join(found), drivers)

    def _explain(self, table: Table, scores: Floats, part: slice) -> Proposals:
        """Return the explanations of some rows, and enter their `scores`."""
        numbers, rows = cast(source.Numbers, table.numbers), np.r_[part]
        features = _encode(self.features, table.frame[part])
        batch = Batch(table.given[part], features, _folds(table)[part], numbers.cells.is_new)
        assessed = [model.assess(batch, self.features[model.feature]) for model in self.models]
        odds, found = np.array([a[0] for a in assessed]), [a[1].likely(a[0]) for a in assessed]
        of_numbers, plain = _odds(numbers.proposals, numbers.cells.scores, part)
        is_muted = np.pad(of_numbers > _SUSPECT, ((0, len(features) - len(of_numbers)), (0, 0)))
        batch = batch._replace(features=np.where(is_muted, -np.inf, features))
        odds = self._again(batch, odds, (odds > CANDIDATE) & is_muted.any(axis=0))
        scores[:, part] = source.surprises(odds)
        owners = np.repeat(np.arange(len(found)), [len(some.rows) for some in found])
        if not len(owners):
            return Proposals.join([])
        places, causes, is_sure = map(np.concatenate, [*zip(*found, strict=True)][1:])

        rows, odds, was = rows[places], odds[:, places], of_numbers[:, places]
        trial, names = table.frame[rows], [self.features[m.feature].name for m in self.models]
        for index in np.unique(owners):
            series, lines = series_of(trial, names[index]), np.flatnonzero(owners == index)
            trial = with_series(trial, {names[index]: series.scatter(lines, found[index].values)})
        features = np.where(is_muted[:, places], -np.inf, _encode(self.features, trial))
        batch = batch.take(places)._replace(features=features)
        clears = (odds > CANDIDATE) & (odds < CERTAIN) & (np.c_[: len(found)] != owners)
        clears &= self._again(batch, odds, clears) < CANDIDATE
        # Dates go as integers, since Python's lack nanoseconds.
        values = np.array([v for some in found for v in some.values.to_physical()], object)
        is_known, now = np.array([value is not None for value in values]), was.copy()
        if (due := (was > _SUSPECT).any(axis=0) & is_known).any():
            now[:, due] = _odds(*numbers.retry(rows[due], trial.filter(due)))[0]
        explains = (was > _SUSPECT) & (now < np.minimum(was + _SUSPECT, _SUSPECT))
        harm = np.maximum(np.logaddexp(0, now) - np.logaddexp(0, was), 0)

        # Half, or two cells that clear each other would always tie.
        log_odds = odds[owners, np.arange(len(owners))] + sum(clears * np.logaddexp(0, odds)) / 2
        log_odds += sum(np.where(explains, np.maximum(plain[:, places] - now, 0), -harm))
        # Against one number and nothing else, either is as likely to be another row's.
        log_odds += explains.any(axis=0) * (now.max(0, where=explains, initial=_LEAST) - _LOG_RATE)
        scores[owners, rows] = source.surprises(log_odds)
        # A wrong number confirms nothing.
        is_sure &= (now <= _SUSPECT).all(axis=0) | (log_odds > CERTAIN / 2)
        values[~is_known] = np.nan
        columns = np.array([table.columns[name] for name in names])
        wrong = Proposals.of(rows, columns[owners], log_odds, causes, values, is_sure=is_sure)
        spanned, which = np.nonzero(np.vstack([explains, clears]))
        columns = np.append(np.arange(len(explains)), columns)[spanned]
        cleared = Proposals.of(rows[which], columns, log_odds[which], CLEARED)
        return Proposals.stack([wrong, cleared._replace(explanations=which)])

    def _again(self, batch: Batch, odds: Floats, is_due: Mask) -> Floats:
        """Return the log odds of each model's cells, with those that are due assessed anew."""
        odds = odds.copy()
        for index in np.flatnonzero(is_due.any(axis=1)):
            model, rows = self.models[index], np.flatnonzero(is_due[index])
            odds[index, rows] = model.assess(batch.take(rows), self.features[model.feature])[0]
        return odds


def _features(encoding: Encoding, sample: pl.DataFrame, checked: list[str]) -> list[Feature]:
    """Return the features of the encoding, and the checked columns that it lacks.

    Months and days are left out: in a short history they only stand for a period.
    """
    cycles = [f for f in encoding.categories if getattr(f, "part", "hour") in ("hour", "weekday")]
    features: list[Feature] = [*encoding.numbers, *cycles]
    for name in (name for name in checked if name not in encoding.kinds):
        series = series_of(sample, name)
        if series.dtype == pl.String:
            features.append(CategoryFeature(name, series.drop_nulls().unique().sort().to_list()))
        else:
            features.append(NumberFeature(name, kind_of(series.dtype) or NUMBERS, None))
    return features


def _encode(features: list[Feature], frame: pl.DataFrame) -> Floats:
    """Return a matrix with dates in days, NaN for null, and -inf for a new label."""
    matrix = np.empty((len(features), frame.height))
    for row, feature in zip(matrix, features, strict=True):
        if isinstance(feature, NumberFeature):
            read = days_of if feature.kind in DATES else to_floats
            row[:] = read(series_of(frame, feature.name))
        else:
            row[:] = codes = feature.encode(frame)
            row[codes == UNSEEN], row[codes == len(feature.levels)] = -np.inf, np.nan
    return matrix


def _folds(table: Table) -> Indices:
    folds = table.numbers and table.numbers.cells.folds
    return np.broadcast_to(NO_FOLD if folds is None else folds, table.frame.height)


def _odds(lines: Proposals, scores: Floats, part: slice = slice(0, None)) -> Floats:
    """Return the log odds against the numbers of some rows: of any error, and of all but slips."""
    odds, rows = np.full((2, *scores[:, part].shape), _LEAST), lines.rows - part.start
    lines = lines.take((rows >= 0) & (rows < odds.shape[-1]) & (lines.causes != EXCUSED))
    # Other lines are there only under a low threshold, on which no score may depend.
    is_odd = (np.abs(scores[lines.columns, lines.rows]) > ODD) | (lines.rules >= 0)
    lines = lines.take(np.isin(lines.explanations, lines.explanations[is_odd]))
    shared = lines.log_odds / np.bincount(lines.explanations)[lines.explanations]
    shared, cells = np.minimum(shared, lines.log_odds), (lines.columns, lines.rows - part.start)
    np.logaddexp.at(odds[0], cells, shared)
    np.logaddexp.at(odds[1], cells, np.where(lines.causes > NO_SLIP, -np.inf, shared))
    return odds
