"""The data behind a result's charts: ordinary cells aggregated, and the worst outliers kept.

Frames here have fixed column names, since Altair gives `.` and `:` in a name a meaning.
"""

from __future__ import annotations

import numpy as np
import polars as pl

from polars_outliers._arrays import Floats, Indices, Mask
from polars_outliers._forest.output.display import row_labels
from polars_outliers._forest.output.findings import Findings
from polars_outliers._types import to_texts

REPAIRED, KEPT = "repaired", "kept"

_MAX_BARS = 60
_MAX_STRIPS = 30
_MAX_PANELS = 12
_MAX_POINTS = 1_500
_MAX_ROWS = 25
_SCORE_BINS = 40
_GRID = 48
_LARGEST_SCORE = 1e6  # where an infinite score is drawn
_DRAWN = pl.col("score").clip(-_LARGEST_SCORE, _LARGEST_SCORE)
_BRIEF = pl.col("^.*_text$").str.head(60)


def _places(found: Findings, rows: Indices | pl.Series) -> pl.Series:
    """Name rows by their keys, if any, and by their numbers, since keys may repeat."""
    numbers = pl.Series(rows).cast(pl.String)
    return row_labels(found, rows) + " (row " + numbers + ")" if found.options.index else numbers


def _counts(found: Findings) -> Indices:
    return np.bincount(found.flagged[0], minlength=len(found.names))


def _columns_shown(found: Findings, most: int, among: int | None = None) -> list[int]:
    """Return the columns with the most outliers, most first, perhaps `among` the first few."""
    return list(np.argsort(-_counts(found)[:among], kind="stable")[:most].tolist())


def counts(found: Findings) -> pl.DataFrame:
    """Return `col`, `outliers`, `repaired` and `share`."""
    shown = _columns_shown(found, _MAX_BARS)
    present = np.maximum([np.count_nonzero(~np.isnan(found.score_matrix[c])) for c in shown], 1)
    flagged = _counts(found)[shown]
    repaired = np.bincount(found.flagged[0][found.repaired], minlength=len(found.names))
    names, shares = [found.names[c] for c in shown], flagged / present
    table = {"col": names, "outliers": flagged, "repaired": repaired[shown], "share": shares}
    return pl.DataFrame(table)


def _worst(found: Findings, shown: list[int]) -> pl.DataFrame:
    """Return each column's worst outliers, with their `outcome` and `drawn`, a finite score."""
    wanted = found.outliers.filter(pl.col("col").is_in([found.names[c] for c in shown]))
    worst = wanted.filter(pl.int_range(pl.len()).over("col") < _MAX_POINTS // len(shown))
    return worst.with_columns(
        _BRIEF,
        place=_places(found, worst["row"]),
        outcome=pl.when("repaired").then(pl.lit(REPAIRED)).otherwise(pl.lit(KEPT)),
        drawn=_DRAWN,
    )


def _not_among(found: Findings, column: int, worst: pl.DataFrame) -> Mask:
    """Mark the finite cells of a column that are not drawn one by one."""
    rest = np.isfinite(found.score_matrix[column])
    rest[worst.filter(pl.col("col") == found.names[column])["row"].to_numpy()] = False
    return rest  # type: ignore[no-any-return]


def scores(found: Findings) -> tuple[list[str], pl.DataFrame, pl.DataFrame]:
    """Return the columns, bins of scores (`col`, `start`, `stop`, `cells`), and outliers."""
    shown = _columns_shown(found, _MAX_STRIPS)
    worst, bins = _worst(found, shown), []
    for column in shown:
        values = found.score_matrix[column, _not_among(found, column, worst)]
        # Bins are even on the chart's axis, which is logarithmic on both sides of zero.
        compressed = np.sign(values) * np.log1p(np.minimum(np.abs(values), _LARGEST_SCORE))
        cells, edges = np.histogram(compressed, _SCORE_BINS)
        edges = np.sign(edges) * np.expm1(np.abs(edges))
        strip = {"col": found.names[column], "start": edges[:-1], "stop": edges[1:], "cells": cells}
        bins.append(pl.DataFrame(strip).filter(pl.col("cells") > 0))
    return [found.names[c] for c in shown], pl.concat(bins), worst


@np.errstate(all="ignore")
def fit(found: Findings) -> list[tuple[str, pl.DataFrame, pl.DataFrame]]:
    """Return per column its name, clusters (`predicted`, `observed`, `cells`), and outliers."""
    shown = _columns_shown(found, _MAX_PANELS, len(found.cells.scores))
    if not shown:
        raise ValueError('the chart "fit" shows numbers, and no column of numbers is checked')
    worst, panels = _worst(found, shown), []
    for column in shown:
        rest, name = _not_among(found, column, worst), found.names[column]
        predicted = found.cells.predicted[column, rest]
        observed = found.cells.observed[column, rest]
        squares = _grid_steps(predicted) * (_GRID + 1) + _grid_steps(observed)
        cells = np.bincount(squares)
        clusters = {
            key: np.bincount(squares, values / cells[squares])[cells > 0].astype(float)
            for key, values in (("predicted", predicted), ("observed", observed))
        }
        drawn = worst.filter(pl.col("col") == name, pl.col("observed").is_finite())
        panels.append((name, pl.DataFrame({**clusters, "cells": cells[cells > 0]}), drawn))
    return panels


def _grid_steps(values: Floats) -> Indices:
    low, high = values.min(initial=np.inf) / 2, values.max(initial=-np.inf) / 2
    steps: Indices = np.nan_to_num((values / 2 - low) / (high - low) * _GRID).astype(np.intp)
    return steps


def cells(found: Findings) -> tuple[list[str], list[str], pl.DataFrame]:
    """Return the worst rows, the columns, and their cells."""
    flagged_columns, flagged_rows = found.flagged
    rows = pl.Series(flagged_rows).unique(maintain_order=True).head(_MAX_ROWS).to_numpy()
    in_rows = np.isin(flagged_rows, rows)
    hits = np.bincount(flagged_columns[in_rows], minlength=len(found.names))
    shown = np.sort(np.argsort(-hits, kind="stable")[:_MAX_STRIPS])
    outcomes = np.full((len(rows), len(found.names)), "", object)
    places = (flagged_rows[in_rows, None] == rows).nonzero()[1]
    outcomes[places, flagged_columns[in_rows]] = np.where(found.repaired[in_rows], REPAIRED, KEPT)

    def strip(column: int) -> pl.DataFrame:
        is_number, blank = column < len(found.cells.scores), pl.lit(None, pl.Float64)
        return pl.DataFrame({"row": rows, "place": _places(found, rows)}).with_columns(
            col=pl.lit(found.names[column]),
            observed=found.cells.observed[column, rows] if is_number else blank,
            observed_text=blank.cast(str) if is_number else to_texts(found.series(column)[rows]),
            predicted=found.cells.predicted[column, rows] if is_number else blank,
            score=found.score_matrix[column, rows],
            outcome=pl.Series(outcomes[:, column].tolist(), dtype=pl.String),
        )

    frame = pl.concat(map(strip, shown)).sort(
        pl.int_range(pl.len()).over("col"), maintain_order=True
    )
    frame = frame.fill_nan(None).drop_nulls("score").with_columns(_BRIEF, drawn=_DRAWN)
    return _places(found, rows).to_list(), [found.names[c] for c in shown], frame
