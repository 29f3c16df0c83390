"""Which columns are checked, which predict, and why the others are left alone."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arguments import refusal, warn
from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.parameters import MIN_ROWS
from polars_outliers._frames import Columns, selected_names, series_of
from polars_outliers._types import TEXT, kind_of, to_floats

MAX_COLUMNS = 2_000

_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(id|key|code|zip|zipcode|postcode))\s*$|[a-z0-9](Id|ID|Key|Code)$|^(?i:id)[\W_]"
)
_NEARLY_UNIQUE = 0.9
_NUMBER_AS_TYPED = r"^[(]?[-+\u2212]?\p{Sc}?\s?[-+]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[%\p{Sc})]?$"
_MISSING_AS_TYPED = (
    r"(?i)^(|#?n/?a|n\.a\.|nan|null|none|nil|missing|unknown|\\n|[-\u2013\u2014.?]+|#\S+[!?])$"
)


@dataclass(frozen=True)
class Request:
    """What the schema alone settles: which columns may be checked, and which may predict."""

    candidates: list[str]
    predictors: list[str]
    named: bool

    @classmethod
    def of(cls, schema: pl.Schema, columns: Columns | None, predictors: Columns | None) -> Request:
        """Check `columns` and `predictors` against the schema."""
        if columns is None:
            candidates = [
                n for n, t in schema.items() if t.is_numeric() and not _has_key_name(n, t)
            ]
        else:
            chosen = set(selected_names("columns", columns, schema))
            candidates = [name for name in schema if name in chosen]
            if not candidates:
                raise ValueError(
                    "nothing to check: " + refusal("columns", "at least one column", columns)
                )
        for name in candidates:
            if not schema[name].is_numeric():
                raise TypeError(f"`columns` must be numeric, but {name!r} is {schema[name]}")
        allowed = set(
            schema if predictors is None else selected_names("predictors", predictors, schema)
        )
        usable = [name for name, dtype in schema.items() if name in allowed and kind_of(dtype)]
        if (count := len({*candidates, *usable})) > MAX_COLUMNS:
            raise ValueError(
                f"at most {MAX_COLUMNS:,} columns can take part, got {count:,}; "
                "choose some with `columns` and `predictors`"
            )
        return cls(candidates, usable, columns is not None)


@dataclass(frozen=True)
class Roles:
    """The part that each column plays.

    `drifting` columns, times and keys, move on with each batch; past their known range they say
    nothing about a row.
    """

    checked: list[str]
    predictors: list[str]
    drifting: list[str]
    skipped: dict[str, str]


def assign_roles(
    sample: pl.DataFrame, rows: Indices, request: Request, whole: pl.DataFrame
) -> Roles:
    """Decide from a sample, which holds these rows of the data. Warnings quote from `whole`."""
    roles = Roles([], [], [], {})
    candidates, predictors = set(request.candidates), set(request.predictors)
    for name, dtype in sample.schema.items():
        series, reason, predicts, is_key = series_of(sample, name), None, False, False
        if kind_of(dtype) == TEXT:
            count = series.drop_nulls().n_unique()
            predicts = 1 < count <= _NEARLY_UNIQUE * series.count()
            reason = "text" if predicts else "text that is constant or nearly unique"
            in_play = name in predictors or not request.named
            if dtype == pl.String and in_play and _is_mostly_numbers(series):
                _warn_of_text(name, series_of(whole, name))
                reason = "numbers stored as text"
        elif kind_of(dtype):
            values = to_floats(series)
            finite = values[np.isfinite(values)]
            count = len(np.unique(finite))
            is_key = _has_key_name(name, dtype) or (
                dtype.is_integer() and _counts_rows(values, rows, count)
            )
            predicts, reason = count > 1, _reason_to_skip(len(finite), count, is_key)
        if not dtype.is_numeric():
            reason = reason if kind_of(dtype) == TEXT else f"of type {dtype.base_type()}"
        elif request.named:
            reason = None if name in candidates else "not in `columns`"
        if reason is None:
            roles.checked.append(name)
        else:
            roles.skipped[name] = reason
            if is_key or dtype.is_temporal():
                roles.drifting.append(name)
        if predicts and name in predictors:
            roles.predictors.append(name)
    if not roles.checked:
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(roles.skipped.items())[:10])
        raise ValueError(f"nothing to check: no column is a numeric measurement ({reasons})")
    return roles


def _reason_to_skip(n_values: int, n_distinct: int, is_key: bool) -> str | None:
    if is_key:
        return "integer key"
    if n_distinct <= 2:
        return ("no finite values", "constant", "two-valued")[n_distinct]
    return f"fewer than {MIN_ROWS} values" if n_values < MIN_ROWS else None


def _has_key_name(name: str, dtype: pl.DataType) -> bool:
    return dtype.is_integer() and _KEY_NAME.search(name) is not None


def _counts_rows(values: Floats, rows: Indices, n_distinct: int) -> bool:
    """Tell a row counter, even one that was filtered or shuffled, from a measurement."""
    if n_distinct < len(values):
        return False
    steps = np.diff(values) / np.diff(rows)
    width = np.ptp(values) + 1
    if (steps == steps[0]).all() or width == len(values):
        return True
    too_many_for_chance = len(values) ** 2 > 20 * width
    return bool(width < 10 * (rows[-1] + 1) and (too_many_for_chance or (steps > 0).all()))


def _is_mostly_numbers(text: pl.Series) -> bool:
    """Spot a column that a reader left as text for a few cells, or for its decimal commas."""
    typed = text.drop_nulls().str.strip_chars()
    n_numbers = int(typed.str.contains(_NUMBER_AS_TYPED).sum())
    return n_numbers > 0 and 2 * n_numbers > (~typed.str.contains(_MISSING_AS_TYPED)).sum()


def _warn_of_text(name: str, text: pl.Series) -> None:
    unparsed = text.filter(text.cast(pl.Float64, strict=False).is_null()).drop_nulls()
    example = f", such as {unparsed[0]!r}, which does not parse" if len(unparsed) else ""
    warn(
        f"{name!r} is not checked: it is mostly numbers, but holds text{example}. Read it with "
        "`null_values=` or `decimal_comma=True`, or cast it. If these are labels, cast it to "
        "pl.Categorical."
    )
