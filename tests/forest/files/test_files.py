import os
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

import polars_outliers as po
from polars_outliers._forest.files import rewrite, worker
from tests.forest.files.lake import assert_complete, damaged, files_in, read, write
from tests.tables import related


def test_bad_files_are_named_and_do_not_stop_the_others(model, inputs, tmp_path, out):
    (tmp_path / "junk.parquet").write_bytes(inputs[0].read_bytes()[:500])
    related().drop("b").write_parquet(tmp_path / "narrow.parquet")
    bad = [tmp_path / f"{name}.parquet" for name in ("junk", "narrow", "absent")]
    with pytest.raises(
        po.CleanFilesError, match=r"(?s)3 of 5.*junk.*narrow.*'b'.*absent"
    ) as caught:
        model.clean_files(bad + inputs, out)
    assert caught.value.report["reason"].is_null().to_list() == [False] * 3 + [True] * 2
    assert_complete(model, caught.value.report[3:], out)


def test_a_file_that_fails_its_check_is_rejected(model, tmp_path, out):
    good, bad = (write(tmp_path / f"in/{i}.parquet", frame=related(300, i)) for i in (1, 2))
    first = model.clean_files(tmp_path / "in", out, check=True)
    assert_complete(model, first, out)
    before = (out / "cleaned/2.parquet").read_bytes()
    write(good, frame=related(300, 3))
    write(bad, frame=related(300, 2).with_columns(pl.col("b") * None))
    write(tmp_path / "in/3.parquet", n=0)
    with (
        ThreadPoolExecutor(1) as pool,
        pytest.raises(po.CleanFilesError, match=r"2\.parquet: rejected: .*'b'.*null") as caught,
    ):
        model.clean_files(tmp_path / "in", out, check=True, executor=pool)
    assert caught.value.report["status"].to_list() == ["ok", "rejected", "ok"]
    assert (out / "cleaned/2.parquet").read_bytes() == before
    assert read(out / "cleaned/1.parquet").equals(model.predict(read(good)).cleaned)
    assert len(files_in(out)) == 6
    relaxed = model.clean_files(bad, out, check=True, limits={("b", "nulls"): None})
    assert relaxed["status"].item() == "ok"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"orphans": "drop"}, "`orphans`"),
        ({"check": "yes"}, "`check`"),
        ({"limits": {"nulls": 0.2}}, "`limits` needs `check=True`"),
        ({"check": True, "limits": {"nuls": 0.2}}, "`limits`"),
    ],
)
def test_bad_options_are_refused_before_any_work(model, inputs, out, options, message):
    with pytest.raises(ValueError, match=message):
        model.clean_files(inputs, out, **options)
    assert not out.exists()


def test_a_file_without_rows_gives_empty_outputs(model, tmp_path, out):
    assert_complete(model, model.clean_files(write(tmp_path / "a.parquet", n=0), out), out)


def test_no_files_give_an_empty_report(model, out):
    assert model.clean_files([], out).shape == (0, 7)


@pytest.mark.parametrize("replace", ["auto", "pmm", "predictions", "null", "no"])
def test_the_options_are_those_of_predict(model, inputs, out, replace):
    options = {"replace": replace, "threshold": 4, "seed": 3, "min_probability": 0.99}
    assert_complete(model, model.clean_files(inputs, out, **options), out, **options)


@pytest.mark.parametrize("options", [{}, {"max_n_outliers": 7}])
def test_a_large_file_of_many_row_groups(model, inputs, out, options):
    write(inputs[0], n=60_000, row_group_size=7000)
    report = model.clean_files(inputs, out, **options)
    assert_complete(model, report, out, **options)
    assert (report["outliers"] == 7).all() == bool(options)


def test_a_model_of_series_sees_each_file_whole(tmp_path, out):
    timed = damaged(60_000).with_columns(t=pl.int_range(pl.len()).shuffle(0))
    model = po.fit_outforest(timed.head(600), "a", order_by="t")
    source = write(tmp_path / "a.parquet", frame=timed, row_group_size=7000)
    assert_complete(model, model.clean_files(source, out), out)


@pytest.mark.parametrize("max_eager_rows", [1000, 100])
@pytest.mark.parametrize("dtype", [pl.Null, pl.String, pl.Boolean, pl.List(pl.Int8)], ids=str)
def test_a_column_of_nulls_may_have_any_type(
    model, tmp_path, out, dtype, max_eager_rows, monkeypatch
):
    monkeypatch.setattr(worker, "_MAX_EAGER_ROWS", max_eager_rows)
    frame = damaged().with_columns(b=pl.lit(None, dtype), g=pl.lit(None, pl.Float64))
    source = write(tmp_path / "a.parquet", frame=frame)
    assert_complete(model, model.clean_files(source, out), out)


def test_any_column_name(tmp_path, out):
    names = dict(zip("abcdg", ["*", "^a$", "", "row", "a.b"], strict=True))
    model = po.fit_outforest(related().rename(names))
    source = write(tmp_path / "a.parquet", frame=damaged().rename(names))
    model.clean_files(source, out)
    assert read(out / "cleaned/a.parquet").equals(model.predict(read(source)).cleaned)


@pytest.mark.parametrize("url", ["example://user:secret@bucket/x", "example:/bucket/x"])
def test_urls_are_refused(model, inputs, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for arguments, name in [((inputs, url), "output_dir"), (([*inputs, url], "out"), "paths")]:
        with pytest.raises(ValueError, match=f"`{name}`.*URL.*predict.*sink") as caught:
            model.clean_files(*arguments)
        assert "secret" not in str(caught.value)
    assert os.listdir() == ["in"]  # noqa: PTH208


@pytest.mark.parametrize("given", ["in/a.csv", "in/*", "in"])
def test_other_formats_are_refused(model, tmp_path, out, given):
    (tmp_path / "in").mkdir()
    related().write_csv(tmp_path / "in/a.csv")
    with pytest.raises(po.CleanFilesError, match=r"a\.csv.*not Parquet.*predict.*sink"):
        model.clean_files(tmp_path / given, out)


def test_a_file_that_changes_meanwhile_gets_no_output(model, inputs, out, monkeypatch):
    def after_a_change(source, *arguments, copy=rewrite.rewrite):
        copy(write(source, seed=9), *arguments)

    monkeypatch.setattr(rewrite, "rewrite", after_a_change)
    with pytest.raises(po.CleanFilesError, match="changed while"):
        model.clean_files(inputs[0], out)
    assert not files_in(out)


def test_a_load_of_only_empty_parts_is_rejected(model, tmp_path, out):
    parts = [write(tmp_path / f"{i}.parquet", n=0) for i in range(2)]
    with pytest.raises(po.CleanFilesError) as caught:
        model.clean_files(parts, out, check=True)
    assert caught.value.report["status"].to_list() == ["rejected"] * 2
    assert caught.value.report["reason"].str.contains("empty").all()
