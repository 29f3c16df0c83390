"""Which cells spoil their row.

A wrong value also ruins the predictions of the good cells beside it. So each suspect is masked in
turn and the row predicted again, and the one whose absence leaves the row most likely stays masked.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.preprocess.matrix import Matrix
from polars_outliers._forest.score.calibrated import SUSPECT, CalibratedScorer
from polars_outliers._forest.score.scorer import Estimates, Scorer
from polars_outliers._storage.records import record
from polars_outliers._threads import run_all

_ROUNDS = 5
_SUSPECTS_PER_ROUND = 3  # or an eighth of the columns
_LESSER_SUSPECT = 2.5
_FAR_OUT = 4  # in transformed units
# Rivals this close in log-likelihood, and this far out, are both reported.
_TOO_CLOSE, _WORTH_REPORTING = 1.75, 4.5


class _Search:
    def __init__(
        self, scorer: CalibratedScorer, matrix: Matrix, estimates: Estimates, n_threads: int
    ) -> None:
        self.scorer, self.matrix, self.n_threads = scorer, matrix, n_threads
        self.columns = range(len(scorer.models))
        self.masked = estimates.masked.copy()
        judged = [
            scorer.evaluate(
                matrix, c, slice(None), estimates.predicted[c], estimates.residual_std[c]
            )
            for c in self.columns
        ]
        self.state = np.stack(
            [estimates.predicted, estimates.residual_std, *np.array(judged).transpose(1, 0, 2)]
        )
        self.predicted, self.residual_std, self.abs_score, self.neg_log_likelihood = self.state
        self.undecided: list[tuple[Floats, Floats, Floats]] = []

    def _again(self, column: int, rows: Indices, also: Indices | None = None) -> Floats:
        both = self.scorer.predict(self.matrix, column, rows, self.masked, also)
        return np.array([*both, *self.scorer.evaluate(self.matrix, column, rows, *both)])

    def mask_jointly(self) -> None:
        """Hide a row's out-of-range values together, where that explains all that is odd in it.

        Zeros in three related columns vouch for each other, so hiding one alone gains nothing.
        """
        out_of_range = self.scorer.transform.is_out_of_range(self.matrix.standardized)
        out_of_range |= out_of_range.any(axis=0) & (np.abs(self.matrix.transformed) > _FAR_OUT)
        out_of_range &= ~self.masked
        ordinary = ~(out_of_range | self.masked)[: len(self.columns)]
        is_odd = ((self.abs_score > SUSPECT) & ordinary).any(axis=0)
        rows = np.flatnonzero(is_odd & (out_of_range.sum(axis=0) > 1))
        if not len(rows):
            return
        self.masked[:, rows] |= out_of_range[:, rows]
        trial = np.stack(
            run_all(lambda c: self._again(c, rows), self.columns, self.n_threads), axis=1
        )
        fails = ((trial[2] > SUSPECT) & ordinary[:, rows]).any(axis=0)
        self.masked[:, rows[fails]] &= ~out_of_range[:, rows[fails]]
        self.state[:, :, rows[~fails]] = trial[:, :, ~fails]

    def suspects(self, rows: Indices) -> tuple[Floats, Floats]:
        """Return the columns and rows of the worst few cells of each suspicious row."""
        abs_score = self.abs_score[:, rows] * ~self.masked[: len(self.columns), rows]
        suspicious = abs_score.max(axis=0) > SUSPECT
        rows, abs_score = rows[suspicious], abs_score[:, suspicious]
        worst = np.argsort(-abs_score, axis=0, kind="stable")[
            : max(_SUSPECTS_PER_ROUND, len(abs_score) // 8)
        ]
        rank, index = np.nonzero(np.take_along_axis(abs_score, worst, axis=0) > _LESSER_SUSPECT)
        return worst[rank, index], rows[index]

    def settle(self, suspects: Indices, rows: Indices) -> None:
        """Try hiding each suspect, and keep the best of those that bear on each other."""
        uses = self.scorer.uses
        affected = [np.flatnonzero(uses[column, suspects]) for column in self.columns]
        outcomes = run_all(
            lambda c: self._again(c, rows[affected[c]], suspects[affected[c]]),
            self.columns,
            self.n_threads,
        )
        gain = self.neg_log_likelihood[suspects, rows].copy()
        for column, trials, outcome in zip(self.columns, affected, outcomes, strict=True):
            own = rows[trials]
            gain[trials] += (self.neg_log_likelihood[column, own] - outcome[3]) * ~self.masked[
                column, own
            ]
        chosen = _best_of_rivals(suspects, rows, gain, uses | uses.T)
        self.masked[suspects[chosen], rows[chosen]] = True
        close = ~chosen & _best_of_rivals(suspects, rows, gain, uses | uses.T, _TOO_CLOSE)
        close &= self.abs_score[suspects, rows] > _WORTH_REPORTING
        self.undecided.append(
            (suspects[close], rows[close], self.state[:, suspects[close], rows[close]])
        )

        def keep(column: int) -> None:
            kept = chosen[affected[column]]
            own = rows[affected[column][kept]]
            self.state[:, column, own] = outcomes[column][:, kept]
            own.sort()
            if len(twice := np.unique(own[1:][own[1:] == own[:-1]])):
                self.state[:, column, twice] = self._again(column, twice)

        several_in_a_row = len(np.unique(rows[chosen])) < chosen.sum()
        run_all(keep, self.columns, self.n_threads if several_in_a_row else 1)


def _best_of_rivals(
    suspects: Indices, rows: Indices, gain: Floats, linked: Mask, margin: float = 0
) -> Floats:
    """Mark each suspect that no linked suspect of its row beats by `margin`."""
    order = np.lexsort((-gain, rows))
    suspects, rows, gain = suspects[order], rows[order], gain[order]
    unbeaten = np.ones(len(order), bool)
    for lag in range(1, len(order)):
        same_row = rows[lag:] == rows[:-lag]
        if not same_row.any():
            break
        unbeaten[lag:] &= ~(
            same_row
            & linked[suspects[lag:], suspects[:-lag]]
            & (gain[:-lag] >= gain[lag:] + margin)
        )
    chosen = np.empty_like(unbeaten)
    chosen[order] = unbeaten
    return chosen


def blame(
    scorer: CalibratedScorer, matrix: Matrix, estimates: Estimates, n_threads: int
) -> Estimates:
    """Return the estimates made without the cells that spoil their rows."""
    search = _Search(scorer, matrix, estimates, n_threads)
    search.mask_jointly()
    rows = np.arange(matrix.standardized.shape[1])
    for _ in range(_ROUNDS):
        suspects, rows = search.suspects(rows)
        if not len(rows):
            break
        search.settle(suspects, rows)
        rows = np.unique(rows)
    for columns, rows, state in search.undecided:
        cleared = ~search.masked[columns, rows]
        search.state[:, columns[cleared], rows[cleared]] = state[:, cleared]
    return Estimates(search.predicted, search.residual_std, search.masked)


@record("robust_scorer", "transform models tails floors")
@dataclass(frozen=True)
class RobustScorer(CalibratedScorer):
    """The scorer of the robust method."""

    method: ClassVar[str] = "robust"

    def for_own_table(self) -> Scorer:
        """Return itself, since all rows are scored alike."""
        return self

    def score(self, matrix: Matrix, n_threads: int) -> Estimates:
        """Predict without absurd values, and then without the cells that take the blame."""
        extreme = self.transform.is_extreme(matrix.standardized)
        return blame(self, matrix, self.estimate(matrix, extreme, n_threads), n_threads)
