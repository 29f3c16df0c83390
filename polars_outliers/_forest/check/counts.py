"""Checks that count over the whole batch: its rows, columns, nulls, categories and repeats."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats
from polars_outliers._forest.check.limits import Measurement
from polars_outliers._forest.check.reference import Reference
from polars_outliers._forest.check.tally import Tally
from polars_outliers._forest.columns.encoding import CategoryFeature
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._frames import listed, series_of

STANDARD_ERRORS = 3.5  # of sampling noise, that every limit allows

_SPARE_CELLS = 3
_NULLS_MARGIN = 0.25
_MIN_REPEATS_MARGIN, _MAX_REPEATS_MARGIN = 0.1, 0.3
_CATEGORIES_MARGIN = 0.3
_EXAMPLES_SHOWN = 3
_DATE_AS_TEXT = re.compile(r"\d{4}[-/]\d\d\b|\d\d?[-/.]\d\d?[-/.]\d{4}")


def share_limit(
    mean: Floats, highest: Floats, margin: Floats | float, count: Floats | float
) -> Floats:
    """Return the limit of a share that is measured on `count` cells.

    It lies above the `highest` share of a stretch by a `margin` of the room that is left to 100%,
    or by sampling noise if that is more.
    """
    noise = STANDARD_ERRORS * np.sqrt(mean * (1 - mean) / count)
    by_cells = np.maximum(highest, mean + noise) + _SPARE_CELLS / count
    limit: Floats = np.minimum(np.maximum(highest + margin * (1 - highest), by_cells), 1)
    return limit


def percent(share: float) -> str:
    """Write a share briefly, and never as none or all unless it is."""
    digits = 0 if share in (0, 1) or 0.1 <= share <= 0.99 else 1
    return f"{100 * share:.2g}%" if 0 < share < 0.001 else f"{share:.{digits}%}"


def empty(n_rows: int) -> Measurement:
    """Require a least number of rows."""
    cause = f"the batch has only {n_rows:,} rows" if n_rows else "the batch is empty"
    return Measurement(
        "empty", [None], np.array([np.nan]), np.array([n_rows], float), np.ones(1), lambda _: cause
    )


def structure(
    kinds: dict[str, str | None], schema: pl.Schema, retyped: set[str]
) -> Iterator[Measurement]:
    """Require each column, with its kind of values."""
    names, zeros = list(kinds), np.zeros(len(kinds))
    absent = np.array([name not in schema for name in names], float)
    yield Measurement(
        "missing_column", names, zeros, absent, zeros, lambda i: f"{names[i]!r} is missing"
    )
    yield Measurement(
        "wrong_type",
        names,
        zeros,
        np.where(absent, np.nan, [name in retyped for name in names]),
        zeros,
        lambda i: f"{names[i]!r} is {schema[names[i]].base_type()}, but held {kinds[names[i]]}",
    )


def nulls(tally: Tally, reference: Reference) -> Measurement:
    """Measure the share of null and NaN."""
    names, usual = reference.names, reference.nulls
    shares = np.array([tally.n_missing.get(name, np.nan) for name in names]) / tally.n_rows
    highest = usual.high[:, reference.length_for(tally.n_rows)]
    return Measurement(
        "nulls",
        names,
        usual.mean,
        shares,
        share_limit(usual.mean, highest, _NULLS_MARGIN, tally.n_rows),
        lambda i: (
            f"{names[i]!r} is null in {percent(shares[i])} of rows, "
            f"against {percent(usual.mean[i])} in the reference data"
        ),
    )


def repeated_rows(tally: Tally, reference: Reference) -> Measurement:
    """Measure the share of rows that have an identical twin."""
    usual = np.array([reference.repetition.share(tally.n_rows)])
    # Where rows repeat by nature they do so in bursts, as the bookings of a group do.
    margin = np.minimum(_MIN_REPEATS_MARGIN + 2 * usual, _MAX_REPEATS_MARGIN)
    share = tally.repeats.share(tally.n_rows) if tally.names == reference.names else np.nan
    return Measurement(
        "repeated_rows",
        [None],
        usual,
        np.array([share]),
        share_limit(usual, usual, margin, tally.n_rows / 2),
        lambda _: (
            f"{percent(share)} of rows are repeated, where {percent(usual[0])} would be usual"
        ),
    )


def new_categories(
    tally: Tally, categories: list[CategoryFeature], fleeting: Floats, series_keys: list[str]
) -> Measurement:
    """Measure the share of values that the reference data lacks. New dates or series pass."""
    names = [category.name for category in categories]
    n_missing = np.array([tally.n_missing.get(name, np.nan) for name in names])
    n_unseen = np.array([tally.n_unseen.get(name, np.nan) for name in names])
    counts = tally.n_rows - n_missing
    shares = n_unseen / counts
    moves_on = [
        c.name in series_keys or all(map(_DATE_AS_TEXT.match, c.levels)) for c in categories
    ]
    usual = np.where(moves_on, 1, fleeting)

    def cause(i: int) -> str:
        unknown = categories[i].encode(tally.sample) == UNSEEN
        values = series_of(tally.sample, names[i]).cast(pl.String).filter(unknown)
        examples = values.unique(maintain_order=True).head(_EXAMPLES_SHOWN).str.head(40).to_list()
        such_as = f", such as {listed(examples)}" if examples else ""
        return f"{names[i]!r} has unseen categories in {percent(shares[i])} of its values{such_as}"

    limits = share_limit(usual, usual, _CATEGORIES_MARGIN, counts)
    return Measurement("new_categories", names, usual, shares, limits, cause)
