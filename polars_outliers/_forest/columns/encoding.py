"""Frames as matrices, the same way for reference data and for new data."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.calendar import CalendarFeature, calendar_of
from polars_outliers._forest.columns.domain import fit_domain
from polars_outliers._forest.columns.matrix import UNSEEN
from polars_outliers._forest.columns.roles import Roles
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import NUMBERS, TEXT, kind_of, to_floats

_MAX_AGE = 2  # or a stray date or key would excuse anything in its row
_DRIFT_MARGIN = 0.05  # of the known range; a sample seldom holds the very first and last value


@record("number_feature", "name kind known")
@dataclass(frozen=True)
class NumberFeature:
    """A column of numbers or times. Outside `known`, if it is set, a value counts as missing."""

    name: str
    kind: str
    known: list[float] | None

    def encode(self, frame: pl.DataFrame) -> Floats:
        """Return floats, with NaN for missing values."""
        values = to_floats(series_of(frame, self.name))
        if self.known is None:
            return values
        return np.where((values < self.known[0]) | (values > self.known[1]), np.nan, values)


@record("category_feature", "name levels")
@dataclass(frozen=True)
class CategoryFeature:
    """A column of text. Levels are kept by name, as Categorical codes differ between processes."""

    name: str
    levels: list[str]
    kind: ClassVar[str] = TEXT

    @cached_property
    def _enum(self) -> pl.Enum:
        return pl.Enum(self.levels)

    def encode(self, frame: pl.DataFrame) -> Indices:
        """Return each value's level, one past the last for null, and `UNSEEN` for a new one."""
        series, unknown = series_of(frame, self.name), len(self.levels)
        if series.null_count() == len(series):
            return np.full(len(series), unknown)
        codes = series.cast(pl.String).cast(self._enum, strict=False).to_physical().to_numpy()
        levels: Indices = np.fmax(codes, np.intp(UNSEEN)).astype(np.intp)  # in place of NaN
        if series.has_nulls():
            levels[series.is_null().to_numpy()] = unknown
        return levels


@record("encoding", "numbers categories n_checked")
@dataclass(frozen=True)
class Encoding:
    """The features of a model. The first `n_checked` numbers are the checked columns."""

    numbers: list[NumberFeature]
    categories: list[CategoryFeature | CalendarFeature]
    n_checked: int

    @classmethod
    def of(cls, sample: pl.DataFrame, roles: Roles, mended: pl.DataFrame) -> Encoding:
        """Learn a sample's levels both as it came and once it is `mended`, and then its ranges."""
        encoding = cls([], [], len(roles.checked))
        calendar: list[CalendarFeature] = []
        for name in dict.fromkeys([*roles.checked, *roles.predictors]):
            series = series_of(sample, name)
            kind, known = kind_of(series.dtype) or NUMBERS, None
            if kind == TEXT:
                both = series.cast(pl.String).append(series_of(mended, name).cast(pl.String))
                levels = both.drop_nulls().unique().sort().to_list()
                encoding.categories.append(CategoryFeature(name, levels))
                continue
            if name in roles.drifting:
                series = series_of(mended, name)
                values = to_floats(series)
                if kind != NUMBERS:  # a stray date spans nothing, but a far key may be a true one
                    domain = fit_domain(values[None])
                    values = values[~domain.is_extreme(domain.standardized(values[None]))[0]]
                low, high = float(np.nanmin(values)), float(np.nanmax(values))
                known = [low - _DRIFT_MARGIN * (high - low), high + _DRIFT_MARGIN * (high - low)]
                calendar += calendar_of(name, series, roles.meanings.get(name))
            encoding.numbers.append(NumberFeature(name, kind, known))
        encoding.categories.extend(calendar)
        return encoding

    @property
    def checked(self) -> list[str]:
        return [feature.name for feature in self.numbers[: self.n_checked]]

    @property
    def texts(self) -> list[CategoryFeature]:
        """The categories that are columns of text. They come before those of the calendar."""
        return [feature for feature in self.categories if isinstance(feature, CategoryFeature)]

    @property
    def kinds(self) -> dict[str, str]:
        """What new data must hold, by column name."""
        return {f.name: f.kind for f in self.numbers} | {f.name: f.kind for f in self.categories}

    def ages(self, frame: pl.DataFrame) -> dict[int, Floats]:
        """Return how far the times and keys that leave their known range do, in widths of it."""
        ages = {}
        for index, feature in enumerate(self.numbers):
            if feature.known:
                (low, high), values = feature.known, to_floats(series_of(frame, feature.name))
                if (past := np.fmax(np.maximum(low - values, values - high), 0)).any():
                    ages[index] = np.minimum(past / (high - low), _MAX_AGE)
        return ages

    def encode(self, frame: pl.DataFrame) -> tuple[Floats, Indices]:
        """Return the numbers and the category codes, of shape (n_features, n_rows)."""
        numbers = np.empty((len(self.numbers), frame.height))
        codes = np.empty((len(self.categories), frame.height), np.intp)
        for row, number in zip(numbers, self.numbers, strict=True):
            row[:] = number.encode(frame)
        for levels, category in zip(codes, self.categories, strict=True):
            levels[:] = category.encode(frame)
        return numbers, codes
