"""The files that `paths` means, their relative paths, and their hive partitions."""

import glob
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

import polars as pl

from polars_outliers._arguments import PathLike, as_path, one_or_several, warn
from polars_outliers._frames import listed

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


def digest(path: Path) -> str:
    """Return a short stand-in for a path, which does not give the path away."""
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


class SourceFile(NamedTuple):
    """An input. `name` is its path below what the user named; `real` has no links."""

    path: Path
    real: Path
    name: Path
    mark: str  # which tells its outputs from all other files
    is_named: bool  # by its own path, and not found in a folder or by a pattern


class Pattern(NamedTuple):
    """A folder, and what the paths below it must match."""

    root: Path
    parts: tuple[str, ...]

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """Read a folder or a glob pattern. Any other path means one file."""
        if path.is_dir():
            return cls(_absolute(path), ("**",))
        plain = list(takewhile(lambda part: not _WILDCARD.search(part), path.parts))
        rest = path.parts[len(plain) :]
        return cls(_absolute(Path(*plain)), rest) if rest and not path.exists() else None

    def covers(self, below: Sequence[str]) -> bool:
        """Tell whether a file with this path below the root would match."""
        if not (below and self.parts):
            return not (below or self.parts)
        first, rest = self.parts[0], self._replace(parts=self.parts[1:])
        if first == "**":
            return not rest.parts or rest.covers(below) or self.covers(below[1:])
        return fnmatchcase(below[0], first) and rest.covers(below[1:])


def find_sources(
    paths: PathLike | Iterable[PathLike], output_dir: Path, reserved: list[Path]
) -> tuple[list[SourceFile], list[Pattern]]:
    """Expand folders and patterns, leaving out what lies in the `reserved` folders."""
    given = [as_path("paths", path, USE_A_SINK) for path in one_or_several(paths)]
    patterns = {path: Pattern.of(path) for path in given}
    named = {_absolute(path.parent) / path.name for path in given if not patterns[path]}
    roots, found, seen = [], dict[Path, Path](), set[Path]()
    for path, pattern in patterns.items():
        # A file named twice counts once. Two links in one folder count twice, as in Polars.
        fresh = {f: to for f, to in _inputs(path, pattern, reserved).items() if to not in seen}
        roots += [pattern.root] if pattern and fresh else []
        found |= fresh
        seen.update(fresh.values())
    files = zip(found.items(), relative_paths(list(found), output_dir, roots), strict=True)
    sources = [SourceFile(f, real, name, digest(real), f in named) for (f, real), name in files]
    return sources, list(filter(None, patterns.values()))


def relative_paths(files: list[Path], output_dir: Path, roots: Sequence[Path] = ()) -> list[Path]:
    """Return the paths below the deepest folder that holds all the files and roots.

    That folder is never itself a partition, or the partition's column would be lost.
    """
    levels = zip(*(folder.parts for folder in (*roots, *(f.parent for f in files))), strict=False)
    root = Path(*(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)))
    while _HIVE_FOLDER.fullmatch(root.name) and not output_dir.is_relative_to(root):
        root = root.parent
    if not root.parts:  # files on several Windows drives share no folder
        return [Path(re.sub(r"\W", "", file.drive), *file.parts[1:]) for file in files]
    return [file.relative_to(root) for file in files]


def _absolute(folder: Path) -> Path:
    return folder.resolve() if ".." in folder.parts else folder.absolute()


def _inputs(path: Path, pattern: Pattern | None, reserved: list[Path]) -> dict[Path, Path]:
    """Return the files that one path means, each with its real path."""
    files = sorted(_matches(*pattern), key=str) if pattern else [path]
    real = {file: file.resolve() for file in [path, *files]}
    inputs = [file for file in files if not any(map(real[file].is_relative_to, reserved))]
    if files and not inputs:
        problem = f"`output_dir` would overwrite the input {str(files[0])!r}; choose another"
        raise ValueError(problem)
    if pattern:
        _refuse_tables({folder for file in inputs for folder in (file.parent, real[file].parent)})
    inputs = _parquet_among(inputs) if path.is_dir() else inputs
    # A path that means no file stays, to be reported as one that failed.
    return {_absolute(file.parent) / file.name: real[file] for file in inputs or [path]}


def _refuse_tables(folders: Iterable[Path]) -> None:
    for folder in sorted({above for below in folders for above in (below, *below.parents)}):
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


def partition_values(
    sources: Iterable[SourceFile], text_columns: Collection[str]
) -> dict[str, dict[str | None, pl.Expr]]:
    """Return each hive column's values by their text, in a type that is inferred from all of them.

    The model's text columns stay text, even if tonight's values all look like numbers.
    """
    columns: dict[str, dict[str | None, Any]] = {}
    for key, text in (pair for source in sources for pair in partition_texts(source.path).items()):
        columns.setdefault(key, {})[text] = None
    for key, texts in columns.items():
        lines = pl.DataFrame({"key": key, "text": list(texts)}).write_csv().encode()
        read = partial(pl.read_csv, lines, infer_schema_length=None)
        values = read(infer_schema=False) if key in text_columns else read(try_parse_dates=True)
        literals = (pl.lit(value, values["text"].dtype).alias(key) for value in values["text"])
        columns[key] = dict(zip(texts, literals, strict=True))
    return columns
