import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from threadpoolctl import threadpool_info, threadpool_limits

import polars_outliers as po
from tests.tables import flags, related, with_cells

DIRTY = related().outliers.generate(0.02, seed=0)


@pytest.mark.parametrize(
    "options", [{}, {"replace": "pmm"}, {"method": "classic"}, {"max_train_rows": 300}]
)
def test_the_order_of_rows_does_not_matter(options):
    frame = pl.concat([DIRTY, DIRTY[[3] * 12], DIRTY[:50]]).with_columns(pl.col("d").round())
    order = np.random.default_rng(0).permutation(frame.height)
    first, second = po.outforest(frame, **options), po.outforest(frame[order], **options)
    assert_frame_equal(second.cleaned, first.cleaned[order], check_exact=True)
    assert_frame_equal(second.scores, first.scores[order], check_exact=True)


def test_blas_threads_do_not_matter_and_are_given_back():
    frame, scores = related(12_000), []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads, "blas"):
            before = threadpool_info()
            scores.append(po.outforest(frame, "a").scores)
            assert all(library in threadpool_info() for library in before)
    assert_frame_equal(*scores, check_exact=True)


def test_copies_of_a_wrong_row_do_not_vouch_for_each_other():
    frame = with_cells(related(), 0, d=1.5)
    frame = pl.concat([frame, frame[[0] * 3]])
    assert flags(po.outforest(frame, min_node_size=1).outliers) >= {(0, "d"), (602, "d")}


def test_a_row_that_fills_half_a_table_makes_no_other_odd():
    frame = related(400)
    assert po.outforest(pl.concat([frame, frame[[9] * 500]])).outliers.height <= 8


def test_a_table_of_few_distinct_rows_is_learnt():
    size = np.random.default_rng(0).integers(0, 3, 900)
    frame = pl.DataFrame({"size": np.array(["S", "M", "L"])[size], "price": 5.0 + 3 * size})
    assert po.outforest(frame).outliers.is_empty()


@pytest.mark.parametrize(("n_levels", "n_folds"), [(3, 2), (500, 3)])
def test_a_long_table_takes_two_folds_unless_its_levels_are_small(n_levels, n_folds):
    rng = np.random.default_rng(0)
    levels = pl.Series(rng.integers(0, n_levels, 24_000)).cast(pl.String).cast(pl.Categorical)
    frame = pl.DataFrame({"x": rng.normal(size=24_000), "y": rng.normal(size=24_000), "g": levels})
    result = po.outforest(frame, "x", method="classic", n_trees=2, min_node_size=1)
    assert len(result._run().detector.scorer.models.forests[0]) == n_folds
    assert abs(np.corrcoef(result.predictions["x"], frame["x"])[0, 1]) < 0.025  # out of fold
