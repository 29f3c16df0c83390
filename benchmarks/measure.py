"""Timing, and printing tables in Markdown."""

from __future__ import annotations

import time
from collections.abc import Callable

_ENOUGH_SECONDS = 1.0


def seconds(work: Callable[[], object], quick: bool = False) -> float:
    """Return the best of up to 30 runs, stopping once a second is spent."""
    times: list[float] = []
    while not times or (not quick and len(times) < 30 and sum(times) < _ENOUGH_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def ratio(larger: float, smaller: float) -> str:
    times = larger / smaller
    return f"{times:.{0 if times > 10 else 1 if times > 0.1 else 3}f}x"


def header(title: str, *names: str) -> None:
    print(f"\n{title}\n")
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
