"""A result as text and as HTML."""

from collections.abc import Iterator
from html import escape

import numpy as np
import polars as pl

from polars_outliers._arrays import Indices
from polars_outliers._edits import sides
from polars_outliers._forest.output.findings import Findings
from polars_outliers._types import TEXT, kind_of

NOT_RUN = "OutForestResult (lazy): collect .outliers, .cleaned, .scores or .predictions to run it"

_ROWS_SHOWN, _NAMES_SHOWN, _CHARACTERS_SHOWN = 5, 8, 60


def number(value: float | None, digits: int = 6) -> str:
    """Write a number briefly, with no exponent at everyday sizes."""
    if value is None:
        return "null"
    if 1e4 <= abs(value) < 1e15:
        decimals = max(digits - len(str(int(abs(value)))), 0)
        return f"{round(value, decimals):,.15g}"
    return f"{float(f'{value:.{digits}g}') + 0.0:.15g}"


def printable(text: str) -> str:
    """Keep a user's text on one line, and its control codes away from the terminal."""
    return text if text.isprintable() else repr(text)


def quoted(text: str | None, dtype: pl.DataType) -> str:
    """Write a cell that is no number. Quotes show where text starts and ends."""
    if text is None or kind_of(dtype) != TEXT:
        return text or "null"
    return repr(text[:_CHARACTERS_SHOWN]) + "..." * (len(text) > _CHARACTERS_SHOWN)


def texts(values: pl.Series) -> list[str | None]:
    """Write each value for people, or None for null."""
    if values.dtype.is_float():
        return [None if value is None else number(value) for value in values]
    return exact_texts(values)


def exact_texts(values: pl.Series) -> list[str | None]:
    """Write each value in full, as a key must be, or None for null."""
    if values.dtype == pl.Binary:
        values = values.bin.encode("hex")
    elif values.dtype == pl.Duration:
        values = values.dt.to_string("polars")
    return [text and printable(text) for text in values.cast(pl.String)]


def row_labels(found: Findings, rows: Indices | pl.Series) -> pl.Series:
    """Name some rows by their keys, as in "shop = 7, day = 2024-05-01"."""
    parts = ([f"{name} = {key}" for key in keys] for name, *keys in _keys(found, rows))
    return pl.Series(map(", ".join, zip(*parts, strict=True)), dtype=pl.String)


def _keys(found: Findings, rows: Indices | pl.Series) -> Iterator[list[str]]:
    """Yield each key's name, followed by its values in some rows."""
    for name, keys in found.keys(rows).items():
        yield [printable(name), *("null" if key is None else key for key in exact_texts(keys))]


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _NAMES_SHOWN} more" if len(items) > _NAMES_SHOWN else ""
    return ", ".join(items[:_NAMES_SHOWN]) + more


def _headlines(found: Findings, skipped: pl.DataFrame) -> list[str]:
    n_flags, n_cells = len(found.repaired), (~np.isnan(found.score_matrix)).sum()
    lines = [
        f"OutForestResult ({found.scorer.method}): {n_flags:,} of {n_cells:,} cells flagged "
        f"({n_flags / max(n_cells, 1):.2%}) at threshold {found.options.threshold:g}; "
        f"{found.repaired.sum():,} repaired, {(~found.repaired).sum():,} kept"
    ]
    is_likely = ~found.repaired & (found.probability > found.options.min_probability)
    if is_likely.any():
        is_probable = found.options.replace == "probable"
        remedy = "`apply_repairs`" if is_probable else '`replace="probable"`'
        lines.append(
            f"Likely wrong but kept: {is_likely.sum():,}. See `kept_because`; "
            f"to repair them, use {remedy} or `write_review`."
        )
    order = np.argsort(-found.n_flags, kind="stable")
    by_count = [f"{printable(found.names[c])} {found.n_flags[c]:,}" for c in order]
    lines.append("By column: " + _some(by_count))
    if reasons := [f"{printable(name)} ({why})" for name, why in skipped.rows()]:
        lines.append("Not checked: " + _some(reasons))
    return lines


def _worst(found: Findings) -> list[list[str]]:
    """Return the header and the worst outliers, or nothing."""
    lines = [["row", "col", "observed", "predicted", "score", "probability", "replacement"]]
    for cell in found.outliers.head(_ROWS_SHOWN).rows(named=True):
        if (dtype := found.frame.schema[cell["col"]]).is_numeric():
            old, new = (number(cell[s], 7 if dtype == pl.Float32 else 15) for s in sides(dtype))
        else:
            old, new = (quoted(cell[side], dtype) for side in sides(dtype))
        predicted = number(cell["predicted"], 4) if dtype.is_numeric() else ""
        probability = "" if cell["probability"] is None else f"{cell['probability']:.2f}"
        place = str(cell["row"]), printable(cell["col"])
        outcome = new if cell["repaired"] else "(kept)"
        lines.append([*place, old, predicted, number(cell["score"], 3), probability, outcome])
    keys = _keys(found, found.flagged[1][:_ROWS_SHOWN])
    return [[*key, *line] for *key, line in zip(*keys, lines, strict=True)] if lines[1:] else []


def as_text(found: Findings, skipped: pl.DataFrame) -> str:
    """Return a short summary and the worst outliers."""
    table = _worst(found)
    widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
    lines = ["  ".join(map(str.rjust, line, widths)) for line in table]
    return "\n".join([*_headlines(found, skipped), *lines])


def as_html(found: Findings, skipped: pl.DataFrame) -> str:
    """Return the same for notebooks."""
    title, *notes = map(escape, _headlines(found, skipped))
    rows = []
    for index, line in enumerate(_worst(found)):
        tag = "td" if index else "th"
        rows.append("<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in line) + "</tr>")
    # The classes stop notebooks from reading two dollar signs in names as mathematics.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{title}</b><br>{"<br>".join(notes)}</p>'
        f"<table>{''.join(rows)}</table></div>"
    )
