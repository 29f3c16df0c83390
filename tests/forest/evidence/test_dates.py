"""Dates that do not fit their column, their row or their bounds."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import flags, with_cells

TYPES = [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo")]
YEAR = {"ordered": (date(2023, 1, 1), date(2023, 12, 31))}


def orders(n=600, start=date(2023, 1, 1), longest=6):
    """A year of orders. The first three are of 2 September."""
    rng = np.random.default_rng(0)
    ordered = [start + timedelta(int(days)) for days in rng.integers(0, 365, n)]
    ordered[:3] = [date(start.year, 9, 2)] * 3
    shipped = [day + timedelta(int(rng.integers(0, longest))) for day in ordered]
    return pl.DataFrame({"ordered": ordered, "shipped": shipped})


def as_type(frame, dtype):
    if zone := getattr(dtype, "time_zone", None):
        return frame.cast(pl.Datetime(dtype.time_unit)).select(pl.all().dt.replace_time_zone(zone))
    return frame.cast(dtype)


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(orders())


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    ("wrong", "slip"),
    [(date(2023, 2, 9), "day and month"), (date(2013, 9, 2), "year"), (date(2123, 9, 2), "year")],
)
def test_a_slip_is_undone(wrong, slip, dtype):
    outliers, cleaned = po.outforest(as_type(with_cells(orders(), 0, ordered=wrong), dtype))
    assert outliers.select("row", "col", "slip").rows() == [(0, "ordered", slip)]
    assert_frame_equal(cleaned, as_type(orders(), dtype))


def test_a_far_date_that_nothing_confirms_is_flagged_and_kept():
    dirty = with_cells(orders(), 0, ordered=date(2009, 5, 17)).select("ordered")
    result = po.outforest(dirty)
    assert result.split()[1].equals(dirty[:1])
    assert result.cleaned.equals(dirty)


@pytest.mark.parametrize("term", ["1y", "364d"])
def test_a_longer_term_is_no_wrong_year(term):
    contracts = orders().select(start="ordered", end=pl.col("ordered").dt.offset_by(term))
    longer = with_cells(contracts, 0, end=contracts[0, "end"].replace(year=2025))
    for result in po.outforest(longer), po.fit_outforest(contracts).predict(longer):
        assert (0, "end") in flags(result.outliers)
        assert result.cleaned.equals(longer)


def test_an_end_before_its_start_is_set_aside():
    dirty = with_cells(orders(longest=700), 0, shipped=date(2023, 8, 20))
    result = po.outforest(dirty)
    assert result.split()[1].equals(dirty[:1])
    assert result.cleaned.equals(dirty)


def test_an_epoch_is_a_placeholder_only_beyond_a_gap(model):
    dirty = with_cells(orders(20), 0, shipped=date(1970, 1, 1))
    assert model.predict(dirty).cleaned.equals(with_cells(dirty, 0, shipped=None))
    old = with_cells(orders(start=date(1969, 6, 1)), 0, ordered=date(1970, 1, 1)).select("ordered")
    assert po.outforest(old).outliers.is_empty()


@pytest.mark.parametrize("never", [date(9999, 12, 31), date(2099, 12, 31), date(2038, 1, 19)])
def test_an_open_end_is_no_error(never):
    assert po.outforest(with_cells(orders(), 0, shipped=never)).outliers.is_empty()


def test_later_dates_are_no_error_but_their_slips_are(model):
    later = orders(start=date(2031, 1, 1))
    outliers, cleaned = model.predict(with_cells(later, 0, ordered=date(2131, 9, 2)))
    assert flags(outliers) == {(0, "ordered")}
    assert cleaned.equals(later)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("replace", ["auto", "probable"])
def test_bounds_undo_a_likely_slip_and_null_the_rest(dtype, replace):
    true = with_cells(orders(), 3, ordered=date(2023, 12, 31)).select("ordered")
    dirty = with_cells(true, 0, ordered=date(2123, 9, 2))
    dirty = with_cells(dirty, 1, ordered=date(2024, 1, 1))
    outliers, cleaned = po.outforest(as_type(dirty, dtype), bounds=YEAR, replace=replace)
    assert outliers["probability"].to_list() == pytest.approx([1, 1])
    assert_frame_equal(cleaned, as_type(with_cells(true, 1, ordered=None), dtype))


def test_a_model_keeps_its_bounds_and_writes_nothing_outside(tmp_path):
    bounds = {"ordered": (None, date(2023, 12, 31))}
    po.fit_outforest(orders(), bounds=bounds).save(tmp_path / "model")
    new = with_cells(orders(20), 0, ordered=date(2124, 9, 2), shipped=date(2024, 9, 3))
    cleaned = po.load(tmp_path / "model").predict(new, replace="probable").cleaned
    assert cleaned.equals(with_cells(new, 0, ordered=None))


def test_a_date_bounds_its_whole_day_on_the_clock_of_its_column():
    frame = as_type(orders().select("ordered"), TYPES[2])
    last = frame["ordered"].dt.replace(year=2023, month=12, day=31, hour=23, minute=59)[0]
    frame = with_cells(frame, 0, ordered=last)
    assert po.outforest(frame, bounds=YEAR).outliers.is_empty()
    noon = datetime(2023, 12, 31, 12, tzinfo=UTC)  # 21:00 in Tokyo
    outliers = po.outforest(frame, bounds={"ordered": (date(2023, 1, 1), noon)}).outliers
    assert flags(outliers) == {(0, "ordered")}
    with pytest.raises(TypeError, match="with a time zone"):
        po.outforest(as_type(orders(), TYPES[1]), bounds={"ordered": (None, noon)})
