import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from polars_outliers._forest.learners.selection import (
    MAX_CATEGORIES,
    MAX_NUMBERS,
    choose_predictors,
)


def choose(numbers, codes=None, barred=()):
    codes = np.empty((0, numbers.shape[1]), int) if codes is None else codes
    features = np.arange(len(numbers))
    return choose_predictors(numbers, codes, ~np.isin(features, barred), features)


def noise(n_features, n_rows, seed=0):
    return np.random.default_rng(seed).normal(size=(n_features, n_rows))


def test_a_narrow_table_uses_all_that_may_predict():
    chosen = choose(noise(6, 50), np.zeros((3, 50), int), barred=[4])[2]
    assert (chosen.numbers.tolist(), chosen.categories.tolist()) == ([0, 1, 3, 5], [0, 1, 2])


def test_the_most_correlated_are_chosen_across_blocks():
    numbers = noise(600, 400)
    related = np.arange(10, 600, 10)
    numbers[related] = numbers[599] + np.geomspace(0.1, 2, 59)[:, None] * numbers[related]
    strength = np.abs(np.corrcoef(numbers)[599, :599])
    strength[20] = 0
    expected = np.sort(np.argsort(-strength)[:MAX_NUMBERS])
    assert_array_equal(choose(numbers, barred=[20])[599].numbers, expected)


@pytest.mark.parametrize("gaps", [0, 0.4])
def test_a_u_shape_is_found_from_both_sides(gaps):
    numbers = noise(40, 1000)
    numbers[0] = numbers[1] ** 2 + 0.1 * numbers[0]
    numbers[np.random.default_rng(1).random(numbers.shape) < gaps] = np.nan
    chosen = choose(numbers)
    assert 1 in chosen[0].numbers
    assert 0 in chosen[1].numbers


def test_a_column_that_matters_only_given_another_is_found():
    numbers = noise(40, 1000)
    numbers[1] = numbers[0] + numbers[2] + 0.1 * numbers[1]
    assert abs(np.corrcoef(numbers[0], numbers[2])[0, 1]) < 0.07
    assert {1, 2} <= set(choose(numbers)[0].numbers)


def test_twenty_rows_show_a_twin_among_thousands():
    numbers = noise(4000, 20)
    numbers[1] = numbers[3999] + 0.1 * numbers[1]
    assert choose(numbers)[1].numbers.tolist() == [3999]


@pytest.mark.parametrize(("n_rows", "gaps"), [(30, 0), (30, 0.3), (200, 0.85), (1000, 0)])
def test_noise_is_seldom_chosen(n_rows, gaps):
    numbers, rng = noise(300, n_rows), np.random.default_rng(1)
    numbers[rng.random(numbers.shape) < gaps] = np.nan
    chosen = choose(numbers, rng.integers(0, 4, (30, n_rows))).values()
    assert np.mean([len(c.numbers) + len(c.categories) for c in chosen]) < 0.4


def test_the_categories_that_explain_most_variance_are_chosen():
    codes, numbers = np.random.default_rng(1).integers(0, 3, (40, 3000)), noise(2, 3000)
    numbers[0] += np.linspace(1, 2, 20) @ (codes[::2] == 1)
    numbers[0, ::7] = np.nan
    between = [np.var([np.nanmean(numbers[0, c == k]) for k in range(3)]) for c in codes]
    expected = np.sort(np.argsort(between)[-MAX_CATEGORIES:])
    assert_array_equal(choose(numbers, codes)[0].categories, expected)


def test_constant_and_empty_columns_have_no_predictors():
    numbers = noise(40, 100)
    numbers[0], numbers[1] = 5, np.nan
    chosen = choose(numbers, np.zeros((20, 100), int))
    assert [len(chosen[i].numbers) + len(chosen[i].categories) for i in (0, 1)] == [0, 0]


def test_memory_grows_with_the_columns_and_not_with_their_pairs():
    peaks = []
    for n_features in (1024, 4096):
        tracemalloc.start()
        choose(noise(n_features, 50))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 5 * peaks[0]
