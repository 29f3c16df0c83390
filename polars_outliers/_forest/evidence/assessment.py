"""What the model of a label or of a date is given, and what it says of its cells."""

from __future__ import annotations

from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask

RATE = 4e-3  # of errors; not learnt, since a column's own surprises do not show it to be prone
CANDIDATE = np.log(10 * RATE)  # the log odds from which a cell is worth explaining


class Batch(NamedTuple):
    """Rows as they were given, and `features`: NaN for null, and -inf for what says nothing."""

    frame: pl.DataFrame
    features: Floats
    folds: Indices
    is_new: bool

    def take(self, rows: Indices) -> Batch:
        """Copy some rows."""
        return Batch(self.frame[rows], self.features[:, rows], self.folds[rows], self.is_new)


class Candidates(NamedTuple):
    """Suspect cells, each with its likeliest true value or null, and the slip that led from it."""

    values: pl.Series
    rows: Indices
    causes: Indices
    is_sure: Mask

    def likely(self, log_odds: Floats) -> Candidates:
        """Keep those that are worth explaining."""
        kept = np.flatnonzero(log_odds[self.rows] > CANDIDATE)
        return Candidates(*(cast(Any, field)[kept] for field in self))


NO_CANDIDATES = Candidates(pl.Series(), np.arange(0), np.arange(0), np.zeros(0, bool))


def pooled(opinions: Floats, weights: Floats) -> Floats:
    """Average logarithms along the first axis. Its sums are in one order for any batch."""
    total = sum(np.where(w > 0, w * own, 0) for w, own in zip(weights, opinions, strict=True))
    return total / np.maximum(sum(weights), 1e-300)  # type: ignore[no-any-return]


def surprises(log_odds: Floats) -> Floats:
    """Return normal scores. At most one true cell in n has odds of n times the error rate."""
    from scipy.special import ndtri_exp

    scores, lifts = np.zeros(log_odds.shape), log_odds - np.log(RATE)
    scores[lifts > 0] = -ndtri_exp(-lifts[lifts > 0] - np.log(2))
    return scores
