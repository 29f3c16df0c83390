"""Broken rules as evidence: the value that each one demands, and a term in every likelihood."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.decimals import to_grid
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.proposals import CLEARED, EXCUSED, Proposals
from polars_outliers._forest.evidence.rules.kinds import Constant, Inequality, float_error
from polars_outliers._forest.evidence.rules.rulebook import Breaks, Rule
from polars_outliers._forest.learners.error_model import (
    ANYTHING,
    KIND_OF_CAUSE,
    OTHER_ROW,
    SHARE_OF_KIND,
    ErrorModel,
    Sample,
)
from polars_outliers._forest.learners.slips import (
    FACTORS,
    NO_SLIP,
    PLACEHOLDER,
    SIGN,
    SWAP,
    is_factor,
)

_EXCEPTIONS = 2e-5  # the share of true rows that break a rule with no known exception
_CHANGES = 0.01  # the share of later rows in which a constant has truly changed, as prices do
_GAP_SIZES = 25  # a gap's sign and power of e is any of this many, each as likely
_ORDERED = 20  # how much likelier a row is for keeping an ordering
_SPOILT = 0.02  # the least factor for breaking another rule: an error may have been passed on
_RARER = 0.03  # a wrong key beside a wrong value, and a true value off its column's grid
_UNSUSPECTED = 0.2  # a bound's odds of being the wrong one, where no forest suspects it
_LIKELY = 3  # odds of a cell that is wrong, rule or no rule


@dataclass(frozen=True)
class RuleEvidence:
    """`sample` gives cells with what the rest of their row predicts, a broken equation aside."""

    breaks: Breaks
    table: Rows
    errors: ErrorModel
    sample: Callable[[Indices, Indices], Sample]
    is_new: bool

    @np.errstate(all="ignore")
    def added_to(self, others: Proposals) -> Proposals:
        """Weigh other sources' explanations by the rules, and add the rules' own."""
        for rule in self.breaks.rulebook.rules:
            if rule.is_conversion and max(rule.features) < self._n_checked:
                others = self._with_copies(rule, others)
        if not self.breaks.is_broken.any():
            return others
        has_value = (others.causes == PLACEHOLDER) | ~np.isnan(others.values)
        lines = others.take(has_value & self.breaks.is_broken[others.rows])
        gains = self._gains(lines, 0, others.explanations.max(initial=0) + 1)
        log_odds = others.log_odds + gains[others.explanations]
        tables = [others._replace(log_odds=log_odds)]
        sure = others.take(others.is_sure & (gains[others.explanations] > 0) & (log_odds > 0))
        for index, rule in enumerate(self.breaks.rulebook.rules):
            explain, rows = self._terms, self.breaks.rows[index]
            # A bound adds nothing to a value that mends it.
            if isinstance(rule.relation, Inequality):
                explain = self._bounds
                rows = np.setdiff1d(rows, sure.rows[np.isin(sure.columns, rule.features)])
            if len(rows):
                tables += (self._spanning(rule, part) for part in explain(index, rule, rows))
        return Proposals.join(tables)

    @property
    def _n_checked(self) -> int:
        return len(self.errors.calibration.rates)

    def _with_copies(self, rule: Rule, lines: Proposals) -> Proposals:
        """Extend what is said of a value to its converted copy, where the two agree."""
        copies = lines.take(np.isin(lines.columns, rule.features) & (lines.causes >= NO_SLIP))
        copies = copies.take(rule.check(self.table.cells(rule.features, copies.rows))[0])
        columns = sum(rule.features) - copies.columns
        is_alike = (copies.causes <= PLACEHOLDER) & (rule.relation.gap(np.zeros((2, 1)))[0] == 0)
        source, copy = self.table.numbers[[copies.columns, columns], copies.rows]
        values = np.where(is_alike, copies.values * copy / source, np.nan)
        copies = copies._replace(columns=columns, causes=copies.causes * is_alike, values=values)
        return Proposals.stack([lines, copies])

    def _spanning(self, rule: Rule, lines: Proposals) -> Proposals:
        """Let explanations of a broken rule clear its other cells, and drop the unchecked ones."""
        first = lines.take(np.unique(lines.explanations, return_index=True)[1])
        rest = np.setdiff1d(rule.features, lines.columns)
        cleared = Proposals.of(first.rows, 0, first.log_odds, np.minimum(first.causes, CLEARED))
        cleared = cleared._replace(explanations=first.explanations)
        parts = [lines, *(cleared._replace(columns=np.full(len(first.rows), f)) for f in rest)]
        whole = Proposals.stack(parts)
        return whole.take((whole.columns < self._n_checked) & (whole.log_odds > -np.inf))

    def _gains(self, lines: Proposals, margin: Floats | float, n_explanations: int) -> Floats:
        """Return what each explanation adds to its row's log likelihood under its other rules.

        A value from rounded cells may be off by `margin`.
        """
        gains, margin = np.zeros(n_explanations), np.broadcast_to(margin, lines.rows.shape)
        for index, rule in enumerate(self.breaks.rulebook.rules):
            is_term = (np.c_[rule.features] == lines.columns) & (lines.rules != index)
            terms, places = np.nonzero(is_term)
            if not len(places):
                continue
            explanations, first, which = np.unique(lines.explanations[places], True, True)
            before = self.table.cells(rule.features, lines.rows[places[first]])
            after, moved = before.copy(), before.copy()
            after[terms, which] = lines.values[places]
            moved[terms, which] = lines.values[places] + margin[places]
            slack = np.nan_to_num(np.abs(rule.relation.gap(moved)[0] - rule.relation.gap(after)[0]))
            is_broken = np.subtract(*np.abs(rule.relation.gap(after))) > slack
            spoilt = rule.check(before)[0] * math.log(_SPOILT)
            gains[explanations] += np.where(is_broken, spoilt, _surprise(rule, before, slack))
        return gains

    def _terms(self, index: int, rule: Rule, rows: Indices) -> Iterator[Proposals]:
        """Explain a broken equation or constant by each term: it is wrong, or truly departs."""
        cells, relation = self.table.cells(rule.features, rows), rule.relation
        is_kind, is_constant = rule.is_exception(self.table, rows), isinstance(relation, Constant)
        # Where two cells are each wrong on their own showing, the equation demands nothing.
        cell_odds = self._cell_odds(rule, rows)
        are_several = (cell_odds > _LIKELY).sum(axis=0) > 1
        prior = np.where(are_several, 1, -1) * math.log(_EXCEPTIONS)
        rates = self.errors.calibration.rates[:, [OTHER_ROW, ANYTHING]].sum(axis=1)
        for term, feature in enumerate(rule.features[:1] if is_constant else rule.features):
            value, margin = relation.solve(cells, term)
            # Each error, over a true departure of the same size. A cell may also be just off.
            plain, log_odds = np.full(len(rows), rates.mean()), prior
            by_slip, slips = np.zeros(len(rows)), np.full(len(rows), NO_SLIP)
            exceptions, is_sure = self._exceptions(feature, rows), np.zeros(len(rows), bool)
            if feature < self._n_checked:
                sample = self.sample(np.full(len(rows), feature), rows)
                size = _GAP_SIZES * np.abs(cells[term] - value) * ~is_kind
                other, by_slip, slips, tidy = self._causes(sample, value, margin, rule.steps[term])
                value = value if is_constant else tidy  # another row has its very digits
                plain, by_slip = rates[feature] + other * size, by_slip * size
                usual = self.errors.marginals.density(sample.standardized, sample.columns)
                exceptions *= 1 + size * usual / self.errors.units.spread[feature]
                is_sure = self.errors.is_far(sample) & (not is_constant)
                log_odds = prior + self._fit(rule, term, sample, value)
            lines = Proposals.of(rows, feature, 0.0, slips, value, rules=index)
            gains = self._gains(lines, margin, len(rows))
            # A slip's digits, another rule or the range must confirm what one rule says.
            is_sure |= (gains > -math.log(_EXCEPTIONS)) | (is_factor(slips) & (slips != SIGN))
            lines, mended = lines._replace(is_sure=is_sure), log_odds + gains
            mended[np.isnan(cells[term] - value)] = -np.inf
            yield lines._replace(log_odds=mended + np.log(plain + by_slip))
            yield Proposals.of(rows, feature, mended + np.log(exceptions), EXCUSED)
        if isinstance(relation, Constant):
            # The key may be wrong instead, or the one other row that the value comes from.
            keys = Proposals.of(rows, rule.features[1], 0.0, rules=index)
            gains = self._gains(keys, 0, len(rows))
            suspicions = cell_odds + _RARER
            odds = plain * (suspicions[1] / suspicions[0] if len(cell_odds) > 1 else _RARER)
            odds *= np.where(np.isin(cells[0], relation.values), 1, _RARER)  # another key's value
            yield keys._replace(log_odds=log_odds + gains + np.log(odds))
            is_lone = relation.support_of(cells) == 1
            yield Proposals.of(rows, feature, prior + np.log((plain + by_slip) * is_lone), CLEARED)

    def _exceptions(self, feature: int, rows: Indices) -> Floats:
        """Return the share of true rows in which a feature departs from its rules as in these."""
        shares = np.full(len(rows), _EXCEPTIONS)
        for rule in self.breaks.rulebook.rules:
            if feature in rule.features:
                gap, tolerance = rule.relation.gap(self.table.cells(rule.features, rows))
                share = rule.is_exception(self.table, rows) + rule.break_rate * rule.is_usual(gap)
                share += _CHANGES * (self.is_new and isinstance(rule.relation, Constant))
                shares += share * (np.abs(gap) > tolerance)
        return shares

    def _causes(
        self, cells: Sample, demanded: Floats, margin: Floats, step: float
    ) -> tuple[Floats, Floats, Indices, Floats]:
        """Return rate times density as any error and as a slip; that slip; and the true value."""
        column, observed = cells.columns[0], cells.values
        spread = self.errors.units.spread[column, 0]
        # A slip explains the very digits of a value, and so outweighs an error of any size.
        is_shrunk = np.abs(FACTORS[:, None] - 0.5) < 0.5
        window = np.abs(FACTORS[:, None]) * margin + step / 2 * is_shrunk + float_error(observed)
        fits = (np.abs(observed - FACTORS[:, None] * demanded) <= window) & (observed != 0)
        rates = self.errors.calibration.rates[column, KIND_OF_CAUSE] * SHARE_OF_KIND
        widths = np.maximum(2 * window, max(step, 1e-6 * spread))
        by_slip = fits * rates[-len(FACTORS) :, None] / widths
        other = self.errors.wrong_densities(cells)[[OTHER_ROW, ANYTHING]].sum(axis=0) / spread
        slips = np.where(by_slip.max(axis=0) > other, by_slip.argmax(axis=0) + 1, NO_SLIP)
        undone = observed / FACTORS[slips - 1]
        is_undone = (slips != NO_SLIP) & (np.abs(undone - demanded) <= margin)
        margin = np.where(is_undone, float_error(observed) / np.abs(FACTORS[slips - 1]), margin)
        value = to_grid(np.where(is_undone, undone, demanded), step, margin)
        return other, by_slip.sum(axis=0), slips, value

    def _fit(self, rule: Rule, term: int, cells: Sample, values: Floats) -> Floats:
        """Return the log of how much better other values would suit the rest of their rows."""
        density, step = self.errors.true_density, rule.steps[term]
        values = np.where(np.isfinite(values), values, cells.values)
        fit = np.log(density(self.errors.with_values(cells, values)) / density(cells))
        is_off_grid = np.abs(values / step - np.rint(values / step)) > 1e-3  # such as 3.47 items
        # The cells of a rule repeat each other's evidence: only n - 1 of them are free.
        return np.nan_to_num(fit) * (1 - 1 / len(rule.features)) + is_off_grid * math.log(_RARER)  # type: ignore[no-any-return]

    def _cell_odds(self, rule: Rule, rows: Indices) -> Floats:
        """Return the odds that each checked cell is wrong, of shape (n_checked_terms, n_rows)."""
        columns = np.array([feature for feature in rule.features if feature < self._n_checked])
        cells = self.sample(np.repeat(columns, len(rows)), np.tile(rows, len(columns)))
        odds = self.errors.wrong_densities(cells).sum(axis=0) / self.errors.true_density(cells)
        return np.nan_to_num(odds).reshape(len(columns), -1)  # type: ignore[no-any-return]

    def _bounds(self, index: int, rule: Rule, rows: Indices) -> Iterator[Proposals]:
        """Explain a broken ordering by either cell, and by a swap that mends other rules too."""
        cells, columns = self.table.cells(rule.features, rows), np.c_[rule.features]
        log_odds = np.log((self._cell_odds(rule, rows) + _UNSUSPECTED) / _EXCEPTIONS)
        either = np.logaddexp(*log_odds)
        for term, toward in enumerate((np.minimum, np.maximum)):
            sample = self.sample(np.full(len(rows), rule.features[term]), rows)
            predicted = to_grid(self.errors.predicted(sample), rule.steps[term], rule.steps[term])
            value = toward(predicted, cells[1 - term])
            lines = Proposals.of(rows, columns[term], log_odds[term], values=value, rules=index)
            lines = lines._replace(is_sure=self.errors.is_far(sample))
            yield lines._replace(log_odds=lines.log_odds + self._gains(lines, 0, len(rows)))
        swaps = Proposals.of(rows, columns, 0.0, SWAP, cells[::-1], columns[::-1], index, True)
        gains = self._gains(swaps, 0, len(rows))
        is_telling = (gains > math.log(_ORDERED * 2))[swaps.explanations]
        yield swaps._replace(log_odds=(either + gains)[swaps.explanations]).take(is_telling)
        exceptions = np.log(rule.is_exception(self.table, rows) / _EXCEPTIONS)
        yield Proposals.of(rows, columns, either + gains.clip(0) + exceptions, EXCUSED)


def _surprise(rule: Rule, cells: Floats, slack: Floats) -> Floats:
    """Return the log odds against each row's gap, to within rounding. They are 0 if it has none."""
    gap, tolerance = np.abs(rule.relation.gap(cells))
    width = 2 * np.maximum(tolerance + slack, min(rule.steps) / 2) + 1e-6 * gap
    is_ordering = isinstance(rule.relation, Inequality)
    odds = _ORDERED if is_ordering else _GAP_SIZES * gap / width / _EXCEPTIONS
    return np.where(gap > tolerance, np.log(odds), 0)
