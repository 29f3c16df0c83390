"""How many planted errors are found and repaired, and how many true values cleaning costs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import polars as pl
import polars.selectors as cs
from sklearn.metrics import average_precision_score

import polars_outliers as po
from benchmarks.damage import SLIPS, Damaged, damage, measurements
from benchmarks.measure import header, row
from benchmarks.series import drifting
from benchmarks.tables import REAL, real

# R outForest 1.0.2 with ranger 0.18.0 at its defaults: ap, f1, left, touched. Measured once, on
# the same tables and kinds of damage but with other random draws.
R_OUTFOREST = {
    "penguins": (0.8671, 0.7823, 0.2524, 0.3634),
    "concrete": (0.7207, 0.6774, 0.4774, 1.6505),
    "college": (0.6038, 0.5887, 0.6532, 1.2794),
    "saratoga": (0.5354, 0.5258, 0.8056, 1.3600),
    "churn": (0.6723, 0.6350, 0.5627, 1.7027),
    "txhousing": (0.7633, 0.6743, 0.3224, 1.3884),
    "nycweather": (0.6943, 0.6376, 0.4867, 1.0617),
    "diamonds": (0.9083, 0.7990, 0.2263, 0.8907),
}
USUAL_KINDS = ("shift", "other row", "decimal point")
METHODS = ("robust", "classic")
MODES = ("auto", "probable")
_SAMPLE_ROWS = 3000


def _is_wrong(damaged: Damaged, cells: pl.DataFrame) -> np.ndarray:
    """Tell which rows of `outliers` name a planted error."""
    return damaged.wrong[cells["row"].to_numpy(), [damaged.names.index(c) for c in cells["col"]]]


def _left(damaged: Damaged, cleaned: pl.DataFrame) -> float:
    """Return the absolute error after cleaning over that before. A new null is off by 1."""
    known, spread = ~np.isnan(damaged.truth), np.nanstd(damaged.truth, axis=0)
    before, after = (
        np.nan_to_num(np.abs(f.select(damaged.names).to_numpy() - damaged.truth) / spread, nan=1)
        for f in (damaged.frame, cleaned)
    )
    return after[known].sum() / before[known].sum()


def grade(damaged: Damaged, method: str) -> tuple[float, float, float]:
    """Return average precision, F1, and the share of the error that likely repairs leave."""
    replace, wrong = "probable" if method == "robust" else None, damaged.wrong
    result = po.outforest(damaged.frame, damaged.names, method=method, replace=replace)
    sizes = np.nan_to_num(np.abs(result.scores.to_numpy()))
    f1 = 2 * _is_wrong(damaged, result.outliers).sum() / (result.outliers.height + wrong.sum())
    return average_precision_score(wrong.ravel(), sizes.ravel()), f1, _left(damaged, result.cleaned)


def _usual_damage(frame: pl.DataFrame, rate: float) -> list[Damaged]:
    return [damage(frame, kind, rate, seed) for seed, kind in enumerate(USUAL_KINDS)]


def _figures(frame: pl.DataFrame, method: str) -> list[float]:
    names = measurements(frame)
    graded = [grade(damaged, method) for damaged in _usual_damage(frame, 0.02)]
    touched = po.outforest(frame, names, method=method).outliers.height / frame.height / len(names)
    return [*np.mean(graded, axis=0), 100 * touched]


def _side_by_side(figures: np.ndarray) -> list[str]:
    return [" / ".join(f"{value:.3f}" for value in column) for column in np.transpose(figures)]


def _samples(quick: bool) -> list[pl.DataFrame]:
    frames = [real(name) for name in (["penguins"] if quick else REAL)]
    return [frame.sample(min(frame.height, _SAMPLE_ROWS), seed=0) for frame in frames]


def detection(quick: bool) -> None:
    for title, names in (
        ("2% of cells wrong: robust / classic / R outForest", list(R_OUTFOREST)),
        (
            "Further tables: robust / classic",
            [n for n in REAL if n not in R_OUTFOREST],
        ),
    ):
        header(title, "Table", "ap", "f1", "left", "touched, %")
        tables = []
        for name in names[:1] if quick else names:
            frame, quoted = real(name), [R_OUTFOREST[name]] if name in R_OUTFOREST else []
            tables.append([*(_figures(frame, method) for method in METHODS), *quoted])
            row(name, *_side_by_side(tables[-1]))
        row("**mean**", *_side_by_side(np.mean(tables, axis=0)))

    header(
        "Other damage, mean over samples of all tables: robust / classic",
        "Damage",
        "ap",
        "f1",
        "left",
    )
    frames = _samples(quick)
    for kind, rate in [
        ("shift", 0.002),
        ("shift", 0.1),
        ("placeholder", 0.1),
        *((slip, 0.02) for slip in SLIPS[1:]),
    ]:
        spoilt = [damage(frame, kind, rate, seed=7) for frame in frames]
        graded = [
            [grade(damaged, method) for method in METHODS]
            for damaged in spoilt
            if damaged.wrong.any()
        ]
        row(f"{kind}, {rate:.1%} of cells", *_side_by_side(np.mean(graded, axis=0)))


def _harm(frame: pl.DataFrame, replace: str) -> list[float]:
    """Return the percent of cells changed in an undamaged table, and the worst column's move."""
    result = po.outforest(frame, skip=~cs.numeric(), replace=replace)
    before, after = (f.select(result.scores.columns).to_numpy() for f in (frame, result.cleaned))
    moved = np.nansum(np.abs(np.nan_to_num(after) - before), 0) / np.nansum(np.abs(before), 0)
    return [100 * result.outliers["repaired"].sum() / before.size, 100 * moved.max()]


def _rare_errors(frame: pl.DataFrame, replace: str) -> list[float]:
    """Return the error left when it is rare, and the share of changed cells that were wrong."""
    left, were_wrong = [], []
    for damaged in _usual_damage(frame, 0.002):
        outliers, cleaned = po.outforest(damaged.frame, damaged.names, replace=replace)
        left.append(_left(damaged, cleaned))
        were_wrong.extend(_is_wrong(damaged, outliers.filter("repaired")))
    return [np.mean(left), np.mean(were_wrong) if were_wrong else np.nan]


def safety(quick: bool) -> None:
    header(
        'Undamaged tables, and 0.2% of cells wrong: `replace="auto"` / `"probable"`',
        *("Table", "changed, %", "moved, %", "left", "right"),
    )
    tables = []
    for name in ["penguins"] if quick else REAL:
        frame = real(name)
        tables.append([_harm(frame, how) + _rare_errors(frame, how) for how in MODES])
        row(name, *_side_by_side(tables[-1]))
    row("**mean**", *_side_by_side(np.nanmean(tables, axis=0)))


def _own_flags(quick: bool, rate: float) -> Iterator[tuple[Damaged, pl.DataFrame]]:
    for damaged in (d for frame in _samples(quick) for d in _usual_damage(frame, rate)):
        yield damaged, po.outforest(damaged.frame, damaged.names).outliers


def _later_flags(quick: bool, rate: float) -> Iterator[tuple[Damaged, pl.DataFrame]]:
    for past, later in drifting(quick):
        model = po.fit_outforest(past, measurements(later))
        for damaged in _usual_damage(later, rate):
            yield damaged, model.predict(damaged.frame).outliers


def probabilities(quick: bool) -> None:
    edges = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
    cases = {
        f"{name}, {rate:.1%} wrong": flags(quick, rate)
        for name, flags in (("Own table", _own_flags), ("Later data", _later_flags))
        for rate in (0.002, 0.02)
    }
    header(
        "Flagged cells by `probability`: their number, its mean, and the share that were wrong",
        *("Probability", *cases),
    )
    columns = []
    for runs in cases.values():
        parts = [[found["probability"], _is_wrong(damaged, found)] for damaged, found in runs]
        probability, is_wrong = np.hstack(parts)
        bands = np.digitize(probability, edges[1:-1]) == np.arange(len(edges) - 1)[:, None]
        columns.append(
            [
                f"{band.sum():,}: {probability[band].mean():.2f}, {is_wrong[band].mean():.2f}"
                if band.any()
                else "0"
                for band in bands
            ]
        )
    for (low, high), *cells in zip(pairwise(edges), *columns, strict=True):
        row(f"{low} to {high}", *cells)


def _kind_of(label: str) -> str:
    return (
        "decimal point"
        if label in ("x10", "x0.1")
        else "columns swapped"
        if label.startswith("swapped")
        else label
    )


def slips(quick: bool) -> None:
    header("Slips named", "Planted", "Flagged", "Slip named", "Named rightly")
    frames, totals = _samples(quick), np.zeros(3, int)
    for kind in (*SLIPS, "shift"):
        counts = np.zeros(3, int)
        for frame in frames:
            damaged = damage(frame, kind, 0.02, seed=11)
            result = po.outforest(damaged.frame, damaged.names)
            for label in result.outliers["slip"].filter(_is_wrong(damaged, result.outliers)):
                counts += [1, label is not None, _kind_of(label or "") == kind]
        if kind == "shift":
            row("**all slips**", *totals[:2], f"{totals[2] / totals[1]:.1%}")
        row(
            kind,
            *counts[:2],
            f"{counts[2] / max(counts[1], 1):.1%}" if kind in SLIPS else "(no slip was planted)",
        )
        totals += counts
