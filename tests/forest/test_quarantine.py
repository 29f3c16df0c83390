import io
from decimal import Decimal

import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import POLARS, counting, related, with_cells


def keyed(frame):
    return frame.with_columns(order=pl.format("o{}", pl.int_range(pl.len())))


NEW = keyed(with_cells(with_cells(related(100, 1), 3, a=90.0), 8, b=-70.0))


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(keyed(related()), index="order")


def test_split_gives_back_every_row_unchanged(model, engine):
    for result in (model.predict(engine.frame(NEW)), po.outforest(engine.frame(NEW))):
        good, bad = engine.collect_all(*result.split())
        assert_frame_equal(bad, NEW[[3, 8]], check_exact=True)
        assert_frame_equal(good, NEW.filter(~pl.col("order").is_in(["o3", "o8"])), check_exact=True)


def test_split_follows_min_probability_and_classic_flags(model):
    assert model.predict(NEW, min_probability=1).split()[1].is_empty()
    classic = po.outforest(NEW, method="classic", threshold=1.5)
    assert classic.split()[1].equals(NEW[classic.outliers["row"].unique().sort()])


@pytest.mark.skipif(POLARS < (1, 44), reason="this Polars reads the source once for each output")
def test_both_parts_and_the_outliers_come_from_one_pass(model):
    lazy, reads = counting(NEW)
    result = model.predict(lazy)
    pl.collect_all([*result.split(), result.outliers], engine="streaming")
    assert sum(reads) == NEW.height


def test_the_model_remembers_its_keys(model, engine, tmp_path):
    model.save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    assert model.index == ["order"]
    outliers = engine.collect(model.predict(engine.frame(NEW)).outliers)
    plain = engine.collect(model.predict(engine.frame(NEW.drop("order")), index=[]).outliers)
    assert_frame_equal(outliers, NEW[plain["row"]].select("order").hstack(plain))
    with pytest.raises(ValueError, match="`index` needs 'order'"):
        model.predict(engine.frame(NEW.drop("order")))


def test_a_key_is_never_checked(model, engine):
    frame = engine.frame(NEW)
    for result in (
        po.outforest(frame, index=["g", cs.by_name("a")]),
        model.predict(frame, index=["g", "a"]),
    ):
        outliers, cleaned = engine.collect_all(*result)
        assert outliers.columns[:3] == ["g", "a", "row"]
        assert "a" not in outliers["col"]
        assert cleaned["a"].equals(NEW["a"])


@pytest.mark.parametrize("name", ["row", "score", "sentence"])
def test_a_key_may_not_take_the_name_of_an_output(name, model):
    frame = NEW.rename({"order": name})
    for call in (po.outforest, po.fit_outforest, model.predict):
        with pytest.raises(ValueError, match=f"`index` has '{name}'"):
            call(frame, index=name)


@pytest.mark.parametrize("name", ["order", "*", "^a$", "", "flags", "data 0"])
def test_reports_name_rows_by_their_keys(name, engine):
    frame = pl.DataFrame(dict(zip([*NEW.columns[:-1], name], NEW, strict=True)))
    result = po.outforest(engine.frame(frame), index=name, n_trees=2, n_folds=2)
    assert engine.collect(result.outliers).row(0)[:3] == ("o3", 3, "a")
    explained = result.explain(1).row(0, named=True)
    assert explained[name] == "o3"
    assert explained["sentence"].startswith(f"{name} = o3: a is 90")
    assert result.explain(0).schema == result.explain(1).schema
    assert "o3" in repr(result)
    assert "<td>o3</td>" in result._repr_html_()
    if engine.name == "eager":
        for what in ("scores", "fit", "cells"):
            assert f"{name} = o3 (row 3)" in result.plot(what).to_json(validate=False)


def test_files_get_their_keys(model, tmp_path):
    NEW.write_parquet(tmp_path / "a.parquet")
    model.clean_files(tmp_path / "a.parquet", tmp_path / "out", index=iter(["g", "order"]))
    expected = model.predict(NEW, index=["g", "order"]).outliers
    assert_frame_equal(pl.read_parquet(tmp_path / "out/outliers/a.parquet"), expected)


@pytest.mark.parametrize("dtype", [pl.Float32, pl.Int32, pl.Decimal(12, 2), pl.Decimal(38, 18)])
def test_a_review_by_csv_gives_the_cleaned_frame(dtype):
    frame = keyed(
        related().with_columns(
            (cs.float() * 100 + 500).round(2).cast(pl.String).cast(pl.Decimal(12, 2)).cast(dtype)
        )
    )
    frame = with_cells(frame, 3, a=frame[3, "a"] * 10)
    frame = with_cells(frame, 8, b=Decimal(-4321) if dtype.is_decimal() else -4321)
    outliers, cleaned = po.outforest(frame, index="order")
    approved = pl.read_csv(io.StringIO(outliers.write_csv())).filter("repaired")
    assert approved.height >= 2
    repaired = po.apply_repairs(frame.reverse(), approved, index="order")
    assert_frame_equal(repaired.reverse(), cleaned, check_exact=True)
