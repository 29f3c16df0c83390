import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import related


@pytest.mark.parametrize(
    "series",
    [
        pl.Series([0, 1] * 50, dtype=pl.UInt8),
        pl.Series([255] * 100, dtype=pl.UInt8),
        pl.Series([2**64 - 1, 2**64 - 2] * 50, dtype=pl.UInt64),
        pl.Series([-(2**127), 2**127 - 1] * 50, dtype=pl.Int128),
        pl.Series(["9.9", "9.8"] * 50).cast(pl.Decimal(2, 1)),
        pl.Series([3.4e38, 0] * 50, dtype=pl.Float32),
        pl.Series([1.7e308, -1.7e308, None, np.nan] * 50),
        pl.Series([0.0] * 100),
    ],
)
@pytest.mark.parametrize("sd_factor", [1e-30, 5])
def test_each_chosen_cell_changes_and_keeps_its_type(series, sd_factor):
    shifted = series.outliers.generate(0.3, sd_factor, seed=0)
    assert shifted.dtype == series.dtype
    assert shifted.ne_missing(series).sum() == 30
    assert shifted.cast(pl.Float64).is_finite().sum() == 100


def test_shifts_are_normal_with_the_given_spread():
    series = related(20_000)["a"] * 7
    assert (series.outliers.generate(1, 2, seed=0) - series).std() == pytest.approx(14, rel=0.03)


def test_shares_by_column(engine):
    frame = related(100)
    shifted = engine.collect(engine.frame(frame).outliers.generate({"b": 0.1, "d": 0.25}, seed=0))
    assert (shifted != frame).sum().row(0) == (0, 10, 0, 25, 0)
    assert_frame_equal(shifted, po.generate_outliers(frame, {"d": 0.25, "b": 0.1}, seed=0))


def test_an_unseeded_lazy_frame_is_the_same_each_time():
    lazy = related(100).lazy().outliers.generate()
    assert_frame_equal(lazy.collect(), lazy.collect())
    assert not lazy.collect().equals(related(100).outliers.generate())


def test_only_measurements_are_damaged_unless_others_are_named(engine):
    index = pl.int_range(pl.len())
    frame = related(100).with_columns(order_no=index * index, month=index % 12 + 1, paid=index % 2)
    shifted = engine.collect(engine.frame(frame).outliers.generate(0.1, seed=0))
    assert (shifted != frame).sum().row(0) == (10, 10, 10, 10, 0, 0, 0, 0)
    assert (frame.outliers.generate({"month": 0.1}) != frame)["month"].sum() == 10


def test_a_frame_without_measurements_draws_a_warning():
    frame = pl.DataFrame({"id": range(100)})
    with pytest.warns(UserWarning, match="nothing was shifted"):
        assert_frame_equal(frame.outliers.generate(), frame)
