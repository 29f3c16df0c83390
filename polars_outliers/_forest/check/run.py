"""All the checks of one batch, from the plainest to those that need the forests."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import repeat

import numpy as np
import polars as pl

from polars_outliers._forest.check import counts, relations
from polars_outliers._forest.check.layout import Period
from polars_outliers._forest.check.limits import CHECKS, LimitsArgument, Measurement, parse_limits
from polars_outliers._forest.check.measures import Scored, rows_to_measure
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


@np.errstate(all="ignore")
def check_batch(
    detector: Detector,
    reference: Reference | None,
    batch: Frame,
    limits: LimitsArgument | None,
    period: Period | None,
    n_threads: int,
) -> Verdict:
    """Read a batch once, and compare it with the reference data."""
    schema, kinds = schema_of(batch, "batch"), expected_kinds(detector, reference)
    given, schedule = parse_limits(limits, kinds), reference.schedule if reference else None
    layout = schedule.layout if schedule else None
    if period is not None and not layout:
        raise ValueError(
            "`period` needs a model with a time: fit it with `order_by`, or with one date in "
            "`index`. A model saved before 0.3.0 must be fitted again."
        )
    ends = layout.parse(period, schema) if layout and period is not None else None
    names, checked = [name for name in kinds if name in schema], set(detector.encoding.checked)
    unfit = {name for name in names if not _suits(schema[name], kinds[name], name in checked)}
    usable, key = set(names) - unfit, layout.key if layout else detector.index
    texts = [text for text in detector.encoding.texts if text.name in usable]
    n_sampled = rows_to_measure(len(kinds)) if detector.rows_are_independent else None
    points = layout.points(schema) if layout and usable >= {layout.time, *layout.series} else None
    tally = Tally(batch, names, texts, n_sampled, key if usable >= {*key} else [], points)
    measured = list(counts.structure(tally, kinds, schema, unfit))
    if tally.n_rows and usable:
        if reference:
            measured += counts.nulls(tally, reference)
            measured += counts.repeats(tally, reference, key, is_strict=key == detector.index)
        if schedule and tally.n_by_series:
            measured += schedule.measure(tally, ends)
        transient = iter(reference.transient) if reference else repeat(0.0)
        for text, share in zip(detector.encoding.texts, transient, strict=False):
            if text.name in usable:  # the keys of a series may be all new
                is_key = detector.ordering and text.name in detector.ordering.by
                measured.append(counts.new_categories(tally, text, 1 if is_key else share))
        blank = pl.Series().extend_constant(None, tally.sample.height)
        sample = pl.DataFrame({n: tally.sample[n] if n in usable else blank for n in kinds})
        skipped = [name for name, why in detector.skipped if why == "in `skip`" and name in kinds]
        given = {(name, check): np.nan for name in skipped for check in _OF_VALUES} | given
        measure = partial(_measure, detector, reference, tally, skipped, n_threads)
        judged = [m.under(given) for m in measure(sample)]
        # Levels that fail are judged again, without drift and without the columns in `skip`.
        changed = {n: blank for n in skipped if np.isnan([given[n, c] for c in _OF_LEVELS]).all()}
        for drift in reference.drifts if reference else ():
            changed = drift.undone(sample) | changed
        if changed and _n_failures(judged):
            again = [m for m in judged if m.check not in _OF_LEVELS]
            levels = (m for m in measure(with_series(sample, changed)) if m.check in _OF_LEVELS)
            again += (m.under(given) for m in levels)
            judged = min(judged, again, key=_n_failures)
        measured += judged
    in_order = sorted((m.under(given) for m in measured), key=lambda m: _RANKS[m.check])
    not_run = [] if reference else _NEED_PROFILE.split()
    return Verdict(tally.n_rows, _blame(in_order, checked), not_run)


def _measure(
    detector: Detector,
    reference: Reference | None,
    tally: Tally,
    skipped: list[str],
    n_threads: int,
    sample: pl.DataFrame,
) -> Iterator[Measurement]:
    """Run the checks of the values in a batch's sample."""
    checked, texts = detector.encoding.checked, detector.encoding.texts
    score = partial(_score, detector, n_threads)
    scored = score(sample)
    if checked:
        yield from relations.swapped(checked, sample, scored, reference, score)
    if reference is None:
        yield from relations.wrong_cells(checked, scored.scores, *np.zeros((2, len(checked))))
        return
    values, wrong = Values(sample, detector.encoding, reference, tally.n_rows), reference.fit.wrong
    yield from values.out_of_range(skipped)
    if checked:
        has_series = bool(detector.ordering and detector.ordering.by)
        is_thin = has_series and sample.height < 2 * len(tally.n_by_series)
        yield from relations.shuffled(checked + [t.name for t in texts], scored, reference, is_thin)
        scores = values.telling_scores(scored)
        yield from relations.wrong_cells(checked, scores, wrong.mean, wrong.high[:, values.length])
        rules = (rule for rule in detector.rulebook.rules if {*skipped}.isdisjoint(rule.columns))
        yield from (relations.broken_rule(scored.rows, rule) for rule in rules)
    if reference.schedule and reference.series and tally.n_by_series:
        readings = Readings(sample, values.moving, reference.schedule.layout)
        yield from reference.series.measure(values.names, readings)
        if reference.series.is_a_part(readings):
            return
    yield from (*values.zeros(), *values.constant(), *values.unit(scored))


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


def _score(detector: Detector, n_threads: int, frame: pl.DataFrame) -> Scored:
    """Score rows without the rules, which are measured apart."""
    sources = [source for source in detector.sources if not source.needs_context]
    plain = replace(detector, rulebook=Rulebook([]), sources=sources)
    return Scored.of(plain.find(frame, FlagParameters(THRESHOLD), n_threads).cells)


def expected_kinds(detector: Detector, reference: Reference | None) -> dict[str, str | None]:
    """Return what each column must hold. None stands for anything."""
    if reference is None:
        return dict(detector.encoding.kinds)
    keys = [*detector.index, *(detector.ordering.by if detector.ordering else ())]
    # Of the types that have no kind, only one can be a key.
    pairs = zip(reference.names, reference.kinds, strict=True)
    return {name: kind or ("Binary" if name in keys else None) for name, kind in pairs}


def _suits(dtype: pl.DataType, kind: str | None, is_checked: bool) -> bool:
    return kind is None or (is_of_kind(dtype, kind) and not (is_checked and dtype == pl.Boolean))
