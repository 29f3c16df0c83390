"""The frames of a result as views of one lazy node, so that `collect_all` runs it once."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
import polars as pl

from polars_outliers._arrays import slices
from polars_outliers._forest.output.findings import OUTLIERS_SCHEMA, ROWS_SCHEMA, Findings
from polars_outliers._frames import column, map_frame, unused_name
from polars_outliers._types import nullable

_MAX_ROWS = 50_000  # scored at once: more take memory, and save no time
_FLAG = pl.Struct({name: dtype for name, dtype in OUTLIERS_SCHEMA.items() if name != "row"})


class LazyFindings:
    """The lazy twins of the frames in `Findings`.

    `find` is called on each batch if it `streams`, else on the whole frame. `scores` has a column
    for each of `names`, and `predictions` for each of `numbers`; it is null if `find` skips it.
    """

    def __init__(
        self,
        frame: pl.LazyFrame,
        find: Callable[[pl.DataFrame], Findings],
        names: list[str],
        numbers: list[str],
        index: Iterable[str],
        streams: bool,
    ) -> None:
        schema = frame.collect_schema()
        row, apply = unused_name("row", schema), partial(map_frame, rows_are_independent=streams)
        # In the node a column is named "<frame> <name>", so that no name of the user's can clash.
        floats = {"scores": names, "predictions": numbers}
        types = {f"{part} {n}": schema[n] for part in ("input", "cleaned") for n in schema}
        types |= {f"{part} {n}": pl.Float64() for part in floats for n in floats[part]}

        def run(batch: pl.DataFrame) -> pl.DataFrame:
            rows = batch.drop_in_place(row).cast(pl.Int64)
            found, blank = find(batch), nullable(np.full(len(rows), np.nan))
            frames = {"input": batch, **{p: getattr(found, p) for p in ("cleaned", *floats)}}
            made = {f"{part} {s.name}": s for part in frames for s in frames[part]}
            verdicts = {"row": rows, "bad": found.is_bad, "flags": _flags_by_row(found)}
            return pl.DataFrame({key: made.get(key, blank) for key in types} | verdicts)

        def in_slices(batch: pl.DataFrame) -> pl.DataFrame:
            if not streams or batch.height <= _MAX_ROWS:
                return run(batch)
            return pl.concat(run(batch[rows]) for rows in slices(batch.height, _MAX_ROWS))

        def view(part: str, shown: Iterable[str]) -> list[pl.Expr]:
            return [column(f"{part} {name}").alias(name) for name in shown]

        verdicts = {"row": pl.Int64(), "bad": pl.Boolean(), "flags": pl.List(_FLAG)}
        node = apply(frame.with_row_index(row), in_slices, types | verdicts)
        self.cleaned = node.select(view("cleaned", schema))
        self.scores, self.predictions = (node.select(view(*part)) for part in floats.items())
        good, bad = (node.filter(bad=is_bad) for is_bad in (False, True))
        self.split = lambda: (good.select(view("input", schema)), bad.select(view("input", schema)))
        keys = {f"input {name}": name for name in index}
        flags = node.select(*map(column, keys), "row", "flags").drop_nulls("flags")
        flags = flags.explode("flags", empty_as_null=False).unnest("flags")
        flags = flags.sort(-pl.col("score").abs(), "row", maintain_order=True)
        self.keyed_outliers = flags.rename(keys)
        # A node of its own, so that the other frames do not pay for it.
        self.row_scores = apply(frame, lambda batch: find(batch).row_scores, ROWS_SCHEMA)


def _flags_by_row(found: Findings) -> pl.Series:
    """Return each row's list of flags, or null."""
    lists = found.outliers.group_by("row").agg(flags=pl.struct(pl.exclude("row"))).sort("row")
    which = pl.Series(dtype=pl.UInt32).extend_constant(None, found.frame.height)
    return lists["flags"].gather(which.scatter(lists["row"], lists.with_row_index()["index"]))
