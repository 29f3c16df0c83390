import io
from datetime import date

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from tests.tables import flags, related, with_cells

INDEX = pl.int_range(pl.len())


def test_labels_keys_and_constants_are_left_unless_named():
    frame = related(300).with_columns(
        constant=1.5,
        label=(INDEX == 5).cast(pl.Int8),
        counter=INDEX.shuffle(0) * 2,
        customer_id=INDEX % 7 + (INDEX == 9) * 1000,
        orderID=INDEX % 9,
        paid=INDEX % 11,
        empty=pl.lit(None, pl.Float64),
        nested=pl.concat_list("a"),
        raw=pl.lit(b"x"),
    )
    result = frame.outliers.outforest()
    assert result.scores.columns == ["a", "b", "c", "d", "g", "paid"]
    assert dict(result.skipped.rows()) == {
        "constant": "constant",
        "label": "two-valued",
        **dict.fromkeys(["counter", "customer_id", "orderID"], "integer key"),
        "empty": "no finite values",
        "nested": "of type List",
        "raw": "of type Binary",
    }
    named = frame.outliers.outforest(["label", "customer_id", "constant", "empty"])
    assert flags(named.outliers) == {(5, "label"), (9, "customer_id")}


@pytest.mark.parametrize(
    "dtype",
    [
        pl.Int8,
        pl.Boolean,
        pl.String,
        pl.Categorical,
        pl.Enum(["no", "yes"]),
        pl.Date,
        pl.Datetime("ns"),
        pl.Duration,
        pl.Time,
    ],
)
@pytest.mark.parametrize("method", ["robust", "classic"])
def test_each_kind_of_predictor_predicts_and_comes_back_unchanged(dtype, method):
    rng = np.random.default_rng(0)
    side = pl.Series(rng.integers(0, 2, 400))
    is_text = dtype in (pl.String, pl.Categorical, pl.Enum)
    predictor = (side.replace_strict({0: "no", 1: "yes"}) if is_text else side).cast(dtype)
    frame = pl.DataFrame({"p": predictor, "y": side * 10 + rng.normal(size=400)})
    frame = with_cells(frame, 0, y=10.0 - frame[0, "y"]).with_columns(
        p=pl.when(INDEX != 50).then("p")
    )
    outliers, cleaned = frame.outliers.outforest(method=method, skip="p")
    assert outliers.row(0)[:2] == (0, "y")
    assert_series_equal(cleaned["p"], frame["p"])


def test_a_date_with_nulls_predicts_a_trend():
    days = pl.date_range(date(2020, 1, 1), date(2021, 12, 31), eager=True)
    frame = pl.DataFrame(
        {"day": days, "y": np.arange(731) + np.random.default_rng(0).normal(0, 5, 731)}
    )
    frame = with_cells(frame, 101, y=600.0).with_columns(day=pl.when(INDEX % 10 != 0).then("day"))
    outliers, cleaned = frame.outliers.outforest()
    assert outliers.row(0)[:2] == (101, "y")
    assert outliers.height < 5
    assert_series_equal(cleaned["day"], frame["day"])


def test_columns_and_predictors_are_the_two_sides_of_a_formula():
    frame = with_cells(related(), 0, a=2.0, b=-1.0, c=-1.0)
    assert (0, "a") in flags(frame.outliers.outforest("a", predictors=cs.by_name("b")).outliers)
    blind = frame.outliers.outforest(["a", "b"], predictors=["g", "d"])
    assert blind.scores.columns == ["a", "b"]
    assert (0, "a") not in flags(blind.outliers)


def test_nearly_unique_text_is_not_used():
    frame = related(200)
    named = frame.with_columns(name=pl.format("n{}", INDEX))
    assert_frame_equal(named.outliers.outforest().scores, frame.outliers.outforest().scores)


@pytest.mark.parametrize(
    ("cell", "shown"),
    [
        (lambda i: "NA" if i == 150 else f"{i}.5", "'NA'"),
        (lambda i: f"{i}.5" if i % 10 == 0 else "n/a", "'n/a'"),
        (lambda i: f"{i},5", "'0,5'"),
        (lambda i: f"$1,{i:03}.00", r"'\$1,000.00'"),
        (lambda i: f" {i} %", "' 0 %'"),
    ],
)
def test_numbers_read_as_text_draw_a_warning(cell, shown):
    lines = [f"{i % 17};{cell(i)}" for i in range(200)]
    frame = pl.read_csv(
        io.StringIO("\n".join(["n;weight", *lines])), separator=";", infer_schema_length=None
    )
    with pytest.warns(UserWarning, match=f"'weight'.*{shown}") as caught:
        result = frame.outliers.outforest(max_train_rows=50)
    assert caught[0].filename == __file__
    assert result.skipped.rows() == [("weight", "numbers stored as text")]


@pytest.mark.parametrize("value", ["1.5", True, date(2020, 1, 1), [1]])
def test_a_named_column_must_be_of_a_type_that_the_method_checks(engine, value):
    frame = engine.frame(related(20).with_columns(odd=pl.lit(value)))
    with pytest.raises(TypeError, match="'odd'"):
        frame.outliers.outforest("odd", method="robust" if value == [1] else "classic")


def test_nothing_to_check_and_too_few_rows_are_told_apart():
    with pytest.raises(ValueError, match=r"nothing to check.*'k': constant"):
        related().select(pl.concat_list("a"), k=1).outliers.outforest()
    with pytest.raises(ValueError, match=r"too few rows.*got 9"):
        related(9).outliers.outforest()


def test_too_many_columns_are_refused_before_any_work():
    with pytest.raises(ValueError, match="at most 25,000 columns"):
        pl.LazyFrame(schema={f"c{i}": pl.Float64 for i in range(25_001)}).outliers.outforest()
