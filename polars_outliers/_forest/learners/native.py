"""XGBoost through its C API: xgboost.readthedocs.io/en/stable/c.html.

Its Python package takes a second and 150 MB to import where scikit-learn is installed, and its
wrappers take longer than the work on a small table. Rows are of shape (n_rows, n_features).
"""

import ctypes
import math
import runpy
import threading
import weakref
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

import numpy as np

from polars_outliers._arrays import Floats

MARGINS, CONTRIBUTIONS, LEAVES = 1, 2, 6

_INTERFACE = b'{"data":[%d,true],"shape":[%d,%d],"strides":[%d,%d],"typestr":"<f4","version":3}'
_PREDICTION = (
    b'{"type":%d,"training":false,"iteration_begin":0,"iteration_end":0,"missing":NaN,'
    b'"strict_shape":false,"cache_id":0}'
)
_RESET, _NEXT = (ctypes.CFUNCTYPE(result, ctypes.c_void_p) for result in (None, ctypes.c_int))

_local = threading.local()


@cache
def _library() -> ctypes.CDLL:
    finder = Path(cast(Any, find_spec("xgboost")).origin).with_name("libpath.py")
    paths = runpy.run_path(str(finder), run_name="xgboost.finder")["find_lib_path"]()
    try:
        library = ctypes.CDLL(paths[0])
    except OSError:
        import_module("xgboost")  # which says what to install
        library = ctypes.CDLL(paths[0])
    library.XGBGetLastError.restype = ctypes.c_char_p
    return library


@cache
def _openmp() -> Any:
    """Return the control of XGBoost's threads, whose limit holds only in the thread that sets it.

    Whatever `nthread` says, XGBoost reads and writes a model on every core. With thousands of small
    forests, or busy cores, waking those threads costs many times the work.
    """
    from threadpoolctl import ThreadpoolController

    _library()
    return ThreadpoolController().select(user_api="openmp")


def _call(name: str, *arguments: object) -> None:
    if getattr(_library(), name)(*arguments):
        raise ValueError(_library().XGBGetLastError().decode())


def _interface(rows: Floats) -> bytes:
    return _INTERFACE % (rows.ctypes.data, *rows.shape, *rows.strides)


class Handle:
    """A booster or a matrix, made by the function `name`, and freed with this object."""

    def __init__(self, name: str, *arguments: object) -> None:
        self._as_parameter_ = address = ctypes.c_void_p()
        _call(name, *arguments, ctypes.byref(address))
        free = _library().XGBoosterFree if "Booster" in name else _library().XGDMatrixFree
        weakref.finalize(self, free, address).atexit = False


def binned(rows: Floats, n_bins: int, like: Handle | None = None) -> Handle:
    """Return a matrix of float32 rows to train on, with the bins of `like` if it is given."""
    proxy, reads = Handle("XGProxyDMatrixCreate"), [0]

    def give(_: object) -> bool:  # the only batch, which is read several times
        reads.append(1)
        return reads[-2] == 0

    _call("XGProxyDMatrixSetDataDense", proxy, _interface(rows))
    callbacks = _RESET(lambda _: reads.append(0)), _NEXT(give)
    config = b'{"nthread":1,"missing":NaN,"max_bin":%d}' % n_bins
    return Handle("XGQuantileDMatrixCreateFromCallback", None, proxy, like, *callbacks, config)


def _booster(parameters: Mapping[str, Any], *cached: Handle) -> Handle:
    matrices = (ctypes.c_void_p * len(cached))(*(matrix._as_parameter_ for matrix in cached))
    booster = Handle("XGBoosterCreate", matrices, ctypes.c_uint64(len(cached)))
    for name, value in {**parameters, "nthread": 1}.items():
        if value is not None:
            _call("XGBoosterSetParam", booster, name.encode(), str(value).encode())
    return booster


def train(
    data: Handle, parameters: Mapping[str, Any], rounds: Iterable[tuple[Floats, Floats]]
) -> tuple[Handle, bytes]:
    """Boost once for each float32 gradient and hessian. Also return the model as UBJSON."""
    size, start = ctypes.c_uint64(), ctypes.c_void_p()
    with _openmp().limit(limits=1):
        booster = _booster(parameters, data)
        for index, pair in enumerate(rounds):
            interfaces = (_interface(part[:, None]) for part in pair)
            _call("XGBoosterTrainOneIter", booster, data, index, *interfaces)
        outputs = map(ctypes.byref, (size, start))
        _call("XGBoosterSaveModelToBuffer", booster, b'{"format":"ubj"}', *outputs)
        # A slice has the trees without the buffers of training, and is quicker than loading.
        return Handle("XGBoosterSlice", booster, 0, 0, 1), ctypes.string_at(start, size.value)


def load(ubjson: bytes) -> Handle:
    """Return the booster that `train` saved."""
    with _openmp().limit(limits=1):
        booster = _booster({})
        _call("XGBoosterLoadModelFromBuffer", booster, ubjson, ctypes.c_uint64(len(ubjson)))
        _call("XGBoosterSetParam", booster, b"nthread", b"1")
        return booster


def predict(booster: Handle, rows: Floats, kind: int) -> Floats:
    """Return one kind of prediction for float32 rows, of shape (n_rows, n_outputs)."""
    shape, n_axes, start = ctypes.POINTER(ctypes.c_uint64)(), ctypes.c_uint64(), ctypes.c_void_p()
    outputs, config = map(ctypes.byref, (shape, n_axes, start)), _PREDICTION % kind
    if kind == MARGINS:
        if not hasattr(_local, "proxy"):  # making one takes longer than a small prediction
            _local.proxy = Handle("XGProxyDMatrixCreate")
        given = _interface(rows), config, _local.proxy
        _call("XGBoosterPredictFromDense", booster, *given, *outputs)
    else:
        data = Handle("XGDMatrixCreateFromDense", _interface(rows), b'{"nthread":1,"missing":NaN}')
        _call("XGBoosterPredictFromDMatrix", booster, data, config, *outputs)
    content = ctypes.string_at(start, 4 * math.prod(shape[: n_axes.value]))
    return np.frombuffer(content, np.float32).reshape(len(rows), -1)
