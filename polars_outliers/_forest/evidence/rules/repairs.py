"""Repairs that meet the rules."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.evidence.rules.breaks import Breaks
from polars_outliers._forest.evidence.rules.kinds import Inequality
from polars_outliers._forest.evidence.rules.rounding import as_decimals
from polars_outliers._forest.evidence.rules.rulebook import Rows, Rulebook


def with_rules(
    breaks: Breaks,
    table: Rows,
    flagged: tuple[Indices, Indices],
    suggested: Floats,
    repaired: Mask,
) -> Floats:
    """Return the flagged cells' suggestions, with what equations and bounds demand of them.

    Where a value and its converted copy are both repaired, the copy follows the value.
    """
    columns, rows = flagged
    suggested, rulebook = suggested.copy(), breaks.rulebook
    is_exact = np.zeros(len(rows), bool)
    ruled = np.flatnonzero(np.isin(columns, list(rulebook.by_feature)))
    for cell in ruled.tolist():
        blame = breaks.blamed.get((columns[cell], rows[cell]))
        if blame and np.isfinite(blame.demanded):
            suggested[cell], is_exact[cell] = blame.demanded, True
    touched, own = np.unique(rows[ruled], return_inverse=True)
    before, after = table.take(touched), table.take(touched)
    cells = np.full(after.numbers.shape, -1)  # which flagged cell each repaired one is
    made = repaired[ruled]
    cells[columns[ruled[made]], own[made]] = ruled[made]
    after.numbers[cells >= 0] = suggested[cells[cells >= 0]]
    cells[(cells >= 0) & is_exact[cells]] = -1  # from here on, only those that may move
    for rule in rulebook.rules:
        if rule.is_conversion:
            kept = rule.check(before.cells(rule.features))[0]
            needs = {int(np.argmax(rule.features)): kept & (cells[rule.features] >= 0).all(axis=0)}
        elif isinstance(rule.relation, Inequality):
            needs = {term: cells[column] >= 0 for term, column in enumerate(rule.features)}
        else:
            continue
        for term, may_move in needs.items():
            column, values = rule.features[term], after.cells(rule.features)
            move = np.flatnonzero(may_move & rule.check(values)[1])
            if len(move):
                value, tolerance = rule.relation.solve(values[:, move], term)
                after.numbers[column, move] = as_decimals(value, rule.steps[term], tolerance)
                suggested[cells[column, move]] = after.numbers[column, move]
    return suggested


def keeping_rules(
    rulebook: Rulebook,
    table: Rows,
    flagged: tuple[Indices, Indices],
    suggested: Floats,
    repaired: Mask,
) -> Mask:
    """Return `repaired`, less the repairs that would break a rule that their row kept."""
    columns, rows = flagged
    ruled = np.flatnonzero(repaired & np.isin(columns, list(rulebook.by_feature)))
    touched, own = np.unique(rows[ruled], return_inverse=True)
    before, after = table.take(touched), table.take(touched)
    after.numbers[columns[ruled], own] = suggested[ruled]
    kept = [rule.check(before.cells(rule.features))[0] for rule in rulebook.rules]
    is_undone, is_stable = np.zeros(before.numbers.shape, bool), not len(ruled)
    while not is_stable:  # taking one repair back may leave another without its partner
        is_stable = True
        for rule, was_kept in zip(rulebook.rules, kept, strict=True):
            spoilt = np.flatnonzero(was_kept & rule.check(after.cells(rule.features))[1])
            place = np.c_[[f for f in rule.features if f < len(is_undone)]], spoilt
            after.numbers[place], is_undone[place] = before.numbers[place], True
            is_stable &= not len(spoilt)
    repaired = repaired.copy()
    repaired[ruled] = ~is_undone[columns[ruled], own]
    return repaired
