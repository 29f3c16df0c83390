"""What every source of evidence hands to the decision: explanations of rows, with their odds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from polars_outliers._arrays import Array, Floats, Indices, Mask
from polars_outliers._forest.learners.slips import NO_SLIP

# Beside the slips, a line's cause may say that its cell is true.
CLEARED = -1  # it only looks odd because another cell is wrong
EXCUSED = -2  # nothing is wrong: something ordinary explains the row
CERTAIN = 1e4  # in log odds: far beyond any that densities give


class Proposals(NamedTuple):
    """A sparse table with a line for each cell that an explanation speaks of.

    Explanations that speak of the same cell are rivals. All fields are of shape (n_lines,).

    Attributes
    ----------
    explanations
        A number from 0 up, which the lines of one explanation share.
    rows, columns
        The cell. Columns count among the checked ones.
    log_odds
        Of the explanation, against the row being true as it stands.
    causes
        A slip, `NO_SLIP` for a cell that is wrong in no known way, `CLEARED` or `EXCUSED`.
    values
        What the cell held if the explanation is right, or NaN to leave that to an estimate. They
        are floats for numbers, and else Python objects of the column's type.
    partners
        The other column of a swap or a copy, or -1.
    rules
        The broken rule that calls for the explanation, or -1.
    is_sure
        Whether a second, independent thing says that the cell is wrong, beside the one that its
        odds rest on.
    """

    explanations: Indices
    rows: Indices
    columns: Indices
    log_odds: Floats
    causes: Indices
    values: Array
    partners: Indices
    rules: Indices
    is_sure: Mask

    @classmethod
    def of(
        cls,
        rows: Indices,
        columns: Any,
        log_odds: Any,
        causes: Any = NO_SLIP,
        values: Any = np.nan,
        partners: Any = -1,
        rules: Any = -1,
        is_sure: Any = False,
    ) -> Proposals:
        """Return an explanation for each of `rows`.

        The other arguments broadcast to (n_explanations,), or to (n_cells, n_explanations) if each
        explanation speaks of several cells.
        """
        parts = rows, columns, log_odds, causes, values, partners, rules, is_sure
        return cls(*(part.flatten() for part in np.broadcast_arrays(np.arange(len(rows)), *parts)))

    @classmethod
    def join(cls, tables: Iterable[Proposals]) -> Proposals:
        """Join tables, and keep their explanations apart."""
        parts, count = [_NOTHING], 0
        for table in tables:
            if len(table.rows):
                parts.append(table._replace(explanations=table.explanations + count))
                count += table.explanations.max() + 1
        return parts[-1] if len(parts) <= 2 else cls.stack(parts)

    @classmethod
    def stack(cls, parts: list[Proposals]) -> Proposals:
        """Stack the lines of explanations that are numbered alike."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, lines: Array) -> Proposals:
        """Keep some lines."""
        return Proposals(*(part[lines] for part in self))


_NOTHING = Proposals.of(np.arange(0), 0, 0.0)
