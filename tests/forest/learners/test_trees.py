import pickle
import subprocess
import sys

import numpy as np
import pytest
import xgboost
from numpy.testing import assert_array_equal

from polars_outliers._forest.learners.trees import ForestBuilder, ForestParameters

FEATURES = np.random.default_rng(0).normal(size=(4, 500)).astype(np.float32)
LABELS = np.sign(FEATURES[0]) + FEATURES[1] ** 2
SHAPE = ForestParameters(5, 5, 6, 0)


@pytest.fixture(scope="module")
def forest():
    return ForestBuilder(FEATURES, SHAPE).grow(FEATURES, LABELS, SHAPE)


def test_a_forest_learns_its_labels(forest):
    assert np.var(LABELS - forest.predict(FEATURES)) < 0.25 * np.var(LABELS)


def test_the_c_api_gives_what_the_python_package_does(forest):
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(forest.ubjson))
    data = xgboost.DMatrix(FEATURES.T, nthread=1)
    for copy in (forest, pickle.loads(pickle.dumps(forest))):
        assert_array_equal(copy.predict(FEATURES), booster.predict(data))
        assert_array_equal(copy.leaves(FEATURES).T, booster.predict(data, pred_leaf=True))
        expected = booster.predict(data, pred_contribs=True)[:, :-1]
        assert_array_equal(copy.contributions(FEATURES).T, expected)


def test_a_fit_imports_nothing_slow():
    program = (
        "import sys, polars as pl, polars_outliers as po;"
        "po.fit_outforest(pl.DataFrame({'x': [i**0.5 for i in range(50)]})"
        ".with_columns(y=pl.col('x').sin()));"
        "print({'xgboost', 'sklearn', 'pandas', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_no_python_code_runs_inside_xgboost_where_ctrl_c_would_be_lost():
    callers = set()
    sys.setprofile(lambda frame, *_: callers.add(frame.f_back and frame.f_back.f_code.co_name))
    try:
        ForestBuilder(FEATURES, SHAPE)
    finally:
        sys.setprofile(None)
    assert "binned" in callers
    assert "_call" not in callers
