"""A frame, the evidence on it, and the cells that the posterior flags."""

from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.decimals import as_decimals
from polars_outliers._forest.columns.validity import Validity
from polars_outliers._forest.decide.others import Others
from polars_outliers._forest.decide.peers import Peers
from polars_outliers._forest.decide.posterior import Posterior, flag, rescored, weigh
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.proposals import Proposals
from polars_outliers._forest.evidence.rules.rulebook import Breaks
from polars_outliers._forest.evidence.series.ordering import Timeline
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._frames import series_of


@np.errstate(all="ignore")
def decide(proposals: Proposals, cells: Cells, others: Others, scorer: Scorer) -> Posterior:
    """Weigh the proposals. Under the robust method, enter the scores that follow."""
    whole = posterior = weigh(proposals)
    if (is_other := whole.columns >= len(cells.scores)).any():
        posterior, rest = (whole.at(whole.columns[m], whole.rows[m]) for m in (~is_other, is_other))
        where = rest.columns - len(cells.scores), rest.rows
        others.scores[where] = rescored(rest, others.scores[where])
    if scorer.method == "robust":
        where, values = (posterior.columns, posterior.rows), posterior.chosen.values
        is_ruled = posterior.breaks_rule & np.isfinite(values)
        predicted = np.where(is_ruled, values, cells.predicted[where])
        cells.revise(*where, predicted, rescored(posterior, cells.scores[where]))
    return whole


@dataclass(frozen=True)
class Flags:
    """The arrays of its properties are of shape (n_flagged,).

    `names` has the checked columns, the numbers first. `captions` names the columns that could mark
    a row of totals. With a `part`, those flags are the only ones.
    """

    frame: pl.DataFrame
    names: list[str]
    captions: list[str]
    cells: Cells
    others: Others
    breaks: Breaks
    posterior: Posterior
    scorer: Scorer
    donors: list[Donors]
    validity: Validity
    peers: Peers
    timeline: Timeline | None
    options: FlagParameters
    part: tuple[Indices, Indices] | None = None

    @cached_property
    def score_matrix(self) -> Floats:
        """Of shape (n_checked, n_rows)."""
        parts = self.cells.scores, self.others.scores
        return np.vstack(parts) if len(self.others.scores) else self.cells.scores

    @cached_property
    def flagged(self) -> tuple[Indices, Indices]:
        """The columns and rows of the flagged cells, worst first."""
        return self.part or flag(self.score_matrix, self.posterior, self.options)

    @cached_property
    def belief(self) -> Posterior:
        """The posterior of the flagged cells."""
        return self.posterior.at(*self.flagged)

    @cached_property
    def probability(self) -> Floats:
        """That each is wrong. The classic method has none, but for a cell that cannot be true."""
        if self.scorer.method == "classic":
            return np.where(self.belief.is_certain, 1.0, np.nan)
        rates, learnt = np.zeros(len(self.names)), self.scorer.calibration
        rates[: len(self.cells.scores)] = learnt.rates.sum(axis=1) + learnt.hidden_rate
        return self.belief.allowing_for(rates[self.flagged[0]], self.score_matrix[self.flagged])

    @cached_property
    def observed(self) -> Floats:
        return self.cells.observed[self.flagged]

    @cached_property
    def by_column(self) -> dict[int, Indices]:
        """Each column's places in `flagged`, by row."""
        columns, rows = self.flagged
        order = np.lexsort((rows, columns))
        parts = np.split(order, np.flatnonzero(np.diff(columns[order])) + 1)
        return {int(columns[places[0]]): places for places in parts if len(places)}

    @cached_property
    def _modes(self) -> list[tuple[str, Indices]]:
        """The mode of each flagged column, with its places. Two modes suit only numbers."""
        modes: list[tuple[str, Indices]] = []
        for column, places in self.by_column.items():
            mode = self.options.mode_of(self.names[column])
            is_unfit = column >= len(self.cells.scores) and mode in ("pmm", "predictions")
            modes.append(("auto" if is_unfit else mode, places))
        return modes

    def has_mode(self, modes: Collection[str]) -> Mask:
        """Mark the cells whose column is cleaned under one of these modes of `replace`."""
        marked = np.zeros(len(self.flagged[0]), bool)
        for mode, places in self._modes:
            marked[places] = mode in modes
        return marked

    def series(self, column: int) -> pl.Series:
        """Return a checked column as it came."""
        return series_of(self.frame, self.names[column])

    def written(self, column: int, rows: Indices) -> list[Decimal]:
        """Return some cells of a column of numbers as the decimals that they stand for."""
        return as_decimals(self.series(column)[rows]) if len(rows) else []
