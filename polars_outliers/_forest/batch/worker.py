"""Cleaning one Parquet file, in whatever process the executor chose."""

from __future__ import annotations

import hashlib
import os
import pickle
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers._atomic import atomic_path

Predict = Callable[[pl.LazyFrame], Iterable[pl.LazyFrame]]  # yields `outliers` and `cleaned`

FOLDERS = ("cleaned", "outliers")
STAGING = ".incomplete"

_SOURCE_KEY = "polars_outliers.source"
_IMPORTING_PROCESS = os.getpid()


@dataclass(frozen=True)
class FileJob:
    """One file's work."""

    predict: Predict = field(repr=False)
    source: Path
    output_dir: Path
    name: str
    # Dask takes equal arguments for the same task, and would not run it again.
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex)


class FileReport(NamedTuple):
    """How one file went."""

    rows: int | None
    outliers: int | None
    status: str

    @classmethod
    def failure(cls, error: BaseException) -> FileReport:
        """Report an error by its first line."""
        return cls(
            None, None, f"failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        )


def fingerprint(path: Path | str) -> str:
    """Return a short stand-in for a path, which does not give the path away."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def clean_file(job: FileJob) -> FileReport:
    """Write both outputs of a file, or report why not."""
    try:
        return _clean(job) if os.getpid() == _IMPORTING_PROCESS else _clean_in_new_process(job)
    except (Exception, pl.exceptions.PanicException) as error:
        return FileReport.failure(error)


def _clean(job: FileJob) -> FileReport:
    if not job.source.is_file():
        raise FileNotFoundError("no such file")
    origin = {_SOURCE_KEY: fingerprint(job.source.resolve())}
    cleaned, outliers = (job.output_dir / folder / job.name for folder in FOLDERS)
    if _origin_of(cleaned) not in (None, origin[_SOURCE_KEY]):
        raise FileExistsError(
            f"cleaned/{job.name} came from another file of that name; pass both in one call, "
            "remove it, or choose another `output_dir`"
        )
    staging, prefix = job.output_dir / STAGING, fingerprint(job.name)
    staging.mkdir(exist_ok=True)
    for abandoned in staging.glob(f"{prefix}*"):
        abandoned.unlink(missing_ok=True)
    data = pl.scan_parquet(job.source, glob=False, hive_partitioning=False)
    found, repaired = job.predict(data)
    # The cleaned file is put in place last, so its presence means that both are there.
    with (
        atomic_path(cleaned, staging, prefix) as cleaned_draft,
        atomic_path(outliers, staging, prefix) as outliers_draft,
    ):
        drafts = (cleaned_draft, outliers_draft)
        sinks = [
            f.sink_parquet(d, metadata=origin, lazy=True)
            for f, d in zip((repaired, found), drafts, strict=True)
        ]
        pl.collect_all(sinks, engine="streaming")
        n_rows, n_outliers = (
            pl.scan_parquet(d, glob=False).select(pl.len()).collect().item() for d in drafts
        )
    return FileReport(n_rows, n_outliers, "ok")


def _origin_of(output: Path) -> str | None:
    try:
        with output.open("rb") as file:
            return pl.read_parquet_metadata(file).get(_SOURCE_KEY)
    except (OSError, pl.exceptions.PolarsError):
        return None


def _clean_in_new_process(job: FileJob) -> FileReport:
    """Polars hangs in a forked process, which is what `ProcessPoolExecutor` makes on Linux."""
    program = (
        "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
        f"from {__name__} import clean_file;"
        "pickle.dump(clean_file(pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    sent = pickle.dumps(sys.path) + pickle.dumps(job)
    ended = subprocess.run([sys.executable, "-c", program], input=sent, stdout=subprocess.PIPE)
    if ended.returncode:
        raise ChildProcessError(f"the worker ended with status {ended.returncode}")
    return FileReport(*pickle.loads(ended.stdout))
