"""Many Parquet files: planning their outputs, handing them out, and reporting."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from pathlib import Path
from typing import get_args

import polars as pl

from polars_outliers._arguments import PathLike, as_path, check_choice, refusal
from polars_outliers._forest.files import CleanFilesError, Orphans, outputs
from polars_outliers._forest.files.dispatch import dispatch
from polars_outliers._forest.files.orphans import delete, find_orphans
from polars_outliers._forest.files.sources import USE_A_SINK, SourceFile, find_sources
from polars_outliers._forest.files.worker import Cleaner, FileReport
from polars_outliers._frames import listed
from polars_outliers._progress import check_progress, progress_bar

_REPORT = {"path": str, "name": str, "rows": int, "outliers": int, "status": str, "reason": str}
_FAILURES_SHOWN = 10


def clean_files(
    cleaner_for: Callable[[Sequence[SourceFile], Path], Cleaner],
    paths: PathLike | Iterable[PathLike],
    output_dir: PathLike,
    orphans: Orphans | None,
    executor: Executor | None,
    progress: bool | None,
) -> pl.DataFrame:
    """Do the work of `OutForestModel.clean_files`."""
    check_progress(progress)
    check_choice("orphans", orphans, (None, *get_args(Orphans)))
    if not isinstance(executor, Executor | None):
        allowed = "a concurrent.futures.Executor, such as Dask's `client.get_executor()`"
        raise TypeError(refusal("executor", allowed, executor))
    folder = as_path("output_dir", output_dir, USE_A_SINK).resolve()
    reserved = [(folder / name).resolve() for name in (*outputs.FOLDERS, outputs.STAGING)]
    sources, patterns = find_sources(paths, folder, reserved)
    earlier, reports = outputs.earlier_outputs(folder), {}
    gone = {} if orphans == "keep" else find_orphans(earlier, sources, patterns, folder)
    if gone and orphans is None:
        raise ValueError(
            f"the inputs of these outputs have gone: {listed(sorted(map(str, gone)))}. Pass "
            '`orphans="keep"` if the folder is emptied after each load, or `orphans="delete"` if '
            "its files were renamed or rewritten, or their rows would count twice"
        )
    in_the_way = {s.name: gone[s.name] for s in sources if s.name in gone and s.real.exists()}
    with outputs.working_in(folder) as staging, progress_bar("clean_files", progress) as advance:
        delete(in_the_way, folder)
        sources = outputs.place(sources, earlier, folder)
        with closing(dispatch(cleaner_for(sources, folder), sources, executor, staging)) as results:
            for at, result in results:
                reports[at] = result if isinstance(result, FileReport) else FileReport.of(result)
                advance(1 / len(sources))
    report = _report([(source, reports[at]) for at, source in enumerate(sources)])
    delete(gone, folder)  # not sooner: until all files are done, they may be their rows' only copy
    return report


def _report(results: list[tuple[SourceFile, FileReport]]) -> pl.DataFrame:
    """Return the report, or raise it if a file has failed."""
    rows = [(str(s.path), s.name.as_posix(), *report) for s, report in results]
    frame = pl.DataFrame(rows, {**_REPORT, "reused": bool}, orient="row")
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
