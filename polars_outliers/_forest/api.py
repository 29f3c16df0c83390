"""`outforest` and `fit_outforest` on frames."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_outliers._arguments import thread_count
from polars_outliers._forest import parameters
from polars_outliers._forest.columns.roles import Request
from polars_outliers._forest.evidence.series.ordering import Ordering
from polars_outliers._forest.fitting import FitJob
from polars_outliers._forest.model import OutForestModel, OutForestResult
from polars_outliers._forest.output.findings import index_names
from polars_outliers._forest.output.lazy import LazyFindings
from polars_outliers._forest.parameters import Bounds, Impute, Method, ReplaceArgument
from polars_outliers._frames import Columns, Frame, FrameT, require_columns, schema_of


def outforest(
    frame: FrameT,
    columns: Columns | None = None,
    *,
    skip: Columns | None = None,
    index: Columns | None = None,
    predictors: Columns | None = None,
    order_by: str | pl.Expr | None = None,
    by: Columns | None = None,
    bounds: Bounds | None = None,
    method: Method = "robust",
    threshold: float = parameters.THRESHOLD,
    max_n_outliers: int | None = None,
    max_prop_outliers: float | None = None,
    replace: ReplaceArgument = None,
    min_probability: float = parameters.MIN_PROBABILITY,
    pmm_k: int = 3,
    impute: Impute | None = None,
    n_folds: int = parameters.N_FOLDS,
    n_trees: int = parameters.N_TREES,
    min_node_size: int = parameters.MIN_NODE_SIZE,
    max_train_rows: int | None = parameters.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestResult[FrameT]:
    """Find and repair wrong cells, by predicting each column from the others.

    A number's score is `(observed - predicted) / rmse`, and its prediction comes from forests that
    never saw its row. Row order is kept. A LazyFrame is not read until an output is collected, and
    is then held in memory; `fit_outforest` and `OutForestModel.predict` stream instead.

    Parameters
    ----------
    frame
        A DataFrame or LazyFrame of at least 10 rows.
    columns
        Names or selectors of the columns to check. By default all numbers, text, Booleans and
        dates, except identifiers, free text, parts of dates, numeric flags and constants. The
        classic method checks only numbers.
    skip
        Names or selectors of columns to leave unchecked, even among `columns`. They still predict.
    index
        Names or selectors of key columns. They are never checked, and they name each row in
        `outliers`, `explain()` and the charts. The model remembers them.
    predictors
        Names or selectors of the columns to predict from. By default all that can.
    order_by
        The column of times, or of numbers, that orders the rows. Each cell is then also predicted
        from the cells before and after it in its series. The rows may come in any order.
    by
        Names or selectors of the keys that tell one series from another. It needs `order_by`.
    bounds
        The lowest and highest possible value of some columns, as in `{"rain": (0, 400)}`; None
        leaves an end open. A value outside is wrong, and nothing is learnt from it.
    method
        "robust" gives each cell a scale of its own and blames only the cells that spoil a row.
        "classic" is the method of R outForest: one pass, and one RMSE per column.
    threshold
        Cells whose absolute score is above this are flagged.
    max_n_outliers, max_prop_outliers
        Flag only the worst cells: at most this many, or this share of the non-null checked cells.
    replace
        What `cleaned` holds in a flagged cell, or a dict of that by column. "auto", the robust
        default, makes only the repairs that are sure, and "probable" all that are likely; both
        undo slips exactly. The others treat every flagged cell alike: the value of a row with a
        similar prediction ("pmm", the classic default), the prediction, null, or ("no") the value
        as it was.
    min_probability
        A cell is likely wrong, and not just rare, if its probability is above this.
    pmm_k
        How many of the most similar rows "pmm" draws from.
    impute
        How missing predictors are filled: "linear" from the other predictors, "forest" by chained
        forests, "sample" by random draws. By default "linear" if robust, "forest" if classic.
    n_folds, n_trees, min_node_size
        The number of folds, of trees in each fold's forest, and of rows in the smallest leaf.
        A table so long that half of it fills each forest takes two folds.
    max_train_rows
        Forests learn from a random sample of this many rows, or from all with None.
    xgb_params
        XGBoost parameters that shape the trees, such as `{"max_depth": 10}`.
    seed
        The same input and seed give the same result, on any number of threads.
    n_threads
        By default as many as Polars uses.
    progress
        Whether to show a progress bar. By default only for slow work in a terminal or notebook.

    Returns
    -------
    A result that unpacks as `outliers, cleaned`.

    Examples
    --------
    >>> import polars_outliers as po
    >>> metres = pl.Series(range(200)) / 10
    >>> frame = pl.DataFrame({"m": metres, "ft": metres * 3.28, "yd": metres * 1.09})
    >>> frame[50, "ft"] = 45.0
    >>> outliers, cleaned = po.outforest(frame)
    >>> outliers.select("row", "col", "observed", pl.col("predicted").round(1))
    shape: (1, 4)
    ┌─────┬─────┬──────────┬───────────┐
    │ row ┆ col ┆ observed ┆ predicted │
    │ --- ┆ --- ┆ ---      ┆ ---       │
    │ i64 ┆ str ┆ f64      ┆ f64       │
    ╞═════╪═════╪══════════╪═══════════╡
    │ 50  ┆ ft  ┆ 45.0     ┆ 16.4      │
    └─────┴─────┴──────────┴───────────┘
    """
    schema = schema_of(frame)
    keys = index_names(index, schema)
    request = Request.of(schema, columns, predictors, skip, keys, method, bounds)
    fit = parameters.FitParameters(
        method, impute, n_folds, n_trees, min_node_size, max_train_rows, xgb_params, seed
    )
    flags = parameters.FlagParameters(
        threshold, max_n_outliers, max_prop_outliers, pmm_k, seed, min_probability, keys
    ).with_modes(replace, method)
    ordering = Ordering.of(schema, order_by, by)
    job = FitJob(request, ordering, fit, flags, thread_count(n_threads), progress)
    require_columns(schema, flags.modes, "`replace`")
    if isinstance(frame, pl.DataFrame):
        return OutForestResult(schema, job.run(frame))
    if not (names := job.request.candidates):
        raise ValueError(
            "nothing to check: every column is a key, or of a type that is not checked"
        )
    numbers = [name for name in names if schema[name].is_numeric()]
    plans = LazyFindings(frame, lambda f: job.run(f).findings, names, numbers, keys, False)
    return OutForestResult(schema, lambda: job.run(frame.collect()), plans)


def fit_outforest(
    frame: Frame,
    columns: Columns | None = None,
    *,
    skip: Columns | None = None,
    index: Columns | None = None,
    predictors: Columns | None = None,
    order_by: str | pl.Expr | None = None,
    by: Columns | None = None,
    bounds: Bounds | None = None,
    method: Method = "robust",
    threshold: float = parameters.THRESHOLD,
    impute: Impute | None = None,
    n_folds: int = parameters.N_FOLDS,
    n_trees: int = parameters.N_TREES,
    min_node_size: int = parameters.MIN_NODE_SIZE,
    max_train_rows: int | None = parameters.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestModel:
    """Fit forests on reference data, to clean and check new data with.

    The options are those of `outforest`. `threshold` decides which reference cells may serve as
    replacements, and is the default of `predict`. A LazyFrame is streamed twice, to survey its
    columns and to draw `max_train_rows` from all rows, so it may be larger than memory.
    An `index` takes further passes, to count keys and periods. With `order_by` it is held whole.
    """
    schema = schema_of(frame)
    keys = index_names(index, schema)
    request = Request.of(schema, columns, predictors, skip, keys, method, bounds)
    fit = parameters.FitParameters(
        method, impute, n_folds, n_trees, min_node_size, max_train_rows, xgb_params, seed
    )
    ordering = Ordering.of(schema, order_by, by)
    flags = parameters.FlagParameters(threshold, index=keys)
    job = FitJob(request, ordering, fit, flags, thread_count(n_threads), progress)
    outcome = job.run_on_sample(frame)
    return OutForestModel(outcome.detector, outcome.measure_reference())
