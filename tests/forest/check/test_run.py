import pickle
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import counting, related

STORED = Path(__file__).parents[2] / "stored"


def batch(n=300, seed=1):
    """Positive columns that follow each other, each at a level of its own, and a key."""
    a, b, c, d = (pl.col(name) for name in "abcd")
    return related(n, seed).with_columns(
        a * 10 + 50,
        b * 10 + 70,
        c * 10 + 60,
        d + 20,
        key=pl.format(f"{seed}-{{}}", pl.int_range(n)),
    )


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(batch(1500, 0))


def failures(verdict):
    return set(verdict.report.filter(~pl.col("ok")).select("col", "check").rows())


A, SOME = pl.col("a"), pl.int_range(pl.len()) % 5 < 3
BREAKAGES = {
    "empty": (lambda f: f.clear(), None, "the batch is empty"),
    "missing_column": (lambda f: f.drop("a"), "a", "'a' is missing"),
    "wrong_type": (lambda f: f.cast({"a": pl.String}), "a", "'a' is String, but held numbers"),
    "repeated_rows": (lambda f: pl.concat([f, f]), None, "100% of rows are repeated"),
    "nulls": (lambda f: f.with_columns(a=pl.when(SOME).then(np.nan).otherwise(A)), "a", "in 60%"),
    "zeros": (lambda f: f.with_columns(a=A * ~SOME), "a", "'a' is zero in 60%"),
    "constant": (lambda f: f.with_columns(g=pl.lit("mid")), "g", "100% of it is 'mid'"),
    "swapped": (lambda f: f.with_columns(a="b", b="a"), "b", "'a' and 'b' look swapped"),
    "new_categories": (lambda f: f.with_columns(pl.col("g").str.to_uppercase()), "g", "'MID'"),
    "unit": (lambda f: f.with_columns(A * 1.6), "a", "'a' is about 1.6 times larger"),
    "out_of_range": (lambda f: f.with_columns(pl.col("d") + 9), "d", "refit"),
    "shuffled": (lambda f: f.with_columns(A.shuffle(0)), "a", "'a' no longer goes with the other"),
    "wrong_cells": (lambda f: f.outliers.generate({"a": 0.6}, 1.5, seed=0), "a", "'a' looks wrong"),
}


@pytest.mark.parametrize("n_rows", [1, 2, 10, 50, 30_000])
def test_good_batches_pass(model, n_rows, engine):
    verdict = model.check(engine.frame(batch(n_rows)))
    assert verdict.ok
    assert " ".join(verdict.report.columns) == "col check expected observed limit ok series"
    assert verdict.report["ok"].all(ignore_nulls=False)
    verdict.raise_if_failed()


@pytest.mark.parametrize("check", BREAKAGES)
def test_each_breakage_is_named_and_no_sound_column_is_blamed(model, check, engine):
    damage, column, words = BREAKAGES[check]
    verdict = model.check(engine.frame(damage(batch())))
    assert not verdict.ok
    assert (column, check) in failures(verdict)
    assert {name for name, why in failures(verdict) if why != "broken_rule"} <= {column, None, "a"}
    assert words in repr(verdict)
    with pytest.raises(po.BatchError) as caught:
        verdict.raise_if_failed()
    error = pickle.loads(pickle.dumps(caught.value))
    assert words in str(error)
    assert error.report.equals(verdict.report)


def test_all_columns_in_another_unit_are_no_swap(model):
    verdict = model.check(batch().with_columns(cs.float() * 100))
    assert {check for _, check in failures(verdict)} >= {"unit", "out_of_range"}
    assert "swapped" not in repr(verdict)
    assert verdict.report.filter(check="unit")["observed"].is_between(90, 110).sum() == 4


def test_a_shuffled_category(model):
    verdict = model.check(batch().with_columns(pl.col("g").shuffle(0)))
    assert "'g' no longer goes with 'd'" in repr(verdict)


def test_a_shuffle_shows_in_small_batches_of_a_column_with_heavy_tails():
    def readings(n, seed, width=1):
        rng = np.random.default_rng(seed)
        level = width * rng.uniform(-1, 1, n)
        return pl.DataFrame({name: 9 + level + 0.02 * rng.standard_t(1.5, n) for name in "abc"})

    model = po.fit_outforest(readings(2000, 0))
    for seed in range(1, 9):
        narrow = readings(80, seed, width=0.2)
        assert model.check(narrow).ok
        assert ("a", "shuffled") in failures(model.check(narrow.with_columns(A.shuffle(seed))))


def test_a_few_wrong_cells_pass_and_many_fail(model):
    assert model.check(batch().outliers.generate(0.02, seed=0)).ok
    assert (None, "wrong_cells") in failures(model.check(batch().outliers.generate(0.12, seed=0)))


def test_a_broken_rule():
    def bills(seed):
        net, tax = np.random.default_rng(seed).integers(100, 9000, (2, 500)) / 100
        return pl.DataFrame({"net": net, "tax": tax, "total": (net + tax).round(2)})

    model, new = po.fit_outforest(bills(0)), bills(1)
    assert model.check(new).ok
    off = new.with_columns(pl.col("total") + (pl.int_range(500) % 5 == 0) * 0.5)
    assert failures(model.check(off)) == {("total", "broken_rule")}
    assert "20% of rows break the rule 'total = net + tax'" in repr(model.check(off))


def test_a_key_seen_once_counts_for_its_rule_as_well_as_against_it():
    rng = np.random.default_rng(0)
    items = pl.DataFrame({"item_id": np.arange(300), "price": rng.integers(100, 900, 300)})
    sales = items[np.r_[np.repeat(np.arange(50), 4), 50:300]].with_columns(x=rng.normal(size=450))
    model, new = po.fit_outforest(sales), sales[200:]
    assert model.rules == ["price is constant within item_id"]
    verdict = model.check(new.with_columns(pl.col("price") + (pl.int_range(250) < 5)))
    assert verdict.report.filter(check="broken_rule")["observed"].item() == 5 / 250
    assert verdict.ok


def test_new_series_pass_unless_their_key_has_a_limit():
    def sites(seed):
        row = pl.int_range(600)
        return batch(600, seed).with_columns(t=row % 100, key=pl.format(f"{seed}-{{}}", row // 100))

    model = po.fit_outforest(sites(0), order_by="t", by="key")
    assert model.check(sites(1)).ok
    limited = model.check(sites(1), limits={("key", "new_categories"): 0.1})
    assert failures(limited) == {("key", "new_categories")}
    renamed = sites(1).with_columns(pl.col("g").str.to_uppercase())
    assert failures(model.check(renamed)) == {("g", "new_categories")}


def test_what_predict_accepts_passes(model):
    other = batch().cast({"a": pl.Float32, "b": pl.Decimal(9, 4), "g": pl.Categorical})
    assert model.check(other.select(*other.columns[::-1], extra=pl.lit([1]))).ok


def test_an_empty_column_is_null_whatever_its_type(model, engine):
    frame = engine.frame(batch().with_columns(a=pl.lit(None, pl.String)))
    assert failures(model.check(frame)) == {("a", "nulls")}
    assert model.check(frame, limits={"nulls": None}).ok
    assert not model.check(engine.frame(pl.DataFrame())).ok
    assert not model.check(engine.frame(pl.DataFrame({"z": [1]}))).ok


def days(seeds):
    """Each day has a level of its own, new order numbers, and now and then a sensor down."""
    for seed in seeds:
        level = np.random.default_rng(seed).uniform(-30, 30)
        yield batch(100, seed).with_columns(
            pl.col("a", "b", "c") + level + 20,
            d=pl.when(seed % 7 > 0).then("d"),
            day=date(2024, 1, 1) + timedelta(seed),
            text_day=pl.lit(str(date(2024, 1, 1) + timedelta(seed))),
            order=pl.format(f"o{seed}-{{}}", pl.int_range(100) // 4),
        )


def test_days_may_differ_as_those_of_the_reference_did():
    model = po.fit_outforest(pl.concat(days(range(30))).lazy(), max_train_rows=2500)
    assert all(model.check(day).ok for day in days(range(30, 45)))
    assert not any(model.check(day.with_columns(A * 1.6)).ok for day in days(range(30, 45)))


def test_repeats_that_come_with_size_are_no_alarm():
    def coarse(n, seed):
        return batch(n, seed).select((pl.col("a", "b", "c") * 5).round())

    model = po.fit_outforest(coarse(20_000, 0).lazy(), max_train_rows=2_000)
    large = coarse(200_000, 1)
    assert large.is_duplicated().mean() > 0.5
    assert model.check(large).ok


def test_a_lazy_batch_is_read_once_and_judged_as_the_eager_one(model):
    frame = batch(400_000)
    lazy, reads = counting(frame)
    assert_frame_equal(model.check(lazy).report, model.check(frame).report, check_exact=True)
    assert sum(reads) == frame.height


def test_limits(model):
    frame = batch().with_columns(pl.when(pl.int_range(300) >= 30).then(cs.by_name("a", "b")))
    assert model.check(frame).ok
    assert failures(model.check(frame, limits={"nulls": 0.05})) == {("a", "nulls"), ("b", "nulls")}
    verdict = model.check(frame, limits={("a", "nulls"): 0.1, "nulls": 0.05})
    assert verdict.report.row(0) == ("b", "nulls", 0.0, 0.1, 0.05, False, None)
    assert failures(verdict) == {("b", "nulls")}
    assert "nulls" not in model.check(frame, limits={"nulls": None}).report["check"]
    assert "only 300 rows" in repr(model.check(frame, limits={"empty": 1000}))
    assert model.check(frame.clear(), limits={"empty": None}).ok


@pytest.mark.parametrize(
    "limits",
    [[], {"null": 1}, {("z", "nulls"): 1}, {"nulls": 20}, {"nulls": "1"}, {("a", "empty"): 1}],
)
def test_bad_limits_are_refused_before_reading(model, limits):
    lazy, reads = counting(batch())
    with pytest.raises((TypeError, ValueError), match="`limits"):
        model.check(lazy, limits=limits)
    assert not reads


def test_names_stay_text():
    names = ["*", "^a$", "", "<b>\n", "position", "hash"]

    def renamed(frame):
        return pl.DataFrame(dict(zip(names, frame, strict=True)))

    model = po.fit_outforest(renamed(batch(600, 0)).lazy())
    assert model.check(renamed(batch()).lazy()).ok
    verdict = model.check(renamed(batch().with_columns(a="b", b="a", d=0)).lazy())
    assert {("*", "swapped"), ("<b>\n", "zeros")} <= failures(verdict)
    assert "&lt;b&gt;" in verdict._repr_html_()
    assert "'<b>\\n'" in repr(verdict)


def test_a_saved_model_gives_the_same_verdict(model, tmp_path):
    model.save(tmp_path / "model")
    assert_frame_equal(
        po.load(tmp_path / "model").check(batch()).report, model.check(batch()).report
    )


def test_classic_models_check_too():
    model = po.outforest(batch(600, 0), method="classic").model
    assert model.check(batch()).ok
    assert ("a", "shuffled") in failures(model.check(batch().with_columns(A.shuffle(0))))


def test_a_series_is_checked_whole():
    def walk(seed):
        level = 100 + 10 * np.sin(np.arange(600) / 20 + seed)
        noise = np.random.default_rng(seed).normal(0, 0.2, (2, 600))
        return pl.DataFrame(
            {"t": np.arange(600) + 600 * seed, "a": level + noise[0], "b": level / 2 + noise[1]}
        )

    model = po.fit_outforest(walk(0), order_by="t")
    assert model.check(walk(1).sample(fraction=1, shuffle=True, seed=0).lazy()).ok
    assert ("t", "missing_column") in failures(model.check(walk(1).drop("t")))
    assert ("a", "shuffled") in failures(model.check(walk(1).with_columns(A.shuffle(0))))
    assert not model.check(walk(1).with_columns(a="b", b="a")).ok
    assert not model.check(walk(1).with_columns(A * 1.6)).ok


@pytest.mark.parametrize("name", ["v1-robust", "v1-classic"])
def test_a_version_1_model_says_what_it_cannot_check(name):
    model, new = po.load(STORED / f"{name}.model"), pl.read_parquet(STORED / "new.parquet")
    verdict = model.check(new, limits={"wrong_cells": 0.5})
    assert verdict.ok
    assert "nulls" in verdict.report.filter(pl.col("ok").is_null())["check"]
    assert "Not run: repeated_rows, nulls" in repr(verdict)
    first = pl.col(model.columns[0])
    for broken in (new.clear(), new.drop(first), new.with_columns(first * 1000)):
        assert not model.check(broken).ok


def test_a_version_2_model_keeps_its_checks_and_takes_no_period():
    model, new = po.load(STORED / "v2-robust.model"), pl.read_parquet(STORED / "new.parquet")
    assert model.check(new).ok
    assert ("a", "constant") in failures(model.check(new.with_columns(A.median())))
    assert (None, "repeated_rows") in failures(model.check(pl.concat([new, new])))
    with pytest.raises(ValueError, match="fitted again"):
        model.check(new, period=(0, 1))
