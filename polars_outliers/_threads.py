"""Independent jobs on threads. NumPy and XGBoost release the GIL."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import cache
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
    """Return `job(item)` for each item, in order. The calling thread is one of the workers.

    An error or Ctrl-C drops the jobs that have not started and waits for the others, so no thread
    outlives the call. Jobs inherit the caller's `np.errstate`.
    """
    if n_threads == 1 or len(items) < 2:
        return [job(item) for item in items]
    errors, failures, outer = np.geterr(), list[BaseException](), getattr(_worker, "failures", [])
    outputs, waiting = list[Any](items), enumerate(items)

    def work() -> None:
        _worker.failures = [*outer, failures]
        try:
            with np.errstate(**errors):
                for index, item in waiting:
                    stop_if_abandoned()
                    outputs[index] = job(item)
        except BaseException as failure:
            failures.append(failure)
        finally:
            _worker.failures = outer

    helpers = [threading.Thread(target=work, name="polars-outliers") for _ in items[1:n_threads]]
    try:
        for helper in helpers:
            helper.start()
        work()
        for helper in helpers:
            while helper.is_alive():  # Polars makes an endless wait deaf to Ctrl-C
                helper.join(0.1)
    except BaseException as failure:
        failures.append(failure)
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if failures:
        raise failures[0]
    return outputs


def run_sharing(
    job: Callable[[Item, int], Output], items: Sequence[Item], n_threads: int
) -> list[Output]:
    """Do as `run_all`, but give the last few jobs the threads that would be left idle."""
    n_last = len(items) % n_threads
    shares = [1] * (len(items) - n_last) + [n_threads // max(n_last, 1)] * n_last
    return run_all(lambda pair: job(*pair), list(zip(items, shares, strict=True)), n_threads)


def stop_if_abandoned() -> None:
    """End the current job if nobody waits for it any more. Long jobs call this between steps."""
    if any(getattr(_worker, "failures", ())):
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
