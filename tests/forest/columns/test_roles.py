import warnings

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest

import polars_outliers as po
from polars_outliers._forest.columns.profile import Profile
from polars_outliers._forest.columns.roles import measurements
from tests.tables import flags, related, with_cells

N = 500
INDEX = pl.int_range(pl.len())
RNG = np.random.default_rng(0)
SECONDS = 1_650_000_000 + RNG.integers(0, 90 * 86_400, N)
TIMES = pl.from_epoch(pl.Series(SECONDS))
COUNTS = RNG.poisson(4, N)
AMOUNTS = RNG.lognormal(7, 1, N).astype(int)
LONG = RNG.integers(10**7, 10**9, N)


def digits(pattern):
    return TIMES.dt.strftime(pattern).cast(pl.Int64)


def each(names, values):
    return [pytest.param(name, values, id=name) for name in names.split(",")]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *each("year,YEAR,FiscalYear,birthyear,yr_built,Model Year", RNG.integers(1990, 2024, N)),
        *each("month,orderMonth,MONTH_NO,month_of_year,Mo.Sold", RNG.integers(1, 13, N)),
        *each("hour,pickup_hour,HourOfDay,hr", RNG.integers(0, 24, N)),
        *each("day_of_week,DayOfWeek,dow,weekday", RNG.integers(0, 7, N)),
        *each("day,day_of_month", RNG.integers(1, 32, N)),
        *each("Month", np.append(RNG.integers(1, 13, N - 2), [99, np.nan])),
        *each("x,shipped,DATE_KEY", digits("%Y%m%d")),
        *each("period", digits("%Y%m")),
        *each("stamp", digits("%Y%m%d%H%M%S")),
        *each("dep_time", digits("%H%M")),
        *each("x,created_at,ts", SECONDS),
        *each("eventTime", SECONDS * 1000),
        *each("timestamp", SECONDS + 0.25),
        *each("account_number,AcctNo,INVOICE NO,order#,customerid,SKU,sku_id,userID", AMOUNTS),
        *each("phone,Phone2,mobile_number,card,fips,policyNum,account", LONG),
        *each("customer_id", AMOUNTS.astype(float)),
        *each("subject,store,zip", COUNTS),
        *each("x", RNG.permutation(N) * 3),
        *each("x", RNG.choice(3 * N, N, replace=False)),
    ],
)
def test_keys_and_calendars_are_not_measurements(name, values):
    assert measurements(pl.DataFrame({name: values})) == []


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *each("number_of_rooms,NumOrders,n_id,hours_per_day,HoursWorked,days,months", COUNTS),
        *each("visits_per_month,cigs_day,phone_calls,lines_of_code,number,week12,school", COUNTS),
        *each("years_employed,no_children,lipid,paid,cell_number,items,hour_count", COUNTS),
        *each("account_balance,account,invoice_amount,time,income_year,order_total", AMOUNTS),
        *each("visits_last_month,sleep_hour", COUNTS),
        *each("tenure_month,rooms_number", RNG.integers(1, 13, N)),
        *each("hr", RNG.normal(75, 10, N).round()),
        *each("cost_per_year,weight", RNG.integers(1900, 2050, N)),
        *each("revenue,population", SECONDS),
        *each("x,shares", LONG),
        *each("code", RNG.normal(size=N)),
        *each("price", RNG.permutation(N)),
        *each("x", np.sort(RNG.choice(np.arange(100, 300), 30, replace=False))),
        *each("fee", np.append(np.full(N, 20), 2000)),
        *each("refund", np.append(np.zeros(N), [-999, -999])),
    ],
)
def test_counts_and_amounts_with_similar_names_are(name, values):
    assert measurements(pl.DataFrame({name: values})) == [name]


def test_skipped_says_why_and_columns_overrules_it():
    frame = related(N).with_columns(month=TIMES.dt.month(), at=SECONDS, phone=LONG)
    assert frame.outliers.outforest(n_trees=1).skipped.rows() == [
        ("month", "calendar part: month"),
        ("at", "date or time stored as a number"),
        ("phone", "integer key"),
    ]
    named = ["month", "at", "phone"]
    assert po.fit_outforest(frame, named, n_trees=1).columns == named


def test_roles_come_from_all_rows_and_not_from_the_sample(engine):
    frame = related(20_000).with_columns(
        fee=pl.when(INDEX == 777).then(2000).otherwise(20),
        flag=(INDEX == 777).cast(pl.Int8),
        dose=INDEX % 2 * 50,
        score=pl.when(INDEX == 5).then(2).otherwise(INDEX % 2),
        line=INDEX.shuffle(0),
    )
    model = po.fit_outforest(engine.frame(frame), max_train_rows=200)
    assert model.columns == ["a", "b", "c", "d", "g", "fee", "score"]
    found = model.predict(frame[:2000])
    assert {row for row, name in flags(found.outliers) if name == "fee"} == {777}
    assert [reason for _, reason in found.skipped.rows()] == [
        *["two-valued"] * 2,
        "integer key",
    ]


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_a_profile_counts_exactly_in_any_batches(dtype):
    series = pl.Series(np.random.default_rng(0).integers(0, 3000, 20_000)).cast(dtype)
    whole, parts = Profile(dtype), Profile(dtype)
    whole.add(series)
    for start in range(0, 20_000, 500):
        parts.add(series.reverse()[start : start + 500])
    counted = dict(zip(parts.values, parts.counts, strict=True))
    assert counted == dict(zip(whole.values, whole.counts, strict=True))
    assert counted.items() <= dict(series.value_counts().rows()).items()
    assert (parts.n_values, len(counted)) == (20_000, 1024)


@pytest.mark.parametrize("n_repeats", [60, 5000, 90_000])
@pytest.mark.parametrize("is_among_the_lowest", [False, True])
def test_a_repeated_value_has_its_true_share_whatever_its_hash(n_repeats, is_among_the_lowest):
    others, profile = pl.Series(np.arange(100_000.0)), Profile(pl.Float64)
    profile.add(others)
    repeated = profile.values[0] if is_among_the_lowest else -1.0
    for _ in range(4):
        profile.add(pl.Series(np.full(n_repeats // 4, repeated)))
    cells, whole = profile.distribution(), others.extend_constant(repeated, n_repeats)
    assert cells.share(cells.values == repeated) == pytest.approx(n_repeats / len(whole), abs=0.001)
    assert cells.quantiles(0.1, 0.9) == pytest.approx(np.quantile(whole, [0.1, 0.9]), abs=3000)


def test_a_few_zeros_leave_a_time_a_time():
    seconds = np.append(np.zeros(200, int), 1_650_000_000 + 7 * np.arange(100_000))
    assert measurements(pl.DataFrame({"updated_at": seconds})) == []


def test_skip_keeps_the_other_defaults_and_its_columns_predict(engine):
    frame = with_cells(related().with_columns(shop_id=INDEX % 9), 0, a=2.0, b=-1.0, c=-1.0)
    result = engine.frame(frame).outliers.outforest(skip=["b", cs.starts_with("c")])
    scores, outliers = engine.collect_all(result.scores, result.outliers)
    assert scores.columns == ["a", "d", "g"]
    assert outliers.row(0)[:2] == (0, "a")
    assert result.skipped.rows() == [
        ("b", "in `skip`"),
        ("c", "in `skip`"),
        ("shop_id", "integer key"),
    ]
    assert po.fit_outforest(frame, cs.float(), skip="a", n_trees=1).columns == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("skip", "error", "words"),
    [
        ("z", ValueError, "`skip` needs 'z'"),
        (3, TypeError, "`skip`"),
        (cs.all(), ValueError, "`skip`"),
    ],
)
def test_a_bad_skip_is_refused(skip, error, words):
    with pytest.raises(error, match=words):
        related().lazy().outliers.outforest(skip=skip)


def with_text(pattern):
    return related(100).select("a", "b", w=pl.Series([pattern.format(i + 1) for i in range(100)]))


@pytest.mark.parametrize(
    "pattern",
    ["{} kg", "USD {}00", "{}°C", "{}.5 °F", "{}mg/dL", "R$ {},50", "{} sq ft", "{} m²", "{} EUR"],
)
def test_numbers_with_units_draw_a_warning(engine, pattern):
    with pytest.warns(UserWarning, match="'w'.*units"):
        po.fit_outforest(engine.frame(with_text(pattern)), n_trees=1, max_train_rows=20)


@pytest.mark.parametrize(
    "pattern", ["A{}", "SKU-{}", "{}th", "{} Mill Road", "room {}", "2{:03} Q1", "{}. Agree"]
)
def test_labels_with_digits_draw_none(pattern):
    with warnings.catch_warnings(action="error"):
        skipped = with_text(pattern).outliers.outforest(n_trees=1).skipped
    assert skipped.rows() == [("w", "nearly unique")]


def test_skip_silences_the_warning():
    with warnings.catch_warnings(action="error"):
        assert po.fit_outforest(with_text("{} kg"), skip="w", n_trees=1).columns == ["a", "b"]
