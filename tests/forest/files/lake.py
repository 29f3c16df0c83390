"""Files to clean, and what must come of them."""

import polars as pl
from polars.testing import assert_frame_equal

from tests.tables import related


def damaged(n=300, seed=0):
    return related(n, seed).outliers.generate(0.02, sd_factor=20, seed=seed)


def write(path, seed=0, n=300, frame=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (damaged(n, seed) if frame is None else frame).write_parquet(path, **options)
    return path


def read(path):
    return pl.read_parquet(path, glob=False)


def files_in(folder):
    return sorted(p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file())


def assert_complete(model, report, output, **options):
    """Both outputs of each file are what `predict` gives, and there is no other file."""
    for path, name, rows, n_outliers, status, *_ in report.rows():
        outliers, cleaned = model.predict(read(path), **options)
        assert (rows, n_outliers, status) == (cleaned.height, outliers.height, "ok")
        assert_frame_equal(read(output / "cleaned" / name), cleaned, check_exact=True)
        assert_frame_equal(read(output / "outliers" / name), outliers)
    assert len(files_in(output)) == 2 * report.height
