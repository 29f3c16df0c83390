"""How likely a cell's value is if it is true, and if it is wrong.

Scores, blame, probabilities and slips all come from these densities, which are per standardized
unit. A true value's error is normal near its prediction, with a Student-t tail on each side. A
wrong value is another row's, or anything at all, or the true one after a slip, or a placeholder.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, at, weighted_sum
from polars_outliers._forest.columns.decimals import has_decimals
from polars_outliers._forest.columns.domain import EXTREME, FARTHEST, Domain
from polars_outliers._forest.learners.calibration import Calibration
from polars_outliers._forest.learners.marginals import Marginals
from polars_outliers._forest.learners.slips import FACTORS, POWERS

SUSPECT = 3.0  # fixed, so that scores do not depend on the caller's threshold
ODD = 2  # a lesser score, from which a cell is worth explaining
TOSS_UP = 0.85  # a cell with less of its row's blame than this has a serious rival
TAIL_START = 1.5  # in scales of a true error; nearer ones are normal
DEGREES_OF_FREEDOM = np.array([1, 1.5, 2, 3, 4, 6, 9])  # the shapes that a tail can have
MIN_RESIDUAL_STD = 0.03  # in spreads of the column, so that no exact relation outweighs all else
# The kinds of wrong value that have a rate. The last three are shared out among `FACTORS`.
KINDS = OTHER_ROW, ANYTHING, ONE_PLACE, MORE_PLACES, FLIPPED_SIGN = range(5)
KIND_OF_CAUSE = np.array(
    [OTHER_ROW, ANYTHING, *np.where(np.abs(POWERS) == 1, ONE_PLACE, MORE_PLACES), FLIPPED_SIGN]
)

SHARE_OF_KIND = 1 / np.bincount(KIND_OF_CAUSE)[KIND_OF_CAUSE]
_TIGHT = 0.7  # in spreads: a narrower true error than this needs a larger score
_ANYTHING_WIDTH = 4  # standard deviations
_GARBAGE = 0.15  # the part of "anything" that has no width
_MAX_UNDONE = 10  # times `extreme`: no slip explains a value by a true one further out
_MAX_SHORTFALL = 100
_OUTSIDE = 0.125  # of the span of the likely true values
_TINY = 1e-300
_KNOT_STEP = 0.1
_KNOTS = TAIL_START * np.exp(_KNOT_STEP * np.arange(64))
_CORE_AREA = math.sqrt(2 * math.pi) * math.erf(TAIL_START / math.sqrt(2))


def student_t(scores: Floats, degrees: Floats | float) -> Floats:
    """Return the density of Student's t. `scipy.stats` would take half a second to import."""
    from scipy.special import beta

    peak = 1 / (np.sqrt(degrees) * beta(0.5, degrees / 2))
    return peak * (1 + scores**2 / degrees) ** (-(degrees + 1) / 2)  # type: ignore[no-any-return]


def tail_survival(sizes: Floats) -> Floats:
    """Return the share of Student's t past each size, with the shapes along a new last axis."""
    from scipy.special import stdtr

    return stdtr(DEGREES_OF_FREEDOM, -sizes[..., None])  # type: ignore[no-any-return]


def tail_densities(sizes: Floats) -> Floats:
    """Return each shape's density past `TAIL_START`, along a new last axis."""
    return student_t(sizes[..., None], DEGREES_OF_FREEDOM) / tail_survival(np.array(TAIL_START))


class Sample(NamedTuple):
    """Some cells, and what their rows predict. All are of shape (n_cells,).

    `mean` and `residual_std` are in the units of the column's model.
    """

    columns: Indices
    values: Floats
    standardized: Floats
    mean: Floats
    residual_std: Floats

    def take(self, cells: Indices | int) -> Sample:
        """Keep some cells."""
        return Sample(*(part[cells] for part in self))


@dataclass(frozen=True)
class ErrorModel:
    """The densities of all checked columns, whose models work in `units`."""

    units: Domain
    marginals: Marginals
    calibration: Calibration

    def _width(
        self, columns: Indices | int, predicted: Floats, residual_std: Floats, side: Indices
    ) -> Floats:
        """Return the scale of a true value's error below (0) or above (1), in the model's units."""
        floor = at(self.calibration.floors, columns, side) / self.units.slope(predicted, columns)
        least = MIN_RESIDUAL_STD * self.marginals.spread[columns]
        return np.sqrt(residual_std**2 + floor**2 + least**2)  # type: ignore[no-any-return]

    def predicted(self, cells: Sample) -> Floats:
        """Return the predictions in their columns' own units."""
        standardized = self.units.untransformed(cells.mean, cells.columns)
        return self.units.take(cells.columns).original(standardized[:, None], np.ones(1))[0][:, 0]

    def is_far(self, cells: Sample) -> Mask:
        """Mark the values far outside their column, where their prediction is not.

        A sign alone does not put them there, since refunds and corrections have one.
        """
        mirrored = self.with_values(cells, -cells.values).standardized
        expected = self.units.untransformed(cells.mean, cells.columns)
        values = np.array([cells.standardized, mirrored, expected])
        low, high = self.calibration.span[cells.columns].T
        margin = _OUTSIDE * np.maximum(high - low, 1)
        side, of_mirror, of_expected = 1 * (values > high + margin) - (values < low - margin)
        return (side != 0) & (of_mirror != 0) & (side != of_expected)  # type: ignore[no-any-return]

    def rarity(self, columns: Indices | int, values: Floats) -> Floats:
        """Return the factor on the density of a true value for its sign."""
        return np.where(values < 0, self.calibration.negative[columns], 1)

    def scale(self, cells: Sample) -> tuple[Floats, Floats]:
        """Return predictions and the unit of their scores, both in standardized units.

        A score is `SUSPECT` where few true values lie further out. Wrong values spread over the
        whole column, so the narrower a true error is beside that, the further out they outnumber
        it.
        """
        columns, values, standardized, mean, residual_std = cells
        predicted = self.units.untransformed(mean, columns)
        side = (standardized >= predicted).astype(np.intp)
        step = 2 * SUSPECT * side - SUSPECT
        width = self._width(columns, predicted, residual_std, side)
        narrowness = _TIGHT * self.marginals.spread[columns] / width
        narrowness = np.exp(np.log(narrowness, dtype=np.float32) / 3)  # `np.cbrt` is slow
        reach = at(self.calibration.reach, columns, side)
        width *= np.sqrt(np.maximum(reach**2 + narrowness**2 - 1, 1))
        scale = (self.units.untransformed(mean + step * width, columns) - predicted) / step
        if ((negative := self.calibration.negative[columns]) < 1).any():
            scale *= np.where(values < 0, np.cbrt(negative), 1)
        return predicted, np.maximum(scale, 1e-9)

    def residuals(self, cells: Sample) -> tuple[Floats, Floats]:
        """Return each error in scales of a true one, and the standardized units in that scale."""
        columns, predicted = cells.columns, self.units.untransformed(cells.mean, cells.columns)
        side = (cells.standardized >= predicted).astype(np.intp)
        width = self._width(columns, predicted, cells.residual_std, side)
        errors, slope = self.departures(cells, predicted)
        return errors / width, width * slope

    def departures(self, cells: Sample, predicted: Floats) -> tuple[Floats, Floats]:
        """Return each error in the model's units, and the standardized units in one of those."""
        columns = cells.columns
        # Far past the data the logarithm turns straight, or it would make light of any number.
        limit = np.maximum(self.units.extreme[columns, 0], EXTREME * np.abs(predicted))
        known = cells.standardized.clip(-limit, limit)
        slope = self.units.slope(known, columns)
        errors = self.units.transformed(known, columns) + (cells.standardized - known) / slope
        return errors - cells.mean, slope

    def point_mass(self, cells: Sample) -> Floats:
        """Return what a column's commonest value, or zero, has on top of its smooth density."""
        values, densities = self.calibration.point_masses.T.take(cells.columns, axis=2)
        return weighted_sum(densities, cells.values == values)

    @cached_property
    def _tail_table(self) -> Floats:
        """The logarithm of each tail's density at `_KNOTS`, of shape (n_checked, 2, n_knots)."""
        weights = self.calibration.tail_mass[..., None] * self.calibration.tail_shape
        return np.log(np.einsum("csd,kd->csk", weights, tail_densities(_KNOTS)))  # type: ignore[no-any-return]

    def _tail_density(self, columns: Indices, errors: Floats) -> Floats:
        """Interpolate between logarithms, in which a Student-t tail ends as a straight line."""
        place = np.log(np.abs(errors) / TAIL_START) / _KNOT_STEP
        knots = np.minimum(place, len(_KNOTS) - 2).astype(np.intp)
        cells = (2 * columns + (errors > 0)) * len(_KNOTS) + knots
        before, after = self._tail_table.take(cells), self._tail_table.take(cells + 1)
        return np.exp(before + (after - before) * (place - knots))  # type: ignore[no-any-return]

    def smooth_density(self, cells: Sample) -> Floats:
        """Return the density of each value if it is true, point masses aside."""
        errors, unit = self.residuals(cells)
        columns = np.broadcast_to(cells.columns, errors.shape)
        mass, in_tail = self.calibration.tail_mass, np.abs(errors) > TAIL_START
        density = np.exp(-(errors**2) / 2) * ((1 - mass.sum(axis=1)) / _CORE_AREA)[columns]
        density[in_tail] = self._tail_density(columns[in_tail], errors[in_tail])
        return density * self.rarity(columns, cells.values) / unit + _TINY  # type: ignore[no-any-return]

    def true_density(self, cells: Sample) -> Floats:
        """Return the density of each value if it is true."""
        return self.smooth_density(cells) + self.point_mass(cells)

    def with_values(self, cells: Sample, values: Floats) -> Sample:
        """Return the cells as if they held other values."""
        centre, spread = self.units.centre[cells.columns, 0], self.units.spread[cells.columns, 0]
        standardized = ((0.5 * values - 0.5 * centre) / (0.5 * spread)).clip(-FARTHEST, FARTHEST)
        return cells._replace(values=values, standardized=standardized)

    def cause_densities(self, cells: Sample) -> Floats:
        """Return each value's density given each cause, times the cause's share of its kind.

        The result is of shape (len(KIND_OF_CAUSE), n_cells).
        """
        columns, known = cells.columns, self.marginals
        width = _ANYTHING_WIDTH * known.std[columns]
        near = student_t(cells.standardized / width, 2)
        # Garbage comes in every order of magnitude.
        size = math.e + np.abs(cells.standardized) / width
        anything = ((1 - _GARBAGE) * near + _GARBAGE / (2 * size * np.log(size) ** 2)) / width
        undone = self.with_values(cells, cells.values / FACTORS[:, None])
        is_possible = np.abs(undone.standardized) <= _MAX_UNDONE * self.units.extreme[columns, 0]
        # Hundreds of times less than its prediction, a value is no likelier for being still less.
        predicted = np.abs(self.predicted(cells))
        is_near = np.abs(undone.values) * _MAX_SHORTFALL > predicted
        is_possible &= is_near | (FACTORS[:, None] <= 10)
        pairs = np.nonzero(is_possible & (cells.values != 0))  # of a factor and a cell
        possible = self.with_values(cells.take(pairs[1]), undone.values[pairs])
        slips = np.zeros(is_possible.shape)
        slips[pairs] = self.smooth_density(possible) / np.abs(FACTORS[pairs[0]])
        # A rounded value that was multiplied by ten ends in a zero, as a Float32 before or after.
        factors, places = pairs = np.nonzero((slips > 0) & (FACTORS[:, None] > 1))
        decimals, round_share = known.decimals[columns[places]], known.round_share[columns[places]]
        fits = has_decimals(cells.values[places], decimals - POWERS[factors])
        fits |= has_decimals(undone.values[pairs], decimals)
        slips[pairs] *= np.where(np.isnan(decimals), 1, fits / round_share)
        causes = np.vstack([known.density(cells.standardized, columns), anything, slips])
        return causes * SHARE_OF_KIND[:, None]  # type: ignore[no-any-return]

    def placeholder_density(self, cells: Sample) -> Floats:
        """Return the density of each value as a code for "no answer", times the rate of those."""
        columns = cells.columns
        rates = self.calibration.placeholder_rates[columns, (cells.values != 0).astype(np.intp)]
        is_code = self.units.is_placeholder(cells.values, cells.standardized, columns)
        density: Floats = is_code * rates / self.marginals.step[columns]
        return density

    def wrong_densities(self, cells: Sample) -> Floats:
        """Return rate times density for each cause, and last for a placeholder."""
        rates = self.calibration.rates[cells.columns][:, KIND_OF_CAUSE].T
        causes = rates * self.cause_densities(cells)
        densities: Floats = np.vstack([causes, self.placeholder_density(cells)])
        return densities + _TINY
