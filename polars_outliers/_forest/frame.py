"""`outforest` and `fit_outforest` on frames."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
import polars as pl

from polars_outliers._arrays import Array
from polars_outliers._forest import options as defaults
from polars_outliers._forest.cells import Features, fit_cells
from polars_outliers._forest.encoding import Encoding
from polars_outliers._forest.findings import Findings
from polars_outliers._forest.flagging import Donors
from polars_outliers._forest.lazy import defer
from polars_outliers._forest.model import OutForestModel
from polars_outliers._forest.options import (
    FitOptions,
    FlagOptions,
    Impute,
    Method,
    Replace,
    thread_count,
)
from polars_outliers._forest.result import OutForestResult
from polars_outliers._forest.roles import Request, assign_roles
from polars_outliers._frames import Columns, Frame, schema_of, unused_name
from polars_outliers._progress import check_progress, progress_bar


@dataclass(frozen=True)
class _Job:
    """The checked arguments of one call."""

    request: Request
    fit: FitOptions
    flags: FlagOptions
    n_threads: int
    progress: bool | None

    def __post_init__(self) -> None:
        check_progress(self.progress)

    def sample_rows(self, height: int) -> Array:
        """Return the rows to learn from, in order."""
        if height < self.fit.min_rows:
            raise ValueError(
                f"too few rows to fit: at least {self.fit.min_rows} are needed, got {height}"
            )
        if height <= (most := self.fit.max_train_rows or height):
            return np.arange(height)
        return np.sort(np.random.default_rng(self.fit.seed).choice(height, most, replace=False))

    def run(
        self, frame: pl.DataFrame, source_rows: Array | None = None
    ) -> tuple[OutForestModel, Findings]:
        """Fit and score a frame. With `source_rows`, it is already the sample of a larger one."""
        sample = self.sample_rows(frame.height)
        sampled = frame if len(sample) == frame.height else _gather(frame, sample)
        roles = assign_roles(
            sampled, sample if source_rows is None else source_rows, self.request, frame
        )
        encoding = Encoding.of(sampled, roles)
        features = Features(
            *encoding.encode(frame),
            encoding.n_checked,
            [len(category.levels) for category in encoding.categories],
            np.isin([number.name for number in encoding.numbers], roles.predictors),
        )
        with progress_bar("outforest", self.progress) as advance:
            scorer, cells = fit_cells(features, sample, self.fit, self.n_threads, advance)
        by_column = zip(cells.predicted, cells.observed, cells.scores, strict=True)
        donors = [
            Donors.of(p[sample], o[sample], s[sample], self.flags.threshold)
            for p, o, s in by_column
        ]
        skipped = [[name, reason] for name, reason in roles.skipped.items()]
        model = OutForestModel(self.flags.threshold, encoding, scorer, donors, skipped)
        return model, Findings(frame, roles.checked, cells, donors, self.flags)


def _gather(frame: pl.DataFrame, rows: Array) -> pl.DataFrame:
    return pl.DataFrame({series.name: series.alias("").gather(rows) for series in frame})


@overload
def outforest(
    frame: pl.DataFrame,
    columns: Columns | None = None,
    *,
    predictors: Columns | None = None,
    method: Method = "robust",
    threshold: float = defaults.THRESHOLD,
    max_n_outliers: int | None = None,
    max_prop_outliers: float | None = None,
    replace: Replace = "pmm",
    pmm_k: int = 3,
    impute: Impute | None = None,
    n_folds: int = defaults.N_FOLDS,
    n_trees: int = defaults.N_TREES,
    min_node_size: int = defaults.MIN_NODE_SIZE,
    max_train_rows: int | None = defaults.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestResult[pl.DataFrame]: ...
@overload
def outforest(
    frame: pl.LazyFrame,
    columns: Columns | None = None,
    *,
    predictors: Columns | None = None,
    method: Method = "robust",
    threshold: float = defaults.THRESHOLD,
    max_n_outliers: int | None = None,
    max_prop_outliers: float | None = None,
    replace: Replace = "pmm",
    pmm_k: int = 3,
    impute: Impute | None = None,
    n_folds: int = defaults.N_FOLDS,
    n_trees: int = defaults.N_TREES,
    min_node_size: int = defaults.MIN_NODE_SIZE,
    max_train_rows: int | None = defaults.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestResult[pl.LazyFrame]: ...
def outforest(
    frame: Frame,
    columns: Columns | None = None,
    *,
    predictors: Columns | None = None,
    method: Method = "robust",
    threshold: float = defaults.THRESHOLD,
    max_n_outliers: int | None = None,
    max_prop_outliers: float | None = None,
    replace: Replace = "pmm",
    pmm_k: int = 3,
    impute: Impute | None = None,
    n_folds: int = defaults.N_FOLDS,
    n_trees: int = defaults.N_TREES,
    min_node_size: int = defaults.MIN_NODE_SIZE,
    max_train_rows: int | None = defaults.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestResult[Any]:
    """Find and repair wrong cells, by predicting each numeric column from the others.

    A cell's score is `(observed - predicted) / rmse`, and its prediction comes from forests that
    never saw its row. Row order is kept. A LazyFrame is not read until an output is collected, and
    is then held in memory; `fit_outforest` and `OutForestModel.predict` stream instead.

    Parameters
    ----------
    frame
        A DataFrame or LazyFrame of at least 10 rows.
    columns
        Names or selectors of the columns to check. By default all numeric ones, except constant
        and two-valued columns and integer keys.
    predictors
        Names or selectors of the columns to predict from. By default all that can.
    method
        "robust" gives each cell a scale of its own and blames only the cells that spoil a row.
        "classic" is the method of R outForest: one pass, and one RMSE per column.
    threshold
        Cells whose absolute score is above this are flagged.
    max_n_outliers, max_prop_outliers
        Flag only the worst cells: at most this many, or this share of the non-null checked cells.
    replace
        What `cleaned` holds in a flagged cell: the value of a row with a similar prediction
        ("pmm"), the prediction, null, or ("no") the value as it was.
    pmm_k
        How many of the most similar rows "pmm" draws from.
    impute
        How missing predictors are filled: "linear" from the other predictors, "forest" by chained
        forests, "sample" by random draws. By default "linear" if robust, "forest" if classic.
    n_folds, n_trees, min_node_size
        The number of folds, of trees in each fold's forest, and of rows in the smallest leaf.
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
    job = _Job(
        Request.of(schema, columns, predictors),
        FitOptions(
            method, impute, n_folds, n_trees, min_node_size, max_train_rows, xgb_params, seed
        ),
        FlagOptions(threshold, max_n_outliers, max_prop_outliers, replace, pmm_k, seed),
        thread_count(n_threads),
        progress,
    )
    if isinstance(frame, pl.DataFrame):
        outcome = job.run(frame)
        return OutForestResult(outcome[1], schema, outcome)
    if not job.request.candidates:
        raise ValueError("nothing to check: the frame has no numeric column that is not a key")
    deferred = defer(frame, lambda whole: job.run(whole)[1], job.request.candidates, streams=False)
    return OutForestResult(deferred, schema, lambda: job.run(frame.collect()))


def fit_outforest(
    frame: Frame,
    columns: Columns | None = None,
    *,
    predictors: Columns | None = None,
    method: Method = "robust",
    threshold: float = defaults.THRESHOLD,
    impute: Impute | None = None,
    n_folds: int = defaults.N_FOLDS,
    n_trees: int = defaults.N_TREES,
    min_node_size: int = defaults.MIN_NODE_SIZE,
    max_train_rows: int | None = defaults.MAX_TRAIN_ROWS,
    xgb_params: Mapping[str, Any] | None = None,
    seed: int = 0,
    n_threads: int | None = None,
    progress: bool | None = None,
) -> OutForestModel:
    """Fit forests on reference data, to check new data with.

    The options are those of `outforest`. `threshold` decides which reference cells may serve as
    replacements, and is the default of `predict`. A LazyFrame is streamed twice, to count its rows
    and to draw `max_train_rows` from all of them, so it may be larger than memory.
    """
    schema = schema_of(frame)
    job = _Job(
        Request.of(schema, columns, predictors),
        FitOptions(
            method, impute, n_folds, n_trees, min_node_size, max_train_rows, xgb_params, seed
        ),
        FlagOptions(threshold, None, None, "no", 1, seed),
        thread_count(n_threads),
        progress,
    )
    if isinstance(frame, pl.DataFrame):
        rows = job.sample_rows(frame.height)
        return job.run(_gather(frame, rows), rows)[0]
    rows = job.sample_rows(frame.select(pl.len()).collect(engine="streaming").item())
    index = unused_name("row", schema)
    is_sampled = pl.col(index).is_in(pl.Series(rows).cast(pl.get_index_type()).implode())
    sample = frame.with_row_index(index).filter(is_sampled).drop(index).collect(engine="streaming")
    return job.run(sample, rows[: sample.height])[0]
