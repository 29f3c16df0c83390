"""What a column's values look like whatever their row, read from a fixed number of quantiles."""

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.decimals import grid_steps, has_decimals
from polars_outliers._forest.columns.domain import Domain

N_QUANTILES = 256

_BIN_WIDTH, _N_BINS = 0.2, 40  # on an axis that is logarithmic far from the centre
_MAX_LOG_SPREAD = 0.5
_MIN_ROUND_SHARE = 0.1  # one last digit in ten is a zero


def quantiles_of(values: Floats) -> Floats:
    """Return `N_QUANTILES` of a column's finite values, evenly spaced by rank."""
    ordered = np.sort(values[np.isfinite(values)])
    ranks = (np.arange(N_QUANTILES) + 0.5) * len(ordered) / N_QUANTILES
    return ordered[ranks.astype(np.intp)] if len(ordered) else np.zeros(N_QUANTILES)


class Marginals:
    """Summaries of each checked column, all of shape (n_checked,).

    `std` and `step`, the least distance between repeated values, are in standardized units, and
    `spread` in those of `units`. `decimals` is NaN where values are not rounded, and `round_share`
    is the share of values that need one decimal fewer.
    """

    @np.errstate(all="ignore")
    def __init__(self, quantiles: Floats, units: Domain) -> None:
        self._units, columns = units, np.arange(len(quantiles))[:, None]
        standardized = units.standardized(quantiles)
        self.std = np.maximum(standardized.std(axis=1), 1)
        # On a logarithmic scale half as much again is a large error, whatever the column spans.
        curvature = np.abs(units.curvature[:, 0])
        logarithmic = np.minimum(
            units.transformed(standardized, columns).std(axis=1), _MAX_LOG_SPREAD / curvature
        )
        self.spread = np.where(curvature, logarithmic + 1e-9, self.std)
        steps = grid_steps(quantiles)
        self.decimals = np.where(steps, np.rint(-np.log10(steps)), np.nan)
        is_round = has_decimals(quantiles, self.decimals[:, None] - 1)
        self.round_share = np.maximum(is_round.mean(axis=1), _MIN_ROUND_SHARE)
        self.step = (steps / units.spread[:, 0]).clip(1e-6, 1)

        bins = self._bins(standardized, columns) + columns * _N_BINS
        counts = np.bincount(bins.ravel(), minlength=len(bins) * _N_BINS).reshape(-1, _N_BINS)
        positions = (np.arange(_N_BINS + 1) - _N_BINS / 2 - 0.5) * _BIN_WIDTH
        edges = np.sinh(positions) * self.spread[:, None]
        widths = np.maximum(np.diff(units.untransformed(edges, columns)), self.step[:, None])
        counts[:, [0, -1]] = 0  # these have no outer edge
        self._densities = counts / N_QUANTILES / widths

    def _bins(self, standardized: Floats, columns: Indices) -> Indices:
        position = np.arcsinh(self._units.transformed(standardized, columns) / self.spread[columns])
        return np.rint(position / _BIN_WIDTH + _N_BINS / 2).clip(0, _N_BINS - 1).astype(np.intp)  # type: ignore[no-any-return]

    def density(self, standardized: Floats, columns: Indices) -> Floats:
        """Return a histogram's density at each value."""
        return self._densities[columns, self._bins(standardized, columns)]  # type: ignore[no-any-return]
