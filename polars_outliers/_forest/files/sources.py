"""The files that `paths` means, their relative paths, and their hive partitions."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from polars_outliers._arguments import one_or_several, warn
from polars_outliers._frames import listed
from polars_outliers._storage.container import PathLike, as_path

USE_A_SINK = (
    "for other formats and for cloud storage, scan the data and sink the result: "
    "`model.predict(pl.scan_csv(source)).cleaned.sink_parquet(target)`"
)

_WILDCARD = re.compile(r"[*?[]")
_TABLES = {
    "_delta_log": ("a Delta", "`pl.scan_delta`"),
    "metadata/*.metadata.json*": ("an Iceberg", "`pl.scan_iceberg`"),
    ".hoodie": ("a Hudi", "Hudi's own reader, as Polars has no scan for it"),
}
_HIVE_FOLDER = re.compile(r"([^=]+)=([^=]*)")
_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "")


class Source(NamedTuple):
    """An input. `name` is its path below what the user named; `real` has no links."""

    path: Path
    real: Path
    name: Path
    is_named: bool  # by its own path, and not found in a folder or by a pattern


class Pattern(NamedTuple):
    """A folder, and what the paths below it must match."""

    root: Path
    parts: tuple[str, ...]

    def covers(self, below: Sequence[str]) -> bool:
        """Tell whether a file with this path below the root would match."""
        if not (below and self.parts):
            return not (below or self.parts)
        first, rest = self.parts[0], self._replace(parts=self.parts[1:])
        if first == "**":
            return not rest.parts or rest.covers(below) or self.covers(below[1:])
        return fnmatchcase(below[0], first) and rest.covers(below[1:])


def find_sources(
    paths: PathLike | Iterable[PathLike], output_dir: Path, reserved: Collection[Path]
) -> tuple[list[Source], list[Pattern]]:
    """Expand folders and patterns, leaving out what lies in the `reserved` folders."""
    roots: list[Path] = []
    found: dict[Path, Path] = {}
    seen: set[Path] = set()
    named: set[Path] = set()
    patterns: list[Pattern] = []
    for given in one_or_several(paths):
        path = as_path("paths", given, USE_A_SINK)
        if pattern := _pattern_of(path):
            patterns.append(pattern)
        else:
            named.add(_absolute(path))
        root, inputs = _expand(path, pattern, reserved)
        # A file named twice counts once. Two links in one folder count twice, as in Polars.
        if fresh := {path: target for path, target in inputs.items() if target not in seen}:
            roots.append(_absolute(root / "_").parent)
            found |= fresh
            seen.update(fresh.values())
    names = relative_paths(list(found), output_dir, roots)
    pairs = zip(found.items(), names, strict=True)
    return [Source(path, real, name, path in named) for (path, real), name in pairs], patterns


def relative_paths(
    files: Sequence[Path], output_dir: Path, roots: Sequence[Path] = ()
) -> list[Path]:
    """Return the paths below the deepest folder that holds all the files and roots.

    That folder is never itself a partition, or the partition's column would be lost.
    """
    levels = zip(*(folder.parts for folder in (*roots, *(f.parent for f in files))), strict=False)
    root = Path(*(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)))
    while _HIVE_FOLDER.fullmatch(root.name) and not output_dir.is_relative_to(root):
        root = root.parent
    # Files on several Windows drives share no folder.
    return [
        file.relative_to(root)
        if root.parts
        else Path(re.sub(r"\W", "", file.drive), *file.parts[1:])
        for file in files
    ]


def _absolute(file: Path) -> Path:
    return file.parent.resolve() / file.name if ".." in file.parts else file.absolute()


def _pattern_of(path: Path) -> Pattern | None:
    first = next((i for i, part in enumerate(path.parts) if _WILDCARD.search(part)), None)
    if path.is_dir():
        return Pattern(_absolute(path / "_").parent, ("**",))
    if first is None or path.exists():
        return None
    return Pattern(_absolute(Path(*path.parts[:first], "_")).parent, path.parts[first:])


def _expand(
    path: Path, pattern: Pattern | None, reserved: Collection[Path]
) -> tuple[Path, dict[Path, Path]]:
    """Return the folder that was named, and the files meant, each with its real path."""
    root, files = (pattern.root, list(_matches(*pattern))) if pattern else (path.parent, [path])
    real = {file: file.resolve() for file in sorted(files, key=str)}
    inputs = [file for file in real if not any(map(real[file].is_relative_to, reserved))]
    if files and not inputs:
        raise ValueError(
            f"`output_dir` would overwrite the input {str(files[0])!r}; choose another"
        )
    if pattern:
        _refuse_tables({folder for file in inputs for folder in (file.parent, real[file].parent)})
    if path.is_dir():
        inputs = _parquet_among(inputs)
    if not inputs:  # the path stays, to be reported as a file that failed
        return path.parent, {_absolute(path): path.resolve()}
    return root, {_absolute(file): real[file] for file in inputs}


def _refuse_tables(folders: Iterable[Path]) -> None:
    for folder in sorted({above for own in folders for above in (own, *own.parents)}):
        for sign, (kind, reader) in _TABLES.items():
            if glob.glob(sign, root_dir=folder):  # noqa: PTH207, as it needs no right to list
                raise ValueError(
                    f"{str(folder)!r} is {kind} table, whose files hold its deleted and superseded "
                    f"rows too; read it with {reader}, and sink `model.predict(...).cleaned`"
                )


def _matches(path: Path, pattern: Sequence[str]) -> Iterator[Path]:
    """Match as Polars does: through links and hidden names. Spark's unfinished work is left out.

    `glob` would pass over a folder that it may not read, and go round a loop of links.
    """
    if not pattern:
        is_flag = path.is_file() and _is_side_file(path) and not path.stat().st_size  # `_SUCCESS`
        if not path.exists() or (path.is_file() and not is_flag):
            yield path
    elif not _WILDCARD.search(pattern[0]):
        if os.path.lexists(path / pattern[0]):
            yield from _matches(path / pattern[0], pattern[1:])
    elif path.is_dir():
        if pattern[0] == "**":
            yield from _matches(path, pattern[1:] or ["*"])
        for entry in [entry for entry in os.scandir(path) if entry.name != "_temporary"]:
            if pattern[0] == "**" and entry.is_dir():
                yield from _matches(path / entry.name, pattern)
            elif pattern[0] != "**" and fnmatchcase(entry.name, pattern[0]):
                yield from _matches(path / entry.name, pattern[1:])


def is_parquet(path: Path) -> bool:
    """Tell by a file's first bytes."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _is_side_file(file: Path) -> bool:
    """Tell what writers put beside their data, such as `_metadata` and `.crc` files."""
    return file.suffix != ".parquet" and file.name.startswith((".", "_"))


def _parquet_among(files: list[Path]) -> list[Path]:
    files = [file for file in files if not _is_side_file(file)]
    others = (f for f in files if f.suffix != ".parquet" and f.exists() and f.stat().st_size)
    strays = {file for file in others if not is_parquet(file)}
    if 0 < len(strays) < len(files):
        warn(f"left out, as they are not Parquet: {listed(sorted(map(str, strays)))}; {USE_A_SINK}")
        return [file for file in files if file not in strays]
    return files


def partition_texts(path: Path) -> dict[str, str | None]:
    """Return the `key=value` folders of a path."""
    pairs = (found.groups() for p in path.parent.parts if (found := _HIVE_FOLDER.fullmatch(p)))
    return {unquote(key): None if text in _HIVE_NULLS else unquote(text) for key, text in pairs}


class Partitions:
    """The hive columns of a call, each with a type inferred from all of its values.

    The model's text columns stay text, even if tonight's values all look like numbers.
    """

    def __init__(self, sources: Iterable[Source], text_columns: Collection[str]) -> None:
        self._text_columns = text_columns
        self._texts: dict[str, set[str | None]] = {}
        for source in sources:
            for key, text in partition_texts(source.path).items():
                self._texts.setdefault(key, set()).add(text)

    @cached_property
    def _literals(self) -> dict[tuple[str, str | None], pl.Expr]:
        """Parsed in the worker, as the caller may be a forked process, where Polars would hang."""
        literals = {}
        for key, texts in self._texts.items():
            infer = key not in self._text_columns
            lines = pl.DataFrame({"key": key, "text": list(texts)}).write_csv().encode()
            values = pl.read_csv(
                lines, infer_schema=infer, infer_schema_length=None, try_parse_dates=infer
            )["text"]
            for text, value in zip(texts, values, strict=True):
                literals[key, text] = pl.lit(value, values.dtype).alias(key)
        return literals

    def of(self, source: Source) -> dict[str, pl.Expr]:
        """Return a file's hive columns."""
        return {
            key: self._literals[key, text] for key, text in partition_texts(source.path).items()
        }
