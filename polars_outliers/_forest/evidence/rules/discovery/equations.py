"""From a guess to an equation, if the data bears one out."""

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, count
from polars_outliers._forest.evidence.rules import kinds
from polars_outliers._forest.evidence.rules.discovery import coefficients
from polars_outliers._forest.evidence.rules.discovery.guesses import Guess
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Dataset, max_breaks
from polars_outliers._forest.evidence.rules.kinds import Equation, Product, Sum, is_kept

_MAX_BREAKS_READ = 512
_SMALL = 0.2  # of a spread
# A spread over the tolerance. The freer its constants, the more an equation must explain.
_MIN_SHARPNESS = {"plain": 4, "short": 15, "long": 300}
_MIN_VALUES = 6  # distinct results; answers on a shorter scale can agree without having to
_MAX_SPILL, _MAX_NEAR = 0.002, 0.15  # just past the tolerance: of the rows, and of the breaks
_MAX_NEAR_MISSES = 0.04  # of the rows; had whole numbers been rounded, far more would miss
_MAX_NEAR_MISSES_OF_PARTS = 0.008  # parts that are often 1 off their total only tend to agree
# Some wrong cells land within the wider tolerance: so many for each that lands outside it.
_NEAR_PER_FAR, _NEAR_PER_FAR_AND_SHARE = 0.02, 10


def establish(table: Dataset, guess: Guess, weights: Floats, parts: Indices) -> Equation | None:
    """Return the equation behind a pruned guess, or None. It may take in more of `parts`."""
    rule: Equation | None
    if guess.is_product:
        rule = coefficients.fit_product(table, guess.features, weights)
    else:
        rule = coefficients.fit_sum(table, guess, weights)
    if rule is None:
        return None
    while (longer := _extended(table, rule, parts)) is not None:
        rule = longer
    if isinstance(rule, Sum):
        rule = _with_optional_terms(table, rule)
    rule = _tightened(table, rule)
    return _widened_for_constants(table, rule) if _holds(table, rule) else None


def _extended(table: Dataset, rule: Equation, parts: Indices) -> Equation | None:
    """Add a term that is mostly 0 (or a factor that is mostly 1), and explains rows that break."""
    cells = table.values[rule.features]
    gap, tolerance = rule.gap(cells)
    broken = np.flatnonzero(np.abs(gap) > tolerance)[:_MAX_BREAKS_READ]
    if not len(broken):
        return None
    n_checked = broken[-1] + 1 if len(broken) == _MAX_BREAKS_READ else len(gap)
    is_idle = np.isin(table.centres[parts], (0, 1)) | np.isnan(table.values[parts, :64]).any(axis=1)
    parts = np.setdiff1d(parts[is_idle], rule.features)
    others, gap, tolerance = table.values[parts[:, None], broken], gap[broken], tolerance[broken]
    result, margin = cells[0, broken], tolerance + table.steps[parts, None] / 2
    misses: dict[tuple[int, int], Floats] = {}
    if isinstance(rule, Sum):
        misses |= {(0, sign): np.abs(gap + sign * others) - margin for sign in (1, -1)}
    if isinstance(rule, Product) or (len(rule.features) == 2 and not rule.offset):
        for sign, factors in (1, others), (-1, others**-1):
            misses[1, sign] = abs((result + gap) * factors - result) - tolerance * abs(factors)
    best, most = None, 0
    for (neutral, sign), miss in misses.items():
        hits = np.count_nonzero((miss <= 0) & (others != neutral), axis=1)
        for i in np.flatnonzero(hits > most).tolist():
            active = count(np.abs(table.values[parts[i], :n_checked] - neutral) > 0)
            if hits[i] > most and hits[i] >= max(min(3, active), 0.15 * active):
                best, most = (int(parts[i]), neutral, sign), hits[i]
    if best is None:
        return None
    part, neutral, sign = best
    features = np.array([*rule.features, part])
    if isinstance(rule, Sum) and not neutral:
        weights, leeway = np.append(rule.weights, sign), 1e-15 * abs(rule.offset)
        return coefficients.solved_for_total(table, features, weights, rule.offset, leeway)
    powers = np.append(rule.powers if isinstance(rule, Product) else [-1, 1], sign)
    return coefficients.fit_product(table, np.sort(features), powers[np.argsort(features)])


def _with_optional_terms(table: Dataset, rule: Sum) -> Sum:
    """Read nulls as 0 in the terms where the rows then add up."""
    cells = table.values[rule.features]
    absent = np.isnan(cells)
    terms = (1 + np.flatnonzero(absent[1:].any(axis=1))).tolist()
    if not terms or len(cells) == 2:
        return rule
    kept = is_kept(replace(rule, optional=terms), cells)
    optional = []
    for term in terms:
        rows = absent[term] & ~absent[0]
        # A term that is mostly 0 adds up by luck, though its nulls hide other values.
        luck = count(cells[term] == 0) / count(~absent[term])
        if count(rows) >= 5 and luck < 0.5 and count(kept & rows) > 0.7 * count(rows):
            optional.append(term)
    return replace(rule, optional=optional)


def _tightened(table: Dataset, rule: Equation) -> Equation:
    """Allow only for the rounding that took place: a count is exact, and so is a sum of cents."""
    cells = table.values[rule.features]
    is_plain = kinds.is_plain_sum(rule)
    share = _MAX_NEAR_MISSES_OF_PARTS if is_plain else _MAX_NEAR_MISSES
    has_decimals, is_result = table.steps[rule.features] < 1, np.arange(len(cells)) == 0
    for is_rounded in [has_decimals] if is_plain else [has_decimals | is_result, has_decimals]:
        rule = _if_it_fits(rule, cells, rule.rounding * is_rounded, share)
    rule = _if_it_fits(rule, cells, 0 * rule.rounding, 0)
    precise = replace(rule, noise=kinds.DOUBLE_NOISE)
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


def _widened_for_constants(table: Dataset, rule: Equation) -> Equation:
    """Widen the tolerance of values larger than the fitted ones, if a constant is only measured."""
    if coefficients.longest_constant(rule) < 3:
        return rule
    cells = table.values[rule.features, : coefficients.MAX_ROWS]
    cells = cells[:, is_kept(rule, cells)]
    share = np.quantile(rule.gap(cells)[1] / (np.abs(cells[0]) + 1e-300), 0.02)
    return replace(rule, noise=max(rule.noise, coefficients.shortest(share / 2, share / 8)[1]))


def _holds(table: Dataset, rule: Equation) -> bool:
    """Tell an equation with some wrong cells from a close fit, or from a frequent coincidence."""
    cells = table.values[rule.features]
    gap, tolerance = rule.gap(cells)
    known = np.isfinite(gap + tolerance)
    cells, gap, tolerance = cells[:, known], gap[known], tolerance[known]
    broken, n_terms = np.abs(gap) > tolerance, len(cells)
    if len(gap) - count(broken) < MIN_ROWS + n_terms:
        return False
    # A loose fit thins out past its tolerance, whereas wrong cells are no fewer further out.
    n_near, n_further = (count(np.ceil(np.log2(np.abs(gap) / tolerance)) == k) for k in (1, 2))
    if n_near > _MAX_SPILL * len(gap) + min(_MAX_NEAR * count(broken), n_further or 1):
        return False
    if broken.any() and len(np.unique(cells[0, ~broken][: coefficients.MAX_ROWS])) < _MIN_VALUES:
        return False
    longest = coefficients.longest_constant(rule)
    freedom = "plain" if longest <= 1 else "short" if longest <= 3 or n_terms == 2 else "long"
    kept = cells[:, ~broken][:, : coefficients.MAX_ROWS]
    is_small, sharpness = np.ones(count(broken), bool), []
    for term, spread in enumerate(table.spreads[rule.features].tolist()):
        sharpness.append(spread / np.sort(rule.solve(kept, term)[1])[kept.shape[1] // 2])
        demanded = rule.solve(cells[:, broken], term)[0]
        is_small &= np.abs(demanded - cells[term, broken]) < _SMALL * spread
    # Breaks that are many and small, or many and all one way, are true to life, as discounts are.
    return bool(
        sorted(np.nan_to_num(sharpness))[-2] >= _MIN_SHARPNESS[freedom]
        and count(broken) <= max_breaks(n_terms, len(gap))
        and abs(np.sign(gap[broken]).sum()) <= max_breaks(max(n_terms - 2, 1), len(gap))
        and count(is_small) <= max_breaks(0.8, len(gap))
    )
