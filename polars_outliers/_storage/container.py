"""The model file: a header, a JSON manifest, then raw arrays and XGBoost's UBJSON.

docs/model-format.md specifies it.
"""

import hashlib
import json
import os
import struct
from contextlib import suppress
from typing import Any

from polars_outliers._arguments import PathLike, as_path
from polars_outliers._atomic import replacing
from polars_outliers._storage.migrations import migrate
from polars_outliers._storage.records import build, decode, encode

FORMAT_VERSION = 4
MAX_BYTES = 2**35  # enough for the widest table, however many rows it has

_MAGIC = b"PLOUTLRS"
_HEADER = struct.Struct("<8sIQQ")  # magic, version, bytes of manifest, bytes of payload
_DIGEST_BYTES = hashlib.sha256().digest_size


def to_bytes(model: object) -> bytes:
    """Return the content of a model's file."""
    payload = bytearray()
    manifest = json.dumps(encode(model, payload), separators=(",", ":")).encode()
    start = _HEADER.pack(_MAGIC, FORMAT_VERSION, len(manifest), len(payload)) + manifest
    if (size := len(start) + len(payload) + _DIGEST_BYTES) > MAX_BYTES:
        raise ValueError(f"the model takes {size:,} bytes; a file may hold {MAX_BYTES:,}")
    return b"".join([start, payload, _checksum(start, payload)])


def _checksum(start: bytes, payload: bytearray | memoryview) -> bytes:
    checksum = hashlib.sha256(start)
    checksum.update(payload)
    return checksum.digest()


def _check_header(start: bytes, size: int, name: str) -> tuple[int, int]:
    """Return the version and the manifest's length, if the header fits a file of this size."""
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
        raise ValueError(f"{name} is {fault}: it has {size:,} bytes; its header says {stated:,}")
    return version, manifest_bytes


def write(model: object, path: PathLike) -> None:
    """Save a model, replacing any file at `path` in one step and keeping its permissions."""
    with replacing(as_path("path", path)) as file:
        file.write(to_bytes(model))


def read(path: PathLike, classes: tuple[type, ...]) -> Any:
    """Load a model of one of these classes. Of a file that cannot be one, read only the header."""
    name = repr(str(source := as_path("path", path)))
    with source.open("rb") as file:
        header = file.read(_HEADER.size)
        version, manifest_bytes = _check_header(header, os.fstat(file.fileno()).st_size, name)
        manifest, rest = file.read(manifest_bytes), memoryview(file.read())
    payload = rest[:-_DIGEST_BYTES]
    if _checksum(header + manifest, payload) != rest[-_DIGEST_BYTES:]:
        raise ValueError(f"{name} was altered or damaged: its checksum does not match")
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        model = build(migrate(decode(json.loads(manifest), payload), version))
        if isinstance(model, classes):
            return model
    raise ValueError(f"{name} was altered: it does not describe a model")
