"""Numbers in standard units, so that no result depends on a column's unit or offset."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._storage import storable

_TAIL = 0.125  # quantiles this far in withstand a tenth of wrong cells on one side
_NORMAL_QUANTILE = 1.15  # of 1 - _TAIL
_BANDS = ((0.105, 0.2), (0.35, 0.65), (0.8, 0.895))
_SYMMETRIC = 0.78  # the short side over the long one
_MOST_BEND, _MOST_BEND_AT_PILE = 20, 2
_MOST_PAST_ORIGIN = 0.05
_FAR_PAST_THE_REST = 50
_KNEE = 0.15
_GROSS, _WIDE_GAP = 6, 2  # in widths of the bent column
REMOTE = 3  # times as far as the data runs
_FARTHEST = 1e12


@storable
@dataclass(frozen=True)
class Scaling:
    """Centre, spread and skew of each numeric feature; every field has a row per feature.

    Plain units are `(x - centre) / spread`. Bent units also take the logarithm that makes a skewed
    column symmetric. It turns into a straight line at `knee`, so that every value has an image.
    Values between `low` and `high`, in plain units, are usual, and those past `remote` absurd.
    """

    centre: Array
    spread: Array
    bend: Array
    knee: Array
    low: Array
    high: Array
    remote: Array

    def plain(self, values: Array) -> Array:
        """Return values in plain units, with NaN for infinite ones."""
        # Halves cannot overflow, even between -1e308 and 1e308.
        plain: Array = 0.5 * values
        plain -= 0.5 * self.centre
        plain /= 0.5 * self.spread
        np.clip(plain, -_FARTHEST, _FARTHEST, out=plain)
        plain[np.isinf(values)] = np.nan
        return plain

    def original(self, plain: Array, scale: Array, feature: int) -> tuple[Array, Array]:
        """Return values and their scales in the column's own unit."""
        centre, spread, limits = self.centre[feature], self.spread[feature], np.finfo(float)
        values = (0.5 * centre + 0.5 * spread * plain) * 2
        return values.clip(limits.min, limits.max), (scale * spread).clip(5e-324, limits.max)

    def is_unusual(self, plain: Array) -> Array:
        """Mark the values outside the usual range."""
        return (plain < self.low) | (plain > self.high)

    def is_remote(self, plain: Array) -> Array:
        """Mark the values so far out that nothing should be predicted from them."""
        return np.abs(plain) > self.remote

    def usual_range(self, features: Array, *, bent: bool) -> tuple[Array, Array]:
        """Return `low` and `high` of some features, in either units."""
        ends = np.hstack([self.low[features], self.high[features]])
        if bent:
            for pair, feature in zip(ends, features, strict=True):
                pair[:] = self.bent(pair, feature)
        return ends[:, :1].copy(), ends[:, 1:].copy()

    def bent(self, plain: Array, feature: int) -> Array:
        """Turn plain units into bent ones."""
        return _bend(plain, self.bend[feature, 0], self.knee[feature, 0])

    def stretch(self, plain: Array, feature: int) -> Array:
        """Return the plain units in one bent unit, at these values."""
        stretch: Array = np.maximum(1 + self.bend[feature] * plain, self.knee[feature])
        return stretch

    def unbent(self, bent: Array, feature: int) -> Array:
        """Undo `bent`."""
        bend, knee = self.bend[feature, 0], self.knee[feature, 0]
        if not bend:
            return bent
        logarithm = np.minimum(bend * bent, np.log(_FARTHEST))
        below = np.minimum(logarithm - np.log(knee), 0)
        plain: Array = (np.exp(logarithm - below) + knee * below - 1) / bend
        return plain


def _bend(plain: Array, bend: float, knee: float) -> Array:
    if not bend:
        return plain
    ratio = 1 + bend * plain
    above = np.maximum(ratio, knee)
    bent: Array = (np.log(above) + (ratio - above) / knee) / bend
    return bent


def fit_scaling(values: Array) -> Scaling:
    """Measure each row of `values`, ignoring NaN and infinity."""
    measures = np.array([_measure(np.sort(row[np.isfinite(row)])) for row in values])
    return Scaling(*measures.reshape(-1, 7).T[:, :, None])


def _quantile(ordered: Array, share: float) -> float:
    return float(ordered[round(share * (len(ordered) - 1))])


def _measure(ordered: Array) -> tuple[float, ...]:
    """Return the fields of `Scaling` for one feature."""
    centre = _quantile(ordered, 0.5) if len(ordered) else 0.0
    halves = 0.5 * ordered - 0.5 * centre
    departures = np.sort(np.abs(halves[halves != 0]))
    if not len(departures):  # constant, so any other value is far out
        return centre, 1e-9 * (max(abs(centre), 1e-290) if centre else 1), 0, 1, 0, 0, 0
    share = len(departures) / len(ordered)
    if share < 0.5 and len(distinct := np.unique(departures)) > 2:
        # In a column of mostly zeros, a placeholder may outnumber the real departures.
        departures = departures[departures / _FAR_PAST_THE_REST <= distinct[-2]]
    half_spread = max(
        (0.5 * _quantile(halves, 1 - _TAIL) - 0.5 * _quantile(halves, _TAIL)) / _NORMAL_QUANTILE,
        # Where one value fills most of a column, the others show what a usual departure is.
        _quantile(departures, 0.5) * share**0.5,
    )
    half_spread = min(max(half_spread, 1e-320), 8e307)
    plain = (halves / half_spread).clip(-_FARTHEST, _FARTHEST)
    bend, knee = _skew(plain)
    bent = _bend(plain, bend, knee)
    width = max(
        (_quantile(bent, 1 - _TAIL) - _quantile(bent, _TAIL)) / (2 * _NORMAL_QUANTILE),
        min(_quantile(departures, 0.75) / half_spread, _FARTHEST) if share < 0.5 else 0,
    )
    # The data runs on for as long as no wide gap cuts off what follows.
    nearer = np.minimum(np.abs(bent[1:]), np.abs(bent[:-1]))
    cuts = np.flatnonzero(np.diff(bent) > np.maximum(_WIDE_GAP * width, nearer / 2))
    first = cuts[cuts < _TAIL * len(bent)].max(initial=-1) + 1
    last = cuts[cuts >= (1 - _TAIL) * len(bent) - 1].min(initial=len(bent) - 1)
    plain, bent = plain[first : last + 1], bent[first : last + 1]
    usual, extent = plain[np.abs(bent) <= _GROSS * width], max(-plain[0], plain[-1], 2)
    return (
        centre,
        2 * half_spread,
        bend,
        knee,
        usual.min(initial=0),
        usual.max(initial=0),
        REMOTE * extent,
    )


def _skew(plain: Array) -> tuple[float, float]:
    """Return `bend` and `knee`: the logarithm's origin is at `-1 / bend`."""
    # Means of bands, since single quantiles of a column of counts are lopsided by chance.
    lower, middle, upper = (
        plain[int(start * len(plain)) : int(stop * len(plain)) + 1].mean() for start, stop in _BANDS
    )
    below, above = middle - lower, upper - middle
    if not 1e-3 < (evenness := min(below, above) / max(below, above, 1e-300)) < _SYMMETRIC:
        return 0.0, 1.0
    # Seen from this origin, the three means are in geometric progression.
    origin = middle - below * above / (above - below)
    if origin * (above - below) >= 0:
        return 0.0, 1.0
    # A pile of equal values at the short end would pull the origin right up to it.
    short_end = (plain if origin < 0 else plain[::-1])[: len(plain) // 5 + 1]
    most_bend = (
        _MOST_BEND_AT_PILE
        if np.unique(short_end, return_counts=True)[1].max() > len(short_end) / 4
        else _MOST_BEND
    )
    origin = np.copysign(max(abs(origin), 1 / most_bend), origin)
    # Many different values well past the origin are a tail on the side that seemed short.
    _, counts = np.unique(plain[plain / origin > 1.5], return_counts=True)
    if counts.sum() - counts.max(initial=0) > _MOST_PAST_ORIGIN * len(plain):
        return 0.0, 1.0
    at_knee = _quantile(plain, _KNEE if origin < 0 else 1 - _KNEE)
    return -1 / origin, min(max(1 - at_knee / origin, evenness / 3), 1)
