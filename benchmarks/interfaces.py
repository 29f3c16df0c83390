"""Every public call, on inputs of many shapes and three sizes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.tables import made_up
from polars_outliers._forest.rules.rulebook import Rows
from polars_outliers._forest.rules.search import find_rules

Case = tuple[str, Callable[[], object]]
x = pl.col("x")


def _lof_cases(n: int) -> Iterator[Case]:
    rng = np.random.default_rng(n)
    values = pl.Series(rng.normal(size=n))

    def case(label: str, column: object, key: object = None) -> Case:
        frame = pl.DataFrame({"x": column, "g": key})
        return label, partial(frame.outliers.lof1d, "x", by=None if key is None else "g")

    yield case("random floats", values)
    yield case("sorted", values.sort())
    yield case("reversed", values.sort(descending=True))
    yield case("few distinct values", rng.poisson(4, n))
    yield case("decimal prices", rng.lognormal(4, 1.5, n).round(2))
    yield case("decimals, mostly distinct", values.round(7))
    yield case(
        "Decimal(38, 18) prices",
        (values * 100).round(2).cast(pl.Decimal(38, 2)).cast(pl.Decimal(38, 18)),
    )
    yield case("90% null", values.clone().scatter(np.flatnonzero(rng.random(n) < 0.9), None))
    yield case(
        "nanosecond timestamps",
        pl.Series(rng.integers(17 * 10**17, 18 * 10**17, n)).cast(pl.Datetime("ns")),
    )
    yield case(
        "1,000 chunks",
        pl.concat([values[i : i + n // 1000] for i in range(0, n, n // 1000)], rechunk=False),
    )
    yield case("groups of 3 on average", values, rng.integers(0, n // 3, n))
    yield case(
        "one giant group among small", values, rng.integers(0, n // 100, n) * (rng.random(n) < 0.1)
    )
    yield case(
        "text keys, groups of 100",
        values,
        "shop " + pl.Series(rng.integers(0, n // 100, n)).cast(pl.String),
    )
    wide = pl.DataFrame(values.to_numpy().reshape(-1, 50))
    yield "the values in 50 columns", partial(wide.outliers.lof1d, pl.all())
    narrow = pl.DataFrame(values.to_numpy().reshape(-1, 1000))
    yield "the values in 1,000 columns", partial(narrow.outliers.lof1d, pl.all())
    frame = pl.DataFrame({"x": values, "g": rng.integers(0, n // 1000, n)})
    yield "Series", values.outliers.lof1d
    yield "expression", partial(frame.select, x.outliers.lof1d())
    yield "expression, `by` groups of 1,000", partial(frame.select, x.outliers.lof1d(by="g"))
    yield "expression, `over` the same", partial(frame.select, x.outliers.lof1d().over("g"))
    yield "expression, `agg` of the same", partial(frame.group_by("g").agg, x.outliers.lof1d())
    windows = frame.head(n // 50).with_row_index().rolling("index", period="50i")
    yield "expression, as many values in `rolling`", partial(windows.agg, x.outliers.lof1d().last())
    for engine in ("in-memory", "streaming"):
        yield f"lazy, {engine}", partial(frame.lazy().outliers.lof1d("x").collect, engine=engine)
    yield "`fit_lof1d` and one prediction", lambda: po.fit_lof1d(frame, "x").predict(frame[:1])
    for label, by in (("`predict`", None), ("`predict` with `by`", "g")):
        model = po.fit_lof1d(frame, "x", by=by)
        model.predict(frame[:1])  # the first call prepares the reference
        yield label, partial(model.predict, frame)


def _by_size(
    title: str,
    cases: Callable[[int], Iterator[Case]],
    sizes: list[int],
    quick: bool,
    *,
    relative: bool,
) -> None:
    """Print a row per case and a column per size; if `relative`, with ratios to the first row."""
    times = [{label: seconds(work, quick) for label, work in cases(size)} for size in sizes]
    header(title, "Case", *(f"{size:,} rows" for size in sizes))
    for label in times[0]:
        ratios = (f" ({ratio(t[label], next(iter(t.values())))})" * relative for t in times)
        row(label, *(duration(t[label]) + r for t, r in zip(times, ratios, strict=True)))


def lof_inputs(quick: bool) -> None:
    sizes = [2000] if quick else [10_000, 1_000_000, 10_000_000]
    _by_size("lof1d by input and interface", _lof_cases, sizes, quick, relative=True)
    label, work = next(_lof_cases(n := 4000 if quick else 100_000_000))
    print(f"\n{n:,} {label}: {duration(seconds(work, quick))}")


def _forest_cases(n: int) -> Iterator[Case]:
    rng, frame = np.random.default_rng(n), made_up(n)

    def case(label: str, data: pl.DataFrame, **options: str) -> Case:
        return label, lambda: tuple(data.outliers.outforest(**options))

    gaps = frame.with_columns(
        pl.when(pl.Series(rng.random(n) > 0.3)).then(c).alias(c) for c in frame.columns
    )
    levels = "level " + pl.Series(rng.integers(0, min(n // 10, 50_000), n)).cast(pl.String)
    yield case("ten columns", frame)
    yield case("classic", frame, method="classic")
    yield case("30% nulls", gaps)
    yield case("30% nulls, classic", gaps, method="classic")
    yield case("text with a level per 10 rows", frame.with_columns(text=levels))
    yield case("20% of cells wrong", frame.outliers.generate(0.2, seed=0))
    for engine in ("in-memory", "streaming"):
        yield (
            f"lazy, {engine}",
            partial(pl.collect_all, list(frame.lazy().outliers.outforest()), engine=engine),
        )


def forest_inputs(quick: bool) -> None:
    _by_size(
        "outforest by input",
        _forest_cases,
        [30] if quick else [30, 50_000, 500_000],
        quick,
        relative=True,
    )
    header("outforest by shape", "Rows", "Columns", "Time", "Per 1,000 cells")
    shapes = [(5000, 10), (5000, 30), (5000, 300), (5_000_000, 10), (100, 2000), (100, 20_000)]
    for n_rows, n_columns in [(100, 30)] if quick else shapes:
        frame = made_up(n_rows, n_columns).outliers.generate(0.01, seed=0)
        time = seconds(lambda frame=frame: tuple(frame.outliers.outforest()), quick)
        per_cell = time / n_rows / n_columns
        row(f"{n_rows:,}", f"{n_columns:,}", duration(time), duration(1000 * per_cell))


def _with_rules(frame: pl.DataFrame) -> pl.DataFrame:
    """Make three in each ten columns a sum, a product and a conversion, and spoil 2% of cells."""
    for first in range(0, frame.width - 9, 10):
        a, b, c, d = (frame[f"x{first + i}"].round(2) for i in (0, 1, 5, 6))
        derived = {first + 2: a + b, first + 7: c * d, first + 8: 1.8 * c + 32}
        frame = frame.with_columns(a, b, c, d, **{f"x{i}": values for i, values in derived.items()})
    return frame.outliers.generate(0.02, seed=0)


def rule_search(quick: bool) -> None:
    header("The search for exact rules", "Rows", "Columns", "Rules", "Search", "Share of a fit")
    shapes = [(100, 10), (1000, 10), (50_000, 10), (1000, 300), (1000, 2000), (100, 20_000)]
    for n_rows, n_columns in [(100, 10)] if quick else shapes:
        plain = made_up(n_rows, n_columns)
        for frame in [plain, _with_rules(plain)] if n_columns <= 2000 else [plain]:
            rows = Rows(frame.to_numpy().T, np.empty((0, n_rows), np.intp))
            columns = np.arange(n_columns)
            search = partial(
                find_rules, rows, np.arange(n_rows), frame.columns, n_columns, columns, []
            )
            time = seconds(search, quick)
            fit = seconds(partial(po.fit_outforest, frame, n_threads=1), quick)
            row(
                f"{n_rows:,}",
                f"{n_columns:,}",
                len(search().rules),
                duration(time),
                f"{time / fit:.1%}",
            )


def _call_cases(n: int) -> Iterator[Case]:
    frame = made_up(n).outliers.generate(0.01, seed=0)
    model, lof = po.fit_outforest(frame), po.fit_lof1d(frame, "x0")
    result = model.predict(frame)
    yield "`generate`", frame.outliers.generate
    yield "`fit_outforest`", partial(po.fit_outforest, frame)
    yield "`predict`", lambda: tuple(model.predict(frame))
    for engine in ("in-memory", "streaming"):
        yield (
            f"`predict`, lazy, {engine}",
            partial(pl.collect_all, list(model.predict(frame.lazy())), engine=engine),
        )
    yield "`check`", partial(model.check, frame)
    yield "`check`, lazy", partial(model.check, frame.lazy())
    yield "`predict` and `split`", lambda: model.predict(frame).split()
    yield "`apply_repairs`", partial(po.apply_repairs, frame, result.outliers)
    keyed = frame.with_row_index("id")
    by_key = partial(
        po.apply_repairs, repairs=model.predict(keyed, index="id").outliers, index="id"
    )
    yield "`apply_repairs`, lazy, by key", lambda: by_key(keyed.lazy()).collect()
    yield "`summary`", result.summary
    yield "`repr`", partial(repr, result)
    yield "`explain`", result.explain
    for what in ("counts", "scores", "fit", "cells"):
        yield f'`plot("{what}")`, to JSON', lambda what=what: result.plot(what).to_json()
    yield "`Lof1dModel.plot`, to JSON", lambda: lof.plot().to_json()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.write_parquet(folder / "data.parquet")
        yield "`clean_files`", partial(model.clean_files, folder / "data.parquet", folder / "out")
        for kind, fitted in (("forest", model), ("LOF", lof)):
            yield f"`save`, {kind}", partial(fitted.save, folder / kind)
            yield (
                f"`load` and one prediction, {kind}",
                lambda kind=kind: po.load(folder / kind).predict(frame[:1]),
            )


def calls(quick: bool) -> None:
    _by_size(
        "Other calls, on ten columns",
        _call_cases,
        [100] if quick else [1000, 100_000, 1_000_000],
        quick,
        relative=False,
    )
    alone, ours = (
        seconds(partial(subprocess.check_call, [sys.executable, "-c", f"import {modules}"]), quick)
        for modules in ("numpy, polars", "polars_outliers")
    )
    print(
        f"\nStart-up with the import: {duration(ours)}; NumPy and Polars alone: {duration(alone)}"
    )
