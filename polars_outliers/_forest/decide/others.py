"""The evidence on columns that are not numbers, in the form that the decision reads."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_outliers._arrays import Array, Floats
from polars_outliers._forest.decide.posterior import LIKELY, weigh
from polars_outliers._forest.evidence.proposals import CERTAIN, Proposals
from polars_outliers._forest.evidence.source import Evidence, Table
from polars_outliers._frames import series_of, with_series


class Others(NamedTuple):
    """`scores` is of shape (n_other_columns, n_rows), and NaN for null.

    So that one table of floats serves all types, a line's value is a place in `values`.
    """

    scores: Floats
    values: Array
    drivers: dict[str, list[str]]

    @classmethod
    def of(
        cls, table: Table, evidence: list[Evidence], threshold: float
    ) -> tuple[Others, Proposals]:
        """Give each cell the largest of its surprises, and join the explanations."""
        scores, drivers = np.zeros((len(table.columns), table.frame.height)), {}
        for largest, name in zip(scores, table.columns, strict=True):
            for found in (found for found in evidence if name in found.surprises):
                np.fmax(largest, np.abs(found.surprises[name]), out=largest)
            largest[series_of(table.frame, name).is_null().to_numpy()] = np.nan
            drivers[name] = [d for found in evidence for d in found.drivers.get(name, ())]
        lines = Proposals.join(found.proposals for found in evidence)
        places = np.where(lines.values == lines.values, np.arange(len(lines.rows)), np.nan)
        first, is_bare = min(table.columns.values(), default=0), scores > threshold
        is_other = lines.columns >= first
        is_bare[lines.columns[is_other] - first, lines.rows[is_other]] = False
        columns, rows = np.nonzero(is_bare)  # rare, and nothing more
        bare = Proposals.of(rows, columns + first, -CERTAIN)
        joined = Proposals.join([lines._replace(values=places), bare])
        return cls(scores, lines.values, drivers), joined


def mended(table: Table, evidence: list[Evidence]) -> Table:
    """Return the table with the repairs that are sure. No option of a call changes them."""
    if not len((lines := Proposals.join(found.proposals for found in evidence)).rows):
        return table
    lines, changed = (belief := weigh(lines)).chosen, {}
    lines = lines.take(
        lines.is_sure & (belief.probability > LIKELY) & (lines.values == lines.values)
    )
    for name, column in table.columns.items():
        due, series = lines.take(lines.columns == column), series_of(table.frame, name)
        if len(due.rows):
            changed[name] = series.scatter(due.rows, pl.Series([*due.values], dtype=series.dtype))
    return table._replace(frame=with_series(table.frame, changed))
