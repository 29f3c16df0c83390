"""The checks' names, what one measures, and its limit: by default, and as a user sets it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from polars_outliers._arguments import check_number, refusal
from polars_outliers._arrays import Floats, Indices
from polars_outliers._frames import listed

# A key is a check, or a column and a check. `Mapping` would refuse a dict with only one kind.
LimitsArgument: TypeAlias = Mapping[Any, float | None]
# By column and check; the column None stands for all. NaN turns a check off.
Limits: TypeAlias = dict[tuple[str | None, str], float]
PerColumn: TypeAlias = Floats | float  # one for each column, or one for all

# Each check and the words for its failure, from the plainest cause to the vaguest.
CHECKS = {
    "empty": "the batch {detail}",
    "missing_column": "{col} is missing",
    "wrong_type": "{col} is {detail}",
    "time_range": "{col} is {detail} in {share} of rows",
    "missing_series": "the batch has no rows",
    "row_count": "the batch has only {detail}",
    "repeated_rows": "{share} of rows are repeated, where {usual} would be usual",
    "duplicate_keys": "{share} of rows have the same {detail} as another",
    "nulls": "{col} is null in {share} of rows, against {usual} in the reference data",
    "zeros": "{col} is zero in {share} of its values, against {usual} in the reference data",
    "constant": "{col} has gone constant: {share} of it is {detail}",
    "frozen": "{col} is frozen for {detail} readings",
    "swapped": "{detail} look swapped",
    "new_categories": "{col} has unseen categories in {share} of its values{detail}",
    "unit": "{col} is about {detail} than usual: its unit may have changed; if not, refit",
    "out_of_range": "{col} is outside {detail} in {share} of its values: if they are right, refit",
    "shuffled": "{col} no longer goes with {detail}",
    "broken_rule": "{share} of rows break the rule {detail}",
    "wrong_cells": "{col} looks wrong in {share} of its cells{detail}",
}
_OF_WHOLE_BATCH = ("empty", "missing_series", "row_count", "repeated_rows", "duplicate_keys")
_RANGES = {
    "empty": ("a number of rows", 0, np.inf),
    "unit": ("a factor of 1 or more", 1, np.inf),
    "frozen": ("a number of readings", 1, np.inf),
}
_SHARE = ("a share from 0 to 1", 0, 1)

_MAX_SERIES = 100  # that a check names for one column
STRAYS = 0.01  # of the rows, whose time or key may be off without the batch being wrong
STANDARD_ERRORS = 3.5  # of sampling noise, that every limit allows
_SPARE_CELLS = 3  # that a tiny batch may have beyond that


def share_limit(mean: PerColumn, highest: PerColumn, margin: PerColumn, count: PerColumn) -> Any:
    """Return the limit of a share that is measured on `count` cells.

    It lies above the `highest` share of a window by a `margin` of what is left to 100%, or by
    sampling noise if that is more.
    """
    noise = STANDARD_ERRORS * np.sqrt(mean * (1 - mean) / count)
    by_cells = np.maximum(highest, mean + noise) + _SPARE_CELLS / count
    return np.minimum(np.maximum(highest + margin * (1 - highest), by_cells), 1)


class Measurement(NamedTuple):
    """One check of a column, or with None of the whole batch. `detail` has words for its failure.

    `observed` or `limit` is NaN if the check does not apply.
    """

    check: str
    col: str | None
    expected: float
    observed: float
    limit: float
    detail: str = ""
    series: str | None = None

    @property
    def failed(self) -> bool:
        excess = self.observed - self.limit
        return bool(excess < 0 if self.check == "empty" else excess > 0)

    def under(self, limits: Limits) -> Measurement:
        """Put the limit in force: its column's own, else its check's, else the default."""
        limit = limits.get((self.col, self.check), limits.get((None, self.check)))
        return self if limit is None else self._replace(limit=limit)


def for_each(
    check: str,
    names: Sequence[str],
    *numbers: PerColumn,
    detail: Callable[[int], str] = lambda _: "",
) -> Iterator[Measurement]:
    """Yield a measurement for each column, given `expected`, `observed` and `limit` for all."""
    for at, (expected, observed, limit) in enumerate(np.broadcast(*numbers)):
        if not np.isnan(observed):
            yield Measurement(check, names[at], expected, observed, limit, detail(at))


def worst_series(observed: Floats, limit: PerColumn) -> Indices:
    """Return the places of the series that are furthest over their limit, or nearest to it."""
    worst = np.argsort(limit - observed, kind="stable")[:_MAX_SERIES]
    return worst[~np.isnan(observed[worst])]


def parse_limits(limits: LimitsArgument | None, columns: Collection[str]) -> Limits:
    """Check the `limits` argument against the columns that a model knows."""
    if not isinstance(limits, Mapping | None):
        raise TypeError(refusal("limits", "a dict or None", limits))
    given = {}
    for key, limit in (limits or {}).items():
        column, check = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        if check not in CHECKS:
            problem = f"a key of `limits` must be a check or (column, check), got {key!r}"
            raise ValueError(f"{problem}; the checks are {listed(CHECKS)}")
        if column is not None and check in _OF_WHOLE_BATCH:
            raise ValueError(f"`limits` has {key!r}, but {check!r} is of the whole batch")
        if column is not None and column not in columns:
            problem = f"`limits` names {column!r}, but the model's columns are {listed(columns)}"
            raise ValueError(problem)
        allowed, low, high = _RANGES.get(check, _SHARE)
        if limit is not None:
            limit = check_number(f"limits[{key!r}]", limit, f"{allowed}, or None", low, high)
        given[column, check] = np.nan if limit is None else limit
    return given
