"""The weights, powers and constants of an equation: fitted, then made as plain as they can be."""

import math
from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, count, quantiles
from polars_outliers._forest.evidence.rules import kinds
from polars_outliers._forest.evidence.rules.discovery.guesses import Guess
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Dataset
from polars_outliers._forest.evidence.rules.kinds import Equation, Product, Sum

MAX_ROWS = 2_000  # for constants; breaks are counted in all rows
_MAX_POWER, _POWER_SLACK = 3, 0.15
_STANDARD_ERRORS = 4  # within which a weight may be made plain
_MAX_DOUBT = 0.2  # of a weight; one that is less sure than this belongs to no exact rule
_SHORT_TEXT = 14  # characters; weights that are written in fewer all read well
_WIDENINGS = (30, 1)  # of the margin, since a plain weight need not be the best
_LENGTHS = (2.54, 25.4, 0.0254, 0.3048, 1.609344)  # inches, feet and miles
_WEIGHTS = (0.45359237, 28.349523125)  # pounds and ounces
_OTHERS = (1.8, 1.852, 3.6, 3.785411784, 4.184)  # Fahrenheit, knots, km/h, gallons and calories
_UNITS = [factor**power for factor in (*_LENGTHS, *_WEIGHTS, *_OTHERS) for power in (1, -1)]


def fit_sum(table: Dataset, guess: Guess, weights: Floats) -> Sum | None:
    """Refit the weights on the rows that they fit, and make them plain."""
    features, rounding = guess.features, table.steps[guess.features] / 2
    cells, weights = table.values[features, :MAX_ROWS], weights / np.abs(weights).max()
    probes = table.probes[features][:, guess.rows]
    offset = -float(quantiles(weights @ probes, 0.5))
    loose = Sum(features.tolist(), weights, offset, rounding, kinds.SINGLE_NOISE, [])
    cells = cells[:, kinds.is_kept(loose, cells)]
    if (n_rows := cells.shape[1]) < MIN_ROWS:
        return None
    means = cells.mean(axis=1)
    centred = cells - means[:, None]
    sizes = centred.std(axis=1)
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    # Total least squares: every term is rounded, and none is the response.
    _, singular, vectors = np.linalg.svd(centred.T / sizes, full_matrices=False)
    weights, residual_std = vectors[-1] / sizes, singular[-1] / np.sqrt(n_rows)
    leverage = np.linalg.norm(vectors[:-1] / singular[:-1, None], axis=0)
    margin = _STANDARD_ERRORS * residual_std * leverage / sizes
    shares = margin / np.abs(weights) + 1e-12
    if not (shares < _MAX_DOUBT).all():
        return None
    # Take the plainest constants that fit about as well as the best ones.
    are_single = kinds.is_single(cells[:, :64]).mean(axis=1) > 0.05
    relative = np.where(are_single, kinds.SINGLE_NOISE / 20, 16 * kinds.DOUBLE_NOISE)
    noise = np.abs(weights * relative) @ (np.abs(means) + sizes)
    for widening in _WIDENINGS:
        plain = _plain_weights(weights, np.minimum(shares * widening, 0.02))
        sums, scale = plain @ cells, np.abs(plain).sum() / np.abs(weights).sum()
        limit = (1.1 * residual_std + noise) * scale
        if (spread := sums.std()) <= limit:
            leeway = (limit**2 - spread**2) ** 0.5
            return solved_for_total(table, features, plain, -sums.mean(), leeway)
    return None


def _plain_weights(weights: Floats, shares: Floats) -> Floats:
    """Scale one weight to -1, such that the others, each within its share, are plainest."""
    options = []
    for rank, total in enumerate(_totals_first(weights)):
        ratios = -weights / weights[total]
        margins = np.abs(ratios) * (shares + shares[total])
        pairs = zip(ratios.tolist(), margins.tolist(), strict=True)
        plain = [_plainest(*pair, is_conversion=len(weights) == 2) for pair in pairs]
        length = sum({abs(weight): length for length, weight in plain}.values())
        options.append((length, rank, [weight for _, weight in plain]))
        if not length:
            break
    return np.array(min(options)[2])


def solved_for_total(
    table: Dataset, features: Indices, weights: Floats, offset: float, margin: float
) -> Sum:
    """Put first the term that reads best as the result; make the offset plain within `margin`."""
    features, weights = np.sort(features), weights[np.argsort(features)]
    options = []
    for rank, total in enumerate(_totals_first(weights)):
        digits, plain = shortest(offset / -weights[total], margin / abs(weights[total]))
        length = max(len(kinds.scaled_text(abs(w / weights[total]), "")) for w in weights.tolist())
        options.append((max(length, _SHORT_TEXT), digits, rank, total, plain))
    *_, total, plain = min(options)
    order = _first(total, len(features))
    features, weights = features[order], weights[order] / -weights[total]
    return Sum(features.tolist(), weights, plain, table.steps[features] / 2, kinds.SINGLE_NOISE, [])


def _totals_first(weights: Floats) -> list[int]:
    """Order the terms: one alone on its side of the equation, and then from the last."""
    same_side = (np.sign(weights)[:, None] == np.sign(weights)).sum(axis=1)
    return sorted(range(len(weights)), key=lambda term: (same_side[term] > 1, -term))


def _first(term: int, n_terms: int) -> list[int]:
    return [term, *(other for other in range(n_terms) if other != term)]


def fit_product(table: Dataset, features: Indices, weights: Floats) -> Product | None:
    """Make the powers whole and the factor plain."""
    exact = weights / np.abs(weights).min()
    powers = np.rint(exact)
    if not (np.abs(exact - powers).max() < _POWER_SLACK and np.abs(powers).max() <= _MAX_POWER):
        return None
    if len(powers) == 2 and not powers.sum():
        return None  # a conversion, which is a sum
    result = next(term for term in _totals_first(powers) if abs(powers[term]) == 1)
    order = _first(result, len(powers))
    features = features[order]
    powers, rounding = -powers[order] * powers[result], table.steps[features] / 2
    rule = Product(features.tolist(), powers, 1.0, rounding, kinds.SINGLE_NOISE)
    cells = table.values[features, :MAX_ROWS]
    product, tolerance = rule.solve(cells, 0)
    known = np.isfinite(ratios := cells[0] / product) & (ratios != 0)
    if count(known) < MIN_ROWS:
        return None
    ratios, product = ratios[known], product[known]
    middle = quantiles(ratios, 0.5)
    errors = (abs(middle) * (tolerance[known] - rounding[0]) + rounding[0]) / np.abs(product)
    # Of the rows that agree with most others, the one that rounding affects least gives the factor.
    errors[~(np.abs(ratios - middle) <= 2 * errors)] = np.inf
    best = errors.argmin()
    return replace(rule, factor=_plainest(float(ratios[best]), errors[best])[1])


def longest_constant(rule: Equation) -> float:
    """Return the length of the least plain weight or factor, as `_plainest` counts it."""
    factors = rule.weights.tolist() if isinstance(rule, Sum) else [rule.factor]
    return max(_plainest(factor, 1e-13 * abs(factor), is_conversion=True)[0] for factor in factors)


def shortest(value: float, margin: float) -> tuple[int, float]:
    """Return the fewest significant digits that come within `margin`, and the number they make."""
    if abs(value) <= margin:
        return 0, 0.0
    for digits in range(1, 17):
        if abs((rounded := float(f"{value:.{digits - 1}e}")) - value) <= margin:
            return digits, rounded
    return 17, value


def _plainest(factor: float, margin: float, *, is_conversion: bool = False) -> tuple[float, float]:
    """Return the plainest factor within `margin` of this one, after its length in digits.

    A power of ten has length 0, and in a conversion the ratio of two common units has 1. One over
    a short decimal is plain too, and half a digit longer.
    """
    size, sign = abs(factor), math.copysign(1, factor)
    digits, rounded = shortest(size, min(margin, size / 2))
    if f"{rounded:.15e}".startswith("1.000000000000000"):
        return 0, sign * rounded
    options = [(digits + 0.0, rounded)]
    if digits > 1:
        options += [(1, unit) for unit in _UNITS if is_conversion and abs(unit - size) <= margin]
        inverse_digits, inverse = shortest(1 / size, min(margin / size, 0.5) / size)
        options += [(inverse_digits + 0.5, 1 / inverse)] * (inverse_digits <= 4)
    length, plain = min(options)
    return length, sign * plain
