import numpy as np
import polars as pl

from polars_outliers._forest.check.measures import commonest, rank_correlation
from polars_outliers._forest.check.reference import Link


def test_spearman_with_ties_and_gaps_agrees_with_polars():
    values = np.random.default_rng(0).integers(0, 6, (2, 200)).astype(float)
    values[1] += values[0]
    values[0, ::7] = np.nan
    frame = pl.DataFrame(values.T, ["x", "y"]).drop_nans()
    expected = frame.select(pl.corr("x", "y", method="spearman")).item()
    np.testing.assert_allclose(rank_correlation(values[:1], values[1:]), expected)


def test_the_commonest_value_is_never_a_missing_one():
    values = np.array([[1, 2, 2, np.nan, np.nan, np.nan], [np.nan] * 5 + [3]])
    assert commonest(values).tolist() == [2, 3]


def test_a_link_describes_each_level():
    codes = np.arange(300) % 3.0
    values = np.random.default_rng(0).normal(size=300) + codes
    link, groups = Link.of(0, values, codes, 3), [values[level::3] for level in range(3)]
    np.testing.assert_allclose(link.mean, [*map(np.mean, groups), np.nan])
    np.testing.assert_allclose(link.std, [*(group.std(ddof=1) for group in groups), np.nan])
    np.testing.assert_allclose(
        link.correlation, np.corrcoef(values, np.tile(link.mean[:3], 100))[0, 1]
    )
