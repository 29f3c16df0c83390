"""The output folder: whose each file is, where an input's outputs go, and who may read them.

Each output carries a mark of its input, so the folder is its own record.
"""

import os
import stat
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from polars_outliers._atomic import DRAFT_SUFFIX, Access
from polars_outliers._forest.files.sources import SourceFile, relative_paths

# In the order of writing: where a cleaned file is, its outliers are too.
FOLDERS = ("outliers", "cleaned")
STAGING = ".incomplete"
MARK_KEY = "polars_outliers.source"


def notes_in(output: Path) -> dict[str, str]:
    """Return this package's part of a file's metadata, or nothing if it cannot be read."""
    try:
        status = output.stat()
        return _read_notes(output, status.st_ino, status.st_size, status.st_ctime_ns)
    except (OSError, ValueError):
        return {}


@lru_cache(maxsize=2**16)
def _read_notes(output: Path, *_version: int) -> dict[str, str]:
    """Read them once, so that a loop of calls does not open every earlier output each time."""
    with output.open("rb") as file:
        try:
            pairs = (pq.read_metadata(file).metadata or {}).items()
            metadata = {os.fsdecode(key): os.fsdecode(value) for key, value in pairs}
        except pa.ArrowNotImplementedError:  # 128-bit integers, which only Polars writes
            file.seek(0)
            metadata = pl.read_parquet_metadata(file)
    return {key: value for key, value in metadata.items() if key.startswith("polars_outliers.")}


def has_output(output: Path, source: SourceFile) -> bool:
    """Tell whether there is an output to replace, and raise if the file there is another's."""
    if not os.path.lexists(output):
        return False
    if (mark := notes_in(output).get(MARK_KEY)) == source.mark:
        return True
    problem = "was not written by clean_files; move it"
    if mark:
        problem = "came from another file of that name; pass both in one call, remove it"
    raise FileExistsError(f"{str(output)!r} {problem}, or choose another `output_dir`")


def earlier_outputs(output_dir: Path) -> dict[str, list[Path]]:
    """Return the names of the cleaned files, by their marks."""
    cleaned, earlier = output_dir / FOLDERS[-1], defaultdict(list)
    for folder, _, files in os.walk(cleaned, followlinks=True):
        for output in (Path(folder, file) for file in sorted(files)):
            if mark := notes_in(output).get(MARK_KEY):
                earlier[mark].append(output.relative_to(cleaned))
    return earlier


def place(
    sources: Sequence[SourceFile], earlier: dict[str, list[Path]], output_dir: Path
) -> list[SourceFile]:
    """Give each input the name of its earlier output, if it has one, so that no row repeats.

    An earlier output moves to the input's own name if it lacks folders that the files need, to
    be told apart or to keep their partitions.
    """
    in_place = {source.name for source in sources if source.name in earlier[source.mark]}
    needed = relative_paths([source.path for source in sources], output_dir)
    placed, taken = [], set(in_place)
    for source, shortest in zip(sources, needed, strict=True):
        spare = [name for name in earlier[source.mark] if name not in taken]
        if spare and source.name not in in_place:
            taken.add(old := spare[0])
            if len(old.parts) >= len(shortest.parts) or not _move(old, source, output_dir):
                source = source._replace(name=old)
        placed.append(source)
    return placed


def _move(old: Path, source: SourceFile, output_dir: Path) -> bool:
    moves = [(output_dir / kind / old, output_dir / kind / source.name) for kind in FOLDERS]
    try:
        for _, target in moves:
            has_output(target, source)
        for origin, target in moves:
            if notes_in(origin).get(MARK_KEY) == source.mark:
                target.parent.mkdir(parents=True, exist_ok=True)
                origin.replace(target)
    except FileExistsError:
        return False
    return True


def access_for(source: SourceFile, output_dir: Path) -> Access:
    """Open the outputs to nobody whom the input, its folders or an earlier output shut out."""
    mode, _, group = Access.of(source.real)
    mode &= Access.default(output_dir / STAGING).mode
    for folder in source.real.parents:
        if output_dir.is_relative_to(folder):
            break
        around = Access.of(folder)
        if not around.mode & stat.S_IXOTH:
            admits_group = around.mode & stat.S_IXGRP and around.group == group
            mode &= stat.S_IRWXU | (stat.S_IRWXG if admits_group else 0)
    for kind in FOLDERS:
        with suppress(FileNotFoundError):
            mode &= Access.of(output_dir / kind / source.name).mode
    return Access(mode, group=group)


@contextmanager
def working_in(output_dir: Path) -> Iterator[Path]:
    """Share the folder with other calls, and yield the place for drafts.

    The last call to leave removes what a crash left behind.
    """
    for kind in FOLDERS:
        (output_dir / kind).mkdir(parents=True, exist_ok=True)
    path, staging = output_dir / f"{STAGING}.lock", output_dir / STAGING
    with _enter(path) as lock:
        staging.mkdir(exist_ok=True)
        try:
            yield staging
        finally:
            if _lock(lock, alone=True):
                with suppress(OSError):
                    for leftover in staging.glob(f"*{DRAFT_SUFFIX}"):
                        leftover.unlink(missing_ok=True)
                    staging.rmdir()
                path.unlink(missing_ok=True)


def _enter(path: Path) -> BinaryIO:
    while True:
        lock = path.open("a+b")
        _lock(lock, alone=False)
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
                return lock
        lock.close()  # the last call to leave has just removed it


def _lock(file: BinaryIO, *, alone: bool) -> bool:
    """Wait for a shared lock, or try for the only one. Where there are no locks, fail."""
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            # Released outright, since a forked worker may hold a copy of the descriptor.
            fcntl.flock(file, fcntl.LOCK_UN)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
            return True
    return False
