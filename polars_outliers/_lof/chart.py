"""The chart of a fitted model: a histogram, and the score along the value axis."""

from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._charts import ORDINARY, OUTLIER, WIDTH, alt, safe_text, start_chart
from polars_outliers._lof.groups import NoveltyLayout, Points
from polars_outliers._lof.keys import GroupIndex
from polars_outliers._lof.values import Axis
from polars_outliers._types import DATES, NUMBERS

# What one chart shows legibly: groups, bars, points of the curve, and marks on high scores.
_MAX_GROUPS, _BINS, _STEPS, _MAX_MARKS = 6, 80, 320, 25
_WORTH_MARKING = 2.0


@np.errstate(all="ignore")
def lof_chart(
    name: str, kind: str, axis: Axis, index: GroupIndex, points: Points, layout: NoveltyLayout
) -> alt.TopLevelMixin:
    """Return a panel for each of the largest groups."""
    sizes, scores = np.diff(layout.edges)[layout.ranks], layout.scores()
    scale = alt.Scale(zero=False, nice=False, padding=8)
    x_axis = {
        "title": safe_text(name if kind in (NUMBERS, *DATES) else f"{name} (milliseconds)"),
        "type": "temporal" if kind in DATES else "quantitative",
        "scale": alt.Scale(type="utc") if kind in DATES else scale,
    }

    def shown(positions: Array) -> Array:
        return axis.value(positions) / (1 if kind == NUMBERS else 1e6)

    panels: list[alt.LayerChart] = []
    for group in np.argsort(-sizes, kind="stable")[:_MAX_GROUPS].tolist():
        rows = np.sort(layout.order[layout.edges[layout.ranks[group]] :][: sizes[group]])
        positions = points.positions[rows].astype(np.float64)
        edges = _bin_edges(positions)
        counts = np.bincount(edges[1:-1].searchsorted(positions, "right"), minlength=len(edges) - 1)
        steps = _between(edges[0], edges[-1], _STEPS)
        curve = layout.new_scores(Points(steps), np.full(len(steps), group), 1)
        worst = rows[scores[rows] > _WORTH_MARKING]
        worst = worst[np.argsort(-scores[worst], kind="stable")[:_MAX_MARKS]]
        line = _scores(shown(steps), curve, x_axis).mark_line(color=OUTLIER, strokeWidth=1.5)
        marks = _scores(shown(points.positions[worst].astype(np.float64)), scores[worst], x_axis)
        layers = (
            _bars(shown(edges), counts, x_axis),
            line + marks.mark_point(color="black", size=40),
        )
        title = ", ".join(f"{key.name} = {key.label(group)}" for key in index.keys)
        if len(sizes) > _MAX_GROUPS and not panels:
            title += f" (the {_MAX_GROUPS} largest of {len(sizes):,} groups)"
        height = 260 if len(sizes) == 1 else 150
        panel = alt.layer(*layers, title=safe_text(title), width=WIDTH, height=height)
        panels.append(panel.resolve_scale(y="independent"))
    legend = "Line: the score of a new value. Circles: the worst reference values."
    heading = alt.Title("Local Outlier Factor", subtitle=legend, anchor="start")
    return alt.vconcat(*panels, title=heading)


def _bars(edges: Array, counts: Array, x_axis: dict[str, Any]) -> Any:
    bars = pl.DataFrame({"start": edges[:-1], "stop": edges[1:], "count": counts})
    y_axis = alt.Axis(titleColor=ORDINARY, tickCount=5, grid=False)
    y = alt.Y("count:Q", title="Values", scale=alt.Scale(type="sqrt"), axis=y_axis)
    tips = [f"start:{x_axis['type']}", f"stop:{x_axis['type']}", "count:Q"]
    chart = start_chart(bars.filter(counts > 0)).mark_rect(color=ORDINARY, opacity=0.6)
    return chart.encode(alt.X("start", **x_axis), alt.X2("stop"), y, alt.Y2(datum=0), tooltip=tips)


def _scores(values: Array, scores: Array, x_axis: dict[str, Any]) -> alt.Chart:
    y_axis = alt.Axis(titleColor=OUTLIER, format=",~r", grid=False)
    scale = alt.Scale(type="log", nice=False, padding=10)
    y = alt.Y("score:Q", title="Score", scale=scale, axis=y_axis)
    tips = [alt.Tooltip("value", type=x_axis["type"]), alt.Tooltip("score:Q", format=".3~r")]
    chart = start_chart(pl.DataFrame({"value": values, "score": scores}))
    return chart.encode(alt.X("value", **x_axis), y, tooltip=tips)


def _between(low: float, high: float, steps: int) -> Array:
    """Do as `np.linspace`, even where `high - low` overflows."""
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
