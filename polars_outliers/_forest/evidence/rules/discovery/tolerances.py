"""How far a true row may be from an equation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.evidence.rules.discovery.coefficients import MAX_ROWS, longest_constant
from polars_outliers._forest.evidence.rules.discovery.table import Table, count
from polars_outliers._forest.evidence.rules.kinds import Equation, Sum, is_kept
from polars_outliers._forest.evidence.rules.rounding import DOUBLE_NOISE, shortest

_MAX_NEAR_MISSES = 0.04  # of the rows; had whole numbers been rounded, far more would miss
_MAX_NEAR_MISSES_OF_PARTS = 0.008  # parts that are often 1 off their total only tend to agree
# Some wrong cells land within the wider tolerance: so many for each that lands outside it.
_NEAR_PER_FAR, _NEAR_PER_FAR_AND_SHARE = 0.02, 10


def tightened(table: Table, rule: Equation) -> Equation:
    """Allow only for the rounding that took place: a count is exact, and so is a sum of cents."""
    cells = table.values[rule.features]
    is_plain = isinstance(rule, Sum) and (np.abs(rule.weights) == 1).all()
    share = _MAX_NEAR_MISSES_OF_PARTS if is_plain else _MAX_NEAR_MISSES
    has_decimals, is_result = table.steps[rule.features] < 1, np.arange(len(cells)) == 0
    for is_rounded in [has_decimals] if is_plain else [has_decimals | is_result, has_decimals]:
        rule = _if_it_fits(rule, cells, rule.rounding * is_rounded, share)
    rule = _if_it_fits(rule, cells, 0 * rule.rounding, 0)
    precise = replace(rule, noise=DOUBLE_NOISE)
    return precise if count(is_kept(precise, cells)) >= count(is_kept(rule, cells)) else rule


def _if_it_fits(rule: Equation, cells: Floats, rounding: Floats, share: float) -> Equation:
    """Take a finer rounding, if that loses at most this share of the rows."""
    if (rounding == rule.rounding).all():
        return rule
    gap, tolerance = rule.gap(cells)
    kept, tight = np.abs(gap) <= tolerance, replace(rule, rounding=rounding)
    by_errors = (_NEAR_PER_FAR + _NEAR_PER_FAR_AND_SHARE * share) * count(np.abs(gap) > tolerance)
    n_lost = count(kept & ~is_kept(tight, cells))
    return tight if n_lost <= share * count(kept) + by_errors else rule


def widened_for_constants(table: Table, rule: Equation) -> Equation:
    """Widen the tolerance of values larger than the fitted ones, if a constant is only measured."""
    if longest_constant(rule) < 3:
        return rule
    cells = table.values[rule.features, :MAX_ROWS]
    cells = cells[:, is_kept(rule, cells)]
    share = np.quantile(rule.gap(cells)[1] / (np.abs(cells[0]) + 1e-300), 0.02)
    return replace(rule, noise=max(rule.noise, shortest(share / 2, share / 8)[1]))
