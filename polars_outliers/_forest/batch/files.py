"""Many Parquet files: naming their outputs, and handing each to a worker."""

from __future__ import annotations

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from pathlib import Path

import polars as pl

from polars_outliers._arguments import one_or_several, refusal
from polars_outliers._forest.batch.worker import (
    FOLDERS,
    STAGING,
    FileJob,
    FileReport,
    Predict,
    clean_file,
    fingerprint,
)
from polars_outliers._progress import check_progress, progress_bar
from polars_outliers._storage.container import PathLike, as_path
from polars_outliers._threads import as_finished

_REPORT_SCHEMA = {
    "path": pl.String,
    "name": pl.String,
    "rows": pl.Int64,
    "outliers": pl.Int64,
    "status": pl.String,
}
_FAILURES_SHOWN = 10


class CleanFilesError(RuntimeError):
    """Some files of `clean_files` failed. `report` has a row for every file."""

    report: pl.DataFrame


def clean_files(
    predict: Predict,
    paths: PathLike | Iterable[PathLike],
    output_dir: PathLike,
    executor: Executor | None,
    progress: bool | None,
) -> pl.DataFrame:
    """Do the work of `OutForestModel.clean_files`."""
    check_progress(progress)
    if executor is not None and not isinstance(executor, Executor):
        allowed = "a concurrent.futures.Executor, such as Dask's `client.get_executor()`"
        raise TypeError(refusal("executor", allowed, executor))
    folder = as_path("output_dir", output_dir).resolve()
    sources = _find_files(paths, [folder / kind for kind in FOLDERS])
    names = _output_names(sources)
    _protect_inputs(sources, [folder / kind / name for kind in FOLDERS for name in names])
    for kind in (*FOLDERS, STAGING):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    jobs = [FileJob(predict, s, folder, n) for s, n in zip(sources, names, strict=True)]
    reports: dict[int, FileReport] = {}
    with progress_bar("clean_files", progress) as advance:
        for index, report in _run(jobs, executor):
            reports[index] = report
            advance(1 / len(jobs))
    with suppress(OSError):  # another run is still writing there
        (folder / STAGING).rmdir()
    rows = [(str(job.source), job.name, *reports[index]) for index, job in enumerate(jobs)]
    frame = pl.DataFrame(rows, _REPORT_SCHEMA, orient="row")
    if failures := [f"\n{row[0]}: {row[-1]}" for row in rows if row[-1] != "ok"]:
        more = "\nThe error's `report` lists the rest." * (len(failures) > _FAILURES_SHOWN)
        summary = f"{len(failures)} of {len(rows)} files failed; the others are done."
        error = CleanFilesError(summary + "".join(failures[:_FAILURES_SHOWN]) + more)
        error.report = frame
        raise error
    return frame


def _run(jobs: list[FileJob], executor: Executor | None) -> Iterator[tuple[int, FileReport]]:
    """Yield each job's number and report as it ends."""
    if executor is None:
        yield from enumerate(map(clean_file, jobs))
        return
    futures: dict[Future[FileReport], int] = {}
    try:
        for index, job in enumerate(jobs):
            try:
                futures[executor.submit(clean_file, job)] = index
            except RuntimeError as error:  # a pool that lost a worker takes no more
                yield index, FileReport.failure(error)
        for future in as_finished(futures):
            try:
                report = future.result()
            except Exception as error:  # the worker itself died
                report = FileReport.failure(error)
            yield futures[future], report
    finally:
        for future in futures:
            future.cancel()


def _find_files(paths: PathLike | Iterable[PathLike], outputs: list[Path]) -> list[Path]:
    """Expand folders and patterns, and list each file once."""
    found: dict[Path, Path] = {}
    for given in one_or_several(paths):
        path = as_path("paths", given).absolute()
        matches = [path]
        if path.is_dir():
            matches = sorted(match for match in path.rglob("*.parquet") if match.is_file())
        elif not path.exists():
            matches = sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
        # The outputs of an earlier run may lie among the inputs.
        fresh = [m for m in matches if m.resolve().parent not in outputs]
        # What matches nothing stays in the list, to be reported as a missing file.
        for match in fresh or matches or [path]:
            found.setdefault(match.resolve(), match.resolve() if ".." in match.parts else match)
    return list(found.values())


def _output_names(sources: list[Path]) -> list[str]:
    """Use each file's name; where two share one, put the folders that tell them apart before it."""
    alike: dict[str, list[Path]] = {}
    for source in sources:
        alike.setdefault(source.name.casefold(), []).append(source)
    roots = {key: os.path.commonpath([s.parent for s in group]) for key, group in alike.items()}
    names = ["__".join(s.relative_to(roots[s.name.casefold()]).parts) for s in sources]
    counts = Counter(name.casefold() for name in names)
    return [
        name if counts[name.casefold()] == 1 else f"{fingerprint(source)}__{name}"
        for name, source in zip(names, sources, strict=True)
    ]


def _protect_inputs(sources: list[Path], outputs: list[Path]) -> None:
    def identity(path: Path) -> object:
        return path.stat()[1:3] if path.exists() else path.resolve()  # inode and device

    inputs = {identity(source): source for source in sources}
    for output in outputs:
        if source := inputs.get(identity(output)):
            raise ValueError(
                f"`output_dir` would overwrite the input {str(source)!r}; choose another"
            )
