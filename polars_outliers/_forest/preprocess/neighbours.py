"""What the cells before and after a cell in its series say about it.

Each cell gets a level, interpolated from its neighbours, and a spread: how far the neighbours
miss their own levels. At a step, at a peak and across a gap the spread is wide.

A cell takes no part in its own context, and nor does any cell of the same time. Nor do glitches,
which a running median finds first: one wrong cell would otherwise spoil the cells beside it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, slices, thinned
from polars_outliers._forest.preprocess.timeline import REACH, Timeline, Track
from polars_outliers._storage.records import record

_GLITCH = 3  # in usual changes from one point to the next
_SIDE = 3  # neighbours on each side
_MISS_WEIGHTS = np.array([0.5, 1, 1, 0.5])[:, None]  # of the two neighbours on each side
_PRIOR_WEIGHT = 1  # of the miss that is usual in the whole column
_FIT_POINTS = 20_000
_CHUNK = 8192


@record("smoother", "step usual_change hurst weights usual_miss")
@dataclass(frozen=True)
class Smoother:
    """How one column moves in time. Values are in its transformed units.

    `step` is the usual time between points. A change over `t` steps grows as `t ** hurst`.
    `weights`, of shape (2,), are those of the second and third pairs of neighbours: positive in a
    noisy series, where they average, and negative in a smooth one, where they give its curve.
    """

    step: float
    usual_change: float
    hurst: float
    weights: Floats
    usual_miss: float

    @classmethod
    def fit(cls, values: Floats, timeline: Timeline) -> Smoother:
        """Measure a column, given a value or NaN for each point."""
        changes = Track.of(values, ~np.isnan(values), timeline).changes()
        usual_change = float(np.quantile(changes, 0.75)) if len(changes) else 0.0
        smoother = cls(timeline.step, usual_change, 0.5, np.zeros(2), 1.0)
        track = smoother._sound_track(values, timeline)
        near, far = track.changes(), track.changes(REACH)
        if near.any() and far.any():
            hurst = np.log(far.mean() / near.mean()) / np.log(REACH)
            smoother = replace(smoother, hurst=float(np.clip(hurst, 0, 1)))
        points = thinned(np.flatnonzero(track.kept), _FIT_POINTS)
        inner, outer, gap, _ = smoother._window(track, points, timeline)
        misses = values[points] - inner
        known = ~np.isnan(misses)
        if not known.any():
            return smoother
        outer, misses, gap = outer[:, known], misses[known], gap[known]
        # Steps are few but large, and would set the weights alone.
        sizes = np.abs(outer).sum(axis=0)
        damped = outer / np.maximum(sizes, np.quantile(sizes, 0.9) + 1e-9) ** 2
        gram = np.einsum("ar,br->ab", damped, outer) + np.eye(2)
        weights = np.linalg.solve(gram, np.einsum("ar,r->a", damped, misses))
        return replace(smoother, weights=weights, usual_miss=float(np.abs(misses / gap).mean()))

    def context(self, values: Floats, timeline: Timeline) -> Floats:
        """Return each point's level and spread, of shape (2, n_points); NaN if it is alone."""
        track, context = self._sound_track(values, timeline), np.empty((2, len(values)))
        for points in slices(len(values), _CHUNK):
            inner, outer, gap, miss = self._window(track, points, timeline)
            level = inner + self.weights[0] * outer[0] + self.weights[1] * outer[1]
            # However long the gap, a value is no less certain than the column is wide.
            context[:, points] = level, np.minimum(miss * gap, np.maximum(miss, 1))
        return context

    def _sound_track(self, values: Floats, timeline: Timeline) -> Track:
        """Line up the points that are not glitches."""
        track = Track.of(values, ~np.isnan(values), timeline)
        sound = track.kept.copy()
        for points in slices(len(values), _CHUNK):
            own, beside = values[points], track.values[track.around(points, 2)]
            departure = np.abs(own - _median_of_five(own, beside))
            odd = np.flatnonzero(departure > _GLITCH * self.usual_change)
            nearby = np.abs(np.diff(track.values[track.around(points.start + odd, REACH)], axis=0))
            # One side that never rests excuses a point, or the start of a flood would be a glitch.
            # The least of three changes is half a usual one, and another glitch cannot raise it.
            least = np.fmax(nearby[: REACH - 1].min(axis=0), nearby[REACH:].min(axis=0))
            sound[points.start + odd] = departure[odd] <= 2 * _GLITCH * least
        return Track.of(values, sound, timeline)

    def _window(
        self, track: Track, points: Indices | slice, timeline: Timeline
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Return what the neighbours of some points say.

        That is the level between the nearest two; how those between the second and third pairs
        differ from it; the factor that the gap puts on its error; and that error over one step.
        """
        places = track.around(points, _SIDE)
        values, times = (
            track.values[places],
            (track.times[places] - timeline.times[points]) / self.step,
        )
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
        return levels[0], outer, self._gap_factor(-times[_SIDE - 1], times[_SIDE]), miss

    def _gap_factor(self, since: Floats, until: Floats) -> Floats:
        """Return the error of `_between`, relative to that with a step on each side."""
        steps = _either(since * until / (since + until), np.fmin(since, until))
        return np.power(2 * steps, self.hurst)  # type: ignore[no-any-return]


def _between(before: Floats, since: Floats, after: Floats, until: Floats) -> Floats:
    """Interpolate in time, or take the one side that there is."""
    return _either(before + (after - before) * (since / (since + until)), np.fmin(before, after))


def _either(values: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def _median_of_five(own: Floats, beside: Floats) -> Floats:
    """Return the running median, which follows steps, and peaks three points wide.

    `beside` is of shape (4, n_points). Near the end of a series, the points that there are stand
    in for those that are not.
    """
    before, after = _either(beside[:2], beside[1]), _either(beside[2:], beside[2])
    before, after = _either(before, after), _either(after, before)
    lower = np.maximum(before.min(axis=0), after.min(axis=0))
    upper = np.minimum(before.max(axis=0), after.max(axis=0))
    median: Floats = own.clip(np.minimum(lower, upper), np.maximum(lower, upper))
    return median
