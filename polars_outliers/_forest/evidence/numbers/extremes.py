"""How far out a value must lie to be absurd beside all the others of its column.

A column's largest values show how fast its tail thins: Hill (1975), "A simple general approach to
inference about the tail of a distribution", The Annals of Statistics 3(5).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.columns.domain import Domain
from polars_outliers._storage.records import record

_GAP = 20  # times as far from the centre as all the others
_TAIL_VALUES, _TAIL_GAPS = 10, 7  # a true tail leaves so wide a gap once in e to this power
_MOST_ABSURD = 50
_MIN_VALUES = 200  # a shorter column may well hold one giant, as a list of islands does


@record("extremes", "limits n_past")
@dataclass(frozen=True)
class Extremes:
    """Past `limits`, in standardized units, a value is absurd. Both are of shape (n_checked,).

    `n_past` counts such values in the reference data, or is NaN if that is too short to tell.
    """

    limits: Floats
    n_past: Floats

    @classmethod
    def of(cls, standardized: Floats, domain: Domain) -> Self:
        """Measure the checked columns, of shape (n_checked, n_rows)."""
        n_top = min(_MOST_ABSURD + _TAIL_VALUES + 1, standardized.shape[1])
        top = -np.sort(np.partition(-np.abs(np.nan_to_num(standardized)), n_top - 1)[:, :n_top])
        logs = np.log(np.pad(top, [(0, 0), (0, _TAIL_VALUES + 1)]))
        tails = np.lib.stride_tricks.sliding_window_view(logs, _TAIL_VALUES + 1, axis=1)
        gaps = _TAIL_GAPS * (tails[..., :-1].mean(axis=2) - tails[..., -1])
        limits = np.exp(tails[..., 0] + np.maximum(gaps, np.log(_GAP)))
        # Where few values leave the centre, only its own size gives a measure.
        sizes = np.where(domain.centre, np.abs(domain.centre / domain.spread), np.inf)
        limits = np.where(
            np.isfinite(limits), limits, _GAP * np.maximum(sizes, np.exp(tails[..., 0]))
        )
        is_cut = np.insert(top >= limits[:, 1:], 0, True, axis=1)[:, : _MOST_ABSURD + 1]
        is_cut[:, 1:] &= top[:, : is_cut.shape[1] - 1] > domain.extreme
        n_past = is_cut.shape[1] - 1 - is_cut[:, ::-1].argmax(axis=1)
        is_long = np.count_nonzero(~np.isnan(standardized), axis=1) >= _MIN_VALUES
        return cls(limits[np.arange(len(top)), n_past], np.where(is_long, n_past, np.nan))
