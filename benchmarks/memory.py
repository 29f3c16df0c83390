"""Peak memory, each case in a new process; and the rate of streaming beside that in memory."""

from __future__ import annotations

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import polars_outliers as po
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.tables import made_up

_ROWS_PER_PART = 500_000


def _watch(work: Callable[[], object]) -> tuple[int, int, float]:
    """Return the resident bytes before the work and at its peak, and its seconds."""
    process, done = psutil.Process(), threading.Event()
    readings = [process.memory_info().rss]

    def read() -> None:
        while not done.wait(0.005):
            readings.append(process.memory_info().rss)

    watcher, start = threading.Thread(target=read), time.perf_counter()
    watcher.start()
    try:
        work()
    finally:
        done.set()
        watcher.join()
    return readings[0], max(readings), time.perf_counter() - start


def _lof(n: int, decimals: int | None) -> tuple[int, int, float]:
    values = np.random.default_rng(0).random(n)
    frame = pl.DataFrame({"x": values if decimals is None else values.round(decimals)})
    return _watch(lambda: frame.outliers.lof1d("x"))


def _stream(folder: Path, what: str) -> tuple[int, int, float]:
    data = pl.scan_parquet(folder / "data.parquet")
    if what == "fit_outforest":
        return _watch(lambda: po.fit_outforest(data))
    model = po.load(folder / "model")
    if what == "check":
        return _watch(lambda: model.check(data))
    if what == "clean_files":
        return _watch(lambda: model.clean_files(folder / "data.parquet", folder / "out"))
    return _watch(lambda: model.predict(data).cleaned.sink_parquet(folder / "out.parquet"))


def _alone(function: Callable, *arguments: object) -> tuple:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def run(quick: bool) -> None:
    n = 10_000 if quick else 10_000_000
    header(f"Extra memory of lof1d at {n:,} values", "Values", "Bytes a row")
    for label, decimals in (("random floats", None), ("seven decimals, some repeated", 7)):
        before, peak, _ = _alone(_lof, n, decimals)
        row(label, round((peak - before) / n))

    header(
        "Lazy calls on a Parquet file of five columns, each in a new process. `predict` streams "
        "`cleaned` to another file.",
        *("Call", "Rows", "Peak memory", "Time", "Time / that of `predict`"),
    )
    with tempfile.TemporaryDirectory() as name:
        folder, part = Path(name), made_up(1000 if quick else _ROWS_PER_PART, 5)
        model = po.fit_outforest(part)
        model.save(folder / "model")
        for n_parts in (1,) if quick else (60, 6):
            pl.concat([part.lazy()] * n_parts).sink_parquet(folder / "data.parquet")
            calls = ("predict", "check", "clean_files", "fit_outforest")
            runs = [_alone(_stream, folder, what) for what in calls]
            for what, (_, peak, elapsed) in zip(calls, runs, strict=True):
                size, memory = f"{n_parts * part.height:,}", f"{peak / 1e6:.0f} MB"
                row(f"`{what}`", size, memory, duration(elapsed), ratio(elapsed, runs[0][2]))

        header(
            f"`predict` on {n_parts * part.height:,} rows, from file to file",
            "Model",
            "In memory",
            "Streaming",
            "Streaming's share of the rate",
        )
        source, target = folder / "data.parquet", folder / "out.parquet"
        for label, apply in (
            ("outforest", lambda f: model.predict(f).cleaned),
            ("lof1d", po.fit_lof1d(part, "x0").predict),
        ):
            eager = seconds(
                lambda apply=apply: apply(pl.read_parquet(source)).write_parquet(target), quick
            )
            lazy = seconds(
                lambda apply=apply: apply(pl.scan_parquet(source)).sink_parquet(target), quick
            )
            row(label, duration(eager), duration(lazy), f"{eager / lazy:.0%}")


def _levels(n_levels: int, width: int) -> tuple[int, float, int]:
    """Clean lone random words, beside as many cells of a few common ones, and one long cell."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (n_levels, 10), np.uint8)
    words = pl.Series(letters.view("S10").ravel()).cast(pl.String)
    common = words.gather(rng.integers(max(n_levels // 100, 10), size=n_levels))
    frame = pl.DataFrame({"word": pl.concat([words, common, pl.Series(["x" * width])])})
    po.outforest(words.gather([0, 1] * 50 + [2]).to_frame("word"))  # imports are not to count
    results, start = [], time.process_time()
    before, peak, _ = _watch(lambda: results.append(po.outforest(frame)))
    results[0].cleaned  # noqa: B018
    spent = time.process_time() - start
    with tempfile.TemporaryDirectory() as folder:
        results[0].model.save(path := Path(folder) / "model")
        return peak - before, spent, path.stat().st_size


def levels(quick: bool) -> None:
    header("A column of text", "Distinct strings", "Longest", "CPU time", "Extra MB", "Model, MB")
    for n, width in [(1000, 10), (100_000, 10), (1_000_000, 10), (1000, 10**6)][
        : 1 if quick else 4
    ]:
        extra, spent, size = _alone(_levels, n, width)
        row(f"{n:,}", f"{width:,}", duration(spent), f"{extra / 1e6:.0f}", f"{size / 1e6:.1f}")
