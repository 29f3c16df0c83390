"""Fitted forests, applied to new data."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, overload

import polars as pl

from polars_outliers import _storage
from polars_outliers._forest.cells import score_cells
from polars_outliers._forest.encoding import Encoding
from polars_outliers._forest.files import clean_files
from polars_outliers._forest.findings import Findings
from polars_outliers._forest.flagging import Donors
from polars_outliers._forest.lazy import defer
from polars_outliers._forest.options import FlagOptions, Replace, thread_count
from polars_outliers._forest.result import OutForestResult
from polars_outliers._forest.scoring import Scorer
from polars_outliers._frames import Frame, listed
from polars_outliers._types import require_kinds, shows_values


@_storage.storable
@dataclass(frozen=True, eq=False, repr=False)
class OutForestModel:
    """Forests fitted on reference data, from `fit_outforest`.

    It holds values of the reference data: the donors for mean matching, and all text levels.
    """

    threshold: float
    _encoding: Encoding
    _scorer: Scorer
    _donors: list[Donors]
    _skipped: list[list[str]]

    @property
    def columns(self) -> list[str]:
        """The names of the checked columns."""
        return self._encoding.checked

    @property
    def method(self) -> str:
        """Either "robust" or "classic"."""
        return "robust" if self._scorer.robust else "classic"

    @overload
    def predict(
        self,
        new: pl.DataFrame,
        *,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: Replace = "pmm",
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
    ) -> OutForestResult[pl.DataFrame]: ...
    @overload
    def predict(
        self,
        new: pl.LazyFrame,
        *,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: Replace = "pmm",
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
    ) -> OutForestResult[pl.LazyFrame]: ...
    def predict(
        self,
        new: Frame,
        *,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: Replace = "pmm",
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
    ) -> OutForestResult[Any]:
        """Find and repair wrong cells in new data.

        The options are those of `outforest`; `threshold` defaults to the model's. Without caps,
        each row's result depends on that row alone, and a LazyFrame streams. With a cap it is
        held in memory when collected.
        """
        threshold = self.threshold if threshold is None else threshold
        options = FlagOptions(threshold, max_n_outliers, max_prop_outliers, replace, pmm_k, seed)
        return self._predict(new, options, thread_count(n_threads))

    def _require_types(self, new: Frame) -> None:
        require_kinds(new, self._encoding.kinds)
        schema = new.collect_schema()
        for name in self.columns:
            if schema[name] == pl.Boolean and shows_values(new, name):
                raise TypeError(f"the model checks numbers in {name!r}, but that column is Boolean")

    def _predict(self, new: Frame, options: FlagOptions, n_threads: int) -> OutForestResult[Any]:
        self._require_types(new)
        schema = new.collect_schema()

        def find(frame: pl.DataFrame) -> Findings:
            if frame is not new:
                self._require_types(frame)
            cells = score_cells(*self._encoding.encode(frame), self._scorer, n_threads)
            return Findings(frame, self.columns, cells, self._donors, options)

        if isinstance(new, pl.DataFrame):
            found = find(new)
            return OutForestResult(found, schema, (self, found))
        deferred = defer(new, find, self.columns, streams=not options.capped)
        return OutForestResult(deferred, schema, lambda: (self, find(new.collect())), self)

    def clean_files(
        self,
        paths: _storage.PathLike | Iterable[_storage.PathLike],
        output_dir: _storage.PathLike,
        *,
        executor: Executor | None = None,
        threshold: float | None = None,
        max_n_outliers: int | None = None,
        max_prop_outliers: float | None = None,
        replace: Replace = "pmm",
        pmm_k: int = 3,
        seed: int = 0,
        n_threads: int | None = None,
        progress: bool | None = None,
    ) -> pl.DataFrame:
        """Stream Parquet files to `cleaned/<name>` and `outliers/<name>` under `output_dir`.

        Each output appears whole or not at all, and no input is overwritten. The other options
        are those of `predict`, and caps apply to each file.

        Parameters
        ----------
        paths
            Local Parquet files, folders of them, or glob patterns.
        output_dir
            Created if need be.
        executor
            Any `concurrent.futures.Executor` whose workers see the same paths. Without one,
            files are cleaned here, one after another.

        Returns
        -------
        A row per file: `path`, output `name`, `rows`, `outliers` and `status`.

        Raises
        ------
        CleanFilesError
            If any file failed, after all the others are done. Its `report` is the frame above.
        """
        threshold = self.threshold if threshold is None else threshold
        options = FlagOptions(threshold, max_n_outliers, max_prop_outliers, replace, pmm_k, seed)
        thread_count(n_threads)
        return clean_files(self, paths, output_dir, executor, options, n_threads, progress)

    def save(self, path: _storage.PathLike) -> None:
        """Write the model to one file, which `polars_outliers.load` reads."""
        _storage.write(self, path)

    def __repr__(self) -> str:
        return f"<OutForestModel, {self.method}, checking {listed(self.columns)}>"
