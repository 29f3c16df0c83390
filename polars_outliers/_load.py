"""Reading a saved model of either kind."""

from __future__ import annotations

from polars_outliers._arguments import PathLike
from polars_outliers._forest.model import OutForestModel
from polars_outliers._lof.model import Lof1dModel
from polars_outliers._storage.container import read


def load(path: PathLike) -> OutForestModel | Lof1dModel:
    """Read a file written by a model's `save`. Loading runs no code from the file.

    Raises
    ------
    ValueError
        If the file is truncated, altered, oversized, from a newer release or not a model.
    """
    model: OutForestModel | Lof1dModel = read(path, (OutForestModel, Lof1dModel))
    return model
