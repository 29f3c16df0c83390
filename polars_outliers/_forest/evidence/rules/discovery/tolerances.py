"""How far a true row may be from an equation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats
from polars_outliers._forest.evidence.rules.discovery.coefficients import MAX_ROWS, longest_constant
from polars_outliers._forest.evidence.rules.discovery.table import (
    Table,
    count,
)
from polars_outliers._forest.evidence.rules.kinds import Equation, Sum, is_kept
from polars_outliers._forest.evidence.rules.rounding import (
    DOUBLE_NOISE,
    shortest,
)

_MAX_NEAR_MISSES = 0.04  # of the rows; had whole numbers been rounded, far more would miss


def tightened(table: Table, rule: Equation) -> Equation:
    """Allow only for the rounding that took place: a count is exact, and so is a sum of cents."""
    cells = table.values[rule.features]
    terms = np.arange(len(cells))
    alone, share = [terms == term for term in terms.tolist()], _MAX_NEAR_MISSES
    if isinstance(rule, Sum) and (np.abs(rule.weights) == 1).all():
        # Such terms are rounded all or none. If they are often 1 off, they only tend to agree.
        alone, share = [], share / 5
    if (is_whole := rule.rounding == 0.5).any():
        choices = [~is_whole, *(~is_whole | own for own in alone if is_whole[own].any())]
        rule = _tightest(rule, cells, [rule.rounding * own for own in choices], share)
    if (full := rule.rounding).any():
        rule = _tightest(
            rule, cells, [0 * full, *(full * own for own in alone), np.minimum(full, full[0])], 0
        )
    precise = replace(rule, noise=DOUBLE_NOISE)
    return precise if count(is_kept(precise, cells)) >= count(is_kept(rule, cells)) else rule


def _tightest(rule: Equation, cells: Floats, roundings: list[Floats], share: float) -> Equation:
    """Take the first rounding that narrows the tolerance, and loses at most this share of rows."""
    gap, tolerance = rule.gap(cells)
    kept = np.abs(gap) <= tolerance
    if not kept.any():
        return rule
    # Some wrong cells land within the wider tolerance.
    most = share * count(kept) + (0.02 + 10 * share) * count(np.abs(gap) > tolerance)
    cells, width = cells[:, kept], tolerance[kept][:MAX_ROWS].clip(max=1e300).mean()
    for rounding in roundings:
        gap, tolerance = (tight := replace(rule, rounding=rounding)).gap(cells[:, :MAX_ROWS])
        if (
            count(np.abs(gap) > tolerance) <= most
            and tolerance.mean() < 0.7 * width
            and count(~is_kept(tight, cells)) <= most
        ):
            return tight
    return rule


def with_room_for_constants(table: Table, rule: Equation) -> Equation:
    """Widen the tolerance of values larger than the fitted ones, if a constant is only measured."""
    if longest_constant(rule) < 3:
        return rule
    cells = table.values[rule.features, :MAX_ROWS]
    cells = cells[:, is_kept(rule, cells)]
    share = np.quantile(rule.gap(cells)[1] / (np.abs(cells[0]) + 1e-300), 0.02)
    return replace(rule, noise=max(rule.noise, shortest(share / 2, share / 8)[1]))
