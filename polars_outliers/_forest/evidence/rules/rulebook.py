"""The rules of a fitted model, and which rows keep them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.columns.decimals import to_grid
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.rules import kinds
from polars_outliers._forest.evidence.rules.kinds import Constant, Equation, Inequality, Sum
from polars_outliers._storage.records import record


def is_within(values: Floats, low: float, high: float) -> Mask:
    """Mark the values in a range. An endless one takes in NaN, as times past the fitted are NaN."""
    return ~(values < low) if high == np.inf else (values >= low) & (values <= high)


@record("rule", "text columns steps relation exceptions sides break_rate")
@dataclass(frozen=True, eq=False)
class Rule:
    """A relation among `columns`, and the share of the fitted rows that broke it.

    `steps` has the power of ten that each column is rounded to, or 0.
    Each of `exceptions` is a feature, with its lowest and highest value in rows where the rule is
    known to fail, such as loans written off. `sides` has the signs of the gap with which it fails
    in others.
    """

    text: str
    columns: list[str]
    steps: Floats
    relation: kinds.Relation
    exceptions: list[list[float]]
    sides: list[float]
    break_rate: float

    @property
    def features(self) -> list[int]:
        return self.relation.features

    @property
    def is_conversion(self) -> bool:
        """Whether each of two features is a function of the other."""
        return isinstance(self.relation, Sum) and len(self.features) == 2

    def check(self, cells: Floats) -> tuple[Mask, Mask]:
        """Mark the rows that keep the rule, and those that break it. A null does neither."""
        gap, tolerance = self.relation.gap(cells)
        kept = np.abs(gap) <= tolerance
        if isinstance(self.relation, Constant):
            kept &= self.relation.support_of(cells) > 1  # a lone row only agrees with itself
        return kept, np.abs(gap) > tolerance

    def is_exception(self, table: Rows, rows: Indices) -> Mask:
        """Mark the rows of a kind that is known to break the rule."""
        marked = np.zeros(len(rows), bool)
        for feature, low, high in self.exceptions:
            marked |= is_within(table.cells([int(feature)], rows)[0], low, high)
        return marked


@record("rulebook", "rules")
@dataclass(frozen=True, eq=False)
class Rulebook:
    """All the rules of a model: equations, then constants, then orderings."""

    rules: list[Rule]

    @np.errstate(all="ignore")
    def breaks(self, table: Rows) -> Breaks:
        """Find the rows that break each rule."""
        rows = [np.flatnonzero(rule.check(table.cells(rule.features))[1]) for rule in self.rules]
        is_broken = np.zeros(table.numbers.shape[1], bool)
        terms, unknowns = np.zeros((2, *table.numbers.shape), bool)
        for rule, broken in zip(self.rules, rows, strict=True):
            if len(broken):
                cells = [[feature] for feature in rule.features if feature < len(terms)], broken
                is_broken[broken] = terms[cells] = True
                unknowns[cells] |= isinstance(rule.relation, Equation)
        return Breaks(self, rows, is_broken, terms, unknowns)

    def _rules_of(self, columns: Indices) -> list[Rule]:
        distinct = set(columns.tolist())
        return [rule for rule in self.rules if not distinct.isdisjoint(rule.features)]

    def conformed(
        self, table: Rows, columns: Indices, rows: Indices, values: Floats, may_move: Mask
    ) -> Floats:
        """Return new values for some cells, in which estimates keep to bounds and follow copies."""
        rules = self._rules_of(columns[may_move])
        rules = [r for r in rules if r.is_conversion or isinstance(r.relation, Inequality)]
        if not rules:
            return values
        before, after, at = _changed(table, columns, rows, values)
        for rule in rules:
            was_kept = rule.check(before.cells(rule.features))[0] | (not rule.is_conversion)
            for term in np.argsort(rule.features)[::-1].tolist():  # a copy follows its source
                cells = after.cells(rule.features)
                move = may_move & (columns == rule.features[term])
                move &= (was_kept & rule.check(cells)[1])[at]
                if rule.is_conversion:
                    move &= (cells != before.cells(rule.features))[1 - term, at]
                value, tolerance = rule.relation.solve(cells[:, at[move]], term)
                value = to_grid(value, rule.steps[term], tolerance)
                after.numbers[columns[move], at[move]] = value
        return after.numbers[columns, at]

    def spoilt(self, table: Rows, columns: Indices, rows: Indices, values: Floats) -> Mask:
        """Mark the cells of each rule that their row keeps, and would break with these values."""
        marked = np.zeros(len(rows), bool)
        if rules := self._rules_of(columns):
            before, after, at = _changed(table, columns, rows, values)
            for rule in rules:
                kept, broken = (rule.check(t.cells(rule.features)) for t in (before, after))
                marked |= (kept[0] & broken[1])[at] & np.isin(columns, rule.features)
        return marked

    def confirmed(self, table: Rows, columns: Indices, rows: Indices) -> Mask:
        """Mark the cells of an equation that their row keeps. A converted copy proves nothing."""
        marked = np.zeros(len(rows), bool)
        for rule in self._rules_of(columns):
            if isinstance(rule.relation, Equation) and not rule.is_conversion:
                cells = table.cells(rule.features, rows)
                marked |= np.isin(columns, rule.features) & rule.check(cells)[0] & cells.any(axis=0)
        return marked

    def copies(self) -> list[list[int]]:
        """Return each set of features that hold one thing in different units, in order."""
        sets: dict[int, set[int]] = {}
        for rule in self.rules:
            if rule.is_conversion:
                joined = set().union(*(sets.get(feature, {feature}) for feature in rule.features))
                sets.update(dict.fromkeys(joined, joined))
        return [sorted(group) for feature, group in sorted(sets.items()) if feature == min(group)]


class Breaks(NamedTuple):
    """`rows` has the rows that break each rule, and `is_broken` marks those that break any.

    `terms` marks the cells of the broken rules, and `unknowns` those of the equations, from which
    nothing should be predicted. Both are of shape (n_numbers, n_rows).
    """

    rulebook: Rulebook
    rows: list[Indices]
    is_broken: Mask
    terms: Mask
    unknowns: Mask


def _changed(
    table: Rows, columns: Indices, rows: Indices, values: Floats
) -> tuple[Rows, Rows, Indices]:
    """Return some cells' rows before and after a change, and each cell's place among them."""
    distinct, at = np.unique(rows, return_inverse=True)
    before, after = table.take(distinct), table.take(distinct)
    after.numbers[columns, at] = values
    return before, after, at


def one_of_each(copies: list[list[int]], may_predict: Mask, numbers: Floats) -> Mask:
    """Let only the fullest of each set of copies predict, or a wrong pair would count twice."""
    may_predict = may_predict.copy()
    for features in copies:
        if allowed := [feature for feature in features if may_predict[feature]]:
            may_predict[allowed] = False
            may_predict[allowed[np.isnan(numbers[allowed]).sum(axis=1).argmin()]] = True
    return may_predict
