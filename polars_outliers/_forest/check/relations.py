"""Checks of how the columns go together: swapped, shuffled, broken rules and wrong cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, thinned
from polars_outliers._forest.check.counts import STANDARD_ERRORS, percent, share_limit
from polars_outliers._forest.check.limits import Measurement
from polars_outliers._forest.check.links import Link
from polars_outliers._forest.check.measures import MAX_RANKED_ROWS, surprise
from polars_outliers._forest.check.ranks import (
    centred_ranks,
    correlation,
    finite_mean,
    finite_median,
)
from polars_outliers._forest.check.reference import FitProfile, Reference
from polars_outliers._forest.evidence.rules.kinds import is_kept
from polars_outliers._forest.evidence.rules.rulebook import Rows, Rule
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.parameters import THRESHOLD
from polars_outliers._frames import series_of, with_series
from polars_outliers._types import nullable, to_floats

_NORMAL_SURPRISE = 0.6  # about that of standard normal scores
_MIN_SWAP_SURPRISE = 0.5
_MAX_SWAP_SUSPECTS = 4
_MIN_SWAP_ROWS, _MAX_SWAP_ROWS = 5, 200
_SWAP_LIMIT = 0.7
_MIN_CORRELATION = 0.6
_MIN_SIMULATED_ROWS = 500
_SHUFFLE_LIMIT = 0.7
_RULE_MARGIN = 0.025  # for each column in the rule
_MAX_RULE_MARGIN = 0.5
_WRONG_MARGIN = 0.35
_ALL_WRONG_MARGIN = 0.045


def swapped(
    found: Findings,
    reference: Reference | None,
    find: Callable[[pl.DataFrame], Findings],
    rows_are_independent: bool,
) -> Measurement:
    """Exchange the most surprising columns in pairs, and measure how much surprise that ends."""
    names = found.names
    normal = reference.fit.surprise.mean if reference else np.full(len(names), _NORMAL_SURPRISE)
    mean, counts = finite_mean(surprise(found.cells.scores))
    excess = np.where(counts >= _MIN_SWAP_ROWS, mean - normal, -np.inf)
    ended, partners = np.zeros(len(names)), np.arange(len(names))
    suspects = np.argsort(-excess, kind="stable")[:_MAX_SWAP_SUSPECTS]
    suspects = suspects[np.isfinite(excess[suspects])]
    if len(suspects) > 1 and excess.max() > _MIN_SWAP_SURPRISE:
        rows = np.arange(found.frame.height)
        # A series needs its neighbours, and must not meet its own copies.
        rows = thinned(rows, _MAX_SWAP_ROWS) if rows_are_independent else rows[:MAX_RANKED_ROWS]
        some = found.frame[rows]
        floats = {names[c]: nullable(to_floats(series_of(some, names[c]))) for c in suspects}
        some, pairs = with_series(some, floats), list(combinations(suspects.tolist(), 2))
        trials = [
            with_series(some, {names[a]: floats[names[b]], names[b]: floats[names[a]]})
            for a, b in pairs
        ]
        batches = [pl.concat(trials)] if rows_are_independent else trials
        scores = np.hstack([find(batch).cells.scores[suspects] for batch in batches])
        after = finite_mean(surprise(scores.reshape(-1, len(rows))))[0].reshape(len(suspects), -1)
        left = np.maximum(after - normal[suspects, None], 0)  # of shape (n_suspects, n_pairs)
        gains = np.nan_to_num(np.maximum(excess[suspects], 0).sum() - left.sum(axis=0))
        if reference:  # a value out of range predicts nothing, and so surprises nobody
            medians = finite_median(found.cells.observed)[np.fliplr(pairs)]
            low, high = np.array([reference.values.low, reference.values.high])[:, pairs]
            gains *= (np.abs(medians - (low + high) / 2) < high - low).all(axis=1)
        trial = gains.argmax()
        if gains[trial] > _MIN_SWAP_SURPRISE:
            best = list(pairs[trial])
            remaining = left[np.isin(suspects, best), trial].sum()
            ended[best], partners[best] = gains[trial] / (gains[trial] + remaining), best[::-1]
    return Measurement(
        "swapped",
        names,
        np.zeros(len(names)),
        ended,
        np.full(len(names), _SWAP_LIMIT),
        lambda i: f"{names[min(i, partners[i])]!r} and {names[max(i, partners[i])]!r} look swapped",
    )


def shuffled(found: Findings, usual: FitProfile) -> Measurement:
    """Measure how well each checked column still follows its predictions."""
    cells, rows = found.cells, thinned(np.arange(found.frame.height), MAX_RANKED_ROWS)
    parts = np.array([matrix[:, rows] for matrix in (cells.observed, cells.predicted, cells.rmse)])
    # `rmse` allows for a column's tails, so a usual error is only a part of it. That part is the
    # standard deviation, roughly, of normal scores with the reference data's surprise.
    parts[2] *= np.sqrt(2 ** (usual.surprise.mean / _NORMAL_SURPRISE) - 1)[:, None]
    return _lost_correlation(
        found.names,
        ["the other columns"] * len(found.names),
        parts,
        usual.correlation,
    )


def shuffled_text(found: Findings, names: list[str], links: list[Link]) -> Measurement:
    """Measure how well each category still predicts the column that it is linked to."""
    cells, rows = found.cells, thinned(np.arange(found.frame.height), MAX_RANKED_ROWS)
    # Null and unseen levels both take the last entry of a link, which is NaN.
    parts = [
        (cells.observed[link.column, rows], link.mean[codes], link.std[codes])
        for link, codes in zip(links, cells.codes[:, rows], strict=False)
    ]
    return _lost_correlation(
        names,
        [repr(found.names[link.column]) for link in links],
        np.reshape(parts, (len(links), 3, len(rows))).swapaxes(0, 1),
        np.array([link.correlation for link in links]),
    )


def _lost_correlation(
    names: list[str], partners: list[str], cells: Floats, usual: Floats
) -> Measurement:
    """Measure the part of a rank correlation that is lost.

    `cells`, of shape (3, n_columns, n_rows), has values, predictions and the scale of errors. A
    narrow batch, or one with few predictors left, has less correlation to lose. So what is due is
    simulated: the batch's own values are put in the order that the usual errors would give.
    """
    is_known = ~np.isnan(cells).any(axis=0)
    # Copies of a small batch leave its correlation as it is, and steady the simulation.
    n_copies = -(-_MIN_SIMULATED_ROWS // cells.shape[2])
    observed, predicted, scale = np.tile(np.where(is_known, cells, np.nan), n_copies)
    errors = scale * np.random.default_rng(0).normal(size=scale.shape[1])
    own, ranks = centred_ranks(observed), centred_ranks(predicted)
    actual = correlation(own, ranks)
    ordered = np.take_along_axis(own, observed.argsort(axis=1), axis=1)

    def reordered_by(keys: Floats) -> Floats:
        moved = np.empty(own.shape)
        np.put_along_axis(moved, keys.argsort(axis=1), ordered, axis=1)
        return moved

    by_predictions = correlation(reordered_by(predicted + errors), ranks)
    # With variance v and errors of variance e, this is v / (v + e), and 1 - e / v is explained.
    kept = correlation(reordered_by(observed + errors), own) ** 2
    by_values = np.sqrt(np.maximum(2 - 1 / kept, 0))
    due = np.minimum(np.minimum(by_predictions, by_values), usual)
    noise = STANDARD_ERRORS * (1 - due**2 / 2) / np.sqrt(is_known.sum(axis=1)) / due
    return Measurement(
        "shuffled",
        names,
        np.zeros(len(names)),
        np.where(due >= _MIN_CORRELATION, np.clip(1 - actual / due, 0, 1), np.nan),
        np.clip(noise, _SHUFFLE_LIMIT, 1),
        lambda i: (
            f"{names[i]!r} no longer goes with {partners[i]}, as if shuffled: their correlation "
            f"is {actual[i]:z.2f}, where {due[i]:.2f} would be usual"
        ),
    )


def broken_rules(found: Findings, rules: list[Rule]) -> Measurement:
    """Measure the share of rows that break each exact rule. It stands under its first column."""
    table = Rows(found.cells.values, found.cells.codes)
    n_broken, counts = np.zeros((2, len(rules)))
    for index, rule in enumerate(rules):
        cells = table.cells(rule.features)
        if len(rows := np.flatnonzero(rule.check(cells)[1])):
            n_broken[index] = (~rule.is_exception(table, rows)).sum()
        # A new row that can break a key's value can keep it too, even if one fitted row held it.
        counts[index] = is_kept(rule.relation, cells).sum() + n_broken[index]
    usual, shares = np.array([rule.break_rate for rule in rules]), n_broken / counts
    margins = np.minimum([_RULE_MARGIN * len(rule.columns) for rule in rules], _MAX_RULE_MARGIN)
    return Measurement(
        "broken_rule",
        [rule.columns[0] for rule in rules],
        usual,
        shares,
        share_limit(usual, usual, margins, counts),
        lambda i: f"{percent(shares[i])} of rows break the rule {rules[i].text!r}",
    )


def wrong_cells(found: Findings, usual: FitProfile | None, length: int) -> Iterator[Measurement]:
    """Measure the share of cells that score above 3, in each column and in all together.

    On an odd day all of a column's cells are off together, so a common offset is forgiven, up to
    3 again. `probability` would not do: it starts from the reference data's low rate of errors.
    """
    names, scores = found.names, found.cells.scores
    counts = (~np.isnan(scores)).sum(axis=1)
    offset = np.clip(finite_median(scores), -THRESHOLD, THRESHOLD)[:, None]
    n_wrong = (np.minimum(np.abs(scores), np.abs(scores - offset)) > THRESHOLD).sum(axis=1)
    mean: Floats = np.zeros(len(names)) if usual is None else usual.wrong.mean
    highest = mean if usual is None else usual.wrong.high[:, length]
    shares, overall = n_wrong / counts, n_wrong.sum(keepdims=True) / counts.sum()
    yield Measurement(
        "wrong_cells",
        names,
        mean,
        shares,
        share_limit(mean, highest, _WRONG_MARGIN, counts),
        lambda i: f"{names[i]!r} looks wrong in {percent(shares[i])} of its cells",
    )
    usually = mean.mean(keepdims=True)
    # The columns do not all have their worst stretch at once.
    at_worst = usually + np.linalg.norm(highest - mean) / len(names)
    worst = names[np.argmax(n_wrong)]
    yield Measurement(
        "wrong_cells",
        [None],
        usually,
        overall,
        share_limit(usually, at_worst, _ALL_WRONG_MARGIN, counts.sum()),
        lambda _: (
            f"{percent(overall[0])} of all checked cells look wrong, most of all in {worst!r}"
        ),
    )
