"""Small tables with known relations."""

import numpy as np
import polars as pl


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
