"""The model file: a header, a JSON manifest, then raw arrays and XGBoost's UBJSON.

docs/pipelines.md specifies the format. The manifest mirrors the dataclasses of a model by class
and field name, so a change to any of them needs a new `FORMAT_VERSION` and a migration.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from polars_outliers._arguments import refusal
from polars_outliers._atomic import atomic_path

FORMAT_VERSION = 1
MAX_BYTES = 2**31

_MAGIC = b"PLOUTLRS"
_HEADER = struct.Struct("<8sIQQ")  # magic, version, bytes of manifest, bytes of payload
_DIGEST_BYTES = hashlib.sha256().digest_size
_ARRAY_TYPES = ("<f8", "<i8", "<u4")
_STORABLE: dict[str, Callable[..., Any]] = {}

Class = TypeVar("Class", bound=type)
PathLike = str | os.PathLike[str]


def storable(cls: Class) -> Class:
    """Allow a dataclass in model files. Loading builds no other class."""
    _STORABLE[cls.__name__] = cls
    return cls


def _encode(value: Any, payload: bytearray) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {
            f.name: _encode(getattr(value, f.name), payload) for f in dataclasses.fields(value)
        }
        return {"class": type(value).__name__, "fields": fields}
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"integers": value.tolist()}
        array = value.astype(value.dtype.newbyteorder("<"), copy=False)
        return {"array": array.dtype.str, "shape": array.shape, **_encode(array.tobytes(), payload)}
    if isinstance(value, bytes):
        payload += value
        return {"bytes": [len(payload) - len(value), len(payload)]}
    if isinstance(value, list):
        return [_encode(item, payload) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(node: Any, payload: memoryview) -> Any:
    if isinstance(node, list):
        return [_decode(item, payload) for item in node]
    if not isinstance(node, dict):
        return node
    if "class" in node:
        fields = {name: _decode(value, payload) for name, value in node["fields"].items()}
        return _STORABLE[node["class"]](**fields)
    if "integers" in node:
        return np.array(node["integers"], object)
    raw = payload[slice(*node["bytes"])]
    if "array" not in node:
        return bytes(raw)
    if node["array"] not in _ARRAY_TYPES:
        raise ValueError(node["array"])
    return np.frombuffer(raw, node["array"]).reshape(node["shape"]).copy()


def to_bytes(model: object) -> bytes:
    """Return the content of a model's file."""
    payload = bytearray()
    manifest = json.dumps(_encode(model, payload), separators=(",", ":")).encode()
    content = _HEADER.pack(_MAGIC, FORMAT_VERSION, len(manifest), len(payload)) + manifest + payload
    if len(content) + _DIGEST_BYTES > MAX_BYTES:
        raise ValueError(f"the model takes {len(content):,} bytes; a file may hold {MAX_BYTES:,}")
    return content + hashlib.sha256(content).digest()


def _check_header(start: bytes, size: int, name: str) -> int:
    """Return the length of the manifest, if the header fits a file of this size."""
    if size > MAX_BYTES:
        raise ValueError(f"{name} is oversized: {size:,} bytes, and the limit is {MAX_BYTES:,}")
    if not _MAGIC.startswith(start[: len(_MAGIC)]):
        raise ValueError(f"{name} is not a polars_outliers model, or its start was altered")
    if len(start) < _HEADER.size:
        raise ValueError(f"{name} is truncated: it ends after {size} bytes")
    _, version, manifest_bytes, payload_bytes = _HEADER.unpack_from(start)
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than this release reads "
            f"({FORMAT_VERSION}); upgrade polars_outliers"
        )
    stated = _HEADER.size + manifest_bytes + payload_bytes + _DIGEST_BYTES
    if size != stated:
        fault = "truncated" if size < stated else "oversized"
        raise ValueError(
            f"{name} is {fault}: it has {size:,} bytes, but its header says {stated:,}"
        )
    return int(manifest_bytes)


def from_bytes(content: bytes, name: str = "the model") -> Any:
    """Undo `to_bytes`."""
    manifest_end = _HEADER.size + _check_header(content[: _HEADER.size], len(content), name)
    body = memoryview(content)[:-_DIGEST_BYTES]
    if hashlib.sha256(body).digest() != content[-_DIGEST_BYTES:]:
        raise ValueError(f"{name} was altered or damaged: its checksum does not match")
    try:
        return _decode(json.loads(content[_HEADER.size : manifest_end]), body[manifest_end:])
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        raise ValueError(f"{name} was altered: it does not describe a model") from None


def as_path(parameter: str, given: object) -> Path:
    """Return a path argument, with `~` expanded."""
    if not isinstance(given, str | os.PathLike):
        raise TypeError(refusal(parameter, "a path", given))
    return Path(given).expanduser()


def write(model: object, path: PathLike) -> None:
    """Save a model, replacing any file at `path` in one step."""
    target = as_path("path", path).resolve()
    if target.is_dir():
        raise IsADirectoryError(refusal("path", "a file, not a folder", str(path)))
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"`path` is in a folder that does not exist: {str(target.parent)!r}"
        )
    with atomic_path(target, target.parent) as draft:
        draft.write_bytes(to_bytes(model))


def read(path: PathLike) -> Any:
    """Load what `write` saved, reading no more than the header of a file that cannot be it."""
    source = as_path("path", path)
    with source.open("rb") as file:
        _check_header(file.read(_HEADER.size), os.fstat(file.fileno()).st_size, repr(str(source)))
        file.seek(0)
        return from_bytes(file.read(), repr(str(source)))
