import numpy as np
import pytest

from polars_outliers._forest.learners.imputer import GaussianImputer


@pytest.mark.parametrize("gaps", [[], [2], [0, 3], [0, 1, 2, 3]])
def test_gaps_get_the_conditional_mean_and_add_its_variance(gaps):
    rng = np.random.default_rng(0)
    mean, root, slopes = rng.normal(size=4), rng.normal(size=(4, 6)), rng.normal(size=4)
    covariance, features = root @ root.T, rng.normal(size=(4, 5))
    known = np.delete(np.arange(4), gaps)
    features[gaps] = np.nan
    regression = covariance[np.ix_(gaps, known)] @ np.linalg.inv(covariance[np.ix_(known, known)])
    expected = mean[gaps, None] + regression @ (features[known] - mean[known, None])
    left = covariance[np.ix_(gaps, gaps)] - regression @ covariance[np.ix_(known, gaps)]

    precision = np.dstack([np.eye(4), np.linalg.inv(covariance)])
    imputer = GaussianImputer(np.c_[np.zeros(4), mean], precision)
    filled = imputer.fill(features, np.ones(5, int))
    variance = sum(each.variance(np.c_[-mean, slopes], np.full((4, 2), 0.5)) for each in filled)
    assert features[gaps] == pytest.approx(expected)
    assert variance == pytest.approx(slopes[gaps] @ left @ slopes[gaps] + 0.5 * np.trace(left))
