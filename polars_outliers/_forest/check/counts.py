"""Checks that count over the whole batch: its rows, columns, nulls, categories and repeats."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._forest.check.limits import STRAYS, Measurement, Numbers, share_limit
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._frames import listed, series_of

_REPEATS_MARGIN, _NULLS_MARGIN, _MARGIN = 0.1, 0.25, 0.3
_EXAMPLES_SHOWN = 3
_MONTH = r"jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?"
_DATE_AS_TEXT = re.compile(
    rf"(?i)\d{{4}}[-/]\d\d\b|\d\d?[-/.]\d\d?[-/.]\d{{4}}|({_MONTH}|oct(ober)?|(nov|dec)(ember)?)\b"
)


def empty(n_rows: int) -> Measurement:
    """Require a least number of rows."""
    words = f"has only {n_rows:,} rows" if n_rows else "is empty"
    return Measurement("empty", [None], np.nan, np.array([n_rows], float), 1, lambda _: words)


def structure(
    kinds: dict[str, str | None], schema: pl.Schema, retyped: set[str]
) -> Iterator[Measurement]:
    """Require each column, with its kind of values."""
    names = list(kinds)
    absent = np.array([name not in schema for name in names], float)
    yield Measurement("missing_column", names, 0, absent, 0)

    def types(i: int) -> str:
        return f"{schema[names[i]].base_type()}, but held {kinds[names[i]]}"

    is_retyped = np.where(absent, np.nan, [name in retyped for name in names])
    yield Measurement("wrong_type", names, 0, is_retyped, 0, types)


def nulls(tally: Tally, reference: Reference) -> Measurement:
    """Measure the share of null and NaN."""
    names, usual = reference.names, reference.nulls
    shares = np.array([tally.n_missing.get(name, np.nan) for name in names]) / tally.n_rows
    highest = usual.high[:, reference.length_for(tally.n_rows)]
    limits = share_limit(usual.mean, highest, _NULLS_MARGIN, tally.n_rows)
    return Measurement("nulls", names, usual.mean, shares, limits)


def repeated_rows(tally: Tally, reference: Reference) -> Measurement:
    """Measure the share of rows that have an identical twin."""
    usual = reference.repetition.share(tally.n_rows)
    # Where rows repeat by nature they do so in bursts, as the bookings of a group do.
    limit = share_limit(usual, usual, min(_REPEATS_MARGIN + 2 * usual, _MARGIN), tally.n_rows / 2)
    share = np.array([tally.twins(reference.names)])
    return Measurement("repeated_rows", [None], usual, share, limit)


def duplicate_keys(tally: Tally, reference: Reference, key: list[str], strict: bool) -> Measurement:
    """Measure the share of rows whose key repeats. A `strict` key that never did may not."""
    usual, share = reference.key_twins, np.array([tally.twins(key)])
    limit = share_limit(usual, usual, min(STRAYS + 2 * usual, 1 / 2), tally.n_rows / 2)
    limit = 0 if strict and not usual else limit
    return Measurement("duplicate_keys", [None], usual, share, limit, lambda _: listed(key))


def new_categories(
    tally: Tally, texts: list[CategoryFeature], transient: Numbers, series_keys: list[str]
) -> Measurement:
    """Measure the share of values that the reference data lacks. New dates or series pass."""
    names = [text.name for text in texts]
    counts = tally.n_rows - np.array([tally.n_missing.get(name, np.nan) for name in names])
    shares = np.array([tally.n_unseen.get(name, np.nan) for name in names]) / counts
    moves_on = [t.name in series_keys or all(map(_DATE_AS_TEXT.match, t.levels)) for t in texts]
    usual = np.where(moves_on, 1, transient)

    def examples(i: int) -> str:
        unseen = series_of(tally.sample, names[i]).filter(texts[i].encode(tally.sample) == UNSEEN)
        some = unseen.unique(maintain_order=True)[:_EXAMPLES_SHOWN]
        return f", such as {', '.join(map(reprlib.repr, some))}" if len(some) else ""

    limits = share_limit(usual, usual, _MARGIN, counts)
    return Measurement("new_categories", names, usual, shares, limits, examples)
