"""The default changes only what is sure, and hides nothing that is plainly wrong."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks.business import STORIES, invoices, parcels, scaled
from benchmarks.tables import published
from tests.tables import flags, with_cells

PARCELS = parcels(np.random.default_rng(0))


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(PARCELS)


@pytest.mark.parametrize("name", STORIES)
def test_a_sound_business_table_is_not_changed(name):
    story = STORIES[name](np.random.default_rng(5))
    assert story.result().cleaned.equals(story.table)


def test_slips_codes_and_swaps_are_still_mended(model):
    true = PARCELS[:40]
    dirty = with_cells(scaled(true, [1], postage=100), 2, kg=-999.0)
    dirty = with_cells(dirty, 3, kg=true[3, "postage"], postage=true[3, "kg"])
    assert model.predict(dirty).cleaned.equals(with_cells(true, 2, kg=None))


def test_a_sign_is_kept_set_aside_and_reported(model):
    dirty = scaled(PARCELS[:40], [3], postage=-1)
    result = model.predict(dirty)
    assert result.cleaned.equals(dirty)
    assert result.split()[1].select(dirty.columns).equals(dirty[3])
    assert "Likely wrong but kept: 1" in str(result)
    assert 'replace="probable"' in str(result)
    assert "nothing confirms it" in result.explain()[0, "sentence"]
    assert model.predict(dirty, replace="probable").cleaned.equals(PARCELS[:40])


def test_each_column_can_have_its_own_mode(model):
    true = PARCELS[:40]
    dirty = scaled(scaled(scaled(true, [3], postage=-1), [5], kg=100), [7], litres=100)
    cleaned = model.predict(dirty, replace={"postage": "probable", "kg": "no"}).cleaned
    assert cleaned.equals(scaled(true, [5], kg=100))
    with pytest.raises(ValueError, match="weight"):
        model.predict(dirty, replace={"weight": "no"})


def test_a_lone_absurd_value_goes_though_nothing_predicts_it():
    rng = np.random.default_rng(0)
    rain = (rng.gamma(0.6, 5, 3000) * (rng.random(3000) < 0.2)).round(1)
    frame = pl.DataFrame({"rain": rain, "wind": rng.normal(12, 3, 3000)})
    result = po.outforest(with_cells(frame, 9, rain=9831.3))
    assert flags(result.outliers.filter("repaired")) == {(9, "rain")}


def test_rows_in_cents_are_set_aside_and_kept():
    past, new = (invoices(np.random.default_rng(seed)) for seed in (0, 1))
    dirty = scaled(new[:200], slice(6), rate=100, net=100, vat=100, gross=100)
    result = po.fit_outforest(past).predict(dirty)
    assert result.split()[0].equals(dirty[6:])
    assert result.cleaned.equals(dirty)


def readings(n=1500):
    rng, hours = np.random.default_rng(0), np.arange(n)
    celsius = 12 + 5 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.3, n)
    at = [datetime(2024, 1, 1) + timedelta(hours=int(hour)) for hour in hours]
    humidity = 90 - 2 * celsius + rng.normal(0, 2, n)
    return pl.DataFrame({"at": at, "celsius": celsius.round(1), "humidity": humidity.round(1)})


def test_a_run_in_another_unit_is_set_aside():
    is_run = pl.int_range(pl.len()).is_between(700, 702)
    fahrenheit = pl.when(is_run).then(pl.col("celsius") * 1.8 + 32).otherwise("celsius")
    dirty = readings().with_columns(fahrenheit)
    bad = po.outforest(dirty, order_by="at").split()[1]
    assert bad["at"].equals(dirty.filter(is_run)["at"])


@pytest.mark.parametrize("options", [{}, {"order_by": "at"}])
def test_a_code_that_columns_share_becomes_null_however_common(options):
    is_off, measured = pl.int_range(pl.len()) % 500 < 90, pl.col("celsius", "humidity")
    dirty, expected = (
        readings().with_columns(pl.when(is_off).then(code).otherwise(measured).name.keep())
        for code in (-200.0, None)
    )
    assert po.outforest(dirty, **options).cleaned.equals(expected)


BOUNDS = {"postage": (0, None), "kg": (0.1, 30)}


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(8, 2)])
def test_a_value_out_of_bounds_has_its_slip_undone_or_becomes_null(dtype):
    true = with_cells(PARCELS, 8, kg=0.1, litres=0.4, postage=3.2)
    dirty = with_cells(scaled(scaled(true, [3], postage=-1), [4], kg=100), 5, kg=5555.55)
    true, dirty = (f.cast({"kg": dtype, "postage": dtype}) for f in (true, dirty))
    outliers, cleaned = po.outforest(dirty, bounds=BOUNDS)
    assert outliers.filter("repaired").sort("row").select("row", "probability").rows() == [
        (row, 1) for row in (3, 4, 5)
    ]
    assert cleaned.equals(with_cells(true, 5, kg=None))


@pytest.mark.parametrize("method", ["robust", "classic"])
def test_a_saved_model_keeps_its_bounds_and_no_mode_writes_past_them(method, tmp_path):
    po.fit_outforest(PARCELS, bounds={"postage": (0, 12)}, method=method).save(tmp_path / "m")
    model = po.load(tmp_path / "m")
    dear = PARCELS.with_row_index().filter(pl.col("postage") > 12)
    for mode in (None, "pmm", "predictions"):
        outliers, cleaned = model.predict(PARCELS, replace=mode)
        assert flags(outliers) >= {(row, "postage") for row in dear["index"]}
        assert cleaned["postage"].max() <= 12


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"kg": (3, 1)}, "kg"),
        ({"kg": 3}, "kg"),
        ({"mass": (0, 1)}, "mass"),
        ({"depot": (0, 1)}, "depot"),
    ],
)
def test_bad_bounds_are_refused_by_name(bounds, message):
    with pytest.raises((ValueError, TypeError), match=message):
        po.outforest(PARCELS, bounds=bounds)


def test_a_slip_is_seen_in_values_that_were_once_float32():
    widened = PARCELS.with_columns(pl.col("postage").cast(pl.Float32).cast(pl.Float64))
    factors = np.where(np.arange(widened.height) % 50, 1, 10)
    cleaned = po.outforest(widened.with_columns(pl.col("postage") * factors)).cleaned
    assert cleaned["postage"].to_list() == pytest.approx(widened["postage"].to_list())


def test_a_slip_that_breaks_an_ordering_is_undone_exactly():
    rng = np.random.default_rng(0)
    low = rng.lognormal(4, 1, 800).round(2)
    true = pl.DataFrame({"low": low, "high": (low * (1 + rng.exponential(0.02, 800))).round(2)})
    true = true.with_columns(mid=(low * rng.normal(1.01, 0.03, 800)).round(2))
    model, new = po.fit_outforest(true), true.sort("low")[100:105]
    assert model.rules == ["low <= high"]
    assert model.predict(scaled(new, [2], low=10)).cleaned.equals(new)


def test_a_swap_is_mended_or_kept_though_a_third_cell_looks_worse_than_its_half(model):
    true = parcels(np.random.default_rng(3), 200).filter(pl.col("kg") < PARCELS["kg"].max())
    dirty = true.with_columns(kg="litres", litres="kg")
    rows = model.predict(dirty).cleaned.to_struct()
    is_mended = rows == true.to_struct()
    assert is_mended.mean() > 0.7
    assert (is_mended | (rows == dirty.to_struct())).all()


def test_drift_is_kept_where_the_names_of_months_explained_it():
    rng, day = np.random.default_rng(0), pl.Series(np.arange(3000) // 5 + 19_000).cast(pl.Date)
    price = 50 + (np.arange(3000) / 500) ** 2 + rng.normal(0, 0.2, 3000)
    table = pl.DataFrame({"day": day, "month": day.dt.strftime("%B"), "price": price.round(2)})
    result = po.fit_outforest(table[:1200]).predict(table[1200:])
    assert result.cleaned.equals(table[1200:])


def test_a_low_salary_is_no_slip_at_even_odds():
    salaries = published("modeldata", "stackoverflow").drop("rownames")
    assert po.outforest(salaries).cleaned["Salary"].equals(salaries["Salary"])


def test_a_min_probability_of_1_keeps_even_what_cannot_be_true(model):
    dirty = with_cells(PARCELS[:3], 1, kg=np.inf)
    assert model.predict(dirty, min_probability=1).cleaned.equals(dirty)
    assert model.predict(dirty).cleaned["kg"].is_finite().all()


def test_a_swap_that_leaves_its_row_unexplained_is_kept():
    rng = np.random.default_rng(0)
    values = (rng.normal(10, 1, (600, 1)) + rng.normal(0, 0.1, (600, 6))) * np.arange(1, 7)
    table = pl.DataFrame(values.round(2), list("abcdef"))
    swapped = with_cells(table[:5], 3, a=table[3, "b"], b=table[3, "a"])
    model, odd = po.fit_outforest(table), scaled(swapped, [3], f=-1)
    assert model.predict(swapped).cleaned.equals(table[:5])
    assert model.predict(odd).cleaned.equals(odd)
    assert model.predict(odd, replace="probable").cleaned.equals(table[:5])


@pytest.mark.parametrize(
    ("package", "item"),
    [
        ("AER", "USMacroSWM"),  # a price index grows through 88, 96 and 99.99
        ("Ecdat", "USnewspapers"),  # real and nominal GDP meet in their base year
        ("openintro", "acs12"),  # some work 99 hours a week
    ],
)
def test_later_values_that_look_like_codes_by_chance_are_kept(package, item):
    table = published(package, item)
    half = table.height // 2
    result = po.fit_outforest(table[:half]).predict(table[half:])
    assert result.outliers.height
    assert result.cleaned.equals(table[half:])


def test_a_swap_at_even_odds_is_kept():
    """Two donors gave 100 twice in a row, and 58.33 on average."""
    gifts = published("wooldridge", "charity")
    result = po.outforest(gifts)
    assert (661, "gift") in flags(result.outliers)
    assert result.cleaned.equals(gifts)
