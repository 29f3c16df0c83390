"""Cleaning one Parquet file: find its outliers as `predict` does, then copy it with the repairs."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from polars_outliers._atomic import draft_in, publish, settle
from polars_outliers._forest.check.verdict import BatchError, Verdict
from polars_outliers._forest.columns.decimals import as_typed
from polars_outliers._forest.files.orphans import ORIGIN_KEY, origin_of
from polars_outliers._forest.files.outputs import (
    FOLDERS,
    MARK_KEY,
    STAGING,
    access_for,
    mark_for,
    notes_in,
    require_own,
)
from polars_outliers._forest.files.sources import (
    USE_A_SINK,
    Partitions,
    Source,
    is_parquet,
    partition_texts,
)
from polars_outliers._frames import Frame, MissingColumnError, listed
from polars_outliers._types import from_texts

_STAMP_KEY, _ROWS_KEY = "polars_outliers.stamp", "polars_outliers.rows"
_MAX_EAGER_ROWS = 50_000  # below it, planning a lazy query takes a good part of the time


class FileReport(NamedTuple):
    """How one file went."""

    rows: int | None
    outliers: int | None
    status: str
    reason: str | None = None
    reused: bool = False

    @classmethod
    def failure(cls, error: BaseException) -> FileReport:
        """Report an error: in the status by its first line, and in the reason in full."""
        first_line = str(error).partition("\n")[0]
        return cls(
            None, None, f"failed: {type(error).__name__}: {first_line}", str(error) or repr(error)
        )


@dataclass(frozen=True)
class Cleaner:
    """What is done to every file of a call.

    Given a frame and its partition keys, `find` returns its `outliers`, and `check` its verdict.
    `settings` differs if the model or an option does.
    """

    find: Callable[[Frame, Collection[str]], Frame]
    check: Callable[[Frame, Collection[str]], Verdict] | None
    settings: str
    sources: Sequence[Source]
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
        targets = [self.output_dir / kind / source.name for kind in FOLDERS]
        have_outputs = [require_own(target, source) for target in targets]
        status = source.real.stat()
        if not status.st_size:
            if source.is_named or any(have_outputs) or not self._has_rows():
                raise ValueError("it has no bytes")
            return FileReport(None, None, "skipped", "it has no bytes")
        if not is_parquet(source.real):
            raise ValueError(f"it is not Parquet; {USE_A_SINK}")
        access = access_for(source, self.output_dir)
        keys = pl.select(self.partitions.of(source).values())
        task = self.settings, _version(status), status.st_ctime_ns, access, keys.schema, keys.rows()
        notes = notes_in(targets[0])
        if all(have_outputs) and notes.get(_STAMP_KEY) == _stamp(task, targets[1].stat()):
            n_rows, n_outliers = map(int, notes[_ROWS_KEY].split())
            return FileReport(n_rows, n_outliers, "ok", reused=True)
        mark, staging = {MARK_KEY: mark_for(source)}, self.output_dir / STAGING
        with draft_in(staging) as outliers_draft, draft_in(staging) as cleaned_draft:
            with _scanning(source.real, staging) as data:
                n_rows = data.select(pl.len()).collect().item()
                try:
                    outliers = self._find(source, data, n_rows)
                except BatchError as error:
                    return FileReport(n_rows, None, "rejected", str(error))
                repairs = _repairs(outliers, data.collect_schema())
            rewrite(source.real, cleaned_draft, repairs, mark)
            if _version(source.real.stat()) != _version(status):
                raise OSError("it changed while it was being cleaned")
            notes = {
                ORIGIN_KEY: origin_of(source),
                _STAMP_KEY: _stamp(task, settle(cleaned_draft)),
                _ROWS_KEY: f"{n_rows} {outliers.height}",
            }
            outliers.write_parquet(outliers_draft, metadata=mark | notes)
            for draft, target in zip((outliers_draft, cleaned_draft), targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                try:
                    publish(draft, target, access, overwrite=require_own(target, source))
                except FileExistsError:  # another call has just written it
                    require_own(target, source)
        return FileReport(n_rows, outliers.height, "ok")

    def _find(self, source: Source, data: pl.LazyFrame, n_rows: int) -> pl.DataFrame:
        """Check a file, if that is asked for, and return its `outliers`."""
        stored = data.collect_schema()
        absent = {k: value for k, value in self.partitions.of(source).items() if k not in stored}
        data = data.with_columns(absent.values())
        keys = {*absent, *partition_texts(source.name)}
        if self.check and (n_rows or not self._has_rows()):
            self.check(data, keys).raise_if_failed()
        found = self.find(data.collect() if n_rows <= _MAX_EAGER_ROWS else data, keys)
        return found.lazy().collect(engine="streaming")

    def _has_rows(self) -> bool:
        """Tell whether any file has. Writers leave empty parts, but an empty load is a fault."""
        from polars_outliers._forest.files.rewrite import has_rows

        return any(has_rows(source.real) for source in self.sources)


@contextmanager
def _scanning(file: Path, staging: Path) -> Iterator[pl.LazyFrame]:
    """Scan a file, or else a copy of the columns that Polars can read."""
    from polars_outliers._forest.files.rewrite import copy_without, unreadable_columns

    scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)
    if not (names := unreadable_columns(file)):
        yield scan(file)
        return
    with draft_in(staging) as copy:
        copy_without(file, copy, names)
        try:
            yield scan(copy.name)
        except MissingColumnError as error:
            raise ValueError(f"{error}; Polars cannot read the type of {listed(names)}") from None


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _stamp(task: object, cleaned: os.stat_result) -> str:
    """Tie a task to the cleaned file that came of it, which a crash or a user may have replaced."""
    return hashlib.sha256(repr((task, _version(cleaned))).encode()).hexdigest()


def _repairs(outliers: pl.DataFrame, schema: pl.Schema) -> dict[str, pl.DataFrame]:
    repairs = {}
    made = outliers.filter("repaired").sort("row")
    for (name,), cells in made.partition_by("col", as_dict=True).items():
        if schema[name].is_numeric():
            values = as_typed(cells["replacement"].to_numpy(), schema[name])
        else:
            values = from_texts(cells["suggested_text"], schema[name])
        repairs[name] = pl.DataFrame({"row": cells["row"], "value": values})
    return repairs
