"""Every public call at three sizes, beside its peer or floor; then inputs of many shapes."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl

import polars_outliers as po
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.tables import made_up
from polars_outliers._forest.columns.encoding import Encoding, NumberFeature
from polars_outliers._forest.columns.matrix import Rows
from polars_outliers._forest.evidence.rules.discovery.search import find_rules
from polars_outliers._forest.parameters import MAX_TRAIN_ROWS

Case = tuple[str, Callable[[], object]]
Pair = tuple[Case, Case]  # a call, and its peer or floor
x = pl.col("x")
_SMALL_FILE_ROWS, _N_LARGE_FILES = 2500, 2


def _dirty(n: int, seed: int) -> pl.DataFrame:
    return made_up(n, seed=seed).outliers.generate(0.01, seed=seed)


def _fitting_pairs(frame: pl.DataFrame) -> Iterator[Pair]:
    def case(label: str, data: pl.DataFrame = frame, **options: str) -> Case:
        return label, lambda: tuple(data.outliers.outforest(frame.columns, **options))

    default = case("`outforest`")
    yield default, case("classic", method="classic")
    yield ("`outforest`, default repair", default[1]), case('`replace="no"`', replace="no")
    number = pl.int_range(frame.height)
    series = frame.with_columns(at=number % 100, sensor=number // 100)
    yield case("`outforest`, `order_by`", series, order_by="at", by="sensor"), default
    ruled = _with_rules(made_up(frame.height), 0.01)
    yield case("`outforest`, three exact rules", ruled), default
    yield ("the rule search alone", _search(ruled)), default


def _mixed(n: int, seed: int) -> pl.DataFrame:
    """Add to five numbers a label and a date that follow them, a code with typos, and a flag."""
    rng, frame = np.random.default_rng(seed), _dirty(n, seed)[:, :5]
    towns = pl.Series(["Aberdeen", "Brighton", "Coventry", "Doncaster", "Coventyr"])
    return frame.with_columns(
        grade=pl.col("x0").qcut(3, labels=["low", "mid", "top"]).cast(pl.String),
        town=towns.gather(rng.choice(5, n, p=[0.3, 0.3, 0.3, 0.099, 0.001])),
        day=(19_000 + 200 * pl.col("x2")).cast(pl.Int32).cast(pl.Date),
        is_paid=rng.random(n) < 0.8,
    )


def _mixed_pairs(n: int, folder: Path) -> Iterator[Pair]:
    frame, past, alone = _mixed(n, 1), _mixed(n, 2), {"skip": ~pl.selectors.numeric()}
    fits = [partial(_outputs, po.outforest, frame, **options) for options in ({}, alone)]
    yield ("`outforest`, with text and dates", fits[0]), ("numbers alone", fits[1])
    bounded = partial(fits[1], bounds={"x1": (0, None)})
    yield ("`outforest`, `bounds`", bounded), ("numbers alone", fits[1])
    model, of_numbers = (po.fit_outforest(past, index="day", **o) for o in ({}, alone))
    predict = "`predict`, with text and dates", partial(_outputs, model.predict, frame)
    yield predict, ("`predict`, numbers alone", partial(_outputs, of_numbers.predict, frame))
    yield ("`predict` and `row_scores`", lambda: model.predict(frame).row_scores), predict
    period = frame["day"].min(), frame["day"].max()
    yield ("`check`, `period`", partial(model.check, frame, period=period)), predict
    result, book = model.predict(frame, index=[]), folder / "review.xlsx"
    plain = "Polars' `write_excel`", partial(result.outliers.write_excel, folder / "plain.xlsx")
    yield ("`write_review`", partial(result.write_review, book)), plain
    read = "Polars' `read_excel`", partial(pl.read_excel, book)
    yield ("`apply_review`", partial(po.apply_review, frame, book)), read


def _outputs(call: Callable, frame: pl.DataFrame, **options: object) -> tuple:
    return tuple(call(frame, **options))


def _model_pairs(frame: pl.DataFrame, model: po.OutForestModel) -> Iterator[Pair]:
    def stream(plans: object) -> object:
        return pl.collect_all(list(plans), engine="streaming")

    eager = "`predict`", lambda: tuple(model.predict(frame))
    lazy = "`predict`, lazy", lambda: stream(model.predict(frame.lazy()))
    yield lazy, eager
    yield ("`check`", partial(model.check, frame)), eager
    yield ("`check`, lazy", partial(model.check, frame.lazy())), lazy
    yield ("`predict` and `split`", lambda: model.predict(frame).split()), eager
    yield ("`predict` and `split`, lazy", lambda: stream(model.predict(frame.lazy()).split())), lazy


def _repair_pairs(frame: pl.DataFrame, model: po.OutForestModel) -> Iterator[Pair]:
    keyed = frame.with_row_index("id")
    repairs = model.predict(keyed, index="id").outliers
    shuffled = keyed.sample(fraction=1, shuffle=True, seed=0)

    def scatter() -> pl.DataFrame:
        return frame.with_columns(
            frame[name].clone().scatter(own["row"], own["suggested"])
            for (name,), own in repairs.group_by("col")
        )

    def update() -> pl.DataFrame:
        return shuffled.update(repairs.pivot("col", index="id", values="suggested"), on="id")

    by_key = partial(po.apply_repairs, repairs=repairs, index="id")
    joined = "Polars' `update`, unverified", update
    by_row = "`apply_repairs`", partial(po.apply_repairs, frame, repairs)
    yield by_row, ("Polars' `scatter`, unverified", scatter)
    yield ("`apply_repairs`, by key", partial(by_key, shuffled)), joined
    yield ("`apply_repairs`, by key, lazy", lambda: by_key(shuffled.lazy()).collect()), joined


def _file_pairs(frame: pl.DataFrame, model: po.OutForestModel, folder: Path) -> Iterator[Pair]:
    def sink_each(source: Path) -> None:
        for path in source.iterdir():
            model.predict(pl.scan_parquet(path)).cleaned.sink_parquet(folder / "sunk.parquet")

    def clean_anew(source: Path, check: bool = False) -> None:
        """Use a new folder, as a rerun would reuse the outputs."""
        with tempfile.TemporaryDirectory(dir=folder) as output:
            model.clean_files(source, output, check=check, progress=False)

    for label, n_rows in (
        (f"files of {_SMALL_FILE_ROWS:,} rows", _SMALL_FILE_ROWS),
        (f"{_N_LARGE_FILES} files", frame.height // _N_LARGE_FILES),
    ):
        source = Path(tempfile.mkdtemp(dir=folder))
        for number, part in enumerate(frame.iter_slices(n_rows)):
            part.write_parquet(source / f"{number}.parquet")
        clean = partial(clean_anew, source)
        sinks = "`predict` and a sink for each", partial(sink_each, source)
        yield (f"`clean_files`, {label}", clean), sinks
    yield (f"`clean_files`, {label}, `check=True`", partial(clean, check=True)), sinks


def _group_pairs(frame: pl.DataFrame) -> Iterator[Pair]:
    groups = np.random.default_rng(0).permutation(frame.height) // 100
    frame = frame.select(x="x0", g=groups)
    by = "`by`", partial(frame.select, x.outliers.lof1d(by="g"))
    over = partial(frame.select, x.outliers.lof1d().over("g"))
    yield ("`lof1d` under `over`, groups of 100", over), by
    yield ("`lof1d` in `agg`, the same", partial(frame.group_by("g").agg, x.outliers.lof1d())), by


def _distances(n: int, quick: bool) -> dict[tuple[str, str], tuple[float, float]]:
    """Return the seconds of each call and of its peer, by their labels."""
    frame, model = _dirty(n, 1), po.fit_outforest(_dirty(n, 2))
    timed = cache(partial(seconds, quick=quick))  # many calls share a peer
    with tempfile.TemporaryDirectory() as folder:
        pairs = chain(
            _fitting_pairs(frame),
            _model_pairs(frame, model),
            _repair_pairs(frame, model),
            _file_pairs(frame, model, Path(folder)),
            _group_pairs(frame),
            _mixed_pairs(n, Path(folder)),
        )
        return {(call[0], peer[0]): (timed(call[1]), timed(peer[1])) for call, peer in pairs}


def ranking(quick: bool) -> None:
    sizes = [200] if quick else [1000, 50_000, 500_000]
    times = [_distances(n, quick) for n in sizes]
    header(
        "Calls on ten made-up columns with 1% of cells wrong. In brackets, the time over that of "
        "the peer or floor; the call that is furthest from it, at the largest size, comes first.",
        *("Call", "Beside", *(f"{n:,} rows" for n in sizes)),
    )
    for labels in sorted(times[-1], key=lambda labels: -np.divide(*times[-1][labels])):
        row(*labels, *(f"{duration(t[labels][0])} ({ratio(*t[labels])})" for t in times))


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
    _by_size(
        "`lof1d` by input and interface; ratios are to the first row",
        _lof_cases,
        sizes,
        quick,
        relative=True,
    )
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
        "`outforest` on made-up tables; ratios are to the first row",
        _forest_cases,
        [30] if quick else [30, 50_000, 500_000],
        quick,
        relative=True,
    )
    header(
        "`outforest` by shape, with 1% of cells wrong", "Rows", "Columns", "Time", "Per 1,000 cells"
    )
    shapes = [(5000, 10), (5000, 30), (5000, 300), (5_000_000, 10), (100, 2000), (100, 20_000)]
    for n_rows, n_columns in [(100, 30)] if quick else shapes:
        frame = made_up(n_rows, n_columns).outliers.generate(0.01, seed=0)
        time = seconds(lambda frame=frame: tuple(frame.outliers.outforest()), quick)
        per_cell = time / n_rows / n_columns
        row(f"{n_rows:,}", f"{n_columns:,}", duration(time), duration(1000 * per_cell))


def _with_rules(frame: pl.DataFrame, share: float = 0.02) -> pl.DataFrame:
    """Make three in each ten columns a sum, a product and a conversion, and spoil some cells."""
    for first in range(0, frame.width - 9, 10):
        a, b, c, d = (frame[f"x{first + i}"].round(2) for i in (0, 1, 5, 6))
        derived = {first + 2: a + b, first + 7: c * d, first + 8: 1.8 * c + 32}
        frame = frame.with_columns(a, b, c, d, **{f"x{i}": values for i, values in derived.items()})
    return frame.outliers.generate(share, seed=0)


def _search(frame: pl.DataFrame) -> partial:
    """Return the search for rules alone, on as many rows as a fit would give it."""
    frame = frame.head(MAX_TRAIN_ROWS)
    rows = Rows(frame.to_numpy().T, np.empty((0, frame.height), np.intp))
    features = [NumberFeature(name, "numbers", None) for name in frame.columns]
    return partial(find_rules, rows, np.arange(frame.height), Encoding(features, [], frame.width))


def rule_search(quick: bool) -> None:
    header(
        "The search for exact rules in made-up tables, beside a whole fit on one thread. "
        "Where there are rules, 2% of cells are wrong.",
        "Rows",
        "Columns",
        "Rules",
        "Search",
        "Share of a fit",
    )
    shapes = [(100, 10), (1000, 10), (50_000, 10), (1000, 100), (100, 1000)]
    for n_rows, n_columns in [(100, 10)] if quick else shapes:
        plain = made_up(n_rows, n_columns)
        for frame in (plain, _with_rules(plain)):
            search = _search(frame)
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
    frame = _dirty(n, 0)
    model, lof = po.fit_outforest(frame), po.fit_lof1d(frame, "x0")
    result = model.predict(frame)
    yield "`generate`", frame.outliers.generate
    yield "`fit_outforest`", partial(po.fit_outforest, frame)
    yield "`predict`", lambda: tuple(model.predict(frame))
    yield "`summary`", result.summary
    yield "`repr`", partial(repr, result)
    yield "`explain`", result.explain
    for what in ("counts", "scores", "fit", "cells"):
        yield f'`plot("{what}")`, to JSON', lambda what=what: result.plot(what).to_json()
    yield "`Lof1dModel.plot`, to JSON", lambda: lof.plot().to_json()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for kind, fitted in (("forest", model), ("LOF", lof)):
            yield f"`save`, {kind}", partial(fitted.save, folder / kind)
            yield (
                f"`load` and one prediction, {kind}",
                lambda kind=kind: po.load(folder / kind).predict(frame[:1]),
            )


def calls(quick: bool) -> None:
    _by_size(
        "Other calls, on ten made-up columns with 1% of cells wrong",
        _call_cases,
        [100] if quick else [1000, 50_000, 500_000],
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
