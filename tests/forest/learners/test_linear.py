import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import OneHotEncoder

from polars_outliers._forest.learners.imputer import GaussianImputer
from polars_outliers._forest.learners.linear import fit_linear
from polars_outliers._forest.learners.predictors import Predictors

RNG = np.random.default_rng(0)
NUMBERS, LEVELS = RNG.normal(size=(3, 4000)), RNG.integers(0, 4, (1, 4000))
NO_CODES = np.empty((0, 4000), int)


def fitted(numbers, codes, n_levels, target, weights, regresses=True):
    """Return one column's linear stage, and its predictions."""
    slots, limits = np.c_[: len(numbers)], np.full((len(numbers), 1), np.inf)
    imputer, sizes = GaussianImputer(None, None), np.array(n_levels, int)[:, None]
    predictors = Predictors(slots, np.c_[: len(codes)], sizes, None, imputer, -limits, limits)
    inputs = predictors.inputs(np.c_[:1], numbers[:, None], codes[:, None])
    linear = fit_linear(predictors, inputs, target[None], weights[None], regresses=regresses)
    return linear, linear.predict(inputs, 0)[0]


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-7), (0.5, 1e-3)])
def test_with_many_rows_it_is_weighted_least_squares(noise, tolerance):
    target = 2 + [1.5, -0.7, 0] @ NUMBERS + noise * RNG.normal(size=4000)
    weights = RNG.uniform(0, 2, 4000)
    linear, _ = fitted(NUMBERS, NO_CODES, [], target, weights)
    expected = LinearRegression().fit(NUMBERS.T, target, weights)
    assert linear.weights.ravel() == pytest.approx(expected.coef_, abs=tolerance)
    assert linear.intercept == pytest.approx(expected.intercept_, abs=tolerance)


def test_well_known_levels_act_as_dummy_variables():
    target = NUMBERS[0] + np.array([0, 3, -1, 8])[LEVELS[0]] + 0.1 * RNG.normal(size=4000)
    design = np.hstack([NUMBERS.T, OneHotEncoder().fit_transform(LEVELS.T).toarray()])
    expected = LinearRegression().fit(design, target).predict(design)
    _, predicted = fitted(NUMBERS, LEVELS, [4], target, np.ones(4000))
    assert predicted == pytest.approx(expected, abs=0.02)


def test_level_means_shrink_as_in_a_one_way_analysis_of_variance():
    groups = np.array([[1.0, 3], [4, 6], [7, 9]])  # mean squares: 18 between, 2 within
    codes = np.repeat(np.arange(3), 2)[None]
    linear, _ = fitted(np.empty((0, 6)), codes, [3], groups.ravel(), np.ones(6), regresses=False)
    assert linear.intercept == 5
    assert linear.means[0] == pytest.approx(np.array([-3, 0, 3, 0]) * (1 - 2 / 18))
