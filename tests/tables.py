"""Small tables with known relations."""

from datetime import date, datetime

import numpy as np
import polars as pl
import polars.selectors as cs

POLARS = tuple(map(int, pl.__version__.split(".")[:2]))


def related(n=600, seed=0, noise=0.1):
    """Three columns that follow each other, and a text column that shifts a fourth."""
    rng = np.random.default_rng(seed)
    common, level = rng.normal(size=n), rng.integers(0, 3, n)
    return pl.DataFrame(
        {
            **{name: common + noise * rng.normal(size=n) for name in "abc"},
            "d": 3.0 * level + noise * rng.normal(size=n),
            "g": np.array(["low", "mid", "top"])[level],
        }
    )


def with_cells(frame, row, **values):
    frame = frame.clone()
    for name, value in values.items():
        if value is None or isinstance(value, datetime):  # Polars 1 sets these only in their type
            value = pl.Series([value]).cast(frame[name].dtype)
        frame[row, name] = value
    return frame


def flags(outliers):
    return set(outliers.select("row", "col").rows())


def counting(frame):
    """Return the frame as a LazyFrame, and a list that grows each time rows are read from it."""
    reads = []

    def read(batch):
        reads.append(batch.height)
        return batch

    return frame.lazy().map_batches(read, schema=frame.schema), reads


OTHER_TYPES = pl.DataFrame(
    {
        "text": [" 501", "00501"],
        "category": pl.Series(["Bren", "Bern"], dtype=pl.Categorical),
        "level": pl.Series(["lo", "hi"], dtype=pl.Enum(["lo", "mid", "hi"])),
        "flag": [True, False],
        "day": [date(2024, 5, 1), date(2024, 1, 5)],
        "at": pl.Series([1, 2_000], dtype=pl.Datetime("ms")),
        "zoned": pl.Series([1, 2], dtype=pl.Datetime("ns", "Europe/Zurich")),
    }
)


def text_repairs():
    """Return the `outliers` that make the first row of `OTHER_TYPES` like its second."""
    old, new = (
        OTHER_TYPES.select(~cs.temporal(), cs.temporal().dt.to_string("iso:strict"))
        .cast(pl.String)
        .rows()
    )
    lines = {"col": OTHER_TYPES.columns, "observed_text": old, "suggested_text": new}
    blank = dict.fromkeys(["observed", "suggested", "replacement"], pl.lit(None, pl.Float64))
    return pl.DataFrame(lines).with_columns(row=0, repaired=True, **blank)
