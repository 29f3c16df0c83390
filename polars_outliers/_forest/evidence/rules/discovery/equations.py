"""From a guess to an equation, if the data bears one out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.evidence.rules.discovery.coefficients import (
    MAX_ROWS,
    fit_product,
    fit_sum,
    longest_constant,
    solved_for_total,
)
from polars_outliers._forest.evidence.rules.discovery.guesses import Guess
from polars_outliers._forest.evidence.rules.discovery.pruning import MIN_VALUES
from polars_outliers._forest.evidence.rules.discovery.table import (
    MIN_ROWS,
    SMALL,
    Table,
    are_errors,
    count,
)
from polars_outliers._forest.evidence.rules.discovery.tolerances import (
    tightened,
    widened_for_constants,
)
from polars_outliers._forest.evidence.rules.kinds import Equation, Product, Sum, is_kept

_MAX_BREAKS_READ = 512
# A spread over the tolerance. The freer its constants, the more an equation must explain.
_MIN_SHARPNESS = {"plain": 4, "short": 15, "long": 300}


def establish(table: Table, guess: Guess, weights: Floats, parts: Indices) -> Equation | None:
    """Return the equation behind a pruned guess, or None. It may take in more of `parts`."""
    rule: Equation | None
    if guess.is_product:
        rule = fit_product(table, guess.features, weights)
    else:
        rule = fit_sum(table, guess, weights)
    if rule is None:
        return None
    while (longer := _extended(table, rule, parts)) is not None:
        rule = longer
    if isinstance(rule, Sum):
        rule = _with_optional_terms(table, rule)
    rule = tightened(table, rule)
    return widened_for_constants(table, rule) if _holds(table, rule) else None


def _extended(table: Table, rule: Equation, parts: Indices) -> Equation | None:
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
        weights = np.append(rule.weights, sign)
        return solved_for_total(table, features, weights, rule.offset, 1e-15 * abs(rule.offset))
    powers = np.append(rule.powers if isinstance(rule, Product) else [-1, 1], sign)
    return fit_product(table, np.sort(features), powers[np.argsort(features)])


def _with_optional_terms(table: Table, rule: Sum) -> Sum:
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


def _holds(table: Table, rule: Equation) -> bool:
    """Tell an equation with some wrong cells from a close fit, or from a frequent coincidence."""
    cells = table.values[rule.features]
    gap, tolerance = rule.gap(cells)
    known = np.isfinite(gap + tolerance)
    cells, gap, tolerance = cells[:, known], gap[known], tolerance[known]
    broken, n_terms = np.abs(gap) > tolerance, len(cells)
    if len(gap) - count(broken) < MIN_ROWS + n_terms:
        return False
    # A loose fit spills just over its tolerance, whereas wrong cells land anywhere.
    if count(broken & (np.abs(gap) <= 2 * tolerance)) > 0.002 * len(gap) + 0.15 * count(broken):
        return False
    if broken.any() and len(np.unique(cells[0, ~broken][:MAX_ROWS])) < MIN_VALUES:
        return False
    longest = longest_constant(rule)
    freedom = "plain" if longest <= 1 else "short" if longest <= 3 or n_terms == 2 else "long"
    kept = cells[:, ~broken][:, :MAX_ROWS]
    is_small, sharpness = np.ones(count(broken), bool), []
    for term, spread in enumerate(table.spreads[rule.features].tolist()):
        sharpness.append(spread / np.sort(rule.solve(kept, term)[1])[kept.shape[1] // 2])
        demanded = rule.solve(cells[:, broken], term)[0]
        is_small &= np.abs(demanded - cells[term, broken]) < SMALL * spread
    is_sharp = sorted(np.nan_to_num(sharpness))[-2] >= _MIN_SHARPNESS[freedom]
    return is_sharp and are_errors(gap[broken], count(is_small), n_terms, len(gap))
