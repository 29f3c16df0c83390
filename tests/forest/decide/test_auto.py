"""The default cleaning: true values stay, and wrong ones get their right value back."""

from datetime import date
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from benchmarks.damage import damage
from benchmarks.tables import real
from tests.tables import flags, related, with_cells

SIZES = related().select(
    a=(pl.col("a") + 20).round(1), b=(pl.col("b") * 5 + 70).round(1), c=(pl.col("c") + 9).round(2)
)


@cache
def model_of_sizes(dtype=pl.Float64):
    return po.fit_outforest(SIZES.cast(pl.String).cast(dtype))


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(12, 4), pl.Decimal(38, 18)])
@pytest.mark.parametrize("fitted", [False, True])
def test_slips_are_undone_exactly(dtype, fitted, engine):
    text = SIZES.cast(pl.String)
    spoilt = text.clone()
    for row, name, factor in [(0, "a", "10"), (1, "b", "0.1"), (2, "c", "-1"), (3, "b", "1000")]:
        spoilt[row, name] = str(Decimal(text[row, name]) * Decimal(factor))
    spoilt = with_cells(spoilt, 4, a=text[4, "b"], b=text[4, "a"]).cast(dtype)
    find = model_of_sizes(dtype).predict if fitted else po.outforest
    outliers, cleaned = engine.collect_all(*find(engine.frame(spoilt), replace="probable"))
    assert_frame_equal(cleaned, text.cast(dtype), check_exact=True)
    slips = ["x10", "x0.1", "sign", "x1000", "swapped with b", "swapped with a"]
    assert outliers.filter("repaired").sort("row", "col")["slip"].to_list() == slips


def test_replacement_is_what_cleaned_holds():
    frame = SIZES.outliers.generate(0.02, sd_factor=1, seed=0)
    outliers, cleaned = po.outforest(frame, threshold=2, min_probability=0.9, replace="probable")
    repaired, kept = outliers.filter("repaired"), outliers.filter(~pl.col("repaired"))
    assert repaired.height > 5 < kept.height
    assert repaired["probability"].min() > 0.9
    assert repaired["replacement"].equals(repaired["suggested"])
    assert kept["replacement"].equals(kept["observed"])
    assert [cleaned[r, c] for r, c in outliers.select("row", "col").rows()] == list(
        outliers["replacement"]
    )
    assert (cleaned != frame).sum_horizontal().sum() == repaired.height
    assert po.outforest(frame, min_probability=1).cleaned.equals(frame)


def test_classic_has_no_probabilities():
    assert po.outforest(SIZES, method="classic", threshold=2).outliers["probability"].count() == 0
    with pytest.raises(ValueError, match=r"`replace`.*classic"):
        po.outforest(SIZES, method="classic", replace="auto")


@pytest.mark.parametrize("name", ["nycweather", "college", "saratoga", "cps"])
def test_real_tables_keep_their_true_extremes(name):
    frame = real(name).gather_every(3)
    summary = po.outforest(frame).summary()
    assert summary["n_outliers"].sum() > 5
    assert summary["n_repaired"].sum() <= 3
    assert summary["total_change"].abs().max() < 0.02


@pytest.mark.parametrize("codes", [[97, 98, 99], [-9, -8], [888, 999], [65535]])
def test_codes_for_no_answer_become_null_and_are_no_donors(codes):
    rng = np.random.default_rng(1)
    answers = (3 + rng.normal(0, 0.8, 800) + rng.normal(0, 0.6, (4, 800))).round().clip(1, 5)
    is_coded = rng.random((4, 800)) < np.where(np.arange(800) < 80, 0.7, 0.01)
    answers[is_coded] = rng.choice(codes, is_coded.sum())
    frame = pl.DataFrame(answers.T.astype(int))
    assert (np.isnan(po.outforest(frame).cleaned.to_numpy().T) == is_coded).all()
    assert np.isin(po.outforest(frame, replace="pmm").cleaned.to_numpy(), [1, 2, 3, 4, 5]).all()


def test_a_placeholder_is_one_when_alone_in_its_batch():
    outliers, cleaned = model_of_sizes().predict(with_cells(SIZES[:1], 0, b=-999.0))
    assert (outliers["slip"].to_list(), cleaned[0, "b"]) == (["placeholder"], None)


def test_zeros_that_nothing_predicts_are_kept():
    rng = np.random.default_rng(0)
    hours = np.where(rng.random(600) < 0.04, 0, rng.normal(40, 2, 600).round())
    assert po.outforest(SIZES.with_columns(hours=hours)).cleaned["hours"].equals(pl.Series(hours))


def test_a_copied_value_is_no_moved_decimal_point():
    frame = SIZES.with_columns(d=(pl.col("a") * 10 + related()["d"]).round(1))
    frame = with_cells(frame, 5, a=frame[5, "d"])
    assert po.outforest(frame).outliers.select("row", "col", "slip").row(0) == (
        5,
        "a",
        "copied from d",
    )


@pytest.mark.parametrize("growth", [1.3, 5])
def test_a_trend_that_goes_on_is_kept_and_its_errors_are_seen(growth):
    def prices(low, high, seed):
        rng = np.random.default_rng(seed)
        level = rng.uniform(low, high, 500)
        return pl.DataFrame({n: (level * rng.normal(1, 0.004, 500)).round(2) for n in "abcd"})

    model, new = po.fit_outforest(prices(50, 110, 0)), prices(110, 120 * growth, 1)
    assert model.predict(new).cleaned.equals(new)
    result = model.predict(with_cells(with_cells(new, 0, a=new[0, "a"] * 1.2), 1, b=0.0))
    assert flags(result.outliers) >= {(0, "a"), (1, "b")}
    assert result.cleaned[1, "b"] in (None, pytest.approx(new[1, "b"], rel=0.05))


@pytest.mark.parametrize("species", ["Adelie", "Chinstrap", "Gentoo"])
def test_an_unseen_species_is_not_rewritten(species):
    penguins, is_new = real("penguins"), pl.col("species") == species
    new = penguins.filter(is_new)
    assert po.fit_outforest(penguins.filter(~is_new)).predict(new).outliers["repaired"].sum() <= 1


def test_a_model_of_summer_does_not_rewrite_winter():
    weather = real("nycweather")
    model = po.fit_outforest(weather.filter(pl.col("month").is_between(6, 8)))
    winter = model.predict(weather.filter(month=1))
    assert winter.outliers["repaired"].sum() <= 20  # of 20,000 cells


def test_predictions_stay_near_the_range_that_their_predictors_allow():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 1)) + rng.normal(0, 0.05, (1000, 2))
    y = np.exp(x[:, 0] + 10 * (x[:, 0] - x[:, 1]))
    model = po.fit_outforest(pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}), "y")
    new = pl.DataFrame({"a": [2.0], "b": [-2.0], "y": [1.0]})
    assert model.predict(new).predictions["y"].item() < 2 * y.max()


def test_a_product_that_starts_to_sell():
    rng = np.random.default_rng(3)
    sold = np.append(rng.poisson(0.05, 600), rng.poisson(np.linspace(4, 20, 130)))
    days = pl.date_range(date(2022, 1, 1), date(2023, 12, 31), eager=True)
    result = po.outforest(pl.DataFrame({"day": days, "sold": sold}))
    assert result.outliers.filter(pl.col("row") >= 600).height <= 5


def test_small_values_of_a_long_table_are_checked_and_repaired_by_their_own_test():
    rng = np.random.default_rng(0)
    test = rng.integers(0, 5, 4000)
    value = np.array([4, 2, 140, 30, 900])[test] * rng.lognormal(
        0, np.array([0.1, 0.8, 0.1, 0.4, 0.6])[test]
    )
    wrong = np.flatnonzero(test == 0)[:15]
    value[wrong] *= 3
    frame = pl.DataFrame({"test": np.array(list("vwxyz"))[test], "value": value.round(2)})
    outliers = po.outforest(frame, replace="pmm").outliers.filter(pl.col("row").is_in(wrong))
    assert outliers.height >= 13
    assert outliers["replacement"].is_between(2.5, 6).all()


def test_a_decimal_gains_no_digits():
    frame = with_cells(SIZES, 0, b=123.4).cast(pl.String).cast(pl.Decimal(38, 18))
    for replace in ("auto", "pmm"):
        repaired = po.outforest(frame, replace=replace).cleaned[0, "b"]
        assert repaired == round(repaired, 1) < 100


def test_a_result_does_not_follow_later_edits_of_its_input():
    frame = SIZES.clone()
    results = po.outforest(frame), po.fit_outforest(frame).predict(frame)
    frame[0, "a"] = 1e6
    assert all(result.cleaned[0, "a"] == SIZES[0, "a"] for result in results)


def test_a_batch_of_swapped_rows_is_no_cluster():
    rng = np.random.default_rng(0)
    size = rng.normal(0, 1, 1000)
    clean = pl.DataFrame(
        {
            "length": (200 + 10 * size + rng.normal(0, 4, 1000)).round(1),
            "mass": (4000 + 400 * size + rng.normal(0, 150, 1000)).round(1),
            "girth": (50 + 3 * size + rng.normal(0, 1, 1000)).round(1),
        }
    )
    early = pl.int_range(1000) < 20
    swapped = clean.with_columns(
        length=pl.when(early).then("mass").otherwise("length"),
        mass=pl.when(early).then("length").otherwise("mass"),
    )
    assert po.outforest(swapped).cleaned.equals(clean)


def test_a_row_of_many_swaps_gets_no_absurd_repair():
    dirty = damage(real("midwest"), "columns swapped", 0.02, seed=7).frame
    repairs = po.outforest(dirty).outliers.filter("repaired", pl.col("col").str.starts_with("perc"))
    assert repairs.height > 10
    assert repairs["replacement"].abs().max() < 1000
