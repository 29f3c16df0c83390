"""The checks' names, what one measures, and its limit: by default, and as a user sets it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from polars_outliers._arguments import check_number, refusal
from polars_outliers._arrays import Floats, Mask
from polars_outliers._frames import listed

# A key is a check, or a column and a check. `Mapping` would refuse a dict with only one kind.
LimitsArgument: TypeAlias = Mapping[Any, float | None]
# By column and check; the column None stands for all. NaN turns a check off.
Limits: TypeAlias = dict[tuple[str | None, str], float]
Numbers: TypeAlias = Floats | float  # one for each column, or one for all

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


def share_limit(mean: Numbers, highest: Numbers, margin: Numbers, count: Numbers) -> Numbers:
    """Return the limit of a share that is measured on `count` cells.

    It lies above the `highest` share of a window by a `margin` of what is left to 100%, or by
    sampling noise if that is more.
    """
    noise = STANDARD_ERRORS * np.sqrt(mean * (1 - mean) / count)
    by_cells = np.maximum(highest, mean + noise) + _SPARE_CELLS / count
    return np.minimum(np.maximum(highest + margin * (1 - highest), by_cells), 1)


@dataclass(frozen=True)
class Measurement:
    """One check of some columns, where None is the whole batch.

    `observed` is NaN where the check does not apply. `detail` has words for the i-th failure.
    """

    check: str
    columns: Sequence[str | None]
    expected: Numbers
    observed: Floats
    limit: Numbers
    detail: Callable[[int], str] = lambda _: ""
    series: Sequence[str] | None = None  # the one that each of `columns` is measured in

    def by_series(self, names: list[str]) -> Measurement:
        """Keep each column's worst series, of a measure of shape (n_columns, n_series)."""
        observed, limit = np.broadcast_arrays(np.atleast_2d(self.observed), self.limit)
        worst = np.argsort(limit - observed, kind="stable")[:, :_MAX_SERIES]
        at = (worst + len(names) * np.arange(len(worst))[:, None]).ravel()
        columns = [self.columns[i] for i in at // len(names)]
        series = None if names == [""] else [names[i] for i in worst.flat]
        numbers = self.expected, observed.flat[at], limit.flat[at]
        return Measurement(self.check, columns, *numbers, lambda i: self.detail(at[i]), series)

    @property
    def failed(self) -> Mask:
        return self.observed < self.limit if self.check == "empty" else self.observed > self.limit

    def only(self, columns: Collection[str | None]) -> Measurement:
        """Keep the failures of these columns only."""
        is_excused = self.failed & np.array([c not in columns for c in self.columns], bool)
        return replace(self, observed=np.where(is_excused, np.nan, self.observed))

    def under(self, limits: Limits) -> Measurement:
        """Put the limits in force: a column's own, else the check's, else the default."""
        given = [limits.get((c, self.check), limits.get((None, self.check))) for c in self.columns]
        is_default = [limit is None for limit in given]
        return replace(self, limit=np.where(is_default, self.limit, np.array(given, float)))


def parse_limits(limits: LimitsArgument | None, columns: Collection[str]) -> Limits:
    """Check the `limits` argument against the columns that a model knows."""
    if not isinstance(limits, Mapping | None):
        raise TypeError(refusal("limits", "a dict or None", limits))
    given = {}
    for key, limit in (limits or {}).items():
        column, check = key if isinstance(key, tuple) and len(key) == 2 else (None, key)
        if check not in CHECKS:
            raise ValueError(
                f"a key of `limits` must be a check or (column, check), got {key!r}; "
                f"the checks are {listed(CHECKS)}"
            )
        if column is not None and check in _OF_WHOLE_BATCH:
            raise ValueError(f"`limits` has {key!r}, but {check!r} is of the whole batch")
        if column is not None and column not in columns:
            raise ValueError(
                f"`limits` names {column!r}, but the model's columns are {listed(columns)}"
            )
        allowed, low, high = _RANGES.get(check, _SHARE)
        if limit is not None:
            limit = check_number(f"limits[{key!r}]", limit, f"{allowed}, or None", low, high)
        given[column, check] = np.nan if limit is None else limit
    return given
