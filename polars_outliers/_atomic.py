"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(target: Path, staging: Path, prefix: str = ".") -> Iterator[Path]:
    """Yield a path in `staging` to write to, which then replaces `target` in one step."""
    draft = staging / f"{prefix}{uuid.uuid4().hex}.tmp"
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
