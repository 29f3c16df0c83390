"""All the checks of one batch, from the plainest to those that need the forests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._forest.check import counts, relations
from polars_outliers._forest.check.limits import Limits, LimitsArgument, Measurement
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.check.values import Values
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.frames.detector import Detector
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.frames.reference import feature_values, rows_to_measure
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._frames import Frame, schema_of
from polars_outliers._types import is_of_kind

_NEED_PROFILE = ("repeated_rows", "nulls", "zeros", "constant", "unit", "out_of_range", "shuffled")


def check_limits(detector: Detector, limits: LimitsArgument | None) -> Limits:
    """Raise unless `limits` suits this model."""
    return Limits.of(limits, _kinds(detector))


@np.errstate(all="ignore")
def check_batch(
    detector: Detector, batch: Frame, limits: LimitsArgument | None, n_threads: int
) -> Verdict:
    """Read a batch once, and compare it with the reference data."""
    schema, kinds = schema_of(batch, "batch"), _kinds(detector)
    in_force = check_limits(detector, limits)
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
        measured += _measure(detector, tally, sample, in_force, n_threads)
    return Verdict(tally.n_rows, measured, () if detector.reference else _NEED_PROFILE)


def _measure(
    detector: Detector, tally: Tally, sample: pl.DataFrame, limits: Limits, n_threads: int
) -> list[Measurement]:
    reference, encoding = detector.reference, detector.encoding
    options = FlagParameters(detector.threshold, None, None, "no", 1, 0)
    find = partial(detector.find, options=options, n_threads=n_threads)
    found = find(sample)
    fit, length = (reference.fit, reference.length_for(tally.n_rows)) if reference else (None, 0)
    rare = reference.rare if reference else np.zeros(len(encoding.categories))
    plain = [
        counts.new_categories(tally, encoding.texts, rare[: len(encoding.texts)]),
        relations.swapped(found, fit, find),
    ]
    if reference:
        values = Values(
            feature_values(*encoding.encode(sample), encoding), encoding, reference, length
        )
        plain += [counts.nulls(tally, reference), counts.repeated_rows(tally, reference)]
        plain += [values.zeros(), values.constant(), values.out_of_range()]
        plain.append(values.unit(found.cells.predicted))

    def relate(found: Findings) -> Iterator[Measurement]:
        if fit:
            yield relations.shuffled(found, fit)
        yield from relations.wrong_cells(found, fit, length)

    plain, related = _limited(plain, limits), _limited(relate(found), limits)
    if (broken := _failing(plain) - {None}) and _failing(related) - broken:
        # A broken column spoils the predictions of sound ones, so those are judged without it.
        sound = _only(sample, set(sample.columns) - broken, sample.columns)
        related = _limited(relate(find(sound)), limits)
    return plain + related


def _kinds(detector: Detector) -> dict[str, str | None]:
    """Return what each column must hold. None stands for anything."""
    if detector.reference is None:
        return dict(detector.encoding.kinds)
    return dict(zip(detector.reference.names, detector.reference.kinds, strict=True))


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


def _failing(measurements: list[Measurement]) -> set[str | None]:
    return {m.columns[i] for m in measurements for i in np.flatnonzero(m.failed).tolist()}
