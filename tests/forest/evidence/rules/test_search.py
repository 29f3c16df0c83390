import numpy as np
import polars as pl
import pytest

from tests.forest.evidence.rules.tables import ledger, money, prices, search, texts

N = 800


def equations():
    rng = np.random.default_rng(0)
    net, tax, count = money(rng, N), money(rng, N, 3), rng.integers(1, 10, N)
    fee = money(rng, N, 2) * (rng.random(N) < 0.15)
    celsius, kg, m = rng.normal(12, 8, N), rng.normal(75, 12, N).round(1), rng.normal(1.7, 0.1, N)
    parts = {name: money(rng, N, 3) for name in "abcdef"}
    shares = rng.dirichlet([3, 3, 3], N).T.round(3)
    return {
        "total = net + tax": {"net": net, "tax": tax, "total": (net + tax).round(2)},
        "total = a + b + c + d + e + f": {**parts, "total": sum(parts.values()).round(2)},
        "total = net + tax + fee": {"net": net, "tax": tax, "fee": fee, "total": net + tax + fee},
        "due = net + tax - paid": {"net": net, "tax": tax, "paid": kg, "due": net + tax - kg},
        "a + b + c = 1": dict(zip("abc", shares, strict=True)),
        "mark = 0.3 * a + 0.7 * b": {"a": kg, "b": tax, "mark": (0.3 * kg + 0.7 * tax).round(1)},
        "amount = count * price": {"count": count, "price": tax, "amount": (count * tax).round(2)},
        "tax = net * rate / 100": {"net": net, "tax": tax, "rate": (100 * tax / net).round(2)},
        "kg = m^2 * bmi": {"kg": kg, "m": m, "bmi": (kg / m**2).round(1)},
        "f = 1.8 * c + 32": {"c": celsius.round(), "f": (1.8 * celsius + 32).round()},
        "lb = kg / 0.45359237": {"kg": kg, "lb": (kg * 2.20462).round(1)},
        "eur = 0.9237 * usd": {"usd": net, "eur": (0.9237 * net).round(2)},
    }


def with_noise(columns, n_more=3, seed=1):
    rng = np.random.default_rng(seed)
    more = {f"x{i}": rng.normal(50, 10, N).round(2) for i in range(n_more)}
    return pl.DataFrame(columns | more)


def with_nulls(frame):
    rng = np.random.default_rng(2)
    return frame.select(
        pl.when(pl.Series(rng.random(N) > 0.08)).then(c).alias(c) for c in frame.columns
    )


SPOILERS = {
    "clean": lambda frame: frame,
    "float32": lambda frame: frame.cast(pl.Float32),
    "nulls": with_nulls,
    "4% wrong": lambda frame: frame.outliers.generate(dict.fromkeys(frame.columns, 0.04), seed=0),
}


@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
@pytest.mark.parametrize(("text", "columns"), equations().items(), ids=equations())
def test_an_equation_is_found_and_nothing_else(text, columns, spoil):
    assert texts(spoil(with_noise(columns))) == [text]


def test_an_equation_among_distant_columns_of_a_wide_table():
    frame = with_noise({}, 300).with_columns(total=pl.col("x7") + pl.col("x150") + pl.col("x290"))
    assert texts(frame) == ["total = x7 + x150 + x290"]


def test_a_part_that_is_nearly_always_zero():
    frame = ledger(3000).with_columns(fee=(pl.int_range(3000) % 500 == 0) * pl.col("zone").round(2))
    frame = frame.with_columns(pl.col("total") + pl.col("fee"))
    assert texts(frame) == ["total = net + tax + fee"]


def test_counts_are_exact_though_their_weighted_sum_is_rounded():
    a, b = np.random.default_rng(0).poisson(20, (2, N))
    frame = pl.DataFrame({"a": a, "b": b, "index": (12.5 * a + 30 * b).round()})
    (rule,) = search(frame).rules
    assert rule.relation.rounding.tolist() == [0.5, 0, 0]


def test_a_factor_that_is_zero_or_one():
    frame = ledger().select("net", is_paid=pl.int_range(600) % 4 == 0)
    frame = frame.with_columns(paid=pl.col("net") * pl.col("is_paid"))
    assert texts(frame) == ["paid = net * is_paid"]


def test_a_null_part_counts_as_zero_where_the_rows_say_so():
    is_given = pl.int_range(600) % 3 == 0
    frame = ledger().with_columns(tip=pl.when(is_given).then(pl.col("zone").round(1)))
    frame = frame.with_columns(pl.col("total") + pl.col("tip").fill_null(0)).drop("zone")
    (rule,) = search(frame).rules
    assert rule.text == "total = net + tax + tip"
    assert rule.check(frame.select(rule.columns).to_numpy().T)[0].all()


def test_rules_that_follow_from_others_are_left_out():
    frame = ledger().with_columns(cents=pl.col("total") * 100, thousands=pl.col("total") / 1000)
    assert len(texts(frame)) == 3


def test_the_order_of_the_rows_plays_no_part():
    frame = SPOILERS["4% wrong"](with_noise(equations()["eur = 0.9237 * usd"]))
    first, second = (
        search(f).rules[0] for f in (frame, frame.sample(fraction=1, shuffle=True, seed=0))
    )
    assert repr(first) == repr(second)


def test_orderings():
    assert set(texts(prices())) == {"low <= close", "close <= high", "low <= high"}


def test_an_ordering_needs_no_telling_names():
    assert set(texts(prices().rename({"low": "a", "close": "b", "high": "c"}))) == {
        "a <= b",
        "b <= c",
        "a <= c",
    }


def no_rules():
    rng = np.random.default_rng(0)
    hidden, price = rng.normal(50, 10, N), money(rng, N)
    trend = np.arange(N) // 80
    return {
        "close fits": {name: (hidden + rng.normal(0, 0.05, N)).round(2) for name in "abc"},
        "close counts": {name: (hidden + rng.normal(0, 1, N)).round() for name in "abc"},
        "ratings": {name: ((hidden + rng.normal(0, 3, N)) / 10).round() for name in "abcdef"},
        "mostly zero": {name: money(rng, N) * (rng.random(N) < 0.03) for name in "abcd"},
        "steps of a trend": {"trend": trend, "is_late": trend > 4, "third": trend // 3},
        "apart anyway": {"age": rng.integers(18, 90, N), "income": 1000 + 100 * price},
        "usually lower": {"a": hidden, "b": hidden + rng.normal(2, 1, N)},
        "discounts": {
            "list": price,
            "paid": price - np.where(rng.random(N) < 0.1, rng.normal(0, 3, N), 0),
        },
        "huge and tiny": {"a": hidden * 1e306, "b": price * 1e-308, "c": np.full(N, np.inf)},
    }


@pytest.mark.parametrize("columns", no_rules().values(), ids=no_rules())
def test_no_rule_is_invented(columns):
    assert texts(pl.DataFrame(columns)) == []


@pytest.mark.parametrize("n_rows", [10, 25, 60])
def test_more_columns_than_rows_invent_nothing(n_rows):
    assert texts(with_noise({}, 80).head(n_rows)) == []


def test_wrong_cells_do_not_excuse_the_near_misses_of_a_close_fit():
    usd = money(np.random.default_rng(0), 3000)
    miss = np.resize([0.014, *[0] * 99, -0.014, *[0] * 99], len(usd))
    frame = pl.DataFrame({"usd": usd, "eur": (0.9237 * usd + miss).round(2)})
    assert "eur = 0.9237 * usd" not in texts(frame) + texts(frame.outliers.generate(0.04, seed=0))
