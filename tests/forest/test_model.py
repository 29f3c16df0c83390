from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_outliers as po
from tests.tables import counting, related, with_cells

MEMBERS = ("outliers", "cleaned", "scores", "predictions")
REFERENCE = related(1500).outliers.generate(0.002, seed=3)
NEW = related(1000, seed=1)
DIRTY = NEW.outliers.generate(0.02, seed=0)
SMALL = {"n_trees": 2, "n_folds": 2}  # a lazy result fits again for each query
BY_CHANCE = {"robust": 4, "classic": 20}  # flags in NEW; one RMSE a column gives about 11


@pytest.fixture(scope="module", params=["robust", "classic"])
def model(request):
    return po.fit_outforest(REFERENCE, method=request.param)


def test_predict_finds_and_repairs_with_reference_donors(model):
    outliers, cleaned = model.predict(
        with_cells(NEW, 3, d=50.0), replace="probable" if model.method == "robust" else None
    )
    assert outliers.row(0)[:2] == (3, "d")
    assert cleaned[3, "d"] == pytest.approx(NEW[3, "d"], abs=0.5)
    assert all(
        value in REFERENCE[name] for name, value in outliers.select("col", "replacement").rows()
    )


@pytest.mark.parametrize("names", ["a", "ab", "abc", "g", "abcg"])
@pytest.mark.parametrize("dtype", [None, pl.Null])
def test_new_nulls_make_no_false_outliers(model, names, dtype):
    new = NEW.with_columns(pl.lit(None, dtype or NEW[name].dtype).alias(name) for name in names)
    outliers, cleaned = model.predict(new)
    assert outliers.height <= BY_CHANCE[model.method]
    assert cleaned.schema == new.schema


def test_a_missing_predictor_of_a_curve_makes_no_false_outliers():
    x = np.random.default_rng(0).uniform(-2, 2, 3000)
    frame = pl.DataFrame(
        {"x": x, "y": np.cos(3 * x) + 0.02 * np.random.default_rng(1).normal(size=3000)}
    )
    assert po.fit_outforest(frame).predict(frame.with_columns(x=None)).outliers.is_empty()


def test_unseen_categories_make_no_false_outliers(model):
    outliers = model.predict(NEW.with_columns(pl.col("g") + "!")).outliers
    assert outliers.height <= BY_CHANCE[model.method]


@pytest.mark.parametrize("coding", [pl.Categorical, pl.Enum(["top", "other", "mid", "low"])])
def test_coding_order_and_extra_columns_do_not_matter(model, coding):
    new = DIRTY.with_columns(pl.col("g").cast(coding), extra=1)[:, ::-1]
    result = model.predict(new)
    assert_frame_equal(result.outliers, model.predict(DIRTY).outliers, check_exact=True)
    assert result.cleaned.schema == new.schema
    assert ("extra", "not in the model") in result.skipped.rows()


def test_wider_types_other_time_units_and_later_dates():
    rng = np.random.default_rng(0)
    hours = rng.integers(0, 700, 800)
    frame = pl.DataFrame(
        {
            "t": [datetime(2020, 1, 1) + timedelta(hours=int(h)) for h in hours],
            "y": (hours + rng.normal(0, 9, 800)).astype(np.int16),
        }
    )
    model = po.fit_outforest(frame)
    wider = frame.cast({"t": pl.Datetime("ns"), "y": pl.Float64})
    assert_frame_equal(model.predict(wider).scores, model.predict(frame).scores, check_exact=True)
    assert model.predict(frame.with_columns(pl.col("t") + timedelta(days=400))).outliers.is_empty()


def test_missing_or_incompatible_columns_are_named(model, engine):
    with pytest.raises(ValueError, match="needs 'b'"):
        model.predict(engine.frame(NEW.drop("b")))
    for changed in ({"b": pl.col("b").cast(pl.String)}, {"g": 1}, {"a": True}):
        with pytest.raises(TypeError, match=repr(next(iter(changed)))):
            model.predict(engine.frame(NEW.with_columns(**changed)))


def test_a_row_does_not_depend_on_its_batch(model):
    new = DIRTY.with_columns(pl.when(pl.col("d") > 0).then("b").alias("b"))
    whole = model.predict(new)
    rows = whole.outliers["row"].head(10).to_list()
    for chosen in ([rows[0]], rows, list(range(999, 0, -3))):
        part = model.predict(new[chosen])
        for member in MEMBERS[1:]:
            assert_frame_equal(
                getattr(part, member), getattr(whole, member)[chosen], check_exact=True
            )


def test_the_model_of_a_result_is_the_fitted_model():
    options = {"max_train_rows": 400, "threshold": 2.5}
    expected = po.fit_outforest(REFERENCE, **options).predict(DIRTY).outliers
    assert expected["threshold"].unique().to_list() == [2.5]
    for model in (
        po.outforest(REFERENCE, **options).model,
        po.fit_outforest(REFERENCE.lazy(), **options),
    ):
        assert_frame_equal(model.predict(DIRTY).outliers, expected, check_exact=True)


def test_a_lazy_fit_samples_the_whole_frame(tmp_path):
    related(20_000).sort("g").write_parquet(tmp_path / "sorted.parquet", row_group_size=1000)
    model = po.fit_outforest(pl.scan_parquet(tmp_path / "sorted.parquet"), max_train_rows=600)
    assert model.predict(NEW).summary()["r2"].min() > 0.95


@pytest.mark.parametrize("engine_name", ["in-memory", "streaming"])
@pytest.mark.parametrize("how", ["outforest", "predict", "capped"])
def test_lazy_equals_eager(model, engine_name, how, tmp_path):
    run = {
        "outforest": lambda frame: frame.outliers.outforest(method=model.method, **SMALL),
        "predict": model.predict,
        "capped": lambda frame: model.predict(frame, max_n_outliers=7),
    }[how]
    DIRTY[:500].write_parquet(tmp_path / "new.parquet", row_group_size=85)
    eager, lazy = run(DIRTY[:500]), run(pl.scan_parquet(tmp_path / "new.parquet"))
    together = pl.collect_all([getattr(lazy, member) for member in MEMBERS], engine=engine_name)
    for member, collected in zip(MEMBERS, together, strict=True):
        assert_frame_equal(collected, getattr(eager, member), check_exact=True)
    for member, later in [
        ("cleaned", lambda f: f.filter(pl.col("a") > 1).select("b")),
        ("cleaned", lambda f: f.head(5)),
        ("scores", lambda f: f.tail(5)),
        ("outliers", lambda f: f.filter(pl.col("row") > 300).head(3)),
    ]:
        assert_frame_equal(
            later(getattr(lazy, member)).collect(engine=engine_name), later(getattr(eager, member))
        )
    assert_frame_equal(lazy.summary(), eager.summary())
    assert_frame_equal(lazy.explain(3), eager.explain(3))


def test_lazy_results_read_nothing_until_collected(model):
    frame, reads = counting(DIRTY)
    for result in (frame.outliers.outforest(), model.predict(frame)):
        assert "lazy" in repr(result)
        assert "lazy" in result._repr_html_()
        assert all(getattr(result, member).collect_schema() for member in MEMBERS)
    assert result.model is model
    assert not reads


@pytest.mark.parametrize("engine_name", ["in-memory", "streaming"])
def test_collect_all_fits_once(engine_name, monkeypatch):
    from polars_outliers._forest import fitting

    fits, train = [], fitting.fit_cells
    monkeypatch.setattr(fitting, "fit_cells", lambda *a, **k: fits.append(1) or train(*a, **k))
    pl.collect_all(list(DIRTY.lazy().outliers.outforest()), engine=engine_name)
    assert len(fits) == 1


def test_lazy_scores_are_null_for_a_column_that_the_data_rules_out():
    frame = NEW.with_columns(constant=1, id=pl.int_range(pl.len()))
    expected = frame.outliers.outforest().scores.with_columns(constant=pl.lit(None, pl.Float64))
    assert_frame_equal(frame.lazy().outliers.outforest().scores.collect(), expected)


def test_a_large_batch_streams_in_slices(model, monkeypatch):
    from polars_outliers._forest.output import lazy

    monkeypatch.setattr(lazy, "_MAX_ROWS", 400)
    for sliced, whole in zip(model.predict(DIRTY.lazy()), model.predict(DIRTY), strict=True):
        assert_frame_equal(sliced.collect(), whole)


def test_the_frames_of_a_result_are_built_without_queries(model, monkeypatch):
    """A query would cost a single row more than its forests do."""
    result = model.predict(with_cells(NEW[:1], 0, a=1e6), replace="null")
    assert result._frames.repaired.any()
    monkeypatch.delattr(pl.DataFrame, "lazy")
    outliers, cleaned = result
    assert cleaned[0, outliers[0, "col"]] is None
