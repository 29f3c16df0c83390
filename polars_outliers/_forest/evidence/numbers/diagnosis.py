"""Whether a surprising cell is wrong or only rare, and which slip made it so."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, ranges
from polars_outliers._forest.learners.error_model import KIND_OF_CAUSE, ErrorModel, Sample
from polars_outliers._forest.learners.marginals import has_decimals
from polars_outliers._forest.learners.slips import COPY, FACTORS, NO_SLIP, PLACEHOLDER, SWAP
from polars_outliers._forest.learners.tails import student_t

_UNFAMILIAR_ROWS = 1e-3  # the share of rows that follow rules of their own, with no sign of it
_UNFAMILIAR_CELLS = 0.25  # the share of such a row's cells that are unlike their prediction
_LOOSE_DEGREES, _LOOSE_PEAK = 4, 0.375  # of such cells' Student's t, and its density at 0
_JOLT = 2.5  # in residual_std: how far such a row strays between ordinary neighbours
_SWAPS = 2e-4  # the share of rows in which two cells are exchanged
_MIN_COPIED_DIGITS = 3  # fewer are often equal by chance
# Slips mix up cells that lie near each other. Among thousands, some far one would fit by chance.
_COPY_REACH, _SWAP_REACH = 32, 8  # in columns, and in blamed cells


class Diagnosis(NamedTuple):
    """For each cell: the probability that it is wrong, its slip, and that slip's other column."""

    probability: Floats
    slip: Indices
    partner: Indices


def diagnose(
    errors: ErrorModel,
    cells: Sample,
    rows: Indices,
    is_blamed: Mask,
    is_unfamiliar: Mask,
    values: Floats,
    event: Floats | float = 0,
    is_anchored: Mask | bool = False,
) -> Diagnosis:
    """Weigh the explanations of some cells, which are sorted by row.

    `rows`, `is_blamed` and `is_unfamiliar`, which marks a row that is visibly unlike the reference
    data, are of shape (n_cells,). `values`, of shape (n_checked, n_rows), has the whole rows.
    In a series, `event` adds to the density of true values, and `is_anchored` marks the cells whose
    neighbours show that the fitted relations apply.
    """
    causes, true = errors.wrong_densities(cells), errors.true_density(cells) + event
    source = _copy_sources(cells, rows, values)
    wrong = causes.sum(axis=0)
    strange = _unfamiliar_density(errors, cells, true, is_anchored)

    # Several surprises in a row are likelier one unfamiliar row than as many errors.
    evidence = np.log((strange + wrong) / (true + wrong))
    of_others = np.bincount(rows, evidence * is_blamed)[rows] - evidence * is_blamed
    odds = np.exp(np.minimum(of_others, 100)) * np.where(is_unfamiliar, 1, _UNFAMILIAR_ROWS)
    total = wrong + (true + odds * strange) / (1 + odds)

    slips = causes[KIND_OF_CAUSE.size - len(FACTORS) :]
    slip = np.where(slips.max(axis=0) > total / 2, slips.argmax(axis=0) + 1, NO_SLIP)
    probability = wrong / total
    is_copy = (source >= 0) & (probability > 0.5) & (slip != PLACEHOLDER)
    found = Diagnosis(probability, np.where(is_copy, COPY, slip), source)
    return _with_swaps(found, errors, cells, rows, is_blamed, total)


def _unfamiliar_density(
    errors: ErrorModel, cells: Sample, true: Floats, is_anchored: Mask | bool
) -> Floats:
    """Return the density of true values in a row to which the fitted relations may not apply."""
    width = np.hypot(errors.marginals.spread[cells.columns], cells.residual_std)
    predicted = errors.units.untransformed(cells.mean, cells.columns)
    distance, stretch = errors.departures(cells, predicted)
    loose = _LOOSE_PEAK * student_t(distance / width, _LOOSE_DEGREES) / (width * stretch)
    if np.any(is_anchored):
        residuals, unit = errors.residuals(cells)
        jolted = np.exp(-((residuals / _JOLT) ** 2) / 2) / (np.sqrt(2 * np.pi) * _JOLT * unit)
        loose = np.where(is_anchored, jolted, loose)
    loose *= errors.rarity(cells.columns, cells.values)
    return (1 - _UNFAMILIAR_CELLS) * true + _UNFAMILIAR_CELLS * loose  # type: ignore[no-any-return]


def _copy_sources(cells: Sample, rows: Indices, values: Floats) -> Indices:
    """Return another column of each cell's row that holds the very same value, or -1."""
    width = min(2 * _COPY_REACH + 1, len(values))
    first = (cells.columns - _COPY_REACH).clip(0, len(values) - width)
    near = first + np.arange(width)[:, None]
    same = (values[near, rows] == cells.values) & (near != cells.columns)
    magnitude = np.floor(np.log10(np.abs(cells.values)))
    is_short = has_decimals(cells.values, _MIN_COPIED_DIGITS - 2 - magnitude)
    is_telling = (cells.values != 0) & ~is_short
    return np.where(same.any(axis=0) & is_telling, first + same.argmax(axis=0), -1)


def _with_swaps(
    found: Diagnosis,
    errors: ErrorModel,
    cells: Sample,
    rows: Indices,
    is_blamed: Mask,
    total: Floats,
) -> Diagnosis:
    """Find pairs of blamed cells of which each fits the other's place."""
    blamed = np.flatnonzero(is_blamed)
    places = np.arange(len(blamed))
    starts = np.maximum(rows[blamed].searchsorted(rows[blamed]), places - _SWAP_REACH)
    stops = np.minimum(rows[blamed].searchsorted(rows[blamed], "right"), places + _SWAP_REACH + 1)
    own, other = np.repeat(blamed, stops - starts), blamed[ranges(starts, stops - starts)]
    differ = cells.values[own] != cells.values[other]
    own, other = own[differ], other[differ]
    if not len(own):
        return found
    # The change of units between the two columns cancels in the product.
    there, back = (
        errors.smooth_density(errors.with_values(cells.take(a), cells.values[b])) / total[a]
        for a, b in ((own, other), (other, own))
    )
    odds = _SWAPS / math.comb(len(errors.marginals.std), 2) * (there * back)
    best = np.zeros(len(rows))
    np.maximum.at(best, own, odds)
    swapped = (odds > 1) & (odds == best[own]) & (odds == best[other])
    probability, slip, partner = found.probability.copy(), found.slip.copy(), found.partner.copy()
    own, other = own[swapped], other[swapped]
    probability[own] = 1 - (1 - probability[own]) / (1 + odds[swapped])
    slip[own], partner[own] = SWAP, cells.columns[other]
    return Diagnosis(probability, slip, partner)
