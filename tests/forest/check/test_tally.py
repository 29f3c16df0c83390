import numpy as np
import polars as pl
import pytest

from polars_outliers._forest.check.tally import Tally

ROWS = np.arange(200_000)


@pytest.mark.parametrize(
    ("values", "error"),
    [
        (ROWS, 0),
        (ROWS[:15_000] % 10_000, 1e-12),
        (ROWS % 150_000, 0.05),
        (np.minimum(ROWS, 120_000), 0.05),
    ],
)
def test_the_share_of_twins_is_near_an_exact_count(values, error):
    frame = pl.DataFrame({"x": values})
    tally = Tally(frame.lazy(), ["x"], [], 20_000)
    assert tally.twins(["x"]) == pytest.approx(frame.is_duplicated().mean(), abs=error)
