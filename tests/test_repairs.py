import io
from datetime import date, datetime, time
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import OTHER_TYPES, POLARS, counting, text_repairs

FRAME = pl.DataFrame({"id": ["a", "b", "c"], "x": [1.5, 2.5, 3.5], "n": [1, 2, 3]})
READERS = [{}, {"infer_schema": False}, {"try_parse_dates": True}]


def repair(**changes):
    return pl.DataFrame(
        {"id": "b", "row": 1, "col": "x", "observed": 2.5, "suggested": 9.0} | changes
    )


def through_csv(frame, **options):
    return pl.read_csv(io.StringIO(frame.write_csv()), **options)


def test_by_key_in_any_order_and_by_row(engine):
    repairs = pl.concat(
        [
            repair(),
            repair(col="n", observed=2.0),
            repair(id="a", row=0, observed=1.5, suggested=None),
        ]
    )
    expected = FRAME.with_columns(x=pl.Series([None, 9, 3.5], dtype=float), n=pl.Series([1, 9, 3]))
    by_key = engine.frame(FRAME.reverse()).outliers.apply_repairs(repairs.lazy(), index="id")
    assert_frame_equal(engine.collect(by_key), expected.reverse())
    assert_frame_equal(engine.collect(po.apply_repairs(engine.frame(FRAME), repairs)), expected)
    assert FRAME["x"].to_list() == [1.5, 2.5, 3.5]


def test_no_repairs_and_only_nulls_survive_csv(engine):
    frame = engine.frame(FRAME)
    assert engine.collect(po.apply_repairs(frame, through_csv(repair().clear()))).equals(FRAME)
    nulled = po.apply_repairs(frame, through_csv(repair(suggested=None)), index="id")
    assert engine.collect(nulled)["x"].to_list() == [1.5, None, 3.5]


@pytest.mark.parametrize("reader", READERS, ids=str)
@pytest.mark.parametrize(
    "keys",
    [
        pl.Series(["007", "010", "100"]),
        pl.Series(["1.10", "1.20", "x"]),
        pl.Series(["true", "false", ""]),
        pl.Series(["2024-01-01", "2024-01-02", "x"], dtype=pl.Categorical),
        pl.Series(["u", "v", "w"], dtype=pl.Enum(["w", "v", "u"])),
        pl.Series([None, "v", "w"]),
        pl.Series([None, 1, 2]),
        pl.Series([True, False, None]),
        pl.Series([2**64 - 1, 2**64 - 2, 0], dtype=pl.UInt64),
        pl.Series([0.1, 0.2, 0.3], dtype=pl.Float32),
        pl.Series([Decimal("1.10"), Decimal("1.11"), Decimal(2)]),
        pl.Series([date(2024, 1, day) for day in (1, 2, 3)]),
        pl.Series([time(1, 2, 3), time(1, 2, 3, 4), time(0)]),
        pl.Series([datetime(2024, 1, 1, hour) for hour in (0, 1, 2)]).cast(pl.Datetime("ms")),
        pl.Series([1, 2, 3]).cast(pl.Datetime("us", "Europe/Zurich")),
    ],
    ids=lambda keys: f"{keys.dtype} {keys[0]}",
)
def test_keys_of_any_type_come_back_from_csv(keys, reader, engine):
    if keys.dtype == pl.UInt64 and "infer_schema" not in reader and POLARS < (1, 42):
        pytest.skip("this Polars cannot read so wide an integer without its type")
    frame = FRAME.with_columns(id=keys)
    repairs = through_csv(repair(observed=1.5).with_columns(id=keys[:1]), **reader)
    repaired = po.apply_repairs(engine.frame(frame.reverse()), repairs, index="id")
    assert engine.collect(repaired)["x"].to_list() == [3.5, 2.5, 9.0]


@pytest.mark.parametrize(
    ("frame", "repairs", "message"),
    [
        (FRAME.with_columns(id=pl.lit("b")), repair(), "not unique: several rows have id = 'b'"),
        (FRAME, repair(id="z"), "id = 'z' is not in the frame"),
        (FRAME.with_columns(id=pl.Series([0, None, 1])), repair(), "id = 'b' is not in the frame"),
        (FRAME, repair(observed=2.0), "'x' at id = 'b': it has changed, and holds 2.5 where 2.0"),
        (FRAME.with_columns(x=pl.lit(None, float)), repair(), "holds null"),
        (FRAME, pl.concat([repair(), repair(suggested=1.0)]), "more than once"),
        (FRAME, repair(col="gone"), "'gone'"),
        (FRAME, repair(col="id"), "is in `index`"),
        (FRAME, repair().drop("suggested"), "`repairs` needs 'suggested'"),
        (FRAME, repair(suggested="9,5"), "'9,5' is not a number"),
        (FRAME, repair(suggested=2**53 + 1), "Float64 cannot hold"),
        (FRAME, repair(suggested="1e999999999"), "Float64 cannot hold"),
        (FRAME, repair(col="n", observed=2, suggested=2.5), "Int64 cannot hold 2.5"),
        (FRAME, repair(col="n", observed=2, suggested=np.inf), "Int64 cannot hold inf"),
        (FRAME, repair(col="n", observed=2, suggested=2.0**53), "may have been rounded"),
        (FRAME.cast({"n": pl.UInt8}), repair(col="n", observed=2, suggested=256), "UInt8 cannot"),
        (FRAME.cast({"x": pl.Float32}), repair(suggested=1e39), "Float32 cannot hold"),
        (FRAME.cast({"x": pl.Decimal(4, 1)}), repair(suggested=1.25), "cannot hold 1.25"),
        (FRAME.with_columns(x=2**53 + 1), repair(observed=2.0**53), "which a Float64 cannot"),
        (FRAME.with_columns(id=pl.Series(["7", "07", "8"])), repair(id=7), "several rows.*as text"),
    ],
)
def test_what_cannot_be_applied_exactly_is_refused(engine, frame, repairs, message):
    with pytest.raises(ValueError, match=message):
        engine.collect(po.apply_repairs(engine.frame(frame), repairs, index="id"))


@pytest.mark.parametrize("row", [-1, 3, None, 0.5])
def test_a_row_that_is_not_there(row):
    with pytest.raises(ValueError, match="not in the frame"):
        po.apply_repairs(FRAME, repair(row=row))


def test_text_carries_what_a_float_cannot():
    frame = FRAME.with_columns(x=2**60 + 1)
    repairs = repair(observed=str(2**60 + 1), suggested=str(2**60 + 3))
    assert po.apply_repairs(frame, repairs)[1, "x"] == 2**60 + 3


VALUES = {
    pl.Float32: st.floats(width=32, allow_nan=False),
    pl.Float64: st.floats(allow_nan=False),
    pl.Int64: st.integers(1 - 2**53, 2**53 - 1),
    pl.Decimal(15, 2): st.decimals(-(10**12), 10**12, places=2),
    pl.Decimal(38, 18): st.decimals(-(10**6), 10**6, places=6),
}


@given(st.sampled_from(list(VALUES)), st.sampled_from(READERS), st.data())
def test_values_survive_csv_exactly(dtype, reader, data):
    old, new = (pl.Series([data.draw(VALUES[dtype])], dtype=dtype) for _ in range(2))
    repairs = repair(row=0, observed=old.cast(pl.Float64), suggested=float(new[0]))
    repaired = po.apply_repairs(pl.DataFrame({"x": old}), through_csv(repairs, **reader))
    assert_frame_equal(repaired, pl.DataFrame({"x": new}), check_exact=True)


def test_any_column_name(engine):
    frame = pl.DataFrame(
        dict(zip(["*", "^a$", "", "row", "0"], [*FRAME, *FRAME[:, 1:]], strict=True))
    )
    repairs = repair(col="^a$", **{"*": "b"})
    for index in ("*", None):
        repaired = engine.collect(po.apply_repairs(engine.frame(frame), repairs, index=index))
        assert repaired.columns == frame.columns
        assert repaired.row(1) == ("b", 9.0, 2, 2.5, 2)


def test_a_lazy_frame_is_read_only_when_collected():
    lazy, reads = counting(FRAME)
    repaired = po.apply_repairs(lazy, repair(), index="id")
    assert not reads
    assert repaired.filter(x=9).collect().rows() == [("b", 9.0, 2)]


def written(**changes):
    """Return a line as `outliers` has it for a repaired cell, but for the changes."""
    line = {"suggested": 0.25, "replacement": 0.25, "repaired": True, "kept_because": None}
    return repair(**line | {"slip": "x10"} | changes)


KEPT = {"replacement": 2.5, "repaired": False, "kept_because": "it may be true"}


@pytest.mark.parametrize("absent", [[], ["kept_because"], ["repaired"]], ids=str)
@pytest.mark.parametrize(
    "line",
    [
        written(replacement=7.0),
        written(replacement=None),
        written(replacement=2.5),
        written(slip=None, replacement=7.0),
        written(slip="placeholder", suggested=None, replacement=7.0),
        written(**KEPT | {"replacement": 7.0}),
        written(suggested_text="7"),
    ],
)
def test_an_edit_of_another_column_is_refused(line, absent):
    with pytest.raises(ValueError, match=r"only `suggested` is written|is not read"):
        po.apply_repairs(FRAME, through_csv(line.drop(absent)))


@pytest.mark.parametrize("absent", [[], ["kept_because"], ["replacement"]], ids=str)
@pytest.mark.parametrize("line", [written(repaired=False), written(**KEPT | {"repaired": True})])
def test_an_edit_of_repaired_is_refused(line, absent):
    with pytest.raises(ValueError, match="only `suggested` is written"):
        po.apply_repairs(FRAME, through_csv(line.drop(absent)))


@pytest.mark.parametrize(
    "changes",
    [
        {},
        KEPT,
        {"slip": "sign", "replacement": -2.5},
        {"slip": "placeholder", "replacement": None},
        {"slip": "swapped with n", "replacement": 2.0},
        {"slip": None, "replacement": 7.0},
    ],
    ids=str,
)
def test_an_edit_of_suggested_is_written(changes):
    assert po.apply_repairs(FRAME, written(suggested=7.0, **changes))[1, "x"] == 7


def test_decisions_are_not_passed_over():
    with pytest.raises(ValueError, match="apply_review"):
        po.apply_repairs(FRAME, repair(decision="Keep"))


def test_a_swap_is_applied_whole(engine):
    frame = engine.frame(FRAME.with_columns(x=pl.Series([1.5, 7.25, 3.5])))
    x = repair(observed=7.25, suggested=2.0, slip="swapped with n")
    n = repair(col="n", observed=2.0, suggested=7.0, slip="swapped with x")
    assert engine.collect(po.apply_repairs(frame, pl.concat([x, n]))).row(1) == ("b", 2, 7)
    for lines in (x, n, pl.concat([x, n.with_columns(suggested=2.0)])):
        with pytest.raises(ValueError, match="half a swap"):
            engine.collect(po.apply_repairs(frame, lines, index="id"))


@pytest.mark.parametrize("reader", READERS, ids=str)
def test_fifteen_digits_and_cleared_lines_from_a_spreadsheet(reader):
    text = (
        b"row,col,observed,suggested,repaired\r\n,,,,\r\n0,x,0.666666666666666,1E-05,TRUE\r\n,,,,"
    )
    frame = pl.DataFrame({"x": [2 / 3]})
    assert po.apply_repairs(frame, pl.read_csv(text, **reader)).item() == 1e-5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"row;col;observed;suggested\n0;x;1.5;2", "`separator`"),
        (b"row,col,observed,suggested,slip\r0,x,1.5,2,", "`eol_char`"),
        (b"row,col,observed,suggested\n0,x,1.51,2", "spreadsheet rounded"),
        (b"row,col,observed,suggested\n0,,1.5,2", "row = 0 has no `col`"),
    ],
)
def test_other_damage_is_named(text, message):
    with pytest.raises(ValueError, match=message):
        po.apply_repairs(FRAME, pl.read_csv(text))


@pytest.mark.parametrize(
    "spelling",
    [
        "%-m/%-d/%Y %-H:%M",
        "%d.%m.%Y %H:%M:%S",
        "%m/%d/%y %I:%M %p",
        "%Y/%m/%d %H:%M",
        "%d-%b-%y %R",
    ],
)
@pytest.mark.parametrize("dtype", [pl.Date, pl.Datetime("ms")], ids=str)
def test_dates_as_a_spreadsheet_spells_them(spelling, dtype):
    keys = pl.Series([datetime(2024, 1, day, 15) for day in (4, 5, 6)]).cast(dtype)
    text = keys.cast(pl.Datetime).dt.to_string(spelling)[1]
    assert po.apply_repairs(FRAME.with_columns(id=keys), repair(id=text), index="id")[1, "x"] == 9


def test_a_date_that_fits_either_way_is_not_guessed():
    frame = FRAME.with_columns(id=pl.Series([date(2024, 1, 2), date(2024, 2, 1), date(2024, 3, 1)]))
    with pytest.raises(ValueError, match="'1/2/2024' in 'id' may be 2024-02-01 or 2024-01-02"):
        po.apply_repairs(frame, repair(id="1/2/2024"), index="id")


def test_text_booleans_and_dates_keep_their_types(engine):
    repaired = po.apply_repairs(engine.frame(OTHER_TYPES), through_csv(text_repairs()))
    assert_frame_equal(engine.collect(repaired), OTHER_TYPES[[1, 1]])


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("text", {"suggested_text": 501}, "`suggested_text` is Int32; give it as text"),
        ("text", {"observed_text": "501"}, "holds ' 501' where '501'"),
        ("level", {"suggested_text": "top"}, "Enum cannot hold 'top'"),
        ("flag", {"suggested_text": "maybe"}, "Boolean cannot hold"),
        ("flag", {"suggested": 0.0}, "`suggested` is not read"),
        ("day", {"suggested_text": "05/01/24"}, "not a date in the form 2024-12-31$"),
        ("day", {"suggested_text": "2024-01-05 12:00"}, "not a date"),
        ("zoned", {"suggested_text": "2024-01-05 12:00:00"}, r"23:59:00\+01:00"),
    ],
)
def test_text_that_does_not_fit_is_refused(name, changes, message):
    line = (
        text_repairs().filter(col=name).with_columns(pl.lit(v).alias(k) for k, v in changes.items())
    )
    with pytest.raises(ValueError, match=message):
        po.apply_repairs(OTHER_TYPES, line)


def test_plain_repairs_take_few_queries(monkeypatch):
    """Each query costs about 0.1 ms, however few the lines are."""
    lines = pl.concat([written(), written(col="n", observed=2.0, suggested=7.0, replacement=7.0)])
    queries, lazy = [], pl.DataFrame.lazy
    monkeypatch.setattr(pl.DataFrame, "lazy", lambda frame: queries.append(1) or lazy(frame))
    assert po.apply_repairs(FRAME, lines, index="id").row(1) == ("b", 0.25, 7)
    assert 0 < len(queries) <= 12


@pytest.mark.parametrize(("dtype", "value"), [(pl.Int64, "1e15"), (pl.Decimal(38, 18), "0.3")])
def test_a_float32_stands_for_its_shortest_decimal(dtype, value):
    frame = pl.DataFrame({"x": pl.Series([1, 2]).cast(dtype)})
    suggested = pl.Series([float(value)], dtype=pl.Float32)
    lines = pl.DataFrame({"row": [1], "col": "x", "observed": 2.0, "suggested": suggested})
    assert po.apply_repairs(frame, lines)[1, "x"] == Decimal(value)
