import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.tables import related

DIRTY = related().outliers.generate(0.02, seed=0)


@pytest.mark.parametrize("k", [1, 3])
def test_mean_matching_draws_from_the_nearest_donors_that_are_no_outliers(k):
    result = DIRTY.outliers.outforest(replace="pmm", pmm_k=k)
    ranks = set()
    for name, predicted, replacement in result.outliers.select(
        "col", "predicted", "replacement"
    ).rows():
        is_donor = result.scores[name].abs() <= 3
        nearest = (result.predictions[name].filter(is_donor) - predicted).abs().arg_sort()
        ranks.add(DIRTY[name].filter(is_donor)[nearest].index_of(replacement))
    assert ranks == set(range(k))


@pytest.mark.parametrize(
    ("replace", "source"), [("predictions", "predicted"), ("no", "observed"), ("null", None)]
)
def test_other_modes(replace, source):
    outliers, cleaned = DIRTY.outliers.outforest(replace=replace)
    expected = outliers[source].to_list() if source else [None] * outliers.height
    assert outliers.height > 20
    assert outliers["replacement"].to_list() == expected
    assert [cleaned[row, name] for row, name in outliers.select("row", "col").rows()] == expected


@pytest.mark.parametrize("dtype", [pl.UInt8, pl.Int128, pl.Decimal(4, 1), pl.Float32])
def test_replacements_fit_the_type(dtype):
    frame = related().select((pl.col("a", "b", "c") * 25 + 120).round(1).cast(dtype))
    frame = frame.with_columns(a=frame["a"].scatter(0, 255))
    outliers, cleaned = frame.outliers.outforest(replace="predictions")
    assert cleaned.schema == frame.schema
    assert outliers[0, "replacement"] == float(cleaned[0, "a"])
    assert outliers[0, "replacement"] == pytest.approx(outliers[0, "predicted"], abs=0.5)


def test_a_prediction_beyond_the_type_is_clipped():
    b = np.random.default_rng(0).uniform(0, 100, 300)
    frame = pl.DataFrame({"a": np.append(b, 200).astype(np.uint8), "b": np.append(b, -5.0)})
    assert frame.outliers.outforest("a", replace="predictions").cleaned[300, "a"] == 0


@pytest.fixture(scope="module")
def uncapped():
    return DIRTY.outliers.outforest(skip="g").outliers


@pytest.mark.parametrize(
    ("caps", "expected"),
    [
        ({"max_n_outliers": 5}, 5),
        ({"max_n_outliers": 0}, 0),
        ({"max_prop_outliers": 0.0029}, 6),
        ({"max_n_outliers": 9, "max_prop_outliers": 0.5}, 9),
    ],
)
def test_caps_keep_the_worst(uncapped, caps, expected):
    assert_frame_equal(DIRTY.outliers.outforest(skip="g", **caps).outliers, uncapped[:expected])


def test_tied_scores_do_not_empty_a_capped_result():
    frame = DIRTY.with_columns(a=DIRTY["a"].scatter([3, 4, 5], np.inf))
    assert frame.outliers.outforest(max_n_outliers=2).outliers["row"].to_list() == [3, 4]
