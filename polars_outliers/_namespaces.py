"""The `outliers` namespaces. Each method calls one typed function."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import polars as pl

from polars_outliers._forest.api import outforest
from polars_outliers._frames import Columns, Frame, expressions
from polars_outliers._generate import generate_outliers
from polars_outliers._lof.columns import Duplicates, LofOptions, score_expression, score_series
from polars_outliers._lof.frame import lof1d
from polars_outliers._repairs import apply_repairs
from polars_outliers._review import apply_review


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a method of a function that takes the data first, with its signature and its help."""

    def method(self: FrameNamespace | SeriesNamespace, *args: Any, **kwargs: Any) -> Any:
        return function(self._data, *args, **kwargs)

    method.__name__, method.__doc__ = function.__name__, function.__doc__
    method.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return method


@pl.api.register_dataframe_namespace("outliers")
@pl.api.register_lazyframe_namespace("outliers")
class FrameNamespace:
    """Outlier detection on a DataFrame or LazyFrame."""

    def __init__(self, frame: Frame) -> None:
        self._data = frame

    lof1d = _method(lof1d)
    outforest = _method(outforest)
    apply_repairs = _method(apply_repairs)
    apply_review = _method(apply_review)
    generate = _method(generate_outliers)


@pl.api.register_series_namespace("outliers")
class SeriesNamespace:
    """Outlier detection on a Series."""

    def __init__(self, series: pl.Series) -> None:
        self._data = series

    def lof1d(self, k: int | None = None, *, duplicates: Duplicates = "widen") -> pl.Series:
        """Return each value's Local Outlier Factor; see `polars_outliers.lof1d`."""
        return score_series(self._data, None, LofOptions(k, duplicates))

    generate = _method(generate_outliers)


@pl.api.register_expr_namespace("outliers")
class ExprNamespace:
    """Outlier detection in expressions."""

    def __init__(self, expr: pl.Expr) -> None:
        self._expr = expr

    def lof1d(
        self, k: int | None = None, *, by: Columns | None = None, duplicates: Duplicates = "widen"
    ) -> pl.Expr:
        """Return each value's Local Outlier Factor; see `polars_outliers.lof1d`.

        `by` equals `.over(by)`. With either, and in `agg` and `rolling`, all groups share one pass.
        """
        keys = [] if by is None else expressions("by", by)
        return score_expression(self._expr, keys, LofOptions(k, duplicates))
