"""`clean_files` on many small files and on a few large ones, beside a copy and `predict`."""

from __future__ import annotations

import shutil
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

import polars_outliers as po
from benchmarks.measure import duration, header, row, seconds
from benchmarks.tables import made_up

_COLUMNS = 5


def _each(transform, source: Path, target: Path) -> None:
    for path in source.iterdir():
        transform(pl.scan_parquet(path)).sink_parquet(target / path.name)


def run(quick: bool) -> None:
    model = po.fit_outforest(made_up(1000 if quick else 50_000, _COLUMNS))
    header(
        f"Parquet files of {_COLUMNS} columns, one after another",
        *("Files", "Rows in each", "Copy by Polars", "`predict` and a sink"),
        *("`clean_files`", "With `check=True`"),
    )
    for n_files, n_rows in [(3, 200)] if quick else [(500, 1000), (3, 1_000_000)]:
        with tempfile.TemporaryDirectory() as name:
            source, plain, out = (Path(name) / part for part in ("in", "plain", "out"))
            source.mkdir()
            plain.mkdir()
            made_up(n_rows, _COLUMNS).write_parquet(source / "0.parquet")
            for number in range(1, n_files):
                shutil.copy(source / "0.parquet", source / f"{number}.parquet")
            calls = (
                partial(_each, lambda data: data, source, plain),
                partial(_each, lambda data: model.predict(data).cleaned, source, plain),
                partial(model.clean_files, source, out, progress=False),
                partial(model.clean_files, source, out, check=True, progress=False),
            )
            row(n_files, f"{n_rows:,}", *(duration(seconds(call, quick)) for call in calls))
