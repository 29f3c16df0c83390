import math
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.neighbors import LocalOutlierFactor

import polars_outliers as po
from tests.lof.definition import Definition
from tests.tables import counting


def novelty(reference, new, k=None, **options):
    model = po.fit_lof1d(pl.DataFrame({"x": reference}), "x", k, **options)
    return model.predict(pl.DataFrame({"x": new}))["x_lof"].to_numpy()


@pytest.mark.parametrize("k", [1, 20, 200])
def test_scikit_learn_novelty(k):
    rng = np.random.default_rng(k)
    reference, new = rng.normal(size=2000) * 1e6, rng.normal(size=3000) * 3e6
    peer = LocalOutlierFactor(k, novelty=True).fit(reference[:, None])
    assert_allclose(novelty(reference, new, k), -peer.score_samples(new[:, None]), rtol=1e-6)


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 12), min_size=2, max_size=30),
    st.integers(1, 6),
    st.sampled_from(["widen", "exact"]),
    st.sampled_from([2, 0.1]),
)
def test_ties_follow_the_definition(reference, k, duplicates, unit):
    new = np.arange(-4, 30) / 2
    scores = novelty(np.array(reference) * unit, new * unit, k, duplicates=duplicates)
    assert_allclose(scores, Definition(reference, k, duplicates).novelty(new), rtol=1e-9)


def test_groups_score_against_their_own_reference(engine):
    groups = {"a": [1, 2, 4, 8, 9], None: [100, 110, 130], "c": [5, 5, 5, 6], "lone": [7]}
    reference = pl.DataFrame([(g, v) for g in groups for v in groups[g]], ["g", "x"], orient="row")
    model = po.fit_lof1d(engine.frame(reference), "x", 2, by="g")
    new = pl.DataFrame({"x": [7.0] * 5 + [None, math.inf], "g": [*groups, "unseen", "a", "a"]})
    new = new.with_columns(pl.col("g").cast(pl.Categorical))
    expected = [Definition(groups[g], 2).novelty([7])[0] for g in ("a", None, "c")]
    scores = engine.collect(model.predict(engine.frame(new)))["x_lof"]
    assert scores.to_list() == pytest.approx([*expected, None, None, None, math.inf])


def test_the_default_k_comes_from_the_reference():
    reference, new = np.random.default_rng(0).normal(size=2500), [0.1, 3.0, 9.0]
    assert_allclose(novelty(reference, new), novelty(reference, new, 50))


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_version_1_model_keeps_its_k_and_its_keys(zone):
    """It was fitted with the default k, on groups of 30 and 1,000, by a Decimal and a time."""
    stored = Path(__file__).parents[1] / "stored"
    expected = pl.read_parquet(stored / "v1-lof-default.parquet")
    new = expected.drop("x_lof").cast({"at": pl.Datetime("us", zone)})
    # Its keys are floats, which stand for any Decimal that rounds to them.
    parts = new[:3], new[3:].cast({"key": pl.Decimal(38, 0)})
    model = po.load(stored / "v1-lof-default.model")
    scores = pl.concat(model.predict(part)["x_lof"] for part in parts)
    assert scores.to_list() == pytest.approx(expected["x_lof"].to_list(), rel=1e-9)


def test_keys_match_by_value_across_types():
    reference = pl.DataFrame(
        {"x": [1, 2, 4] * 2, "n": [1] * 3 + [None] * 3, "day": date(2020, 1, 2)}
    )
    model = po.fit_lof1d(reference, "x", by=["n", "day"])
    new = pl.DataFrame({"x": 3, "n": [1.0, 1.5, None], "day": datetime(2020, 1, 2)})
    assert model.predict(new)["x_lof"].is_null().to_list() == [False, True, False]


@pytest.mark.parametrize("old", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns")])
@pytest.mark.parametrize("new", [pl.Date, pl.Datetime("us"), pl.Datetime("ns")])
def test_time_units_may_differ(old, new):
    days, new_days = [18_000, 18_001, 18_003, 18_010, 19_000], [18_002, 18_005, 1]
    scores = novelty(
        *(pl.Series(d).cast(pl.Date).cast(t) for d, t in ((days, old), (new_days, new))), 2
    )
    assert_allclose(scores, Definition(days, 2).novelty(new_days), rtol=1e-9)


@pytest.mark.parametrize("old", [pl.Float64, pl.Decimal(9, 1), pl.Decimal(38, 30)])
@pytest.mark.parametrize("new", [pl.Float64, pl.Float32, pl.Decimal(12, 4)])
def test_number_types_may_differ(old, new):
    tenths, new_tenths = [1, 2, 3, 5, 7, 11], [4, 6, 9, 30]
    columns = (
        pl.Series([str(Decimal(t) / 10) for t in v]).cast(d)
        for v, d in ((tenths, old), (new_tenths, new))
    )
    assert_allclose(novelty(*columns, 1), Definition(tenths, 1).novelty(new_tenths), rtol=1e-9)


def test_new_integers_may_lie_far_outside_a_wide_reference():
    reference, new = [2**63 - 1, 2**63 - 3, 2**63 - 4, 2**62], [2**63 - 2, -(2**63)]
    assert_allclose(novelty(reference, new, 1), Definition(reference, 1).novelty(new), rtol=1e-9)


def test_lazy_predict_reads_nothing():
    frame = pl.DataFrame({"x": [1, 2, 4]})
    lazy, reads = counting(frame)
    assert po.fit_lof1d(frame, "x").predict(lazy).collect_schema().names() == ["x", "x_lof"]
    assert not reads


def test_missing_or_incompatible_columns_are_named(engine):
    model = po.fit_lof1d(pl.DataFrame({"x": [1, 2, 4], "g": "a"}), "x", by="g")
    with pytest.raises(ValueError, match="'g'"):
        model.predict(engine.frame(pl.DataFrame({"x": [1]})))
    with pytest.raises(TypeError, match="'x'"):
        model.predict(engine.frame(pl.DataFrame({"x": [date(2020, 1, 1)], "g": "a"})))


def test_a_reference_needs_two_values():
    with pytest.raises(ValueError, match="'x' has 1"):
        po.fit_lof1d(pl.DataFrame({"x": [1.0, None, math.inf]}), "x")
