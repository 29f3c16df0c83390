import os
import shutil

import polars as pl
import pytest

import polars_outliers as po
from tests.forest.files.lake import assert_complete, files_in, write
from tests.tables import related


@pytest.fixture
def lake(tmp_path):
    for seed, name in enumerate(["x/a.parquet", "y/b.parquet"]):
        write(tmp_path / "in" / name, seed, 40)
    return tmp_path / "in"


@pytest.mark.parametrize("first", ["", "*/*.parquet", "x", "x/a.parquet"])
@pytest.mark.parametrize("second", ["", "*/*.parquet", "**"])
def test_a_renamed_part_does_not_count_twice(model, lake, out, first, second):
    model.clean_files(lake / first, out)
    before = files_in(out)
    (lake / "x/a.parquet").rename(lake / "y/c.parquet")
    (lake / "x").rmdir()
    with pytest.raises(ValueError, match=r"have gone: '(x/)?a.parquet'.*keep.*delete"):
        model.clean_files(lake / second, out)
    assert files_in(out) == before
    assert_complete(model, model.clean_files(lake / second, out, orphans="delete"), out)


def test_a_landing_folder_keeps_its_orphans(model, lake, out):
    model.clean_files(lake, out)
    shutil.rmtree(lake)
    write(lake / "c.parquet", n=40)
    assert model.clean_files(lake, out, orphans="keep").height == 1
    assert len(files_in(out)) == 6


@pytest.mark.parametrize("given", ["y", "y/b.parquet", "*/b*", "y/*", "../other"])
def test_only_what_the_call_covers_is_deleted(model, lake, out, given):
    model.clean_files(lake, out)
    write(lake / "../other/c.parquet", n=40)
    (lake / "x/a.parquet").unlink()
    model.clean_files(lake / given, out, orphans="delete")
    assert (out / "cleaned/x/a.parquet").exists()


def test_files_of_the_users_are_no_orphans(model, lake, out):
    model.clean_files(lake, out)
    write(out / "cleaned/own.parquet")
    shutil.copy(out / "cleaned/x/a.parquet", out / "cleaned/x/backup.parquet")
    (lake / "x/a.parquet").unlink()
    model.clean_files(lake, out, orphans="delete")
    assert files_in(out / "cleaned") == ["own.parquet", "x/backup.parquet", "y/b.parquet"]


def test_an_orphan_is_known_without_its_outliers(model, lake, out):
    model.clean_files(lake, out)
    shutil.rmtree(out / "outliers")
    (lake / "x/a.parquet").unlink()
    assert_complete(model, model.clean_files(lake, out, orphans="delete"), out)


def test_a_link_that_is_turned_to_a_new_version(model, lake, tmp_path, out):
    link = tmp_path / "current"
    link.symlink_to(lake)
    model.clean_files(link, out)
    link.unlink()
    link.symlink_to(write(tmp_path / "new/x/a.parquet", 5, 40).parents[1])
    assert_complete(model, model.clean_files(link, out, orphans="delete"), out)


@pytest.mark.parametrize("bad", [[], ["junk.parquet"]], ids=["emptied", "broken"])
def test_orphans_outlive_a_run_that_fails(model, lake, out, bad):
    model.clean_files(lake, out)
    shutil.rmtree(lake)
    lake.mkdir()
    for name in bad:
        (lake / name).write_text("junk")
    with pytest.raises(po.CleanFilesError):
        model.clean_files(lake, out, orphans="delete")
    assert len(files_in(out)) == 4


def test_a_rerun_does_only_what_has_changed(model, lake, tmp_path, out):
    first = model.clean_files(lake, out)
    assert first["reused", "reason"].rows() == [(False, None)] * 2
    model.save(tmp_path / "model")
    written = (out / "cleaned/y/b.parquet").stat()
    again = po.load(tmp_path / "model").clean_files(lake / "*/*", out, n_threads=1)
    assert again.equals(first.with_columns(reused=True))
    changed, before = lake / "x/a.parquet", (lake / "x/a.parquet").stat()
    changed.write_bytes(changed.read_bytes())
    os.utime(changed, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert model.clean_files(lake, out)["reused"].to_list() == [False, True]
    assert (out / "cleaned/y/b.parquet").stat().st_mtime_ns == written.st_mtime_ns


@pytest.mark.parametrize(
    "options",
    [{"threshold": 4}, {"replace": "no"}, {"index": pl.selectors.string()}, {"check": True}],
    ids=str,
)
def test_other_options_are_not_reused(model, tmp_path, out, options):
    source = write(tmp_path / "a.parquet", frame=related(200, 1))
    calls = [model.clean_files(source, out, **given) for given in ({}, options, options)]
    assert [report["reused"].item() for report in calls] == [False, False, True]


def test_another_model_or_a_lost_output_is_not_reused(model, lake, out):
    other = po.fit_outforest(related(100), "a")
    other.clean_files(lake, out)
    stale = (out / "cleaned/x/a.parquet").read_bytes()
    assert not model.clean_files(lake, out)["reused"].any()
    (out / "cleaned/x/a.parquet").write_bytes(stale)
    (out / "outliers/y/b.parquet").unlink()
    report = model.clean_files(lake, out)
    assert not report["reused"].any()
    assert_complete(model, report, out)
