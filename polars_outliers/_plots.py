"""Charts. No other module imports Altair, and this one is imported on first use."""

from __future__ import annotations

import re
from typing import Any

import polars as pl
import polars.selectors as cs

from polars_outliers._forest import chart_data
from polars_outliers._forest.display import number
from polars_outliers._forest.findings import Findings
from polars_outliers._lof.profile import Panel
from polars_outliers._types import DATES, NUMBERS

try:
    import altair as alt
except ImportError as error:
    message = (
        "charts need Altair: run `pip install altair`, or install this package with its extra, "
        "`pip install 'polars-outliers[plot]'`"
    )
    raise ImportError(message) from error

_ORDINARY, _OUTLIER, _GUIDE = "#4c78a8", "#d62728", "#666666"
_WIDTH = 560
_CELL_TIPS = ["row:Q", "col:N", "observed:Q", "predicted:Q", "score:Q"]
_SCORE_TICKS = sorted(
    {0, *(sign * size for sign in (-1, 1) for size in (1, 3, 10, 30, 100, 1e3, 1e4, 1e6))}
)


def _text(text: str) -> str:
    """Keep a user's text from ending the script element that Altair writes a chart into.

    A word joiner after `<` is invisible, and HTML no longer sees a tag or a comment.
    """
    return re.sub(r"<(?=[/!])", "<\u2060", text)


def _chart(frame: pl.DataFrame) -> alt.Chart:
    """Start a chart. JSON has no infinity or NaN, so those become null."""
    finite = frame.with_columns(pl.when(cs.float().is_finite()).then(cs.float()).name.keep())
    return alt.Chart(finite.with_columns(cs.string().map_elements(_text, pl.String)))


def _title(text: str, shown: int, found: Findings) -> alt.Title:
    note = f"The {shown} of {len(found.names)} columns with most outliers" * (
        shown < len(found.names)
    )
    return alt.Title(text, subtitle=note, anchor="start")


def forest_chart(found: Findings, what: str) -> alt.TopLevelMixin:
    """Return one of the charts of `OutForestResult.plot`."""
    return {"counts": _counts, "scores": _scores, "fit": _fit, "cells": _cells}[what](found)


def _counts(found: Findings) -> alt.TopLevelMixin:
    counts = chart_data.counts(found)
    base = _chart(counts).encode(
        alt.X("outliers:Q", title="Outliers", axis=alt.Axis(tickMinStep=1, format=",d")),
        alt.Y("col:N", title=None, sort=None),
        tooltip=["col:N", "outliers:Q", alt.Tooltip("share:Q", format=".2%")],
    )
    labels = base.mark_text(align="left", dx=3).encode(alt.Text("outliers:Q", format=",d"))
    title = _title("Outliers per column", counts.height, found)
    return alt.layer(base.mark_bar(color=_ORDINARY), labels, title=title, width=_WIDTH)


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
    column = alt.Y("col:N", title=None, scale=alt.Scale(domain=list(map(_text, names))))
    ordinary = (
        _chart(bins)
        .mark_bar(color=_ORDINARY, height=14)
        .encode(
            alt.X("start:Q", **axis),
            alt.X2("stop"),
            column,
            alt.Opacity("cells:Q", scale=alt.Scale(type="sqrt", range=[0.15, 1]), legend=None),
            tooltip=[
                "col:N",
                "cells:Q",
                *(alt.Tooltip(f"{end}:Q", format=".2f") for end in ("start", "stop")),
            ],
        )
    )
    outliers = (
        _chart(worst)
        .mark_point(color=_OUTLIER, size=25, strokeWidth=1)
        .encode(alt.X("drawn:Q", **axis), column, tooltip=_CELL_TIPS)
    )
    limits = _chart(pl.DataFrame({"limit": [-threshold, threshold]}))
    guides = limits.mark_rule(color=_GUIDE, strokeDash=[4, 3]).encode(alt.X("limit:Q", **axis))
    title = _title("Scores: the worst outliers in red, all other cells in blue", len(names), found)
    return alt.layer(ordinary, outliers, guides, title=title, width=_WIDTH, height=alt.Step(24))


def _fit(found: Findings) -> alt.TopLevelMixin:
    scale, ticks = alt.Scale(zero=False), alt.Axis(tickCount=4, format=",~r")
    axes = (
        alt.X("predicted:Q", scale=scale, axis=ticks),
        alt.Y("observed:Q", scale=scale, axis=ticks),
    )
    charts = []
    for name, clusters, worst in chart_data.fit(found):
        ordinary = (
            _chart(clusters)
            .mark_circle(color=_ORDINARY, size=18)
            .encode(
                *axes,
                alt.Opacity("cells:Q", scale=alt.Scale(type="log", range=[0.3, 1]), legend=None),
                tooltip=[
                    "cells:Q",
                    *(alt.Tooltip(f"{a}:Q", format=".4~r") for a in ("predicted", "observed")),
                ],
            )
        )
        outliers = (
            _chart(worst)
            .mark_point(color=_OUTLIER, size=25, strokeWidth=1)
            .encode(*axes, tooltip=_CELL_TIPS)
        )
        ends = clusters.select(
            predicted=pl.col("predicted").min().append(pl.col("predicted").max())
        )
        diagonal = (
            _chart(ends.with_columns(observed="predicted"))
            .mark_line(color=_GUIDE, strokeWidth=1)
            .encode(*axes)
        )
        charts.append(
            alt.layer(ordinary, diagonal, outliers, title=_text(name), width=190, height=170)
        )
    title = _title("Observed against predicted: the worst outliers in red", len(charts), found)
    grid: alt.TopLevelMixin = alt.concat(*charts, columns=4, title=title).resolve_scale(
        opacity="independent"
    )
    return grid


def _cells(found: Findings) -> alt.TopLevelMixin:
    rows, names, cells = chart_data.cells(found)
    labels = pl.Series([number(value, 4) for value in cells["observed"]], dtype=pl.String)
    base = _chart(cells.with_columns(label=labels)).encode(
        alt.X(
            "col:N",
            title=None,
            scale=alt.Scale(domain=list(map(_text, names))),
            axis=alt.Axis(orient="top", labelAngle=-30),
        ),
        alt.Y("row:O", title="Row", sort=rows),
        tooltip=_CELL_TIPS,
    )
    limit = 3 * found.options.threshold
    shades = alt.Scale(
        range=["#6baed6", "#f7f7f7", "#f7f7f7", "#fb6a4a"],
        domain=[-limit, -limit / 9, limit / 9, limit],
        clamp=True,
        interpolate="rgb",
    )
    tiles = base.mark_rect(stroke="white").encode(alt.Color("drawn:Q", title="Score", scale=shades))
    text = base.mark_text(fontSize=10, limit=60)
    flagged = text.mark_text(fontSize=10, limit=60, fontWeight="bold").transform_filter(
        "datum.flagged"
    )
    others = text.transform_filter("!datum.flagged").encode(color=alt.value(_GUIDE))
    heading = "The worst rows: flagged cells in bold" if rows else "No cell is flagged"
    layers = (tiles, others.encode(text="label:N"), flagged.encode(text="label:N"))
    return alt.layer(
        *layers, title=_title(heading, len(names), found), width=alt.Step(64), height=alt.Step(18)
    )


def lof_chart(panels: list[Panel], name: str, kind: str) -> alt.TopLevelMixin:
    """Return the chart of `Lof1dModel.plot`."""
    is_date = kind in DATES
    value = "T" if is_date else "Q"
    axis: dict[str, Any] = {
        "title": _text(name if kind in (NUMBERS, *DATES) else f"{name} (milliseconds)"),
        "scale": alt.Scale(type="utc") if is_date else alt.Scale(zero=False, nice=False, padding=8),
    }
    score = alt.Y(
        "score:Q",
        title="Score",
        scale=alt.Scale(type="log", nice=False, padding=10),
        axis=alt.Axis(titleColor=_OUTLIER, format=",~r", grid=False),
    )
    tips = [f"value:{value}", alt.Tooltip("score:Q", format=".3~r")]
    times = cs.by_name("start", "stop", "value", require_all=False) / (
        1 if kind == NUMBERS else 1e6
    )
    charts = []
    for panel in panels:
        bars = (
            _chart(panel.bars.with_columns(times))
            .mark_rect(color=_ORDINARY, opacity=0.6)
            .encode(
                alt.X(f"start:{value}", **axis),
                alt.X2("stop"),
                alt.Y(
                    "count:Q",
                    title="Values",
                    scale=alt.Scale(type="sqrt"),
                    axis=alt.Axis(titleColor=_ORDINARY, tickCount=5, grid=False),
                ),
                alt.Y2(datum=0),
                tooltip=[f"start:{value}", f"stop:{value}", "count:Q"],
            )
        )
        position = alt.X(f"value:{value}", **axis)
        curve = (
            _chart(panel.curve.with_columns(times))
            .mark_line(color=_OUTLIER, strokeWidth=1.5)
            .encode(position, score, tooltip=tips)
        )
        worst = (
            _chart(panel.worst.with_columns(times))
            .mark_point(color="black", size=40)
            .encode(position, score, tooltip=tips)
        )
        both = alt.layer(
            bars,
            curve + worst,
            title=_text(panel.title),
            width=_WIDTH,
            height=260 if len(panels) == 1 else 150,
        )
        charts.append(both.resolve_scale(y="independent"))
    title = alt.Title(
        "Local Outlier Factor",
        subtitle="Line: the score of a new value. Circles: the worst reference values.",
        anchor="start",
    )
    return alt.vconcat(*charts, title=title)
