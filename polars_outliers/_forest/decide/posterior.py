"""Which cells are wrong: rival explanations weighed against each other, and the flags that follow.

A row's account is a set of explanations of which no two speak of the same cell, and its odds are
the product of theirs. So two errors may share a row, but two readings of one surprise compete.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Array, Floats, Indices, Mask
from polars_outliers._forest.evidence.proposals import CERTAIN, CLEARED, EXCUSED, Proposals
from polars_outliers._forest.learners.error_model import ODD, SUSPECT, TOSS_UP
from polars_outliers._forest.learners.slips import NO_SLIP
from polars_outliers._forest.parameters import FlagParameters

LIKELY = 0.5

_LOOKALIKES, _MOST_LOOKALIKES = 20, 0.28  # times a column's rate of errors, and at most
_MAX_WEIGHT = 3  # on the score of a cell that is surely wrong
_TINY = 1e-300


def score_weight(probability: Floats) -> Floats:
    """Return the factor that lifts a likely error's score above an equal but true surprise."""
    return np.fmax(1, _MAX_WEIGHT * np.sqrt(probability))  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Posterior:
    """What is believed of some cells. All fields are of shape (n_cells,).

    `probability` is that a cell is wrong, and `trouble` that it or one of its rivals is. `chosen`
    has the line that explains each cell best, and `breaks_rule` marks the serious candidates for a
    broken rule.
    """

    rows: Indices
    columns: Indices
    probability: Floats
    trouble: Floats
    chosen: Proposals
    breaks_rule: Mask

    @property
    def share(self) -> Floats:
        """Each cell's part of the blame that it and its rivals bear."""
        return _share(self.probability, self.trouble)

    @property
    def is_certain(self) -> Mask:
        """Which cells cannot be true, whatever their row."""
        return self.chosen.log_odds > CERTAIN / 2

    @property
    def is_forced(self) -> Mask:
        """Which cells are flagged at any threshold."""
        return self.breaks_rule | self.is_certain

    def allowing_for(self, rates: Floats, scores: Floats) -> Floats:
        """Return `probability`, raised for the errors that look just like a true surprise.

        No density can tell those, but they grow with the `rates` of the errors that can be told.
        """
        least = np.minimum(_LOOKALIKES * rates, _MOST_LOOKALIKES) * (np.abs(scores) > SUSPECT)
        return np.maximum(self.probability, least * self.share)  # type: ignore[no-any-return]

    def at(self, columns: Indices, rows: Indices) -> Posterior:
        """Return the belief about some cells, each of which an explanation spoke of."""
        cells = _keys(self.columns, self.rows).searchsorted(_keys(columns, rows))
        parts = self.probability[cells], self.trouble[cells], self.chosen.take(cells)
        return Posterior(rows, columns, *parts, self.breaks_rule[cells])


def weigh(lines: Proposals) -> Posterior:
    """Return the posterior of each cell that an explanation speaks of, by row and then column."""
    cells = np.unique(_keys(lines.columns, lines.rows), return_inverse=True)[1]
    spans = np.bincount(lines.explanations)[lines.explanations] > 1
    chances, is_wrong = _chances(lines, cells, spans), lines.causes >= NO_SLIP
    trouble = np.bincount(cells, chances * (lines.causes != EXCUSED))
    of_cleared = trouble[cells[spans]] * (lines.causes[spans] == CLEARED)
    of_rivals = _largest(lines.explanations[spans], of_cleared)
    np.maximum.at(trouble, cells[spans], of_rivals)

    # A slip is named only if it is likelier than not.
    causes = np.unique(_keys(lines.causes - EXCUSED, cells), return_inverse=True)[1]
    confidence = np.bincount(causes, chances)[causes]
    is_named = is_wrong & (lines.causes != NO_SLIP) & (confidence > LIKELY)
    is_stated = is_named | (lines.causes == NO_SLIP) | (is_wrong & (lines.rules >= 0))
    ranks = is_named * (2 + (lines.rules >= 0)) + is_stated + chances / 2
    best = np.empty(len(trouble), np.intp)
    order = np.flatnonzero(ranks == _largest(cells, ranks))[::-1]
    best[cells[order]] = order
    chosen = lines.take(best)
    chosen.causes[~is_named[best]], chosen.values[~is_stated[best]] = NO_SLIP, np.nan
    probability = np.bincount(cells, chances * is_wrong).clip(max=1)
    shares = _share(probability, trouble) * (np.bincount(cells, lines.rules >= 0) > 0)
    rows = np.cumsum(np.diff(chosen.rows, prepend=-1) > 0)
    breaks_rule = (chosen.rules >= 0) & (shares >= (1 - TOSS_UP) * _largest(rows, shares))
    return Posterior(
        chosen.rows, chosen.columns, probability, trouble.clip(max=1), chosen, breaks_rule
    )


def _chances(lines: Proposals, cells: Indices, spans: Mask) -> Floats:
    """Return the probability of each line's explanation.

    It is exact where all the rivals of an explanation that `spans` cells meet in one of them.
    """
    alone, contested = np.zeros((2, cells.max(initial=-1) + 1))
    np.logaddexp.at(alone, cells[~spans], lines.log_odds[~spans])
    explanations, spanned = lines.explanations[spans], cells[spans]
    log_odds = lines.log_odds[spans] - np.bincount(explanations, alone[spanned])[explanations]
    np.logaddexp.at(contested, spanned, log_odds)
    joint = np.exp(log_odds - _largest(explanations, contested[spanned]))
    left = np.maximum(1 - np.bincount(spanned, joint, len(alone)), 0)
    chances: Floats = np.exp(np.minimum(lines.log_odds - alone[cells], 0)) * left[cells]
    chances[spans] = joint
    return chances


def rescored(posterior: Posterior, surprises: Floats) -> Floats:
    """Return the cells' scores: their surprise, less a rival's part, and more if likely wrong.

    A broken rule or bound is no matter of size, so the cell that broke it is at least a suspect.
    """
    sizes = np.abs(surprises) * np.sqrt(posterior.share)
    sizes *= np.where(sizes > ODD, score_weight(posterior.probability), 1)
    least = SUSPECT * np.nextafter(1 + _MAX_WEIGHT * posterior.probability**2, np.inf)
    return np.copysign(np.maximum(sizes, least * posterior.is_forced), surprises)  # type: ignore[no-any-return]


def flag(scores: Floats, posterior: Posterior, options: FlagParameters) -> tuple[Indices, Indices]:
    """Return the columns and rows of the flagged cells: worst first, then by row and column."""
    is_flagged = (scores > options.threshold) | (scores < -options.threshold)
    forced = posterior.columns[posterior.is_forced], posterior.rows[posterior.is_forced]
    is_flagged[forced] = ~np.isnan(scores[forced])
    columns, rows = np.nonzero(is_flagged)
    order = np.lexsort((rows, -np.abs(scores[columns, rows])))[: options.max_n_outliers]
    if options.max_prop_outliers is not None:
        allowed = options.max_prop_outliers * np.count_nonzero(~np.isnan(scores))
        order = order[: math.floor(round(allowed, 6))]  # 0.29 * 100 is 28.999...
    return columns[order], rows[order]


def _share(probability: Floats, trouble: Floats) -> Floats:
    return (probability + _TINY) / (trouble + _TINY)


def _keys(minor: Indices, major: Indices) -> Indices:
    """Return numbers that sort pairs by `major`, and then by `minor`."""
    return (major.astype(np.int64) << 16) + minor  # type: ignore[no-any-return]


def _largest(groups: Indices, values: Floats) -> Array:
    """Return for each value the largest of its group."""
    largest = np.full(groups.max(initial=0) + 1, -np.inf)
    np.maximum.at(largest, groups, values)
    return largest[groups]
