import multiprocessing
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import related


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(related())


def write(path, seed=0, n=300):
    path.parent.mkdir(parents=True, exist_ok=True)
    related(n, seed).outliers.generate(0.02, seed=seed).write_parquet(path)
    return path


@pytest.fixture
def inputs(tmp_path):
    return [
        write(tmp_path / "in" / name, seed)
        for seed, name in enumerate(["a.parquet", "b[1].parquet"])
    ]


def read(path):
    return pl.read_parquet(path, glob=False)


def assert_complete(model, report, output):
    for path, name, rows, n_outliers, status in report.rows():
        outliers, cleaned = model.predict(read(path))
        assert (rows, n_outliers, status) == (cleaned.height, outliers.height, "ok")
        assert_frame_equal(read(output / "cleaned" / name), cleaned)
        assert_frame_equal(read(output / "outliers" / name), outliers)
    assert sum(path.is_file() for path in output.rglob("*")) == 2 * report.height


def test_files_folders_and_patterns(model, inputs, tmp_path):
    for paths in (inputs + inputs, tmp_path / "in", str(tmp_path / "*" / "*.parquet")):
        report = model.clean_files(paths, tmp_path / "out")
        assert report["name"].to_list() == [path.name for path in inputs]
        assert_complete(model, report, tmp_path / "out")


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize(
    "start", [None, *sorted({"spawn", "fork"} & set(multiprocessing.get_all_start_methods()))]
)
def test_standard_executors(model, inputs, tmp_path, start):
    with (
        ProcessPoolExecutor(2, multiprocessing.get_context(start))
        if start
        else ThreadPoolExecutor(2) as pool
    ):
        assert_complete(
            model, model.clean_files(inputs, tmp_path / "out", executor=pool), tmp_path / "out"
        )


@pytest.mark.filterwarnings("ignore:::distributed", "ignore:::tornado", "ignore::ResourceWarning")
def test_dask_cluster(model, inputs, tmp_path):
    from distributed import Client, LocalCluster

    on_loopback = {
        "host": "127.0.0.1",
        "protocol": "tcp://",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(processes=True, n_workers=2, threads_per_worker=1, **on_loopback) as cluster,
        Client(cluster) as client,
    ):
        for seed in (5, 6):
            write(inputs[0], seed)
            report = model.clean_files(inputs, tmp_path / "out", executor=client.get_executor())
            assert_complete(model, report, tmp_path / "out")


def test_outputs_inside_the_input_folder_are_not_read_back(model, inputs, tmp_path):
    for _ in range(2):
        assert model.clean_files(tmp_path / "in", tmp_path / "in" / "out").height == 2


def test_inputs_of_one_name_do_not_collide(model, tmp_path):
    paths = [
        write(tmp_path / name, seed)
        for seed, name in enumerate(["x/d.parquet", "y/d.parquet", "x__d.parquet"])
    ]
    report = model.clean_files(paths, tmp_path / "out")
    assert report["name"][1] == "y__d.parquet"
    assert_complete(model, report, tmp_path / "out")


def test_a_later_call_does_not_overwrite_the_output_of_another_file(model, tmp_path):
    report = model.clean_files(write(tmp_path / "x/d.parquet"), tmp_path / "out")
    with pytest.raises(po.CleanFilesError, match="another file of that name"):
        model.clean_files(write(tmp_path / "y/d.parquet", 1), tmp_path / "out")
    assert_complete(model, report, tmp_path / "out")


@pytest.mark.parametrize("folder", ["cleaned", "outliers"])
def test_an_input_is_never_overwritten(model, tmp_path, folder):
    source = write(tmp_path / "out" / folder / "a.parquet")
    (tmp_path / "link").symlink_to(tmp_path / "out")
    before = source.read_bytes()
    with pytest.raises(ValueError, match="would overwrite the input"):
        model.clean_files(source, tmp_path / "link")
    assert source.read_bytes() == before


def test_bad_files_are_named_and_do_not_stop_the_others(model, inputs, tmp_path):
    (tmp_path / "junk.parquet").write_bytes(inputs[0].read_bytes()[:500])
    related().drop("b").write_parquet(tmp_path / "narrow.parquet")
    bad = [tmp_path / f"{name}.parquet" for name in ("junk", "narrow", "absent")]
    with pytest.raises(
        po.CleanFilesError, match=r"(?s)3 of 5.*junk.*narrow.*'b'.*absent"
    ) as caught:
        model.clean_files(bad + inputs, tmp_path / "out")
    assert_complete(model, caught.value.report[3:], tmp_path / "out")


def test_an_empty_file_gives_empty_outputs(model, tmp_path):
    assert_complete(
        model,
        model.clean_files(write(tmp_path / "a.parquet", n=0), tmp_path / "out"),
        tmp_path / "out",
    )


def kill_once_writing(output, kill):
    deadline = time.monotonic() + 60
    while not list((output / ".incomplete").glob("*")):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    kill()


@pytest.mark.parametrize("victim", ["run", "worker"])
def test_a_kill_leaves_no_partial_output_and_a_second_run_completes(model, tmp_path, victim):
    source, output = write(tmp_path / "big.parquet", n=200_000), tmp_path / "out"
    if victim == "run":
        model.save(tmp_path / "model")
        program = (
            "import sys, polars_outliers as po; po.load(sys.argv[1]).clean_files(*sys.argv[2:])"
        )
        with subprocess.Popen(
            [sys.executable, "-c", program, tmp_path / "model", source, output]
        ) as run:
            kill_once_writing(output, run.kill)
    else:
        with (
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
            ThreadPoolExecutor() as caller,
        ):
            call = caller.submit(model.clean_files, source, output, executor=pool)
            kill_once_writing(
                output, lambda: [worker.kill() for worker in pool._processes.values()]
            )
            with pytest.raises(po.CleanFilesError, match=r"big\.parquet"):
                call.result()
    assert not list(output.rglob("*.parquet"))
    assert_complete(model, model.clean_files(source, output), output)
