import numpy as np
import polars as pl
from scipy import stats

import polars_outliers as po
from tests.tables import flags, related, with_cells


def test_blame_agrees_with_the_exact_posterior_of_a_normal_model():
    rng = np.random.default_rng(0)
    covariance = 0.9 + np.diag([0.02, 0.05, 0.1, 0.2])
    normal, names = stats.multivariate_normal(cov=covariance, seed=rng), list("abcd")
    model = po.fit_outforest(pl.DataFrame(normal.rvs(4000), names))
    new = normal.rvs(300)
    new[np.arange(300), rng.integers(0, 4, 300)] += rng.choice([-2.5, 2.5], 300)
    # A wrong cell says nothing, so the likeliest is the one whose absence leaves the likeliest row.
    rests = [np.delete(np.arange(4), column) for column in range(4)]
    likelihoods = [
        stats.multivariate_normal(cov=covariance[np.ix_(r, r)]).logpdf(new[:, r]) for r in rests
    ]
    expected = {(row, names[column]) for row, column in enumerate(np.argmax(likelihoods, axis=0))}
    found = flags(model.predict(pl.DataFrame(new, names)).outliers)
    assert len(found & expected) >= 280
    assert len(found - expected) <= 15


def test_two_cells_that_contradict_each_other_share_the_blame_and_stay():
    frame = with_cells(related().select("a", "b"), 7, a=-0.8, b=0.8)
    result = po.outforest(frame)
    own = result.outliers.filter(row=7)
    assert sorted(own["col"]) == ["a", "b"]
    assert own["probability"].sum() <= 1.1
    assert result.cleaned.row(7) == frame.row(7)
