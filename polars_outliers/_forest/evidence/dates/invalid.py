"""Dates that are no values of their column: the zeros of calendars, and those out of bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, quantiles
from polars_outliers._forest.evidence.dates import days as dates
from polars_outliers._forest.evidence.proposals import CERTAIN, Proposals
from polars_outliers._forest.evidence.source import Evidence, Table, Training, surprises
from polars_outliers._forest.learners.slips import NO_SLIP, PLACEHOLDER
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record

_NEW_YEARS = "0000 0001 0100 1000 1600 1601 1700 1753 1800 1900 1901 1904 1960 1970 1980 2000"
_OTHER_ZEROS = "1111-11-11 1582-10-14 1582-10-15 1677-09-21 1899-12-30 1899-12-31"
_EPOCHS = np.sort(np.array(f"{_NEW_YEARS} {_OTHER_ZEROS}".split(), "M8[D]").astype(float))
_N_STRAYS = 2  # other wrong dates, which may lie near a placeholder
_GAP_STEPS = 20  # a wide gap is this many usual steps between dates, and at least a year
_TAIL = 0.01  # the share of dates that may come before a placeholder
_COMMON = 10  # times the rows of any other day
_SURE, _DOUBTFUL = 9.0, 0.0  # log odds


def ends_of(bounds: tuple[Any, Any] | None) -> Floats:
    """Return a column's bounds in days. An open end is NaN."""
    return np.concatenate([dates.exact_days(pl.Series([end])) for end in bounds or (None, None)])


def is_outside(days: Floats, ends: Floats) -> Mask:
    """Mark the dates that bounds rule out."""
    return (days < ends[0]) | (days > ends[1])  # type: ignore[no-any-return]


def _epochs(days: Floats) -> Indices:
    """Return the place of the epoch that each date is in some time zone, or -1."""
    places = _EPOCHS.searchsorted(days - 1, "right").clip(max=len(_EPOCHS) - 1)
    return np.where(np.abs(days - _EPOCHS[places]) < 1, places, -1)


def _log_odds(days: Floats) -> Floats:
    """Take an epoch for a placeholder if it lies before a wide gap, and suspect a common one."""
    epochs = _epochs(days)
    plain = np.floor(days[(epochs < 0) & ~np.isnan(days)])
    distinct, counts = np.unique(plain, return_counts=True)
    if len(distinct) <= _N_STRAYS or dates.turns_year(distinct).mean() > 0.5:  # or they are years
        is_apart = quantiles(plain, 0) - 100 * dates.YEAR_DAYS > _EPOCHS
    else:
        gaps = np.sort(np.abs(distinct - _EPOCHS[:, None]))[:, _N_STRAYS]
        is_apart = gaps > max(dates.YEAR_DAYS, _GAP_STEPS * np.median(np.diff(distinct)))
        is_apart &= quantiles(plain, _TAIL) > _EPOCHS
    sizes = np.bincount(epochs + 1, minlength=len(_EPOCHS) + 1)[1:]
    is_common = (sizes > _COMMON * counts.max(initial=0)) & (len(distinct) > _COMMON)
    return np.append(np.select([is_apart, is_common], [_SURE, _DOUBTFUL], -np.inf), -np.inf)


@record("invalid_dates", "names log_odds bounds")
@dataclass(frozen=True, eq=False)
class InvalidDates:
    """For each column, the log odds that each epoch is a placeholder, and its bounds."""

    needs_context: ClassVar[bool] = False

    names: list[str]
    log_odds: list[Floats]
    bounds: list[Floats]

    @classmethod
    def fit(cls, table: Table, training: Training) -> tuple[InvalidDates, Evidence]:
        """Measure each column of dates."""
        names = [name for name in table.columns if table.frame[name].dtype.is_temporal()]
        odds = [_log_odds(dates.days_of(series_of(table.frame, n)[training.rows])) for n in names]
        source = cls(names, odds, [ends_of(training.bounds.get(name)) for name in names])
        return source, source.examine(table)

    def examine(self, table: Table) -> Evidence:
        """Propose null. The date's own model may find a slip to undo instead."""
        scores, lines = {}, []
        for name, of_epochs, ends in zip(self.names, self.log_odds, self.bounds, strict=True):
            epochs = _epochs(days := dates.exact_days(series_of(table.frame, name)))
            odds = np.where(is_outside(days, ends), CERTAIN, of_epochs[epochs])
            rows, scores[name] = np.flatnonzero(odds > -np.inf), surprises(odds)
            causes, column = np.where(epochs[rows] < 0, NO_SLIP, PLACEHOLDER), table.columns[name]
            is_sure = odds[rows] >= _SURE
            lines.append(Proposals.of(rows, column, odds[rows], causes, None, is_sure=is_sure))
        return Evidence(scores, Proposals.join(lines), {})
