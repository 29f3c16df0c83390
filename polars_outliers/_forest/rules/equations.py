"""From a guess to an equation with plain constants, if the data bears one out."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.rules.kinds import Equation, Product, Sum
from polars_outliers._forest.rules.proposals import Proposal
from polars_outliers._forest.rules.rounding import (
    DOUBLE_NOISE,
    SINGLE_NOISE,
    is_single,
    plainest,
    scaled_text,
    shortest,
)
from polars_outliers._forest.rules.table import MIN_ROWS, SMALL, Table, are_errors, count, quantiles

_MAX_ROWS = 2_000  # for constants; breaks are counted in all rows
_MAX_POWER = 3
_MIN_ACTIVE = 8
_MIN_VALUES = 6
_MAX_NEAR_MISSES = 0.04  # of the rows; had whole numbers been rounded, far more would miss
# A spread over the tolerance. The freer its constants, the more an equation must explain.
_MIN_SHARPNESS = {"plain": 4, "short": 15, "long": 300}


def prune(table: Table, proposal: Proposal) -> tuple[Proposal, Floats] | None:
    """Drop the terms that a guess fits as well without. Return it in order, with its weights."""
    cells = table.probes[proposal.features][:, proposal.rows]
    cells = np.log(np.abs(cells)) if proposal.is_product else cells
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    if cells.shape[1]:
        # A term that seldom leaves its usual value would fit wrong cells. `_extended` seeks those.
        active = cells != quantiles(cells, 0.5)[:, None]
        cells = cells[:, ~active[active.sum(axis=1) < _MIN_ACTIVE].any(axis=0)]
    if cells.shape[1] < MIN_ROWS // 2 + len(cells):
        return None
    cells = cells - cells[:, :1]  # which leaves a constant term exactly 0
    cells -= cells.mean(axis=1, keepdims=True)
    sizes = np.sqrt((cells**2).sum(axis=1))
    cells /= sizes[:, None]
    kept = np.flatnonzero(np.isfinite(cells).all(axis=1) & np.isfinite(sizes))
    if len(kept) < 2 or kept[0]:
        return None
    gram, kept, limit = cells @ cells.T + 1e-14 * np.eye(len(cells)), kept[1:], None
    while True:
        inverse = np.linalg.inv(gram[kept[:, None], kept])
        slopes = np.linalg.solve(gram[kept[:, None], kept], gram[kept, 0])
        error = ((cells[0] - slopes @ cells[kept]) ** 2).sum()
        limit = limit or 3 * error + 1e-13
        increases = slopes**2 / np.abs(inverse.diagonal())
        if len(kept) == 1 or error + increases.min() > limit:
            break
        kept = np.delete(kept, increases.argmin())
    kept, weights = np.append(0, kept), np.append(-1, slopes)
    if (
        proposal.is_product
        and len(kept) == 2
        and abs(slopes[0] * sizes[0] / sizes[kept[1]] - 1) < 0.15
    ):
        return prune(table, Proposal(proposal.features[kept], False, proposal.rows))  # a conversion
    features, weights = proposal.features[kept], weights / sizes[kept]
    if not proposal.is_product:
        probes = table.probes[features]
        rounding = np.linalg.norm(weights * table.steps[features]) / 12**0.5
        noise = (
            SINGLE_NOISE
            * np.abs(weights)
            @ np.abs(np.nan_to_num(probes[:, proposal.rows])).max(axis=1)
        )
        is_coarse = len(np.unique(cells[0])) < _MIN_VALUES and cells.shape[1] < 0.8 * count(
            np.isfinite(probes.sum(axis=0))
        )
        if is_coarse or (error / cells.shape[1]) ** 0.5 > 1.8 * rounding + noise:
            return None  # a quick test; `_holds` would fail
    order = np.argsort(features)
    return replace(proposal, features=features[order]), weights[order]


def establish(table: Table, proposal: Proposal, weights: Floats, parts: Indices) -> Equation | None:
    """Return the equation behind a pruned guess, or None. It may take in more of `parts`."""
    rule: Equation | None = (
        _product(table, proposal.features, weights)
        if proposal.is_product
        else _sum(table, proposal, weights)
    )
    if rule is None:
        return None
    while (longer := _extended(table, rule, parts)) is not None:
        rule = longer
    if isinstance(rule, Sum):
        rule = _with_optional_terms(table, rule)
    rule = _tightened(table, rule)
    return _with_room_for_constants(table, rule) if _holds(table, rule) else None


def _is_kept(rule: Equation, cells: Floats) -> Mask:
    gap, tolerance = rule.gap(cells)
    return np.abs(gap) <= tolerance


def _sum(table: Table, proposal: Proposal, weights: Floats) -> Sum | None:
    """Refit the weights on the rows that they fit, and make them plain."""
    features, rounding = proposal.features, table.steps[proposal.features] / 2
    cells, weights = table.values[features, :_MAX_ROWS], weights / np.abs(weights).max()
    probes = table.probes[features][:, proposal.rows]
    totals = np.sort(weights @ probes)
    offset = -totals[count(totals == totals) // 2]
    loose = Sum(features.tolist(), weights, offset, 1.5 * rounding, 2 * SINGLE_NOISE, [])
    cells = cells[:, _is_kept(loose, cells)]
    if (n_rows := cells.shape[1]) < MIN_ROWS:
        return None
    means = cells.mean(axis=1)
    centred = cells - means[:, None]
    sizes = np.sqrt((centred**2).mean(axis=1))
    if not (np.isfinite(sizes) & (sizes > 0)).all():
        return None
    # Total least squares: every term is rounded, and none is the response.
    _, singular, vectors = np.linalg.svd(centred.T / sizes, full_matrices=False)
    weights, deviation = vectors[-1] / sizes, singular[-1] / n_rows**0.5
    leverage = np.sqrt(n_rows * ((vectors[:-1] / singular[:-1, None]) ** 2).sum(axis=0))
    room = (4 / n_rows**0.5 + deviation * leverage) * deviation * leverage / sizes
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
        limit = (1.1 * deviation + noise) * scale
        if (spread := sums.std()) <= limit:
            return _solved_for_total(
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


def _solved_for_total(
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


def _product(table: Table, features: Indices, weights: Floats) -> Product | None:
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
    cells = table.values[features, :_MAX_ROWS]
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
    deviation = np.sqrt(((ratios[near] - factor) ** 2 * precision).mean() / precision.sum())
    if not np.isfinite(factor + deviation):
        return None
    rooms = (errors[near].min(), 4 * deviation + 1e-12 * abs(factor))
    rules = [replace(rule, factor=plainest(factor, room)[1]) for room in rooms]
    plain, close = (count(_is_kept(rule, cells)) for rule in rules)
    return rules[plain < 0.998 * close]


def _extended(table: Table, rule: Equation, parts: Indices) -> Equation | None:
    """Add a term that is mostly 0 (or a factor that is mostly 1), and explains rows that break."""
    cells = table.values[rule.features]
    gap, tolerance = rule.gap(cells)
    broken = np.flatnonzero(np.abs(gap) > tolerance)[:512]
    if not len(broken):
        return None
    n_checked = broken[-1] + 1 if len(broken) == 512 else len(gap)
    parts = parts[
        np.isin(table.centres[parts], (0, 1)) | np.isnan(table.values[parts, :64]).any(axis=1)
    ]
    parts = np.setdiff1d(parts, rule.features)
    others, gap, tolerance = table.values[parts[:, None], broken], gap[broken], tolerance[broken]
    result, room = cells[0, broken], tolerance + table.steps[parts, None] / 2
    misses: dict[tuple[int, int], Floats] = {}
    if isinstance(rule, Sum):
        misses |= {(0, sign): np.abs(gap + sign * others) - room for sign in (1, -1)}
    if isinstance(rule, Product) or (len(rule.features) == 2 and not rule.offset):
        misses |= {
            (1, sign): np.abs((result + gap) * others**sign - result)
            - tolerance * np.abs(others**sign)
            for sign in (1, -1)
        }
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
        return _solved_for_total(
            table, features, np.append(rule.weights, sign), rule.offset, 1e-15 * abs(rule.offset)
        )
    powers = np.append(rule.powers if isinstance(rule, Product) else [-1, 1], sign)
    return _product(table, np.sort(features), powers[np.argsort(features)])


def _with_optional_terms(table: Table, rule: Sum) -> Sum:
    """Read nulls as 0 in the terms where the rows then add up."""
    cells = table.values[rule.features]
    absent = np.isnan(cells)
    terms = (1 + np.flatnonzero(absent[1:].any(axis=1))).tolist()
    if not terms or len(cells) == 2:
        return rule
    kept = _is_kept(replace(rule, optional=terms), cells)
    optional = []
    for term in terms:
        rows = absent[term] & ~absent[0]
        # A term that is mostly 0 adds up by luck, though its nulls hide other values.
        luck = count(cells[term] == 0) / count(~absent[term])
        if count(rows) >= 5 and luck < 0.5 and count(kept & rows) > 0.7 * count(rows):
            optional.append(term)
    return replace(rule, optional=optional)


def _tightened(table: Table, rule: Equation) -> Equation:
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
    return precise if count(_is_kept(precise, cells)) >= count(_is_kept(rule, cells)) else rule


def _tightest(rule: Equation, cells: Floats, roundings: list[Floats], share: float) -> Equation:
    """Take the first rounding that narrows the tolerance, and loses at most this share of rows."""
    gap, tolerance = rule.gap(cells)
    kept = np.abs(gap) <= tolerance
    if not kept.any():
        return rule
    # Some wrong cells land within the wider tolerance.
    most = share * count(kept) + (0.02 + 10 * share) * count(np.abs(gap) > tolerance)
    cells, width = cells[:, kept], tolerance[kept][:_MAX_ROWS].clip(max=1e300).mean()
    for rounding in roundings:
        gap, tolerance = (tight := replace(rule, rounding=rounding)).gap(cells[:, :_MAX_ROWS])
        if (
            count(np.abs(gap) > tolerance) <= most
            and tolerance.mean() < 0.7 * width
            and count(~_is_kept(tight, cells)) <= most
        ):
            return tight
    return rule


def longest_constant(rule: Equation) -> float:
    """Return the length of the least plain weight or factor, as `plainest` counts it."""
    factors = rule.weights.tolist() if isinstance(rule, Sum) else [rule.factor]
    return max(plainest(factor, 1e-13 * abs(factor), is_conversion=True)[0] for factor in factors)


def _with_room_for_constants(table: Table, rule: Equation) -> Equation:
    """Widen the tolerance of values larger than the fitted ones, if a constant is only measured."""
    if longest_constant(rule) < 3:
        return rule
    cells = table.values[rule.features, :_MAX_ROWS]
    cells = cells[:, _is_kept(rule, cells)]
    share = np.quantile(rule.gap(cells)[1] / (np.abs(cells[0]) + 1e-300), 0.02)
    return replace(rule, noise=max(rule.noise, shortest(share / 2, share / 8)[1]))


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
    # Where the result rests at its one usual value, such as 0, the rule holds by luck.
    active = cells[0] != table.centres[rule.features[0]]
    if count(active & ~broken) < max(MIN_ROWS // 2, count(active & broken)):
        return False
    # Answers on a short scale can nearly always agree without having to.
    if broken.any() and len(np.unique(cells[0, ~broken][:_MAX_ROWS])) < _MIN_VALUES:
        return False
    longest = longest_constant(rule)
    freedom = "plain" if longest <= 1 else "short" if longest <= 3 or n_terms == 2 else "long"
    kept = cells[:, active & ~broken][:, :_MAX_ROWS]
    is_small, sharpness = np.ones(count(broken), bool), []
    for term, spread in enumerate(table.spreads[rule.features].tolist()):
        sharpness.append(spread / np.sort(rule.solve(kept, term)[1])[kept.shape[1] // 2])
        is_small &= (
            np.abs(rule.solve(cells[:, broken], term)[0] - cells[term, broken]) < SMALL * spread
        )
    return sorted(np.nan_to_num(sharpness))[-2] >= _MIN_SHARPNESS[freedom] and are_errors(
        gap[broken], count(is_small), n_terms, len(gap)
    )
