"""The series of a frame: which rows follow each other, and how far apart in time."""

from __future__ import annotations

from dataclasses import dataclass

import polars as pl

from polars_outliers._arguments import refusal
from polars_outliers._frames import Columns, Frame, require_columns, selected_names
from polars_outliers._storage.records import record
from polars_outliers._types import kind_of, require_kinds


@record("ordering", "order_by kind by")
@dataclass(frozen=True)
class Ordering:
    """The time column, the kind of value that it holds, and the keys of a series."""

    order_by: str
    kind: str
    by: list[str]

    @classmethod
    def of(
        cls, schema: pl.Schema, order_by: str | pl.Expr | None, by: Columns | None
    ) -> Ordering | None:
        """Check `order_by` and `by` against the schema."""
        if order_by is None:
            if by is not None:
                raise ValueError("`by` needs `order_by`, the column that orders each series")
            return None
        names = selected_names("order_by", order_by, schema)
        if len(names) != 1:
            raise ValueError(refusal("order_by", "one column", names))
        name, dtype = names[0], schema[names[0]]
        kind = kind_of(dtype)
        if kind is None or not (dtype.is_numeric() or dtype.is_temporal()):
            raise TypeError(f"`order_by` must hold times or numbers, but {name!r} is {dtype}")
        keys = [] if by is None else selected_names("by", by, schema)
        if name in keys:
            raise ValueError(f"{name!r} cannot be both `order_by` and one of `by`")
        for key in keys:
            if schema[key].is_nested() or schema[key].is_object():
                raise TypeError(f"`by` must hold plain values, but {key!r} is {schema[key]}")
        return cls(name, kind, keys)

    def require_columns(self, new: Frame) -> None:
        """Raise unless new data has the time column and the keys."""
        require_kinds(new, {self.order_by: self.kind})
        require_columns(new.collect_schema(), self.by, "the model")
