import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import polars_outliers as po
from polars_outliers._forest.files.dispatch import dispatch
from tests.forest.files.lake import assert_complete, write

START_METHODS = multiprocessing.get_all_start_methods()
FORKED_FIRST = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import polars as pl

pl.read_parquet(sys.argv[2])  # starts the threads that a forked child lacks
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    pool.submit(int).result()
    import polars_outliers as po

    po.load(sys.argv[1]).clean_files(*sys.argv[2:], executor=pool)
"""

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*fork.*"),
]


class Counter:
    """Counts its calls, so it starts again whenever it is loaded again."""

    calls = 0

    def __call__(self, _):
        self.calls += 1
        return self.calls


def pool_of(start, size):
    if start == "threads":
        return ThreadPoolExecutor(size)
    return ProcessPoolExecutor(size, multiprocessing.get_context(start))


@pytest.mark.parametrize("start", ["threads", *START_METHODS])
def test_standard_executors(model, inputs, tmp_path, out, start):
    with pool_of(start, 1) as pool:
        assert_complete(model, model.clean_files(inputs, out, executor=pool), out)
        results = dispatch(Counter(), range(3), pool, tmp_path)
        assert dict(results) == {0: 1, 1: 2, 2: 3}


@pytest.mark.skipif("fork" not in START_METHODS, reason="needs fork")
def test_a_pool_that_was_forked_before_the_import(model, inputs, tmp_path, out):
    model.save(tmp_path / "model")
    command = [sys.executable, "-c", FORKED_FIRST, tmp_path / "model", tmp_path / "in", out]
    with subprocess.Popen(command, start_new_session=True) as run:
        try:
            assert run.wait(120) == 0
        finally:
            if run.poll() is None:
                os.killpg(run.pid, signal.SIGKILL)
    assert len(list(out.glob("*/*.parquet"))) == 4


@pytest.mark.skipif("fork" not in START_METHODS, reason="needs fork")
def test_a_call_from_a_forked_process(model, tmp_path, out):
    write(tmp_path / "in/year=1/a.parquet")
    context = multiprocessing.get_context("fork")
    child = context.Process(target=model.clean_files, args=(tmp_path / "in", out))
    child.start()
    child.join(120)
    child.kill()
    assert child.exitcode == 0
    assert len(list(out.glob("*/year=1/a.parquet"))) == 2


def test_a_stored_function_that_was_altered_is_not_loaded(tmp_path):
    class Altering(ThreadPoolExecutor):
        def submit(self, *arguments):
            next(tmp_path.iterdir()).write_bytes(pickle.dumps(float))
            return super().submit(*arguments)

    with Altering(1) as pool:
        ((_, error),) = dispatch(int, [1], pool, tmp_path)
    assert "was altered" in str(error)


@pytest.mark.filterwarnings("ignore:::distributed", "ignore:::tornado", "ignore::ResourceWarning")
def test_a_dask_cluster_is_not_sent_the_model_with_each_file(model, tmp_path, out, monkeypatch):
    from distributed import Client, LocalCluster

    on_loopback = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    sent = []

    def submit(client, *call, submit=Client.submit, **options):
        sent.append(len(pickle.dumps(call)))
        return submit(client, *call, **options)

    monkeypatch.setattr(Client, "submit", submit)
    with (
        LocalCluster(processes=True, n_workers=2, threads_per_worker=1, **on_loopback) as cluster,
        Client(cluster) as client,
    ):
        for night in (0, 10):
            inputs = [write(tmp_path / f"{i}.parquet", night + i) for i in range(6)]
            report = model.clean_files(inputs, out, executor=client.get_executor())
            assert_complete(model, report, out)
    assert len(sent) == 12
    assert sum(sent) < len(pickle.dumps(model)) / 10


def kill_once_writing(output, kill):
    deadline = time.monotonic() + 60
    while len(list(output.glob(".incomplete/*"))) < 2:  # the first is the model
        assert time.monotonic() < deadline
        time.sleep(0.002)
    kill()


@pytest.mark.parametrize("victim", ["run", "worker"])
def test_a_kill_leaves_no_partial_output_and_a_second_run_completes(model, tmp_path, out, victim):
    source = write(tmp_path / "big.parquet", n=100_000)
    if victim == "run":
        model.save(tmp_path / "model")
        program = (
            "import sys, concurrent.futures as f, polars_outliers as po;"
            "po.load(sys.argv[1]).clean_files(*sys.argv[2:], executor=f.ThreadPoolExecutor())"
        )
        command = [sys.executable, "-c", program, tmp_path / "model", source, out]
        with subprocess.Popen(command) as run:
            kill_once_writing(out, run.kill)
    else:
        with pool_of("spawn", 1) as pool, ThreadPoolExecutor() as caller:
            call = caller.submit(model.clean_files, source, out, executor=pool)
            kill_once_writing(out, lambda: [worker.kill() for worker in pool._processes.values()])
            with pytest.raises(po.CleanFilesError, match=r"big\.parquet"):
                call.result()
    assert not list(out.rglob("*.parquet"))
    assert_complete(model, model.clean_files(source, out), out)
