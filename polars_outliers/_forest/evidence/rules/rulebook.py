"""The rules of a fitted model, and which rows keep them."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.rules.kinds import Constant, Relation, Sum
from polars_outliers._storage.records import record


class Rows(NamedTuple):
    """Numbers and category codes, of shape (n_features, n_rows). Rules count on into the codes."""

    numbers: Floats
    codes: Indices

    def cells(self, features: list[int], rows: Indices | slice = slice(None)) -> Floats:
        """Return some features in some rows, with NaN for what is infinite."""
        n = len(self.numbers)
        parts = [self.numbers[f, rows] if f < n else self.codes[f - n, rows] for f in features]
        cells = np.array(parts, float)
        cells[np.isinf(cells)] = np.nan
        return cells

    def take(self, rows: Indices) -> Rows:
        """Copy some rows."""
        return Rows(self.numbers[:, rows], self.codes[:, rows])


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
    relation: Relation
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

    def is_usual(self, gaps: Floats) -> Mask:
        """Mark the breaks of a sign that true rows are known to have."""
        return np.isin(np.sign(gaps), self.sides)

    def check(self, cells: Floats) -> tuple[Mask, Mask]:
        """Mark the rows that keep the rule, and those that break it. A null does neither."""
        gap, tolerance = self.relation.gap(cells)
        kept = np.abs(gap) <= tolerance
        if isinstance(self.relation, Constant):
            kept &= self.relation.witnesses(cells) > 1  # a lone row only agrees with itself
        return kept, np.abs(gap) > tolerance

    def is_exception(self, table: Rows, rows: Indices) -> Mask:
        """Mark the rows of a kind that is known to break the rule."""
        marked = np.zeros(len(rows), bool)
        for feature, low, high in self.exceptions:
            marked |= is_within(table.cells([int(feature)], rows)[0], low, high)
        return marked

    def is_excused(self, table: Rows, rows: Indices) -> Mask:
        """Mark the rows that break the rule as true rows are known to."""
        gap, tolerance = self.relation.gap(table.cells(self.features, rows))
        is_true_to_life = self.is_usual(gap) | self.is_exception(table, rows)
        return (np.abs(gap) > tolerance) & is_true_to_life


@record("rulebook", "rules")
@dataclass(frozen=True, eq=False)
class Rulebook:
    """All the rules of a model: equations, then constants, then orderings."""

    rules: list[Rule]

    @cached_property
    def by_feature(self) -> dict[int, list[Rule]]:
        """The rules that each feature takes part in."""
        rules = defaultdict(list)
        for rule in self.rules:
            for feature in rule.features:
                rules[feature].append(rule)
        return dict(rules)

    def copies(self) -> list[list[int]]:
        """Return each set of features that hold one thing in different units, in order."""
        sets: dict[int, set[int]] = {}
        for rule in self.rules:
            if rule.is_conversion:
                joined = set().union(*(sets.get(feature, {feature}) for feature in rule.features))
                sets.update(dict.fromkeys(joined, joined))
        return [sorted(own) for feature, own in sorted(sets.items()) if feature == min(own)]


def one_of_each(copies: list[list[int]], may_predict: Mask, numbers: Floats) -> Mask:
    """Let only the fullest of each set of copies predict, or a wrong pair would count twice."""
    may_predict = may_predict.copy()
    for features in copies:
        if allowed := [feature for feature in features if may_predict[feature]]:
            may_predict[allowed] = False
            may_predict[allowed[np.isnan(numbers[allowed]).sum(axis=1).argmin()]] = True
    return may_predict
