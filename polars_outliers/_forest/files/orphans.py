"""Outputs whose input has gone from a folder or pattern that a call covers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from polars_outliers._forest.files.outputs import FOLDERS, MARK_KEY, notes_in
from polars_outliers._forest.files.sources import Pattern, SourceFile, digest

ORIGIN_KEY = "polars_outliers.folders"


def origin_of(source: SourceFile) -> str:
    """List stand-ins for the folders above an input, nearest first: as named, then as they are."""
    above = source.path.parents, source.real.parents
    return "\n".join(" ".join(digest(f / source.mark) for f in folders) for folders in above)


def find_orphans(
    earlier: Mapping[str, list[Path]],
    sources: list[SourceFile],
    patterns: list[Pattern],
    folder: Path,
) -> dict[Path, str]:
    """Return the name and the mark of each orphan among the `earlier` outputs in a folder."""
    orphans = {}
    for mark in earlier.keys() - {source.mark for source in sources} if patterns else ():
        for name in earlier[mark]:
            origin = notes_in(folder / FOLDERS[0] / name).get(ORIGIN_KEY, "")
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
