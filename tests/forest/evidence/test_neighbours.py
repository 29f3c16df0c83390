import numpy as np
import polars as pl
import pytest

from polars_outliers._forest.evidence.series.neighbours import Smoother
from polars_outliers._forest.evidence.series.ordering import Ordering

RNG = np.random.default_rng(0)
WALK, NOISE = RNG.normal(size=10_000).cumsum() / 100, RNG.normal(size=10_000)
# It interpolates between the nearest two points, and takes a change of 0.1 to be usual.
PLAIN = Smoother(1.0, 0, 0.1, np.sqrt(2.0 ** np.arange(24)), np.zeros(2), 0.01)


def timeline(times, keys=None):
    frame = pl.DataFrame({"at": times, "key": np.zeros(len(times)) if keys is None else keys})
    return Ordering.of(frame.schema, "at", "key").timeline(frame)


def context(values, times=None, keys=None, smoother=PLAIN):
    times = np.arange(len(values)) if times is None else times
    return smoother.context(np.array(values, float), timeline(times, keys))


def test_a_level_is_interpolated_in_time_from_the_known_points():
    times = np.sort(RNG.uniform(0, 100, 60))
    values = np.where(RNG.random(60) < 0.2, np.nan, RNG.uniform(0, 0.1, 60))
    others = [~np.isnan(values) & (np.arange(60) != point) for point in range(60)]
    expected = [np.interp(t, times[o], values[o]) for t, o in zip(times, others, strict=True)]
    assert context(values, times)[0] == pytest.approx(expected)


@pytest.mark.parametrize("glitches", [[0], [1], [20], [20, 21], [20, 22], [39]])
def test_glitches_take_no_part(glitches):
    wrong, absent = np.tile(WALK[:40], (2, 1))
    wrong[glitches], absent[glitches] = 50, np.nan
    np.testing.assert_array_equal(context(wrong), context(absent))


@pytest.mark.parametrize(
    "shape", [[9] * 9, [3, 6, 9, 6, 3], [9, 9, 9], [9, 6, 4, 2.7, 1.8, 1.2, 0.8, 0.5, 0.3]]
)
def test_the_spread_allows_for_steps_and_peaks(shape):
    values = np.array([0] * 9 + shape + [0] * 9)
    level, spread = context(values)
    assert (np.abs(values - level) < 4 * spread).all()
    assert spread[0] < 0.05


def test_the_spread_grows_with_the_gap_up_to_the_width_of_the_column():
    spreads = [context([0] * 3, [0, gap, 2 * gap])[1, 1] for gap in (1, 256, 10**12)]
    assert spreads == pytest.approx([spreads[0], 16 * spreads[0], 1])


def test_series_do_not_see_each_other():
    keys = np.repeat([0, 1, 2], [20, 1, 20])
    together = context(WALK[:41] + 5 * keys, keys=keys)
    np.testing.assert_array_equal(together[:, :20], context(WALK[:20]))
    np.testing.assert_array_equal(together[:, 21:], context(WALK[21:41] + 10))
    assert np.isnan(together[:, 20]).all()


def test_a_long_series_has_no_seams():
    values = np.tile(NOISE[:100], 200)
    periods = context(values)[:, 100:-100].reshape(2, -1, 100)
    assert (periods == periods[:, :1]).all()


@pytest.mark.parametrize(
    ("values", "hurst", "weights"),
    [(NOISE, 0, [1 / 3, 1 / 3]), (WALK, 0.5, [0, 0])],
    ids=["noise", "random walk"],
)
def test_a_fit_finds_what_theory_gives(values, hurst, weights):
    smoother = Smoother.fit(values, timeline(7 * np.arange(len(values))), 0)
    assert smoother.step == 7
    assert smoother.growth[:5] == pytest.approx(2 ** (hurst * np.arange(5)), rel=0.1)
    assert smoother.weights == pytest.approx(weights, abs=0.06)


def test_a_smooth_series_is_followed_round_its_curves():
    wave = np.sin(np.arange(500) / 3)
    level, _ = context(wave, smoother=Smoother.fit(wave, timeline(np.arange(500)), 0))
    straight = (wave[2:-4] + wave[4:-2]) / 2
    assert np.abs(level - wave)[3:-3].max() < np.abs(straight - wave[3:-3]).max() / 4


def test_rows_of_one_time_are_one_point():
    frame = pl.DataFrame(
        {
            "at": RNG.choice([1.0, 2, 3, 5, np.nan, np.inf], 200),
            "key": pl.Series(RNG.choice(["a", "b", ""], 200)).replace("", None),
            "x": np.where(RNG.random(200) < 0.3, np.nan, NOISE[:200]),
        }
    )
    timed = frame.filter(pl.col("at").is_finite()).fill_nan(None)
    expected = timed.group_by("key", "at").median().sort("key", "at")
    line = timeline(frame["at"], frame["key"])
    assert line.at_points(frame["x"].to_numpy()[line.rows]) == pytest.approx(
        expected["x"].to_numpy()
    )
    assert line.series.tolist() == [0] * 4 + [1] * 4 + [2] * 4
    assert (line.times / line.step).tolist() == [0, 1, 2, 4] * 3


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Datetime("ns"), pl.Duration("ns")])
def test_times_a_nanosecond_apart_stay_apart(dtype):
    line = timeline(pl.Series([2**60 + 3, None, 2**60, 2**60 + 1]).cast(dtype))
    assert (line.rows.tolist(), line.times.tolist()) == ([2, 3, 0], [0, 1, 3])


def test_thinning_joins_no_points_that_were_apart():
    line = timeline(np.arange(40_000) // 2, np.arange(40_000) // 7000)
    some = line.thinned(5000)
    assert 3000 < len(some.times) <= 5000
    assert (np.diff(some.rows)[np.diff(some.series[some.points]) == 0] == 1).all()
    assert (some.rows // 2 % 3500 == some.times[some.points]).all()
