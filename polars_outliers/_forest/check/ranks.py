"""Averages, ties, ranks and correlations of many features at once. NaN is a missing value."""

from __future__ import annotations

import numpy as np

from polars_outliers._arrays import Floats, Indices


def finite_mean(values: Floats) -> tuple[Floats, Indices]:
    """Return the mean and the count of each feature's finite values."""
    finite = np.isfinite(values)
    count = finite.sum(axis=1)
    return np.where(finite, values, 0).sum(axis=1) / count, count


def finite_median(values: Floats) -> Floats:
    """Return the upper median of each feature's finite values, or NaN."""
    finite = np.isfinite(values)
    ordered = np.sort(np.where(finite, values, np.nan))
    medians: Floats = ordered[np.arange(len(values)), finite.sum(axis=1) // 2]
    return medians


def _run_starts(ordered: Floats) -> Indices:
    """Return where each value's run of equal values starts, along the last axis."""
    starts = np.zeros(ordered.shape, np.intp)
    starts[..., 1:] = (ordered[..., 1:] != ordered[..., :-1]) * np.arange(1, ordered.shape[-1])
    return np.maximum.accumulate(starts, axis=-1)


def commonest(ordered: Floats) -> tuple[Floats, Indices]:
    """Return the commonest value and its count, along a last axis that is sorted."""
    counts = (np.arange(1, ordered.shape[-1] + 1) - _run_starts(ordered)) * ~np.isnan(ordered)
    where = counts.argmax(axis=-1, keepdims=True)
    return np.take_along_axis(ordered, where, -1)[..., 0], counts.max(axis=-1)


def centred_ranks(values: Floats) -> Floats:
    """Return ranks less their mean, of shape (n_features, n_rows). A missing value gets 0."""
    order = np.arange(len(values))[:, None], values.argsort(axis=1)
    ordered, ranks = values[order], np.empty(values.shape)
    present = ~np.isnan(ordered)
    n_above = _run_starts(ordered[:, ::-1])[:, ::-1] - (~present).sum(axis=1, keepdims=True)
    ranks[order] = (_run_starts(ordered) - n_above) * present / 2
    return ranks


def correlation(first: Floats, second: Floats) -> Floats:
    """Correlate centred features of shape (n_features, n_rows), in pairs. A constant gives 0."""
    norms = np.sqrt((first * first).sum(axis=1) * (second * second).sum(axis=1))
    correlations: Floats = (first * second).sum(axis=1) / np.where(norms > 0, norms, 1)
    return correlations
