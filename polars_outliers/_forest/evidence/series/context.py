"""The context of a series as features.

They follow a table's own numbers: a level for each checked column, and then a spread for each.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, concatenated, thinned
from polars_outliers._forest.columns.domain import FAR, REMOTE, Domain, fit_domain
from polars_outliers._forest.evidence.series.neighbours import Smoother
from polars_outliers._forest.evidence.series.ordering import Timeline
from polars_outliers._forest.learners.moments import moments
from polars_outliers._forest.learners.selection import PredictorSet
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

_MAX_POINTS = 20_000  # to measure on
_MAX_RELATIVES = 2
_MIN_RELATION = 0.2  # a correlation
_AGREES = 3  # in spreads
_MIN_WRAPS, _WRAPS_PER_LESSER = 3, 1.5
# Pairs of equal bands, in turns, by their middles. The odd digits keep round angles off the edges.
_BAND = 0.05  # on each side of the middle
_JUMP_BANDS = (0.951, 0.75)  # nearly a full turn, and most of one
_END_BANDS = (0.4501, 0.5502)  # just inside the circle's ends, and just past them
_HALF_TURN = 0.501
_MIN_ON_CIRCLE, _INSIDE_PER_PAST = 0.9, 10
_TURN = 12**0.5  # in standard deviations of angles that point every way


@record("context", "transform smoothers")
@dataclass(frozen=True)
class Context:
    """The units in which each checked column is smoothed, and how it moves in time."""

    domain: Domain
    smoothers: list[Smoother]

    @classmethod
    @np.errstate(all="ignore")
    def fit(cls, observed: Floats, timeline: Timeline, n_threads: int) -> Self:
        """Measure the checked columns, of shape (n_checked, n_rows)."""
        timeline = timeline.thinned(_MAX_POINTS)

        def fit(row: Floats) -> tuple[Domain, Smoother]:
            values = timeline.at_points(row[timeline.rows])
            circle = _circle(values, timeline)
            units, period = circle or fit_domain(values[None]), _TURN if circle else 0
            return units, Smoother.fit(_at_points(row, units, period, timeline), timeline, period)

        units, smoothers = zip(*run_all(fit, list(observed), n_threads), strict=True)
        return cls(concatenated(units, axis=0), list(smoothers))

    @np.errstate(all="ignore")
    def extend(self, numbers: Floats, timeline: Timeline, n_threads: int) -> Floats:
        """Append the context, in the columns' units, to numbers of shape (n_numbers, n_rows)."""
        n_numbers, n_checked = len(numbers), len(self.smoothers)
        extended = np.full((n_numbers + 2 * n_checked, numbers.shape[1]), np.nan)
        extended[:n_numbers] = numbers

        def fill(column: int) -> None:
            units, smoother = self.domain.take([column]), self.smoothers[column]
            values = _at_points(numbers[column], units, smoother.period, timeline)
            level, spread = smoother.context(values, timeline)
            level = units.untransformed(level, 0)
            both = units.original(level, spread * units.slope(level, 0))
            for row, [part] in zip(extended[n_numbers + column :: n_checked], both, strict=True):
                row[timeline.rows] = part[timeline.points]

        run_all(fill, range(n_checked), n_threads)
        return extended


def _circle(values: Floats, timeline: Timeline) -> Domain | None:
    """Return the units of a column of angles, such as the wind's direction, or None for any other.

    Angles jump from one end of their range to the other more often than most of the way across.
    """
    jumps = np.abs(np.diff(values))[np.diff(timeline.series) == 0]
    for turn in (360, 2 * np.pi):
        shares = jumps[jumps > turn / 2] / turn
        n_wraps, n_lesser = ((np.abs(shares - size) < _BAND).sum() for size in _JUMP_BANDS)
        if n_wraps < _WRAPS_PER_LESSER * n_lesser + _MIN_WRAPS:
            continue
        for centre in (turn / 2, 0):
            distances = np.abs(values[~np.isnan(values)] - centre) / turn
            # Values crowd just inside the circle's ends, and all but stop there.
            n_inside, n_past = ((np.abs(distances - at) <= _BAND).sum() for at in _END_BANDS)
            is_on_circle = (distances < _HALF_TURN).mean() > _MIN_ON_CIRCLE
            if is_on_circle and n_inside > _INSIDE_PER_PAST * n_past:
                end = _HALF_TURN * _TURN
                fields = centre, turn / _TURN, 0, 1, -end, end, end
                return Domain(*np.reshape(fields, (7, 1, 1)))
    return None


def _at_points(observed: Floats, units: Domain, period: float, timeline: Timeline) -> Floats:
    """Return a column at each point, in transformed units and without its impossible values."""
    values = timeline.at_points(observed[timeline.rows])
    standardized = units.standardized(values[None])
    if period:
        standardized[units.is_out_of_range(standardized)] = np.nan
    # A run of zeros may be a machine at rest, and a lone 98 the shoulder of a peak. Other runs of
    # placeholders would pass for steps.
    codes = np.flatnonzero(units.is_placeholder(values[None], standardized)[0] & (values != 0))
    repeats = (np.diff(values[codes]) == 0) & (np.diff(timeline.series[codes]) == 0)
    standardized[0, np.append(codes[:-1][repeats], codes[1:][repeats])] = np.nan
    standardized[0, _remote_runs(standardized[0], units, timeline)] = np.nan
    return units.transformed(standardized[0], 0)


def _remote_runs(standardized: Floats, units: Domain, timeline: Timeline) -> Indices:
    """Return the points remote from a column's range, if a series went there and back by jumps.

    Real step or not, they must not predict each other. A trend or a flood takes its time.
    """
    outside = units.outside(standardized, 0)
    is_remote = (outside > REMOTE) & units.is_extreme(standardized)[0]
    known = np.flatnonzero(~np.isnan(standardized) & is_remote.any())
    goes_on, changes = np.diff(timeline.series[known]) == 0, np.diff(is_remote[known])
    runs = np.cumsum(np.append(0, changes | ~goes_on))[: len(known)]
    ends = np.flatnonzero(goes_on & changes)
    lesser = np.fmin(outside[known[1:]], outside[known[:-1]])
    jumped, walked = (runs[[*e, *e + 1]] for e in (ends, ends[lesser[ends] > FAR]))
    return known[is_remote[known] & np.isin(runs, np.setdiff1d(jumped, walked))]  # type: ignore[no-any-return]


def admit_context(
    numbers: Floats, domain: Domain, admitted: Mask, n_checked: int
) -> tuple[Domain, Mask]:
    """Extend the domain and the admitted cells of a table's own numbers to all of `numbers`.

    A level has the units of its column. A far-out range through which a series runs calmly is a
    real step, and joins the column's range.
    """
    n_given = len(domain.centre)
    checked = domain.take(np.arange(n_checked))
    values, levels = (checked.standardized(numbers[i : i + n_checked]) for i in (0, n_given))
    reach = _AGREES * numbers[-n_checked:] / checked.spread
    is_step = checked.is_out_of_range(values) & (np.abs(values - levels) < reach)
    is_step &= reach < np.abs(values) / 2
    checked = checked.spanning(values, is_step)
    of_levels = checked.spanning(levels, np.abs(levels) <= checked.extreme)
    zeros, widest = np.zeros((n_checked, 1)), checked.extreme
    of_spreads = Domain(zeros, checked.spread, zeros, zeros + 1, zeros, widest, widest)
    parts = checked, domain.take(np.arange(n_checked, n_given)), of_levels, of_spreads
    admitted = np.pad(admitted, [(0, 2 * n_checked), (0, 0)])
    admitted[:n_checked] |= is_step
    return concatenated(parts, axis=0), admitted


def choose_context(
    choices: dict[int, PredictorSet], numbers: Floats, n_checked: int
) -> dict[int, PredictorSet]:
    """Give each checked column its own context, and the levels of the predictors that move with it.

    Beside its level, a predictor tells how far the row departs from its neighbours.
    """
    numbers, n_given = thinned(numbers, _MAX_POINTS), len(numbers) - 2 * n_checked
    levels, spreads = np.split(numbers[n_given:], 2)
    moves = (numbers[:n_checked] - levels) / spreads
    moves[~(np.abs(moves) < _AGREES)] = np.nan
    choices = dict(choices)
    for column in range(n_checked):
        chosen = choices[column].numbers
        checked = chosen[chosen < n_checked]
        strengths = np.abs(moments(moves[np.append(checked, column)]).correlation[:-1, -1])
        best = np.argsort(-strengths, kind="stable")[:_MAX_RELATIVES]
        relatives = checked[np.sort(best[strengths[best] > _MIN_RELATION])]
        context = n_given + np.append(relatives, [column, n_checked + column])
        choices[column] = replace(choices[column], numbers=np.append(chosen, context))
    return choices
