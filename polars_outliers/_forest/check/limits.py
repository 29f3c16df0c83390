"""The checks' names, and the limits that a user sets."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from polars_outliers._arguments import refusal
from polars_outliers._arrays import Floats, Mask
from polars_outliers._frames import listed

# A key is a check, or a column and a check. `Mapping` would refuse a dict with only one kind.
LimitsArgument: TypeAlias = Mapping[Any, float | None]

# From the plainest cause to the vaguest. A column's first failure is the one to tell.
CHECKS = (
    "empty",
    "missing_column",
    "wrong_type",
    "repeated_rows",
    "nulls",
    "zeros",
    "constant",
    "swapped",
    "new_categories",
    "unit",
    "out_of_range",
    "shuffled",
    "broken_rule",
    "wrong_cells",
)
_OF_WHOLE_BATCH = ("empty", "repeated_rows")
_RANGES = {
    "empty": ("a number of rows", 0, math.inf),
    "unit": ("a factor of 1 or more", 1, math.inf),
}
_SHARE = ("a share from 0 to 1", 0, 1)


@dataclass(frozen=True)
class Measurement:
    """One check of some columns, where None is the whole batch. Arrays are of shape (n_columns,).

    `observed` is NaN where the check does not apply. `cause` words the failure of the i-th column.
    """

    check: str
    columns: Sequence[str | None]
    expected: Floats
    observed: Floats
    limit: Floats
    cause: Callable[[int], str]

    @cached_property
    def failed(self) -> Mask:
        return self.observed < self.limit if self.check == "empty" else self.observed > self.limit

    @property
    def failing(self) -> set[str]:
        """The columns that fail."""
        failing = (self.columns[i] for i in np.flatnonzero(self.failed).tolist())
        return {column for column in failing if column is not None}

    def only(self, kept: Callable[[str | None], bool]) -> Measurement:
        """Return the measurement of some columns."""
        is_kept = [kept(column) for column in self.columns]
        return replace(self, observed=np.where(is_kept, self.observed, np.nan))


@dataclass(frozen=True)
class Limits:
    """Limits by column and check; the column None stands for all. NaN turns a check off."""

    given: dict[tuple[str | None, str], float]

    @classmethod
    def of(cls, limits: LimitsArgument | None, columns: Collection[str]) -> Limits:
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
            message = refusal(f"limits[{key!r}]", f"{allowed}, or None", limit)
            if isinstance(limit, bool) or not isinstance(limit, Real | None):
                raise TypeError(message)
            if limit is not None and not low <= float(limit) <= high:
                raise ValueError(message)
            given[column, check] = math.nan if limit is None else float(limit)
        return cls(given)

    def over(self, defaults: Measurement) -> Floats:
        """Return the limits in force: a column's own, else the check's, else the default."""
        if not self.given:
            return defaults.limit
        check = defaults.check
        return np.array(
            [
                self.given.get((column, check), self.given.get((None, check), default))
                for column, default in zip(defaults.columns, defaults.limit, strict=True)
            ]
        )
