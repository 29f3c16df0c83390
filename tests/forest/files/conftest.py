import pytest

import polars_outliers as po
from tests.forest.files.lake import write
from tests.tables import related


@pytest.fixture(scope="package")
def model():
    return po.fit_outforest(related())


@pytest.fixture
def inputs(tmp_path):
    names = ["a.parquet", "b[1].parquet"]
    return [write(tmp_path / "in" / name, seed) for seed, name in enumerate(names)]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
