"""The rows that rules are sought in, and how often a rule may fail in them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Mask, quantiles, row_hashes, slices
from polars_outliers._forest.columns.decimals import grid_steps

MIN_ROWS = 20
SMALL = 0.2  # of a spread
_MAX_WRONG_CELLS = 0.055  # of each column
_MAX_PROBES = 256


@dataclass(frozen=True)
class Table:
    """Distinct rows, in an order that their values alone decide.

    `values` is of shape (n_features, n_rows), with NaN for what is absent or infinite. `probes` has
    its most complete rows, for a first look. The rest are of shape (n_features,): the decimal grid,
    the median, and the usual distance from it among the values that differ.
    """

    values: Floats
    probes: Floats
    steps: Floats
    centres: Floats
    spreads: Floats

    @classmethod
    def of(cls, values: Floats) -> Table:
        """Order and measure the rows. This overwrites `values`."""
        values += 0.0  # no -0.0
        values[~np.isfinite(values)] = np.nan
        values = values.take(np.unique(row_hashes(values), return_index=True)[1], axis=1)
        fullest = np.argsort(np.isnan(values).sum(axis=0), kind="stable")
        probes = values.take(fullest[:_MAX_PROBES], axis=1)
        some = values[:, : 2 * _MAX_PROBES]
        blocks = [
            (grid_steps(some[b]), *centres_and_spreads(some[b])) for b in slices(len(some), 256)
        ]
        return cls(values, probes, *map(np.concatenate, zip(*blocks, strict=True)))


def centres_and_spreads(values: Floats) -> tuple[Floats, Floats]:
    """Return each feature's median and spread. A feature that is mostly 0 has a spread too."""
    centres = quantiles(values, 0.5)
    distances = np.abs(values - centres[:, None])
    return centres, quantiles(np.where(distances > 0, distances, np.nan), 0.7)


def max_breaks(n_terms: float, n_rows: int) -> float:
    """Return the most rows that wrong cells could be expected to break a rule in."""
    expected = n_rows * (1 - (1 - _MAX_WRONG_CELLS) ** n_terms)
    return float(expected + 1.5 * expected**0.5)


def are_errors(gaps: Floats, n_small: int, n_terms: int, n_rows: int) -> bool:
    """Tell whether wrong cells can account for the signed `gaps` of the rows that break a rule.

    Breaks that are many and small, or many and all one way, are true to life, as discounts are.
    """
    one_way = abs(count(gaps > 0) - count(gaps < 0))
    return (
        len(gaps) <= max_breaks(n_terms, n_rows)
        and one_way <= max_breaks(max(n_terms - 2, 1), n_rows)
        and n_small <= max_breaks(0.8, n_rows)
    )


def count(mask: Mask) -> int:
    """Return the number of marked items."""
    return int(np.count_nonzero(mask))
