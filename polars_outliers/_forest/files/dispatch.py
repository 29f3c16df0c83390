"""Calling one large function many times, on any executor.

The function is stored once, in a folder that the workers share. A task carries only its path and
checksum, and each process loads it once.
"""

import hashlib
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Collection, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import cache, lru_cache
from multiprocessing.connection import Connection
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from polars_outliers._atomic import draft_in

_IMPORTING_PROCESS = os.getpid()
_loading = threading.Lock()


def dispatch(
    function: Callable[[Any], Any], items: Iterable[Any], executor: Executor | None, folder: Path
) -> Generator[tuple[int, Any], None, None]:
    """Yield each item's number and result as it ends, or the error if its worker died."""
    if executor is None and not _is_forked():
        yield from enumerate(map(function, items))
        return
    with draft_in(folder) as file:  # a new name, or Dask would not run equal tasks again
        file.write(content := pickle.dumps(function))
        file.flush()
        stored = Path(file.name), hashlib.sha256(content).digest()
        # As bytes, so that neither Dask nor a forked worker looks inside.
        tasks = (pickle.dumps((*stored, item)) for item in items)
        yield from enumerate(map(_run, tasks)) if executor is None else _submit(tasks, executor)


def _submit(tasks: Iterable[bytes], executor: Executor) -> Iterator[tuple[int, Any]]:
    futures: dict[Future[Any], int] = {}
    try:
        for index, task in enumerate(tasks):
            try:
                futures[executor.submit(_run, task)] = index
            except RuntimeError as error:  # a pool that lost a worker takes no more
                yield index, error
        for future in _as_finished(futures):
            try:
                yield futures[future], future.result()
            except Exception as error:
                yield futures[future], error
    finally:
        for future in futures:
            future.cancel()


def _run(task: bytes) -> Any:
    if not _is_forked():
        store, digest, item = pickle.loads(task)
        with _loading:
            function = _load(store, digest)
        return function(item)
    helper, pipe = _helper(os.getpid(), threading.get_ident())
    try:
        pipe.send(task)
        return pipe.recv()
    except (EOFError, ConnectionError):
        _helper.cache_clear()
        raise ChildProcessError(f"the worker ended with status {helper.wait()}") from None


@lru_cache(maxsize=2)
def _load(store: Path, digest: bytes) -> Any:
    content = store.read_bytes()
    # Others may write in the folder, and a pickle runs code.
    if hashlib.sha256(content).digest() != digest:
        raise ValueError(f"{str(store)!r} was altered")
    return pickle.loads(content)


def _is_forked() -> bool:
    """Polars and XGBoost hang in a forked process, if its parent has used them."""
    is_child = multiprocessing.parent_process() is not None
    forks = is_child and multiprocessing.get_start_method() in ("fork", "forkserver")
    return forks or os.getpid() != _IMPORTING_PROCESS


@cache
def _helper(_process: int, _thread: int) -> tuple[subprocess.Popen[bytes], Connection]:
    """Start an interpreter that works for a forked worker, and ends when that does."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        program = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
        command = [sys.executable, "-c", program, *map(str, sys.path)]
        return subprocess.Popen(command, stdin=theirs.fileno()), ours


def serve() -> None:
    """Answer the tasks on standard input, which is a two-way pipe, until it closes."""
    with Connection(0) as pipe, suppress(EOFError):
        while task := pipe.recv():
            try:
                pipe.send(_run(task))
            except Exception as error:
                pipe.send(error)


def _as_finished(futures: Collection[Future[Any]]) -> Iterator[Future[Any]]:
    """Yield futures as they end. Polars makes an endless wait deaf to Ctrl-C, so this one wakes."""
    ended: SimpleQueue[Future[Any]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    for _ in futures:
        while True:
            with suppress(Empty):
                future = ended.get(timeout=0.1)
                break
        yield future
