import math
import subprocess
import sys

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

import polars_outliers as po
from polars_outliers._lof.groups import effective_k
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


@pytest.mark.parametrize(("n", "used"), [(400, 20), (2500, 50), (10_000, 100), (45_000, 200)])
def test_the_default_k_grows_with_the_usable_values_of_each_group(n, used):
    values = pl.Series("x", np.random.default_rng(0).normal(size=n))
    expected = values.outliers.lof1d(used)
    assert_series_equal(values.extend_constant(None, 5 * n).outliers.lof1d()[:n], expected)
    frame = pl.DataFrame({"x": pl.concat([values, values[:50]]), "g": [0] * n + [1] * 50})
    expected = pl.concat([expected, values[:50].outliers.lof1d(20)])
    assert_series_equal(frame.select(x.outliers.lof1d().over("g"))["x"], expected)


def test_the_default_k_stays_near_the_square_root_in_few_steps():
    sizes = np.geomspace(400, 4e9, 5000).astype(int)
    ks = effective_k(sizes, None)
    assert np.abs(ks / np.sqrt(sizes) - 1).max() < 0.15
    assert len(set(ks)) < 40


def test_many_like_errors_do_not_hide_each_other_by_default():
    rng = np.random.default_rng(0)
    values = pl.Series(np.append(rng.normal(size=20_000), rng.normal(10, 1, 40)))
    assert (values.outliers.lof1d()[-40:] > 2).all()
    assert (values.outliers.lof1d(20)[-40:] > 2).mean() < 0.5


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


def test_a_repeated_name_is_refused(engine):
    with pytest.raises(ValueError, match="'x' more than once"):
        po.lof1d(engine.frame(FRAME), [x, x * 2])


@pytest.mark.parametrize("by", [None, "g"])
def test_many_columns_score_as_each_alone(engine, by):
    rng = np.random.default_rng(0)
    columns = [
        pl.Series(f"c{i}", rng.normal(size=90) * 10.0 ** (i % 7)).round(i % 5).scatter(i, None)
        for i in range(24)
    ]
    types = [pl.Float64, pl.Int64, pl.Float32]
    frame = pl.DataFrame([column.cast(types[i % 3]) for i, column in enumerate(columns)])
    names, frame = frame.columns, frame.with_columns(g=rng.integers(0, 3, 90))
    alone = [po.lof1d(frame, name, 4, by=by)[f"{name}_lof"] for name in names]
    scored = engine.collect(po.lof1d(engine.frame(frame), names, 4, by=by))
    assert_frame_equal(scored, frame.hstack(alone), rel_tol=1e-11)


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
        "print({'threadpoolctl', 'scipy', 'altair', 'tqdm', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
