"""The rows that rules are sought in, and how often a rule may fail in them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, quantiles, row_hashes
from polars_outliers._forest.columns.decimals import grid_steps

MIN_ROWS = 20
_MAX_WRONG_CELLS = 0.055  # of each column
_MAX_PROBES = 256


@dataclass(frozen=True)
class Dataset:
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
    def of(cls, values: Floats) -> Self:
        """Order and measure the rows. This overwrites `values`."""
        values += 0.0  # no -0.0
        values[~np.isfinite(values)] = np.nan
        values = values.take(np.unique(row_hashes(values), return_index=True)[1], axis=1)
        fullest = np.argsort(np.isnan(values).sum(axis=0), kind="stable")
        probes = values.take(fullest[:_MAX_PROBES], axis=1)
        some = values[:, : 2 * _MAX_PROBES]
        return cls(values, probes, grid_steps(some), *measure(some))


def measure(values: Floats) -> tuple[Floats, Floats]:
    """Return each feature's median and spread. A feature that is mostly 0 has a spread too."""
    centres = quantiles(values, 0.5)
    distances = np.abs(values - centres[:, None])
    return centres, quantiles(np.where(distances > 0, distances, np.nan), 0.7)


def max_breaks(n_terms: float, n_rows: int) -> float:
    """Return the most rows that wrong cells could be expected to break a rule in."""
    expected = n_rows * (1 - (1 - _MAX_WRONG_CELLS) ** n_terms)
    return float(expected + 1.5 * expected**0.5)
