"""Which cells spoil their row.

A wrong value also ruins the predictions of the good cells beside it. So each suspect is hidden in
turn and the row predicted again, and the one whose absence leaves the row most likely stays hidden.
"""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Array
from polars_outliers._forest.scoring import SUSPECT, Estimates, Scorer
from polars_outliers._forest.table import Table
from polars_outliers._threads import run_all

_ROUNDS = 5
_SUSPECTS_PER_ROUND = 3  # or an eighth of the columns
_LESSER_SUSPECT = 2.5
_FAR_OUT = 4  # in bent units
# Rivals this close in log-likelihood, and this far out, are both reported.
_TOO_CLOSE, _WORTH_REPORTING = 1.75, 4.5


class _Inquiry:
    def __init__(self, scorer: Scorer, table: Table, estimates: Estimates, n_threads: int) -> None:
        self.scorer, self.table, self.n_threads = scorer, table, n_threads
        self.columns = range(len(scorer.regressions))
        self.hidden = estimates.hidden.copy()
        judged = [
            scorer.judge(table, c, slice(None), estimates.predicted[c], estimates.deviation[c])
            for c in self.columns
        ]
        self.state = np.stack(
            [estimates.predicted, estimates.deviation, *np.array(judged).transpose(1, 0, 2)]
        )
        self.predicted, self.deviation, self.size, self.cost = self.state
        self.undecided: list[tuple[Array, Array, Array]] = []

    def _again(self, column: int, rows: Array, also: Array | None = None) -> Array:
        both = self.scorer.predict(self.table, column, rows, self.hidden, also)
        return np.array([*both, *self.scorer.judge(self.table, column, rows, *both)])

    def hide_accomplices(self) -> None:
        """Hide a row's out-of-range values together, where that explains all that is odd in it.

        Zeros in three related columns vouch for each other, so hiding one alone gains nothing.
        """
        unusual = self.scorer.scaling.is_unusual(self.table.plain)
        unusual |= unusual.any(axis=0) & (np.abs(self.table.bent) > _FAR_OUT)
        unusual &= ~self.hidden
        ordinary = ~(unusual | self.hidden)[: len(self.columns)]
        is_odd = ((self.size > SUSPECT) & ordinary).any(axis=0)
        rows = np.flatnonzero(is_odd & (unusual.sum(axis=0) > 1))
        if not len(rows):
            return
        self.hidden[:, rows] |= unusual[:, rows]
        trial = np.stack(
            run_all(lambda c: self._again(c, rows), self.columns, self.n_threads), axis=1
        )
        fails = ((trial[2] > SUSPECT) & ordinary[:, rows]).any(axis=0)
        self.hidden[:, rows[fails]] &= ~unusual[:, rows[fails]]
        self.state[:, :, rows[~fails]] = trial[:, :, ~fails]

    def suspects(self, rows: Array) -> tuple[Array, Array]:
        """Return the columns and rows of the worst few cells of each suspicious row."""
        size = self.size[:, rows] * ~self.hidden[: len(self.columns), rows]
        suspicious = size.max(axis=0) > SUSPECT
        rows, size = rows[suspicious], size[:, suspicious]
        worst = np.argsort(-size, axis=0, kind="stable")[: max(_SUSPECTS_PER_ROUND, len(size) // 8)]
        rank, index = np.nonzero(np.take_along_axis(size, worst, axis=0) > _LESSER_SUSPECT)
        return worst[rank, index], rows[index]

    def settle(self, suspects: Array, rows: Array) -> None:
        """Try hiding each suspect, and keep the best of those that bear on each other."""
        uses = self.scorer.uses
        affected = [np.flatnonzero(uses[column, suspects]) for column in self.columns]
        outcomes = run_all(
            lambda c: self._again(c, rows[affected[c]], suspects[affected[c]]),
            self.columns,
            self.n_threads,
        )
        gain = self.cost[suspects, rows].copy()
        for column, trials, outcome in zip(self.columns, affected, outcomes, strict=True):
            own = rows[trials]
            gain[trials] += (self.cost[column, own] - outcome[3]) * ~self.hidden[column, own]
        chosen = _best_of_rivals(suspects, rows, gain, uses | uses.T)
        self.hidden[suspects[chosen], rows[chosen]] = True
        close = ~chosen & _best_of_rivals(suspects, rows, gain, uses | uses.T, _TOO_CLOSE)
        close &= self.size[suspects, rows] > _WORTH_REPORTING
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
    suspects: Array, rows: Array, gain: Array, linked: Array, margin: float = 0
) -> Array:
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


def blame(scorer: Scorer, table: Table, estimates: Estimates, n_threads: int) -> Estimates:
    """Return the estimates made without the cells that spoil their rows."""
    inquiry = _Inquiry(scorer, table, estimates, n_threads)
    inquiry.hide_accomplices()
    rows = np.arange(table.plain.shape[1])
    for _ in range(_ROUNDS):
        suspects, rows = inquiry.suspects(rows)
        if not len(rows):
            break
        inquiry.settle(suspects, rows)
        rows = np.unique(rows)
    for columns, rows, state in inquiry.undecided:
        cleared = ~inquiry.hidden[columns, rows]
        inquiry.state[:, columns[cleared], rows[cleared]] = state[:, cleared]
    return Estimates(inquiry.predicted, inquiry.deviation, inquiry.hidden)
