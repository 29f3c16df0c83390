"""The context of a series as features.

They follow a table's own numbers: a level for each checked column, and then a spread for each.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, thinned
from polars_outliers._forest.preprocess.moments import moments
from polars_outliers._forest.preprocess.neighbours import Smoother
from polars_outliers._forest.preprocess.selection import PredictorSet
from polars_outliers._forest.preprocess.timeline import Timeline
from polars_outliers._forest.preprocess.transform import EXTREME, Transform, fit_transform
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

_MAX_POINTS = 10_000  # to measure units and relations on
_MAX_RELATIVES = 2
_MIN_RELATION = 0.2  # as a standardized slope
_AGREES = 3  # in spreads


@record("context", "transform smoothers")
@dataclass(frozen=True)
class Context:
    """The units in which each checked column is smoothed, and how it moves in time."""

    transform: Transform
    smoothers: list[Smoother]

    @classmethod
    @np.errstate(all="ignore")
    def fit(cls, observed: Floats, timeline: Timeline, n_threads: int) -> Context:
        """Measure the checked columns, of shape (n_checked, n_rows)."""
        some = thinned(np.arange(len(timeline.times)), _MAX_POINTS)
        transform = fit_transform(np.array([timeline.at_points(row)[some] for row in observed]))

        def fit(column: int) -> Smoother:
            units = _take(transform, [column])
            return Smoother.fit(_at_points(observed[column], units, timeline), timeline)

        return cls(transform, run_all(fit, range(len(observed)), n_threads))

    @np.errstate(all="ignore")
    def extend(self, numbers: Floats, timeline: Timeline, n_threads: int) -> Floats:
        """Append the context, in the columns' units, to numbers of shape (n_numbers, n_rows)."""
        n_numbers, n_checked = len(numbers), len(self.smoothers)
        extended = np.full((n_numbers + 2 * n_checked, numbers.shape[1]), np.nan)
        extended[:n_numbers] = numbers

        def fill(column: int) -> None:
            units = _take(self.transform, [column])
            values = _at_points(numbers[column], units, timeline)
            level, spread = self.smoothers[column].context(values, timeline)
            level = units.untransformed(level, 0)
            both = units.original(level, spread * units.stretch(level, 0))
            for row, [part] in zip(extended[n_numbers + column :: n_checked], both, strict=True):
                row[timeline.rows] = part[timeline.points]

        run_all(fill, range(n_checked), n_threads)
        return extended


def _at_points(observed: Floats, units: Transform, timeline: Timeline) -> Floats:
    """Return a column at each point, in transformed units and without its placeholders."""
    standardized = units.standardized(observed[None])
    # A run of zeros may be a machine at rest, which is a step like any other.
    standardized[units.is_placeholder(observed[None], standardized) & (observed != 0)] = np.nan
    return timeline.at_points(units.transformed(standardized[0], 0))


def _take(transform: Transform, features: Indices | list[int]) -> Transform:
    return Transform(*(part[features] for part in vars(transform).values()))


def _spanning(transform: Transform, standardized: Floats, chosen: Mask) -> Transform:
    """Widen the fitted ranges to hold the chosen values."""
    values = np.where(chosen, standardized, 0)
    lowest, highest = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
    low, high = np.minimum(transform.low, lowest), np.maximum(transform.high, highest)
    extreme = np.maximum(transform.extreme, EXTREME * np.maximum(-lowest, highest))
    return replace(transform, low=low, high=high, extreme=extreme)


def admit_context(
    numbers: Floats, transform: Transform, admitted: Mask, n_checked: int
) -> tuple[Transform, Mask]:
    """Extend the transform and the admitted cells of a table's own numbers to all of `numbers`.

    A level has the units of its column. A far-out stretch through which a series runs calmly is a
    real step, and joins the column's range.
    """
    n_own = len(transform.centre)
    checked = _take(transform, np.arange(n_checked))
    own, levels = (checked.standardized(numbers[i : i + n_checked]) for i in (0, n_own))
    reach = _AGREES * numbers[-n_checked:] / checked.spread
    is_step = checked.is_out_of_range(own) & (np.abs(own - levels) < reach)
    is_step &= reach < np.abs(own) / 2
    checked = _spanning(checked, own, is_step)
    of_levels = _spanning(checked, levels, np.abs(levels) <= checked.extreme)
    zeros, widest = np.zeros((n_checked, 1)), checked.extreme
    of_spreads = Transform(zeros, checked.spread, zeros, zeros + 1, zeros, widest, widest)
    parts = checked, _take(transform, np.arange(n_checked, n_own)), of_levels, of_spreads
    joined = Transform(*map(np.vstack, zip(*(vars(part).values() for part in parts), strict=True)))
    admitted = np.pad(admitted, [(0, 2 * n_checked), (0, 0)])
    admitted[:n_checked] |= is_step
    return joined, admitted


def choose_context(
    choices: dict[int, PredictorSet], numbers: Floats, n_checked: int
) -> dict[int, PredictorSet]:
    """Give each checked column its own context, and the levels of the predictors that move with it.

    Beside its level, a predictor tells how far the row departs from its neighbours.
    """
    numbers, n_own = thinned(numbers, _MAX_POINTS), len(numbers) - 2 * n_checked
    levels, spreads = np.split(numbers[n_own:], 2)
    moves = (numbers[:n_checked] - levels) / spreads
    moves[~(np.abs(moves) < _AGREES)] = np.nan

    def with_context(column: int) -> PredictorSet:
        own = choices[column].numbers
        sources = [*_relatives(moves, column, own[own < n_checked]), column, n_checked + column]
        return replace(choices[column], numbers=np.append(own, n_own + np.array(sources)))

    return choices | {column: with_context(column) for column in range(n_checked)}


def _relatives(moves: Floats, column: int, candidates: Indices) -> Indices:
    """Return the candidates whose departures from their levels best predict the column's."""
    correlation = moments(moves[np.append(candidates, column)]).correlation
    ridged = correlation[:-1, :-1] + 0.1 * np.eye(len(candidates))
    slopes = np.abs(np.linalg.lstsq(ridged, correlation[:-1, -1])[0])
    best = np.argsort(-slopes, kind="stable")[:_MAX_RELATIVES]
    relatives: Indices = candidates[np.sort(best[slopes[best] > _MIN_RELATION])]
    return relatives
