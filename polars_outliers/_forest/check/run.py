"""All the checks of one batch, from the plainest to those that need the forests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._forest.check import counts, relations
from polars_outliers._forest.check.limits import Limits, LimitsArgument, Measurement
from polars_outliers._forest.check.measures import (
    feature_values,
    rows_to_measure,
    without_calendar,
)
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.check.values import Values
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.evidence.rules.rulebook import Rulebook
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.parameters import THRESHOLD, FlagParameters
from polars_outliers._frames import Frame, schema_of
from polars_outliers._types import is_of_kind

_NEED_PROFILE = (
    "repeated_rows",
    "nulls",
    "zeros",
    "constant",
    "unit",
    "out_of_range",
    "shuffled",
    "broken_rule",
)


def check_limits(
    detector: Detector, reference: Reference | None, limits: LimitsArgument | None
) -> Limits:
    """Return the `limits` argument, checked against this model's columns."""
    return Limits.of(limits, _kinds(detector, reference))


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
    tally = Tally(names, categories, n_sampled)
    tally.read(batch)
    # Readers have to guess the type of an empty column, so only values prove it wrong.
    retyped = {name for name in unfit if tally.n_missing[name] < tally.n_rows}
    measured = _limited(
        [counts.empty(tally.n_rows), *counts.structure(kinds, schema, retyped)], in_force
    )
    if tally.n_rows and usable:
        sample = _only(tally.sample, usable, kinds)
        measured += _measure(detector, reference, tally, sample, in_force, n_threads)
    return Verdict(tally.n_rows, measured, () if reference else _NEED_PROFILE)


def _measure(
    detector: Detector,
    reference: Reference | None,
    tally: Tally,
    sample: pl.DataFrame,
    limits: Limits,
    n_threads: int,
) -> list[Measurement]:
    """Run the checks that need rows."""
    encoding = without_calendar(detector.encoding)
    options = FlagParameters(THRESHOLD, None, None, "no", 1, 0)
    # Rules would put their own verdicts in place of the forests' scores, and are measured apart.
    find = partial(
        replace(detector, rulebook=Rulebook([])).find, options=options, n_threads=n_threads
    )
    found = find(sample)
    fleeting = reference.fleeting if reference else np.zeros(len(encoding.categories))
    series_keys = detector.ordering.by if detector.ordering else []
    plain = [
        counts.new_categories(tally, encoding.texts, fleeting, series_keys),
        relations.swapped(found, reference, find, detector.rows_are_independent),
    ]
    if reference is None:
        return _limited([*plain, *relations.wrong_cells(found, None, 0)], limits)
    length, texts = reference.length_for(tally.n_rows), [c.name for c in encoding.categories]
    values = Values(feature_values(*encoding.encode(sample), encoding), encoding, reference, length)
    plain += [counts.nulls(tally, reference), counts.repeated_rows(tally, reference)]
    plain = _limited([*plain, values.zeros(), values.constant(), values.out_of_range()], limits)
    (linked,) = _limited([relations.shuffled_text(found, texts, reference.links)], limits)

    def relate(found: Findings) -> list[Measurement]:
        unit = values.unit(found.cells.predicted, found.cells.rmse)
        wrong = relations.wrong_cells(found, reference.fit, length)
        return _limited([unit, relations.shuffled(found, reference.fit), *wrong], limits)

    unit, shuffled, *_ = related = relate(found)
    broken = _failing(plain) or _worst(unit) or linked.failing or shuffled.failing
    if broken and (suspects := _failing(related) - broken):
        # A broken column spoils the predictions of sound ones, so those are judged without it.
        again = relate(find(_only(sample, set(sample.columns) - broken, sample.columns)))
        related = [m.only(lambda column: column not in suspects) for m in related]
        related += [m.only(lambda column: column in suspects) for m in again]
    # A category is not to blame for losing touch with a column that is itself broken.
    others = _failing(m for m in plain + related if m.check != "wrong_cells")
    partners = dict(zip(texts, (found.names[link.column] for link in reference.links), strict=True))
    measured = [*plain, *related, linked.only(lambda text: partners[text or ""] not in others)]
    if _failing(m for m in measured if m.check != "wrong_cells"):
        # The share of all wrong cells would only tell the same again.
        measured = [
            m.only(lambda c: c is not None) if m.check == "wrong_cells" else m for m in measured
        ]
    return measured + _limited([relations.broken_rules(found, detector.rulebook.rules)], limits)


def _worst(measurement: Measurement) -> set[str]:
    """Return the column that fails by most, if any does."""
    ratios = np.where(measurement.failed, measurement.observed / measurement.limit, 0)
    return measurement.failing & {measurement.columns[int(ratios.argmax())]}


def _kinds(detector: Detector, reference: Reference | None) -> dict[str, str | None]:
    """Return what each column must hold. None stands for anything."""
    if reference is None:
        return dict(detector.encoding.kinds)
    return dict(zip(reference.names, reference.kinds, strict=True))


def _suits(dtype: pl.DataType, kind: str | None, is_checked: bool) -> bool:
    return kind is None or (is_of_kind(dtype, kind) and not (is_checked and dtype == pl.Boolean))


def _only(frame: pl.DataFrame, kept: set[str], names: Iterable[str]) -> pl.DataFrame:
    """Return the named columns, all null unless they are kept."""
    if len(kept) == len(names := list(names)):
        return frame
    blank = pl.Series().extend_constant(None, frame.height)
    return pl.DataFrame({n: frame.get_column(n) if n in kept else blank for n in names})


def _limited(measurements: Iterable[Measurement], limits: Limits) -> list[Measurement]:
    return [replace(m, limit=limits.over(m)) for m in measurements]


def _failing(measurements: Iterable[Measurement]) -> set[str]:
    return {column for m in measurements for column in m.failing}
