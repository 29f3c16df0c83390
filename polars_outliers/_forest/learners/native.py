"""The two calls of XGBoost's C API whose Python wrappers take several times as long as the work.

Rows are float32, of shape (n_rows, n_features). See xgboost.readthedocs.io/en/stable/c.html.
"""

from __future__ import annotations

import ctypes
import threading
import weakref
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from polars_outliers._arrays import Floats

if TYPE_CHECKING:
    import xgboost

_INTERFACE = b'{"data":[%d,true],"shape":[%d,%d],"strides":[%d,%d],"typestr":"<f4","version":3}'
_MARGINS = (
    b'{"type":1,"training":false,"iteration_begin":0,"iteration_end":0,"missing":NaN,'
    b'"strict_shape":false,"cache_id":0}'
)
_RESET, _NEXT = (ctypes.CFUNCTYPE(result, ctypes.c_void_p) for result in (None, ctypes.c_int))

_local = threading.local()


@cache
def _library() -> ctypes.CDLL:
    from xgboost.libpath import find_lib_path

    library = ctypes.CDLL(find_lib_path()[0])
    library.XGBGetLastError.restype = ctypes.c_char_p
    return library


def _call(name: str, *arguments: object) -> None:
    if getattr(_library(), name)(*arguments):
        raise ValueError(_library().XGBGetLastError().decode())


def _interface(rows: Floats) -> bytes:
    return _INTERFACE % (rows.ctypes.data, *rows.shape, *rows.strides)


class _Proxy:
    """A matrix that only points at data. Unlike a `DMatrix`, it can outlive XGBoost's modules."""

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()
        _call("XGProxyDMatrixCreate", ctypes.byref(self.handle))
        weakref.finalize(self, _library().XGDMatrixFree, self.handle).atexit = False


def predict(booster: xgboost.Booster, rows: Floats) -> Floats:
    """Do as `Booster.inplace_predict`."""
    if not hasattr(_local, "proxy"):  # making one takes longer than a small prediction
        _local.proxy = _Proxy()
    shape, n_axes, margins = ctypes.c_void_p(), ctypes.c_uint64(), ctypes.c_void_p()
    given = booster.handle, _interface(rows), _MARGINS, _local.proxy.handle
    _call("XGBoosterPredictFromDense", *given, *map(ctypes.byref, (shape, n_axes, margins)))
    return np.frombuffer(ctypes.string_at(margins, 4 * len(rows)), np.float32)


def binned(rows: Floats, n_bins: int, like: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
    """Do as `QuantileDMatrix`, with the bins of `like` if it is given."""
    import xgboost

    proxy, matrix = _Proxy(), ctypes.c_void_p()
    is_due = [True]  # the only batch, which is read several times

    def reset(_: object) -> None:
        is_due[:] = [True]

    _call("XGProxyDMatrixSetDataDense", proxy.handle, _interface(rows))
    callbacks = _RESET(reset), _NEXT(lambda _: bool(is_due and is_due.pop()))
    config = b'{"nthread":1,"missing":NaN,"max_bin":%d}' % n_bins
    given = None, proxy.handle, like and like.handle, *callbacks, config
    _call("XGQuantileDMatrixCreateFromCallback", *given, ctypes.byref(matrix))
    return xgboost.DMatrix(matrix)
