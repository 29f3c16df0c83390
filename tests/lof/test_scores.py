import json
import math
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.neighbors import LocalOutlierFactor

from polars_outliers._lof import kernel, sorting
from polars_outliers._lof.line import Neighbours
from polars_outliers._lof.sums import DensitySums
from tests.lof.definition import exact_lof

DBSCAN = json.loads(Path(__file__).with_name("dbscan.json").read_text())["cases"]

ks = st.none() | st.integers(1, 12)
modes = st.sampled_from(["widen", "exact"])
tied = st.sampled_from([2, 6, 30, 1000]).flatmap(
    lambda top: st.lists(st.integers(0, top), min_size=2, max_size=40)
)


def lof(values, k=None, duplicates="widen", dtype=None):
    return pl.Series(values, dtype=dtype).outliers.lof1d(k, duplicates=duplicates).to_numpy()


@settings(max_examples=300)
@given(tied, ks, modes)
def test_ties_and_point_masses_follow_the_definition(values, k, mode):
    assert_allclose(lof(values, k, mode), exact_lof(values, k, mode), rtol=1e-9)


@settings(max_examples=200)
@given(st.integers(0, 2**32), st.integers(2, 30), ks, st.sampled_from([1, 15, 150]))
def test_floats_of_any_range_follow_the_definition(seed, n, k, span):
    rng = np.random.default_rng(seed)
    offsets = rng.choice([0, 0, 1e6, -1e12], n)
    values = (rng.normal(size=n) + offsets) * 10.0 ** rng.choice(rng.integers(-span, span, 4), n)
    assert_allclose(lof(values, k), exact_lof(values.tolist(), k), rtol=1e-9)


@given(tied, ks, modes, st.data())
def test_wide_integers_lose_no_digit(values, k, mode, data):
    dtype, ends = data.draw(
        st.sampled_from(
            [
                (pl.Int64, [-(2**63), 0, 2**63 - 1001]),
                (pl.UInt64, [0, 2**63, 2**64 - 1001]),
                (pl.Int128, [-(2**127), 2**70, 2**127 - 1001]),
            ]
        )
    )
    values = [value + data.draw(st.sampled_from(ends)) for value in values]
    assert_allclose(lof(values, k, mode, dtype), exact_lof(values, k, mode), rtol=1e-9)


@settings(max_examples=200)
@given(tied, ks, modes, st.sampled_from([0.1, 0.01, 1e-12, 1e-300, 1e25, 1e300, 2.0**-70, 0.25]))
def test_decimals_score_as_whole_units(values, k, mode, unit):
    assert_allclose(lof(np.array(values) * unit, k, mode), exact_lof(values, k, mode), rtol=1e-9)


@given(tied, ks, st.sampled_from([0, 999, 1e9, 1e12]))
def test_prices_score_as_cents_at_any_offset(cents, k, offset):
    prices = [float(Decimal(int(offset)) + Decimal(c) / 100) for c in cents]
    assert_allclose(lof(prices, k), exact_lof(cents, k), rtol=1e-9)


@given(tied, ks)
def test_differences_of_prices_score_as_cents(cents, k):
    costs = np.random.default_rng(0).integers(0, 100_000, len(cents))
    margins = (costs + cents) / 100 - costs / 100
    assert_allclose(lof(margins, k), exact_lof(cents, k), rtol=1e-9)


@given(tied, ks, st.data())
def test_binary_fractions_at_large_offsets_are_not_taken_for_noise(quarters, k, data):
    values = [q / 4 + data.draw(st.sampled_from([0, 1e12, 1e15])) for q in quarters]
    assert_allclose(lof(values, k), exact_lof(values, k), rtol=1e-9)


@given(tied, ks, modes)
def test_neighbouring_floats_tie_only_where_their_midpoint_is_exact(steps, k, mode):
    values = np.pi + np.array(steps) * np.spacing(np.pi)
    # Beside values that are no decimals, none of these is taken for one.
    values = np.append(values, np.sqrt([2, 3, 5, 7]) * 1e9).tolist()
    assert_allclose(lof(values, k, mode), exact_lof(values, k, mode), rtol=1e-9)


@pytest.mark.parametrize("stranger", [1 / 3, -1e15, 1e300])
def test_one_odd_value_does_not_break_the_ties_of_decimals(stranger):
    tenths = list(range(1, 13))
    scores = lof([t * 0.1 for t in tenths] + [stranger], 3)
    assert_allclose(scores, exact_lof([*tenths, stranger * 10], 3), rtol=1e-9)


def test_rounding_error_does_not_split_a_point_mass():
    assert_allclose(lof([0.3, 0.1 + 0.2, 0.3, 0.5, 0.9], 2), exact_lof([3, 3, 3, 5, 9], 2))


@pytest.mark.parametrize("case", DBSCAN, ids=lambda case: case["name"])
def test_r_dbscan(case):
    assert_allclose(lof(case["x"], case["k"], "exact"), np.array(case["lof"], float), rtol=1e-12)


@pytest.mark.parametrize("k", [1, 20, 300])
def test_scikit_learn_without_ties(k, monkeypatch):
    monkeypatch.setattr(kernel, "CHUNK", 100)
    monkeypatch.setattr(kernel, "_CHUNK_WINDOWS", 1)
    values = np.random.default_rng(k).lognormal(size=6000) * 1e6
    expected = -LocalOutlierFactor(k).fit(values[:, None]).negative_outlier_factor_
    assert_allclose(lof(values, k), expected, rtol=1e-6)


@pytest.mark.parametrize("k", [1, 4, 15, 16, 37])
@pytest.mark.parametrize("mode", ["widen", "exact"])
def test_chunks_threads_and_groups_do_not_change_tied_scores(k, mode, monkeypatch):
    rng = np.random.default_rng(k)
    values = rng.geometric(0.05, 1500) * rng.choice([1, 10], 1500) / 10
    frame = pl.DataFrame({"x": values, "g": rng.geometric(0.5, 1500)}).sort("g")
    alone = np.concatenate([lof(part["x"], k, mode) for part in frame.partition_by("g")])
    monkeypatch.setattr(pl, "thread_pool_size", lambda: 3)
    monkeypatch.setattr(kernel, "CHUNK", 23)
    monkeypatch.setattr(kernel, "_CHUNK_WINDOWS", 1)
    assert_allclose(frame.outliers.lof1d("x", k, by="g", duplicates=mode)["x_lof"], alone, 1e-12)


@given(tied, ks, st.randoms())
def test_order_shift_scale_and_sign_do_not_matter(values, k, random):
    order = random.sample(range(len(values)), len(values))
    moved = -7 * np.array(values)[order] + 10**15
    assert_allclose(lof(moved, k), lof(values, k)[order], rtol=1e-9)


@pytest.mark.parametrize("unit", [1, 0.1])
def test_even_steps_score_symmetrically(unit):
    scores = lof(np.arange(1, 8) * unit, 3)
    assert_allclose(scores, scores[::-1], rtol=1e-12)


def test_tiny_values_score_like_ordinary_ones():
    values = np.array([0, 1, 2, 4, 9])
    assert_allclose(lof(values * 1e-12, 2), lof(values, 2), rtol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        [-1.7e308, -1.1e308, 0.0, 1.3e308, 1.79e308],
        [5e-324, 1e-323, 2.5e-323, 5e-323, 1.5e-322],
        [1.1e-308, 2.3e-308, 3.7e-308, 9e-308, 1.1e308, 1.25e308, 1.7e308],
    ],
)
def test_ends_of_the_float_range(values):
    assert_allclose(lof(values, 2), exact_lof(values, 2), rtol=1e-9)


@pytest.mark.parametrize(
    ("counts", "k", "expected"),
    [
        ({1: 4, 2: 1, 3: 1, 9: 1}, 2, {1: 1, 2: 1.02, 3: 0.90, 9: 3.43}),
        ({5: 1000, 500: 1}, 20, {5: 1, 500: 20}),
        ({1: 300, 2: 150, 3: 5, 20: 1, 39: 8, 40: 40, 41: 30}, 20, {20: 17.97, 3: 1, 39: 1}),
        ({7: 50}, 20, {7: 1}),
    ],
)
def test_widened_point_masses(counts, k, expected):
    values = np.repeat(list(counts), list(counts.values()))
    scores = dict(zip(values, lof(values, k), strict=True))
    assert {value: scores[value] for value in expected} == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("width", [2, 300])
def test_range_sums_keep_their_digits_beside_terms_of_any_size(width):
    rng = np.random.default_rng(0)
    terms = rng.random(3000) * 10.0 ** rng.integers(-200, 200, 6).repeat(500)
    first = np.arange(len(terms) - width)
    expected = [math.fsum(terms[start : start + width]) for start in first]
    near = Neighbours(first, first, first + width, (), width)
    assert_allclose(DensitySums(terms, width).of(near), expected, rtol=1e-13)


@pytest.mark.parametrize("n_groups", [1, 7, 100_000])
@pytest.mark.parametrize("by_numpy", [True, False])
def test_sorting_settles_values_that_share_their_leading_bits(n_groups, by_numpy, monkeypatch):
    monkeypatch.setattr(sorting, "_numpy_sorts_fast", lambda: by_numpy)
    rng = np.random.default_rng(0)
    values = np.append(1e9 + rng.normal(size=140_000) * 1e-3, [-1e300, 1e300, 0.0, -0.0])
    groups = rng.integers(0, n_groups, len(values))
    order, ordered = sorting.sort_rows(values, groups, 3)
    expected = np.lexsort((values, groups))
    assert (ordered == values[expected]).all()
    assert (ordered == values[order]).all()
    assert (groups[order] == groups[expected]).all()
