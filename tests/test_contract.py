"""What holds for every method on every kind of frame."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal, assert_series_equal

import polars_outliers as po
from polars_outliers._frames import column
from tests.conftest import Engine
from tests.tables import related, with_cells


def as_series(frame):
    return {"order_by": frame.columns[1], "by": frame.columns[-1]}


SMALL = {"n_trees": 2, "n_folds": 2}
_MODELS = {}


def fitted(reference, name, **options):
    """Fit once for all engines and tests."""
    key = repr((reference.schema, reference.rows(), name, options))
    if key not in _MODELS:
        _MODELS[key] = po.fit_outforest(reference, name, **options, **SMALL)
    return _MODELS[key]


# Each takes reference data, the frame to work on, and the column of interest.
METHODS = {
    "lof1d": lambda reference, frame, name: frame.outliers.lof1d(name),
    "lof1d by": lambda reference, frame, name: frame.outliers.lof1d(name, by=reference.columns[-1]),
    "fit_lof1d": lambda reference, frame, name: po.fit_lof1d(
        reference, name, by=reference.columns[-1]
    ).predict(frame),
    "robust": lambda reference, frame, name: frame.outliers.outforest(name, **SMALL).cleaned,
    "classic": lambda reference, frame, name: (
        frame.outliers.outforest(name, method="classic", **SMALL).cleaned
    ),
    "series": lambda reference, frame, name: (
        frame.outliers.outforest(name, **as_series(reference), **SMALL).cleaned
    ),
    "fitted series": lambda reference, frame, name: (
        fitted(reference, name, **as_series(reference)).predict(frame).cleaned
    ),
    "fit_outforest": lambda reference, frame, name: fitted(reference, name).predict(frame).cleaned,
    "apply_repairs": lambda reference, frame, name: frame.outliers.apply_repairs(
        fitted(reference, name).predict(frame, threshold=1).outliers
    ),
    "lof1d over": lambda reference, frame, name: frame.with_columns(
        scores=column(name).outliers.lof1d().over(column(reference.columns[-1]))
    ),
    "generate": lambda reference, frame, name: frame.outliers.generate({name: 0.1}, seed=0),
}
every_method = pytest.mark.parametrize("method", METHODS)
FRAME = with_cells(related(60), 0, a=9.0)
EXTREMES = {
    pl.Int8: [-128, 127, 0],
    pl.Int64: [-(2**63), 2**63 - 1, 0],
    pl.UInt64: [2**64 - 1, 2**64 - 2, 0],
    pl.Int128: [-(2**127), 2**127 - 1, 1],
    pl.UInt128: [2**128 - 1, 2**127, 1],
    pl.Decimal(38, 0): [Decimal(10**38 - 1), Decimal(1 - 10**38), Decimal(1)],
    pl.Decimal(38, 38): [Decimal("0." + "9" * 38), Decimal("1e-38"), Decimal(0)],
    pl.Float16: [65504.0, -65504.0, 1e-7],
    pl.Float32: [3.4e38, -3.4e38, 1e-45],
    pl.Float64: [1.797e308, -1.797e308, 1e-308, 5e-324],
}


@pytest.fixture(autouse=True)
def nothing_is_printed(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def run(method, engine, frame, name="a", reference=None):
    before = frame.clone()
    result = engine.collect(
        METHODS[method](frame if reference is None else reference, engine.frame(frame), name)
    )
    assert frame.equals(before)
    assert result.height == frame.height
    assert list(result.schema.items())[: frame.width] == list(frame.schema.items())
    for other in set(frame.columns) - {name}:
        assert result.get_column(other).alias("").equals(frame.get_column(other).alias(""))
    return result


@cache
def usual(method):
    return METHODS[method](FRAME, FRAME, "a")


def cleaned_file(model, frame, **options):
    with tempfile.TemporaryDirectory() as folder:
        frame.write_parquet(source := Path(folder, "data.parquet"))
        model.clean_files(source, folder, **options)
        return pl.read_parquet(Path(folder, "cleaned", source.name))


@every_method
@pytest.mark.parametrize("n_rows", [0, 1])
def test_empty_and_one_row_frames(method, engine, n_rows):
    if method in ("robust", "classic", "series"):
        with pytest.raises(ValueError, match="too few rows"):
            run(method, engine, FRAME[:n_rows])
    else:
        run(method, engine, FRAME[:n_rows], reference=FRAME)


@every_method
@pytest.mark.parametrize("value", [None, 2.5, np.inf, np.nan])
def test_null_constant_and_infinite_columns(method, engine, value):
    frame = FRAME.with_columns(a=pl.lit(value, pl.Float64), b=pl.lit(value, pl.Float64))
    result = run(method, engine, frame, reference=FRAME)
    if value is None or np.isnan(value):
        assert_series_equal(result["a"], frame["a"])


@every_method
@pytest.mark.parametrize("dtype", EXTREMES, ids=str)
def test_every_type_at_its_extremes(method, engine, dtype):
    frame = FRAME.with_columns(a=pl.Series((EXTREMES[dtype] * 20)[:60], dtype=dtype))
    if method == "apply_repairs" and not (dtype.is_float() or dtype == pl.Int8):
        with pytest.raises(ValueError, match="Float64"):
            run(method, engine, frame)
        return
    result = run(method, engine, frame.with_columns(b=pl.col("a").reverse()))
    assert result.null_count().sum_horizontal().item() == 0


@pytest.mark.parametrize("dtype", EXTREMES, ids=str)
@pytest.mark.parametrize("n_rows", [0, 1, 60])
def test_files_are_cleaned_as_frames_are_at_the_extremes(dtype, n_rows):
    frame = FRAME.with_columns(a=pl.Series((EXTREMES[dtype] * 20)[:60], dtype=dtype))[:n_rows]
    model = fitted(FRAME, None)
    for replace in (None, "pmm"):
        expected = model.predict(frame, replace=replace).cleaned
        assert_frame_equal(cleaned_file(model, frame, replace=replace), expected, check_exact=True)


@pytest.mark.parametrize("dtype", EXTREMES, ids=str)
def test_verdicts_and_splits_at_the_extremes(engine, dtype):
    frame = FRAME.with_columns(a=pl.Series((EXTREMES[dtype] * 20)[:60], dtype=dtype))
    model = fitted(frame, None)
    assert model.check(engine.frame(frame)).ok
    assert not fitted(FRAME, None).check(engine.frame(frame)).ok
    for part in (frame, frame[:0], frame[:1]):
        good, bad = engine.collect_all(*model.predict(engine.frame(part)).split())
        assert_frame_equal(pl.concat([good, bad]), part, check_row_order=False, check_exact=True)


odd_names = pytest.mark.parametrize(
    "names",
    [
        ["*", "^a$", "a", "", "^g$"],
        ["^a$", "*", "[x]", "a.b", "a"],
        ["row", "col", "score", "row_", "flags"],
        ["", "data 0", "index", "literal", "0"],
    ],
)


@every_method
@odd_names
def test_any_column_name(method, engine, names):
    frame = pl.DataFrame(dict(zip(names, FRAME, strict=True)))
    assert run(method, engine, frame, names[0]).rows() == usual(method).rows()


def verdicts_splits_and_files(frame, engine):
    model, batch = fitted(frame, None), engine.frame(frame)
    parts = [*engine.collect_all(*model.predict(batch).split()), cleaned_file(model, frame)]
    assert [part.schema for part in parts] == [frame.schema] * 3
    return [part.rows() for part in (*parts, model.check(batch).report.select("check", "ok"))]


def bounds_modes_and_row_scores(frame, engine):
    first, second = frame.columns[:2]
    options = {"bounds": {first: (None, 5)}, "replace": {second: "no"}, **SMALL}
    result = engine.frame(frame).outliers.outforest(**options)
    return [part.rows() for part in engine.collect_all(result.cleaned, result.row_scores)]


@cache
def under_plain_names(outputs):
    return outputs(FRAME, Engine("eager"))


@odd_names
@pytest.mark.parametrize("outputs", [verdicts_splits_and_files, bounds_modes_and_row_scores])
def test_any_column_name_in_other_outputs(outputs, engine, names):
    frame = pl.DataFrame(dict(zip(names, FRAME, strict=True)))
    assert outputs(frame, engine) == under_plain_names(outputs)


@pytest.mark.parametrize("name", ["*", "^a$", ""])
def test_any_name_in_series_expressions_and_reports(name):
    series = FRAME["a"].alias(name)
    assert series.outliers.lof1d().alias("a").equals(FRAME["a"].outliers.lof1d())
    assert series.outliers.generate(seed=0).name == series.outliers.lof1d().name == name
    frame = pl.DataFrame({name: series, "b": FRAME["b"], "c": FRAME["c"]})
    assert frame.select(column(name).outliers.lof1d()).columns == [name]
    result = frame.outliers.outforest(max_train_rows=50)
    assert (
        result.explain()[0, "col"] == result.summary()[0, "col"] == result.scores.columns[0] == name
    )


@every_method
def test_several_threads_at_once(method, engine):
    expected = usual(method)
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: run(method, engine, FRAME), range(4)):
            assert_frame_equal(result, expected, check_exact=True)


def test_verdicts_and_splits_from_several_threads_at_once(engine):
    model = po.fit_outforest(FRAME, n_trees=2)

    def outputs(_):
        parts = map(engine.collect, model.predict(engine.frame(FRAME)).split())
        return [part.rows() for part in (*parts, model.check(engine.frame(FRAME)).report)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(outputs, range(4))) == [outputs(None)] * 4


@pytest.mark.parametrize(
    ("k", "error"),
    [(2.0, TypeError), (True, TypeError), ("2", TypeError), (0, ValueError), (-1, ValueError)],
)
def test_a_bad_k_raises_at_the_call(engine, k, error):
    frame = engine.frame(FRAME)
    for call in (
        lambda k: frame.outliers.lof1d("a", k),
        lambda k: po.fit_lof1d(frame, "a", k),
        pl.col("a").outliers.lof1d,
        FRAME["a"].outliers.lof1d,
    ):
        with pytest.raises(error, match=f"`k` must be an integer of at least 1, got {k!r}"):
            call(k)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("columns", "absent"), ("columns", 3), ("columns", []), ("predictors", pl.col("a") + 1)],
        *[("index", "absent"), ("index", 3), ("skip", "absent"), ("skip", 3)],
        *[("order_by", "absent"), ("order_by", "g"), ("order_by", ["a", "b"]), ("by", "g")],
        *[("bounds", [0, 1]), ("bounds", {"absent": (0, 1)}), ("replace", {"absent": "no"})],
        *[("min_probability", 1.5), ("min_probability", "high")],
        *[("method", "fast"), ("replace", "NA"), ("impute", True), ("progress", "yes")],
        *[("threshold", 0), ("threshold", np.nan), ("threshold", "3"), ("pmm_k", 0)],
        *[("max_n_outliers", -1), ("max_prop_outliers", 1.5), ("seed", -1), ("n_threads", 0)],
        *[("n_folds", 1), ("n_trees", 2.5), ("min_node_size", 0), ("max_train_rows", 3)],
        *[("xgb_params", {"eta": 0.1}), ("xgb_params", {"subsample": 7}), ("xgb_params", [])],
    ],
)
def test_a_bad_forest_argument_is_named_at_the_call(engine, name, value):
    with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
        engine.frame(FRAME).outliers.outforest(**{name: value})


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: po.lof1d({"a": [1]}, "a"), "frame"),
        (lambda: po.lof1d(FRAME, "absent"), "col"),
        (lambda: po.lof1d(FRAME, "a", by="absent"), "by"),
        (lambda: po.lof1d(FRAME, "a", duplicates="drop"), "duplicates"),
        (lambda: po.fit_lof1d(FRAME, ["a", "b"]), "col"),
        (lambda: po.generate_outliers(FRAME, 2), "p"),
        (lambda: po.generate_outliers(FRAME, {"absent": 0.1}), "p"),
        (lambda: po.generate_outliers(FRAME, sd_factor=-1), "sd_factor"),
        (lambda: fitted(FRAME, None).predict(FRAME).plot("pie"), "what"),
        (lambda: fitted(FRAME, None).predict(FRAME).explain(-1), "n"),
        (lambda: fitted(FRAME, None).clean_files([], "out", executor=2), "executor"),
        (lambda: fitted(FRAME, None).clean_files([], "out", check="yes"), "check"),
        (lambda: fitted(FRAME, None).clean_files([], "out", limits={"nulls": 1}), "limits"),
        (lambda: po.outforest(FRAME, method="classic", replace="auto"), "replace"),
        (lambda: fitted(FRAME, None).check([1]), "batch"),
        (lambda: po.apply_repairs(FRAME, "review.csv"), "repairs"),
        (lambda: po.load(3), "path"),
        (lambda: po.apply_review(FRAME, 3), "path"),
        (lambda: po.outforest(FRAME).write_review("unwritten.xlsx", context="absent"), "context"),
        (lambda: fitted(FRAME, None).check(FRAME, period=3), "period"),
        (lambda: fitted(FRAME, None).clean_files([], "out", orphans="drop"), "orphans"),
    ],
)
def test_other_bad_arguments_are_named(call, name):
    with pytest.raises((TypeError, ValueError), match=f"`{name}`"):
        call()


def test_xgb_params_reach_the_trees():
    stumps = po.outforest(
        related(), "a", method="classic", xgb_params={"max_depth": 1, "max_bin": 8}
    )
    assert (
        stumps.summary()["r2"].item()
        < 0.8
        < po.outforest(related(), "a", method="classic").summary()["r2"].item()
    )


CELLS = {
    pl.Float64: st.floats() | st.floats(-3, 3),
    pl.Float32: st.floats(width=32),
    pl.Int64: st.integers(-(2**63), 2**63 - 1) | st.integers(0, 4),
    pl.UInt8: st.integers(0, 255),
    pl.Decimal(6, 2): st.decimals(-9999, 9999, places=2),
    pl.Boolean: st.booleans(),
    pl.String: st.sampled_from(["", "u", "v", "w"]),
    pl.Date: st.dates(),
    pl.List(pl.Int8): st.just([1]),
}


@st.composite
def mixed_frames(draw):
    n = draw(st.integers(8, 30))
    dtypes = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=5))
    cells = (draw(st.sampled_from([CELLS[t], CELLS[t] | st.none()])) for t in dtypes)
    return pl.DataFrame(
        [
            pl.Series(f"c{i}", draw(st.lists(c, min_size=n, max_size=n)), t)
            for i, (t, c) in enumerate(zip(dtypes, cells, strict=True))
        ]
    )


OPTIONS = {
    "impute": st.sampled_from([None, "linear", "forest", "sample"]),
    "replace": st.sampled_from([None, None, "probable", "pmm", "predictions", "null", "no"]),
    "min_probability": st.sampled_from([0, 0.5, 1]),
    "threshold": st.sampled_from([1e-9, 1, 3]),
    "max_n_outliers": st.none() | st.integers(0, 5),
    "max_prop_outliers": st.none() | st.floats(0, 1),
    "max_train_rows": st.sampled_from([10, None]),
    "columns": st.sampled_from([None, pl.selectors.numeric()]),
    "index": st.sampled_from([None, "key"]),
}


# Hypothesis often repeats an example with one cell copied over another, which is not worth a fit.
PASSED = set()


@pytest.mark.parametrize("method", ["robust", "classic"])
@pytest.mark.parametrize("order_by", [None, "at"])
@settings(max_examples=60)
@given(mixed_frames(), st.fixed_dictionaries(OPTIONS))
def test_outforest_keeps_its_promises_on_any_small_frame(method, order_by, frame, options):
    options = {**options, "method": method, "order_by": order_by}
    if (case := repr((frame.schema, frame.null_count().rows(), options))) in PASSED:
        return
    if method == "classic" and options["replace"] == "probable":
        options["replace"] = None
    if options["order_by"]:
        frame = frame.with_columns(at=(pl.int_range(pl.len()) ** 2 % 23).replace(1, None))
    if options["index"]:
        frame = frame.with_columns(key=pl.format("k{}", pl.int_range(pl.len())))
    try:
        result = frame.outliers.outforest(**options, n_trees=2, min_node_size=2)
    except ValueError as error:
        refusal = str(error)
    else:
        check_promises(frame, result, options)
        PASSED.add(case)
        return
    assert refusal.startswith(("nothing to check", "too few rows"))


@settings(max_examples=20)
@given(mixed_frames())
def test_a_review_changes_nothing_until_someone_decides(frame):
    frame = pl.concat([frame, frame]).with_columns(x=pl.int_range(pl.len()) ** 3 / 7)
    with tempfile.TemporaryDirectory() as folder:
        result = frame.outliers.outforest(threshold=1, n_trees=2)
        result.write_review(path := Path(folder, "review.xlsx"))
        assert_frame_equal(po.apply_review(frame, path), frame, check_exact=True)


def check_promises(frame, result, options):
    outliers, cleaned = result
    assert cleaned.schema == frame.schema
    assert sorted([*result.scores.columns, *result.skipped["col"]]) == sorted(frame.columns)
    for series in frame:
        repaired = outliers.filter("repaired", col=series.name)["row"].to_list()
        untouched = ~pl.Series(range(frame.height)).is_in(repaired)
        assert_series_equal(
            cleaned[series.name].filter(untouched), series.filter(untouched), check_exact=True
        )
    for scores in result.scores:
        cells = frame[scores.name]
        if cells.dtype.is_numeric():
            cells = cells.cast(pl.Float64).fill_nan(None)
            assert result.predictions[scores.name].is_finite().sum() == frame.height
        assert scores.is_null().equals(cells.is_null())
    sizes = np.abs(result.scores.to_numpy())
    caps = [(sizes > options["threshold"]).sum(), options["max_n_outliers"]]
    if options["max_prop_outliers"] is not None:
        caps.append(int(round(options["max_prop_outliers"] * (~np.isnan(sizes)).sum(), 6)))
    assert outliers.height == min(cap for cap in caps if cap is not None)
    assert outliers["score"].abs().is_sorted(descending=True)
    numbers = outliers.filter(pl.col("observed_text").is_null())
    assert numbers["score"].equals((numbers["observed"] - numbers["predicted"]) / numbers["rmse"])
    kept = outliers.filter(~pl.col("repaired"))
    assert kept["replacement"].equals(kept["observed"])
    if options["method"] == "robust":
        assert outliers["probability"].is_between(0, 1).all(ignore_nulls=False)
        if options["replace"] is None:
            assert (outliers.filter("repaired")["probability"] > options["min_probability"]).all()
    assert outliers["kept_because"].is_null().equals(outliers["repaired"], check_names=False)
    assert result.row_scores.height == frame.height
    assert result.row_scores["row_probability"].is_between(0, 1).all()
    good, bad = result.split()
    assert good.height + bad.height == frame.height
    assert_frame_equal(
        cleaned_file(result.model, frame), result.model.predict(frame).cleaned, check_exact=True
    )
    verdict = result.model.check(frame.lazy())
    assert verdict.ok == verdict.report["ok"].all()
    assert verdict.report.equals(result.model.check(frame).report)
    assert not result.model.check(frame.drop(result.model.columns[0])).ok
    if not (np.abs(outliers.select("observed", "suggested").to_numpy()) >= 2**53).any():
        step, repairs = -1 if options["index"] else 1, outliers.filter("repaired")
        mended = po.apply_repairs(frame[::step], repairs, index=options["index"])
        assert_frame_equal(mended, cleaned[::step])
    assert result.explain(3).height == min(3, outliers.height)
    assert result.summary()["n_repaired"].sum() == outliers["repaired"].sum()
    assert result.summary()["n_outliers"].sum() == outliers.height
    assert f"{outliers.height} of" in repr(result)
