"""Which columns move with time, and how far they may have gone by the time of a batch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, quantiles
from polars_outliers._forest.check.limits import STANDARD_ERRORS
from polars_outliers._frames import series_of
from polars_outliers._storage.records import record
from polars_outliers._types import nullable, to_floats

_SLOTS = 40  # of time, with as many rows each
_MAX_WALK = np.log(1.5)  # any more, beyond the trend, could hide a change of unit


@record("drift", "name time span is_ratio levels")
@dataclass(frozen=True)
class Drift:
    """A column's median in each slot of the `span` of a `time`; in logarithms if it `is_ratio`."""

    name: str
    time: str
    span: Floats
    is_ratio: bool
    levels: Floats

    @classmethod
    def find(cls, columns: dict[str, Floats], time: str, times: Floats) -> Iterator[Self]:
        """Yield the columns whose steps are too small beside their spread for them to be noise."""
        order = np.argsort(times)[: np.isfinite(times).sum()]
        cuts = np.unique(times[order].searchsorted(times[order][:: len(order) // _SLOTS + 1]))
        for name, values in columns.items() if len(order) else ():
            levels = np.array([quantiles(v, 1 / 2) for v in np.split(values[order], cuts[1:])])
            levels = levels[np.isfinite(levels)]
            is_ratio = bool((levels > 0).all())
            levels = np.log(levels) if is_ratio else levels
            # For noise, von Neumann's ratio is 2, with a standard error of 2 / sqrt(n).
            n, squared_steps = len(levels), np.diff(levels) ** 2
            if n > 1 and squared_steps.mean() < (2 - 4 / n**0.5) * levels.var():
                yield cls(name, time, times[order[[0, -1]]], is_ratio, levels)

    def undone(self, sample: pl.DataFrame) -> dict[str, pl.Series]:
        """Return the column moved back towards its known levels, unless it is within them.

        It may have gone on at twice its trend, and strayed as a random walk of its steps would.
        """
        values, times = (to_floats(series_of(sample, name)) for name in (self.name, self.time))
        level, time, steps = quantiles(values, 1 / 2), quantiles(times, 1 / 2), np.diff(self.levels)
        level = np.log(level) if self.is_ratio else level
        ahead = (time - np.clip(time, *self.span)) / np.ptp(self.span)
        most = _MAX_WALK if self.is_ratio else np.ptp(self.levels) / 2
        walk = np.minimum(STANDARD_ERRORS * np.sqrt(abs(ahead) * steps @ steps), most)
        down, up = sorted([0, 2 * steps.sum() * ahead])
        beyond = level - np.clip(level, self.levels.min(), self.levels.max())
        move = np.clip(beyond, down - walk, up + walk)
        back = values / np.exp(move) if self.is_ratio else values - move
        return {self.name: nullable(back)} if abs(move) > 0 else {}
