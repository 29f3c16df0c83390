import numpy as np
import polars as pl
import pytest

from tests.tables import related, with_cells

SIZES = related().with_columns(a=pl.col("a") + 20, b=pl.col("b") * 5 + 70, c=pl.col("c") + 9)


@pytest.mark.parametrize("method", ["robust", "classic"])
def test_range_drivers_and_sentence(method):
    frame = with_cells(with_cells(SIZES, 3, a=31.5), 8, d=20.0)
    result = frame.outliers.outforest(method=method)
    explained = result.explain(1000)
    assert explained.select("row", "col").equals(result.outliers.select("row", "col"))
    assert not explained["observed"].is_between(explained["low"], explained["high"]).any()
    a, d = (
        explained.row(by_predicate=(pl.col("row") == row) & (pl.col("col") == name), named=True)
        for row, name in ((3, "a"), (8, "d"))
    )
    assert a["low"] < SIZES[3, "a"] < a["high"]
    assert set(a["drivers"][:2]) == {"b", "c"}
    assert a["sentence"].startswith("a is 31.5, but ")
    assert f"c = {frame[3, 'c']:.6g}" in a["sentence"]
    assert a["slip"] is None
    assert d["drivers"][0] == "g"
    assert f"g = {frame[8, 'g']}" in d["sentence"]


def test_the_range_ends_where_flags_begin():
    size = np.random.default_rng(0).lognormal(size=(1000, 1)) * np.random.default_rng(1).lognormal(
        0, 0.2, (1000, 2)
    )
    frame = pl.DataFrame(size, ["y", "x"])
    model = frame.outliers.outforest("y").model
    explained = model.predict(with_cells(frame[:1], 0, y=50.0)).explain().row(0, named=True)
    at_ends = frame[[0, 0]].with_columns(y=pl.Series([explained["low"], explained["high"]]))
    assert model.predict(at_ends).scores["y"].to_list() == pytest.approx([-3, 3])


def test_the_range_agrees_with_the_score_wherever_the_prediction_came_from():
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=1000)
    frame = pl.DataFrame({"x": x, "y": x * rng.lognormal(0, 0.4, 1000)})
    result = frame.outliers.outforest("y").model.predict(pl.DataFrame({"x": [8.0], "y": [0.1]}))
    # As if it had been predicted from a wrong cell that was masked only later.
    cells = result._run().findings.cells
    cells.predicted[:], cells.rmse[:], cells.scores[:] = -3.9, 1, 4
    assert result.explain()["high"].item() < 0.1


def test_slips_are_named():
    frame = with_cells(SIZES, 0, a=SIZES[0, "a"] * 100)
    frame = with_cells(frame, 1, b=SIZES[1, "b"] / 10)
    frame = with_cells(frame, 2, c=-SIZES[2, "c"])
    frame = with_cells(frame, 3, a=SIZES[3, "b"], b=SIZES[3, "a"])
    frame = frame.with_columns(
        a=frame["a"].scatter([4, 5], -999), c=frame["c"].scatter([6, 7, 8], 0)
    )
    slips = frame.outliers.outforest().explain(50).drop_nulls("slip").sort("row", "col")["slip"]
    assert slips.to_list() == [
        "x100",
        "x0.1",
        "sign",
        "swapped with b",
        "swapped with a",
        *["placeholder"] * 5,
    ]


def test_nothing_to_explain():
    result = SIZES.outliers.outforest(threshold=99)
    assert result.explain().is_empty()
    assert result.explain().schema == SIZES.outliers.outforest(threshold=1).explain().schema


def test_a_lone_column_has_no_drivers():
    explained = with_cells(SIZES.select("a"), 0, a=np.inf).outliers.outforest().explain(1)
    assert explained["drivers"].to_list() == [[]]
    assert explained[0, "sentence"].endswith("was expected.")


def test_a_float32_is_written_as_it_was_typed():
    result = with_cells(SIZES, 0, a=900.1).cast({"a": pl.Float32}).outliers.outforest()
    assert result.explain(1)[0, "sentence"].startswith("a is 900.1, ")
    assert " 900.1 " in repr(result)


def test_no_impossible_value_is_expected():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame(
        {"enzyme": np.abs(rng.normal(0, 30, 600)).round(), "x": rng.normal(size=600)}
    )
    explained = with_cells(frame, 0, enzyme=700.0).outliers.outforest("enzyme").explain(None)
    assert explained["low"].min() == 0
    assert explained.columns[8:11] == ["score", "probability", "replacement"]


def test_heavy_tails_are_not_taken_for_slips():
    rng = np.random.default_rng(0)
    frame = pl.DataFrame((50 * np.exp(0.4 * rng.standard_t(4, (3000, 3)))).round(1))
    explained = frame.outliers.outforest().explain(None)
    assert explained.height > 20
    assert explained["slip"].count() <= 1
