"""The chart of a fitted model."""

from __future__ import annotations

from typing import Any

import polars.selectors as cs

from polars_outliers._charts import ORDINARY, OUTLIER, WIDTH, alt, safe_text, start_chart
from polars_outliers._lof.profile import Panel
from polars_outliers._types import DATES, NUMBERS


def lof_chart(panels: list[Panel], name: str, kind: str) -> alt.TopLevelMixin:
    """Return the chart of `Lof1dModel.plot`."""
    is_date = kind in DATES
    value = "T" if is_date else "Q"
    axis: dict[str, Any] = {
        "title": safe_text(name if kind in (NUMBERS, *DATES) else f"{name} (milliseconds)"),
        "scale": alt.Scale(type="utc") if is_date else alt.Scale(zero=False, nice=False, padding=8),
    }
    score = alt.Y(
        "score:Q",
        title="Score",
        scale=alt.Scale(type="log", nice=False, padding=10),
        axis=alt.Axis(titleColor=OUTLIER, format=",~r", grid=False),
    )
    tips = [f"value:{value}", alt.Tooltip("score:Q", format=".3~r")]
    times = cs.by_name("start", "stop", "value", require_all=False) / (
        1 if kind == NUMBERS else 1e6
    )
    charts = []
    for panel in panels:
        bars = (
            start_chart(panel.bars.with_columns(times))
            .mark_rect(color=ORDINARY, opacity=0.6)
            .encode(
                alt.X(f"start:{value}", **axis),
                alt.X2("stop"),
                alt.Y(
                    "count:Q",
                    title="Values",
                    scale=alt.Scale(type="sqrt"),
                    axis=alt.Axis(titleColor=ORDINARY, tickCount=5, grid=False),
                ),
                alt.Y2(datum=0),
                tooltip=[f"start:{value}", f"stop:{value}", "count:Q"],
            )
        )
        position = alt.X(f"value:{value}", **axis)
        curve = (
            start_chart(panel.curve.with_columns(times))
            .mark_line(color=OUTLIER, strokeWidth=1.5)
            .encode(position, score, tooltip=tips)
        )
        worst = (
            start_chart(panel.worst.with_columns(times))
            .mark_point(color="black", size=40)
            .encode(position, score, tooltip=tips)
        )
        both = alt.layer(
            bars,
            curve + worst,
            title=safe_text(panel.title),
            width=WIDTH,
            height=260 if len(panels) == 1 else 150,
        )
        charts.append(both.resolve_scale(y="independent"))
    title = alt.Title(
        "Local Outlier Factor",
        subtitle="Line: the score of a new value. Circles: the worst reference values.",
        anchor="start",
    )
    return alt.vconcat(*charts, title=title)
