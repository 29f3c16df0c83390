"""Checks that count over the whole batch: its rows, columns, nulls, categories and repeats."""

import re
import reprlib
from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._forest.check.limits import STRAYS, Measurement, for_each, share_limit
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


def structure(
    tally: Tally, kinds: dict[str, str | None], schema: pl.Schema, usable: set[str]
) -> Iterator[Measurement]:
    """Require rows, and each column with its kind of values."""
    words = f"has only {tally.n_rows:,} rows" if tally.n_rows else "is empty"
    yield Measurement("empty", None, np.nan, tally.n_rows, 1, words)
    for name, kind in kinds.items():
        yield Measurement("missing_column", name, 0, float(name not in schema), 0)
        if name in schema:
            # Readers have to guess the type of an empty column, so only values prove it wrong.
            is_retyped = name not in usable and tally.n_missing[name] < tally.n_rows
            words = f"{schema[name].base_type()}, but held {kind}"
            yield Measurement("wrong_type", name, 0, float(is_retyped), 0, words)


def nulls(tally: Tally, reference: Reference) -> Iterator[Measurement]:
    """Measure the share of null and NaN."""
    names, usual = reference.names, reference.nulls
    shares = np.array([tally.n_missing.get(name, np.nan) for name in names]) / tally.n_rows
    highest = usual.high[:, reference.length_for(tally.n_rows)]
    limits = share_limit(usual.mean, highest, _NULLS_MARGIN, tally.n_rows)
    return for_each("nulls", names, usual.mean, shares, limits)


def repeats(
    tally: Tally, reference: Reference, key: list[str], is_strict: bool
) -> Iterator[Measurement]:
    """Measure the share of rows, and of keys, that repeat. A strict key that never did may not."""
    usual, n_pairs = reference.repetition.share(tally.n_rows), tally.n_rows / 2
    # Where rows repeat by nature they do so in bursts, as the bookings of a group do.
    limit = share_limit(usual, usual, min(_REPEATS_MARGIN + 2 * usual, _MARGIN), n_pairs)
    yield Measurement("repeated_rows", None, usual, tally.twins(reference.names), limit)
    usual = reference.key_twins
    limit = share_limit(usual, usual, min(STRAYS + 2 * usual, 1 / 2), n_pairs)
    limit = 0 if is_strict and not usual else limit
    yield Measurement("duplicate_keys", None, usual, tally.twins(key), limit, listed(key))


def new_categories(tally: Tally, text: CategoryFeature, transient: float) -> Measurement:
    """Measure the share of values that the reference data lacks. New dates pass."""
    name, usual = text.name, 1 if all(map(_DATE_AS_TEXT.match, text.levels)) else transient
    n_values, words = np.float64(tally.n_rows - tally.n_missing[name]), ""
    if tally.n_unseen[name] and (is_unseen := text.encode(tally.sample) == UNSEEN).any():
        unseen = series_of(tally.sample, name).filter(is_unseen).unique(maintain_order=True)
        words = ", such as " + ", ".join(map(reprlib.repr, unseen[:_EXAMPLES_SHOWN]))
    share, limit = tally.n_unseen[name] / n_values, share_limit(usual, usual, _MARGIN, n_values)
    return Measurement("new_categories", name, usual, share, limit, words)
