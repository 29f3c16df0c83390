"""Calls as a user would write them. CI checks this file with mypy against the installed wheel."""

from typing import assert_type

import polars as pl
import polars.selectors as cs

import polars_outliers as po


def calls(eager: pl.DataFrame, lazy: pl.LazyFrame) -> None:
    assert_type(po.lof1d(eager, "x", k=5, by=["g", pl.col("h")]), pl.DataFrame)
    assert_type(po.lof1d(lazy, cs.numeric(), duplicates="exact"), pl.LazyFrame)
    outliers, cleaned = po.outforest(eager, method="classic")
    assert_type(outliers, pl.DataFrame)
    assert_type(po.outforest(lazy, ["x"]).cleaned, pl.LazyFrame)
    assert_type(po.outforest(lazy).explain(), pl.DataFrame)
    assert_type(po.fit_outforest(lazy).predict(cleaned).scores, pl.DataFrame)
    assert_type(po.fit_outforest(eager).clean_files(["a.parquet"], "out"), pl.DataFrame)
    assert_type(po.outforest(eager, replace="auto", min_probability=1).explain(None), pl.DataFrame)
    model = po.fit_outforest(lazy, skip=cs.integer(), order_by="at", by=["site", "sensor"])
    assert_type(model.rules, list[str])
    assert_type(model.predict(eager, replace=None).split(), tuple[pl.DataFrame, pl.DataFrame])
    assert_type(model.clean_files("raw", "out", check=True, limits={"nulls": 0.2}), pl.DataFrame)
    verdict = po.fit_outforest(eager, index="id").check(
        lazy, limits={"unit": None, ("x", "nulls"): 1}
    )
    assert_type(verdict, po.Verdict)
    assert_type(verdict.ok, bool)
    assert_type(verdict.report, pl.DataFrame)
    assert_type(po.outforest(lazy, index=["id"]).split(), tuple[pl.LazyFrame, pl.LazyFrame])
    assert_type(po.apply_repairs(lazy, outliers, index="id"), pl.LazyFrame)
    assert_type(po.apply_review(lazy, "review.xlsx"), pl.LazyFrame)
    assert_type(po.apply_repairs(eager, lazy), pl.DataFrame)
    assert_type(po.fit_lof1d(eager, "x").predict(lazy), pl.LazyFrame)
    assert_type(po.generate_outliers(eager["x"], p=0.1), pl.Series)
    assert_type(po.load("model"), po.OutForestModel | po.Lof1dModel)
    po.outforest(eager, method="quick")  # type: ignore[arg-type]
