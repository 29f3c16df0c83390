"""All the checks of one batch, from the plainest to those that need the forests."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product, repeat

import numpy as np
import polars as pl

from polars_outliers._forest.check import counts, relations
from polars_outliers._forest.check.limits import CHECKS, Limits, Measurement
from polars_outliers._forest.check.measures import Scored, rows_to_measure
from polars_outliers._forest.check.panel import Period
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.series import Readings
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.check.values import Values
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.evidence.rules.rulebook import Rulebook
from polars_outliers._forest.parameters import THRESHOLD, FlagParameters
from polars_outliers._frames import Frame, schema_of, with_series
from polars_outliers._types import is_of_kind

_RANKS = {check: rank for rank, check in enumerate(CHECKS)}
_NEED_PREDICTIONS = ("unit", "shuffled", "wrong_cells")
_OF_LEVELS = (*_NEED_PREDICTIONS, "swapped", "out_of_range")
_OF_VALUES = (*_OF_LEVELS, "zeros", "constant", "frozen", "new_categories")
_NEED_PROFILE = "repeated_rows nulls zeros constant unit out_of_range shuffled broken_rule"


@dataclass(frozen=True)
class Checker:
    """Compares batches with a model's reference data. The oldest models have no `reference`."""

    detector: Detector
    reference: Reference | None
    n_threads: int

    @property
    def kinds(self) -> dict[str, str | None]:
        """What each column must hold. None stands for anything."""
        if self.reference is None:
            return dict(self.detector.encoding.kinds)
        # Of the types that have no kind, only one can be a key.
        keys = dict.fromkeys([*self.detector.index, *self._by], "Binary")
        pairs = zip(self.reference.names, self.reference.kinds, strict=True)
        return {name: kind or keys.get(name) for name, kind in pairs}

    @property
    def _by(self) -> list[str]:
        return self.detector.ordering.by if self.detector.ordering else []

    @np.errstate(all="ignore")
    def check(self, batch: Frame, limits: Limits, period: Period | None) -> Verdict:
        """Read a batch once, and give the verdict."""
        detector, reference, kinds = self.detector, self.reference, self.kinds
        schema, schedule = schema_of(batch, "batch"), reference.schedule if reference else None
        panel = schedule.panel if schedule else None
        if period is not None and not panel:
            raise ValueError(
                "`period` needs a model with a time: fit it with `order_by`, or with one date in "
                "`index`. A model saved before 0.3.0 must be fitted again."
            )
        ends = panel.parse(period, schema) if panel and period is not None else None
        names, checked = [name for name in kinds if name in schema], set(detector.encoding.checked)
        usable = {name for name in names if _suits(schema[name], kinds[name], name in checked)}
        texts = [text for text in detector.encoding.texts if text.name in usable]
        n_sampled = rows_to_measure(len(kinds)) if detector.rows_are_independent else None
        key = panel.key if panel else detector.index
        points = panel.points(schema) if panel and usable >= {panel.time, *panel.series} else None
        tally = Tally(batch, names, texts, n_sampled, key if usable >= {*key} else [], points)

        measured = list(counts.structure(tally, kinds, schema, usable))
        if tally.n_rows and usable:
            skipped = [n for n, why in detector.skipped if why == "in `skip`" and n in kinds]
            limits = dict.fromkeys(product(skipped, _OF_VALUES), np.nan) | limits
            transient = reference.transient if reference else repeat(0)
            for text, share in zip(detector.encoding.texts, transient, strict=False):
                if text.name in usable:  # the keys of a series may be all new
                    usual = 1 if text.name in self._by else share
                    measured.append(counts.new_categories(tally, text, usual))
            if reference:
                measured += counts.nulls(tally, reference)
                measured += counts.repeats(tally, reference, key, is_strict=key == detector.index)
            if schedule and tally.n_by_series:
                measured += schedule.measure(tally, ends)
            measured += self._judge_values(tally, usable, skipped, limits)
        measured = sorted((m.under(limits) for m in measured), key=lambda m: _RANKS[m.check])
        not_run = [] if reference else _NEED_PROFILE.split()
        return Verdict(tally.n_rows, _blame(measured, checked), not_run)

    def _judge_values(
        self, tally: Tally, usable: set[str], skipped: list[str], limits: Limits
    ) -> list[Measurement]:
        """Judge the sample. Levels that fail are judged again, without drift and `skip`."""
        blank = pl.Series().extend_constant(None, tally.sample.height)
        sample = pl.DataFrame({n: tally.sample[n] if n in usable else blank for n in self.kinds})
        first = [m.under(limits) for m in self._measure(sample, tally, skipped)]
        changed = {n: blank for n in skipped if np.isnan([limits[n, c] for c in _OF_LEVELS]).all()}
        for drift in self.reference.drifts if self.reference else ():
            changed = drift.undone(sample) | changed
        if not (changed and _n_failures(first)):
            return first
        again = self._measure(with_series(sample, changed), tally, skipped)
        second = [m.under(limits) for m in again if m.check in _OF_LEVELS]
        return min(first, second + [m for m in first if m.check not in _OF_LEVELS], key=_n_failures)

    def _measure(
        self, sample: pl.DataFrame, tally: Tally, skipped: list[str]
    ) -> Iterator[Measurement]:
        encoding, reference, scored = self.detector.encoding, self.reference, self._score(sample)
        if checked := encoding.checked:
            yield from relations.swapped(checked, sample, scored, reference, self._score)
        if reference is None:
            yield from relations.wrong_cells(checked, scored.scores, *np.zeros((2, len(checked))))
            return
        values, usual = Values(sample, encoding, reference, tally.n_rows), reference.fit.wrong
        yield from values.out_of_range(skipped)
        if checked:
            is_thin = bool(self._by) and sample.height < 2 * len(tally.n_by_series)
            names = checked + [text.name for text in encoding.texts]
            yield from relations.shuffled(names, scored, reference, is_thin)
            scores, highest = values.telling_scores(scored), usual.high[:, values.length]
            yield from relations.wrong_cells(checked, scores, usual.mean, highest)
        for rule in self.detector.rulebook.rules:
            if {*skipped}.isdisjoint(rule.columns):
                yield relations.broken_rule(scored.rows, rule)
        if reference.schedule and reference.series and tally.n_by_series:
            readings = Readings(sample, values.moving, reference.schedule.panel)
            yield from reference.series.measure(values.names, readings)
            if reference.series.is_a_part(readings):
                return
        yield from (*values.zeros(), *values.constant(), *values.unit(scored))

    def _score(self, frame: pl.DataFrame) -> Scored:
        """Score rows without the rules, which are measured apart."""
        sources = [source for source in self.detector.sources if not source.needs_context]
        plain = replace(self.detector, rulebook=Rulebook([]), sources=sources)
        return Scored.of(plain.find(frame, FlagParameters(THRESHOLD), self.n_threads).cells)


def _n_failures(measured: list[Measurement]) -> int:
    return sum(m.failed for m in measured if m.check in _OF_LEVELS)


def _blame(measured: list[Measurement], checked: set[str]) -> list[Measurement]:
    """Excuse the columns that may fail only because a broken one has spoilt their predictions."""
    failed = [m for m in measured if m.failed and m.col is not None]
    broken = {m.col for m in failed if m.check not in (*_NEED_PREDICTIONS, "broken_rule")}
    for check in ("unit", "shuffled"):
        if not broken and (suspects := [m for m in failed if m.check == check]):
            # Checked columns predict each other, so of those only the worst is to blame.
            worst = max(suspects, key=lambda m: m.col in checked and np.divide(m.observed, m.limit))
            broken = {m.col for m in suspects if m.col not in checked} | {worst.col}
    excused = _NEED_PREDICTIONS if broken else ()
    return [m for m in measured if m.col in broken or not (m.check in excused and m.failed)]


def _suits(dtype: pl.DataType, kind: str | None, is_checked: bool) -> bool:
    return kind is None or (is_of_kind(dtype, kind) and not (is_checked and dtype == pl.Boolean))
