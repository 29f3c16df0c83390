import json
import sys
from datetime import date
from functools import cache

import numpy as np
import polars as pl
import pytest
import vl_convert

import polars_outliers as po
from tests.tables import related, with_cells

CHARTS = ["counts", "scores", "fit", "cells"]
ODD = "</script><b>a.b:[x]'\"\\"


def drawn(chart):
    """Render a chart under Altair's default row limit, and return its SVG."""
    spec = json.dumps(chart.to_dict(), allow_nan=False)
    assert "tooltip" in spec
    return vl_convert.vegalite_to_svg(spec).replace("\u2060", "")


@pytest.fixture(scope="module")
def large():
    frame = with_cells(related(60_000).outliers.generate(0.1, seed=0), 7, a=12345.0, d=np.inf)
    return frame.rename({"a": ODD}).outliers.outforest(max_train_rows=1000)


@pytest.mark.parametrize("what", CHARTS)
def test_large_results_render_with_names_as_text(large, what):
    chart = large.plot(what)
    assert "&lt;/script&gt;&lt;b&gt;a.b:[x]" in drawn(chart)
    assert "</script><b>" not in chart.to_html()
    assert what == "counts" or "12345" in chart.to_json(validate=False)


@cache
def without_flags(n_rows):
    return po.fit_outforest(related(100)).predict(related(n_rows), threshold=99)


@pytest.mark.parametrize("what", CHARTS)
@pytest.mark.parametrize("n_rows", [0, 50])
def test_results_without_flags_render(what, n_rows):
    assert drawn(without_flags(n_rows).plot(what)).startswith("<svg")


def test_a_value_between_two_modes_stands_out():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0, 1, 9000), rng.normal(100, 1, 9000), [50]])
    chart = po.fit_lof1d(pl.DataFrame({ODD: values}), ODD).plot()
    assert "a.b:[x]" in drawn(chart)
    assert "</script><b>" not in chart.to_html()
    scored = [
        row
        for rows in chart.to_dict(validate=False)["datasets"].values()
        for row in rows
        if "score" in row
    ]
    assert max(scored, key=lambda row: row["score"])["value"] == pytest.approx(50, abs=2)


@pytest.mark.parametrize("dtype", [pl.Date, pl.Duration, pl.Int128])
def test_lof_panels_are_titled_by_group(dtype):
    frame = pl.DataFrame(
        {
            "x": pl.Series([1, 2, 4, 7, 7, 9]).cast(dtype),
            "g": [date(2020, 1, 2)] * 3 + [None] * 2 + [date(1999, 1, 1)],
        }
    )
    svg = drawn(po.fit_lof1d(frame, "x", by="g").plot())
    assert "g = 2020-01-02" in svg
    assert "g = null" in svg


def test_without_altair_the_error_gives_the_install_command(large, monkeypatch):
    monkeypatch.setitem(sys.modules, "altair", None)
    for module in ("_charts", "_forest.output.charts"):
        monkeypatch.delitem(sys.modules, f"polars_outliers.{module}", raising=False)
    with pytest.raises(ImportError, match="pip install"):
        large.plot()
