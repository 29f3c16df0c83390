"""Kinds of row that a rule does not apply to. Wrong cells would not gather in one kind."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.rules.kinds import Relation, is_identity
from polars_outliers._forest.rules.table import Table, count

_MAX_EXCEPTIONS = 5
_MAX_LABELS = 64
_MIN_ROWS = 3
_MIN_USUAL = 6
_MIN_EVIDENCE = 8  # a log likelihood ratio


def find_exceptions(
    table: Table, broken: Mask, terms: list[int], labels: Indices
) -> list[list[float]]:
    """Return features and values that the breaks of a rule gather in.

    They are among the rule's `terms`, or else `labels`, whose rows must then mostly break it.
    """
    found: list[list[float]] = []
    is_left = np.ones(len(broken), bool)
    while (
        len(found) < _MAX_EXCEPTIONS and len(rows := np.flatnonzero(broken & is_left)) >= _MIN_ROWS
    ):
        rate, options = len(rows) / count(is_left), []
        for feature in dict.fromkeys([*terms, *labels[:_MAX_LABELS].tolist()]):
            values, counts = np.unique(
                table.values[feature, rows], return_counts=True, equal_nan=False
            )
            value, n_broken = float(values[counts.argmax()]), int(counts.max())
            if n_broken < _MIN_ROWS:
                continue
            n_rows = count((table.values[feature] == value) & is_left)
            # A term's value that only broken rows hold is a repeated slip.
            is_telling = (
                (value == 0 or n_rows >= 2 * n_broken)
                if feature in terms
                else 2 * n_broken >= n_rows
            )
            evidence = n_broken * np.log(n_broken / (rate * n_rows)) - n_broken + rate * n_rows
            if is_telling and n_broken > 3 * rate * n_rows and evidence > _MIN_EVIDENCE:
                options.append((-evidence, feature, value))
        if not options:
            break
        _, feature, value = min(options)
        found.append([feature, value])
        is_left &= table.values[feature] != value
    return found


def usual_sides(table: Table, relation: Relation, gaps: Floats) -> list[float]:
    """Return the signs of the breaks that are likelier true rows than errors, given all `gaps`."""
    if len(gaps) < _MIN_USUAL:
        return []
    # Two counts or codes that are mostly equal are one thing at two times, as is a pupil's school.
    if is_identity(relation) and (table.steps[relation.features] == 1).all():
        return [-1, 1]
    balance = np.sign(gaps).mean()  # discounts all go one way
    return [float(np.sign(balance))] if abs(balance) >= 0.8 else []
