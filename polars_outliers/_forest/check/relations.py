"""Checks of how the columns go together: swapped, shuffled, and wrong cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, thinned
from polars_outliers._forest.check.counts import percent, share_limit
from polars_outliers._forest.check.limits import Measurement
from polars_outliers._forest.check.values import STANDARD_ERRORS, finite_mean
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.frames.reference import MAX_RANKED_ROWS, FitProfile, is_wrong, surprise
from polars_outliers._forest.preprocess.ranks import centred_ranks, correlation
from polars_outliers._frames import series_of, with_series
from polars_outliers._types import nullable, to_floats

_NORMAL_SURPRISE = 0.6
_MIN_SWAP_SURPRISE = 0.5
_MAX_SWAP_SUSPECTS = 4
_MIN_SWAP_ROWS, _MAX_SWAP_ROWS = 5, 200
_SWAP_LIMIT = 0.6
_MIN_CORRELATION = 0.5
_SHUFFLE_LIMIT = 0.7
_WRONG_MARGIN = 0.25
_ALL_WRONG_MARGIN = 0.05


def swapped(
    found: Findings, usual: FitProfile | None, find: Callable[[pl.DataFrame], Findings]
) -> Measurement:
    """Exchange the most surprising columns in pairs, and measure how much surprise that ends."""
    names = found.names
    normal = np.full(len(names), _NORMAL_SURPRISE) if usual is None else usual.surprise.mean
    mean, counts = finite_mean(surprise(found.cells.scores))
    excess = np.where(counts >= _MIN_SWAP_ROWS, mean - normal, -np.inf)
    ended, partners = np.zeros(len(names)), np.arange(len(names))
    suspects = np.argsort(-excess, kind="stable")[:_MAX_SWAP_SUSPECTS]
    suspects = suspects[np.isfinite(excess[suspects])]
    if len(suspects) > 1 and excess.max() > _MIN_SWAP_SURPRISE:
        rows = thinned(np.arange(found.frame.height), _MAX_SWAP_ROWS)
        some = found.frame[rows]
        floats = {names[c]: nullable(to_floats(series_of(some, names[c]))) for c in suspects}
        some, pairs = with_series(some, floats), list(combinations(suspects.tolist(), 2))
        trials = [
            with_series(some, {names[a]: floats[names[b]], names[b]: floats[names[a]]})
            for a, b in pairs
        ]
        scores = find(pl.concat(trials)).cells.scores[suspects].reshape(-1, len(rows))
        after = finite_mean(surprise(scores))[0].reshape(len(suspects), -1).sum(axis=0)
        before = finite_mean(surprise(found.cells.scores[suspects][:, rows]))[0].sum()
        gains = np.nan_to_num(before - after)
        best = list(pairs[gains.argmax()])
        explicable = np.maximum(excess[best], 0).sum()
        if gains.max() > _MIN_SWAP_SURPRISE:
            ended[best], partners[best] = min(gains.max() / explicable, 1), best[::-1]
    return Measurement(
        "swapped",
        names,
        np.zeros(len(names)),
        ended,
        np.full(len(names), _SWAP_LIMIT),
        lambda i: f"{names[min(i, partners[i])]!r} and {names[max(i, partners[i])]!r} look swapped",
    )


def shuffled(found: Findings, usual: FitProfile) -> Measurement:
    """Measure how much of its rank correlation with its predictions a column has lost.

    A narrow batch, or one with few predictors left, has less to begin with. So the correlation
    that is due comes from the batch's own values, in the order of predictions plus usual errors.
    """
    cells, names = found.cells, found.names
    rows = thinned(np.arange(found.frame.height), MAX_RANKED_ROWS)
    observed = cells.observed[:, rows]
    predicted = np.where(np.isnan(observed), np.nan, cells.predicted[:, rows])
    errors = cells.rmse[:, rows] * np.random.default_rng(0).normal(size=len(rows))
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
    due = np.minimum(np.minimum(by_predictions, by_values), usual.correlation)
    noise = STANDARD_ERRORS * (1 - due**2 / 2) / np.sqrt((~np.isnan(observed)).sum(axis=1)) / due
    return Measurement(
        "shuffled",
        names,
        np.zeros(len(names)),
        np.where(due >= _MIN_CORRELATION, np.clip(1 - actual / due, 0, 1), np.nan),
        np.clip(noise, _SHUFFLE_LIMIT, 1),
        lambda i: (
            f"{names[i]!r} no longer follows the other columns, as if shuffled: its correlation "
            f"with its predictions is {actual[i]:z.2f}, where {due[i]:.2f} would be usual"
        ),
    )


def wrong_cells(found: Findings, usual: FitProfile | None, length: int) -> Iterator[Measurement]:
    """Measure the share of wrong cells in each column, and in all together."""
    names = found.names
    counts = (~np.isnan(found.cells.scores)).sum(axis=1)
    n_wrong = is_wrong(found.cells, slice(None), slice(None)).sum(axis=1)
    mean: Floats = np.zeros(len(names)) if usual is None else usual.wrong.mean
    highest = mean if usual is None else usual.wrong.high[:, length]
    shares, overall = n_wrong / counts, n_wrong.sum(keepdims=True) / counts.sum()
    yield Measurement(
        "wrong_cells",
        names,
        mean,
        shares,
        share_limit(highest, _WRONG_MARGIN, counts),
        lambda i: f"{names[i]!r} looks wrong in {percent(shares[i])} of its cells",
    )
    worst = names[np.argmax(n_wrong)]
    yield Measurement(
        "wrong_cells",
        [None],
        mean.mean(keepdims=True),
        overall,
        share_limit(highest.mean(keepdims=True), _ALL_WRONG_MARGIN, counts.sum()),
        lambda _: (
            f"{percent(overall[0])} of all checked cells look wrong, most of all in {worst!r}"
        ),
    )
