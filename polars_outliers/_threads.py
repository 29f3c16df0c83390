"""Independent jobs on threads. NumPy and XGBoost release the GIL."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Output = TypeVar("Output")

_ROWS_WORTH_THREADS = 4096

_worker, _calls = threading.local(), list[None]()
_blas_lock = threading.Lock()
# For each running `one_blas_thread`, the thread counts that it must give back, by library.
_blas_counts: dict[object, dict[Any, int]] = {}


def threads_for(n_rows: int, n_threads: int) -> int:
    """Return the threads to use for jobs of these many rows, which NumPy does in many calls."""
    # Each call hands over the GIL, and waking a thread takes longer than a call on a short array.
    return n_threads if n_rows >= _ROWS_WORTH_THREADS else 1


@contextmanager
def shared_threads(n_threads: int) -> Iterator[int]:
    """Yield one call's part of the threads, since a streaming plan makes several calls at once."""
    _calls.append(None)
    try:
        yield max(n_threads // len(_calls), 1)
    finally:
        _calls.pop()


def run_all(job: Callable[[Item], Output], items: Sequence[Item], n_threads: int) -> list[Output]:
    """Return `job(item)` for each item, in order.

    An error or Ctrl-C drops the jobs that have not started and waits for the others, so no thread
    outlives the call. Jobs inherit the caller's `np.errstate`.
    """
    if n_threads == 1 or len(items) < 2:
        return [job(item) for item in items]
    errors, abandoned = np.geterr(), threading.Event()
    callers = getattr(_worker, "callers", [])
    workers: list[threading.Thread] = []

    def prepare() -> None:
        workers.append(threading.current_thread())
        np.seterr(**errors)
        _worker.callers = [*callers, abandoned]

    pool = ThreadPoolExecutor(n_threads, "polars-outliers", prepare)
    try:
        futures = [pool.submit(job, item) for item in items]
        for future in as_finished(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        abandoned.set()
        pool.shutdown(cancel_futures=True)
        for worker in workers:  # the pool loses track of one that Ctrl-C caught starting
            worker.join()


def run_sharing(
    job: Callable[[Item, int], Output], items: Sequence[Item], n_threads: int
) -> list[Output]:
    """Do as `run_all`, but give the last few jobs the threads that would be left idle."""
    n_last = len(items) % n_threads
    shares = [1] * (len(items) - n_last) + [n_threads // max(n_last, 1)] * n_last
    return run_all(lambda pair: job(*pair), list(zip(items, shares, strict=True)), n_threads)


def as_finished(futures: Collection[Future[Output]]) -> Iterator[Future[Output]]:
    """Yield futures as they end. Polars makes an endless wait deaf to Ctrl-C, so this one wakes."""
    ended: SimpleQueue[Future[Output]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    for _ in futures:
        while True:
            with suppress(Empty):
                future = ended.get(timeout=0.1)
                break
        yield future


def stop_if_abandoned() -> None:
    """End the current job if nobody waits for it any more. Long jobs call this between steps."""
    if any(abandoned.is_set() for abandoned in getattr(_worker, "callers", ())):
        raise CancelledError


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _set_blas_threads(counts: dict[Any, int]) -> None:
    # threadpoolctl 3.8 ignores every other thread until the one that set a limit ends a `with`.
    with _blas().select(user_api=[]).limit():
        for library, count in counts.items():
            library.set_num_threads(count)


def _is_limited_by_thread(library: Any) -> bool:
    return library.internal_api == "mkl" or getattr(library, "threading_layer", "") == "openmp"


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread: its own would fight ours, and round differently by their number.

    Where the limit holds for the whole process, the last of the calls that overlap lifts it.
    """
    call = object()
    try:
        with _blas_lock:
            libraries = _blas().lib_controllers
            found = {each: count for each in libraries if (count := each.num_threads or 1) > 1}
            _blas_counts[call] = found
            _set_blas_threads(dict.fromkeys(found, 1))
        yield
    finally:
        with _blas_lock:
            found = _blas_counts.pop(call, {})
            if _blas_counts:
                heir = next(iter(_blas_counts.values()))
                for library in [each for each in found if not _is_limited_by_thread(each)]:
                    heir.setdefault(library, found.pop(library))
            # A count other than 1 is the user's, and newer than the one that was found.
            _set_blas_threads({each: n for each, n in found.items() if each.num_threads == 1})
