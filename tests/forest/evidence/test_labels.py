"""Labels that do not fit their row, and who takes the blame."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import flags, with_cells

FAST = {"n_trees": 4, "n_folds": 3}


def sales(n=900, seed=0, start=date(2023, 1, 1)):
    """An article has a department and a price. Two articles make a department."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(0, 6, n)
    kinds[:6] = range(6)
    return pl.DataFrame(
        {
            "day": [start + timedelta(int(days)) for days in rng.integers(0, 200, n)],
            "article": np.array(["bread", "cheese", "spade", "ladder", "piano", "organ"])[kinds],
            "department": np.array(["food", "garden", "music"])[kinds // 2],
            "price": (2 * 3.1**kinds * rng.lognormal(0, 0.03, n)).round(2),
            "is_gift": rng.random(n) < 0.3,
        }
    )


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(sales(), **FAST)


@pytest.mark.parametrize("dtype", [pl.String, pl.Enum(["food", "garden", "music"])])
def test_two_witnesses_restore_a_label(dtype):
    true = sales().cast({"department": dtype})
    result = po.outforest(with_cells(true, 0, department="music"), **FAST)
    assert_frame_equal(result.cleaned, true)
    assert result.explain(1)["drivers"][0].to_list() == ["article", "price"]


def test_one_witness_only_flags_it():
    dirty = with_cells(sales(), 0, department="music").drop("price")
    outliers, cleaned = po.outforest(dirty)
    assert flags(outliers) >= {(0, "department")}
    assert cleaned.equals(dirty)


def test_two_names_for_one_key_are_one_witness():
    customers = np.random.default_rng(0).integers(0, 40, 1200)
    frame = pl.DataFrame({"login": customers, "card": customers * 7, "city": customers % 4})
    frame = frame.select(pl.format(f"{name} {{}}", name).alias(name) for name in frame.columns)
    moved = with_cells(frame, 0, city=f"city {(customers[0] + 1) % 4}")
    outliers, cleaned = po.outforest(moved)
    assert outliers.select("row", "col", "kept_because").rows() == [
        (0, "city", "nothing confirms it")
    ]
    assert cleaned.equals(moved)


def test_rows_that_share_an_exception_are_kept():
    frame = sales(3000)
    for row in (frame["article"] == "bread").arg_true()[:12]:
        frame = with_cells(frame, row, department="garden")
    assert po.outforest(frame, **FAST).cleaned.equals(frame)


def test_a_wrong_label_takes_the_blame_for_its_numbers(model):
    new = with_cells(sales(20, 1), 0, article="organ")
    result = model.predict(new, replace="probable")
    assert result.cleaned.equals(sales(20, 1))


def test_a_wrong_number_leaves_its_labels_alone(model):
    new = sales(20, 1)
    outliers = model.predict(with_cells(new, 0, price=new[4, "price"])).outliers
    assert flags(outliers.filter(row=0)) == {(0, "price")}


def test_a_label_and_one_number_share_the_blame():
    frame = sales().select("article", "price")
    dirty = with_cells(frame, 0, price=frame[4, "price"])
    outliers, cleaned = po.outforest(dirty, replace="probable", **FAST)
    assert outliers.filter(row=0)["probability"].to_list() == pytest.approx([0.5, 0.5], abs=0.2)
    assert cleaned.equals(dirty)


def test_a_new_article_and_a_later_change_are_not_rewritten(model):
    new = with_cells(sales(20, 1), 0, article="harmonica", department="music")
    assert model.predict(new).cleaned.equals(new)
    later = with_cells(sales(20, 1, date(2024, 1, 1)), 0, department="music")
    outliers, cleaned = model.predict(later)
    assert (0, "department") in flags(outliers)
    assert cleaned.equals(later)


def test_a_model_keeps_the_label_of_an_article_that_has_moved():
    reference, new = sales().drop("day"), sales(20, 1).drop("day")
    moved = with_cells(new, 0, department="music")
    model = po.fit_outforest(reference, **FAST)
    outliers, cleaned = model.predict(moved)
    assert outliers.filter(row=0)["col", "kept_because"].rows() == [
        ("department", "nothing confirms it")
    ]
    assert cleaned.equals(moved)
    assert model.predict(moved, replace={"department": "probable"}).cleaned.equals(new)


def test_a_forest_sees_what_no_column_shows_alone():
    x, y = np.random.default_rng(0).normal(size=(2, 3000))
    x[0], y[0] = 0.9, -1.8
    frame = pl.DataFrame({"x": x, "y": y, "passed": x + y > 0})
    scores = po.outforest(with_cells(frame, 0, passed=True), columns="passed").scores["passed"]
    assert (scores >= scores[0]).mean() < 0.01


def test_a_row_is_judged_alone_and_as_after_saving(model, tmp_path):
    new = with_cells(with_cells(sales(40, 1), 0, article="organ"), 1, department="music")
    scores = model.predict(new).scores
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert pl.concat(loaded.predict(new[[row]]).scores for row in range(3)).equals(scores[:3])
    assert loaded.predict(new.reverse(), threshold=0.5).scores.reverse().equals(scores)
