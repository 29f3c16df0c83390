"""The weights, powers and constants of an equation: fitted, then made as plain as they can be."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.rules.discovery.guesses import Proposal
from polars_outliers._forest.evidence.rules.discovery.table import (
    MIN_ROWS,
    Table,
    count,
)
from polars_outliers._forest.evidence.rules.kinds import Equation, Product, Sum, is_kept
from polars_outliers._forest.evidence.rules.rounding import (
    DOUBLE_NOISE,
    SINGLE_NOISE,
    is_single,
    plainest,
    scaled_text,
    shortest,
)

MAX_ROWS = 2_000  # for constants; breaks are counted in all rows

_MAX_POWER = 3


def fit_sum(table: Table, proposal: Proposal, weights: Floats) -> Sum | None:
    """Refit the weights on the rows that they fit, and make them plain."""
    features, rounding = proposal.features, table.steps[proposal.features] / 2
    cells, weights = table.values[features, :MAX_ROWS], weights / np.abs(weights).max()
    probes = table.probes[features][:, proposal.rows]
    totals = np.sort(weights @ probes)
    offset = -totals[count(totals == totals) // 2]
    loose = Sum(features.tolist(), weights, offset, 1.5 * rounding, 2 * SINGLE_NOISE, [])
    cells = cells[:, is_kept(loose, cells)]
    if (n_rows := cells.shape[1]) < MIN_ROWS:
        return None
    means = cells.mean(axis=1)
    centred = cells - means[:, None]
    sizes = np.sqrt((centred**2).mean(axis=1))
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    # Total least squares: every term is rounded, and none is the response.
    _, singular, vectors = np.linalg.svd(centred.T / sizes, full_matrices=False)
    weights, residual_std = vectors[-1] / sizes, singular[-1] / n_rows**0.5
    leverage = np.sqrt(n_rows * ((vectors[:-1] / singular[:-1, None]) ** 2).sum(axis=0))
    room = (4 / n_rows**0.5 + residual_std * leverage) * residual_std * leverage / sizes
    shares = room / np.abs(weights) + 1e-12
    if not (shares < 0.2).all():
        return None
    # Take the plainest constants that fit about as well as the best ones.
    relative = np.where(
        is_single(cells[:, :64]).mean(axis=1) > 0.05, SINGLE_NOISE / 20, 16 * DOUBLE_NOISE
    )
    noise = np.abs(weights * relative) @ (np.abs(means) + sizes)
    for widening in (1000, 30, 5, 1, 0.1):
        plain = _plain_weights(weights, np.minimum(shares * widening, 0.02))
        sums, scale = plain @ cells, np.abs(plain).sum() / np.abs(weights).sum()
        limit = (1.1 * residual_std + noise) * scale
        if (spread := sums.std()) <= limit:
            return solved_for_total(
                table, features, plain, -sums.mean(), (limit**2 - spread**2) ** 0.5
            )
    return None


def _plain_weights(weights: Floats, shares: Floats) -> Floats:
    """Scale one weight to -1, such that the others, each within its share, are plainest."""
    options = []
    for rank, total in enumerate(_totals_first(weights)):
        ratios = -weights / weights[total]
        rooms = np.abs(ratios) * (shares + shares[total])
        plain = [
            plainest(*pair, is_conversion=len(weights) == 2)
            for pair in zip(ratios.tolist(), rooms.tolist(), strict=True)
        ]
        length = sum({abs(weight): length for length, weight in plain}.values())
        options.append((length, rank, [weight for _, weight in plain]))
        if not length:
            break
    return np.array(min(options)[2])


def solved_for_total(
    table: Table, features: Indices, weights: Floats, offset: float, room: float
) -> Sum:
    """Put first the term that reads best as the result, and make the offset plain within `room`."""
    features, weights = np.sort(features), weights[np.argsort(features)]
    some = table.values[features, :256]
    is_sparse = (np.isnan(some) | (some == 0)).mean(axis=1) > 0.5
    options = []
    for rank, total in enumerate(_totals_first(weights, is_sparse)):
        scaled = weights / -weights[total]
        digits, plain = shortest(offset / -weights[total], room / abs(weights[total]))
        length = max(len(scaled_text(abs(weight), "")) for weight in scaled.tolist())
        options.append((max(length, 14), digits, rank, total, scaled, plain))
    *_, total, scaled, plain = min(options)
    order = _first(total, len(features))
    features = features[order]
    return Sum(features.tolist(), scaled[order], plain, table.steps[features] / 2, SINGLE_NOISE, [])


def _totals_first(weights: Floats, is_sparse: Mask | None = None) -> list[int]:
    """Order the terms: one alone on its side of the equation, the dense ones, and from the last."""
    same_side = (np.sign(weights)[:, None] == np.sign(weights)).sum(axis=1)
    terms = np.arange(len(weights))
    order: list[int] = np.lexsort(
        (-terms, 0 * terms if is_sparse is None else is_sparse, same_side > 1)
    ).tolist()
    return order


def _first(term: int, n_terms: int) -> list[int]:
    return [term, *(other for other in range(n_terms) if other != term)]


def fit_product(table: Table, features: Indices, weights: Floats) -> Product | None:
    """Make the powers whole and the factor plain."""
    exact = weights / np.abs(weights).min()
    powers = np.rint(exact)
    if not (np.abs(exact - powers).max() < 0.15 and np.abs(powers).max() <= _MAX_POWER):
        return None
    if len(powers) > 3 and np.abs(powers).max() > 1:
        return None  # so many powers can mimic other formulas
    if len(powers) == 2 and not powers.sum():
        return None  # a conversion, which is a sum
    result = next(term for term in _totals_first(powers) if abs(powers[term]) == 1)
    order = _first(result, len(powers))
    features = features[order]
    powers, rounding = -powers[order] * powers[result], table.steps[features] / 2
    rule = Product(features.tolist(), powers, 1.0, rounding, SINGLE_NOISE)
    cells = table.values[features, :MAX_ROWS]
    product, tolerance = rule.solve(cells, 0)
    known = np.isfinite(ratios := cells[0] / product) & (ratios != 0)
    if count(known) < MIN_ROWS:
        return None
    ratios, product = ratios[known], product[known]
    middle = np.sort(ratios)[len(ratios) // 2]
    errors = (abs(middle) * (tolerance[known] - rounding[0]) + rounding[0]) / np.abs(product)
    near = np.abs(ratios - middle) <= 2 * errors
    if count(near) < MIN_ROWS // 2:
        return None
    precision = errors[near] ** -2.0
    factor = float((ratios[near] * precision).sum() / precision.sum())
    residual_std = np.sqrt(((ratios[near] - factor) ** 2 * precision).mean() / precision.sum())
    if not np.isfinite(factor + residual_std):
        return None
    rooms = (errors[near].min(), 4 * residual_std + 1e-12 * abs(factor))
    rules = [replace(rule, factor=plainest(factor, room)[1]) for room in rooms]
    plain, close = (count(is_kept(rule, cells)) for rule in rules)
    return rules[plain < 0.998 * close]


def longest_constant(rule: Equation) -> float:
    """Return the length of the least plain weight or factor, as `plainest` counts it."""
    factors = rule.weights.tolist() if isinstance(rule, Sum) else [rule.factor]
    return max(plainest(factor, 1e-13 * abs(factor), is_conversion=True)[0] for factor in factors)
