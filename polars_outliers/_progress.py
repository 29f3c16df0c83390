"""A progress bar for slow work, where a person is watching."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from polars_outliers._arguments import check_choice

Advance = Callable[[float], object]

_QUICK_SECONDS = 2
_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"


def check_progress(progress: bool | None) -> None:
    """Refuse anything but the three settings."""
    check_choice("progress", progress, (True, False, None))


@contextmanager
def progress_bar(title: str, progress: bool | None) -> Iterator[Advance]:
    """Yield a function that any thread may call with a share of the work that it has just done."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (is_watched if progress is None else progress):
        yield lambda _: None
        return
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # tqdm's monitor thread would outlive the call

    Bar.set_lock(lock := threading.RLock())
    delay = 0 if progress else _QUICK_SECONDS
    with Bar(desc=title, total=1, delay=delay, miniters=0, leave=False, bar_format=_FORMAT) as bar:

        def advance(share: float) -> None:
            with lock:
                bar.update(min(share, 1 - bar.n))

        yield advance
