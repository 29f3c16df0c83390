"""All that a fitted model knows, and its use on new frames."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from polars_outliers._forest.columns.encoding import Encoding
from polars_outliers._forest.evidence.numbers.cells import score_cells
from polars_outliers._forest.evidence.numbers.donors import Donors
from polars_outliers._forest.evidence.numbers.scorer import Scorer
from polars_outliers._forest.evidence.rules.blame import blame_breaks
from polars_outliers._forest.evidence.rules.rulebook import Rulebook
from polars_outliers._forest.evidence.series.context import Context
from polars_outliers._forest.evidence.series.ordering import Ordering
from polars_outliers._forest.output.findings import Findings
from polars_outliers._forest.parameters import FlagParameters
from polars_outliers._frames import Frame
from polars_outliers._storage.records import record
from polars_outliers._types import require_kinds, shows_values


@record("detector", "threshold encoding scorer donors skipped ordering context index rulebook")
@dataclass(frozen=True, eq=False, repr=False)
class Detector:
    """The content of an `OutForestModel`. `skipped` pairs column names with reasons."""

    threshold: float
    encoding: Encoding
    scorer: Scorer
    donors: list[Donors]
    skipped: list[list[str]]
    ordering: Ordering | None
    context: Context | None
    index: list[str]
    rulebook: Rulebook

    @property
    def rows_are_independent(self) -> bool:
        """Whether a row's scores depend on that row alone. If not, `find` needs a batch whole."""
        return self.ordering is None

    def require_columns(self, new: Frame) -> None:
        """Raise unless new data has the columns of the reference data."""
        require_kinds(new, self.encoding.kinds)
        if self.ordering:
            self.ordering.require_columns(new)
        schema = new.collect_schema()
        for name in self.encoding.checked:
            if schema[name] == pl.Boolean and shows_values(new, name):
                raise TypeError(f"the model checks numbers in {name!r}, but that column is Boolean")

    def find(self, frame: pl.DataFrame, options: FlagParameters, n_threads: int) -> Findings:
        """Score new rows."""
        self.require_columns(frame)
        numbers, codes = self.encoding.encode(frame)
        if self.ordering and self.context:
            numbers = self.context.extend(numbers, self.ordering.timeline(frame), n_threads)
        cells = score_cells(numbers, codes, self.scorer, options.threshold, n_threads)
        breaks = blame_breaks(self.rulebook, cells, self.scorer)
        if keys := set(options.index):  # a column that the model checks may be this call's key
            cells.scores[[name in keys for name in self.encoding.checked]] = float("nan")
        return Findings(
            frame.clone(), self.encoding.checked, cells, breaks, self.scorer, self.donors, options
        )
