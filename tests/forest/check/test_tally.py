import numpy as np
import pytest

from polars_outliers._forest.check.tally import Repeats

RANDOM = np.random.default_rng(0).integers(2**64, size=600_000, dtype=np.uint64)


@pytest.mark.parametrize(
    ("hashes", "error"),
    [
        (RANDOM, 0),
        (RANDOM[np.arange(90_000) % 60_000], 1e-12),
        (RANDOM[np.arange(800_000) % 600_000], 0.01),
        (np.append(RANDOM, np.full(400_000, RANDOM.max())), 0.01),
        (np.append(RANDOM, np.full(400_000, RANDOM.min())), 0.01),
    ],
)
def test_the_share_of_twins_is_near_an_exact_count(hashes, error):
    repeats = Repeats()
    for part in np.array_split(hashes, 7):
        repeats.add(part)
    copies = np.unique(hashes, return_counts=True)[1]
    exact = copies[copies > 1].sum() / len(hashes)
    assert repeats.share(len(hashes)) == pytest.approx(exact, abs=error)
