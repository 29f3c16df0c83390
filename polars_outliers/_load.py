"""Reading a saved model of either kind."""

from __future__ import annotations

from polars_outliers import _storage
from polars_outliers._forest.model import OutForestModel
from polars_outliers._lof.model import Lof1dModel


def load(path: _storage.PathLike) -> OutForestModel | Lof1dModel:
    """Read a file written by a model's `save`. Loading runs no code from the file.

    Raises
    ------
    ValueError
        If the file is truncated, altered, oversized, from a newer release or not a model.
    """
    model = _storage.read(path)
    if not isinstance(model, OutForestModel | Lof1dModel):
        raise ValueError(f"{str(path)!r} was altered: it does not describe a model")
    return model
