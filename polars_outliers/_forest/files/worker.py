"""Cleaning one Parquet file: find its outliers as `predict` does, then copy it with the repairs."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from polars_outliers._atomic import draft_in, publish, settle
from polars_outliers._forest.check.verdict import BatchError, Verdict
from polars_outliers._forest.columns.decimals import as_typed
from polars_outliers._forest.files import outputs, rewrite, sources
from polars_outliers._forest.files.orphans import ORIGIN_KEY, origin_of
from polars_outliers._forest.files.sources import SourceFile, partition_texts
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
    def of(cls, error: BaseException) -> Self:
        """Report an error: in the status by its first line, and in the reason in full."""
        status = f"failed: {type(error).__name__}: {error}".partition("\n")[0]
        return cls(None, None, status, str(error) or repr(error))


@dataclass(frozen=True)
class Cleaner:
    """What is done to every file of a call.

    Given a frame and its partition keys, `predict` returns its result, and `check` its verdict.
    `settings` differs if the model or an option does.
    """

    predict: Callable[[Frame, Collection[str]], Any]
    check: Callable[[Frame, Collection[str]], Verdict] | None
    settings: str
    text_columns: Collection[str]
    sources: Sequence[SourceFile]
    output_dir: Path

    def __call__(self, source: SourceFile) -> FileReport:
        """Write both outputs of a file, or report why not."""
        try:
            return self._clean(source)
        except (Exception, pl.exceptions.PanicException) as error:
            return FileReport.of(error)

    @cached_property
    def _partitions(self) -> dict[str, dict[str | None, pl.Expr]]:
        """Parsed in the worker, as the caller may be a forked process, where Polars would hang."""
        return sources.partition_values(self.sources, self.text_columns)

    def _hive(self, source: SourceFile) -> dict[str, pl.Expr]:
        return {k: self._partitions[k][text] for k, text in partition_texts(source.path).items()}

    def _clean(self, source: SourceFile) -> FileReport:
        if not source.real.is_file():
            raise FileNotFoundError("no such file, or no Parquet file in it")
        targets = [self.output_dir / kind / source.name for kind in outputs.FOLDERS]
        have_outputs = [outputs.has_output(target, source) for target in targets]
        status = source.real.stat()
        if not status.st_size:
            if source.is_named or any(have_outputs) or not self._has_rows():
                raise ValueError("it has no bytes")
            return FileReport(None, None, "skipped", "it has no bytes")
        if not sources.is_parquet(source.real):
            raise ValueError(f"it is not Parquet; {sources.USE_A_SINK}")
        access = outputs.access_for(source, self.output_dir)
        hive = pl.select(self._hive(source).values())
        task = self.settings, _version(status), status.st_ctime_ns, access, hive.schema, hive.rows()
        notes = outputs.notes_in(targets[0])
        if all(have_outputs) and notes.get(_STAMP_KEY) == _stamp(task, targets[1].stat()):
            n_rows, n_outliers = map(int, notes[_ROWS_KEY].split())
            return FileReport(n_rows, n_outliers, "ok", reused=True)
        mark, staging = {outputs.MARK_KEY: source.mark}, self.output_dir / outputs.STAGING
        with draft_in(staging) as outliers_draft, draft_in(staging) as cleaned_draft:
            with _scanning(source.real, staging) as data:
                n_rows = data.select(pl.len()).collect().item()
                try:
                    outliers = self._find(source, data, n_rows)
                except BatchError as error:
                    return FileReport(n_rows, None, "rejected", str(error))
                repairs = _repairs(outliers, data.collect_schema())
            rewrite.rewrite(source.real, cleaned_draft, repairs, mark)
            if _version(source.real.stat()) != _version(status):
                raise OSError("it changed while it was being cleaned")
            notes = {ORIGIN_KEY: origin_of(source), _ROWS_KEY: f"{n_rows} {outliers.height}"}
            notes[_STAMP_KEY] = _stamp(task, settle(cleaned_draft))
            outliers.write_parquet(outliers_draft, metadata=mark | notes)
            for draft, target in zip((outliers_draft, cleaned_draft), targets, strict=True):
                target.parent.mkdir(parents=True, exist_ok=True)
                try:
                    publish(draft, target, access, overwrite=outputs.has_output(target, source))
                except FileExistsError:  # another call has just written it
                    outputs.has_output(target, source)
        return FileReport(n_rows, outliers.height, "ok")

    def _find(self, source: SourceFile, data: pl.LazyFrame, n_rows: int) -> pl.DataFrame:
        """Check a file, if that is asked for, and return its `outliers`."""
        stored = data.collect_schema()
        absent = {k: value for k, value in self._hive(source).items() if k not in stored}
        data = data.with_columns(absent.values())
        keys = {*absent, *partition_texts(source.name)}
        if self.check and (n_rows or not self._has_rows()):
            self.check(data, keys).raise_if_failed()
        result = self.predict(data.collect() if n_rows <= _MAX_EAGER_ROWS else data, keys)
        return pl.DataFrame(result.outliers.lazy().collect(engine="streaming"))

    def _has_rows(self) -> bool:
        """Tell whether any file has. Writers leave empty parts, but an empty load is a fault."""
        return any(rewrite.has_rows(source.real) for source in self.sources)


@contextmanager
def _scanning(file: Path, staging: Path) -> Iterator[pl.LazyFrame]:
    """Scan a file, or else a copy of the columns that Polars can read."""
    scan = partial(pl.scan_parquet, glob=False, hive_partitioning=False)
    if not (names := rewrite.unreadable_columns(file)):
        yield scan(file)
        return
    with draft_in(staging) as copy:
        rewrite.copy_without(file, copy, names)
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
