"""Which cell breaks a rule. Only the scores of rows that break one are revised."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask, slices
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._forest.rules.evidence import Evidence, near_miss_density, weigh
from polars_outliers._forest.rules.kinds import Constant, Equation, Inequality
from polars_outliers._forest.rules.rulebook import Rows, Rule, Rulebook
from polars_outliers._forest.score.blame import TOSS_UP
from polars_outliers._forest.score.cells import Cells
from polars_outliers._forest.score.scorer import Scorer
from polars_outliers._forest.score.slips import FACTORS, NO_SLIP, PLACEHOLDER, SWAP

_CHUNK_CELLS = 1 << 21
_CANDIDATE = 0.02  # the least share of the blame that gets a cell flagged
# Factors on a cell's weight, if its repair would break another rule, or mend one.
_BREAKS_ANOTHER, _MENDS_ORDERING, _MENDS_EQUATION = 0.02, 20, 1e4
_MIN_FIT = 1e-3  # a less likely repair hints at a second wrong cell,
_LONE_SUSPECT = 30  # unless the cell's odds are this many times those of the rest
_PLAIN_ODDS = 0.02  # that a cell is wrong, if no forest suspects it
_WRONG_KEY = 0.03  # how much less often a key is wrong than a value
_FIRST_LOOK = 4  # how much more a cell weighs, if it looked wrong before any rule was read
_MAX_ODDS = 1e5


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


@np.errstate(all="ignore")
def blame_breaks(rulebook: Rulebook, cells: Cells, scorer: Scorer) -> Breaks:
    """Find the rows that break a rule, and revise their `cells`."""
    table = Rows(cells.values, cells.codes)
    rows = [np.flatnonzero(rule.check(table.cells(rule.features))[1]) for rule in rulebook.rules]
    breaks = Breaks(rulebook, rows)
    _share_with_copies(rulebook, cells)
    broken = np.unique(np.concatenate([np.empty(0, np.intp), *rows]))
    for part in slices(len(broken), max(_CHUNK_CELLS // len(cells.values), 1)):
        _Inquiry(breaks, cells, scorer, broken[part]).settle()
    return breaks


def _share_with_copies(rulebook: Rulebook, cells: Cells) -> None:
    """Make a value and its converted copy, where they agree, equally likely to be wrong."""
    table = Rows(cells.values, cells.codes)
    pairs = [r for r in rulebook.rules if r.is_conversion and max(r.features) < len(cells.scores)]
    for rule in [*pairs, *reversed(pairs)]:
        for source, copy in (rule.features, rule.features[::-1]):
            rows = np.flatnonzero(cells.probability[source] > cells.probability[copy])
            rows = rows[rule.check(table.cells(rule.features, rows))[0]]
            for part in (cells.probability, cells.share):
                part[copy, rows] = part[source, rows]


class _Inquiry:
    """Some rows that break rules. `table` has them with the repairs that are settled so far."""

    def __init__(self, breaks: Breaks, cells: Cells, scorer: Scorer, rows: Indices) -> None:
        self.breaks, self.cells, self.rows = breaks, cells, rows
        self.scorer, self.n_checked = scorer.for_new_data(), len(scorer.models)
        self.table = Rows(cells.values, cells.codes).take(rows)
        self.matrix = cells.matrix(rows, scorer.transform)
        self.masked = np.ascontiguousarray(cells.masked[:, rows])
        self.first_look = cells.probability[:, rows]
        self.settled = np.zeros(self.table.numbers.shape, bool)

    def settle(self) -> None:
        """Make the repairs that are clear, as each may mend other rules, and then flag the rest."""
        pairs = zip(self.breaks.rulebook.rules, self.breaks.rows, strict=True)
        rules = [rule for rule, rows in pairs if len(rows)]
        self._undo_known_slips(rules)
        for is_last in (False, True):
            for rule in rules:
                broken = np.flatnonzero(rule.check(self.table.cells(rule.features))[1])
                if not len(broken):
                    continue
                if isinstance(rule.relation, Inequality):
                    self._ordering(rule, broken, is_last)
                elif isinstance(rule.relation, Constant):
                    self._constant(rule, rule.relation, broken, is_last)
                else:
                    self._equation(rule, rule.relation, broken, is_last)

    def _undo_known_slips(self, rules: list[Rule]) -> None:
        """Accept the placeholders and swaps that the forests found, except in exceptions."""
        original = Rows(self.matrix.values, self.matrix.codes)
        for rule in rules:
            own = np.flatnonzero(rule.check(original.cells(rule.features))[1])
            own = own[~rule.is_exception(self.table, own)] if len(own) else own
            for column in (feature for feature in rule.features if feature < self.n_checked):
                slips = self.cells.slip[column, self.rows[own]]
                is_flagged = (
                    np.abs(self.cells.scores[column, self.rows[own]]) > self.cells.threshold
                )
                found = own[is_flagged & ((slips == PLACEHOLDER) | (slips == SWAP))]
                place = column, self.rows[found]
                partner = self.cells.values[self.cells.partner[place], place[1]]
                self._repair(
                    column, found, np.where(self.cells.slip[place] == SWAP, partner, np.nan)
                )
                self._name(rule, column, found)

    def _repair(self, feature: int, own: Indices, values: Floats) -> None:
        self.table.numbers[feature, own], self.settled[feature, own] = values, True
        self.masked[feature, own] = True

    def _name(self, rule: Rule, column: int, own: Indices) -> None:
        """Note the rule of cells that the forests have flagged."""
        for row in self.rows[own].tolist():
            self.breaks.blamed.setdefault((column, row), Blame(rule, math.nan, is_by_rule=False))

    def _support(self, rule: Rule, feature: int, own: Indices, values: Floats) -> Floats:
        """Return the factor on a repair's weight from the other rules of its feature."""
        factor = np.ones(len(own))
        for other in self.breaks.rulebook.by_feature[feature]:
            if other is not rule and not (other.is_habit and rule.is_habit):
                cells = self.table.cells(other.features, own)
                was_kept, was_broken = other.check(cells)
                cells[other.features.index(feature)] = values
                gap, tolerance = other.relation.gap(cells)
                is_ordering = isinstance(other.relation, Inequality)
                # A repair from rounded cells is only as good as their rounding.
                is_kept = np.abs(gap) <= tolerance + self._slack(rule, other, feature, own, cells)
                factor[was_kept & ~is_kept] *= _BREAKS_ANOTHER
                factor[was_broken & is_kept] *= _MENDS_ORDERING if is_ordering else _MENDS_EQUATION
        return factor

    def _slack(self, rule: Rule, other: Rule, feature: int, own: Indices, cells: Floats) -> Floats:
        """Return how far the tolerance of one rule's repair moves the gap of another."""
        room = rule.relation.solve(
            self.table.cells(rule.features, own), rule.features.index(feature)
        )[1]
        moved = cells.copy()
        moved[other.features.index(feature)] += room
        slack: Floats = np.abs(other.relation.gap(moved)[0] - other.relation.gap(cells)[0])
        return np.nan_to_num(slack)

    def _equation(self, rule: Rule, relation: Equation, own: Indices, is_last: bool) -> None:
        """Weigh each cell by the forests, by its slips and by its other rules."""
        features, rows = rule.features, self.rows[own]
        cells, were_masked = self.table.cells(features, own), self.masked[np.c_[features], own]
        self.masked[np.c_[features], own] = True
        found: dict[int, Evidence] = {}
        weights, supports = np.zeros(cells.shape), np.ones(cells.shape)
        for term, feature in enumerate(features):
            value, _ = solved = relation.solve(cells, term)
            if feature < self.n_checked:
                found[term] = weigh(self.scorer, self.matrix, own, self.masked, rule, term, solved)
                value, weights[term] = found[term].value, found[term].weight
                # The first look also saw how the cells of the equation go with each other.
                weights[term] *= 1 + _FIRST_LOOK * self.first_look[feature, own]
            else:
                weights[term] = near_miss_density(self.scorer, feature, cells[term] - value)
            weights[term] *= relation.leverage(term, np.where(value == 0, cells[term], value))
            supports[term] = self._support(rule, feature, own, value)
            weights[term, ~np.isfinite(value)] = 0
        self.masked[np.c_[features], own] = were_masked
        is_open = ~self.settled[features][:, own] & ~np.isnan(cells)
        weights = (np.nan_to_num(weights * supports) + 1e-300) * is_open
        shares = np.nan_to_num(weights / weights.sum(axis=0))
        is_exception = rule.is_exception(self.table, own)
        odds = np.array([np.nan_to_num(found[term].odds) * is_open[term] for term in found])
        # Where two cells are each wrong on their own showing, the equation tells nothing.
        are_several = (
            ((odds * np.minimum(supports[list(found)], 1) > 3).sum(axis=0) > 1)
            & (supports.max(axis=0) < _MENDS_EQUATION)
            & ~is_exception
        )
        for term, evidence in found.items():
            is_borne_out = (supports[term] >= _MENDS_EQUATION) | (evidence.slip != NO_SLIP)
            is_borne_out |= evidence.odds > np.maximum(
                1, _LONE_SUSPECT * (odds.sum(axis=0) - evidence.odds)
            )
            doubt = np.where(is_borne_out, 1, evidence.fit / (evidence.fit + _MIN_FIT))
            shares[term] *= np.where(is_exception, 0.5, np.maximum(np.nan_to_num(doubt), 0.5))
        is_decided = (shares.max(axis=0) >= TOSS_UP) & ~are_several
        # A cell that is not checked cannot be flagged, so the likeliest of the rest stands for it.
        likeliest = shares[list(found)].max(axis=0)
        for (term, evidence), own_odds in zip(found.items(), odds, strict=True):
            column, share, is_due = (
                features[term],
                shares[term],
                (is_decided | is_last) & is_open[term],
            )
            is_blamed = np.where(is_decided, False, share >= _CANDIDATE) | (share == likeliest)
            is_blamed = np.where(are_several, own_odds > 3, is_blamed)
            self._clear(column, own, evidence, is_due & ~is_blamed)
            pick = is_due & is_blamed
            value = np.where(are_several, np.nan, evidence.value)
            self._flag(
                rule,
                column,
                own[pick],
                np.where(np.isfinite(value), value, evidence.predicted)[pick],
                np.where(are_several, own_odds / (1 + own_odds), share)[pick],
                value[pick],
                np.where(are_several, NO_SLIP, evidence.slip)[pick],
            )
            sure = pick & ((is_decided & (share >= TOSS_UP)) | are_several)
            self.cells.share[column, rows[sure]] = 1
            self._repair(column, own[sure], value[sure])

    def _own_odds(self, feature: int, own: Indices) -> Floats:
        """Return the odds that the forests gave to some cells being wrong, rivals aside."""
        if feature >= self.n_checked:
            return np.full(len(own), _PLAIN_ODDS)
        probability = np.nan_to_num(self.cells.probability[feature, self.rows[own]]).clip(max=0.999)
        return probability / (1 - probability) + _PLAIN_ODDS  # type: ignore[no-any-return]

    def _n_broken(self, feature: int, own: Indices, kind: type) -> Indices:
        """Count the broken rules of one kind that a feature takes part in."""
        rules = self.breaks.rulebook.by_feature[feature]
        checks = [
            rule.check(self.table.cells(rule.features, own))[1]
            for rule in rules
            if isinstance(rule.relation, kind)
        ]
        return np.sum(checks, axis=0)  # type: ignore[no-any-return]

    def _constant(self, rule: Rule, relation: Constant, own: Indices, is_last: bool) -> None:
        """Blame the value, unless the key is suspect or several values contradict it."""
        (column, key), cells = rule.features, self.table.cells(rule.features, own)
        value, odds = relation.solve(cells, 0)[0], self._own_odds(column, own)
        fits = np.abs(cells[0] - FACTORS[:, None] * value) <= 1e-6 * np.abs(cells[0])
        slip = np.where(fits.any(axis=0), fits.argmax(axis=0) + 1, NO_SLIP)
        wrong_key = (
            _WRONG_KEY
            * self._own_odds(key, own)
            * 100.0 ** (self._n_broken(key, own, Constant) - 1)
        )
        # A lone fitted row may be the wrong one. In later data a value may change, as prices do.
        is_firm = (relation.witnesses(cells) > 1) & (
            (self.cells.folds is not None) | (slip != NO_SLIP)
        )
        is_firm &= ~rule.is_exception(self.table, own)
        weight = odds * self._support(rule, column, own, value)
        share = weight / (
            weight
            + wrong_key
            + np.where(is_firm, 0, np.maximum(_PLAIN_ODDS, np.minimum(odds, 0.2)))
        )
        is_key_wrong = (key < self.n_checked) & (wrong_key > np.maximum(weight, _WRONG_KEY))
        if key < self.n_checked and is_last:
            self._name(rule, key, own[is_key_wrong])
        if key < self.n_checked:
            is_key_wrong &= np.abs(self.cells.scores[key, self.rows[own]]) > self.cells.threshold
        pick = ((share >= TOSS_UP) | is_last) & ~is_key_wrong & ~self.settled[column, own]
        self._flag(rule, column, own[pick], value[pick], share[pick], value[pick], slip[pick])
        sure = pick & (share >= TOSS_UP)
        self._repair(column, own[sure], value[sure])

    def _ordering(self, rule: Rule, own: Indices, is_last: bool) -> None:
        """Go by the forests, since a bound gives no value. If they suspect neither, flag both."""
        cells, rows = self.table.cells(rule.features, own), self.rows[own]
        is_exception = rule.is_exception(self.table, own)
        if not is_last:
            self._swap_back(rule, own[~is_exception])
            return
        odds = np.array([self._own_odds(column, own) for column in rule.features])
        weights = odds * [
            3.0 ** self._n_broken(column, own, Inequality) for column in rule.features
        ]
        shares = weights / weights.sum(axis=0)
        is_open = ~self.settled[rule.features][:, own]
        is_found = (
            (odds > 1)
            & (np.abs(self.cells.scores[np.c_[rule.features], rows]) > self.cells.threshold)
            & ~is_exception
        )
        for term, column in enumerate(rule.features):
            found = own[is_found[term] & is_open[term]]
            self._name(rule, column, found)
            pick = ~is_found.any(axis=0) & is_open.all(axis=0) & (shares[term] >= _CANDIDATE)
            bound = cells[1 - term, pick]
            self._flag(
                rule,
                column,
                own[pick],
                bound,
                np.minimum(shares[term, pick], 0.5),
                np.nan * bound,
                NO_SLIP,
            )

    def _swap_back(self, rule: Rule, own: Indices) -> None:
        """Exchange two bounds where that mends another rule of each, as with a value between."""
        (low, high), by_feature = rule.features, self.breaks.rulebook.by_feature
        is_swapped = ~self.settled[rule.features][:, own].any(axis=0)
        for column, partner in ((low, high), (high, low)):
            was_broken, is_broken = np.zeros((2, len(own)), bool)
            for other in (other for other in by_feature[column] if other is not rule):
                swapped = [{column: partner, partner: column}.get(f, f) for f in other.features]
                was_broken |= other.check(self.table.cells(other.features, own))[1]
                is_broken |= other.check(self.table.cells(swapped, own))[1]
            is_swapped &= was_broken & ~is_broken
        own = own[is_swapped]
        cells = self.table.cells(rule.features, own)
        for column, partner, value in ((low, high, cells[1]), (high, low, cells[0])):
            self._flag(rule, column, own, value, np.full(len(own), 0.95), value, SWAP)
            self.cells.partner[column, self.rows[own]] = partner
            self._repair(column, own, value)

    def _clear(self, column: int, own: Indices, evidence: Evidence, pick: Mask) -> None:
        """Take the blame off cells that only looked wrong beside another cell of their rule."""
        pick = pick & np.array(
            [(column, row) not in self.breaks.blamed for row in self.rows[own].tolist()]
        )
        cells, rows = self.cells, self.rows[own]
        cells.probability[column, rows[pick]], cells.slip[column, rows[pick]] = 0, NO_SLIP
        scores = (cells.values[column, rows] - evidence.predicted) / evidence.rmse
        pick &= np.abs(scores) < np.abs(cells.scores[column, rows])
        place = column, rows[pick]
        cells.predicted[place], cells.rmse[place], cells.scores[place] = (
            evidence.predicted[pick],
            evidence.rmse[pick],
            scores[pick],
        )

    def _flag(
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
        is_known = np.array([(column, row) in self.breaks.blamed for row in rows.tolist()], bool)
        pick = ~is_known | (probability > cells.probability[column, rows])
        pick &= cells.values[column, rows] != predicted
        place, probability = (column, rows[pick]), probability[pick]
        odds = np.minimum(probability / (1 - probability), _MAX_ODDS)
        least = max(THRESHOLD, cells.threshold if math.isfinite(cells.threshold) else 0)
        errors = cells.values[place] - predicted[pick]
        cells.predicted[place] = predicted[pick]
        cells.rmse[place] = np.abs(errors) / (least * (1.01 + 3 * odds) ** 0.4)
        cells.scores[place] = errors / cells.rmse[place]
        cells.probability[place] = probability
        cells.share[place] = np.maximum(probability, 1e-30)
        cells.slip[place] = np.where(
            probability >= TOSS_UP, np.broadcast_to(slip, pick.shape)[pick], NO_SLIP
        )
        for row, value in zip(place[1].tolist(), demanded[pick].tolist(), strict=True):
            self.breaks.blamed[column, row] = Blame(rule, value, is_by_rule=True)
