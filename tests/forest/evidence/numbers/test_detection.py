from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import flags, related, with_cells

both_methods = pytest.mark.parametrize("method", ["robust", "classic"])


def in_row(outliers, row):
    return set(outliers.filter(pl.col("row") == row)["col"])


def test_only_the_wrong_cell_of_a_row_is_blamed():
    frame = with_cells(related(), 7, a=5.0, b=-1.0, c=-1.0)
    outliers, cleaned = frame.outliers.outforest(replace="probable")
    assert in_row(outliers, 7) == {"a"}
    assert cleaned[7, "a"] == pytest.approx(-1, abs=0.4)
    assert (cleaned[7, "b"], cleaned[7, "c"]) == (-1, -1)
    assert in_row(frame.outliers.outforest(method="classic").outliers, 7) > {"a"}


def test_a_huge_error_does_not_hide_a_small_one():
    frame = related()
    frame = with_cells(with_cells(frame, 1, a=10_000.0), 2, a=frame[2, "a"] + 1.0)
    assert {(1, "a"), (2, "a")} <= flags(frame.outliers.outforest().outliers)
    assert (2, "a") not in flags(frame.outliers.outforest(method="classic").outliers)


@pytest.mark.parametrize("spread", ["lognormal", "log-uniform", "exponential", "uniform"])
def test_a_fivefold_error_in_a_small_value_is_found_and_large_values_are_left(spread):
    rng = np.random.default_rng(0)
    size = {
        "lognormal": rng.lognormal(3, 1.5, 3000),
        "log-uniform": 10 ** rng.uniform(0, 3, 3000),
        "exponential": rng.exponential(50, 3000),
        "uniform": rng.uniform(1, 1000, 3000),
    }[spread]
    frame = pl.DataFrame({name: size * rng.lognormal(0, 0.08, 3000) for name in "abc"})
    small = int(np.argsort(size)[150])
    outliers = with_cells(frame, small, a=5 * frame[small, "a"]).outliers.outforest().outliers
    assert in_row(outliers, small) == {"a"}
    assert (size[outliers["row"]] > np.quantile(size, 0.9)).sum() <= 0.01 * 900


@pytest.mark.parametrize("placeholder", [-999.0, 0.0])
def test_placeholders_in_several_columns_do_not_vouch_for_each_other(placeholder):
    frame = related().with_columns(pl.col("a", "b", "c") + 10, e=pl.col("a") * 2)
    frame = with_cells(frame, 5, a=placeholder, b=placeholder, c=placeholder)
    assert in_row(frame.outliers.outforest().outliers, 5) == {"a", "b", "c"}


def test_a_large_row_that_is_consistent_is_left_alone():
    frame = with_cells(related(), 5, a=6.0, b=6.1, c=5.9)
    assert not in_row(frame.outliers.outforest().outliers, 5)


@pytest.mark.parametrize(("n", "seed"), [(300, 0), (1000, 1), (5000, 2)])
def test_few_flags_on_clean_gaussian_data(n, seed):
    rng = np.random.default_rng(seed)
    frame = pl.DataFrame(rng.normal(size=(n, 8)) @ rng.normal(size=(8, 8)))
    assert frame.outliers.outforest().outliers.height <= 0.004 * 8 * n


@both_methods
def test_clean_data_can_yield_no_flags(method):
    frame = pl.DataFrame(np.random.default_rng(0).uniform(size=(1000, 2)))
    outliers, cleaned = frame.outliers.outforest(method=method)
    assert outliers.is_empty()
    assert outliers.schema == related().outliers.outforest(threshold=1).outliers.schema
    assert_frame_equal(cleaned, frame, check_exact=True)


@both_methods
@pytest.mark.parametrize(("n_columns", "null_share"), [(4, 0), (4, 0.3), (60, 0)])
def test_no_skill_on_noise(method, n_columns, null_share):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(600, n_columns))
    values[rng.random(values.shape) < null_share] = np.nan
    frame = pl.DataFrame(values).with_columns(
        text=pl.Series([f"t{i}" for i in rng.integers(0, 150, 600)])
    )
    assert frame.outliers.outforest(method=method).summary()["r2"].mean() <= 0


@both_methods
def test_a_value_does_not_pull_its_own_prediction(method):
    options = {"columns": "a", "method": method, "min_node_size": 1}
    frame = related()
    before = frame.outliers.outforest(**options).predictions[0, "a"]
    after = (
        with_cells(frame, 0, a=frame[0, "a"] + 2).outliers.outforest(**options).predictions[0, "a"]
    )
    # The new value deals other folds, which moves it a little. A leak would move it by about 1.
    assert after == pytest.approx(before, abs=0.05 if method == "robust" else 0.3)


@cache
def flags_in_unit(method, factor=1, offset=0):
    frame = with_cells(with_cells(related(), 3, a=4.0), 9, d=-4.0)
    moved = frame.with_columns(pl.col(pl.Float64) * factor + offset)
    return flags(po.outforest(moved, method=method).outliers)


@pytest.mark.parametrize(
    ("method", "factor", "offset"),
    [
        ("robust", 1, 1e10),
        *((m, f, 0) for m in ("robust", "classic") for f in (1e-9, 1e20, 1e-300, 1e306)),
    ],
)
def test_units_and_offsets_do_not_change_the_flags(method, factor, offset):
    assert flags_in_unit(method, factor, offset) == flags_in_unit(method) >= {(3, "a"), (9, "d")}


@both_methods
def test_threads_do_not_change_the_result(method):
    frame = related(20_000).outliers.generate(0.02, seed=0)
    frame = frame.with_columns(pl.when(pl.col("c") < 1).then("b").alias("b"))
    one, two = (
        po.outforest(frame, method=method, n_threads=n, max_train_rows=1000) for n in (1, 2)
    )
    for member in ("outliers", "cleaned", "scores", "predictions"):
        assert_frame_equal(getattr(one, member), getattr(two, member), check_exact=True)
    assert not one.scores.equals(
        po.outforest(frame, method=method, max_train_rows=1000, seed=1).scores
    )


def test_classic_has_one_rmse_per_column():
    frame = (
        related()
        .outliers.generate(0.02, seed=0)
        .with_columns(pl.when(pl.col("c") < 1).then("b").alias("b"))
    )
    result = frame.outliers.outforest(method="classic", threshold=1)
    for (name,), own in result.outliers.group_by("col"):
        rmse = ((frame[name] - result.predictions[name]) ** 2).mean() ** 0.5
        assert own["rmse"].to_numpy() == pytest.approx(rmse)


@pytest.mark.parametrize(
    ("method", "impute"),
    [("robust", None), ("robust", "forest"), ("classic", None), ("classic", "sample")],
)
def test_missing_predictors(method, impute):
    frame = with_cells(related(), 0, a=9.0, b=None)
    rng = np.random.default_rng(1)
    frame = frame.with_columns(
        pl.when(pl.Series(rng.random(600) > 0.15)).then(c).alias(c) for c in "bcg"
    )
    result = frame.outliers.outforest(method=method, impute=impute)
    assert result.outliers.row(0)[:2] == (0, "a")
    # One RMSE for rows with and without gaps flags 1 to 1.5%, by the draw of the folds.
    share = 0.04 if impute == "sample" else 0.02 if method == "classic" else 0.015
    assert result.outliers.height < 2400 * share
    assert result.scores.null_count().equals(frame[result.scores.columns].null_count())
    assert result.cleaned.null_count().equals(frame.null_count())


def test_sampled_predictors_do_not_depend_on_the_order_of_the_rows():
    frame = related().with_columns(pl.when(pl.col("d") < 4).then("b").alias("b"))
    one, other = (po.outforest(f, impute="sample").scores for f in (frame, frame.reverse()))
    assert_frame_equal(one, other.reverse(), check_exact=True)


@both_methods
def test_an_infinite_cell_is_flagged_and_harms_no_other(method):
    result = with_cells(related(), 4, a=-np.inf).outliers.outforest(method=method)
    as_null = with_cells(related(), 4, a=None).outliers.outforest(method=method)
    assert result.outliers.select("row", "col", "score").row(0) == (4, "a", -np.inf)
    assert_frame_equal(result.outliers[1:], as_null.outliers)
    assert np.isfinite(result.cleaned[4, "a"])


@both_methods
def test_a_nan_does_not_hide_the_outliers_of_its_column(method):
    result = with_cells(with_cells(related(), 1, a=np.nan), 2, a=9.0).outliers.outforest(
        method=method
    )
    assert result.outliers.row(0)[:2] == (2, "a")
    assert result.scores[1, "a"] is None
    assert np.isnan(result.cleaned[1, "a"])


@both_methods
def test_a_column_without_predictors_is_compared_with_its_centre(method):
    result = with_cells(related().select("a") + 100, 3, a=120.0).outliers.outforest(method=method)
    assert result.outliers.row(0)[:2] == (3, "a")
    assert result.predictions["a"].to_numpy() == pytest.approx(100, abs=0.2)


def test_a_wide_table_finds_each_column_its_relatives():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(500, 15))
    frame = pl.DataFrame(np.tile(common, 3) + 0.05 * rng.normal(size=(500, 45)))
    text = {f"t{i}": rng.choice(list("uvw"), 500) for i in range(14)}
    frame = frame.with_columns(
        **text, bowl=common[:, 0] ** 2, level=9.0 * (text["t13"] == "u") + rng.normal(size=500)
    )
    wrong = {f"column_{c}": frame[0, c] + 1 for c in range(1, 8)}
    result = with_cells(frame, 0, **wrong).outliers.outforest()
    assert in_row(result.outliers, 0) == set(wrong)
    assert result.summary()["r2"].min() > 0.7


def test_rows_outside_the_training_sample_are_scored_alike():
    frame = with_cells(related(5000), 4999, b=9.0)
    result = frame.outliers.outforest(max_train_rows=500)
    assert result.outliers.row(0)[:2] == (4999, "b")
    assert result.outliers.height < 0.005 * 4 * 5000


def test_only_an_unfamiliar_row_is_predicted_below_zero_in_a_column_that_never_is():
    rng = np.random.default_rng(0)
    u = rng.uniform(0, 10, 2000)
    v = u + rng.uniform(-2, 2, 2000) + 2
    gap = v - u + rng.uniform(0, 0.1, 2000)
    model = po.fit_outforest(pl.DataFrame({"u": u, "v": v, "gap": gap}), "gap")
    new = pl.DataFrame({"u": [9.0, 13.0], "v": [4.0, 8.0], "gap": [0.1, -5.0]})
    familiar, unfamiliar = model.predict(new).predictions["gap"]
    assert familiar == pytest.approx(0, abs=1e-9)
    assert -6 < unfamiliar < -1
