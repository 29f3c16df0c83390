"""The rows that break rules, and the revision of their scores."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.numbers.blame import TOSS_UP
from polars_outliers._forest.evidence.numbers.cells import Cells
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.rules.evidence import Evidence
from polars_outliers._forest.evidence.rules.kinds import Inequality
from polars_outliers._forest.evidence.rules.rulebook import Rows, Rule, Rulebook
from polars_outliers._forest.learners.slips import NO_SLIP
from polars_outliers._forest.parameters import THRESHOLD

# Factors on a cell's weight, if its repair would break another rule, or mend one.
_BREAKS_ANOTHER, _MENDS_ORDERING, MENDS_EQUATION = 0.02, 20, 1e4
BASE_ODDS = 0.02  # that a cell is wrong, if no forest suspects it
_MAX_ODDS = 1e5
_SCORE_POWER = 0.4  # makes a score about as large as the forests' at the same odds


class Blame(NamedTuple):
    """A cell's broken rule, and the value that it demands, or NaN.

    If `is_by_rule`, the cell's prediction and score are the rule's, and else the forests'.
    """

    rule: Rule
    demanded: float
    is_by_rule: bool


@dataclass(frozen=True)
class Breaks:
    """`rows` has the rows that break each rule. The keys of `blamed` are a column and a row."""

    rulebook: Rulebook
    rows: list[Indices]
    blamed: dict[tuple[int, int], Blame] = field(default_factory=dict)


class BrokenRows:
    """Some rows of `cells`. In every method, `own` indexes these rows.

    `table` has them with the repairs that are `settled` so far, and `matrix` as they came.
    `initial_probability` is what the forests gave each cell before any rule was read.
    """

    def __init__(self, breaks: Breaks, cells: Cells, scorer: Scorer, rows: Indices) -> None:
        self.breaks, self.cells, self.rows = breaks, cells, rows
        self.scorer, self.n_checked = scorer.for_new_data(), len(scorer.models)
        self.table = Rows(cells.values, cells.codes).take(rows)
        self.matrix = cells.matrix(rows, scorer.domain)
        self.masked = np.ascontiguousarray(cells.masked[:, rows])
        self.initial_probability = cells.probability[:, rows]
        self.settled = np.zeros(self.table.numbers.shape, bool)

    def is_flagged(self, column: int, own: Indices) -> Mask:
        """Mark the cells whose score is past the threshold."""
        scores: Floats = self.cells.scores[column, self.rows[own]]
        return np.abs(scores) > self.cells.threshold

    def repair(self, feature: int, own: Indices, values: Floats) -> None:
        """Settle some cells, so that other rules see their repairs."""
        self.table.numbers[feature, own], self.settled[feature, own] = values, True
        self.masked[feature, own] = True

    def name(self, rule: Rule, column: int, own: Indices) -> None:
        """Note the rule of cells that the forests have flagged."""
        for row in self.rows[own].tolist():
            self.breaks.blamed.setdefault((column, row), Blame(rule, math.nan, is_by_rule=False))

    def support(self, rule: Rule, feature: int, own: Indices, values: Floats) -> Floats:
        """Return the factor on a repair's weight from the other rules of its feature."""
        factor = np.ones(len(own))
        for other in self.breaks.rulebook.by_feature[feature]:
            if other is not rule:
                cells = self.table.cells(other.features, own)
                was_kept, was_broken = other.check(cells)
                cells[other.features.index(feature)] = values
                gap, tolerance = other.relation.gap(cells)
                is_ordering = isinstance(other.relation, Inequality)
                # A repair from rounded cells is only as good as their rounding.
                is_kept = np.abs(gap) <= tolerance + self._slack(rule, other, feature, own, cells)
                factor[was_kept & ~is_kept] *= _BREAKS_ANOTHER
                is_mended = was_broken & is_kept & ~other.is_excused(self.table, own)
                factor[is_mended] *= _MENDS_ORDERING if is_ordering else MENDS_EQUATION
        return factor

    def is_excused(self, feature: int, own: Indices) -> Mask:
        """Mark the rows in which a feature breaks any of its rules as true rows are known to."""
        rules = self.breaks.rulebook.by_feature[feature]
        marked: Mask = np.any([rule.is_excused(self.table, own) for rule in rules], axis=0)
        return marked

    def _slack(self, rule: Rule, other: Rule, feature: int, own: Indices, cells: Floats) -> Floats:
        """Return how far the tolerance of one rule's repair moves the gap of another."""
        own_cells = self.table.cells(rule.features, own)
        room = rule.relation.solve(own_cells, rule.features.index(feature))[1]
        moved = cells.copy()
        moved[other.features.index(feature)] += room
        slack: Floats = np.abs(other.relation.gap(moved)[0] - other.relation.gap(cells)[0])
        return np.nan_to_num(slack)

    def own_odds(self, feature: int, own: Indices) -> Floats:
        """Return the odds that the forests gave to some cells being wrong, rivals aside."""
        if feature >= self.n_checked:
            return np.full(len(own), BASE_ODDS)
        probability = np.nan_to_num(self.cells.probability[feature, self.rows[own]]).clip(max=0.999)
        return probability / (1 - probability) + BASE_ODDS  # type: ignore[no-any-return]

    def n_broken(self, feature: int, own: Indices, kind: type) -> Indices:
        """Count the broken rules of one kind that a feature takes part in."""
        rules = self.breaks.rulebook.by_feature[feature]
        checks = [
            rule.check(self.table.cells(rule.features, own))[1]
            for rule in rules
            if isinstance(rule.relation, kind)
        ]
        return np.sum(checks, axis=0)  # type: ignore[no-any-return]

    def _is_blamed(self, column: int, rows: Indices) -> Mask:
        return np.array([(column, row) in self.breaks.blamed for row in rows.tolist()], bool)

    def clear(self, column: int, own: Indices, evidence: Evidence, pick: Mask) -> None:
        """Take the blame off cells that only looked wrong beside another cell of their rule."""
        cells, rows = self.cells, self.rows[own]
        pick = pick & ~self._is_blamed(column, rows)
        cells.probability[column, rows[pick]], cells.slip[column, rows[pick]] = 0, NO_SLIP
        scores = (cells.values[column, rows] - evidence.predicted) / evidence.rmse
        pick &= np.abs(scores) < np.abs(cells.scores[column, rows])
        place = column, rows[pick]
        cells.predicted[place], cells.rmse[place] = evidence.predicted[pick], evidence.rmse[pick]
        cells.scores[place] = scores[pick]

    def flag(
        self,
        rule: Rule,
        column: int,
        own: Indices,
        predicted: Floats,
        probability: Floats,
        demanded: Floats,
        slip: Indices | int,
    ) -> None:
        """Flag cells, with a score that grows with their odds and starts at the threshold."""
        cells, rows = self.cells, self.rows[own]
        # Of several rules that suspect one cell, the most damning stands.
        pick = ~self._is_blamed(column, rows) | (probability > cells.probability[column, rows])
        pick &= cells.values[column, rows] != predicted
        place, probability = (column, rows[pick]), probability[pick]
        odds = np.minimum(probability / (1 - probability), _MAX_ODDS)
        least = max(THRESHOLD, cells.threshold if math.isfinite(cells.threshold) else 0)
        errors = cells.values[place] - predicted[pick]
        cells.predicted[place] = predicted[pick]
        cells.rmse[place] = np.abs(errors) / (least * (1.01 + 3 * odds) ** _SCORE_POWER)
        cells.scores[place] = errors / cells.rmse[place]
        cells.probability[place] = probability
        cells.share[place] = np.maximum(probability, 1e-30)
        cells.slip[place] = np.where(
            probability >= TOSS_UP, np.broadcast_to(slip, pick.shape)[pick], NO_SLIP
        )
        for row, value in zip(place[1].tolist(), demanded[pick].tolist(), strict=True):
            self.breaks.blamed[column, row] = Blame(rule, value, is_by_rule=True)
