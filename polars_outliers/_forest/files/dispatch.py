"""Calling one large function many times, on any executor.

The function is stored once, in a folder that the workers share. A task carries only its path and
checksum, and each process loads it once.
"""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import cache, lru_cache
from pathlib import Path
from typing import IO, Any, cast

from polars_outliers._atomic import open_private
from polars_outliers._threads import as_finished

_IMPORTING_PROCESS = os.getpid()
_loading = threading.Lock()


def dispatch(
    function: Callable[[Any], Any], items: Iterable[Any], executor: Executor | None, store: Path
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's number and result as it ends, or the error if its worker died.

    `store` must be a new name each time: Dask would not run a task with equal arguments again.
    """
    if executor is None and not _is_forked():
        yield from enumerate(map(function, items))
        return
    try:
        content = pickle.dumps(function)
        with open_private(store) as file:
            file.write(content)
        digest = hashlib.sha256(content).digest()
        # As bytes, so that neither Dask nor a forked worker looks inside.
        tasks = (pickle.dumps((store, digest, item)) for item in items)
        yield from enumerate(map(_run, tasks)) if executor is None else _submit(tasks, executor)
    finally:
        store.unlink(missing_ok=True)


def _submit(tasks: Iterable[bytes], executor: Executor) -> Iterator[tuple[int, Any]]:
    futures: dict[Future[Any], int] = {}
    try:
        for index, task in enumerate(tasks):
            try:
                futures[executor.submit(_run, task)] = index
            except RuntimeError as error:  # a pool that lost a worker takes no more
                yield index, error
        for future in as_finished(futures):
            try:
                result = future.result()
            except Exception as error:
                result = error
            yield futures[future], result
    finally:
        for future in futures:
            future.cancel()


def _run(task: bytes) -> Any:
    return _run_in_helper(task) if _is_forked() else _run_here(task)


def _run_here(task: bytes) -> Any:
    store, digest, item = pickle.loads(task)
    with _loading:
        function = _load(store, digest)
    return function(item)


@lru_cache(maxsize=2)
def _load(store: Path, digest: bytes) -> Any:
    content = store.read_bytes()
    # Others may write in the folder, and a pickle runs code.
    if hashlib.sha256(content).digest() != digest:
        raise ValueError(f"{str(store)!r} was altered")
    return pickle.loads(content)


def _is_forked() -> bool:
    """Polars and XGBoost hang in a forked process, if its parent has used them."""
    return os.getpid() != _IMPORTING_PROCESS or (
        multiprocessing.parent_process() is not None
        and multiprocessing.get_start_method() in ("fork", "forkserver")
    )


@cache
def _helper(_process: int, _thread: int) -> subprocess.Popen[bytes]:
    """Start an interpreter that works for a forked worker, and ends when that does."""
    program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
    command = [sys.executable, "-c", program, *map(str, sys.path)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _run_in_helper(task: bytes) -> Any:
    helper = _helper(os.getpid(), threading.get_ident())
    try:
        _send(task, cast(IO[bytes], helper.stdin))
        result = pickle.load(cast(IO[bytes], helper.stdout))
    except (EOFError, BrokenPipeError):
        _helper.cache_clear()
        raise ChildProcessError(f"the worker ended with status {helper.wait()}") from None
    if isinstance(result, Exception):
        raise result
    return result


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def serve() -> None:
    """Answer the tasks on standard input, until it closes."""
    with os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # so that what a library prints is no answer
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            try:
                result = _run_here(pickle.load(sys.stdin.buffer))
            except Exception as error:
                result = error
            _send(result, answers)
