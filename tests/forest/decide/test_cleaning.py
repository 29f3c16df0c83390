from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.forest.evidence.rules.tables import ledger
from tests.tables import with_cells


def shops(names, n=200):
    return ledger(n).select(*names, shop=pl.format("shop {}", pl.int_range(n)))


def with_totals(frame, label, averaged=()):
    footer = frame.sum().with_columns(shop=pl.lit(label, pl.String))
    return pl.concat([frame, footer.with_columns(pl.col(averaged) / frame.height)])


@pytest.mark.parametrize("label", [None, "Summe"])
@pytest.mark.parametrize("names", [["net"], ["net", "zone"], ["weight", "net", "tax"]])
def test_a_totals_row_is_kept(names, label):
    frame = with_totals(shops(names), label, names[2:])
    assert po.outforest(frame).cleaned[-1].equals(frame[-1])


@pytest.mark.parametrize("label", ["Total", "GRAND TOTAL:", "Sub-total", "shop 200"])
def test_a_caption_alone_keeps_a_total_of_some_rows(label):
    frame = shops(["weight", "net"])
    footer = with_cells(frame[:1], 0, net=frame["net"][:100].sum(), shop=label)
    cleaned = po.outforest(pl.concat([frame, footer])).cleaned
    assert cleaned[-1].equals(footer) == (label != "shop 200")


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(shops(["weight", "net", "zone"]))


@pytest.mark.parametrize(
    ("label", "averaged"), [("Subtotal", ["net", "zone"]), (None, ["zone"]), ("Summe", [])]
)
def test_a_totals_row_is_kept_in_new_data(model, engine, label, averaged):
    new = with_totals(shops(["weight", "net", "zone"])[:100], label, averaged)
    cleaned = engine.collect(model.predict(engine.frame(new)).cleaned)
    assert cleaned[-1].equals(new[-1])


def test_errors_in_the_last_row_are_still_repaired():
    true = shops(["weight", "net"])
    slipped = with_cells(true, 199, net=true[199, "net"] * 100, shop=None)
    assert po.outforest(slipped).cleaned[199, "net"] == pytest.approx(true[199, "net"])
    blanked = with_cells(true, 199, net=99999, weight=99999, shop=None)
    assert po.outforest(blanked).cleaned.row(199) == (None, None, None)


def long_numbers(dtype):
    """`y` has 18 digits, and follows `x`."""
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, 300)
    y = ((x + rng.normal(0, 0.01, 300)) * 1e17).astype(np.int64) + rng.integers(0, 999, 300)
    values = [Decimal(v).scaleb(-dtype.scale) if dtype.is_decimal() else v for v in y.tolist()]
    return pl.DataFrame({"x": x, "y": pl.Series(values, dtype=dtype)})


@pytest.mark.parametrize("dtype", [pl.Int64(), pl.Decimal(38, 0), pl.Decimal(38, 15)])
def test_a_slip_is_not_undone_if_its_digits_would_be_rounded(dtype):
    true = long_numbers(dtype)
    frame = with_cells(true, 3, y=true[3, "y"] * 10)
    result = po.outforest(frame, ["y"])
    assert result.outliers.filter(row=3).select("slip", "repaired").rows() == [("x10", False)]
    assert result.cleaned.equals(frame)
    with pytest.raises(ValueError, match="Float64"):
        po.apply_repairs(frame, result.outliers.filter(row=3))


@pytest.mark.parametrize("dtype", [pl.Int64(), pl.Decimal(38, 15)])
def test_a_rule_writes_no_rounded_value(dtype):
    true = long_numbers(dtype).with_columns(part=pl.col("y").reverse())
    true = true.with_columns(both=pl.col("y") + pl.col("part"), z=pl.col("x").reverse())
    frame = with_cells(true, 3, both=true[3, "both"] * 2)
    result = po.outforest(frame, ["y", "part", "both"])
    assert result.model.rules == ["both = y + part"]
    assert result.outliers.filter(row=3)["col"].to_list() == ["both"]
    assert result.cleaned.equals(frame)


def test_a_long_wrong_value_among_short_ones_is_repaired():
    true = (ledger() * 100).cast(pl.Int64).with_columns(total=pl.col("net") + pl.col("tax"))
    assert po.outforest(with_cells(true, 3, total=2**60 + 1)).cleaned[3].equals(true[3])


@pytest.mark.parametrize("replace", ["probable", "predictions"])
def test_a_cell_that_keeps_its_value_is_not_repaired(replace):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    frame = pl.DataFrame({"x": x, "y": (2 * x + 0.3 * noise).round().astype(int)})
    result = frame.outliers.outforest("y", threshold=0.3, replace=replace, min_probability=0)
    n_changed = (result.cleaned["y"] != frame["y"]).sum()
    assert (result.outliers["suggested"] == result.outliers["observed"]).any()
    assert 0 < n_changed == result.outliers["repaired"].sum()
    assert result.summary()["n_repaired"].item() == n_changed
