"""All the checks of one batch, from the plainest to those that need the forests."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._forest.check import counts, relations
from polars_outliers._forest.check.limits import (
    CHECKS,
    Limits,
    LimitsArgument,
    Measurement,
    parse_limits,
)
from polars_outliers._forest.check.measures import Scored, rows_to_measure
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.check.values import Values
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.evidence.rules.rulebook import Rulebook
from polars_outliers._forest.parameters import THRESHOLD, FlagParameters
from polars_outliers._frames import Frame, schema_of
from polars_outliers._types import is_of_kind

_NEED_PREDICTIONS = ("unit", "shuffled", "wrong_cells")


def check_limits(
    detector: Detector, reference: Reference | None, limits: LimitsArgument | None
) -> Limits:
    """Return the `limits` argument, checked against this model's columns."""
    return parse_limits(limits, _kinds(detector, reference))


@np.errstate(all="ignore")
def check_batch(
    detector: Detector,
    reference: Reference | None,
    batch: Frame,
    limits: LimitsArgument | None,
    n_threads: int,
) -> Verdict:
    """Read a batch once, and compare it with the reference data."""
    schema, kinds = schema_of(batch, "batch"), _kinds(detector, reference)
    in_force = check_limits(detector, reference, limits)
    names = [name for name in kinds if name in schema]
    checked = set(detector.encoding.checked)
    unfit = {name for name in names if not _suits(schema[name], kinds[name], name in checked)}
    usable = set(names) - unfit
    categories = [category for category in detector.encoding.texts if category.name in usable]
    n_sampled = rows_to_measure(len(kinds)) if detector.rows_are_independent else None
    tally = Tally(batch, names, categories, n_sampled)
    # Readers have to guess the type of an empty column, so only values prove it wrong.
    retyped = {name for name in unfit if tally.n_missing[name] < tally.n_rows}
    measured = [counts.empty(tally.n_rows), *counts.structure(kinds, schema, retyped)]
    not_run = []
    if tally.n_rows and usable:
        blank = pl.Series().extend_constant(None, tally.sample.height)
        sample = pl.DataFrame({n: tally.sample[n] if n in usable else blank for n in kinds})
        measured += _measure(detector, reference, tally, sample, n_threads)
        not_run = [check for check in CHECKS if all(m.check != check for m in measured)]
    in_order = sorted(measured, key=lambda m: list(CHECKS).index(m.check))
    return Verdict(tally.n_rows, _blame([m.under(in_force) for m in in_order], checked), not_run)


def _measure(
    detector: Detector,
    reference: Reference | None,
    tally: Tally,
    sample: pl.DataFrame,
    n_threads: int,
) -> Iterator[Measurement]:
    """Run the checks that need rows."""
    checked, texts = detector.encoding.checked, detector.encoding.texts
    score = partial(_score, detector, n_threads)
    scored, series_keys = score(sample), detector.ordering.by if detector.ordering else []
    fleeting = reference.fleeting if reference else 0
    yield counts.new_categories(tally, texts, fleeting, series_keys)
    if checked:
        yield relations.swapped(checked, sample, scored, reference, score)
    if reference is None:
        yield relations.wrong_cells(checked, scored.scores, None, 0)
        return
    length = reference.length_for(tally.n_rows)
    values = Values(sample, detector.encoding, reference, length)
    yield from (counts.nulls(tally, reference), counts.repeated_rows(tally, reference))
    yield from (values.zeros(), values.constant(), values.out_of_range(), values.unit(scored))
    if not checked:
        return
    yield relations.shuffled(checked + [text.name for text in texts], scored, reference)
    yield relations.wrong_cells(checked, scored.scores, reference.fit.wrong, length)
    yield relations.broken_rules(scored.rows, detector.rulebook.rules)


def _blame(measured: list[Measurement], checked: set[str]) -> list[Measurement]:
    """Excuse the columns that may fail only because a broken one has spoilt their predictions."""
    plain = (m for m in measured if m.check not in (*_NEED_PREDICTIONS, "broken_rule"))
    broken = {column for m in plain for column in m.failing} - {None}
    for m in measured:
        if not broken and m.check in ("unit", "shuffled") and m.failing:
            # Checked columns predict each other, so of those only the worst is to blame.
            worst = np.where(m.only(checked).failed, m.observed / m.limit, 0).argmax()
            broken = {c for c in m.failing if c not in checked or c == m.columns[int(worst)]}
    return [m.only(broken) if broken and m.check in _NEED_PREDICTIONS else m for m in measured]


def _score(detector: Detector, n_threads: int, frame: pl.DataFrame) -> Scored:
    """Score rows without the rules, which are measured apart."""
    options = FlagParameters(THRESHOLD, None, None, "no", 1, 0)
    sources = [source for source in detector.sources if not source.needs_context]
    found = replace(detector, rulebook=Rulebook([]), sources=sources).find(
        frame, options, n_threads
    )
    return Scored.of(found.cells)


def _kinds(detector: Detector, reference: Reference | None) -> dict[str, str | None]:
    """Return what each column must hold. None stands for anything."""
    if reference is None:
        return dict(detector.encoding.kinds)
    return dict(zip(reference.names, reference.kinds, strict=True))


def _suits(dtype: pl.DataType, kind: str | None, is_checked: bool) -> bool:
    return kind is None or (is_of_kind(dtype, kind) and not (is_checked and dtype == pl.Boolean))
