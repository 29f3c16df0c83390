import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import chisquare, kstest

import polars_outliers as po
from polars_outliers._forest.columns.sampling import Sampler
from polars_outliers._forest.parameters import FitParameters
from tests.tables import counting, related

N = 300_000
RNG = np.random.default_rng(0)
TABLES = {
    "distinct": related(N).with_columns(pl.col("g").cast(pl.Categorical)),
    "small integers": pl.DataFrame({"*": RNG.poisson(2, N), "^a$": RNG.integers(0, 5, N)}),
    "half one row": pl.DataFrame({"x": np.where(np.arange(N) % 2, RNG.random(N), 7.0)}),
    "each ten times": pl.DataFrame({"x": np.repeat(RNG.random(N // 10), 10)}),
    "one row": pl.DataFrame({"x": np.ones(N)}),
}


def draw(frame, size=2000, seed=0):
    fit = FitParameters("robust", None, 3, 1, 1, size, None, seed)
    return Sampler(frame.collect_schema().names(), fit).draw(frame)[0]


def as_multiset(frame):
    return sorted(frame.rows())


@pytest.mark.parametrize("name", TABLES)
def test_the_sample_is_the_same_in_any_order_and_from_a_lazy_frame(name):
    table = TABLES[name]
    expected = as_multiset(draw(table))
    shuffled = table[np.random.default_rng(1).permutation(N)]
    assert len(expected) == 2000
    assert as_multiset(draw(shuffled)) == as_multiset(draw(shuffled.lazy())) == expected


def test_the_codes_of_a_categorical_play_no_part():
    table = TABLES["distinct"].cast({"g": pl.String})
    recoded = table.cast({"g": pl.Enum(["top", "low", "mid"])})
    assert as_multiset(draw(recoded)) == as_multiset(draw(table))


def test_the_seed_draws_other_rows():
    first, second = (draw(TABLES["distinct"], seed=seed)["a"] for seed in (0, 2**64 - 1))
    assert first.is_in(second.implode()).sum() < 60  # 13 by chance


def test_distinct_rows_are_drawn_fairly_and_once():
    sample = draw(TABLES["distinct"])["a"]
    assert sample.is_unique().all()
    assert kstest(sample, TABLES["distinct"]["a"]).pvalue > 0.001


def test_repeated_rows_get_their_share():
    whole, sample = (
        np.bincount(np.minimum(f[:, 0], 5) * 5 + f[:, 1].to_numpy())
        for f in (TABLES["small integers"], draw(TABLES["small integers"]))
    )
    assert chisquare(sample, whole * 2000 / N).pvalue > 0.5
    for seed in range(3):
        half = draw(TABLES["half one row"], seed=seed)["x"]
        assert (half == 7).mean() == pytest.approx(0.5, abs=0.02)
        assert half.n_unique() > 950
    assert draw(TABLES["each ten times"])["x"].n_unique() > 1900


@pytest.mark.parametrize("n_rows", [21_000, 1_000_000])
def test_a_large_sample_of_a_counter_is_full_and_even(n_rows):
    sample = draw(pl.select(x=pl.int_range(n_rows)), 20_000)["x"]
    assert len(sample) == sample.n_unique() == 20_000
    assert kstest(sample / n_rows, "uniform").pvalue > 0.001


def test_a_frame_that_fits_the_sample_is_read_once_and_kept_whole():
    table = related(500)
    lazy, reads = counting(table)
    assert_frame_equal(draw(lazy), table, check_row_order=False)
    assert sum(reads) == 500


def test_a_query_whose_floats_differ_between_passes_still_gives_a_sample():
    rng = np.random.default_rng(0)
    noisy = (
        TABLES["distinct"]
        .lazy()
        .map_batches(lambda rows: rows.with_columns(pl.col("a") + rng.random() * 1e-12))
    )
    assert draw(noisy).height > 1800


@pytest.mark.parametrize("rest", [None, 0.0])
def test_the_few_values_of_a_sparse_column_are_learnt(engine, rest):
    table = related(30_000).with_columns(
        refund=pl.when(pl.int_range(pl.len()) % 1000 == 0).then(pl.col("a") + 50).otherwise(rest)
    )
    sample = draw(engine.frame(table), 500)
    assert (sample.height, (sample["refund"] > 0).sum()) == (500, 30)
    assert "refund" in po.fit_outforest(engine.frame(table), max_train_rows=500).columns


def test_a_usual_value_is_known_among_thousands_of_scarce_ones():
    row = pl.int_range(N)
    sample = draw(pl.select(row=row, fee=pl.when(row % 100 == 0).then(row + 0.5).otherwise(7)), 200)
    assert 15 < (sample["fee"] != 7).sum() <= 55  # 2 by chance


def test_equal_rows_get_one_result_whether_or_not_they_were_drawn():
    table = pl.concat([related(700).outliers.generate(0.02, seed=0)] * 2)
    forwards, backwards = (po.outforest(t, max_train_rows=300) for t in (table, table.reverse()))
    assert_frame_equal(forwards.scores[:700], forwards.scores[700:], check_exact=True)
    assert_frame_equal(forwards.cleaned, backwards.cleaned.reverse(), check_exact=True)
