"""Each guard keeps a cell that would be changed without it."""

from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from benchmarks.tables import real
from polars_outliers._forest.decide import guards
from tests.forest.decide.test_cleaning import long_numbers, shops
from tests.forest.evidence.rules.tables import ledger
from tests.tables import related, with_cells

SIZES = (
    related()
    .select(a=pl.col("a") + 20, b=pl.col("b") * 5 + 70, c=pl.col("c") + 9)
    .select(pl.all().round(2))
)
SLIPPED = with_cells(SIZES[:5], 3, a=SIZES[3, "a"] * 10)
SWAPPED = with_cells(SIZES[:5], 3, a=SIZES[3, "b"], b=SIZES[3, "a"])


@cache
def model():
    return po.fit_outforest(SIZES)


@cache
def ledger_model():
    return po.fit_outforest(ledger())


def toss_up():
    pair = related().select("a", "b")
    return po.outforest(with_cells(pair, 7, a=-0.8, b=0.8), min_probability=0.1, replace="probable")


def subtotal():
    frame = shops(["weight", "net"])
    new = with_cells(frame[:5], 3, net=frame[3, "net"] * 100, shop="Subtotal")
    return po.fit_outforest(frame).predict(new)


def long_slip():
    true = long_numbers(pl.Int64())
    return po.outforest(with_cells(true, 3, y=true[3, "y"] * 10), "y")


def passed_on():
    new = with_cells(ledger(5, 1), 3, tax=10 * ledger(5, 1)[3, "tax"])
    new = new.with_columns(total=pl.col("net") + pl.col("tax"))
    return ledger_model().predict(new, min_probability=0, replace="probable")


def wild():
    """All its predictors have left the data behind, so a prediction does too."""
    return po.fit_outforest(SIZES, "a").predict(
        with_cells(SIZES[:1], 0, b=127.0, c=20.5), min_probability=0, replace="probable"
    )


def on_days(days, factor, **options):
    """Three shops whose sales are multiplied on some days."""
    day, shop = np.tile(np.arange(400), 3), np.repeat(np.arange(3), 400)
    sales = np.random.default_rng(0).normal(1000, 30, 1200) * np.where(days(day, shop), factor, 1)
    frame = pl.DataFrame(
        {"day": pl.Series(day).cast(pl.Date), "shop": shop.astype(str), "sales": sales.round()}
    )
    return po.outforest(frame.cast({"shop": pl.Categorical}), "sales", **options)


def bulk_order():
    rng = np.random.default_rng(0)
    count, price = rng.integers(40, 60, 600), rng.uniform(5, 6, 600).round(2)
    frame = pl.DataFrame({"count": count, "price": price, "due": (count * price).round(2)})
    frame = frame.with_columns(weight=(count * rng.normal(2, 0.02, 600)).round(1))
    return po.fit_outforest(frame).predict(
        with_cells(frame[:1], 0, count=100 * count[0], due=100 * frame[0, "due"])
    )


def new_product():
    frame = SIZES.with_columns(g=related()["g"])
    new = with_cells(frame[:5], 3, a=frame[3, "a"] * 10, g="gold")
    return po.fit_outforest(frame, list("abc")).predict(new)


def later():
    frame = SIZES.with_columns(day=pl.int_range(600).cast(pl.Date))
    new = with_cells(frame[:1], 0, a=26.5).with_columns(day=pl.lit(1200).cast(pl.Date))
    return po.fit_outforest(frame, list("abc")).predict(new)


CASES = {
    "its neighbours in time do the same": lambda: on_days(
        lambda day, shop: (shop == 0) & (abs(day - 100) < 2),
        2.5,
        order_by="day",
        by="shop",
        replace="probable",
    ),
    "its row is consistent": bulk_order,
    "its row has a rare or new label": new_product,
    "other rows of its kind do the same": lambda: on_days(lambda day, _: day == 100, 10),
    "its column may have drifted": later,
    "nothing confirms it": lambda: model().predict(with_cells(SIZES[:5], 3, c=-SIZES[3, "c"])),
    "repairs are off": lambda: model().predict(SLIPPED, replace="no"),
    "another cell may be the wrong one": toss_up,
    "it may be true": lambda: model().predict(SLIPPED, min_probability=1),
    "its row may hold totals": subtotal,
    "the repair has too many digits": long_slip,
    "no better value is known": wild,
    "the repair would break a rule": passed_on,
    "the other half of its swap is kept": lambda: model().predict(SWAPPED, max_n_outliers=1),
}


@pytest.mark.parametrize("reason", CASES)
def test_a_guard_alone_keeps_its_cell(reason, monkeypatch):
    kept = CASES[reason]().outliers.filter(kept_because=reason)
    assert kept.height
    assert not kept["repaired"].any()
    off = [
        g._replace(keeps=lambda _, due: np.zeros_like(due)) if g.reason == reason else g
        for g in guards.GUARDS
    ]
    monkeypatch.setattr(guards, "GUARDS", off)
    assert CASES[reason]().outliers.join(kept, ["row", "col"], "semi")["repaired"].any()


def test_every_reason_is_documented():
    page = (Path(__file__).parents[3] / "docs/outforest.md").read_text()
    assert [guard.reason for guard in guards.GUARDS if f"`{guard.reason}`" not in page] == []


def test_a_swap_with_a_key_is_not_undone_by_half():
    assert model().predict(SWAPPED).cleaned.equals(SIZES[:5])
    assert model().predict(SWAPPED, index="b").cleaned.equals(SWAPPED)


@pytest.mark.parametrize("extra", [pl.lit("sum"), pl.lit(None, pl.String), pl.lit(None, pl.Date)])
def test_a_column_that_says_nothing_does_not_make_totals(extra):
    dirty = with_cells(SIZES, 3, a=SIZES[3, "a"] * 100, c=SIZES[3, "c"] * 1000)
    for find in (model().predict, po.outforest):
        assert find(dirty.with_columns(extra=extra)).cleaned.drop("extra").equals(SIZES)


def test_swapped_columns_do_not_vouch_for_each_other():
    counties = real("midwest")
    is_swapped = pl.int_range(pl.len()) % 15 == 0
    pairs = {"popadults": "percollege", "popdensity": "percasian"}
    new = counties.with_columns(
        pl.when(is_swapped).then(b).otherwise(a).alias(a)
        for pair in pairs.items()
        for a, b in (pair, pair[::-1])
    )
    predictions = po.fit_outforest(counties).predict(new).predictions
    assert predictions.select(pl.col("^perc.*$").abs().max()).max_horizontal().item() < 200


def test_no_score_depends_on_the_threshold():
    new = ledger(80, 1).outliers.generate(0.05, seed=0)
    new[3, "total"] += 0.05
    low, *others = (ledger_model().predict(new, threshold=t).scores for t in (0.5, 3, 1000))
    assert all(low.equals(scores) for scores in others)
