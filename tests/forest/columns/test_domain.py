import numpy as np
import pytest
from scipy import stats

from polars_outliers._forest.columns.domain import fit_domain

NORMAL = stats.norm.ppf((np.arange(4001) + 0.5) / 4001)


def test_a_normal_column_gets_its_mean_and_standard_deviation():
    transform = fit_domain(7 + 3 * NORMAL[None])
    assert (transform.centre.item(), transform.spread.item()) == pytest.approx((7, 3), rel=1e-3)
    assert transform.curvature.item() == 0


@pytest.mark.parametrize("shift", [0, 40, -3])
def test_a_shifted_lognormal_column_is_made_symmetric(shift):
    values = shift + np.exp(0.6 * NORMAL[None])
    transform = fit_domain(values)
    transformed = transform.transformed(transform.standardized(values)[0], 0)
    above_knee = slice(700, None)
    logarithm = stats.boxcox(values[0] - shift, 0)
    assert stats.pearsonr(transformed[above_knee], logarithm[above_knee])[0] > 0.9999


def test_every_value_has_an_image_and_comes_back():
    transform = fit_domain(np.array([np.exp(NORMAL), NORMAL, -np.exp(NORMAL)]))
    features, values = np.arange(3)[:, None], np.tile(np.linspace(-50, 50, 999), (3, 1))
    transformed = transform.transformed(values, features)
    assert transform.untransformed(transformed, features) == pytest.approx(values)
    slope = (transform.transformed(values + 1e-6, features) - transformed) / 1e-6
    assert 1 / slope == pytest.approx(transform.slope(values, features), rel=1e-3)


@pytest.mark.parametrize("share", [0.02, 0.3])
def test_codes_for_no_answer_do_not_count_as_data(share):
    answers = np.rint(4 + NORMAL).clip(1, 7)
    values = np.append(answers, np.resize([97, 98, 99], int(share * len(answers))))[None]
    transform = fit_domain(values)
    assert transform.spread.item() == pytest.approx(fit_domain(answers[None]).spread.item())
    assert (transform.is_placeholder(values, transform.standardized(values)) == (values > 7)).all()


def test_ninety_nine_is_no_code_among_its_like():
    saturation = np.rint(97 + 1.5 * NORMAL).clip(max=100)[None]
    transform = fit_domain(saturation)
    assert not transform.is_placeholder(saturation, transform.standardized(saturation)).any()
