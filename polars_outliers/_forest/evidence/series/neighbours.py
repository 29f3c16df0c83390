"""What the cells before and after a cell in its series say about it.

Each cell gets a level, interpolated from its neighbours, and a spread: how far the neighbours
miss their own levels. At a step, at a peak and across a gap the spread is wide.

A cell takes no part in its own context, and nor does any cell of the same time. Nor do glitches,
which a running median finds first: one wrong cell would otherwise spoil the cells beside it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.evidence.series.ordering import Timeline
from polars_outliers._storage.records import record

_GLITCH = 3  # in usual changes from one point to the next
_REACH = 4  # how many points a window may see on each side
_SIDE = 3  # neighbours on each side
_MISS_WEIGHTS = np.array([0.5, 1, 1, 0.5])[:, None]  # of the two neighbours on each side
_PRIOR_WEIGHT = 1  # of the miss that is usual in the whole column
_LAGS = 2.0 ** np.arange(24)  # in steps
_RANDOM_WALK: Floats = np.sqrt(_LAGS)
_MIN_MISSES = 10  # to measure a lag by
_CHUNK = 8192
_USUAL_CHANGE = 0.75  # the quantile of absolute changes; the median of a sluggish series is 0


class _Track(NamedTuple):
    """Some points of a column in a line, with NaN around each series so that no window leaves it.

    `kept` and `places` are of shape (n_points,). A point that is not kept has the place of the
    next one that is.
    """

    values: Floats
    times: Floats
    kept: Mask
    places: Indices

    @classmethod
    def of(cls, values: Floats, kept: Mask, timeline: Timeline) -> _Track:
        """Line up the kept points, given a value for each point."""
        places = np.cumsum(kept) - kept + _REACH * (timeline.series + 1)
        line, times = np.full((2, places.max(initial=0) + _REACH + 1), np.nan)
        line[places[kept]], times[places[kept]] = values[kept], timeline.times[kept]
        return cls(line, times, kept, places)

    def around(self, points: Indices | slice, reach: int) -> Indices:
        """Return the places of the kept points on both sides, of shape (2 * reach, n_points)."""
        places, lags = self.places[points], np.arange(reach)[:, None]
        return np.vstack([places - reach + lags, places + self.kept[points] + lags])


@record("smoother", "step period usual_change growth weights usual_miss")
@dataclass(frozen=True)
class Smoother:
    """How one column moves in time. Values are in its transformed units.

    `step` is the usual time between points. `period` is a full turn if the values are angles, and
    else 0. `growth` has the error of interpolating from each of `_LAGS` away, over the first's.
    `weights`, of shape (2,), are those of the second and third pairs of neighbours: positive in a
    noisy series, where they average, and negative in a smooth one, where they give its curve.
    """

    step: float
    period: float
    usual_change: float
    growth: Floats
    weights: Floats
    usual_miss: float

    @classmethod
    def fit(cls, values: Floats, timeline: Timeline, period: float) -> Smoother:
        """Measure a column, given a value or NaN for each point."""
        changes = np.diff(_Track.of(values, ~np.isnan(values), timeline).values)
        changes = np.abs(_turned(changes[~np.isnan(changes)], period))
        usual_change = float(np.quantile(changes, _USUAL_CHANGE)) if len(changes) else 0.0
        smoother = cls(timeline.step, period, usual_change, _RANDOM_WALK, np.zeros(2), 1.0)
        track = smoother._sound_track(values, timeline)
        growth = _growth(values[track.kept], timeline.series[track.kept], period)
        smoother = replace(smoother, growth=growth)
        points = np.flatnonzero(track.kept)
        inner, outer, gap, _ = smoother._window(track, points, timeline)
        misses = _turned(values[points] - inner, period)
        known = ~np.isnan(misses)
        if not known.any():
            return smoother
        outer, misses, gap = outer[:, known], misses[known], gap[known]
        gram = np.einsum("ar,br->ab", outer, outer)
        gram += (gram.trace() / len(misses) + 1e-18) * np.eye(2)
        weights = np.linalg.solve(gram, np.einsum("ar,r->a", outer, misses))
        return replace(smoother, weights=weights, usual_miss=float(np.abs(misses / gap).mean()))

    def context(self, values: Floats, timeline: Timeline) -> Floats:
        """Return each point's level and spread, of shape (2, n_points); NaN if it is alone."""
        track, context = self._sound_track(values, timeline), np.empty((2, len(values)))
        for points in slices(len(values), _CHUNK):
            inner, outer, gap, miss = self._window(track, points, timeline)
            level = inner + self.weights[0] * outer[0] + self.weights[1] * outer[1]
            # Of the ways to write an angle, the cell is judged by the one nearest to it.
            level = _either(_nearest(level, values[points], self.period), level)
            # However long the gap, a value is no less certain than the column is wide.
            context[:, points] = level, np.minimum(miss * gap, np.maximum(miss, 1))
        return context

    def _sound_track(self, values: Floats, timeline: Timeline) -> _Track:
        """Line up the points that are not glitches."""
        track = _Track.of(values, ~np.isnan(values), timeline)
        sound = track.kept.copy()
        for points in slices(len(values), _CHUNK):
            centre = values[points]
            beside = _nearest(track.values[track.around(points, 2)], centre, self.period)
            departure = np.abs(centre - _median_of_five(centre, beside))
            odd = np.flatnonzero(departure > _GLITCH * self.usual_change)
            nearby = np.diff(track.values[track.around(points.start + odd, _REACH)], axis=0)
            nearby = np.abs(_turned(nearby, self.period))
            # One side that never rests excuses a point, or the start of a flood would be a glitch.
            # The least of three changes is half a usual one, and another glitch cannot raise it.
            least = np.fmax(nearby[: _REACH - 1].min(axis=0), nearby[_REACH:].min(axis=0))
            sound[points.start + odd] = departure[odd] <= 2 * _GLITCH * least
        return _Track.of(values, sound, timeline)

    def _window(
        self, track: _Track, points: Indices | slice, timeline: Timeline
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return what the neighbours of some points say.

        That is the level between the nearest two; how those between the second and third pairs
        differ from it; the factor that the gap puts on its error; and that error over one step.
        """
        places = track.around(points, _SIDE)
        values, times = track.values[places], track.times[places] - timeline.times[points]
        times /= self.step
        values = _nearest(values, _either(values[_SIDE - 1], values[_SIDE]), self.period)
        before, after = slice(_SIDE - 1, None, -1), slice(_SIDE, None)
        levels = _between(values[before], -times[before], values[after], times[after])
        outer = np.where(np.isnan(values[before] + values[after]), 0, levels - levels[0])[1:]
        steps = np.diff(times, axis=0)
        misses = values[1:-1] - _between(values[:-2], steps[:-1], values[2:], steps[1:])
        misses /= self._gap_factor(steps[:-1], steps[1:])
        known = ~np.isnan(misses)
        squares = (_MISS_WEIGHTS * np.where(known, misses, 0) ** 2).sum(axis=0)
        weight = (_MISS_WEIGHTS * known).sum(axis=0) + _PRIOR_WEIGHT
        miss = np.sqrt((squares + _PRIOR_WEIGHT * self.usual_miss**2) / weight)
        # The outer pairs refine the level; across a step they would only spoil it.
        limit = 2 * self.usual_change + np.nan_to_num(np.abs(values[_SIDE] - values[_SIDE - 1]))
        outer = outer.clip(-limit, limit)
        return levels[0], outer, self._gap_factor(-times[_SIDE - 1], times[_SIDE]), miss

    def _gap_factor(self, since: Floats, until: Floats) -> Floats:
        """Return the error of `_between`, relative to that with a step on each side."""
        steps = _either(since * until / (since + until), np.fmin(since, until))
        return np.interp(2 * steps, _LAGS, self.growth)  # type: ignore[no-any-return]


def _growth(values: Floats, series: Indices, period: float) -> Floats:
    """Return `Smoother.growth`. Past the length of the series, it is that of a random walk."""
    points, misses = np.arange(len(values)), []
    for lag in _LAGS.astype(np.intp):
        points = points[(points >= lag) & (points < len(values) - lag)]
        points = points[series[points - lag] == series[points + lag]]
        if len(points) < _MIN_MISSES:
            break
        sides = _turned(values[[points - lag, points + lag]] - values[points], period)
        misses.append(np.abs(sides.sum(axis=0)).mean())
    if not misses or not misses[0]:
        return _RANDOM_WALK
    # A gap need not last a whole number of seasons, so the dips at those are not trusted.
    measured = np.maximum.accumulate(misses) / misses[0]
    beyond = measured[-1] * _RANDOM_WALK[1 : len(_LAGS) - len(measured) + 1]
    return np.append(measured, beyond)


def _turned(changes: Floats, period: float) -> Floats:
    """Take changes of an angle the short way round."""
    return changes - period * np.rint(changes / period) if period else changes


def _nearest(values: Floats, reference: Floats, period: float) -> Floats:
    """Add whole turns to angles, to bring them nearest to the reference."""
    return reference + _turned(values - reference, period) if period else values


def _between(before: Floats, since: Floats, after: Floats, until: Floats) -> Floats:
    """Interpolate in time, or take the one side that there is."""
    return _either(before + (after - before) * (since / (since + until)), np.fmin(before, after))


def _either(values: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def _median_of_five(centre: Floats, beside: Floats) -> Floats:
    """Return the running median, which follows steps, and peaks three points wide.

    `beside` is of shape (4, n_points). Near the end of a series, the points that there are stand
    in for those that are not.
    """
    before, after = _either(beside[:2], beside[1]), _either(beside[2:], beside[2])
    before, after = _either(before, after), _either(after, before)
    lower = np.maximum(before.min(axis=0), after.min(axis=0))
    upper = np.minimum(before.max(axis=0), after.max(axis=0))
    return centre.clip(np.minimum(lower, upper), np.maximum(lower, upper))
