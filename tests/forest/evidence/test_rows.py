"""Scores of whole rows."""

import numpy as np
import polars as pl
import pytest

import polars_outliers as po
from tests.tables import related, with_cells

FAST = {"n_trees": 4, "n_folds": 3}


@pytest.fixture(scope="module")
def model():
    return po.fit_outforest(related(), **FAST)


def test_a_row_between_two_clusters_is_the_oddest():
    values = np.random.default_rng(0).normal(size=(500, 5)) + np.resize([-4, 4], (500, 1))
    values[7] = 0
    scores = po.outforest(pl.DataFrame(values), **FAST).row_scores["row_score"]
    assert scores.arg_max() == 7
    assert scores.median() == pytest.approx(1, abs=0.05)


def test_the_probability_is_that_a_cell_is_wrong(model):
    new = related(30, seed=1)
    rows = model.predict(with_cells(new, 0, a=new[0, "a"] + 50)).row_scores
    assert rows["row_probability"][0] > 0.9
    assert rows["row_probability"][1:].max() < 0.1


def test_rows_score_alike_in_any_batch_and_after_saving(model, tmp_path):
    new = related(30, seed=1)
    rows = model.predict(new).row_scores
    model.save(tmp_path / "model")
    loaded = po.load(tmp_path / "model")
    assert loaded.predict(new.lazy()).row_scores.collect(engine="streaming").equals(rows)
    assert loaded.predict(new[5:6]).row_scores.equals(rows[5:6])
    assert loaded.predict(new[:0]).row_scores.schema == rows.schema


def test_the_order_of_rows_does_not_matter():
    frame = related(200)
    first, second = (po.outforest(f, **FAST).row_scores for f in (frame, frame.reverse().lazy()))
    assert second.collect().reverse().equals(first)
