"""Many Parquet files: planning their outputs, handing them out, and reporting."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor
from contextlib import closing
from typing import get_args

import polars as pl

from polars_outliers._arguments import check_choice, refusal
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.files.dispatch import dispatch
from polars_outliers._forest.files.orphans import Orphans, delete, find_orphans
from polars_outliers._forest.files.outputs import (
    FOLDERS,
    STAGING,
    earlier_outputs,
    place,
    working_in,
)
from polars_outliers._forest.files.sources import USE_A_SINK, Partitions, Source, find_sources
from polars_outliers._forest.files.worker import Cleaner, FileReport
from polars_outliers._frames import Frame, listed
from polars_outliers._progress import check_progress, progress_bar
from polars_outliers._storage.container import PathLike, as_path

_REPORT_SCHEMA = {
    "path": pl.String,
    "name": pl.String,
    "rows": pl.Int64,
    "outliers": pl.Int64,
    "status": pl.String,
    "reason": pl.String,
    "reused": pl.Boolean,
}
_FAILURES_SHOWN = 10


class CleanFilesError(RuntimeError):
    """Some files of `clean_files` failed or were rejected. `report` has a row for every file."""

    report: pl.DataFrame


def clean_files(
    paths: PathLike | Iterable[PathLike],
    output_dir: PathLike,
    *,
    find: Callable[[Frame, Collection[str]], Frame],
    check: Callable[[Frame, Collection[str]], Verdict] | None,
    settings: str,
    text_columns: Collection[str],
    orphans: Orphans | None,
    executor: Executor | None,
    progress: bool | None,
) -> pl.DataFrame:
    """Do the work of `OutForestModel.clean_files`."""
    check_progress(progress)
    check_choice("orphans", orphans, (None, *get_args(Orphans)))
    if executor is not None and not isinstance(executor, Executor):
        allowed = "a concurrent.futures.Executor, such as Dask's `client.get_executor()`"
        raise TypeError(refusal("executor", allowed, executor))
    folder = as_path("output_dir", output_dir, USE_A_SINK).resolve()
    reserved = [(folder / name).resolve() for name in (*FOLDERS, STAGING)]
    sources, patterns = find_sources(paths, folder, reserved)
    earlier = earlier_outputs(folder)
    gone = {} if orphans == "keep" else find_orphans(earlier, sources, patterns, folder)
    if gone and orphans is None:
        raise ValueError(
            f"the inputs of these outputs have gone: {listed(sorted(map(str, gone)))}. Pass "
            '`orphans="keep"` if the folder is emptied after each load, or `orphans="delete"` if '
            "its files were renamed or rewritten, or their rows would count twice"
        )
    clean = Cleaner(find, check, settings, sources, Partitions(sources, text_columns), folder)
    reports: dict[int, FileReport] = {}
    with working_in(folder) as staging, progress_bar("clean_files", progress) as advance:
        delete(
            {s.name: gone[s.name] for s in sources if s.name in gone and s.real.exists()}, folder
        )
        sources = place(sources, earlier, folder)
        with closing(dispatch(clean, sources, executor, staging)) as results:
            for index, result in results:
                reports[index] = (
                    FileReport.failure(result) if isinstance(result, Exception) else result
                )
                advance(1 / len(sources))
    report = _report([(source, reports[index]) for index, source in enumerate(sources)])
    delete(gone, folder)  # not sooner: until all files are done, they may be their rows' only copy
    return report


def _report(results: list[tuple[Source, FileReport]]) -> pl.DataFrame:
    rows = [(str(s.path), s.name.as_posix(), *report) for s, report in results]
    frame = pl.DataFrame(rows, _REPORT_SCHEMA, orient="row")
    failures = [
        f"\n{source.path}: {report.status}" + f": {report.reason}" * (report.status == "rejected")
        for source, report in results
        if report.status not in ("ok", "skipped")
    ]
    if not failures:
        return frame
    more = "\nThe error's `report` lists the rest." * (len(failures) > _FAILURES_SHOWN)
    summary = f"{len(failures)} of {len(rows)} files failed; the others are done."
    error = CleanFilesError(summary + "".join(failures[:_FAILURES_SHOWN]) + more)
    error.report = frame
    raise error
