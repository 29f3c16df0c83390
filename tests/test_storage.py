import hashlib
import json
import pickle
import struct
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_outliers as po
from polars_outliers._storage import container
from tests.tables import flags, related

STORED = Path(__file__).with_name("stored")
FRAME = related(200).outliers.generate(0.02, seed=0)
MODELS = {
    "robust": lambda: po.fit_outforest(FRAME, n_trees=2),
    "classic": lambda: po.fit_outforest(FRAME, method="classic", n_trees=2),
    "lof": lambda: po.fit_lof1d(FRAME, "a", by="g"),
    "wide lof": lambda: po.fit_lof1d(FRAME.select(a=(pl.col("a") * 1e30).cast(pl.Int128)), "a"),
}


def output(model, frame):
    result = model.predict(frame)
    return result if isinstance(result, pl.DataFrame) else result.outliers


@pytest.fixture(scope="module")
def content():
    return container.to_bytes(MODELS["robust"]())


@pytest.mark.parametrize("kind", MODELS)
def test_round_trip(kind, tmp_path):
    model = MODELS[kind]()
    expected = output(model, FRAME)
    model.save(tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    for copy in (po.load(str(tmp_path / "model")), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        assert_frame_equal(output(copy, FRAME), expected, check_exact=True)


@pytest.mark.parametrize("name", ["v1-classic", "v1-lof", "v2-classic", "v2-lof"])
def test_models_of_every_format_version_still_give_their_results(name):
    """Never write these files again: a new format version adds files of its own."""
    found = output(po.load(STORED / f"{name}.model"), pl.read_parquet(STORED / "new.parquet"))
    expected = pl.read_parquet(STORED / f"{name}.parquet")
    assert_frame_equal(found.select(expected.columns), expected, rel_tol=1e-5)


@pytest.mark.parametrize(("name", "table"), [("robust", "new"), ("ledger", "ledger-new")])
def test_a_robust_model_of_version_2_keeps_its_predictions_and_flags(name, table):
    new = pl.read_parquet(STORED / f"{table}.parquet")
    found = po.load(STORED / f"v2-{name}.model").predict(new, replace="probable").outliers
    expected = pl.read_parquet(STORED / f"v2-{name}.parquet")
    kept = ["row", "col", "observed", "predicted", "slip", "suggested", "repaired"]
    assert_frame_equal(found.select(kept), expected.select(kept), rel_tol=1e-5)
    likely = expected["probability"] > 0.3  # below this, a suspect now has a least probability
    now, before = found["probability"].filter(likely), expected["probability"].filter(likely)
    assert now.to_list() == pytest.approx(before, abs=0.01)


@pytest.mark.parametrize("name", ["v3-mixed", "v4-mixed"])
def test_a_stored_model_keeps_its_text_dates_bounds_and_periods(name):
    model, new = po.load(STORED / f"{name}.model"), pl.read_parquet(STORED / "mixed-new.parquet")
    kept = ["row", "col", "predicted", "slip", "suggested", "suggested_text"]
    found = model.predict(new).outliers.filter("repaired").sort("row")
    expected = pl.read_parquet(STORED / "v3-mixed.parquet").filter("repaired").sort("row")
    assert found["col"].to_list() == ["tax", "net", "region", "paid"]
    assert_frame_equal(found.select(kept), expected.select(kept), rel_tol=1e-5)
    period = date(2024, 3, 3), date(2024, 3, 11)
    assert model.check(new[8:], period=period).ok
    assert not model.check(new[8:].filter(shop="Brighton"), period=period).ok


def test_a_stored_model_keeps_its_rules_and_profile():
    model, new = po.load(STORED / "v2-ledger.model"), pl.read_parquet(STORED / "ledger-new.parquet")
    assert "total = net + tax" in model.rules
    assert model.predict(new).row_scores["row_score"].is_null().all()
    assert model.check(new).ok
    assert not model.check(new.with_columns(pl.col("net") * 100)).ok


@pytest.mark.parametrize("name", ["b", "d", "g"])
def test_a_model_of_version_2_still_notices_a_shuffle(name):
    model, new = po.load(STORED / "v2-classic.model"), pl.read_parquet(STORED / "new.parquet")
    backwards = model.check(new.with_columns(pl.col(name).reverse())).report
    assert model.check(new).ok
    assert "shuffled" in backwards.filter(~pl.col("ok"))["check"]


def test_a_robust_model_of_version_1_flags_the_clear_errors_and_cleans_safely():
    found = output(po.load(STORED / "v1-robust.model"), pl.read_parquet(STORED / "new.parquet"))
    before = pl.read_parquet(STORED / "v1-robust.parquet")
    clear = before.filter(pl.col("score").abs() > 15)
    assert flags(found) >= flags(clear) != set()
    assert flags(found.filter("repaired")) <= flags(before.filter(pl.col("score").abs() > 4))


@pytest.mark.parametrize("table", ["nulls", "large", "wide"])
@pytest.mark.parametrize("method", ["robust", "classic"])
def test_stored_forests_give_every_cell_its_prediction_and_score(table, method):
    model = po.load(STORED / f"v1-{table}-{method}.model")
    result = model.predict(pl.read_parquet(STORED / f"{table}-new.parquet"))
    found = result.predictions.select(pl.all().name.prefix("predicted ")).hstack(
        result.scores.select(pl.all().name.prefix("score "))
    )
    expected = pl.read_parquet(STORED / f"v1-{table}-{method}.parquet")
    if method == "robust":
        assert result.outliers.row(0)[:2] == (3, "x1")
        assert flags(result.outliers.filter("repaired")) <= {(3, "x1")}
        # Scores follow the error model, and a suspect may now be masked in another way.
        scores = pl.selectors.starts_with("score")
        both = pl.concat([expected.select(scores), found.select(scores)]).fill_null(0).to_numpy()
        is_calm = (abs(both) < 2.5).reshape(2, found.height, -1).all(axis=(0, 2))
        assert is_calm.mean() > 0.7
        found, expected = (frame.filter(is_calm).drop(scores) for frame in (found, expected))
    assert_frame_equal(found, expected, rel_tol=1e-5)


def test_a_large_model_saves_only_the_fold_that_serves_new_rows(tmp_path):
    result = po.outforest(related(10_000), "a", method="classic", threshold=2)
    result.model.save(tmp_path / "model")
    assert (tmp_path / "model").stat().st_size < 0.8 * len(container.to_bytes(result.model))
    assert output(po.load(tmp_path / "model"), FRAME).equals(output(result.model, FRAME))
    assert result.explain().height


@given(st.data())
def test_any_damage_is_a_value_error(content, tmp_path_factory, data):
    start = data.draw(st.integers(0, 40) | st.integers(0, len(content)))
    damaged = (
        content[:start]
        + data.draw(st.binary(max_size=4))
        + content[start + data.draw(st.sampled_from([0, 1, 4, 10**9])) :]
    )
    path = tmp_path_factory.getbasetemp() / "damaged"
    path.write_bytes(damaged if damaged != content else b"")
    with pytest.raises(ValueError, match=r"truncated|altered|oversized|newer"):
        po.load(path)


def sealed(manifest):
    text = json.dumps(manifest).encode()
    body = struct.pack("<8sIQQ", b"PLOUTLRS", 1, len(text), 0) + text
    return body + hashlib.sha256(body).digest()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b[:-1], "truncated"),
        (lambda b: b[:500] + bytes([b[500] ^ 1]) + b[501:], "altered"),
        (lambda b: b + b"\0", "oversized"),
        (lambda b: b[:8] + b"\5" + b[9:], "version 5, newer"),
        (lambda b: pickle.dumps(print), "not a polars_outliers model"),
        (lambda b: sealed({"class": "os.system", "fields": {}}), "does not describe a model"),
        (lambda b: sealed({"array": "O", "shape": [0], "bytes": [0, 0]}), "does not describe"),
        (lambda b: sealed([1]), "does not describe a model"),
    ],
)
def test_the_error_says_what_is_wrong(content, tmp_path, change, message):
    (tmp_path / "model").write_bytes(change(content))
    with pytest.raises(ValueError, match=message):
        po.load(tmp_path / "model")


def test_the_size_limit_holds_both_ways_and_a_failed_save_keeps_the_old_file(
    content, tmp_path, monkeypatch
):
    (tmp_path / "model").write_bytes(content)
    monkeypatch.setattr(container, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="oversized"):
        po.load(tmp_path / "model")
    with pytest.raises(ValueError, match="may hold 100"):
        MODELS["lof"]().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content]
