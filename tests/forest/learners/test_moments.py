import numpy as np
from numpy.testing import assert_allclose

from polars_outliers._forest.learners.moments import moments

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(5, 5)) @ RNG.normal(size=(5, 2000)) + np.arange(5)[:, None]


def test_complete_features_have_the_usual_moments():
    measured = moments(FEATURES)
    assert_allclose(measured.mean, FEATURES.mean(axis=1))
    assert_allclose(measured.std, FEATURES.std(axis=1))
    assert_allclose(measured.correlation, np.corrcoef(FEATURES), atol=1e-5)


def test_each_pair_is_measured_on_the_rows_that_have_both():
    features = np.where(np.random.default_rng(1).random(FEATURES.shape) < 0.04, np.nan, FEATURES)
    features[0, FEATURES[1] > np.quantile(FEATURES[1], 0.98)] = np.nan
    measured = moments(features)
    assert_allclose(measured.mean, np.nanmean(features, axis=1))
    assert_allclose(measured.std, np.nanstd(features, axis=1))
    for i, j in np.ndindex(5, 5):
        both = features[[i, j]][:, ~np.isnan(features[i] + features[j])]
        assert_allclose(measured.correlation[i, j], np.corrcoef(both)[0, 1], atol=2e-4)


def test_a_few_shared_rows_show_no_correlation():
    features = np.tile(np.arange(20.0), (2, 1))
    features[0, 12:] = features[1, :8] = np.nan
    assert moments(features).correlation[0, 1] == 0


def test_a_wide_table_gives_the_same_for_the_features_asked_for():
    wide, chosen = np.tile(FEATURES[:, :50], (4000, 1)), np.array([19_999, 0, 7])
    assert_allclose(moments(wide).correlation_of(chosen), np.corrcoef(wide[chosen]), rtol=0.011)


def test_a_feature_that_is_only_recorded_when_large_contradicts_no_other():
    rng = np.random.default_rng(0)
    speed, humidity = rng.normal(size=(2, 2000))
    whole = np.array(
        [speed, speed + 0.3 * rng.normal(size=2000), humidity + 0.5 * speed**2 * (speed > 0)]
    )
    features = whole.copy()
    features[1, speed < 0.8] = np.nan
    assert np.linalg.eigvalsh(moments(features).correlation).min() > 0.01
    at_random = np.where(rng.random(whole.shape) < 0.3, np.nan, whole)
    assert_allclose(moments(at_random).correlation, np.corrcoef(whole), atol=0.05)
