"""`clean_files`. Its modules need PyArrow, which is slow to import, so they load on first use."""

from typing import Literal

import polars as pl

Orphans = Literal["keep", "delete"]


class CleanFilesError(RuntimeError):
    """Some files of `clean_files` failed or were rejected. `report` has a row for every file."""

    report: pl.DataFrame
