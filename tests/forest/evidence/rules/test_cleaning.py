from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.forest.evidence.rules.tables import ledger, money, prices, visits
from tests.tables import flags, with_cells

IMBALANCE = (pl.col("total") - pl.col("net") - pl.col("tax")).abs()


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(ledger())


def in_row(result, row):
    return result.outliers.filter(row=row)


def test_rules_are_listed_and_saved(model, tmp_path):
    assert model.rules == ["total = net + tax"]
    model.save(tmp_path / "model")
    loaded, new = po.load(tmp_path / "model"), with_cells(ledger(50, 1), 3, total=1.0)
    assert loaded.rules == model.rules
    assert loaded.predict(new).outliers.equals(model.predict(new).outliers)


def test_the_classic_method_has_no_rules():
    assert po.fit_outforest(ledger(), method="classic").rules == []


@pytest.mark.parametrize("threshold", [None, 10])
def test_a_small_break_flags_the_candidates_and_changes_none(model, threshold):
    new = ledger(50, 1)
    new[3, "total"] += 0.05
    result = model.predict(new, threshold=threshold)
    found = in_row(result, 3)
    assert set(found["col"]) == {"net", "tax", "total"}
    assert found["probability"].sum() == pytest.approx(1, abs=0.05)
    assert found["score"].equals((found["observed"] - found["predicted"]) / found["rmse"])
    assert result.cleaned[3].equals(new[3])
    assert new.row(3) in result.split()[1].rows()


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Decimal(12, 2)])
@pytest.mark.parametrize(("name", "error"), [("net", 300), ("tax", 90), ("total", -250)])
def test_a_clear_break_gets_its_exact_repair(model, name, error, dtype):
    true = ledger(50, 1)
    new = with_cells(true, 3, **{name: true[3, name] + error})
    true, new = (
        f.with_columns(
            pl.col("net", "tax", "total").cast(pl.String).cast(pl.Float64).round(2).cast(dtype)
        )
        for f in (true, new)
    )
    assert model.predict(new).cleaned.equals(new)  # one rule is one witness
    result = model.predict(new, replace="probable")
    assert in_row(result, 3)["col"].to_list() == [name]
    assert result.cleaned.equals(true)


def test_a_slip_is_named_and_undone(model):
    true = ledger(50, 1)
    result = model.predict(with_cells(true, 3, tax=true[3, "tax"] * 10))
    assert in_row(result, 3).select("col", "slip").rows() == [("tax", "x10")]
    assert Decimal(str(result.cleaned[3, "tax"])) == Decimal(str(true[3, "tax"]))


def test_two_rules_that_share_a_column_settle_a_small_break():
    true = ledger().with_columns(
        due=(pl.col("total") - pl.col("zone").round(2)).round(2), zone=pl.col("zone").round(2)
    )
    result = po.outforest(with_cells(true, 3, total=true[3, "total"] + 1), replace="probable")
    assert in_row(result, 3)["col"].to_list() == ["total"]
    assert result.cleaned[3].equals(true[3])


def test_a_value_that_two_broken_rules_demand_is_sure():
    rng = np.random.default_rng(0)
    true = pl.DataFrame({name: money(rng, 600) for name in "abc"}).with_columns(
        with_b=(pl.col("a") + pl.col("b")).round(2), with_c=(pl.col("a") + pl.col("c")).round(2)
    )
    assert po.outforest(with_cells(true, 3, a=true[3, "a"] + 1)).cleaned.equals(true)


def test_a_count_is_not_blamed_for_a_fraction():
    rng = np.random.default_rng(0)
    count, price = rng.integers(1, 10, 500), money(rng, 500, 3)
    frame = pl.DataFrame({"count": count, "price": price, "amount": (count * price).round(2)})
    result = po.outforest(with_cells(frame, 3, amount=frame[3, "amount"] + 1.03))
    assert "amount" in in_row(result, 3)["col"]
    assert "count" not in in_row(result, 3).filter(pl.col("probability") > 0.1)["col"]


def test_cleaning_never_breaks_a_rule_that_the_row_kept(model):
    new = ledger(50, 1)
    new = with_cells(new, 5, tax=10 * new[5, "tax"]).with_columns(
        total=pl.col("net") + pl.col("tax")
    )
    result = model.predict(new, min_probability=0)
    assert len(in_row(result, 5))
    assert result.cleaned.select(IMBALANCE.max()).item() < 1e-6
    assert model.predict(new, replace="predictions").cleaned.select(IMBALANCE.max()).item() > 0.01


def test_a_converted_copy_does_not_vouch_for_its_source():
    true = ledger().drop("total", "zone", "tax")
    wrong = with_cells(true, 3, net=true[3, "net"] + 400).with_columns(cents=pl.col("net") * 100)
    wrong = wrong.with_columns(volume=pl.col("weight") + np.random.default_rng(1).normal(0, 1, 600))
    result = po.outforest(wrong, replace="probable")
    assert set(in_row(result, 3)["col"]) == {"net", "cents"}
    assert result.cleaned[3, "net"] == pytest.approx(true[3, "net"], abs=60)
    assert result.cleaned[3, "cents"] == pytest.approx(100 * result.cleaned[3, "net"])


def test_a_kind_of_row_that_breaks_the_rule_is_not_overwritten():
    is_void = pl.int_range(600) % 100 == 0
    frame = ledger().with_columns(
        total=pl.when(is_void).then("tax").otherwise("total"),
        state=pl.when(is_void).then(pl.lit("waived")).otherwise(pl.lit("paid")),
    )
    result = po.outforest(frame)
    assert result.model.rules == ["total = net + tax"]
    assert set(result.outliers["row"]) >= set(range(0, 600, 100))
    assert result.cleaned.equals(frame)


def test_a_few_discounts_are_flagged_and_kept():
    rng = np.random.default_rng(0)
    item, count = rng.integers(0, 30, 900), rng.integers(1, 10, 900)
    price, is_discounted = money(rng, 30, 3)[item], np.arange(900) % 50 == 0
    amount = (count * price * np.where(is_discounted, 0.9, 1)).round(2)
    frame = pl.DataFrame({"item_id": item, "count": count, "price": price, "amount": amount})
    result = po.outforest(frame)
    assert "amount = count * price" in result.model.rules
    assert set(result.outliers["row"]) >= set(range(0, 900, 50))
    assert result.cleaned.equals(frame)


def test_columns_that_are_only_usually_equal_do_not_outvote_each_other():
    rng = np.random.default_rng(0)
    first, moved = rng.integers(1, 900, (2, 1000))
    third = np.where(np.arange(1000) % 50 == 0, moved, first)
    frame = ledger(1000, 1).with_columns(a=first, b=first, c=third)
    result = po.outforest(frame)
    assert "b = a" in result.model.rules
    assert set(result.outliers["row"]) >= set(range(0, 1000, 50))
    assert result.cleaned.equals(frame)


def test_a_null_neither_keeps_nor_breaks_a_rule(model):
    assert in_row(model.predict(with_cells(ledger(50, 1), 3, tax=None)), 3).is_empty()


def test_a_row_is_judged_alike_in_any_batch(model, engine):
    new = ledger(60, 1).outliers.generate(0.1, seed=0)
    whole = model.predict(new).outliers.sort("row", "col")
    parts = [
        engine.collect(model.predict(engine.frame(new[start : start + 20])).outliers).with_columns(
            pl.col("row") + start
        )
        for start in (0, 20, 40)
    ]
    assert pl.concat(parts).sort("row", "col").equals(whole)


def test_explain_names_the_rule(model):
    true = ledger(50, 1)
    result = model.predict(with_cells(true, 3, net=round(true[3, "net"] + 300, 2)))
    line = result.explain().filter(row=3).row(0, named=True)
    assert "total = net + tax" in line["sentence"]
    assert (line["low"], line["high"]) == (true[3, "net"], true[3, "net"])
    assert line["drivers"] == ["total", "tax"]


def test_swapped_bounds_are_swapped_back():
    true = prices(50, 1)
    new = with_cells(true, 3, low=true[3, "high"], high=true[3, "low"])
    result = po.fit_outforest(prices()).predict(new)
    assert set(in_row(result, 3)["slip"]) == {"swapped with low", "swapped with high"}
    assert result.cleaned[3].equals(true[3])


def test_a_bound_that_is_just_crossed_is_flagged_and_kept():
    new = with_cells(prices(50, 1), 3, low=199.0, close=200.1, high=200.0)
    result = po.fit_outforest(prices()).predict(new)
    assert flags(in_row(result, 3)) == {(3, "close"), (3, "high")}
    assert result.cleaned[3].equals(new[3])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String])
def test_a_value_that_is_constant_within_a_key_is_restored(dtype):
    key = pl.col("patient_id") if dtype == pl.Int64 else pl.format("P{}", "patient_id")
    true = visits().with_columns(patient_id=key)
    result = po.outforest(with_cells(true, 7, born=true[7, "born"] + 2.2), replace="probable")
    assert result.model.rules == ["born is constant within patient_id"]
    assert result.cleaned.equals(true)


def test_new_rows_of_a_known_key_are_flagged_but_may_have_changed():
    model, true = po.fit_outforest(visits()), visits()[7]
    changed, slipped = (
        with_cells(true, 0, born=b) for b in (true[0, "born"] + 2, true[0, "born"] * 10)
    )
    new = pl.concat([changed, slipped, with_cells(changed, 0, patient_id=1081)])
    result = model.predict(new)
    found = result.outliers.sort("row").select("row", "suggested", "repaired")
    assert found.rows() == [(0, true[0, "born"], False), (1, true[0, "born"], True)]


def test_values_that_change_within_many_keys_make_no_rule():
    is_later = (pl.int_range(400) % 5 > 2) & (pl.col("patient_id") % 10 == 0)
    assert po.fit_outforest(visits().with_columns(pl.col("born") + 20 * is_later)).rules == []


def test_a_pupil_who_moved_is_not_put_back_by_a_second_rule():
    rng = np.random.default_rng(0)
    school, district_of = rng.integers(0, 60, 2000), rng.integers(20, 90, 60)
    has_moved = np.arange(2000) % 100 == 0
    before = np.where(has_moved, rng.integers(20, 90, 2000), district_of[school])
    frame = pl.DataFrame({"school_id": school, "before": before, "after": district_of[school]})
    result = po.outforest(frame := frame.with_columns(mark=rng.uniform(1, 6, 2000)))
    assert result.model.rules == ["after = before", "before is constant within school_id"]
    assert result.outliers.height >= 15
    assert result.cleaned.equals(frame)


def test_a_small_code_is_no_slip_of_each_value_that_rounds_to_it():
    first = np.random.default_rng(0).integers(1, 100, (2, 1000))
    second = np.where(np.arange(1000) % 50 == 0, first[1], first[0])
    frame = with_cells(pl.DataFrame({"a": first[0], "b": second}), 1, a=58, b=1)
    assert po.outforest(frame).cleaned[1].equals(frame[1])


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Date])
@pytest.mark.parametrize("start", [300, 570])
def test_a_stretch_with_another_formula_is_not_overwritten(dtype, start):
    def table(n):
        row = pl.int_range(n)
        other = (pl.col("total") + pl.when(row % 2 == 0).then(90).otherwise(-90)).round(2)
        is_other = row.is_between(start, start + 29) | (row >= 600)
        return ledger(n).with_columns(
            order_no=row.cast(dtype), total=pl.when(is_other).then(other).otherwise("total")
        )

    true = table(600)
    result = po.outforest(with_cells(true, 3, tax=true[3, "tax"] * 10))
    assert result.model.rules == ["total = net + tax"]
    assert result.cleaned[start:][:30].equals(true[start:][:30])
    assert result.cleaned[3, "tax"] == true[3, "tax"]
    # Only a stretch that lasts to the end may go on.
    later = result.model.predict(table(700)[600:], replace="probable")
    assert later.outliers["repaired"].any() == (start == 300)


def test_a_slip_that_lost_a_cent_is_told_from_a_discount():
    is_discounted = pl.int_range(600) % 50 == 0
    true = ledger().with_columns((pl.col("total") - 20 * is_discounted).round(2))
    result = po.outforest(with_cells(true, 3, total=round(true[3, "total"] / 10, 2)))
    assert result.cleaned.equals(true)
