"""The frames of a result as views of one lazy node, so that `collect_all` runs it once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from polars_outliers._forest.output.findings import OUTLIERS_SCHEMA, ROWS_SCHEMA, Findings
from polars_outliers._frames import column, map_frame, unused_name


@dataclass(frozen=True)
class LazyFindings:
    """The lazy twins of the frames in `Findings`."""

    keyed_outliers: pl.LazyFrame
    cleaned: pl.LazyFrame
    scores: pl.LazyFrame
    predictions: pl.LazyFrame
    row_scores: pl.LazyFrame
    split: Callable[[], tuple[pl.LazyFrame, pl.LazyFrame]]


def defer(
    frame: pl.LazyFrame,
    find: Callable[[pl.DataFrame], Findings],
    names: list[str],
    numbers: list[str],
    index: tuple[str, ...],
    *,
    streams: bool,
) -> LazyFindings:
    """Plan to call `find` on each batch if it `streams`, else on the whole frame.

    `scores` gets a column for each of `names`, and `predictions` for each of its `numbers`. It is
    null if `find` skips it.
    """
    schema = frame.collect_schema()
    row = unused_name("row", schema)
    # Inside the node columns go by number, so that no name of the user's can clash.
    data = {f"data {i}": name for i, name in enumerate(schema)}
    scores = {f"score {i}": name for i, name in enumerate(names)}
    predictions = {f"prediction {i}": name for i, name in enumerate(numbers)}
    inputs = {f"input {i}": name for i, name in enumerate(names)}  # as they were before repairs
    flag_fields = {name: dtype for name, dtype in OUTLIERS_SCHEMA.items() if name != "row"}
    node_schema = {
        **{key: schema[name] for key, name in (data | inputs).items()},
        **dict.fromkeys([*scores, *predictions], pl.Float64()),
        "row": pl.Int64(),
        "bad": pl.Boolean(),
        "flags": pl.List(pl.Struct(flag_fields)),
    }

    def run(batch: pl.DataFrame) -> pl.DataFrame:
        rows = batch.drop_in_place(row).cast(pl.Int64)
        found = find(batch)
        unchecked = pl.Series(dtype=pl.Float64).extend_constant(None, len(rows))
        outputs = (
            (found.cleaned, data),
            (batch, inputs),
            (found.scores, scores),
            (found.predictions, predictions),
        )
        parts = {
            k: out.get_column(name, default=unchecked)
            for out, keys in outputs
            for k, name in keys.items()
        }
        flags = _flags_by_row(found.outliers, len(rows))
        return pl.DataFrame({**parts, "row": rows, "bad": found.is_bad, "flags": flags})

    node = map_frame(frame.with_row_index(row), run, node_schema, rows_are_independent=streams)

    def view(rows: pl.LazyFrame, keys: dict[str, str]) -> pl.LazyFrame:
        return rows.select(column(key).alias(name) for key, name in keys.items())

    def split() -> tuple[pl.LazyFrame, pl.LazyFrame]:
        sources = {name: key for key, name in (data | inputs).items()}
        unchanged = {key: name for name, key in sources.items()}
        return view(node.filter(~pl.col("bad")), unchanged), view(node.filter("bad"), unchanged)

    key_of = {name: key for key, name in data.items()}
    keys = {key_of[name]: name for name in index}
    flags = node.select(*keys, "row", "flags").drop_nulls("flags")
    flags = flags.explode("flags", empty_as_null=False).unnest("flags")
    outliers = flags.sort(-pl.col("score").abs(), "row", maintain_order=True).rename(keys)
    # A node of its own, so that the other frames do not pay for it.
    rows = map_frame(frame, lambda b: find(b).row_scores, ROWS_SCHEMA, rows_are_independent=streams)
    return LazyFindings(
        outliers, view(node, data), view(node, scores), view(node, predictions), rows, split
    )


def _flags_by_row(outliers: pl.DataFrame, height: int) -> pl.Series:
    """Return each row's list of flags, or null."""
    lists = outliers.group_by("row").agg(pl.struct(pl.exclude("row")).alias("flags"))
    which = pl.Series(dtype=pl.UInt32).extend_constant(None, height)
    lists = lists.sort("row").with_row_index()
    return lists["flags"].gather(which.scatter(lists["row"], lists["index"]))
