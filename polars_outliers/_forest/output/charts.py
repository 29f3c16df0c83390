"""The charts of a result: ordinary cells are aggregated, and the worst outliers drawn one by one.

Their frames have fixed column names, since Altair gives `.` and `:` in a name a meaning.
"""

from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices
from polars_outliers._charts import GUIDE, ORDINARY, OUTLIER, WIDTH, alt, safe_text, start_chart
from polars_outliers._forest.output.display import number, row_labels
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.output.summary import summarise
from polars_outliers._types import to_texts

_MAX_BARS, _MAX_STRIPS, _MAX_PANELS = 60, 30, 12  # columns of the frame, in one chart
_MAX_POINTS, _MAX_ROWS = 1_500, 25
_SCORE_BINS, _GRID = 40, 48
_LARGEST_SCORE = 1e6  # where an infinite score is drawn
_SIZES = (1, 3, 10, 30, 100, 1e3, 1e4, _LARGEST_SCORE)
_SCORE_TICKS = sorted([0, *_SIZES, *(-size for size in _SIZES)])
_TIPS: list[Any] = [alt.Tooltip("place:N", title="row"), "col:N", "observed:Q"]
_TIPS += alt.Tooltip("observed_text:N", title="text"), "predicted:Q", "score:Q", "outcome:N"
_OUTCOMES = alt.Scale(domain=["repaired", "kept"], range=[OUTLIER, "#e69f00"])
_BY_OUTCOME = alt.Color("outcome:N", title="Flagged and", scale=_OUTCOMES)


def _title(text: str, shown: int, found: Findings) -> alt.Title:
    n_columns = len(found.names)
    note = f"The {shown} of {n_columns} columns with most outliers" if shown < n_columns else ""
    return alt.Title(text, subtitle=note, anchor="start")


def _most(counts: Indices, n: int, found: Findings) -> dict[int, str]:
    """Return the places and the names of the columns with the highest counts, highest first."""
    return {column: found.names[column] for column in np.argsort(-counts, kind="stable")[:n]}


def _places(rows: pl.Series, found: Findings) -> pl.Series:
    """Name rows by their keys, if any, and by their numbers, since keys may repeat."""
    numbers = rows.cast(pl.String)
    return row_labels(found, rows) + " (row " + numbers + ")" if found.options.index else numbers


def _labelled(cells: pl.DataFrame, found: Findings) -> pl.DataFrame:
    """Add what cells are drawn by: a row's `place`, the `outcome`, and `drawn`, a finite score."""
    return cells.with_columns(
        pl.col("^.*_text$").str.head(60),
        place=_places(cells["row"], found),
        outcome=pl.col("repaired").replace_strict({True: "repaired", False: "kept", None: ""}),
        drawn=pl.col("score").clip(-_LARGEST_SCORE, _LARGEST_SCORE),
    )


def _worst(found: Findings, shown: dict[int, str]) -> tuple[pl.DataFrame, dict[int, Indices]]:
    """Return the worst outliers of some columns, and the rows of each one's other finite cells."""
    worst = found.outliers.filter(pl.col("col").is_in(list(shown.values())))
    worst, rest = worst.filter(pl.int_range(pl.len()).over("col") < _MAX_POINTS // len(shown)), {}
    for column, name in shown.items():
        is_rest = np.isfinite(found.score_matrix[column])
        is_rest[worst.filter(col=name)["row"].to_numpy()] = False
        rest[column] = np.flatnonzero(is_rest)
    return _labelled(worst, found), rest


def _cells_in(rows: Indices, column: int, found: Findings) -> pl.DataFrame:
    """Return some cells of a column, flagged or not, as `outliers` would have them."""
    table: dict[str, Any] = {"row": rows, "score": found.score_matrix[column, rows]}
    if column < len(found.cells.scores):
        table |= {n: getattr(found.cells, n)[column, rows] for n in ("observed", "predicted")}
    else:
        table["observed_text"] = to_texts(found.series(column)[rows])
    return pl.DataFrame(table).with_columns(col=pl.lit(found.names[column]))


def _circles(worst: pl.DataFrame, *axes: Any) -> alt.Chart:
    marks: alt.Chart = start_chart(worst).mark_point(size=25, strokeWidth=1)
    return marks.encode(*axes, _BY_OUTCOME, tooltip=_TIPS)


def counts(found: Findings) -> Any:
    """Draw a bar for each column's outliers."""
    table = summarise(found).select("col", "share", outliers="n_outliers", repaired="n_repaired")
    table = table.sort("outliers", descending=True, maintain_order=True).head(_MAX_BARS)
    base = start_chart(table).encode(
        alt.X("outliers:Q", title="Outliers", axis=alt.Axis(tickMinStep=1, format=",d")),
        alt.Y("col:N", title=None, sort=None),
        tooltip=["col:N", "outliers:Q", "repaired:Q", alt.Tooltip("share:Q", format=".2%")],
    )
    labels = base.mark_text(align="left", dx=3).encode(alt.Text("outliers:Q", format=",d"))
    bars = base.mark_bar().encode(_BY_OUTCOME)
    kept, repaired = (bars.transform_calculate(outcome=repr(o)) for o in ("kept", "repaired"))
    repaired = repaired.encode(alt.X("repaired:Q", title="Outliers"))
    title = _title("Outliers per column", table.height, found)
    return alt.layer(kept, repaired, labels, title=title, width=WIDTH)


def scores(found: Findings) -> Any:
    """Draw a strip of each column's scores."""
    shown, threshold, strips = _most(found.n_flags, _MAX_STRIPS, found), found.options.threshold, []
    worst, rest = _worst(found, shown)
    for column, name in shown.items():
        values = found.score_matrix[column, rest[column]].clip(-_LARGEST_SCORE, _LARGEST_SCORE)
        # Bins are even on the chart's axis, which is logarithmic on both sides of zero.
        sizes, edges = np.histogram(np.sign(values) * np.log1p(np.abs(values)), _SCORE_BINS)
        edges = np.sign(edges) * np.expm1(np.abs(edges))
        strip = pl.DataFrame({"col": name, "start": edges[:-1], "stop": edges[1:], "cells": sizes})
        strips.append(strip.filter(sizes > 0))
    low, high = 1.3 * np.sort([-threshold, threshold, *worst["drawn"]])[[0, -1]]
    axis: dict[str, Any] = {
        "title": "Score (dashed: the threshold)",
        "scale": alt.Scale(type="symlog", domainMin=low, domainMax=high, clamp=True),
        "axis": alt.Axis(values=[t for t in _SCORE_TICKS if low <= t <= high], format=",~r"),
    }
    y = alt.Y("col:N", title=None, scale=alt.Scale(domain=list(map(safe_text, shown.values()))))
    opacity = alt.Opacity("cells:Q", scale=alt.Scale(type="sqrt", range=[0.15, 1]), legend=None)
    tips = ["col:N", "cells:Q", *(alt.Tooltip(f"{n}:Q", format=".2f") for n in ("start", "stop"))]
    bars = start_chart(pl.concat(strips)).mark_bar(color=ORDINARY, height=14)
    ordinary = bars.encode(alt.X("start:Q", **axis), alt.X2("stop"), y, opacity, tooltip=tips)
    outliers = _circles(worst, alt.X("drawn:Q", **axis), y)
    limits = start_chart(pl.DataFrame({"limit": [-threshold, threshold]}))
    guides = limits.mark_rule(color=GUIDE, strokeDash=[4, 3]).encode(alt.X("limit:Q", **axis))
    heading = "Scores: the worst outliers as circles, all other cells in blue"
    title = _title(heading, len(shown), found)
    return alt.layer(ordinary, outliers, guides, title=title, width=WIDTH, height=alt.Step(24))


def fit(found: Findings) -> Any:
    """Draw a panel of observed against predicted values for each column of numbers."""
    if not (shown := _most(found.n_flags[: len(found.cells.scores)], _MAX_PANELS, found)):
        raise ValueError('the chart "fit" shows numbers, and no column of numbers is checked')
    scale, ticks = alt.Scale(zero=False), alt.Axis(tickCount=4, format=",~r")
    x = alt.X("predicted:Q", scale=scale, axis=ticks)
    y = alt.Y("observed:Q", scale=scale, axis=ticks)
    opacity = alt.Opacity("cells:Q", scale=alt.Scale(type="log", range=[0.3, 1]), legend=None)
    tips = ["cells:Q", *(alt.Tooltip(f"{n}:Q", format=".4~r") for n in ("predicted", "observed"))]
    both, ends = pl.col("predicted", "observed"), pl.min("predicted").append(pl.max("predicted"))
    half = both / 2  # so that a range near 1e308 does not overflow
    square = ((half - half.min()) / (half.max() - half.min()) * _GRID).floor().name.suffix(" at")
    (worst, rest), panels = _worst(found, shown), []
    for column, name in shown.items():
        clusters = _cells_in(rest[column], column, found).group_by(square, maintain_order=True)
        means = clusters.agg((both / pl.len()).sum(), cells=pl.len()).select(both, "cells")
        dots = start_chart(means).mark_circle(color=ORDINARY, size=18)
        line = start_chart(means.select(predicted=ends, observed=ends))
        diagonal = line.mark_line(color=GUIDE, strokeWidth=1).encode(x, y)
        circles = _circles(worst.filter(pl.col("observed").is_finite(), col=name), x, y)
        layers = dots.encode(x, y, opacity, tooltip=tips), diagonal, circles
        panels.append(alt.layer(*layers, title=safe_text(name), width=190, height=170))
    title = _title("Observed against predicted: the worst outliers as circles", len(shown), found)
    return alt.concat(*panels, columns=4, title=title).resolve_scale(opacity="independent")


def cells(found: Findings) -> Any:
    """Draw a map of the worst rows."""
    rows = found.outliers["row"].unique(maintain_order=True).head(_MAX_ROWS)
    hits = np.bincount(found.flagged[0][np.isin(found.flagged[1], rows)], None, len(found.names))
    shown = dict(sorted(_most(hits, _MAX_STRIPS, found).items()))
    strips = (_cells_in(rows.to_numpy(), column, found) for column in shown)
    blank = found.outliers["observed", "predicted", "observed_text"].clear()
    table = pl.concat([*strips, blank], how="diagonal_relaxed")
    table = table.join(found.outliers["row", "col", "repaired"], ["row", "col"], "left")
    table = _labelled(table.fill_nan(None).drop_nulls("score"), found)
    labels = pl.Series([number(value, 4) for value in table["observed"]], dtype=pl.String)
    texts = table["observed_text"].str.replace(r"(?s)^(|\s.*|.*\s)$", "'$1'")  # to show the spaces
    table = table.with_columns(label=texts.fill_null(labels))
    columns = alt.Scale(domain=list(map(safe_text, shown.values())))
    x = alt.X("col:N", title=None, scale=columns, axis=alt.Axis(orient="top", labelAngle=-30))
    places = list(map(safe_text, _places(rows, found)))
    y = alt.Y("place:N", title="Row", sort=places, axis=alt.Axis(labelLimit=320))
    base = start_chart(table).encode(x, y, tooltip=_TIPS)
    limit, colours = 3 * found.options.threshold, ["#6baed6", "#f7f7f7", "#f7f7f7", "#fb6a4a"]
    stops = [-limit, -limit / 9, limit / 9, limit]
    shades = alt.Scale(range=colours, domain=stops, clamp=True, interpolate="rgb")
    tiles = base.mark_rect(stroke="white").encode(alt.Color("drawn:Q", title="Score", scale=shades))
    repaired = base.transform_filter(alt.datum.outcome == "repaired")
    frames = repaired.mark_rect(fill=None, stroke="black", strokeWidth=1.5)
    text = base.encode(text="label:N")
    plain = text.transform_filter("!datum.outcome").mark_text(fontSize=10, limit=60, color=GUIDE)
    bold = text.transform_filter("datum.outcome").mark_text(fontSize=10, limit=60, fontWeight=700)
    heading = "The worst rows: flagged cells in bold, repaired ones framed"
    title = _title(heading if len(rows) else "No cell is flagged", len(shown), found)
    layers = tiles, frames, plain, bold
    return alt.layer(*layers, title=title, width=alt.Step(64), height=alt.Step(18))
