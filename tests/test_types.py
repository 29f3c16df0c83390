"""What new data a model of either kind accepts."""

from datetime import datetime
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._types import ANY_DATES, require_kinds
from tests.tables import counting

_x = np.random.default_rng(0).normal(50, 10, 120)
NAIVE = pl.DataFrame(
    {
        "x": _x,
        "y": 2 * _x + np.random.default_rng(1).normal(size=120),
        "shop": ["a", "b"] * 60,
        "at": [datetime(2024, 1, day) for day in (1, 2, 3)] * 40,
    }
)
ZONED = NAIVE.with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"))
SCORERS = ["forest", "lof keys", "lof value"]


@cache
def scorer(which, zoned=False):
    reference = ZONED if zoned else NAIVE
    if which == "forest":
        model = po.fit_outforest(reference)
        return lambda new: model.predict(new).scores
    if which == "lof keys":
        return po.fit_lof1d(reference, "x", by=["shop", "at"]).predict
    return po.fit_lof1d(reference, "at", by=["shop", "x"]).predict


@pytest.mark.parametrize("which", SCORERS)
def test_times_with_and_without_a_zone_do_not_mix(engine, which):
    days = NAIVE.with_columns(pl.col("at").dt.date())
    for zoned, new in ((True, NAIVE), (True, days), (False, ZONED)):
        with pytest.raises(TypeError, match=r"time zone in 'at'.*replace_time_zone"):
            scorer(which, zoned)(engine.frame(new))


@pytest.mark.parametrize("which", SCORERS)
def test_another_zone_holds_the_same_instants(which):
    moved = ZONED.with_columns(pl.col("at").dt.convert_time_zone("America/Lima"))
    score = scorer(which, True)
    assert_frame_equal(*(score(new).drop("at", strict=False) for new in (moved, ZONED)))


def test_a_model_that_does_not_know_its_zone_takes_any_dates():
    for new in (NAIVE, ZONED):
        require_kinds(new, {"at": ANY_DATES})
    with pytest.raises(TypeError, match="dates in 'x'"):
        require_kinds(NAIVE, {"x": ANY_DATES})


@pytest.mark.parametrize("which", SCORERS[:2])
@pytest.mark.parametrize("name", ["x", "shop", "at"])
def test_a_column_of_nulls_may_have_any_type(engine, which, name):
    nulls = pl.lit(None).alias(name)
    typed = NAIVE[:5].with_columns(nulls.cast(NAIVE.schema[name]))
    expected = scorer(which)(typed).select(pl.last())
    for dtype in (pl.String, pl.Boolean, pl.Float64, pl.Datetime("ms", "UTC"), pl.List(pl.Int8)):
        scored = scorer(which)(engine.frame(typed.with_columns(nulls.cast(dtype))))
        assert_frame_equal(engine.collect(scored).select(pl.last()), expected)


@pytest.mark.parametrize("which", SCORERS[:2])
def test_nothing_is_read_early_where_the_schema_fits(which):
    lazy, reads = counting(NAIVE.with_columns(x=None))
    scorer(which)(lazy)
    assert not reads


@pytest.mark.parametrize("which", SCORERS[:2])
@pytest.mark.parametrize("dtype", [pl.String, pl.Date])
def test_a_late_value_of_the_wrong_type_is_named(engine, which, dtype):
    new = NAIVE.with_columns(x=pl.Series([None] * 119 + [7]).cast(dtype))
    with pytest.raises(TypeError, match="numbers in 'x'"):
        engine.collect(scorer(which)(engine.frame(new)))
