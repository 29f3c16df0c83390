"""Expressions in each of Polars' ways to make groups."""

import math

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._lof import columns
from tests.lof.definition import exact_lof

x = pl.col("x")
FRAME = pl.DataFrame(
    {
        "t": range(14),
        "g": [*"abababacc", None, None, *"aad"],
        "h": [1] * 8 + [2] * 6,
        "x": [1, 5, None, 7, 9, 2, 30, 4, 4, 8, 11, 3, 70, None],
        "y": [i * i for i in range(14)],
    }
)


def by_definition(values):
    def score(series):
        scores = iter(exact_lof(series.drop_nulls().to_list(), 2))
        return pl.Series([None if v is None else next(scores) for v in series], dtype=pl.Float64)

    return values.map_batches(score, pl.Float64)


def per_key(frame, *aggregates, key="g"):
    return frame.group_by(key).agg(*aggregates).sort(key)


QUERIES = {
    "over": lambda f, lof: f.with_columns(lof(x).over("g")),
    "selector": lambda f, lof: f.select(lof(cs.by_name("x", "y")).over("g", "h").name.suffix("!")),
    "ordered": lambda f, lof: f.select(lof(x.diff()).over("g", order_by=-pl.col("t"))),
    "joined": lambda f, lof: f.select(lof(x).over("g", mapping_strategy="join")),
    "combined": lambda f, lof: f.select((lof(x) * x - lof(pl.col("y")).mean()).over("g")),
    "filtered": lambda f, lof: f.filter(lof(x).over("g") >= 1).filter(x > 3).head(3),
    "single rows": lambda f, lof: f.select(lof(x).over("t")),
    "only nulls": lambda f, lof: f.with_columns(x=None).select(lof(x).over("g")),
    "agg": lambda f, lof: per_key(f, lof(x), pl.col("t").filter(lof(x) > 1.1)),
    "empty groups": lambda f, lof: per_key(f, lof(x.filter(x > 4)), lof(x.head(0)).alias("none")),
    "one group": lambda f, lof: per_key(f.head(8), lof(x), key="h"),
    "scalars": lambda f, lof: per_key(f, lof(pl.lit(3)), lof(x.mean())),
    "literal": lambda f, lof: f.select(lof(pl.lit(pl.Series("s", [1, 2, 4, 9])))),
    "rolling": lambda f, lof: f.rolling("t", period="5i", closed="left").agg(lof(x)),
    "latest": lambda f, lof: f.select(lof(x).last().rolling("t", period="5i")),
    "dynamic": lambda f, lof: f.group_by_dynamic("t", every="2i", period="6i").agg(lof(x)),
    "lists": lambda f, lof: f.select(
        pl.when(x > 3).then(pl.concat_list("x", "y", "t")).list.eval(lof(pl.element()))
    ),
    "no rows": lambda f, lof: f.head(0).select(lof(x), lof(pl.col("y")).over("g")),
    "no groups": lambda f, lof: per_key(f.head(0), lof(x)),
}


@pytest.mark.parametrize("batch", [4, 1000])
@pytest.mark.parametrize("name", QUERIES)
def test_each_group_scores_by_the_definition(engine, name, batch, monkeypatch):
    monkeypatch.setattr(columns, "_MAX_LISTED_VALUES", batch)
    scored = QUERIES[name](engine.frame(FRAME), lambda values: values.outliers.lof1d(2))
    assert_frame_equal(engine.collect(scored), QUERIES[name](FRAME, by_definition), rel_tol=1e-9)


@pytest.mark.parametrize(
    "values",
    [x, x.diff(), x - x.shift(2), x.cum_sum(), x.rank(), x.fill_null(x.max()), x.reverse()],
)
@pytest.mark.parametrize("by", ["g", ["g", "h"], pl.col("t") % 2, pl.lit(1)])
def test_by_evaluates_an_expression_within_each_group(engine, values, by):
    frame, expected = engine.frame(FRAME), FRAME.select(x_lof=by_definition(values).over(by))
    for scored in (
        frame.select(values.outliers.lof1d(2, by=by).name.suffix("_lof")),
        po.lof1d(frame, values, 2, by=by).select("x_lof"),
    ):
        assert_frame_equal(engine.collect(scored), expected, rel_tol=1e-9)


def test_by_divides_outer_groups_further(engine):
    frame, scores = engine.frame(FRAME), x.outliers.lof1d(2, by="g")
    expected = FRAME.with_columns(by_definition(x).over("g", "h"))
    assert_frame_equal(engine.collect(frame.with_columns(scores.over("h"))), expected)
    listed = engine.collect(per_key(frame, scores, key="h"))
    assert_frame_equal(listed, per_key(expected, x, key="h"))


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
def test_by_and_over_equal_each_group_alone(rows, k):
    frame = pl.DataFrame(rows, {"x": pl.Float64, "g": pl.String}, orient="row")
    alone = frame.select(x.map_batches(lambda s: s.outliers.lof1d(k), pl.Float64).over("g"))
    for scores in (x.outliers.lof1d(k, by="g"), x.outliers.lof1d(k).over("g")):
        assert_frame_equal(frame.select(scores), alone, rel_tol=1e-12)


def test_groups_share_calls_of_the_kernel(engine, monkeypatch):
    calls, kernel = [], columns.Layout
    monkeypatch.setattr(columns, "Layout", lambda *a, **k: calls.append(1) or kernel(*a, **k))
    rng, scores = np.random.default_rng(0), x.outliers.lof1d()
    rows = {"t": range(20_000), "g": rng.integers(0, 5000, 20_000), "x": rng.normal(size=20_000)}
    frame = engine.frame(pl.DataFrame(rows))
    engine.collect(frame.select(scores.over("g")))
    engine.collect(frame.group_by("g").agg(scores))
    engine.collect(frame.rolling("t", period="4i").agg(scores))
    assert 3 <= len(calls) < 1000


def test_a_wrong_type_is_named_within_groups(engine):
    with pytest.raises(TypeError, match="'g' is String"):
        engine.collect(engine.frame(FRAME).select(pl.col("g").outliers.lof1d().over("h")))
