import numpy as np
import pytest
import xgboost

import polars_outliers as po
from tests.tables import related


@pytest.mark.parametrize(
    ("alias", "name"),
    [("lambda", "reg_lambda"), ("alpha", "reg_alpha"), ("min_split_loss", "gamma")],
)
def test_an_alias_means_its_parameter(alias, name):
    a, b, neither = (
        po.outforest(related(200), "a", method="classic", xgb_params=given).predictions
        for given in ({alias: np.int64(20)}, {name: 20}, {})
    )
    assert a.equals(b)
    assert not a.equals(neither)
    with pytest.raises(ValueError, match="both"):
        po.outforest(related(200), xgb_params={alias: 1, name: 2})


def test_the_callers_xgboost_keeps_its_settings(tmp_path):
    with xgboost.config_context(verbosity=2):
        before = xgboost.get_config()
        po.fit_outforest(related(100), n_threads=1).save(tmp_path / "model")
        po.load(tmp_path / "model").predict(related(100), threshold=1, n_threads=1).explain()
        assert xgboost.get_config() == before
