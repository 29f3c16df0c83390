"""The charts of a result."""

from __future__ import annotations

from typing import Any, cast

import polars as pl

from polars_outliers._charts import GUIDE, ORDINARY, OUTLIER, WIDTH, alt, safe_text, start_chart
from polars_outliers._forest.output import chart_data
from polars_outliers._forest.output.display import number
from polars_outliers._forest.output.findings import Findings

_CELL_TIPS: list[Any] = [
    alt.Tooltip("place:N", title="row"),
    "col:N",
    "observed:Q",
    alt.Tooltip("observed_text:N", title="text"),
    "predicted:Q",
    "score:Q",
    "outcome:N",
]
_OUTCOMES = alt.Scale(domain=[chart_data.REPAIRED, chart_data.KEPT], range=[OUTLIER, "#e69f00"])
_BY_OUTCOME = alt.Color("outcome:N", title="Flagged and", scale=_OUTCOMES)
_SIZES = (1, 3, 10, 30, 100, 1e3, 1e4, 1e6)
_SCORE_TICKS = sorted([0, *_SIZES, *(-size for size in _SIZES)])


def _title(text: str, shown: int, found: Findings) -> alt.Title:
    n_columns = len(found.names)
    note = f"The {shown} of {n_columns} columns with most outliers" if shown < n_columns else ""
    return alt.Title(text, subtitle=note, anchor="start")


def _circles(worst: pl.DataFrame, *axes: Any) -> alt.Chart:
    """Draw flagged cells one by one."""
    marks: alt.Chart = start_chart(worst).mark_point(size=25, strokeWidth=1)
    return marks.encode(*axes, _BY_OUTCOME, tooltip=_CELL_TIPS)


def forest_chart(found: Findings, what: str) -> alt.TopLevelMixin:
    """Return one of the charts of `OutForestResult.plot`."""
    return {"counts": _counts, "scores": _scores, "fit": _fit, "cells": _cells}[what](found)


def _counts(found: Findings) -> alt.TopLevelMixin:
    counts = chart_data.counts(found)
    base = start_chart(counts).encode(
        alt.X("outliers:Q", title="Outliers", axis=alt.Axis(tickMinStep=1, format=",d")),
        alt.Y("col:N", title=None, sort=None),
        tooltip=["col:N", "outliers:Q", "repaired:Q", alt.Tooltip("share:Q", format=".2%")],
    )
    labels = base.mark_text(align="left", dx=3).encode(alt.Text("outliers:Q", format=",d"))
    title = _title("Outliers per column", counts.height, found)
    kept, repaired = (
        base.mark_bar()
        .encode(alt.X(f"{field}:Q", title="Outliers"), _BY_OUTCOME)
        .transform_calculate(outcome=repr(outcome))
        for field, outcome in (("outliers", chart_data.KEPT), ("repaired", chart_data.REPAIRED))
    )
    return alt.layer(kept, repaired, labels, title=title, width=WIDTH)


def _scores(found: Findings) -> alt.TopLevelMixin:
    names, bins, worst = chart_data.scores(found)
    threshold = found.options.threshold
    ends = [-threshold, threshold, *worst["drawn"]]
    domain = [1.3 * min(ends), 1.3 * max(ends)]
    ticks = [tick for tick in _SCORE_TICKS if domain[0] <= tick <= domain[1]]
    axis: dict[str, Any] = {
        "title": "Score (dashed: the threshold)",
        "scale": alt.Scale(type="symlog", domainMin=domain[0], domainMax=domain[1], clamp=True),
        "axis": alt.Axis(values=ticks, format=",~r"),
    }
    column = alt.Y("col:N", title=None, scale=alt.Scale(domain=list(map(safe_text, names))))
    opacity = alt.Opacity("cells:Q", scale=alt.Scale(type="sqrt", range=[0.15, 1]), legend=None)
    ranges = (alt.Tooltip(f"{end}:Q", format=".2f") for end in ("start", "stop"))
    bars = start_chart(bins).mark_bar(color=ORDINARY, height=14)
    ordinary = bars.encode(alt.X("start:Q", **axis), alt.X2("stop"), column, opacity)
    ordinary = ordinary.encode(tooltip=["col:N", "cells:Q", *ranges])
    outliers = _circles(worst, alt.X("drawn:Q", **axis), column)
    limits = start_chart(pl.DataFrame({"limit": [-threshold, threshold]}))
    guides = limits.mark_rule(color=GUIDE, strokeDash=[4, 3]).encode(alt.X("limit:Q", **axis))
    heading = "Scores: the worst outliers as circles, all other cells in blue"
    title = _title(heading, len(names), found)
    return alt.layer(ordinary, outliers, guides, title=title, width=WIDTH, height=alt.Step(24))


def _fit(found: Findings) -> alt.TopLevelMixin:
    scale, ticks = alt.Scale(zero=False), alt.Axis(tickCount=4, format=",~r")
    x = alt.X("predicted:Q", scale=scale, axis=ticks)
    y = alt.Y("observed:Q", scale=scale, axis=ticks)
    opacity = alt.Opacity("cells:Q", scale=alt.Scale(type="log", range=[0.3, 1]), legend=None)
    tips = ["cells:Q", *(alt.Tooltip(f"{n}:Q", format=".4~r") for n in ("predicted", "observed"))]
    ends = pl.col("predicted").min().append(pl.col("predicted").max())
    charts = []
    for name, clusters, worst in chart_data.fit(found):
        dots = start_chart(clusters).mark_circle(color=ORDINARY, size=18)
        line = start_chart(clusters.select(predicted=ends, observed=ends))
        diagonal = line.mark_line(color=GUIDE, strokeWidth=1).encode(x, y)
        layers = dots.encode(x, y, opacity, tooltip=tips), diagonal, _circles(worst, x, y)
        charts.append(alt.layer(*layers, title=safe_text(name), width=190, height=170))
    title = _title("Observed against predicted: the worst outliers as circles", len(charts), found)
    grid = alt.concat(*charts, columns=4, title=title).resolve_scale(opacity="independent")
    return cast(alt.TopLevelMixin, grid)


def _cells(found: Findings) -> alt.TopLevelMixin:
    rows, names, cells = chart_data.cells(found)
    labels = pl.Series([number(value, 4) for value in cells["observed"]], dtype=pl.String)
    texts = cells["observed_text"].str.replace(r"(?s)^(|\s.*|.*\s)$", "'$1'")  # to show the spaces
    columns = alt.Scale(domain=list(map(safe_text, names)))
    x = alt.X("col:N", title=None, scale=columns, axis=alt.Axis(orient="top", labelAngle=-30))
    y = alt.Y("place:N", title="Row", sort=[*map(safe_text, rows)], axis=alt.Axis(labelLimit=320))
    base = start_chart(cells.with_columns(label=texts.fill_null(labels)))
    base = base.encode(x, y, tooltip=_CELL_TIPS)
    limit = 3 * found.options.threshold
    shades = alt.Scale(
        range=["#6baed6", "#f7f7f7", "#f7f7f7", "#fb6a4a"],
        domain=[-limit, -limit / 9, limit / 9, limit],
        clamp=True,
        interpolate="rgb",
    )
    tiles = base.mark_rect(stroke="white").encode(alt.Color("drawn:Q", title="Score", scale=shades))
    text = base.encode(text="label:N")
    flagged = text.mark_text(fontSize=10, limit=60, fontWeight="bold")
    others = text.mark_text(fontSize=10, limit=60).encode(color=alt.value(GUIDE))
    frames = base.mark_rect(fill=None, stroke="black", strokeWidth=1.5)
    layers = (
        tiles,
        frames.transform_filter(alt.datum.outcome == chart_data.REPAIRED),
        others.transform_filter("!datum.outcome"),
        flagged.transform_filter("datum.outcome"),
    )
    heading = "The worst rows: flagged cells in bold, repaired ones framed"
    title = _title(heading if rows else "No cell is flagged", len(names), found)
    return alt.layer(*layers, title=title, width=alt.Step(64), height=alt.Step(18))
