"""XGBoost through its C API: xgboost.readthedocs.io/en/stable/c.html.

Its Python package takes a second and 150 MB to import where scikit-learn is installed, and its
wrappers take longer than the work on a small table. Rows are of shape (n_rows, n_features).
"""

import ctypes
import math
import threading
from collections.abc import Iterable, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from operator import attrgetter
from typing import Any, cast

import numpy as np

from polars_outliers._arrays import Floats

MARGINS, CONTRIBUTIONS, LEAVES = 1, 2, 6

_INTERFACE = b'{"data":[%d,true],"shape":[%d,%d],"strides":[%d,%d],"typestr":"<f4","version":3}'
_PREDICTION = (
    b'{"type":%d,"training":false,"iteration_begin":0,"iteration_end":0,"missing":NaN,'
    b'"strict_shape":false,"cache_id":0}'
)
_RESET, _NEXT = ctypes.CFUNCTYPE(None), ctypes.CFUNCTYPE(ctypes.c_int)

_local = threading.local()


@cache
def _library() -> ctypes.CDLL:
    try:
        folders = cast(Any, find_spec("xgboost")).submodule_search_locations
        spec: Any = PathFinder.find_spec("xgboost.libpath", folders)
        spec.loader.exec_module(finder := module_from_spec(spec))
        library = ctypes.CDLL(finder.find_lib_path()[0])
    except (AttributeError, OSError):  # the package itself says what to install
        library = ctypes.CDLL(import_module("xgboost.libpath").find_lib_path()[0])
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

    # No Python code runs here, which would swallow a Ctrl-C.
    __del__ = property(attrgetter("_free"))

    def __init__(self, name: str, *arguments: object) -> None:
        self._as_parameter_ = address = ctypes.c_void_p()
        free = _library().XGBoosterFree if "Booster" in name else _library().XGDMatrixFree
        self._free = partial(free, address)
        _call(name, *arguments, ctypes.byref(address))


def binned(rows: Floats, n_bins: int, like: Handle | None = None) -> Handle:
    """Return a matrix of float32 rows to train on, with the bins of `like` if it is given."""
    proxy, due = Handle("XGProxyDMatrixCreate"), {"batch": 1}
    _call("XGProxyDMatrixSetDataDense", proxy, _interface(rows))
    # These run no Python code, in which Ctrl-C would be lost and leave XGBoost a wrong answer.
    callbacks = _RESET(partial(due.update, batch=1)), _NEXT(partial(due.pop, "batch", 0))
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
