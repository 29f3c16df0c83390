"""Backward elimination of the terms that a guess at an equation does not need."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from polars_outliers._arrays import Floats, quantiles
from polars_outliers._forest.evidence.rules.discovery.guesses import Guess
from polars_outliers._forest.evidence.rules.discovery.table import MIN_ROWS, Table, count
from polars_outliers._forest.evidence.rules.rounding import SINGLE_NOISE

MIN_VALUES = 6  # distinct results; answers on a shorter scale can agree without having to

_POWER_SLACK = 0.15  # a product of one feature to about the first power is a conversion
_MIN_ACTIVE, _MOST_ROWS = 8, 0.8  # a number of rows, and a share


def prune(table: Table, guess: Guess) -> tuple[Guess, Floats] | None:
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
    is_pair = guess.is_product and len(kept) == 2
    if is_pair and abs(slopes[0] * sizes[0] / sizes[kept[1]] - 1) < _POWER_SLACK:
        return prune(table, Guess(guess.features[kept], False, guess.rows))  # a conversion
    features, weights = guess.features[kept], weights / sizes[kept]
    if not guess.is_product:  # quick tests, which spare `establish` much of its work
        probes = table.probes[features]
        rounding = np.linalg.norm(weights * table.steps[features]) / 2
        largest = np.abs(np.nan_to_num(probes[:, guess.rows])).max(axis=1)
        noise = SINGLE_NOISE * np.abs(weights) @ largest
        fits_some = cells.shape[1] < _MOST_ROWS * count(np.isfinite(probes.sum(axis=0)))
        is_coarse = fits_some and len(np.unique(cells[0])) < MIN_VALUES
        if is_coarse or np.sqrt(error / cells.shape[1]) > rounding + noise:
            return None
    order = np.argsort(features)
    return replace(guess, features=features[order]), weights[order]
