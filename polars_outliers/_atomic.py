"""Files that appear whole or not at all, and that only their owner can read until then."""

import os
import stat
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from polars_outliers._arguments import refusal

DRAFT_SUFFIX = ".tmp"


class Access(NamedTuple):
    """Who may use a file. An id of -1 leaves it to the system."""

    mode: int
    owner: int = -1
    group: int = -1

    @classmethod
    def of(cls, path: Path) -> Self:
        """Return the access to an existing file."""
        status = path.stat()
        return cls(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)

    @classmethod
    def default(cls, folder: Path) -> Self:
        """Return the access to a new file there. Asking for the umask would race with threads."""
        probe = _draft_name(folder)
        probe.touch(exist_ok=False)
        try:
            return cls(cls.of(probe).mode)
        finally:
            probe.unlink()


def _draft_name(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}{DRAFT_SUFFIX}"


@contextmanager
def draft_in(folder: Path) -> Iterator[BinaryIO]:
    """Yield a new private file, which is removed unless it is published."""
    path = _draft_name(folder)
    try:
        with open(path, "x+b", opener=partial(os.open, mode=0o600)) as draft:
            yield draft
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a draft, which then replaces any file at `path` and takes its permissions."""
    target = path.resolve()
    if target.is_dir():
        raise IsADirectoryError(refusal("path", "a file, not a folder", str(path)))
    if not (folder := target.parent).is_dir():
        raise FileNotFoundError(f"`path` is in a folder that does not exist: {str(folder)!r}")
    access = Access.of(target) if target.exists() else Access.default(folder)
    with draft_in(folder) as draft:
        yield draft
        publish(draft, target, access, overwrite=True)


def settle(draft: BinaryIO) -> os.stat_result:
    """Put all of a draft on the disk, and return its status."""
    draft.flush()
    os.fsync(draft.fileno())
    return os.fstat(draft.fileno())


def publish(draft: BinaryIO, target: Path, access: Access, *, overwrite: bool) -> None:
    """Put a draft at `target` in one step. Unless `overwrite`, a file there raises."""
    path, mode = Path(draft.name), access.mode
    with draft:
        settle(draft)
    if sys.platform != "win32":
        with suppress(OSError):  # only root may give a file away
            os.chown(path, access.owner, -1)
        try:
            os.chown(path, -1, access.group)
        except OSError:  # the rights of one group must not pass to another
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(OSError):  # some file systems have no modes
        path.chmod(mode)
    if not overwrite:
        try:
            target.hardlink_to(path)  # unlike a rename, it fails if the name is taken
            return
        except OSError:  # some file systems have no links
            if os.path.lexists(target):
                raise
    path.replace(target)
