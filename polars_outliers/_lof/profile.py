"""The data behind a model's chart: a histogram, and the score along the value axis."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._lof.groups import Points, Reference, group_sizes
from polars_outliers._lof.keys import GroupIndex
from polars_outliers._lof.values import Axis

_MAX_GROUPS = 6
_BINS = 80
_STEPS = 320
_WORST = 25
_WORTH_MARKING = 2.0


@dataclass(frozen=True)
class Panel:
    """One group's `bars` (start, stop, count), `curve` and `worst` values (value, score)."""

    title: str
    bars: pl.DataFrame
    curve: pl.DataFrame
    worst: pl.DataFrame


@np.errstate(all="ignore")
def panels(
    points: Points,
    groups: Array | None,
    scores: Array,
    reference: Reference,
    axis: Axis,
    index: GroupIndex,
) -> list[Panel]:
    """Return a panel for each of the largest groups. Times are in nanoseconds."""
    sizes = group_sizes(points, groups)
    drawn: list[Panel] = []
    for group in np.argsort(-sizes, kind="stable")[:_MAX_GROUPS].tolist():
        rows = slice(None) if groups is None else groups == group
        positions, own_scores = points.positions[rows].astype(np.float64), scores[rows]
        edges = _bin_edges(positions)
        counts = np.bincount(edges[1:-1].searchsorted(positions, "right"), minlength=len(edges) - 1)
        steps = _between(edges[0], edges[-1], _STEPS)
        curve = reference.scores(
            Points(steps), None if groups is None else np.full(len(steps), group), 1
        )
        marked = np.flatnonzero(own_scores > _WORTH_MARKING)
        marked = marked[np.argsort(-own_scores[marked], kind="stable")[:_WORST]]
        title = ", ".join(f"{key.name} = {key.label(group)}" for key in index.keys)
        if len(sizes) > _MAX_GROUPS and not drawn:
            title += f" (the {_MAX_GROUPS} largest of {len(sizes):,} groups)"
        bars = {"start": axis.value(edges[:-1]), "stop": axis.value(edges[1:]), "count": counts}
        drawn.append(
            Panel(
                title,
                pl.DataFrame(bars).filter(pl.col("count") > 0),
                pl.DataFrame({"value": axis.value(steps), "score": curve}),
                pl.DataFrame({"value": axis.value(positions[marked]), "score": own_scores[marked]}),
            )
        )
    return drawn


def _between(low: float, high: float, steps: int) -> Array:
    share = np.linspace(0, 1, steps + 1)
    return low * (1 - share) + high * share


def _bin_edges(positions: Array) -> Array:
    """Give whole numbers a whole number of values per bar, so that no bar is taller by accident."""
    low, high = positions.min(), positions.max()
    if high - low < 100 * _BINS and abs(low) < 2**50 and (np.rint(positions) == positions).all():
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + width, width)
    margin = 0 if high > low else abs(low) / 100
    return _between(low - margin, high + margin, _BINS)
