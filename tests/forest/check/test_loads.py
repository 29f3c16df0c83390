"""Loads of a table that has a time and series: their incidents, and their drift."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.forest.check.test_run import failures
from tests.tables import counting, related

c, DAY, START = pl.col, timedelta(1), datetime(2024, 1, 1)
EAST, KEYS = c("site") == "east", ["site", "time"]
SMALL = {"n_trees": 10}


def readings(n_days, first=0):
    """Hourly readings at three sites. Rain is rare, and the ozone meter shows no less than 2."""
    rng, n = np.random.default_rng(first), 24 * n_days
    hours = np.arange(n) + 24 * first
    air = np.repeat(20 + 5 * np.sin(hours * np.pi / 12) + rng.normal(0, 0.5, n), 3)
    is_wet = np.repeat(hours // 24 % 10 == 3, 3) & (rng.random(3 * n) < 0.3)
    return pl.DataFrame(
        {
            "site": ["east", "north", "west"] * n,
            "time": np.repeat(np.datetime64(START) + hours.astype("m8[h]"), 3),
            "temp": (air + rng.normal(0, 0.3, 3 * n)).round(1),
            "flow": (air * np.tile([2, 3, 4], n) + rng.normal(0, 1, 3 * n)).round(1),
            "ozone": rng.uniform(-1, 60, 3 * n).round().clip(2),
            "rain": (is_wet * rng.lognormal(0, 1, 3 * n)).round(2),
        }
    )


def day(number):
    return START + number * DAY, START + (number + 1) * DAY


def at_east(frame, **changes):
    changed = (pl.when(EAST).then(to).otherwise(name).alias(name) for name, to in changes.items())
    return frame.with_columns(changed)


def faults(verdict):
    return set(verdict.report.filter(~c("ok")).select("col", "check", "series").rows())


@pytest.fixture(scope="module")
def model():
    """It learns its forests from a third of the rows, and must count them all."""
    return po.fit_outforest(readings(40).lazy(), index=KEYS, max_train_rows=1000, **SMALL)


HOUR = c("time").dt.hour()
INCIDENTS = {
    "three rows": (lambda f: f.head(3), None, "row_count", None),
    "half": (lambda f: f.filter(HOUR < 12), None, "row_count", None),
    "half of one series": (lambda f: f.filter(~EAST | (HOUR < 12)), None, "row_count", "east"),
    "missing": (lambda f: f.filter(~EAST), None, "missing_series", "east"),
    "respelt": (lambda f: at_east(f, site=pl.lit("EAST")), None, "missing_series", "east"),
    "a key again": (lambda f: f.vstack(f[0].with_columns(temp=21.0)), None, "duplicate_keys", None),
    "yesterday": (lambda f: f.with_columns(c("time") - DAY), "time", "time_range", None),
    "late": (lambda f: f.with_columns(c("time") + DAY / 24), "time", "time_range", None),
    "frozen": (lambda f: at_east(f, temp=20.5), "temp", "frozen", "east"),
    "unit": (lambda f: at_east(f, flow=c("flow") / 3.6), "flow", "unit", "east"),
}


def test_sound_days_pass(model):
    for number in range(40, 50):
        assert model.check(readings(1, number), period=day(number)).ok


@pytest.mark.parametrize("name", INCIDENTS)
def test_an_incident_is_named_with_its_series(model, name):
    spoil, *fault = INCIDENTS[name]
    verdict = model.check(spoil(readings(1, 41)), period=day(41))
    assert tuple(fault) in faults(verdict)
    assert fault[2] is None or "in series 'east'" in repr(verdict)
    assert verdict.report.filter("ok")["series"].is_null().all()


def test_without_a_period_the_batch_is_judged_over_its_own_span(model):
    load = readings(1, 41)
    assert model.check(load.filter(HOUR < 12)).ok
    assert (None, "row_count") in failures(model.check(load.filter(HOUR % 2 == 0)))
    assert (None, "missing_series") in failures(model.check(load.filter(~EAST)))
    in_1970 = load.with_columns(c("time").dt.epoch("ms").cast(pl.Datetime("us")))
    assert ("time", "time_range") in failures(model.check(in_1970))


def test_a_lazy_load_is_read_once_and_a_saved_model_agrees(model, tmp_path):
    model.save(tmp_path / "model")
    load = readings(1, 41).filter(~EAST)
    lazy, reads = counting(load.reverse().cast({"site": pl.Categorical, "time": pl.Datetime("ns")}))
    report = po.load(tmp_path / "model").check(lazy, period=day(41)).report
    assert_frame_equal(report, model.check(load, period=day(41)).report, abs_tol=1e-9)
    assert sum(reads) == load.height


@pytest.mark.parametrize("name", KEYS)
def test_a_load_whose_time_or_series_is_unusable(model, name):
    load = readings(1, 41)
    for spoilt in (load.drop(name), load.with_columns(pl.lit(None).alias(name)), load.clear()):
        assert not model.check(spoilt, period=day(41)).ok


def test_limits_of_the_new_checks(model):
    frozen, short = at_east(readings(1, 41), ozone=30), readings(1, 41).filter(HOUR < 16)
    assert not model.check(frozen).ok
    assert model.check(frozen, limits={("ozone", "frozen"): 24}).ok
    assert not model.check(short, period=day(41)).ok
    assert model.check(short, period=day(41), limits={"row_count": 0.5}).ok


def test_a_rainy_day_and_a_reading_at_its_floor_pass(model):
    showers = pl.Series(np.random.default_rng(0).uniform(2, 5, 72).round(2))
    assert model.check(readings(1, 41).with_columns(rain=showers, ozone=2.0)).ok


def test_rows_that_are_too_large_in_every_column_fail(model):
    load = readings(1, 41).with_columns(cs.float() * (1 + 99 * (pl.int_range(72) % 10 == 0)))
    assert (None, "out_of_range") in failures(model.check(load))


def test_a_file_may_be_a_part_of_a_period_but_not_frozen(model, tmp_path):
    (tmp_path / "in").mkdir()
    load = readings(1, 41)
    load.filter(EAST).write_parquet(tmp_path / "in/east.parquet")
    load.filter(~EAST, HOUR % 2 == 0).write_parquet(tmp_path / "in/even.parquet")
    at_east(load, temp=20.5).write_parquet(tmp_path / "in/frozen.parquet")
    with pytest.raises(po.CleanFilesError) as caught:
        model.clean_files(tmp_path / "in", tmp_path / "out", check=True)
    assert caught.value.report["status"].to_list() == ["ok", "ok", "rejected"]


@pytest.mark.parametrize(
    "period",
    [START, day(1)[:1], day(1)[::-1], (1, 2), ("2024", "2025"), (START.replace(tzinfo=UTC),) * 2],
)
def test_a_bad_period_is_refused_before_reading(model, period):
    lazy, reads = counting(readings(1))
    with pytest.raises((TypeError, ValueError), match="`period`"):
        model.check(lazy, period=period)
    assert not reads


def test_a_series_model_whose_dates_have_a_zone_and_whose_table_has_strays():
    def zoned(frame):
        return frame.with_columns(c("time").dt.replace_time_zone("Asia/Tokyo"))

    table = readings(20)
    table[5, "time"], table[9, "time"] = datetime(1970, 1, 1), datetime(2099, 1, 1)
    # Some of the nulls are in rows that the fit does not score.
    table = table.with_columns(pl.when(pl.int_range(pl.len()) % 7 > 0).then("flow"))
    model = po.fit_outforest(zoned(table), order_by="time", by="site", max_train_rows=700, **SMALL)
    load, period = zoned(readings(1, 21)), (date(2024, 1, 22), date(2024, 1, 23))
    assert model.check(load, period=period).ok
    assert (None, "missing_series") in failures(model.check(load.filter(~EAST), period=period))
    in_utc = [end.replace(tzinfo=UTC) for end in day(21)]
    assert failures(model.check(load, period=in_utc)) == {("time", "time_range")}


def test_weekends_and_rare_series_are_not_missed_in_a_table_without_numbers():
    days = pl.date_range(date(2024, 1, 1), date(2024, 3, 31), eager=True).alias("day").to_frame()
    table = days.join(pl.DataFrame({"desk": list("abcdefghijkl")}), how="cross")
    is_open = (c("day").dt.weekday() < 6) & ((c("desk") != "l") | (c("day").dt.weekday() == 1))
    table = table.filter(is_open).with_columns(shift=pl.format("s{}", pl.int_range(pl.len()) % 2))
    model = po.fit_outforest(table.filter(c("day") < date(2024, 3, 25)), index=["desk", "day"])
    load, period = table.filter(day=date(2024, 3, 26)), (date(2024, 3, 26), date(2024, 3, 27))
    assert model.check(load, period=period).ok
    assert faults(model.check(load[1:], period=period)) == {(None, "missing_series", "a")}


def shops(n_weeks):
    rng, week = np.random.default_rng(3), np.repeat(np.arange(n_weeks), 20)
    price = 3 * np.exp(rng.normal(0.005, 0.01, n_weeks).cumsum())[week]
    dates = pl.Series([date(2022, 1, 7) + 7 * int(w) * DAY for w in week])
    return pl.DataFrame(
        {
            "shop": np.tile(np.arange(20), n_weeks),
            "date": dates,
            "month": dates.dt.strftime("%b"),
            "price": (price * np.tile(rng.lognormal(0, 0.03, 20), n_weeks)).round(3),
            "sales": rng.lognormal(5, 0.2, len(week)).round(),
            "budget": rng.lognormal(3, 0.2, len(week)).round(2),
        }
    )


@pytest.fixture(scope="module")
def market():
    table = shops(110)
    model = po.fit_outforest(table[:600], index=["shop", "date"], skip="budget", **SMALL)
    return model, table[600:].partition_by("date")[::16]


def test_a_price_may_drift_and_a_month_be_new_but_its_unit_may_not_change(market):
    model, weeks = market
    assert weeks[-1]["price"].min() > weeks[0]["price"].max()
    for week in weeks:
        assert model.check(week).ok
        assert ("price", "unit") in failures(model.check(week.with_columns(c("price") * 3.8)))
    assert not model.check(week.with_columns(c("sales") * 3)).ok


@pytest.mark.parametrize("budget", [c("budget") * 1000, c("budget") * 0, -c("budget")])
def test_a_skipped_column_fails_no_check_of_its_values(market, budget):
    model, (week, *_) = market
    assert model.check(week.with_columns(budget)).ok
    assert not model.check(week.with_columns(budget), limits={("budget", "out_of_range"): 0.5}).ok
    assert failures(model.check(week.drop("budget"))) == {("budget", "missing_column")}


def test_values_out_of_bounds_are_wrong_cells():
    table = readings(8).drop(KEYS)
    model = po.fit_outforest(table[:400], bounds={"ozone": (2, 60)}, **SMALL)
    assert model.check(table[400:]).ok
    low = table[400:].with_columns(ozone=pl.when(c("ozone") > 35).then("ozone").otherwise(1.9))
    assert ("ozone", "wrong_cells") in failures(model.check(low))


def test_a_key_without_a_time_is_checked_and_takes_no_period():
    table = readings(8).drop(KEYS).with_row_index("order")
    model = po.fit_outforest(table[:400], index="order", **SMALL)
    again = table[400:].with_columns(c("order").replace(401, 400))
    assert failures(model.check(again)) == {(None, "duplicate_keys")}
    with pytest.raises(ValueError, match="needs a model with a time"):
        model.check(again, period=day(1))


@pytest.mark.parametrize("end", [1e308, float("inf")])
def test_a_period_longer_than_the_reference_data_has_no_usual_rows(end):
    frame = related(60).with_row_index("t")
    verdict = po.fit_outforest(frame, order_by="t", n_trees=1).check(frame, period=(0, end))
    assert verdict.ok
    assert "row_count" not in verdict.report["check"]


@pytest.mark.parametrize("roles", [{"index": KEYS}, {"order_by": "time", "by": "site"}], ids=str)
def test_a_binary_key_must_keep_its_type(roles):
    table = readings(2).select(c("site").cast(pl.Binary), "time", "temp")
    model = po.fit_outforest(table, n_trees=1, **roles)
    assert model.check(table).ok
    for key in (pl.concat_list("site"), pl.struct("site"), c("site").cast(pl.String)):
        assert failures(model.check(table.with_columns(key))) == {("site", "wrong_type")}
