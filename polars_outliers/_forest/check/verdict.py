"""The outcome of a check, as a frame, as text and as HTML."""

from __future__ import annotations

import math
from functools import cached_property
from html import escape

import polars as pl

from polars_outliers._forest.check.limits import CHECKS, Measurement

_NUMBERS = dict.fromkeys(["expected", "observed", "limit"], float)
_SCHEMA = {"col": str, "check": str, **_NUMBERS, "ok": bool, "series": str}
_CAUSES_SHOWN = 20


class BatchError(ValueError):
    """A batch does not look like the reference data. `report` is that of its verdict."""

    report: pl.DataFrame


class Verdict:
    """Whether a batch looks like the reference data, from `OutForestModel.check`."""

    def __init__(self, n_rows: int, measured: list[Measurement], not_run: list[str]) -> None:
        self._n_rows, self._not_run = n_rows, not_run
        self._measured = [m for m in measured if not math.isnan(m.observed + m.limit)]
        # A column has only its plainest cause.
        causes: dict[object, str] = {}
        for m in (m for m in measured if m.failed):
            causes.setdefault(m if m.col is None or m.check == "broken_rule" else m.col, _cause(m))
        self._causes = list(dict.fromkeys(causes.values()))

    @property
    def ok(self) -> bool:
        """Whether no check failed."""
        return not self._causes

    @cached_property
    def report(self) -> pl.DataFrame:
        """A row per column and check, failures first. `ok` is null where a check could not run.

        `col` is null for a check of the whole batch. `series` names the one at fault, if any is.
        """
        rows: list[tuple[object, ...]] = [(None, c, *[None] * 5) for c in self._not_run]
        for m in self._measured:
            rows.append((m.col, m.check, m.expected, m.observed, m.limit, not m.failed, m.series))
        failed, series = pl.col("ok").eq_missing(False), pl.col("series")
        # Of the series that pass, the worst stands for all, unless the whole batch has a line.
        is_kept = failed | series.is_null() | pl.struct("col", "check").is_first_distinct()
        report = pl.DataFrame(rows, _SCHEMA, orient="row").fill_nan(None).filter(is_kept)
        return report.with_columns(pl.when(failed).then(series)).sort(~failed, maintain_order=True)

    def raise_if_failed(self) -> None:
        """Raise `BatchError`, which names the columns and the causes, unless the batch is `ok`."""
        if not self.ok:
            error = BatchError("; ".join(self._shown_causes()))
            error.report = self.report
            raise error

    def _shown_causes(self) -> list[str]:
        n_more = len(self._causes) - _CAUSES_SHOWN
        return self._causes[:_CAUSES_SHOWN] + [f"and {n_more:,} more in `report`"] * (n_more > 0)

    def _lines(self) -> list[str]:
        outcomes = self.report["ok"].drop_nulls()
        n_failed = len(outcomes) - int(outcomes.sum())
        outcome = "passed all" if self.ok else f"failed {n_failed:,} of"
        title = f"Verdict: a batch of {self._n_rows:,} rows {outcome} {len(outcomes):,} checks"
        lines = [title, *self._shown_causes()]
        if self._not_run:
            lines.append(
                f"Not run: {', '.join(self._not_run)}. The model was saved without a profile of "
                "its reference data; fit it again to run them."
            )
        return lines

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n- ".join(self._lines())

    def _repr_html_(self) -> str:
        title, *notes = map(escape, self._lines())
        items = "".join(f"<li>{note}</li>" for note in notes)
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{title}</b><ul>{items}</ul></div>'


def _cause(m: Measurement) -> str:
    """Word a failure."""
    name = "the batch" if m.col is None else repr(m.col)
    share, usual = _percent(m.observed), _percent(m.expected)
    words = CHECKS[m.check].format(col=name, share=share, usual=usual, detail=m.detail)
    return f"in series {m.series!r}, " * (m.series is not None) + f"{words} [{m.check}]"


def _percent(share: float) -> str:
    """Write a share in whole percents, and never as none or all unless it is."""
    shown = f"{share:.0%}"
    return shown if share in (0, 1) else {"0%": "under 1%", "100%": "over 99%"}.get(shown, shown)
