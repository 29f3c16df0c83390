import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from polars_outliers._forest.learners.error_model import DEGREES_OF_FREEDOM, ONE_PLACE


def table(noise, n=4000):
    rng = np.random.default_rng(0)
    cause = rng.normal(20, 2, n)
    return rng, np.array([cause + 0.3 * noise(rng, n) for _ in range(4)])


def fitted(values):
    return po.outforest(pl.DataFrame(values.T))


def test_the_rate_of_a_slip_is_recovered():
    rng, values = table(lambda rng, n: rng.normal(size=n))
    slipped = rng.random(values.shape) < 0.02
    result = fitted(values * np.where(slipped, 10, 1))
    rates = result._run()[1].scorer.calibration.rates[:, ONE_PLACE]
    assert rates.mean() == pytest.approx(slipped.mean(), rel=0.1)


def test_heavy_tails_explain_their_own_extremes():
    light, heavy = (fitted(table(lambda rng, n, d=d: rng.standard_t(d, n))[1]) for d in (100, 2.5))
    degrees = [
        (r._run()[1].scorer.calibration.tail_shape @ DEGREES_OF_FREEDOM).mean()
        for r in (light, heavy)
    ]
    assert degrees[0] > 7 > 5 > degrees[1]
    assert heavy.outliers.height > 30
    assert heavy.outliers["repaired"].mean() < 0.15


def test_probabilities_add_up_to_the_number_of_wrong_cells():
    rng, values = table(lambda rng, n: rng.standard_t(4, n))
    wrong = rng.random(values.shape) < 0.02
    outliers = fitted(np.where(wrong, rng.permuted(values, axis=1), values)).outliers
    n_wrong = sum(wrong[int(name[-1]), row] for row, name in outliers.select("row", "col").rows())
    assert n_wrong < 0.9 * outliers.height
    assert outliers["probability"].sum() == pytest.approx(n_wrong, rel=0.25)


@pytest.mark.parametrize("n_rows", [2000, 40_000])
def test_one_absurd_value_is_repaired_however_many_sound_ones_surround_it(n_rows):
    rng = np.random.default_rng(0)
    values = rng.gamma(3, 3.5, (6, n_rows))
    values[0, 0] = 2345.678
    assert fitted(values).outliers.filter("repaired").select("row", "col").rows() == [
        (0, "column_0")
    ]
