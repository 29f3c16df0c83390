import math
import subprocess
import sys

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import polars_outliers as po
from tests.lof.definition import exact_lof
from tests.tables import counting

VALUES = [3, 0, 1, 2, 4, 9, 50]
FRAME = pl.DataFrame({"x": VALUES, "y": VALUES[::-1], "g": list("aabbabb"), "h": [1] * 7})
x = pl.col("x")


def test_frames_get_a_column_in_row_order(engine):
    scored = engine.collect(engine.frame(FRAME).outliers.lof1d("x", 2))
    assert_frame_equal(scored, FRAME.with_columns(x_lof=pl.Series(exact_lof(VALUES, 2))))


@pytest.mark.parametrize("col", [["x", "y"], cs.by_name("x", "y"), pl.col("x", "y") * 2, [x, "y"]])
@pytest.mark.parametrize("by", [None, "g", ["g", "h"], cs.by_name("g", "h"), pl.col("g") == "a"])
def test_several_columns_and_keys(engine, col, by):
    scores = pl.col("x", "y").outliers.lof1d()
    expected = FRAME.with_columns((scores if by is None else scores.over("g")).name.suffix("_lof"))
    assert_frame_equal(engine.collect(po.lof1d(engine.frame(FRAME), col, by=by)), expected)


def test_expressions_work_in_filter_when_and_agg(engine):
    frame, score = engine.frame(FRAME), x.outliers.lof1d(2)
    assert engine.collect(frame.filter(score > 5))["x"].to_list() == [50]
    capped = frame.select(pl.when(score > 5).then(None).otherwise(x).alias("x"))
    assert engine.collect(capped)["x"].to_list() == [*VALUES[:-1], None]
    worst = engine.collect(frame.group_by("g").agg(score.max()).sort("g"))["x"]
    assert worst.to_list() == pytest.approx(
        [max(exact_lof(v, 2)) for v in ([3, 0, 4], [1, 2, 9, 50])]
    )


@given(
    st.lists(
        st.tuples(
            st.none()
            | st.sampled_from([math.nan, math.inf, 1 / 3, 1e9])
            | st.integers(0, 20).map(lambda t: t * 0.1),
            st.sampled_from([None, "a", "b", "c"]),
        ),
        min_size=1,
        max_size=60,
    ),
    st.none() | st.integers(1, 8),
)
def test_by_equals_over(rows, k):
    frame = pl.DataFrame(rows, {"x": pl.Float64, "g": pl.String}, orient="row")
    by, over = x.outliers.lof1d(k, by="g"), x.outliers.lof1d(k).over("g")
    assert_frame_equal(frame.select(by), frame.select(over), rel_tol=1e-12)


def test_nan_null_and_infinity_take_no_part():
    scores = pl.Series([*VALUES, None, math.nan, -math.inf], dtype=pl.Float64).outliers.lof1d(2)
    assert scores.to_list() == pytest.approx([*exact_lof(VALUES, 2), None, None, math.inf])


def test_a_group_of_one_row_scores_null(engine):
    frame = engine.frame(FRAME.with_columns(g=x == 50))
    expected = pytest.approx([*exact_lof(VALUES[:-1]), None])
    assert engine.collect(frame.outliers.lof1d("x", by="g"))["x_lof"].to_list() == expected
    assert engine.collect(frame.select(x.outliers.lof1d().over("g")))["x"].to_list() == expected


@pytest.mark.parametrize(
    ("n", "k", "used"),
    [(100, None, 20), (21, None, 10), (21, 20, 20), (20, 20, 10), (9, 10**30, 4)],
)
def test_k_falls_back_to_half_the_values(n, k, used):
    values = pl.Series(np.random.default_rng(0).normal(size=n))
    assert_series_equal(values.outliers.lof1d(k), values.outliers.lof1d(used))


@pytest.mark.parametrize(
    "dtype",
    [
        pl.Int8,
        pl.UInt64,
        pl.Int128,
        pl.Float32,
        pl.Decimal(38, 30),
        pl.Date,
        pl.Datetime("ns", "UTC"),
        pl.Duration("ms"),
        pl.Time,
    ],
)
def test_types(dtype):
    scores = pl.Series(VALUES).cast(dtype).outliers.lof1d(2)
    assert scores.to_list() == pytest.approx(exact_lof(VALUES, 2))


def test_nanosecond_times_lose_no_digit():
    stamps = [0, *(1_800_000_000_000_000_000 + value for value in VALUES)]
    scores = pl.Series(stamps).cast(pl.Datetime("ns")).outliers.lof1d(2)
    assert scores.to_list() == pytest.approx(exact_lof(stamps, 2))


@pytest.mark.parametrize("values", [["1"], [True], [[1]], [b"1"]])
def test_other_types_are_named(engine, values):
    frame = pl.DataFrame({"odd": values})
    with pytest.raises(TypeError, match=rf"'odd' is {frame['odd'].dtype.base_type()}"):
        engine.frame(frame).outliers.lof1d("odd")


def test_a_score_column_is_not_overwritten(engine):
    with pytest.raises(ValueError, match="'x_lof'"):
        engine.frame(FRAME).outliers.lof1d("x").outliers.lof1d("x")


def test_lazy_reads_nothing_and_later_filters_do_not_change_scores():
    lazy, reads = counting(FRAME)
    scored = lazy.outliers.lof1d("x", by="g")
    assert scored.collect_schema()["x_lof"] == pl.Float64
    assert not reads
    expected = FRAME.outliers.lof1d("x", by="g").filter(x < 9).head(3)
    assert_frame_equal(scored.filter(x < 9).head(3).collect(), expected)


def test_lof_does_not_import_the_heavy_libraries():
    program = (
        "import sys, polars as pl, polars_outliers; pl.Series([1, 2, 4]).outliers.lof1d();"
        "print({'xgboost', 'altair', 'tqdm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
