from datetime import datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import flags, with_cells

ORDER = {"order_by": "at", "by": "site"}
PROBABLE = {"replace": "probable"}  # the default keeps what only its neighbours contradict
HOURS = np.arange(600)
QUIET = 50 + np.random.default_rng(1).normal(size=600)


def sensors(seed=0, n=300):
    """Three sites. Each column wanders over a range far wider than its change in an hour."""
    rng, hours = np.random.default_rng(seed), np.tile(np.arange(n), 3)
    site = np.repeat(np.arange(3), n)

    def wander(period):
        phase = rng.uniform(0, 7, 3)[site]
        return 20 + 8 * np.sin(hours / period + phase) + rng.normal(0, 0.1, 3 * n)

    return pl.DataFrame(
        {
            "site": np.array(["north", "south", "west"])[site],
            "at": [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in hours.tolist()],
            "temp": wander(6),
            "flow": wander(11),
        }
    )


def mirrored(frame, *rows):
    """Move some temperatures towards the middle of the range, where none looks odd alone."""
    for row in rows:
        frame = with_cells(
            frame, row, temp=frame[row, "temp"] + (6 if frame[row, "temp"] < 20 else -6)
        )
    return frame


def series(values, **others):
    return pl.DataFrame({"at": np.arange(len(values)), "x": values, **others})


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(sensors(), **ORDER)


@pytest.mark.parametrize("rows", [[100], [100, 101], [100, 102], [300], [599]], ids=str)
def test_a_glitch_is_repaired_and_its_neighbours_are_not_flagged(model, rows):
    clean = sensors(seed=1)
    frame = mirrored(clean, *rows)
    for result in (po.outforest(frame, **ORDER, **PROBABLE), model.predict(frame, **PROBABLE)):
        near = {cell for cell in flags(result.outliers) if abs(cell[0] - rows[0]) < 6}
        assert near == {(row, "temp") for row in rows}
        assert (result.predictions["temp"] - clean["temp"])[rows].abs().max() < 2
        if rows[0] == 100:
            assert (result.cleaned["temp"] - clean["temp"])[rows].abs().max() < 1


def test_without_order_the_same_glitch_is_ordinary():
    assert (100, "temp") not in flags(po.outforest(mirrored(sensors(1), 100).drop("at")).outliers)


EVENTS = {
    "step": 30.0 * (HOURS >= 300),
    "far and late step": 300.0 * (HOURS >= 585),
    "shutdown": np.where((HOURS >= 300) & (HOURS < 312), -QUIET, 0),
    "bump": 60 * np.exp(-(((HOURS - 300) / 3) ** 2) / 2),
    "sharp peak": 60 * np.maximum(0, 1 - np.abs(HOURS - 300) / 2.5),
    "flood": 80 * np.exp(-np.abs(HOURS - 300) / 4) * (HOURS >= 300),
}


TWIN = {"y": QUIET + np.random.default_rng(2).normal(0, 0.3, 600)}


@cache
def quiet_model(with_twin):
    return po.fit_outforest(series(QUIET, **(TWIN if with_twin else {})), order_by="at")


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("with_twin", [False, True])
def test_a_real_event_is_not_repaired(event, with_twin):
    twin = TWIN if with_twin else {}
    frame = with_cells(series(QUIET + EVENTS[event], **twin), 100, x=150.0)
    for result in (
        po.outforest(frame, order_by="at", **PROBABLE),
        quiet_model(with_twin).predict(frame, **PROBABLE),
    ):
        assert flags(result.outliers.filter("repaired")) == {(100, "x")}


def test_a_glitch_in_two_columns_at_once_is_repaired():
    frame = sensors(seed=1)
    frame = frame.with_columns(dew=frame["temp"] + np.random.default_rng(0).normal(0, 0.1, 900))
    row = frame["temp"][50:250].arg_max() + 50
    result = po.outforest(with_cells(frame, row, temp=15.0, dew=15.0), **ORDER, **PROBABLE)
    assert flags(result.outliers.filter("repaired")) == {(row, "temp"), (row, "dew")}


def test_a_record_day_in_columns_that_move_together_is_kept():
    rng = np.random.default_rng(0)
    visits = (200 + 40 * np.sin(HOURS / 50) + rng.normal(0, 15, 600)) * np.where(HOURS == 300, 3, 1)
    frame = series(visits, takings=12 * visits * rng.normal(1, 0.04, 600))
    assert_frame_equal(po.outforest(frame, order_by="at", **PROBABLE).cleaned, frame)


def test_a_glitch_is_repaired_in_a_series_that_the_model_has_not_seen(model):
    frame = mirrored(sensors(seed=1), 100).with_columns(pl.col("site") + " annex")
    assert flags(model.predict(frame, **PROBABLE).outliers.filter("repaired")) == {(100, "temp")}


def test_a_peak_may_pass_through_values_that_look_like_placeholders():
    counts = np.random.default_rng(21).poisson(50, 600)
    counts[299:302] = 87, 115, 97
    assert_frame_equal(po.outforest(series(counts), order_by="at").cleaned, series(counts))


def test_a_run_of_placeholders_is_no_step():
    frame = series(np.where((HOURS >= 300) & (HOURS < 310), -999, QUIET))
    changed = po.outforest(frame, order_by="at").cleaned["x"].ne_missing(frame["x"])
    assert changed.arg_true().to_list() == list(range(300, 310))


@pytest.mark.parametrize(("turn", "start"), [(360, 0), (360, -180), (2 * np.pi, 0)])
def test_a_direction_may_cross_the_end_of_its_circle(turn, start):
    rng = np.random.default_rng(0)
    turns = np.sin(np.arange(2000) / 40) / 3 + rng.normal(0, 0.015, 2000)
    turns[500] += 0.3
    frame = series(start + turn * (turns % 1))
    assert (frame["x"].diff().abs() > 0.9 * turn).sum() > 20
    repaired = po.outforest(frame, order_by="at", **PROBABLE).outliers.filter("repaired")
    assert flags(repaired) == {(500, "x")}


def test_a_value_after_a_long_gap_may_be_far_from_the_last():
    hour = pl.int_range(pl.len()) % 300
    frame = sensors(seed=1).filter((hour < 100) | (hour == 120) | (hour >= 140))
    result = po.outforest(frame, **ORDER)
    assert np.abs(result.scores[99:102].to_numpy()).max() < 3
    assert_frame_equal(result.cleaned, frame)


def awkward():
    """Repeated and null times, a null key, a series of one row, and null cells."""
    frame = mirrored(sensors(seed=2, n=100), 50)
    return pl.concat(
        [
            with_cells(with_cells(frame, 20, temp=None), 130, at=None),
            frame[45:55].with_columns(pl.col("flow") + 0.05),
            frame[200:230].with_columns(site=pl.lit(None, pl.String)),
            frame[:1].with_columns(site=pl.lit("alone")),
        ]
    )


def test_awkward_rows_are_scored_and_a_repeated_glitch_does_not_vouch_for_itself():
    frame = awkward()
    result = po.outforest(frame, **ORDER, **PROBABLE)
    assert np.abs(result.predictions.to_numpy()).max() < 40
    assert flags(result.outliers.filter("repaired")) == {(50, "temp"), (305, "temp")}


@pytest.mark.parametrize(
    "options", [{}, {"max_train_rows": 200, "predictors": "temp"}, {"method": "classic"}], ids=str
)
def test_the_order_of_the_rows_plays_no_part(options):
    frame = awkward().with_columns(pl.col("temp").round(0))
    order = np.random.default_rng(0).permutation(frame.height)
    result, shuffled = (po.outforest(f, **ORDER, **options) for f in (frame, frame[order]))
    assert_frame_equal(result.scores[order], shuffled.scores, check_exact=True)
    assert_frame_equal(result.cleaned[order], shuffled.cleaned, check_exact=True)


def test_every_kind_of_frame_gives_the_same_result(engine, model):
    frame = awkward()
    pieces = engine.frame(pl.concat(frame.iter_slices(20), rechunk=False))
    for find in (lambda f: f.outliers.outforest(**ORDER), model.predict):
        result, expected = find(pieces), find(frame)
        assert_frame_equal(engine.collect(result.outliers), expected.outliers)
        assert_frame_equal(engine.collect(result.scores.head(7)), expected.scores.head(7))


@cache
def scores_by_a_sample():
    result = po.outforest(sensors(n=2000), **ORDER, max_train_rows=300)
    return result.model.predict(sensors(seed=1)).scores


def test_a_sample_takes_its_context_from_the_whole_series(engine):
    fitted = po.fit_outforest(engine.frame(sensors(n=2000)), **ORDER, max_train_rows=300)
    result = fitted.predict(new := sensors(seed=1))
    assert_frame_equal(result.scores, scores_by_a_sample())
    assert (result.predictions["temp"] - new["temp"]).abs().median() < 0.15


def test_a_saved_model_cleans_files_by_their_series(model, tmp_path):
    frame = mirrored(sensors(seed=1), 100)
    frame.write_parquet(tmp_path / "day.parquet", row_group_size=50)
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert_frame_equal(loaded.predict(frame).scores, model.predict(frame).scores, check_exact=True)
    loaded.clean_files(tmp_path / "day.parquet", tmp_path / "out", **PROBABLE)
    cleaned = pl.read_parquet(tmp_path / "out" / "cleaned" / "day.parquet")
    assert_frame_equal(cleaned, model.predict(frame, **PROBABLE).cleaned)
    assert cleaned[100, "temp"] != frame[100, "temp"]


def test_a_series_does_not_depend_on_the_others_in_its_batch(model):
    frame = sensors(seed=1)
    whole, alone = model.predict(frame).scores, model.predict(frame[300:600]).scores
    assert_frame_equal(whole[300:600], alone, check_exact=True)


def test_rows_without_neighbours_are_judged_by_their_row(model):
    frame = with_cells(sensors(seed=1), 100, temp=2000.0).with_columns(at=pl.lit(None))
    assert flags(model.predict(frame).outliers) == {(100, "temp")}


def test_a_trend_may_go_on_past_the_reference_data():
    meter = series(np.random.default_rng(0).gamma(5, size=3000).cumsum())
    fitted = po.fit_outforest(meter[:500], order_by="at")
    assert fitted.predict(meter[500:]).outliers.is_empty()


def test_the_time_and_the_keys_are_not_checked():
    frame = sensors().with_columns(
        at=pl.col("at").dt.epoch("s") / 7, site=pl.col("site").rank("dense") * 1.5
    )
    reasons = dict(po.outforest(frame, **ORDER).skipped.rows())
    assert reasons == {"site": "in `by`", "at": "in `order_by`"}


def test_explain_names_the_neighbours():
    frame = mirrored(sensors(seed=1), 100)
    explained = po.outforest(frame, **ORDER).explain(1).row(0, named=True)
    assert explained["drivers"][0] == "neighbours in time"
    assert "expected from its neighbours in time" in explained["sentence"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"by": "site"}, ValueError, "`by` needs `order_by`"),
        ({"order_by": "site"}, TypeError, "`order_by` must hold times or numbers.*str.to_date"),
        ({"order_by": ["at", "temp"]}, ValueError, "`order_by` must be one column"),
        ({"order_by": "when"}, ValueError, "`order_by` needs 'when'"),
        ({"order_by": "at", "by": "at"}, ValueError, "both `order_by` and one of `by`"),
        ({"order_by": "at", "by": "list"}, TypeError, "`by` must hold plain values"),
    ],
)
def test_bad_arguments_are_named_at_the_call(engine, options, error, message):
    with pytest.raises(error, match=message):
        engine.frame(sensors().with_columns(list=[1])).outliers.outforest(**options)


def test_new_data_needs_the_time_and_the_keys(engine):
    frame = sensors()
    fitted = po.fit_outforest(frame, **ORDER, predictors="flow", n_trees=1)
    for name in ("at", "site"):
        with pytest.raises(ValueError, match=f"the model needs '{name}'"):
            fitted.predict(engine.frame(frame.drop(name)))
    with pytest.raises(TypeError, match="without a time zone in 'at'"):
        fitted.predict(engine.frame(frame.with_columns(pl.col("at").dt.replace_time_zone("UTC"))))
