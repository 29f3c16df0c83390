"""Many Parquet files: planning their outputs, handing them out, and reporting."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Executor
from contextlib import closing

import polars as pl

from polars_outliers._arguments import refusal
from polars_outliers._forest.check.verdict import Verdict
from polars_outliers._forest.files.dispatch import dispatch
from polars_outliers._forest.files.outputs import FOLDERS, STAGING, place, working_in
from polars_outliers._forest.files.sources import USE_A_SINK, Partitions, Source, find_sources
from polars_outliers._forest.files.worker import Cleaner, FileReport
from polars_outliers._frames import Frame
from polars_outliers._progress import check_progress, progress_bar
from polars_outliers._storage.container import PathLike, as_path

_REPORT_SCHEMA = {
    "path": pl.String,
    "name": pl.String,
    "rows": pl.Int64,
    "outliers": pl.Int64,
    "status": pl.String,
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
    text_columns: Collection[str],
    executor: Executor | None,
    progress: bool | None,
) -> pl.DataFrame:
    """Do the work of `OutForestModel.clean_files`."""
    check_progress(progress)
    if executor is not None and not isinstance(executor, Executor):
        allowed = "a concurrent.futures.Executor, such as Dask's `client.get_executor()`"
        raise TypeError(refusal("executor", allowed, executor))
    folder = as_path("output_dir", output_dir, USE_A_SINK).resolve()
    sources = find_sources(paths, folder, [(folder / n).resolve() for n in (*FOLDERS, STAGING)])
    clean = Cleaner(find, check, Partitions(sources, text_columns), folder)
    reports: dict[int, FileReport] = {}
    with working_in(folder) as staging, progress_bar("clean_files", progress) as advance:
        sources = place(sources, folder)
        with closing(dispatch(clean, sources, executor, staging)) as results:
            for index, result in results:
                reports[index] = (
                    FileReport.failure(result) if isinstance(result, Exception) else result
                )
                advance(1 / len(sources))
    return _report([(source, reports[index]) for index, source in enumerate(sources)])


def _report(results: list[tuple[Source, FileReport]]) -> pl.DataFrame:
    rows = [(str(s.path), s.name.as_posix(), r.rows, r.outliers, r.status) for s, r in results]
    frame = pl.DataFrame(rows, _REPORT_SCHEMA, orient="row")
    failures = [
        f"\n{source.path}: {report.status}" + (f": {report.causes}" if report.causes else "")
        for source, report in results
        if report.status != "ok"
    ]
    if not failures:
        return frame
    more = "\nThe error's `report` lists the rest." * (len(failures) > _FAILURES_SHOWN)
    summary = f"{len(failures)} of {len(rows)} files failed; the others are done."
    error = CleanFilesError(summary + "".join(failures[:_FAILURES_SHOWN]) + more)
    error.report = frame
    raise error
