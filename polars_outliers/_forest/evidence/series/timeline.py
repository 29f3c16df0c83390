"""Rows as points in time, and one column's values along them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask, thinned

REACH = 4  # how many points a window may see on each side
_BLOCK = 1024  # points


@dataclass(frozen=True)
class Timeline:
    """The order of a table's rows. The rows of one series that share a time are one point.

    `rows` lists the rows that have a time, by series and then by time, and `points` has the point
    of each. `series`, counted from 0, and `times` are of shape (n_points,).
    """

    rows: Indices
    points: Indices
    series: Indices
    times: Floats

    @cached_property
    def step(self) -> float:
        """The median time from one point of a series to the next."""
        steps = np.diff(self.times)[np.diff(self.series) == 0]
        return float(np.median(steps)) if len(steps) else 1.0

    def thinned(self, most: int) -> Timeline:
        """Keep about `most` points, in blocks that are spread over all series."""
        blocks = np.arange(len(self.times)) // _BLOCK
        chosen = thinned(np.arange(blocks.max(initial=0) + 1), most // _BLOCK)
        kept = np.isin(blocks, chosen)
        # A series is cut in two where points were left out.
        series = np.cumsum(np.diff((self.series + np.cumsum(~kept))[kept], prepend=0) > 0)
        rows = kept[self.points]
        points = (np.cumsum(kept) - 1)[self.points[rows]]
        return Timeline(self.rows[rows], points, series, self.times[kept])

    def at_points(self, values: Floats) -> Floats:
        """Return the median of each point's rows, given a value or NaN for each of `rows`."""
        if len(values) == len(self.times):
            return values
        rows = pl.DataFrame({"point": self.points, "value": values}, nan_to_null=True)
        medians = rows.set_sorted("point").group_by("point", maintain_order=True).median()
        return medians["value"].to_numpy(writable=True)


@dataclass(frozen=True)
class Track:
    """Some points of a column in a line, with NaN around each series so that no window leaves it.

    `kept` and `places` are of shape (n_points,). A point that is not kept has the place of the
    next one that is.
    """

    values: Floats
    times: Floats
    kept: Mask
    places: Indices

    @classmethod
    def of(cls, values: Floats, kept: Mask, timeline: Timeline) -> Track:
        """Line up the kept points, given a value for each point."""
        places = np.cumsum(kept) - kept + REACH * (timeline.series + 1)
        line, times = np.full((2, places.max(initial=0) + REACH + 1), np.nan)
        line[places[kept]], times[places[kept]] = values[kept], timeline.times[kept]
        return cls(line, times, kept, places)

    def around(self, points: Indices | slice, reach: int) -> Indices:
        """Return the places of the kept points on both sides, of shape (2 * reach, n_points)."""
        places, lags = self.places[points], np.arange(reach)[:, None]
        return np.vstack([places - reach + lags, places + self.kept[points] + lags])
