"""What `outforest` and `predict` return."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Generic, Literal, cast, get_args

import polars as pl

from polars_outliers._arguments import PathLike, check_choice, check_integer
from polars_outliers._forest.detector import Detector
from polars_outliers._forest.fitting import Outcome
from polars_outliers._forest.output import display
from polars_outliers._forest.output.explanation import explain
from polars_outliers._forest.output.lazy import LazyFindings
from polars_outliers._forest.output.review import Explanation, write_review
from polars_outliers._forest.output.summary import summarise
from polars_outliers._frames import Columns, FrameT

if TYPE_CHECKING:
    import altair as alt

Plot = Literal["counts", "scores", "fit", "cells"]


class Result(Generic[FrameT]):
    """All of `OutForestResult` but its `model`, whose class needs this one.

    A lazy result has `plans`, and a function for its `outcome`.
    """

    def __init__(
        self,
        schema: pl.Schema,
        outcome: Outcome | Callable[[], Outcome],
        plans: LazyFindings | None = None,
        detector: Detector | None = None,
    ) -> None:
        self._schema, self._outcome, self._detector = schema, outcome, detector
        self._frames = plans or self._run().findings

    def _run(self) -> Outcome:
        if callable(self._outcome):
            self._outcome = self._outcome()
        return self._outcome

    @property
    def outliers(self) -> FrameT:
        """A row per flagged cell, largest absolute score first."""
        return cast(FrameT, self._frames.keyed_outliers)

    @property
    def cleaned(self) -> FrameT:
        """The input, unchanged except in the repaired cells."""
        return cast(FrameT, self._frames.cleaned)

    @property
    def scores(self) -> FrameT:
        """The score of every checked cell; null where the cell is null or NaN."""
        return cast(FrameT, self._frames.scores)

    @property
    def predictions(self) -> FrameT:
        """The prediction for every checked cell."""
        return cast(FrameT, self._frames.predictions)

    @property
    def row_scores(self) -> FrameT:
        """For each row, `row_score` and `row_probability`.

        The score is how far the row lies from the others, and about 1 for a usual one. The
        probability is that something in it is wrong.
        """
        return cast(FrameT, self._frames.row_scores)

    def split(self) -> tuple[FrameT, FrameT]:
        """Return the input's rows, unchanged and in order, as `good, bad`.

        A bad row is likelier wrong than not: it has a cell above `min_probability`, a broken rule,
        or cells that contradict each other. Under the classic method, every flagged row is bad.
        """
        return cast(tuple[FrameT, FrameT], self._frames.split())

    @property
    def skipped(self) -> pl.DataFrame:
        """`col` and `reason` for each column that was not checked."""
        detector = self._detector or self._run().detector
        reasons, checked = dict(detector.skipped), set(detector.columns)
        rows = [(n, reasons.get(n, "not in the model")) for n in self._schema if n not in checked]
        return pl.DataFrame(rows, {"col": pl.String, "reason": pl.String}, orient="row")

    def summary(self) -> pl.DataFrame:
        """Return a row per checked column: `n_outliers`, `share`, `rmse`, `r2` and `mean`.

        Then come `n_repaired`, and `total_change`: the relative change of the column's sum.
        Under the robust method, `rmse` and `r2` leave out the flagged cells.
        """
        return summarise(self._run().findings)

    def explain(self, n: int | None = 20) -> pl.DataFrame:
        """Return the worst `n` flags, or all, with the range expected, its drivers and a slip."""
        n = None if n is None else check_integer("n", n, 0)
        outcome = self._run()
        return Explanation(explain(outcome.findings, outcome.detector.encoding, n))

    def write_review(self, path: PathLike, context: Columns | None = None) -> None:
        """Write a workbook in which a colleague decides on each flag. Needs the `excel` extra.

        Every decision starts as "keep". `polars_outliers.apply_review` applies them.

        Parameters
        ----------
        path
            The .xlsx file. A file that is there is replaced.
        context
            Names or selectors of the columns to show beside each cell; by default the drivers.
        """
        write_review(self._run().findings, self.explain(None), path, context)

    def plot(self, what: Plot = "counts") -> alt.TopLevelMixin:
        """Return an Altair chart. Needs the `plot` extra.

        "counts" shows the outliers per column, "scores" their scores, "fit" observed against
        predicted values, and "cells" a map of the worst rows.
        """
        check_choice("what", what, get_args(Plot))
        charts = import_module("polars_outliers._forest.output.charts")  # it needs Altair
        return cast("alt.TopLevelMixin", getattr(charts, what)(self._run().findings))

    def __iter__(self) -> Iterator[FrameT]:
        return iter((self.outliers, self.cleaned))

    def __repr__(self) -> str:
        if callable(self._outcome):
            return display.NOT_RUN
        return display.as_text(self._outcome.findings, self.skipped)

    def _repr_html_(self) -> str:
        if callable(self._outcome):
            return f"<p>{display.NOT_RUN}</p>"
        return display.as_html(self._outcome.findings, self.skipped)
