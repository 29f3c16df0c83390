import numpy as np
import polars as pl

import polars_outliers as po
from tests.tables import with_cells


def expression(n_rows, seed):
    """300 skewed columns, in groups of ten that move together."""
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.normal(size=(30, n_rows)), 10, axis=0)
    values = np.exp(3 + 0.5 * levels + 0.05 * rng.normal(size=levels.shape)).round(2)
    return pl.DataFrame({f"g{i}": column for i, column in enumerate(values)})


def test_a_wide_model_saves_and_repairs_new_rows_by_the_related_columns(tmp_path):
    po.fit_outforest(expression(80, 0), n_trees=1, n_folds=2).save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 300 * 25_000
    new = dirty = expression(20, 1)
    names = [f"g{15 * row}" for row in range(20)]
    for row, name in enumerate(names):
        dirty = with_cells(dirty, row, **{name: 2.5 * new[row, name]})
    result = po.load(tmp_path / "model").predict(dirty, replace="probable")
    repaired = set(result.outliers.filter("repaired").select("row", "col").rows())
    assert repaired <= set(enumerate(names))
    assert len(repaired) >= 13
    worst = result.explain(1).row(0, named=True)
    assert {int(name[1:]) // 10 for name in worst["drivers"]} == {int(worst["col"][1:]) // 10}
