"""Speed beside scikit-learn and R's ranger, in the same run."""

from __future__ import annotations

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import xgboost
from sklearn.neighbors import LocalOutlierFactor

import polars_outliers as po
from benchmarks.measure import duration, header, ratio, row, seconds
from benchmarks.tables import made_up, real


def lof(quick: bool) -> None:
    rng, n = np.random.default_rng(0), 20_000 if quick else 1_000_000
    header(
        "lof1d on unsorted floats", "Work", "Ours", "scikit-learn", "Faster by", "Ours / np.argsort"
    )

    def report(work: str, values: np.ndarray, ours: partial, peer: partial | None) -> None:
        time, floor = seconds(ours, quick), seconds(values.argsort, quick)
        peer_time = peer and seconds(peer, quick)
        compared = (duration(peer_time), ratio(peer_time, time)) if peer_time else ("", "")
        row(work, duration(time), *compared, ratio(time, floor))

    for size, k in ((10_000, 100), (n, 20), (n, 100), (n, 10_000)):
        values = rng.random(size)
        # At k = 10,000 scikit-learn would need 160 GB.
        peer = partial(LocalOutlierFactor(k, n_jobs=-1).fit, values[:, None]) if k <= 100 else None
        report(
            f"{size:,} values, k = {k:,}",
            values,
            partial(pl.DataFrame({"x": values}).outliers.lof1d, "x", k),
            peer,
        )

    frame = pl.DataFrame({"x": values, "g": rng.permutation(n) // 100})
    parts = [part.select("x").to_numpy() for part in frame.partition_by("g")]
    # On 100 values, threads only slow scikit-learn down.
    loop = partial(lambda: [LocalOutlierFactor(20).fit(part) for part in parts])
    by = partial(frame.outliers.lof1d, "x", 20, by="g")
    report(f"{n // 100:,} groups of 100, k = 20", values, by, loop)

    new = pl.DataFrame({"x": rng.random(n)})
    model = po.fit_lof1d(frame[: n // 10], "x", 20)
    novelty = LocalOutlierFactor(20, novelty=True, n_jobs=-1).fit(values[: n // 10, None])
    peer = partial(novelty.score_samples, new.to_numpy())
    report(
        f"`predict`, {n:,} new values against {n // 10:,}",
        values,
        partial(model.predict, new),
        peer,
    )

    header(f"`over` against `by`, {n // 100:,} groups of 100", "Engine", "`by`", "`over`", "Ratio")
    outliers = pl.col("x").outliers
    for engine in ("in-memory", "streaming"):
        by_time, over_time = (
            seconds(partial(frame.lazy().select(scores).collect, engine=engine), quick)
            for scores in (outliers.lof1d(by="g"), outliers.lof1d().over("g"))
        )
        row(engine, duration(by_time), duration(over_time), ratio(over_time, by_time))


def ranger_seconds(frame: pl.DataFrame) -> list[float] | None:
    """Return ranger's time to fit and to predict, or None without R or ranger."""
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(ranger)"], capture_output=True).returncode
    ):
        return None
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder) / "table.csv")
        script, threads = Path(__file__).with_name("ranger.R"), str(pl.thread_pool_size())
        return [
            float(word)
            for word in subprocess.check_output(["Rscript", script, path, threads]).split()
        ]


def forest(quick: bool) -> None:
    header(
        "outforest beside a ranger forest per column",
        "Table",
        "Call",
        "Ours",
        "ranger",
        "Faster by",
    )
    alone = {"skip": ~pl.selectors.numeric()}  # as the peer does
    for name in ("concrete",) if quick else ("concrete", "produc", "cps", "diamonds"):
        frame = real(name).head(100 if quick else 10**9).outliers.generate(0.02, seed=0)
        peer, model = ranger_seconds(frame), po.fit_outforest(frame, **alone)
        for call, work, peer_index in (
            ("robust", lambda frame=frame: tuple(po.outforest(frame, **alone)), 0),
            ("classic", lambda frame=frame: tuple(po.outforest(frame, method="classic")), 0),
            ("`predict`", lambda frame=frame, model=model: tuple(model.predict(frame)), 1),
        ):
            time = seconds(work, quick)
            compared = (
                (duration(peer[peer_index]), ratio(peer[peer_index], time))
                if peer
                else ("skipped: needs R with ranger", "")
            )
            row(f"{name}, {frame.height:,} rows", call, duration(time), *compared)

    header(
        "One row against a ten-column model",
        "Row",
        "Ours",
        "Ten `inplace_predict` calls",
        "Ours / those",
    )
    frame = made_up(500 if quick else 20_000)
    model, values = po.fit_outforest(frame), frame.to_numpy()
    booster = xgboost.train(
        {"num_parallel_tree": 10, "nthread": 1}, xgboost.DMatrix(values[:, 1:], values[:, 0]), 1
    )
    one = np.ascontiguousarray(values[:1, 1:], np.float32)
    floor = seconds(lambda: [booster.inplace_predict(one) for _ in range(10)], quick)
    for label, new in (
        ("clean", frame[:1]),
        ("with a wrong cell", frame[:1].with_columns(pl.col("x0") + 2)),
    ):
        time = seconds(lambda new=new: tuple(model.predict(new)), quick)
        row(label, duration(time), duration(floor), ratio(time, floor))
