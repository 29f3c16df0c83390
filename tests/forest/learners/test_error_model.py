import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

import polars_outliers as po
from polars_outliers._forest.learners import error_model as tails
from polars_outliers._forest.learners.error_model import Sample


def errors_of(**columns):
    return po.outforest(pl.DataFrame(columns))._run()[1].scorer.errors


def cells_at(errors, values, mean=0.3, residual_std=0.4):
    alike = np.ones(len(values))
    cells = Sample(np.zeros(len(values), int), values, values, mean * alike, residual_std * alike)
    return errors.with_values(cells, values)


def test_the_tails_are_students():
    sizes = np.array([1.5, 4, 90])[:, None]
    tail = stats.t(tails.DEGREES_OF_FREEDOM)
    expected = tail.pdf(sizes) / tail.sf(tails.TAIL_START)
    assert tails.tail_densities(sizes[:, 0]) == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("shape", [np.positive, np.exp])
def test_each_density_integrates_to_its_share(shape):
    rng = np.random.default_rng(0)
    cause = rng.normal(size=2000)
    errors = errors_of(**{n: 30 + shape(cause + 0.3 * rng.normal(size=2000)) for n in "ab"})
    cells = cells_at(errors, 30 + np.sinh(np.linspace(-25, 25, 400_001)))
    areas = integrate.trapezoid(
        [errors.true_density(cells), *errors.cause_densities(cells)[:3]], cells.standardized
    )
    assert areas == pytest.approx([1, 1, 1, 0.5], abs=0.02)  # x10 is half of its kind


def test_the_scale_follows_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 6000)
    noise = np.where(x > 0.5, 1.0, 0.4)
    result = po.outforest(
        pl.DataFrame({"x": x, "y": noise * rng.normal(size=6000)}), "y", threshold=1e-9
    )
    rmse = result.outliers.sort("row")["rmse"].to_numpy()
    assert np.median(rmse[x > 0.6]) == pytest.approx(1, rel=0.15)
    assert np.median(rmse[x < 0.4]) == pytest.approx(0.4, rel=0.25)
