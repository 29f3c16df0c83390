"""Helpers for frames. They take any name literally, where `pl.col` reads `^a$` as a pattern."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TypeAlias, TypeVar

import polars as pl
import polars.selectors as cs

from polars_outliers._arguments import one_or_several, refusal

Frame: TypeAlias = pl.DataFrame | pl.LazyFrame
FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
Columns: TypeAlias = str | pl.Expr | Iterable[str | pl.Expr]

_MAX_NAMES_SHOWN = 20


class MissingColumnError(pl.exceptions.ColumnNotFoundError, ValueError):
    """A column is absent. Handlers written for Polars and for bad values both catch it."""


def schema_of(frame: object, parameter: str = "frame") -> pl.Schema:
    """Return the schema without reading any rows."""
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise TypeError(refusal(parameter, "a Polars DataFrame or LazyFrame", frame))
    return frame.collect_schema()


def column(name: str) -> pl.Expr:
    """Select the one column that has exactly this name."""
    return cs.by_name(name).as_expr()


def listed(names: Collection[str]) -> str:
    """Quote the first few names for a message."""
    shown = ", ".join(repr(name) for name in list(names)[:_MAX_NAMES_SHOWN])
    return shown + (", ..." if len(names) > _MAX_NAMES_SHOWN else "") or "none"


def require_columns(schema: Collection[str], names: Iterable[str], asker: str) -> None:
    """Raise unless the frame has all these columns."""
    if missing := [name for name in names if name not in schema]:
        message = f"{asker} needs {listed(missing)}, but the frame's columns are {listed(schema)}"
        raise MissingColumnError(message)


def expressions(parameter: str, given: Columns, schema: pl.Schema | None = None) -> list[pl.Expr]:
    """Turn names, selectors and expressions into a list of expressions."""
    items = one_or_several(given)
    if not all(isinstance(item, str | pl.Expr) for item in items):
        allowed = "a column name, a selector, an expression or a list of them"
        raise TypeError(refusal(parameter, allowed, given))
    if schema is not None:
        require_columns(schema, (i for i in items if isinstance(i, str)), f"`{parameter}`")
    unique = {item if isinstance(item, str) else index: item for index, item in enumerate(items)}
    return [column(item) if isinstance(item, str) else item for item in unique.values()]


def selected_names(parameter: str, given: Columns, schema: pl.Schema) -> list[str]:
    """Return the names of the existing columns that `given` picks, each once."""
    empty = pl.LazyFrame(schema=schema)
    names: list[str] = []
    for expression in expressions(parameter, given, schema):
        if not expression.meta.is_column_selection():
            raise TypeError(refusal(parameter, "column names or selectors", str(expression)))
        names += empty.select(expression).collect_schema().names()
    return list(dict.fromkeys(names))


def key_names(parameter: str, given: Columns | None, schema: pl.Schema) -> list[str]:
    """Return the names of the columns that `given` picks, if they can tell rows apart."""
    names = [] if given is None else selected_names(parameter, given, schema)
    for name in names:
        if schema[name].is_nested() or schema[name].is_object():
            raise TypeError(f"`{parameter}` must hold plain values, but {name!r} is {schema[name]}")
    return names


def series_of(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return a column without its name, since Series methods fail on a name such as `^a$`."""
    return frame.get_column(name).alias("")


def numbered(columns: Iterable[pl.Series]) -> pl.DataFrame:
    """Return a frame of these columns, named "0", "1" and so on."""
    return pl.DataFrame({str(index): series for index, series in enumerate(columns)})


def unused_name(stem: str, taken: Collection[str]) -> str:
    """Return a name for a working column that no user column has."""
    while stem in taken:
        stem += "_"
    return stem


def with_series(frame: pl.DataFrame, changed: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Return a copy of the frame in which these columns are replaced."""
    copy = frame.clone()
    for name, series in changed.items():
        copy.replace_column(frame.get_column_index(name), series.alias(name))
    return copy


def map_frame(
    frame: pl.LazyFrame,
    function: Callable[[pl.DataFrame], pl.DataFrame],
    schema: Mapping[str, pl.DataType],
    *,
    rows_are_independent: bool,
) -> pl.LazyFrame:
    """Apply a function that keeps the rows: batch by batch if it can, else to the whole frame."""
    return frame.map_batches(
        function,
        schema=dict(schema),
        streamable=rows_are_independent,
        slice_pushdown=rows_are_independent,
        predicate_pushdown=False,
        projection_pushdown=False,
    )
