"""Kinds of row that a rule does not apply to. Wrong cells would not gather in one kind.

A kind is one value of a feature, or an interval of a time or a key.
"""

from collections.abc import Iterator

import numpy as np

from polars_outliers._arrays import Floats, Mask, count
from polars_outliers._forest.evidence.rules.discovery.table import Dataset
from polars_outliers._forest.evidence.rules.kinds import Inequality, Relation, is_identity
from polars_outliers._forest.evidence.rules.rulebook import is_within

_MAX_EXCEPTIONS = 5
_MAX_LABELS, _MAX_SEQUENCES = 64, 8
_MIN_ROWS = 3
_MIN_USUAL = 6
_MIN_EVIDENCE = 8  # a log likelihood ratio


def find_exceptions(
    table: Dataset, broken: Mask, terms: list[int], labels: list[int], sequences: list[int]
) -> tuple[list[list[float]], int]:
    """Return each feature, with the lowest and highest value, that the breaks of a rule gather in.

    That is a value of one of the rule's `terms`. Or it is a value of one of `labels`, or an
    interval of one of `sequences`, whose rows must then mostly break the rule. Count those breaks.
    """
    found: list[list[float]] = []
    is_left, n_breaks = np.ones(len(broken), bool), count(broken)
    while len(found) < _MAX_EXCEPTIONS and count(broken := broken & is_left) >= _MIN_ROWS:
        rate, options = count(broken) / count(is_left), []
        for feature, low, high, n_tried in (
            *_commonest_values(table, broken, [*terms, *labels[:_MAX_LABELS]]),
            *_densest_intervals(table, broken, is_left, sequences[:_MAX_SEQUENCES]),
        ):
            is_inside = is_within(table.values[feature], low, high) & is_left
            n_rows, n_broken = count(is_inside), count(is_inside & broken)
            if feature in terms:  # a value that only broken rows hold is a repeated slip
                is_telling = low == 0 or n_rows >= 2 * n_broken
            else:
                is_telling = 2 * n_broken >= n_rows
            expected = rate * n_rows
            evidence = n_broken * np.log(n_broken / expected) - n_broken + expected
            evidence -= np.log(n_tried)
            if is_telling and n_broken > 3 * expected and evidence > _MIN_EVIDENCE:
                options.append((-evidence, feature, low, high))
        if not options:
            break
        _, feature, low, high = min(options)
        found.append([feature, low, high])
        is_left &= ~is_within(table.values[feature], low, high)
    return found, n_breaks - count(broken & is_left)


# A feature, its lowest and highest value, and the number of places where it was sought.
_Candidate = tuple[int, float, float, int]


def _commonest_values(table: Dataset, broken: Mask, features: list[int]) -> Iterator[_Candidate]:
    rows = np.flatnonzero(broken)
    for feature in dict.fromkeys(features):
        values, counts = np.unique(table.values[feature, rows], return_counts=True, equal_nan=False)
        if counts.max() >= _MIN_ROWS:
            value = float(values[counts.argmax()])
            yield feature, value, value, 1


def _densest_intervals(
    table: Dataset, broken: Mask, is_left: Mask, features: list[int]
) -> Iterator[_Candidate]:
    """Yield for each feature the interval where half of the rows are likeliest to be broken."""
    rate = count(broken) / count(is_left)
    gains = np.where(broken, np.log(0.5 / rate), np.log(0.5 / (1 - rate + 1e-300)))
    for feature in features:
        rows = is_left & ~np.isnan(table.values[feature])
        values, places = np.unique(table.values[feature, rows], return_inverse=True)
        running = np.append(0, np.bincount(places, gains[rows]).cumsum())
        stop = int((running - np.minimum.accumulate(running)).argmax())
        start = int(running[: stop + 1].argmin())
        if count(broken[rows] & (places >= start) & (places < stop)) >= _MIN_ROWS:
            # An interval with little after it may well go on, as when a formula has changed.
            goes_on = running[stop] - running[-1] < _MIN_EVIDENCE
            high = np.inf if goes_on else float(values[stop - 1])
            yield feature, float(values[start]), high, len(values)


def usual_sides(table: Dataset, relation: Relation, gaps: Floats) -> list[float]:
    """Return the signs of the breaks that are likelier true rows than errors, given all `gaps`."""
    if len(gaps) < _MIN_USUAL or isinstance(relation, Inequality):  # which breaks only one way
        return []
    # Two counts or codes that are mostly equal are one thing at two times, as is a pupil's school.
    if is_identity(relation) and (table.steps[relation.features] == 1).all():
        return [-1, 1]
    balance = np.sign(gaps).mean()  # discounts all go one way
    return [float(np.sign(balance))] if abs(balance) >= 0.8 else []
