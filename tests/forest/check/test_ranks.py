import numpy as np
import polars as pl

from polars_outliers._forest.check.links import Link
from polars_outliers._forest.check.ranks import centred_ranks, commonest, correlation


def test_spearman_with_ties_and_gaps_agrees_with_polars():
    values = np.random.default_rng(0).integers(0, 6, (2, 200)).astype(float)
    values[1] += values[0]
    values[:, ::7] = np.nan
    frame = pl.DataFrame(values.T, ["x", "y"]).drop_nans()
    ranks = centred_ranks(values)
    expected = frame.select(pl.corr("x", "y", method="spearman")).item()
    np.testing.assert_allclose(correlation(ranks[:1], ranks[1:]), expected)


def test_the_commonest_value_is_never_a_missing_one():
    values, counts = commonest(np.array([[1, 2, 2, np.nan, np.nan, np.nan], [np.nan] * 6]))
    assert (values[0], counts.tolist()) == (2, [2, 0])


def test_a_link_has_the_means_of_the_column_that_its_levels_explain():
    rng = np.random.default_rng(0)
    codes = np.arange(300) % 4
    values = rng.normal(size=(3, 300)) + [[0], [5], [1]] * codes
    with np.errstate(invalid="ignore"):
        link = Link.of(codes, 3, values, np.array([values.min(axis=1), values.max(axis=1)]))
    groups = [values[1, codes == level] for level in range(3)]
    assert link.column == 1
    np.testing.assert_allclose(link.mean, [*map(np.mean, groups), np.nan])
    np.testing.assert_allclose(link.std, [*(group.std(ddof=1) for group in groups), np.nan])
