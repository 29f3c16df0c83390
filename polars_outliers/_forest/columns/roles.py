"""Which columns are checked, which predict, and why the others are left alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_outliers._arguments import refusal, warn
from polars_outliers._forest.columns.meanings import Meaning, meaning_of
from polars_outliers._forest.columns.names import Name
from polars_outliers._forest.columns.placeholders import MAYBE_ANSWER, TEXT_CODE
from polars_outliers._forest.columns.profile import Distribution, Profile, Profiles
from polars_outliers._forest.columns.validity import checked_bounds
from polars_outliers._forest.parameters import MIN_ROWS, Bounds, Method
from polars_outliers._frames import Columns, listed, selected_names, series_of
from polars_outliers._types import DATES, NUMBERS, TEXT, kind_of, to_floats

MAX_COLUMNS = 25_000

_NO_CANDIDATE = "nothing to check: no column is a measurement, a label or a date"
_NEARLY_UNIQUE = 0.9
_WORDS_OF_PROSE = 6  # names and titles have fewer
_MIN_CODE_DIGITS = 5  # shorter numbers, such as years and grams, often have one width too
_MAX_STRAY_SHARE = 0.01
_FLAGS = ({0, 1}, {1, 2}, {-1, 1})
_NUMBER = r"[-+\u2212]?\p{Sc}?\s?[-+]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?"
_NUMBER_AS_TYPED = rf"^[(]?{_NUMBER}[%\p{{Sc}})]?$"
_UNIT = r"[\p{L}°\"][\p{L}°/·^%.]{0,11}[23²³]?(\s[a-zCF]{1,6})?"
_CURRENCY = r"[A-Z]{3}\s|USD|EUR|GBP|JPY|CHF|CAD|AUD|INR|CNY|[A-Z]{1,2}\$|(Rs|kr|Fr)\.?"
_NUMBER_WITH_UNIT = rf"^({_NUMBER}{_UNIT}|({_CURRENCY})\s?{_NUMBER})$"
_LABEL = r"(?i)\d(st|nd|rd|th)\b|\d\s?[ap]\.?m\.?$|^0\d|^\d{4}\s?[qh]\d|\d\.\s?\pL|\d\s?(or|and)\s"
_MAX_UNITS = 4  # more are the letters of seats, or the names of months
_MISSING_AS_TYPED = f"(?i)^({TEXT_CODE.pattern}|{MAYBE_ANSWER.pattern})$"


@dataclass(frozen=True)
class Request:
    """What the schema alone settles: which columns may be checked, and which may predict."""

    candidates: list[str]
    predictors: list[str]
    named: bool  # whether `columns` was given
    skip: dict[str, str]  # with the reasons
    keys: tuple[str, ...]  # the columns that tell rows apart or put them in order
    bounds: Bounds

    @classmethod
    def of(
        cls,
        schema: pl.Schema,
        columns: Columns | None,
        predictors: Columns | None,
        skip: Columns | None,
        index: tuple[str, ...],
        method: Method,
        bounds: Bounds | None,
    ) -> Request:
        """Check `columns`, `predictors` and `skip` against the schema."""
        names = () if skip is None else selected_names("skip", skip, schema)
        skipped = dict.fromkeys(names, "in `skip`") | dict.fromkeys(index, "in `index`")
        bounds = checked_bounds(bounds, schema)
        kinds = () if method == "classic" else (NUMBERS, TEXT, *DATES)
        types = "numbers, text, Booleans or dates" if kinds else "numeric under the classic method"
        able = {n for n, t in schema.items() if t.is_numeric() or kind_of(t) in kinds}
        if columns is None:
            chosen = {n for n in able if n in bounds or not _has_key_name(n, schema[n])}
        elif not (chosen := set(selected_names("columns", columns, schema))):
            cause = refusal("columns", "at least one column", columns)
            raise ValueError(f"nothing to check: {cause}")
        if chosen and chosen <= skipped.keys():
            cause = "`index`" if chosen <= {*index} else "`skip`"
            raise ValueError(f"nothing to check: {cause} leaves out {listed(sorted(chosen))}")
        candidates = [name for name in schema if name in chosen and name not in skipped]
        for name in candidates:
            if name not in able:
                raise TypeError(f"`columns` must be {types}, but {name!r} is {schema[name]}")
        chosen_predictors = cs.all() if predictors is None else predictors
        allowed = set(selected_names("predictors", chosen_predictors, schema))
        usable = [name for name, dtype in schema.items() if name in allowed and kind_of(dtype)]
        request = cls(candidates, usable, columns is not None, skipped, index, bounds)
        if not (count := len(request.columns)):
            raise ValueError(_NO_CANDIDATE)
        if count > MAX_COLUMNS:
            raise ValueError(
                f"at most {MAX_COLUMNS:,} columns can take part, got {count:,}; "
                "choose some with `columns` and `predictors`"
            )
        return request

    def __post_init__(self) -> None:
        if unchecked := [name for name in self.bounds if name not in self.candidates]:
            raise ValueError(
                f"`bounds` has {listed(unchecked)}, but only a checked column can have them"
            )

    @property
    def columns(self) -> list[str]:
        """The names of all columns that may take part."""
        return list(dict.fromkeys([*self.candidates, *self.predictors]))


@dataclass(frozen=True)
class Roles:
    """The part that each column plays.

    `checked` has the checked numbers, and `others` the other checked columns with their kinds.
    `drifting` columns, times and keys, move on with each batch; past their known range they say
    nothing about a row. `meanings` has the unchecked numbers that measure nothing.
    """

    checked: list[str]
    others: dict[str, str]
    predictors: list[str]
    drifting: set[str]
    skipped: dict[str, str]
    meanings: dict[str, Meaning]


def assign_roles(sample: pl.DataFrame, profiles: Profiles, request: Request) -> Roles:
    """Decide what is checked from the whole columns, and what can be learnt from the sample."""
    roles = Roles([], {}, [], set(), {}, {})
    candidates, predictors = set(request.candidates), set(request.predictors)
    for name, dtype in sample.schema.items():
        predicts = bool(kind_of(dtype)) and _can_predict(series_of(sample, name))
        reason: str | None = f"of type {dtype.base_type()}"
        if dtype.is_numeric():
            reason, meaning = _skip_reason(name, dtype, profiles[name])
            if request.named or name in request.bounds:
                reason = None if name in candidates else "not in `columns`"
            if reason and meaning:
                roles.meanings[name] = meaning
        elif name in candidates:
            reason = None if request.named else _why_no_label(series_of(sample, name))
        elif kind_of(dtype) == TEXT:
            reason = "text" if predicts else "text that is constant or nearly unique"
        only_predicts = name in predictors and name not in candidates
        in_play = name not in request.skip and (only_predicts or not request.named)
        if dtype == pl.String and in_play and _warn_of_numbers(name, profiles[name], not reason):
            reason = "numbers stored as text"
        if reason := request.skip.get(name, None if name in request.bounds else reason):
            roles.skipped[name] = reason
        elif dtype.is_numeric():
            roles.checked.append(name)
        else:
            roles.others[name] = str(kind_of(dtype))
        is_numeric_key = reason and name in request.keys and dtype.is_numeric()
        if name in roles.meanings or is_numeric_key or dtype.is_temporal():
            roles.drifting.add(name)
        if predicts and name in predictors:
            roles.predictors.append(name)
    if not (roles.checked or roles.others):
        reasons = "; ".join(f"{name!r}: {why}" for name, why in list(roles.skipped.items())[:10])
        raise ValueError(f"{_NO_CANDIDATE} ({reasons})")
    return roles


def measurements(frame: pl.DataFrame) -> list[str]:
    """Return the names of the columns that are checked by default."""
    profiles = Profiles.of(frame.select(cs.numeric()))
    return [n for n, profile in profiles.items() if not _skip_reason(n, frame[n].dtype, profile)[0]]


def _has_key_name(name: str, dtype: pl.DataType) -> bool:
    return dtype.is_integer() and Name.of(name).is_key


def _skip_reason(
    name: str, dtype: pl.DataType, profile: Profile
) -> tuple[str | None, Meaning | None]:
    """Return why a numeric column is not checked by default, if so; and what it stands for."""
    meaning = meaning_of(name, dtype, profile) if profile.n_values else None
    if meaning or _has_key_name(name, dtype):
        return (meaning or Meaning("key")).reason, meaning
    if len(profile.values) <= 2 and not _has_strays(profile):
        return ("no finite values", "constant", "two-valued")[len(profile.values)], None
    return f"fewer than {MIN_ROWS} values" if profile.n_values < MIN_ROWS else None, None


def _has_strays(profile: Profile) -> bool:
    """Tell a constant with a few wrong cells from a column that has two values by design."""
    if len(profile.values) != 2 or set(profile.values.tolist()) in _FLAGS:
        return False
    return bool(profile.counts.min() <= max(1, _MAX_STRAY_SHARE * profile.n_values))


def _why_no_label(sample: pl.Series) -> str | None:
    """Return why a column of text, Booleans or dates is not checked by default, if so."""
    distinct = sample.drop_nulls().unique()
    if len(distinct) < 2:
        return "constant" if len(distinct) else "no values"
    if sample.count() < MIN_ROWS:
        return f"fewer than {MIN_ROWS} values"
    if kind_of(sample.dtype) == TEXT and 2 * len(distinct) > sample.count():
        if distinct.cast(pl.String).str.count_matches(r"\S+").ge(_WORDS_OF_PROSE).mean() > 0.5:  # type: ignore[operator]
            return "free text"
        if len(distinct) > _NEARLY_UNIQUE * sample.count():
            return "nearly unique"
    return None


def _can_predict(sample: pl.Series) -> bool:
    if kind_of(sample.dtype) == TEXT:
        return 1 < sample.drop_nulls().n_unique() <= _NEARLY_UNIQUE * sample.count()
    values = to_floats(sample)
    finite = values[np.isfinite(values)]
    return bool((finite != finite[:1]).any())


def _holds_codes(name: str, typed: pl.Series, cells: Distribution) -> bool:
    """Tell postcodes and the like, which a cast would destroy, from amounts."""
    lengths = typed.str.len_chars().to_numpy()
    width = np.bincount(lengths * typed.str.contains(r"^\d+$").to_numpy(), cells.weights).argmax()
    is_padded = cells.share(typed.str.contains(r"^0\d+$").to_numpy()) > _MAX_STRAY_SHARE
    is_even = width >= _MIN_CODE_DIGITS and cells.share(lengths != width) < _MAX_STRAY_SHARE
    words = Name.of(name)
    return bool(width and (is_padded or words.is_key or (is_even and not words.is_measure)))


def _warn_of_numbers(name: str, profile: Profile, recurs: bool) -> bool:
    """Name a column that a reader left as text for a few cells, its commas or units.

    Return whether to skip it. Values with units that recur are often labels, such as `2 rooms`.
    """
    cells = profile.distribution()
    typed = pl.Series(cells.values.tolist(), dtype=pl.String).str.strip_chars()
    matches = typed.str.contains

    def is_most(marked: pl.Series) -> bool:
        return 2 * cells.share(marked.to_numpy()) > cells.share(~is_missing)

    if not matches(r"\d").any() or _holds_codes(name, typed, cells):
        return False
    is_missing, is_number = matches(_MISSING_AS_TYPED).to_numpy(), matches(_NUMBER_AS_TYPED)
    remedy = "Read it with `null_values=` or `decimal_comma=True`, or cast it"
    if not is_most(is_number):
        has_unit = matches(_NUMBER_WITH_UNIT) & ~matches(_LABEL)
        units = typed.filter(has_unit).str.replace(_NUMBER, "").str.to_lowercase()
        n_usual = units.unique_counts().top_k(_MAX_UNITS).sum()
        if n_usual < max(0.9 * len(units), 3) or not is_most(has_unit | is_number):
            return False
        remedy = "Take the units off, as with `.str.extract`, and cast it"
    example = f", such as {profile.unparsed!r}, which does not parse"
    warn(
        f"{name!r} is not checked as a measurement: it is mostly numbers, but holds text"
        f"{'' if profile.unparsed is None else example}. {remedy}. If these are labels or "
        "codes, cast it to pl.Categorical, which keeps leading zeros."
    )
    return is_most(is_number) or not recurs
