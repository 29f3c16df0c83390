"""Broken rules as evidence: the value that each one demands, and a term in every likelihood."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.columns.decimals import to_grid
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.proposals import CLEARED, EXCUSED, Proposals
from polars_outliers._forest.evidence.rules.kinds import Constant, Inequality, float_error
from polars_outliers._forest.evidence.rules.rulebook import Breaks, Rule
from polars_outliers._forest.learners import error_model, slips
from polars_outliers._forest.learners.error_model import ErrorModel, Sample
from polars_outliers._forest.learners.slips import FACTORS, NO_SLIP, PLACEHOLDER

_EXCEPTIONS = 2e-5  # the share of true rows that break a rule with no known exception
_CHANGES = 0.01  # the share of later rows in which a constant has truly changed, as prices do
_GAP_SIZES = 25  # a gap's sign and power of e is any of this many, each as likely
_ORDERED = 20  # how much likelier a row is for keeping an ordering
_SPOILT = 0.02  # the least factor for breaking another rule: an error may have been passed on
_RARER = 0.03  # a wrong key beside a wrong value, and a true value off its column's grid
_UNSUSPECTED = 0.2  # a bound's odds of being the wrong one, where no forest suspects it
_LIKELY = 3  # odds of a cell that is wrong, rule or no rule
_UNNAMED = [error_model.OTHER_ROW, error_model.ANYTHING]  # the causes that are no slip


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
        for rule in self.breaks.rulebook.rules if len(others.rows) else ():
            if rule.is_conversion and max(rule.features) < self._n_checked:
                others = self._with_copies(rule, others)
        if not self.breaks.is_broken.any():
            return others
        has_value = (others.causes == PLACEHOLDER) | ~np.isnan(others.values)
        lines = others.take(has_value & self.breaks.is_broken[others.rows])
        gains = self._gains(lines, 0, others.explanations.max(initial=0) + 1)[others.explanations]
        tables = [others := others._replace(log_odds=others.log_odds + gains)]
        sure = others.take(others.is_sure & (gains > 0) & (others.log_odds > 0))
        for index, rule, rows in self._broken_rules():
            if not isinstance(rule.relation, Inequality):
                tables += self._terms(index, rule, rows)
            # A bound adds nothing to a value that mends it.
            elif len(rows := np.setdiff1d(rows, sure.rows[np.isin(sure.columns, rule.features)])):
                tables += self._bounds(index, rule, rows)
        lines = Proposals.join(tables)
        return lines.take((lines.columns < self._n_checked) & (lines.log_odds > -np.inf))

    def _broken_rules(self) -> Iterator[tuple[int, Rule, Indices]]:
        for index, rows in enumerate(self.breaks.rows):
            if len(rows):
                yield index, self.breaks.rulebook.rules[index], rows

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

    def _gains(self, lines: Proposals, margin: Floats | float, n_explanations: int) -> Floats:
        """Return what each explanation adds to its row's log likelihood under its other rules.

        A value from rounded cells may be off by `margin`.
        """
        gains, moved = np.zeros(n_explanations), lines.values + margin
        for index, rule in enumerate(self.breaks.rulebook.rules):
            is_term = np.equal.outer(rule.features, lines.columns) & (lines.rules != index)
            terms, places = np.nonzero(is_term)
            if not len(places):
                continue
            explanations, first, which = np.unique(lines.explanations[places], True, True)
            before = self.table.cells(rule.features, lines.rows[places[first]])
            trials = np.array([before] * 3)
            trials[1:, terms, which] = lines.values[places], moved[places]
            gaps, tolerances = np.reshape(rule.relation.gap(np.hstack([*trials])), (2, 3, -1))
            slack = np.fmax(np.abs(gaps[2] - gaps[1]), 0)
            is_broken = np.abs(gaps[1]) - tolerances[1] > slack
            spoilt = rule.check(before)[0] * math.log(_SPOILT)
            mended = _surprise(rule, np.abs(gaps[0]), tolerances[0], slack)
            gains[explanations] += np.where(is_broken, spoilt, mended)
        return gains

    @cached_property
    def _exceptions(self) -> Floats:
        """For each cell of a broken rule, the share of true rows that break its rules so."""
        shares = np.zeros((sum(map(len, self.table)), len(self.breaks.is_broken)))
        for _, rule, rows in self._broken_rules():
            sides = np.sign(rule.relation.gap(self.table.cells(rule.features, rows))[0])
            share = rule.is_exception(self.table, rows) + rule.break_rate * np.isin(
                sides, rule.sides
            )
            share += _CHANGES * (self.is_new and isinstance(rule.relation, Constant))
            shares[np.c_[rule.features], rows] += share
        return shares

    def _terms(self, index: int, rule: Rule, broken: Indices) -> Iterator[Proposals]:
        """Explain a broken equation or constant by each term: it is wrong, or truly departs.

        Arrays have a line for each cell of the rule, term by term.
        """
        cells, relation = self.table.cells(rule.features, broken), rule.relation
        terms, places = np.indices(cells.shape).reshape(2, -1)
        columns, rows = np.take(rule.features, terms), broken[places]
        values, margins = np.hstack([relation.solve(cells, term) for term in range(len(cells))])
        # Each error, over a true departure of the same size. A cell may also be just off.
        size = _GAP_SIZES * np.abs(cells.ravel() - values)
        size *= ~rule.is_exception(self.table, broken)[places]
        rates = self.errors.calibration.rates[:, _UNNAMED].sum(axis=1)
        plain = np.append(rates, rates.mean()).take(columns, mode="clip")
        by_slip, usual, fit, cell_odds = np.zeros((4, len(rows)))
        causes, is_far = np.full(len(rows), NO_SLIP), np.zeros(len(rows), bool)

        at = np.flatnonzero(columns < self._n_checked)
        sample, steps = self.sample(columns[at], rows[at]), rule.steps[terms[at]]
        wrong, true = self.errors.wrong_densities(sample), self.errors.true_density(sample)
        spread = self.errors.units.spread[sample.columns, 0]
        other = wrong[_UNNAMED].sum(axis=0) / spread
        by_slip[at], causes[at], tidy = self._slips(sample, values[at], margins[at], steps, other)
        plain[at] += other * size[at]
        usual[at] = self.errors.marginals.density(sample.standardized, sample.columns) / spread
        cell_odds[at] = np.fmax(wrong.sum(axis=0) / true, 0)
        if not isinstance(relation, Constant):  # for which another row has the very digits
            values[at], is_far[at] = tidy, self.errors.is_far(sample)
        fit[at] = self._fit(sample, true, values[at], steps, len(cells))

        # Where two cells are each wrong on their own showing, the equation demands nothing.
        are_several = np.bincount(places, cell_odds > _LIKELY)[places] > 1
        prior = np.where(are_several, 1, -1) * math.log(_EXCEPTIONS)
        lines = Proposals.of(rows, columns, 0.0, causes, values, rules=index)
        gains, as_error = self._gains(lines, margins, len(rows)), plain + by_slip * size
        mended = np.where(np.isnan(size), -np.inf, prior + fit + gains)
        # A slip's digits, another rule or the range must confirm what one rule says.
        is_sure = slips.is_factor(causes) & (causes != slips.SIGN)
        is_sure |= is_far | (gains > -math.log(_EXCEPTIONS))
        yield _clearing(rule, lines._replace(log_odds=mended + np.log(as_error), is_sure=is_sure))
        as_exception = (_EXCEPTIONS + self._exceptions[columns, rows]) * (1 + size * usual)
        features = np.c_[rule.features]
        yield Proposals.of(rows, features, mended + np.log(as_exception), EXCUSED)
        if isinstance(relation, Constant):
            # The key may be wrong instead, or the one other row that the value comes from.
            value, key = np.split(np.arange(len(rows)), 2)
            ratio = (cell_odds[key] + _RARER) / (cell_odds[value] + _RARER)
            odds = plain[value] * np.where(columns[key] < self._n_checked, ratio, _RARER)
            odds *= np.where(np.isin(cells[0], relation.values), 1, _RARER)  # another key's value
            log_odds = prior[value] + fit[value] + gains[key] + np.log(odds)
            yield _clearing(rule, Proposals.of(broken, columns[key], log_odds, rules=index))
            odds = as_error[value] * (relation.support_of(cells) == 1)
            yield Proposals.of(broken, features, prior[value] + np.log(odds), CLEARED)

    def _slips(
        self, cells: Sample, demanded: Floats, margin: Floats, steps: Floats, other: Floats
    ) -> tuple[Floats, Indices, Floats]:
        """Return rate times density as a slip; the slip, if it beats `other`; the true value."""
        # A slip explains the very digits of a value, and so outweighs an error of any size.
        observed, factors, noise = cells.values, FACTORS[:, None], float_error(cells.values)
        window = np.abs(factors) * margin + steps / 2 * ((factors > 0) & (factors < 1)) + noise
        fits = (np.abs(observed - factors * demanded) <= window) & (observed != 0)
        rates = self.errors.calibration.rates[cells.columns][:, error_model.KIND_OF_CAUSE]
        least = np.maximum(steps, 1e-6 * self.errors.units.spread[cells.columns, 0])
        rates = (rates * error_model.SHARE_OF_KIND).T[-len(FACTORS) :]
        densities = fits * rates / np.maximum(2 * window, least)
        causes = np.where(densities.max(axis=0) > other, densities.argmax(axis=0) + 1, NO_SLIP)
        undone = observed / FACTORS[causes - 1]
        is_undone = (causes != NO_SLIP) & (np.abs(undone - demanded) <= margin)
        margin = np.where(is_undone, noise / np.abs(FACTORS[causes - 1]), margin)
        return (
            densities.sum(axis=0),
            causes,
            to_grid(np.where(is_undone, undone, demanded), steps, margin),
        )

    def _fit(self, cells: Sample, true: Floats, values: Floats, steps: Floats, n: int) -> Floats:
        """Return the log of how much better other values would suit the rest of their rows."""
        values = np.where(np.isfinite(values), values, cells.values)
        fit = np.log(self.errors.true_density(self.errors.with_values(cells, values)) / true)
        is_off_grid = np.abs(values / steps - np.rint(values / steps)) > 1e-3  # such as 3.47 items
        # The n cells of a rule repeat each other's evidence: only n - 1 of them are free.
        return np.nan_to_num(fit) * (1 - 1 / n) + is_off_grid * math.log(_RARER)  # type: ignore[no-any-return]

    def _bounds(self, index: int, rule: Rule, rows: Indices) -> Iterator[Proposals]:
        """Explain a broken ordering by either cell, and by a swap that mends other rules too."""
        cells, columns = self.table.cells(rule.features, rows), np.c_[rule.features]
        both, steps = np.tile(rows, 2), rule.steps.repeat(len(rows))
        sample = self.sample(columns.repeat(len(rows)), both)
        odds = self.errors.wrong_densities(sample).sum(axis=0) / self.errors.true_density(sample)
        log_odds = np.log((np.nan_to_num(odds) + _UNSUSPECTED) / _EXCEPTIONS)
        low, high = to_grid(self.errors.predicted(sample), steps, steps).reshape(2, -1)
        values = np.append(np.minimum(low, cells[1]), np.maximum(high, cells[0]))
        lines = Proposals.of(both, sample.columns, log_odds, values=values, rules=index)
        lines = lines._replace(log_odds=log_odds + self._gains(lines, 0, len(both)))
        yield _clearing(rule, lines._replace(is_sure=self.errors.is_far(sample)))
        swaps = Proposals.of(rows, columns, 0, slips.SWAP, cells[::-1], columns[::-1], index, True)
        gains, either = self._gains(swaps, 0, len(rows)), np.logaddexp(*log_odds.reshape(2, -1))
        as_swap = np.where(gains > math.log(_ORDERED * 2), either + gains, -np.inf)
        yield swaps._replace(log_odds=as_swap[swaps.explanations])
        exceptions = np.log(rule.is_exception(self.table, rows) / _EXCEPTIONS)
        yield Proposals.of(rows, columns, either + gains.clip(0) + exceptions, EXCUSED)


def _clearing(rule: Rule, lines: Proposals) -> Proposals:
    """Let explanations that each blame one cell of a rule clear its other cells."""
    terms, which = np.nonzero(np.not_equal.outer(rule.features, lines.columns))
    columns = np.take(rule.features, terms)
    cleared = Proposals.of(lines.rows[which], columns, lines.log_odds[which], CLEARED)
    return Proposals.stack([lines, cleared._replace(explanations=which)])


def _surprise(rule: Rule, gap: Floats, tolerance: Floats, slack: Floats) -> Floats:
    """Return the log odds against each size of gap, to within rounding, or 0 if it is tolerated."""
    width = 2 * np.maximum(tolerance + slack, min(rule.steps) / 2) + 1e-6 * gap
    is_ordering = isinstance(rule.relation, Inequality)
    odds = _ORDERED if is_ordering else _GAP_SIZES * gap / width / _EXCEPTIONS
    return np.where(gap > tolerance, np.log(odds), 0)
