import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from polars_outliers._forest.evidence.numbers.donors import Donors


@pytest.mark.parametrize(("n_donors", "k"), [(500, 1), (500, 5), (4, 3), (2, 3)])
def test_donors_are_the_nearest_neighbours_by_prediction(n_donors, k):
    rng = np.random.default_rng(0)
    donors = Donors(np.sort(rng.normal(size=n_donors)), rng.normal(size=n_donors))
    predicted = rng.normal(0, 2, 100)
    search = NearestNeighbors(n_neighbors=min(k, n_donors)).fit(donors.predicted[:, None])
    expected = donors.observed[np.sort(search.kneighbors(predicted[:, None])[1])]
    assert (donors.nearest(predicted, np.full(100, np.inf), k) == expected).all()


def test_a_donor_of_another_spread_gives_way():
    donors = Donors(np.array([3.0, 3.4, 3.5, 3.6, 4.0]), np.array([3.1, 19, 0.2, 3.7, 3.9]))
    predicted, reach = np.array([3.5]), np.array([0.5])
    assert donors.nearest(predicted, reach, 3).tolist() == [[3.1, 3.7, 3.9]]
    assert donors.best(predicted, reach, 3) == [3.7]
    assert np.isnan(donors.best(predicted + 50, reach, 3))
