"""A fitted model tells apart any two keys, and matches numbers by value across types."""

import math
from datetime import date, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

import polars_outliers as po

LONG = 10**35


def groups_found(fitted, new, tmp_path):
    """Return the fitted key that each new key is taken for, after saving and loading."""
    n = len(fitted)
    values = [1000 * group + step for group in range(n) for step in range(3)]
    reference = pl.DataFrame({"x": values, "key": fitted.gather([v // 1000 for v in values])})
    po.fit_lof1d(reference, "x", 1, by="key").save(tmp_path / "model")
    # A value this far below a group's first scores its distance from it.
    scores = po.load(tmp_path / "model").predict(pl.DataFrame({"key": new}).with_columns(x=-1000))
    return [score and round(score / 1000) - 1 for score in scores["x_lof"]]


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([Decimal(LONG + i) for i in range(3)], dtype=pl.Decimal(38, 0)),
        pl.Series([Decimal(f"0.{LONG + i}") for i in range(3)], dtype=pl.Decimal(38, 36)),
        pl.Series([2**63 - 1, 2**63 - 2, -(2**63)]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        pl.Series([2**127 - 1, 2**127 - 2, -(2**127)], dtype=pl.Int128),
        pl.Series([2**128 - 1, 2**128 - 2, 1], dtype=pl.UInt128),
        pl.Series([0.3, 0.1 + 0.2, math.nan, math.inf, -0.0]),
        pl.Series([0.1, 0.2, 0.3], dtype=pl.Float32),
        pl.Series([True, False]),
        pl.Series(["", "null", "é"]),
        pl.Series(["b", "a", "c"], dtype=pl.Enum(["c", "b", "a"])),
        pl.Series([1_800_000_000_000_000_000 + i for i in range(3)]).cast(pl.Datetime("ns", "UTC")),
        pl.Series([date(1, 1, 1), date(9999, 12, 30), date(9999, 12, 31)]),
        pl.Series([time(1), time(1, 0, 0, 1), time(0)]),
        pl.Series([timedelta(0), timedelta(microseconds=1), timedelta(days=10**6)]),
        pl.Series([b"", b"\xff", b"\xfe"]),
        pl.Series([["a", "b"], ['a", "b'], [], [""], [None], ["null"]]),
        pl.Series([[0.3, 0.0], [0.1 + 0.2, 0.0], [0.0, None]], dtype=pl.Array(pl.Float64, 2)),
        pl.Series([{"*": 1, "b": [2]}, {"*": None, "b": None}, {"*": 1, "b": []}]),
        pl.Series([[1], [2], [3]]).cast(pl.List(pl.Datetime("ns"))),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_near_keys_stay_apart(keys, tmp_path):
    keys, n = keys.extend(keys.clear(1)), len(keys)
    assert groups_found(keys, keys.reverse(), tmp_path) == list(range(n))[::-1]
    assert groups_found(keys[1:], keys, tmp_path) == [None, *range(n - 1)]


def decimals(*texts, scale):
    return pl.Series([Decimal(text) for text in texts], dtype=pl.Decimal(38, scale))


@pytest.mark.parametrize(
    ("fitted", "new", "expected"),
    [
        (pl.Series([2.0**53, 1.0]), pl.Series([2**53 + 1, 2**53, 1]), [None, 0, 1]),
        (
            pl.Series([2**53 + 1, 1]),
            pl.Series([2.0**53, 1.0, 1.5, math.nan]),
            [None, 1, None, None],
        ),
        (pl.Series([0.1, 2.5]), decimals("2.5", "0.1", f"0.1{1:020}", scale=30), [1, 0, None]),
        (decimals("0.1", "2", scale=1), pl.Series([2.0, 0.1, 0.11, 1e300]), [1, 0, None, None]),
        (decimals("0.1", "2", scale=1), decimals("2", "0.1", "0.14", scale=5), [1, 0, None]),
        (decimals("0.1", "2", scale=30), pl.Series([2, 0, 10**18]), [1, None, None]),
        (pl.Series([1, 2]), decimals("2", "1.4", scale=2), [1, None]),
        (pl.Series([None, 2]), pl.Series([2**128 - 1, 2], dtype=pl.UInt128), [None, 1]),
        (pl.Series([None, 0.0]), pl.Series([-0.0, None]), [1, 0]),
        (pl.Series([0.0, 1.0]), pl.Series([True, False]), [1, 0]),
        (pl.Series([None, None], dtype=pl.String)[:1], pl.Series(["a", None]), [None, 0]),
    ],
)
def test_a_key_matches_only_its_equal(fitted, new, expected, tmp_path):
    assert groups_found(fitted, new, tmp_path) == expected


def test_a_nested_key_needs_its_own_type():
    model = po.fit_lof1d(pl.DataFrame({"x": [1, 2], "key": [[1], [1]]}), "x", by="key")
    with pytest.raises(TypeError, match=r"needs List\(Int64\) in 'key'"):
        model.predict(pl.DataFrame({"x": [1], "key": [["1"]]}))
