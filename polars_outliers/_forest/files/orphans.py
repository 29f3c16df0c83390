"""Outputs whose input has gone from a folder or pattern that a call covers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from polars_outliers._forest.files.outputs import FOLDERS, MARK_KEY, digest, mark_for, notes_in
from polars_outliers._forest.files.sources import Pattern, Source

Orphans = Literal["keep", "delete"]

ORIGIN_KEY = "polars_outliers.folders"


def origin_of(source: Source) -> str:
    """List stand-ins for the folders above an input, nearest first: as named, then as they are."""
    mark = mark_for(source)
    paths = source.path, source.real
    return "\n".join(" ".join(digest(folder / mark) for folder in p.parents) for p in paths)


def find_orphans(
    earlier: Mapping[str, list[Path]],
    sources: Sequence[Source],
    patterns: Sequence[Pattern],
    output_dir: Path,
) -> dict[Path, str]:
    """Return the name and the mark of each orphan among the `earlier` outputs."""
    orphans = {}
    for mark in earlier.keys() - map(mark_for, sources) if patterns else ():
        for name in earlier[mark]:
            origin = notes_in(output_dir / FOLDERS[0] / name).get(ORIGIN_KEY, "")
            inputs = [
                pattern.root.joinpath(*below)
                for pattern in patterns
                for below in _paths_below(pattern.root, name, mark, origin)
                if pattern.covers(below)
            ]
            if inputs and not any(p.exists() and digest(p.resolve()) == mark for p in inputs):
                orphans[name] = mark
    return orphans


def _paths_below(root: Path, name: Path, mark: str, origin: str) -> Iterator[Sequence[str]]:
    """Yield where below `root` an output's input was. A folder that `name` lacks is left blank."""
    for folder in {root, root.resolve()}:
        for folders in map(str.split, origin.splitlines()):
            if (wanted := digest(folder / mark)) in folders:
                depth = folders.index(wanted) + 1
                yield (("",) * depth + name.parts)[-depth:]
        # Without its `outliers`, only an output's name tells, being the end of its input's path.
        for path in () if origin else (above / name for above in (folder, *folder.parents)):
            if path.is_relative_to(folder) and digest(path.resolve()) == mark:
                yield path.relative_to(folder).parts


def delete(orphans: Mapping[Path, str], output_dir: Path) -> None:
    """Remove both outputs of each orphan, unless another file has taken the name since."""
    for name, mark in orphans.items():
        for output in (output_dir / kind / name for kind in reversed(FOLDERS)):
            if notes_in(output).get(MARK_KEY) == mark:
                output.unlink(missing_ok=True)
