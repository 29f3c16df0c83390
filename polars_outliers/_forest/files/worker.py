"""Cleaning one Parquet file: find its outliers as `predict` does, then copy it with the repairs."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers._atomic import draft_in, publish
from polars_outliers._forest.check.verdict import BatchError, Verdict
from polars_outliers._forest.files.outputs import (
    FOLDERS,
    MARK_KEY,
    STAGING,
    access_for,
    mark_for,
    require_own,
)
from polars_outliers._forest.files.sources import (
    USE_A_SINK,
    Partitions,
    Source,
    is_parquet,
    partition_texts,
)
from polars_outliers._frames import Frame

_MAX_EAGER_ROWS = 50_000  # below it, planning a lazy query takes a good part of the time


class FileReport(NamedTuple):
    """How one file went. `causes` says why it was rejected."""

    rows: int | None
    outliers: int | None
    status: str
    causes: str = ""

    @classmethod
    def failure(cls, error: BaseException) -> FileReport:
        """Report an error by its first line."""
        first_line = str(error).partition("\n")[0]
        return cls(None, None, f"failed: {type(error).__name__}: {first_line}")


@dataclass(frozen=True)
class Cleaner:
    """What is done to every file of a call.

    Given a frame and its partition keys, `find` returns its `outliers`, and `check` its verdict.
    """

    find: Callable[[Frame, Collection[str]], Frame]
    check: Callable[[Frame, Collection[str]], Verdict] | None
    partitions: Partitions
    output_dir: Path

    def __call__(self, source: Source) -> FileReport:
        """Write both outputs of a file, or report why not."""
        try:
            return self._clean(source)
        except (Exception, pl.exceptions.PanicException) as error:
            return FileReport.failure(error)

    def _clean(self, source: Source) -> FileReport:
        from polars_outliers._forest.files.rewrite import rewrite  # PyArrow is slow to import

        if not source.real.is_file():
            raise FileNotFoundError("no such file, or no Parquet file in it")
        if not is_parquet(source.real):
            raise ValueError(f"it is not Parquet; {USE_A_SINK}")
        targets = [self.output_dir / kind / source.name for kind in FOLDERS]
        for target in targets:
            require_own(target, source)
        version, mark = _version(source.real), {MARK_KEY: mark_for(source)}
        staging = self.output_dir / STAGING
        with draft_in(staging) as outliers_draft, draft_in(staging) as cleaned_draft:
            data = pl.scan_parquet(source.real, glob=False, hive_partitioning=False)
            n_rows, stored = data.select(pl.len()).collect().item(), data.collect_schema()
            absent = {
                k: value for k, value in self.partitions.of(source).items() if k not in stored
            }
            data = data.with_columns(absent.values())
            keys = {*absent, *partition_texts(source.name)}
            try:
                if self.check:
                    self.check(data, keys).raise_if_failed()
            except BatchError as error:
                return FileReport(n_rows, None, "rejected", str(error))
            found = self.find(data.collect() if n_rows <= _MAX_EAGER_ROWS else data, keys)
            outliers = found.lazy().collect(engine="streaming")
            outliers.write_parquet(outliers_draft, metadata=mark)
            rewrite(source.real, cleaned_draft, _repairs(outliers), mark)
            if _version(source.real) != version:
                raise OSError("it changed while it was being cleaned")
            access = access_for(source, self.output_dir)
            for draft, target in zip((outliers_draft, cleaned_draft), targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                try:
                    publish(draft, target, access, overwrite=require_own(target, source))
                except FileExistsError:  # another call has just written it
                    require_own(target, source)
        return FileReport(n_rows, outliers.height, "ok")


def _version(file: Path) -> tuple[int, int, int]:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _repairs(outliers: pl.DataFrame) -> dict[str, pl.DataFrame]:
    cells = outliers.filter("repaired").select("col", "row", "replacement").sort("row")
    return {name: own for (name,), own in cells.partition_by("col", as_dict=True).items()}
