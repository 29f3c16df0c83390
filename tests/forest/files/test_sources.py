from datetime import date, datetime
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.forest.files.lake import assert_complete, damaged, files_in, write
from tests.tables import related


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Inputs of every awkward kind, seen from a working folder whose name is a pattern."""
    home = tmp_path / "run[1]"
    names = ["a", "B", ".hidden", "a/x", "a-b/x", "_t/y", ".d/z", "c[1]/deep/x"]
    for seed, name in enumerate(names):
        write(home / f"in/{name}.parquet", seed, 20)
    write(tmp_path / "run1/in/decoy.parquet", n=20)
    (home / "in/linked").symlink_to(write(tmp_path / "store/s.parquet", n=20).parent)
    (home / "in/twin.parquet").symlink_to("a.parquet")
    (home / "in/_SUCCESS").touch()
    (home / "in/void.parquet").touch()
    monkeypatch.chdir(home)


@pytest.mark.usefixtures("tree")
@pytest.mark.parametrize(
    "given", ["in", "in/*", "in/*.parquet", "in/**/*.parquet", "in/*/x.parquet", "in/[aB].par?uet"]
)
def test_paths_mean_what_they_mean_to_polars(model, out, given):
    scanned = pl.read_parquet(given, include_file_paths="file")["file"].unique(maintain_order=True)
    expected = [Path(file).relative_to("in").as_posix() for file in scanned]
    for _ in range(2):
        report = model.clean_files(given, out, replace="no")
        assert report.filter(status="ok")["name"].to_list() == expected
        assert_frame_equal(pl.read_parquet(out / "cleaned"), pl.read_parquet(given))


def test_a_file_named_twice_counts_once(model, inputs, tmp_path, out):
    (tmp_path / "link").symlink_to("in")
    report = model.clean_files([*inputs, tmp_path / "link", tmp_path / "in/../in/*"], out)
    assert report["name"].to_list() == [path.name for path in inputs]
    assert_complete(model, report, out)


def test_a_list_mirrors_the_paths_below_its_common_folder(model, tmp_path, out):
    names = ["x/d.parquet", "y/d.parquet", "x__d.parquet"]
    report = model.clean_files([write(tmp_path / n, seed) for seed, n in enumerate(names)], out)
    assert report["name"].to_list() == names
    assert_complete(model, report, out)


def test_no_output_leaves_the_output_folder(model, inputs, tmp_path, out):
    write(tmp_path / "in/sub/c.parquet")
    write(tmp_path / "above.parquet")
    report = model.clean_files(tmp_path / "in/*/../../*.parquet", out)
    assert report["name"].to_list() == ["above.parquet"]


def test_parquet_is_known_by_its_content_and_strays_are_named(model, tmp_path, out):
    write(tmp_path / "in/000000_0")
    write(tmp_path / "in/_metadata")
    for name in (".000000_0.crc", "notes.txt"):
        (tmp_path / "in" / name).write_text("text")
    with pytest.warns(UserWarning, match=r"not Parquet: '[^,]*notes\.txt';"):
        assert model.clean_files(tmp_path / "in", out)["name"].to_list() == ["000000_0"]


def test_a_loop_of_links_is_an_error(model, inputs, tmp_path, out):
    (tmp_path / "in/loop").symlink_to(".")
    with pytest.raises(OSError, match="loop"):
        model.clean_files(tmp_path / "in", out)


def test_a_broken_link_is_reported(model, inputs, tmp_path, out):
    (tmp_path / "in/gone.parquet").symlink_to("nowhere")
    with pytest.raises(po.CleanFilesError, match=r"(?s)1 of 3.*gone"):
        model.clean_files(tmp_path / "in", out)


@pytest.mark.parametrize("inside", ["in", "in/out"])
def test_outputs_inside_the_input_folder_are_not_read_back(model, inputs, tmp_path, inside):
    for _ in range(2):
        assert model.clean_files(tmp_path / "in", tmp_path / inside).height == 2


@pytest.mark.parametrize(
    "keys",
    [
        ["low", "a b/c=%", None],
        ["01", "x", "y"],
        [1, 2, None],
        [False, True, True],
        [date(2024, 1, day) for day in (1, 2, 3)],
        [datetime(2024, 1, 1, hour) for hour in (1, 2, 3)],
    ],
    ids=str,
)
def test_partitions_survive_and_predict(tmp_path, out, keys):
    def write_table(frame, folder):
        levels = dict(zip(["low", "mid", "top"], keys, strict=True))
        frame = frame.with_columns(g=pl.col("g").replace_strict(levels))
        frame.write_parquet(folder, partition_by="g")
        for path in folder.rglob("*.parquet"):  # as Spark and PyArrow write it, without the key
            pl.read_parquet(path.read_bytes()).drop("g").write_parquet(path)
        return pl.read_parquet(folder)

    model = po.fit_outforest(write_table(related(), tmp_path / "old"), "d", predictors="g")
    new = write_table(damaged(), tmp_path / "in")
    expected = model.predict(new, replace="predictions").cleaned
    assert not expected.equals(new)
    model.clean_files(tmp_path / "in", out, replace="predictions")
    assert_frame_equal(pl.read_parquet(out / "cleaned"), expected)
    for nightly in (tmp_path / "in").iterdir():
        model.clean_files(nightly, tmp_path / "nightly", replace="predictions")
    assert_frame_equal(pl.read_parquet(tmp_path / "nightly/cleaned"), expected)


@pytest.mark.parametrize("given", ["g=low", "g=low/part.parquet", "g=low/*", "*/*.parquet"])
def test_a_partition_is_kept_however_it_is_named(model, tmp_path, out, given):
    write(tmp_path / "in/year=1/g=low/part.parquet", frame=damaged().drop("g"))
    model.clean_files(tmp_path / "in/year=1" / given, out)
    assert files_in(out / "cleaned") == ["year=1/g=low/part.parquet"]


def test_a_partition_may_be_a_key(model, tmp_path, out):
    for day in (1, 2):
        write(tmp_path / f"in/day={day}/x.parquet", frame=damaged(seed=day).with_row_index("id"))
    model.clean_files(tmp_path / "in", out, index=["day", "id"])
    raw, repairs = pl.read_parquet(tmp_path / "in"), pl.read_parquet(out / "outliers")
    repaired = po.apply_repairs(raw, repairs.filter("repaired"), index=["day", "id"])
    assert not repaired.equals(raw)
    assert_frame_equal(pl.read_parquet(out / "cleaned"), repaired)


def test_a_partition_is_not_rejected_for_having_one_key(tmp_path, out):
    def with_keys(frame):
        row = pl.int_range(pl.len())
        return frame.with_columns(shift=row % 7, site=pl.format("s{}", row % 3))

    model = po.fit_outforest(with_keys(related()))
    with_keys(related(4200, 1)).write_parquet(tmp_path / "in", partition_by=["shift", "site"])
    assert model.clean_files(tmp_path / "in", out, check=True).height == 21


def test_folders_above_the_output_are_no_partitions(model, tmp_path):
    home = tmp_path / "a=5"
    report = model.clean_files(write(home / "x.parquet"), home / "out")
    assert report["name"].to_list() == ["x.parquet"]
    assert_complete(model, report, home / "out")


def test_a_partition_column_is_flagged_but_not_repaired(model, tmp_path, out):
    write(tmp_path / "in/a=900/x.parquet", frame=related(20).drop("a"))
    model.clean_files(tmp_path / "in", out, replace="pmm")
    flags = pl.read_parquet(out / "outliers").filter(col="a")
    assert flags.select("replacement", "repaired").rows() == [(900, False)] * 20
    assert pl.read_parquet(out / "cleaned")["a"].to_list() == [900] * 20


@pytest.mark.parametrize("given", ["", "t", "t/data", "*/data/*.parquet", "../link"])
@pytest.mark.parametrize(
    ("sign", "message"),
    [
        ("_delta_log/00000000000000000000.json", "scan_delta"),
        ("metadata/v1.metadata.json", "scan_iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_with_a_log_is_refused(model, tmp_path, out, given, sign, message):
    (tmp_path / "link").symlink_to(write(tmp_path / "in/t/data/a.parquet", n=20).parent)
    (tmp_path / "in/t" / sign).parent.mkdir()
    (tmp_path / "in/t" / sign).write_text("{}")
    with pytest.raises(ValueError, match=message):
        model.clean_files(tmp_path / "in" / given, out)
    assert not out.exists()


@pytest.mark.parametrize("given", ["", "**/*.parquet"])
def test_the_unfinished_work_of_spark_is_left_out(model, inputs, tmp_path, out, given):
    write(tmp_path / "in/_temporary/0/part.parquet")
    assert model.clean_files(tmp_path / "in" / given, out).height == 2


def test_a_file_of_no_bytes_is_reported(model, inputs, tmp_path, out):
    for name in ("_SUCCESS", "void.parquet"):
        (tmp_path / "in" / name).touch()
    report = model.clean_files(tmp_path / "in", out)
    assert report[2:]["name", "status", "reason"].rows() == [
        ("void.parquet", "skipped", "it has no bytes")
    ]
    inputs[0].write_bytes(b"")
    for given, failed in [("in", r"a\.parquet"), ("in/void.parquet", "void"), ("in/v*", "void")]:
        with pytest.raises(po.CleanFilesError, match=rf"(?s)^1 of.*{failed}.*no bytes"):
            model.clean_files(tmp_path / given, out)
