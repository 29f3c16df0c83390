"""Which cells spoil their row.

A wrong value also ruins the predictions of the good cells beside it. So each suspect is masked in
turn and the row predicted again, and the one whose absence leaves the row most likely stays masked.
The row's likelihood is the product of its cells', each given the others: Besag (1975), "Statistical
analysis of non-lattice data", The Statistician 24(3).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, ranges
from polars_outliers._forest.columns.domain import FAR
from polars_outliers._forest.columns.matrix import Matrix
from polars_outliers._forest.evidence.numbers.scorer import Estimates, Scorer
from polars_outliers._forest.learners.error_model import ODD, SUSPECT, TOSS_UP, Sample
from polars_outliers._threads import run_all, threads_for

_ROUNDS = 5
_MIN_SUSPECTS, _COLUMNS_PER_SUSPECT = 3, 8  # tried in a row, each round
_MIN_SHARE = 0.01  # of the blame, for a rival to count
_MIN_INFLUENCE = 0.3  # in residual_std: a cell that a suspect moves less is not predicted again


class _Contest(NamedTuple):
    """Suspects that lost to another of their row; all of shape (n_losers,) but `state`."""

    rows: Indices
    winners: Indices
    losers: Indices
    odds: Floats
    state: Floats


class _Search:
    """Revises estimates in place. Rows do not bear on each other, so threads may share them out."""

    def __init__(
        self, scorer: Scorer, matrix: Matrix, estimates: Estimates, min_score: float
    ) -> None:
        self.scorer, self.matrix, self.now, self.min_score = scorer, matrix, estimates, min_score
        self.state, self.errors = estimates.state, scorer.for_new_data.errors
        self._predict = partial(scorer.states, matrix, estimates.masked)

    def run(self, rows: Indices, tries_swaps: bool) -> None:
        """Mask the worst suspects of some rows, round by round."""
        contests = []
        for _ in range(_ROUNDS):
            suspects, rows = self.suspects(rows)
            if not len(rows):
                break
            contests.append(self.settle(suspects, rows))
            rows = np.unique(rows)
        self.share_out(contests)
        if contests and tries_swaps:
            self.reconsider(np.unique(contests[0].rows))

    def _swap_candidates(self, rows: Indices) -> tuple[Indices, Indices]:
        """Pair a row's one or two masked cells with what best predicts them, if their values fit.

        Return the pairs of columns, of shape (2, n_pairs), and their rows.
        """
        masked = self.now.masked[: len(self.scorer.models), rows]
        is_few = np.isin(masked.sum(axis=0), (1, 2))
        masked, rows = masked[:, is_few], rows[is_few]
        blamed = np.c_[masked.argmax(axis=0), len(masked) - 1 - masked[::-1].argmax(axis=0)]
        partners = self.scorer.strongest_predictors[blamed[:, ::-1]]
        pairs = np.array(np.broadcast_arrays(blamed[..., None], partners)).reshape(2, -1)
        is_alone, n_partners = blamed[:, 0] == blamed[:, 1], partners.shape[-1]
        is_new = np.c_[np.ones_like(is_alone), ~is_alone].repeat(n_partners)  # a lone cell, once
        rows, is_alone = (part.repeat(2 * n_partners)[is_new] for part in (rows, is_alone))
        pairs = pairs[:, is_new]
        cells = self.now.sample(self.matrix, pairs, rows)
        exchanged = self.errors.with_values(cells, cells.values[::-1])
        before, after = (np.abs(self.errors.residuals(c.take(1))[0]) for c in (cells, exchanged))
        fits = after < np.where(is_alone, before - 1, SUSPECT + 1)
        fits &= (self.scorer.domain.outside(exchanged.standardized, pairs) < FAR).all(axis=0)
        fits &= ~self.now.masked[pairs[1], rows]
        return pairs[:, fits], rows[fits]

    def reconsider(self, rows: Indices) -> None:
        """Blame two cells of a row, and no other, if exchanging them leaves nothing odd.

        Once one half of a swap is masked, the other can pass for true, and even accuse a true cell.
        """
        scorer, now, checked = self.scorer, self.now, slice(len(self.scorer.models))
        (pairs, rows), domain = self._swap_candidates(rows), scorer.domain
        if not len(rows):
            return
        values, each = self.matrix.values.take(rows, axis=1), np.arange(len(rows))
        values[pairs, each] = values[pairs[::-1], each]
        folds = None if self.matrix.folds is None else self.matrix.folds[rows]
        codes = self.matrix.codes.take(rows, axis=1)
        swapped = Matrix.of(values, domain.standardized(values), codes, folds, domain)
        worst = scorer.estimate(swapped, np.zeros(values.shape, bool), 1).abs_scores(swapped).max(0)
        order = np.argsort(worst, kind="stable")[: np.count_nonzero(worst < SUSPECT)]
        rows, best = np.unique(rows[order], return_index=True)
        now.masked[checked, rows], now.share[:, rows], now.lost_to[:, rows] = False, 1, -1
        now.masked[pairs[:, order[best]], rows] = True
        cells = np.repeat(scorer.columns, len(rows)), np.tile(rows, len(scorer.models))
        self.state[:, *cells] = self._predict(*cells)

    def suspects(self, rows: Indices) -> tuple[Indices, Indices]:
        """Return the columns and rows of the worst few cells of each suspicious row."""
        masked = self.now.masked[: len(self.scorer.models), rows]
        sizes = self.now.abs_scores(self.matrix, rows) * ~masked
        suspicious = sizes.max(axis=0) > self.min_score
        rows, sizes = rows[suspicious], sizes[:, suspicious]
        n_suspects = max(_MIN_SUSPECTS, len(sizes) // _COLUMNS_PER_SUSPECT)
        worst = np.argsort(-sizes, axis=0, kind="stable")[:n_suspects]
        index, rank = np.nonzero(np.take_along_axis(sizes, worst, axis=0).T > ODD)
        return worst[rank, index], rows[index]

    def _affected(self, cells: Sample, rows: Indices) -> tuple[Indices, Indices]:
        """Pair the columns, in order, with the suspects whose masking could move them."""
        starts, users, slopes = self.scorer.users
        counts = starts[cells.columns + 1] - starts[cells.columns]
        trials, links = (
            np.repeat(np.arange(len(rows)), counts),
            ranges(starts[cells.columns], counts),
        )
        errors = np.maximum(
            np.abs(cells.standardized - self.state[2, cells.columns, rows]),
            np.abs(self.matrix.transformed[cells.columns, rows]),
        )
        moves = (
            slopes[links] * np.maximum(errors, 1)[trials]
            > _MIN_INFLUENCE * self.now.residual_std[users[links], rows[trials]]
        )
        order = np.flatnonzero(moves)[np.argsort(users[links[moves]], kind="stable")]
        return users[links[order]], trials[order]

    def settle(self, suspects: Indices, rows: Indices) -> _Contest:
        """Try masking each suspect, and keep the best of those that bear on each other."""
        cells = self.now.sample(self.matrix, suspects, rows)
        columns, trials = self._affected(cells, rows)
        outcomes = self._predict(columns, rows[trials], suspects[trials])
        before = self.now.sample(self.matrix, columns, rows[trials])
        after = before._replace(mean=outcomes[0], residual_std=outcomes[1])
        together = Sample(*map(np.concatenate, zip(cells, before, after, strict=True)))
        densities = np.log(self.errors.true_density(together))
        relief = np.diff(densities[len(rows) :].reshape(2, -1), axis=0)[0]
        moved = columns, rows[trials]
        relief[self.now.masked[moved] | self.matrix.missing[moved]] = 0
        gain = np.log(self.errors.wrong_densities(cells).sum(axis=0)) - densities[: len(rows)]
        gain += np.bincount(trials, relief, len(rows))

        n_checked = len(self.scorer.models)
        winners = _best_rivals(
            rows * n_checked + suspects, gain, rows[trials] * n_checked + columns, trials
        )
        chosen = winners == np.arange(len(rows))
        lost = np.flatnonzero(~chosen & chosen[winners])
        odds = np.exp(gain[lost] - gain[winners[lost]])
        state = self.state[:, suspects[lost], rows[lost]]
        contest = _Contest(rows[lost], suspects[winners[lost]], suspects[lost], odds, state)
        self.now.masked[suspects[chosen], rows[chosen]] = True

        kept = chosen[trials]
        columns, rows = columns[kept], rows[trials[kept]]
        self.state[:, columns, rows] = outcomes[:, kept]
        twice = np.flatnonzero((columns[1:] == columns[:-1]) & (rows[1:] == rows[:-1]))
        if len(twice):
            self.state[:, columns[twice], rows[twice]] = self._predict(columns[twice], rows[twice])
        return contest

    def share_out(self, contests: list[_Contest]) -> None:
        """Share a masked cell's blame with the rivals that it cleared; report the serious ones."""
        for rows, winners, losers, odds, state in contests:
            odds = odds * ~self.now.masked[losers, rows]
            _, group = np.unique(rows * len(self.scorer.models) + winners, return_inverse=True)
            total = 1 + np.bincount(group, odds)[group]
            self.now.share[winners, rows] = 1 / total
            abs_score = np.abs(self.matrix.standardized[losers, rows] - state[2]) / state[3]
            serious = (odds / total > 1 - TOSS_UP) & (abs_score > SUSPECT)
            counts = odds / total > _MIN_SHARE
            self.now.share[losers[counts], rows[counts]] = (odds / total)[counts]
            self.now.lost_to[losers[counts], rows[counts]] = winners[counts]
            self.state[:, losers[serious], rows[serious]] = state[:, serious]


def _best_rivals(cells: Indices, gain: Floats, moved: Indices, trials: Indices) -> Indices:
    """Return for each suspect the best among itself and those that it moves or that move it.

    `cells` numbers the suspects' cells, and suspect `trials[i]` moves cell `moved[i]`.
    """
    order = np.argsort(cells)
    others = order.take(cells[order].searchsorted(moved), mode="clip")
    is_suspect = cells[others] == moved
    pairs = np.array([trials[is_suspect], others[is_suspect]])
    ranking = np.argsort(-gain, kind="stable")
    ranks = np.argsort(ranking)
    best = ranks.copy()
    np.minimum.at(best, pairs.ravel(), ranks[pairs[::-1].ravel()])
    return ranking[best]


def blame(
    scorer: Scorer,
    matrix: Matrix,
    estimates: Estimates,
    n_threads: int,
    min_score: float = SUSPECT,
    *,
    tries_swaps: bool = True,
) -> Estimates:
    """Revise the estimates, without the cells that spoil the rows that score above `min_score`."""
    rows = np.flatnonzero((estimates.abs_scores(matrix) > min_score).any(axis=0))
    if not len(rows):
        return estimates
    search = _Search(scorer, matrix, estimates, min_score)
    n_threads = threads_for(len(rows), n_threads)
    run_all(
        partial(search.run, tries_swaps=tries_swaps), np.array_split(rows, n_threads), n_threads
    )
    return estimates
