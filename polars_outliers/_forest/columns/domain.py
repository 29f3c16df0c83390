"""The fitted description of each number: its units, its range, and what is no value of it.

Standardized units keep every result free of a column's own unit and offset.

Box and Cox (1964), "An analysis of transformations", Journal of the Royal Statistical Society B 26.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.placeholders import looks_like_code
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

_TAIL = 0.125  # quantiles this far in withstand a tenth of wrong cells on one side
_NORMAL_QUANTILE = 1.15  # of 1 - _TAIL
_BANDS = ((0.105, 0.2), (0.35, 0.65), (0.8, 0.895))
_ONE_SIDED, _SYMMETRIC = 1e-3, 0.78  # the short side over the long one
_MAX_CURVATURE, _MAX_CURVATURE_IF_TIED = 20, 2
_SHORT_END_PARTS, _TIED = 5, 0.25  # an end is tied if one value has this share of such a part
_NEAR_ORIGIN = 0.75  # of the way from the centre to the origin: a zero this far takes its place
_WELL_PAST_ORIGIN = 1.5  # times its distance from the centre
_MAX_PAST_ORIGIN = 0.05  # of the values
_KNEE = 0.15  # the quantile, from the short end, at which the logarithm turns straight
_MAX_KNEE_SLOPE = 3  # over the evenness, so that the short side is not stretched without bound
_MIN_CODE_SHARE = 0.01  # fewer codes hardly move a quantile
_WIDE_DEPARTURE = 0.75  # the quantile that gives a width to a column of mostly one value
_MIN_EXTENT = 2  # in standardized units: the data is taken to run at least this far
_GROSS, _WIDE_GAP = 6, 2  # in widths of the transformed column
_MAGNIFIED = 15  # times the usual size, or that much less: a small value in cents, but no trend
FAR = 0.25  # in widths of the range: so far outside it, a value is odd in any row
REMOTE = 3  # and so far outside, no season or step explains it away
EXTREME = 3  # times as far as the data runs
FARTHEST = 1e12
_LOG_FARTHEST = math.log(FARTHEST)
_STRAIGHT = 2.0**-100  # a curvature under which the logarithm changes no bit of a value


@record("transform", "centre spread curvature knee low high extreme")
@dataclass(frozen=True)
class Domain:
    """Centre, spread and skew of each numeric feature; every field is of shape (n_numbers, 1).

    Standardized units are `(x - centre) / spread`. Transformed units also take the shifted
    logarithm that makes a skewed column symmetric. It turns into a straight line at `knee`, so that
    every value has an image. In standardized units, values from `low` to `high` are in range, and
    those past `extreme` are far beyond it.

    Values have a line for each feature, or else `features` broadcasts with them and says whose
    they are.
    """

    centre: Floats
    spread: Floats
    curvature: Floats
    knee: Floats
    low: Floats
    high: Floats
    extreme: Floats

    @cached_property
    def _table(self) -> Floats:
        return np.array([getattr(self, field.name) for field in fields(self)])

    def take(self, features: Indices | list[int] | slice) -> Domain:
        return Domain(*self._table[:, features])

    def spanning(self, standardized: Floats, chosen: Mask) -> Domain:
        """Widen the fitted ranges to hold the chosen values."""
        values = np.where(chosen, standardized, 0)
        lowest, highest = values.min(axis=1, keepdims=True), values.max(axis=1, keepdims=True)
        low, high = np.minimum(self.low, lowest), np.maximum(self.high, highest)
        extreme = np.maximum(self.extreme, EXTREME * np.maximum(-lowest, highest))
        return replace(self, low=low, high=high, extreme=extreme)

    def standardized(self, values: Floats) -> Floats:
        """Return values in standardized units, with NaN for infinite ones."""
        # Halves cannot overflow, even between -1e308 and 1e308.
        standardized: Floats = 0.5 * values
        standardized -= 0.5 * self.centre
        standardized /= 0.5 * self.spread
        standardized.clip(-FARTHEST, FARTHEST, out=standardized)
        standardized[np.isinf(values)] = np.nan
        return standardized

    def original(self, standardized: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """Return values and their scales in the features' own units."""
        centre, spread, limits = self.centre, self.spread, np.finfo(float)
        values = (0.5 * centre + 0.5 * spread * standardized) * 2
        return values.clip(limits.min, limits.max), (scale * spread).clip(5e-324, limits.max)

    @cached_property
    def floor(self) -> Floats:
        """Zero, in standardized units, for a feature that is never negative; and else -inf."""
        zero = self.standardized(np.zeros(self.centre.shape))
        return np.where(zero <= self.low, zero, -np.inf)

    def is_out_of_range(self, standardized: Floats) -> Mask:
        return (standardized < self.low) | (standardized > self.high)

    def outside(self, standardized: Floats, features: Indices | int | None = None) -> Floats:
        """Return how far values lie outside the fitted range, in widths of it."""
        low, high = self._range(features)
        return np.maximum(low - standardized, standardized - high) / np.maximum(high - low, 1)  # type: ignore[no-any-return]

    def is_beyond_gap(self, standardized: Floats, features: Indices | int | None = None) -> Mask:
        """Mark the values that a wide gap parts from the fitted range."""
        low, high = self._range(features)
        return (standardized < low - _WIDE_GAP) | (standardized > high + _WIDE_GAP)

    def _range(self, features: Indices | int | None) -> tuple[Floats, Floats]:
        cells = ... if features is None else (features, 0)
        return self.low[cells], self.high[cells]

    def is_placeholder(
        self, values: Floats, standardized: Floats, features: Indices | int | None = None
    ) -> Mask:
        """Mark the usual codes for "no answer" that lie beyond a wide gap."""
        marked = self.is_beyond_gap(standardized, features)
        marked[marked] = looks_like_code(values[marked])
        return marked

    def is_magnified(self, values: Floats, standardized: Floats) -> Mask:
        """Mark the values of a row that are out of range together, as if in another unit."""
        marked = self.is_out_of_range(standardized)
        if not len(rows := np.flatnonzero(marked.sum(axis=0) > 1)):
            return np.zeros(marked.shape, bool)
        sizes = np.log(np.abs(values[:, rows]) / np.maximum(np.abs(self.centre), self.spread))
        sizes[~(marked[:, rows] & np.isfinite(sizes))] = 0
        marked[:] = False
        for side in (sizes, -sizes):
            is_off = side > math.log(EXTREME)
            is_telling = (is_off.sum(axis=0) > 1) & (side.max(axis=0) > math.log(_MAGNIFIED))
            marked[:, rows] |= is_off & is_telling
        return marked

    def is_extreme(self, standardized: Floats) -> Mask:
        """Mark the values that lie several times as far out as the data runs."""
        return np.abs(standardized) > self.extreme

    def is_absurd(self, values: Floats, standardized: Floats) -> Mask:
        """Mark what nothing should be learnt from: placeholders and extreme values."""
        return self.is_placeholder(values, standardized) | self.is_extreme(standardized)

    def fitted_ranges(self) -> Floats:
        """Return `low` and `high`, each in both units, of shape (2, 2, n_numbers, 1)."""
        ends = np.array([self.low, self.high])
        return np.stack([ends, self.transformed(ends, np.c_[: len(self.low)])], axis=1)

    def transformed(self, standardized: Floats, features: Indices | int) -> Floats:
        """Turn standardized units into transformed ones."""
        return _shifted_log(standardized, self.curvature.take(features), self.knee.take(features))

    def slope(self, standardized: Floats, features: Indices | int) -> Floats:
        """Return the standardized units in one transformed unit, at these values."""
        ratio = 1 + self.curvature.take(features) * standardized
        return np.maximum(ratio, self.knee.take(features))  # type: ignore[no-any-return]

    def untransformed(self, transformed: Floats, features: Indices | int) -> Floats:
        """Undo `transformed`."""
        if not np.count_nonzero(curvature := self.curvature.take(features)):
            return transformed
        curvature, knee = curvature + _STRAIGHT, self.knee.take(features)
        logarithm, at_knee = np.minimum(curvature * transformed, _LOG_FARTHEST), np.log(knee)
        below = knee * np.minimum(logarithm - at_knee, 0)
        return (np.expm1(np.maximum(logarithm, at_knee)) + below) / curvature  # type: ignore[no-any-return]


def _shifted_log(standardized: Floats, curvature: Floats | float, knee: Floats | float) -> Floats:
    if not np.count_nonzero(curvature):
        return standardized
    curvature = curvature + _STRAIGHT
    step, at_knee = curvature * standardized, knee - 1
    below = np.minimum(step - at_knee, 0) / knee
    return (np.log1p(np.maximum(step, at_knee)) + below) / curvature


def fit_domain(values: Floats, n_threads: int = 1) -> Domain:
    """Measure each row of `values`, ignoring NaN and infinity."""
    measures = run_all(_measure_less_codes, list(values), n_threads)
    return Domain(*np.reshape(measures, (-1, 7)).T[:, :, None])


def _at_share(ordered: Floats, share: float) -> float:
    return float(ordered[round(share * (len(ordered) - 1))])


def _measure_less_codes(values: Floats) -> tuple[float, ...]:
    """Measure a feature without the codes for "no answer" that lie far from its other values."""
    ordered = np.sort(values[np.isfinite(values)])
    is_code = looks_like_code(ordered) & (ordered != 0)
    rest = ordered[~is_code]
    if is_code.sum() > _MIN_CODE_SHARE * len(ordered) and np.count_nonzero(np.diff(rest)) > 1:
        centre, spread, *_, extreme = _measure(rest)
        ordered = ordered[~is_code | (np.abs(ordered - centre) <= extreme * spread)]
    return _measure(ordered)


def _measure(ordered: Floats) -> tuple[float, ...]:
    """Return the fields of `Domain` for one feature."""
    centre = _at_share(ordered, 0.5) if len(ordered) else 0.0
    halves = 0.5 * ordered - 0.5 * centre
    departures = np.sort(np.abs(halves[halves != 0]), kind="stable")  # merges two sorted runs
    if not len(departures):  # constant, so any other value is far out
        return centre, 1e-9 * (max(abs(centre), 1e-290) if centre else 1), 0, 1, 0, 0, 0
    share = len(departures) / len(ordered)
    half_spread = max(
        (0.5 * _at_share(halves, 1 - _TAIL) - 0.5 * _at_share(halves, _TAIL)) / _NORMAL_QUANTILE,
        # Where one value fills most of a column, the others show what a usual departure is.
        _at_share(departures, 0.5) * share**0.5,
    )
    half_spread = min(max(half_spread, 1e-320), 8e307)
    standardized = (halves / half_spread).clip(-FARTHEST, FARTHEST)
    curvature, knee = _skew(standardized, -0.5 * centre / half_spread)
    transformed = _shifted_log(standardized, curvature, knee)
    bulk = _at_share(transformed, 1 - _TAIL) - _at_share(transformed, _TAIL)
    width = bulk / (2 * _NORMAL_QUANTILE)
    if share < 0.5:
        width = max(width, min(_at_share(departures, _WIDE_DEPARTURE) / half_spread, FARTHEST))
    # The data runs on for as long as no wide gap cuts off what follows.
    nearer = np.minimum(np.abs(transformed[1:]), np.abs(transformed[:-1]))
    cuts = np.flatnonzero(np.diff(transformed) > np.maximum(_WIDE_GAP * width, nearer / 2))
    first = cuts[cuts < _TAIL * len(transformed)].max(initial=-1) + 1
    last = cuts[cuts >= (1 - _TAIL) * len(transformed) - 1].min(initial=len(transformed) - 1)
    standardized, transformed = standardized[first : last + 1], transformed[first : last + 1]
    in_range = standardized[np.abs(transformed) <= _GROSS * width]
    extent = max(-standardized[0], standardized[-1], _MIN_EXTENT)
    low, high = in_range.min(initial=0), in_range.max(initial=0)
    return centre, 2 * half_spread, curvature, knee, low, high, EXTREME * extent


def _skew(standardized: Floats, zero: float) -> tuple[float, float]:
    """Return `curvature` and `knee`: the logarithm's origin is at `-1 / curvature`."""
    # Means of bands, since single quantiles of a column of counts are lopsided by chance.
    lower, middle, upper = (
        standardized[int(start * len(standardized)) : int(stop * len(standardized)) + 1].mean()
        for start, stop in _BANDS
    )
    below, above = middle - lower, upper - middle
    evenness = min(below, above) / max(below, above, 1e-300)
    if not _ONE_SIDED < evenness < _SYMMETRIC:
        return 0.0, 1.0
    # Seen from this origin, the three means are in geometric progression.
    origin = middle - below * above / (above - below)
    if origin * (above - below) >= 0:
        return 0.0, 1.0
    # A column that spans orders of magnitude needs the plain logarithm, for its small values' sake.
    if origin < zero < _at_share(standardized, _MAX_PAST_ORIGIN) and zero / origin > _NEAR_ORIGIN:
        return -1 / zero, 1 - _at_share(standardized, _KNEE) / zero
    # Many equal values at the short end would pull the origin right up to it.
    from_short_end = standardized if origin < 0 else standardized[::-1]
    short_end = from_short_end[: len(standardized) // _SHORT_END_PARTS + 1]
    is_tied = np.unique(short_end, return_counts=True)[1].max() > _TIED * len(short_end)
    max_curvature = _MAX_CURVATURE_IF_TIED if is_tied else _MAX_CURVATURE
    origin = np.copysign(max(abs(origin), 1 / max_curvature), origin)
    # Many different values well past the origin are a tail on the side that seemed short.
    well_past = standardized[standardized / origin > _WELL_PAST_ORIGIN]
    _, counts = np.unique(well_past, return_counts=True)
    if counts.sum() - counts.max(initial=0) > _MAX_PAST_ORIGIN * len(standardized):
        return 0.0, 1.0
    at_knee = _at_share(standardized, _KNEE if origin < 0 else 1 - _KNEE)
    return -1 / origin, min(max(1 - at_knee / origin, evenness / _MAX_KNEE_SLOPE), 1)
