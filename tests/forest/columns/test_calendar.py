from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._forest.columns.calendar import calendar_of
from polars_outliers._forest.columns.meanings import Meaning
from tests.tables import flags, with_cells

HOURS = pl.datetime_range(datetime(2023, 2, 15), datetime(2023, 4, 30), "1h", eager=True)
DAYS = pl.date_range(date(2019, 1, 1), date(2022, 12, 31), eager=True)


def series_with(at, level):
    noise = np.random.default_rng(0).normal(size=len(at))
    return pl.DataFrame({"at": at, "y": 50 + level.cast(pl.Float64) + noise})


def parts(times):
    return [feature.part for feature in calendar_of("at", times, None)]


@pytest.mark.parametrize("method", ["robust", "classic"])
@pytest.mark.parametrize(
    ("at", "level"),
    [
        (HOURS, 30 * (HOURS.dt.hour() == 17).cast(int)),
        (HOURS, 30 * ((HOURS.dt.hour() == 8) & (HOURS.dt.weekday() < 6)).cast(int)),
        (HOURS.dt.time(), 30 * (HOURS.dt.hour() == 17).cast(int)),
        (HOURS.dt.epoch("s"), 30 * (HOURS.dt.hour() == 17).cast(int)),
        (DAYS, 30 * (DAYS.dt.weekday() == 6).cast(int)),
        (DAYS.dt.strftime("%Y%m%d").cast(pl.Int32), 30 * (DAYS.dt.weekday() == 6).cast(int)),
        (DAYS, 30 * (DAYS.dt.month_end() == DAYS).cast(int)),
        (DAYS, 15 * (DAYS.dt.ordinal_day() / 58.1).sin()),
    ],
)
def test_an_ordinary_value_at_the_wrong_time_is_found(at, level, method):
    frame = series_with(at, level)
    reference, new = frame[:-365], frame[-365:]
    peak = level[-365:].arg_max()
    result = po.fit_outforest(reference, method=method).predict(with_cells(new, peak, y=50.0))
    assert result.outliers.row(0)[:2] == (peak, "y")
    assert (result.predictions["y"] - new["y"]).abs().median() < 2
    assert result.explain(1)["drivers"].to_list() == [["at"]]


def test_the_clock_is_local_and_stays_that_of_the_reference(tmp_path):
    at = HOURS.dt.replace_time_zone("UTC").dt.convert_time_zone("America/New_York")
    frame = series_with(at, 30 * (at.dt.hour() == 9).cast(int))  # the clocks change in March
    po.fit_outforest(frame).save(tmp_path / "model")
    model = po.load(tmp_path / "model")
    predicted = model.predict(frame).predictions
    assert (predicted["y"] - frame["y"]).abs().max() < 6
    moved = frame.with_columns(at=at.dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ns"))
    assert_frame_equal(model.predict(moved).predictions, predicted)
    assert model.predict(frame.with_columns(at=None)).scores["y"].is_finite().all()


def test_parts_equal_those_of_polars():
    seconds = pl.Series(np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 5000) // 3600 * 3600)
    times = pl.from_epoch(seconds)
    is_last = times.dt.date() == times.dt.date().dt.month_end()
    expected = {
        "hour": times.dt.hour(),
        "weekday": (times.dt.weekday() + 3) % 7,
        "hour by weekend": times.dt.hour() + 24 * (times.dt.weekday() > 5).cast(int),
        "day": times.dt.day().set(is_last, 31) - 1,
        "month": times.dt.month() - 1,
        "week": ((times.dt.ordinal_day() - 1) // 7).clip(0, 51),
    }
    for column, meaning in [
        (times, None),
        (seconds * 1000, Meaning("ticks", 1000)),
        (times.dt.strftime("%Y%m%d%H%M").cast(pl.Int64), Meaning("digits", 12)),
    ]:
        features = calendar_of("at", column, meaning)
        assert [feature.part for feature in features] == list(expected)
        for feature in features:
            assert_array_equal(feature.encode(column.to_frame("at")), expected[feature.part])


def test_a_part_is_used_only_where_the_data_spans_enough_of_it():
    assert parts(HOURS[:30]) == []
    assert parts(HOURS[:200]) == ["hour"]
    assert parts(DAYS[:60]) == ["weekday"]
    assert parts(DAYS[:200].append(pl.Series([date(1970, 1, 1)]))) == ["weekday", "day"]
    assert parts(DAYS[:365]) == ["weekday", "day", "month"]
    assert parts(DAYS.filter(DAYS.dt.day() == 1)) == ["month"]


def test_a_season_that_the_reference_never_saw_is_not_trusted():
    frame = series_with(DAYS, -15 * (DAYS.dt.ordinal_day() / 58.1).cos())
    month = pl.col("at").dt.month()
    winter, summer = frame.filter(month.is_in([11, 12, 1, 2, 3])), frame.filter(month == 7)
    model = po.fit_outforest(winter)
    assert_frame_equal(model.predict(summer).cleaned, summer)
    assert (5, "y") in flags(model.predict(with_cells(winter, 5, y=55.0)).outliers)


def test_a_batch_of_new_times_passes_its_check_and_its_file_is_cleaned(tmp_path):
    frame = series_with(HOURS, 30 * (HOURS.dt.hour() == 17).cast(int)).with_columns(
        site=pl.Series(["north", "south"] * len(HOURS))[: len(HOURS)].shuffle(0)
    )
    model, new = po.fit_outforest(frame[:-200]), frame[-200:]
    verdict = model.check(new)
    assert verdict.ok
    assert not verdict.report.select("col", "check").is_duplicated().any()
    new.write_parquet(tmp_path / "new.parquet")
    model.clean_files(tmp_path / "new.parquet", tmp_path / "out")
    assert_frame_equal(pl.read_parquet(tmp_path / "out/cleaned"), model.predict(new).cleaned)
