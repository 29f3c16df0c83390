"""Reading a reviewer's decisions from a workbook, and applying them."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from polars_outliers._arguments import PathLike, as_path, warn
from polars_outliers._edits import are_near, as_floats, as_texts
from polars_outliers._frames import FrameT, listed, numbered, schema_of
from polars_outliers._keys import label
from polars_outliers._repairs import apply_repairs

DECISIONS = ("keep", "replace", "null")
# The second is hidden. It has each line as it was written, with all its digits and its slip.
SHEET, ORIGINAL = "review", "as written"


def excel_module(name: str) -> Any:
    """Import a package of the `excel` extra."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        message = f"workbooks need {name}: run `pip install 'polars-outliers[excel]'`"
        raise ImportError(message) from error


def apply_review(frame: FrameT, path: PathLike) -> FrameT:
    """Apply the decisions in a workbook from `write_review`: all of them, or none.

    "replace" writes the line's `suggested`, and "null" writes null. A line that says "keep" or
    nothing, or that was deleted, changes nothing. Needs the `excel` extra.

    Parameters
    ----------
    frame
        The data as it was before cleaning. If the workbook has keys, the rows may be in any order.
    path
        The workbook.

    Raises
    ------
    ValueError
        If a decision is unknown or accepts half a swap, and in the cases of `apply_repairs`.
    """
    schema, source, fastexcel = schema_of(frame), as_path("path", path), excel_module("fastexcel")
    try:
        book = fastexcel.read_excel(source.read_bytes())
    except fastexcel.FastExcelError as error:
        raise ValueError(f"{str(source)!r} is not a workbook; save it as .xlsx") from error
    keys: dict[str, pl.Series]
    before: dict[str, pl.Series]
    keys, lines = _read(book, SHEET if SHEET in book.sheet_names else 0, "decision")
    written = lines.with_columns(slip=None)
    if ORIGINAL in book.sheet_names:
        before, original = _read(book, ORIGINAL, "slip")
        if missing := before.keys() - keys.keys():
            raise ValueError(f"the workbook has lost {listed(missing)}, which came before `col`")
        keys = {name: keys[name] for name in before}
        ours = numbered([*keys.values(), lines["col"]])
        theirs = numbered([*before.values(), original["col"]]).hstack(original).unique(ours.columns)
        written = ours.join(theirs, ours.columns, "left", nulls_equal=True, maintain_order="left")
    decision = as_texts(lines["decision"]).str.to_lowercase().fill_null("keep")
    is_cleared = lines["suggested"].is_null() & written["suggested"].is_not_null()
    for is_faulty, problem in [
        (~decision.is_in(DECISIONS), f"its decision is none of {listed(DECISIONS)}"),
        (is_cleared & (decision == "replace"), "`suggested` is blank; to empty it, decide 'null'"),
    ]:
        for at in is_faulty.arg_true():
            raise ValueError(f"cannot repair {lines[at, 'col']!r} at {label(keys, at)}: {problem}")
    old_stays, new_stays = (_are_same(lines[s], written[s]) for s in ("observed", "suggested"))
    if len(unused := (~(old_stays & new_stays) & (decision == "keep")).arg_true()):
        place = label(keys, unused[0])
        warn(f"{len(unused)} edited line(s) say 'keep' and change nothing, the first at {place}")
    is_number = pl.col("col").is_in([name for name in schema if schema[name].is_numeric()])
    new = pl.when(is_number & new_stays).then(written["suggested"]).otherwise("suggested")
    values = {"observed": pl.col("observed"), "suggested": pl.when(decision != "null").then(new)}
    repairs = lines.select(
        "col",
        written["slip"],
        *(pl.when(is_number).then(value).alias(side) for side, value in values.items()),
        *(pl.when(~is_number).then(value).alias(f"{side}_text") for side, value in values.items()),
    )
    repairs = pl.DataFrame(keys | repairs.to_dict()).filter(decision != "keep")
    return apply_repairs(frame, repairs, index=None if "row" in keys else list(keys))


def _are_same(one: pl.Series, other: pl.Series) -> pl.Series:
    numbers = as_floats(one)
    is_near = are_near(numbers, as_floats(other)) & ~np.isnan(numbers)
    return one.eq_missing(other) | pl.Series(is_near)


def _read(book: Any, sheet: str | int, last: str) -> tuple[dict[str, pl.Series], pl.DataFrame]:
    """Return a sheet as text: its columns before `col`, and the columns of a line."""
    load = partial(book.load_sheet, sheet, header_row=None)
    texts, numbers = (load(dtypes=kind).to_polars() for kind in ("string", "float"))
    names = ["col", "observed", "suggested", last]
    top = next((i for i, row in enumerate(texts.iter_rows()) if {*names} <= {*row}), None)
    if top is None:
        raise ValueError(f"the workbook's first sheet needs a header with {listed(names)}")
    columns = []
    for title, text, number in zip(texts.row(top), texts, numbers, strict=True):
        is_cut = (text.cast(float, strict=False) != number).fill_null(False)  # to nine decimals
        columns.append((title, number.cast(pl.String).zip_with(is_cut, text).alias("")[top + 1 :]))
    keys = {title: cells for title, cells in columns[: texts.row(top).index("col")] if title}
    return keys, pl.DataFrame({name: dict(columns)[name] for name in names})
