"""Flags for a colleague to judge: as a workbook, and as a frame that can be written to CSV."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arguments import PathLike, as_path, warn
from polars_outliers._atomic import replacing
from polars_outliers._edits import as_type, may_be_rounded, sides
from polars_outliers._forest.output.display import row_labels
from polars_outliers._forest.output.findings import Findings
from polars_outliers._frames import Columns, listed, numbered, selected_names, series_of
from polars_outliers._review import DECISIONS, ORIGINAL, SHEET, excel_module
from polars_outliers._types import FLOAT_DIGITS

Cell = int | float | str | None
Sheet = list[tuple[str, list[Cell]]]  # each column's title and cells

_MAX_LINES, _MAX_COLUMNS = 2**20 - 1, 2**14  # of a sheet
_MAX_DRIVERS = 30  # more do not help a reader, and each sentence quotes its own
_MAX_WIDTH, _SENTENCE_WIDTH = 30, 80  # in characters
_LINE_HEIGHT = 45  # in points: three lines of a sentence
_HELP = (
    "keep: the value stays.\nreplace: it becomes the suggested one, which you may edit.\n"
    "null: it becomes empty."
)


class Explanation(pl.DataFrame):
    """The frame of `explain()`. CSV has no lists, so there its `drivers` are joined."""

    def write_csv(self, *args: Any, **kwargs: Any) -> Any:
        """See `polars.DataFrame.write_csv`."""
        joined = pl.col(pl.List(pl.String)).list.join(", ")
        return self.lazy().with_columns(joined).collect().write_csv(*args, **kwargs)

    def filter(self, *args: Any, **kwargs: Any) -> Explanation:
        """See `polars.DataFrame.filter`."""
        return Explanation(super().filter(*args, **kwargs))


def write_review(
    found: Findings, explained: pl.DataFrame, path: PathLike, context: Columns | None
) -> None:
    """Write the workbook, given all the rows of `explain()`."""
    frame, keys = found.frame, list(found.options.index)
    flags = found.outliers.with_columns(*explained["drivers", "sentence"])
    flags = flags.sort("probability", descending=True, nulls_last=True, maintain_order=True)
    if context is None:
        drivers = Counter(name for names in flags["drivers"].to_list() for name in names)
        shown = [n for n, _ in drivers.most_common(_MAX_DRIVERS) if n in frame.schema]
    else:
        shown = selected_names("context", context, frame.schema)
    if flags.height > _MAX_LINES or len(keys) + len(shown) + 6 > _MAX_COLUMNS:
        raise ValueError("a sheet cannot hold this; set `max_n_outliers`, or give less `context`")
    if keys and numbered(map(frame.get_column, keys)).is_duplicated().any():
        warn(f"the keys {listed(keys)} are not unique, so `apply_review` will refuse this frame")
    rows, sentences = flags["row"], flags["sentence"]
    named = [(name, _cells(series_of(frame, name)[rows], exact=True)) for name in keys]
    named = [*(named or [("row", rows.to_list())]), ("col", flags["col"].to_list())]
    if keys:  # they have their own columns here
        sentences = sentences.str.strip_prefix(row_labels(found, rows) + ": ")
    original = [*named, *_values(frame, flags, exact=True), ("slip", flags["slip"].to_list())]
    lines: Sheet = [*named, *_values(frame, flags, exact=False)]
    lines += ("decision", ["keep"] * flags.height), ("sentence", sentences.to_list())
    taken = dict(lines)
    for name in (name for name in shown if name not in keys):
        cells = _cells(series_of(frame, name)[rows], exact=False)
        lines.append((f"{name} (context)" if name in taken else name, cells))
    workbook = excel_module("xlsxwriter").Workbook
    # In memory, or the data would pass through the system's folder of temporary files.
    with replacing(as_path("path", path)) as file, workbook(file, {"in_memory": True}) as book:
        decision = len(named) + 2
        sheet = _add_sheet(book, SHEET, lines, decision)
        sheet.set_default_row(_LINE_HEIGHT)
        sheet.freeze_panes(1, len(named))
        sheet.autofilter(0, 0, flags.height, len(lines) - 1)
        choices = {"validate": "list", "source": list(DECISIONS), "error_type": "warning"}
        texts = {"input_message": _HELP, "error_message": _HELP}
        sheet.data_validation(1, decision, max(flags.height, 1), decision, choices | texts)
        _add_sheet(book, ORIGINAL, original, decision).hide()


def _values(frame: pl.DataFrame, flags: pl.DataFrame, *, exact: bool) -> Sheet:
    """Return `observed` and `suggested`, each cell in the type of its own column."""
    observed, suggested = np.empty((2, flags.height), object)
    for (name,), part in flags.with_row_index().group_by("col"):
        held, places = series_of(frame, name)[part["row"]], part["index"].to_numpy()
        given = part[sides(held.dtype)[1]]
        observed[places] = _cells(held, exact=exact)
        suggested[places] = _cells(as_type(given, held.dtype), exact=exact)
        for at in np.flatnonzero(held.dtype.is_numeric() and may_be_rounded(given, held.dtype)):
            suggested[places[at]] = f"about {given[int(at)]}"
    return [("observed", observed.tolist()), ("suggested", suggested.tolist())]


def _cells(series: pl.Series, *, exact: bool) -> list[Cell]:
    """Return numbers as such if a sheet keeps their digits, or they need not be `exact` floats."""
    dtype = series.dtype
    if dtype.is_nested() or dtype.is_object() or (dtype == pl.Duration and not exact):
        return [None if value is None else str(value) for value in series.to_list()]
    if dtype in (pl.Binary, pl.Duration):
        series = series.bin.encode("hex") if dtype == pl.Binary else series.to_physical()
    elif dtype in (pl.Datetime, pl.Time):
        zone = "%:z" * bool(getattr(dtype, "time_zone", None))
        series = series.dt.to_string("%Y-%m-%d " * (dtype != pl.Time) + "%H:%M:%S%.f" + zone)

    def number(text: str) -> Cell:
        is_short = len(text.replace(".", "").lstrip("-0")) <= FLOAT_DIGITS
        if not (math.isfinite(float(text)) and (is_short or (dtype.is_float() and not exact))):
            return text
        return int(text) if dtype.is_integer() else float(text)

    return [number(t) if t and dtype.is_numeric() else t for t in series.cast(pl.String)]


def _add_sheet(book: Any, name: str, columns: Sheet, decision: int) -> Any:
    """Write a table. Text is formatted as such, so that an edit of it stays text too."""
    sheet = book.add_worksheet(name)
    heading = book.add_format({"bold": True, "bg_color": "#DDE5EE", "num_format": "@"})
    for index, (title, cells) in enumerate(columns):
        is_sentence = index == decision + 1
        look = {"valign": "vcenter", "align": "left", "text_wrap": is_sentence}
        look |= {"bg_color": "#FFF8DC"} if index in (decision - 1, decision) else {}
        codes = {str: "@", int: "0", float: "General"}
        formats = {kind: book.add_format(look | {"num_format": c}) for kind, c in codes.items()}
        longest = max(len(f"{c:.10g}" if isinstance(c, float) else str(c)) for c in [title, *cells])
        width = _SENTENCE_WIDTH if is_sentence else min(longest + 4, _MAX_WIDTH)
        sheet.set_column(index, index, width)
        sheet.write_string(0, index, title, heading)
        for row, cell in enumerate(cells, start=1):
            write = sheet.write_string if isinstance(cell, str) else sheet.write
            write(row, index, cell, formats.get(type(cell), formats[str]))
    return sheet
