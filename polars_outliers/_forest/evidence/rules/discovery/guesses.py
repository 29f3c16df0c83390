"""Guesses at equations, from a sparse and robust regression of each feature on the others.

A wrong cell spoils a row only for the equations that it is part of, so most rows fit an equation
exactly however wide the table is. Reweighting shrinks the residual onto those rows. The same on
logarithms finds products. Nothing here decides: `equations` tests each guess on the raw values.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, quantiles, slices
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Dataset, measure
from polars_outliers._forest.evidence.rules.kinds import SINGLE_NOISE

_MAX_PREDICTORS = 20
_MAX_ROUNDS, _FREE_ROUNDS = 20, 4
_MIN_GAIN = 0.9  # of the squared residual in a round, for a regression to go on
_FITTED_SHARE = 0.45  # of the rows; their largest residual is the regression's scale
_MIN_VARIANCE, _MAX_VARIANCE = 1e-13, 0.02  # of the residual, in squared spreads
_FAR = 6  # spreads; such a cell would steer the regression, so it counts as missing
_BATCH = 64
_N_PAIRS = 20
_MAX_COPIES = 3  # proposed for one target
_MIN_ACTIVE = 8  # rows
_POWER_SLACK = 0.15  # a product of one feature to about the first power is a conversion

_Fit = tuple[Indices, Mask]  # terms of a design, and the rows that they fit


class Guess(NamedTuple):
    """Features, or their logarithms, of which the rest predict the first in some probe rows."""

    features: Indices
    is_product: bool
    rows: Mask


@dataclass(frozen=True)
class _Design:
    """Features and then their logarithms, in spreads, of shape (2 * n_features + 1, n_probes).

    The last row is the intercept. `values` is 0 where `missing` is 1. `telling` marks the cells
    worth predicting. `rounding` is each feature's variance of rounding. `changes` has differences
    between a few pairs of rows, not in spreads, and `slack` how far rounding could move them.
    """

    raw: Floats
    values: Floats
    missing: Floats
    telling: Mask
    rounding: Floats
    changes: Floats
    slack: Floats

    @classmethod
    def of(cls, probes: Floats, steps: Floats) -> Self:
        sizes = np.where(probes == 0, np.nan, np.abs(probes))
        both = np.vstack([probes, np.log(sizes)])
        centres, spreads = measure(both)
        values = (both - centres[:, None]) / spreads[:, None]
        missing = ~(np.abs(values) < _FAR)
        # Any equation fits a feature where it rests at its one usual value.
        resting = values == 0
        resting &= resting.sum(axis=1, keepdims=True) > 0.3 * (~missing).sum(axis=1, keepdims=True)
        rounding = np.concatenate([steps, steps / quantiles(sizes, 0.3)]) / spreads
        some = slice(2 * min(_N_PAIRS, probes.shape[1] // 2))
        errors = steps[:, None] / 2 + SINGLE_NOISE * np.abs(probes[:, some])
        errors = np.vstack([errors, np.minimum(errors / sizes[:, some], 0.02)])
        ones = np.ones((1, probes.shape[1]))
        return cls(
            both,
            np.vstack([np.where(missing, 0, values), ones]),
            np.vstack([missing, 0 * ones]),
            ~missing & ~resting,
            np.append(np.nan_to_num(rounding**2 / 12), 0),
            both[:, some][:, ::2] - both[:, some][:, 1::2],
            errors[:, ::2] + errors[:, 1::2],
        )

    @cached_property
    def directions(self) -> Floats:
        clipped = self.values[:-1].clip(-1.5, 1.5).astype(np.float32)
        clipped -= clipped.mean(axis=1, keepdims=True)
        return clipped / (np.linalg.norm(clipped, axis=1, keepdims=True) + 1e-9)  # type: ignore[no-any-return]


def guess_equations(table: Dataset, features: Indices) -> Iterator[Guess]:
    """Yield the guesses among some features, with repeats."""
    design = _Design.of(table.probes[features], table.steps[features])
    n_predictors = min(len(features) - 1, _MAX_PREDICTORS, table.probes.shape[1] // 5)
    targets = np.flatnonzero(design.telling.sum(axis=1) >= 10)
    for batch in slices(len(targets), _BATCH) if n_predictors > 0 else ():
        block = targets[batch]
        reach = n_predictors // 4  # an equation's columns tend to be neighbours
        neighbours = block[:, None] + np.arange(-reach, reach + 1)
        chosen = _choose(design, block, design.directions[block], neighbours, n_predictors)
        sums = _short_sums(design, block, chosen[:, :-1])
        for terms, rows in chain(sums, _regress(design, block, chosen)):
            is_product = bool(terms[0] >= len(features))
            yield Guess(features[terms % len(features)], is_product, rows)


def _choose(
    design: _Design, targets: Indices, signals: Floats, favoured: Indices, n_predictors: int
) -> Indices:
    """Return predictors: the favoured, those most like the signals, and last the intercept."""
    n_features, each = len(design.telling) // 2, np.arange(len(targets))[:, None]
    strength = np.empty((len(targets), n_features), np.float32)
    for half, features in enumerate(np.split(design.directions, 2)):  # logarithms stay together
        inside = targets // n_features == half
        strength[inside] = np.abs(signals[inside].astype(np.float32) @ features.T)
    strength[each, favoured % n_features] = np.inf
    strength[each, targets[:, None] % n_features] = -1
    best = np.sort(np.argpartition(-strength, n_predictors - 1, axis=1)[:, :n_predictors], axis=1)
    best += (targets - targets % n_features)[:, None]
    return np.hstack([best, np.full_like(each, 2 * n_features)])


def _short_sums(design: _Design, targets: Indices, chosen: Indices) -> Iterator[_Fit]:
    """Try each target as a multiple of one predictor, or the sum of two, plus a constant.

    Look-alike features can hide these from `_regress`, as can a longer equation that is tighter.
    """
    target, target_slack = design.changes[targets, None], design.slack[targets, None]
    changes, slack = design.changes[chosen], design.slack[chosen]
    enough = _FITTED_SHARE * changes.shape[2]
    # Where a term hardly changes, the rest fit without it.
    changes[np.abs(changes) <= 3 * slack] = np.nan
    slopes = quantiles(target / changes, 0.5)[..., None]
    margin = 1.5 * (target_slack + np.abs(slopes) * slack)
    fits = (np.abs(target - slopes * changes) <= margin) & (np.abs(target) > 3 * margin)
    is_copy = fits.sum(axis=2) >= enough
    for i, j in np.argwhere(is_copy & (is_copy.cumsum(axis=1) <= _MAX_COPIES)):
        yield _with_rows(design, np.array([targets[i], chosen[i, j]]), slopes[i, j, 0])
    first, second = np.triu_indices(chosen.shape[1], 1)
    changes[np.abs(changes) <= 3 * target_slack] = np.nan
    rest, slack = target - changes, slack + target_slack / 2
    misses = np.abs(rest[:, first] - changes[:, second])
    n_fits = (misses <= slack[:, first] + slack[:, second]).sum(axis=2)
    for i in np.flatnonzero(n_fits.max(axis=1, initial=0) >= enough):
        best = n_fits[i].argmax()
        yield _with_rows(design, np.append(targets[i], chosen[i, [first[best], second[best]]]), 1)


def _with_rows(design: _Design, terms: Indices, slope: float) -> _Fit:
    """Find the rows where the first term is `slope` times the rest plus a constant."""
    target = design.raw[terms[0]]
    gaps = target - slope * design.raw[terms[1:]].sum(axis=0)
    gaps = np.abs(gaps - quantiles(gaps, 0.5))
    return terms, gaps <= 5 * quantiles(gaps, _FITTED_SHARE) + 1e-9 * np.abs(target)


def _regress(design: _Design, targets: Indices, chosen: Indices) -> Iterator[_Fit]:
    """Yield each regression that ends within rounding."""
    n_predictors = chosen.shape[1] - 1
    is_wide = n_predictors < len(design.telling) // 2 - 1
    diagonal = np.arange(n_predictors + 1)
    weights = design.telling[targets] / (1 + design.values[targets] ** 2 / 4)
    penalties, variance = np.ones(chosen.shape), np.full(len(targets), np.inf)
    for step in range(_MAX_ROUNDS):
        predictors, target = design.values[chosen], design.values[targets]
        weighted = predictors * weights[:, None]
        gram = weighted @ predictors.transpose(0, 2, 1)
        # The slope in the penalty makes the first of two equal predictors win.
        gram[:, diagonal, diagonal] += penalties * (1 + diagonal / 8) + 1e-12
        slopes = np.linalg.solve(gram, weighted @ target[:, :, None]).transpose(0, 2, 1)
        residuals = target - (slopes @ predictors)[:, 0]
        squares = residuals**2 + (slopes**2 @ design.missing[chosen])[:, 0]
        slopes, telling, before = slopes[:, 0], design.telling[targets], variance
        variance = quantiles(np.where(telling, squares, np.nan), _FITTED_SHARE) + _MIN_VARIANCE
        ratios = squares / variance[:, None]
        weights = (1 - design.missing[targets]) / (1 + ratios / 4) ** 2
        penalties = variance[:, None] / (slopes**2 + variance[:, None] / 8)

        goes_on = (variance < _MIN_GAIN * before) | (step < _FREE_ROUNDS - 1)
        goes_on &= step < _MAX_ROUNDS - 1
        if not goes_on.all():
            rounding = design.rounding[targets] + (slopes**2 * design.rounding[chosen]).sum(axis=1)
            is_close = variance < np.minimum(1.5 * rounding + 1e-10, _MAX_VARIANCE)
            for i in np.flatnonzero(~goes_on & is_close).tolist():
                rows = (ratios[i] < 30) & (design.missing[targets[i]] == 0)
                terms = chosen[i, :-1][slopes[i, :-1] ** 2 > variance[i]]
                if len(terms):
                    yield np.append(targets[i], terms), rows
            if not goes_on.any():
                return
            state = targets, chosen, weights, penalties, variance, residuals
            targets, chosen, weights, penalties, variance, residuals = (s[goes_on] for s in state)
        if is_wide and step % 2:
            # A small part shows only in what the large ones leave unexplained.
            chosen, penalties = _exchange(design, targets, chosen, penalties, residuals * weights)


def _exchange(
    design: _Design, targets: Indices, chosen: Indices, penalties: Floats, residuals: Floats
) -> tuple[Indices, Floats]:
    """Replace the weakest predictors by the features most like the residuals."""
    n_predictors = chosen.shape[1] - 1
    strongest = np.argsort(penalties[:, :-1], axis=1)[:, : n_predictors - n_predictors // 4]
    scaled = residuals / (np.abs(residuals).max(axis=1, keepdims=True) + 1e-300)
    new = _choose(design, targets, scaled, np.take_along_axis(chosen, strongest, 1), n_predictors)
    is_same = new[:, :, None] == chosen[:, None, :]
    return new, np.where(is_same.any(axis=2), (is_same * penalties[:, None, :]).sum(axis=2), 1.0)


def prune(table: Dataset, guess: Guess) -> tuple[Guess, Floats] | None:
    """Drop the terms that a guess fits as well without. Return it in order, with its weights."""
    cells = table.probes[guess.features][:, guess.rows]
    cells = np.log(np.abs(cells)) if guess.is_product else cells
    cells = cells[:, np.isfinite(cells).all(axis=0)]
    # A term that seldom leaves its usual value would fit wrong cells. `establish` seeks those.
    active = cells != quantiles(cells, 0.5)[:, None]
    cells = cells[:, ~active[active.sum(axis=1) < _MIN_ACTIVE].any(axis=0)]
    if cells.shape[1] < MIN_ROWS // 2 + len(cells):
        return None
    cells = cells - cells[:, :1]  # which leaves a constant term exactly 0
    cells -= cells.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(cells, axis=1)
    cells /= sizes[:, None]
    kept = np.flatnonzero((sizes > 0) & np.isfinite(sizes))
    if len(kept) < 2 or kept[0]:
        return None
    gram, kept, limit = cells @ cells.T + 1e-14 * np.eye(len(cells)), kept[1:], None
    while True:  # backward elimination
        slopes = np.linalg.solve(block := gram[kept[:, None], kept], gram[kept, 0])
        error = ((cells[0] - slopes @ cells[kept]) ** 2).sum()
        limit = limit or 3 * error + 1e-13
        increases = slopes**2 / np.abs(np.linalg.inv(block).diagonal())
        if len(kept) == 1 or error + increases.min() > limit:
            break
        kept = np.delete(kept, increases.argmin())
    kept = np.append(0, kept)
    features, weights = guess.features[kept], np.append(-1, slopes) / sizes[kept]
    if guess.is_product and len(kept) == 2 and abs(weights[1] * sizes[0] - 1) < _POWER_SLACK:
        return prune(table, Guess(features, False, guess.rows))
    if not guess.is_product:  # a quick test, which spares `establish` much of its work
        rounding = np.linalg.norm(weights * table.steps[features]) / 2
        largest = np.fmax.reduce(np.abs(table.probes[features][:, guess.rows]), axis=1)
        if np.sqrt(error / cells.shape[1]) > rounding + SINGLE_NOISE * np.abs(weights) @ largest:
            return None
    order = np.argsort(features)
    return guess._replace(features=features[order]), weights[order]
