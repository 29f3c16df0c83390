"""Common slips of the hand or of a program, named when undoing one explains a flagged cell."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from polars_outliers._arrays import Floats, Indices
from polars_outliers._forest.frames.findings import Findings
from polars_outliers._forest.report.display import number, printable

_POWERS = (1, -1, 2, -2, 3, -3, 4, -4, 6, -6, 9, -9)
_NINES = re.compile(r"-?9{2,}(\.9+|[78])?")
_ROUND_PLACEHOLDERS = (0, -1)
_MIN_REPEATS = 3


@dataclass(frozen=True)
class Slip:
    """A short label, and a sentence that says the same."""

    label: str
    sentence: str


class SlipFinder:
    """Judges flagged cells in some rows, given the range expected for every cell of those rows."""

    def __init__(self, found: Findings, rows: Indices, low: Floats, high: Floats) -> None:
        cells, (columns, flagged_rows) = found.cells, found.flagged
        self.names, self.low, self.high = found.names, low, high
        self.observed, self.predicted = cells.observed[:, rows], cells.predicted[:, rows]
        self.scores, self.threshold = np.abs(cells.scores[:, rows]), found.options.threshold
        values = cells.observed[columns, flagged_rows]
        wanted = np.isin(values, self.observed)
        self.repeats = Counter(zip(columns[wanted].tolist(), values[wanted].tolist(), strict=True))
        self.repeats_anywhere = Counter(values[wanted].tolist())
        self.plausible = [
            (d.observed.min(initial=np.inf), d.observed.max(initial=-np.inf)) for d in found.donors
        ]

    def find(self, column: int, index: int) -> Slip | None:
        """Return the slip behind one cell, unless none or several fit."""
        value = float(self.observed[column, index])
        if not np.isfinite(value):
            return None
        if self._is_placeholder(column, value):
            return Slip("placeholder", f"{number(value, 12)} may stand for a missing value.")
        if swap := self._swap(column, index):
            return swap
        undone = {"sign": -value} | {
            f"x{10.0**power:.{max(-power, 0)}f}": value / 10.0**power for power in _POWERS
        }
        misfits = sorted((self._misfit(column, index, v), label) for label, v in undone.items())
        (best, label), (second, _) = misfits[:2]
        # A wide range admits some power of ten of any value, so the best must stand out.
        if best > 1 or (second <= 1 and second**2 - best**2 < 0.5):
            return None
        meant = number(undone[label], 12)
        cause = "the sign flipped" if label == "sign" else f"the decimal point moved ({label})"
        return Slip(label, f"It may be {meant} with {cause}.")

    def _misfit(self, column: int, index: int, value: float) -> float:
        """Return 0 for the prediction itself, 1 at an end of the expected range, more outside."""
        predicted = self.predicted[column, index]
        end = (self.high if value > predicted else self.low)[column, index]
        lowest, highest = self.plausible[column]
        if (value < 0 <= lowest) or (value > 0 >= highest):
            return np.inf
        return float((value - predicted) / (end - predicted)) if end != predicted else np.inf

    def _is_placeholder(self, column: int, value: float) -> bool:
        if _NINES.fullmatch(f"{value:.15g}"):
            return self.repeats_anywhere[value] >= 2
        if value in _ROUND_PLACEHOLDERS:
            return self.repeats[column, value] >= _MIN_REPEATS
        lowest, highest = self.plausible[column]
        is_extreme = abs(value) > 200 * max(abs(lowest), abs(highest))
        return is_extreme and self.repeats[column, value] >= _MIN_REPEATS

    def _swap(self, column: int, index: int) -> Slip | None:
        """Look for another odd cell of the row, such that each fits the other's place."""
        values = self.observed[:, index]
        misfits = {
            other: max(
                self._misfit(column, index, values[other]),
                self._misfit(other, index, values[column]),
            )
            for other in np.flatnonzero(self.scores[:, index] > self.threshold * 2 / 3).tolist()
            if other != column
        }
        other = min(misfits, key=misfits.__getitem__, default=None)
        if other is None or not misfits[other] <= 1:
            return None
        name = self.names[other]
        return Slip(f"swapped with {name}", f"It may be swapped with {printable(name)}.")
